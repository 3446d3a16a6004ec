//! Counts the keys of each ConfigMap in the current namespace, and prints every pass and step.
//!
//! `/metrics`, at the address that it logs, shows the same as metrics. With `--explain`, `/debug/objects` tells the story of
//! each object. Ctrl-C ends it.

use std::sync::Arc;

use k8s_controller::{
    Context, Controller, Manager, Outcome, ReconcileObserver, ReconcileRecord, StepRecord, TraceMetadata,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Client;
use kube_runtime::{controller::Action, watcher};

struct Counter;

#[async_trait::async_trait]
impl Context for Counter {
    type Resource = ConfigMap;
    type Error = kube_client::Error;

    async fn apply(
        &self,
        _: Client,
        map: &ConfigMap,
        trace: &mut TraceMetadata,
    ) -> kube_client::Result<Option<Action>> {
        let Some(data) = &map.data else {
            trace.set_outcome(Outcome::Skipped);
            return Ok(None);
        };
        let step = trace.step("count");
        trace.annotate("keys", data.len());
        step.finish(Outcome::Completed);
        Ok(None)
    }
}

struct Printer;

impl ReconcileObserver for Printer {
    fn reconciled(&self, pass: &ReconcileRecord<'_>) {
        println!("{}: {} {} in {:.1?}", pass.name, pass.phase, pass.outcome, pass.duration);
    }

    fn step_finished(&self, step: &StepRecord<'_>) {
        println!("{}: step {} {}", step.name, step.step, step.outcome);
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let client = Client::try_default().await?;
    let namespace = client.default_namespace().to_owned();
    let counter = Controller::namespaced(client, Counter, &namespace, watcher::Config::default());
    let manager = Manager::new("counter").observer(Arc::new(Printer)).serve("127.0.0.1:0".parse()?);
    let explains = std::env::args().any(|argument| argument == "--explain");
    Ok(manager.explain(explains).add(counter).run().await?)
}
