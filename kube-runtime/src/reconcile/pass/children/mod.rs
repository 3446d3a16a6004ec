//! The objects that a reconciled object owns.
//!
//! Clusters are full of other actors who copy, restore, edit and delete. So:
//!
//! - [`marks`] belong to one object, and [`ownership`] alone judges whose an object is.
//! - The owner's [`record`] holds what its children cannot tell: where they may be, and which keys were fulfilled.
//! - A delete needs that judgement, and an order: from the program, or from the owner's deletion ([`propagation`]).
//! - A refused write leads to a [`repair`], and only a new wish that no update can fulfil to a [`recreate`].
//! - Every write is a create, or names the state that was judged. So no race makes one touch someone else's object.

mod applied;
mod apply;
mod apply_all;
mod batch;
mod by_name;
mod cleanup;
mod field_manager;
mod field_ownership;
mod field_set;
mod inventory;
mod job;
mod marks;
mod named;
mod names;
mod once;
mod order;
mod overlay;
mod ownership;
mod propagation;
mod prune;
mod record;
mod recording;
mod recreate;
mod repair;
mod serving;
mod shared;
mod strays;
mod survey;
mod target;
mod update;
mod upkeep;
mod wish;

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::batch::v1::Job;
use kube_client::{
    Resource,
    core::{ApiResource, DynamicObject, ObjectMeta, StaticKind},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

pub use self::{
    applied::Applied,
    batch::{Batch, STAGE},
    job::{JobRun, JobState},
};
use self::{
    by_name::Parting,
    named::{Assumed, Kept, Reach},
    once::Fulfilled,
    target::Mode,
};
pub(crate) use self::{
    cleanup::OwnerGuard,
    field_manager::FieldManager,
    marks::{MARK, Mark},
    shared::SharedChildren,
};
pub(super) use self::{named::Named, recording::Draft};
use super::{
    Error, Pass,
    kinds::Kind,
    location::{Location, erase, into_dynamic},
};
use crate::object::OwnedKey;

/// Makes, repairs and removes the objects that a reconciled object owns. Their kinds must be declared with
/// [`manages`](crate::Controller::manages) or [`manages_any`](crate::Controller::manages_any). A `DynamicObject` names its kind
/// itself, or takes that of a [view](Pass::of_kind).
///
/// A child is in the cluster and namespace of the [`Pass`] that this came from, unless it names a namespace itself.
/// Where Kubernetes allows an owner reference, it gets one, and garbage collection removes it. Elsewhere it gets an
/// [owner stamp](crate::owner), and the owner gets a finalizer under which the controller does the same.
///
/// A change to a child, or its deletion, reconciles the owner. An object that has a child's name and is not the
/// owner's is never changed: that is [`Error::Foreign`]. A copy of a child is no child.
///
#[doc = include_str!("children.md")]
#[derive(Clone, Debug)]
pub struct Children {
    pass: Pass,
    mode: Mode,
}

impl Children {
    pub(super) fn new(pass: Pass) -> Self {
        Self { pass, mode: Mode::default() }
    }

    /// A view that may replace a child.
    ///
    /// - Where a write would fail with [`Error::Immutable`], it deletes the child, with what that owns, and makes it anew.
    ///   If the server refuses the new one, the former is put back: that is [`Error::NotReplaced`].
    /// - A child of [`create_once`](Self::create_once) or [`run_job`](Self::run_job) that has gone is made again.
    #[must_use]
    pub fn recreating(&self) -> Self {
        Self { mode: Mode { recreates: true, ..self.mode }, ..self.clone() }
    }

    /// A view whose [`apply`](Self::apply) also removes what others have added to a child, such as a rule of a
    /// NetworkPolicy. The metadata, the status, the server's defaults and what the server refuses to remove all stay.
    #[must_use]
    pub fn exact(&self) -> Self {
        Self { mode: Mode { is_exact: true, ..self.mode }, ..self.clone() }
    }

    /// A view that refuses a child which is cluster-scoped, or in another namespace than the [`Pass`] is. It is for objects
    /// from the text of someone who may write only there, and who must not gain the controller's permissions elsewhere.
    #[must_use]
    pub fn within_namespace(&self) -> Self {
        Self { mode: Mode { is_confined: true, ..self.mode }, ..self.clone() }
    }

    /// A view whose Namespaces and CRDs are deleted like any other child, with all that is in them, whoever made it.
    ///
    /// Otherwise they get no owner reference, and are let go when they are pruned or their owner is deleted. An owner of the
    /// same name can take them up again.
    #[must_use]
    pub fn deleting_namespaces_and_crds(&self) -> Self {
        Self { mode: Mode { deletes_containers: true, ..self.mode }, ..self.clone() }
    }

    /// Makes a child, or gives it the fields that `child` sets, by a forced server-side apply. Returns it as it is on the
    /// server.
    ///
    /// Fields that an earlier apply set and this one does not are removed. Those that only others set stay, unless they
    /// make the child invalid. A `None` and the status claim nothing. A field that is no `Option` is always claimed.
    ///
    /// No request is made if this process last applied the same, and the child has not changed. If only its status has,
    /// it is read.
    ///
    /// It needs the rights to `get`, `create` and `patch` the kind.
    pub async fn apply<K>(&self, child: K) -> Result<K, Error>
    where
        K: Resource<DynamicType: StaticKind> + Serialize + DeserializeOwned + 'static,
    {
        let (kind, wanted) = (Kind::of::<K>(), into_dynamic(child)?);
        let (location, stored) = self.apply_erased(kind, wanted).await?;
        location.parse(stored)
    }

    /// [Applies](Self::apply) children of any types and kinds in order, and says whether they are
    /// [ready](kube_client::core::readiness).
    ///
    /// Within each stage of the [`Batch`], CRDs and Namespaces come first, then the other objects, and last the webhook
    /// configurations, policy bindings and APIServices. Each of these steps begins when all before it are ready, and a Job
    /// holds up later stages until it has completed. This does not wait: it returns what has been reached, and a child's next
    /// change reconciles the owner.
    ///
    /// A Job loses its `ttlSecondsAfterFinished`, since it would be made again each time that it expired. It stays instead, and
    /// is replaced when its spec changes.
    ///
    /// [`prune`](Self::prune) removes such children in reverse, and so does the owner's deletion, for which the owner gets a
    /// finalizer. Until the last step has been applied, `prune` removes nothing.
    ///
    /// ```no_run
    /// use kube_client::core::{conditions::DesiredCondition, manifest};
    /// use kube_runtime::{controller::Failure, pass::Pass};
    ///
    /// async fn install(pass: &Pass, text: &str) -> Result<DesiredCondition, Failure> {
    ///     let applied = pass.children().apply_all(manifest::parse(text)?).await?;
    ///     pass.children().prune().await?;
    ///     Ok(applied.ready())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// Nothing is written if a kind is not served or cannot be watched, or an object is given twice or is not allowed. If the
    /// server refuses a child, the rest of its step is applied all the same.
    pub async fn apply_all(&self, children: impl Into<Batch>) -> Result<Applied, Error> {
        let batch = children.into();
        self.apply_batch(batch).await
    }

    /// Makes a child once, and from then on returns it as it is. `make` is called only if the child is not found by its
    /// `key`, which counts for one kind in one namespace.
    ///
    /// The owner remembers the key. If someone deletes the child, that is [`Error::Lost`]. If the program deletes or prunes
    /// it, the key is free again, unless the child is a Job. For a Job that has gone, this returns what `make` gives, with a
    /// status that says how it ended: [`run_job`](Self::run_job) says that more plainly.
    ///
    /// A child without a name gets one that is derived from the owner's UID and the key, after its `generateName` or the
    /// owner's name. A repeated create therefore meets the first, however stale the caches are.
    ///
    /// It needs the rights to `get`, `create` and `patch` the kind, and to `patch` the owner.
    pub async fn create_once<K>(&self, key: &str, make: impl FnOnce() -> K) -> Result<K, Error>
    where
        K: Resource<DynamicType: StaticKind> + Serialize + DeserializeOwned + 'static,
    {
        let (location, stored) = self.fulfil(key, make).await?.into_object()?;
        location.parse(stored)
    }

    /// Starts a Job once for each `key`, and says how it stands, also after it has expired or been pruned. The Job's
    /// progress reconciles the owner. In all else it is [`create_once`](Self::create_once).
    ///
    /// ```no_run
    /// # use k8s_openapi::api::batch::v1::Job;
    /// use kube_runtime::pass::{Error, JobState, Pass};
    ///
    /// async fn is_migrated(pass: &Pass, version: &str, job: Job) -> Result<bool, Error> {
    ///     Ok(pass.children().run_job(version, || job).await?.state == JobState::Succeeded)
    /// }
    /// ```
    pub async fn run_job(&self, key: &str, make: impl FnOnce() -> Job) -> Result<JobRun, Error> {
        self.fulfil(key, make).await?.into_job_run()
    }

    async fn fulfil<K>(&self, key: &str, make: impl FnOnce() -> K) -> Result<Fulfilled, Error>
    where
        K: Resource<DynamicType: StaticKind> + Serialize + 'static,
    {
        let kind = self.pass.kind::<K>()?;
        if let Some(found) = self.find_by_key(&kind, key).await? {
            return Ok(found);
        }
        let wanted = erase(&make(), &kind.resource)?;
        self.create_with_key(&kind, key, wanted).await
    }

    /// Has the owner forget a key of [`create_once`](Self::create_once) or [`run_job`](Self::run_job) in this view's
    /// namespace, so that its child may be made again. A key whose child exists stays.
    pub fn forget<K>(&self, key: &str)
    where
        K: Resource<DynamicType: StaticKind> + 'static,
    {
        let (Ok(state), Ok(kind)) = (self.pass.state(), self.pass.kind::<K>()) else { return };
        let namespace = self.pass.namespace(state).filter(|_| kind.is_namespaced);
        let id = state.key_id(self.pass.cluster_in(state), &kind.resource, namespace, &names::key_label(key));
        state.record().keys.remove(&id);
    }

    /// [`forget`](Self::forget) for all keys that this pass has not named, of all kinds and places. It is for keys that
    /// never return, such as dates, of which the owner could remember only 4,096. It does nothing in a pass in which
    /// a key has failed, unless that was for lack of room.
    pub fn forget_unnamed(&self) {
        let Ok(state) = self.pass.state() else { return };
        if state.named().has_unidentified_key {
            return;
        }
        let named = state.named().keys.clone();
        state.record().keys.retain(|id, _| named.contains(id));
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
        K: Resource<DynamicType: StaticKind> + Default + Serialize + DeserializeOwned + 'static,
    {
        if K::from_metadata().is_some() {
            return Err(Error::Usage(
                "`create_or_update` replaces the whole object, so metadata alone would empty it".into(),
            ));
        }
        let kind = self.pass.kind::<K>()?;
        let edit_erased = |present: Option<DynamicObject>, location: &Location| {
            let Some(present) = present else {
                let mut child = K::default();
                edit(&mut child);
                return erase(&child, &kind.resource);
            };
            let raw = json!(present);
            let mut child: K = location.parse(present)?;
            let before = json!(erase(&child, &kind.resource)?);
            edit(&mut child);
            let after = json!(erase(&child, &kind.resource)?);
            erase(&kube_client::core::edit::apply(&raw, &before, &after), &kind.resource)
        };
        let (location, stored) = self.update_erased(&kind, name, &edit_erased).await?;
        location.parse(stored)
    }

    /// The owner's children of a kind in this view's cluster, in all namespaces, in the order of their names. Listing
    /// neither names nor keeps them. With `PartialObjectMeta`, no child is fetched.
    pub async fn list<K>(&self) -> Result<Vec<K>, Error>
    where
        K: Resource<DynamicType: StaticKind> + DeserializeOwned + 'static,
    {
        let (kind, from_metadata) = (self.pass.kind::<K>()?, K::from_metadata());
        let children = self.list_erased(&kind, from_metadata.is_some()).await?;
        let typed = |(location, child): (Location, DynamicObject)| match from_metadata {
            Some(from_metadata) => Ok(from_metadata(child.metadata)),
            None => location.parse(child),
        };
        children.into_iter().map(typed).collect()
    }

    /// Deletes one child, with what it owns. If the owner has no such child, nothing is deleted.
    ///
    /// It needs the right to `delete`.
    pub async fn delete<K>(&self, name: &str) -> Result<(), Error>
    where
        K: Resource<DynamicType: StaticKind> + 'static,
    {
        self.part_with(&self.pass.kind::<K>()?, name, Parting::Delete).await
    }

    /// Lets one child outlive its owner. It loses its marks and its owner reference, and is never adopted again. If the
    /// owner has no such child, nothing is changed.
    pub async fn release<K>(&self, name: &str) -> Result<(), Error>
    where
        K: Resource<DynamicType: StaticKind> + 'static,
    {
        self.part_with(&self.pass.kind::<K>()?, name, Parting::Release).await
    }

    /// Spares children of a kind from [`prune`](Self::prune) if their metadata passes `spares`, and leaves them as they are.
    ///
    /// It covers the same children as `prune` on this view. Outside a [view of one kind](Pass::of_kind), `DynamicObject`
    /// stands for all kinds.
    pub fn keep<K>(&self, spares: impl Fn(&ObjectMeta) -> bool + Send + Sync + 'static)
    where
        K: Resource<DynamicType: StaticKind> + 'static,
    {
        match (self.pass.kind::<K>(), self.pass.state()) {
            (Ok(kind), _) => self.keep_kind(&kind.resource, spares),
            (Err(_), Ok(state)) => {
                state.named().kept.push(Kept {
                    reach: self.reach(),
                    resource: None,
                    spares: Arc::new(spares),
                });
            }
            (Err(_), Err(_)) => {}
        }
    }

    /// The program has heard that a kind is not served, and so has had no chance to name its children. They may still exist,
    /// under another version or when the kind is back.
    pub(super) fn keep_unserved(&self, kind: ApiResource) {
        if let Ok(state) = self.pass.state() {
            state.named().unserved.push((self.reach(), kind));
        }
    }

    fn keep_kind(&self, kind: &ApiResource, spares: impl Fn(&ObjectMeta) -> bool + Send + Sync + 'static) {
        if let Ok(state) = self.pass.state() {
            let (reach, resource) = (self.reach(), Some(kind.clone()));
            state.named().kept.push(Kept { reach, resource, spares: Arc::new(spares) });
        }
    }

    fn reach(&self) -> Reach {
        self.pass.cluster.clone().map_or(Reach::AllClusters, Reach::Only)
    }

    /// Deletes the owner's children that this pass has neither named nor [kept](Self::keep), of all managed kinds and in
    /// all namespaces. It covers all clusters, unless this is a view of [one](Pass::in_cluster). A child counts as named
    /// even if writing it failed.
    ///
    /// Children of [`apply_all`](Self::apply_all) go in reverse order, a step in each pass, and the end of one step reconciles
    /// the owner. Namespaces and CRDs are [let go](Self::deleting_namespaces_and_crds) and not deleted.
    ///
    /// Call it last, and only in a pass that has named all that should exist. It needs the right to `delete`.
    ///
    /// # Errors
    ///
    /// If a delete fails, or a cluster that holds unwanted children cannot be reached within 5 s. The other clusters
    /// are pruned all the same.
    pub async fn prune(&self) -> Result<(), Error> {
        self.prune_in_reach().await
    }

    fn prune_in_reach(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.in_journal(async { self.pass.state()?.prune(self.reach()).await })
    }

    /// Says that every object with the owner's [stamp](crate::owner) in the clusters of these names is a child. It is for
    /// children that the program has made by other means, which the library cannot tell from copies.
    ///
    /// It holds for this pass alone, whose [`prune`](Self::prune) then fails while one of the clusters is in the set but
    /// cannot be reached. It adds no finalizer. To have them deleted with the owner, call it in a cleanup under a finalizer of
    /// your own.
    pub fn assume_in_clusters(&self, clusters: impl IntoIterator<Item: Into<String>>) {
        self.assume(Assumed { clusters: clusters.into_iter().map(Into::into).collect(), only: None });
    }

    /// [`assume_in_clusters`](Self::assume_in_clusters) for the objects of one name in this view's namespace alone.
    pub fn assume_named<K>(&self, name: &str, clusters: impl IntoIterator<Item: Into<String>>)
    where
        K: Resource<DynamicType: StaticKind> + 'static,
    {
        let (Ok(state), Ok(kind)) = (self.pass.state(), self.pass.kind::<K>()) else { return };
        let key = OwnedKey::new((self.pass.namespace(state).filter(|_| kind.is_namespaced), name));
        self.assume(Assumed {
            clusters: clusters.into_iter().map(Into::into).collect(),
            only: Some((kind.resource, key)),
        });
    }

    fn assume(&self, assumed: Assumed) {
        if let Ok(state) = self.pass.state() {
            state.named().assumed.push(assumed);
        }
    }

    /// The sorted names of the clusters that may hold children with an owner stamp, the
    /// [assumed](Self::assume_in_clusters) ones included. Children with an owner reference do not count.
    pub async fn cluster_names(&self) -> Vec<String> {
        let Ok(state) = self.pass.state() else { return Vec::new() };
        let mut names = state.recorded_clusters();
        let record = state.record();
        names.retain(|name| record.clusters.get(name).is_none_or(|place| place.stamped));
        names.into_iter().collect()
    }

    /// Skipping a write is safe only if the next pass sees this one's writes, also those of a task that it spawned.
    ///
    /// The work is boxed, or every reconciler's future would be as large as the largest of these operations. The callers are
    /// neither generic nor `async`, so that it is compiled here and not in each program.
    fn in_journal<'a, T>(&self, work: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
        match &self.pass.state {
            Some(state) => Box::pin(Arc::clone(&state.journal).scope(work)),
            None => Box::pin(work),
        }
    }
}
