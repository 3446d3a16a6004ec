//! What a server's answer says that a write did.

use std::collections::BTreeMap;

use kube_core::ObjectMeta;
use serde::{Deserialize, de::IgnoredAny};

use super::{Verb, Write};
use crate::Error;

/// What became of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It may have been stored.
    Unknown,
    /// It was not stored.
    Refused,
    /// The object is in this state. If the write changed nothing, that state may be another writer's.
    Stored(Written),
    /// The object is gone. This was its last state, whose version may be from before the write.
    Removed(Written),
    /// The object of this UID is gone, and the answer says no more.
    Deleted(String),
    /// These objects of a collection were deleted, each from the state given.
    DeletedEach(Vec<Written>),
}

/// One state of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    /// `metadata.name`.
    pub name: String,
    /// `metadata.uid`.
    pub uid: String,
    /// `metadata.resourceVersion`.
    pub version: String,
    /// `None` if the answer is of a type that does not have the object's labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// Whether it has a `deletionTimestamp`.
    pub is_terminating: bool,
}

/// What is needed of an object, a list or a `Status`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    kind: String,
    metadata: Metadata,
    details: Option<Metadata>,
    items: Option<Vec<Answer>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
}

impl From<ObjectMeta> for Answer {
    fn from(meta: ObjectMeta) -> Self {
        let metadata = Metadata {
            name: meta.name,
            uid: meta.uid,
            resource_version: meta.resource_version,
            labels: meta.labels,
            finalizers: meta.finalizers,
            deletion_timestamp: meta.deletion_timestamp.map(|_| IgnoredAny),
            deletion_grace_period_seconds: meta.deletion_grace_period_seconds,
        };
        Self { metadata, ..Self::default() }
    }
}

impl Metadata {
    fn into_written(self) -> Option<Written> {
        Some(Written {
            name: self.name?,
            uid: self.uid?,
            version: self.resource_version?,
            labels: Some(self.labels.unwrap_or_default()),
            is_terminating: self.deletion_timestamp.is_some(),
        })
    }

    /// Whether the server has removed an object that it answered this write with.
    fn is_gone_after(&self, write: &Write) -> bool {
        if self.deletion_timestamp.is_none() {
            return write.verb == Verb::Delete;
        }
        self.finalizers.as_ref().is_none_or(Vec::is_empty)
            && self.deletion_grace_period_seconds.is_none_or(|seconds| seconds == 0)
    }
}

impl Outcome {
    pub(crate) fn of_error(error: &Error) -> Self {
        match error {
            Error::Api(status) if status.code < 500 => Self::Refused,
            // Admission comes before storage. While a webhook is down, every write to its kind ends like this.
            Error::Api(status) if status.message.contains("failed calling webhook") => Self::Refused,
            error if error.is_unsent() => Self::Refused,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn of_answer(write: &Write, answer: Answer) -> Self {
        Self::try_of_answer(write, answer).unwrap_or(Self::Unknown)
    }

    fn try_of_answer(write: &Write, answer: Answer) -> Option<Self> {
        let is_delete = write.verb == Verb::Delete;
        if is_delete && write.target.name.is_none() {
            let items = answer.kind.ends_with("List").then(|| answer.items.unwrap_or_default())?;
            let objects = items.into_iter().map(|item| item.metadata.into_written());
            return objects.collect::<Option<_>>().map(Self::DeletedEach);
        }
        if is_delete && answer.metadata.uid.is_none() {
            return answer.details?.uid.map(Self::Deleted);
        }
        let is_gone = answer.metadata.is_gone_after(write);
        // A Namespace has further finalizers in its spec, of which metadata says nothing.
        if is_gone && write.target.group.is_empty() && write.target.plural == "namespaces" {
            return None;
        }
        let mut written = answer.metadata.into_written()?;
        // A subresource may answer with an object that it has made.
        if write.target.name.as_ref().is_some_and(|name| *name != written.name) {
            return None;
        }
        if write.target.subresource.as_deref() == Some("scale") {
            written.labels = None;
        }
        Some(if is_gone { Self::Removed(written) } else { Self::Stored(written) })
    }
}
