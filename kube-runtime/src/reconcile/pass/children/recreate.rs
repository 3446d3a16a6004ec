//! Replaces a child for a change that no update can make.
//!
//! Two objects cannot have one name, and a dry run does not allocate. So the create may fail after the delete. The former
//! child is kept in memory until its replacement exists, and is put back if that is refused.

use std::time::Duration;

use kube_client::{
    api::{DeleteParams, PostParams},
    core::{DynamicObject, ObjectMeta, Status},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    job::is_job,
    marks::Mark,
    named::Knowledge,
    order::is_container,
    repair::Refusal,
    target::{Target, delete},
    wish::clear_server_fields,
};
use crate::{
    reconcile::pass::{Error, by_size::ByteSize},
    watch::backoff::ExponentialBackoff,
};

/// Each attempt interrupts the child, and putting it back reconciles its owner at once.
const AFTER_REFUSAL: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_secs(30), Duration::from_secs(1800));
const AFTER_FAILURE: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_secs(1), Duration::from_secs(1800));
/// A child that has been gone for longer is not brought back.
const LONGEST_GAP: Duration = Duration::from_secs(1800);

#[derive(Clone)]
pub(super) struct Replacement {
    /// The digest of the wish.
    wish: u64,
    earlier_attempts: u32,
    stage: Stage,
}

impl ByteSize for Replacement {
    fn bytes(&self) -> usize {
        let content = match &self.stage {
            Stage::Deleted { former, .. } => former.data.to_string().len(),
            Stage::PutBack { refusal, .. } => refusal.message.len(),
        };
        content + size_of::<DynamicObject>()
    }
}

#[derive(Clone)]
enum Stage {
    Deleted { former: Box<DynamicObject>, at: Instant },
    PutBack { refusal: Box<Status>, until: Instant },
}

