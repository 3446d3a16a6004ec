use std::{io, process::ExitStatus, sync::Arc, time::Duration};

/// Why there are no credentials to send. No variant holds a credential, or a plugin's arguments or output.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuthError {
    /// The configured credentials are incomplete, contradictory, unreadable or unsupported.
    #[error("{0}")]
    Invalid(String),

    /// A credential plugin could not be run.
    #[error("cannot run the credential plugin {command}: {source}{}", install_hint.as_ref().map(|hint| format!("\n{hint}")).unwrap_or_default())]
    ExecStart {
        /// The plugin.
        command: String,
        /// The kubeconfig's advice, if the plugin is not installed.
        install_hint: Option<String>,
        /// The cause.
        source: Arc<io::Error>,
    },

    /// A credential plugin reported failure. What it had to say went to this program's standard error.
    #[error("the credential plugin {command} failed ({status}); see its standard error")]
    ExecFailed {
        /// The plugin.
        command: String,
        /// How it ended.
        status: ExitStatus,
    },

    /// A credential plugin ran past [`Config::exec_timeout`](crate::Config::exec_timeout) and was killed.
    #[error("the credential plugin {command} timed out after {limit:?}")]
    ExecTimeout {
        /// The plugin.
        command: String,
        /// The time that it was given.
        limit: Duration,
    },

    /// A credential plugin printed something other than usable credentials.
    #[error("cannot use the output of the credential plugin {command}: {reason}")]
    ExecOutput {
        /// The plugin.
        command: String,
        /// What is wrong with the output.
        reason: String,
    },

    /// A credential plugin has `interactiveMode: Always`, and standard input is not a terminal.
    #[error("the credential plugin {command} needs a terminal on standard input")]
    ExecNeedsTerminal {
        /// The plugin.
        command: String,
    },

    /// The runtime that was fetching the credentials shut down.
    #[error("fetching credentials was interrupted")]
    Interrupted,
}
