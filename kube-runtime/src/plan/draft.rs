//! One object as the dry runs of a pass would leave it.
//!
//! The server judges each dry run against the stored object, and knows nothing of the ones before. So where it can be, a further
//! write is sent as one that also holds the earlier ones. Where it cannot, its result is worked out here and counts as unknown.

use http::{Request, header::CONTENT_TYPE};
use kube_client::{
    Client, Error, Result,
    client::writes::{Target, Verb},
    core::Status,
};
use serde_json::{Value, json};

use super::{Change, Effect, FieldChange, difference};
use crate::reconcile::pass::merge_patch;

const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
/// How often a write is repeated because the live operator changed the object between the read and the dry run.
const MAX_RACES: usize = 3;
const BUILDS_ON_EARLIER_WRITE: &str = "a write builds on an earlier one, which a dry run does not store";

pub(super) struct Draft {
    /// Its subresource is never `status`, which is part of the object.
    pub(super) target: Target,
    /// Null if there is no such object.
    live: Value,
    /// Null if there would be none.
    planned: Value,
    was_deleted: bool,
    has_status_write: bool,
    unknown: Option<String>,
}

/// A write, and where it goes.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) client: &'a Client,
    pub(super) request: &'a Request<Vec<u8>>,
    pub(super) verb: Verb,
    pub(super) is_of_status: bool,
    /// The name that the CRD of its kind would have.
    pub(super) crd: &'a String,
    /// The names of the objects that the pass would have made by now.
    pub(super) made: &'a [String],
}

impl Call<'_> {
    fn has_type(&self, media_type: &str) -> bool {
        self.request.headers().get(CONTENT_TYPE).is_some_and(|value| value == media_type)
    }

    fn body(&self) -> Result<Value> {
        serde_json::from_slice(self.request.body()).map_err(Error::SerdeError)
    }

    async fn send(&self) -> Result<Value> {
        self.client.dry_run(self.request.clone()).await
    }

    async fn send_merge_patch(&self, patch: &Value) -> Result<Value> {
        let request = Request::patch(self.request.uri()).header(CONTENT_TYPE, MERGE_PATCH);
        self.client.dry_run(request.body(patch.to_string().into()).map_err(Error::HttpError)?).await
    }

    async fn read(&self) -> Result<Value> {
        // What is posted to, such as an eviction, cannot be read.
        if self.request.method() == http::Method::POST {
            return Ok(Value::Null);
        }
        let path = self.request.uri().path();
        let path = path.strip_suffix("/status").filter(|_| self.is_of_status).unwrap_or(path);
        match self.client.dry_run(Request::get(path).body(Vec::new()).map_err(Error::HttpError)?).await {
            Err(Error::Api(status)) if status.is_not_found() => Ok(Value::Null),
            result => result,
        }
    }

    /// `object` after this write, without the server's defaults and checks.
    fn applied_to(&self, mut object: Value) -> Result<Value> {
        if self.has_type(JSON_PATCH) {
            let patch: json_patch::Patch = serde_json::from_value(self.body()?).map_err(Error::SerdeError)?;
            json_patch::patch(&mut object, &patch)
                .map_err(|_| refusal(422, "Invalid", "the patch does not apply"))?;
        } else if self.request.method() == http::Method::PATCH {
            json_patch::merge(&mut object, &self.body()?);
        } else {
            object = self.body()?;
        }
        Ok(object)
    }

    /// Why a refusal says nothing of what the real write would meet.
    fn doubt_about(&self, error: &Error) -> Option<String> {
        let status = error.status()?;
        let lacks_namespace = status.details.as_ref().is_some_and(|details| details.kind == "namespaces");
        let may_create = self.verb == Verb::Create || self.has_type(APPLY_PATCH);
        match status.code {
            404 if may_create && lacks_namespace => Some("its namespace does not exist yet".into()),
            404 if may_create && self.made.contains(self.crd) => Some("its CRD does not exist yet".into()),
            // Admission looks for a pod's ServiceAccount and its like, and says "not found" or "no … was found".
            403 | 404 if (may_create || status.code == 403) && status.message.contains("found") => {
                let mut words = status.message.split([' ', '"', '/', ':']);
                let needed = words.find(|word| self.made.iter().any(|name| name == word))?;
                Some(format!("it needs {needed}, which does not exist yet"))
            }
            400 if status.message.contains("does not support dry run") => Some(status.message.clone()),
            _ => None,
        }
    }
}

