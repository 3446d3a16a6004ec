//! What happens to an object between its passes, and what those write. None of it holds an object's data.

use std::fmt;

use kube_client::client::writes::{Outcome, Target, Verb};

use super::ReconcileReason;

/// What has happened to one of a controller's objects.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ControllerEvent<'a> {
    /// A run was asked for.
    Triggered(&'a ReconcileReason),
    /// A trigger leads to no run.
    Dropped(&'a ReconcileReason, DropCause),
    /// A write of its run has ended, through whichever client.
    Wrote(WriteRecord<'a>),
    /// The object is gone, and what was planned for it is dropped.
    Deleted,
}

/// One write to the API server.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WriteRecord<'a> {
    /// What it was to do.
    pub verb: WriteVerb,
    /// The kind's name in URLs.
    pub plural: &'a str,
    /// The namespace of what was written.
    pub namespace: Option<&'a str>,
    /// Its name. It is `None` for a collection, and for a create that has no answer.
    pub name: Option<&'a str>,
    /// Such as `status`.
    pub subresource: Option<&'a str>,
    /// What came of it.
    pub outcome: WriteOutcome<'a>,
}

/// What a write was to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteVerb {
    /// Make an object.
    Create,
    /// Replace, patch or apply one. An apply may also make it.
    Update,
    /// Delete an object or a collection.
    Delete,
}

/// What came of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome<'a> {
    /// The object is now at this resourceVersion.
    Stored(&'a str),
    /// The object was deleted, or has lost its last finalizer.
    Deleted,
    /// This many objects of a collection were deleted.
    DeletedEach(usize),
    /// Nothing was changed.
    Refused,
    /// No answer tells.
    Unknown,
}

impl<'a> WriteRecord<'a> {
    pub(crate) fn new(verb: Verb, target: &'a Target, outcome: &'a Outcome) -> Self {
        let generated_name = match outcome {
            Outcome::Stored(written) => Some(written.name.as_str()),
            _ => None,
        };
        Self {
            verb: match verb {
                Verb::Create => WriteVerb::Create,
                Verb::Update => WriteVerb::Update,
                Verb::Delete => WriteVerb::Delete,
            },
            plural: &target.plural,
            namespace: target.namespace.as_deref(),
            name: target.name.as_deref().or(generated_name),
            subresource: target.subresource.as_deref(),
            outcome: match outcome {
                Outcome::Stored(written) => WriteOutcome::Stored(&written.version),
                Outcome::Removed(_) | Outcome::Deleted(_) => WriteOutcome::Deleted,
                Outcome::DeletedEach(all) => WriteOutcome::DeletedEach(all.len()),
                Outcome::Refused => WriteOutcome::Refused,
                Outcome::Unknown => WriteOutcome::Unknown,
            },
        }
    }
}

/// Why a trigger leads to no run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DropCause {
    /// An informer's or a stream's predicate rejected the change.
    Predicate,
    /// The change was the library's own write of a status or a finalizer.
    OwnWrite,
    /// The cache does not hold the object.
    NoObject,
    /// The trigger is for a cluster that the controller does not have, or for an object that none of them holds.
    NoCluster,
    /// The trigger lacks the namespace of a namespaced kind.
    NoNamespace,
    /// The object's bucket is not this replica's.
    NotOwned,
    /// The object is [paused](crate::controller::PAUSED). It runs when the pause ends.
    Paused,
    /// The object's last run has [ruled out another](crate::controller::Action::not_before) so soon. It runs when that
    /// time has passed.
    TooSoon,
}

impl fmt::Display for DropCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Predicate => "a predicate filtered it out",
            Self::OwnWrite => "it was the controller's own write of the status or a finalizer",
            Self::NoObject => "the controller's cache holds no such object",
            Self::NoCluster => "no cluster of the controller holds such an object",
            Self::NotOwned => "this replica does not have the object's bucket",
            Self::Paused => "the object is paused",
            Self::TooSoon => "the last pass has put off the next one",
            Self::NoNamespace => "it names no namespace, and the kind is namespaced",
        })
    }
}
