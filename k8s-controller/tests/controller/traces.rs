//! Passes, steps and requests, as tracing-opentelemetry exports them.

use std::sync::Arc;

use k8s_controller::{Context, Controller, Outcome, Pass};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, ResourceExt};
use kube_runtime::controller::Action;
use kube_testkit::{Fault, FaultProxy, Match, eventually};
use opentelemetry::{
    Value,
    trace::{SpanKind, Status, TracerProvider},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use parking_lot::Mutex;
use tracing::Instrument;
use tracing_subscriber::{filter::LevelFilter, layer::SubscriberExt};

use crate::scene::{Scene, own_maps, spawn};

#[derive(Clone, Debug, Default)]
struct Collector(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(batch);
        Ok(())
    }
}

impl Collector {
    /// It collects the spans of this thread, which runs all tasks of a test.
    fn start() -> (Self, tracing::subscriber::DefaultGuard) {
        let collector = Self::default();
        let tracer =
            SdkTracerProvider::builder().with_simple_exporter(collector.clone()).build().tracer("test");
        let layer = tracing_opentelemetry::layer().with_tracer(tracer);
        let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(layer);
        (collector, tracing::subscriber::set_default(subscriber))
    }

    fn children(&self, parent: &SpanData) -> Vec<SpanData> {
        let all = self.0.lock();
        all.iter().filter(|span| span.parent_span_id == parent.span_context.span_id()).cloned().collect()
    }

    /// The span of an object's first run, and that of its pass.
    async fn first_run(&self, object: &'static str) -> (SpanData, SpanData) {
        let is_its = |span: &&SpanData| span.name == "object" && field(span, "name") == Some(object.into());
        let run = eventually("a run's span", || async { self.0.lock().iter().find(is_its).cloned() }).await;
        let pass = self.children(&run).remove(0);
        (run, pass)
    }
}

fn field(span: &SpanData, key: &str) -> Option<Value> {
    span.attributes.iter().rfind(|field| field.key.as_str() == key).map(|field| field.value.clone())
}

fn is_error(span: &SpanData) -> bool {
    matches!(span.status, Status::Error { .. })
}

/// Reads the ConfigMap that the annotation `apply` names, within a step.
struct Reader;

#[async_trait::async_trait]
impl Context for Reader {
    type Resource = ConfigMap;
    type Error = kube_client::Error;

    async fn apply(
        &self,
        client: Client,
        map: &ConfigMap,
        pass: &mut Pass,
    ) -> kube_client::Result<Option<Action>> {
        let maps = Api::<ConfigMap>::namespaced(client, &map.namespace().unwrap());
        let step = pass.step("read");
        maps.get(&map.annotations()["apply"]).instrument(step.span()).await?;
        step.finish(Outcome::Completed);
        Ok(None)
    }
}

#[tokio::test]
async fn a_pass_is_a_trace_of_its_steps_and_requests_and_a_failed_one_has_the_error_status() {
    let (scene, (spans, _subscriber)) = (Scene::new().await, Collector::start());
    scene.put("cake", "cake", "").await;
    scene.put("pie", "absent", "").await;
    let _controller =
        spawn(Controller::namespaced(scene.client.clone(), Reader, &scene.namespace, own_maps()).run());

    let (run, pass) = spans.first_run("cake").await;
    let step = spans.children(&pass).remove(0);
    let request = spans.children(&step).remove(0);
    assert_eq!([&pass.name, &step.name, &request.name], ["reconcile", "read", "GET configmaps"]);
    assert!([&run, &pass, &step, &request].iter().all(|span| span.status == Status::Unset));
    assert!(step.start_time <= request.start_time && request.start_time < request.end_time);
    assert_eq!(field(&pass, "outcome"), Some("completed".into()));
    assert_eq!(field(&step, "k8s.namespace.name"), Some(scene.namespace.clone().into()));
    assert_eq!(request.span_kind, SpanKind::Client);
    let server: http::Uri = scene.cluster.url().parse().unwrap();
    for (key, value) in [
        ("http.request.method", Value::from("GET")),
        ("http.response.status_code", 200.into()),
        (
            "url.full",
            format!("{}/api/v1/namespaces/{}/configmaps/cake", scene.cluster.url(), scene.namespace).into(),
        ),
        ("server.address", server.host().unwrap().to_owned().into()),
        ("server.port", i64::from(server.port_u16().unwrap()).into()),
    ] {
        assert_eq!(field(&request, key), Some(value), "{key}");
    }

    let (run, pass) = spans.first_run("pie").await;
    let step = spans.children(&pass).remove(0);
    let request = spans.children(&step).remove(0);
    assert!([&run, &pass, &request].into_iter().all(is_error));
    assert_eq!(field(&step, "outcome"), Some("abandoned".into()));
    assert!(
        matches!(&pass.status, Status::Error { description } if description.contains("not found")),
        "{pass:?}"
    );
    assert_eq!(field(&request, "error.type"), Some("404".into()));
}

#[tokio::test]
async fn each_attempt_at_a_request_is_a_span_and_none_holds_the_query_or_the_token() {
    let scene = Scene::new().await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    let user = scene
        .cluster
        .user_in(&scene.namespace, [kube_testkit::allow("", &["configmaps"], &["list"])])
        .await
        .unwrap();
    let maps = Api::<ConfigMap>::namespaced(proxy.client_for(&user).await.unwrap(), &scene.namespace);
    let (spans, _subscriber) = Collector::start();
    proxy.inject(Match::any().times(1), Fault::status_with_retry_after(503, 1));
    maps.list(&kube_client::api::ListParams::default().labels("s3cret")).await.unwrap();

    let spans = spans.0.lock().clone();
    let attempt = |span| (field(span, "http.request.resend_count"), field(span, "error.type"));
    assert_eq!(
        spans.iter().map(attempt).collect::<Vec<_>>(),
        [(None, Some("503".into())), (Some(1.into()), None)]
    );
    let exported = format!("{spans:?}");
    assert!(!exported.contains("s3cret") && !exported.contains(user.token()));
}
