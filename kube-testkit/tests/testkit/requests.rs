//! Plain requests, so that these tests depend on as little of the client as they can.

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use kube_client::{Client, client::Body};
use serde_json::{Value, json};

pub(crate) type TestResult<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) fn config_maps(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

async fn send(
    client: &Client,
    method: Method,
    path: &str,
    body: Vec<u8>,
) -> TestResult<http::Response<Body>> {
    let request = http::Request::builder().method(method).uri(path).header("accept", "application/json");
    Ok(client.send(request.header("content-type", "application/json").body(Body::from(body))?).await?)
}

async fn read(response: http::Response<Body>) -> TestResult<(StatusCode, Value)> {
    Ok((response.status(), serde_json::from_slice(&response.into_body().collect_bytes().await?)?))
}

pub(crate) async fn get(client: &Client, path: &str) -> TestResult<(StatusCode, Value)> {
    read(send(client, Method::GET, path, Vec::new()).await?).await
}

pub(crate) async fn post(client: &Client, path: &str, object: Value) -> TestResult<(StatusCode, Value)> {
    read(send(client, Method::POST, path, object.to_string().into()).await?).await
}

pub(crate) async fn create_named(client: &Client, path: &str, name: &str) -> TestResult<StatusCode> {
    Ok(post(client, path, json!({ "metadata": { "name": name } })).await?.0)
}

pub(crate) async fn whoami(client: &Client) -> TestResult<Value> {
    let (_, review) = post(client, "/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await?;
    Ok(review["status"]["userInfo"].clone())
}

pub(crate) struct Watch {
    body: Body,
    buffer: Vec<u8>,
}

impl Watch {
    pub(crate) async fn open(client: &Client, path: &str, query: &str) -> TestResult<Self> {
        let response = send(client, Method::GET, &format!("{path}?watch=true&{query}"), Vec::new()).await?;
        if !response.status().is_success() {
            return Err(response.status().to_string().into());
        }
        Ok(Self { body: response.into_body(), buffer: Vec::new() })
    }

    pub(crate) async fn next(&mut self) -> TestResult<Value> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                return Ok(serde_json::from_slice(self.buffer.drain(..=end).as_slice())?);
            }
            let frame = self.body.frame().await.ok_or("the watch ended")??;
            self.buffer.extend(frame.into_data().unwrap_or_default());
        }
    }
}
