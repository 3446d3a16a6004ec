//! A namespace of ConfigMaps whose annotations tell the reconciler what to do.

use std::{marker::PhantomData, net::SocketAddr, sync::Arc, time::Duration};

use k8s_controller::{
    Context, Controller, Error, Manager, Outcome, ReconcileObserver, ReconcileRecord, StepRecord,
    TraceMetadata,
    events::{Event, EventRecorder, EventType},
};
use k8s_openapi::api::{core::v1::ConfigMap, events::v1 as api};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{
    controller::{Action, ReconcileReason},
    watcher,
};
use kube_testkit::{ControlPlane, eventually};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(crate) const FINALIZER: &str = "example.com/script";
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("cannot bake")]
    Baking(#[source] std::io::Error),
    #[error(transparent)]
    Kube(#[from] kube_client::Error),
}

/// Does what the annotation `apply` or `cleanup` says.
pub(crate) struct Script<const FINALIZED: bool, K = ConfigMap> {
    log: Arc<Log>,
    kind: PhantomData<K>,
}

impl<const FINALIZED: bool, K: Resource> Script<FINALIZED, K> {
    pub(crate) fn new(log: &Arc<Log>) -> Self {
        Self { log: log.clone(), kind: PhantomData }
    }

    async fn act(
        &self,
        method: &str,
        client: Client,
        object: &K,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Fault> {
        self.log.calls.lock().push(format!("{method} {}", object.name_any()));
        trace.annotate("method", method);
        let maps = Api::<ConfigMap>::namespaced(client, &object.namespace().unwrap_or_default());
        let (step, mut action) = (trace.step("work"), None);
        match object.annotations().get(method).map_or("", String::as_str) {
            "wait" => action = Some(Action::requeue(HOUR)),
            "rest" => action = Some(Action::await_change()),
            "skip" => trace.set_outcome(Outcome::Skipped),
            "fail" => {
                trace.set_outcome(Outcome::Skipped);
                return Err(Fault::Baking(std::io::Error::other("the oven is cold")));
            }
            "conflict" => {
                let stale =
                    Patch::Merge(json!({ "metadata": { "resourceVersion": "1" }, "data": { "a": "b" } }));
                maps.patch(&object.name_any(), &PatchParams::default(), &stale).await?;
            }
            "read" => drop(maps.get(&object.name_any()).await?),
            "panic" => panic!("out of flour"),
            "hold" => self.log.gate.cancelled().await,
            "spin" => loop {
                tokio::task::yield_now().await;
            },
            "announce" => trace.publish_event(baked()).await,
            _ => {}
        }
        step.finish(Outcome::Completed);
        Ok(action)
    }
}

pub(crate) fn baked() -> Event {
    Event {
        type_: EventType::Normal,
        reason: "Baked".into(),
        action: "Bake".into(),
        note: None,
        related: None,
    }
}

#[async_trait::async_trait]
impl<const FINALIZED: bool, K: Resource + Send + Sync + 'static> Context for Script<FINALIZED, K> {
    type Resource = K;
    type Error = Fault;
    const FINALIZER_NAME: Option<&'static str> = if FINALIZED { Some(FINALIZER) } else { None };

    async fn apply(
        &self,
        client: Client,
        object: &K,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Fault> {
        self.act("apply", client, object, trace).await
    }

    async fn cleanup(
        &self,
        client: Client,
        object: &K,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Fault> {
        self.act("cleanup", client, object, trace).await
    }

    /// Two quick retries, and then no more.
    fn error_action(self: Arc<Self>, _: Arc<K>, _: &Error<Fault>, retries: u32) -> Action {
        self.log.retries.lock().push(retries);
        Action::requeue(if retries < 2 { Duration::from_millis(10) } else { HOUR })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pass {
    /// `name phase outcome`.
    pub(crate) summary: String,
    /// `controller kind namespace cluster`.
    pub(crate) origin: String,
    pub(crate) reasons: Vec<ReconcileReason>,
    pub(crate) duration: Duration,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) passes: Mutex<Vec<Pass>>,
    pub(crate) steps: Mutex<Vec<String>>,
    pub(crate) calls: Mutex<Vec<String>>,
    pub(crate) retries: Mutex<Vec<u32>>,
    /// Ends the passes that `hold`.
    pub(crate) gate: CancellationToken,
}

impl ReconcileObserver for Log {
    fn reconciled(&self, it: &ReconcileRecord<'_>) {
        self.passes.lock().push(Pass {
            summary: format!("{} {} {}", it.name, it.phase, it.outcome),
            origin: format!("{} {} {} {}", it.controller, it.kind, it.namespace.unwrap_or("-"), it.cluster),
            reasons: it.reasons.to_vec(),
            duration: it.duration,
        });
    }

    fn step_finished(&self, it: &StepRecord<'_>) {
        self.steps.lock().push(format!("{} {} {}", it.name, it.step, it.outcome));
    }
}

impl Log {
    pub(crate) fn summaries(&self) -> Vec<String> {
        self.passes.lock().iter().map(|pass| pass.summary.clone()).collect()
    }

    pub(crate) async fn pass(&self, summary: &str) -> Pass {
        eventually(summary, || async {
            let found = self.passes.lock().iter().find(|pass| pass.summary == summary).cloned();
            found.ok_or_else(|| format!("only {:?}", self.summaries()))
        })
        .await
    }

    pub(crate) async fn call(&self, call: &str) {
        eventually(call, || async { self.calls.lock().iter().any(|it| it == call) }).await;
    }
}

/// Leaves out the ConfigMap that a controller manager puts in each namespace.
pub(crate) fn own_maps() -> watcher::Config {
    watcher::Config::default().fields("metadata.name!=kube-root-ca.crt")
}

pub(crate) struct Scene {
    pub(crate) cluster: ControlPlane,
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) maps: Api<ConfigMap>,
    pub(crate) log: Arc<Log>,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        Self::on(ControlPlane::shared().await.unwrap()).await
    }

    /// For a test that installs manifests, or whose webhooks the server must reach on loopback.
    pub(crate) async fn local() -> Self {
        Self::on(ControlPlane::shared_local().await.unwrap()).await
    }

    async fn on(cluster: ControlPlane) -> Self {
        let _ = tracing_subscriber::fmt().with_ansi(false).with_writer(|| Logger).try_init();
        let (client, namespace) = (cluster.client().await.unwrap(), cluster.namespace().await.unwrap());
        let maps = Api::namespaced(client.clone(), &namespace);
        Self { cluster, client, namespace, maps, log: Arc::default() }
    }

    pub(crate) fn recorder(&self, client: &Client) -> Arc<EventRecorder> {
        Arc::new(EventRecorder::new(client.clone(), "bakery".into()))
    }

    pub(crate) fn controller<const F: bool>(&self, client: &Client) -> Controller<Script<F>> {
        Controller::namespaced(client.clone(), Script::new(&self.log), &self.namespace, own_maps())
            .with_observer(self.log.clone())
    }

    /// Runs a controller that publishes Events.
    pub(crate) fn start<const F: bool>(&self) -> AbortOnDropHandle<()> {
        spawn(self.controller::<F>(&self.client).with_event_recorder(self.recorder(&self.client)).run())
    }

    pub(crate) async fn put(&self, name: &str, apply: &str, cleanup: &str) -> ConfigMap {
        let metadata = json!({ "name": name, "annotations": { "apply": apply, "cleanup": cleanup } });
        let map = Patch::Apply(json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }));
        self.maps.patch(name, &PatchParams::apply("test"), &map).await.unwrap()
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.maps.delete(name, &Default::default()).await.unwrap();
    }

    /// A controller manager's Events about a Deployment of the same name are left out.
    pub(crate) async fn events(&self, about: &str) -> Vec<api::Event> {
        let events = Api::<api::Event>::namespaced(self.client.clone(), &self.namespace);
        let selector = kube_client::api::ListParams::default()
            .fields(&format!("regarding.name={about},regarding.kind!=Deployment"));
        events.list(&selector).await.unwrap().items
    }

    /// The first Event about an object, as `type reason: note`.
    pub(crate) async fn event(&self, about: &str) -> String {
        let event = eventually("an Event", || async { self.events(about).await.into_iter().next() }).await;
        format!("{} {}: {}", event.type_.unwrap(), event.reason.unwrap(), event.note.unwrap_or_default())
    }
}

