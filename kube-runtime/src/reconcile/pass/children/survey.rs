//! Looks for all of an owner's children in one cluster, also where its record says that no watch looks any more.

use std::collections::BTreeSet;

use kube_client::core::ObjectMeta;

use super::{inventory::latest_of_each, named::Knowledge, prune::Purpose, record::Collection};
use crate::{
    object::{ObjectKey, key_of},
    reconcile::pass::{
        Error, PassState, WarningReason, discovery,
        kinds::is_same_kind,
        location::Location,
        watch::{PATIENCE, Watch},
    },
    watch::presence::Serving,
};

/// An object that may be a child.
#[derive(Clone)]
pub(super) struct Found {
    pub(super) watch: Option<Watch>,
    pub(super) location: Location,
    pub(super) metadata: ObjectMeta,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) found: Vec<Found>,
    /// The recorded collections that no declared watch covers, that the pass has not used, and that were searched in full.
    pub(super) unwatched: BTreeSet<Collection>,
    /// Why `found` may be incomplete.
    pub(super) failure: Option<Error>,
}

impl PassState {
    /// For a prune, it leaves out what the pass has named. With `must_find_all`, a cache that is behind is a failure.
    pub(super) async fn survey(
        &self,
        cluster: &str,
        watches: &[Watch],
        must_find_all: bool,
        purpose: &Purpose,
    ) -> Result<Survey, Error> {
        if must_find_all {
            self.await_inventory(cluster, watches).await?;
        }
        let mut survey = Survey::default();
        for watch in watches {
            let is_wanted = |key: ObjectKey<'_>| match self.named().get(&watch.cluster, &watch.resource, key)
            {
                Some(known) if matches!(known.knowledge, Knowledge::Removed) => false,
                Some(known) => !known.is_named || matches!(purpose, Purpose::Cleanup(_)),
                None => true,
            };
            let collection = Location::watched_by(watch, (watch.scope.namespace.as_deref(), "*"));
            let mut found = Vec::new();
            // A watch on demand may have begun only with this pass.
            let is_demanded = watch.is_on_demand && self.is_recorded(watch);
            if is_demanded || must_find_all && !watch.is_on_demand {
                let completed = async {
                    found = self.complete(watch, &collection).await?;
                    if is_demanded || matches!(purpose, Purpose::Cleanup(_)) && self.is_recorded(watch) {
                        survey.found.extend(self.in_other_version(watch, watches).await?);
                    }
                    Ok(())
                };
                match completed.await {
                    Ok(()) if is_demanded && !self.has_used(watch) => {
                        survey.unwatched.insert(Collection::of(watch));
                    }
                    Ok(()) => {}
                    Err(_)
                        if is_demanded
                            && !self.has_used(watch)
                            && self.is_out_of_reach(&collection).await => {}
                    Err(error) => survey.failure = Some(error),
                }
            } else if self.should_look_for_strays(watch)
                && let Err(error) = self.within_patience(&collection, self.find_strays(watch)).await
                && self.is_owners_cluster(&watch.cluster)
            {
                survey.failure = Some(error);
            }
            found.retain(|child| is_wanted(key_of(child)));
            found.splice(..0, self.cached_candidates(watch, &is_wanted));
            if matches!(purpose, Purpose::Cleanup(_)) {
                found.extend(self.written_by_pass(watch).await?);
            }
            survey.found.extend(latest_of_each(found).into_iter().map(|metadata| Found {
                location: Location::watched_by(watch, key_of(&metadata)),
                watch: Some(watch.clone()),
                metadata,
            }));
        }
        self.survey_unwatched(cluster, watches, purpose, &mut survey).await;
        Ok(survey)
    }

    /// Whether a watch is near enough to the owner that a child may have strayed from it, and is in a state to ask.
    pub(super) fn should_look_for_strays(&self, watch: &Watch) -> bool {
        let name = watch.cluster.name();
        let is_near = watch.cluster.is_fixed() && self.is_owners_cluster(&watch.cluster)
            || name == self.cluster.name()
            || self.record().clusters.contains_key(name);
        is_near && watch.is_caught_up() && self.managed().cluster(name).is_ok()
    }

