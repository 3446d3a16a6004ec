//! What a test says about its pods.

use serde_json::Value;

/// Some pods of a [`WholeCluster`](super::WholeCluster).
#[derive(Clone, Debug)]
pub struct Pods(Selection);

#[derive(Clone, Debug)]
enum Selection {
    All,
    Image(String),
    Label(String, String),
}

impl Pods {
    /// Every pod.
    pub fn all() -> Self {
        Self(Selection::All)
    }

    /// Those with a container of exactly this image.
    pub fn with_image(image: impl Into<String>) -> Self {
        Self(Selection::Image(image.into()))
    }

    /// Those with this label.
    pub fn with_label(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self(Selection::Label(key.into(), value.into()))
    }

    fn contain(&self, pod: &Value) -> bool {
        match &self.0 {
            Selection::All => true,
            Selection::Image(image) => {
                pod["spec"]["containers"].as_array().into_iter().flatten().any(|it| it["image"] == *image)
            }
            Selection::Label(key, value) => pod["metadata"]["labels"][key] == *value,
        }
    }
}

/// What all containers of a pod pretend to do. Its init containers succeed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Behavior {
    pub(super) process: Process,
    pub(super) log: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Process {
    Runs { is_ready: bool },
    Exits(u8),
}

impl Behavior {
    /// They run and are ready. A Job with such pods does not end.
    pub fn ready() -> Self {
        Self { process: Process::Runs { is_ready: true }, log: String::new() }
    }

    /// They run, and fail their readiness probes.
    pub fn never_ready() -> Self {
        Self { process: Process::Runs { is_ready: false }, log: String::new() }
    }

    /// They exit with 1 each time they start.
    pub fn crashing() -> Self {
        Self::exiting(1)
    }

    /// They exit with this code. Where the pod's `restartPolicy` would start them again, they are in `CrashLoopBackOff`.
    pub fn exiting(code: u8) -> Self {
        Self { process: Process::Exits(code), log: String::new() }
    }

    /// They have logged this text.
    pub fn logging(self, text: impl Into<String>) -> Self {
        Self { log: text.into(), ..self }
    }
}

/// In the order in which they were given.
#[derive(Clone, Default)]
pub(super) struct Rules(pub(super) Vec<(Pods, Behavior)>);

impl Rules {
    pub(super) fn behavior_of(&self, pod: &Value) -> Behavior {
        match self.0.iter().rev().find(|(pods, _)| pods.contain(pod)) {
            Some((_, behavior)) => behavior.clone(),
            None if pod["spec"]["restartPolicy"] == "Always" => Behavior::ready(),
            None => Behavior::exiting(0),
        }
    }
}
