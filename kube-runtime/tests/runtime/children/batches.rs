//! `apply_all` with typed children, and stages of the program's own.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use kube_client::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{Controller, pass::Batch};
use kube_testkit::{ControlPlane, eventually};
use serde_json::json;

use super::{Family, MANAGER, PLACES, RECORD, secret, text, typed};
use crate::{scene::Scene, stepper::Stepper};

#[tokio::test]
async fn a_stage_waits_for_a_job_to_complete_and_nothing_is_pruned_meanwhile() {
    // A controller manager would write the Job's status.
    let scene = Scene::on(ControlPlane::shared_local().await.unwrap()).await;
    scene.put_state("owner", "").await;
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config()).with_field_manager(MANAGER);
    let mut stepper = Stepper::of(controller.manages::<Secret>().manages::<Job>());
    let mut turn = stepper.next().await;
    turn.pass.children().apply_all([secret("old", ""), secret("app", "1")]).await.unwrap();
    assert!(scene.direct_api::<ConfigMap>().get("owner").await.unwrap().finalizers().is_empty());

    let pod = json!({ "containers": [{ "name": "a", "image": "a" }], "restartPolicy": "Never" });
    let job: Job =
        typed(json!({ "metadata": { "name": "migrate" }, "spec": { "template": { "spec": pod } } }));
    let batch = || Batch::new().with(job.clone()).then().with(secret("app", "2"));
    let time = "2026-01-01T00:00:00Z";
    // 1.30 refuses the first of these, and later versions demand it.
    let has_criteria = scene.plane.is_at_least("1.31").await.unwrap();
    let kinds = if has_criteria { &["SuccessCriteriaMet", "Complete"][..] } else { &["Complete"] };
    let conditions = Vec::from_iter(kinds.iter().map(|kind| json!({ "type": kind, "status": "True" })));
    let secrets = scene.direct_api::<Secret>();
    turn = stepper.again(turn).await;
    for (message, next_status) in [
        ("Job migrate: it has not started", json!({ "startTime": time })),
        (
            "Job migrate: it has not completed",
            json!({ "completionTime": time, "succeeded": 1, "conditions": conditions }),
        ),
    ] {
        let applied = turn.pass.children().apply_all(batch()).await.unwrap();
        turn.pass.children().prune().await.unwrap();
        assert_eq!((&*applied.ready().reason, &*applied.ready().message), ("Progressing", message));
        assert!(secrets.get("old").await.is_ok() && text(&secrets.get("app").await.unwrap()) == "1");
        // As a write of the pass, it is in the cache before the next one starts.
        let (jobs, patch) = (scene.api::<Job>(), Patch::Merge(json!({ "status": next_status })));
        turn.run(async move { jobs.patch_status("migrate", &PatchParams::default(), &patch).await })
            .await
            .unwrap();
        drop(turn);
        turn = stepper.next().await;
    }
    let applied = turn.pass.children().apply_all(batch()).await.unwrap();
    turn.pass.children().prune().await.unwrap();
    assert!(applied.is_ready() && text(&applied.get::<Secret>("app").unwrap()) == "2");
    assert!(secrets.get_opt("old").await.unwrap().is_none());
}

#[tokio::test]
async fn stages_are_pruned_in_reverse_one_in_each_pass_and_the_finalizer_goes_with_them() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let mut turn = family.first_turn(&mut stepper).await;
        let batch =
            Batch::new().with(secret("a", "")).then().with(secret("b", "")).then().with(secret("c", ""));
        assert!(family.children(&turn).apply_all(batch).await.unwrap().is_ready());
        assert_eq!(family.owner().await.unwrap().finalizers(), [RECORD]);

        for left in [&["a", "b"][..], &["a"], &[]] {
            drop(turn);
            turn = stepper.next().await;
            turn.pass.children().prune().await.unwrap();
            assert_eq!(family.names().await, left, "{place:?}");
        }
        eventually("the finalizer to go", || async { family.owner().await.unwrap().finalizers().is_empty() })
            .await;
    }
}
