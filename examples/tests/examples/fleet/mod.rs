//! The fleet operator, as real processes under the RBAC that it ships with.

mod hard_cases;
mod rig;

use kube_testkit::{ControlPlane, eventually};

use self::rig::Hub;

const LEADS: &str = r#"leader_election_master_status{name="fleet-operator"} 1"#;

#[tokio::test]
async fn two_replicas_go_through_a_hung_spoke_a_settings_change_and_a_failover() {
    let (hub, shared, private) = tokio::join!(Hub::start(), ControlPlane::shared(), ControlPlane::start());
    let (east, west) = tokio::join!(hub.spoke("east", shared.unwrap()), hub.spoke("west", private.unwrap()));
    let mut first = hub.replica().await;
    first.shows("/metrics", LEADS).await;
    let second = hub.replica().await;

    hub.publish("menu", "soup").await;
    hub.reports("menu", "Ready=True").await;
    for spoke in [&east, &west] {
        assert_eq!(spoke.holds("menu", "soup", None).await.binary_data.unwrap()["raw"].0, [255]);
        let watches: Vec<_> = spoke.proxy.requests().into_iter().filter(|it| it.is_watch()).collect();
        assert!(
            !watches.is_empty() && watches.iter().all(|it| it.accept.contains("as=PartialObjectMetadata"))
        );
    }
    let warm =
        r#"fleet_operator_cache_objects{cluster="spokes/west",controller="copier",kind="ConfigMap"} 1"#;
    second.shows("/metrics", warm).await;

    // The spoke that sorts first hangs, and the other gets a new copy before that pass has given up.
    east.proxy.black_hole();
    hub.publish("specials", "fish").await;
    west.holds("specials", "fish", None).await;
    assert_eq!(hub.readiness("specials").await, None);
    hub.source("menu", "stew").await;
    west.holds("menu", "stew", None).await;
    hub.reports("menu", "Ready=False SpokesFailed: spokes/east: ").await;
    hub.warns("ReconcileFailed", "menu").await;
    first.shows("/metrics", r#"steps_total{controller="copier",outcome="abandoned",step="copy"}"#).await;
    first.shows("/debug/objects", "/menu in cluster hub: failed passes in a row").await;
    assert!(first.get("/readyz").await.contains("200 OK"));

    hub.tag("blue").await;
    west.holds("menu", "stew", Some("blue")).await;
    hub.tag("not a label").await;
    hub.warns("InvalidSettings", "fleet-settings").await;
    for replica in [&first, &second] {
        replica.shows("/metrics", r#"fleet_operator_settings_valid{settings="tuning"} 0"#).await;
    }

    let standby = second.get("/metrics").await;
    assert!(!standby.contains(LEADS) && !standby.contains("reconciliations_total"));
    first.terminate().await;
    assert!(first.log().contains("released the lease"));
    second.shows("/metrics", LEADS).await;
    hub.source("menu", "pie").await;
    west.holds("menu", "pie", Some("blue")).await;

    east.proxy.heal();
    east.holds("menu", "pie", Some("blue")).await;
    hub.reports("menu", "Ready=True").await;
    hub.tag("").await;
    west.holds("menu", "pie", None).await;
    hub.delete("Spread", "menu").await;
    hub.loses_spread("menu").await;
    assert!(!east.has("menu").await && !west.has("menu").await);

    hub.delete("Secret", "east").await;
    eventually("its series to leave", || async { !second.get("/metrics").await.contains("spokes/east") })
        .await;
    for log in [first.log(), second.log()] {
        assert!(!log.contains("forbidden"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs promtool; `just promtool` runs it"]
async fn promtool_accepts_the_alerts_and_sees_them_fire() {
    let promtool = kube_testkit::binaries::promtool().await.unwrap();
    for (verb, file) in [("check", "deploy/alerts.yaml"), ("test", "tests/examples/fleet/alerts.test.yaml")] {
        let mut command = tokio::process::Command::new(&promtool);
        let output = command.args([verb, "rules", file]).current_dir(env!("CARGO_MANIFEST_DIR")).output();
        let output = output.await.unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}