impl Draft {
    fn new(target: Target, live: Value, planned: Value) -> Self {
        Self { target, live, was_deleted: planned.is_null(), planned, has_status_write: false, unknown: None }
    }

    pub(super) fn deleted(target: Target, live: Value) -> Self {
        Self::new(target, live, Value::Null)
    }

    /// Makes the pass's first write to an object. Returns the answer too.
    pub(super) async fn begin(target: Target, call: Call<'_>) -> Result<(Self, Value)> {
        let mut races = 0;
        let (live, answer) = loop {
            let live = call.read().await?;
            let answer = call.send().await;
            let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            let answered = answer.as_ref().ok().and_then(version);
            if answered.is_none() || live.is_null() || answered == version(&live) || races == MAX_RACES {
                break (live, answer);
            }
            races += 1;
        };
        let unknown = answer.as_ref().err().and_then(|error| call.doubt_about(error));
        let answer = match answer {
            Ok(answer) => answer,
            Err(error) if unknown.is_none() => return Err(error),
            Err(_) if call.verb == Verb::Delete => json!(Status::success()),
            Err(_) => as_stored(call.applied_to(live.clone())?, &target),
        };
        let planned = match call.verb {
            Verb::Delete => Value::Null,
            // The answer to an eviction or a binding says only that it succeeded.
            _ if answer["kind"] == "Status" => call.body()?,
            _ => answer.clone(),
        };
        Ok((
            Self { has_status_write: call.is_of_status, unknown, ..Self::new(target, live, planned) },
            answer,
        ))
    }

    /// Makes a further write, and returns the answer.
    pub(super) async fn go_on(&mut self, call: Call<'_>) -> Result<Value> {
        if self.planned.is_null() && call.verb != Verb::Create && !call.has_type(APPLY_PATCH) {
            return Err(self.not_found());
        }
        match call.verb {
            Verb::Delete => {
                let answer = if self.is_stored() { call.send().await? } else { json!(Status::success()) };
                (self.planned, self.was_deleted) = (Value::Null, true);
                return Ok(answer);
            }
            // The name is taken until the delete is real, so the server cannot be asked. Children are probed beforehand.
            _ if self.planned.is_null() => self.planned = as_stored(call.body()?, &self.target),
            Verb::Create => {
                return Err(refusal(409, "AlreadyExists", "the pass has made this object already"));
            }
            Verb::Update => self.update(call).await?,
        }
        Ok(self.planned.clone())
    }

    async fn update(&mut self, call: Call<'_>) -> Result<()> {
        let is_untouched = self.planned == self.live;
        let mut next = if !self.is_stored() {
            self.unknown.get_or_insert_with(|| BUILDS_ON_EARLIER_WRITE.into());
            call.applied_to(self.planned.clone())?
        } else if is_untouched || call.request.method() == http::Method::PUT {
            call.send().await?
        } else if call.has_type(MERGE_PATCH) || call.has_type(JSON_PATCH) {
            let mut wanted = call.applied_to(self.planned.clone())?;
            wanted["metadata"]["managedFields"] = self.live["metadata"]["managedFields"].clone();
            call.send_merge_patch(&merge_patch(&self.live, &wanted).unwrap_or(json!({}))).await?
        } else {
            self.unknown.get_or_insert_with(|| BUILDS_ON_EARLIER_WRITE.into());
            let mut next = self.planned.clone();
            json_patch::merge(&mut next, &merge_patch(&self.live, &call.send().await?).unwrap_or(json!({})));
            next
        };
        // A write to the status changes nothing else, and where there is such a subresource no other write changes the status.
        if call.is_of_status {
            self.planned["status"] = next["status"].take();
            self.has_status_write = true;
        } else {
            if self.has_status_write {
                next["status"] = self.planned["status"].take();
            }
            self.planned = next;
        }
        Ok(())
    }

    /// Whether the server has the object that `planned` is a state of.
    fn is_stored(&self) -> bool {
        !self.live.is_null() && !self.was_deleted
    }

    /// What a read would give.
    pub(super) fn read(&self) -> Result<Value> {
        if self.planned.is_null() { Err(self.not_found()) } else { Ok(self.planned.clone()) }
    }

