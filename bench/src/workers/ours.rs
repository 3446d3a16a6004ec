//! These crates: default settings, without managedFields.

mod jobs;

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_bench::job::{FLEET_NAMESPACE, Side};
use kube_client as client;
use kube_runtime::{
    self as runtime, Clusters, Informer,
    clusters::{ManualProvider, Member},
    reflector::Store,
    watcher,
};

use self::jobs::Kind;

#[tokio::main]
async fn main() -> Result<()> {
    jobs::run().await
}

fn watch<K: Kind>(api: client::Api<K>, config: watcher::Config, side: Side) -> impl jobs::Events<K> {
    watcher(api, if side == Side::Unchanged { config } else { config.without_managed_fields() })
}

fn configure(mut config: client::Config, side: Side) -> client::Config {
    config.disable_protobuf = matches!(side, Side::InformerJson | Side::ReflectorJson);
    config
}

fn informer<K: Kind>(client: &client::Client) -> Informer<K> {
    Informer::builder(&Clusters::new("bench", client.clone())).start()
}

async fn fill_cache<K: Kind>(client: &client::Client, side: Side) -> Result<Store<K>> {
    if matches!(side, Side::Informer | Side::InformerJson) {
        return Ok(informer(client).wait_until_ready().await?);
    }
    let store = jobs::cache(jobs::all(client, side));
    store.wait_until_ready().await?;
    Ok(store)
}

/// A full cache, and an item for each later change to it.
async fn follow_changes<K: Kind>(
    client: &client::Client,
    _: Side,
) -> Result<(Store<K>, impl Stream<Item = ()> + Send + use<K>)> {
    let informer = informer(client);
    let store = informer.wait_until_ready().await?;
    let mut changes = informer.subscribe().map(drop);
    changes.by_ref().take(store.len()).count().await;
    Ok((store, changes))
}

/// The caches, and what keeps them running.
async fn fleet(
    clients: Vec<client::Client>,
    configs: [watcher::Config; 3],
    _: Side,
) -> Result<(Vec<Store<ConfigMap>>, impl Sized)> {
    let provider = ManualProvider::new();
    for (number, client) in clients.into_iter().enumerate() {
        provider.add(Member::new(format!("cluster-{number}"), client));
    }
    let clusters = Clusters::new("fleet", provider.clone());
    let informers = configs
        .map(|config| Informer::builder(&clusters).namespaces([FLEET_NAMESPACE]).config(config).start());
    let mut stores = Vec::new();
    for informer in &informers {
        stores.push(informer.wait_until_ready().await?);
    }
    Ok((stores, (provider, informers)))
}
