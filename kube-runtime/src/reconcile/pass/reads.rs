//! Reads that reconcile the reader when their answer changes.

use futures::{TryStreamExt, future::BoxFuture};
use hashbrown::HashSet;
use kube_client::{
    Resource,
    core::{DynamicObject, ObjectMeta, Selector, StaticKind},
};
use serde::de::DeserializeOwned;

use super::{Error, Pass, PassState, Role, kinds::Kind, location::Location, readers::Read, watch::Watch};
use crate::{
    object::{OwnedKey, key_of},
    watch::moment::Moment,
};

/// If more objects than this have to be fetched, one list takes the place of a request for each.
const MOST_GETS: usize = 4;

impl Pass {
    /// An object of a kind that the controller [`reads`](crate::Controller::reads), or `None` if there is none.
    ///
    /// When that object changes, appears or goes, the reconciled object is reconciled again. That lasts until one of
    /// its passes succeeds without this read. A request is made only if the object has changed since any pass last read
    /// it, or has been crowded out of the 64 MiB that the controller remembers. None is made for a `PartialObjectMeta`.
    ///
    /// # Errors
    ///
    /// If the kind is not declared for this cluster and namespace, its cache has not synced, or the request fails.
    pub async fn read<K>(&self, name: &str) -> Result<Option<K>, Error>
    where
        K: Resource<DynamicType: StaticKind> + DeserializeOwned + 'static,
    {
        let (state, kind) = (self.state()?, self.kind::<K>()?);
        let namespace = self.namespace(state).filter(|_| kind.is_namespaced);
        if kind.is_namespaced && namespace.is_none() {
            let kind = &kind.resource.kind;
            return Err(Error::Usage(format!(
                "name the namespace of the {kind} to read with `in_namespace`"
            )));
        }
        for watch in self.read_watches(state, &kind, namespace)? {
            state.track(Read::by_name(watch.cluster.name(), &kind.resource, (namespace, name)));
            watch.catch_up().await?;
            let Some(cached) = watch.cache.metadata((namespace, name)) else { continue };
            if let Some(from_metadata) = K::from_metadata() {
                return Ok(Some(from_metadata(cached)));
            }
            let location = Location::new(&watch.cluster, &kind.resource, (namespace, name));
            let object = location.load(watch.wanting(&cached), &state.declared.remembered).await?;
            return object.map(|object| location.parse(object)).transpose();
        }
        Ok(None)
    }

    /// Like [`read`](Self::read), for all objects whose labels match, in the order of their names. An object that starts
    /// or ceases to match reconciles the reader too.
    ///
    /// A cluster-scoped object reads in all namespaces that are watched, unless it [names one](Self::in_namespace).
    pub async fn read_all<K>(&self, selector: &Selector) -> Result<Vec<K>, Error>
    where
        K: Resource<DynamicType: StaticKind> + DeserializeOwned + 'static,
    {
        let (state, kind) = (self.state()?, self.kind::<K>()?);
        let namespace = self.namespace(state).filter(|_| kind.is_namespaced);
        let mut objects = Vec::new();
        for watch in self.read_watches(state, &kind, namespace)? {
            state.track(Read::by_selector(watch.cluster.name(), &kind.resource, namespace, selector));
            watch.catch_up().await?;
            let cached = watch.cache.select(namespace, selector);
            if let Some(from_metadata) = K::from_metadata() {
                objects.extend(cached.into_iter().map(from_metadata));
                continue;
            }
            for object in load_all(state, &watch, &kind, namespace, selector, cached).await? {
                objects.push(Location::watched_by(&watch, key_of(&object.metadata)).parse(object)?);
            }
        }
        objects.sort_by(|left: &K, right| key_of(left.meta()).cmp(&key_of(right.meta())));
        // Two declarations may cover the same object.
        objects.dedup_by(|left, right| key_of(left.meta()) == key_of(right.meta()));
        Ok(objects)
    }

    fn read_watches(
        &self,
        state: &PassState,
        kind: &Kind,
        namespace: Option<&str>,
    ) -> Result<Vec<Watch>, Error> {
        let cluster = self.cluster_in(state);
        let mut watches = state.watches_for(Role::Read, kind, cluster, namespace);
        watches.retain(|watch| namespace.is_none() || watch.scope.covers_namespace(namespace));
        if watches.is_empty() {
            return Err(Error::not_declared(&kind.resource, cluster, namespace, "reads"));
        }
        Ok(watches)
    }
}

/// The whole objects of which `cached` is the metadata, as far as they still exist and match.
pub(super) fn load_all<'a>(
    state: &'a PassState,
    watch: &'a Watch,
    kind: &'a Kind,
    namespace: Option<&'a str>,
    selector: &'a Selector,
    cached: Vec<ObjectMeta>,
) -> BoxFuture<'a, Result<Vec<DynamicObject>, Error>> {
    Box::pin(async move {
        let remembered = &state.declared.remembered;
        let location_of = |meta: &ObjectMeta| Location::new(&watch.cluster, &kind.resource, key_of(meta));
        let mut objects = Vec::new();
        let mut missing = cached;
        let mut take_remembered = |missing: &mut Vec<ObjectMeta>| {
            missing.retain(|meta| {
                let object = remembered.recall(location_of(meta).slot(), &kind.resource, watch.wanting(meta));
                let is_missing = object.is_none();
                objects.extend(object);
                is_missing
            });
        };
        take_remembered(&mut missing);

        let namespace = namespace.or(watch.scope.namespace.as_deref());
        let collection = Location::new(&watch.cluster, &kind.resource, (namespace, &format!("*{selector}")));
        let mut turn = None;
        if missing.len() > MOST_GETS {
            turn = Some(remembered.turn_to_fetch(collection.slot()).await);
            take_remembered(&mut missing);
        }
        if missing.len() <= MOST_GETS {
            drop(turn);
            for meta in &missing {
                objects.extend(location_of(meta).load(watch.wanting(meta), remembered).await?);
            }
        } else {
            let missing: HashSet<_> = missing.iter().map(|meta| OwnedKey::new(key_of(meta))).collect();
            let (params, asked) = (watch.scope.list_params().labels_from(selector), Moment::now());
            let mut listed = collection.api().list_stream(&params);
            while let Some(object) =
                watch.end_if_unserved(listed.try_next().await).map_err(collection.cannot("list"))?
            {
                // What the cache does not hold yet is left out. It may go again in a gap of the watch, and trigger nobody.
                if missing.contains(&OwnedKey::new(key_of(&object.metadata))) {
                    remembered.put(location_of(&object.metadata).slot(), &object, asked);
                    objects.push(object);
                }
            }
        }
        let label = |object: &'_ DynamicObject| {
            selector.matches_with(|key| object.metadata.labels.as_ref()?.get(key).map(String::as_str))
        };
        objects.retain(label);
        Ok(objects)
    })
}
