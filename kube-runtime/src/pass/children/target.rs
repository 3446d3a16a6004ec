//! One child that a pass names: where it is, what is there now, and the steps that all ways of writing it share.

use kube_client::{
    api::{DeleteParams, PostParams, Preconditions},
    core::{DynamicObject, ObjectMeta},
};

use super::{
    Children,
    marks::{Marks, owner_of},
    named::Knowledge,
};
use crate::pass::{
    Error, PassState,
    kinds::{Kind, Watch},
    location::Location,
    owner::MAX_RACES,
    remembered::Applied,
};

pub(super) struct Target<'a> {
    pub(super) state: &'a PassState,
    pub(super) location: Location,
    pub(super) marks: Marks<'a>,
    watch: Watch,
    recreates: bool,
    races: usize,
}

impl Children {
    /// Names the child that `wanted` describes, and gives `wanted` its namespace and its marks.
    pub(super) fn target(&self, kind: &Kind, wanted: &mut ObjectMeta) -> Result<Target<'_>, Error> {
        let (state, kind_name) = (self.pass.state()?, &kind.resource.kind);
        let Some(name) = wanted.name.clone().filter(|name| !name.is_empty()) else {
            return Err(Error::Usage(format!("a child {kind_name} needs a metadata.name")));
        };
        let namespace = wanted.namespace.as_deref().or(self.pass.namespace(state));
        let namespace = namespace.filter(|_| kind.is_namespaced).map(str::to_owned);
        if kind.is_namespaced && namespace.is_none() {
            return Err(Error::Usage(format!("the child {kind_name} {name} needs a metadata.namespace")));
        }
        let key = (namespace.as_deref(), &*name);

        let cluster = self.pass.cluster(state);
        let is_in_owners_cluster = cluster.connection_id() == state.cluster.connection_id();
        let marks = state.marks(is_in_owners_cluster, key.0)?;
        marks.put_on(wanted);
        if owner_of(wanted).is_some_and(|uid| uid != marks.owner_uid) {
            return Err(Error::Usage(format!(
                "the child {kind_name} {name} names another controller in its ownerReferences"
            )));
        }
        wanted.namespace.clone_from(&namespace);

        let mut watches = state.declared.managed.watches_of(&kind.resource, cluster);
        watches.retain(|watch| watch.scope.covers_namespace(key.0));
        let Some(first) = watches.first() else {
            return Err(Error::not_declared(&kind.resource, cluster, key.0, "manages"));
        };
        // A child that its watch does not show would be neither repaired nor pruned.
        let shows = |watch: &&Watch| watch.scope.selects(key, wanted.labels.as_ref()) != Some(false);
        let Some(watch) = watches.iter().find(shows).cloned() else {
            state.named().entry(&Location::new(&first.cluster, &kind.resource, key), marks.is_stamp());
            let selectors = first.scope.selectors();
            return Err(Error::Usage(format!(
                "the child {kind_name} {name} does not match the selectors of its informer: {selectors}"
            )));
        };
        let location = Location::new(&watch.cluster, &kind.resource, key);
        state.named().entry(&location, marks.is_stamp());
        Ok(Target { state, location, marks, watch, recreates: self.recreates, races: 0 })
    }
}

