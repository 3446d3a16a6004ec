//! The three ways to run a controller, and the explain pages. Each controller has the metadata of pods, and does nothing.

use std::{
    convert::Infallible,
    future::{pending, ready},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt, channel::mpsc};
use k8s_controller::{Context, Manager, Pass};
use k8s_openapi::api::core::v1::Pod;
use kube_bench::{
    meter::time,
    operation::{FEW, Operation, Size},
};
use kube_client::{Api, Client, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Controller,
    controller::{Action, Reconciler, Request},
    watcher,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

type PodMeta = PartialObjectMeta<Pod>;

/// Adds a permit for each reconcile.
#[derive(Clone)]
struct Counter(Arc<Semaphore>);

impl Counter {
    fn count(&self) -> Result<Action, Infallible> {
        self.0.add_permits(1);
        Ok(Action::await_change())
    }
}

impl Reconciler<PodMeta> for Counter {
    type Error = Infallible;

    async fn apply(&self, _: Request<PodMeta>) -> Result<Action, Infallible> {
        self.count()
    }
}

#[async_trait::async_trait]
impl Context for Counter {
    type Resource = PodMeta;
    type Error = Infallible;

    async fn apply(&self, _: Client, _: &PodMeta, _: &mut Pass) -> Result<Option<Action>, Infallible> {
        self.count().map(Some)
    }
}

struct Running {
    trigger: mpsc::UnboundedSender<()>,
    counter: Counter,
    objects: u32,
}

impl Running {
    async fn round(&self) -> Result<()> {
        self.trigger.unbounded_send(())?;
        self.end_of_round().await
    }

    async fn end_of_round(&self) -> Result<()> {
        self.counter.0.acquire_many(self.objects).await?.forget();
        Ok(())
    }
}

pub async fn run(operation: Operation, size: Size) -> Result<()> {
    let api = Api::<PodMeta>::all(Client::try_default().await?);
    let mut pods = api.list(&Default::default()).await?.items;
    let mut config = watcher::Config::default().without_managed_fields();
    if size == Size::Small {
        let (label, family) = few_with_one_label(&pods).context("no label selects a few pods")?;
        (config, pods) = (config.labels(&label), family);
    }

    let (trigger, triggers) = mpsc::unbounded();
    let counter = Counter(Arc::new(Semaphore::new(0)));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    match operation {
        Operation::Run => {
            let runs = Controller::new(api, config).reconcile_all_on(triggers).run(
                |_, counter: Arc<Counter>| ready(counter.count()),
                |_, _, _| Action::await_change(),
                Arc::new(counter.clone()),
            );
            drop(tokio::spawn(runs.for_each(async |_| ())));
        }
        Operation::RunReconciler => {
            let runs =
                Controller::new(api, config).reconcile_all_on(triggers).run_reconciler(counter.clone());
            drop(tokio::spawn(runs.for_each(async |_| ())));
        }
        _ => {
            let controller = k8s_controller::Controller::new_with(api, counter.clone(), config, ())
                .with_name("pods")
                .with_controller(|runtime| runtime.reconcile_all_on(triggers));
            let manager = Manager::new("bench").add(controller).serve_on(listener);
            let manager = manager.explain(operation != Operation::RunContext).shutdown_on(pending());
            drop(tokio::spawn(manager.run()));
        }
    }
    let running = Running { trigger, counter, objects: pods.len().try_into()? };
    running.end_of_round().await?;

    let pod = pods.last().context("the server has no pod")?;
    let path = match operation {
        Operation::ExplainAll => String::new(),
        Operation::ExplainOne => format!("/pods/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()),
        _ => return time(operation, size, running, Running::round).await,
    };
    time(operation, size, path, move |path| fetch_page(address, path)).await
}

/// The selector that comes nearest to [`FEW`] pods, and those pods.
fn few_with_one_label(pods: &[PodMeta]) -> Option<(String, Vec<PodMeta>)> {
    let family = |(key, value): (&String, &String)| {
        let members = pods.iter().filter(|pod| pod.labels().get(key) == Some(value));
        (format!("{key}={value}"), Vec::from_iter(members))
    };
    let labels = pods.iter().step_by(50).flat_map(ResourceExt::labels);
    let (selector, members) = labels.map(family).min_by_key(|(_, members)| members.len().abs_diff(FEW))?;
    Some((selector, members.into_iter().cloned().collect()))
}

async fn fetch_page(address: SocketAddr, path: &str) -> Result<()> {
    let mut socket = TcpStream::connect(address).await?;
    let request =
        format!("GET /debug/objects{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await?;
    let mut page = String::new();
    socket.read_to_string(&mut page).await?;
    ensure!(page.starts_with("HTTP/1.1 200"), "the manager answered {page}");
    Ok(())
}
