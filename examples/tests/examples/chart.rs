//! The command `chart`, and its chart under the real Helm.

use std::{fs, path::Path};

use k8s_controller::{Manager, manifests::RELEASE_NAMESPACE};
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{Api, core::manifest};
use kube_testkit::ControlPlane;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::database::OPERATOR;

/// Stdout after a success, and stderr otherwise.
async fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

async fn chart(operator: &str, folder: &Path) -> Result<String, String> {
    let mut command = Command::new(operator);
    output_of(
        command.arg("chart").arg(folder).args(["--image", "operator:1"]).env("KUBECONFIG", "/nonexistent"),
    )
    .await
}

/// `arguments` has spaces between them, and `CHART` for the folder.
async fn helm(server: &ControlPlane, chart: &Path, arguments: &str) -> Result<String, String> {
    let arguments =
        arguments.split(' ').map(|word| if word == "CHART" { chart.as_os_str() } else { word.as_ref() });
    output_of(Command::new("helm").args(arguments).env("KUBECONFIG", server.kubeconfig_path())).await
}

#[tokio::test]
async fn a_chart_overwrites_only_an_earlier_chart() {
    let folder = tempfile::tempdir().unwrap();
    let (own, foreign) = (folder.path().join("own"), folder.path().join("Chart.yaml"));
    chart(OPERATOR, &own).await.unwrap();
    fs::write(own.join("templates/extra.yaml"), "kept").unwrap();
    chart(OPERATOR, &own).await.unwrap();
    assert_eq!(fs::read_to_string(own.join("templates/extra.yaml")).unwrap(), "kept");

    fs::write(&foreign, "name: mine").unwrap();
    assert!(chart(OPERATOR, folder.path()).await.unwrap_err().contains("nothing was written"));
    assert_eq!(fs::read_to_string(foreign).unwrap(), "name: mine");
}

#[tokio::test]
#[ignore = "needs helm; `just helm` runs it"]
async fn helm_renders_each_operators_manifests() {
    let server = ControlPlane::shared_local().await.unwrap();
    let others = [
        env!("CARGO_BIN_EXE_bundle-operator"),
        env!("CARGO_BIN_EXE_fleet-operator"),
        env!("CARGO_BIN_EXE_site-operator"),
    ];
    for operator in others.into_iter().chain([OPERATOR]) {
        let folder = tempfile::tempdir().unwrap();
        chart(operator, folder.path()).await.unwrap();
        helm(&server, folder.path(), "lint --strict CHART").await.unwrap();

        // YAML would take this namespace for a number.
        let rendered = helm(&server, folder.path(), "template any CHART --namespace 123").await.unwrap();
        let printed =
            output_of(Command::new(operator).args(["manifests", "--namespace", "123", "operator:1"]))
                .await
                .unwrap();
        let [rendered, printed] = [rendered, printed].map(|text| {
            let mut objects: Vec<_> =
                manifest::parse(&text).unwrap().iter().map(|object| json!(object)).collect();
            objects.sort_by_key(|object| object["kind"].to_string());
            objects
        });
        assert_eq!(rendered.len(), printed.len());
        for (rendered, mut printed) in rendered.into_iter().zip(printed) {
            let empty_values = json!({ "nodeSelector": {}, "affinity": {}, "tolerations": [], "topologySpreadConstraints": [], "imagePullSecrets": [] });
            let added = match printed["kind"].as_str() {
                Some("CustomResourceDefinition") => {
                    json!({ "metadata": { "annotations": { "helm.sh/resource-policy": "keep" } } })
                }
                Some("Deployment") => json!({ "spec": { "template": { "spec": empty_values } } }),
                _ => json!({}),
            };
            json_patch::merge(&mut printed, &added);
            assert_eq!(rendered, printed);
        }
    }
}

