//! A controller whose type the manager does not know.

use std::fmt::Debug;

use futures::{FutureExt, future::BoxFuture};
use kube_client::Resource;
use kube_runtime::{
    Sharding,
    controller::RoundError,
    plan::{ObjectPlan, Progress},
};
use serde::de::DeserializeOwned;

use super::Observers;
use crate::{Context, Controller};

pub(super) trait AnyController: Send {
    /// Runs with the manager's observers and sharding, which may not be known when the controller is added.
    fn start(self: Box<Self>, observers: &Observers, sharding: Option<&Sharding>) -> BoxFuture<'static, ()>;

    /// If it `lacks_crd`, it has no objects yet.
    fn plan(
        self: Box<Self>,
        lacks_crd: bool,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> BoxFuture<'_, Result<Vec<ObjectPlan>, RoundError>>;
}

impl<C, K> AnyController for Controller<C>
where
    C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
    K: Resource<DynamicType: Clone + Send> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    fn start(self: Box<Self>, observers: &Observers, sharding: Option<&Sharding>) -> BoxFuture<'static, ()> {
        let controller = match sharding {
            Some(sharding) => self.with_controller(|runtime| runtime.with_sharding(sharding)),
            None => *self,
        };
        observers.iter().cloned().fold(controller, Controller::with_observer).run().boxed()
    }

    fn plan(
        self: Box<Self>,
        lacks_crd: bool,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> BoxFuture<'_, Result<Vec<ObjectPlan>, RoundError>> {
        let controller = if lacks_crd { self.if_served() } else { *self };
        controller.plan(progress).boxed()
    }
}
