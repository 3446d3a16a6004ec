//! What the manager answers.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Response, StatusCode, header};
use kube_runtime::{controller::Monitor, leader::LeaderStatus};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// A manager whose task has not run for this long is deadlocked, not busy. It would keep its lease for ever, so the
/// kubelet has to restart it.
const DEADLOCKED: Duration = Duration::from_secs(5 * 60);
const BEAT: Duration = Duration::from_secs(5);

/// When the task that drives the controllers last ran.
#[derive(Clone)]
pub(super) struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(super) async fn beat(&self) -> Infallible {
        loop {
            *self.0.lock() = Instant::now();
            tokio::time::sleep(BEAT).await;
        }
    }

    fn liveness(&self, now: Instant) -> Response<String> {
        let silence = now.saturating_duration_since(*self.0.lock());
        if silence < DEADLOCKED {
            return text(StatusCode::OK, "ok\n");
        }
        text(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the controllers' task has not run for {} s\n", silence.as_secs()),
        )
    }
}

/// Lets one request at a time render a page.
type Turn = Arc<tokio::sync::Mutex<()>>;

pub(super) struct Routes {
    pub(super) controllers: Vec<(String, Monitor)>,
    pub(super) leader: Option<LeaderStatus>,
    pub(super) draining: CancellationToken,
    pub(super) heartbeat: Heartbeat,
    pub(super) readiness_turn: Turn,
    #[cfg(feature = "prometheus")]
    pub(super) metrics_turn: Turn,
    #[cfg(feature = "prometheus")]
    pub(super) registry: prometheus::Registry,
}

impl Routes {
    pub(super) async fn answer(self: Arc<Self>, method: &Method, path: &str) -> Response<String> {
        if method != Method::GET && method != Method::HEAD {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        match path {
            "/healthz" => self.heartbeat.liveness(Instant::now()),
            "/readyz" => self.render_aside(|routes| &routes.readiness_turn, Self::readiness).await,
            #[cfg(feature = "prometheus")]
            "/metrics" => self.render_aside(|routes| &routes.metrics_turn, Self::metrics).await,
            #[cfg(not(feature = "prometheus"))]
            "/metrics" => text(StatusCode::NOT_FOUND, "metrics need k8s-controller's feature `prometheus`\n"),
            _ => text(StatusCode::NOT_FOUND, "the routes are /healthz, /readyz and /metrics\n"),
        }
    }

    /// These pages read the caches' locks and run the program's collectors, for which `/healthz` must not wait.
    async fn render_aside(
        self: Arc<Self>,
        turn: fn(&Self) -> &Turn,
        render: fn(&Self) -> Response<String>,
    ) -> Response<String> {
        // Taken before a thread is, so that requests which give up leave nothing queued behind a page that hangs.
        let turn = Arc::clone(turn(&self)).lock_owned().await;
        let page = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            render(&self)
        });
        page.await
            .unwrap_or_else(|_| text(StatusCode::INTERNAL_SERVER_ERROR, "rendering the page panicked\n"))
    }

    fn readiness(&self) -> Response<String> {
        match &*self.obstacles() {
            [] => text(StatusCode::OK, "ok\n"),
            obstacles => text(StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_that_has_not_run_for_minutes_fails_liveness() {
        let heartbeat = Heartbeat::new();
        let after = |silence| heartbeat.liveness(Instant::now() + silence).status().as_u16();
        assert_eq!([after(DEADLOCKED / 2), after(DEADLOCKED)], [200, 503]);
    }
}
