//! The database operator as one writes it on kube-rs, compiled once against that and once against these crates. It reads
//! Secrets and ConfigMaps from the server, or from reflectors.

use std::{future::ready, sync::Arc, time::Duration};

use clap::Parser;
use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube_bench::{
    job::{self, OPERATOR_NAMESPACE, Side},
    meter::Meter,
};

use crate::{
    client::{Api, Client, Error},
    database::Database,
    reconciler::{Caches, Context, OWNER, api, reconcile},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, ObjectRef},
        watcher,
    },
};

pub async fn run() -> anyhow::Result<()> {
    let side = job::Job::parse().side();
    let client = Client::try_default().await?;
    let mut meter = Meter::start()?;
    tokio::spawn(operate(client, side));
    meter.report_on_demand()
}

async fn operate(client: Client, side: Side) {
    let (all, labelled) = (watcher::Config::default, || watcher::Config::default().labels(OWNER));
    // Ours runs this many at once by default, and kube-rs any number.
    let controller = Controller::new(Api::<Database>::namespaced(client.clone(), OPERATOR_NAMESPACE), all())
        .with_config(Config::default().concurrency(64))
        .owns(api::<StatefulSet>(&client), labelled())
        .owns(api::<Service>(&client), labelled())
        .owns(api::<Secret>(&client), labelled())
        .owns(api::<ConfigMap>(&client), labelled())
        .owns(api::<Job>(&client), labelled());
    let databases = controller.store();
    let readers = move |config: ConfigMap| {
        let readers = databases.state().into_iter().filter(move |it| it.spec.config == config.metadata.name);
        readers.map(|database| ObjectRef::from_obj(&*database))
    };

    let (controller, caches) = if side == Side::KubeCached {
        let ((secrets, secret_writer), (maps, map_writer)) = (reflector::store(), reflector::store());
        tokio::spawn(watcher(api::<Secret>(&client), all()).reflect(secret_writer).for_each(|_| ready(())));
        let changes = watcher(api::<ConfigMap>(&client), all()).reflect(map_writer).touched_objects();
        (controller.watches_stream(changes, readers), Some(Caches { secrets, maps }))
    } else {
        (controller.watches(api::<ConfigMap>(&client), all(), readers), None)
    };
    let retry = |_, error: &Error, _| {
        eprintln!("{error}");
        Action::requeue(Duration::from_secs(1))
    };
    controller.run(reconcile, retry, Arc::new(Context { client, caches })).for_each(|_| ready(())).await;
}
