//! Writes the status of the reconciled object, by Kubernetes' conventions.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube_client::{
    Resource,
    core::{self, object::ReadStatus, redact},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Error, Pass,
    merge_patch::merge_patch,
    owner::{Basis, Part},
};
use crate::reconcile::guarded_write::Plan;

const GENERATION: &str = "observedGeneration";
const TRANSITION_TIME: &str = "lastTransitionTime";

impl Pass {
    /// Lets `edit` change the status of the reconciled object, and writes the fields that then differ, if any.
    ///
    /// It is for custom resources, typed or as a `DynamicObject`. What `edit` returns is ignored. For a built-in kind, or for metadata alone, use `Api::patch_status`.
    ///
    /// - `observedGeneration` becomes the generation of `object`, if the status has such a field. So does that of each
    ///   entry of `conditions` that `edit` adds, replaces or changes.
    /// - A condition's `lastTransitionTime` moves only when its `status` does.
    /// - Fields that the Rust type lacks stay, also in the items of lists. For that, the object is read before a list changes.
    /// - The write does not reconcile the object again.
    ///
    /// If someone else has changed the object meanwhile, it is read again and `edit` is called again. This needs the
    /// right to `get` it, besides `patch` on its status. An object that has gone is no error.
    ///
    /// ```no_run
    /// # use kube_client::core::CustomResource;
    /// # use kube_runtime::controller::{Action, Failure, Request};
    /// # #[derive(CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// # #[kube(group = "example.com", version = "v1", kind = "Oven", status = "OvenStatus")]
    /// # pub struct OvenSpec {}
    /// #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// #[serde(rename_all = "camelCase")]
    /// pub struct OvenStatus {
    ///     observed_generation: Option<i64>,
    ///     degrees: u32,
    /// }
    ///
    /// async fn report(request: Request<Oven>) -> Result<Action, Failure> {
    ///     request.pass.set_status(&*request.object, |status| status.degrees = 180).await?;
    ///     Ok(Action::await_change())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If the write fails, the kind has no status subresource, or `object` is not the reconciled object.
    pub async fn set_status<K, T>(
        &self,
        object: &K,
        mut edit: impl FnMut(&mut K::Status) -> T,
    ) -> Result<(), Error>
    where
        K: Resource + ReadStatus<Status: Clone + Default + Serialize + DeserializeOwned>,
    {
        let state = self.state()?;
        if object.meta().uid != state.owner_meta().uid {
            return Err(Error::Usage("`set_status` takes the object that is being reconciled".into()));
        }
        let malformed = |problem: String| state.owner_location().problem(format!("its status {problem}"));
        let to_json = |status: &Option<K::Status>| {
            serde_json::to_value(status).map_err(|error| malformed(format!("cannot be written: {error}")))
        };
        let mut typed_edit = |stored: Option<&Value>| {
            let mut status: Option<K::Status> = match stored {
                None => object.read_status().cloned(),
                Some(json) => redact::from_value(json)
                    .map_err(|error| malformed(format!("does not fit the Rust type: {error}")))?,
            };
            let before = to_json(&status)?;
            edit(status.get_or_insert_default());
            let edited = to_json(&status)?;
            let completed = with_conventions(edited.clone(), &before, object.meta().generation);
            // The type drops what it has no field for. One that refuses unknown fields gets only its conditions completed.
            let typed = |json: &Value| redact::from_value::<Option<K::Status>>(json).ok();
            let without_generation = || typed(&without(&completed, GENERATION));
            let after = match typed(&completed).or_else(without_generation) {
                Some(status) => to_json(&status)?,
                None => edited,
            };
            Ok::<_, Error>((before, after))
        };
        // The edit that waits for a read, with the version that it was made on.
        let mut waiting = None;
        let plan = |Basis { meta, status: stored }: Basis<'_>| {
            let (before, after) = match waiting.take() {
                Some((version, made)) if version == meta.resource_version => made,
                _ => typed_edit(stored)?,
            };
            // Fields that the type does not know are on neither side, and so are not in the difference.
            let difference = match (merge_patch(&before, &after), stored) {
                (Some(_), Some(stored)) => merge_patch(stored, &core::edit::apply(stored, &before, &after)),
                (Some(difference), None) if replaces_items(&difference, &before) => {
                    waiting = Some((meta.resource_version.clone(), (before, after)));
                    return Ok(Plan::ReadFirst);
                }
                (difference, _) => difference,
            };
            Ok(difference.map(|difference| json!({ "status": difference })).into())
        };
        state.save_record_before_status().await;
        state.edit_owner(object.meta(), Part::Status, plan).await.map(drop)
    }
}

