//! The providers that watch Secrets and namespaces.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube_client::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
    config::Kubeconfig,
};
use kube_runtime::clusters::{Clusters, KubeconfigSecrets, LookupError, Namespaces};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, allow, eventually};
use serde_json::{Value, json};

use super::{ends, holds, quick_probes, refused_rotation};

struct Hub {
    cluster: ControlPlane,
    namespace: String,
    secrets: Api<Secret>,
}

impl Hub {
    async fn new() -> Result<Self> {
        let cluster = ControlPlane::shared().await?;
        let namespace = cluster.namespace().await?;
        Ok(Self { secrets: Api::namespaced(cluster.client().await?, &namespace), cluster, namespace })
    }

    fn provider(&self, client: Client) -> KubeconfigSecrets {
        KubeconfigSecrets::new(Api::namespaced(client, &self.namespace), "tier")
    }

    async fn write(&self, name: &str, labels: Value, key: &str, text: &str) -> Result<()> {
        let metadata = json!({"name": name, "labels": labels});
        let data = json!({ key: k8s_openapi::ByteString(text.into()) });
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        Ok(self.secrets.patch(name, &PatchParams::apply("test"), &Patch::Apply(secret)).await.map(drop)?)
    }

    async fn register(&self, name: &str, tier: &str, kubeconfig: &str) -> Result<()> {
        self.write(name, json!({ "tier": tier }), "kubeconfig", kubeconfig).await
    }

    /// An administrator's kubeconfig as JSON, changed by `edit`.
    fn edited(&self, edit: impl FnOnce(&mut Value)) -> String {
        let mut kubeconfig = json!(Kubeconfig::from_yaml(&self.cluster.kubeconfig()).unwrap());
        edit(&mut kubeconfig);
        kubeconfig.to_string()
    }
}

#[tokio::test]
async fn a_secret_is_engaged_relabelled_rotated_and_removed() -> Result<()> {
    let hub = Hub::new().await?;
    let kubeconfig = hub.cluster.kubeconfig();
    hub.write("unlabelled", json!({}), "kubeconfig", &kubeconfig).await?;
    hub.register("a", "edge", &kubeconfig).await?;
    let set = Clusters::with_probing("s", hub.provider(hub.cluster.client().await?), quick_probes());
    holds(&set, &["s/a"]).await;
    let first = set.get("s/a")?;

    hub.register("a", "edge", "clusters: [").await?;
    assert!(refused_rotation(&set, "s/a").await.contains(&format!("Secret {}/a", hub.namespace)));
    hub.register("a", "core", &kubeconfig).await?;
    holds(&set.filter_labels("tier=core".parse()?), &["s/a"]).await;
    first.client().apiserver_version().await?;
    assert!(first.is_engaged(), "an unchanged kubeconfig keeps its connection");

    let moved = FaultProxy::start(&hub.cluster).await?;
    hub.register("a", "core", &moved.kubeconfig()).await?;
    ends(&first).await;
    let second = set.get("s/a")?;
    second.client().apiserver_version().await?;
    assert!(moved.requests().iter().any(|request| request.uri.path().starts_with("/version")));

    hub.secrets.delete("a", &DeleteParams::default()).await?;
    ends(&second).await;
    assert!(matches!(set.get("s/a"), Err(LookupError::Gone { .. })));
    eventually("the sockets to close", || async { moved.traffic().open_connections == 0 }).await;
    Ok(())
}

