//! The least of a controller, since the kit depends on no runtime.

use std::{convert::Infallible, time::Duration};

use futures::TryStreamExt;
use kube_client::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, WatchEvent, WatchParams},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Calls `act` with each object of the kind `K`, and again whenever one changes.
pub(super) async fn follow<K, Fut>(client: &Client, mut act: impl FnMut(Value) -> Fut) -> Infallible
where
    K: Resource<DynamicType = ()>,
    Fut: Future<Output = kube_client::Result<()>>,
{
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<K>(&()));
    loop {
        if let Err(error) = follow_one_watch(&api, &mut act).await {
            tracing::warn!(%error, "a stand-in for a node or a disk cannot watch");
            sleep(AFTER_FAILURE).await;
        }
    }
}

/// Ends with the watch. It also ends after a failure, so that all are looked at again, but only once the others have had
/// their turn.
async fn follow_one_watch<Fut>(
    api: &Api<DynamicObject>,
    act: &mut impl FnMut(Value) -> Fut,
) -> kube_client::Result<()>
where
    Fut: Future<Output = kube_client::Result<()>>,
{
    // A watch from version 0 begins with all that the server has cached. From no version it would wait for that cache to
    // reach the newest write of any kind, which on an old etcd can take minutes. With bookmarks it would be refused there.
    let mut events = api.watch(&WatchParams::default().disable_bookmarks(), "0").await?;
    let mut patience = Duration::MAX;
    while let Ok(event) = timeout(patience, events.try_next()).await {
        let object = match event? {
            Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => object,
            Some(WatchEvent::Deleted(_) | WatchEvent::Bookmark(_)) => continue,
            Some(WatchEvent::Error(status)) => return Err(kube_client::Error::Api(status)),
            None => break,
        };
        match act(json!(object)).await {
            Ok(()) => {}
            // The object has changed or gone meanwhile, so another event follows.
            Err(kube_client::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            Err(error) => {
                tracing::warn!(%error, "a stand-in for a node or a disk cannot do its work");
                patience = AFTER_FAILURE;
            }
        }
    }
    Ok(())
}
