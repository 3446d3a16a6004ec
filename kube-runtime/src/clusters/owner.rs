//! Ownership across clusters and namespaces, where owner references do not reach.

use kube_client::{Resource, core::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::object::{ObjectRef, ObjectRefExtra};

/// With a field manager after it, this names the finalizer and the annotation on an owner of stamped children.
#[doc(hidden)]
pub const RECORD_PREFIX: &str = "children.kube-runtime/";

/// Whether nothing but its stamped children holds up an object's deletion.
pub(crate) fn has_only_library_finalizers(owner: &ObjectMeta) -> bool {
    owner.finalizers.iter().flatten().all(|finalizer| finalizer.starts_with(RECORD_PREFIX))
}

/// Names the owner of an object, in any cluster and namespace.
///
/// [`Controller::owns_informer`](crate::Controller::owns_informer) follows a stamp as it follows an owner reference.
/// Kubernetes does not: it collects no garbage by stamps, so the owner needs a finalizer to remove what it made.
/// [`Children`](crate::pass::Children) takes care of both.
///
/// The stamp is a JSON object with these fields, in the annotation [`OwnerStamp::ANNOTATION`].
///
/// ```
/// use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// use kube_runtime::{Cluster, owner::{OwnerStamp, StampError}};
///
/// fn copy_for(hub: &Cluster, owner: &ConfigMap) -> Result<Secret, StampError> {
///     let mut copy = Secret::default();
///     OwnerStamp::new(hub, owner)?.apply_to(&mut copy.metadata);
///     Ok(copy)
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OwnerStamp {
    /// The name of the owner's cluster, as [`Cluster::name`] gives it.
    pub cluster: String,
    /// The owner's API group, empty for the core group.
    pub group: String,
    /// The owner's kind.
    pub kind: String,
    /// The owner's namespace, unless it is cluster-scoped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The owner's name.
    pub name: String,
    /// The owner's UID.
    pub uid: String,
}

/// Why an object cannot be named as an owner.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StampError {
    /// The object did not come from a server.
    #[error("the owner has no metadata.{0}")]
    MissingField(&'static str),
}

impl OwnerStamp {
    /// The annotation that holds the stamp.
    pub const ANNOTATION: &str = "kube-runtime/owner";

    /// The stamp for `owner`, which lives in `cluster`.
    pub fn new<K: Resource<DynamicType: Default>>(cluster: &Cluster, owner: &K) -> Result<Self, StampError> {
        Self::new_with(cluster, owner, &K::DynamicType::default())
    }

    /// [`new`](Self::new) for a kind that is known only at run time.
    pub fn new_with<K: Resource>(
        cluster: &Cluster,
        owner: &K,
        dyntype: &K::DynamicType,
    ) -> Result<Self, StampError> {
        let meta = owner.meta();
        Ok(Self {
            cluster: cluster.name().to_owned(),
            group: K::group(dyntype).into_owned(),
            kind: K::kind(dyntype).into_owned(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone().ok_or(StampError::MissingField("name"))?,
            uid: meta.uid.clone().ok_or(StampError::MissingField("uid"))?,
        })
    }

    /// The stamp on an object. An annotation that is no stamp names no owner.
    pub fn of(object: &ObjectMeta) -> Option<Self> {
        Self::parse(Self::text_of(object)?)
    }

    /// Stamps an object, in place of any earlier stamp.
    pub fn apply_to(&self, object: &mut ObjectMeta) {
        let text = serde_json::json!(self).to_string();
        object.annotations.get_or_insert_default().insert(Self::ANNOTATION.to_owned(), text);
    }

    pub(crate) fn text_of(object: &ObjectMeta) -> Option<&str> {
        object.annotations.as_ref()?.get(Self::ANNOTATION).map(String::as_str)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// The owner's key, if it is a `K`.
    pub(crate) fn into_ref<K: Resource>(self, dyntype: K::DynamicType) -> Option<ObjectRef<K>> {
        (self.kind == K::kind(&dyntype) && self.group == K::group(&dyntype)).then(|| ObjectRef {
            dyntype,
            name: self.name,
            namespace: self.namespace,
            extra: ObjectRefExtra {
                resource_version: None,
                uid: Some(self.uid),
                cluster: Some(self.cluster),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This text is in users' clusters. It must keep its meaning.
    const STORED: &str = r#"{"cluster":"hub","group":"apps","kind":"Deployment","namespace":"shop","name":"cart","uid":"u-1"}"#;

    #[test]
    fn the_stored_form_is_read_and_written() {
        let mut meta = ObjectMeta::default();
        meta.annotations.get_or_insert_default().insert("kube-runtime/owner".into(), STORED.into());
        let stamp = OwnerStamp::of(&meta).unwrap();
        assert_eq!((&*stamp.cluster, &*stamp.name, &*stamp.uid), ("hub", "cart", "u-1"));

        let mut written = ObjectMeta::default();
        stamp.apply_to(&mut written);
        let json = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(OwnerStamp::text_of(&written).unwrap()), json(STORED));
    }

    #[test]
    fn unknown_fields_are_ignored_and_other_text_is_no_stamp() {
        assert!(OwnerStamp::parse(&STORED.replace('}', r#","later":1}"#)).is_some());
        assert_eq!(OwnerStamp::parse("someone"), None);
    }
}
