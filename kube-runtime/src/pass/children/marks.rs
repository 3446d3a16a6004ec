//! The labels, owner reference and stamp by which a child is known. They are a stored format.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::core::{ApiResource, ObjectMeta};
use ring::digest::{SHA256, digest};

use crate::{
    owner::OwnerStamp,
    pass::{Error, PassState},
};

/// Holds the field manager, so that a controller watches and prunes only its own children.
pub(crate) const MANAGED_BY: &str = "kube-runtime/managed-by";
/// Holds the owner's UID. It tells whose a child is after its owner reference was removed.
pub(super) const OWNER_UID: &str = "kube-runtime/owner-uid";
/// Holds the hash of the key of `create_once`.
pub(super) const KEY: &str = "kube-runtime/key";

/// The limit on a label's value, and on the last part of a finalizer's or an annotation's name.
const LONGEST_LABEL: usize = 63;
/// A CronJob's or a StatefulSet's name must leave room for the suffixes of what is made from it.
const LONGEST_DERIVED_NAME: usize = 52;
const NAME_HASH_DIGITS: usize = 10;
const KEY_HASH_DIGITS: usize = 32;

/// A controller's name in its children. It is a valid label value.
pub(crate) struct FieldManager(String);

impl FieldManager {
    /// The name that the program chose, or else one made from the kind of the owners.
    pub(crate) fn new(chosen: Option<String>, owner_kind: &ApiResource) -> Result<Self, String> {
        let ApiResource { kind, group, .. } = owner_kind;
        // Kubernetes' own kinds have many controllers, which would prune each other's children under one name.
        let is_kubernetes_kind = !group.contains('.') || group.ends_with(".k8s.io");
        if chosen.is_none() && is_kubernetes_kind {
            return Err(format!("a controller of {kind} needs `with_field_manager` to manage children"));
        }
        let name = chosen.unwrap_or_else(|| format!("{kind}.{group}").to_lowercase());
        let is_plain = |letter: char| letter.is_ascii_alphanumeric();
        let is_valid = name.len() <= LONGEST_LABEL
            && name.starts_with(is_plain)
            && name.ends_with(is_plain)
            && name.chars().all(|letter| is_plain(letter) || "-_.".contains(letter));
        if !is_valid {
            return Err(format!(
                "the field manager {name:?} is no label value: give `with_field_manager` up to 63 letters and digits, \
                 with only '-', '_' and '.' between them"
            ));
        }
        Ok(Self(name))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// How a child names its owner.
pub(super) enum Link {
    Reference(OwnerReference),
    Stamp(OwnerStamp),
}

pub(super) struct Marks<'a> {
    pub(super) manager: &'a str,
    pub(super) owner_uid: &'a str,
    pub(super) link: Link,
}

impl PassState {
    pub(super) fn manager(&self) -> Result<&str, Error> {
        self.declared.manager.as_ref().map(FieldManager::as_str).map_err(|why| Error::Usage(why.clone()))
    }

    pub(super) fn owner_uid(&self) -> Result<&str, Error> {
        self.owner_meta().uid.as_deref().ok_or_else(|| self.owner_location().problem("it has no UID"))
    }

    /// Whether a child may have an owner reference. Garbage collection takes one from anywhere else for a reference to a
    /// missing owner, and deletes the child.
    pub(super) fn may_refer(&self, is_in_owners_cluster: bool, namespace: Option<&str>) -> bool {
        let owners_namespace = self.owner_meta().namespace.as_deref();
        is_in_owners_cluster && (owners_namespace.is_none() || owners_namespace == namespace)
    }

    /// The marks of a child in `namespace`, which is in the owner's cluster or not.
    pub(super) fn marks(
        &self,
        is_in_owners_cluster: bool,
        namespace: Option<&str>,
    ) -> Result<Marks<'_>, Error> {
        let (owner, kind, owner_uid) = (self.owner_meta(), &self.declared.owner_kind, self.owner_uid()?);
        let (name, uid) = (owner.name.clone().unwrap_or_default(), owner_uid.to_owned());
        let link = if self.may_refer(is_in_owners_cluster, namespace) {
            let (api_version, kind) = (kind.api_version.clone(), kind.kind.clone());
            Link::Reference(OwnerReference {
                api_version,
                kind,
                name,
                uid,
                controller: Some(true),
                block_owner_deletion: None,
            })
        } else {
            let (cluster, namespace) = (self.cluster.name().to_owned(), owner.namespace.clone());
            Link::Stamp(OwnerStamp {
                cluster,
                group: kind.group.clone(),
                kind: kind.kind.clone(),
                namespace,
                name,
                uid,
            })
        };
        Ok(Marks { manager: self.manager()?, owner_uid, link })
    }
}

