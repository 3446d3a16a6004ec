#![cfg(unix)]

use std::{fs, time::Duration};

use futures::future::{join_all, try_join_all};
use kube_client::{Client, Config, Error, client::AuthError};
use kube_testkit::{ControlPlane, FaultProxy, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Outcome, assert_mentions, authorization, base64, cluster_entry, config, config_as, get, username,
};

const VERSION: &str = "client.authentication.k8s.io/v1";
const PAST: &str = "2020-01-01T00:00:00Z";

/// A shell script in a folder of its own, where it counts its runs.
struct Plugin(TempDir);

impl Plugin {
    fn new(script: &str) -> Outcome<Self> {
        let plugin = Self(tempfile::tempdir()?);
        plugin.write("script", &format!("cd \"$FOLDER\"; echo >> runs; {script}"))?;
        Ok(plugin)
    }

    fn write(&self, name: &str, content: &str) -> Outcome {
        Ok(fs::write(self.0.path().join(name), content)?)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    /// Sets what `cat output` prints.
    fn prints(&self, status: Value) -> Outcome {
        self.write(
            "output",
            &json!({ "apiVersion": VERSION, "kind": "ExecCredential", "status": status }).to_string(),
        )
    }

    fn runs(&self) -> usize {
        self.read("runs").len()
    }

    fn user(&self) -> Value {
        json!({ "exec": {
            "apiVersion": VERSION, "interactiveMode": "Never", "provideClusterInfo": true,
            "command": "sh", "args": [self.0.path().join("script"), "", "two words"],
            "env": [{ "name": "FOLDER", "value": self.0.path() }],
        }})
    }

    /// For tests that send nothing.
    fn config(&self) -> Outcome<Config> {
        config(json!({ "server": "https://127.0.0.1" }), self.user())
    }
}

#[tokio::test]
async fn many_first_requests_run_the_plugin_once_and_block_no_thread() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let user = cluster.user([]).await?;
    let plugin = Plugin::new("until [ -e output ]; do sleep 0.05; done; sleep 0.1; cat output")?;
    let client = Client::try_from(config_as(&cluster, plugin.user())?)?;
    assert_eq!(plugin.runs(), 0);

    // The runtime has one thread, and the plugin ends only when this test acts on it.
    let release = async {
        eventually("the plugin to start", || async { plugin.runs() > 0 }).await;
        plugin.prints(json!({ "token": user.token() }))
    };
    let (names, ()) = tokio::try_join!(try_join_all((0..50).map(|_| username(&client))), release)?;
    assert_eq!(names, [user.name(); 50]);
    username(&client).await?;
    assert_eq!(plugin.runs(), 1);
    Ok(())
}

#[tokio::test]
async fn a_plugin_gets_its_arguments_and_cluster_and_may_print_yaml() -> Outcome {
    let plugin =
        Plugin::new(r#"echo "$KUBERNETES_EXEC_INFO" > info; echo "[$1][$2]" > arguments; cat output"#)?;
    plugin.write("output", &format!("apiVersion: {VERSION}\nkind: ExecCredential\nstatus:\n  token: t\n  expirationTimestamp: 2999-01-01T00:00:00+02:00\n"))?;
    let ca = rcgen::generate_simple_self_signed([])?.cert.pem();
    let mut cluster = cluster_entry("https://127.0.0.1", &ca);
    cluster["extensions"] =
        json!([{ "name": "client.authentication.k8s.io/exec", "extension": { "audience": 7 } }]);

    assert_eq!(authorization(&config(cluster, plugin.user())?).await?.as_deref(), Some("Bearer t"));
    assert_eq!(plugin.read("arguments"), "[][two words]\n");
    let cluster = json!({ "server": "https://127.0.0.1", "certificate-authority-data": base64(&ca), "config": { "audience": 7 } });
    assert_eq!(
        plugin.read("info").parse::<Value>()?,
        json!({ "apiVersion": VERSION, "kind": "ExecCredential", "spec": { "interactive": false, "cluster": cluster } })
    );
    Ok(())
}

#[tokio::test]
async fn an_expired_certificate_or_token_is_fetched_again() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let plugin = Plugin::new("cat output")?;
    let client = Client::try_from(config_as(&cluster, plugin.user())?)?;
    for name in ["first", "second"] {
        let issued = cluster.client_certificate(name, None)?;
        let (certificate, key) = (issued.certificate_pem, issued.key_pem);
        plugin.prints(json!({ "clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": PAST }))?;
        assert_eq!(username(&client).await?, name);
    }
    for expiry in [PAST, "2999-01-01T00:00:00Z"] {
        let user = cluster.user([]).await?;
        plugin.prints(json!({ "token": user.token(), "expirationTimestamp": expiry }))?;
        assert_eq!(username(&client).await?, user.name());
    }
    username(&client).await?;
    assert_eq!(plugin.runs(), 4);
    Ok(())
}

#[tokio::test]
async fn the_first_and_the_last_time_there_is_mean_no_expiry() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let token = cluster.token().await?;
    for (expiry, runs) in [
        ("9999-12-31T23:59:59Z", 1),
        ("9999-12-31T23:59:59.9999999-08:00", 1),
        ("9999-12-31T00:00:00+14:00", 1),
        ("0001-01-01T00:00:00Z", 1),
        ("0001-01-01T00:00:00.0000000+00:00", 1),
        ("0000-12-31T19:00:00-05:00", 1),
        ("1970-01-01T00:00:00Z", 3),
    ] {
        let plugin = Plugin::new("cat output")?;
        plugin.prints(json!({ "token": token, "expirationTimestamp": expiry }))?;
        let client = Client::try_from(config_as(&cluster, plugin.user())?)?;
        for _ in 0..3 {
            assert_eq!(get(&client, "/api").await?, 200);
        }
        assert_eq!(plugin.runs(), runs, "{expiry}");
    }
    Ok(())
}

