//! Which value is in force as a ConfigMap changes. No I/O and no clock.
//!
//! Once there is a value, there always is one: an invalid version, or a deletion with no default, keeps the last.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Invalid, SettingsStatus};

pub(super) struct Parsed<T> {
    pub(super) value: T,
    pub(super) unknown_keys: Vec<String>,
}

pub(super) struct Tracker<T> {
    default: Option<Arc<T>>,
    current: Option<Arc<T>>,
    last_parsed: Option<Arc<ConfigMap>>,
    pub(super) status: SettingsStatus,
}

impl<T: PartialEq> Tracker<T> {
    pub(super) fn new(config_map: String, default: Option<T>) -> Self {
        let status = SettingsStatus {
            config_map,
            exists: false,
            rejected: false,
            rejections: 0,
            last_rejection: None,
            unknown_keys: Vec::new(),
            watch_error: None,
        };
        Self { default: default.map(Arc::new), current: None, last_parsed: None, status }
    }

    /// Returns whether the version must be parsed. A relist or a new label must not count a rejection twice.
    pub(super) fn handle_version(&mut self, version: &Arc<ConfigMap>) -> bool {
        self.status.exists = true;
        self.status.watch_error = None;
        let previous = self.last_parsed.replace(version.clone());
        previous.is_none_or(|previous| !has_same_content(&previous, version))
    }

    /// Returns the value to store, if it differs from the one in force.
    pub(super) fn handle_parsed(&mut self, parsed: Parsed<T>) -> Option<Arc<T>> {
        self.status.rejected = false;
        self.status.unknown_keys = parsed.unknown_keys;
        self.adopt(Arc::new(parsed.value))
    }

    pub(super) fn handle_rejection(&mut self, invalid: Invalid) {
        self.status.rejections += 1;
        self.status.rejected = true;
        self.status.last_rejection = Some(invalid);
    }

    /// Returns the default, if there is one and it differs from the value in force.
    pub(super) fn handle_missing(&mut self) -> Option<Arc<T>> {
        self.last_parsed = None;
        self.status.exists = false;
        self.status.rejected = false;
        self.status.watch_error = None;
        self.status.unknown_keys.clear();
        self.adopt(self.default.clone()?)
    }

    fn adopt(&mut self, value: Arc<T>) -> Option<Arc<T>> {
        if self.current.as_ref() == Some(&value) {
            return None;
        }
        self.current = Some(value.clone());
        Some(value)
    }
}

fn has_same_content(one: &ConfigMap, other: &ConfigMap) -> bool {
    one.metadata.uid == other.metadata.uid && one.data == other.data && one.binary_data == other.binary_data
}
