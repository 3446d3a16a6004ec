//! Clients made by hand: a tower stack, an added layer, a mock, and raw requests.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::core::v1::ConfigMap;
use tower::{BoxError, ServiceBuilder, buffer::BufferLayer, retry::RetryLayer, util::MapRequestLayer};

use super::{config, config_map, kube, value};
use kube::{
    Api, Client, Config, Resource,
    api::{GetParams, PostParams},
    client::{Body, ClientBuilder, ConfigExt, retry::RetryPolicy},
    core::Request,
};

#[tokio::test]
async fn builds_its_own_stack() -> Result<()> {
    let config: Config = config().await?;
    assert_eq!(config.cluster_url.scheme_str(), Some("https"));
    let https = config.rustls_https_connector()?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(BufferLayer::new(16))
        .layer(RetryLayer::new(RetryPolicy::default()))
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https));
    let client = Client::new(service, config.default_namespace);
    assert_eq!(client.apiserver_version().await?.major, "1");

    let request = Request::new(ConfigMap::url_path(&(), Some(client.default_namespace())));
    let body = serde_json::to_vec(&config_map("a", "raw"))?;
    client.request::<ConfigMap>(request.create(&PostParams::default(), body)?).await?;
    assert_eq!(value(&client.request(request.get("a", &GetParams::default())?).await?), "raw");

    let response = client.send(http::Request::get("/livez").body(Body::empty())?).await?;
    assert_eq!(response.status(), http::StatusCode::OK);
    assert_eq!(response.into_body().collect_bytes().await?, "ok");
    Ok(())
}

#[tokio::test]
async fn adds_a_layer_to_the_usual_stack() -> Result<()> {
    let mut config = config().await?;
    config.connect_timeout = Some(Duration::from_secs(50));
    config.read_timeout = Some(Duration::from_secs(50));
    config.auth_info.impersonate = Some("nobody".into());
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let count = MapRequestLayer::new(move |request: http::Request<Body>| {
        counter.fetch_add(1, Ordering::Relaxed);
        request
    });
    let client = ClientBuilder::try_from(config)?.with_layer(&count).build();
    let refused = Api::<ConfigMap>::default_namespaced(client).get("a").await;
    assert!(matches!(refused, Err(kube::Error::Api(status)) if status.is_forbidden()));
    assert_eq!(sent.load(Ordering::Relaxed), 1);
    Ok(())
}

#[tokio::test]
async fn mocks_the_server() -> Result<()> {
    let server = tower::service_fn(|request: http::Request<Body>| async move {
        assert_eq!(request.method(), http::Method::POST);
        assert_eq!(request.uri().path(), "/api/v1/namespaces/mock/configmaps");
        let sent = request.into_body().collect_bytes().await.unwrap();
        Ok::<_, Infallible>(http::Response::new(Body::from(sent.to_vec())))
    });
    let maps: Api<ConfigMap> = Api::default_namespaced(Client::new(server, "mock"));
    assert_eq!(maps.create(&PostParams::default(), &config_map("a", "echo")).await?, config_map("a", "echo"));
    Ok(())
}
