//! The objects that a reconciled object owns.
//!
//! Every write is a create, or names the UID and resourceVersion that were seen to be the owner's. So no race makes one
//! change or delete someone else's object.

mod apply;
mod cleanup;
mod marks;
mod named;
mod once;
mod prune;
mod record;
mod target;
mod update;

use std::sync::Arc;

use futures::future::Either;
use kube_client::{
    Resource,
    core::{DynamicObject, ObjectMeta},
};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::marks::{FieldManager, MANAGED_BY};
use self::named::Kept;
pub(super) use self::named::Named;
use super::{
    Error, Pass,
    kinds::Kind,
    location::{Location, erase},
};

/// Makes, repairs and removes the objects that a reconciled object owns. Their kinds must be declared with
/// [`manages`](crate::Controller::manages).
///
/// A child is in the cluster and namespace of the [`Pass`] that this came from, unless it names a namespace itself.
/// Where Kubernetes allows an owner reference, it gets one, and garbage collection removes it. Elsewhere it gets an
/// [owner stamp](crate::owner), and the owner gets a finalizer under which the controller removes it.
///
/// A change to a child, or its deletion, reconciles the owner. An object that has a child's name and is not the
/// owner's is never changed: that is [`Error::Foreign`].
#[derive(Clone, Debug)]
pub struct Children {
    pass: Pass,
    recreates: bool,
}

impl Children {
    pub(super) fn new(pass: Pass) -> Self {
        Self { pass, recreates: false }
    }

    /// A view that deletes a child and makes it anew where an update would fail with [`Error::Immutable`]. What the child
    /// owns is deleted with it.
    #[must_use]
    pub fn recreating(&self) -> Self {
        Self { recreates: true, ..self.clone() }
    }

    /// Makes a child, or gives it the fields that `child` sets, by a forced server-side apply. Returns it as it is on the
    /// server.
    ///
    /// Fields that an earlier apply set and this one does not are removed. Those that only others set stay, and the
    /// status is left out. Nothing is written if this process last applied the same, and only the status has changed
    /// since. No request at all is made if the child has not changed, and is among the 32 to 64 MiB of objects that the
    /// controller remembers.
    ///
    /// It needs the rights to `get`, `create` and `patch` the kind.
    pub async fn apply<K>(&self, child: K) -> Result<K, Error>
    where
        K: Resource<DynamicType: Default> + Serialize + DeserializeOwned + 'static,
    {
        let kind = Kind::of::<K>();
        let wanted = erase(&child, &kind.resource)?;
        drop(child);
        let (location, stored) = self.in_journal(self.apply_erased(&kind, wanted)).await?;
        location.parse(stored)
    }

    /// Makes a child once, and from then on returns it as it is. `make` is called only while the owner has no child of
    /// this kind and `key` in the namespace. So it is called again if the child is deleted.
    ///
    /// A child without a name gets one that is derived from the owner's UID and the key, after its `generateName` or the
    /// owner's name. A repeated create therefore meets the first, however stale the caches are. If you do give a name, give
    /// each key its own, or a new key gets the child of the old one. For a child in another namespace, use
    /// [`in_namespace`](Pass::in_namespace), or `make` is called in every pass.
    ///
    /// It needs the rights to `get`, `create` and `patch` the kind.
    pub async fn create_once<K>(&self, key: &str, make: impl FnOnce() -> K) -> Result<K, Error>
    where
        K: Resource<DynamicType: Default> + Serialize + DeserializeOwned + 'static,
    {
        let kind = Kind::of::<K>();
        if let Some((location, stored)) = self.in_journal(self.find_by_key(&kind, key)).await? {
            return location.parse(stored);
        }
        let wanted = erase(&make(), &kind.resource)?;
        let (location, stored) = self.in_journal(self.create_with_key(&kind, key, wanted)).await?;
        location.parse(stored)
    }