impl Marks<'_> {
    pub(super) fn is_stamp(&self) -> bool {
        matches!(self.link, Link::Stamp(_))
    }

    pub(super) fn put_on(&self, child: &mut ObjectMeta) {
        let labels = child.labels.get_or_insert_default();
        labels.insert(MANAGED_BY.to_owned(), self.manager.to_owned());
        labels.insert(OWNER_UID.to_owned(), self.owner_uid.to_owned());
        match &self.link {
            Link::Stamp(stamp) if OwnerStamp::of(child).as_ref() == Some(stamp) => {}
            Link::Stamp(stamp) => stamp.apply_to(child),
            Link::Reference(reference) => {
                let references = child.owner_references.get_or_insert_default();
                match references.iter_mut().find(|present| present.uid == reference.uid) {
                    // It may say more, such as `blockOwnerDeletion`.
                    Some(present) => present.controller = Some(true),
                    None => references.push(reference.clone()),
                }
            }
        }
    }

    /// Whether `present` is the owner's. `wanted` is what it is to become, and has the marks.
    ///
    /// One sign is enough, so that a child is repaired after an edit that removed the others. A program's own label
    /// with the owner's UID counts as one.
    pub(super) fn claim(&self, present: &ObjectMeta, wanted: &ObjectMeta) -> bool {
        if label(present, MANAGED_BY).is_some_and(|manager| manager != self.manager) {
            return false;
        }
        if let Some(owner_uid) = owner_of(present) {
            return owner_uid == self.owner_uid;
        }
        let mut uid_labels = wanted.labels.iter().flatten().filter(|(_, value)| *value == self.owner_uid);
        uid_labels.any(|(key, _)| label(present, key) == Some(self.owner_uid))
    }
}

/// The UID in an object's controller reference, or else in its stamp.
pub(super) fn owner_of(child: &ObjectMeta) -> Option<String> {
    let mut references = child.owner_references.iter().flatten();
    let controller = references.find(|reference| reference.controller == Some(true));
    controller.map(|reference| reference.uid.clone()).or_else(|| Some(OwnerStamp::of(child)?.uid))
}

pub(super) fn label<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.labels.as_ref()?.get(key).map(String::as_str)
}

/// The value of the label [`KEY`]. A key may be any text, which a label's value may not.
pub(super) fn key_label(key: &str) -> String {
    sha256_hex(key, KEY_HASH_DIGITS)
}

/// The name of a child that is made once and has none of its own.
pub(super) fn derived_name(prefix: &str, owner_uid: &str, key: &str) -> String {
    let room = LONGEST_DERIVED_NAME - NAME_HASH_DIGITS - 1;
    let prefix = prefix[..prefix.floor_char_boundary(room)].trim_end_matches(['-', '.']);
    format!("{prefix}-{}", sha256_hex(&format!("{owner_uid}/{key}"), NAME_HASH_DIGITS))
}

fn sha256_hex(text: &str, digits: usize) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref().iter().take(digits / 2).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use kube_client::core::GroupVersionKind;

    use super::*;

    /// These texts are in users' clusters. If one changed, every child that is made once would be made again.
    #[test]
    fn the_stored_hashes_stay() {
        assert_eq!(key_label("password"), "5e884898da28047151d0e56f8dc62927");
        assert_eq!(derived_name("shop-", "u-1", "nightly"), "shop-8616ac4af4");
    }

    #[test]
    fn a_derived_name_is_short_and_well_formed() {
        let name = derived_name(&format!("{}.rest", "a".repeat(40)), "u-1", "any text / at all");
        assert_eq!((name.len(), &name[39..41]), (51, "a-"));
    }

    #[test]
    fn a_field_manager_is_a_label_value_and_kubernetes_kinds_have_no_default() {
        let manager = |chosen: Option<&str>, group: &str| {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", "Oven"));
            FieldManager::new(chosen.map(str::to_owned), &kind).map(|manager| manager.0)
        };
        assert_eq!(manager(None, "example.com").unwrap(), "oven.example.com");
        assert_eq!(manager(Some("baker"), "apps").unwrap(), "baker");
        for group in ["", "apps", "networking.k8s.io", &format!("{}.com", "a".repeat(60))] {
            assert!(manager(None, group).unwrap_err().contains("with_field_manager"));
        }
        for name in ["", "a/b", "a,b=c", "-a"] {
            assert!(manager(Some(name), "example.com").unwrap_err().contains("no label value"));
        }
    }
}
