//! Applies a batch step by step, in [order](super::order).
//!
//! All of a batch is checked before any of it is written. From the call until its last step has been written, the batch is
//! unfinished and nothing is pruned in its cluster: an old child may still serve one that has not been updated yet.

use futures::future::BoxFuture;
use hashbrown::{HashMap, HashSet};
use kube_client::core::{
    ApiResource, DynamicObject, GroupVersionKind,
    readiness::{self, Verdict},
};
use serde_json::Value;

use super::{
    Applied, Children,
    applied::Unready,
    batch::{Batch, Entry, STAGE},
    job::{self, is_job},
    marks::annotation,
    order::{Position, is_definition},
    record::KeyState,
    target::Target,
    wish,
};
use crate::reconcile::pass::{Error, error::ObjectName, kinds::Kind, location::Location};

/// A child that has been checked and named.
struct Planned<'a> {
    position: Position,
    target: Target<'a>,
    wanted: DynamicObject,
}

impl Children {
    pub(super) fn apply_batch(&self, batch: Batch) -> BoxFuture<'_, Result<Applied, Error>> {
        self.in_journal(async move {
            let state = self.pass.state()?;
            let call = state.named().begin_batch(self.pass.cluster_in(state));
            let plan = self.plan(batch).await?;
            self.record(&plan).await?;

            let mut applied = Applied::default();
            // kstatus counts a running Job as current, and it may need the rest of its stage. A later stage needs its result.
            let mut running_jobs = Vec::new();
            let mut plan = plan.into_iter().peekable();
            let mut stage = None;
            while let Some(step) = plan.peek().map(|child| child.position.apply_step()) {
                if stage.replace(step.stage) != Some(step.stage) {
                    applied.unready.append(&mut running_jobs);
                }
                if let Some(unready) = applied.unready.first() {
                    state.note_wait(|| unready.description.clone());
                    return Ok(applied);
                }
                // One child that is refused does not keep the others of its step from being repaired.
                let mut result = Ok(());
                while let Some(child) = plan.next_if(|child| child.position.apply_step() == step) {
                    result = result.and(child.apply(&mut applied, &mut running_jobs).await);
                }
                result?;
            }
            state.named().end_batch(call);
            Ok(applied)
        })
    }

    /// The children in the order of their writes.
    async fn plan(&self, batch: Batch) -> Result<Vec<Planned<'_>>, Error> {
        let entries = batch.entries.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut kinds = HashMap::new();
        // The server does not know a kind yet whose CRD is in the same batch. A view that refuses CRDs never installs it.
        if !self.mode.is_confined {
            kinds.extend(entries.iter().flat_map(defined_kinds));
        }
        let (mut plan, mut seen) = (Vec::new(), HashSet::new());
        for Entry { kind, object: mut wanted, stage } in entries {
            let types = wanted.types.as_ref().map(|types| (types.api_version.clone(), types.kind.clone()));
            let kind = match kind.or_else(|| kinds.get(types.as_ref()?).cloned()) {
                Some(kind) => kind,
                None => {
                    let kind = self.pass.kind_named_by(&wanted).await?;
                    kinds.extend(types.map(|types| (types, kind.clone())));
                    kind
                }
            };
            wish::normalize(&mut wanted, &kind.resource);
            let mut target = self.target(&kind, &mut wanted.metadata)?;
            // A Job that expired would be made again, and run without end. Its author counts on a new one for each change.
            if is_job(&kind.resource) && take_time_to_live(&mut wanted) {
                target.mode.recreates = true;
            }
            let location = &target.location;
            let identity = (kind.resource.group.clone(), kind.resource.plural.clone());
            if !seen.insert((identity, location.namespace.clone(), location.name.clone())) {
                return Err(location.problem("it is given twice"));
            }
            let stage = match annotation(&wanted.metadata, STAGE) {
                None => stage,
                Some(text) => text
                    .trim()
                    .parse()
                    .map_err(|_| location.problem(format!("its annotation {STAGE} is no whole number")))?,
            };
            target.marks.mark.stage = Some(stage);
            plan.push(Planned { position: Position::new(stage, &kind.resource), target, wanted });
        }
        plan.sort_by_key(|child| child.position);
        Ok(plan)
    }

    /// Puts all that the children need into the owner's record, in one write and not one for each kind.
    async fn record(&self, plan: &[Planned<'_>]) -> Result<(), Error> {
        let (Some(first), Some(last)) = (plan.first(), plan.last()) else { return Ok(()) };
        let mut places = Vec::new();
        for Planned { position, target, .. } in plan {
            match target.watch.await_first_list().await {
                Ok(()) => places.push((&target.watch, target.marks.is_stamp())),
                // Its list may need a conversion webhook that is in this batch. Its own write tries again.
                Err(_) if position.is_of_custom_resource() => {}
                Err(error) => return Err(error),
            }
        }
        // Garbage collection would take all children at once.
        let needs_order = first.position.removal_step() != last.position.removal_step();
        self.pass.state()?.record_places(places, needs_order).await
    }
}

