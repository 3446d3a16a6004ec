//! The last whole version of each kubeconfig file. Every call blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use kube_client::config::{Kubeconfig, NamedContext};

const SCRATCH_SUFFIXES: [&str; 5] = ["~", ".bak", ".lock", ".swp", ".tmp"];

#[derive(Clone, Debug)]
pub(super) enum Location {
    Files(Vec<PathBuf>),
    Folder(PathBuf),
}

pub(super) struct Disk {
    location: Location,
    files: BTreeMap<PathBuf, File>,
    complete: bool,
}

pub(super) struct Scan {
    pub(super) changed: bool,
    /// Whether the inventory has been complete, now or earlier.
    pub(super) complete: bool,
    pub(super) failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    Absent,
    Unreadable,
    Present { bytes: u64, modified: Option<SystemTime>, created: Option<SystemTime> },
}

impl Stamp {
    /// Follows links, which is how a mounted Secret changes.
    fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(it) => {
                Self::Present { bytes: it.len(), modified: it.modified().ok(), created: it.created().ok() }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Absent,
            Err(_) => Self::Unreadable,
        }
    }
}

#[derive(Default)]
struct File {
    /// At the previous poll.
    seen: Option<Stamp>,
    /// When `content` was taken.
    loaded: Option<Stamp>,
    content: Option<Kubeconfig>,
    error: Option<String>,
}

impl File {
    /// Returns whether the content changed. `alone` means that no other file can supply what this one lacks.
    fn refresh(&mut self, path: &Path, at_start: bool, alone: bool) -> bool {
        let stamp = Stamp::of(path);
        let settled = self.seen.replace(stamp) == Some(stamp) || at_start;
        if !settled || (self.loaded == Some(stamp) && self.error.is_none()) {
            return false;
        }
        let outcome = if stamp == Stamp::Absent && self.loaded.is_some() {
            Ok(None)
        } else {
            self.read(path, alone).map(Some)
        };
        if Stamp::of(path) != stamp {
            return false;
        }
        self.error = outcome.map(|content| (self.content, self.loaded) = (content, Some(stamp))).err();
        self.error.is_none()
    }

    /// A file that is cut short often parses, but has lost its last sections.
    fn read(&self, path: &Path, alone: bool) -> Result<Kubeconfig, String> {
        let new = Kubeconfig::read_from(path).map_err(|error| error.to_string())?;
        let had = |section: fn(&Kubeconfig) -> bool| alone || self.content.as_ref().is_some_and(section);
        let mut contexts = new.contexts.iter().filter_map(|entry| entry.context.as_ref());
        let names_users =
            contexts.any(|context| context.user.as_deref().is_some_and(|user| !user.is_empty()));
        let lacking = if new.contexts.is_empty() && had(|old| !old.contexts.is_empty()) {
            "contexts"
        } else if new.clusters.is_empty() && had(|old| !old.clusters.is_empty()) {
            "clusters"
        } else if new.auth_infos.is_empty() && names_users && had(|old| !old.auth_infos.is_empty()) {
            "users"
        } else {
            return Ok(new);
        };
        Err(format!("{} has no {lacking}, so it may be half-written", path.display()))
    }
}

impl Disk {
    pub(super) fn new(location: Location) -> Self {
        Self { location, files: BTreeMap::new(), complete: false }
    }

    pub(super) fn scan(&mut self) -> Scan {
        let (paths, in_folder) = match &self.location {
            Location::Files(paths) => (paths.clone(), false),
            Location::Folder(folder) => match list(folder) {
                Ok(paths) => (paths, true),
                Err(error) => {
                    let failure = Some(format!("cannot list {}: {error}", folder.display()));
                    return Scan { changed: false, complete: self.complete, failure };
                }
            },
        };
        let alone = in_folder || paths.len() == 1;
        for path in paths {
            self.files.entry(path).or_default();
        }
        let mut changed = false;
        self.files.retain(|path, file| {
            changed |= file.refresh(path, !self.complete, alone);
            !(in_folder && file.seen == Some(Stamp::Absent) && file.content.is_none())
        });
        self.complete |=
            self.files.values().all(|file| file.loaded.is_some() || in_folder && file.error.is_some());
        let errors: Vec<_> = self.files.values().filter_map(|file| file.error.as_deref()).collect();
        Scan { changed, complete: self.complete, failure: (!errors.is_empty()).then(|| errors.join("; ")) }
    }

    /// The files of a folder whose clusters are unknown, as the prefix of their names and the error.
    pub(super) fn unread(&self) -> BTreeMap<String, String> {
        let in_folder = matches!(self.location, Location::Folder(_));
        let unread = self.files.iter().filter(|(_, file)| in_folder && file.content.is_none());
        unread.filter_map(|(path, file)| Some((prefix(path), file.error.clone()?))).collect()
    }

    /// Each cluster's name, where it comes from, and a kubeconfig of its context alone.
    pub(super) fn contexts(&self) -> Vec<(String, String, Kubeconfig)> {
        let content = |path| self.files.get(path)?.content.as_ref();
        let mut found = BTreeMap::new();
        let mut add = |path: &Path, prefix: &str, file: &Kubeconfig, scope: &[&Kubeconfig]| {
            for context in file.contexts.iter().filter(|context| !context.name.is_empty()) {
                let origin = || format!("context {:?} of {}", context.name, path.display());
                found
                    .entry(format!("{prefix}{}", context.name))
                    .or_insert_with(|| (origin(), extract(context, scope)));
            }
        };
        match &self.location {
            Location::Files(paths) => {
                let scope: Vec<_> = paths.iter().filter_map(content).collect();
                for (path, file) in paths.iter().filter_map(|path| Some((path, content(path)?))) {
                    add(path, "", file, &scope);
                }
            }
            Location::Folder(_) => {
                for (path, file) in self.files.keys().filter_map(|path| Some((path, content(path)?))) {
                    add(path, &prefix(path), file, &[file]);
                }
            }
        }
        found.into_iter().map(|(name, (origin, kubeconfig))| (name, origin, kubeconfig)).collect()
    }
}

fn prefix(path: &Path) -> String {
    format!("{}/", path.file_name().unwrap_or_default().display())
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_kubeconfig = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.')
            && !SCRATCH_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
            && fs::metadata(path)
                .map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |it| it.is_file())
    };
    let paths: io::Result<Vec<_>> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect();
    Ok(paths?.into_iter().filter(is_kubeconfig).collect())
}

/// One context with the first cluster and user in `scope` that it names, so that an edit of another is no rotation.
fn extract(entry: &NamedContext, scope: &[&Kubeconfig]) -> Kubeconfig {
    let context = entry.context.clone().unwrap_or_default();
    let cluster = scope.iter().flat_map(|file| &file.clusters).find(|it| it.name == context.cluster);
    let user =
        scope.iter().flat_map(|file| &file.auth_infos).find(|it| Some(&it.name) == context.user.as_ref());
    Kubeconfig {
        current_context: Some(entry.name.clone()),
        contexts: vec![entry.clone()],
        clusters: Vec::from_iter(cluster.cloned()),
        auth_infos: Vec::from_iter(user.cloned()),
        ..Kubeconfig::default()
    }
}
