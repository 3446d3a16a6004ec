//! The state that a step should lead to, without what differs from run to run anyway.
//!
//! UIDs, times and the namespace are known to differ. The rest is learnt from two clean runs: a name that only one of
//! them has is generated, and a value on which they disagree may be anything.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    difference::{ANY_VALUE, Difference, FieldDifference, ObjectName, field_differences},
    objects::{Object, Objects, text},
    scenario::IgnoredField,
};

const NAMESPACE: &str = "<namespace>";
/// A retry may change these without changing the result.
const BOOKKEEPING: [&str; 5] = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
/// Lists whose order shows only which item came first.
const UNORDERED: [&str; 3] = ["conditions", "finalizers", "ownerReferences"];

/// Several objects have one name here if theirs were generated alike.
type Normalized = BTreeMap<ObjectName, Vec<Value>>;

pub(super) struct Expected {
    naming: Naming,
    objects: Normalized,
    /// The fields that may be anything, each after its object's name.
    pub(super) varying: BTreeSet<String>,
}

#[derive(Default)]
struct Naming {
    /// The names that every run has.
    fixed: BTreeSet<ObjectName>,
    /// How the others begin.
    prefixes: BTreeSet<ObjectName>,
}

impl Expected {
    /// From the objects and the namespaces of two clean runs. It fails if they differ in more than values and names.
    pub(super) fn learn(
        runs: [(&Objects, &str); 2],
        ignored: &[IgnoredField],
    ) -> Result<Self, Vec<Difference>> {
        let naming = Naming::learn(runs);
        let [mut objects, other] =
            runs.map(|(objects, namespace)| naming.normalize(objects, namespace, ignored));
        let mut varying = BTreeSet::new();
        for (name, group) in &mut objects {
            let others = other.get(name).map_or(&[][..], Vec::as_slice);
            for (index, _, fields) in pair_up(group, others) {
                for field in fields.iter().filter(|field| field.is_between_scalars()) {
                    varying.insert(format!("{name} {}", field.path));
                    if let Some(value) = group[index].pointer_mut(&field.path) {
                        *value = ANY_VALUE.into();
                    }
                }
            }
        }
        let differences = compare(&objects, &other);
        if differences.is_empty() { Ok(Self { naming, objects, varying }) } else { Err(differences) }
    }

    /// These very objects, with no value that may vary.
    pub(super) fn exactly(objects: &Objects, namespace: &str, ignored: &[IgnoredField]) -> Self {
        let naming = Naming::learn([(objects, namespace); 2]);
        Self { objects: naming.normalize(objects, namespace, ignored), naming, varying: BTreeSet::new() }
    }

    pub(super) fn compare(
        &self,
        objects: &Objects,
        namespace: &str,
        ignored: &[IgnoredField],
    ) -> Vec<Difference> {
        compare(&self.objects, &self.naming.normalize(objects, namespace, ignored))
    }
}

/// Whether nothing has been written between two looks at one run, apart from ignored fields, which a poller may refresh for ever.
pub(super) fn is_unchanged(before: &Objects, after: &Objects, ignored: &[IgnoredField]) -> bool {
    let is_same = |(old, new): (&Object, &Object)| {
        let ignored: Vec<_> = ignored.iter().filter(|it| it.kind == old.kind()).collect();
        let content = |object: &Object| {
            let mut json = object.json.clone();
            BOOKKEEPING.iter().for_each(|field| remove(&mut json, &format!("/metadata/{field}")));
            ignored.iter().for_each(|field| remove(&mut json, &field.path));
            json
        };
        let has_same_version = old.metadata("resourceVersion") == new.metadata("resourceVersion");
        old.uid() == new.uid() && (has_same_version || !ignored.is_empty() && content(old) == content(new))
    };
    before.items.len() == after.items.len() && before.items.iter().zip(&after.items).all(is_same)
}

fn compare(expected: &Normalized, actual: &Normalized) -> Vec<Difference> {
    let mut differences = Vec::new();
    for name in expected.keys().chain(actual.keys()).collect::<BTreeSet<_>>() {
        let [wanted, found] =
            [expected, actual].map(|objects| objects.get(name).map_or(&[][..], Vec::as_slice));
        if wanted.len() != found.len() {
            differences.push(Difference::in_number(name.clone(), wanted.len(), found));
        }
        let changed = pair_up(wanted, found).into_iter().filter(|(_, _, fields)| !fields.is_empty());
        differences.extend(changed.map(|(_, _, fields)| Difference::Changed(name.clone(), fields)));
    }
    differences
}

/// Pairs the most alike first. Gives the two indices of each pair, and how it differs.
fn pair_up(wanted: &[Value], found: &[Value]) -> Vec<(usize, usize, Vec<FieldDifference>)> {
    let indices = (0..wanted.len()).flat_map(|left| (0..found.len()).map(move |right| (left, right)));
    let mut pairs: Vec<_> =
        indices.map(|(left, right)| (left, right, field_differences(&wanted[left], &found[right]))).collect();
    pairs.sort_by_key(|(_, _, fields)| fields.len());
    let (mut taken_left, mut taken_right) = (BTreeSet::new(), BTreeSet::new());
    pairs.retain(|(left, right, _)| {
        !taken_left.contains(left) && taken_right.insert(*right) && taken_left.insert(*left)
    });
    pairs
}

