use std::future::pending;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, CustomResourceExt};
use kube_testkit::{WholeCluster, eventually};

use crate::site::{Site, SiteSpec};

pub(crate) fn site(name: &str, html: &str) -> Site {
    Site::new(name, SiteSpec { host: "shop.example.com".to_owned(), html: html.to_owned() })
}

#[tokio::test]
async fn a_site_is_published_and_withdrawn() -> anyhow::Result<()> {
    let cluster = WholeCluster::start().await?;
    cluster.install_crd(&Site::crd()).await?;
    let client = cluster.client().await?;
    // Without `shutdown_on`, the manager would take over Ctrl-C for the whole test process.
    tokio::spawn(crate::manager(client.clone()).shutdown_on(pending()).run());
    let sites = Api::<Site>::default_namespaced(client.clone());
    let config_maps = Api::<ConfigMap>::default_namespaced(client);

    sites.apply("test", &site("shop", "Open")).await?;
    let ready_replicas = async || Some(sites.get("shop").await.ok()?.status?.ready_replicas);
    eventually("a ready server", || async { ready_replicas().await == Some(1) }).await;
    assert_eq!(config_maps.get("shop-page").await?.data.unwrap_or_default()["index.html"], "Open");
    assert_eq!(config_maps.get("directory").await?.data.unwrap_or_default()["shop"], "shop.example.com");

    sites.delete("shop", &Default::default()).await?;
    eventually("the page to go", || async { matches!(config_maps.get_opt("shop-page").await, Ok(None)) })
        .await;
    assert_eq!(config_maps.get("directory").await?.data, None);
    Ok(())
}
