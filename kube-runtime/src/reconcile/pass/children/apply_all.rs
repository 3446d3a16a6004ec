//! Applies a batch step by step, in [order](super::order).
//!
//! All of a batch is checked before any of it is written. From the call until its last step has been written, the batch is
//! unfinished and nothing is pruned in its cluster: an old child may still serve one that has not been updated yet.

use hashbrown::{HashMap, HashSet};
use kube_client::core::{
    ApiResource, DynamicObject, GroupVersionKind,
    readiness::{self, Verdict},
};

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
    pub(super) async fn apply_batch(&self, batch: Batch) -> Result<Applied, Error> {
        let state = self.pass.state()?;
        let call = state.named().begin_batch(self.pass.cluster_in(state));
        let plan = self.plan(batch).await?;
        self.record(&plan).await?;

        let last_stage = plan.last().map(|child| child.position.stage);
        let mut applied = Applied::default();
        let mut plan = plan.into_iter().peekable();
        while let Some(step) = plan.peek().map(|child| child.position.apply_step()) {
            if !applied.is_ready() {
                return Ok(applied);
            }
            // One child that is refused does not keep the others of its step from being repaired.
            let mut result = Ok(());
            while let Some(child) = plan.next_if(|child| child.position.apply_step() == step) {
                let holds_up_stage = Some(child.position.stage) != last_stage;
                result = result.and(child.apply(holds_up_stage, &mut applied).await);
            }
            result?;
        }
        state.named().end_batch(call);
        Ok(applied)
    }

    /// The children in the order of their writes.
    async fn plan(&self, batch: Batch) -> Result<Vec<Planned<'_>>, Error> {
        let entries = batch.entries.into_iter().collect::<Result<Vec<_>, _>>()?;
        // The server does not know a kind yet whose CRD is in the same batch.
        let mut kinds: HashMap<_, _> = entries.iter().flat_map(defined_kinds).collect();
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
        for child in plan {
            child.target.watch.await_first_list().await?;
        }
        let places: Vec<_> =
            plan.iter().map(|child| (&child.target.watch, child.target.marks.is_stamp())).collect();
        // Garbage collection would take all children at once.
        let needs_order = first.position.removal_step() != last.position.removal_step();
        self.pass.state()?.record_places(places, needs_order).await
    }
}

impl Planned<'_> {
    /// With `holds_up_stage`, a later stage waits for the child.
    async fn apply(self, holds_up_stage: bool, applied: &mut Applied) -> Result<(), Error> {
        let Self { mut target, wanted, .. } = self;
        let (verdict, message) = match target.apply(wanted).await {
            Ok(child) => {
                let readiness = readiness::of(&child);
                let is_running_job =
                    is_job(&target.location.resource) && job::state_of(&child) == KeyState::Made;
                applied.objects.push(child);
                match readiness.verdict {
                    // kstatus counts a running Job as current, but what is put after a Job needs its result.
                    Verdict::Current if is_running_job && holds_up_stage => {
                        (Verdict::InProgress, "it has not completed".to_owned())
                    }
                    Verdict::Current => return Ok(()),
                    verdict => (verdict, readiness.message),
                }
            }
            Err(Error::Terminating { .. }) => (Verdict::Terminating, "it is being deleted".to_owned()),
            Err(error) => return Err(error),
        };
        if target.watch.is_filtered {
            target.state.ask_for_recheck();
        }
        let Location { resource, namespace, name, .. } = &target.location;
        let namespace = namespace.as_deref().filter(|_| *namespace != target.state.owner_meta().namespace);
        let description = format!("{}: {message}", ObjectName { kind: &resource.kind, name, namespace });
        applied.unready.push(Unready { verdict, description });
        Ok(())
    }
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
