//! The command `plan` of the example operators, as real processes.

mod property;

use std::fs;

use http::Method;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    Api,
    api::{Patch, PatchParams},
};
use kube_testkit::{ControlPlane, FaultProxy};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::{bundle, database};

pub(crate) struct Planned {
    status: i32,
    pub(crate) stdout: String,
    stderr: String,
}

impl Planned {
    #[track_caller]
    pub(crate) fn assert(&self, status: i32, parts: &[&str]) {
        let Self { stdout, stderr, .. } = self;
        assert_eq!(self.status, status, "{stdout}{stderr}");
        for part in parts {
            assert!(stdout.contains(part) || stderr.contains(part), "no {part:?} in:\n{stdout}{stderr}");
        }
    }
}

/// Plans as an administrator, and checks that no real write has left the process.
pub(crate) async fn plan(operator: &str, server: &ControlPlane, options: &[&str]) -> Planned {
    let (proxy, kubeconfig) = (FaultProxy::start(server).await.unwrap(), NamedTempFile::new().unwrap());
    fs::write(&kubeconfig, proxy.kubeconfig()).unwrap();
    let output =
        Command::new(operator).arg("plan").args(options).env("KUBECONFIG", kubeconfig.path()).output();
    let output = output.await.unwrap();
    for request in proxy.requests() {
        let is_dry_run = request.uri.query().is_some_and(|query| query.ends_with("dryRun=All"));
        assert!(request.method == Method::GET || is_dry_run, "{} {}", request.method, request.uri);
        assert!(
            !request.uri.path().contains("/leases") && !request.uri.path().contains("/events"),
            "{}",
            request.uri
        );
    }
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Planned { status: output.status.code().unwrap(), stdout, stderr }
}

#[tokio::test]
async fn a_plan_shows_what_would_become_of_each_database() {
    let server = ControlPlane::shared_local().await.unwrap();
    let site = database::Site::on(&server).await;
    let planned = async |options: &[&str]| {
        plan(database::OPERATOR, &server, &[&["--namespace", &site.namespace], options].concat()).await
    };
    for name in ["idle", "paused", "shop"] {
        site.put_database(name, json!({ "image": "db:1", "replicas": 2 })).await;
    }
    let mut replica = site.replica().await;
    for name in ["idle", "paused", "shop"] {
        site.reports(name, "False ReplicasNotReady").await;
    }
    planned(&[]).await.assert(0, &["Objects planned: 3, of which 3 need nothing."]);
    replica.terminate().await;

    site.put_database("shop", json!({ "image": "db:2", "replicas": 1 })).await;
    site.put_database("new", json!({ "image": "db:1" })).await;
    let pause = Patch::Merge(json!({ "metadata": { "annotations": { "kube-runtime/paused": "true" } } }));
    site.databases.patch("paused", &PatchParams::default(), &pause).await.unwrap();
    let expected = [
        "  + create Secret new-password\n  + create ConfigMap new-0\n",
        "  is paused\n",
        "  ~ update StatefulSet shop, which RESTARTS PODS and STOPS PODS\n      /spec/replicas: 2 -> 1\n",
        "      /spec/template/spec/containers/0/image: \"db:1\" -> \"db:2\"\n  - delete ConfigMap shop-1\n",
        "To create: 4. To update: 3. To recreate: 0. To delete: 1.\nChanges that restart pods: 1.\n",
    ];
    planned(&[]).await.assert(1, &expected);
    assert!(site.api::<ConfigMap>().get_opt("shop-1").await.unwrap().is_some());

    let json: Value = planned(&["--json"]).await.stdout.parse().unwrap();
    let password = &json["controllers"][0]["objects"][0]["changes"][0];
    assert_eq!(
        password["fields"][0],
        json!({ "path": "/data/password", "before": null, "after": "(hidden)" })
    );

    let foreign = serde_json::from_value(json!({ "metadata": { "name": "new-password" } })).unwrap();
    site.api::<Secret>().create(&Default::default(), &foreign).await.unwrap();
    planned(&[])
        .await
        .assert(2, &["  fails, so what follows is unknown: Secret new-password", "Passes that fail: 1."]);
}

