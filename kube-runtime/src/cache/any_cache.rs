//! A watch cache of any type, for code that needs only metadata and progress.

use std::{ops::ControlFlow, sync::Arc};

use kube_client::{
    Resource,
    core::{ObjectMeta, Selector},
};
use tokio::time::Instant;

use super::{
    Current, Follower, MetadataIndex, Stored, WatchCache, index::IndexSource, label_index,
    watch_cache::Contents,
};
use crate::{
    object::ObjectKey,
    watch::{health::WatchHealth, list_watch::ListControl, moment::Moment, presence::Serving},
};

/// How far a cache has got.
pub(crate) struct Progress {
    pub(crate) is_synced: bool,
    /// Nothing will change it any more.
    pub(crate) is_closed: bool,
    pub(crate) is_failing: bool,
    pub(crate) serving: Serving,
    /// When the latest complete list was asked for, if that is known.
    pub(crate) listed: Option<Moment>,
    pub(crate) list_ended: Option<Instant>,
    /// Some objects of a list have arrived, and its end has not.
    pub(crate) is_amid_list: bool,
    /// Rises with each object that arrives.
    pub(crate) arrivals: u64,
    /// `None` for a reflector that no watcher is known to feed.
    pub(crate) control: Option<Arc<ListControl>>,
}

impl Progress {
    pub(crate) fn was_listed_after(&self, moment: Moment) -> bool {
        self.listed > Some(moment)
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.is_optional())
    }

    /// When the watch last broke off or listed. The server may have had another definition of the kind before.
    pub(crate) fn restarted(&self) -> Moment {
        self.control.as_ref().and_then(|control| control.restarted()).unwrap_or(Moment::LONG_AGO)
    }

    /// Whether a list has been asked for and has not ended. No watch is open meanwhile.
    pub(crate) fn is_listing(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.asked() > self.listed)
    }

    /// Whether reconciles run although the cache may lack earlier writes.
    pub(crate) fn is_overdue(&self) -> bool {
        !self.is_closed && self.control.as_ref().is_some_and(|control| control.overdue() > self.listed)
    }

    /// Whether the cache shows the writes of earlier reconciles and earlier leaders. Whoever stops waiting for those
    /// has asked for a list, so it does unless one is owed.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.is_synced && self.control.as_ref().is_none_or(|control| control.wanted() <= self.listed)
    }
}

/// What a cache holds under one name, at one instant.
pub(crate) struct ObservedVersion {
    /// The object's UID and resourceVersion, also if it does not decode.
    pub(crate) object: Option<(String, String)>,
    /// The resourceVersion up to which the cache is complete.
    pub(crate) cache_version: Option<String>,
    pub(crate) progress: Progress,
}

pub(crate) trait AnyCache: Send + Sync {
    fn progress(&self) -> Progress;

    fn watch_health(&self, cluster: &str, kind: &str) -> WatchHealth;

    /// A write has shown that the kind's CRD is being deleted, which no watch of the kind does.
    fn note_ending(&self);

    fn observed_version(&self, key: ObjectKey<'_>) -> ObservedVersion;

    fn follow(&self, key: ObjectKey<'_>) -> Arc<Follower>;

    fn metadata(&self, key: ObjectKey<'_>) -> Option<ObjectMeta>;

    /// The objects that an index files under `value`. Only those whose key `is_wanted` are decoded.
    fn indexed(
        &self,
        index: &'static MetadataIndex,
        value: &str,
        is_wanted: &dyn Fn(ObjectKey<'_>) -> bool,
    ) -> Vec<ObjectMeta>;

    /// Calls `listener` with the last known state of each object that [departs](super::departures).
    fn on_departure(&self, listener: Box<dyn Fn(ObjectMeta) -> ControlFlow<()> + Send + Sync>);

    /// The objects whose labels match, in one namespace or in all.
    fn select(&self, namespace: Option<&str>, selector: &Selector) -> Vec<ObjectMeta>;
}

impl<K: Resource + Send + Sync> AnyCache for WatchCache<K> {
    fn progress(&self) -> Progress {
        self.inspect(progress_of)
    }

    fn watch_health(&self, cluster: &str, kind: &str) -> WatchHealth {
        self.health(cluster, kind)
    }

    fn note_ending(&self) {
        if self.progress().serving == Serving::Served {
            self.set_serving(Serving::Ending);
        }
    }

    fn observed_version(&self, key: ObjectKey<'_>) -> ObservedVersion {
        let identity = |uid: Option<&str>, version: Option<&str>| {
            (uid.unwrap_or_default().to_owned(), version.unwrap_or_default().to_owned())
        };
        self.inspect(|contents| ObservedVersion {
            object: contents.table.current(key, &mut 0).map(|current| match current {
                Current::Object(stored) => identity(stored.uid(), stored.resource_version()),
                Current::Undecodable(error) => {
                    identity(error.metadata().uid.as_deref(), error.metadata().resource_version.as_deref())
                }
            }),
            cache_version: contents.version.clone(),
            progress: progress_of(contents),
        })
    }

    fn follow(&self, key: ObjectKey<'_>) -> Arc<Follower> {
        self.write().map(|mut contents| contents.followers.follow(key)).unwrap_or_default()
    }

    fn metadata(&self, key: ObjectKey<'_>) -> Option<ObjectMeta> {
        metadata_of(self.get(key)?)
    }

    fn indexed(
        &self,
        index: &'static MetadataIndex,
        value: &str,
        is_wanted: &dyn Fn(ObjectKey<'_>) -> bool,
    ) -> Vec<ObjectMeta> {
        let filed = self.lookup(&IndexSource::Metadata(index), value);
        filed.into_iter().filter(|stored| is_wanted(stored.key())).filter_map(metadata_of).collect()
    }

    fn on_departure(&self, listener: Box<dyn Fn(ObjectMeta) -> ControlFlow<()> + Send + Sync>) {
        self.add_departure_listener(Box::new(move |departure| {
            let last_known = departure.last_cached.or(departure.final_state);
            match last_known.cloned().and_then(metadata_of) {
                Some(meta) => listener(meta),
                None => ControlFlow::Continue(()),
            }
        }));
    }

    fn select(&self, namespace: Option<&str>, selector: &Selector) -> Vec<ObjectMeta> {
        let is_selected = |stored: &Stored<K>| {
            (namespace.is_none() || stored.key().0 == namespace)
                && selector.matches_with(|key| stored.label(key))
        };
        let candidates = label_index::candidates(self, namespace, selector);
        candidates.into_iter().filter(is_selected).filter_map(metadata_of).collect()
    }
}

fn progress_of<K>(contents: &Contents<K>) -> Progress {
    Progress {
        is_synced: contents.is_synced(),
        is_closed: contents.is_closed(),
        is_failing: contents.health.is_failing(Instant::now()),
        serving: contents.serving,
        listed: contents.listed,
        list_ended: contents.list_ended,
        is_amid_list: contents.listing,
        arrivals: contents.arrivals,
        control: contents.control.clone(),
    }
}

fn metadata_of<K: Resource>(stored: Stored<K>) -> Option<ObjectMeta> {
    Some(match Arc::try_unwrap(stored.object()?) {
        Ok(mut decoded) => std::mem::take(decoded.meta_mut()),
        Err(shared) => K::meta(&shared).clone(),
    })
}
