//! One child that a pass writes: where it is, what is there now, and the steps that all ways of writing it share.

use kube_client::{
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};

use super::{
    Children,
    marks::{Mark, Marks, controller_of, is_never_deleted},
    named::Knowledge,
    ownership::Ownership,
    propagation::is_being_collected,
    strays::Finding,
};
use crate::{
    clusters::owner::has_only_library_finalizers,
    object::key_of,
    reconcile::pass::{
        Error, PassState, Role, WarningReason,
        kinds::Kind,
        location::Location,
        merge_patch::merge_patch,
        owner::{Liveness, MAX_RACES},
        watch::Watch,
    },
    watch::moment::Moment,
};

pub(super) struct Target<'a> {
    pub(super) state: &'a PassState,
    pub(super) location: Location,
    pub(super) marks: Marks,
    pub(super) watch: Watch,
    pub(super) mode: Mode,
    /// The [digest](super::wish::digest) of what is wanted, or 0 for a child that is never updated.
    pub(super) digest: u64,
    races: usize,
}

/// What a view of the children has chosen.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mode {
    pub(super) recreates: bool,
    pub(super) is_exact: bool,
    pub(super) is_confined: bool,
    pub(super) deletes_containers: bool,
}

/// The server's answer to a write, and when that was sent.
pub(super) struct Written {
    pub(super) object: DynamicObject,
    pub(super) asked: Moment,
}

impl Children {
    /// Names the child that `wanted` describes, and gives `wanted` its namespace.
    pub(super) fn target(&self, kind: &Kind, wanted: &mut ObjectMeta) -> Result<Target<'_>, Error> {
        let (mut targets, name) = (self.targets(kind, wanted)?, wanted.name.as_deref().unwrap_or_default());
        let (first, kind_name) = (&targets[0], &kind.resource.kind);
        first.state.named().entry(&first.location).is_named = true;
        if controller_of(wanted).is_some_and(|uid| uid != first.marks.mark.owner.uid) {
            return Err(Error::Usage(format!(
                "the child {kind_name} {name} names another controller in its ownerReferences"
            )));
        }

        // A child that its watch does not show would be neither repaired nor pruned.
        let is_shown = |target: &Target<'_>| target.watch.scope.shows(&target.labelled(wanted));
        let Some(position) = targets.iter().position(is_shown) else {
            let selectors = first.watch.scope.selectors();
            return Err(Error::Usage(format!(
                "the child {kind_name} {name} does not match the selectors of its informer: {selectors}"
            )));
        };
        let target = targets.swap_remove(position);
        if target.state.needs_place(&target.watch, target.marks.is_stamp()) {
            target.state.named().clusters_in_use.insert(target.watch.cluster.name().to_owned());
        }
        Ok(target)
    }

    /// The child in each watch that covers its namespace, of which there is at least one. It is not named.
    pub(super) fn targets(&self, kind: &Kind, wanted: &mut ObjectMeta) -> Result<Vec<Target<'_>>, Error> {
        let (state, kind_name) = (self.pass.state()?, &kind.resource.kind);
        let Some(name) = wanted.name.as_deref().filter(|name| !name.is_empty()) else {
            return Err(Error::Usage(format!("a child {kind_name} needs a metadata.name")));
        };
        // As for kubectl, an empty namespace is none.
        let own_namespace = wanted.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let namespace = own_namespace.or(self.pass.namespace(state));
        wanted.namespace = namespace.filter(|_| kind.is_namespaced).map(str::to_owned);
        if kind.is_namespaced && wanted.namespace.is_none() {
            return Err(Error::Usage(format!("the child {kind_name} {name} needs a metadata.namespace")));
        }
        state.manager()?;

        let (cluster, key) = (self.pass.cluster_in(state), (wanted.namespace.as_deref(), name));
        if self.mode.is_confined {
            self.check_within_namespace(&Location::new(cluster, &kind.resource, key))?;
        }
        let mut targets = Vec::new();
        for watch in state.watches_for(Role::Managed, kind, cluster, key.0) {
            if watch.scope.covers_namespace(key.0) {
                let location = Location::new(&watch.cluster, &kind.resource, key);
                let marks = state.marks(cluster, &location, self.mode.deletes_containers)?;
                targets.push(Target { state, location, marks, watch, mode: self.mode, digest: 0, races: 0 });
            }
        }
        if targets.is_empty() {
            return Err(Error::not_declared(&kind.resource, cluster, key.0, "manages"));
        }
        Ok(targets)
    }

    fn check_within_namespace(&self, child: &Location) -> Result<(), Error> {
        match self.pass.namespace(self.pass.state()?) {
            None => {
                Err(Error::Usage("`within_namespace` needs a namespace: name one with `in_namespace`".into()))
            }
            Some(namespace) if child.key().0 == Some(namespace) => Ok(()),
            Some(namespace) => {
                Err(Error::OutsideNamespace { child: child.to_ref(), namespace: namespace.to_owned() })
            }
        }
    }
}