#[tokio::test]
#[ignore = "needs helm; `just helm` runs it"]
async fn helm_installs_upgrades_and_uninstalls_and_the_crd_stays() {
    let (server, folder) = (ControlPlane::start().await.unwrap(), tempfile::tempdir().unwrap());
    let helm = async |arguments: &str| {
        helm(&server, folder.path(), &format!("{arguments} --namespace databases")).await
    };
    let client = server.client().await.unwrap();
    let deployments = Api::<Deployment>::namespaced(client.clone(), "databases");
    let crds = Api::<CustomResourceDefinition>::all(client);
    let crd = async || json!(crds.get("databases.db.example.com").await.unwrap()).to_string();

    // An earlier release had another name for a field.
    chart(OPERATOR, folder.path()).await.unwrap();
    let file = folder.path().join("templates/crds.yaml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(" backup:", " snapshot:")).unwrap();
    helm("install operator CHART --create-namespace").await.unwrap();
    assert!(crd().await.contains("\"snapshot\""));

    chart(OPERATOR, folder.path()).await.unwrap();
    let values = "image=operator:2,replicas=3,resources.limits.memory=1Gi,nodeSelector.disk=fast,\
                  tolerations[0].operator=Exists,imagePullSecrets[0].name=registry";
    helm(&format!("upgrade operator CHART --set {values}")).await.unwrap();
    assert!(!crd().await.contains("\"snapshot\""));
    let deployment = json!(deployments.get("database-operator").await.unwrap());
    let pod = &deployment["spec"]["template"]["spec"];
    let expected: [(&Value, Value); 6] = [
        (&deployment["spec"]["replicas"], json!(3)),
        (&pod["containers"][0]["image"], json!("operator:2")),
        (&pod["containers"][0]["resources"]["limits"]["memory"], json!("1Gi")),
        (&pod["nodeSelector"]["disk"], json!("fast")),
        (&pod["tolerations"][0]["operator"], json!("Exists")),
        (&pod["imagePullSecrets"][0]["name"], json!("registry")),
    ];
    expected.iter().for_each(|(found, wanted)| assert_eq!(*found, wanted));

    helm("uninstall operator").await.unwrap();
    assert!(deployments.get_opt("database-operator").await.unwrap().is_none());
    assert!(!crd().await.contains("deletionTimestamp"));
    helm("install operator CHART").await.unwrap();
    let second = "install second CHART --namespace second --create-namespace --set installCrds=false";
    self::helm(&server, folder.path(), second).await.unwrap();
}

#[tokio::test]
#[ignore = "needs helm; `just helm` runs it"]
async fn helm_leaves_text_as_it_is_and_refuses_replicas_without_an_election() {
    let (server, folder) = (ControlPlane::shared_local().await.unwrap(), tempfile::tempdir().unwrap());
    let namespace = server.namespace().await.unwrap();
    let helm = async |arguments: &str| {
        helm(&server, folder.path(), &format!("{arguments} --namespace {namespace}")).await
    };
    let text = "{{ .Values.image }} {{{ <no value>\n---\n{{/* é \u{1f600} */}} \" \\ yes";

    let manager = Manager::new("texts").leader_task("work", |_| async { anyhow::Ok(()) });
    let mut manifests = manager.manifests(RELEASE_NAMESPACE, "texts:1", [text]).unwrap();
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": "texts", "namespace": RELEASE_NAMESPACE },
        "data": { "on": text, "beside": format!("{{{RELEASE_NAMESPACE}}}") },
    });
    manifests.objects.push(serde_json::from_value(map).unwrap());
    assert!(manifests.write_chart(folder.path(), "banana").is_err());
    manifests.write_chart(folder.path(), "1.2.3").unwrap();

    assert!(helm("install texts CHART --set replicas=2").await.unwrap_err().contains("replicas"));
    helm("install texts CHART").await.unwrap();
    let client = server.client().await.unwrap();
    let stored = Api::<ConfigMap>::namespaced(client.clone(), &namespace).get("texts").await.unwrap();
    assert_eq!(json!(stored.data), json!({ "on": text, "beside": format!("{{{namespace}}}") }));
    let deployment = json!(Api::<Deployment>::namespaced(client, &namespace).get("texts").await.unwrap());
    assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["args"], json!([text]));
}
