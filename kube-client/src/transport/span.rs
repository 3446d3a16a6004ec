//! The span of one attempt at a request, with the fields of OpenTelemetry's conventions for HTTP clients.
//!
//! It never holds the query. That of an exec has the command's arguments, and that of a proxied request may have anything.

use http::{Request, Response};
use tracing::{Span, field::Empty};

use crate::{Error, Result, body::Body, error::ConnectError, target::Target};

/// `resends` counts the earlier attempts.
pub(super) fn start(request: &Request<Body>, resends: u32) -> Span {
    let (method, uri) = (request.method().as_str(), request.uri());
    let port = || uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
    let origin =
        || format!("{}://{}:{}", uri.scheme_str().unwrap_or("https"), uri.host().unwrap_or_default(), port());
    tracing::info_span!(
        target: "kube_client::request",
        "request",
        otel.name = name(method, uri.path()),
        otel.kind = "client",
        http.request.method = method,
        url.full = origin() + uri.path(),
        server.address = uri.host(),
        server.port = i64::from(port()),
        http.request.resend_count = (resends > 0).then_some(i64::from(resends)),
        http.response.status_code = Empty,
        error.type = Empty,
        otel.status_code = Empty,
    )
}

pub(super) fn record_outcome(span: &Span, outcome: &Result<Response<Body>>) {
    let status = outcome.as_ref().map(Response::status);
    let error_type = match &status {
        Ok(status) => {
            span.record("http.response.status_code", i64::from(status.as_u16()));
            (status.is_client_error() || status.is_server_error()).then(|| status.as_str())
        }
        Err(Error::Service(cause)) if cause.is::<ConnectError>() => Some("connect"),
        Err(error) if error.is_timeout() => Some("timeout"),
        Err(_) => Some("_OTHER"),
    };
    if let Some(error_type) = error_type {
        span.record("error.type", error_type).record("otel.status_code", "ERROR");
    }
}

/// Such as `PATCH deployments/status`. Tracing systems group by it, so it names no object.
fn name(method: &str, path: &str) -> String {
    // The server's address may have a path of its own.
    let start = ["/api/", "/apis/"].into_iter().filter_map(|root| path.find(root)).min();
    match start.and_then(|start| Target::of_path(&path[start..])) {
        Some(Target { plural, subresource: Some(subresource), .. }) => {
            format!("{method} {plural}/{subresource}")
        }
        Some(Target { plural, .. }) => format!("{method} {plural}"),
        None => method.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spans_name_holds_the_resource_and_no_object() {
        for (path, expected) in [
            ("/api/v1/namespaces/shop/pods/web", "GET pods"),
            ("/k8s/c-1/apis/apps/v1/namespaces/api/deployments/web/scale", "GET deployments/scale"),
            ("/version", "GET"),
        ] {
            assert_eq!(name("GET", path), expected);
        }
    }
}
