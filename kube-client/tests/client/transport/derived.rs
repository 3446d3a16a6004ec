//! Clients that are derived from another: views, other limits, and connections of their own.

use std::{
    convert::Infallible,
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::poll;
use http::{Request, Response, StatusCode};
use kube_client::{
    Client, Config, Error,
    client::{Body, ClientBuilder, Limits},
    config::RateLimit,
};
use kube_testkit::eventually;
use tower::{layer::layer_fn, service_fn, util::MapRequestLayer};

use super::{Outcome, connections::proxied, get};

fn mock() -> Client {
    let service = service_fn(|_: Request<Body>| async { Ok::<_, Infallible>(Response::new(Body::empty())) });
    Client::new(service, "default")
}

fn layered(config: Config) -> Outcome<Client> {
    let layer = MapRequestLayer::new(|request: Request<Body>| request);
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer).build())
}

/// Sends a request from another runtime. The calling thread, and with it the test's own runtime, is blocked meanwhile.
pub(super) fn get_while_blocked(client: &Client) -> Outcome<StatusCode> {
    let request = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(get(client, "/api"))?)
    };
    std::thread::scope(|scope| scope.spawn(request).join().unwrap())
}

#[test]
fn clients_of_one_connection_count_as_one() {
    let client = mock();
    client.shared_state::<AtomicUsize>().store(7, SeqCst);
    let compare = |other: Client| {
        let state = other.shared_state::<AtomicUsize>().load(SeqCst);
        (state, client.same_connection(&other), client.is_clone_of(&other))
    };
    assert_eq!(compare(client.clone()), (7, true, true));
    assert_eq!(compare(client.clone().with_limits(Limits::default())), (7, true, false));
    assert_eq!(compare(client.clone().with_default_namespace("other")), (7, true, false));
    assert_eq!(compare(client.revocable().0), (7, true, false));
    assert_eq!(compare(client.with_own_connections()), (7, true, false));
    assert_eq!(compare(mock()), (0, false, false));
}

#[tokio::test]
async fn the_client_behind_a_view_outlives_it_and_has_its_settings() -> Outcome {
    let client = mock();
    assert!(client.unrevocable().unwrap().is_clone_of(&client));

    let mut limits = Limits::default();
    limits.max_frame_bytes = 7;
    for revoke_outer in [false, true] {
        let (inner, inner_revoker) = client.revocable();
        let (outer, outer_revoker) = inner.with_default_namespace("shop").revocable();
        let view = outer.with_limits(limits);
        let behind = view.unrevocable().unwrap();
        assert_eq!((behind.limits(), behind.default_namespace()), (limits, "shop"));

        drop(if revoke_outer { outer_revoker } else { inner_revoker });
        assert!(view.unrevocable().is_none());
        assert_eq!(get(&behind, "/").await?, 200);
    }
    Ok(())
}

#[tokio::test]
async fn own_connections_wait_for_neither_another_runtime_nor_the_rate_limit() -> Outcome {
    let (proxy, _, _) = proxied(|_| {}).await?;
    let mut config = proxy.config().await?;
    config.rate_limit = RateLimit::per_second(0.001, 1);
    for client in [Client::try_from(config.clone())?, layered(config)?] {
        // This takes the only token, and starts a dial that the blocked runtime cannot finish.
        let mut stuck = pin!(get(&client, "/api"));
        assert!(poll!(&mut stuck).is_pending());

        let (view, _revoker) = client.revocable();
        for derived in [&client, &view, &client.with_own_connections()] {
            assert_eq!(get_while_blocked(&derived.with_own_connections())?, 200);
        }
        assert_eq!(client.stats().total(), 3);
    }
    assert_eq!(get_while_blocked(&mock().with_own_connections())?, 200);
    Ok(())
}

#[tokio::test]
async fn revoking_a_view_closes_its_own_connections() -> Outcome {
    let (proxy, plain, _) = proxied(|_| {}).await?;
    for client in [plain, layered(proxy.config().await?)?] {
        let (view, revoker) = client.revocable();
        let own = view.with_own_connections();
        assert_eq!(get(&own, "/api").await?, 200);
        assert_eq!(proxy.traffic().open_connections, 1);

        drop(revoker);
        eventually("the connection to close", || async { proxy.traffic().open_connections == 0 }).await;
        for revoked in [own, view.with_own_connections()] {
            assert!(matches!(get(&revoked, "/api").await, Err(Error::Revoked)));
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_layer_that_picks_another_cluster_is_obeyed_on_own_connections_too() -> Outcome {
    let (first, _, _) = proxied(|_| {}).await?;
    let (second, _, _) = proxied(|_| {}).await?;
    let elsewhere = layered(second.config().await?)?;
    let redirect = layer_fn(|_transport| {
        let elsewhere = elsewhere.clone();
        service_fn(move |request| {
            let elsewhere = elsewhere.clone();
            async move { elsewhere.send(request).await }
        })
    });
    let client = ClientBuilder::try_from(first.config().await?)?.with_layer(&redirect).build();
    assert_eq!(get(&client.with_own_connections(), "/api").await?, 200);
    assert_eq!((first.requests().len(), second.requests().len()), (0, 1));
    Ok(())
}
