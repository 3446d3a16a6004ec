//! Why there are no credentials to send.

use std::{fmt, io, process::Output, time::Duration};

use crate::{
    Error,
    error::{RustlsTlsError, duplicate_io_error},
    pem::PemError,
};

/// Why there are no credentials to send. No message holds a credential, or a plugin's arguments or output.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum AuthError {
    /// The configured credentials are incomplete, contradictory, unreadable or unsupported.
    #[error("{0}")]
    Invalid(String),

    /// A credential plugin could not be run. The message names it, with the kubeconfig's advice if it is not installed.
    #[error("{0}")]
    AuthExecStart(#[source] io::Error),

    /// A credential plugin reported failure. What it had to say went to this program's standard error.
    #[error("the credential plugin {cmd} failed ({}); see its standard error", out.status)]
    AuthExecRun {
        /// The plugin, without its arguments.
        cmd: String,
        /// How it ended, and the start of its standard error unless that was a terminal. `stdout` is empty.
        out: Box<Output>,
    },

    /// A credential plugin ran past [`Config::exec_timeout`](crate::Config::exec_timeout) and was killed.
    #[error("the credential plugin {command} timed out after {limit:?}")]
    ExecTimeout {
        /// The plugin.
        command: String,
        /// The time that it was given.
        limit: Duration,
    },

    /// A credential plugin printed something other than usable credentials, or needs a terminal and has none.
    #[error("{0}")]
    AuthExec(String),

    /// The ID token of `auth-provider: oidc` has expired or was rejected, and no new one could be had.
    #[error("the OIDC ID token is missing or has expired, and cannot be refreshed: {0}")]
    OidcRefresh(String),

    /// The runtime that was fetching the credentials shut down.
    #[error("fetching credentials was interrupted")]
    Interrupted,
}

/// Every request that waits for one renewal gets its error.
impl Clone for AuthError {
    fn clone(&self) -> Self {
        match self {
            Self::Invalid(reason) => Self::Invalid(reason.clone()),
            Self::AuthExecStart(error) => Self::AuthExecStart(duplicate_io_error(error)),
            Self::AuthExecRun { cmd, out } => Self::AuthExecRun { cmd: cmd.clone(), out: out.clone() },
            Self::ExecTimeout { command, limit } => {
                Self::ExecTimeout { command: command.clone(), limit: *limit }
            }
            Self::AuthExec(reason) => Self::AuthExec(reason.clone()),
            Self::OidcRefresh(reason) => Self::OidcRefresh(reason.clone()),
            Self::Interrupted => Self::Interrupted,
        }
    }
}

/// The message alone, since a plugin may print a credential to its standard error.
impl fmt::Debug for AuthError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AuthError").field(&self.to_string()).finish()
    }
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

impl From<InvalidUser> for Error {
    fn from(error: InvalidUser) -> Self {
        match error {
            InvalidUser::Pem(error) => Self::RustlsTls(RustlsTlsError::of_identity(&error)),
            other => Self::Auth(other.into()),
        }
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
