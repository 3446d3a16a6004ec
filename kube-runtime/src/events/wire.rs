//! Fits an Event to what `events.k8s.io/v1` accepts.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as api},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};

use super::{Event, EventType, Reporter};

const MAX_NAME: usize = 253;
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
        reason: Some(cut(&event.reason, MAX_WORD).to_owned()),
        action: Some(cut(&event.action, MAX_WORD).to_owned()),
        note: event.note.as_deref().map(|note| cut(note, MAX_NOTE).to_owned()),
        regarding: Some(regarding.clone()),
        related: event.secondary.clone(),
        reporting_controller: Some(by.controller.clone()),
        reporting_instance: Some(cut(by.instance.as_deref().unwrap_or(&by.controller), MAX_WORD).to_owned()),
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
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let stem: String = object.chars().map(allowed).take(MAX_NAME - suffix.len() - 1).collect();
    let labels = stem.split('.').map(|label| label.trim_matches('-')).filter(|label| !label.is_empty());
    labels.chain([suffix.as_str()]).collect::<Vec<_>>().join(".")
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
