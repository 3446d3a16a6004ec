//! The responses of the manager's and the webhooks' servers.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

pub(crate) fn text(status: StatusCode, body: impl Into<String>) -> Response<Bytes> {
    typed(status, "text/plain; charset=utf-8", body.into().into())
}

pub(crate) fn typed(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The same bytes, which drop `guard` once they have been sent or discarded.
#[cfg(feature = "webhook")]
pub(crate) fn holding(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Owner<G> {
        bytes: Bytes,
        _guard: G,
    }

    impl<G> AsRef<[u8]> for Owner<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Owner { bytes, _guard: guard })
}
