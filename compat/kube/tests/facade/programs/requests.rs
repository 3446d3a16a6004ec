//! A program whose tests compare requests as text, with a mock for a server.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client,
    api::{
        AttachParams, DeleteParams, EvictParams, GetParams, ListParams, LogParams, Patch, PatchParams,
        PostParams, WatchParams,
    },
    client::Body,
    runtime::{controller::Action, finalizer},
};
use serde_json::{Value, json};

use super::object;

const FINALIZER: &str = "example.com/ours";

/// The line and the JSON of each request.
type Log = Arc<Mutex<Vec<(String, Value)>>>;

/// Pods at a server that gives the same answer to everything.
fn mock(answer: Value) -> (Api<Pod>, Log) {
    let log = Log::default();
    let requests = log.clone();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (requests, answer) = (requests.clone(), answer.to_string());
        async move {
            let line = format!("{} {}", request.method(), request.uri());
            let body = request.into_body().collect_bytes().await?;
            let line = line.replace("/api/v1/namespaces/shop/", "");
            requests.lock().unwrap().push((line, serde_json::from_slice(&body).unwrap_or_default()));
            Ok::<_, kube::Error>(http::Response::new(Body::from(answer.into_bytes())))
        }
    });
    (Api::default_namespaced(Client::new(service, "shop")), log)
}

#[tokio::test]
async fn each_verb_has_its_uri() -> Result<()> {
    let (pods, log) = mock(json!({ "metadata": { "name": "a" }, "items": [] }));
    let selection = ListParams::default().labels("a=b").fields("x=y").limit(5);
    let dry_run = PostParams { dry_run: true, field_manager: Some("me".into()) };
    let apply = PatchParams::apply("me").force().dry_run().validation_strict();
    let logs =
        LogParams { container: Some("c".into()), follow: true, tail_lines: Some(3), ..Default::default() };

    pods.get("a").await?;
    pods.get_with("a", &GetParams::at("5")).await?;
    pods.get_status("a").await?;
    pods.list(&ListParams::default()).await?;
    pods.list(&selection.continue_token("t")).await?;
    drop(pods.watch(&WatchParams::default(), "").await?);
    pods.create(&PostParams::default(), &Pod::default()).await?;
    pods.replace("a", &dry_run, &Pod::default()).await?;
    pods.patch_status("a", &apply, &Patch::Apply(json!({}))).await?;
    pods.delete("a", &DeleteParams::default()).await?;
    pods.logs("a", &logs).await?;
    // The answer fits neither of these two.
    drop(pods.evict("a", &EvictParams::default()).await);
    drop(pods.exec("a", ["ls", "-l"], &AttachParams::default().container("c")).await);

    let lines: Vec<_> = log.lock().unwrap().drain(..).map(|(line, _)| line).collect();
    let expected = [
        "GET pods/a",
        "GET pods/a?&resourceVersion=5",
        "GET pods/a/status",
        "GET pods?",
        "GET pods?&fieldSelector=x%3Dy&labelSelector=a%3Db&limit=5&continue=t",
        "GET pods?&watch=true&timeoutSeconds=290&allowWatchBookmarks=true&resourceVersion=",
        "POST pods?",
        "PUT pods/a?&dryRun=All&fieldManager=me",
        "PATCH pods/a/status?&dryRun=All&force=true&fieldManager=me&fieldValidation=Strict",
        "DELETE pods/a?",
        "GET pods/a/log?&container=c&follow=true&tailLines=3",
        "POST pods/a/eviction?",
        "GET pods/a/exec?&stdout=true&stderr=true&container=c&command=ls&command=-l",
    ];
    assert_eq!(lines, expected);
    Ok(())
}

/// The one patch that `finalizer()` sends for a fixture, and whether the reconciler ran.
async fn patch_for(mut metadata: Value, stored_finalizers: Value) -> Result<(Value, bool)> {
    let (pods, log) = mock(json!({ "metadata": { "name": "a", "finalizers": stored_finalizers } }));
    metadata["name"] = json!("a");
    let mut has_run = false;
    let reconcile = async |_| {
        has_run = true;
        Ok::<_, Infallible>(Action::await_change())
    };
    finalizer(&pods, FINALIZER, Arc::new(object(json!({ "metadata": metadata }))), reconcile).await?;
    let [(line, patch)] = &log.lock().unwrap().clone()[..] else { panic!("{log:?}") };
    assert_eq!(line, "PATCH pods/a?");
    Ok((patch.clone(), has_run))
}

#[tokio::test]
async fn a_fixtures_finalizer_is_written_by_one_json_patch() -> Result<()> {
    let first = json!([
        { "op": "test", "path": "/metadata/finalizers", "value": null },
        { "op": "add", "path": "/metadata/finalizers", "value": [FINALIZER] },
    ]);
    assert_eq!(patch_for(json!({}), json!([FINALIZER])).await?, (first, false));

    let further = json!([
        { "op": "test", "path": "/metadata/finalizers", "value": ["other"] },
        { "op": "add", "path": "/metadata/finalizers/-", "value": FINALIZER },
    ]);
    assert_eq!(
        patch_for(json!({ "finalizers": ["other"] }), json!(["other", FINALIZER])).await?,
        (further, false)
    );

    let deleted = json!({ "finalizers": ["other", FINALIZER], "deletionTimestamp": "2020-01-01T00:00:00Z" });
    let removal = json!([
        { "op": "test", "path": "/metadata/finalizers/1", "value": FINALIZER },
        { "op": "remove", "path": "/metadata/finalizers/1" },
    ]);
    assert_eq!(patch_for(deleted, json!(["other", FINALIZER])).await?, (removal, true));
    Ok(())
}

#[tokio::test]
async fn a_client_keeps_the_expiry_that_it_is_given() {
    let client = mock(Value::Null).0.into_client();
    assert_eq!(client.valid_until(), &None);
    assert_eq!(client.with_valid_until(Some(Timestamp::MAX)).valid_until(), &Some(Timestamp::MAX));
}
