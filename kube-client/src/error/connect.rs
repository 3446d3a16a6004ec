//! A connection that could not be opened.

use std::{error::Error as StdError, fmt, io, sync::Arc};

use kube_core::error_chain::{self, ErrorChain};

#[cfg(doc)]
use crate::Error;

/// No connection to the API server could be opened, so the request was not sent. [`Error::Service`] holds it.
#[derive(Clone, Debug)]
pub struct ConnectError {
    /// The server, and the proxy if there is one.
    pub(crate) target: String,
    pub(crate) cause: Arc<dyn StdError + Send + Sync>,
}

impl ConnectError {
    /// The kind of the I/O error behind this one, such as `ConnectionRefused` or `TimedOut`.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        error_chain::links(&*self.cause).find_map(|error| error.downcast_ref().map(io::Error::kind))
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot connect to {}: {}", self.target, ErrorChain(&*self.cause))
    }
}

impl StdError for ConnectError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.cause)
    }
}
