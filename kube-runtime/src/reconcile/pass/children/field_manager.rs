//! The name under which a controller writes and labels its children.

use kube_client::core::ApiResource;

use super::marks::MANAGED_BY;
use crate::watch::watcher;

/// The limit on a label's value, and on the last part of a finalizer's or an annotation's name.
const LONGEST_LABEL: usize = 63;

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

    /// The configuration of a watch that shows only this manager's children.
    pub(crate) fn selecting_children(&self) -> watcher::Config {
        watcher::Config::default().labels(&format!("{MANAGED_BY}={}", self.0))
    }
}

#[cfg(test)]
mod tests {
    use kube_client::core::GroupVersionKind;

    use super::*;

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
