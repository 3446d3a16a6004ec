//! Which objects a watch covers.

use std::{collections::BTreeMap, fmt};

use kube_client::{
    api::ListParams,
    core::{ObjectMeta, Selector},
};

use crate::{
    object::{ObjectKey, key_of},
    watch::list_watch::Config,
};

#[derive(Debug)]
pub(crate) struct WatchScope {
    /// The collection's path.
    pub(crate) url: String,
    pub(crate) namespace: Option<String>,
    label_selector: Option<String>,
    /// `None` if the selector has a syntax that only the server reads.
    parsed_labels: Option<Selector>,
    field_selector: Option<String>,
}

impl WatchScope {
    pub(crate) fn new(url: &str, namespace: Option<&str>, config: &Config) -> Self {
        let unless_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        Self {
            url: url.to_owned(),
            namespace: namespace.map(str::to_owned),
            label_selector: unless_empty(&config.label_selector),
            parsed_labels: config.label_selector.as_deref().unwrap_or_default().parse().ok(),
            field_selector: unless_empty(&config.field_selector),
        }
    }

    /// Both selectors in one text.
    pub(crate) fn selectors(&self) -> String {
        let both = [&self.label_selector, &self.field_selector];
        both.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(",")
    }

    /// Lists what the watch covers.
    pub(crate) fn list_params(&self) -> ListParams {
        ListParams {
            label_selector: self.label_selector.clone(),
            field_selector: self.field_selector.clone(),
            ..ListParams::default()
        }
    }

    pub(crate) fn has_label_selector(&self) -> bool {
        self.label_selector.is_some()
    }

    /// False only if the selectors are sure to hide the object.
    pub(crate) fn shows(&self, object: &ObjectMeta) -> bool {
        let no_labels = BTreeMap::new();
        self.selects(key_of(object), Some(object.labels.as_ref().unwrap_or(&no_labels))) != Some(false)
    }

    pub(crate) fn covers_namespace(&self, namespace: Option<&str>) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == namespace
    }

    /// Whether the selectors pass an object. `None` if only the server can tell.
    pub(crate) fn selects(
        &self,
        key: ObjectKey<'_>,
        labels: Option<&BTreeMap<String, String>>,
    ) -> Option<bool> {
        let by_labels = match (&self.parsed_labels, labels) {
            (Some(selector), _) if selector.selects_all() => Some(true),
            (Some(selector), Some(labels)) => Some(selector.matches(labels)),
            _ => None,
        };
        let by_fields = match &self.field_selector {
            None => Vec::new(),
            Some(selector) if selector.contains('\\') => vec![None],
            Some(selector) => selector.split(',').map(|term| field_term_holds(term, key)).collect(),
        };
        let verdicts = || by_fields.iter().copied().chain([by_labels]);
        if verdicts().any(|verdict| verdict == Some(false)) {
            return Some(false);
        }
        verdicts().all(|verdict| verdict.is_some()).then_some(true)
    }
}

/// `None` for a field other than the name and the namespace.
fn field_term_holds(term: &str, (namespace, name): ObjectKey<'_>) -> Option<bool> {
    let (field, value) = term.split_once('=')?;
    let (field, must_equal) = field.strip_suffix('!').map_or((field, true), |field| (field, false));
    let actual = match field {
        "metadata.name" => name,
        "metadata.namespace" => namespace.unwrap_or_default(),
        _ => return None,
    };
    Some((actual == value.strip_prefix('=').unwrap_or(value)) == must_equal)
}

impl fmt::Display for WatchScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.selectors() {
            selectors if selectors.is_empty() => f.write_str(&self.url),
            selectors => write!(f, "{} ({selectors})", self.url),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_judged_as_far_as_metadata_can_tell() {
        let labels = BTreeMap::from([("app".to_owned(), "cart".to_owned())]);
        for (label_selector, field_selector, with_labels, without_labels) in [
            ("", "", Some(true), Some(true)),
            ("app=cart", "", Some(true), None),
            ("app=till", "spec.nodeName=n", Some(false), None),
            ("size>3", "", None, None),
            ("", "spec.nodeName=n", None, None),
            ("", "metadata.name==a,metadata.namespace!=other", Some(true), Some(true)),
            ("app=cart", "spec.nodeName=n,metadata.name=b", Some(false), Some(false)),
            ("", r"metadata.name=a\,b", None, None),
        ] {
            let scope =
                WatchScope::new("", None, &Config::default().labels(label_selector).fields(field_selector));
            let verdicts = [Some(&labels), None].map(|labels| scope.selects((Some("shop"), "a"), labels));
            assert_eq!(verdicts, [with_labels, without_labels], "{scope}");
        }
    }
}
