//! The routes and readiness checks that the program adds.

use std::{fmt::Display, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Manager, routes::BUILT_IN};
use crate::{explain, response::text};

const MAX_BODY_BYTES: usize = 256 * 1024;

type Handler = Arc<dyn Fn(Request<Bytes>) -> BoxFuture<'static, Response<Bytes>> + Send + Sync>;

pub(super) struct Route {
    pub(super) path: String,
    handler: Handler,
}

pub(super) struct ReadinessCheck {
    name: String,
    check: Box<dyn Fn() -> Result<(), String> + Send + Sync>,
}

/// # Routes and readiness
impl Manager {
    /// Makes `/readyz` fail while `check` does. It is called for each probe, on a thread that may block.
    pub fn readiness_check<E: Display>(
        mut self,
        name: impl Into<String>,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let check = Box::new(move || check().map_err(|cause| cause.to_string()));
        self.checks.push(ReadinessCheck { name: name.into(), check });
        self
    }

    /// Answers all methods at `path` on the address of [`serve`](Self::serve). A path that ends in `/` also takes those
    /// below it, and the longest match wins.
    ///
    /// The handler runs on the program's runtime. A request's body may have 256 KiB, and the exchange may take 10 s.
    pub fn route<Fut, B>(
        mut self,
        path: impl Into<String>,
        handler: impl Fn(Request<Bytes>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Response<B>> + Send + 'static,
        B: Into<Bytes> + 'static,
    {
        let handler: Handler =
            Arc::new(move |request| handler(request).map(|response| response.map(Into::into)).boxed());
        self.routes.push(Route { path: path.into(), handler });
        self
    }

    pub(super) fn validate_routes(&self) -> Result<(), Error> {
        const NO_ADDRESS: &str = "the manager has no address; call `serve`";
        if self.explains && self.listen.is_none() {
            return Err(Error::Route { path: explain::ROOT.to_owned(), problem: NO_ADDRESS });
        }
        if !self.checks.is_empty() && self.listen.is_none() {
            return Err(Error::Route { path: "/readyz".to_owned(), problem: NO_ADDRESS });
        }
        let mut taken = BUILT_IN.to_vec();
        for Route { path, .. } in &self.routes {
            let problem = if !path.starts_with('/') {
                "it does not start with /"
            } else if taken.contains(&path.as_str()) || self.explains && explain::is_its_path(path) {
                "it is taken"
            } else if self.listen.is_none() {
                NO_ADDRESS
            } else {
                taken.push(path);
                continue;
            };
            return Err(Error::Route { path: path.clone(), problem });
        }
        Ok(())
    }
}

impl ReadinessCheck {
    pub(super) fn obstacle(&self) -> Option<String> {
        (self.check)().err().map(|cause| format!("check {}: {cause}", self.name))
    }
}

impl Route {
    pub(super) fn matches(&self, path: &str) -> bool {
        path == self.path || self.path.ends_with('/') && path.starts_with(&self.path)
    }

    /// `runtime` is the program's. On the probes' thread, a handler that blocks would fail the liveness probe.
    pub(super) async fn answer(&self, request: Request<Incoming>, runtime: &Handle) -> Response<Bytes> {
        let (head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return text(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body exceeds {MAX_BODY_BYTES} bytes\n"),
                );
            }
            Err(error) => return text(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}\n")),
        };
        let handler = Arc::clone(&self.handler);
        let response = runtime.spawn(async move { handler(Request::from_parts(head, body)).await });
        AbortOnDropHandle::new(response).await.unwrap_or_else(|error| {
            tracing::error!(path = self.path, %error, "a route's handler failed");
            text(StatusCode::INTERNAL_SERVER_ERROR, "the handler panicked\n")
        })
    }
}
