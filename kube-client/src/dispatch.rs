//! The interface between a client and whatever answers its requests: the transport, a tower stack or a revocable view.

use std::sync::Arc;

use futures::future::BoxFuture;
use http::{Request, Response};

use crate::{Result, body::Body};

pub(crate) type ResponseFuture = BoxFuture<'static, Result<Response<Body>>>;

/// Whatever answers a client's requests.
pub(crate) trait Dispatch: Send + Sync {
    fn dispatch(self: Arc<Self>, request: Request<Body>) -> ResponseFuture;

    /// The dispatcher behind all revocable views, or `None` if one of them is revoked.
    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>>;

    /// A dispatcher as [`Client::with_own_connections`](crate::Client::with_own_connections) describes it.
    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch>;
}
