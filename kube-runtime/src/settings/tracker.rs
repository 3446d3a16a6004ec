//! Which value is in force as a ConfigMap changes. No I/O and no clock.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Invalid, Status};

pub(super) struct Parsed<T> {
    pub(super) value: T,
    pub(super) unknown_keys: Vec<String>,
}

pub(super) struct Tracker<T> {
    default: Option<Arc<T>>,
    current: Option<Arc<T>>,
    /// The version that was last parsed.
    judged: Option<Arc<ConfigMap>>,
    pub(super) status: Status,
}

impl<T: PartialEq> Tracker<T> {
    pub(super) fn new(config_map: String, default: Option<T>) -> Self {
        let status = Status {
            config_map,
            exists: false,
            rejected: false,
            rejections: 0,
            last_rejection: None,
            unknown_keys: Vec::new(),
            watch_error: None,
        };
        Self { default: default.map(Arc::new), current: None, judged: None, status }
    }

    /// Returns whether the version must be parsed. A relist or a new label must not count a rejection twice.
    pub(super) fn handle_version(&mut self, version: &Arc<ConfigMap>) -> bool {
        (self.status.exists, self.status.watch_error) = (true, None);
        self.judged.replace(version.clone()).is_none_or(|old| {
            (&old.metadata.uid, &old.data, &old.binary_data)
                != (&version.metadata.uid, &version.data, &version.binary_data)
        })
    }

    /// Returns the value to store, if it differs from the one in force.
    pub(super) fn handle_parsed(&mut self, parsed: Parsed<T>) -> Option<Arc<T>> {
        (self.status.rejected, self.status.unknown_keys) = (false, parsed.unknown_keys);
        self.adopt(Arc::new(parsed.value))
    }

    pub(super) fn handle_rejection(&mut self, invalid: Invalid) {
        self.status.rejections += 1;
        (self.status.rejected, self.status.last_rejection) = (true, Some(invalid));
    }

    /// Returns the default, if there is one and it differs from the value in force.
    pub(super) fn handle_missing(&mut self) -> Option<Arc<T>> {
        self.judged = None;
        let status = &mut self.status;
        (status.exists, status.rejected, status.watch_error) = (false, false, None);
        status.unknown_keys.clear();
        self.adopt(self.default.clone()?)
    }

    fn adopt(&mut self, value: Arc<T>) -> Option<Arc<T>> {
        (self.current.as_ref() != Some(&value)).then(|| self.current.insert(value).clone())
    }
}
