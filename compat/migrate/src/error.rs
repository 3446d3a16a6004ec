use std::{
    io,
    path::{Path, PathBuf},
};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A variant that holds a `String` holds a crate's name and version, with those of its dependents.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Metadata(#[from] cargo_metadata::Error),
    #[error("`cargo update` failed: {0}")]
    Update(String),
    #[error("cannot read Cargo.toml: {0}")]
    Manifest(#[from] toml_edit::TomlError),
    #[error("`{0}` in Cargo.toml is not a table")]
    NotATable(&'static str),
    #[error("[patch.crates-io] already has another entry `{0}`. Remove it first")]
    PatchTaken(String),
    #[error(
        "the repository's crate `kube` is not the facade. Give the URL of the repository that holds kube-migrate"
    )]
    NoFacade,
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("interrupted")]
    Interrupted,
    #[error(
        "the workspace was moved to {0}. To use another URL or commit, replace it in Cargo.toml and in kube-stand-ins"
    )]
    MovedElsewhere(String),
    #[error("the workspace does not use kube-rs")]
    NoKube,
    #[error(
        "{0} is too old. First upgrade to kube 3 and k8s-openapi 0.27, or later ones: \
         there, Kubernetes' times are jiff's and no longer chrono's, which needs edits of your source"
    )]
    TooOld(String),
    #[error("{0} does not come from crates.io. Depend on a release from there, and remove any patch of it")]
    OtherSource(String),
    #[error(
        "{wanted} is no feature of the k8s-openapi that these crates use. First change it to one of {offered}"
    )]
    KubernetesVersion { wanted: String, offered: String },
    #[error(
        "cargo did not take the patch for {0}. Look for a library that is pinned to an older version than these crates need"
    )]
    Left(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