#[tokio::test]
async fn a_401_runs_the_plugin_again_with_one_retry_on_a_new_connection() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let proxy = FaultProxy::start(&cluster).await?;
    let plugin = Plugin::new("cat output; [ ! -e next ] || mv next output")?;
    let client = config(cluster_entry(proxy.url(), proxy.ca_pem()), plugin.user())?.try_into()?;

    plugin.prints(json!({ "token": "revoked" }))?;
    assert_eq!(get(&client, "/api").await?, 401);
    let connections: Vec<_> = proxy.requests().iter().map(|request| request.connection).collect();
    assert!(matches!(connections[..], [first, second] if first != second), "{connections:?}");
    assert_eq!(plugin.runs(), 2);

    plugin.write("next", &plugin.read("output").replace("revoked", &cluster.token().await?))?;
    let client = config_as(&cluster, plugin.user())?.try_into()?;
    try_join_all((0..20).map(|_| username(&client))).await?;
    assert_eq!(plugin.runs(), 4, "twenty rejected requests share one renewal");
    Ok(())
}

#[tokio::test]
async fn a_hanging_plugin_is_killed_and_tried_again_later() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let plugin = Plugin::new("echo $$ > pid; [ -e output ] || exec sleep 100; cat output")?;
    let mut config = config_as(&cluster, plugin.user())?;
    config.exec_timeout = Some(Duration::from_secs(5));
    let client = Client::try_from(config)?;
    for outcome in join_all((0..5).map(|_| get(&client, "/api"))).await {
        assert!(matches!(outcome, Err(Error::Auth(AuthError::ExecTimeout { .. }))), "{outcome:?}");
    }
    assert_eq!(plugin.runs(), 1);
    let is_alive = format!("kill -0 {}", plugin.read("pid"));
    eventually("the plugin to be gone", || async {
        tokio::process::Command::new("sh")
            .args(["-c", &is_alive])
            .output()
            .await
            .is_ok_and(|run| !run.status.success())
    })
    .await;

    plugin.prints(json!({ "token": cluster.token().await? }))?;
    assert_eq!(get(&client, "/api").await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_failing_plugin_is_named_and_its_output_is_not_shown() -> Outcome {
    let status = |status| format!("echo '{{apiVersion: {VERSION}, status: {status}}}'");
    for (script, cause) in [
        ("echo s3cret; echo s3cret >&2; exit 3".into(), "exit status: 3"),
        ("echo s3cret".into(), "expected a map"),
        ("exec yes s3cret 2>/dev/null".into(), "limit of 1 MiB"),
        ("echo '{apiVersion: v2, status: {token: s3cret}}'".into(), VERSION),
        (status("{}"), "needs a token"),
        (status("{clientKeyData: s3cret}"), "both a certificate and a key"),
        (status("{clientKeyData: s3cret, clientCertificateData: s3cret}"), "no PEM certificate"),
        (status("{token: s3cret, expirationTimestamp: s3cret}"), "RFC 3339"),
    ] {
        let error = authorization(&Plugin::new(&script)?.config()?).await.unwrap_err();
        assert_mentions(&error, &["plugin sh", cause]);
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
    }

    let plugin = Plugin::new("")?;
    let mut config = plugin.config()?;
    let exec = config.auth_info.exec.as_mut().unwrap();
    (exec.command, exec.install_hint) =
        (Some(format!("{}/absent", plugin.0.path().display())), Some("ask Ada".into()));
    assert_mentions(authorization(&config).await.unwrap_err(), &["absent", "ask Ada"]);
    Ok(())
}

#[tokio::test]
async fn a_static_token_disables_the_plugin() -> Outcome {
    let plugin = Plugin::new("exit 1")?;
    let mut config = plugin.config()?;
    config.auth_info.token = Some("t".into());
    assert_eq!((authorization(&config).await?.as_deref(), plugin.runs()), (Some("Bearer t"), 0));
    Ok(())
}

#[tokio::test]
async fn a_hand_built_stack_presents_the_plugins_certificate() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let (plugin, issued) = (Plugin::new("cat output")?, cluster.client_certificate("ada", None)?);
    plugin.prints(
        json!({ "clientCertificateData": issued.certificate_pem, "clientKeyData": issued.key_pem }),
    )?;
    assert_eq!(username(&super::stacks::hand_built(&config_as(&cluster, plugin.user())?)?).await?, "ada");
    assert_eq!(plugin.runs(), 1);
    Ok(())
}

#[tokio::test]
async fn own_connections_do_not_wait_for_a_plugin_run_of_another_runtime() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let (plugin, issued) = (Plugin::new("cat output")?, cluster.client_certificate("ada", None)?);
    plugin.prints(
        json!({ "clientCertificateData": issued.certificate_pem, "clientKeyData": issued.key_pem }),
    )?;
    let client = Client::try_from(config_as(&cluster, plugin.user())?)?;
    let mut stuck = std::pin::pin!(username(&client));
    assert!(futures::poll!(&mut stuck).is_pending());

    assert_eq!(super::derived::get_while_blocked(&client.with_own_connections())?, 200);
    assert_eq!(stuck.await?, "ada");
    assert_eq!(plugin.runs(), 1, "both use the credentials that either fetched");
    Ok(())
}
