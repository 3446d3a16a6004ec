//! Calls from a bare HTTP/2 client, which encodes and decodes nothing. No library on hyper's own tasks can do with less.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use clap::Parser;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use k8s_openapi::api::core::v1::Pod;
use kube_bench::{
    job::{FLEET_NAMESPACE, Job},
    meter::time,
    operation::Operation,
};
use kube_client::{Api, Config, ResourceExt, api::ListParams, client::ConfigExt};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<()> {
    let Job::Time { operation, size, .. } = Job::parse() else { bail!("this worker only makes calls") };
    let config = Config::infer().await?;
    let mut first = Api::<Pod>::all(config.clone().try_into()?).list(&ListParams::default().limit(1)).await?;
    let pod = first.items.pop().context("the server has no pod")?;
    let token = config.auth_info.token.as_ref().context("the kubeconfig has no token")?;
    let (method, path, media_type, body) = call(operation, &pod);
    let request = Request::builder()
        .method(method)
        .uri(format!("{}{path}", config.cluster_url))
        .header(header::AUTHORIZATION, format!("Bearer {}", token.expose_secret()))
        .header(header::ACCEPT, "application/vnd.kubernetes.protobuf")
        .header(header::CONTENT_TYPE, media_type)
        .body(Full::new(Bytes::from(body.map(|body| body.to_string()).unwrap_or_default())))?;

    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols.clear();
    let https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2();
    let mut tcp = hyper_util::client::legacy::connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build(https.wrap_connector(tcp));
    time(operation, size, client, move |client| {
        let response = client.request(request.clone());
        async move {
            let response = response.await?;
            ensure!(response.status().is_success(), "the server answered {}", response.status());
            response.into_body().collect().await?;
            Ok(())
        }
    })
    .await
}

/// The method, the path, the media type and the body.
fn call(operation: Operation, pod: &Pod) -> (Method, String, &'static str, Option<Value>) {
    let (pods, json) =
        (format!("api/v1/namespaces/{}/pods", pod.namespace().unwrap_or_default()), "application/json");
    let metadata = json!({ "name": "draft", "labels": pod.labels() });
    let draft = Some(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod.spec }));
    match operation {
        Operation::Create => (Method::POST, format!("{pods}?dryRun=All"), json, draft),
        Operation::Apply => (
            Method::PATCH,
            format!("{pods}/draft?dryRun=All&fieldManager=bench"),
            "application/apply-patch+yaml",
            draft,
        ),
        Operation::Event => {
            let event = json!({
                "metadata": { "generateName": "object-" },
                "eventTime": "2020-01-01T00:00:00.000000Z",
                "regarding": { "kind": "ConfigMap", "namespace": FLEET_NAMESPACE, "name": "object" },
                "type": "Normal",
                "reason": "Measured",
                "action": "Measure",
                "note": "a note",
                "reportingController": "bench",
                "reportingInstance": "bench",
            });
            (
                Method::POST,
                format!("apis/events.k8s.io/v1/namespaces/{FLEET_NAMESPACE}/events"),
                json,
                Some(event),
            )
        }
        _ => (Method::GET, format!("{pods}/{}", pod.name_any()), json, None),
    }
}
