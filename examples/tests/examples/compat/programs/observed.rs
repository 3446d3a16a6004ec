//! A `Context` with a finalizer, steps and Events, and an observer that records its passes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    events::v1::Event as StoredEvent,
};
use kube_testkit::eventually;
use serde_json::json;

use super::{config_map, connect, k8s_controller, kube, value};
use k8s_controller::{
    Context, Controller, Error, Outcome, Phase, ReconcileObserver, ReconcileRecord, StepRecord,
    TraceMetadata,
    events::{Event, EventRecorder, EventType, Reporter},
    observe::Step,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{controller::Action, watcher},
};

#[derive(Debug, thiserror::Error)]
enum Invalid {
    #[error("the value is no number")]
    Number(#[from] std::num::ParseIntError),
}

struct Checker;

#[async_trait::async_trait]
impl Context for Checker {
    type Resource = ConfigMap;
    type Error = Invalid;

    const FINALIZER_NAME: Option<&'static str> = Some("compat.example.com/checker");

    async fn apply(
        &self,
        _: Client,
        map: &Self::Resource,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Self::Error> {
        trace.annotate("value", value(map));
        let step: Step = trace.step("parse");
        if value(map).parse::<u8>()? == 0 {
            trace.set_outcome(Outcome::Skipped);
        }
        step.finish(Outcome::Completed);
        Ok(None)
    }

    async fn cleanup(
        &self,
        _: Client,
        _: &Self::Resource,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Self::Error> {
        let step = trace.step("announce");
        trace.publish_event(event(EventType::Normal, "Retired", "checked no more".into())).await;
        let result = Ok(None);
        step.finish_with(&result);
        result
    }

    fn success_action(&self, _: &Self::Resource) -> Action {
        Action::await_change()
    }

    fn error_action(
        self: Arc<Self>,
        _: Arc<Self::Resource>,
        error: &Error<Invalid>,
        failures: u32,
    ) -> Action {
        Action::requeue(Duration::from_millis(if error.is_conflict() { 10 } else { 200 << failures.min(4) }))
    }

    fn failure_event(&self, _: &Self::Resource, phase: Phase, error: &Error<Invalid>) -> Option<Event> {
        let reason = match error {
            Error::ControllerError(Invalid::Number(_)) => "Invalid",
            Error::FinalizerError(_) => "Unfinished",
        };
        (phase == Phase::Apply).then(|| event(EventType::Warning, reason, error.display_chain()))
    }
}

fn event(type_: EventType, reason: &str, note: String) -> Event {
    Event { type_, reason: reason.into(), action: "Check".into(), note: Some(note), related: None }
}

#[derive(Default)]
struct Journal(Mutex<Vec<String>>);

impl Journal {
    async fn shows(&self, line: &str) {
        eventually(line, || async { self.0.lock().unwrap().iter().any(|it| it == line) }).await;
    }
}

impl ReconcileObserver for Journal {
    fn reconciled(&self, record: &ReconcileRecord<'_>) {
        assert!(record.namespace.is_some() && record.duration > Duration::ZERO);
        let ReconcileRecord { controller, kind, name, phase, outcome, .. } = record;
        self.0.lock().unwrap().push(format!("{controller}: {kind} {name} {phase} {}", outcome.as_str()));
    }

    fn step_finished(&self, record: &StepRecord<'_>) {
        self.0
            .lock()
            .unwrap()
            .push(format!("{}: step {} {}", record.controller, record.step, record.outcome));
    }
}

#[tokio::test]
async fn reports_every_pass() -> anyhow::Result<()> {
    let client = connect().await?;
    let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let secrets: Api<Secret> = Api::default_namespaced(client.clone());
    let journal = Arc::new(Journal::default());
    let reporter = Reporter { controller: "checker".into(), instance: None };
    let controller =
        Controller::namespaced(client.clone(), Checker, client.default_namespace(), Default::default())
            .with_name("checker")
            .with_observer(journal.clone())
            .with_event_recorder(Arc::new(EventRecorder::new(client.clone(), reporter)))
            .with_controller(|inner| inner.owns(secrets.clone(), watcher::Config::default()));
    let running = tokio::spawn(controller.run());

    let user = PatchParams::apply("user");
    let map = maps.patch("a", &user, &Patch::Apply(config_map("a", "many"))).await?;
    journal.shows("checker: ConfigMap a init completed").await;
    journal.shows("checker: step parse abandoned").await;
    journal.shows("checker: ConfigMap a apply failed").await;
    maps.patch("a", &user, &Patch::Apply(config_map("a", "0"))).await?;
    journal.shows("checker: ConfigMap a apply skipped").await;
    assert_eq!(maps.get("a").await?.finalizers(), Checker::FINALIZER_NAME.as_slice());

    journal.0.lock().unwrap().clear();
    let child =
        json!({ "metadata": { "name": "child", "ownerReferences": [map.controller_owner_ref(&())] } });
    secrets.create(&Default::default(), &serde_json::from_value(child)?).await?;
    journal.shows("checker: step parse completed").await;
    maps.delete("a", &Default::default()).await?;
    journal.shows("checker: step announce completed").await;
    journal.shows("checker: ConfigMap a cleanup completed").await;
    running.abort();

    let events = Api::<StoredEvent>::default_namespaced(client.clone()).list(&Default::default()).await?;
    let notes: Vec<_> = events.into_iter().filter_map(|event| event.note).collect();
    assert!(notes.iter().any(|note| note.contains("the value is no number: invalid digit")), "{notes:?}");
    assert!(notes.contains(&"checked no more".into()), "{notes:?}");

    // As unit tests call a context.
    assert!(Checker.apply(client, &config_map("b", "1"), &mut TraceMetadata::default()).await?.is_none());
    Ok(())
}
