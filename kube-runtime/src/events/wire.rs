//! Fits an Event to what `events.k8s.io/v1` accepts.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as api},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};

use super::{Event, EventType, Reporter};

const MAX_SUBDOMAIN: usize = 253;
/// The part of a qualified name after its slash.
const MAX_UNQUALIFIED_NAME: usize = 63;
const MAX_WORD: usize = 128;
const MAX_NOTE: usize = 1024;

/// An Event as it is first created, with no name and no series.
pub(super) fn encode(event: &Event, regarding: &ObjectReference, by: &Reporter, at: Timestamp) -> api::Event {
    let type_ = match event.type_ {
        EventType::Normal => "Normal",
        EventType::Warning => "Warning",
    };
    api::Event {
        metadata: ObjectMeta { namespace: Some(namespace(regarding).to_owned()), ..ObjectMeta::default() },
        event_time: Some(MicroTime(at)),
        type_: Some(type_.to_owned()),
        reason: Some(required_word(&event.reason)),
        action: Some(required_word(&event.action)),
        note: event.note.as_deref().map(|note| cut(note, MAX_NOTE).to_owned()),
        regarding: Some(regarding.clone()),
        related: event.secondary.clone(),
        reporting_controller: Some(by.controller.clone()),
        reporting_instance: Some(required_word(by.instance.as_deref().unwrap_or(&by.controller))),
        ..api::Event::default()
    }
}

/// Events about cluster-scoped objects are accepted in `default`.
pub(super) fn namespace(regarding: &ObjectReference) -> &str {
    regarding.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default")
}

/// A DNS subdomain that begins like the object's name and sorts by time.
pub(super) fn name(object: &str, at: Timestamp, salt: u16) -> String {
    let suffix = format!("{:x}{salt:04x}", at.as_nanosecond());
    let stem = subdomain(object, MAX_SUBDOMAIN - suffix.len() - 1);
    if stem.is_empty() { suffix } else { format!("{stem}.{suffix}") }
}

/// The qualified name, such as `example.com/warmer`, that is nearest to `text`. A valid one is not changed.
pub(super) fn qualified_name(text: &str) -> String {
    let (prefix, name) = text.trim_end_matches('/').rsplit_once('/').unwrap_or(("", text));
    let prefix = subdomain(prefix, MAX_SUBDOMAIN);

    let is_punctuation = |c: char| !c.is_ascii_alphanumeric();
    let name = name.trim_start_matches(is_punctuation);
    let name = name.replace(|c| is_punctuation(c) && c != '_' && c != '.', "-");
    let name = cut(&name, MAX_UNQUALIFIED_NAME).trim_end_matches(is_punctuation);
    let name = if name.is_empty() { "controller" } else { name };

    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}/{name}") }
}

/// The DNS subdomain that is nearest to `text`. It is empty if `text` has no ASCII letter or digit.
fn subdomain(text: &str, max_bytes: usize) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let text: String = text.chars().map(allowed).take(max_bytes).collect();
    let labels = text.split('.').map(|label| label.trim_matches('-'));
    let labels: Vec<_> = labels.filter(|label| !label.is_empty()).collect();
    labels.join(".")
}

/// The API refuses an Event whose reason, action or instance is empty or too long.
fn required_word(text: &str) -> String {
    if text.trim().is_empty() { "Unknown".to_owned() } else { cut(text, MAX_WORD).to_owned() }
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
