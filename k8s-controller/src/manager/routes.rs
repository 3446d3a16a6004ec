//! What the manager answers.

use http::{HeaderValue, Method, Response, StatusCode, header};
use kube_runtime::{controller::Monitor, leader::LeaderStatus};
use tokio_util::sync::CancellationToken;

pub(super) struct Routes {
    pub(super) controllers: Vec<(String, Monitor)>,
    pub(super) leader: Option<LeaderStatus>,
    pub(super) draining: CancellationToken,
    #[cfg(feature = "prometheus")]
    pub(super) registry: prometheus::Registry,
}

impl Routes {
    pub(super) fn answer(&self, method: &Method, path: &str) -> Response<String> {
        if method != Method::GET && method != Method::HEAD {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        match path {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" => match &*self.obstacles() {
                [] => text(StatusCode::OK, "ok\n"),
                obstacles => text(StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
            },
            #[cfg(feature = "prometheus")]
            "/metrics" => self.metrics(),
            #[cfg(not(feature = "prometheus"))]
            "/metrics" => text(StatusCode::NOT_FOUND, "metrics need k8s-controller's feature `prometheus`\n"),
            _ => text(StatusCode::NOT_FOUND, "the routes are /healthz, /readyz and /metrics\n"),
        }
    }

    fn obstacles(&self) -> Vec<String> {
        if self.draining.is_cancelled() {
            return vec!["shutting down".to_owned()];
        }
        let controllers = self.controllers.iter().filter_map(|(name, monitor)| {
            monitor.check_ready().err().map(|cause| format!("controller {name}: {cause}"))
        });
        let lease = self.leader.iter().filter_map(|leader| {
            leader.last_error().map(|cause| format!("lease {}: {cause}", leader.lease_name()))
        });
        controllers.chain(lease).collect()
    }

    #[cfg(feature = "prometheus")]
    fn metrics(&self) -> Response<String> {
        match prometheus::TextEncoder::new().encode_to_string(&self.registry.gather()) {
            Ok(page) => typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page),
            Err(error) => {
                text(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot encode the metrics: {error}\n"))
            }
        }
    }
}

fn text(status: StatusCode, body: impl Into<String>) -> Response<String> {
    typed(status, "text/plain; charset=utf-8", body.into())
}

fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
