//! The bounds on the wait for an object's own writes.

use std::{io, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::Api;
use kube_runtime::{
    Controller, Informer,
    controller::{Action, QueueStatus, Request},
    watcher,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::model::{CONFIG_MAPS, NAMESPACE, SECRETS, Server, Trouble};

/// Makes a run create a Secret whose event never arrives, and then has all requests meet `trouble` for ten minutes. Gives the time until the
/// next run has ended, whether the cache then has the Secret, and the counts.
async fn after_a_lost_event(trouble: Option<Trouble>) -> (u64, bool, QueueStatus) {
    let server = Server::default();
    server.state().put(CONFIG_MAPS, "a", json!({}));
    let client = server.client();
    let secrets = Informer::new(Api::<Secret>::all(client.clone()), Default::default());
    let store = secrets.wait_until_ready().await.unwrap();
    let reconcile = |request: Request<ConfigMap>, server: Arc<Server>| async move {
        if server.state().objects(SECRETS).next().is_none() {
            server.state().silence_watches();
            let secret = serde_json::from_value(json!({ "metadata": { "name": "child" } }))?;
            let secrets = Api::<Secret>::namespaced(request.cluster.client(), NAMESPACE);
            secrets.create(&Default::default(), &secret).await.map_err(io::Error::other)?;
            server.state().trouble = trouble.map(|trouble| (trouble, 100));
            tokio::spawn(async move {
                sleep(Duration::from_secs(600)).await;
                server.state().trouble = None;
            });
        }
        io::Result::Ok(Action::requeue(Duration::ZERO))
    };
    let controller = Controller::new(Api::all(client), Default::default());
    let monitor = controller.monitor();
    let mut runs = controller.run_requests(reconcile, Arc::new(server));
    runs.next().await.unwrap().unwrap();
    let start = Instant::now();
    // The errors are those of the watches.
    while runs.next().await.unwrap().is_err() {}
    (start.elapsed().as_secs(), store.len() == 1, monitor.queue())
}

#[tokio::test(start_paused = true)]
async fn creates_that_keep_failing_in_doubt_leave_the_watch_time_between_lists() {
    let server = Server::default();
    (0..20).for_each(|number| server.state().put(CONFIG_MAPS, &number.to_string(), json!({})));
    let client = server.client();
    let secrets = Informer::new(Api::<Secret>::all(client.clone()), Default::default());
    secrets.wait_until_ready().await.unwrap();
    let reconcile = |request: Request<ConfigMap>, server: Arc<Server>| async move {
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        let unnamed = serde_json::from_value(json!({ "metadata": { "generateName": "child-" } }))?;
        let secrets = Api::<Secret>::namespaced(request.cluster.client(), NAMESPACE);
        server.state().write_trouble = Some(Trouble::Status(500));
        secrets.create(&Default::default(), &unnamed).await.unwrap_err();
        io::Result::Ok(Action::requeue(Duration::ZERO))
    };
    fastrand::seed(1);
    let controller = Controller::new(Api::all(client), Default::default());
    let monitor = controller.monitor();
    let runs =
        controller.run_requests(reconcile, Arc::new(server)).take_until(sleep(Duration::from_secs(60)));
    assert!(runs.count().await >= 100);
    assert!(secrets.health()[0].lists <= 14, "{:?}", secrets.health());
    assert_eq!(monitor.queue().write_waits_given_up, 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_during_a_slow_list_causes_no_second_list() {
    let server = Server::default();
    server.state().put(CONFIG_MAPS, "a", json!({}));
    (0..100).for_each(|number| server.state().put(SECRETS, &number.to_string(), json!({})));
    server.state().latency = Duration::from_secs(1);
    fastrand::seed(1);
    let client = server.client();
    let secrets = Informer::new(Api::<Secret>::all(client.clone()), watcher::Config::default().page_size(1));
    let reconcile = |request: Request<ConfigMap>, _| async move {
        sleep(Duration::from_secs(2)).await;
        let secret = serde_json::from_value(json!({ "metadata": { "name": "child" } }))?;
        let _ = Api::<Secret>::namespaced(request.cluster.client(), NAMESPACE)
            .create(&Default::default(), &secret)
            .await;
        io::Result::Ok(Action::requeue(Duration::ZERO))
    };
    let controller = Controller::new(Api::all(client), Default::default());
    let (monitor, start) = (controller.monitor(), Instant::now());
    controller.run_requests(reconcile, Arc::new(())).take(2).count().await;
    assert!(start.elapsed() > Duration::from_secs(40), "the list was too quick to tell");
    assert_eq!((secrets.store().unwrap().len(), monitor.queue().write_wait_lists), (101, 0));
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_waited_for_five_seconds_and_a_list_for_as_long_as_it_takes() {
    for (trouble, expected) in
        [(None, 5..6), (Some(Trouble::Hang), 600..900), (Some(Trouble::Status(429)), 600..900)]
    {
        let (seconds, is_cached, queue) = after_a_lost_event(trouble).await;
        assert!(expected.contains(&seconds) && is_cached, "{trouble:?}: {seconds}");
        assert_eq!((queue.write_waits, queue.write_wait_lists, queue.write_waits_given_up), (1, 1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_whose_reads_stall_holds_up_no_object_and_gets_no_second_child() {
    let (hub, spoke) = (Server::default(), Server::default());
    hub.state().put(CONFIG_MAPS, "a", json!({}));
    let secrets = Api::<Secret>::namespaced(spoke.client(), NAMESPACE);
    let informer = Informer::new(secrets.clone(), Default::default());
    let store = informer.wait_until_ready().await.unwrap();
    spoke.state().silence_watches();
    let reconcile = |_: Request<ConfigMap>, spoke: Arc<Server>| {
        let (secrets, store) = (secrets.clone(), store.clone());
        async move {
            if store.is_empty() {
                let child = json!({ "metadata": { "name": format!("child-{}", fastrand::u32(..)) } });
                secrets.create(&Default::default(), &serde_json::from_value(child).unwrap()).await?;
                spoke.state().list_trouble = Some(Trouble::Hang);
            }
            Ok::<_, kube_client::Error>(Action::requeue(Duration::from_secs(1)))
        }
    };
    let controller = Controller::new(Api::all(hub.client()), Default::default());
    let mut runs = controller.run_requests(reconcile, Arc::new(spoke.clone()));
    runs.next().await.unwrap().unwrap();
    let refusal = runs.next().await.unwrap().unwrap_err();
    assert!(format!("{refusal:?}").contains("CacheBehind"), "{refusal:?}");

    spoke.state().list_trouble = None;
    while runs.next().await.unwrap().is_err() {}
    assert_eq!((store.len(), spoke.state().objects(SECRETS).count()), (1, 1));
}
