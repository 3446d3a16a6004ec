//! The program's part in the [life cycle](super::life_cycle).

use std::{error::Error as StdError, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Action, Failure, PassError, Request};
use crate::{events::Event, observe::Phase, watch::backoff::ExponentialBackoff};

pub(crate) const DEFAULT_BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(50), Duration::from_secs(300));

/// What [`Controller::run_reconciler`](crate::Controller::run_reconciler) does with each object of the kind `K`.
/// `k8s-controller` runs its `Context` as one.
///
/// Both `apply` and `cleanup` must be safe to repeat, and to cancel at any `await`.
///
/// ```no_run
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_client::ResourceExt;
/// use kube_runtime::controller::{Action, Failure, Reconciler, Request};
///
/// struct Publisher;
///
/// impl Reconciler<ConfigMap> for Publisher {
///     type Error = Failure;
///
///     const FINALIZER_NAME: Option<&str> = Some("example.com/published");
///
///     async fn apply(&self, request: Request<ConfigMap>) -> Result<Action, Failure> {
///         println!("publishing {}", request.object.name_any());
///         Ok(Action::await_change())
///     }
///
///     async fn cleanup(&self, request: Request<ConfigMap>) -> Result<Action, Failure> {
///         println!("withdrawing {}", request.object.name_any());
///         Ok(Action::await_change())
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names are for implementors")]
pub trait Reconciler<K>: Send + Sync + 'static {
    /// The error of `apply` and `cleanup`.
    type Error: StdError + Send + Sync + 'static;

    /// A finalizer that is added before the first `apply`, and holds up the object's deletion until `cleanup` is done.
    /// Without one, `cleanup` never runs.
    const FINALIZER_NAME: Option<&'static str> = None;

    /// The controller's backoff, unless [`Config::backoff`](crate::controller::Config::backoff) sets another.
    const DEFAULT_BACKOFF: ExponentialBackoff = DEFAULT_BACKOFF;

    /// Brings the world in line with an object that is not being deleted.
    fn apply(&self, request: Request<K>) -> impl Future<Output = Result<Action, Self::Error>> + Send;

    /// Undoes what `apply` did, however far that got. The finalizer is removed after [`Action::await_change`].
    fn cleanup(&self, request: Request<K>) -> impl Future<Output = Result<Action, Self::Error>> + Send {
        async { Ok(Action::await_change()) }
    }

    /// What follows an error. `retries` counts those that waited out their delay since the object last succeeded.
    fn error_action(&self, object: &Arc<K>, error: &PassError<Self::Error>, retries: u32) -> Action {
        error.default_action()
    }

    /// The Event that observers get for an error.
    fn failure_event(&self, object: &K, phase: Phase, error: &PassError<Self::Error>) -> Option<Event> {
        error.default_event(phase)
    }
}

/// One call of a function under `run_requests`. That function may borrow, so the controller's task has called it already.
pub(super) struct Called<Fut>(pub(super) Mutex<Option<Fut>>);

impl<K: Send + Sync, Fut> Reconciler<K> for Called<Fut>
where
    Fut: Future<Output = Result<Action, Failure>> + Send + 'static,
{
    type Error = Failure;

    async fn apply(&self, _: Request<K>) -> Result<Action, Failure> {
        let call = self.0.lock().take();
        match call {
            Some(call) => call.await,
            None => Ok(Action::await_change()),
        }
    }
}
