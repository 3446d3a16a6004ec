//! A check for a program's tests: that no version loses anything.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::{Conversion, Failure, to_json};

/// Why an object does not survive a round trip.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RoundTripError {
    /// A conversion failed.
    #[error("cannot convert to {via} and back: {cause}")]
    #[non_exhaustive]
    Failed {
        /// The `apiVersion` of the other version.
        via: String,
        /// The conversion's error.
        cause: String,
    },
    /// A field came back different.
    #[error("converting to {via} and back changes {field} from {before} to {after}")]
    #[non_exhaustive]
    Changed {
        /// The `apiVersion` of the other version.
        via: String,
        /// The path of the first field that differs, such as `.spec.engine`.
        field: String,
        /// Its value at the start, as JSON. An absent one is `null`.
        before: String,
        /// Its value at the end.
        after: String,
    },
}

impl<Hub> Conversion<Hub> {
    /// Converts an object of any known version to each other version and back, as the webhook would.
    ///
    /// Give it objects in which every field is set, labels and status included.
    ///
    /// # Errors
    ///
    /// If a conversion fails, or the object comes back changed. A user who read and wrote it in that version would lose
    /// the same.
    pub fn check_round_trip(&self, object: &impl Serialize) -> Result<(), RoundTripError> {
        for via in self.versions.iter().map(|version| &version.api_version) {
            let failed =
                |failure: Failure| RoundTripError::Failed { via: via.clone(), cause: failure.to_string() };
            let original = to_json(object).map_err(failed)?;
            let own_version = original["apiVersion"].as_str().unwrap_or_default();
            let there = self.convert(original.clone(), via).map_err(failed)?;
            let back = self.convert(there, own_version).map_err(failed)?;
            if let Some((field, before, after)) = first_difference(&original, &back) {
                let (before, after) = (before.to_string(), after.to_string());
                return Err(RoundTripError::Changed { via: via.clone(), field, before, after });
            }
        }
        Ok(())
    }
}

/// A path, and the values there. Null, an empty object and an absent field count as the same.
fn first_difference<'a>(before: &'a Value, after: &'a Value) -> Option<(String, &'a Value, &'a Value)> {
    let below = |step: String, before, after| {
        first_difference(before, after).map(|(rest, before, after)| (step + &rest, before, after))
    };
    match (before, after) {
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let fields = [before, after].into_iter().filter_map(Value::as_object);
            let names: BTreeSet<&String> = fields.flat_map(|fields| fields.keys()).collect();
            names.into_iter().find_map(|name| below(format!(".{name}"), &before[name], &after[name]))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).find_map(|index| below(format!("[{index}]"), &old[index], &new[index]))
        }
        _ => (before != after).then(|| (String::new(), before, after)),
    }
}
