//! What the manager answers.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use kube_runtime::controller::Monitor;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    coordination::Coordination,
    own_routes::{ReadinessCheck, Route},
};
use crate::{
    explain::{self, Explainer},
    response::text,
};

pub(super) const BUILT_IN: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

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

    fn liveness(&self, now: Instant) -> Response<Bytes> {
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

/// Says why the webhook server cannot answer, if it cannot.
pub(super) type WebhookReadiness = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub(super) struct Routes {
    pub(super) own: Vec<Route>,
    pub(super) explainer: Option<Explainer>,
    /// The program's runtime, on which its own routes run.
    pub(super) runtime: Handle,
    pub(super) checks: Vec<ReadinessCheck>,
    pub(super) webhooks: Option<WebhookReadiness>,
    pub(super) controllers: Vec<(String, Monitor)>,
    pub(super) coordination: Option<Coordination>,
    pub(super) draining: CancellationToken,
    pub(super) heartbeat: Heartbeat,
    pub(super) readiness_turn: Turn,
    #[cfg(feature = "prometheus")]
    pub(super) metrics_turn: Turn,
    #[cfg(feature = "prometheus")]
    pub(super) registry: prometheus::Registry,
}

impl Routes {
    pub(super) async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Bytes> {
        let (method, path) = (request.method(), request.uri().path());
        let explainer = self.explainer.as_ref().filter(|_| explain::is_its_path(path));
        let is_built_in = BUILT_IN.contains(&path) || explainer.is_some();
        let own = self.own.iter().filter(|route| route.matches(path) && !is_built_in);
        if let Some(route) = own.max_by_key(|route| route.path.len()) {
            return route.answer(request, &self.runtime).await;
        }
        if method != Method::GET && method != Method::HEAD {
            let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        if let Some(explainer) = explainer {
            return explainer.answer(request.uri(), request.headers()).await;
        }
        match path {
            _ if explain::is_its_path(path) => {
                text(StatusCode::NOT_FOUND, "this page needs `Manager::explain`\n")
            }
            "/healthz" => self.heartbeat.liveness(Instant::now()),
            "/readyz" => self.render_aside(|routes| &routes.readiness_turn, Self::readiness).await,
            #[cfg(feature = "prometheus")]
            "/metrics" => self.render_aside(|routes| &routes.metrics_turn, Self::metrics).await,
            #[cfg(not(feature = "prometheus"))]
            "/metrics" => text(StatusCode::NOT_FOUND, "metrics need k8s-controller's feature `prometheus`\n"),
            _ => {
                let own: String = self.own.iter().map(|route| format!("{}, ", route.path)).collect();
                let explained = if self.explainer.is_some() { "/debug/objects, " } else { "" };
                text(
                    StatusCode::NOT_FOUND,
                    format!("the routes are {own}{explained}/healthz, /readyz and /metrics\n"),
                )
            }
        }
    }

    /// These pages read the caches' locks and run the program's collectors, for which `/healthz` must not wait.
    async fn render_aside(
        self: Arc<Self>,
        turn: fn(&Self) -> &Turn,
        render: fn(&Self) -> Response<Bytes>,
    ) -> Response<Bytes> {
        // Taken before a thread is, so that requests which give up leave nothing queued behind a page that hangs.
        let turn = Arc::clone(turn(&self)).lock_owned().await;
        let page = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            render(&self)
        });
        page.await
            .unwrap_or_else(|_| text(StatusCode::INTERNAL_SERVER_ERROR, "rendering the page panicked\n"))
    }

    fn readiness(&self) -> Response<Bytes> {
        if self.draining.is_cancelled() {
            return text(StatusCode::SERVICE_UNAVAILABLE, "shutting down\n");
        }
        let (mut obstacles, mut remarks) = (Vec::new(), Vec::new());
        match &self.webhooks {
            None => obstacles.extend(self.obstacles_to_reconciling()),
            Some(check) => {
                obstacles.extend(check().err().map(|cause| format!("webhooks: {cause}")));
                remarks.extend(self.obstacles_to_reconciling().iter().map(|it| format!("not counted: {it}")));
            }
        }
        obstacles.extend(self.checks.iter().filter_map(ReadinessCheck::obstacle));
        remarks.extend(self.coordination.as_ref().and_then(Coordination::remark));
        let (status, verdict) = if obstacles.is_empty() {
            (StatusCode::OK, vec!["ok".to_owned()])
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, obstacles)
        };
        text(status, [verdict, remarks].concat().join("\n") + "\n")
    }

    fn obstacles_to_reconciling(&self) -> Vec<String> {
        let controllers = self.controllers.iter().filter_map(|(name, monitor)| {
            monitor.check_ready().err().map(|cause| format!("controller {name}: {cause}"))
        });
        controllers.chain(self.coordination.as_ref().and_then(Coordination::obstacle)).collect()
    }

    #[cfg(feature = "prometheus")]
    fn metrics(&self) -> Response<Bytes> {
        match prometheus::TextEncoder::new().encode_to_string(&self.registry.gather()) {
            Ok(page) => crate::response::typed(
                StatusCode::OK,
                "text/plain; version=0.0.4; charset=utf-8",
                page.into(),
            ),
            Err(error) => {
                text(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot encode the metrics: {error}\n"))
            }
        }
    }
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
