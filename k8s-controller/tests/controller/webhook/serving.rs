//! What the API server cannot be made to send, and the server's life.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::join_all, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use k8s_controller::{
    Manager,
    webhook::{Certificates, Hook, Server, Webhooks},
};
use k8s_openapi::api::apps::v1::Deployment;
use kube_client::Api;
use kube_testkit::eventually;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{NAME, Scripted, Site, try_create};
use crate::scene::{Running, spawn};

const PATH: &str = "/scripted.bakery.example.com";

/// A connection that trusts what the API server trusts.
pub(super) async fn connect(site: &Site, address: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&site.published().await).flatten());
    #[allow(deprecated)]
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let host = format!("{NAME}.{}.svc", site.scene.namespace).try_into().unwrap();
    TlsConnector::from(Arc::new(config.with_no_client_auth()))
        .connect(host, TcpStream::connect(address).await?)
        .await
}

fn review(name: &str) -> Value {
    let request = json!({
        "uid": "7",
        "kind": { "group": "", "version": "v1", "kind": "ConfigMap" },
        "operation": "CREATE",
        "userInfo": {},
        "object": { "metadata": { "name": name } },
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
}

fn post(length: usize, body: &str) -> String {
    format!("POST {PATH} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}")
}

/// All that the server sends until it closes the connection.
async fn exchange(mut stream: TlsStream<TcpStream>, request: &str) -> String {
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn malformed_oversized_and_slow_requests_are_refused_while_others_are_served() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let replica = site.serve().await;
    let whole = |body: &str| post(body.len(), body);
    let mut wrong_kind = review("a");
    wrong_kind["request"]["kind"]["kind"] = "Secret".into();
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    let chunked = format!("POST {PATH} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{}", chunk.repeat(8));
    let cases = [
        (whole("{\"request\": "), "400", "the body is no AdmissionReview"),
        (whole("{}"), "400", "missing field `request`"),
        (whole(&"[".repeat(100_000)), "400", "the body is no AdmissionReview"),
        (whole(&wrong_kind.to_string()), "400", "takes ConfigMap of v1, and was sent \"Secret\""),
        (format!("GET {PATH} HTTP/1.1\r\n\r\n"), "405", "use POST"),
        ("POST /other HTTP/1.1\r\n\r\n".to_owned(), "404", PATH),
        (post(1 << 40, ""), "413", "exceeds the limit of 7340032 bytes"),
        (chunked, "413", "exceeds the limit"),
        (format!("POST / HTTP/1.1\r\na: {}", "a".repeat(200_000)), "431", ""),
        (post(100, "{"), "408", "the body did not arrive within 5s"),
        ("POST / HT".to_owned(), "408", "the headers did not arrive in time"),
    ];
    let refusals = cases.iter().map(async |(request, status, text)| {
        let response = exchange(connect(&site, replica.address).await.unwrap(), request).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(text), "{response}");
    });
    let silence = async {
        let mut socket = TcpStream::connect(replica.address).await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    };
    let (_, (), admitted) = tokio::join!(join_all(refusals), silence, site.dry_run("pass"));
    admitted.unwrap();
}

#[tokio::test]
async fn it_is_a_tower_service_whose_bodies_share_a_bounded_memory() {
    let webhooks = Webhooks::new().add(Scripted::default().hook().timeout(Duration::from_secs(30))).unwrap();
    let answer = async |name: &str| {
        let request =
            http::Request::post(PATH).body(Full::new(Bytes::from(review(name).to_string()))).unwrap();
        let (head, body) = webhooks.clone().oneshot(request).await.unwrap().into_parts();
        (head, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
    };
    let (_, body) = answer("deny").await;
    let status = json!({ "status": "Failure", "code": 403, "message": "not today", "reason": "Forbidden" });
    assert_eq!(
        serde_json::from_str::<Value>(&body).unwrap(),
        json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": { "uid": "7", "allowed": false, "status": status },
        })
    );

    // Four unfinished bodies of 4 MiB take all there is.
    let mut unfinished = Vec::new();
    for _ in 0..4 {
        let frames = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b' '; 4 << 20])))]);
        let request =
            http::Request::post(PATH).body(StreamBody::new(frames.chain(stream::pending()))).unwrap();
        let mut call = Box::pin(webhooks.clone().oneshot(request));
        assert!(futures::poll!(tokio::task::unconstrained(&mut call)).is_pending());
        unfinished.push(call);
    }
    let (head, _) = answer("pass").await;
    assert_eq!((head.status.as_u16(), head.headers["retry-after"].as_bytes()), (429, &b"1"[..]));
    unfinished.pop();
    assert_eq!(answer("pass").await.0.status, 200);
}

