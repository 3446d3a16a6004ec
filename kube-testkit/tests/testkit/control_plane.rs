use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use kube_client::{Client, config::Kubeconfig};
use kube_testkit::{ControlPlane, FaultProxy, allow};
use serde_json::{Value, json};

use crate::requests::{TestResult, Watch, config_maps, create_named, get, post, whoami};

const STREAMING: &str = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
/// Only some versions do by default.
const SERVES_STREAMING: &str = "--feature-gates=WatchList=true";

/// The type of the first event of a streaming list of an empty collection.
pub(crate) async fn first_streamed(client: &Client, path: &str) -> TestResult<Value> {
    Ok(Watch::open(client, path, STREAMING).await?.next().await?["type"].take())
}

#[test]
fn the_shared_server_outlives_the_runtime_that_started_it() -> TestResult {
    let visit = || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let cluster = ControlPlane::shared().await?;
            TestResult::Ok((cluster.url().to_owned(), cluster.namespace().await?))
        })
    };
    let (first, second) = (visit()?, visit()?);
    assert_eq!(first.0, second.0);
    assert_ne!(first.1, second.1);
    Ok(())
}

#[tokio::test]
async fn the_shared_server_cannot_be_stopped() -> TestResult {
    let refusal = ControlPlane::shared().await?.kill().await.unwrap_err();
    assert!(refusal.to_string().contains("ControlPlane::start"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_private_server_keeps_its_address_and_data_across_stop_and_kill() -> TestResult {
    let cluster = ControlPlane::builder()
        .apiserver_arg(SERVES_STREAMING)
        .apiserver_arg("--watch-cache=false")
        .start()
        .await?;
    let client = cluster.client().await?;
    let path = config_maps(&cluster.namespace().await?);
    // Without the watch cache, any etcd serves streaming lists.
    assert_eq!(first_streamed(&client, &path).await?, "BOOKMARK");
    create_named(&client, &path, "kept").await?;

    let other = ControlPlane::shared().await?.client().await?;
    assert_eq!(get(&other, &format!("{path}/kept")).await?.0, StatusCode::NOT_FOUND);

    let address = cluster.url().trim_start_matches("https://");
    for graceful in [true, false] {
        let mut watch = Watch::open(&client, &path, "").await?;
        assert_eq!(watch.next().await?["type"], "ADDED");
        if graceful {
            cluster.stop().await?
        } else {
            cluster.kill().await?
        }
        assert_eq!(watch.next().await.unwrap_err().to_string() == "the watch ended", graceful);
        assert!(std::net::TcpStream::connect(address).is_err());

        cluster.restart().await?;
        assert_eq!(get(&client, &format!("{path}/kept")).await?.0, StatusCode::OK);
    }
    Ok(())
}

#[tokio::test]
async fn the_etcd_version_tells_whether_cached_kinds_stream() -> TestResult {
    // An older watch cache never ends the streaming list of a quiet kind.
    let cluster =
        ControlPlane::builder().kubernetes_at_least("1.31").apiserver_arg(SERVES_STREAMING).start().await?;
    let (client, namespace) = (cluster.client().await?, cluster.namespace().await?);
    let expected =
        if cluster.etcd_version().unwrap().supports_streaming_lists() { "BOOKMARK" } else { "ERROR" };
    assert_eq!(first_streamed(&client, &config_maps(&namespace)).await?, expected);
    assert_eq!(first_streamed(&client, &format!("/api/v1/namespaces/{namespace}/events")).await?, "BOOKMARK");
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_start_says_why() {
    let failure = ControlPlane::builder().apiserver_arg("--no-such-flag").start().await.unwrap_err();
    assert!(failure.to_string().contains("unknown flag: --no-such-flag"), "{failure}");
    let failure = ControlPlane::builder().etcd("/nowhere/etcd").start().await.unwrap_err();
    assert!(failure.to_string().contains("/nowhere/etcd"), "{failure}");
}

#[tokio::test]
async fn kubectl_reaches_the_server() -> TestResult {
    let cluster = ControlPlane::shared().await?;
    let namespace = cluster.namespace().await?;
    let output = cluster.kubectl().await?.args(["get", "namespace", &namespace, "-oname"]).output().await?;
    assert_eq!(String::from_utf8(output.stdout)?.trim(), format!("namespace/{namespace}"));
    Ok(())
}

#[tokio::test]
async fn a_user_has_the_given_rights_at_once_and_no_others() -> TestResult {
    let cluster = ControlPlane::shared().await?;
    let (inside, outside) = (cluster.namespace().await?, cluster.namespace().await?);
    let user = cluster.user_in(&inside, [allow("", &["configmaps"], &["list"])]).await?;
    let client = user.client().await?;
    assert_eq!(whoami(&client).await?["username"], user.name());
    assert_eq!(get(&client, &config_maps(&inside)).await?.0, StatusCode::OK);
    assert_eq!(get(&client, &config_maps(&outside)).await?.0, StatusCode::FORBIDDEN);
    assert_eq!(create_named(&client, &config_maps(&inside), "a").await?, StatusCode::FORBIDDEN);

    user.set_rules([allow("", &["configmaps"], &["create"])]).await?;
    assert_eq!(get(&client, &config_maps(&inside)).await?.0, StatusCode::FORBIDDEN);
    assert_eq!(create_named(&client, &config_maps(&inside), "a").await?, StatusCode::CREATED);
    assert!(!format!("{user:?}").contains(user.token()));
    Ok(())
}

#[tokio::test]
async fn an_installed_crd_is_served_at_once_even_if_two_tests_install_it() -> TestResult {
    let cluster = ControlPlane::shared().await?;
    let crd = serde_json::from_value(json!({
        "metadata": { "name": "probes.testkit.example.com" },
        "spec": {
            "group": "testkit.example.com",
            "scope": "Namespaced",
            "names": { "kind": "Probe", "plural": "probes" },
            "versions": [
                { "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } },
            ],
        },
    }))?;
    let path = format!("/apis/testkit.example.com/v1/namespaces/{}/probes", cluster.namespace().await?);
    tokio::try_join!(cluster.install_crd(&crd), cluster.install_crd(&crd))?;
    let probe =
        json!({ "apiVersion": "testkit.example.com/v1", "kind": "Probe", "metadata": { "name": "a" } });
    assert_eq!(post(&cluster.client().await?, &path, probe).await?.0, StatusCode::CREATED);
    Ok(())
}

/// A kubeconfig like kind's, with a client certificate, except that its CA is a relative path.
pub(crate) fn write_certificate_kubeconfig(
    cluster: &ControlPlane,
    folder: &std::path::Path,
) -> TestResult<std::path::PathBuf> {
    let identity = cluster.client_certificate("carol", Some("system:masters"))?;
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{ "name": "c", "context": { "cluster": "c", "user": "u" } }],
        "clusters": [{ "name": "c", "cluster": { "server": cluster.url(), "certificate-authority": "ca.crt" } }],
        "users": [{ "name": "u", "user": {
            "client-certificate-data": BASE64_STANDARD.encode(identity.certificate_pem),
            "client-key-data": BASE64_STANDARD.encode(identity.key_pem),
        } }],
    });
    std::fs::write(folder.join("ca.crt"), cluster.ca_pem())?;
    std::fs::write(folder.join("config"), kubeconfig.to_string())?;
    Ok(folder.join("config"))
}

#[tokio::test]
async fn an_existing_cluster_gives_clients_and_proxies_but_no_keys() -> TestResult {
    let folder = tempfile::tempdir()?;
    let path = write_certificate_kubeconfig(&ControlPlane::shared_local().await?, folder.path())?;
    let cluster = ControlPlane::existing(path).await?;
    let identity = whoami(&cluster.client().await?).await?;
    assert_eq!((&identity["username"], &identity["groups"][0]), (&json!("carol"), &json!("system:masters")));
    Kubeconfig::from_yaml(&cluster.kubeconfig())?.require_self_contained()?;

    let proxy = FaultProxy::start(&cluster).await?;
    let path = config_maps(&cluster.namespace().await?);
    assert_eq!(create_named(&proxy.client().await?, &path, "a").await?, StatusCode::CREATED);
    assert!(cluster.client_ca().unwrap_err().to_string().contains("shared_local"));
    Ok(())
}

#[tokio::test]
async fn an_existing_cluster_needs_a_kubeconfig_with_a_context() -> TestResult {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("empty"), "")?;
    for name in ["empty", "missing"] {
        let path = folder.path().join(name);
        let failure = ControlPlane::existing(&path).await.unwrap_err().to_string();
        assert!(failure.contains(path.to_str().unwrap()), "{failure}");
    }
    Ok(())
}
