use std::time::{Duration, Instant};

use http::{Method, StatusCode, Version};
use kube_client::Client;
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, eventually};
use tokio::time::timeout;

use crate::requests::{TestResult, Watch, config_maps, create_named, get, whoami};

/// How long a test listens for something that must not come.
const QUIET: Duration = Duration::from_millis(300);

struct Fixture {
    proxy: FaultProxy,
    proxied: Client,
    direct: Client,
    path: String,
}

async fn fixture() -> TestResult<Fixture> {
    let cluster = ControlPlane::shared().await?;
    let proxy = FaultProxy::start(&cluster).await?;
    let path = config_maps(&cluster.namespace().await?);
    Ok(Fixture { proxied: proxy.client().await?, direct: cluster.client().await?, proxy, path })
}

impl Fixture {
    async fn watch(&self, name: &str) -> TestResult<Watch> {
        let query = format!("resourceVersion=0&fieldSelector=metadata.name%3D{name}");
        Watch::open(&self.proxied, &self.path, &query).await
    }

    async fn exists(&self, name: &str) -> TestResult<bool> {
        Ok(get(&self.direct, &format!("{}/{name}", self.path)).await?.0.is_success())
    }
}

#[tokio::test]
async fn bodies_stream_and_are_logged_in_both_http_versions() -> TestResult {
    for version in [Version::HTTP_2, Version::HTTP_11] {
        let test = fixture().await?;
        if version == Version::HTTP_11 {
            test.proxy.disable_http2();
        }
        let mut watch = test.watch("a").await?;
        assert_eq!(create_named(&test.proxied, &test.path, "a").await?, StatusCode::CREATED);
        assert_eq!(watch.next().await?["object"]["metadata"]["name"], "a");

        let log = test.proxy.requests();
        let [watched, created] = &log[..] else { panic!("{log:?}") };
        assert!(watched.is_watch() && watched.open && watched.response_bytes > 0);
        assert_eq!(watched.query("fieldSelector").as_deref(), Some("metadata.name=a"));
        assert_eq!((&created.method, created.uri.path()), (&Method::POST, test.path.as_str()));
        assert_eq!((created.version, created.status), (version, Some(StatusCode::CREATED)));
        assert_eq!(created.accept, "application/json");

        let traffic = test.proxy.traffic();
        assert!(traffic.bytes_to_clients > watched.response_bytes + created.response_bytes);
        assert!(traffic.bytes_from_clients > 0);
        assert_eq!(traffic.total_connections, if version == Version::HTTP_2 { 1 } else { 2 });

        let Fixture { proxy, proxied, .. } = test;
        drop(watch);
        eventually("the watch to close", || async { !proxy.requests()[0].open }).await;
        drop(proxied);
        eventually("connections to close", || async { proxy.traffic().open_connections == 0 }).await;
    }
    Ok(())
}

#[tokio::test]
async fn the_callers_token_is_passed_on() -> TestResult {
    let test = fixture().await?;
    let user = ControlPlane::shared().await?.user([]).await?;
    let client = test.proxy.client_for(&user).await?;
    assert_eq!(whoami(&client).await?["username"], user.name());
    assert_eq!(get(&client, &test.path).await?.0, StatusCode::FORBIDDEN);
    assert!(!format!("{:?}", test.proxy.requests()).contains(user.token()));
    Ok(())
}

#[tokio::test]
async fn a_cut_ends_open_connections_and_a_refusal_new_ones_too() -> TestResult {
    let test = fixture().await?;
    let address = test.proxy.url().trim_start_matches("https://");
    let mut watch = test.watch("a").await?;
    test.proxy.cut();
    assert!(watch.next().await.is_err());

    let mut watch = test.watch("a").await?;
    test.proxy.refuse();
    assert!(watch.next().await.is_err());
    eventually("connections to be refused", || async { std::net::TcpStream::connect(address).is_err() })
        .await;

    test.proxy.heal();
    assert_eq!(get(&test.proxied, &test.path).await?.0, StatusCode::OK);
    Ok(())
}

#[tokio::test]
async fn a_black_hole_holds_every_byte_until_it_heals() -> TestResult {
    let test = fixture().await?;
    let mut watch = test.watch("a").await?;
    test.proxy.black_hole();
    let bytes = || (test.proxy.traffic().bytes_from_clients, test.proxy.traffic().bytes_to_clients);
    create_named(&test.direct, &test.path, "a").await?;
    let before = bytes();
    assert!(timeout(QUIET, watch.next()).await.is_err());
    assert!(timeout(QUIET, get(&test.proxy.client().await?, &test.path)).await.is_err());
    assert_eq!(bytes(), before);

    test.proxy.heal();
    assert_eq!(watch.next().await?["type"], "ADDED");
    Ok(())
}

