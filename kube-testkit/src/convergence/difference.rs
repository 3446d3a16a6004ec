//! How the objects of a run differ from those of the clean run.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use super::objects::{Object, Objects, is_terminating};

/// Stands for the run's namespace, in names and values.
pub(super) const NAMESPACE: &str = "<namespace>";
/// In an expected object, this matches any string, number or boolean.
pub(super) const ANY_VALUE: &str = "<any value>";
const MAX_SHOWN_FIELDS: usize = 10;
const MAX_SHOWN_CHARACTERS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObjectName {
    pub(super) cluster: usize,
    pub(super) kind: String,
    /// `None` in the run's own namespace, and for a cluster-scoped object.
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

/// A field of an object.
#[derive(Clone, PartialEq)]
pub(super) struct Field {
    pub(super) object: ObjectName,
    /// A JSON pointer.
    pub(super) path: String,
}

pub(super) enum Difference {
    Missing {
        name: ObjectName,
        wanted: usize,
        found: usize,
    },
    Duplicated {
        name: ObjectName,
        wanted: usize,
        found: usize,
    },
    /// It should not exist, and nothing will ever delete it.
    Orphaned(ObjectName),
    /// It should not exist, and has an owner.
    Extra(ObjectName),
    Stuck {
        name: ObjectName,
        finalizers: Value,
    },
    Changed(ObjectName, Vec<FieldDifference>),
    /// The field should hold the random value of `source`, in some form.
    Mismatched {
        field: Field,
        source: Field,
    },
    /// A value that varies from run to run should have outlasted the step.
    Replaced(Field),
    /// One that the step should have changed.
    Stale(Field),
}

pub(super) struct FieldDifference {
    /// A JSON pointer.
    pub(super) path: String,
    wanted: Option<Value>,
    found: Option<Value>,
}

impl ObjectName {
    /// `namespace` is the run's.
    pub(super) fn of(object: &Object, namespace: &str) -> Self {
        let place = object.metadata("namespace");
        let is_elsewhere = !place.is_empty() && place != namespace;
        Self {
            cluster: object.cluster,
            kind: object.kind().to_owned(),
            namespace: is_elsewhere.then(|| place.replace(namespace, NAMESPACE)),
            name: object.name().replace(namespace, NAMESPACE),
        }
    }

    pub(super) fn is_of_same_kind(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.kind == other.kind && self.namespace == other.namespace
    }
}

impl Difference {
    /// There are more or fewer objects of a name than `wanted`.
    pub(super) fn in_number(name: ObjectName, wanted: usize, objects: &[Value]) -> Self {
        let found = objects.len();
        if found < wanted {
            Self::Missing { name, wanted, found }
        } else if let Some(finalizers) = objects.iter().find_map(holding_finalizers) {
            Self::Stuck { name, finalizers }
        } else if wanted > 0 {
            Self::Duplicated { name, wanted, found }
        } else if objects.iter().any(|object| object["metadata"]["ownerReferences"].is_null()) {
            Self::Orphaned(name)
        } else {
            Self::Extra(name)
        }
    }

    /// The objects whose deletion waits for a finalizer.
    pub(super) fn stuck_in(objects: &Objects, namespace: &str) -> Vec<Self> {
        let stuck = objects.items.iter().filter_map(|object| {
            let finalizers = holding_finalizers(&object.json)?;
            Some(Self::Stuck { name: ObjectName::of(object, namespace), finalizers })
        });
        stuck.collect()
    }

    /// What is left of this difference if those of another right outcome are no fault.
    pub(super) fn beyond(self, allowed: &[Self]) -> Option<Self> {
        let Self::Changed(name, mut fields) = self else {
            return (!allowed.iter().any(|it| it.excuses(&self))).then_some(self);
        };
        for difference in allowed {
            match difference {
                // An object that need not exist may be half made, but it must not be stuck.
                Self::Missing { name: optional, .. } if *optional == name => {
                    fields.retain(|field| field.path == "/metadata/deletionTimestamp");
                }
                Self::Changed(changed, open) if *changed == name => {
                    fields.retain(|field| !open.iter().any(|open| field.overlaps(open)));
                }
                _ => {}
            }
        }
        (!fields.is_empty()).then_some(Self::Changed(name, fields))
    }

    fn excuses(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Missing { name: allowed, .. }, Self::Missing { name, .. })
            | (Self::Duplicated { name: allowed, .. }, Self::Duplicated { name, .. })
            | (Self::Orphaned(allowed), Self::Orphaned(name))
            | (Self::Extra(allowed), Self::Extra(name)) => allowed == name,
            (Self::Mismatched { field: allowed, .. }, Self::Mismatched { field, .. }) => allowed == field,
            _ => false,
        }
    }
}

