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

/// `on_error` chooses what follows an error of the reconciler.
pub(crate) fn judge<K: Resource<DynamicType: Clone>, E>(
    run: &Run<K>,
    ending: Ending<E>,
    dyntype: &K::DynamicType,
    backoff: &ExponentialBackoff,
    on_error: impl FnOnce(Arc<K>, &E) -> Action,
) -> (Next, Option<Report<K, E>>) {
    let key = ObjectRef::from_obj_with(&*run.object, dyntype.clone()).in_cluster(run.cluster.name());
    let erased = || Box::new(key.clone().erase());
    let back_off = || Next::Retry(backoff.delay_after(run.attempt - 1));
    let next_after = |action: &Action, requeue: fn(Duration) -> Next| match action.requeue_after() {
        Some(delay) => requeue(delay),
        None if action.runs_again() => back_off(),
        None => Next::Rest,
    };
    let panicked = |message| {
        tracing::error!(object = %key, message, "a reconcile panicked");
        (back_off(), Error::RunnerError(RunnerError::Panicked { object: erased(), message }))
    };
    let (next, error) = match ending {
        Ending::Cancelled => return (Next::Rest, None),
        // The controller may outlive the term, and then owes the object a run in the next.
        Ending::LeaseLost => return (Next::Requeue(Duration::ZERO), None),
        Ending::Returned(Ok(action)) => return (next_after(&action, Next::Requeue), Some(Ok((key, action)))),
        Ending::Panicked(message) => panicked(message),
        Ending::TimedOut(limit) => {
            (back_off(), Error::RunnerError(RunnerError::TimedOut { object: erased(), limit }))
        }
        Ending::Returned(Err(error)) => {
            match catch_unwind(AssertUnwindSafe(|| on_error(Arc::clone(&run.object), &error))) {
                Ok(action) => (next_after(&action, Next::Retry), Error::ReconcilerFailed(error, erased())),
                Err(panic) => panicked(panic_message(&*panic)),
            }
        }
    };
    (next, Some(Err(error)))
}
