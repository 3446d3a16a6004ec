//! A program that returns a requeue from every branch under its finalizer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    runtime::{self, controller::Action},
};
use serde_json::json;

use super::{connect, object};

#[tokio::test]
async fn a_cleanup_that_requeues_still_releases_the_object() -> Result<()> {
    let maps = Api::<ConfigMap>::default_namespaced(connect().await?);
    let names = ["example.com/a", "example.com/b"];
    maps.create(&Default::default(), &object(json!({ "metadata": { "name": "a", "finalizers": names } })))
        .await?;
    maps.delete("a", &Default::default()).await?;
    let requeue = |_| async { Ok::<_, Infallible>(Action::requeue(Duration::from_secs(300))) };
    runtime::finalizer(&maps, names[0], Arc::new(maps.get("a").await?), requeue).await?;
    runtime::finalizer::finalizer(&maps, names[1], Arc::new(maps.get("a").await?), requeue).await?;
    assert!(maps.get_opt("a").await?.is_none());
    Ok(())
}