pub(crate) fn spawn<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// All that the process has logged.
pub(crate) static LOGGED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Logger;

impl std::io::Write for Logger {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        std::io::Write::write(&mut *LOGGED.lock(), bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A manager that runs in the background.
pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    pub(crate) stop: CancellationToken,
    pub(crate) task: AbortOnDropHandle<Result<(), k8s_controller::manager::Error>>,
}

impl Running {
    pub(crate) async fn start(manager: Manager) -> Self {
        let (listener, stop) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
        let address = listener.local_addr().unwrap();
        let task = spawn(manager.serve_on(listener).shutdown_on(stop.clone().cancelled_owned()).run());
        Self { address, stop, task }
    }

    /// The status and the body.
    pub(crate) async fn send(&self, request: &str) -> (u16, String) {
        let (mut socket, mut response) = (TcpStream::connect(self.address).await.unwrap(), Vec::new());
        socket.write_all(request.as_bytes()).await.unwrap();
        // A server that refuses a request before its end resets the connection after its answer.
        let _ = socket.read_to_end(&mut response).await;
        let response = String::from_utf8(response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")).await
    }

    /// Waits for a page with this status that holds `text`.
    pub(crate) async fn shows(&self, path: &str, status: u16, text: &str) -> String {
        eventually(&format!("{status} and {text} at {path}"), || async {
            let (actual, page) = self.get(path).await;
            if actual == status && page.contains(text) { Ok(page) } else { Err(page) }
        })
        .await
    }
}