impl Target<'_> {
    /// The metadata of the object that has the child's name. A cache whose selectors hide a foreign object says that
    /// there is none, and the create then fails.
    pub(super) async fn present(&self) -> Result<Option<ObjectMeta>, Error> {
        let knowledge = self.state.named().entry(&self.location, self.marks.is_stamp()).knowledge.clone();
        match knowledge {
            Knowledge::Answered(meta) => Ok(meta.map(|meta| *meta)),
            Knowledge::AsCached if self.watch.is_caught_up() => {
                Ok(self.watch.cache.metadata(self.location.key()))
            }
            Knowledge::AsCached | Knowledge::InDoubt => {
                let meta = self.location.get_metadata().await?;
                self.learn(Knowledge::Answered(meta.clone().map(Box::new)));
                Ok(meta)
            }
        }
    }

    /// The whole object of which `present` is the metadata, or a later state of it. `None` if it has gone or been replaced.
    pub(super) async fn load(&self, present: &ObjectMeta) -> Result<Option<DynamicObject>, Error> {
        let object = self.location.load(present, &self.state.declared.remembered).await?;
        if object.as_ref().is_none_or(|object| object.metadata.resource_version != present.resource_version) {
            self.learn(Knowledge::Answered(object.as_ref().map(|object| Box::new(object.metadata.clone()))));
        }
        Ok(object.filter(|object| object.metadata.uid == present.uid))
    }

    fn learn(&self, knowledge: Knowledge) {
        self.state.named().entry(&self.location, self.marks.is_stamp()).knowledge = knowledge;
    }

    /// Fails unless `present` is a child that may be written to.
    pub(super) async fn check(&self, present: &ObjectMeta, wanted: &ObjectMeta) -> Result<(), Error> {
        if !self.marks.claim(present, wanted) {
            let owner_kind = self.state.declared.owner_kind.kind.clone();
            return Err(Error::Foreign { child: self.location.to_ref(), owner_kind });
        }
        if present.deletion_timestamp.is_some() {
            return Err(Error::Terminating { child: self.location.to_ref() });
        }
        // Garbage collection removes the reference when the owner is deleted with the policy Orphan, which the cache may
        // not show yet. To put it back would get the child deleted.
        if !self.marks.is_stamp() && owner_of(present).is_none() {
            let owner = self.state.owner_location();
            let is_live = |live: ObjectMeta| {
                live.uid.as_deref() == Some(self.marks.owner_uid) && live.deletion_timestamp.is_none()
            };
            if !owner.get_metadata().await?.is_some_and(is_live) {
                return Err(Error::OwnerDeleted { owner: owner.to_ref() });
            }
        }
        Ok(())
    }

    /// Makes sure that the child can be found and removed, even if this process ends during the write.
    pub(super) async fn record_on_owner(&self) -> Result<(), Error> {
        if self.marks.is_stamp() {
            self.state.record_cluster(self.location.cluster.name()).await?;
        }
        Ok(())
    }

    /// Sends a write, and notes what the server stored. `applied` describes that, if the write is an apply.
    pub(super) async fn write(
        &self,
        verb: &'static str,
        request: impl Future<Output = kube_client::Result<DynamicObject>>,
        applied: impl FnOnce(&DynamicObject) -> Option<Applied>,
    ) -> Result<DynamicObject, Error> {
        self.learn(Knowledge::InDoubt);
        let stored = request.await.map_err(self.location.cannot(verb))?;
        self.learn(Knowledge::Answered(Some(Box::new(stored.metadata.clone()))));
        self.state.declared.remembered.put(self.location.slot(), &stored, applied(&stored));
        Ok(stored)
    }

    pub(super) fn post_params(&self) -> PostParams {
        PostParams { field_manager: Some(self.marks.manager.to_owned()), dry_run: false }
    }

    /// Counts a round that someone else's write has spoilt, and fails when there have been too many.
    pub(super) fn count_race(&mut self) -> Result<(), Error> {
        self.races += 1;
        if self.races > MAX_RACES {
            return Err(self.location.problem("it keeps changing while it is being written"));
        }
        Ok(())
    }

    /// Decides what follows a failed write over `present`. With `Ok`, the caller looks and writes again.
    ///
    /// `wanted` is what was sent, and what would take the child's place if that is something else.
    pub(super) async fn recover(
        &mut self,
        error: Error,
        present: Option<&ObjectMeta>,
        wanted: &[&DynamicObject],
    ) -> Result<(), Error> {
        // A create that is not found lacks its namespace or its kind, which a repeat would too.
        let lacks_namespace = present.is_none() && error.status().is_some_and(|status| status.is_not_found());
        if error.is_lost_race() && !lacks_namespace {
            return self.count_race().map_err(|_| error);
        }
        let refusal = error.status().filter(|status| status.is_invalid()).cloned();
        let (Some(refusal), Some(present)) = (refusal, present) else { return Err(error) };
        for wanted in wanted {
            if !self.could_be_created(wanted).await {
                return Err(error);
            }
        }
        if !self.recreates {
            return Err(Error::Immutable { child: self.location.to_ref(), status: Box::new(refusal) });
        }
        self.count_race().map_err(|_| error)?;
        tracing::info!(child = %self.location.to_ref(), "an immutable field changes, so the child is recreated");
        delete(&self.location, present)
            .await
            .or_else(|error| if error.is_lost_race() { Ok(()) } else { Err(error) })
    }

    /// Servers word the refusal of an immutable field in many ways. What they share is that the object is valid as a new
    /// one. This also keeps a child from being deleted for a replacement that would be refused.
    async fn could_be_created(&self, wanted: &DynamicObject) -> bool {
        let mut new = wanted.clone();
        clear_server_fields(&mut new);
        let params = PostParams { dry_run: true, ..self.post_params() };
        match self.location.api().create(&params, &new).await {
            Ok(_) => true,
            // The name is looked at last, after validation and admission.
            Err(error) => matches!(error, kube_client::Error::Api(status) if status.is_already_exists()),
        }
    }
}

/// Deletes exactly the state of a child that was checked. A Job would leave its pods behind by default.
pub(super) async fn delete(location: &Location, checked: &ObjectMeta) -> Result<(), Error> {
    let unchanged =
        Preconditions { uid: checked.uid.clone(), resource_version: checked.resource_version.clone() };
    let params = DeleteParams::background().preconditions(unchanged);
    let deleted = location.api().metadata().delete(&location.name, &params).await;
    deleted.map(drop).map_err(location.cannot("delete"))
}

/// Leaves what a program can want of a new object. It may have built `wanted` from an object that it read.
pub(super) fn clear_server_fields(wanted: &mut DynamicObject) {
    let ObjectMeta { name, namespace, labels, annotations, owner_references, finalizers, uid, .. } =
        std::mem::take(&mut wanted.metadata);
    // Those of an object that was read are not the new one's. Garbage collection would delete a copy that kept them.
    let (owner_references, finalizers) =
        if uid.is_none() { (owner_references, finalizers) } else { (None, None) };
    wanted.metadata = ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        owner_references,
        finalizers,
        ..ObjectMeta::default()
    };
    if let Some(fields) = wanted.data.as_object_mut() {
        fields.remove("status");
    }
}
