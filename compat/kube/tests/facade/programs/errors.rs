//! A program that classes errors, by their variant and by the types among their sources.

use std::{error::Error as StdError, io, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config, Error,
    client::{AuthError, Body, RustlsTlsError},
    config::Kubeconfig,
    core::{ObjectMeta, Status},
    runtime::{controller::Action, finalizer, wait, watcher},
};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match};
use serde_json::json;

use super::{connect, object};

const SHORT: Duration = Duration::from_secs(2);

/// What a program finds along the chain of sources: the variant of the client's error, and what is behind it.
fn class_of(error: &(dyn StdError + 'static)) -> String {
    let links = || std::iter::successors(Some(error), |&link| link.source());
    let variant = match links().find_map(|link| link.downcast_ref()) {
        Some(Error::Api(_)) => "Api",
        Some(Error::Service(_)) => "Service",
        Some(Error::ReadEvents(_)) => "ReadEvents",
        Some(Error::SerdeError(_)) => "SerdeError",
        Some(Error::Auth(_)) => "Auth",
        Some(Error::RustlsTls(_)) => "RustlsTls",
        _ => return format!("{error:?}"),
    };
    let has_io =
        |kind| links().filter_map(|link| link.downcast_ref()).any(|io: &io::Error| io.kind() == kind);
    let cause = if let Some(status) = links().find_map(|link| link.downcast_ref::<Box<Status>>()) {
        &status.code.to_string()
    } else if has_io(io::ErrorKind::ConnectionRefused) {
        "refused"
    } else if has_io(io::ErrorKind::TimedOut) {
        "timed out"
    } else if has_io(io::ErrorKind::NotFound) {
        "not found"
    } else if links().any(<dyn StdError>::is::<hyper::Error>) {
        "hyper"
    } else if links().any(<dyn StdError>::is::<serde_json::Error>) {
        "json"
    } else {
        "other"
    };
    format!("{variant} {cause}")
}

/// A ConfigMap, and a way to it that can be made to fail.
struct Site {
    proxy: FaultProxy,
    config: Config,
    map: Arc<ConfigMap>,
}

impl Site {
    async fn new() -> Result<Self> {
        let cluster = ControlPlane::shared().await?;
        let proxy = FaultProxy::start(&cluster).await?;
        let kubeconfig = Kubeconfig::from_yaml(&proxy.kubeconfig())?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.default_namespace = cluster.namespace().await?;
        config.default_retry = false;
        let maps = Api::default_namespaced(config.clone().try_into()?);
        let map = maps.create(&Default::default(), &object(json!({ "metadata": { "name": "map" } }))).await?;
        Ok(Self { proxy, config, map: Arc::new(map) })
    }

    async fn with(fault: Fault) -> Result<Self> {
        let site = Self::new().await?;
        site.proxy.inject(Match::any(), fault);
        Ok(site)
    }

    fn maps(&self) -> Result<Api<ConfigMap>, Error> {
        Ok(Api::default_namespaced(self.config.clone().try_into()?))
    }

    async fn assert_calls_give(&self, class: &str) -> Result<()> {
        let maps = self.maps()?;
        let new = object(json!({ "metadata": { "generateName": "map" } }));
        let errors = tokio::join!(
            async { maps.get("map").await.err() },
            async { maps.list(&Default::default()).await.err() },
            async { maps.create(&Default::default(), &new).await.err() },
            async { maps.watch(&Default::default(), "0").await.err() },
        );
        let classes = <[_; 4]>::from(errors).map(|error| class_of(&error.unwrap()));
        assert_eq!(classes, [class; 4]);
        Ok(())
    }

    async fn first_error_of_a_watcher(&self) -> Result<watcher::Error> {
        let errors = watcher(self.maps()?, Default::default()).filter_map(|event| future::ready(event.err()));
        Ok(pin!(errors).next().await.unwrap())
    }

    async fn assert_all_give(&self, class: &str) -> Result<()> {
        self.assert_calls_give(class).await?;

        let error = self.first_error_of_a_watcher().await?;
        assert!(matches!(error, watcher::Error::InitialListFailed(_)), "{class}: {error:?}");
        assert_eq!(class_of(&error), class);

        let reconcile = |_| async { Ok::<_, Error>(Action::await_change()) };
        let error = finalizer(&self.maps()?, "a.b/c", self.map.clone(), reconcile).await.unwrap_err();
        assert_eq!(class_of(&error), class);
        match error {
            finalizer::Error::AddFinalizer(_) => Ok(()),
            finalizer::Error::ApplyFailed(_)
            | finalizer::Error::CleanupFailed(_)
            | finalizer::Error::RemoveFinalizer(_)
            | finalizer::Error::UnnamedObject
            | finalizer::Error::InvalidFinalizer => Err(error.into()),
        }
    }
}

#[tokio::test]
async fn a_status_is_found_behind_every_error() -> Result<()> {
    for code in [401, 403, 409, 429, 500, 503] {
        Site::with(Fault::status(code)).await?.assert_all_give(&format!("Api {code}")).await?;
    }
    // Here a finalizer's object has gone, and a watcher has to list again. Neither need be an error.
    for code in [404, 410] {
        Site::with(Fault::status(code)).await?.assert_calls_give(&format!("Api {code}")).await?;
    }
    let maps = Site::with(Fault::status(403)).await?;
    let error = wait::await_condition(maps.maps()?, "map", |_: Option<&ConfigMap>| false).await.unwrap_err();
    assert_eq!(class_of(&error), "Api 403");
    Ok(())
}

#[tokio::test]
async fn a_server_out_of_reach_is_a_failure_of_the_service() -> Result<()> {
    let site = Site::new().await?;
    site.proxy.refuse();
    site.assert_all_give("Service refused").await?;

    let mut site = Site::new().await?;
    site.config.root_cert = Some(vec![rcgen::generate_simple_self_signed([])?.cert.der().to_vec()]);
    site.assert_all_give("Service other").await
}

#[tokio::test]
async fn so_is_a_lost_connection() -> Result<()> {
    for fault in [Fault::cut(), Fault::lose_response(), Fault::reset_response()] {
        Site::with(fault).await?.assert_all_give("Service hyper").await?;
    }
    Ok(())
}

#[tokio::test]
async fn so_is_silence() -> Result<()> {
    let mut hanging = Site::with(Fault::hang()).await?;
    hanging.config.read_timeout = Some(SHORT);
    let mut black_hole = Site::new().await?;
    black_hole.proxy.black_hole();
    black_hole.config.connect_timeout = Some(SHORT);
    black_hole.config.read_timeout = Some(SHORT);
    tokio::try_join!(
        hanging.assert_all_give("Service timed out"),
        black_hole.assert_all_give("Service timed out")
    )?;
    Ok(())
}

#[tokio::test]
async fn a_watch_that_falls_silent_fails_in_reading_events() -> Result<()> {
    let mut site = Site::new().await?;
    site.config.read_timeout = Some(SHORT);
    // With bookmarks, a server on an old etcd would end this watch.
    let events = site.maps()?.watch(&kube::api::WatchParams::default().disable_bookmarks(), "0").await?;
    let error = events.try_for_each(|_| future::ok(())).await.unwrap_err();
    assert_eq!(class_of(&error), "ReadEvents timed out");

    let error = site.first_error_of_a_watcher().await?;
    assert!(matches!(error, watcher::Error::WatchFailed(_)), "{error:?}");
    assert_eq!(class_of(&error), "ReadEvents timed out");
    Ok(())
}

#[tokio::test]
async fn credentials_that_cannot_be_had_say_why() -> Result<()> {
    let mut site = Site::new().await?;
    let mut error_of = async |user| {
        site.config.auth_info = object(user);
        async { site.maps()?.get("map").await }.await.unwrap_err()
    };
    let plugin = |command: &str, script: &str| {
        json!({ "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "interactiveMode": "Never",
            "command": command,
            "args": ["-c", script],
        } })
    };

    let error = error_of(plugin("/absent", "")).await;
    assert!(matches!(error, Error::Auth(AuthError::AuthExecStart(_))), "{error:?}");
    assert_eq!(class_of(&error), "Auth not found");

    let error = error_of(plugin("sh", "echo log in again >&2; exit 3")).await;
    let Some(AuthError::AuthExecRun { out, .. }) = error.source().and_then(|source| source.downcast_ref())
    else {
        panic!("{error:?}")
    };
    assert_eq!((out.status.code(), out.stderr.as_slice()), (Some(3), b"log in again\n".as_slice()));

    let error = error_of(json!({ "client-certificate-data": "YQ==", "client-key-data": "YQ==" })).await;
    assert_eq!(class_of(&error), "RustlsTls other");
    assert!(!matches!(error, Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(_))));
    Ok(())
}

#[tokio::test]
async fn an_answer_that_does_not_decode_is_an_error_of_serde() -> Result<()> {
    #[derive(Clone, Debug, serde::Deserialize, kube::Resource)]
    #[resource(inherit = ConfigMap)]
    struct Strict {
        metadata: ObjectMeta,
        #[serde(rename = "absent")]
        _absent: u8,
    }
    let client = connect().await?;
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    maps.create(&Default::default(), &object(json!({ "metadata": { "name": "map" } }))).await?;
    let mut apis = vec![Api::<Strict>::default_namespaced(client)];
    for body in ["<html>", "", r#"{"metadata":"#] {
        let answer =
            move |_| future::ok::<_, io::Error>(http::Response::new(Body::from(body.as_bytes().to_vec())));
        apis.push(Api::default_namespaced(Client::new(tower::service_fn(answer), "shop")));
    }
    for api in apis {
        assert_eq!(class_of(&api.get("map").await.unwrap_err()), "SerdeError json");
        assert_eq!(class_of(&api.list(&Default::default()).await.unwrap_err()), "SerdeError json");
    }
    Ok(())
}
