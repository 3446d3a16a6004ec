//! The record, on an owner, of the clusters that may hold its stamped children. It is a stored format.
//!
//! A cluster is recorded before the first write to it, together with a finalizer. So after a crash it is known that
//! there is something to remove, and which unreachable clusters must be waited for.

use std::collections::BTreeSet;

use kube_client::core::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    finalizer,
    owner::RECORD_PREFIX,
    pass::{
        Error, PassState,
        owner::{Basis, Part},
    },
};

impl PassState {
    pub(super) fn record_name(&self) -> Result<String, Error> {
        Ok(format!("{RECORD_PREFIX}{}", self.manager()?))
    }

    /// The clusters in the record, and those that the program has added for this pass.
    pub(super) async fn recorded_clusters(&self) -> BTreeSet<String> {
        let owner = self.latest_owner_meta().await;
        let mut clusters = self.record_name().map(|name| clusters_in(&owner, &name)).unwrap_or_default();
        clusters.extend(self.named().assumed_clusters.iter().cloned());
        clusters
    }

    /// Returns once the server has stored the cluster in the record.
    pub(super) async fn record_cluster(&self, cluster: &str) -> Result<(), Error> {
        let name = self.record_name()?;
        let is_recorded = |owner: &ObjectMeta| {
            clusters_in(owner, &name).contains(cluster)
                && (self.declared.has_own_finalizer || finalizer::has(owner, &name))
        };
        self.named().to_record.insert(cluster.to_owned());
        if is_recorded(&self.latest_owner_meta().await) {
            return Ok(());
        }
        // Lets the other branches of a fan-out add their clusters, so that one write records all.
        tokio::task::yield_now().await;

        let deleted = || Error::OwnerDeleted { owner: self.owner_location().to_ref() };
        let plan = |Basis { meta: owner, .. }: Basis<'_>| {
            if is_recorded(owner) {
                return Ok(None);
            }
            // The server refuses new finalizers once deletion has begun.
            if owner.deletion_timestamp.is_some()
                && !self.declared.has_own_finalizer
                && !finalizer::has(owner, &name)
            {
                return Err(deleted());
            }
            let clusters = &clusters_in(owner, &name) | &self.named().to_record;
            Ok(Some(self.record_patch(owner, &name, &clusters)))
        };
        match self.edit_owner(self.owner_meta(), Part::Metadata, plan).await? {
            Some(owner) if is_recorded(&owner) => Ok(()),
            Some(_) => Err(self.reverted(&name)),
            None => Err(deleted()),
        }
    }

    /// Drops clusters that hold no stamped child any more. With the last, the record and its finalizer go.
    pub(super) async fn forget_clusters(&self, is_empty: impl Fn(&str) -> bool) -> Result<(), Error> {
        let name = self.record_name()?;
        self.named().assumed_clusters.retain(|cluster| !is_empty(cluster));
        let patch_for = |owner: &ObjectMeta| {
            let recorded = clusters_in(owner, &name);
            let left: BTreeSet<_> = recorded.iter().filter(|cluster| !is_empty(cluster)).cloned().collect();
            let has_spare_finalizer = left.is_empty() && finalizer::has(owner, &name);
            (left != recorded || has_spare_finalizer).then(|| self.record_patch(owner, &name, &left))
        };
        let owner =
            self.edit_owner(self.owner_meta(), Part::Metadata, |basis| Ok(patch_for(basis.meta))).await?;
        match owner {
            Some(owner) if patch_for(&owner).is_some() => Err(self.reverted(&name)),
            _ => Ok(()),
        }
    }

    fn record_patch(&self, owner: &ObjectMeta, name: &str, clusters: &BTreeSet<String>) -> Value {
        let text = (!clusters.is_empty()).then(|| json!(clusters).to_string());
        let mut patch = json!({ "metadata": { "annotations": { name: text } } });
        let mut finalizers = owner.finalizers.clone().unwrap_or_default();
        if clusters.is_empty() {
            finalizers.retain(|finalizer| finalizer != name);
        } else if !self.declared.has_own_finalizer
            && !finalizer::has(owner, name)
            && owner.deletion_timestamp.is_none()
        {
            finalizers.push(name.to_owned());
        }
        patch["metadata"]["finalizers"] = json!(finalizers);
        patch
    }

    fn reverted(&self, name: &str) -> Error {
        let problem = format!(
            "a mutating admission webhook or policy undoes the write of its finalizer or annotation {name}"
        );
        self.owner_location().problem(problem)
    }
}

/// A JSON array of names. Text that someone has spoilt counts as no record, and the next write replaces it.
fn clusters_in(owner: &ObjectMeta, name: &str) -> BTreeSet<String> {
    let text = owner.annotations.as_ref().and_then(|annotations| annotations.get(name));
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
