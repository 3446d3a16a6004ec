//! The least of a controller, since the kit depends on no runtime.

use std::{convert::Infallible, time::Duration};

use futures::TryStreamExt;
use kube_client::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Calls `act` with each object of the kind `K`, and again whenever one changes.
pub(super) async fn follow<K, Fut>(client: &Client, mut act: impl FnMut(Value) -> Fut) -> Infallible
where
    K: Resource<DynamicType = ()>,
    Fut: Future<Output = kube_client::Result<()>>,
{
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<K>(&()));
    loop {
        let mut has_failed = false;
        let watch = async {
            // A watch from no version begins with all that exist.
            let mut events = api.watch(&WatchParams::default(), "").await?;
            // After a failure all are looked at again, but only once the others have had their turn.
            while let Ok(event) = tokio::time::timeout(
                if has_failed { AFTER_FAILURE } else { Duration::MAX },
                events.try_next(),
            )
            .await
            {
                match event? {
                    Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                        // If the object has changed or gone meanwhile, another event follows.
                        let is_overtaken = |error: &kube_client::Error| {
                            error.status().is_some_and(|it| it.is_conflict() || it.is_not_found())
                        };
                        if let Some(error) =
                            act(json!(object)).await.err().filter(|error| !is_overtaken(error))
                        {
                            tracing::warn!(%error, "a stand-in for a node or a disk cannot do its work");
                            has_failed = true;
                        }
                    }
                    Some(WatchEvent::Deleted(_) | WatchEvent::Bookmark(_)) => {}
                    Some(WatchEvent::Error(_)) | None => break,
                }
            }
            kube_client::Result::<()>::Ok(())
        };
        if watch.await.is_err() {
            tokio::time::sleep(AFTER_FAILURE).await;
        }
    }
}
