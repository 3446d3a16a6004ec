//! Waits until caches show the writes of a run that has ended.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use hashbrown::HashMap;
use kube_client::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    client::writes::{Outcome, ServerId, Verb, Written},
};

use super::{Distance, WaitCounts, expectation::Expectation, journal::NotedWrite, patience::listed_after};
use crate::{
    cache::{AnyCache, WatchScope, caches_of},
    object::{ObjectKey, OwnedKey, parse_version},
    watch::{list_watch::Config, moment::Moment},
};

/// How long an addition that a write has overtaken is looked out for.
const LONGEST_DOUBT: Duration = Duration::from_secs(60);

/// The writes of a run that are followed together in one cache. Each may need a request.
const WRITES_AT_ONCE: usize = 16;

/// The caches of a controller's own objects in one cluster.
pub(crate) struct PrimaryCaches {
    pub(crate) caches: Vec<Arc<dyn AnyCache>>,
    pub(crate) group: String,
    pub(crate) plural: String,
    /// `None` for a stream that was given no client.
    pub(crate) server: Option<ServerId>,
}

/// The end of a wait.
#[derive(Default)]
pub(crate) struct CaughtUp {
    /// A list lacks what was written. No event will say so, and the object must run again.
    pub(crate) was_undone: bool,
    /// What may yet happen. None of it holds the object up.
    pub(crate) late_outcome: Vec<BoxFuture<'static, LateOutcome>>,
}

pub(crate) enum LateOutcome {
    Nothing,
    /// As [`CaughtUp::was_undone`].
    Undone,
    /// A cache has fallen back to a state from before the write, so the object must wait again.
    Stale(BoxFuture<'static, CaughtUp>),
}

/// One cache, and what it is waited for with.
#[derive(Clone)]
struct Lagging {
    cache: Arc<dyn AnyCache>,
    /// `None` for a primary cache that may or may not watch the server that was written to. A write concerns such a
    /// cache if that holds an object of the same UID.
    scope: Option<Arc<WatchScope>>,
    distance: Distance,
    counts: Arc<WaitCounts>,
}

/// Waits until every cache that will show one of `writes` does, or has been given up on.
pub(crate) fn catch_up(
    writes: Vec<NotedWrite>,
    primary: &PrimaryCaches,
    counts: &Arc<WaitCounts>,
) -> BoxFuture<'static, CaughtUp> {
    let mut by_cache = BTreeMap::<usize, (Lagging, Vec<NotedWrite>)>::new();
    for write in writes.into_iter().flat_map(NotedWrite::one_for_each_object) {
        let server = write.client.server_id();
        let may_be_home = primary.server.is_none_or(|home| home == server);
        let distance = if may_be_home { Distance::SameCluster } else { Distance::OtherCluster };
        let mut caches: Vec<_> = caches_of(server, &write.target)
            .into_iter()
            .map(|it| (it.cache, Some(it.scope), distance))
            .collect();
        let is_primary_kind =
            (&write.target.group, &write.target.plural) == (&primary.group, &primary.plural);
        // Without an answer there is no UID, and an object of the same name in another cluster could be meant.
        if is_primary_kind && (may_be_home || write.outcome != Outcome::Unknown) {
            for cache in &primary.caches {
                if !caches.iter().any(|(known, ..)| Arc::ptr_eq(known, cache)) && write.may_concern(&**cache)
                {
                    caches.push((Arc::clone(cache), None, Distance::SameCluster));
                }
            }
        }
        for (cache, scope, distance) in caches {
            let address = Arc::as_ptr(&cache).addr();
            let lagging = || (Lagging { cache, scope, distance, counts: Arc::clone(counts) }, Vec::new());
            by_cache.entry(address).or_insert_with(lagging).1.push(write.clone());
        }
    }
    let waits = by_cache.into_values().map(|(lagging, writes)| lagging.catch_up(writes));
    join_all(waits).map(|ends| ends.into_iter().fold(CaughtUp::default(), CaughtUp::and)).boxed()
}

impl CaughtUp {
    fn and(mut self, other: Self) -> Self {
        self.was_undone |= other.was_undone;
        self.late_outcome.extend(other.late_outcome);
        self
    }
}

