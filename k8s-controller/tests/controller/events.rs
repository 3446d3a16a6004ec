use std::{sync::Arc, time::Duration};

use k8s_controller::events::{EventRecorder, PublishError};
use kube_testkit::{Fault, FaultProxy, Match, eventually};

use crate::scene::{Scene, baked, spawn};

#[tokio::test]
async fn a_conflict_is_retried_without_an_event() {
    let scene = Scene::new().await;
    scene.put("cake", "conflict", "").await;
    let _controller = scene.start::<false>();
    eventually("two retries", || async { scene.log.retries.lock().len() == 3 }).await;
    assert_eq!(scene.log.summaries(), ["cake apply failed"; 3]);
    assert!(scene.events("cake").await.is_empty());
}

#[tokio::test]
async fn a_reconciler_publishes_its_own_events() {
    let scene = Scene::new().await;
    let cake = scene.put("cake", "announce", "").await;
    let _controller = scene.start::<false>();
    assert_eq!(scene.event("cake").await, "Normal Baked: ");
    assert_eq!(scene.events("cake").await[0].regarding.as_ref().unwrap().uid, cake.metadata.uid);
}

#[tokio::test]
async fn a_hung_event_neither_fails_a_pass_nor_counts_in_a_failed_one() {
    let scene = Scene::new().await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    proxy.inject(Match::any(), Fault::hang());
    let limit = Duration::from_secs(2);
    let recorder = EventRecorder::new(proxy.client().await.unwrap(), "bakery".into()).with_timeout(limit);
    let controller = scene.controller::<false>(&scene.client).with_event_recorder(Arc::new(recorder.clone()));
    let _controller = spawn(controller.run());

    let cake = scene.put("cake", "announce", "").await;
    scene.put("bread", "fail", "").await;
    assert!(matches!(recorder.publish(&cake, &baked()).await, Err(PublishError::Timeout(_))));
    assert!(scene.log.pass("cake apply completed").await.duration >= limit);
    assert!(scene.log.pass("bread apply failed").await.duration < limit);
}

#[tokio::test]
async fn a_repeat_after_forgetting_is_a_new_event() {
    let scene = Scene::new().await;
    let (recorder, cake) = (scene.recorder(&scene.client), scene.put("cake", "", "").await);
    for (forgotten, events) in [(&cake, 1), (&scene.put("bread", "", "").await, 1), (&cake, 2)] {
        recorder.forget(forgotten);
        recorder.publish(&cake, &baked()).await.unwrap();
        assert_eq!(scene.events("cake").await.len(), events);
    }
}