impl<'a> Target<'a> {
    /// A child that was found in a watch, and that the pass has not named.
    pub(super) fn found(state: &'a PassState, watch: &Watch, child: &ObjectMeta) -> Result<Self, Error> {
        let location = Location::watched_by(watch, key_of(child));
        let marks = state.marks(&watch.cluster, &location, !is_never_deleted(&watch.resource, child))?;
        Ok(Self { state, location, marks, watch: watch.clone(), mode: Mode::default(), digest: 0, races: 0 })
    }

    pub(super) fn manager(&self) -> &str {
        &self.marks.mark.manager
    }

    pub(super) fn mark(&self, child: &mut ObjectMeta) {
        self.marks.put_on(child, self.state.declared.children.blocks_deletion());
    }

    /// As much of `wanted` as a selector looks at, with the labels that the library adds.
    fn labelled(&self, wanted: &ObjectMeta) -> ObjectMeta {
        let (name, namespace, labels) =
            (wanted.name.clone(), wanted.namespace.clone(), wanted.labels.clone());
        let mut labelled = ObjectMeta { name, namespace, labels, ..ObjectMeta::default() };
        self.marks.put_labels_on(&mut labelled);
        labelled
    }

    /// The metadata of the object that has the child's name. A cache whose selectors hide a foreign object says that
    /// there is none, and the create then fails.
    pub(super) async fn present(&self) -> Result<Option<ObjectMeta>, Error> {
        self.watch.await_first_list().await?;
        let knowledge = self.state.named().entry(&self.location).knowledge.clone();
        match knowledge {
            Knowledge::Answered(meta) => return Ok(meta.map(|meta| *meta)),
            Knowledge::AsCached if self.watch.is_caught_up() => {
                let cached = self.watch.cache.metadata(self.location.key());
                if cached.is_some() || !self.has_suspect(Finding::Stray) {
                    return Ok(cached);
                }
            }
            Knowledge::AsCached | Knowledge::InDoubt | Knowledge::Removed => {}
        }
        self.ask_server().await
    }

    pub(super) fn has_suspect(&self, finding: Finding) -> bool {
        let strays = &self.state.declared.children.strays;
        let suspect = strays.suspect(&self.state.owner_terms(), &self.watch, self.location.key());
        suspect.is_some_and(|suspect| suspect.finding == finding)
    }

    pub(super) async fn ask_server(&self) -> Result<Option<ObjectMeta>, Error> {
        let meta = self.location.get_metadata().await?;
        self.learn(Knowledge::Answered(meta.clone().map(Box::new)));
        Ok(meta)
    }

