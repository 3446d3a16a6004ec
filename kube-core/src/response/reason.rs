//! The values of [`Status::reason`](super::Status::reason).

/// The server gave no reason.
pub const UNKNOWN: &str = "";

macro_rules! reasons {
    ($($name:ident = $value:literal: $meaning:literal,)*) => {
        $(#[doc = $meaning] pub const $name: &str = $value;)*

        /// Whether it is one of these, other than [`UNKNOWN`].
        pub fn is_known(reason: &str) -> bool {
            matches!(reason, $($name)|*)
        }
    };
}

reasons! {
    ALREADY_EXISTS = "AlreadyExists": "A create found its name taken.",
    BAD_REQUEST = "BadRequest": "The request makes no sense.",
    CONFLICT = "Conflict": "A write lost a race, or failed a precondition.",
    EXPIRED = "Expired": "A resourceVersion or a continue token is too old.",
    FORBIDDEN = "Forbidden": "The user may not do that.",
    GONE = "Gone": "The content is no longer there.",
    INTERNAL_ERROR = "InternalError": "The server failed.",
    INVALID = "Invalid": "The object failed validation.",
    METHOD_NOT_ALLOWED = "MethodNotAllowed": "The kind lacks that verb.",
    NOT_ACCEPTABLE = "NotAcceptable": "The server cannot answer in a format that was asked for.",
    NOT_FOUND = "NotFound": "The object or its kind does not exist.",
    REQUEST_ENTITY_TOO_LARGE = "RequestEntityTooLarge": "The body is too large.",
    SERVER_TIMEOUT = "ServerTimeout": "The server ran out of time, and the request may be repeated.",
    SERVICE_UNAVAILABLE = "ServiceUnavailable": "The server cannot answer for now.",
    STORAGE_READ_ERROR = "StorageReadError": "The server cannot read what it has stored.",
    TIMEOUT = "Timeout": "The request ran out of time, and may have taken effect.",
    TOO_MANY_REQUESTS = "TooManyRequests": "The client should slow down.",
    UNAUTHORIZED = "Unauthorized": "The credentials are missing or invalid.",
    UNSUPPORTED_MEDIA_TYPE = "UnsupportedMediaType": "The server cannot read the body's format.",
}
