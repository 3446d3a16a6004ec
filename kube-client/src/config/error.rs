//! Why there is no configuration.

use std::{fmt, io, path::PathBuf};

/// Why a kubeconfig cannot be read or used. No variant holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KubeconfigError {
    /// Neither `KUBECONFIG` nor a home directory is set.
    #[error("no kubeconfig: neither KUBECONFIG nor a home directory is set")]
    FindPath,

    /// None of the files that were looked for exists.
    #[error("no kubeconfig at {}", Paths(.0))]
    NotFound(Vec<PathBuf>),

    /// A file cannot be read.
    #[error("cannot read kubeconfig {path}: {0}", path = .1.display())]
    ReadConfig(io::Error, PathBuf),

    /// The text is not a kubeconfig.
    #[error("cannot parse kubeconfig{}: {reason}", Files(file.as_slice()))]
    Parse {
        /// The file, unless the text came from memory.
        file: Option<PathBuf>,
        /// The line or the field, and what is wrong with it.
        reason: String,
    },

    /// No context was asked for, and the kubeconfig selects none.
    #[error("kubeconfig{} sets no current-context, and no context was chosen", Files(files))]
    CurrentContextNotSet {
        /// The files that were read.
        files: Vec<PathBuf>,
    },

    /// An entry that is referred to does not exist.
    #[error("kubeconfig{} has no {kind} named {name:?}", Files(files))]
    MissingEntry {
        /// The files that were read.
        files: Vec<PathBuf>,
        /// The list that lacks the entry.
        kind: EntryKind,
        /// The name that was looked for.
        name: String,
    },

    /// An entry is incomplete, contradicts itself, is defined twice or is not allowed.
    #[error("{kind} {name:?} in kubeconfig{}: {reason}", Files(file.as_slice()))]
    InvalidEntry {
        /// The file that defines the entry, unless it came from memory.
        file: Option<PathBuf>,
        /// The list that holds the entry.
        kind: EntryKind,
        /// The entry's name.
        name: String,
        /// The field, and what is wrong with it.
        reason: String,
    },
}

impl KubeconfigError {
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::FindPath => Self::FindPath,
            Self::NotFound(paths) => Self::NotFound(paths.clone()),
            Self::ReadConfig(error, path) => Self::ReadConfig(duplicate_io_error(error), path.clone()),
            Self::Parse { file, reason } => Self::Parse { file: file.clone(), reason: reason.clone() },
            Self::CurrentContextNotSet { files } => Self::CurrentContextNotSet { files: files.clone() },
            Self::MissingEntry { files, kind, name } => {
                Self::MissingEntry { files: files.clone(), kind: *kind, name: name.clone() }
            }
            Self::InvalidEntry { file, kind, name, reason } => Self::InvalidEntry {
                file: file.clone(),
                kind: *kind,
                name: name.clone(),
                reason: reason.clone(),
            },
        }
    }
}

/// The three lists of a kubeconfig.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryKind {
    /// An entry of `clusters`.
    Cluster,
    /// An entry of `users`.
    User,
    /// An entry of `contexts`.
    Context,
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster",
            Self::User => "user",
            Self::Context => "context",
        })
    }
}

/// Why the program cannot configure itself as a pod.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InClusterError {
    /// A variable that the kubelet sets in every pod is missing.
    #[error("{0} is not set")]
    MissingVariable(&'static str),

    /// A variable holds something unusable.
    #[error("invalid environment: {0}")]
    InvalidVariable(String),

    /// A file of the service account is missing or unusable.
    #[error("cannot read the service account's {}: {source}", path.display())]
    ReadFile {
        /// The file.
        path: PathBuf,
        /// The cause.
        // The raw name keeps thiserror from making this the error's source, which the message already quotes.
        r#source: io::Error,
    },
}

impl InClusterError {
    fn duplicate(&self) -> Self {
        match self {
            Self::MissingVariable(name) => Self::MissingVariable(name),
            Self::InvalidVariable(reason) => Self::InvalidVariable(reason.clone()),
            Self::ReadFile { path, source } => {
                Self::ReadFile { path: path.clone(), source: duplicate_io_error(source) }
            }
        }
    }
}

/// Why [`Config::infer`](super::Config::infer) found no configuration.
#[derive(Debug, thiserror::Error)]
#[error("{kubeconfig}{}", in_cluster.as_ref().map(|why| format!(" (and not in a pod: {why})")).unwrap_or_default())]
pub struct InferConfigError {
    pub(super) kubeconfig: Box<KubeconfigError>,
    pub(super) in_cluster: Option<InClusterError>,
}

impl InferConfigError {
    /// Why no kubeconfig could be used.
    pub fn kubeconfig(&self) -> &KubeconfigError {
        &self.kubeconfig
    }

    /// Why the pod's service account could not be used, if it was tried.
    pub fn in_cluster(&self) -> Option<&InClusterError> {
        self.in_cluster.as_ref()
    }

    pub(crate) fn duplicate(&self) -> Self {
        Self {
            kubeconfig: Box::new(self.kubeconfig.duplicate()),
            in_cluster: self.in_cluster.as_ref().map(InClusterError::duplicate),
        }
    }
}

fn duplicate_io_error(error: &io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}

struct Paths<'a>(&'a [PathBuf]);

impl fmt::Display for Paths<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths: Vec<_> = self.0.iter().map(|path| path.to_string_lossy()).collect();
        f.write_str(&paths.join(", "))
    }
}

/// Paths after a space, or nothing if there are none.
struct Files<'a>(&'a [PathBuf]);

impl fmt::Display for Files<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, " {}", Paths(self.0)) }
    }
}
