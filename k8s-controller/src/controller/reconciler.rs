//! A [`Context`] as the runtime's [`Reconciler`].

use std::{sync::Arc, time::Duration};

use kube_runtime::{
    backoff::ExponentialBackoff,
    controller::{Action, Reconciler, Request},
    events::Event,
};

use crate::{
    context::{Context, Error},
    observe::{Outcome, Phase},
};

pub(super) struct ContextReconciler<C>(pub(super) Arc<C>);

impl<C> Reconciler<C::Resource> for ContextReconciler<C>
where
    C: Context<Error: Send + Sync + 'static> + Send + Sync + 'static,
{
    type Error = C::Error;

    const FINALIZER_NAME: Option<&'static str> = C::FINALIZER_NAME;
    const DEFAULT_BACKOFF: ExponentialBackoff =
        ExponentialBackoff::new(Duration::from_secs(1), Duration::from_secs(256));

    async fn apply(&self, request: Request<C::Resource>) -> Result<Action, C::Error> {
        let Request { object, cluster, pass, .. } = request;
        if let Some(action) = self.0.apply(cluster.client(), &object, &mut pass.clone()).await? {
            return Ok(action);
        }
        // The work is done, although a resync is planned.
        pass.set_outcome(pass.outcome().unwrap_or(Outcome::Completed));
        Ok(self.0.success_action(&object))
    }

    async fn cleanup(&self, request: Request<C::Resource>) -> Result<Action, C::Error> {
        let Request { object, cluster, mut pass, .. } = request;
        Ok(self.0.cleanup(cluster.client(), &object, &mut pass).await?.unwrap_or(Action::await_change()))
    }

    fn error_action(&self, object: &Arc<C::Resource>, error: &Error<C::Error>, retries: u32) -> Action {
        Arc::clone(&self.0).error_action(Arc::clone(object), error, retries)
    }

    fn failure_event(&self, object: &C::Resource, phase: Phase, error: &Error<C::Error>) -> Option<Event> {
        self.0.failure_event(object, phase, error).map(Event::from)
    }
}