impl Planned<'_> {
    async fn apply(self, applied: &mut Applied, running_jobs: &mut Vec<Unready>) -> Result<(), Error> {
        let Self { mut target, wanted, .. } = self;
        let child = match target.apply(wanted).await {
            Ok(child) => child,
            Err(Error::Terminating { .. }) => {
                // If it was let go, no watch shows its end.
                target.state.ask_for_recheck();
                applied.unready.push(target.unready(Verdict::Terminating, "it is being deleted"));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let readiness = readiness::of(&child);
        if readiness.verdict != Verdict::Current {
            applied.unready.push(target.unready(readiness.verdict, &readiness.message));
        } else if is_job(&target.location.resource) && job::state_of(&child) == KeyState::Made {
            running_jobs.push(target.unready(Verdict::InProgress, "it has not completed"));
        }
        applied.objects.push(child);
        Ok(())
    }
}

impl Target<'_> {
    /// Describes the wait for this child, and makes sure that it ends.
    fn unready(&self, verdict: Verdict, message: &str) -> Unready {
        if self.watch.is_filtered {
            self.state.ask_for_recheck();
        }
        let Location { resource, namespace, name, .. } = &self.location;
        let namespace = namespace.as_deref().filter(|_| *namespace != self.state.owner_meta().namespace);
        let description = format!("{}: {message}", ObjectName { kind: &resource.kind, name, namespace });
        Unready { verdict, description }
    }
}

/// Returns whether the Job had one.
fn take_time_to_live(job: &mut DynamicObject) -> bool {
    let spec = job.data.get_mut("spec").and_then(Value::as_object_mut);
    spec.is_some_and(|spec| spec.remove("ttlSecondsAfterFinished").is_some())
}

/// The kinds that an entry defines if it is a CRD, each under its `apiVersion` and `kind`.
fn defined_kinds(entry: &Entry) -> Vec<((String, String), Kind)> {
    let gvk = entry.object.types.as_ref().and_then(|types| GroupVersionKind::try_from(types).ok());
    if !gvk.is_some_and(|gvk| is_definition(&ApiResource::from_gvk(&gvk))) {
        return Vec::new();
    }
    let spec = &entry.object.data["spec"];
    let (Some(group), Some(name), Some(plural)) =
        (spec["group"].as_str(), spec["names"]["kind"].as_str(), spec["names"]["plural"].as_str())
    else {
        return Vec::new();
    };
    let served = spec["versions"].as_array().into_iter().flatten().filter(|it| it["served"] == true);
    let kind_in = |version| {
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, name), plural);
        let types = (resource.api_version.clone(), resource.kind.clone());
        (types, Kind { resource, is_namespaced: spec["scope"] == "Namespaced" })
    };
    served.filter_map(|version| version["name"].as_str()).map(kind_in).collect()
}
