use kube_client::{core::Status, error::ResponseError};

/// What went wrong, as far as it matters for the next step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// Our version or page token is of no use to the server.
    Expired,
    /// The server, or the way to it, is down.
    Unavailable,
    /// The server asks us to slow down.
    Throttled,
    /// Credentials or RBAC.
    Denied,
    /// The server took too long.
    Stalled,
    /// The server has failed at this request, and may not at the next.
    Internal,
    /// The response holds something that the client cannot get past.
    Unreadable,
    Other,
}

impl Fault {
    pub(super) fn of_status(status: &Status) -> Self {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        match status.code {
            410 => Self::Expired,
            _ if causes.any(|cause| cause.reason == "ResourceVersionTooLarge") => Self::Expired,
            502 | 503 => Self::Unavailable,
            500 | 504 => Self::Internal,
            429 => Self::Throttled,
            401 | 403 => Self::Denied,
            _ => Self::Other,
        }
    }

    pub(super) fn of(error: &kube_client::Error) -> Self {
        match error {
            kube_client::Error::Api(status) => Self::of_status(status),
            kube_client::Error::Response(ResponseError::Truncated) => Self::Unavailable,
            kube_client::Error::Response(_) => Self::Unreadable,
            _ => Self::Unavailable,
        }
    }
}
