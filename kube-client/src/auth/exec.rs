//! Credential plugins: programs that print an `ExecCredential`.

use std::{
    io::{self, IsTerminal, Write},
    process::{Output, Stdio},
    time::Duration,
};

use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, Command},
};

use super::{
    AuthError, Credential, InvalidUser,
    exec_output::{self, MAX_OUTPUT_BYTES, OutputError},
};
use crate::entries::{ExecConfig, ExecInteractiveMode};

pub(super) const V1: &str = "client.authentication.k8s.io/v1";
pub(super) const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";
const MAX_COMPLAINT_BYTES: usize = 16 << 10;
/// How long after a plugin has failed its standard error may take to end.
const COMPLAINT_PATIENCE: Duration = Duration::from_secs(1);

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
            let reason = format!("the credential plugin {} needs a terminal on standard input", self.command);
            return Err(AuthError::AuthExec(reason));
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
        let failed = |error| self.cannot_run(&error);
        let mut child = self.command(interactive).spawn().map_err(failed)?;
        // A task, since a process that the plugin leaves behind may keep the pipe open.
        let complaint = child.stderr.take().map(|stderr| tokio::spawn(pass_on(stderr)));
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await.map_err(failed)?;
        }
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(self.bad_output(OutputError::TooLarge));
        }
        let status = child.wait().await.map_err(failed)?;
        if status.success() {
            return Ok(output);
        }
        let stderr = match complaint {
            Some(task) => tokio::time::timeout(COMPLAINT_PATIENCE, task).await.ok().and_then(Result::ok),
            None => None,
        };
        let out = Box::new(Output { status, stdout: Vec::new(), stderr: stderr.unwrap_or_default() });
        Err(AuthError::AuthExecRun { cmd: self.command.clone(), out })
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
            .stderr(if interactive { Stdio::inherit() } else { Stdio::piped() })
            .kill_on_drop(true);
        command
    }

    fn cannot_run(&self, error: &io::Error) -> AuthError {
        let mut message = format!("cannot run the credential plugin {}: {error}", self.command);
        if let (Some(hint), io::ErrorKind::NotFound) = (&self.config.install_hint, error.kind()) {
            message = format!("{message}\n{hint}");
        }
        AuthError::AuthExecStart(io::Error::new(error.kind(), message))
    }

    fn bad_output(&self, error: OutputError) -> AuthError {
        AuthError::AuthExec(format!(
            "cannot use the output of the credential plugin {}: {error}",
            self.command
        ))
    }
}

/// Copies a plugin's standard error to the program's as it comes, since it may ask a person to log in. Returns its start.
async fn pass_on(mut stderr: ChildStderr) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut buffer = [0; 1024];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        // A program whose own standard error is closed still gets its credentials.
        let _ = io::stderr().write_all(&buffer[..length]);
        if kept.len() < MAX_COMPLAINT_BYTES {
            kept.extend_from_slice(&buffer[..length]);
        }
    }
    kept
}
