//! Options for create, replace, patch and delete.

use serde::{Serialize, Serializer};

use super::{Query, require};
use crate::request_error::Error;

fn write_query(dry_run: bool, force: bool, field_manager: Option<&str>) -> Result<Query, Error> {
    require(
        field_manager.is_none_or(|name| name.len() <= 128),
        "a field manager's name is at most 128 bytes",
    )?;
    Ok(Query::default()
        .set("dryRun", dry_run.then_some("All"))
        .flag("force", force)
        .set("fieldManager", field_manager))
}

/// Options for create and replace. Their field validation is set by `kube-client`'s `Api::with_field_validation`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PostParams {
    /// Whether to validate and answer, but store nothing.
    pub dry_run: bool,
    /// The name to record in `managedFields`.
    pub field_manager: Option<String>,
}

impl PostParams {
    pub(crate) fn query(&self) -> Result<Query, Error> {
        write_query(self.dry_run, false, self.field_manager.as_deref())
    }
}

/// A change to part of an object.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Patch<T> {
    /// Server-side apply: all the fields that you manage, with `apiVersion` and `kind`. It creates a
    /// missing object if it has `metadata.name` too, and needs [`PatchParams::apply`].
    Apply(T),
    /// A JSON Patch (RFC 6902). `T` is unused, so write `Patch::Json::<()>(operations)`.
    Json(json_patch::Patch),
    /// A JSON Merge Patch (RFC 7386): maps are merged, lists are replaced, and `null` removes.
    Merge(T),
    /// A merge that also merges lists by their keys. Custom resources do not support it.
    Strategic(T),
}

impl<T: Serialize> Patch<T> {
    /// The media type and the body.
    pub(crate) fn encode(&self) -> Result<(&'static str, Vec<u8>), Error> {
        let (media_type, body) = match self {
            Self::Apply(body) => ("application/apply-patch+yaml", to_yaml_safe_json(body)),
            Self::Json(operations) => ("application/json-patch+json", serde_json::to_vec(operations)),
            Self::Merge(body) => ("application/merge-patch+json", serde_json::to_vec(body)),
            Self::Strategic(body) => ("application/strategic-merge-patch+json", serde_json::to_vec(body)),
        };
        Ok((media_type, body.map_err(Error::SerializeBody)?))
    }
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves unescaped.
fn to_yaml_safe_json(body: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = serde_json::to_string(body)?;
    if !json.contains(special) {
        return Ok(json.into_bytes());
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if special(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    Ok(escaped.into_bytes())
}

/// What the server does about unknown and repeated fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValidationDirective {
    /// It refuses the request.
    Strict,
    /// It drops them and sends a warning. This is the server's default.
    Warn,
    /// It drops them.
    Ignore,
}

impl ValidationDirective {
    /// The value of the `fieldValidation` parameter.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Strict => "Strict",
            Self::Warn => "Warn",
            Self::Ignore => "Ignore",
        }
    }
}

/// Options for a patch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PatchParams {
    /// Whether to validate and answer, but store nothing.
    pub dry_run: bool,
    /// Whether an apply takes over fields that others manage, instead of failing with a conflict.
    pub force: bool,
    /// The name to record in `managedFields`. An apply needs one.
    pub field_manager: Option<String>,
    /// What to do about unknown and repeated fields.
    pub field_validation: Option<ValidationDirective>,
}

impl PatchParams {
    /// The options for a [`Patch::Apply`] by the given manager.
    pub fn apply(manager: &str) -> Self {
        Self { field_manager: Some(manager.to_owned()), ..Self::default() }
    }

    /// Takes over fields that others manage. Only for [`Patch::Apply`].
    #[must_use]
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Stores nothing.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Says what to do about unknown and repeated fields.
    #[must_use]
    pub fn validation(self, directive: ValidationDirective) -> Self {
        Self { field_validation: Some(directive), ..self }
    }

    /// Fails on unknown and repeated fields.
    #[must_use]
    pub fn validation_strict(self) -> Self {
        self.validation(ValidationDirective::Strict)
    }

    /// Drops unknown and repeated fields with a warning.
    #[must_use]
    pub fn validation_warn(self) -> Self {
        self.validation(ValidationDirective::Warn)
    }

    /// Drops unknown and repeated fields silently.
    #[must_use]
    pub fn validation_ignore(self) -> Self {
        self.validation(ValidationDirective::Ignore)
    }

    pub(crate) fn query<T>(&self, patch: &Patch<T>) -> Result<Query, Error> {
        require(!self.force || matches!(patch, Patch::Apply(_)), "only Patch::Apply can be forced")?;
        Ok(write_query(self.dry_run, self.force, self.field_manager.as_deref())?
            .set("fieldValidation", self.field_validation.as_ref().map(ValidationDirective::as_str)))
    }
}

/// Options for a delete. They serialize as `DeleteOptions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteParams {
    /// Whether to validate and answer, but delete nothing.
    #[serde(serialize_with = "all_stages", skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// The seconds that the object gets to shut down. `None` leaves that to its kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<u32>,
    /// What becomes of the objects that it owns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub propagation_policy: Option<PropagationPolicy>,
    /// What must hold, or the delete fails with a conflict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preconditions: Option<Preconditions>,
}

fn all_stages<S: Serializer>(_: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(["All"])
}

impl DeleteParams {
    /// Deletes the object at once, and what it owns afterwards.
    pub fn background() -> Self {
        Self::propagating(PropagationPolicy::Background)
    }

    /// Keeps the object until what it owns has been deleted.
    pub fn foreground() -> Self {
        Self::propagating(PropagationPolicy::Foreground)
    }

    /// Leaves what the object owns in place.
    pub fn orphan() -> Self {
        Self::propagating(PropagationPolicy::Orphan)
    }

    fn propagating(policy: PropagationPolicy) -> Self {
        Self { propagation_policy: Some(policy), ..Self::default() }
    }

    /// Deletes nothing.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Gives the object this many seconds to shut down.
    #[must_use]
    pub fn grace_period(self, seconds: u32) -> Self {
        Self { grace_period_seconds: Some(seconds), ..self }
    }

    /// Deletes only an object that meets the conditions.
    #[must_use]
    pub fn preconditions(self, preconditions: Preconditions) -> Self {
        Self { preconditions: Some(preconditions), ..self }
    }
}

/// What must be true of an object for it to be deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions {
    /// It has not changed since this version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
    /// It is this object, and not a later one of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

/// What becomes of the objects that a deleted object owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum PropagationPolicy {
    /// They stay.
    Orphan,
    /// They are deleted after it.
    Background,
    /// They are deleted before it.
    Foreground,
}
