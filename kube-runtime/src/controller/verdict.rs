//! What follows the end of a run, and what is reported of it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use kube_client::Resource;

use super::{
    Action, Error, RunnerError,
    error::panic_message,
    queue::Next,
    runs::{Ending, Run},
};
use crate::{backoff::ExponentialBackoff, object_ref::ObjectRef, watcher};

/// An item of a controller's stream.
pub(super) type Report<K, E> = Result<(ObjectRef<K>, Action), Error<E, watcher::Error>>;

/// `on_error` may choose what follows an error of the reconciler, in place of the backoff.
pub(super) fn judge<K: Resource<DynamicType: Clone>, E>(
    run: &Run<K>,
    ending: Ending<E>,
    dyntype: &K::DynamicType,
    backoff: &ExponentialBackoff,
    on_error: impl FnOnce(Arc<K>, &E) -> Option<Action>,
) -> (Next, Option<Report<K, E>>) {
    let key = ObjectRef::from_obj_with(&*run.object, dyntype.clone()).in_cluster(run.cluster.name());
    let erased = || Box::new(key.clone().erase());
    let back_off = || Next::Retry(backoff.delay_after(run.attempt - 1));
    let panicked = |message| {
        tracing::error!(object = %key, message, "a reconcile panicked");
        (back_off(), Error::RunnerError(RunnerError::Panicked { object: erased(), message }))
    };
    let (next, error) = match ending {
        Ending::Cancelled => return (Next::Rest, None),
        // The controller may outlive the term, and then owes the object a run in the next.
        Ending::LeaseLost => return (Next::Requeue(Duration::ZERO), None),
        Ending::Returned(Ok(action)) => {
            let next = action.requeue_after().map_or(Next::Rest, Next::Requeue);
            return (next, Some(Ok((key, action))));
        }
        Ending::Panicked(message) => panicked(message),
        Ending::TimedOut(limit) => {
            (back_off(), Error::RunnerError(RunnerError::TimedOut { object: erased(), limit }))
        }
        Ending::Returned(Err(error)) => {
            match catch_unwind(AssertUnwindSafe(|| on_error(Arc::clone(&run.object), &error))) {
                Ok(chosen) => {
                    let next = match chosen {
                        Some(action) => action.requeue_after().map_or(Next::Rest, Next::Retry),
                        None => back_off(),
                    };
                    (next, Error::ReconcilerFailed(error, erased()))
                }
                Err(panic) => panicked(panic_message(&*panic)),
            }
        }
    };
    (next, Some(Err(error)))
}
