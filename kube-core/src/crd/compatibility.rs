//! Finds the changes to a CRD that would break stored objects or clients.

use std::fmt;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::narrowing;

/// A change after which a stored object may be invalid or lose data, or a request that worked may fail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BreakingChange {
    /// `None` if it concerns the whole CRD.
    pub version: Option<String>,
    /// Such as `spec.ports[].name`, where `[]` stands for the items of a list and `*` for the values of a map. `None` if it
    /// concerns no one field.
    pub field: Option<String>,
    /// What has changed, such as `it is now required`.
    pub description: String,
}

impl fmt::Display for BreakingChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in self.version.iter().chain(&self.field) {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.description)
    }
}

/// What would break if `new` took the place of `old`. It is empty if every object and request that `old` accepts stays valid, and
/// keeps its meaning.
///
/// Patterns and validation rules cannot be compared, so each new one counts. If `old` is from a cluster, its
/// `status.storedVersions` count too.
///
/// ```
/// # #[cfg(feature = "derive")] {
/// # use kube_core::{CustomResource, CustomResourceExt, crd::breaking_changes};
/// # #[derive(CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v1", kind = "Backup", namespaced)]
/// # struct BackupSpec { schedule: String }
/// # let committed_file = serde_json::to_string(&Backup::crd()).unwrap();
/// let released = serde_json::from_str(&committed_file).unwrap();
/// assert_eq!(breaking_changes(&released, &Backup::crd()), []);
/// # }
/// ```
pub fn breaking_changes(
    old: &CustomResourceDefinition,
    new: &CustomResourceDefinition,
) -> Vec<BreakingChange> {
    let of_crd = |description| BreakingChange { version: None, field: None, description };
    let mut changes: Vec<_> = renamings(old, new).into_iter().map(of_crd).collect();
    if has_webhook(old)
        && !has_webhook(new)
        && new.spec.versions.iter().filter(|version| version.served).count() > 1
    {
        changes.push(of_crd("its versions are no longer converted".into()));
    }
    let stored = old.status.as_ref().and_then(|status| status.stored_versions.as_deref()).unwrap_or_default();
    for before in &old.spec.versions {
        let mut add = |field: &str, description: String| {
            let field = (!field.is_empty()).then(|| field.to_owned());
            changes.push(BreakingChange { version: Some(before.name.clone()), field, description });
        };
        let may_be_stored = before.storage || stored.contains(&before.name);
        match new.spec.versions.iter().find(|version| version.name == before.name) {
            None if may_be_stored => {
                add("", "the version is removed, and objects may be stored in it".into())
            }
            None if before.served => add("", "the version is removed".into()),
            Some(after) if before.served || may_be_stored => {
                compare_versions(before, after, &mut add);
                for field in fields_lost_in_storage(new, &before.name).iter().filter(|_| may_be_stored) {
                    add(field, "the storage version lacks it, and no webhook converts".into());
                }
            }
            // Nothing has used it since it ceased to be served.
            None | Some(_) => {}
        }
    }
    changes
}

/// The fields that an object of this version loses when it is stored: those that the storage version lacks, unless a webhook converts
/// between the two. They are paths as in [`BreakingChange::field`].
#[doc(hidden)]
pub fn fields_lost_in_storage(crd: &CustomResourceDefinition, version: &str) -> Vec<String> {
    let schema_of = |is_it: &dyn Fn(&&CustomResourceDefinitionVersion) -> bool| {
        json!(crd.spec.versions.iter().find(is_it))["schema"]["openAPIV3Schema"].take()
    };
    let (from, to) = (schema_of(&|it| it.name == version), schema_of(&|it| it.storage));
    let mut lost = Vec::new();
    narrowing::compare("", &from, &to, &mut |field, description| {
        if !has_webhook(crd)
            && [narrowing::REMOVED, narrowing::NO_LONGER_KEPT].contains(&description.as_str())
        {
            lost.push(field.to_owned());
        }
    });
    lost
}

fn has_webhook(crd: &CustomResourceDefinition) -> bool {
    crd.spec.conversion.as_ref().is_some_and(|conversion| conversion.strategy == "Webhook")
}

