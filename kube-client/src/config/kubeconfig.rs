//! Reading and merging kubeconfig files.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use kube_core::yaml::{self, YamlError};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{
    EntryKind, Environment, KubeconfigError, NamedAuthInfo, NamedCluster, NamedContext, NamedExtension,
    Preferences,
};
use crate::{entries::debug_fields, text};

/// The content of a kubeconfig file, or of several merged.
///
/// Reading checks only the file's shape. An entry is validated when it is chosen, so a broken one harms no other.
///
/// ```
/// use kube_client::config::Kubeconfig;
///
/// let kubeconfig = Kubeconfig::from_yaml("contexts: [{name: dev, context: {cluster: lab}}]")?;
/// assert_eq!(kubeconfig.contexts[0].name, "dev");
/// # Ok::<(), kube_client::config::KubeconfigError>(())
/// ```
///
#[doc = include_str!("kubeconfig.md")]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kubeconfig {
    /// `v1`, if stated.
    #[serde(rename = "apiVersion", skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// `Config`, if stated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The context to use when no other is asked for.
    #[serde(rename = "current-context", skip_serializing_if = "Option::is_none")]
    pub current_context: Option<String>,
    /// The clusters.
    #[serde(deserialize_with = "list_or_null")]
    pub clusters: Vec<NamedCluster>,
    /// The users.
    #[serde(rename = "users", deserialize_with = "list_or_null")]
    pub auth_infos: Vec<NamedAuthInfo>,
    /// The contexts.
    #[serde(deserialize_with = "list_or_null")]
    pub contexts: Vec<NamedContext>,
    /// Settings of kubectl's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferences: Option<Preferences>,
    /// Data of other tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<NamedExtension>>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
    /// Public only so that `..Default::default()` works.
    #[doc(hidden)]
    #[serde(skip)]
    pub origins: Origins,
}

debug_fields!(Kubeconfig: current_context, clusters, auth_infos, contexts);

/// The files that a kubeconfig and its entries came from, for error messages.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    pub(super) files: Vec<PathBuf>,
    entries: HashMap<(EntryKind, String), PathBuf>,
}

