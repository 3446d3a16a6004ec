use std::{collections::BTreeSet, process::Stdio, sync::Arc};

use k8s_controller::{Controller, LeaderElection, Manager, PrometheusMetrics, ShardBy, Sharding};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::api::{Patch, PatchParams};
use kube_runtime::{
    Clusters, Informer, Settings,
    clusters::{ManualProvider, Member},
};
use kube_testkit::{FaultProxy, eventually};
use prometheus::{IntCounter, Registry, TextEncoder};
use tokio::io::AsyncWriteExt;

use crate::scene::{Running, Scene, Script, own_maps, spawn};

#[tokio::test]
#[ignore = "needs promtool; `just promtool` runs it"]
async fn promtool_accepts_the_metrics() {
    let page = export_every_series().await;
    let mut command = tokio::process::Command::new(kube_testkit::binaries::promtool().await.unwrap());
    let command = command.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut promtool = command.spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).await.unwrap();
    let output = promtool.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The page has exactly the series that a page of the manual lists, and `others`.
pub(crate) fn assert_documented(page: &str, manual: &str, prefix: &str, others: &[&str]) {
    let manual = format!("{}/../docs/{manual}", env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(manual).unwrap().replace("PREFIX", prefix);
    let rows = manual
        .lines()
        .filter(|it| ["| counter", "| gauge", "| histogram"].iter().any(|kind| it.contains(kind)));
    let documented: BTreeSet<_> =
        rows.filter_map(|row| row.split('`').nth(1)).chain(others.iter().copied()).collect();
    let exported = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(BTreeSet::from_iter(exported), documented);
}

#[tokio::test]
async fn a_manager_exports_every_documented_series_and_a_clusters_leave_with_it() {
    let page = export_every_series().await;
    assert_documented(&page, "observability.md", "my_bakery", &["loaves_total"]);
}

/// Checks the values of a manager's series, and gives the page that has all of them.
async fn export_every_series() -> String {
    let scene = Scene::new().await;
    let down = FaultProxy::start(&scene.cluster).await.unwrap();
    down.refuse();
    let provider = ManualProvider::new();
    provider.add(Member::new("up", scene.client.clone()));
    provider.add(Member::new("down \"\n", down.client().await.unwrap()));
    let fleet = Clusters::new("fleet", provider.clone());
    let maps =
        Informer::<ConfigMap>::builder(&fleet).config(own_maps()).namespaces([&scene.namespace]).start();
    let size = Settings::watch(scene.maps.clone(), "cake", |values| values.get::<u8>("size"));
    let size = size.or_default().start().await.unwrap();
    scene.put("cake", "wait", "").await;
    scene.put("bread", "fail", "").await;

    // Two controllers, and two inputs of each, share one watch and one client.
    let controller = |name| {
        let controller = Controller::for_informer(&maps, Script::<false>::new(&scene.log)).with_name(name);
        controller.with_controller(|it| it.owns_informer(&maps))
    };
    let registry = Registry::new();
    registry.register(Box::new(IntCounter::new("loaves_total", "The program's own.").unwrap())).unwrap();
    // A manager is elected or sharded, so the series of sharding come from one that is not run.
    let election = |name| LeaderElection::new(scene.client.clone(), &scene.namespace, name, "me");
    let metrics = PrometheusMetrics::new("my_bakery").unwrap();
    metrics.track_sharding(&Sharding::new(election("shards"), ShardBy::Object));
    let manager = Manager::new("my-bakery")
        .metrics(Arc::new(metrics))
        .leader_election(election("lead"))
        .track_settings("size", &size)
        .registry(registry);
    let running = Running::start(manager.add(controller("a")).add(controller("b"))).await;

    for line in [
        r#"my_bakery_reconciliations_total{controller="a",outcome="waiting",phase="apply"} 1"#,
        r#"my_bakery_reconciliations_total{controller="b",outcome="failed",phase="apply"} 3"#,
        r#"my_bakery_reconciliation_duration_seconds_bucket{controller="a",phase="apply",le="30"} 4"#,
        r#"my_bakery_reconciliation_steps_total{controller="a",outcome="abandoned",step="work"} 3"#,
        r#"my_bakery_reconciliation_step_duration_seconds_count{controller="a",step="work"} 4"#,
        r#"workqueue_adds_total{controller="a",name="a"} 4"#,
        r#"workqueue_retries_total{controller="a",name="a"} 3"#,
        r#"workqueue_work_duration_seconds_count{controller="a",name="a"} 4"#,
        r#"leader_election_master_status{name="lead"} 1"#,
        r#"my_bakery_cache_objects{cluster="fleet/up",controller="a",kind="ConfigMap"} 2"#,
        r#"my_bakery_watch_healthy{cluster="fleet/up",controller="b",kind="ConfigMap"} 1"#,
        r#"my_bakery_watch_healthy{cluster="fleet/down \"\n",controller="b",kind="ConfigMap"} 0"#,
        r#"my_bakery_cluster_reachable{cluster="fleet/down \"\n"} 0"#,
        r#"my_bakery_client_requests_total{cluster="fleet/up",code="201",method="PATCH"} 2"#,
        r#"my_bakery_settings_valid{settings="size"} 1"#,
        "loaves_total 0",
    ] {
        running.shows("/metrics", 200, &format!("{line}\n")).await;
    }
    let edit = Patch::Merge(serde_json::json!({ "data": { "size": "huge" } }));
    scene.maps.patch("cake", &PatchParams::default(), &edit).await.unwrap();
    let page =
        running.shows("/metrics", 200, r#"my_bakery_settings_rejections_total{settings="size"} 1"#).await;
    assert!(!page.contains("cake") && !page.contains("bread"));
    let samples = page.lines().filter(|line| !line.starts_with('#')).map(|it| it.rsplit_once(' ').unwrap().0);
    assert_eq!(samples.clone().count(), BTreeSet::from_iter(samples).len());

    provider.remove("down \"\n");
    eventually("the series to leave", || async { !running.get("/metrics").await.1.contains("fleet/down") })
        .await;
    page
}

#[tokio::test]
async fn metrics_work_without_a_manager_and_two_prefixes_share_a_registry() {
    let scene = Scene::new().await;
    let (metrics, registry) = (PrometheusMetrics::with_buckets("one", vec![600.0]).unwrap(), Registry::new());
    registry.register(Box::new(metrics.clone())).unwrap();
    registry.register(Box::new(PrometheusMetrics::new("two").unwrap())).unwrap();
    metrics.track_clusters(&Clusters::new("extra", scene.client.clone()));
    let metrics = Arc::new(metrics);
    let controller =
        scene.controller::<false>(&scene.client).with_observer(metrics.clone()).with_observer(metrics);
    let _controller = spawn(controller.run());

    scene.put("cake", "hold", "").await;
    scene.log.call("apply cake").await;
    let page = || TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let idle = "workqueue_longest_running_processor_seconds{controller=\"ConfigMap\",name=\"ConfigMap\"} 0\n";
    assert!(!page().contains(idle) && page().contains(r#"one_cluster_reachable{cluster="extra"} 1"#));
    scene.log.gate.cancel();
    eventually("the end of the run", || async { page().contains(idle) }).await;
    assert!(
        page().contains("_duration_seconds_bucket{controller=\"ConfigMap\",phase=\"apply\",le=\"600\"} 1\n")
    );
}

#[test]
fn a_bad_prefix_or_bad_buckets_are_refused_at_once() {
    assert!(PrometheusMetrics::new("my-bakery").unwrap_err().to_string().contains("my-bakery"));
    assert!(PrometheusMetrics::with_buckets("bakery", vec![2.0, 1.0]).is_err());
}