    /// Makes sure that the cache and the strays of a watch lack no child, or else returns those that they may lack.
    async fn complete(&self, watch: &Watch, collection: &Location) -> Result<Vec<ObjectMeta>, Error> {
        let ask_server = self.within_patience(collection, self.listed_candidates(collection));
        if let Err(not_synced) = watch.catch_up().await {
            // A cluster that lacks the kind's definition holds no such child, and its cache never syncs.
            let is_missing = |error: Error| error.status().is_some_and(|status| status.is_not_found());
            let is_unserved = watch.cache.progress().is_failing && ask_server.await.is_err_and(is_missing);
            return if is_unserved { Ok(Vec::new()) } else { Err(not_synced) };
        }
        self.within_patience(collection, self.find_strays(watch)).await?;
        let is_complete = self.declared.sees_own_writes || watch.serving() == Serving::Unserved;
        if is_complete { Ok(Vec::new()) } else { ask_server.await }
    }

    /// Whether the controller may no longer list a collection, of which the owner then hears. It stays in the record, in case
    /// the permission returns.
    async fn is_out_of_reach(&self, collection: &Location) -> bool {
        let Err(error) = self.found_on_server(collection).await else { return false };
        if error.is_forbidden() {
            let what = format!("the {}", collection.resource.plural);
            self.warn_of_children_left(&what, collection.cluster.name(), &error.to_string());
        }
        error.is_forbidden()
    }

    /// If the server no longer serves the version of a watch, and none of `others` takes its place, the candidates that it
    /// has under another version.
    async fn in_other_version(&self, watch: &Watch, others: &[Watch]) -> Result<Vec<Found>, Error> {
        let namespace = watch.scope.namespace.as_deref();
        let shows_them = |other: &Watch| {
            is_same_kind(&other.resource, &watch.resource)
                && other.scope.covers_namespace(namespace)
                && other.serving() != Serving::Unserved
        };
        if others.iter().any(shows_them) {
            return Ok(Vec::new());
        }
        match discovery::in_other_version(&watch.cluster.client(), &watch.resource).await? {
            Some(kind) => {
                self.found_on_server(&Location::new(&watch.cluster, &kind.resource, (namespace, "*"))).await
            }
            None => Ok(Vec::new()),
        }
    }

    async fn found_on_server(&self, all: &Location) -> Result<Vec<Found>, Error> {
        let listed = self.within_patience(all, self.listed_candidates(all)).await?;
        let found = |metadata| Found {
            watch: None,
            location: Location::new(&all.cluster, &all.resource, key_of(&metadata)),
            metadata,
        };
        Ok(listed.into_iter().map(found).collect())
    }

    /// No cache shows yet what this pass has written.
    async fn written_by_pass(&self, watch: &Watch) -> Result<Vec<ObjectMeta>, Error> {
        let locations: Vec<_> = {
            let named = self.named();
            let written =
                named.beyond_caches().filter(|child| !matches!(child.knowledge, Knowledge::Removed));
            let here = written.filter(|child| child.is_in(&watch.cluster, &watch.resource));
            here.map(|child| child.location.clone())
                .filter(|it| watch.scope.covers_namespace(it.key().0))
                .collect()
        };
        let mut children = Vec::new();
        for location in locations {
            children.extend(self.within_patience(&location, location.get_metadata()).await?);
        }
        Ok(children)
    }

    /// Waits until it is known that `watches` are all that a cluster has. One that has left the set has none.
    async fn await_inventory(&self, cluster: &str, watches: &[Watch]) -> Result<(), Error> {
        for clusters in self.managed().cluster_sets().filter(|clusters| !clusters.is_synced()) {
            // After a timeout, the lookup below says why.
            let _ =
                tokio::time::timeout(PATIENCE, clusters.filter_names([cluster]).wait_until_synced()).await;
        }
        self.managed().cluster(cluster).map_err(Error::Cluster)?;
        // The cluster may have joined since `watches` were taken, and its children would then be missed.
        if self.managed().watches(Some(cluster)).len() != watches.len()
            || watches.iter().any(|watch| !watch.cluster.is_engaged())
        {
            return Err(self
                .owner_location()
                .problem(format!("the connection to cluster {cluster} has just changed")));
        }
        Ok(())
    }