impl Naming {
    fn learn(runs: [(&Objects, &str); 2]) -> Self {
        let [one, other]: [BTreeSet<_>; 2] = runs.map(|(objects, namespace)| {
            objects.items.iter().map(|object| name_of(object, namespace)).collect()
        });
        let prefix_of = |generated: &ObjectName| {
            let peers = other.difference(&one).filter(|peer| peer.is_of_same_kind(generated));
            let prefix =
                peers.map(|peer| common_prefix(&generated.name, &peer.name)).max_by_key(|it| it.len())?;
            Some(ObjectName { name: prefix.to_owned(), ..generated.clone() })
        };
        Self { fixed: &one & &other, prefixes: one.difference(&other).filter_map(prefix_of).collect() }
    }

    /// A generated name becomes its prefix and `*`.
    fn generalize(&self, name: ObjectName) -> ObjectName {
        let prefixes =
            self.prefixes.iter().filter(|it| it.is_of_same_kind(&name) && name.name.starts_with(&it.name));
        match prefixes.max_by_key(|prefix| prefix.name.len()).filter(|_| !self.fixed.contains(&name)) {
            Some(prefix) => ObjectName { name: format!("{}*", prefix.name), ..name },
            None => name,
        }
    }

    fn normalize(&self, objects: &Objects, namespace: &str, ignored: &[IgnoredField]) -> Normalized {
        let names: Vec<_> =
            objects.items.iter().map(|object| self.generalize(name_of(object, namespace))).collect();
        let mut replacements = vec![(namespace, NAMESPACE.to_owned())];
        for (object, name) in objects.items.iter().zip(&names) {
            replacements.push((object.uid(), format!("<UID of {name}>")));
            if name.name.ends_with('*') {
                replacements.push((object.name(), name.name.clone()));
            }
        }
        // A name may hold a UID or the namespace.
        replacements.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));

        let mut normalized = Normalized::new();
        for (object, name) in objects.items.iter().zip(names) {
            let mut json = object.json.clone();
            BOOKKEEPING.iter().for_each(|field| remove(&mut json, &format!("/metadata/{field}")));
            if object.has_foreign_status {
                remove(&mut json, "/status");
            }
            let scrubber =
                Scrubber { replacements: &replacements, generation: &object.json["metadata"]["generation"] };
            let mut json = scrubber.scrub("", json);
            // Last, so that a path from a failure's message means the same here.
            ignored.iter().filter(|it| it.kind == object.kind()).for_each(|it| remove(&mut json, &it.path));
            normalized.entry(name).or_default().push(json);
        }
        normalized
    }
}

fn name_of(object: &Object, namespace: &str) -> ObjectName {
    let name = object.name().replace(namespace, NAMESPACE);
    ObjectName { cluster: object.cluster, kind: object.kind().to_owned(), name }
}

/// It ends with a separator, since two random suffixes may begin alike.
fn common_prefix<'a>(one: &'a str, other: &str) -> &'a str {
    let prefixes = one.match_indices(['-', '.']).map(|(index, _)| &one[..=index]);
    prefixes.take_while(|prefix| other.starts_with(prefix)).last().unwrap_or_default()
}

/// In `pointer`, `*` stands for every item or key. An item of a list becomes null, so that the others keep their places.
fn remove(json: &mut Value, pointer: &str) {
    let Some(path) = pointer.strip_prefix('/') else { return };
    let (head, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let head = head.replace("~1", "/").replace("~0", "~");
    let matches = |key: &str| head == "*" || head == key;
    match json {
        Value::Object(fields) if rest.is_empty() => fields.retain(|key, _| !matches(key)),
        Value::Object(fields) => {
            fields.iter_mut().filter(|(key, _)| matches(key)).for_each(|(_, value)| remove(value, rest));
        }
        Value::Array(items) => {
            for (_, item) in items.iter_mut().enumerate().filter(|(index, _)| matches(&index.to_string())) {
                if rest.is_empty() { *item = Value::Null } else { remove(item, rest) }
            }
        }
        _ => {}
    }
}

struct Scrubber<'a> {
    replacements: &'a [(&'a str, String)],
    generation: &'a Value,
}

impl Scrubber<'_> {
    /// `key` is the name of the field that holds `value`.
    fn scrub(&self, key: &str, value: Value) -> Value {
        match value {
            Value::Number(_) if key == "observedGeneration" => {
                if value == *self.generation { "<current>" } else { "<outdated>" }.into()
            }
            Value::String(text) if text.parse::<Timestamp>().is_ok() => "<time>".into(),
            Value::String(text) => self.replace_in(text).into(),
            Value::Array(items) => {
                let mut items: Vec<_> = items.into_iter().map(|item| self.scrub("", item)).collect();
                if UNORDERED.contains(&key) {
                    items.sort_by_cached_key(|item| (text(&item["type"]).to_owned(), item.to_string()));
                }
                items.into()
            }
            Value::Object(fields) => {
                let scrub =
                    |(key, value): (String, Value)| (self.replace_in(key.clone()), self.scrub(&key, value));
                Value::Object(fields.into_iter().map(scrub).collect())
            }
            other => other,
        }
    }

    fn replace_in(&self, mut text: String) -> String {
        for (varying, constant) in self.replacements {
            if !varying.is_empty() && text.contains(varying) {
                text = text.replace(varying, constant);
            }
        }
        text
    }
}

#[cfg(test)]
mod tests;