    /// Lets `edit` change the present child, or a default one if there is none, and writes the whole object if it then
    /// differs. Returns it as it is on the server.
    ///
    /// Unlike [`apply`](Self::apply), this can remove what others have added, such as a key of a ConfigMap. It also drops
    /// the fields that `K` does not know. `K` cannot be a `PartialObjectMeta`.
    ///
    /// `edit` must have no side effects. It is first called on a default, to learn the child's namespace and labels, and
    /// is called again after a conflict.
    ///
    /// It needs the rights to `get`, `create` and `update` the kind.
    pub async fn create_or_update<K>(&self, name: &str, edit: impl Fn(&mut K) + Sync) -> Result<K, Error>
    where
        K: Resource<DynamicType: Default> + Default + Serialize + DeserializeOwned + 'static,
    {
        if K::from_metadata().is_some() {
            return Err(Error::Usage(
                "`create_or_update` replaces the whole object, so metadata alone would empty it".into(),
            ));
        }
        let kind = Kind::of::<K>();
        let edit_erased = |present: Option<DynamicObject>, location: &Location| {
            let mut child: K =
                present.map(|present| location.parse(present)).transpose()?.unwrap_or_default();
            let before = erase(&child, &kind.resource)?;
            edit(&mut child);
            Ok((before, erase(&child, &kind.resource)?))
        };
        let (location, stored) = self.in_journal(self.update_erased(&kind, name, &edit_erased)).await?;
        location.parse(stored)
    }

    /// Spares children of a kind from [`prune`](Self::prune) if their metadata passes `spares`, and leaves them as they are.
    ///
    /// It covers all namespaces of this view's cluster, and no other cluster.
    pub fn keep<K>(&self, spares: impl Fn(&ObjectMeta) -> bool + Send + Sync + 'static)
    where
        K: Resource<DynamicType: Default> + 'static,
    {
        self.keep_erased(&Kind::of::<K>(), spares);
    }

    fn keep_erased(&self, kind: &Kind, spares: impl Fn(&ObjectMeta) -> bool + Send + Sync + 'static) {
        if let Ok(state) = self.pass.state() {
            let (cluster, resource) = (self.pass.cluster(state).clone(), kind.resource.clone());
            state.named().kept.push(Kept { cluster, resource, spares: Arc::new(spares) });
        }
    }

    /// Deletes the owner's children that this pass has neither named nor [kept](Self::keep): of all managed kinds, and in
    /// all clusters and namespaces, whichever view this is. A child counts as named even if writing it failed.
    ///
    /// Call it last, and only in a pass that has named all that should exist. It needs the right to `delete`.
    ///
    /// # Errors
    ///
    /// If a delete fails, or a cluster that holds unwanted children cannot be reached within 5 s. The other clusters
    /// are pruned all the same.
    pub async fn prune(&self) -> Result<(), Error> {
        self.in_journal(self.pass.state()?.prune()).await
    }

    /// Says that the clusters of these names may hold children, although the library has no record of that. It is for
    /// stamped children that the program made by other means.
    ///
    /// It holds for this pass alone, whose [`prune`](Self::prune) then fails while one of them is in the set but cannot be
    /// reached. It adds no finalizer. To have a deletion wait for them too, call it in a cleanup under a finalizer of your own.
    pub fn assume_in_clusters(&self, clusters: impl IntoIterator<Item: Into<String>>) {
        if let Ok(state) = self.pass.state() {
            let names: Vec<String> = clusters.into_iter().map(Into::into).collect();
            state.named().assumed_clusters.extend(names);
        }
    }

    /// The sorted names of the clusters that may hold children with an owner stamp, the
    /// [assumed](Self::assume_in_clusters) ones included. Children with an owner reference do not count.
    pub async fn cluster_names(&self) -> Vec<String> {
        match self.pass.state() {
            Ok(state) => state.recorded_clusters().await.into_iter().collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Skipping a write is safe only if the next pass sees this one's writes, also those of a task that it spawned.
    ///
    /// The work is boxed, or every reconciler's future would be as large as the largest of these operations.
    fn in_journal<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        match &self.pass.state {
            Some(state) => Either::Left(Arc::clone(&state.journal).scope(Box::pin(work))),
            None => Either::Right(Box::pin(work)),
        }
    }
}