    /// A namespace or a cluster may have left its set, or the program may watch less than it did.
    async fn survey_unwatched(&self, name: &str, watches: &[Watch], purpose: &Purpose, survey: &mut Survey) {
        let Some(place) = self.record().clusters.get(name).cloned() else { return };
        let cluster = match self.managed().cluster(name) {
            _ if place.local => Some(self.cluster.clone()),
            Ok(cluster) => cluster,
            Err(_) => return,
        };
        if cluster.is_none() && place.kinds.is_empty() {
            self.warn_of_children_left(
                "the children",
                name,
                "it is no longer among the controller's clusters",
            );
        }
        for collection in place.kinds {
            let (resource, namespace) = (collection.resource(), collection.namespace());
            let is_watched = watches
                .iter()
                .any(|it| is_same_kind(&it.resource, &resource) && it.scope.covers_namespace(namespace));
            // `prune` is no order to delete the children of a kind that the program has stopped managing.
            if is_watched
                || matches!(purpose, Purpose::Prune(_))
                    && !self.managed().takes_any()
                    && !self.declared.managed.declares(&resource)
            {
                continue;
            }
            let what = match namespace {
                Some(namespace) => format!("the {} in namespace {namespace}", resource.plural),
                None => format!("the {}", resource.plural),
            };
            let Some(cluster) = &cluster else {
                self.warn_of_children_left(&what, name, "it is no longer among the controller's clusters");
                survey.unwatched.insert(collection);
                continue;
            };
            let all = Location::new(cluster, &resource, (namespace, "*"));
            match self.found_on_server(&all).await {
                Ok(found) => survey.found.extend(found),
                Err(error) if error.status().is_some_and(|status| status.is_not_found()) => {}
                Err(error) if error.is_forbidden() => {
                    self.warn_of_children_left(&what, name, &error.to_string())
                }
                Err(error) => {
                    survey.failure = Some(error);
                    continue;
                }
            }
            survey.unwatched.insert(collection);
        }
    }

    fn warn_of_children_left(&self, what: &str, cluster: &str, why: &str) {
        self.warn(
            WarningReason::ChildLeft,
            format!("{what} that this owner had in cluster {cluster} are left there: {why}"),
        );
    }

    /// After a prune of a cluster, drops from the record what holds no child any more. `stays` is what was kept, or is yet to go.
    pub(super) fn update_place(
        &self,
        cluster: &str,
        is_in_use: bool,
        stays: &[Found],
        mut unwatched: BTreeSet<Collection>,
    ) {
        let mut is_needed = is_in_use;
        for Found { watch, location, metadata } in stays {
            let is_stamped = !self.gets_reference(location, metadata);
            unwatched.retain(|collection| !collection.holds(location));
            match watch {
                Some(watch) => {
                    self.note_place(watch, is_stamped);
                    is_needed |= self.needs_place(watch, is_stamped);
                }
                None => is_needed = true,
            }
        }
        // Without the waits, a cache may lack a child that an earlier pass made. Only the cleanup then clears the record.
        if !self.declared.sees_own_writes {
            return;
        }
        if !is_needed {
            for assumed in &mut self.named().assumed {
                assumed.clusters.remove(cluster);
            }
        }
        let mut record = self.record();
        let Some(place) = record.clusters.get_mut(cluster) else { return };
        place.kinds.retain(|collection| !unwatched.contains(collection));
        // What is left of an undeclared kind was in use, or could not be searched.
        let has_undeclared_kind =
            place.kinds.iter().any(|it| !self.declared.managed.declares(&it.resource()));
        if !is_needed && !has_undeclared_kind {
            record.clusters.remove(cluster);
        }
    }
}
