//! Pauses, "not before", and the rate limit.

use std::{sync::Arc, time::Duration};

use futures::Stream;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, ResourceExt};
use kube_runtime::{
    Config, Controller, Informer,
    controller::{Action, Failure, PAUSED, Request},
    observe::{DebugQuery, Wait},
    predicates, watcher,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    engine::{server_with, within},
    model::{CONFIG_MAPS, Server},
};

const MINUTE: Duration = Duration::from_secs(60);

/// The second at which each run began, with its attempt.
type Starts = Arc<Mutex<Vec<(u64, u32)>>>;

fn controller_of(server: &Server) -> Controller<ConfigMap> {
    Controller::new(Api::all(server.client()), watcher::Config::default())
}

fn run(
    controller: Controller<ConfigMap>,
    result: fn() -> Result<Action, Failure>,
) -> (impl Stream + Unpin, Starts) {
    let (starts, start) = (Starts::default(), Instant::now());
    let reconcile = move |request: Request<ConfigMap>, starts: Starts| async move {
        assert!(!request.object.annotations().contains_key(PAUSED));
        starts.lock().push((start.elapsed().as_secs(), request.attempt));
        result()
    };
    (controller.run_requests(reconcile, Arc::clone(&starts)), starts)
}

#[tokio::test(start_paused = true)]
async fn no_trigger_shortens_a_not_before_of_a_success_or_of_a_failure() {
    let success: fn() -> _ = || Ok(Action::not_before(MINUTE));
    let failure: fn() -> _ = || Err(Failure::then("over quota", Action::not_before(MINUTE)));
    for result in [success, failure] {
        let server = server_with(["a"]);
        let (mut runs, starts) = run(controller_of(&server), result);
        for edit in 0..10 {
            within(5, &mut runs).await;
            server.state().put(CONFIG_MAPS, "a", json!({ "data": { "edit": edit.to_string() } }));
        }
        within(80, &mut runs).await;
        assert_eq!(Vec::from_iter(starts.lock().iter().map(|(second, _)| *second)), [0, 60, 120]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_start_of_a_deletion_ends_a_not_before_once() {
    let server = server_with(["a"]);
    let (mut runs, starts) = run(controller_of(&server), || Ok(Action::not_before(MINUTE)));
    for edit in ["1", "2"] {
        within(5, &mut runs).await;
        let metadata = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["a.b/c"] });
        server.state().put(CONFIG_MAPS, "a", json!({ "metadata": metadata, "data": { "edit": edit } }));
    }
    within(60, &mut runs).await;
    assert_eq!(*starts.lock(), [(0, 1), (5, 1), (65, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_holds_in_every_period_and_each_object_gets_its_turn() {
    let controller = controller_of(&server_with(0..7)).with_config(Config::default().rate_limit(3, MINUTE));
    let monitor = controller.monitor();
    let (mut runs, starts) = run(controller, || Ok(Action::await_change()));
    within(1, &mut runs).await;
    let (waiting, _) = tokio::join!(monitor.query(DebugQuery::LongestWaiting(9)), within(1, &mut runs));
    assert_eq!(Vec::from_iter(waiting.unwrap().into_iter().map(|it| it.wait)), vec![Wait::RateLimit; 4]);
    within(300, &mut runs).await;
    assert_eq!(Vec::from_iter(starts.lock().iter().map(|(second, _)| *second)), [0, 0, 0, 60, 60, 60, 120]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_stops_requeues_and_its_end_passes_any_predicate() {
    let server = server_with(["a"]);
    let maps = Informer::new(Api::all(server.client()), watcher::Config::default());
    let controller = Controller::for_informer(&maps.when_changed(predicates::labels));
    let monitor = controller.monitor();
    let (mut runs, starts) = run(controller, || Ok(Action::requeue(MINUTE)));
    within(10, &mut runs).await;
    server.state().put(
        CONFIG_MAPS,
        "a",
        json!({ "metadata": { "annotations": { PAUSED: "for the night" } } }),
    );
    within(190, &mut runs).await;
    assert_eq!(monitor.queue().paused, 1);
    server.state().put(CONFIG_MAPS, "a", json!({ "metadata": { "annotations": null } }));
    within(10, &mut runs).await;
    assert_eq!((&starts.lock()[..], monitor.queue().paused), (&[(0, 1), (200, 1)][..], 0));
}
