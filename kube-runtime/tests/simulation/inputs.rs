//! The inputs that take streams, and the adapters before them.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::ready};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Controller, WatchStreamExt,
    backoff::Backoff,
    controller::{trigger_others, trigger_self},
    metadata_watcher,
    reflector::{self, ObjectRef},
    watcher,
};
use serde_json::json;

use crate::{
    engine::{rest, server_with, within},
    model::{NAMESPACE, SECRETS, Trouble},
};

/// Maps every Secret to one ConfigMap.
fn to<T>(name: &'static str) -> impl Fn(T) -> Option<ObjectRef<ConfigMap>> {
    move |_| Some(ObjectRef::new(name).within(NAMESPACE))
}

#[tokio::test(start_paused = true)]
async fn every_mapped_input_takes_a_metadata_stream() {
    let server = server_with(["by-shared-stream", "by-stream", "by-trigger", "untouched"]);
    let secrets = || metadata_watcher(Api::<Secret>::all(server.client()), Default::default());
    let (_, writer) = reflector::store_shared::<PartialObjectMeta<Secret>>(1);
    let handle = writer.subscribe().unwrap();
    tokio::spawn(secrets().reflect_shared(writer).for_each(|_| ready(())));
    let mut runs = Controller::new(Api::all(server.client()), Default::default())
        .watches_stream(secrets().touched_objects(), to("by-stream"))
        .watches_shared_stream(handle, to("by-shared-stream"))
        .triggered_by(trigger_others(secrets().touched_objects(), to("by-trigger"), ()))
        .run_requests(rest, Arc::new(()));
    assert_eq!(within(1, &mut runs).await.len(), 4);

    server.state().put(SECRETS, "s", json!({}));
    let mut names: Vec<_> = within(1, &mut runs).await.into_iter().map(|run| run.unwrap().0.name).collect();
    names.sort();
    assert_eq!(names, ["by-shared-stream", "by-stream", "by-trigger"]);
}

#[tokio::test(start_paused = true)]
async fn a_modified_object_is_what_the_store_and_the_trigger_get() {
    let (reader, writer) = reflector::store();
    let objects = watcher(Api::<ConfigMap>::all(server_with(["a"]).client()), Default::default())
        .modify(|object| drop(object.labels_mut().insert("seen".into(), "yes".into())))
        .reflect(writer)
        .applied_objects();
    let trigger = trigger_self(objects, ()).boxed().next().await.unwrap().unwrap();
    assert_eq!(reader.get(&trigger.obj_ref).unwrap().labels()["seen"], "yes");
}

struct Retries(u8);

impl Iterator for Retries {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0 = self.0.checked_sub(1)?;
        Some(Duration::from_secs(1))
    }
}

impl Backoff for Retries {
    fn reset(&mut self) {}
}

#[tokio::test(start_paused = true)]
async fn a_backoff_that_gives_up_ends_the_stream_after_its_last_error() {
    let server = server_with(["a"]);
    server.state().trouble = Some((Trouble::Refuse, 100));
    let events = watcher(Api::<ConfigMap>::all(server.client()), Default::default()).backoff(Retries(2));
    assert_eq!(events.map(|item| item.is_err()).collect::<Vec<_>>().await, [true; 3]);
}
