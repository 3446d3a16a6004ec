//! The operator under test. It reconciles ConfigMaps under a finalizer, owns Secrets, and writes a ledger in each run.

use std::{io, sync::Arc, time::Duration};

use futures::{StreamExt, future::join};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, Resource, ResourceExt};
use kube_runtime::{
    Clusters, Config, Controller, Informer, Sharding,
    backoff::ExponentialBackoff,
    clusters::{ManualProvider, Member},
    controller::{Action, Monitor, Request},
    finalizer,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::world::{Key, World, child_of};
use crate::model::{Link, NAMESPACE};

pub(super) struct Operator {
    pub(super) world: Arc<World>,
    pub(super) link: Arc<Link>,
    /// The whole process stands still while this is cut.
    pub(super) clock: Arc<Link>,
    pub(super) shutdown: CancellationToken,
    pub(super) waits_for_writes: bool,
}

struct Context {
    operator: Arc<Operator>,
    secrets: Informer<Secret>,
    monitor: Monitor,
}

impl Operator {
    /// Runs a controller that is sharded if it can be, and beside it one that never is.
    pub(super) async fn run(self: Arc<Self>, sharding: Option<&Sharding>) {
        let provider = ManualProvider::new();
        for (number, server) in self.world.servers.iter().enumerate() {
            provider.add(Member::new(number.to_string(), self.link.client(server)));
        }
        let fleet = match sharding {
            Some(sharding) => Clusters::new("fleet", sharding.share_of(provider)),
            None => Clusters::new("fleet", provider),
        };
        let (maps, secrets) =
            (fleet.informer::<ConfigMap>(Default::default()), fleet.informer(Default::default()));
        let config = Config::default()
            .backoff(ExponentialBackoff::new(Duration::from_millis(500), Duration::from_secs(5)))
            .reconcile_timeout(Duration::from_secs(60))
            .wait_for_own_writes(self.waits_for_writes);
        let controller = || {
            let controller = Controller::for_informer(&maps).with_config(config.clone());
            controller.graceful_shutdown_on(self.shutdown.clone().cancelled_owned())
        };
        let shared =
            sharding.into_iter().fold(controller().owns_informer(&secrets), Controller::with_sharding);
        let context = Arc::new(Context { operator: Arc::clone(&self), secrets, monitor: shared.monitor() });
        join(
            shared.run_requests(reconcile, context).count(),
            controller().run_requests(lead, self.clone()).count(),
        )
        .await;
    }

    /// Works for a while, and notices if another run starts on the same thing meanwhile.
    async fn work_alone(&self, what: String) {
        let number = {
            let mut record = self.world.record.lock();
            record.runs += 1;
            let number = record.runs;
            record.latest_run.insert(what.clone(), number);
            number
        };
        let steps = if fastrand::u8(..30) == 0 { 20 } else { 1 };
        for _ in 0..steps {
            sleep(Duration::from_millis(fastrand::u64(..2000))).await;
            self.clock.wait_until_whole().await;
            if self.world.record.lock().latest_run[&what] != number {
                self.world.fail(&format!("never two: a run went on beside a later one, on {what}"));
            }
        }
    }
}

async fn lead(request: Request<ConfigMap>, operator: Arc<Operator>) -> io::Result<Action> {
    operator.work_alone(format!("unsharded {}/{}", request.cluster.name(), request.object.name_any())).await;
    Ok(Action::await_change())
}

async fn reconcile(request: Request<ConfigMap>, context: Arc<Context>) -> anyhow::Result<Action> {
    let (world, cluster) = (&context.operator.world, &request.cluster);
    let key: Key = (cluster.name().trim_start_matches("fleet/").parse()?, request.object.name_any());
    let cache = context.secrets.store_in(cluster.name())?;
    let cached = |name: &str| cache.find(|secret| secret.name_any() == name);
    let version =
        |secret: &Secret| secret.metadata.resource_version.as_ref().unwrap().parse::<u64>().unwrap();
    let state = |meta: &kube_client::api::ObjectMeta| meta.annotations.as_ref().unwrap()["state"].clone();

    let ledger_name = format!("{}-ledger", key.1);
    let written = world.record.lock().ledgers.get(&key).copied();
    // A wait that has reached its bound is counted, and promises nothing.
    if cached(&ledger_name).as_deref().map(version) < written
        && context.monitor.queue().write_waits_given_up == 0
    {
        world.fail("fresh caches: a run did not see what the one before had written");
    }
    let child = cached(&child_of(&key.1)).map(|child| state(child.meta()));

    let handle = async |event| {
        context.operator.work_alone(format!("{key:?}")).await;
        let secrets = Api::<Secret>::namespaced(cluster.client(), NAMESPACE);
        let ledger = match secrets.get_opt(&ledger_name).await? {
            Some(ledger) => secrets.replace(&ledger_name, &Default::default(), &ledger).await?,
            None => {
                let mut ledger = Secret::default();
                ledger.metadata.name = Some(ledger_name.clone());
                secrets.create(&Default::default(), &ledger).await?
            }
        };
        let mut record = world.record.lock();
        record.ledgers.insert(key.clone(), version(&ledger));
        match event {
            finalizer::Event::Apply(map) => {
                drop(record.applied.insert(key, (state(ConfigMap::meta(&map)), child)))
            }
            finalizer::Event::Cleanup(map) => record.cleaned_uids.extend(map.uid().map(|uid| (key.0, uid))),
        }
        Ok::<_, kube_client::Error>(Action::await_change())
    };
    let maps = Api::namespaced(cluster.client(), NAMESPACE);
    Ok(finalizer(&maps, "example.com/sharded", Arc::clone(&request.object), handle).await?)
}
