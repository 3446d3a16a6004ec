//! kube-rs: as it comes, or tuned with streaming lists and without managedFields.

mod jobs;

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_bench::job::{FLEET_NAMESPACE, Side};
use kube_rs::{
    self as client,
    runtime::{
        self, WatchStreamExt,
        reflector::{self, Store},
        watcher,
    },
};

use self::jobs::Kind;

#[tokio::main]
async fn main() -> Result<()> {
    jobs::run().await
}

fn watch<K: Kind>(api: client::Api<K>, config: watcher::Config, side: Side) -> impl jobs::Events<K> {
    let tuned = side == Side::KubeTuned;
    watcher(api, if tuned { config.streaming_lists() } else { config }).modify(move |object| {
        if tuned {
            object.meta_mut().managed_fields = None;
        }
    })
}

fn configure(config: client::Config, _: Side) -> client::Config {
    config
}

async fn fill_cache<K: Kind>(client: &client::Client, side: Side) -> Result<Store<K>> {
    let store = jobs::cache(jobs::all(client, side));
    store.wait_until_ready().await?;
    Ok(store)
}

/// A full cache, and an item for each later change to it.
async fn follow_changes<K: Kind>(
    client: &client::Client,
    side: Side,
) -> Result<(Store<K>, impl Stream<Item = ()> + Send + use<K>)> {
    let (store, writer) = reflector::store();
    let mut events = Box::pin(reflector::reflector(writer, jobs::all(client, side)).map(jobs::end_on_error));
    while !matches!(events.next().await, None | Some(watcher::Event::InitDone)) {}
    Ok((store, events.map(drop)))
}

/// The caches, and what keeps them running.
async fn fleet(
    clients: Vec<client::Client>,
    configs: [watcher::Config; 3],
    side: Side,
) -> Result<(Vec<Store<ConfigMap>>, impl Sized)> {
    let mut stores = Vec::new();
    for client in clients {
        let api = client::Api::namespaced(client, FLEET_NAMESPACE);
        stores.extend(configs.iter().map(|config| jobs::cache(watch(api.clone(), config.clone(), side))));
    }
    for store in &stores {
        store.wait_until_ready().await?;
    }
    Ok((stores, ()))
}
