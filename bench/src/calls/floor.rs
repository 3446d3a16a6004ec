//! A get from a bare HTTP/2 client, which reads the answer and decodes nothing. No library on hyper can do with less.

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use http::{Request, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use k8s_openapi::api::core::v1::Pod;
use kube_bench::{job::Job, meter::time};
use kube_client::{Api, Config, ResourceExt, api::ListParams, client::ConfigExt};
use secrecy::ExposeSecret;

#[tokio::main]
async fn main() -> Result<()> {
    let Job::Time { operation, size, .. } = Job::parse() else { bail!("this worker only makes calls") };
    let config = Config::infer().await?;
    let mut first =
        Api::<Pod>::all(config.clone().try_into()?).list_metadata(&ListParams::default().limit(1)).await?;
    let pod = first.items.pop().context("the server has no pod")?;
    let (server, namespace) = (&config.cluster_url, pod.namespace().unwrap_or_default());
    let token = config.auth_info.token.as_ref().context("the kubeconfig has no token")?;
    let request = Request::get(format!("{server}api/v1/namespaces/{namespace}/pods/{}", pod.name_any()))
        .header(header::AUTHORIZATION, format!("Bearer {}", token.expose_secret()))
        .header(header::ACCEPT, "application/vnd.kubernetes.protobuf")
        .body(Empty::<&[u8]>::new())?;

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
