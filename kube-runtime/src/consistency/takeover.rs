//! Catches up with the writes of an earlier leader.
//!
//! Those are unknown, and a version cannot stand in for them: a list's version is that of the whole store, which the
//! watch of a quiet kind reaches only with its next bookmark, up to a minute later. So each cache is listed again.

use std::sync::Arc;

use futures::future::join_all;

use super::{
    Distance, WaitCounts,
    patience::{list_is_overdue, listed_after},
};
use crate::{cache::AnyCache, watch::moment::Moment};

/// Waits until each cache has a list from after `since`. The texts name the watches. Only the `primary` caches
/// are waited for however long that takes.
pub(crate) async fn catch_up_with_server(
    caches: Vec<(Arc<dyn AnyCache>, String, Distance)>,
    primary: Vec<Arc<dyn AnyCache>>,
    since: Moment,
    counts: Arc<WaitCounts>,
) {
    let catch_up = async |(cache, watch, distance): (Arc<dyn AnyCache>, String, Distance)| {
        let progress = cache.progress();
        let Some(control) = progress.control else { return };
        control.want_list_after(since);
        // A cache that has not synced cannot be read, and is not waited for at a start either.
        if !progress.is_synced {
            return;
        }
        if progress.is_failing && distance == Distance::OtherCluster {
            return counts.give_up(&*cache, since, &watch);
        }
        tokio::select! {
            biased;
            () = listed_after(&*cache, since) => return,
            () = list_is_overdue(&*cache, distance) => {}
        }
        // A kind that can no longer be listed, as when its CRD has gone, must not stop all controllers for good.
        if !primary.iter().any(|own| Arc::ptr_eq(own, &cache)) {
            return counts.give_up(&*cache, since, &watch);
        }
        tracing::warn!(watch, "a controller waits on, as it cannot list its objects after a takeover");
        listed_after(&*cache, since).await;
    };
    join_all(caches.into_iter().map(catch_up).collect::<Vec<_>>()).await;
}