fn holding_finalizers(object: &Value) -> Option<Value> {
    object["metadata"].get("finalizers").filter(|_| is_terminating(object)).cloned()
}

impl FieldDifference {
    /// Whether it is the same field, or one holds the other.
    fn overlaps(&self, other: &Self) -> bool {
        self.path.split('/').zip(other.path.split('/')).all(|(own, others)| own == others)
    }

    pub(super) fn is_between_scalars(&self) -> bool {
        [&self.wanted, &self.found].into_iter().all(|value| value.as_ref().is_some_and(is_scalar))
    }
}

fn is_scalar(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_))
}

pub(super) fn field_differences(wanted: &Value, found: &Value) -> Vec<FieldDifference> {
    let mut differences = Vec::new();
    collect(String::new(), Some(wanted), Some(found), &mut differences);
    differences
}

fn collect(
    path: String,
    wanted: Option<&Value>,
    found: Option<&Value>,
    differences: &mut Vec<FieldDifference>,
) {
    match (wanted, found) {
        _ if wanted == found => {}
        (Some(any), Some(value)) if any == ANY_VALUE && is_scalar(value) => {}
        (Some(Value::Object(wanted)), Some(Value::Object(found))) => {
            for key in wanted.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
                let path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
                collect(path, wanted.get(key), found.get(key), differences);
            }
        }
        (Some(Value::Array(wanted)), Some(Value::Array(found))) => {
            for index in 0..wanted.len().max(found.len()) {
                collect(format!("{path}/{index}"), wanted.get(index), found.get(index), differences);
            }
        }
        _ => differences.push(FieldDifference { path, wanted: wanted.cloned(), found: found.cloned() }),
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind)?;
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        f.write_str(&self.name)?;
        if self.cluster > 0 {
            write!(f, " in cluster {}", self.cluster)?;
        }
        Ok(())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.path)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { name, wanted: 1, .. } => write!(f, "missing: {name}"),
            Self::Missing { name, wanted, found } => {
                write!(f, "missing: {name} exists {found} times, not {wanted}")
            }
            Self::Duplicated { name, wanted, found } => {
                write!(f, "duplicated: {name} exists {found} times, not {wanted}")
            }
            Self::Orphaned(name) => write!(f, "orphaned: {name} has no owner, and should not exist"),
            Self::Extra(name) => write!(f, "extra: {name} should not exist"),
            Self::Stuck { name, finalizers } => {
                write!(f, "left with a finalizer: {name} is being deleted, and still has {finalizers}")
            }
            Self::Mismatched { field, source } => {
                write!(f, "mismatched: {field} should be derived from {source}")
            }
            Self::Replaced(field) => write!(f, "replaced: {field} should have kept its value"),
            Self::Stale(field) => write!(f, "stale: {field} should have got a new value"),
            Self::Changed(name, fields) => {
                write!(f, "changed: {name}")?;
                for FieldDifference { path, wanted, found } in fields.iter().take(MAX_SHOWN_FIELDS) {
                    // An annotation may hold a copy of the data.
                    let is_secret = name.kind == "Secret"
                        && (path.starts_with("/data") || path.starts_with("/metadata/annotations"));
                    write!(
                        f,
                        "\n    {path} is {}, not {}",
                        shown(found, is_secret),
                        shown(wanted, is_secret)
                    )?;
                }
                match fields.len().saturating_sub(MAX_SHOWN_FIELDS) {
                    0 => Ok(()),
                    more => write!(f, "\n    and {more} more fields"),
                }
            }
        }
    }
}

fn shown(value: &Option<Value>, is_secret: bool) -> String {
    match value {
        None => "absent".to_owned(),
        Some(_) if is_secret => "<hidden>".to_owned(),
        Some(value) => {
            let text = value.to_string();
            match text.char_indices().nth(MAX_SHOWN_CHARACTERS) {
                Some((end, _)) => format!("{}…", &text[..end]),
                None => text,
            }
        }
    }
}