#[tokio::test]
async fn a_black_hole_for_open_connections_spares_new_ones() -> TestResult {
    let test = fixture().await?;
    let mut watch = test.watch("a").await?;
    test.proxy.black_hole_open_connections();
    assert_eq!(create_named(&test.proxy.client().await?, &test.path, "a").await?, StatusCode::CREATED);
    assert!(timeout(QUIET, watch.next()).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_status_is_given_to_matching_requests_so_many_times() -> TestResult {
    let test = fixture().await?;
    let writes = Match::any().method(Method::POST).path_contains("configmaps");
    let injection = test.proxy.inject(writes.times(2), Fault::status(409));
    assert_eq!(get(&test.proxied, &test.path).await?.0, StatusCode::OK);
    for expected in [StatusCode::CONFLICT, StatusCode::CONFLICT, StatusCode::CREATED] {
        assert!(!test.exists("a").await?);
        assert_eq!(create_named(&test.proxied, &test.path, "a").await?, expected);
    }
    assert_eq!(injection.hits(), 2);

    let injection =
        test.proxy.inject(Match::any().when(|request| request.query("limit").is_some()), Fault::status(410));
    let paged = format!("{}?limit=1", test.path);
    assert_eq!(get(&test.proxied, &paged).await?.1["reason"], "Expired");
    injection.remove();
    assert_eq!(get(&test.proxied, &paged).await?.0, StatusCode::OK);
    Ok(())
}

#[tokio::test]
async fn retry_after_makes_the_client_try_again() -> TestResult {
    let test = fixture().await?;
    test.proxy.inject(Match::any().times(1), Fault::status_with_retry_after(429, 1));
    assert_eq!(get(&test.proxied, &test.path).await?.0, StatusCode::OK);
    let log = test.proxy.requests();
    assert_eq!(log[0].status, Some(StatusCode::TOO_MANY_REQUESTS));
    assert!(log[1].at - log[0].at >= Duration::from_secs(1));
    Ok(())
}

#[tokio::test]
async fn a_hung_request_leaves_its_connection_working_and_a_delayed_one_arrives() -> TestResult {
    let test = fixture().await?;
    test.proxy.inject(Match::any().watches(), Fault::hang());
    test.proxy.delay(QUIET);
    let started = Instant::now();
    assert_eq!(get(&test.proxied, &test.path).await?.0, StatusCode::OK);
    assert!(started.elapsed() >= QUIET);
    let others = async {
        eventually("the watch to arrive", || async { test.proxy.traffic().requests == 2 }).await;
        get(&test.proxied, &test.path).await
    };
    tokio::select! {
        _ = test.watch("a") => panic!("the watch was answered"),
        answer = others => assert_eq!(answer?.0, StatusCode::OK),
    }
    assert_eq!(test.proxy.requests()[1].status, None);
    Ok(())
}

#[tokio::test]
async fn a_cut_request_has_no_effect_and_a_lost_response_has() -> TestResult {
    for (fault, created) in [(Fault::cut(), false), (Fault::lose_response(), true)] {
        let test = fixture().await?;
        test.proxy.inject(Match::any(), fault);
        assert!(create_named(&test.proxied, &test.path, "a").await.is_err());
        assert_eq!(test.exists("a").await?, created);
    }
    Ok(())
}

#[tokio::test]
async fn the_events_of_chosen_watches_are_held_or_delayed_in_order() -> TestResult {
    let test = fixture().await?;
    let mut held = Watch::open(&test.proxied, &test.path, "resourceVersion=0&labelSelector=!held").await?;
    let mut free = test.watch("b").await?;
    let chosen = || Match::any().when(|request| request.query("labelSelector").is_some());
    let hold = test.proxy.inject(chosen(), Fault::hold_events());
    for name in ["a", "b"] {
        assert_eq!(create_named(&test.proxied, &test.path, name).await?, StatusCode::CREATED);
    }
    assert_eq!(free.next().await?["object"]["metadata"]["name"], "b");
    // A cluster's own controllers may have added a ConfigMap.
    let mut next_of_ours = async || loop {
        let event = held.next().await.unwrap();
        if let Some(name @ ("a" | "b" | "c")) = event["object"]["metadata"]["name"].as_str() {
            break name.to_owned();
        }
    };
    assert!(timeout(QUIET, next_of_ours()).await.is_err());
    hold.remove();
    assert_eq!([next_of_ours().await, next_of_ours().await], ["a", "b"]);

    test.proxy.inject(chosen(), Fault::delay_events(QUIET));
    let start = Instant::now();
    create_named(&test.direct, &test.path, "c").await?;
    assert_eq!(next_of_ours().await, "c");
    assert!(start.elapsed() >= QUIET);
    Ok(())
}

#[tokio::test]
async fn one_response_is_lost_and_the_connections_watches_go_on() -> TestResult {
    let test = fixture().await?;
    let mut watch = test.watch("a").await?;
    test.proxy.inject(Match::any().method(Method::POST).times(1), Fault::reset_response());
    assert!(create_named(&test.proxied, &test.path, "a").await.is_err());
    assert_eq!(watch.next().await?["object"]["metadata"]["name"], "a");
    assert_eq!(create_named(&test.proxied, &test.path, "a").await?, StatusCode::CONFLICT);
    assert_eq!(test.proxy.traffic().total_connections, 1);
    Ok(())
}
