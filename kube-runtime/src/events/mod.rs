//! Publishing Kubernetes Events, which `kubectl describe` shows beside an object.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::Resource;
//! use kube_runtime::events::{Event, EventType, Recorder};
//!
//! # async fn example(client: kube_client::Client, pod: Pod) -> kube_client::Result<()> {
//! let recorder = Recorder::new(client, "example.com/warmer".into());
//! let event = Event {
//!     type_: EventType::Normal,
//!     reason: "Warmed".into(),
//!     note: Some("Loaded 12 templates".into()),
//!     action: "WarmCache".into(),
//!     secondary: None,
//! };
//! recorder.publish(&event, &pod.object_ref(&())).await?;
//! # Ok(()) }
//! ```

mod correlator;
mod recorder;
mod wire;

use k8s_openapi::api::core::v1::ObjectReference;

pub use recorder::Recorder;

/// Something that happened to an object.
///
/// Text that is too long for the API is cut at a character boundary. A blank reason or action is sent as `Unknown`.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Whether it needs attention.
    pub type_: EventType,
    /// Why it happened, as one `PascalCase` word of at most 128 bytes.
    pub reason: String,
    /// A message for people, of at most 1024 bytes.
    pub note: Option<String>,
    /// What the controller did or failed to do, as one `PascalCase` word of at most 128 bytes.
    pub action: String,
    /// Another object that took part.
    pub secondary: Option<ObjectReference>,
}

/// The severity of an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventType {
    /// Things are going as they should.
    Normal,
    /// Someone should look.
    Warning,
}

/// Who publishes Events.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reporter {
    /// The controller's name, such as `warmer` or `example.com/warmer`. From a name that the API would refuse, the
    /// [`Recorder`] derives one that it accepts: `My Operator` becomes `My-Operator`.
    pub controller: String,
    /// The replica's name. If it is absent or blank, `$HOSTNAME`, or else the controller's name.
    pub instance: Option<String>,
}

impl From<String> for Reporter {
    fn from(controller: String) -> Self {
        Self { controller, instance: None }
    }
}

impl From<&str> for Reporter {
    fn from(controller: &str) -> Self {
        controller.to_owned().into()
    }
}
