//! Kubernetes Events about the objects that a controller reconciles.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube_client::{Client, Resource, core::error_chain::ErrorChain};
use kube_runtime::events::{self as runtime, Recorder};
pub use kube_runtime::events::{EventType, Reporter};

/// A longer note is cut, at a character boundary.
pub const MAX_NOTE_BYTES: usize = 1024;

/// How long publishing may take, unless [`EventRecorder::with_timeout`] says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Something that happened to an object. It is the runtime's [`Event`](runtime::Event), with the field names that
/// k8s-controller 0.15's programs write.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// `Warning` if it needs attention.
    pub type_: EventType,
    /// The cause, as one `PascalCase` word.
    pub reason: String,
    /// What the controller was doing, as one `PascalCase` word.
    pub action: String,
    /// The details, for people.
    pub note: Option<String>,
    /// A second object that took part.
    pub related: Option<ObjectReference>,
}

impl From<Event> for runtime::Event {
    fn from(Event { type_, reason, action, note, related }: Event) -> Self {
        Self { type_, reason, action, note, secondary: related }
    }
}

impl From<runtime::Event> for Event {
    fn from(runtime::Event { type_, reason, action, note, secondary }: runtime::Event) -> Self {
        Self { type_, reason, action, note, related: secondary }
    }
}

/// Why an Event was not published.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The write failed. The message holds all causes, so this error has no source.
    #[error("cannot publish the Event: {}", ErrorChain(.0))]
    Kube(kube_client::Error),
    /// The server did not answer in this time.
    #[error("the Event was not published within {0:?}")]
    Timeout(Duration),
}

impl From<kube_client::Error> for PublishError {
    fn from(error: kube_client::Error) -> Self {
        Self::Kube(error)
    }
}

/// The runtime's [`Recorder`], with a time limit. It merges repeats into a series and limits bursts.
#[derive(Clone, Debug)]
pub struct EventRecorder {
    recorder: Recorder,
    timeout: Duration,
}

impl EventRecorder {
    /// A recorder whose client needs `create` and `patch` on Events of the group `events.k8s.io`.
    pub fn new(client: Client, reporter: Reporter) -> Self {
        Recorder::new(client, reporter).into()
    }

    /// Sets how long publishing may take.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whom the Events name as their source.
    pub fn reporter(&self) -> &Reporter {
        self.recorder.reporter()
    }

    /// Publishes an Event about `resource`.
    ///
    /// # Errors
    ///
    /// If the write fails or takes too long. It is not tried again.
    pub async fn publish<K: Resource<DynamicType: Default>>(
        &self,
        resource: &K,
        event: &Event,
    ) -> Result<(), PublishError> {
        let subject = resource.object_ref(&Default::default());
        self.publish_about(&subject, &event.clone().into()).await
    }

    /// Ends the series about `resource`, so that the next repeat is an Event of its own.
    pub fn forget<K: Resource<DynamicType: Default>>(&self, resource: &K) {
        self.recorder.forget(&resource.object_ref(&Default::default()));
    }

    pub(crate) fn with_client(&self, client: Client) -> Self {
        Self { recorder: self.recorder.with_client(client), timeout: self.timeout }
    }

    pub(crate) async fn publish_about(
        &self,
        subject: &ObjectReference,
        event: &runtime::Event,
    ) -> Result<(), PublishError> {
        match tokio::time::timeout(self.timeout, self.recorder.publish(event, subject)).await {
            Ok(published) => published.map_err(PublishError::Kube),
            Err(_elapsed) => Err(PublishError::Timeout(self.timeout)),
        }
    }
}

/// Shares the recorder's memory of series and bursts.
impl From<Recorder> for EventRecorder {
    fn from(recorder: Recorder) -> Self {
        Self { recorder, timeout: DEFAULT_TIMEOUT }
    }
}
