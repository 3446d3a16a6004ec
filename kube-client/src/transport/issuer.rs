//! The way to an OIDC issuer. It has the environment's proxy, and nothing of the cluster's settings.

use std::{sync::Arc, time::Duration};

use http::{Uri, uri::PathAndQuery};
use tower::BoxError;

use super::Pipeline;
use crate::{Config, config::Environment, dispatch::Dispatch, url};

const TIMEOUT: Duration = Duration::from_secs(30);

/// It is a [`ConnectToIssuer`](crate::auth::ConnectToIssuer).
pub(crate) fn connect(url: &Uri, roots: Option<Vec<Vec<u8>>>) -> Result<Arc<dyn Dispatch>, BoxError> {
    let mut origin = url::without_secrets(url).into_parts();
    origin.path_and_query = Some(PathAndQuery::from_static("/"));
    let mut config = Config::new(Uri::from_parts(origin)?);
    config.call_timeout = Some(TIMEOUT);
    config.default_retry = false;
    Environment::current().apply_to(&mut config)?;
    config.root_cert = roots;
    Ok(Arc::new(Pipeline::new(&config)?))
}
