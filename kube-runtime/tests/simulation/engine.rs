//! Retries, timeouts, priorities, standby and shutdown.

use std::{
    cell::Cell,
    future::{pending, ready},
    io,
    panic::resume_unwind,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, ResourceExt};
use kube_runtime::{
    Config, Controller, WatchStreamExt,
    backoff::ExponentialBackoff,
    controller::{Action, Error, Failure, NotReady, ReconcileReason, Request, RunnerError},
    observe::{ReconcileObserver, ReconcileRecord, StepRecord},
    reflector::{self, ObjectRef},
    watcher::{self, Event},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    model::{CONFIG_MAPS, SECRETS, Server, Trouble},
    subscribers::object,
};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn server_with(names: impl IntoIterator<Item: ToString>) -> Server {
    let server = Server::default();
    names.into_iter().for_each(|name| server.state().put(CONFIG_MAPS, &name.to_string(), json!({})));
    server
}

fn controller_of(server: &Server) -> Controller<ConfigMap> {
    Controller::new(Api::all(server.client()), watcher::Config::default())
}

pub(crate) async fn within<S: Stream + Unpin>(seconds: u32, stream: &mut S) -> Vec<S::Item> {
    stream.take_until(sleep(SECOND * seconds)).collect().await
}

/// Lets time pass on the paused clock, and no other task run.
pub(crate) fn hold_thread(time: Duration) {
    let _ = tokio::time::advance(time).now_or_never();
}

pub(crate) async fn rest(_: Request<ConfigMap>, _: Arc<()>) -> io::Result<Action> {
    Ok(Action::await_change())
}

