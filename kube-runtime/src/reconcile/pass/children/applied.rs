//! What `apply_all` has reached, and what it waits for.

use std::fmt;

use kube_client::{
    Resource,
    core::{
        DynamicObject,
        conditions::{ConditionStatus, DesiredCondition},
        readiness::Verdict,
    },
};
use serde::de::DeserializeOwned;

/// A condition's message names this many children, and counts the rest.
const MOST_NAMED: usize = 5;

/// The result of [`apply_all`](super::Children::apply_all).
#[derive(Clone, Default)]
pub struct Applied {
    pub(super) objects: Vec<DynamicObject>,
    pub(super) unready: Vec<Unready>,
}

/// A child that is not ready.
#[derive(Clone, Debug)]
pub(super) struct Unready {
    pub(super) verdict: Verdict,
    /// Such as `Deployment web: 1 of 3 replicas are available`.
    pub(super) description: String,
}

impl Applied {
    /// Whether every child of the batch has been applied, and is ready.
    pub fn is_ready(&self) -> bool {
        self.unready.is_empty()
    }

    /// The condition `Ready`, for the owner's status. Its reason is `Ready`, `Progressing` or `Failed`. Its message names
    /// what is waited for: `Deployment web: 1 of 3 replicas are available`.
    pub fn ready(&self) -> DesiredCondition {
        if self.is_ready() {
            return DesiredCondition::new("Ready", ConditionStatus::True, "Ready", "all objects are ready");
        }
        let (failed, progressing): (Vec<_>, Vec<_>) =
            self.unready.iter().partition(|child| child.verdict == Verdict::Failed);
        let reason = if failed.is_empty() { "Progressing" } else { "Failed" };
        let named = failed.iter().chain(&progressing).take(MOST_NAMED);
        let mut parts: Vec<_> = named.map(|child| child.description.clone()).collect();
        if self.unready.len() > MOST_NAMED {
            parts.push(format!("and {} more", self.unready.len() - MOST_NAMED));
        }
        DesiredCondition::new("Ready", ConditionStatus::False, reason, parts.join("; "))
    }

    /// The children that have been reached, as they are on the server, in the order in which they were applied.
    pub fn objects(&self) -> &[DynamicObject] {
        &self.objects
    }

    /// The first of the [`objects`](Self::objects) that has this name, and is of the kind and version of `K`. `None` also
    /// if it does not fit `K`.
    pub fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, name: &str) -> Option<K> {
        let is_it = |object: &&DynamicObject| {
            let is_of_kind = |types: &kube_client::core::TypeMeta| {
                types.kind == K::kind(&()) && types.api_version == K::api_version(&())
            };
            object.metadata.name.as_deref() == Some(name) && object.types.as_ref().is_some_and(is_of_kind)
        };
        self.objects.iter().find(is_it)?.clone().try_parse().ok()
    }
}

/// It leaves out the objects, which may be Secrets.
impl fmt::Debug for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Applied").field("unready", &self.unready).finish_non_exhaustive()
    }
}
