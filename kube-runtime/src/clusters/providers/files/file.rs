//! The last whole version of one kubeconfig file. Every call blocks.
//!
//! A file may be read while it is being written. So new content is taken only if the file was unchanged since the
//! previous poll, stayed so during the read, and has its sections. Until then the previous content stays.

use std::{fs, io, path::Path, time::SystemTime};

use kube_client::config::Kubeconfig;

use super::error::FilesError;
use crate::clusters::Cause;

/// The metadata that tells whether a file has changed.
#[derive(Clone, Copy, PartialEq)]
enum FileStat {
    Absent,
    Unreadable,
    Present { bytes: u64, modified: Option<SystemTime>, created: Option<SystemTime> },
}

impl FileStat {
    /// Follows links, because a mounted Secret changes by replacing one.
    fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(metadata) => Self::Present {
                bytes: metadata.len(),
                modified: metadata.modified().ok(),
                created: metadata.created().ok(),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Absent,
            Err(_) => Self::Unreadable,
        }
    }
}

#[derive(Default)]
pub(super) struct PolledFile {
    /// The file at the latest poll.
    last_seen: Option<FileStat>,
    /// The file when `content` was taken.
    last_loaded: Option<FileStat>,
    pub(super) content: Option<Kubeconfig>,
    /// Why the latest version was not taken.
    pub(super) error: Option<Cause>,
}

impl PolledFile {
    /// Returns whether new content was taken.
    ///
    /// With `at_start`, it does not wait for a second poll. `alone` means that no other file can supply a section
    /// that this one lacks.
    pub(super) fn refresh(&mut self, path: &Path, at_start: bool, alone: bool) -> bool {
        let stat = FileStat::of(path);
        let settled = at_start || self.last_seen == Some(stat);
        self.last_seen = Some(stat);
        let up_to_date = self.last_loaded == Some(stat) && self.error.is_none();
        if !settled || up_to_date {
            return false;
        }

        // A file that has never been there is an error, and one that goes is a deletion.
        let deleted = stat == FileStat::Absent && self.was_loaded();
        let outcome = if deleted { Ok(None) } else { self.read(path, alone).map(Some) };
        let changed_during_read = FileStat::of(path) != stat;
        if changed_during_read {
            return false;
        }
        match outcome {
            Ok(content) => {
                self.content = content;
                self.last_loaded = Some(stat);
                self.error = None;
                true
            }
            Err(error) => {
                self.error = Some(error);
                false
            }
        }
    }

    pub(super) fn was_loaded(&self) -> bool {
        self.last_loaded.is_some()
    }

    /// Whether the file is absent and supplies no clusters any more.
    pub(super) fn is_gone(&self) -> bool {
        self.last_seen == Some(FileStat::Absent) && self.content.is_none()
    }

    fn read(&self, path: &Path, alone: bool) -> Result<Kubeconfig, Cause> {
        let new = Kubeconfig::read_from(path).map_err(Cause::new)?;
        match self.lost_section(&new, alone) {
            None => Ok(new),
            Some(section) => Err(Cause::new(FilesError::HalfWritten { path: path.to_owned(), section })),
        }
    }

    /// A file that is cut short often parses, but has lost its last sections.
    fn lost_section(&self, new: &Kubeconfig, alone: bool) -> Option<&'static str> {
        let is_lost = |has_section: fn(&Kubeconfig) -> bool| {
            let expected = alone || self.content.as_ref().is_some_and(has_section);
            expected && !has_section(new)
        };
        if is_lost(|file| !file.contexts.is_empty()) {
            Some("contexts")
        } else if is_lost(|file| !file.clusters.is_empty()) {
            Some("clusters")
        } else if names_a_user(new) && is_lost(|file| !file.auth_infos.is_empty()) {
            Some("users")
        } else {
            None
        }
    }
}

fn names_a_user(kubeconfig: &Kubeconfig) -> bool {
    let mut contexts = kubeconfig.contexts.iter().filter_map(|entry| entry.context.as_ref());
    contexts.any(|context| context.user.as_deref().is_some_and(|user| !user.is_empty()))
}
