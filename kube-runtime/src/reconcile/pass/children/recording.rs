//! Changes an owner's [record](super::record), in as few writes as can be.
//!
//! A pass changes its own copy, which is saved with the status or when the pass ends. Two things cannot wait for that. A cluster, or a kind that
//! is watched on demand, is saved before the first write to it, so that after a crash it is known where to look. A key is forgotten before its child is
//! deleted, so that a crash cannot make the program's own delete look like a loss.

use futures::future::BoxFuture;
use kube_client::core::ObjectMeta;
use parking_lot::{MappedMutexGuard, MutexGuard};
use serde_json::{Value, json};

use super::{
    propagation,
    record::{Collection, KeyState, Place, Record, StoredRecord},
};
use crate::{
    clusters::owner::RECORD_PREFIX,
    reconcile::{
        finalizer,
        pass::{
            Error, PassState, WarningReason,
            on_demand::{Demand, Role},
            owner::{Basis, Part},
            watch::Watch,
        },
    },
};

const MAX_KEYS: usize = 4096;
/// The most that a key takes in the record's text.
const KEY_BYTES: usize = r#""0123456789ab":"succeeded","#.len();
/// Of the 256 KiB that an object's annotations may hold together, this leaves some to others.
const ANNOTATION_BYTES: usize = 240 << 10;

/// A pass's copy of the record.
pub(crate) struct Draft {
    /// What the server last said.
    saved: StoredRecord,
    /// Whether it also said that the owner has the finalizer and the witness that stamped children need.
    is_guarded: bool,
    wanted: Record,
    key_limit: usize,
}

impl PassState {
    pub(super) fn record_name(&self) -> Result<String, Error> {
        Ok(format!("{RECORD_PREFIX}{}", self.manager()?))
    }

