//! Finds the kubeconfig files, and the contexts in them. Every call blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use kube_client::config::{Kubeconfig, NamedContext};

use super::{error::FilesError, file::PolledFile};
use crate::clusters::Cause;

const SCRATCH_SUFFIXES: [&str; 5] = ["~", ".bak", ".lock", ".swp", ".tmp"];

#[derive(Clone, Debug)]
pub(super) enum Location {
    Files(Vec<PathBuf>),
    Folder(PathBuf),
}

pub(super) struct Disk {
    location: Location,
    files: BTreeMap<PathBuf, PolledFile>,
    complete: bool,
}

pub(super) struct Scan {
    pub(super) changed: bool,
    /// Whether the inventory has been complete, now or earlier.
    pub(super) complete: bool,
    pub(super) failure: Option<Cause>,
}

/// The context that one cluster is made from.
pub(super) struct FileContext {
    pub(super) name: String,
    pub(super) path: PathBuf,
    /// A kubeconfig of this context alone.
    pub(super) kubeconfig: Kubeconfig,
}

impl Disk {
    pub(super) fn new(location: Location) -> Self {
        Self { location, files: BTreeMap::new(), complete: false }
    }

    pub(super) fn scan(&mut self) -> Scan {
        let paths = match self.paths() {
            Ok(paths) => paths,
            Err(error) => {
                return Scan { changed: false, complete: self.complete, failure: Some(Cause::new(error)) };
            }
        };
        let in_folder = self.is_folder();
        let alone = in_folder || paths.len() == 1;
        for path in paths {
            self.files.entry(path).or_default();
        }
        let mut changed = false;
        for (path, file) in &mut self.files {
            changed |= file.refresh(path, !self.complete, alone);
        }
        if in_folder {
            self.files.retain(|_, file| !file.is_gone());
        }

        // In a folder, a bad file does not hold up the others: `unread` accounts for it.
        let is_accounted_for = |file: &PolledFile| file.was_loaded() || (in_folder && file.error.is_some());
        self.complete |= self.files.values().all(is_accounted_for);
        let errors: Vec<_> = self.files.values().filter_map(|file| file.error.clone()).collect();
        let failure = (!errors.is_empty()).then(|| Cause::new(FilesError::Unreadable(errors)));
        Scan { changed, complete: self.complete, failure }
    }

    /// The files of a folder whose clusters are unknown, as the prefix of their names and the error.
    pub(super) fn unread(&self) -> BTreeMap<String, Cause> {
        let unread = self.files.iter().filter(|(_, file)| self.is_folder() && file.content.is_none());
        unread.filter_map(|(path, file)| Some((prefix(path), file.error.clone()?))).collect()
    }

    /// The contexts by the names of their clusters. Of two with one name, the first wins.
    pub(super) fn contexts(&self) -> BTreeMap<String, FileContext> {
        let content = |path| self.files.get(path)?.content.as_ref();
        let mut found = BTreeMap::new();
        let mut add = |path: &Path, prefix: &str, file: &Kubeconfig, scope: &[&Kubeconfig]| {
            for context in file.contexts.iter().filter(|context| !context.name.is_empty()) {
                found.entry(format!("{prefix}{}", context.name)).or_insert_with(|| FileContext {
                    name: context.name.clone(),
                    path: path.to_owned(),
                    kubeconfig: extract(context, scope),
                });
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
        found
    }

    fn is_folder(&self) -> bool {
        matches!(self.location, Location::Folder(_))
    }

    fn paths(&self) -> Result<Vec<PathBuf>, FilesError> {
        match &self.location {
            Location::Files(paths) => Ok(paths.clone()),
            Location::Folder(folder) => {
                list(folder).map_err(|source| FilesError::ListFolder { folder: folder.clone(), source })
            }
        }
    }
}

fn prefix(path: &Path) -> String {
    format!("{}/", path.file_name().unwrap_or_default().display())
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths: io::Result<Vec<_>> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect();
    Ok(paths?.into_iter().filter(|path| may_be_kubeconfig(path)).collect())
}

fn may_be_kubeconfig(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with('.') || SCRATCH_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
        return false;
    }
    match fs::metadata(path) {
        Ok(metadata) => metadata.is_file(),
        // An entry that cannot be examined is kept, so that its error is reported.
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// A kubeconfig of one context, with the first cluster and user in `scope` that it names.
///
/// An edit of another context leaves it equal, and so does not reconnect this cluster.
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
