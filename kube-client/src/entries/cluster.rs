//! The clusters and contexts of a kubeconfig.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::debug_fields;

/// An entry of `clusters`.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct NamedCluster {
    /// The name, unique within its file.
    pub name: String,
    /// The entry's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// Where an API server is, and how to recognise it.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    /// The server's URL, which may have a path prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Accepts any server certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure_skip_tls_verify: Option<bool>,
    /// The path of a PEM file of trusted certificates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority: Option<String>,
    /// Trusted certificates, as base64 of PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_authority_data: Option<String>,
    /// An `http`, `https` or `socks5` proxy, used whatever the environment says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    /// Asks for uncompressed responses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_compression: Option<bool>,
    /// The name to expect in the server's certificate, in place of the URL's host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    /// Data of other tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<NamedExtension>>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// An entry of `contexts`.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct NamedContext {
    /// The name, unique within its file.
    pub name: String,
    /// The entry's content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Context>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// A cluster, a user and a namespace that are used together.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Context {
    /// The name of the cluster.
    pub cluster: String,
    /// The name of the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The namespace for requests that name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Data of other tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<NamedExtension>>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// Settings of kubectl's own, which this client only keeps.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Preferences {
    /// Whether kubectl colours its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub colors: Option<bool>,
    /// Data of other tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<NamedExtension>>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// Data that another tool keeps in a kubeconfig.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct NamedExtension {
    /// Whose data it is.
    pub name: String,
    /// The data.
    pub extension: Value,
}

// Unknown keys, extensions and URLs are left out: any of them may hold a credential.
debug_fields!(NamedCluster: name, cluster);
debug_fields!(Cluster: certificate_authority, insecure_skip_tls_verify, tls_server_name, disable_compression);
debug_fields!(NamedContext: name, context);
debug_fields!(Context: cluster, user, namespace);
debug_fields!(Preferences: colors);
debug_fields!(NamedExtension: name);
