//! The users of a kubeconfig.

use std::collections::{BTreeMap, HashMap};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::{NamedExtension, debug_fields};

/// An entry of `users`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct NamedAuthInfo {
    /// The name, unique within its file.
    pub name: String,
    /// The entry's content.
    #[serde(rename = "user", skip_serializing_if = "Option::is_none")]
    pub auth_info: Option<AuthInfo>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// How a user proves who they are. `Debug` hides the credentials; `Serialize` writes them out.
///
#[doc = include_str!("credentials.md")]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct AuthInfo {
    /// The name for basic authentication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The password for basic authentication.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "expose")]
    pub password: Option<SecretString>,
    /// A bearer token.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "expose")]
    pub token: Option<SecretString>,
    /// The path of a file with a bearer token. It is reread as it rotates, and wins over `token`.
    #[serde(rename = "tokenFile", skip_serializing_if = "Option::is_none")]
    pub token_file: Option<String>,
    /// The path of a PEM certificate chain. It is reread as it rotates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate: Option<String>,
    /// A certificate chain, as base64 of PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate_data: Option<String>,
    /// The path of the certificate's PEM key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key: Option<String>,
    /// The certificate's key, as base64 of PEM.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "expose")]
    pub client_key_data: Option<SecretString>,
    /// The user to act as.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub impersonate: Option<String>,
    /// The UID to act as.
    #[serde(rename = "as-uid", skip_serializing_if = "Option::is_none")]
    pub impersonate_uid: Option<String>,
    /// The groups to act as.
    #[serde(rename = "as-groups", skip_serializing_if = "Option::is_none")]
    pub impersonate_groups: Option<Vec<String>>,
    /// Further attributes of the user to act as.
    #[serde(rename = "as-user-extra", skip_serializing_if = "Option::is_none")]
    pub impersonate_user_extra: Option<HashMap<String, Vec<String>>>,
    /// A legacy auth provider. Only `oidc` can connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_provider: Option<AuthProviderConfig>,
    /// A program that prints credentials. It is not run if the user has a token, password or certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exec: Option<ExecConfig>,
    /// Data of other tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<NamedExtension>>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// The settings of a legacy auth provider.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct AuthProviderConfig {
    /// The provider, such as `oidc`.
    pub name: String,
    /// Its settings.
    pub config: HashMap<String, String>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// How to run a credential plugin.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecConfig {
    /// `client.authentication.k8s.io/v1` or `client.authentication.k8s.io/v1beta1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// The program: a path, or a name to look up in `PATH`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
    /// Variables to add to its environment, each a map with `name` and `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Vec<HashMap<String, String>>>,
    /// Variables that it must not inherit. No kubeconfig sets this.
    #[serde(skip)]
    pub drop_env: Option<Vec<String>>,
    /// What to tell the user if the program is not installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install_hint: Option<String>,
    /// Whether it may read the terminal. `v1` requires this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interactive_mode: Option<ExecInteractiveMode>,
    /// Whether it is told which cluster the credentials are for.
    pub provide_cluster_info: bool,
    /// What it is told of the cluster. This is filled in when a context is chosen.
    #[serde(skip)]
    pub cluster: Option<ExecAuthCluster>,
    /// Keys that this client does not know, kept for writing the file again.
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// Whether a credential plugin gets the program's standard input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecInteractiveMode {
    /// It never does.
    Never,
    /// It does if that is a terminal.
    IfAvailable,
    /// It does, and is not run without a terminal.
    Always,
    /// Any other text, which is an error only if this user is chosen.
    #[serde(other)]
    Unknown,
}

/// The cluster as a credential plugin is told of it.
#[derive(Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ExecAuthCluster {
    /// The server's URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Whether any server certificate is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure_skip_tls_verify: Option<bool>,
    /// Trusted certificates, as PEM.
    #[serde(with = "as_base64", skip_serializing_if = "Option::is_none")]
    pub certificate_authority_data: Option<Vec<u8>>,
    /// The cluster's proxy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    /// The name to expect in the server's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    /// Whether responses are to be uncompressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disable_compression: Option<bool>,
    /// The cluster's `client.authentication.k8s.io/exec` extension.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Value>,
}

/// Equal if they would be written alike. The secrets have no `PartialEq` to derive it from.
impl PartialEq for AuthInfo {
    fn eq(&self, other: &Self) -> bool {
        self.exec == other.exec && serde_json::to_value(self).ok() == serde_json::to_value(other).ok()
    }
}

debug_fields!(NamedAuthInfo: name, auth_info);
debug_fields!(AuthInfo: username, password, token, token_file, client_certificate, client_key, client_key_data,
    impersonate, impersonate_uid, impersonate_groups, auth_provider, exec);
debug_fields!(AuthProviderConfig: name);
// Plugins take secrets in their arguments and environment.
debug_fields!(ExecConfig: api_version, command, interactive_mode, provide_cluster_info);
debug_fields!(ExecAuthCluster: insecure_skip_tls_verify, tls_server_name);

fn expose<S: Serializer>(secret: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}

mod as_base64 {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(
        bytes: &Option<Vec<u8>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Vec<u8>>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.map(|text| BASE64_STANDARD.decode(text).map_err(D::Error::custom)).transpose()
    }
}
