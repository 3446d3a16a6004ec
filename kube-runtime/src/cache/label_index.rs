//! Finds the objects that a label selector may match, without a scan of the cache.

use kube_client::{
    Resource,
    core::{Expression, ObjectMeta, Selector},
};

use super::{MetadataIndex, Stored, WatchCache, index::IndexSource};

/// Files an object under its namespace, under each label's key, and under each whole label.
static BY_LABEL: MetadataIndex = MetadataIndex { values: terms_of };

fn terms_of(object: &ObjectMeta) -> Vec<String> {
    let mut terms = Vec::from_iter(object.namespace.as_deref().map(namespace_term));
    for (key, value) in object.labels.iter().flatten() {
        terms.push(key.clone());
        terms.push(label_term(key, value));
    }
    terms
}

/// No label's key begins with a slash.
fn namespace_term(namespace: &str) -> String {
    format!("/{namespace}")
}

fn label_term(key: &str, value: &str) -> String {
    format!("{key}={value}")
}

/// All objects that match, and perhaps others: those that meet the condition which the fewest objects meet.
pub(super) fn candidates<K: Resource>(
    cache: &WatchCache<K>,
    namespace: Option<&str>,
    selector: &Selector,
) -> Vec<Stored<K>> {
    // An object meets a condition if it has one of that condition's terms, and it cannot have two.
    let mut conditions = Vec::from_iter(namespace.map(|namespace| vec![namespace_term(namespace)]));
    for expression in selector.clone() {
        conditions.push(match expression {
            Expression::Equal(key, value) => vec![label_term(&key, &value)],
            Expression::In(key, values) => values.iter().map(|value| label_term(&key, value)).collect(),
            Expression::Exists(key) => vec![key],
            Expression::NotIn(..) | Expression::NotEqual(..) | Expression::DoesNotExist(_) => continue,
        });
    }
    if conditions.is_empty() {
        return cache.read(|table| table.iter().cloned().collect());
    }
    let index = IndexSource::Metadata(&BY_LABEL);
    cache.read_indexed(&index, |table| {
        if !table.has_index(&index) {
            return None;
        }
        let count =
            |terms: &&Vec<String>| terms.iter().filter_map(|term| table.count(&index, term)).sum::<usize>();
        let narrowest = conditions.iter().min_by_key(count)?;
        Some(narrowest.iter().filter_map(|term| table.lookup(&index, term)).flatten().collect())
    })
}