fn renamings(old: &CustomResourceDefinition, new: &CustomResourceDefinition) -> Vec<String> {
    let (old, new) = (&old.spec, &new.spec);
    let parts = [
        ("group", &old.group, &new.group),
        ("kind", &old.names.kind, &new.names.kind),
        ("plural", &old.names.plural, &new.names.plural),
        ("scope", &old.scope, &new.scope),
    ];
    let changed = parts.into_iter().filter(|(_, before, after)| before != after);
    let mut changes: Vec<_> =
        changed.map(|(part, before, after)| format!("the {part} changes from {before} to {after}")).collect();
    let is_removed = |name: &&String| !new.names.short_names.iter().flatten().any(|kept| kept == *name);
    let removed = old.names.short_names.iter().flatten().filter(is_removed);
    changes.extend(removed.map(|name| format!("the short name {name} is removed")));
    changes
}

fn compare_versions(
    old: &CustomResourceDefinitionVersion,
    new: &CustomResourceDefinitionVersion,
    add: &mut dyn FnMut(&str, String),
) {
    if old.served && !new.served {
        add("", "the version is no longer served".into());
    }
    let (old, new) = (json!(old), json!(new));
    let has = |version: &Value, subresource| !version["subresources"][subresource].is_null();
    for subresource in ["status", "scale"].into_iter().filter(|name| has(&old, *name) && !has(&new, *name)) {
        add("", format!("the subresource {subresource} is removed"));
    }
    let schema = |version: &Value| version["schema"]["openAPIV3Schema"].clone();
    if !has(&old, "status") && has(&new, "status") && !schema(&old)["properties"]["status"].is_null() {
        add("status", "it becomes a subresource, so a write of the object no longer sets it".into());
    }
    for field in narrowing::only_in(&old["selectableFields"], &new["selectableFields"]) {
        add("", format!("the field {} can no longer be selected by", field["jsonPath"]));
    }
    narrowing::compare("", &schema(&old), &schema(&new), add);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `stored` is `status.storedVersions`. A version is its name, and whether it is served and is the storage version.
    fn crd(versions: &[(&str, bool, bool)], stored: &[&str]) -> CustomResourceDefinition {
        let version = |&(name, served, storage): &(&str, bool, bool)| json!({ "name": name, "served": served, "storage": storage, "subresources": { "status": {} } });
        let spec = json!({
            "group": "example.com",
            "names": { "kind": "Cake", "plural": "cakes", "shortNames": ["ck"] },
            "scope": "Namespaced",
            "versions": Vec::from_iter(versions.iter().map(version)),
        });
        serde_json::from_value(json!({ "spec": spec, "status": { "storedVersions": stored } })).unwrap()
    }

    fn lines(old: &CustomResourceDefinition, new: &CustomResourceDefinition) -> Vec<String> {
        breaking_changes(old, new).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_version_can_go_once_it_is_neither_served_nor_stored() {
        let both = |serves_old, stored| crd(&[("v1", serves_old, false), ("v2", true, true)], stored);
        let only_new = crd(&[("v2", true, true)], &[]);
        assert_eq!(lines(&crd(&[("v1", true, true)], &["v1"]), &both(true, &[])), [""; 0]);
        assert_eq!(lines(&both(true, &["v2"]), &both(false, &[])), ["v1: the version is no longer served"]);
        assert_eq!(lines(&both(true, &["v2"]), &only_new), ["v1: the version is removed"]);
        assert_eq!(
            lines(&both(false, &["v1", "v2"]), &only_new),
            ["v1: the version is removed, and objects may be stored in it"]
        );
        assert_eq!(lines(&both(false, &["v2"]), &only_new), [""; 0]);
    }

    #[test]
    fn names_and_subresources_must_stay() {
        let old = crd(&[("v1", true, true)], &[]);
        let mut new = old.clone();
        new.spec.scope = "Cluster".into();
        new.spec.names.short_names = None;
        new.spec.versions[0].subresources = None;
        let expected = [
            "the scope changes from Namespaced to Cluster",
            "the short name ck is removed",
            "v1: the subresource status is removed",
        ];
        assert_eq!(lines(&old, &new), expected);
    }
}
