use std::{fs, path::Path, time::Duration};

use kube_client::{Client, config::Environment};
use kube_testkit::{ControlPlane, FaultProxy};
use serde_json::json;
use tempfile::TempDir;

use super::{Outcome, assert_mentions, get, kubeconfig_text, username};

/// The surroundings of a pod whose cluster is at `url`.
fn pod(url: &str, ca_pem: &str, token: &str) -> Outcome<(Environment, TempDir)> {
    let folder = tempfile::tempdir()?;
    for (name, content) in [("ca.crt", ca_pem), ("token", token), ("namespace", "home\n")] {
        fs::write(folder.path().join(name), content)?;
    }
    let (host, port) = url.trim_start_matches("https://").rsplit_once(':').ok_or("no port")?;
    let environment = Environment::empty()
        .with_var("KUBERNETES_SERVICE_HOST", host)
        .with_var("KUBERNETES_SERVICE_PORT", port)
        .with_service_account_dir(folder.path());
    Ok((environment, folder))
}

fn some_ca() -> Outcome<String> {
    Ok(rcgen::generate_simple_self_signed([])?.cert.pem())
}

fn write_kubeconfig(path: &Path, cluster: serde_json::Value) -> Outcome {
    fs::create_dir_all(path.parent().ok_or("no parent")?)?;
    Ok(fs::write(path, kubeconfig_text(cluster, json!({})))?)
}

#[tokio::test]
async fn a_pod_connects_as_its_service_account() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let user = cluster.user([]).await?;
    let (environment, _folder) = pod(cluster.url(), cluster.ca_pem(), user.token())?;
    let client = Client::try_from(environment.infer()?)?;
    assert_eq!(username(&client).await?, user.name());
    assert_eq!(client.default_namespace(), "home");
    Ok(())
}

#[tokio::test]
async fn new_connections_use_a_rotated_ca() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let proxy = FaultProxy::start(&cluster).await?;
    let (environment, folder) = pod(proxy.url(), &some_ca()?, &cluster.token().await?)?;
    let client = Client::try_from(environment.incluster()?)?;
    assert_mentions(get(&client, "/api").await.unwrap_err(), &["certificate"]);

    for (bundle, trusted) in [(proxy.ca_pem(), true), ("half-writ", true), (&some_ca()?, false)] {
        fs::write(folder.path().join("ca.crt"), bundle)?;
        proxy.cut();
        assert_eq!(get(&client, "/api").await.is_ok(), trusted, "{bundle}");
    }
    Ok(())
}

#[test]
fn a_pod_takes_its_address_and_namespace_from_variables() -> Outcome {
    let (environment, folder) = pod("https://fd00::1:443", &some_ca()?, "t")?;
    let config = environment.clone().with_var("POD_NAMESPACE", "stated").incluster()?;
    assert_eq!(
        (config.cluster_url.to_string().as_str(), &*config.default_namespace),
        ("https://[fd00::1]:443/", "stated")
    );

    fs::remove_file(folder.path().join("namespace"))?;
    assert_eq!(environment.incluster()?.default_namespace, "default");
    fs::remove_file(folder.path().join("token"))?;
    assert_mentions(environment.infer().unwrap_err(), &["no kubeconfig", "token"]);
    Ok(())
}

#[test]
fn kubeconfig_comes_before_the_pod_and_the_pod_before_home() -> Outcome {
    let (in_pod, folder) = pod("https://pod.test:443", &some_ca()?, "t")?;
    let file = |name| folder.path().join(name);
    write_kubeconfig(&file(".kube/config"), json!({ "server": "https://home.test" }))?;
    write_kubeconfig(&file("listed"), json!({ "server": "https://listed.test" }))?;
    write_kubeconfig(&file("broken"), json!({}))?;
    let in_pod = in_pod.with_var("HOME", folder.path());
    let outside = in_pod.clone().with_var("KUBERNETES_SERVICE_HOST", "");

    for (environment, kubeconfig, host) in [
        (&in_pod, file("listed"), Some("listed.test")),
        (&in_pod, file("absent"), Some("pod.test")),
        (&in_pod, file("broken"), None),
        (&in_pod, "".into(), Some("pod.test")),
        (&outside, "".into(), Some("home.test")),
        (&outside, file("absent"), None),
    ] {
        let config = environment.clone().with_var("KUBECONFIG", &kubeconfig).infer().ok();
        assert_eq!(config.as_ref().and_then(|config| config.cluster_url.host()), host, "{kubeconfig:?}");
    }
    Ok(())
}

