//! Credential plugins: programs that print an `ExecCredential`.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

use super::{
    AuthError, Credential, InvalidUser,
    exec_output::{self, MAX_OUTPUT_BYTES, OutputError},
};
use crate::entries::{ExecConfig, ExecInteractiveMode};

pub(super) const V1: &str = "client.authentication.k8s.io/v1";
pub(super) const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

#[derive(PartialEq)]
pub(super) struct Plugin {
    config: ExecConfig,
    command: String,
    mode: ExecInteractiveMode,
    timeout: Option<Duration>,
}

impl Plugin {
    pub(super) fn new(config: &ExecConfig, timeout: Option<Duration>) -> Result<Self, InvalidUser> {
        let command =
            config.command.clone().filter(|text| !text.is_empty()).ok_or(InvalidUser::ExecWithoutCommand)?;
        let mode = match (config.api_version.as_deref(), config.interactive_mode) {
            (Some(V1BETA1), None) => ExecInteractiveMode::IfAvailable,
            (Some(V1 | V1BETA1), Some(mode)) if mode != ExecInteractiveMode::Unknown => mode,
            (Some(V1 | V1BETA1), _) => {
                return Err(InvalidUser::ExecInteractiveMode);
            }
            _ => return Err(InvalidUser::ExecApiVersion),
        };
        if config.env.iter().flatten().any(|variable| variable.get("name").is_none_or(String::is_empty)) {
            return Err(InvalidUser::ExecUnnamedVariable);
        }
        Ok(Self { config: config.clone(), command, mode, timeout })
    }

    /// Runs the plugin. It is killed if the future is dropped.
    pub(super) async fn run(&self) -> Result<Credential, AuthError> {
        let interactive = self.mode != ExecInteractiveMode::Never && io::stdin().is_terminal();
        if self.mode == ExecInteractiveMode::Always && !interactive {
            return Err(AuthError::ExecNeedsTerminal { command: self.command.clone() });
        }
        // An interactive plugin may be waiting for a person, so it gets no timeout.
        let limit = self.timeout.filter(|_| !interactive).unwrap_or(Duration::MAX);
        let output = tokio::time::timeout(limit, self.capture(interactive))
            .await
            .map_err(|_| AuthError::ExecTimeout { command: self.command.clone(), limit })??;
        let api_version = self.config.api_version.as_deref().unwrap_or_default();
        exec_output::parse(&output, api_version).map_err(|error| self.bad_output(error))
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
            return Err(self.bad_output(OutputError::TooLarge));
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
        for variable in self.config.env.iter().flatten() {
            if let Some(name) = variable.get("name") {
                command.env(name, variable.get("value").map_or("", String::as_str));
            }
        }
        command
            .args(self.config.args.iter().flatten())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::inherit())
            .kill_on_drop(true);
        command
    }

    fn bad_output(&self, error: OutputError) -> AuthError {
        AuthError::ExecOutput { command: self.command.clone(), reason: error.to_string() }
    }
}