    /// The whole object of which `present` is the metadata, or a later state of it. `None` if it has gone or been replaced.
    pub(super) async fn load(&self, present: &ObjectMeta) -> Result<Option<DynamicObject>, Error> {
        let object = self.location.load(self.watch.wanting(present), &self.state.declared.remembered).await?;
        if object.as_ref().is_none_or(|object| object.metadata.resource_version != present.resource_version) {
            self.learn_of(object.as_ref());
        }
        Ok(object.filter(|object| object.metadata.uid == present.uid))
    }

    /// The whole object in exactly the state `checked`, with its `managedFields`. `None` if it has changed since.
    pub(super) async fn load_with_managed_fields(
        &self,
        checked: &ObjectMeta,
    ) -> Result<Option<DynamicObject>, Error> {
        let object = self.location.api_with_managed_fields().get_opt(&self.location.name).await;
        let object = object.map_err(self.location.cannot("get"))?;
        let is_same = |object: &DynamicObject| {
            (&object.metadata.uid, &object.metadata.resource_version)
                == (&checked.uid, &checked.resource_version)
        };
        if !object.as_ref().is_some_and(is_same) {
            self.learn(Knowledge::InDoubt);
            return Ok(None);
        }
        Ok(object)
    }

    pub(super) fn learn(&self, knowledge: Knowledge) {
        self.state.named().entry(&self.location).knowledge = knowledge;
    }

    /// The server has just given this as the child.
    pub(super) fn learn_of(&self, object: Option<&DynamicObject>) {
        let metadata = object.map(|object| ObjectMeta { managed_fields: None, ..object.metadata.clone() });
        self.learn(Knowledge::Answered(metadata.map(Box::new)));
    }

    /// Fails unless `present` is the owner's, or is adopted by being named.
    pub(super) fn check_ownership(
        &self,
        present: &ObjectMeta,
        wanted: Option<&ObjectMeta>,
    ) -> Result<Ownership, Error> {
        let ownership = self.state.ownership(&self.location, present, wanted);
        if ownership.may_be_named() {
            return Ok(ownership);
        }
        let reason = match ownership {
            Ownership::Copy => ": it is a copy of a child, and has that child's marks",
            Ownership::Released => ": it was released",
            _ => "",
        };
        let owner_kind = self.state.declared.owner_kind.kind.clone();
        Err(Error::Foreign { child: self.location.to_ref(), owner_kind, reason })
    }

    /// Fails unless `present` is a child that may be written to. Afterwards the child could be found after a crash.
    pub(super) async fn prepare_update(
        &mut self,
        present: &ObjectMeta,
        wanted: Option<&ObjectMeta>,
    ) -> Result<(), Error> {
        let ownership = self.check_ownership(present, wanted)?;
        if present.deletion_timestamp.is_some() {
            self.check_owner_stays().await?;
            return Err(Error::Terminating { child: self.location.to_ref() });
        }
        if ownership == Ownership::Inherited {
            // A pass on a stale view of the former owner must not take the child back from its successor.
            self.state.check_owner(Liveness::InThisPass).await?;
        } else if !self.marks.is_stamp() && controller_of(present).is_none() {
            // Garbage collection removes the reference when the owner is deleted with the policy Orphan, which the cache
            // may not show yet. To put it back would get the child deleted.
            self.state.check_owner(Liveness::Now).await?;
        }
        self.marks.carry_over(present);
        self.state.record_place(&self.watch, self.marks.is_stamp()).await
    }

    /// Fails if the owner is being deleted. Afterwards the child could be found, even if this process ends in the write.
    pub(super) async fn prepare_create(&self) -> Result<(), Error> {
        self.state.declared.children.strays.follow(&self.watch, self.manager());
        self.check_served().await?;
        if !self.state.journal.is_cleanup() {
            if self.state.owner_meta().deletion_timestamp.is_some() && !self.may_serve_a_cleanup() {
                return Err(self.state.owner_deleted());
            }
            // A child's deletion can reach its cache before that of the owner which caused it.
            if self.state.has_departed(&self.watch, self.location.key()) {
                self.state.check_owner(Liveness::IfPermitted).await?;
            }
        }
        self.state.record_place(&self.watch, self.marks.is_stamp()).await
    }

