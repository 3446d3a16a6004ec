//! Webhook servers that the real API server calls through a Service, under the RBAC of their own manifests.

mod admission;
mod certificates;
mod conversion;
mod coverage;
mod newer_crd;
mod serving;

use std::{net::SocketAddr, time::Duration};

use k8s_controller::{
    Manager,
    manifests::offline_client,
    webhook::{Admission, Certificates, Hook, Server, Validator, Webhooks},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, ResourceExt, api::PostParams, core::Expression};
use kube_testkit::{Installation, eventually};
use serde_json::json;
use tokio::net::TcpListener;

use crate::scene::{Running, Scene};

const NAME: &str = "bakery";

struct Site {
    scene: Scene,
    webhooks: Webhooks,
    installation: Installation,
}

struct Replica {
    manager: Running,
    address: SocketAddr,
}

impl Site {
    /// `hooks` are limited to the scene's namespace, since other tests share the server.
    async fn with_hooks(hooks: impl IntoIterator<Item = Hook>) -> Self {
        let scene = Scene::local().await;
        let here = Expression::Equal("kubernetes.io/metadata.name".into(), scene.namespace.clone());
        let mut hooks = hooks.into_iter().map(|hook| hook.namespaces(here.clone().into()));
        Self::install(scene, hooks.try_fold(Webhooks::new(), Webhooks::add).unwrap()).await
    }

    async fn install(scene: Scene, webhooks: Webhooks) -> Self {
        let server = Server::new(
            &scene.namespace,
            NAME,
            webhooks.clone(),
            Certificates::managed(offline_client(&scene.namespace)),
        );
        let manifests =
            Manager::new(NAME).webhooks(server).manifests(&scene.namespace, "bakery:1", ["run"]).unwrap();
        let installation = scene.cluster.install(&manifests.to_yaml().unwrap()).await.unwrap();
        Self { scene, webhooks, installation }
    }

    async fn client(&self) -> Client {
        self.installation.client().await.unwrap()
    }

    async fn server(&self, certificates: Certificates) -> (Server, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = Server::new(&self.scene.namespace, NAME, self.webhooks.clone(), certificates);
        (server.listen_on(listener).drain_delay(Duration::ZERO), address)
    }

    /// Starts a replica that is not yet behind the Service.
    async fn start(&self, certificates: Certificates) -> Replica {
        let (server, address) = self.server(certificates).await;
        Replica { manager: Running::start(Manager::new(NAME).webhooks(server)).await, address }
    }

    async fn join(&self, certificates: Certificates) -> Replica {
        let replica = self.start(certificates).await;
        replica.manager.shows("/readyz", 200, "ok").await;
        self.installation.add_endpoint(replica.address);
        replica
    }

    /// Starts a replica with certificates of its own, and waits until the API server has loaded their CA.
    async fn serve(&self) -> Replica {
        let replica = self.join(Certificates::managed(self.client().await)).await;
        self.admits().await;
        replica
    }

    async fn admits(&self) {
        eventually("an admission", || self.dry_run("pass")).await;
    }

    /// Tries to create a ConfigMap of this name.
    async fn dry_run(&self, name: &str) -> Result<(), String> {
        try_create(&self.scene.maps, name).await
    }
}

async fn try_create(maps: &Api<ConfigMap>, name: &str) -> Result<(), String> {
    let map = serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap();
    let created = maps.create(&PostParams { dry_run: true, ..Default::default() }, &map).await;
    created.map(drop).map_err(|error| error.to_string())
}

/// Does what the name of a ConfigMap says.
#[derive(Clone, Default)]
pub(crate) struct Scripted {
    /// Ends the calls that `hold` or `block`.
    gate: tokio_util::sync::CancellationToken,
    calls: std::sync::Arc<std::sync::atomic::AtomicUsize>,
}

impl Scripted {
    pub(crate) fn hook(&self) -> Hook {
        Hook::validator("scripted.bakery.example.com", self.clone())
    }

    fn call_count(&self) -> usize {
        self.calls.load(std::sync::atomic::Ordering::SeqCst)
    }
}

#[async_trait::async_trait]
impl Validator for Scripted {
    type Resource = ConfigMap;
    type Error = &'static str;

    async fn create(&self, map: &ConfigMap, admission: &mut Admission) -> Result<(), Self::Error> {
        self.calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        match map.name_any().as_str() {
            "deny" => admission.deny("not today"),
            "fail" => return Err("the oven is cold"),
            "panic" => panic!("out of yeast"),
            "hold" => self.gate.cancelled().await,
            "block" => {
                while !self.gate.is_cancelled() {
                    std::thread::park_timeout(Duration::from_millis(10));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
