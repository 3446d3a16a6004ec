use kube_client::Client;
use kube_testkit::ControlPlane;
use serde_json::json;

use super::{
    Outcome, assert_mentions, base64, cluster_entry, config, get,
    proxy_server::{self, Greetings, ProxyServer},
    tls_server::{TlsServer, for_loopback},
};

/// A client for the cluster's port under the name `localhost`, which the proxy must be given unresolved.
fn client_through(proxy_url: &str, cluster: &ControlPlane, ca_pem: &str) -> Outcome<Client> {
    let mut entry = cluster_entry(&cluster.url().replace("127.0.0.1", "localhost"), ca_pem);
    entry["proxy-url"] = proxy_url.into();
    Ok(config(entry, json!({}))?.try_into()?)
}

#[tokio::test]
async fn http_and_socks_proxies_carry_the_connection() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let target = cluster.url().replace("https://127.0.0.1", "localhost");
    for (prefix, expected) in [
        ("http://", format!("CONNECT {target} HTTP/1.1")),
        ("http://ada:p%40ss@", format!("Proxy-Authorization: Basic {}", base64("ada:p@ss"))),
        ("socks5://", target.clone()),
        ("socks5h://ada:p%40ss@", format!("ada:p@ss@{target}")),
    ] {
        let proxy = ProxyServer::start(cluster.url()).await?;
        let client = client_through(&format!("{prefix}{}", proxy.address), &cluster, cluster.ca_pem())?;
        assert_eq!(get(&client, "/version").await?, 200);
        assert_mentions(proxy.greetings().concat(), &[&expected]);
    }
    Ok(())
}

#[tokio::test]
async fn a_proxy_may_itself_speak_tls() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let (url, greetings) = (cluster.url().to_owned(), Greetings::default());
    let log = greetings.clone();
    let proxy = TlsServer::start(for_loopback(), move |_, socket| {
        proxy_server::serve(socket, url.clone(), log.clone())
    })
    .await?;
    let client = client_through(&proxy.url, &cluster, &(proxy.certificate_pem.clone() + cluster.ca_pem()))?;
    assert_eq!(get(&client, "/version").await?, 200);
    assert_eq!(greetings.lock().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_refusing_proxy_is_named_without_its_password() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let proxy = ProxyServer::start(cluster.url()).await?;
    let client =
        client_through(&format!("http://stranger:hunter2@{}", proxy.address), &cluster, cluster.ca_pem())?;
    let error = get(&client, "/version").await.unwrap_err();
    assert_mentions(&error, &[&proxy.address, "authorization required"]);
    assert!(error.is_unsent() && !format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn plain_http_is_forwarded_with_its_path_prefix() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let proxy = ProxyServer::start(cluster.url()).await?;
    let server = cluster.url().replace("https", "http");
    let entry = json!({ "server": format!("{server}/k8s/c-1/"), "proxy-url": format!("http://a:b@{}", proxy.address) });
    assert_eq!(get(&config(entry, json!({}))?.try_into()?, "/api?limit=1").await?, 200);
    assert_mentions(
        proxy.greetings().concat(),
        &[&format!("GET {server}/k8s/c-1/api?limit=1 HTTP/1.1"), &base64("a:b")],
    );
    Ok(())
}
