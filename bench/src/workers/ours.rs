//! These crates: default settings, without managedFields.

mod jobs;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_bench::job::{FLEET_NAMESPACE, Side};
use kube_client as client;
use kube_runtime::{
    self as runtime, Clusters, Informer,
    clusters::{ManualProvider, Member},
    reflector::{self, Store, store::Writer},
    watcher,
};

use self::jobs::Kind;

#[tokio::main]
async fn main() -> Result<()> {
    jobs::run().await
}

fn watch<K: Kind>(api: client::Api<K>, config: watcher::Config, _: Side) -> impl jobs::Events<K> {
    watcher(api, config.without_managed_fields())
}

fn store<K: Kind>(side: Side) -> (Store<K>, Writer<K>) {
    if side == Side::Packed { reflector::packed_store() } else { reflector::store() }
}

/// The caches, and what keeps them running.
async fn fleet(
    clients: Vec<client::Client>,
    configs: [watcher::Config; 3],
    side: Side,
) -> Result<(Vec<Store<ConfigMap>>, impl Sized)> {
    let provider = ManualProvider::new();
    for (number, client) in clients.into_iter().enumerate() {
        provider.add(Member::new(format!("cluster-{number}"), client));
    }
    let clusters = Clusters::new("fleet", provider.clone());
    let informers = configs.map(|config| {
        let builder = Informer::builder(&clusters).namespaces([FLEET_NAMESPACE]).config(config);
        if side == Side::Packed { builder.packed() } else { builder }.start()
    });
    let mut stores = Vec::new();
    for informer in &informers {
        stores.push(informer.wait_until_ready().await?);
    }
    Ok((stores, (provider, informers)))
}
