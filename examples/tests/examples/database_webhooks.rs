//! The database operator with its webhooks, as real processes under its own manifests.

use std::{cell::Cell, fs, net::SocketAddr};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{Namespace, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use kube_testkit::{ControlPlane, Installation, eventually};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::replica::Replica;

const OPERATOR: &str = env!("CARGO_BIN_EXE_database-operator");
const NAMESPACE: &str = "databases";

/// It needs no cluster.
async fn manifests(options: &[&str]) -> String {
    let mut command = Command::new(OPERATOR);
    command.args(["manifests", "--namespace", NAMESPACE, "--image", "database-operator:1"]).args(options);
    let output = command.env("KUBECONFIG", "/nonexistent").output().await.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A server of its own, since the CRD and the webhooks would reach the Databases of other tests.
struct Site {
    client: Client,
    installation: Installation,
    kubeconfig: NamedTempFile,
}

impl Site {
    async fn on(server: &ControlPlane, options: &[&str]) -> Self {
        let installation = server.install(&manifests(options).await).await.unwrap();
        let kubeconfig = NamedTempFile::new().unwrap();
        fs::write(&kubeconfig, installation.kubeconfig().await.unwrap()).unwrap();
        Self { client: server.client().await.unwrap(), installation, kubeconfig }
    }

    /// As in a cluster, the Service leads to a replica only once that is ready.
    async fn join(&self) -> (Replica, SocketAddr) {
        self.join_with(&[]).await
    }

    async fn join_with(&self, options: &[&str]) -> (Replica, SocketAddr) {
        let options = [&["--webhook-listen", "127.0.0.1:0"], options].concat();
        let replica = Replica::start_with(OPERATOR, NAMESPACE, self.kubeconfig.path(), &options).await;
        let address = replica.logged("socket").await.parse().unwrap();
        self.installation.add_endpoint(address);
        (replica, address)
    }

    async fn leave(&self, (mut replica, address): (Replica, SocketAddr)) {
        replica.send_sigterm().await;
        replica.shows("/readyz", "shutting down").await;
        self.installation.remove_endpoint(address);
        assert!(replica.process.wait().await.unwrap().success());
        assert_lacked_nothing(&replica);
    }

    fn databases(&self, version: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), NAMESPACE, &kind(version))
    }

    /// Gives the stored spec.
    async fn apply(&self, version: &str, name: &str, spec: Value) -> Result<Value, String> {
        let database = DynamicObject::new(name, &kind(version)).data(json!({ "spec": spec }));
        let stored = self.databases(version).apply("test", &database).await;
        stored.map(|mut stored| stored.data["spec"].take()).map_err(|error| error.to_string())
    }

    /// Passes through the conversion, the defaulter and the validator.
    async fn dry_run(&self, image: &str) -> Result<Value, String> {
        let database =
            DynamicObject::new("probe", &kind("v1alpha1")).data(json!({ "spec": { "image": image } }));
        let params = PostParams { dry_run: true, ..Default::default() };
        let admitted = self.databases("v1alpha1").create(&params, &database).await;
        admitted.map(|mut it| it.data["spec"]["size"].take()).map_err(|error| error.to_string())
    }

    async fn runs(&self, name: &str, replicas: i32) {
        let sets = Api::<StatefulSet>::namespaced(self.client.clone(), NAMESPACE);
        eventually("the StatefulSet and the status", || async {
            let set = sets.get_opt(name).await.unwrap();
            let status = self.databases("v1").get(name).await.map(|database| database.data["status"].clone());
            set.and_then(|set| set.spec?.replicas) == Some(replicas)
                && status.is_ok_and(|status| status.is_object())
        })
        .await;
    }
}

fn kind(version: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("db.example.com", version, "Database"))
}

fn assert_lacked_nothing(replica: &Replica) {
    assert!(!replica.log().contains("forbidden") && !replica.log().contains("permissions"));
}