#[tokio::test]
async fn a_plan_compares_the_crd_with_the_clusters() {
    let server = ControlPlane::start().await.unwrap();
    let planned = async || plan(database::OPERATOR, &server, &[]).await;
    planned().await.assert(1, &["CRD databases.db.example.com is new", "Objects planned: 0"]);

    crate::replica::install_crd(database::OPERATOR, &server).await;
    planned().await.assert(0, &["there is no object to plan"]);
    plan(database::OPERATOR, &server, &["--namespace", "defualt"])
        .await
        .assert(2, &["defualt does not exist"]);

    let crds = Api::<CustomResourceDefinition>::all(server.client().await.unwrap());
    let edit = async |operations: Value| {
        let patch = Patch::<()>::Json(serde_json::from_value(operations).unwrap());
        crds.patch("databases.db.example.com", &PatchParams::default(), &patch).await.unwrap();
    };
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    edit(json!([{ "op": "remove", "path": format!("{fields}/backup") }])).await;
    planned().await.assert(1, &["changes, and breaks nothing"]);

    edit(json!([
        { "op": "add", "path": format!("{fields}/color"), "value": { "type": "string" } },
        { "op": "remove", "path": format!("{fields}/replicas/maximum") },
    ]))
    .await;
    planned()
        .await
        .assert(1, &["  v1: spec.color: it is removed\n", "  v1: spec.replicas: it gets the maximum 1000"]);

    // An earlier release stored and served v1alpha1 alone.
    let mut crd = crds.get("databases.db.example.com").await.unwrap();
    let mut old = crd.spec.versions[0].clone();
    old.name = "v1alpha1".into();
    (crd.spec.versions[0].served, crd.spec.versions[0].storage) = (false, false);
    edit(json!([{ "op": "replace", "path": "/spec/versions", "value": [crd.spec.versions[0], old] }])).await;
    let expected = [
        "is not planned: the cluster does not serve db.example.com/v1 yet",
        "A migration would store each object",
    ];
    plan(database::OPERATOR, &server, &["--migrate-storage"]).await.assert(1, &expected);

    // The fleet operator's own CRD is missing too, and its informer is not one that waits for it.
    let fleet = plan(env!("CARGO_BIN_EXE_fleet-operator"), &server, &[]).await;
    fleet.assert(2, &["error: cannot plan the controller copier", "Spread"]);
}

#[tokio::test]
async fn what_a_dry_run_cannot_judge_is_unknown_and_a_wait_is_named() {
    let site = bundle::Site::new().await;
    let planned = async || {
        plan(bundle::OPERATOR, &site.server, &["--namespace", &site.namespace, "--cluster-wide"]).await
    };
    let namespace = format!("{}-new", site.namespace);
    site.put(&[
        &format!("{{ apiVersion: v1, kind: Namespace, metadata: {{ name: {namespace} }} }}"),
        &format!("{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: map, namespace: {namespace} }} }}"),
    ])
    .await;
    let unknown = format!(
        "  + create ConfigMap map in namespace {namespace}\n      unknown: its namespace does not exist yet\n"
    );
    planned().await.assert(1, &["  + create Namespace", &unknown, "Writes whose effect is unknown: 1."]);

    site.put(&[
        &format!("{{ apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{ name: {namespace} }}, value: 1 }}"),
        &format!(
            "{{ apiVersion: v1, kind: Pod, metadata: {{ name: pod }}, \
             spec: {{ priorityClassName: {namespace}, containers: [{{ name: a, image: a }}] }} }}"
        ),
    ])
    .await;
    planned().await.assert(1, &[&format!("      unknown: it needs {namespace}, which does not exist yet\n")]);

    site.put(&[bundle::DEPLOYMENT, bundle::LATER_SECRET]).await;
    let waiting = planned().await;
    waiting
        .assert(1, &["  + create Deployment web\n", "  waits, so what follows is unknown: Deployment web: "]);
    assert!(!waiting.stdout.contains("create Secret"), "{}", waiting.stdout);
}
