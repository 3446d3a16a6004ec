//! A reader that needs longer for one page than the server allows a request.

use std::time::Duration;

use futures::{StreamExt, future::ready};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube_client::Api;
use kube_runtime::watcher::{Event, watcher};
use kube_testkit::ControlPlane;
use serde_json::json;

use crate::scene::Scene;

/// Random bytes, so that the page is many times what flow control and the sockets hold, also after gzip.
const SECRETS: usize = 100;
const SECRET_BYTES: usize = 200_000;
/// The reader's work, which makes 30 s for the page.
const WORK_FOR_EACH: Duration = Duration::from_millis(300);

#[tokio::test]
async fn a_list_completes_although_the_server_would_end_its_response_before_the_reader_is_done() {
    let plane = ControlPlane::builder().apiserver_arg("--request-timeout=20s").start().await.unwrap();
    let scene = Scene::on(plane).await;
    let mut dice = fastrand::Rng::with_seed(0);
    for number in 0..SECRETS {
        let mut bytes = vec![0; SECRET_BYTES];
        dice.fill(&mut bytes);
        scene.put::<Secret>(&format!("s{number}"), json!({ "data": { "key": ByteString(bytes) } })).await;
    }
    let secrets = Api::<Secret>::namespaced(scene.direct.clone(), &scene.namespace);

    let streamed = secrets.list_stream(&Default::default()).map(|secret| drop(secret.unwrap()));
    let watched = watcher(secrets.clone(), scene.config())
        .map(Result::unwrap)
        .take_while(|event| ready(!matches!(event, Event::InitDone)))
        .filter(|event| ready(matches!(event, Event::InitApply(_))))
        .map(drop);
    let counts = [streamed.boxed(), watched.boxed()]
        .map(|items| items.then(|()| tokio::time::sleep(WORK_FOR_EACH)).count());
    assert_eq!(futures::future::join_all(counts).await, [SECRETS; 2]);
}
