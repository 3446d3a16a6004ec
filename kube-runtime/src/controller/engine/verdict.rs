//! What follows the end of a run, and what is reported of it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use kube_client::{Resource, core::error_chain::panic_message};

use super::runs::{Ending, Run};
use crate::{
    controller::{Error, RunnerError, queue::Next},
    object::ObjectRef,
    reconcile::Action,
    watch::{backoff::ExponentialBackoff, watcher},
};

/// An item of a controller's stream.
pub(crate) type Report<K, E> = Result<(ObjectRef<K>, Action), Error<E, watcher::Error>>;

pub(crate) struct Verdict<K: Resource, E: 'static> {
    pub(crate) next: Next,
    /// For how long not even a trigger may run the object.
    pub(crate) least_delay: Option<Duration>,
    pub(crate) report: Option<Report<K, E>>,
}

/// `on_error` chooses what follows an error of the reconciler.
pub(crate) fn judge<K: Resource<DynamicType: Clone>, E>(
    run: &Run<K>,
    ending: Ending<E>,
    dyntype: &K::DynamicType,
    backoff: &ExponentialBackoff,
    on_error: impl FnOnce(Arc<K>, &E) -> Action,
) -> Verdict<K, E> {
    let key = ObjectRef::from_obj_with(&*run.object, dyntype.clone()).in_cluster(run.cluster.name());
    let erased = || Box::new(key.clone().erase());
    let back_off = || Next::Retry(backoff.delay_after(run.attempt - 1));
    let by_action = |action: &Action, requeue: fn(Duration) -> Next, report| {
        let next = match action.requeue_after() {
            Some(delay) => requeue(delay),
            None if action.runs_again() => back_off(),
            None => Next::Rest,
        };
        Verdict { next, least_delay: action.least_delay(), report: Some(report) }
    };
    let unreported = |next| Verdict { next, least_delay: None, report: None };
    let broken = |error| Verdict { report: Some(Err(Error::RunnerError(error))), ..unreported(back_off()) };
    let panicked = |message| {
        tracing::error!(object = %key, message, "a reconcile panicked");
        broken(RunnerError::Panicked { object: erased(), message })
    };
    match ending {
        Ending::Cancelled => unreported(Next::Rest),
        // The controller may outlive the term, and then owes the object a run in the next.
        Ending::LeaseLost => unreported(Next::Requeue(Duration::ZERO)),
        Ending::Returned(Ok(action)) => by_action(&action, Next::Requeue, Ok((key, action.clone()))),
        Ending::Panicked(message) => panicked(message),
        Ending::TimedOut(limit) => broken(RunnerError::TimedOut { object: erased(), limit }),
        Ending::Returned(Err(error)) => {
            match catch_unwind(AssertUnwindSafe(|| on_error(Arc::clone(&run.object), &error))) {
                Ok(action) => by_action(&action, Next::Retry, Err(Error::ReconcilerFailed(error, erased()))),
                Err(panic) => panicked(panic_message(&*panic)),
            }
        }
    }
}