    /// A program that handles its finalizer by hand does not tell when it cleans up. It may make what cannot come back
    /// each time that it is collected.
    fn may_serve_a_cleanup(&self) -> bool {
        let owner = self.state.owner_meta();
        let is_made_once = self.marks.mark.key.is_some() && !self.mode.recreates;
        (self.marks.is_stamp() || is_made_once)
            && !is_being_collected(owner)
            && !has_only_library_finalizers(owner)
    }

    /// A child has gone or is going. That is no news if the owner or its namespace is being deleted, which this returns.
    pub(super) async fn check_owner_stays(&self) -> Result<(), Error> {
        if self.state.journal.is_cleanup() {
            return Ok(());
        }
        self.state.check_owner(Liveness::IfPermitted).await?;
        if self.is_beside_owner() {
            // It needs no permission on namespaces, and the server looks at the namespace first.
            let probe = DynamicObject::new(&self.location.name, &self.location.resource).data(json!({}));
            let params = PostParams { dry_run: true, ..self.post_params() };
            if let Err(kube_client::Error::Api(status)) = self.location.api().create(&params, &probe).await
                && status.is_namespace_terminating()
            {
                return Err(self.state.owner_deleted());
            }
        }
        Ok(())
    }

    fn is_beside_owner(&self) -> bool {
        self.location.namespace.is_some()
            && self.location.namespace == self.state.owner_meta().namespace
            && self.state.is_owners_cluster(&self.location.cluster)
    }

    /// Sends a write, and notes what the server stored.
    pub(super) async fn write(
        &self,
        verb: &'static str,
        request: impl Future<Output = kube_client::Result<DynamicObject>>,
    ) -> Result<Written, Error> {
        self.learn(Knowledge::InDoubt);
        let asked = Moment::now();
        match request.await {
            Ok(object) => {
                self.learn_of(Some(&object));
                Ok(Written { object, asked })
            }
            Err(kube_client::Error::Api(status))
                if status.is_namespace_terminating() && self.is_beside_owner() =>
            {
                Err(self.state.owner_deleted())
            }
            Err(error) => Err(self.location.cannot(verb)(error)),
        }
    }

    /// Remembers a whole child that was written.
    pub(super) fn remember(&self, Written { mut object, asked }: Written) -> DynamicObject {
        object.metadata.managed_fields = None;
        self.state.declared.remembered.put(self.location.slot(), &object, asked);
        object
    }

    /// Changes exactly the state `before` to `after`, which are objects as JSON, by whichever verb is permitted.
    pub(super) async fn edit(&self, before: &Value, after: &Value) -> Result<Written, Error> {
        self.write("patch", self.send_edit(before, after, false)).await
    }

    pub(super) async fn send_edit(
        &self,
        before: &Value,
        after: &Value,
        dry_run: bool,
    ) -> kube_client::Result<DynamicObject> {
        send_edit(&self.location, self.manager(), (before, after), dry_run).await
    }

    /// Changes only metadata, from exactly the state `before`.
    pub(super) async fn edit_metadata(
        &self,
        before: &ObjectMeta,
        after: &ObjectMeta,
    ) -> Result<Written, Error> {
        self.edit(&json!({ "metadata": before }), &json!({ "metadata": after })).await
    }