#[tokio::test(start_paused = true)]
async fn errors_back_off_by_object_and_terminal_ones_are_not_retried() {
    let (attempts, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let reconcile = |request: Request<ConfigMap>, attempts: Arc<Mutex<Vec<_>>>| async move {
        let name = request.object.name_any();
        attempts.lock().push((name.clone(), request.attempt, start.elapsed(), request.reasons));
        match &*name {
            "terminal" => Err(Failure::terminal("bad spec")).context("checking the spec"),
            _ => anyhow::bail!("not yet"),
        }
    };
    let config = Config::default().backoff(ExponentialBackoff::new(4 * SECOND, 60 * SECOND));
    let controller = controller_of(&server_with(["failing", "terminal"])).with_config(config);
    within(30, &mut controller.run_requests(reconcile, Arc::clone(&attempts))).await;

    let (terminal, failing): (Vec<_>, Vec<_>) =
        attempts.lock().drain(..).partition(|run| run.0 == "terminal");
    assert_eq!(terminal.len(), 1);
    assert_eq!(failing.iter().map(|run| run.1).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert!((12..=16).contains(&(failing[3].2 - failing[2].2).as_secs()));
    assert_eq!(failing[0].3, [ReconcileReason::ObjectUpdated]);
    assert_eq!(failing[1].3, [ReconcileReason::ErrorPolicyRequestedRetry]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_panics_or_hangs_fails_alone_and_is_retried() {
    let reconcile = |request: Request<ConfigMap>, _| {
        let (name, is_first) = (request.object.name_any(), request.attempt == 1);
        if is_first && name == "panics-at-once" {
            resume_unwind(Box::new("at once"));
        }
        async move {
            match &*name {
                "panics" if is_first => resume_unwind(Box::new("later")),
                "hangs" if is_first => pending().await,
                _ => Ok::<_, io::Error>(Action::await_change()),
            }
        }
    };
    let controller = controller_of(&server_with(["fine", "hangs", "panics", "panics-at-once"]));
    let mut runs = controller
        .with_config(Config::default().reconcile_timeout(5 * SECOND))
        .run_requests(reconcile, Arc::new(()));
    let describe = |report| match report {
        Ok((ObjectRef::<ConfigMap> { name, .. }, _)) => format!("{name}: ok"),
        Err(Error::RunnerError(RunnerError::Panicked { object, message })) => {
            format!("{}: {message}", object.name)
        }
        Err(Error::RunnerError(RunnerError::TimedOut { object, .. })) => {
            format!("{}: timed out", object.name)
        }
        Err(other) => panic!("{other}"),
    };
    let mut reports: Vec<String> = within(10, &mut runs).await.into_iter().map(describe).collect();
    reports.sort();
    let expected = [
        "fine: ok",
        "hangs: ok",
        "hangs: timed out",
        "panics-at-once: at once",
        "panics-at-once: ok",
        "panics: later",
        "panics: ok",
    ];
    assert_eq!(reports, expected);
}

#[tokio::test(start_paused = true)]
async fn run_takes_closures_that_borrow_and_follows_the_error_policy() {
    let (calls, errors) = (Cell::new(0), Cell::new(0));
    let mut runs = controller_of(&server_with(["a"])).run(
        |_, _| {
            calls.set(calls.get() + 1);
            ready(if calls.get() == 1 {
                Err(io::Error::other("once"))
            } else {
                Ok(Action::requeue(Duration::MAX))
            })
        },
        |_, _, _| {
            errors.set(errors.get() + 1);
            Action::requeue(7 * SECOND)
        },
        Arc::new(()),
    );
    assert!(
        matches!(&within(6, &mut runs).await[..], [Err(Error::ReconcilerFailed(_, object))] if object.name == "a")
    );
    assert!(matches!(&within(3600, &mut runs).await[..], [Ok(_)]));
    assert_eq!((calls.get(), errors.get()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn shutdown_drains_and_has_a_deadline() {
    let reconcile = |request: Request<ConfigMap>, _| async move {
        sleep(if request.object.name_any() == "a-quick" { 3 * SECOND } else { Duration::MAX }).await;
        Ok::<_, io::Error>(Action::await_change())
    };
    let start = Instant::now();
    let controller = controller_of(&server_with(["a-quick", "b-hangs", "c-never-starts"]));
    let monitor = controller.monitor();
    let mut runs = controller
        .with_config(Config::default().concurrency(2).shutdown_timeout(10 * SECOND))
        .graceful_shutdown_on(sleep(SECOND))
        .run_requests(reconcile, Arc::new(()));
    let finished: Vec<_> = runs.by_ref().map(|report| report.unwrap().0.name).collect().await;
    assert_eq!(finished, ["a-quick"]);
    assert!(matches!(monitor.check_ready(), Err(NotReady::Stopped)));
    assert_eq!(start.elapsed().as_secs(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_live_change_overtakes_a_bulk_reconcile() {
    let server = server_with(0..100);
    let reconcile = |_, _| async {
        sleep(SECOND).await;
        Ok::<_, io::Error>(Action::await_change())
    };
    let controller = controller_of(&server)
        .with_config(Config::default().concurrency(1))
        .reconcile_all_on(stream::once(sleep(200 * SECOND)).flat_map(|()| stream::iter([(); 5])));
    let monitor = controller.monitor();
    let mut runs = controller.run_requests(reconcile, Arc::new(()));
    assert_eq!(within(199, &mut runs).await.len(), 100);
    let early = within(10, &mut runs).await.len();
    assert!(monitor.queue().background > 80 && monitor.queue().running == 1);

    server.state().put(CONFIG_MAPS, "live", json!({}));
    let names: Vec<_> =
        within(200, &mut runs).await.into_iter().map(|report| report.unwrap().0.name).collect();
    assert!(names[..3].contains(&"live".to_owned()), "{names:?}");
    assert_eq!(early + names.len(), 101, "the burst of five is one round");
}

#[tokio::test(start_paused = true)]
async fn a_standby_keeps_its_cache_warm_and_its_queue_bounded() {
    let server = server_with(["a"]);
    let ghosts = (0..20_000).map(|number| ObjectRef::new(&format!("ghost-{number}")).within("default"));
    let controller =
        controller_of(&server).reconcile_on(stream::iter(ghosts)).start_after(sleep(60 * SECOND));
    let (store, monitor) = (controller.store(), controller.monitor());
    let mut runs = controller.run_requests(rest, Arc::new(()));
    assert!(within(59, &mut runs).await.is_empty());
    assert_eq!(store.len(), 1);
    assert!(monitor.check_ready().is_ok());
    assert!(monitor.queue().live + monitor.queue().background < 1500);
    assert_eq!(within(2, &mut runs).await.iter().flatten().count(), 1);
    drop(runs);
    assert!(matches!(monitor.check_ready(), Err(NotReady::Stopped)));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_failing_makes_the_controller_unready_until_it_is_back() {
    let server = server_with(["a"]);
    let controller = controller_of(&server);
    let monitor = controller.monitor();
    let mut runs = controller.run_requests(rest, Arc::new(()));
    within(5, &mut runs).await;
    server.state().trouble = Some((Trouble::Status(503), 100));
    server.state().end_watches();
    within(20, &mut runs).await;
    assert!(monitor.check_ready().is_ok());
    within(20, &mut runs).await;
    assert!(
        monitor.check_ready().unwrap_err().to_string().contains("ConfigMap on cluster default is failing")
    );
    server.state().trouble = None;
    within(6, &mut runs).await;
    assert!(monitor.check_ready().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_closing_at_once_makes_the_controller_unready() {
    let server = server_with(["a"]);
    let controller = controller_of(&server);
    let monitor = controller.monitor();
    let mut runs = controller.run_requests(rest, Arc::new(()));
    within(5, &mut runs).await;
    server.state().watch_trouble = Some(Trouble::CloseAtOnce);
    server.state().end_watches();
    within(90, &mut runs).await;
    assert!(monitor.check_ready().unwrap_err().to_string().contains("closed the watch at once"));
    server.state().watch_trouble = None;
    within(31, &mut runs).await;
    assert!(monitor.check_ready().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_mapper_that_panics_costs_no_trigger() {
    let server = server_with(["a"]);
    let mapper = |_: Secret| -> Option<ObjectRef<ConfigMap>> { resume_unwind(Box::new("mapper")) };
    let controller =
        controller_of(&server).watches(Api::all(server.client()), watcher::Config::default(), mapper);
    let mut runs = controller.run_requests(rest, Arc::new(()));
    within(1, &mut runs).await;
    server.state().put(SECRETS, "s", json!({}));
    let reports = within(1, &mut runs).await;
    assert!(
        matches!(&reports[..], [Err(Error::RunnerError(RunnerError::MapperPanicked(_))), Ok(_)]),
        "{reports:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_controller_ends_with_its_streams() {
    for (last, reports) in [(Event::InitDone, "ok"), (Event::Init, "writer dropped")] {
        let (reader, writer) = reflector::store();
        let events = stream::iter([Event::Init, Event::InitApply(object("a", "u", 1)), last].map(Ok));
        let controller = Controller::for_stream(events.reflect(writer).applied_objects(), reader);
        let describe = |report| match report {
            Ok(_) => "ok",
            Err(Error::RunnerError(RunnerError::WriterDropped)) => "writer dropped",
            Err(other) => panic!("{other}"),
        };
        assert_eq!(
            controller.run_requests(rest, Arc::new(())).map(describe).collect::<Vec<_>>().await,
            [reports]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_observer_hears_of_the_steps_and_the_end_of_a_plain_functions_pass() {
    struct Heard(Mutex<Vec<String>>);

    impl ReconcileObserver for Heard {
        fn step_finished(&self, step: &StepRecord<'_>) {
            self.0.lock().push(format!("step {} {}", step.step, step.outcome));
        }

        fn reconciled(&self, pass: &ReconcileRecord<'_>) {
            self.0.lock().push(format!("pass {} {} {:?}", pass.name, pass.outcome, pass.error));
        }
    }

    let heard = Arc::new(Heard(Mutex::default()));
    let reconcile = |request: Request<ConfigMap>, _| async move {
        let _unfinished = request.pass.step("bake");
        Err::<Action, _>(Failure::terminal("no oven"))
    };
    let controller = controller_of(&server_with(["cake"])).with_observer(heard.clone());
    within(1, &mut controller.run_requests(reconcile, Arc::new(()))).await;
    let heard = heard.0.lock();
    assert!(heard.len() == 2 && heard[1].starts_with("pass cake failed Some(\"no oven"), "{heard:?}");
    assert_eq!(heard[0], "step bake abandoned");
}
