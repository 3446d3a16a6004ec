//! An operator: copies a ConfigMap into an owned Secret, with a finalizer and Events.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, channel::oneshot};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    events::v1::Event as StoredEvent,
};
use kube_testkit::{ControlPlane, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{config_map, connect, kube, soon};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{
        controller::{self, Action, Controller},
        events::{Event, EventType, Recorder, Reporter},
        finalizer::{self, finalizer},
        reflector::ObjectRef,
        watcher,
    },
};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "compat.example.com", version = "v1", kind = "Mirror", namespaced)]
pub(super) struct MirrorSpec {
    source: String,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("finalizer: {0}")]
    Finalizer(#[source] Box<finalizer::Error<Error>>),
}

struct Context {
    client: Client,
    recorder: Recorder,
}

async fn apply(mirror: &Mirror, context: &Context) -> Result<Action, Error> {
    let source =
        Api::<ConfigMap>::default_namespaced(context.client.clone()).get(&mirror.spec.source).await?;
    let owner_references = mirror.controller_owner_ref(&()).map(|owner| vec![owner]);
    let metadata = ObjectMeta { name: Some(mirror.name_any()), owner_references, ..Default::default() };
    let secret = Secret { metadata, string_data: source.data, ..Default::default() };
    let secrets: Api<Secret> = Api::default_namespaced(context.client.clone());
    secrets.patch(&mirror.name_any(), &PatchParams::apply("mirror"), &Patch::Apply(secret)).await?;
    Ok(Action::requeue(Duration::from_secs(3600)))
}

async fn cleanup(mirror: &Mirror, context: &Context) -> Result<Action, Error> {
    let event = Event {
        type_: EventType::Normal,
        reason: "Retired".into(),
        note: Some(format!("No longer mirrors {}", mirror.spec.source)),
        action: "Delete".into(),
        secondary: None,
    };
    context.recorder.publish(&event, &mirror.object_ref(&())).await?;
    Ok(Action::await_change())
}

async fn reconcile(mirror: Arc<Mirror>, context: Arc<Context>) -> Result<Action, Error> {
    let mirrors = Api::namespaced(context.client.clone(), &mirror.namespace().unwrap());
    finalizer(&mirrors, "compat.example.com/mirror", mirror, |event| async {
        match event {
            finalizer::Event::Apply(mirror) => apply(&mirror, &context).await,
            finalizer::Event::Cleanup(mirror) => cleanup(&mirror, &context).await,
        }
    })
    .await
    .map_err(|error| Error::Finalizer(Box::new(error)))
}

fn error_policy(_: Arc<Mirror>, _: &Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_millis(200))
}

fn describe(error: controller::Error<Error, watcher::Error>) -> String {
    use finalizer::Error::*;
    match error {
        controller::Error::ReconcilerFailed(Error::Finalizer(cause), object) => match *cause {
            ApplyFailed(_) => format!("{} failed", object.name),
            CleanupFailed(cause) => cause.to_string(),
            AddFinalizer(cause) | RemoveFinalizer(cause) => cause.to_string(),
            UnnamedObject | InvalidFinalizer => "a bug".into(),
            #[allow(unreachable_patterns)]
            other => other.to_string(),
        },
        controller::Error::ObjectNotFound(object) => format!("{object} is gone"),
        controller::Error::QueueError(cause) => cause.to_string(),
        controller::Error::RunnerError(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

#[tokio::test]
async fn mirrors_repairs_and_cleans_up() -> anyhow::Result<()> {
    ControlPlane::shared().await?.install_crd(&Mirror::crd()).await?;
    let client = connect().await?;
    let mirrors: Api<Mirror> = Api::default_namespaced(client.clone());
    let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let secrets: Api<Secret> = Api::default_namespaced(client.clone());
    let reporter = Reporter { controller: "mirror".into(), instance: Some("mirror-0".into()) };
    let context = Context { client: client.clone(), recorder: Recorder::new(client.clone(), reporter) };

    let (stop, stopped) = oneshot::channel::<()>();
    let controller = Controller::new(mirrors.clone(), watcher::Config::default());
    let store = controller.store();
    let results = controller
        .with_config(controller::Config::default().concurrency(2).debounce(Duration::from_millis(10)))
        .owns(secrets.clone(), watcher::Config::default())
        .watches(maps.clone(), watcher::Config::default(), move |map| {
            let readers = store.state().into_iter().filter(move |it| it.spec.source == map.name_any());
            readers.map(|mirror| ObjectRef::from_obj(&*mirror))
        })
        .graceful_shutdown_on(stopped.map(drop))
        .run(reconcile, error_policy, Arc::new(context));
    let (failed, mut failures) = futures::channel::mpsc::unbounded();
    let running = tokio::spawn(results.for_each(move |result| {
        if let Err(error) = result {
            failed.unbounded_send(describe(error)).ok();
        }
        futures::future::ready(())
    }));

    mirrors.create(&Default::default(), &Mirror::new("copy", MirrorSpec { source: "a".into() })).await?;
    assert_eq!(soon(failures.next()).await.unwrap(), "copy failed");
    let copied = async |text: &str| {
        let secret = secrets.get_opt("copy").await.unwrap();
        secret.is_some_and(|secret| secret.data.unwrap()["value"].0 == text.as_bytes())
    };
    for text in ["1", "2"] {
        maps.patch("a", &PatchParams::apply("user"), &Patch::Apply(config_map("a", text))).await?;
        eventually("the copy to follow its source", || copied(text)).await;
    }
    secrets.delete("copy", &Default::default()).await?;
    eventually("the copy to return", || copied("2")).await;

    mirrors.delete("copy", &Default::default()).await?;
    eventually("the finalizer to go", || async { mirrors.get_opt("copy").await.unwrap().is_none() }).await;
    let events = Api::<StoredEvent>::default_namespaced(client).list(&Default::default()).await?;
    assert_eq!(events.items[0].note.as_deref(), Some("No longer mirrors a"));
    stop.send(()).unwrap();
    Ok(soon(running).await?)
}