    fn draft(&self) -> MappedMutexGuard<'_, Draft> {
        MutexGuard::map(self.record_draft().lock(), |draft| draft.get_or_insert_with(|| self.first_draft()))
    }

    fn first_draft(&self) -> Draft {
        let owner = self.owner_meta();
        let saved = StoredRecord::of(owner, &self.record_name().unwrap_or_default());
        let unsaved = owner.uid.as_deref().and_then(|uid| self.declared.children.take_unsaved(uid));
        let used: usize =
            owner.annotations.iter().flatten().map(|(key, value)| key.len() + value.len()).sum();
        let room = ANNOTATION_BYTES.saturating_sub(used) / KEY_BYTES;
        Draft {
            is_guarded: self.is_guarded(owner, &saved),
            wanted: saved.record.clone().with_changes(unsaved.as_ref()),
            key_limit: MAX_KEYS.min(saved.record.keys.len() + room),
            saved,
        }
    }

    /// The pass's copy. What is changed in it is saved when the pass ends, or else with the owner's next pass.
    pub(super) fn record(&self) -> MappedMutexGuard<'_, Record> {
        MappedMutexGuard::map(self.draft(), |draft| &mut draft.wanted)
    }

    /// The pass has ended, perhaps by a panic or a timeout.
    pub(crate) fn hand_on_unsaved(&self, draft: Draft) {
        if let (Some(changes), Ok(uid)) = (draft.saved.record.changes_to(&draft.wanted), self.owner_uid()) {
            self.declared.children.keep_unsaved(uid, changes);
        }
    }

    /// Notes a key. A new one for which there is no room is an error.
    pub(super) fn note_key(&self, id: &str, state: KeyState) -> Result<(), Error> {
        self.check_room_for_key(id)?;
        self.record().keys.insert(id.to_owned(), state);
        Ok(())
    }

    pub(super) fn check_room_for_key(&self, id: &str) -> Result<(), Error> {
        let draft = self.draft();
        if draft.wanted.keys.len() >= draft.key_limit && !draft.wanted.keys.contains_key(id) {
            return Err(Error::RecordFull { owner: self.owner_location().to_ref(), limit: draft.key_limit });
        }
        Ok(())
    }

    /// Whether the children of a watch need an entry. Those with an owner reference do if their watch could end, and
    /// leave them out of sight, while the owner's goes on.
    pub(super) fn needs_place(&self, watch: &Watch, is_stamped: bool) -> bool {
        let namespace = &watch.scope.namespace;
        is_stamped
            || watch.is_on_demand
            || namespace.is_some() && *namespace != self.owner_meta().namespace
            || !watch.cluster.is_fixed() && watch.cluster.name() != self.cluster.name()
    }

    /// Notes that a watch holds a child. Returns whether the server has to hear of that before the child is written.
    pub(super) fn note_place(&self, watch: &Watch, is_stamped: bool) -> bool {
        if !self.needs_place(watch, is_stamped) {
            return false;
        }
        let mut draft = self.draft();
        self.place_of(&mut draft, watch).stamped |= is_stamped;
        let Some(saved) = draft.saved.record.clusters.get(watch.cluster.name()) else { return true };
        is_stamped && !(saved.stamped && draft.is_guarded)
            || watch.is_on_demand && !saved.kinds.contains(&Collection::of(watch))
    }

    /// The same for children that have to be removed in order.
    fn note_order(&self, watch: &Watch) -> bool {
        self.named().clusters_in_use.insert(watch.cluster.name().to_owned());
        let mut draft = self.draft();
        self.place_of(&mut draft, watch).ordered = true;
        let saved = draft.saved.record.clusters.get(watch.cluster.name());
        !(saved.is_some_and(|saved| saved.ordered) && draft.is_guarded)
    }

    fn place_of<'a>(&self, draft: &'a mut Draft, watch: &Watch) -> &'a mut Place {
        let place = draft.wanted.clusters.entry(watch.cluster.name().to_owned()).or_default();
        // The clusters of different `Api`s share one name.
        place.local = self.is_owners_cluster(&watch.cluster) && (place.local || place.kinds.is_empty());
        place.kinds.insert(Collection::of(watch));
        place
    }

    /// Whether the record says that a watch may show children.
    pub(super) fn is_recorded(&self, watch: &Watch) -> bool {
        let record = self.record();
        record
            .clusters
            .get(watch.cluster.name())
            .is_some_and(|place| place.kinds.contains(&Collection::of(watch)))
    }

    /// The watches that would show all the children that the record knows of.
    pub(in crate::reconcile::pass) fn recorded_demands(&self) -> Vec<Demand> {
        let mut demands = Vec::new();
        for (cluster, place) in &self.record().clusters {
            demands.extend(place.kinds.iter().map(|collection| Demand {
                role: Role::Managed,
                cluster: cluster.clone(),
                resource: collection.resource(),
                namespace: collection.namespace().map(str::to_owned),
            }));
        }
        demands
    }

    /// Makes sure that a child in a watch can be found and removed, even if this process ends during its write.
    pub(super) async fn record_place(&self, watch: &Watch, is_stamped: bool) -> Result<(), Error> {
        self.record_places([(watch, is_stamped)], false).await
    }

    /// The same for several children, each with whether it is stamped. With `are_ordered`, the owner's deletion waits until
    /// they have been removed in order.
    pub(super) async fn record_places<'a>(
        &self,
        children: impl IntoIterator<Item = (&'a Watch, bool)>,
        are_ordered: bool,
    ) -> Result<(), Error> {
        let (mut is_news, mut needs_guard) = (false, are_ordered);
        for (watch, is_stamped) in children {
            is_news |= self.note_place(watch, is_stamped);
            is_news |= are_ordered && self.note_order(watch);
            needs_guard |= is_stamped;
        }
        if !is_news {
            return Ok(());
        }
        // Lets the other branches of a fan-out note their clusters, so that one write records all.
        tokio::task::yield_now().await;
        if !needs_guard {
            return self.save_record_if_permitted().await;
        }
        self.save_record().await?;
        // The server refuses new finalizers once deletion has begun.
        if self.draft().is_guarded { Ok(()) } else { Err(self.owner_deleted()) }
    }

    /// [`save_record`](Self::save_record) for changes without which nothing is left behind.
    pub(super) async fn save_record_if_permitted(&self) -> Result<(), Error> {
        match self.save_record().await {
            Err(Error::OwnerDeleted { .. }) => Ok(()),
            Err(error) if error.is_forbidden() => {
                let plural = &self.declared.owner_kind.plural;
                let note = format!(
                    "the controller needs `patch` on {plural} to remember its children. Until it has that, a child of \
                     `create_once` that is deleted while the controller is stopped is made again: {error}"
                );
                self.warn(WarningReason::PermissionMissing, note);
                Ok(())
            }
            result => result,
        }
    }

    /// A status may tell people that a child exists, who may then delete it. So the record goes first. A failure is left
    /// to the write at the end of the pass.
    pub(crate) async fn save_record_before_status(&self) {
        if self.record_draft().lock().is_some() {
            let _ = self.save_record().await;
        }
    }

    /// Writes the pass's changes, if there are any, with the finalizer and the witness that they call for.
    pub(super) fn save_record(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move { self.write_record(false).await })
    }

    /// Drops all clusters, and with them the library's finalizer.
    pub(super) async fn close_record(&self) -> Result<(), Error> {
        self.record().clusters.clear();
        self.write_record(true).await
    }

    async fn write_record(&self, is_forced: bool) -> Result<(), Error> {
        let _one_at_a_time = self.record_turn().lock().await;
        let name = self.record_name()?;
        let (sent, changes, part) = {
            let draft = self.draft();
            let changes = draft.saved.record.changes_to(&draft.wanted);
            let needs_guard = draft.wanted.needs_cleanup() && !draft.is_guarded;
            if changes.is_none() && !needs_guard && !is_forced {
                return Ok(());
            }
            let part = if needs_guard { Part::ManagedFields } else { Part::Metadata };
            (draft.wanted.clone(), changes, part)
        };
        let patch_for = |owner: &ObjectMeta, part| self.record_patch(owner, &name, changes.as_ref(), part);
        let plan = |Basis { meta, .. }: Basis<'_>| Ok(patch_for(meta, part).into());
        let Some(owner) = self.edit_owner(self.owner_meta(), part, plan).await? else {
            *self.record_draft().lock() = None;
            return Err(self.owner_deleted());
        };
        if patch_for(&owner, part).is_some() {
            return Err(self.owner_location().problem(format!(
                "a mutating admission webhook or policy undoes the write of its finalizer or annotation {name}"
            )));
        }

        let saved = StoredRecord::of(&owner, &name);
        let mut draft = self.draft();
        // Other branches of the pass may have noted more meanwhile.
        draft.wanted = saved.record.clone().with_changes(sent.changes_to(&draft.wanted).as_ref());
        draft.is_guarded = self.is_guarded(&owner, &saved);
        draft.saved = saved;
        Ok(())
    }

    /// `None` if `owner` is as it should be.
    fn record_patch(
        &self,
        owner: &ObjectMeta,
        name: &str,
        changes: Option<&Value>,
        part: Part,
    ) -> Option<Value> {
        let present = StoredRecord::of(owner, name);
        let mut new =
            StoredRecord::new(owner, present.witness.clone(), present.record.clone().with_changes(changes));
        let (is_live, needs_cleanup) = (owner.deletion_timestamp.is_none(), new.record.needs_cleanup());
        let mut metadata = json!({});

        let witness = Some(self.witness_name(owner));
        if needs_cleanup
            && may_get_witness(owner, &present)
            && part == Part::ManagedFields
            && new.witness != witness
        {
            new.witness = witness;
            metadata["managedFields"] = json!(propagation::with_witness(owner, &self.declared.owner_kind));
        }
        let has_finalizer = finalizer::has(owner, name);
        let others = owner.finalizers.iter().flatten().map(String::as_str).filter(|other| *other != name);
        if has_finalizer && !needs_cleanup {
            metadata["finalizers"] = json!(others.collect::<Vec<_>>());
        } else if !has_finalizer && needs_cleanup && is_live && !self.declared.has_own_finalizer {
            metadata["finalizers"] = json!(others.chain([name]).collect::<Vec<_>>());
        }
        if metadata == json!({}) && new.record == present.record {
            return None;
        }
        metadata["annotations"] = json!({ name: new.to_text() });
        Some(json!({ "metadata": metadata }))
    }

    fn is_guarded(&self, owner: &ObjectMeta, saved: &StoredRecord) -> bool {
        let has_finalizer = self.declared.has_own_finalizer
            || self.record_name().is_ok_and(|name| finalizer::has(owner, &name));
        has_finalizer && (saved.witness == Some(self.witness_name(owner)) || !may_get_witness(owner, saved))
    }

    /// A restore may drop the witness, and the server does once the version of the API is no longer served.
    fn witness_name(&self, owner: &ObjectMeta) -> String {
        format!("{} {}", owner.uid.as_deref().unwrap_or_default(), self.declared.owner_kind.api_version)
    }
}

/// Once deletion has begun, a witness may have missed its policy. That does not matter to children that are made later.
fn may_get_witness(owner: &ObjectMeta, record: &StoredRecord) -> bool {
    owner.deletion_timestamp.is_none() || !record.record.needs_cleanup()
}