impl Lagging {
    /// Waits for the watch, and then for a list. It gives up only on another cluster, or where no list can be asked for.
    fn catch_up(self, writes: Vec<NotedWrite>) -> BoxFuture<'static, CaughtUp> {
        let since = writes.iter().map(|write| write.ended).max().unwrap_or(Moment::LONG_AGO);
        let this = self.clone();
        let mut shown = Box::pin(async move {
            // What a later write of the run has replaced or deleted is not undone by a list that lacks it.
            let last_to_name: HashMap<_, _> =
                writes.iter().map(|write| (write.key().map(OwnedKey::new), write.ended)).collect();
            let waits: Vec<_> = writes
                .into_iter()
                .map(|write| {
                    let is_last = last_to_name.get(&write.key().map(OwnedKey::new)) == Some(&write.ended);
                    this.await_write(write)
                        .map(move |end| CaughtUp { was_undone: end.was_undone && is_last, ..end })
                })
                .collect();
            let ends: Vec<_> = stream::iter(waits).buffer_unordered(WRITES_AT_ONCE).collect().await;
            ends.into_iter().fold(CaughtUp::default(), CaughtUp::and)
        });
        Box::pin(async move {
            tokio::select! {
                biased;
                end = &mut shown => return end,
                () = self.counts.patience_ends(&*self.cache, since, self.distance) => {}
            }
            if self.distance == Distance::SameCluster && self.cache.progress().control.is_some() {
                tracing::warn!(
                    watch = self.name(),
                    "an object waits on, as a cache does not show its writes yet"
                );
                return shown.await;
            }
            self.counts.give_up(&*self.cache, since, &self.name());
            let late =
                shown.map(|end| if end.was_undone { LateOutcome::Undone } else { LateOutcome::Nothing });
            CaughtUp { was_undone: false, late_outcome: vec![late.boxed()] }
        })
    }

    fn name(&self) -> String {
        self.scope.as_ref().map_or_else(|| "the controller's own objects".to_owned(), ToString::to_string)
    }

    async fn await_write(&self, write: NotedWrite) -> CaughtUp {
        let progress = self.cache.progress();
        if !progress.is_synced && !progress.is_amid_list && (!progress.is_listing() || progress.is_failing) {
            // Nobody can read it now, and the list that fills it is yet to be asked for. If that list is from before the
            // write after all, another follows it.
            progress.control.iter().for_each(|control| control.want_list_after(write.ended));
            return CaughtUp::default();
        }
        let Some(expectations) = self.expectations(&write).await else {
            self.counts.settle_by_list(&*self.cache, write.ended).await;
            return CaughtUp::default();
        };
        let Some(key) = write.key() else { return CaughtUp::default() };

        let follower = self.cache.follow(key);
        let mut unmet = &expectations[..];
        let seen = loop {
            let change = follower.next_change();
            let seen = self.cache.observed_version(key);
            if seen.progress.is_closed {
                return CaughtUp::default();
            }
            if seen.progress.was_listed_after(write.ended) {
                let is_refuted = unmet.last().is_some_and(|last| last.is_refuted_by_list(&seen, &follower));
                let is_missing = matches!(unmet, [Expectation::Reached(_)]) && seen.object.is_none();
                let was_undone = write.outcome != Outcome::Unknown && (is_refuted || is_missing);
                return CaughtUp { was_undone, late_outcome: Vec::new() };
            }
            let met = unmet.iter().take_while(|next| next.is_met(&seen, &follower)).count();
            unmet = &unmet[met..];
            if unmet.is_empty() && seen.progress.is_synced {
                break seen;
            }
            change.await;
        };

        // The cache lacks the object, and is not known to have seen the write. An earlier state may be on its way.
        let is_doubtful = self.scope.is_some() && write.verb != Verb::Create && seen.object.is_none();
        let doubt = match &expectations[..] {
            [only @ (Expectation::NoneBefore(_) | Expectation::Absent(_))] if is_doubtful => {
                Some(self.clone().look_out(write, only.clone()).boxed())
            }
            _ => None,
        };
        CaughtUp { was_undone: false, late_outcome: Vec::from_iter(doubt) }
    }

    /// `None` if only a list can tell.
    async fn expectations(&self, write: &NotedWrite) -> Option<Vec<Expectation>> {
        let key = write.key()?;
        let labels = write.object().and_then(|object| object.labels.as_ref());
        let is_selected = match &self.scope {
            Some(scope) => scope.selects(key, labels),
            None => Some(false),
        };
        let needs_server = match &write.outcome {
            Outcome::Unknown => is_selected != Some(false) || self.scope.is_none(),
            // A cache that holds the object hears of the write, whether it still selects the object or not.
            Outcome::Stored(_) => is_selected.is_none() && self.cache.observed_version(key).object.is_none(),
            _ => false,
        };
        if !needs_server {
            return Some(Expectation::of(&write.outcome, is_selected == Some(true)));
        }
        let answer = tokio::select! {
            biased;
            () = listed_after(&*self.cache, write.ended) => return Some(Vec::new()),
            answer = self.ask_server(write, key) => answer,
        };
        answer.inspect_err(|error| tracing::debug!(watch = self.name(), %error, "cannot settle a write")).ok()
    }

    /// Lists the one object through the cache's selectors, which needs no right beyond those of the watch.
    async fn ask_server(
        &self,
        write: &NotedWrite,
        key: ObjectKey<'_>,
    ) -> kube_client::Result<Vec<Expectation>> {
        let target = &write.target;
        let kind = GroupVersionKind::gvk(&target.group, &target.version, &target.plural);
        let resource = ApiResource::from_gvk_with_plural(&kind, &target.plural);
        let api = Api::<DynamicObject>::in_scope(write.client.clone(), key.0, &resource);

        let mut params = self.scope.as_ref().map(|scope| scope.list_params()).unwrap_or_default();
        let selectors =
            params.field_selector.into_iter().chain(Config::default().named(key.1).field_selector);
        params.field_selector = Some(selectors.collect::<Vec<_>>().join(","));
        let list = api.without_managed_fields().list_metadata(&params).await?;

        let version = |version: &Option<String>| parse_version(version.as_deref()?);
        let found =
            list.items.iter().map(|item| &item.metadata).find(|meta| meta.name.as_deref() == Some(key.1));
        let expectation = match found {
            None => version(&list.metadata.resource_version).map(Expectation::NoneBefore),
            Some(meta) if self.scope.is_some() => version(&meta.resource_version).map(Expectation::Reached),
            Some(meta) => {
                let is_cached =
                    self.cache.observed_version(key).object.is_some_and(|(uid, _)| Some(uid) == meta.uid);
                version(&meta.resource_version).filter(|_| is_cached).map(Expectation::NoneBefore)
            }
        };
        Ok(Vec::from_iter(expectation))
    }

    /// Follows the name for a while, in case the cache stops meeting `expectation`.
    async fn look_out(self, write: NotedWrite, expectation: Expectation) -> LateOutcome {
        let falls_back = async {
            let Some(key) = write.key() else { return false };
            let follower = self.cache.follow(key);
            loop {
                let change = follower.next_change();
                let seen = self.cache.observed_version(key);
                if seen.progress.is_closed || seen.progress.was_listed_after(write.ended) {
                    return false;
                }
                if seen.object.is_some() {
                    return !expectation.is_met(&seen, &follower);
                }
                change.await;
            }
        };
        match tokio::time::timeout(LONGEST_DOUBT, falls_back).await {
            Ok(true) => LateOutcome::Stale(self.catch_up(vec![write])),
            Ok(false) | Err(_) => LateOutcome::Nothing,
        }
    }
}

