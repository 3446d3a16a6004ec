//! The three ways to run a controller.

use std::{error::Error as StdError, fmt::Debug, sync::Arc};

use futures::{FutureExt, Stream, TryFuture, TryFutureExt, future::BoxFuture};
use kube_client::Resource;
use serde::de::DeserializeOwned;

use super::Controller;
use crate::{
    controller::{
        Error,
        engine::{Engine, Passes},
    },
    object::ObjectRef,
    reconcile::{Action, Failure, LifeCycle, Reconciler, Request},
    watch::watcher,
};

pub(super) type StartRun<K> =
    Box<dyn FnMut(Request<K>) -> BoxFuture<'static, Result<Action, Failure>> + Send>;
type ReconcilerEngine<K> = Engine<K, StartRun<K>, fn(Arc<K>, &Failure) -> Action, Failure>;

/// # Running
///
/// Each stream reports each run.
impl<K: Resource<DynamicType: Clone> + Send + Sync + 'static> Controller<K> {
    /// Runs `reconciler`, and asks `error_policy` what follows each of its errors.
    pub fn run<Fut, Ctx>(
        self,
        mut reconciler: impl FnMut(Arc<K>, Arc<Ctx>) -> Fut,
        error_policy: impl Fn(Arc<K>, &Fut::Error, Arc<Ctx>) -> Action,
        context: Arc<Ctx>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), Error<Fut::Error, watcher::Error>>> + Unpin
    where
        Fut: TryFuture<Ok = Action, Error: StdError + Send + 'static> + Send + 'static,
    {
        let policy_context = Arc::clone(&context);
        Engine::new(
            self,
            move |request: Request<K>| {
                TryFutureExt::into_future(reconciler(request.object, Arc::clone(&context)))
            },
            move |object, error: &Fut::Error| error_policy(object, error, Arc::clone(&policy_context)),
            Passes::Spared,
        )
    }

    /// Runs `reconciler` with a [`Request`] that says where and why. An object that fails is retried with its own
    /// [backoff](crate::controller::Config::backoff), unless the error holds a [`Failure`] that says otherwise.
    pub fn run_requests<Fut, E, Ctx>(
        self,
        mut reconciler: impl FnMut(Request<K>, Arc<Ctx>) -> Fut,
        context: Arc<Ctx>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), Error<Failure, watcher::Error>>> + Unpin
    where
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>> + 'static,
    {
        let life_cycle = LifeCycle::without_finalizer();
        let run = move |request| {
            let function = |request| reconciler(request, Arc::clone(&context)).map_err(Failure::new);
            Arc::clone(&life_cycle).run_function(function, request)
        };
        Engine::new(self, run, action_of, Passes::Given)
    }

    /// Runs a [`Reconciler`], and keeps its finalizer for it.
    pub fn run_reconciler<R: Reconciler<K>>(
        self,
        reconciler: R,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), Error<Failure, watcher::Error>>> + Send + Unpin
    where
        K: Clone + Debug + DeserializeOwned,
    {
        self.engine_for(reconciler, |run| run)
    }

    /// `wrap` may put something around each run. The type is the same either way, so the engine is compiled once.
    pub(super) fn engine_for<R: Reconciler<K>>(
        mut self,
        reconciler: R,
        wrap: impl FnOnce(StartRun<K>) -> StartRun<K>,
    ) -> ReconcilerEngine<K>
    where
        K: Clone + Debug + DeserializeOwned,
    {
        self.declarations.has_own_finalizer = R::FINALIZER_NAME.is_some();
        self.config.backoff.get_or_insert(R::DEFAULT_BACKOFF);
        let life_cycle = LifeCycle::new(R::FINALIZER_NAME, self.dyntype.clone());
        let reconciler = Arc::new(reconciler);
        let run =
            move |request| Arc::clone(&life_cycle).run_reconciler(Arc::clone(&reconciler), request).boxed();
        Engine::new(self, wrap(Box::new(run)), action_of, Passes::Given)
    }
}

fn action_of<K>(_: Arc<K>, failure: &Failure) -> Action {
    Failure::action_in(failure).unwrap_or(Action::back_off())
}
