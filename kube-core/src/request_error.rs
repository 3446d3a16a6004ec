//! The error of the request builders, which is public as `request::Error`.

/// Why a request could not be built. Nothing was sent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The parts make no HTTP request, for example because the URL is too long.
    #[error("cannot build the request: {0}")]
    BuildRequest(http::Error),
    /// The body does not serialize.
    #[error("cannot serialize the body: {0}")]
    SerializeBody(serde_json::Error),
    /// A name or an option is not allowed.
    #[error("invalid request: {0}")]
    Validation(String),
}