#[tokio::test]
async fn commands_and_files_in_a_secret_are_refused_unless_the_program_opts_in() -> Result<()> {
    let hub = Hub::new().await?;
    let folder = tempfile::tempdir()?;
    let (marker, token_file, token) =
        (folder.path().join("ran"), folder.path().join("token"), hub.cluster.token().await?);
    std::fs::write(&token_file, &token)?;
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let args = json!(["-c", r#"touch "$0"; echo "$1""#, marker, credential.to_string()]);
    let exec = json!({"apiVersion": version, "command": "sh", "args": args, "interactiveMode": "Never"});
    let users = [
        ("exec", json!({ "exec": exec })),
        ("auth-provider", json!({"auth-provider": {"name": "oidc"}})),
        ("tokenFile", json!({ "tokenFile": token_file })),
        ("client-key", json!({ "client-key": token_file })),
    ];
    for (field, user) in &users {
        hub.register(&field.to_lowercase(), "x", &hub.edited(|it| it["users"][0]["user"] = user.clone()))
            .await?;
    }
    let authority =
        hub.edited(|it| it["clusters"][0]["cluster"]["certificate-authority"] = json!(token_file));
    hub.register("certificate-authority", "x", &authority).await?;
    hub.write("wrong-key", json!({"tier": "x"}), "value", &hub.cluster.kubeconfig()).await?;
    hub.register("good", "x", &hub.edited(|it| it["current-context"] = json!(""))).await?;

    let wary = Clusters::new("s", hub.provider(hub.cluster.client().await?));
    wary.wait_until_synced().await;
    for field in users.iter().map(|(field, _)| *field).chain(["certificate-authority"]) {
        let name = field.to_lowercase();
        let Err(LookupError::Unreachable { cause, .. }) = wary.get(&format!("s/{name}")) else {
            panic!("{field}")
        };
        let cause = cause.to_string();
        assert!(cause.starts_with(&format!("Secret {}/{name}, key kubeconfig", hub.namespace)), "{cause}");
        assert!(cause.contains(&format!("{field} is not allowed")), "{cause}");
    }
    assert!(wary.get("s/wrong-key").unwrap_err().to_string().contains(r#"no such key, only ["value"]"#));
    wary.get("s/good")?.client().apiserver_version().await?;
    assert!(!marker.exists() && !format!("{:?}", wary.status()).contains(&token));

    let trusting = Clusters::new("s", hub.provider(hub.cluster.client().await?).allow_commands_and_files());
    trusting.wait_until_synced().await;
    for name in ["s/exec", "s/tokenfile"] {
        Api::<Namespace>::all(trusting.get(name)?.client()).get(&hub.namespace).await?;
    }
    assert!(marker.exists());
    Ok(())
}

#[tokio::test]
async fn cluster_api_secrets_of_one_name_in_two_namespaces_are_two_clusters() -> Result<()> {
    let (one, two) = (Hub::new().await?, Hub::new().await?);
    let labels = json!({"fleet": one.namespace});
    for hub in [&one, &two] {
        hub.write("prod-kubeconfig", labels.clone(), "value", &hub.cluster.kubeconfig()).await?;
        hub.write("prod-ca", labels.clone(), "tls.crt", "not a kubeconfig").await?;
    }
    let provider =
        KubeconfigSecrets::new(Api::all(one.cluster.client().await?), &format!("fleet={}", one.namespace))
            .key("value")
            .name_suffix("-kubeconfig")
            .configure(|config| config.default_namespace = "configured".into());
    let set = Clusters::new("capi", provider);
    let mut expected = [&one, &two].map(|hub| format!("capi/{}/prod", hub.namespace));
    expected.sort();
    holds(&set, &[&expected[0], &expected[1]]).await;
    assert_eq!(set.get(&expected[0])?.client().default_namespace(), "configured");
    Ok(())
}

#[tokio::test]
async fn a_gap_in_the_watch_of_secrets_drops_only_what_went_meanwhile() -> Result<()> {
    let hub = Hub::new().await?;
    for name in ["deleted", "kept", "recreated"] {
        hub.register(name, "x", &hub.cluster.kubeconfig()).await?;
    }
    let rights = |verbs| [allow("", &["secrets"], verbs)];
    let user = hub.cluster.user_in(&hub.namespace, rights(&["get"])).await?;
    let proxy = FaultProxy::start(&hub.cluster).await?;
    let set = Clusters::new("s", hub.provider(proxy.client_for(&user).await?));
    let failure = || async { set.status().providers.remove(0).failure };
    eventually("the refusal to show", failure).await;
    assert!(
        matches!(set.get("s/kept"), Err(LookupError::NotSynced(it)) if it.to_string().contains("forbidden"))
    );
    user.set_rules(rights(&["list", "watch"])).await?;
    holds(&set, &["s/deleted", "s/kept", "s/recreated"]).await;
    let (kept, recreated) = (set.get("s/kept")?, set.get("s/recreated")?);

    proxy.refuse();
    eventually("the outage to show", failure).await;
    for name in ["deleted", "recreated"] {
        hub.secrets.delete(name, &DeleteParams::default()).await?;
    }
    hub.register("recreated", "x", &hub.cluster.kubeconfig()).await?;
    assert_eq!(set.iter().len(), 3);
    proxy.heal();
    proxy.inject(Match::any().watches().times(1), Fault::status(410));
    ends(&recreated).await;
    holds(&set, &["s/kept", "s/recreated"]).await;
    assert!(kept.is_engaged());
    eventually("the failure to end", || async { failure().await.is_none() }).await;
    Ok(())
}

#[tokio::test]
async fn labelled_namespaces_are_clusters() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (client, tenant) = (cluster.client().await?, cluster.namespace().await?);
    let namespaces = Api::<Namespace>::all(client.clone());
    let label = async |value: Value| {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"tenant": value}}}));
        namespaces.patch(&tenant, &PatchParams::default(), &patch).await
    };
    let set = Clusters::new("n", Namespaces::new(client.clone(), &format!("tenant={tenant}")));
    holds(&set, &[]).await;
    label(json!(tenant)).await?;
    holds(&set, &[&format!("n/{tenant}")]).await;
    let member = set.iter().next().unwrap();
    assert_eq!((member.namespace(), member.label("tenant")), (Some(&*tenant), Some(&*tenant)));
    assert_eq!(member.client().default_namespace(), tenant);
    assert!(member.client().stats().total() >= 3, "it counts the requests of the whole connection");

    label(Value::Null).await?;
    ends(&member).await;
    assert!(member.client().apiserver_version().await.is_err());
    client.apiserver_version().await?;
    Ok(())
}
