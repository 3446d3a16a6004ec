//! The state that a step should lead to, without what differs from run to run anyway.
//!
//! UIDs, times and the namespace are known to differ. The rest is learnt from two clean runs: a name that only one of
//! them has is generated, and a value on which they disagree may be anything that its [relations] allow.

mod relations;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use self::relations::Relations;
use super::{
    difference::{ANY_VALUE, Difference, Field, FieldDifference, NAMESPACE, ObjectName, field_differences},
    objects::{Object, Objects, text},
    scenario::IgnoredField,
};

/// A retry may change these without changing the result.
const BOOKKEEPING: [&str; 5] = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
/// Lists whose order shows only which item came first.
const UNORDERED: [&str; 3] = ["conditions", "finalizers", "ownerReferences"];

/// Several objects have one name here if theirs were generated alike.
type Normalized = BTreeMap<ObjectName, Vec<Value>>;

pub(super) struct Expected {
    naming: Naming,
    objects: Normalized,
    /// The fields whose values differ from run to run.
    pub(super) varying: Vec<Field>,
    relations: Relations,
}

/// A run at the end of a step.
#[derive(Clone, Copy)]
pub(super) struct Outcome<'a> {
    pub(super) objects: &'a Objects,
    /// The objects at rest before the step, if they are known.
    pub(super) before: Option<&'a Objects>,
    pub(super) namespace: &'a str,
}

impl<'a> Outcome<'a> {
    pub(super) fn new(objects: &'a Objects, namespace: &'a str) -> Self {
        Self { objects, before: None, namespace }
    }
}

struct NormalizedOutcome {
    objects: Normalized,
    before: Option<Normalized>,
}

#[derive(Default)]
struct Naming {
    /// The names that every run has.
    fixed: BTreeSet<ObjectName>,
    /// How the others begin.
    prefixes: BTreeSet<ObjectName>,
}

impl Expected {
    /// From two clean runs. It fails if they differ in more than values and names.
    pub(super) fn learn(runs: [Outcome<'_>; 2], ignored: &[IgnoredField]) -> Result<Self, Vec<Difference>> {
        let naming = Naming::learn(runs);
        let runs = runs.map(|run| naming.normalize_outcome(run, ignored));
        let (mut objects, other) = (runs[0].objects.clone(), &runs[1].objects);
        let mut varying = Vec::new();
        for (name, group) in &mut objects {
            let others = other.get(name).map_or(&[][..], Vec::as_slice);
            for (index, _, fields) in pair_up(group, others) {
                for field in fields.into_iter().filter(FieldDifference::is_between_scalars) {
                    if let Some(value) = group[index].pointer_mut(&field.path) {
                        *value = ANY_VALUE.into();
                    }
                    varying.push(Field { object: name.clone(), path: field.path });
                }
            }
        }
        let differences = compare(&objects, other);
        if !differences.is_empty() {
            return Err(differences);
        }
        Ok(Self { naming, objects, relations: Relations::learn(&varying, &runs), varying })
    }

    /// These very objects, with no value that may vary.
    pub(super) fn exactly(run: Outcome<'_>, ignored: &[IgnoredField]) -> Self {
        let naming = Naming::learn([run; 2]);
        let objects = naming.normalize(run.objects, run.namespace, ignored);
        Self { objects, naming, varying: Vec::new(), relations: Relations::default() }
    }

    /// Whether a comparison has any use for [`Outcome::before`].
    pub(super) fn looks_back(&self) -> bool {
        self.relations.look_back()
    }

    pub(super) fn compare(&self, run: Outcome<'_>, ignored: &[IgnoredField]) -> Vec<Difference> {
        let run = self.naming.normalize_outcome(run, ignored);
        let mut differences = compare(&self.objects, &run.objects);
        differences.extend(self.relations.broken_in(&run));
        differences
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
        old.json == new.json || !ignored.is_empty() && old.uid() == new.uid() && content(old) == content(new)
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
    fn learn(runs: [Outcome<'_>; 2]) -> Self {
        // The objects in a generated namespace can be paired only once that is known.
        Self::default().relearn(runs).relearn(runs)
    }

    fn relearn(&self, runs: [Outcome<'_>; 2]) -> Self {
        let [one, other]: [BTreeSet<_>; 2] =
            runs.map(|run| run.objects.items.iter().map(|it| self.placed(it, run.namespace)).collect());
        let prefix_of = |generated: &ObjectName| {
            let peers = other.difference(&one).filter(|peer| peer.is_of_same_kind(generated));
            let prefix =
                peers.map(|peer| common_prefix(&generated.name, &peer.name)).max_by_key(|it| it.len())?;
            Some(ObjectName { name: prefix.to_owned(), ..generated.clone() })
        };
        Self { fixed: &one & &other, prefixes: one.difference(&other).filter_map(prefix_of).collect() }
    }

    /// An object's name, with that of its namespace generalized.
    fn placed(&self, object: &Object, run: &str) -> ObjectName {
        let mut name = ObjectName::of(object, run);
        name.namespace = name.namespace.map(|place| {
            let namespace = ObjectName {
                cluster: object.cluster,
                kind: "Namespace".into(),
                namespace: None,
                name: place,
            };
            self.generalize(namespace).name
        });
        name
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

    fn normalize_outcome(&self, run: Outcome<'_>, ignored: &[IgnoredField]) -> NormalizedOutcome {
        let normalize = |objects| self.normalize(objects, run.namespace, ignored);
        NormalizedOutcome { objects: normalize(run.objects), before: run.before.map(normalize) }
    }

    fn normalize(&self, objects: &Objects, namespace: &str, ignored: &[IgnoredField]) -> Normalized {
        let names: Vec<_> =
            objects.items.iter().map(|object| self.generalize(self.placed(object, namespace))).collect();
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
