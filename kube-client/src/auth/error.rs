//! Why there are no credentials to send.

use std::{io, process::ExitStatus, sync::Arc, time::Duration};

use crate::pem::PemError;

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
        // The raw name keeps thiserror from making this the error's source, which the message already quotes.
        r#source: Arc<io::Error>,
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

    /// The ID token of `auth-provider: oidc` has expired or was rejected, and no new one could be had.
    #[error("the OIDC ID token is missing or has expired, and cannot be refreshed: {0}")]
    OidcRefresh(String),

    /// The runtime that was fetching the credentials shut down.
    #[error("fetching credentials was interrupted")]
    Interrupted,
}

/// What is wrong with a user's settings, or with a file that they name. It is public as [`AuthError::Invalid`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidUser {
    #[error("auth-provider {0:?} is not supported; use an exec plugin")]
    AuthProvider(String),
    #[error("auth-provider and exec are both set; keep one")]
    AuthProviderAndExec,
    #[error("the auth-provider oidc has neither an id-token nor a refresh-token; log in first")]
    OidcWithoutToken,
    #[error("a token and a username or password are both set; keep one")]
    TokenAndPassword,
    #[error("a client certificate needs client-key or client-key-data")]
    CertificateWithoutKey,
    #[error("cannot read {name}: {error}")]
    UnreadableTokenFile { name: String, error: io::Error },
    #[error(transparent)]
    Token(#[from] InvalidToken),
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("exec has no command")]
    ExecWithoutCommand,
    #[error("exec.interactiveMode must be Never, IfAvailable or Always")]
    ExecInteractiveMode,
    #[error("exec.apiVersion must be {} or {}", super::exec::V1, super::exec::V1BETA1)]
    ExecApiVersion,
    #[error("a variable in exec.env has no name")]
    ExecUnnamedVariable,
    #[error("{0} cannot be sent as a header")]
    ImpersonationHeader(&'static str),
    #[error("as-uid, as-groups and as-user-extra need a user in `as`")]
    ImpersonationWithoutUser,
}

impl From<InvalidUser> for AuthError {
    fn from(error: InvalidUser) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Why a token cannot be sent. Each variant holds the name of the field or the file that has the token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidToken {
    #[error("{0} is empty")]
    Empty(String),
    #[error("{0} holds a line break or another control character")]
    ControlCharacter(String),
}
