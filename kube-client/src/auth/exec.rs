//! Credential plugins: programs that print an `ExecCredential`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

use super::{AuthError, Credential, Expiry, headers::bearer};
use crate::{
    entries::{ExecConfig, ExecInteractiveMode},
    pem::Pem,
    text, yaml,
};

const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";
const MAX_OUTPUT_BYTES: usize = 1 << 20;

#[derive(PartialEq)]
pub(super) struct Plugin {
    config: ExecConfig,
    command: String,
    mode: ExecInteractiveMode,
    timeout: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Output {
    api_version: Option<String>,
    kind: Option<String>,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<SecretString>,
    client_certificate_data: Option<SecretString>,
    client_key_data: Option<SecretString>,
    expiration_timestamp: Option<String>,
}

impl Plugin {
    pub(super) fn new(config: &ExecConfig, timeout: Option<Duration>) -> Result<Self, String> {
        let command = config.command.clone().filter(|text| !text.is_empty()).ok_or("exec has no command")?;
        let mode = match (config.api_version.as_deref(), config.interactive_mode) {
            (Some(V1BETA1), None) => ExecInteractiveMode::IfAvailable,
            (Some(V1 | V1BETA1), Some(mode)) if mode != ExecInteractiveMode::Unknown => mode,
            (Some(V1 | V1BETA1), _) => {
                return Err("exec.interactiveMode must be Never, IfAvailable or Always".into());
            }
            _ => return Err(format!("exec.apiVersion must be {V1} or {V1BETA1}")),
        };
        if config.env.iter().flatten().any(|variable| variable.get("name").is_none_or(String::is_empty)) {
            return Err("a variable in exec.env has no name".into());
        }
        Ok(Self { config: config.clone(), command, mode, timeout })
    }

    /// Runs the plugin. It is killed if the future is dropped.
    pub(super) async fn run(&self) -> Result<Credential, AuthError> {
        let interactive = self.mode != ExecInteractiveMode::Never && io::stdin().is_terminal();
        if self.mode == ExecInteractiveMode::Always && !interactive {
            return Err(AuthError::ExecNeedsTerminal { command: self.command.clone() });
        }
        // A person who is typing a password takes as long as they take.
        let limit = self.timeout.filter(|_| !interactive).unwrap_or(Duration::MAX);
        let output = tokio::time::timeout(limit, self.capture(interactive))
            .await
            .map_err(|_| AuthError::ExecTimeout { command: self.command.clone(), limit })??;
        self.parse(&output).map_err(|reason| self.bad_output(reason))
    }

    async fn capture(&self, interactive: bool) -> Result<Vec<u8>, AuthError> {
        let failed = |error: io::Error| AuthError::ExecStart {
            command: self.command.clone(),
            install_hint: self
                .config
                .install_hint
                .clone()
                .filter(|_| error.kind() == io::ErrorKind::NotFound),
            source: Arc::new(error),
        };
        let mut child = self.command(interactive).spawn().map_err(failed)?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await.map_err(failed)?;
        }
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(self.bad_output(format!("it exceeds the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)));
        }
        match child.wait().await.map_err(failed)? {
            status if status.success() => Ok(output),
            status => Err(AuthError::ExecFailed { command: self.command.clone(), status }),
        }
    }

    fn command(&self, interactive: bool) -> Command {
        let mut spec = json!({ "interactive": interactive });
        if let Some(cluster) = self.config.cluster.as_ref().filter(|_| self.config.provide_cluster_info) {
            spec["cluster"] = json!(cluster);
        }
        let info = json!({ "apiVersion": self.config.api_version, "kind": "ExecCredential", "spec": spec });

        let mut command = Command::new(&self.command);
        for name in self.config.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        let variables = self.config.env.iter().flatten();
        command
            .args(self.config.args.iter().flatten())
            .envs(variables.filter_map(|pair| Some((pair.get("name")?, pair.get("value").map_or("", |v| v)))))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::inherit())
            .kill_on_drop(true);
        command
    }

    fn parse(&self, output: &[u8]) -> Result<Credential, String> {
        let Output { api_version, kind, status } =
            yaml::from_str(&text::decode(output).map_err(|error| error.to_string())?)?;
        if api_version != self.config.api_version || kind.is_some_and(|kind| kind != "ExecCredential") {
            let version = self.config.api_version.as_deref().unwrap_or_default();
            return Err(format!("it is not an ExecCredential with apiVersion {version}"));
        }
        let authorization =
            status.token.map(|token| bearer("status.token", token.expose_secret())).transpose()?;
        let identity = match (status.client_certificate_data, status.client_key_data) {
            (Some(chain), Some(key)) => Some(
                Pem::new("status.clientCertificateData", chain)
                    .with_key(&Pem::new("status.clientKeyData", key))?,
            ),
            (None, None) if authorization.is_some() => None,
            _ => return Err("its status needs a token, or both a certificate and a key".into()),
        };
        let expiry = match status.expiration_timestamp {
            Some(time) => {
                Expiry::At(time.parse().map_err(|_| "status.expirationTimestamp is not an RFC 3339 time")?)
            }
            None => Expiry::Never,
        };
        Ok(Credential::new(authorization, identity, expiry))
    }

    fn bad_output(&self, reason: String) -> AuthError {
        AuthError::ExecOutput { command: self.command.clone(), reason }
    }
}