    fn not_found(&self) -> Error {
        refusal(
            404,
            "NotFound",
            &format!("the pass has deleted {}", self.target.name.as_deref().unwrap_or_default()),
        )
    }

    /// `None` if the object would be as it is.
    pub(super) fn change(&self, cluster: Option<String>) -> Option<Change> {
        let effect = match (self.live.is_null(), self.planned.is_null()) {
            (true, true) => return None,
            (true, false) => Effect::Create,
            (false, true) => Effect::Delete,
            (false, false) if self.was_deleted => Effect::Recreate,
            (false, false) => Effect::Update,
        };
        let Target { group, version, plural, namespace, name, .. } = &self.target;
        let mut fields =
            difference::between(&self.live, &self.planned, group.is_empty() && plural == "secrets");
        fields.retain(|field| match effect {
            Effect::Update => true,
            Effect::Create => !field.path.starts_with("/status"),
            // What the server would fill in anew looks as if it went.
            Effect::Recreate => field.after.is_some(),
            Effect::Delete => false,
        });
        if effect == Effect::Update && fields.is_empty() {
            return None;
        }
        let kind = self.live["kind"].as_str().or(self.planned["kind"].as_str()).unwrap_or(plural);
        Some(Change {
            effect,
            cluster,
            api_version: if group.is_empty() { version.clone() } else { format!("{group}/{version}") },
            kind: kind.to_owned(),
            namespace: namespace.clone(),
            name: name.clone().unwrap_or_default(),
            restarts_pods: self.restarts_pods(effect, &fields),
            stops_pods: self.stops_pods(effect),
            fields,
            unknown: self.unknown.clone(),
        })
    }

    fn restarts_pods(&self, effect: Effect, fields: &[FieldChange]) -> bool {
        let changes = |wanted: fn(&str) -> bool| fields.iter().any(|field| wanted(&field.path));
        let spec = &self.planned["spec"];
        let rolls_out = spec["updateStrategy"]["type"] != "OnDelete" && spec["paused"] != true;
        match (self.target.group.as_str(), self.target.plural.as_str(), effect) {
            ("", "pods", Effect::Create) => self.target.subresource.as_deref() == Some("eviction"),
            ("", "pods", Effect::Update) => {
                changes(|path| path.starts_with("/spec/") && path.ends_with("/image"))
            }
            ("apps", "daemonsets" | "deployments" | "statefulsets", Effect::Update) => {
                rolls_out && changes(|path| path.starts_with("/spec/template/"))
            }
            ("", "pods", Effect::Recreate)
            | ("apps", "daemonsets" | "deployments" | "replicasets" | "statefulsets", Effect::Recreate)
            | ("batch", "jobs", Effect::Recreate) => true,
            _ => false,
        }
    }

    fn stops_pods(&self, effect: Effect) -> bool {
        // The subresource `scale` leaves out a zero, and a deleted workload has no spec.
        let replicas = |object: &Value| object["spec"]["replicas"].as_u64().unwrap_or(0);
        match (self.target.group.as_str(), self.target.plural.as_str()) {
            ("apps", "deployments" | "replicasets" | "statefulsets") => {
                replicas(&self.planned) < replicas(&self.live)
            }
            ("", "pods") | ("apps", "daemonsets") => effect == Effect::Delete,
            ("batch", "jobs") => effect == Effect::Delete && self.live["status"]["active"].as_u64() > Some(0),
            _ => false,
        }
    }

    /// The object's name, if the pass would make it.
    pub(super) fn name_if_new(&self) -> Option<&String> {
        self.target.name.as_ref().filter(|_| self.live.is_null() && !self.planned.is_null())
    }
}

/// Gives an object that the server has not seen what a program may expect of any stored one.
fn as_stored(mut object: Value, target: &Target) -> Value {
    let mut metadata = json!({ "namespace": target.namespace, "uid": "planned", "generation": 1 });
    json_patch::merge(&mut metadata, &object["metadata"].as_object().cloned().unwrap_or_default().into());
    json_patch::merge(&mut object, &json!({ "metadata": metadata }));
    object
}

fn refusal(code: u16, reason: &str, message: &str) -> Error {
    Error::Api(Status::failure(message, reason).with_code(code).boxed())
}
