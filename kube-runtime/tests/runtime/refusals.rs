//! A watcher that is refused says why, and keeps its cache as current as it can.

use std::{io, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    core::error_chain::ErrorChain,
};
use kube_runtime::{
    Controller, Informer,
    controller::{self, Action},
    watcher,
};
use kube_testkit::{allow, eventually};

use crate::scene::Scene;

async fn first_watch_error(client: Client, scene: &Scene) -> watcher::Error {
    let reconcile = |_, _| async { Ok::<_, io::Error>(Action::await_change()) };
    let controller = Controller::new(Api::<ConfigMap>::namespaced(client, &scene.namespace), scene.config());
    match controller.run_requests(reconcile, Arc::new(())).boxed().next().await {
        Some(Err(controller::Error::QueueError(error))) => error,
        other => panic!("no watch error: {other:?}"),
    }
}

#[tokio::test]
async fn a_cache_that_may_list_and_not_watch_follows_the_server_by_lists() {
    let scene = Scene::new().await;
    let user = scene.plane.user_in(&scene.namespace, [allow("", &["configmaps"], &["list"])]).await.unwrap();
    let api = Api::<ConfigMap>::namespaced(user.client().await.unwrap(), &scene.namespace);
    let informer = Informer::new(api, scene.config());
    let store = informer.wait_until_ready().await.unwrap();

    scene.put_state("a", "1").await;
    eventually("the object", || async { store.len() == 1 }).await;
    let error = informer.health()[0].error.as_ref().map(ToString::to_string);
    assert!(error.as_ref().is_some_and(|error| error.contains("cannot watch")), "{error:?}");
}

#[tokio::test]
async fn a_controller_yields_the_clients_own_error_and_each_cause_is_printed_once() {
    let scene = Scene::new().await;
    let mut config = scene.proxy.config().await.unwrap();
    config.auth_info.token = None;
    config.auth_info.exec = Some(
        serde_json::from_value(serde_json::json!({
            "apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never",
        }))
        .unwrap(),
    );
    let error = first_watch_error(Client::try_from(config).unwrap(), &scene).await;
    assert!(matches!(error, watcher::Error::InitialListFailed(kube_client::Error::Auth(_))), "{error:?}");

    scene.proxy.refuse();
    let error = first_watch_error(scene.proxied.clone(), &scene).await;
    assert!(matches!(error, watcher::Error::InitialListFailed(ref cause) if cause.is_unsent()), "{error:?}");
    let plain = error.to_string();
    let chain = ErrorChain(&error).to_string();
    for text in [plain, chain] {
        assert_eq!(text.matches(scene.proxy.url().trim_start_matches("https://")).count(), 1, "{text}");
    }
}

#[tokio::test]
async fn the_watch_of_a_kind_that_is_not_installed_names_the_kind() {
    let scene = Scene::new().await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("absent.example.com", "v1", "Phantom"));
    let api = Api::<DynamicObject>::all_with(scene.proxied.clone(), &resource);
    let error = watcher(api, Default::default()).boxed().next().await.unwrap().unwrap_err().to_string();
    assert!(error.contains("Phantom") && error.contains("does not serve"), "{error}");
}