#[test]
fn the_environments_proxy_follows_gos_rules() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("config");
    let environment = Environment::empty()
        .with_var("KUBECONFIG", &path)
        .with_var("HTTPS_PROXY", "secure.test:3128")
        .with_var("https_proxy", "ignored.test")
        .with_var("http_proxy", "socks5://plain.test");
    let proxy_for = |cluster, no_proxy| {
        write_kubeconfig(&path, cluster)?;
        let config = environment.clone().with_var("no_proxy", no_proxy).infer()?;
        Outcome::Ok(config.proxy_url.map(|url| url.to_string()))
    };
    for (host, no_proxy, proxied) in [
        ("api.lab.test", "", true),
        ("localhost", "", false),
        ("127.0.0.9:6443", "", false),
        ("[::1]:6443", "", false),
        ("api.lab.test", "x, *", false),
        ("api.lab.test", " , LAB.test ", false),
        ("lab.test", "lab.test", false),
        ("lab.test", ".lab.test", true),
        ("lab.test", "*.lab.test", true),
        ("api.lab.test", "*.lab.test", false),
        ("mylab.test", "lab.test", true),
        ("lab.test", "lab.test:443", false),
        ("lab.test:6443", "lab.test:443", true),
        ("10.1.2.3", "10.0.0.0/8", false),
        ("11.1.2.3", "10.0.0.0/8,2.3", true),
        ("10.1.2.3:6443", "10.1.2.3", false),
        ("10.1.2.3:6443", "10.1.2.3:443", true),
        ("[fd00::1]", "fd00::/8", false),
        ("[fd00::1]:6443", "[fd00:0::1]:6443", false),
    ] {
        let proxy = proxy_for(json!({ "server": format!("https://{host}") }), no_proxy)?;
        assert_eq!(
            proxy.as_deref(),
            proxied.then_some("http://secure.test:3128/"),
            "{host} with {no_proxy:?}"
        );
    }
    assert_eq!(
        proxy_for(json!({ "server": "http://lab.test" }), "")?.as_deref(),
        Some("socks5://plain.test/")
    );
    let stated = json!({ "server": "https://localhost", "proxy-url": "http://stated.test" });
    assert_eq!(proxy_for(stated, "*")?.as_deref(), Some("http://stated.test/"));
    Ok(())
}

#[test]
fn gos_variables_set_the_ping_times() -> Outcome {
    let (environment, _folder) = pod("https://pod.test:443", &some_ca()?, "t")?;
    let environment = environment.with_var("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "0");
    let config = environment.with_var("HTTP2_PING_TIMEOUT_SECONDS", "3").infer()?;
    assert_eq!((config.ping_interval, config.ping_timeout), (None, Duration::from_secs(3)));
    Ok(())
}

#[test]
fn debug_overrides_apply_when_asked_for() -> Outcome {
    let (environment, _folder) = pod("https://127.0.0.1:1", &some_ca()?, "token")?;
    let environment = environment
        .with_var("KUBE_RS_DEBUG_IMPERSONATE_USER", "guest")
        .with_var("KUBE_RS_DEBUG_IMPERSONATE_GROUP", "a,b")
        .with_var("KUBE_RS_DEBUG_OVERRIDE_URL", "https://127.0.0.1:2");
    let mut config = environment.infer()?;
    assert_eq!((config.cluster_url.port_u16(), &config.auth_info.impersonate), (Some(1), &None));
    environment.apply_debug_overrides(&mut config);
    assert_eq!(config.cluster_url.port_u16(), Some(2));
    assert_eq!(config.auth_info.impersonate.as_deref(), Some("guest"));
    assert_eq!(config.auth_info.impersonate_groups, Some(vec!["a".into(), "b".into()]));
    Ok(())
}