/// Whether a merge patch replaces a list whose items may have fields that `before` does not show.
fn replaces_items(patch: &Value, before: &Value) -> bool {
    match (patch, before) {
        (Value::Object(fields), _) => fields.iter().any(|(name, field)| replaces_items(field, &before[name])),
        (Value::Array(_), Value::Array(items)) => {
            items.iter().any(|item| item.is_object() || item.is_array())
        }
        _ => false,
    }
}

/// Fills in the generations and transition times of a status that was `before`.
fn with_conventions(mut status: Value, before: &Value, generation: Option<i64>) -> Value {
    let Value::Object(fields) = &mut status else { return status };
    if let Some(generation) = generation {
        fields.insert(GENERATION.into(), generation.into());
    }
    let former_conditions = before["conditions"].as_array().map(Vec::as_slice).unwrap_or_default();
    let conditions = fields.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten();
    for condition in conditions.filter(|condition| condition.is_object()) {
        let former = former_conditions.iter().find(|former| former["type"] == condition["type"]);
        let former = former.unwrap_or(&Value::Null);
        // A condition that was left as it is may be another controller's.
        if condition == former {
            continue;
        }
        let is_left_alone = |field| condition[field].is_null() || condition[field] == former[field];
        let (fills_generation, fills_time) = (is_left_alone(GENERATION), is_left_alone(TRANSITION_TIME));
        if let Some(generation) = generation.filter(|_| fills_generation) {
            condition[GENERATION] = generation.into();
        }
        if condition["status"] == former["status"] && !former[TRANSITION_TIME].is_null() {
            condition[TRANSITION_TIME] = former[TRANSITION_TIME].clone();
        } else if fills_time {
            condition[TRANSITION_TIME] = json!(Time(Timestamp::now()));
        }
    }
    status
}

fn without(object: &Value, field: &str) -> Value {
    let mut object = object.clone();
    if let Value::Object(fields) = &mut object {
        fields.remove(field);
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG_AGO: &str = "2020-01-01T00:00:00Z";

    fn condition(kind: &str, status: &str, generation: Option<i64>, time: Option<&str>) -> Value {
        json!({ "type": kind, "status": status, GENERATION: generation, TRANSITION_TIME: time })
    }

    #[test]
    fn a_transition_time_moves_only_with_the_status_and_other_conditions_stay() {
        let theirs = condition("Theirs", "True", None, Some(LONG_AGO));
        let before = json!({ "conditions": [theirs, condition("Ready", "True", Some(1), Some(LONG_AGO))] });
        for (ready, has_moved) in [
            (condition("Ready", "True", None, None), false),
            (condition("Ready", "True", None, Some("2021-01-01T00:00:00Z")), false),
            (condition("Ready", "False", None, None), true),
            (condition("Ready", "False", Some(1), Some(LONG_AGO)), true),
        ] {
            let status = with_conventions(json!({ "conditions": [theirs, ready] }), &before, Some(2));
            let [other, ready] = [&status["conditions"][0], &status["conditions"][1]];
            assert_eq!((&status[GENERATION], &ready[GENERATION], other), (&json!(2), &json!(2), &theirs));
            assert_eq!(ready[TRANSITION_TIME].as_str().unwrap() != LONG_AGO, has_moved, "{ready}");
        }
    }
}