impl Target<'_> {
    /// Deletes `live`, so that the caller's next round creates its replacement. `status` is why no update is valid.
    pub(super) async fn recreate(
        &mut self,
        refusal: Refusal<'_>,
        live: DynamicObject,
        status: Status,
    ) -> Result<(), Error> {
        let Refusal { error, wanted, replacement, has_wish_changed, .. } = refusal;
        if !has_wish_changed || !self.could_be_created(wanted, &live).await {
            return Err(error);
        }
        if !std::ptr::eq(wanted, replacement) && !self.could_be_created(replacement, &live).await {
            return Err(error);
        }
        if !self.mode.recreates || is_container(&self.location.resource) && !self.mode.deletes_containers {
            return Err(Error::Immutable { child: self.location.to_ref(), status: Box::new(status) });
        }
        let earlier_attempts = match self.replacement().filter(|earlier| earlier.wish == self.digest) {
            Some(Replacement { stage: Stage::PutBack { refusal, until }, .. }) if Instant::now() < until => {
                return Err(Error::NotReplaced { child: self.location.to_ref(), status: refusal });
            }
            Some(earlier) => earlier.earlier_attempts + 1,
            None => 0,
        };
        self.count_race().map_err(|_| error)?;
        self.prepare_create().await?;

        tracing::info!(child = %self.location.to_ref(), "an immutable field changes, so the child is recreated");
        let checked = live.metadata.clone();
        // A Job that was put back would run again.
        if !is_job(&self.location.resource) {
            let stage = Stage::Deleted { former: Box::new(live), at: Instant::now() };
            self.keep_replacement(Replacement { wish: self.digest, earlier_attempts, stage });
        }
        self.learn(Knowledge::InDoubt);
        let deleted = delete(&self.location, &checked, DeleteParams::background()).await;
        if deleted.as_ref().is_err_and(|error| error.status().is_some()) {
            self.end_replacement();
        }
        deleted
    }

    fn replacement(&self) -> Option<Replacement> {
        self.state.declared.children.replacements.lock().get(&self.location.slot()).cloned()
    }

    fn keep_replacement(&self, replacement: Replacement) {
        // The server stores no object that is as large as the budget.
        let _ = self
            .state
            .declared
            .children
            .replacements
            .lock()
            .put_with_weight(self.location.slot(), replacement);
    }

    /// The child has been created, or the former one was not deleted after all.
    pub(super) fn end_replacement(&self) {
        self.state.declared.children.replacements.lock().pop(&self.location.slot());
    }

    /// A create has failed with `error`. If it was that of a replacement, puts the former child back, and says so.
    pub(super) async fn put_back_after(&self, error: Error) -> Error {
        let (Some(refusal), Some(replacement)) = (error.status(), self.replacement()) else { return error };
        let Stage::Deleted { former, at } = &replacement.stage else { return error };
        let is_of_this_owner =
            Mark::of(&former.metadata).is_none_or(|mark| mark.owner == self.marks.mark.owner);
        if at.elapsed() > LONGEST_GAP || !is_of_this_owner {
            return error;
        }
        let mut again = DynamicObject::clone(former);
        clear_server_fields(&mut again);
        let created = match self
            .write("put back", self.location.api().create(&self.post_params(), &again))
            .await
        {
            Ok(created) => created.object.metadata,
            Err(failure) => {
                tracing::warn!(error = %failure, "a child was deleted to be recreated, and cannot be put back yet");
                return error;
            }
        };
        let is_passing = refusal.code >= 500 || refusal.code == 429;
        let delay =
            if is_passing { AFTER_FAILURE } else { AFTER_REFUSAL }.delay_after(replacement.earlier_attempts);
        let stage = Stage::PutBack { refusal: Box::new(refusal.clone()), until: Instant::now() + delay };
        self.keep_replacement(Replacement { stage, ..replacement.clone() });

        // The create has made every field ours, also those that others had set.
        let as_before =
            ObjectMeta { managed_fields: former.metadata.managed_fields.clone(), ..created.clone() };
        if let Err(failure) = self.edit_metadata(&created, &as_before).await {
            tracing::debug!(error = %failure, "cannot give a child that was put back its managedFields");
        }
        Error::NotReplaced { child: self.location.to_ref(), status: Box::new(refusal.clone()) }
    }

    /// Whether the server would accept `wanted` once `live` has gone.
    async fn could_be_created(&self, wanted: &DynamicObject, live: &DynamicObject) -> bool {
        match self.create_dry(&self.probe(wanted, live)).await {
            Ok(_) => true,
            // The name is looked at last, after validation and admission.
            Err(error) => matches!(error, kube_client::Error::Api(status) if status.is_already_exists()),
        }
    }

    /// What defaults and admission make of `wanted` in a new object, which has to have another name for that.
    pub(super) async fn as_created(
        &self,
        wanted: &DynamicObject,
        live: &DynamicObject,
    ) -> Option<DynamicObject> {
        let mut probe = self.probe(wanted, live);
        probe.metadata.generate_name = probe.metadata.name.take();
        let mut created = self.create_dry(&probe).await.ok()?;
        // They are random, or were left out of the probe.
        self.remove_allocations(&mut created, |_| true);
        Some(created)
    }

    async fn create_dry(&self, probe: &DynamicObject) -> kube_client::Result<DynamicObject> {
        self.location.api().create(&PostParams { dry_run: true, ..self.post_params() }, probe).await
    }

    /// `wanted` as a new object, without what would collide with `live` itself.
    fn probe(&self, wanted: &DynamicObject, live: &DynamicObject) -> DynamicObject {
        let mut held = Vec::new();
        self.remove_allocations(&mut live.clone(), |allocation| {
            held.push(allocation.clone());
            false
        });
        let mut probe = wanted.clone();
        clear_server_fields(&mut probe);
        self.remove_allocations(&mut probe, |allocation| held.contains(allocation));
        probe
    }

    /// Removes from a Service those of its addresses and node ports that `is_removed`. No other kind has such fields.
    fn remove_allocations(&self, service: &mut DynamicObject, mut is_removed: impl FnMut(&Value) -> bool) {
        let kind = &self.location.resource;
        let Some(Value::Object(spec)) = service.data.get_mut("spec") else { return };
        if !kind.group.is_empty() || kind.plural != "services" {
            return;
        }
        spec.retain(|field, value| match (field.as_str(), &*value) {
            ("clusterIP" | "healthCheckNodePort", _) => value == "None" || !is_removed(value),
            ("clusterIPs", Value::Array(all)) => {
                all.iter().filter(|it| *it != "None" && is_removed(it)).count() == 0
            }
            _ => true,
        });
        let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
        for port in ports.filter_map(Value::as_object_mut) {
            port.retain(|field, value| field != "nodePort" || !is_removed(value));
        }
    }
}
