//! The reconciler. It runs on the hub's Spreads and writes to the spokes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_controller::{
    Context, Outcome, TraceMetadata,
    conditions::{self, DesiredCondition},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    core::{PartialObjectMeta, Selector},
};
use kube_runtime::{
    Cluster, Informer, Settings,
    clusters::{FanOutError, NotSynced},
    controller::Action,
    owner::{OwnerStamp, StampError},
};
use serde_json::json;

use crate::spread::{Spread, SpreadStatus, Tuning};

/// Holds the Spread's UID, so that copies can be selected.
pub(crate) const OWNER: &str = "fleet.example.com/owner";
const TAG: &str = "fleet.example.com/tag";
/// The longest that a hung spoke holds up a Spread's next pass, until its probe fails and it is no longer tried.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Kube(#[from] kube_client::Error),
    #[error(transparent)]
    Stamp(#[from] StampError),
    #[error(transparent)]
    Inventory(#[from] NotSynced),
    #[error("ConfigMap {0} exists and does not belong to this Spread")]
    NotOurs(String),
    #[error("{0}")]
    Spokes(String),
}

pub(crate) struct Copier {
    pub(crate) hub: Cluster,
    pub(crate) copies: Informer<PartialObjectMeta<ConfigMap>>,
    pub(crate) tuning: Settings<Tuning>,
}

#[async_trait::async_trait]
impl Context for Copier {
    type Resource = Spread;
    type Error = Error;
    const FINALIZER_NAME: Option<&'static str> = Some("fleet.example.com/copies");

    async fn apply(
        &self,
        hub: Client,
        cached: &Spread,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Error> {
        let namespace = cached.namespace().unwrap_or_default();
        let spreads = Api::<Spread>::namespaced(hub.clone(), &namespace);
        // The cache may not yet show the status that the last pass wrote.
        let live = |it: &Spread| it.uid() == cached.uid() && it.metadata.deletion_timestamp.is_none();
        let Some(mut spread) = spreads.get_opt(&cached.name_any()).await?.filter(live) else {
            trace.set_outcome(Outcome::Skipped);
            return Ok(None);
        };
        let source = Api::<ConfigMap>::namespaced(hub, &namespace).get_opt(&spread.spec.source).await?;
        let (wanted, holders) = self.survey(&spread).await;
        trace.annotate("spokes", wanted.len());

        // Written first, so that after a crash it is known which unreachable spokes must be waited for.
        let mut status = spread.status.clone().unwrap_or_default();
        status.clusters = holders.union(&wanted).cloned().collect();
        save(&spreads, &mut spread, &status).await?;
        let visits = self.copies.clusters().filter_names(&status.clusters).fan_out(|spoke| {
            let keep = wanted.contains(spoke.name());
            self.sync(spoke, &spread, keep, source.as_ref(), trace)
        });
        let visits = visits.concurrency(0).timeout(PATIENCE).await?;
        status.clusters.retain(|name| wanted.contains(name) || visits.get(name).is_some_and(Result::is_err));

        let result = summarize(visits);
        let (ready, reason, message) = match (&result, source) {
            (Err(error), _) => (false, "SpokesFailed", error.to_string()),
            (Ok(()), None) => {
                (false, "SourceMissing", format!("ConfigMap {} does not exist", spread.spec.source))
            }
            (Ok(()), Some(_)) => (true, "Copied", format!("copies: {}", wanted.len())),
        };
        let ready = DesiredCondition::new("Ready", ready.into(), reason, message);
        conditions::set(&mut status.conditions, ready.observed_generation(spread.metadata.generation));
        save(&spreads, &mut spread, &status).await?;
        result.map(|()| None)
    }

    async fn cleanup(
        &self,
        _: Client,
        spread: &Spread,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Error> {
        let holders = self.copies.clusters().filter_names(self.survey(spread).await.1);
        let visits = holders.fan_out(|spoke| self.sync(spoke, spread, false, None, trace));
        summarize(visits.concurrency(0).timeout(PATIENCE).await?).map(|()| None)
    }
}

impl Copier {
    /// Of the spokes in the inventory, those that should hold a copy, and those that may hold one.
    async fn survey(&self, spread: &Spread) -> (BTreeSet<String>, BTreeSet<String>) {
        let (selector, uid) =
            (Selector::from_iter(&spread.spec.cluster_selector), spread.uid().unwrap_or_default());
        self.copies.clusters().wait_until_synced().await;
        let spokes: Vec<_> = self.copies.clusters().iter().collect();
        let matching =
            spokes.iter().filter(|it| selector.matches(it.labels())).map(|it| it.name().to_owned());
        let holding = spokes.iter().map(|it| it.name().to_owned()).filter(|name| {
            spread.status.as_ref().is_some_and(|status| status.clusters.contains(name))
                || self.copies.store_in(name).is_ok_and(|copies| !copies.owned_by(&uid).is_empty())
        });
        (matching.collect(), holding.collect())
    }

    /// Leaves a spoke with one copy or none. Without a source, a copy that is to be kept stays as it is.
    ///
    /// Each write is a create, or names the version that was seen to be ours, so it cannot hit another's ConfigMap.
    async fn sync(
        &self,
        spoke: Cluster,
        spread: &Spread,
        keep: bool,
        source: Option<&ConfigMap>,
        trace: &TraceMetadata,
    ) -> Result<(), Error> {
        let step = trace.step(if keep { "copy" } else { "remove" });
        let (stamp, name) = (OwnerStamp::new(&self.hub, spread)?, &spread.spec.source);
        let is_ours = |it: &ObjectMeta| {
            it.labels.as_ref().and_then(|labels| labels.get(OWNER)) == Some(&stamp.uid)
                || OwnerStamp::of(it).is_some_and(|owner| owner.uid == stamp.uid)
        };
        let api = Api::<ConfigMap>::namespaced(spoke.client(), &spread.namespace().unwrap_or_default());
        let current = api.get_metadata_opt(name).await?.map(|it| it.metadata);
        let labelled =
            api.list_metadata(&ListParams::default().labels(&format!("{OWNER}={}", stamp.uid))).await?;
        let former = labelled.into_iter().map(|it| it.metadata).filter(|it| it.name.as_ref() != Some(name));
        for ObjectMeta { name, uid, resource_version, .. } in
            former.chain(current.clone().filter(|it| !keep && is_ours(it)))
        {
            let unchanged = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            api.delete(&name.unwrap_or_default(), &unchanged).await?;
        }

        if let Some(ConfigMap { data, binary_data, .. }) = source.filter(|_| keep).cloned() {
            if current.as_ref().is_some_and(|it| !is_ours(it)) {
                return Err(Error::NotOurs(name.clone()));
            }
            let metadata = ObjectMeta { name: Some(name.clone()), ..current.unwrap_or_default() };
            let mut copy = ConfigMap { metadata, data, binary_data, immutable: None };
            stamp.apply_to(&mut copy.metadata);
            copy.labels_mut().insert(OWNER.to_owned(), stamp.uid);
            copy.labels_mut().remove(TAG);
            copy.labels_mut().extend(self.tuning.get().tag.clone().map(|tag| (TAG.to_owned(), tag)));
            match copy.metadata.resource_version {
                Some(_) => api.replace(name, &PostParams::default(), &copy).await?,
                None => api.create(&PostParams::default(), &copy).await?,
            };
        }
        step.finish(if keep && source.is_none() { Outcome::Skipped } else { Outcome::Completed });
        Ok(())
    }
}

/// Writes a status that differs, unless the Spread has changed since it was read.
async fn save(spreads: &Api<Spread>, spread: &mut Spread, status: &SpreadStatus) -> Result<(), Error> {
    if spread.status.as_ref() != Some(status) {
        let patch = json!({ "metadata": { "resourceVersion": spread.resource_version() }, "status": status });
        *spread =
            spreads.patch_status(&spread.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(())
}

fn summarize(visits: BTreeMap<String, Result<(), FanOutError<Error>>>) -> Result<(), Error> {
    let failure = |(spoke, result): (_, Result<_, _>)| result.err().map(|error| format!("{spoke}: {error}"));
    let failures: Vec<_> = visits.into_iter().filter_map(failure).collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::Spokes(failures.join("; "))) }
}
