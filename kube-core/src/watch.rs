//! What a watch delivers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Status, TypeMeta, nullable::null_as_default};

/// One message of a watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub enum WatchEvent<K> {
    /// The object was created, began to match the selectors, or existed when the watch began.
    Added(K),
    /// The object changed.
    Modified(K),
    /// The object was deleted or no longer matches the selectors. This is its last state.
    Deleted(K),
    /// Nothing changed, but the watch may be resumed from a later version.
    Bookmark(Bookmark),
    /// The server is ending the watch, most often with code 410 because its version has expired.
    Error(Box<Status>),
}

/// A point that a watch has reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The type of the watched objects.
    #[serde(flatten, deserialize_with = "null_as_default")]
    pub types: TypeMeta,
    /// The version reached.
    pub metadata: BookmarkMeta,
}

/// The metadata of a [`Bookmark`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BookmarkMeta {
    /// The version to resume from.
    pub resource_version: String,
    /// Holds `k8s.io/initial-events-end` once a streaming list has sent all that exists.
    #[serde(default, deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<String, String>,
}