#[tokio::test]
async fn two_replicas_admit_default_and_convert_through_a_ca_rotation_and_a_restart() {
    let server = ControlPlane::start().await.unwrap();
    let site = Site::on(&server, &[]).await;
    let (first, second) = tokio::join!(site.join(), site.join());
    eventually("the first admission", || site.dry_run("postgres:17")).await;

    let spec = |fields: Value| {
        let mut spec = json!({ "image": "postgres:17", "engine": "heap" });
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        spec
    };
    assert_eq!(site.apply("v1", "shop", spec(json!({}))).await.unwrap()["replicas"], 1);
    site.apply("v1alpha1", "till", spec(json!({ "size": 3 }))).await.unwrap();
    site.runs("till", 3).await;
    site.apply("v1alpha1", "till", spec(json!({ "size": 2 }))).await.unwrap();
    site.runs("till", 2).await;
    for (version, name) in [("v1", "shop"), ("v1alpha1", "till")] {
        for (edit, refusal) in [
            (json!({ "image": "postgres:latest" }), "spec.image: must not be tagged latest"),
            (json!({ "engine": "column" }), "spec.engine: Forbidden: is immutable"),
            (json!({ "engine": null }), "spec.engine: Forbidden: is immutable"),
        ] {
            let message = site.apply(version, name, spec(edit)).await.unwrap_err();
            assert!(message.contains(refusal), "{message}");
        }
    }

    let rounds = Cell::new(0);
    let traffic = async || loop {
        assert_eq!(site.dry_run("postgres:17").await.unwrap(), 1);
        let refusal = site.dry_run("postgres:latest").await.unwrap_err();
        assert!(refusal.contains("must not be tagged latest"), "{refusal}");
        assert_eq!(site.databases("v1alpha1").get("till").await.unwrap().data["spec"]["size"], 2);
        rounds.set(rounds.get() + 1);
    };
    let secrets = Api::<Secret>::namespaced(site.client.clone(), NAMESPACE);
    let ca = async || secrets.get_opt("database-operator-webhook").await.unwrap()?.data?.remove("ca.crt");
    let upheaval = async {
        let old_ca = ca().await.unwrap();
        secrets.delete("database-operator-webhook", &Default::default()).await.unwrap();
        eventually("the rotation to begin", &ca).await;
        // One replica is replaced while both CAs are published, and the other after the change. Each new one gets new
        // connections, so the API server checks both certificates.
        let third = site.join().await;
        site.leave(first).await;
        eventually("the new CA", || async { ca().await.is_some_and(|ca| ca != old_ca) }).await;
        let fourth = site.join().await;
        tokio::join!(site.leave(second), site.leave(third));
        site.apply("v1alpha1", "late", spec(json!({ "size": 4 }))).await.unwrap();
        site.runs("late", 4).await;
        assert_lacked_nothing(&fourth.0);
    };
    tokio::select! { () = upheaval => {}, _ = traffic() => {}, _ = traffic() => {} }
    assert!(rounds.get() >= 20);
}

#[tokio::test]
async fn a_cold_start_with_an_old_version_in_storage_becomes_ready_and_reconciles() {
    let server = ControlPlane::start().await.unwrap();
    let client = server.client().await.unwrap();
    let restricted =
        json!({ "name": NAMESPACE, "labels": { "pod-security.kubernetes.io/warn": "restricted" } });
    let namespace = serde_json::from_value(json!({ "metadata": restricted })).unwrap();
    Api::<Namespace>::all(client.clone()).create(&Default::default(), &namespace).await.unwrap();

    // An earlier release knew v1alpha1 alone.
    let documents: Vec<Value> = serde_saphyr::from_multiple(&manifests(&[]).await).unwrap();
    let mut crd =
        documents.iter().find(|object| object["kind"] == "CustomResourceDefinition").unwrap().clone();
    let mut old_version = crd["spec"]["versions"][1].take();
    old_version["storage"] = true.into();
    (crd["spec"]["versions"], crd["spec"]["conversion"]) = (json!([old_version]), Value::Null);
    server.install_crd(&serde_json::from_value(crd).unwrap()).await.unwrap();
    let old = DynamicObject::new("old", &kind("v1alpha1"))
        .data(json!({ "spec": { "image": "db:latest", "size": 2 } }));
    Api::namespaced_with(client, NAMESPACE, &kind("v1alpha1"))
        .create(&Default::default(), &old)
        .await
        .unwrap();

    // kubectl reads the manifests too, and the server has no warning about the pod's security.
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, manifests(&[]).await).unwrap();
    let mut kubectl = server.kubectl().await.unwrap();
    let output = kubectl.args(["apply", "--dry-run=server", "-f"]).arg(file.path()).output().await.unwrap();
    assert!(
        output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("PodSecurity"),
        "{output:?}"
    );

    let site = Site::on(&server, &["--migrate-storage"]).await;
    assert!(site.databases("v1").get("old").await.unwrap_err().to_string().contains("conversion webhook"));
    let replica = site.join_with(&["--migrate-storage"]).await;
    site.runs("old", 2).await;
    let crds = Api::<CustomResourceDefinition>::all(site.client.clone());
    eventually("only v1 to be stored", || async {
        json!(crds.get("databases.db.example.com").await.unwrap())["status"]["storedVersions"]
            == json!(["v1"])
    })
    .await;
    assert_lacked_nothing(&replica.0);

    // Its image is from before the rule.
    let resize = Patch::Merge(json!({ "spec": { "replicas": 3 } }));
    let databases = site.databases("v1");
    let params = PatchParams::default();
    eventually("the resize", || databases.patch("old", &params, &resize)).await;
    drop(replica);

    // The same operator outside the cluster, where a URL takes the place of the Service.
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let url = format!("https://{address}");
    assert!(!manifests(&["--webhook-url", &url]).await.contains("kind: Service\n"));
    let site = Site::on(&server, &["--webhook-url", &url]).await;
    // The certificate for the Service lacks that host. Replacing it by a rotation would only add 10 s to the test.
    let secrets = Api::<Secret>::namespaced(site.client.clone(), NAMESPACE);
    secrets.delete("database-operator-webhook", &Default::default()).await.unwrap();
    let options = ["--webhook-listen", &address, "--webhook-url", &url];
    let _replica = Replica::start_with(OPERATOR, NAMESPACE, site.kubeconfig.path(), &options).await;
    assert_eq!(eventually("an admission", || site.dry_run("postgres:17")).await, 1);
}
