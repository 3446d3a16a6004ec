//! Managers that share the work.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use k8s_controller::{Controller, LeaderElection, Manager, ShardBy, Sharding};
use kube_testkit::eventually;

use crate::scene::{Log, Running, Scene, Script, own_maps};

struct Replica {
    running: Running,
    /// What its controller under a finalizer has done.
    log: Arc<Log>,
    /// The same for its unsharded controller, and for its leader's task.
    leader_log: Arc<Log>,
}

impl Replica {
    /// Without `buckets` it is elected.
    async fn start(scene: &Scene, identity: &str, buckets: Option<u16>) -> Self {
        let client = scene.cluster.client().await.unwrap();
        let (log, leader_log) = (Arc::<Log>::default(), Arc::<Log>::default());
        // Only the first controller holds its passes.
        leader_log.gate.cancel();
        let shared =
            Controller::namespaced(client.clone(), Script::<true>::new(&log), &scene.namespace, own_maps());
        let single = Controller::namespaced(
            client.clone(),
            Script::<false>::new(&leader_log),
            &scene.namespace,
            own_maps(),
        );
        let task_log = Arc::clone(&leader_log);
        let manager = Manager::new("bakery")
            .explain(true)
            .add(shared.with_name("shared"))
            .add_unsharded(single)
            .leader_task("task", move |_| {
                task_log.calls.lock().push("task".to_owned());
                async { Ok::<_, Infallible>(()) }
            });
        let election = LeaderElection::new(client, &scene.namespace, "lead", identity);
        let manager = match buckets {
            Some(buckets) => manager.sharding(Sharding::with_buckets(election, ShardBy::Object, buckets)),
            None => manager.leader_election(election),
        };
        Self { running: Running::start(manager).await, log, leader_log }
    }

    async fn owns(&self, share: &str) {
        self.running.shows("/readyz", 200, &format!("owns {share} buckets")).await;
    }

    /// The objects for which its first controller has called this method.
    fn called(&self, method: &str) -> BTreeSet<String> {
        let calls = self.log.calls.lock();
        calls.iter().filter_map(|call| Some(call.strip_prefix(method)?.trim().to_owned())).collect()
    }

    async fn stop(&mut self) {
        self.running.stop.cancel();
        (&mut self.running.task).await.unwrap().unwrap();
    }
}

fn names() -> impl Iterator<Item = String> {
    (0..30).map(|number| format!("team-{number:03}"))
}

#[tokio::test]
async fn each_object_has_one_replica_the_rest_has_one_leader_and_no_cleanup_is_lost_in_a_handover() {
    let scene = Scene::new().await;
    let first = Replica::start(&scene, "first", Some(8)).await;
    first.leader_log.call("task").await;
    let second = Replica::start(&scene, "second", Some(8)).await;
    first.owns("4 of 8").await;
    second.owns("4 of 8").await;
    for name in names() {
        scene.put(&name, "", "").await;
        first.leader_log.call(&format!("apply {name}")).await;
    }
    eventually("all objects", || async {
        first.called("apply").union(&second.called("apply")).count() == 30
    })
    .await;
    assert!(first.called("apply").is_disjoint(&second.called("apply")));
    assert!(second.leader_log.calls.lock().is_empty());

    let [held, free] = [0, 1].map(|place| first.called("apply").into_iter().nth(place).unwrap());
    let page = format!("/debug/objects/shared/{}/{free}", scene.namespace);
    second.running.shows(&page, 200, "which does not run here: \"first_").await;
    #[cfg(feature = "prometheus")]
    for line in [
        r#"bakery_shard_buckets{name="lead"} 8"#,
        r#"bakery_shard_buckets_owned{name="lead"} 4"#,
        r#"bakery_shard_acquisitions_total{name="lead"} 4"#,
        r#"bakery_shard_members{name="lead"} 2"#,
        r#"bakery_shard_blocked{name="lead"} 0"#,
        r#"leader_election_master_status{name="lead"} 0"#,
    ] {
        second.running.shows("/metrics", 200, line).await;
    }

    // A pass that is under way at the shutdown keeps its own bucket, and no other.
    first.log.calls.lock().clear();
    scene.put(&held, "hold", "").await;
    first.log.call(&format!("apply {held}")).await;
    first.running.stop.cancel();
    for name in names() {
        scene.delete(&name).await;
    }
    second.owns("7 of 8").await;
    assert!(!second.called("cleanup").contains(&held) && second.leader_log.calls.lock().is_empty());

    first.log.gate.cancel();
    eventually("all cleanups", || async {
        first.called("cleanup").union(&second.called("cleanup")).count() == 30
    })
    .await;
    assert!(second.called("cleanup").contains(&held));
    second.leader_log.call("task").await;
}

#[tokio::test]
async fn an_upgrade_to_sharding_to_more_buckets_and_back_has_one_kind_of_replica_at_work() {
    let scene = Scene::new().await;
    scene.put("a", "", "").await;
    let mut working = Replica::start(&scene, "elected", None).await;
    working.log.call("apply a").await;
    for (buckets, waits_for) in [(Some(4), "elected"), (Some(8), "sharded-by-object-into-4"), (None, "")] {
        let next = Replica::start(&scene, "next", buckets).await;
        if buckets.is_some() {
            next.running
                .shows("/readyz", 200, &format!("waiting for the lease lead, whose holder {waits_for:?}"))
                .await;
        } else {
            let page = format!("/debug/objects/shared/{}/a", scene.namespace);
            next.running.shows(&page, 200, "it waits for the lease").await;
        }
        let name = format!("meanwhile-{}", buckets.unwrap_or(0));
        scene.put(&name, "", "").await;
        working.log.call(&format!("apply {name}")).await;
        assert!(next.log.calls.lock().is_empty() && next.leader_log.calls.lock().is_empty());

        working.stop().await;
        next.log.call("apply a").await;
        working = next;
    }
}