    /// `present` with all its marks, and with the labels of `shown` that it lacks if its watch would not show it otherwise.
    pub(super) fn with_marks(&self, present: &ObjectMeta, shown: &ObjectMeta) -> ObjectMeta {
        let mut marked = present.clone();
        self.mark(&mut marked);
        if !self.watch.scope.shows(&marked) {
            for (key, value) in shown.labels.iter().flatten() {
                marked.labels.get_or_insert_default().entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        marked
    }

    pub(super) fn post_params(&self) -> PostParams {
        PostParams { field_manager: Some(self.manager().to_owned()), dry_run: false }
    }

    /// Counts a round that someone else's write has spoilt, and fails when there have been too many.
    pub(super) fn count_race(&mut self) -> Result<(), Error> {
        self.races += 1;
        if self.races > MAX_RACES {
            return Err(self.location.problem("it keeps changing while it is being written"));
        }
        Ok(())
    }

    /// Decides what follows a failed write. With `Ok`, the caller looks and writes again.
    pub(super) fn retry_after(&mut self, error: Error) -> Result<(), Error> {
        if error.status().is_some_and(|status| status.message.contains("cannot set blockOwnerDeletion")) {
            self.state.declared.children.stop_blocking_deletion();
            let plural = &self.state.declared.owner_kind.plural;
            let note = format!(
                "the controller needs `update` on {plural}/finalizers. Until it is started with that, a foreground \
                 deletion does not wait for the children"
            );
            self.state.warn(WarningReason::PermissionMissing, note);
        } else if !error.is_lost_race() {
            return Err(error);
        }
        self.count_race().map_err(|_| error)
    }

    /// [`retry_after`](Self::retry_after) for a create.
    pub(super) async fn retry_create_after(&mut self, error: Error) -> Result<(), Error> {
        if let Some(not_served) = error.status().and_then(|refusal| self.refusal_of_kind(refusal)) {
            return Err(not_served);
        }
        // A create that is not found lacks its namespace or its kind, which a repeat would too.
        if error.status().is_some_and(|status| status.is_not_found()) {
            return Err(error);
        }
        match self.retry_after(error) {
            Ok(()) => Ok(()),
            Err(error) => Err(self.put_back_after(error).await),
        }
    }

    /// Whether the program asks for something else than `present` was made from. `None` if its mark does not tell.
    pub(super) fn has_wish_changed(&self, present: &ObjectMeta) -> Option<bool> {
        Some(Mark::of(present)?.wish? != *self.marks.mark.wish.as_ref()?)
    }
}

/// Deletes exactly the state of a child that was checked. By default a Job would leave its pods behind, so `params`
/// must have a propagation policy.
pub(super) async fn delete(
    location: &Location,
    checked: &ObjectMeta,
    params: DeleteParams,
) -> Result<(), Error> {
    let unchanged =
        Preconditions { uid: checked.uid.clone(), resource_version: checked.resource_version.clone() };
    let deleted = location.api().metadata().delete(&location.name, &params.preconditions(unchanged)).await;
    deleted.map(drop).map_err(location.cannot("delete"))
}

/// Changes exactly the state `before` to `after`, by whichever verb is permitted.
pub(super) async fn send_edit(
    location: &Location,
    manager: &str,
    (before, after): (&Value, &Value),
    dry_run: bool,
) -> kube_client::Result<DynamicObject> {
    let mut patch = merge_patch(before, after).unwrap_or_else(|| json!({}));
    patch["metadata"]["resourceVersion"] = before["metadata"]["resourceVersion"].clone();
    let (api, name, field_manager) =
        (location.api_with_managed_fields(), &location.name, Some(manager.to_owned()));
    let params = PatchParams { field_manager: field_manager.clone(), dry_run, ..PatchParams::default() };
    match api.patch(name, &params, &Patch::Merge(&patch)).await {
        // A program that uses only `create_or_update` has `update` in place of `patch`.
        Err(kube_client::Error::Api(status))
            if status.is_forbidden() && status.message.contains("cannot patch") =>
        {
            let mut whole = json!(api.get(name).await?);
            json_patch::merge(&mut whole, &patch);
            let whole = serde_json::from_value(whole).map_err(kube_client::Error::SerdeError)?;
            api.replace(name, &PostParams { dry_run, field_manager }, &whole).await
        }
        result => result,
    }
}