fn list_or_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Kubeconfig {
    /// Reads and merges the files that `KUBECONFIG` lists, or else reads `~/.kube/config`.
    pub fn read() -> Result<Self, KubeconfigError> {
        Environment::current().kubeconfig()
    }

    /// Reads and merges the files that `KUBECONFIG` lists, if it lists any.
    pub fn from_env() -> Result<Option<Self>, KubeconfigError> {
        Environment::current().listed_kubeconfigs().map(Self::read_all).transpose()
    }

    /// Reads one file. Relative paths in it become absolute, starting from the file's directory.
    pub fn read_from<P: AsRef<Path>>(path: P) -> Result<Self, KubeconfigError> {
        let path = path.as_ref();
        let unreadable = |error| KubeconfigError::ReadConfig(error, path.into());
        let text = text::read(path).map_err(unreadable)?;
        let mut kubeconfig = Self::parse(&text, Some(path))?;
        if let Some(directory) = std::path::absolute(path).map_err(unreadable)?.parent() {
            kubeconfig.make_paths_absolute(directory);
        }
        Ok(kubeconfig)
    }

    /// Parses YAML or JSON. Like kubectl, it reads the first document only.
    pub fn from_yaml(text: &str) -> Result<Self, KubeconfigError> {
        Self::from_bytes(text.as_bytes())
    }

    /// Parses YAML or JSON in UTF-8, or in UTF-16 with a byte order mark.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KubeconfigError> {
        let text = text::decode(bytes)
            .map_err(|error| KubeconfigError::Parse { file: None, reason: error.to_string() })?;
        Self::parse(&text, None)
    }

    /// Adds what `next` defines and `self` does not. An entry comes whole from the first that has its name.
    ///
    /// This cannot fail; it returns a `Result` as its namesake in kube-rs does.
    pub fn merge(mut self, next: Kubeconfig) -> Result<Self, KubeconfigError> {
        fn append<T>(list: &mut Vec<T>, more: Vec<T>, name: fn(&T) -> &String) {
            let known: HashSet<_> = list.iter().map(name).cloned().collect();
            list.extend(more.into_iter().filter(|entry| !known.contains(name(entry))));
        }
        let known: HashSet<_> = self.names().map(|(kind, name)| (kind, name.clone())).collect();
        self.origins.entries.extend(next.origins.entries.into_iter().filter(|(key, _)| !known.contains(key)));
        self.origins.files.extend(next.origins.files);

        append(&mut self.clusters, next.clusters, |entry| &entry.name);
        append(&mut self.auth_infos, next.auth_infos, |entry| &entry.name);
        append(&mut self.contexts, next.contexts, |entry| &entry.name);
        if let Some(more) = next.extensions {
            append(self.extensions.get_or_insert_default(), more, |entry| &entry.name);
        }
        self.api_version = self.api_version.or(next.api_version);
        self.kind = self.kind.or(next.kind);
        self.current_context = self.current_context.filter(|name| !name.is_empty()).or(next.current_context);
        self.preferences = self.preferences.or(next.preferences);
        self.other = next.other.into_iter().chain(self.other).collect();
        Ok(self)
    }

    /// Fails if any entry would run a program, use an auth provider or read a file.
    ///
    /// Call it on a kubeconfig that someone else may have written, such as one from a Secret. Without it, its author
    /// could run code in your pod, or have your service account's token sent to a server of theirs.
    pub fn require_self_contained(&self) -> Result<(), KubeconfigError> {
        let refuse = |kind, name: &str, fields: &[(&str, bool)]| match fields.iter().find(|(_, set)| *set) {
            Some((field, _)) => Err(self.invalid(
                kind,
                name,
                format!("{field} is not allowed in a self-contained kubeconfig"),
            )),
            None => Ok(()),
        };
        for entry in &self.clusters {
            let has_file =
                entry.cluster.as_ref().is_some_and(|cluster| cluster.certificate_authority.is_some());
            refuse(EntryKind::Cluster, &entry.name, &[("the file path in certificate-authority", has_file)])?;
        }
        for entry in &self.auth_infos {
            let Some(user) = &entry.auth_info else { continue };
            let fields = [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("the file path in tokenFile", user.token_file.is_some()),
                ("the file path in client-certificate", user.client_certificate.is_some()),
                ("the file path in client-key", user.client_key.is_some()),
            ];
            refuse(EntryKind::User, &entry.name, &fields)?;
        }
        Ok(())
    }

    /// Merges those of the files that exist. At least one must.
    pub(super) fn read_all(paths: Vec<PathBuf>) -> Result<Self, KubeconfigError> {
        let mut merged = Self::default();
        for path in &paths {
            match Self::read_from(path) {
                Err(KubeconfigError::ReadConfig(error, _))
                    if error.kind() == std::io::ErrorKind::NotFound => {}
                next => merged = merged.merge(next?)?,
            }
        }
        if merged.origins.files.is_empty() { Err(KubeconfigError::NotFound(paths)) } else { Ok(merged) }
    }

    pub(super) fn invalid(&self, kind: EntryKind, name: &str, reason: impl ToString) -> KubeconfigError {
        let file = self.origins.entries.get(&(kind, name.to_owned())).cloned();
        KubeconfigError::InvalidEntry { file, kind, name: name.to_owned(), reason: reason.to_string() }
    }

    fn parse(text: &str, file: Option<&Path>) -> Result<Self, KubeconfigError> {
        let malformed = |reason| KubeconfigError::Parse { file: file.map(Path::to_owned), reason };
        let unreadable = |error: YamlError| malformed(error.to_string());
        let document = yaml::first_document(text).map_err(unreadable)?;
        let mut kubeconfig: Self = document.deserialize().map_err(unreadable)?;
        for (field, found, expected) in
            [("kind", &kubeconfig.kind, "Config"), ("apiVersion", &kubeconfig.api_version, "v1")]
        {
            if found.as_ref().is_some_and(|found| found != expected) {
                let line = document.line_of(field);
                return Err(malformed(format!("line {line}: {field} must be {expected}")));
            }
        }
        if let Some(file) = file {
            let entries =
                kubeconfig.names().map(|(kind, name)| ((kind, name.clone()), file.into())).collect();
            kubeconfig.origins = Origins { files: vec![file.into()], entries };
        }
        let mut seen = HashSet::new();
        for (kind, name) in kubeconfig.names().filter(|(_, name)| !name.is_empty()) {
            if !seen.insert((kind, name)) {
                return Err(kubeconfig.invalid(kind, name, "the name is defined more than once"));
            }
        }
        Ok(kubeconfig)
    }

    fn names(&self) -> impl Iterator<Item = (EntryKind, &String)> {
        (self.clusters.iter().map(|entry| (EntryKind::Cluster, &entry.name)))
            .chain(self.auth_infos.iter().map(|entry| (EntryKind::User, &entry.name)))
            .chain(self.contexts.iter().map(|entry| (EntryKind::Context, &entry.name)))
    }

    fn make_paths_absolute(&mut self, directory: &Path) {
        let clusters = self.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut());
        let mut paths: Vec<_> = clusters.map(|cluster| cluster.certificate_authority.as_mut()).collect();
        for user in self.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
            paths.extend([
                user.token_file.as_mut(),
                user.client_certificate.as_mut(),
                user.client_key.as_mut(),
            ]);
            paths.push(
                user.auth_provider.as_mut().and_then(|it| it.config.get_mut("idp-certificate-authority")),
            );
            // A bare command name is looked up in PATH.
            let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
            paths.push(command.filter(|command| command.contains(std::path::is_separator)));
        }
        for path in paths.into_iter().flatten().filter(|path| Path::new(path).is_relative()) {
            *path = clean(&directory.join(&*path)).to_string_lossy().into_owned();
        }
    }
}

/// Resolves `.` and `..` by their spelling, as kubectl does, without following links.
fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match component {
            std::path::Component::ParentDir => {
                cleaned.pop();
            }
            other => cleaned.push(other),
        }
    }
    cleaned
}