#[tokio::test]
async fn a_hook_whose_calls_all_hang_turns_more_away_and_leaves_the_others_alone() {
    let script = Scripted::default();
    let other = Hook::validator("other.bakery.example.com", Scripted::default());
    let webhooks =
        Webhooks::new().add(script.hook().timeout(Duration::from_secs(30))).unwrap().add(other).unwrap();
    let status = |path: &str, name: &str| {
        let request =
            http::Request::post(path).body(Full::new(Bytes::from(review(name).to_string()))).unwrap();
        webhooks.clone().oneshot(request).map(|response| response.unwrap().status().as_u16())
    };
    let held: Vec<_> = (0..128).map(|_| spawn(status(PATH, "hold"))).collect();
    eventually("the calls", || async { script.call_count() == held.len() }).await;
    assert_eq!((status(PATH, "pass").await, status("/other.bakery.example.com", "pass").await), (429, 200));
    script.gate.cancel();
    assert!(join_all(held).await.into_iter().all(|status| status.unwrap() == 200));
}

#[tokio::test]
async fn admission_goes_on_while_the_managers_runtime_is_blocked() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let _replica = site.serve().await;
    let (cluster, namespace) = (site.scene.cluster.clone(), site.scene.namespace.clone());
    let outside = std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            try_create(&Api::namespaced(cluster.client().await.unwrap(), &namespace), "deny").await
        })
    });
    // This is the only thread of the manager's runtime.
    assert!(outside.join().unwrap().unwrap_err().contains("not today"));
}

#[tokio::test]
async fn a_server_without_a_manager_finishes_its_requests_at_shutdown() {
    let script = Scripted::default();
    let site = Site::with_hooks([script.hook()]).await;
    let (server, address) = site.server(Certificates::managed(site.client().await)).await;
    let (readiness, stop) = (server.readiness(), CancellationToken::new());
    let running = spawn(server.run(stop.clone().cancelled_owned()));
    eventually("readiness", || async { readiness.check() }).await;
    site.installation.add_endpoint(address);
    site.admits().await;

    let (earlier, mut idle) = (script.call_count(), connect(&site, address).await.unwrap());
    let shut_down = async {
        eventually("the call", || async { script.call_count() > earlier }).await;
        stop.cancel();
        assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
        assert!(readiness.check().is_err() && !running.is_finished());
        script.gate.cancel();
    };
    tokio::join!(site.dry_run("hold"), shut_down).0.unwrap();
    running.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_managers_webhooks_outlast_its_other_work_and_end_each_connection_by_a_response() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let (server, address) = site.server(Certificates::managed(site.client().await)).await;
    let gate = CancellationToken::new();
    let slow = gate.clone().cancelled_owned();
    let manager = Manager::new(NAME).webhooks(server).task("slow", |_| slow.map(Ok::<_, Infallible>));
    let running = Running::start(manager).await;
    running.shows("/readyz", 200, "ok").await;

    running.stop.cancel();
    running.shows("/readyz", 503, "shutting down").await;
    let body = review("pass").to_string();
    let response = exchange(connect(&site, address).await.unwrap(), &post(body.len(), &body)).await;
    assert!(response.contains("connection: close") && response.contains("\"allowed\":true"), "{response}");
    gate.cancel();
    running.task.await.unwrap().unwrap();
}

