use std::{sync::Arc, time::Duration};

use kube_client::{Client, Resource};
use kube_runtime::controller::Action;
pub use kube_runtime::controller::PassError as Error;

use crate::{
    events::Event,
    observe::{Pass, Phase},
};

/// What a [`Controller`](crate::Controller) does with each object of one kind. Implement it under `#[async_trait]`.
///
/// Both `apply` and `cleanup` must be safe to repeat, and to cancel at any `await`. Their `Client` is that of the
/// object's cluster.
#[async_trait::async_trait]
pub trait Context {
    /// The kind. With `PartialObjectMeta<K>`, only metadata is fetched and cached.
    type Resource: Resource + Send + Sync + 'static;
    /// The error of `apply` and `cleanup`. [`Failure`](crate::Failure) serves where a program has none of its own.
    type Error: std::error::Error;

    /// A finalizer, such as `example.com/backups`, that is added before the first `apply` and holds up the object's
    /// deletion until `cleanup` is done. Without one, `cleanup` never runs.
    const FINALIZER_NAME: Option<&'static str> = None;

    /// Whether a [plan](crate::Manager::plan) may run `apply` and `cleanup`. It turns their writes to Kubernetes into dry runs, and
    /// can do nothing about other effects. So set this if they have none, or skip them when [`Pass::is_planned`].
    const CAN_BE_PLANNED: bool = false;

    /// Brings the world in line with an object that is not being deleted. `Ok(None)` is followed by
    /// [`success_action`](Self::success_action).
    async fn apply(
        &self,
        client: Client,
        resource: &Self::Resource,
        pass: &mut Pass,
    ) -> Result<Option<Action>, Self::Error>;

    /// Undoes what `apply` did, however far that got. The finalizer is removed after `Ok(None)` or
    /// `await_change`, once the [children](kube_runtime::pass::Children) that garbage collection cannot reach have been
    /// deleted. After an error or a requeue it stays, and `cleanup` runs again.
    async fn cleanup(
        &self,
        client: Client,
        resource: &Self::Resource,
        pass: &mut Pass,
    ) -> Result<Option<Action>, Self::Error> {
        let _ = (client, resource, pass);
        Ok(None)
    }

    /// What follows an `apply` that returned `Ok(None)`: by default a resync at a random time in 40 to 60 minutes.
    fn success_action(&self, resource: &Self::Resource) -> Action {
        let _ = resource;
        Action::requeue(Duration::from_secs(fastrand::u64(40 * 60..=60 * 60)))
    }

    /// What follows an error: by default the controller's [backoff](kube_runtime::Config::backoff), which doubles from 1 s to
    /// 256 s unless you set another. Or the error holds a [`Failure`](crate::Failure) that says otherwise.
    ///
    /// `retries` is 0 at the first failure, and counts the retries that waited out their delay since the last success.
    fn error_action(
        self: Arc<Self>,
        resource: Arc<Self::Resource>,
        error: &Error<Self::Error>,
        retries: u32,
    ) -> Action {
        let _ = (resource, retries);
        error.default_action()
    }

    /// The Event for an error, if the controller has a recorder. By default it is a Warning, `ReconcileFailed` or
    /// `CleanupFailed`, with the chain of causes, and there is none for a [conflict](Error::is_conflict).
    ///
    /// From an object's fifth conflict with no success between them, the controller publishes a Warning even if this
    /// gives `None`. That Warning does not quote the error.
    fn failure_event(
        &self,
        resource: &Self::Resource,
        phase: Phase,
        error: &Error<Self::Error>,
    ) -> Option<Event> {
        let _ = resource;
        error.default_event(phase).map(Event::from)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::Failure;

    struct Plain;

    #[async_trait::async_trait]
    impl Context for Plain {
        type Resource = ConfigMap;
        type Error = io::Error;

        async fn apply(&self, _: Client, _: &ConfigMap, _: &mut Pass) -> io::Result<Option<Action>> {
            Ok(None)
        }
    }

    fn assert_spread_over(seconds: std::ops::RangeInclusive<f64>, action: impl Fn() -> Action) {
        let delays: Vec<_> = (0..100).map(|_| action().requeue_after().unwrap().as_secs_f64()).collect();
        assert!(delays.iter().all(|delay| seconds.contains(delay)), "{delays:?}");
        assert!(delays.iter().any(|delay| *delay != delays[0]));
    }

    #[test]
    fn the_default_follows_a_failure_in_the_error() {
        let terminal = || io::Error::other(Failure::terminal("no spec"));
        for error in [
            Error::ControllerError(terminal()),
            Error::FinalizerError(kube_runtime::finalizer::Error::ApplyFailed(terminal())),
        ] {
            assert_eq!(Arc::new(Plain).error_action(Arc::default(), &error, 0), Action::await_change());
        }
    }

    #[test]
    fn the_default_resync_is_jittered_and_bounded() {
        fastrand::seed(1);
        assert_spread_over(2400.0..=3600.0, || Plain.success_action(&ConfigMap::default()));
    }
}
