//! The reconciler. It runs on the hub's Spreads and writes to the spokes.

use std::time::Duration;

use k8s_controller::{
    Context, Failure, Outcome, Pass,
    conditions::{self, DesiredCondition},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Client, ResourceExt, core::Selector};
use kube_runtime::{Cluster, Clusters, Settings, controller::Action};

use crate::spread::{OWNER, Spread, TAG, Tuning};

/// The longest that a hung spoke holds up a Spread's next pass, until its probe fails and it is no longer tried.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Copier {
    pub(crate) spokes: Clusters,
    pub(crate) tuning: Settings<Tuning>,
}

#[async_trait::async_trait]
impl Context for Copier {
    type Resource = Spread;
    type Error = Failure;
    const CAN_BE_PLANNED: bool = true;
    const FINALIZER_NAME: Option<&'static str> = Some("fleet.example.com/copies");

    async fn apply(&self, _: Client, spread: &Spread, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        let source = pass.read::<ConfigMap>(&spread.spec.source).await?;
        self.spokes.wait_until_synced().await;
        let wanted = self.spokes.filter_labels(Selector::from_iter(&spread.spec.cluster_selector));
        pass.annotate("spokes", wanted.iter().len());
        pass.children().assume_named::<ConfigMap>(&spread.spec.source, spread.reported_clusters());
        // A copy stays while its source is missing or its spoke cannot be reached.
        for spoke in wanted.iter() {
            let name = spread.spec.source.clone();
            pass.in_cluster(&spoke)
                .children()
                .keep::<ConfigMap>(move |copy| copy.name.as_ref() == Some(&name));
        }

        let copies = wanted.fan_out(|spoke| self.copy(spoke, spread, source.as_ref(), pass));
        let copies = copies.concurrency(0).timeout(PATIENCE).await?;
        let failed =
            copies.iter().filter_map(|(spoke, copy)| Some(format!("{spoke}: {}", copy.as_ref().err()?)));
        let mut failures: Vec<_> = failed.collect();
        failures.extend(pass.children().prune().await.err().map(|error| error.to_string()));

        let (ready, reason, message) = match source {
            _ if !failures.is_empty() => (false, "SpokesFailed", failures.join("; ")),
            None => (false, "SourceMissing", format!("ConfigMap {} does not exist", spread.spec.source)),
            Some(_) => (true, "Copied", format!("copies: {}", copies.len())),
        };
        let ready = DesiredCondition::new("Ready", ready.into(), reason, &message);
        let clusters = pass.children().cluster_names().await;
        pass.set_status(spread, |status| {
            status.clusters.clone_from(&clusters);
            conditions::set(&mut status.conditions, ready.clone());
        })
        .await?;
        if failures.is_empty() { Ok(None) } else { Err(message.into()) }
    }

    /// The library removes the copies when this returns.
    async fn cleanup(&self, _: Client, spread: &Spread, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        pass.children().assume_named::<ConfigMap>(&spread.spec.source, spread.reported_clusters());
        Ok(None)
    }
}

impl Copier {
    async fn copy(
        &self,
        spoke: Cluster,
        spread: &Spread,
        source: Option<&ConfigMap>,
        pass: &Pass,
    ) -> Result<(), Failure> {
        let Some(source) = source else { return Ok(()) };
        let (step, tag) = (pass.step("copy"), self.tuning.get().tag.clone());
        // An update, as an apply would leave the keys that someone has added to the copy.
        let mirror = |copy: &mut ConfigMap| {
            (copy.data, copy.binary_data) = (source.data.clone(), source.binary_data.clone());
            copy.labels_mut().insert(OWNER.to_owned(), spread.uid().unwrap_or_default());
            copy.labels_mut().remove(TAG);
            copy.labels_mut().extend(tag.clone().map(|tag| (TAG.to_owned(), tag)));
        };
        pass.in_cluster(&spoke).children().create_or_update(&spread.spec.source, mirror).await?;
        step.finish(Outcome::Completed);
        Ok(())
    }
}