#[cfg(feature = "prometheus")]
#[tokio::test]
async fn a_manager_exports_the_documented_series() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let replica = site.serve().await;
    for name in ["deny", "fail"] {
        site.dry_run(name).await.unwrap_err();
    }
    exchange(connect(&site, replica.address).await.unwrap(), "POST /%22 HTTP/1.1\r\n\r\n").await;
    let (_, page) = replica.manager.get("/metrics").await;
    for line in [
        r#"bakery_webhook_requests_total{outcome="allowed",webhook="scripted.bakery.example.com"} 1"#,
        r#"bakery_webhook_requests_total{outcome="denied",webhook="scripted.bakery.example.com"} 1"#,
        r#"bakery_webhook_requests_total{outcome="failed",webhook="scripted.bakery.example.com"} 1"#,
        r#"bakery_webhook_requests_total{outcome="refused",webhook="unknown"} 1"#,
        r#"bakery_webhook_request_duration_seconds_count{webhook="scripted.bakery.example.com"} 3"#,
        "bakery_webhook_certificate_current 1",
    ] {
        assert!(page.lines().any(|exported| exported == line), "{line} in {page}");
    }
    let expiry = page
        .lines()
        .find_map(|line| line.strip_prefix("bakery_webhook_certificate_expiry_timestamp_seconds "));
    let left = expiry.unwrap().parse::<i64>().unwrap() - k8s_openapi::jiff::Timestamp::now().as_second();
    assert_eq!((left - 1) / 86_400, 364);
    crate::metrics::assert_documented(&page, "webhooks.md", "bakery", &[]);
}

#[tokio::test]
async fn a_bad_url_name_or_lifetime_is_refused() {
    let server = |name| Server::new("shop", name, Webhooks::new(), Certificates::files("/nowhere"));
    for url in [
        "https://127.0.0.1:9443",
        "https://127.0.0.1:9443/",
        "https://[::1]:9443",
        "HTTPS://Hooks.example.com",
    ] {
        assert!(server(NAME).url(url).is_ok(), "{url}");
    }
    for url in [
        "http://a:1",
        "127.0.0.1:9443",
        "https://a/hooks",
        "https://a?b",
        "https://a:99999",
        "https://me:hunter2@a",
        "",
    ] {
        let error = server(NAME).url(url).unwrap_err().to_string();
        assert!(error.contains("must be https://HOST or") && !error.contains("hunter2"), "{error}");
    }
    assert!(server("My Bakery").run(async {}).await.unwrap_err().to_string().contains("\"My Bakery\""));
    let fleeting =
        Certificates::managed_for(k8s_controller::manifests::offline_client("default"), Duration::ZERO);
    let error = Server::new("shop", NAME, Webhooks::new(), fleeting).run(async {}).await.unwrap_err();
    assert_eq!(error.to_string(), "the certificates' lifetime is 0ns, but must be 5 s to 10 years");
}

#[tokio::test]
async fn a_pod_whose_manager_serves_no_probes_is_probed_at_its_webhooks() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let replica = site.serve().await;
    let deployments = Api::<Deployment>::namespaced(site.scene.client.clone(), &site.scene.namespace);
    let mut pod = deployments.get(NAME).await.unwrap().spec.unwrap().template.spec.unwrap();
    let probe = pod.containers.remove(0).readiness_probe.unwrap().http_get.unwrap();
    let request = format!("GET {} HTTP/1.1\r\nconnection: close\r\n\r\n", probe.path.unwrap());
    let answer = exchange(connect(&site, replica.address).await.unwrap(), &request).await;
    assert!(answer.starts_with("HTTP/1.1 200") && probe.scheme.as_deref() == Some("HTTPS"), "{answer}");
}
