//! Configuration, credentials and the transport.

mod connections;
mod credentials;
mod derived;
mod environment;
mod errors;
mod exec;
mod kubeconfig;
mod oidc;
mod proxies;
mod retries;
#[cfg(feature = "ws")]
mod sessions;
mod stacks;
mod tls;

mod certificates;
mod proxy_server;
mod tls_server;

use std::{convert::Infallible, future::Future, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use kube_client::{
    Client, Config,
    client::{Body, ConfigExt},
    config::Kubeconfig,
};
use kube_testkit::ControlPlane;
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceExt};

type Outcome<T = ()> = Result<T, BoxError>;

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// The text of a kubeconfig with one cluster and one user.
fn kubeconfig_text(cluster: Value, user: Value) -> String {
    let kubeconfig = json!({
        "current-context": "main",
        "contexts": [{ "name": "main", "context": { "cluster": "lab", "user": "ada" } }],
        "clusters": [{ "name": "lab", "cluster": cluster }],
        "users": [{ "name": "ada", "user": user }],
    });
    kubeconfig.to_string()
}

fn config(cluster: Value, user: Value) -> Outcome<Config> {
    Ok(Kubeconfig::from_yaml(&kubeconfig_text(cluster, user))?.try_into()?)
}

fn cluster_entry(url: &str, ca_pem: &str) -> Value {
    json!({ "server": url, "certificate-authority-data": base64(ca_pem) })
}

fn config_as(cluster: &ControlPlane, user: Value) -> Outcome<Config> {
    config(cluster_entry(cluster.url(), cluster.ca_pem()), user)
}

/// Fails a test that would otherwise hang.
async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("no outcome within 60 s")
}

async fn open(client: &Client, path: &str) -> kube_client::Result<Response<Body>> {
    soon(client.send(Request::get(path).body(Body::empty()).expect("a valid path"))).await
}

async fn get(client: &Client, path: &str) -> kube_client::Result<StatusCode> {
    let (head, body) = open(client, path).await?.into_parts();
    soon(body.collect_bytes()).await?;
    Ok(head.status)
}

async fn post(client: &Client, path: &str, body: Value) -> kube_client::Result<(StatusCode, Value)> {
    let request = Request::post(path).header("content-type", "application/json");
    let request = request.body(body.to_string().into_bytes().into()).expect("a valid path");
    let (head, body) = soon(client.send(request)).await?.into_parts();
    Ok((head.status, serde_json::from_slice(&soon(body.collect_bytes()).await?).unwrap_or_default()))
}

fn config_maps(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

async fn watch(client: &Client, namespace: &str) -> Outcome<Body> {
    let response = open(
        client,
        &format!(
            "{}?watch=true&resourceVersion=0&fieldSelector=metadata.name!=kube-root-ca.crt",
            config_maps(namespace)
        ),
    )
    .await?;
    assert_eq!(response.status(), 200);
    Ok(response.into_body())
}

/// Reads a watch until `text` has come.
async fn read_until(body: &mut Body, text: &str) -> Outcome {
    let mut seen = Vec::new();
    loop {
        seen.extend(soon(body.frame()).await.ok_or("the watch ended")??.into_data().unwrap_or_default());
        if memchr::memmem::find(&seen, text.as_bytes()).is_some() {
            return Ok(());
        }
        seen.drain(..seen.len().saturating_sub(text.len()));
    }
}

/// Who the server takes the client for.
async fn user_info(client: &Client) -> Outcome<Value> {
    let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
    match post(client, "/apis/authentication.k8s.io/v1/selfsubjectreviews", review).await? {
        (StatusCode::CREATED, review) => Ok(review["status"]["userInfo"].clone()),
        (status, _) => Err(status.to_string().into()),
    }
}

async fn username(client: &Client) -> Outcome<String> {
    Ok(user_info(client).await?["username"].as_str().ok_or("no user name")?.into())
}

/// The `Authorization` header that a layer adds. Nothing is sent anywhere.
async fn authorization_from(layer: &kube_client::client::middleware::AuthLayer) -> Outcome<Option<String>> {
    let echo =
        tower::service_fn(|request: Request<()>| async move { Ok::<_, Infallible>(Response::new(request)) });
    let request = layer.layer(echo).oneshot(Request::new(())).await?.into_body();
    Ok(request.headers().get("authorization").map(|value| value.to_str().map(str::to_owned)).transpose()?)
}

async fn authorization(config: &Config) -> Outcome<Option<String>> {
    let Some(layer) = config.auth_layer()? else { return Ok(None) };
    authorization_from(&layer).await
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}
