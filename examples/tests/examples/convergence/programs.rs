//! Operators that are programs of their own.

use std::{fs, process::Command, time::Duration};

use kube_client::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use kube_testkit::{ControlPlane, binaries::Binaries, convergence::Check, eventually};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{DUPLICATE, Outcome, assert_fails, order};
use crate::{bundle, replica::install_crd};

/// Takes kubectl, and a file for the ids of its processes. It makes a second ticket if it dies before it has marked the order.
const SCRIPT: &str = r#"
kubectl=$1 ids=$2
k() { "$kubectl" --cache-dir "$KUBECONFIG.cache" "$@"; }
sleep 600 &
echo $$ $! >>"$ids"
k get configmaps --selector 'order,!issued' --watch --output name | while read -r order; do
    k get "$order" --show-labels | grep -q issued && continue
    k create secret generic "ticket-$$"
    k label "$order" issued=true
done
"#;

#[tokio::test]
async fn a_crash_kills_a_script_with_its_children_and_finds_its_bug() {
    let (cluster, ids) = (ControlPlane::shared().await.unwrap(), NamedTempFile::new().unwrap());
    let arguments = [Binaries::find().await.unwrap().kubectl, ids.path().to_owned()];
    let check = Check::program(&cluster, move |_| {
        let mut command = Command::new("sh");
        command.args(["-c", SCRIPT, "operator"]).args(&arguments);
        command
    });
    // On a busy machine, kubectl takes seconds to start.
    let check = check.step("order", order).quiet_period(Duration::from_secs(5));
    assert_fails(check.replay("1:crash-after:POST:secrets:1"), &["after POST secrets/ticket-", DUPLICATE])
        .await;

    let ids = fs::read_to_string(&ids).unwrap();
    assert!(ids.lines().count() >= 4, "two clean runs, and two lives of the third: {ids}");
    for id in ids.split_whitespace() {
        eventually("each process to end", || async {
            let state = Command::new("ps").args(["-o", "stat=", "-p", id]).output().unwrap().stdout;
            // An orphan stays a zombie where nothing reaps it, as in many containers.
            matches!(state.trim_ascii_start().first(), None | Some(b'Z'))
        })
        .await;
    }
}

#[tokio::test]
async fn a_program_that_needs_a_fixed_port_passes_with_one_copy_at_a_time() {
    let cluster = ControlPlane::shared_local().await.unwrap();
    install_crd(bundle::OPERATOR, &cluster).await;
    // Below the ports of the test kit, and those that the system hands out.
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", fastrand::u16(10_000..12_000)));
    let address = addresses.find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap();
    let install = async |client| -> Outcome {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps.example.com", "v1", "Bundle"));
        let bundle =
            DynamicObject::new("app", &kind).data(json!({ "spec": { "manifests": bundle::LATER_SECRET } }));
        Api::default_namespaced_with(client, &kind).apply("test", &bundle).await?;
        Ok(())
    };
    let check = Check::program(&cluster, move |launch| {
        let mut command = Command::new(bundle::OPERATOR);
        command.args(["run", "--namespace", launch.namespace(), "--listen", &address]);
        command
    });
    let faults = "1:crash-after:PATCH:secrets:1,1:lost-response:PATCH:secrets:1";
    let report = check.step("install", install).concurrency(1).replay(faults).run().await.unwrap();
    assert_eq!(report.survived, 2);
}

#[tokio::test]
async fn a_program_that_exits_is_reported_with_its_last_words() {
    let check = Check::program(&ControlPlane::shared().await.unwrap(), |_| {
        let mut command = Command::new("sh");
        command
            .args(["-c", "echo no $WANTED in \"[$HOME]\" >&2; exit 3"])
            .env_clear()
            .env("WANTED", "licence");
        command
    });
    assert_fails(check, &["it exited: sh ended with exit status: 3", "no licence in []"]).await;
}
