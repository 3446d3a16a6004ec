//! Describes the errors of other crates that an [`Error`](super::Error) keeps as its source.

use std::{error::Error, fmt, io};

use kube_core::error_chain::{ErrorChain, links};

use crate::retry::is_connection_lost;

/// Displays what went wrong in a source.
///
/// hyper's own messages say little, so the usual failures of HTTP are put in other words. Any other error is quoted in full.
pub(super) struct ForeignCause<'a>(pub(super) &'a (dyn Error + 'static));

impl fmt::Display for ForeignCause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match summarize_http_failure(self.0) {
            Some(summary) => f.write_str(summary),
            None => ErrorChain(self.0).fmt(f),
        }
    }
}

fn summarize_http_failure(error: &(dyn Error + 'static)) -> Option<&'static str> {
    if !error.is::<hyper::Error>() && !error.is::<hyper_util::client::legacy::Error>() {
        return None;
    }
    let hyper = find::<hyper::Error>(error);
    let io_kind = find::<io::Error>(error).map(io::Error::kind);
    if io_kind == Some(io::ErrorKind::ConnectionRefused) {
        Some("the server refused the connection")
    } else if io_kind == Some(io::ErrorKind::TimedOut) || hyper.is_some_and(hyper::Error::is_timeout) {
        Some("the server stopped answering")
    } else if find::<h2::Error>(error).is_some_and(|h2| h2.is_reset() && h2.is_remote()) {
        Some("the server aborted its response")
    } else if hyper.is_some_and(hyper::Error::is_parse) {
        Some("the server's response is not HTTP")
    } else if is_connection_lost(error) {
        Some("the connection was lost before the response ended")
    } else {
        None
    }
}

fn find<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    links(error).find_map(|link| link.downcast_ref())
}
