//! The tower layers that [`ConfigExt`](crate::client::ConfigExt) makes.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use tower::{BoxError, Layer, Service};

use crate::{
    Config, Error,
    auth::{self, AuthError, Authenticator},
    url,
};

/// Sends requests to one server, under the path prefix of its URL. Any host that a request names is replaced.
#[derive(Clone, Debug)]
pub struct BaseUriLayer(Uri);

impl BaseUriLayer {
    /// A layer for the server at `base_uri`.
    pub fn new(base_uri: Uri) -> Self {
        Self(url::without_secrets(&base_uri))
    }

    /// Fails only if the URI grows too long.
    pub(crate) fn apply<B>(&self, request: &mut Request<B>) -> Result<(), http::Error> {
        let path = request.uri().path_and_query().map_or("", |path| path.as_str());
        let path = path.strip_prefix('/').unwrap_or(path);
        let prefix = self.0.path().trim_end_matches('/');
        let mut parts = self.0.clone().into_parts();
        parts.path_and_query = Some(format!("{prefix}/{path}").try_into()?);
        *request.uri_mut() = Uri::from_parts(parts)?;
        Ok(())
    }
}

impl<S> Layer<S> for BaseUriLayer {
    type Service = BaseUri<S>;

    fn layer(&self, inner: S) -> BaseUri<S> {
        BaseUri { layer: self.clone(), inner }
    }
}

/// The service of a [`BaseUriLayer`].
#[derive(Clone, Debug)]
pub struct BaseUri<S> {
    layer: BaseUriLayer,
    inner: S,
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for BaseUri<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        // This layer cannot return an error of its own. It removes the host, so that the inner service refuses the request.
        if self.layer.apply(&mut request).is_err() {
            *request.uri_mut() = Uri::default();
        }
        self.inner.call(request)
    }
}

/// Adds headers to the requests that lack them.
#[derive(Clone)]
pub struct ExtraHeadersLayer(pub(crate) Arc<HeaderMap>);

impl ExtraHeadersLayer {
    /// The impersonation headers and [`Config::headers`].
    pub(crate) fn for_config(config: &Config) -> Result<Self, AuthError> {
        let mut headers = auth::impersonation(&config.auth_info)?;
        headers.extend(config.headers.iter().cloned());
        Ok(Self(headers.into()))
    }

    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        for name in self.0.keys() {
            if !headers.contains_key(name) {
                for value in self.0.get_all(name) {
                    headers.append(name, value.clone());
                }
            }
        }
    }
}

impl fmt::Debug for ExtraHeadersLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl<S> Layer<S> for ExtraHeadersLayer {
    type Service = ExtraHeaders<S>;

    fn layer(&self, inner: S) -> ExtraHeaders<S> {
        ExtraHeaders { layer: self.clone(), inner }
    }
}

/// The service of an [`ExtraHeadersLayer`].
#[derive(Clone, Debug)]
pub struct ExtraHeaders<S> {
    layer: ExtraHeadersLayer,
    inner: S,
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for ExtraHeaders<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> S::Future {
        self.layer.apply(request.headers_mut());
        self.inner.call(request)
    }
}

/// Adds a user's credentials and impersonation headers, and keeps the credentials fresh.
///
/// After a 401 the next request gets renewed credentials. The rejected one is not repeated.
#[derive(Clone, Debug)]
pub struct AuthLayer {
    pub(crate) authenticator: Option<Arc<Authenticator>>,
    pub(crate) impersonation: ExtraHeadersLayer,
}

impl<S> Layer<S> for AuthLayer {
    type Service = Auth<S>;

    fn layer(&self, inner: S) -> Auth<S> {
        Auth { layer: self.clone(), inner }
    }
}

/// The service of an [`AuthLayer`].
#[derive(Clone, Debug)]
pub struct Auth<S> {
    layer: AuthLayer,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for Auth<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Send + 'static,
{
    type Response = Response<R>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<R>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        self.layer.impersonation.apply(request.headers_mut());
        // `poll_ready` prepared this very service, so it goes into the future and a fresh clone stays behind.
        let unready = self.clone();
        let Self { layer, mut inner } = std::mem::replace(self, unready);
        Box::pin(async move {
            let Some(authenticator) = layer.authenticator else {
                return inner.call(request).await.map_err(Into::into);
            };
            let used = authenticator.current().await.map_err(Error::Auth)?;
            used.authorize(request.headers_mut());
            let response = inner.call(request).await.map_err(Into::into)?;
            if response.status() == StatusCode::UNAUTHORIZED {
                authenticator.reject(&used);
            }
            Ok(response)
        })
    }
}
