//! What a reconciler would do to each object, found with dry runs. [`Controller::plan`](crate::Controller::plan) makes it.

mod difference;
mod draft;
pub(crate) mod rehearsal;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::reconcile::pass::ObjectName;

/// From now until the process ends, no `Client` in it sends a write, an exec, an attach, a port-forward or a proxy request.
///
/// The writes of a planned pass become dry runs. Any other fails, as does one of a task that the pass has spawned without
/// [`in_current_reconcile`](crate::controller::in_current_reconcile). So make a plan in a process of its own, also in a test.
pub fn forbid_writes() {
    kube_client::client::writes::forbid_writes();
}

/// The method and path of up to 100 requests that have failed because writes are [forbidden](forbid_writes).
pub fn refused_requests() -> Vec<String> {
    kube_client::client::writes::refused_writes()
}

/// How far a controller's plan has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The objects whose pass has begun.
    pub begun: usize,
    /// The objects in the cache.
    pub objects: usize,
}

/// What one pass would do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ObjectPlan {
    /// The cluster of the reconciled object.
    pub cluster: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// How the pass ended.
    #[serde(flatten)]
    pub ending: Ending,
    /// One for each object that would differ afterwards, in the order of their first writes.
    pub changes: Vec<Change>,
}

/// How a planned pass ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "ending", content = "reason", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Ending {
    /// It did all its work.
    Completed,
    /// It stopped to wait, for this reason. What a later pass would do is unknown.
    Waits(String),
    /// It failed with this error. What a later pass would do is unknown.
    Failed(String),
    /// The object is [paused](crate::controller::PAUSED), and gets no pass.
    Paused,
}

/// What a pass would do to one object, with all its writes taken together.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Change {
    /// What becomes of the object.
    pub effect: Effect,
    /// Its cluster, if that is not the one of the reconciled object.
    pub cluster: Option<String>,
    /// Its group and version.
    pub api_version: String,
    /// Its kind. For a subresource such as `scale`, that of the subresource.
    pub kind: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// What would differ. The server's bookkeeping, and the marks and records of children, are left out.
    pub fields: Vec<FieldChange>,
    /// Whether pods would be replaced.
    pub restarts_pods: bool,
    /// Whether pods would go with none in their place.
    pub stops_pods: bool,
    /// Why the server could not judge the write. The fields are then those that were asked for.
    pub unknown: Option<String>,
}

/// What becomes of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// It is made.
    Create,
    /// It is changed in place.
    Update,
    /// It is deleted, and made anew.
    Recreate,
    /// It is deleted.
    Delete,
}

/// One field that would differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FieldChange {
    /// A JSON pointer, such as `/spec/replicas`.
    pub path: String,
    /// `None` if the field is new. The data of a Secret is `"(hidden)"`.
    pub before: Option<Value>,
    /// `None` if the field goes.
    pub after: Option<Value>,
}

impl ObjectPlan {
    /// Whether the pass would complete and change nothing.
    pub fn is_idle(&self) -> bool {
        self.ending == Ending::Completed && self.changes.is_empty()
    }
}

/// Several lines, of which the first names the object.
impl fmt::Display for ObjectPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}",
            ObjectName { kind: &self.kind, name: &self.name, namespace: self.namespace.as_deref() }
        )?;
        match self.cluster.as_str() {
            "default" => writeln!(f)?,
            cluster => writeln!(f, " of cluster {}", Printable(cluster))?,
        }
        for change in &self.changes {
            change.print(f, self.namespace.as_deref())?;
        }
        match &self.ending {
            Ending::Completed => Ok(()),
            Ending::Waits(reason) => {
                writeln!(f, "  waits, so what follows is unknown: {}", Printable(reason))
            }
            Ending::Failed(error) => writeln!(f, "  fails, so what follows is unknown: {}", Printable(error)),
            Ending::Paused => writeln!(f, "  is paused"),
        }
    }
}

impl Change {
    fn print(&self, f: &mut fmt::Formatter<'_>, home: Option<&str>) -> fmt::Result {
        let effect = match self.effect {
            Effect::Create => "+ create",
            Effect::Update => "~ update",
            Effect::Recreate => "! RECREATE",
            Effect::Delete => "- delete",
        };
        let namespace = self.namespace.as_deref().filter(|&namespace| Some(namespace) != home);
        let object = ObjectName { kind: &self.kind, name: &self.name, namespace }.to_string();
        write!(f, "  {effect} {}", Printable(&object))?;
        if let Some(cluster) = &self.cluster {
            write!(f, " of cluster {}", Printable(cluster))?;
        }
        let mark = match (self.restarts_pods, self.stops_pods) {
            (true, true) => ", which RESTARTS PODS and STOPS PODS",
            (true, false) => ", which RESTARTS PODS",
            (false, true) => ", which STOPS PODS",
            (false, false) => "",
        };
        writeln!(f, "{mark}")?;
        if let Some(reason) = &self.unknown {
            writeln!(f, "      unknown: {}", Printable(reason))?;
        }
        // All fields of a new object would drown the changes that matter.
        for FieldChange { path, before, after } in
            self.fields.iter().filter(|_| self.effect != Effect::Create)
        {
            let [before, after] =
                [before, after].map(|it| it.as_ref().map_or("(none)".into(), Value::to_string));
            writeln!(f, "      {}", Printable(&format!("{path}: {before} -> {after}")))?;
        }
        Ok(())
    }
}

/// Text from a cluster, which must neither start a line of the plan nor reach a terminal as a command.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut signs = self.0.chars();
        signs.try_for_each(|sign| if sign.is_control() { sign.escape_default().fmt(f) } else { sign.fmt(f) })
    }
}