impl NotedWrite {
    /// Splits the delete of a collection, and names an object whose name the server chose.
    fn one_for_each_object(mut self) -> Vec<Self> {
        let outcomes = match std::mem::replace(&mut self.outcome, Outcome::Unknown) {
            Outcome::DeletedEach(objects) => {
                objects.into_iter().map(|it| Outcome::DeletedEach(vec![it])).collect()
            }
            outcome => vec![outcome],
        };
        let with_outcome = |outcome| {
            let mut write = self.clone();
            write.outcome = outcome;
            write.target.name = write.object().map(|object| object.name.clone()).or(write.target.name);
            write
        };
        outcomes.into_iter().map(with_outcome).collect()
    }

    fn object(&self) -> Option<&Written> {
        match &self.outcome {
            Outcome::Stored(object) | Outcome::Removed(object) => Some(object),
            Outcome::DeletedEach(objects) => objects.first(),
            Outcome::Unknown | Outcome::Refused | Outcome::Deleted(_) => None,
        }
    }

    fn key(&self) -> Option<ObjectKey<'_>> {
        Some((self.target.namespace.as_deref(), self.target.name.as_deref()?))
    }

    /// Whether a cache holds the object that was written to, as far as the write tells.
    fn may_concern(&self, cache: &dyn AnyCache) -> bool {
        let Some((held, _)) = self.key().and_then(|key| cache.observed_version(key).object) else {
            return false;
        };
        match &self.outcome {
            Outcome::Deleted(uid) => *uid == held,
            _ => self.object().is_none_or(|object| object.uid == held),
        }
    }
}
