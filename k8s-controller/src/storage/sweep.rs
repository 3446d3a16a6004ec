//! One write to each object of a kind. The server stores an object in the present version at any write, even an empty one.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_client::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
    core::{ApiResource, DynamicObject, PartialObjectMeta, Status},
};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::Error;

const WRITES_AT_ONCE: usize = 8;
const MAX_RACES: usize = 10;

pub(crate) struct Sweep<'a> {
    pub(crate) client: &'a Client,
    /// In the storage version.
    pub(crate) kind: &'a ApiResource,
    /// If not, only the objects are written that have entries to drop.
    pub(crate) stores_all: bool,
    /// The values of `apiVersion` whose entries stay in managedFields. With `None`, all do.
    pub(crate) staying: Option<Vec<String>>,
    /// From the start of one write to that of the next.
    pub(crate) pause: Duration,
}

struct Due {
    namespace: Option<String>,
    name: String,
    has_entries_to_drop: bool,
}

impl Sweep<'_> {
    /// Returns how many objects were written.
    pub(crate) async fn run(&self) -> Result<usize, Error> {
        // The whole list comes first, since the server would discard its snapshot before the writes are done.
        let mut due = Vec::new();
        let mut objects = self.api(None).list_stream(&ListParams::default());
        while let Some(PartialObjectMeta { metadata, .. }) = objects.try_next().await? {
            let has_entries_to_drop =
                metadata.managed_fields.iter().flatten().any(|entry| !self.stays(entry));
            if self.stores_all || has_entries_to_drop {
                due.push(Due {
                    namespace: metadata.namespace,
                    name: metadata.name.unwrap_or_default(),
                    has_entries_to_drop,
                });
            }
        }

        let written = due.len();
        let mut pace = interval(self.pause.max(Duration::from_nanos(1)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ticks = stream::poll_fn(move |cx| pace.poll_tick(cx).map(Some));
        let writes = stream::iter(due).zip(ticks).map(|(object, _)| self.store(object));
        let failures: Vec<_> =
            writes.buffer_unordered(WRITES_AT_ONCE).filter_map(std::future::ready).collect().await;
        let count = failures.len();
        match failures.into_iter().next() {
            Some((name, error)) => Err(Error::Objects { count, name, error }),
            None => Ok(written),
        }
    }

    /// Returns the object's name with its error, if there is one.
    async fn store(&self, object: Due) -> Option<(String, Box<kube_client::Error>)> {
        let api = self.api(object.namespace.as_deref());
        let mut races = 0;
        loop {
            let write = async {
                let patch = if object.has_entries_to_drop {
                    self.dropping_patch(&api, &object.name).await?
                } else {
                    json!({})
                };
                api.patch(&object.name, &PatchParams::default(), &Patch::Merge(patch)).await
            };
            let error = write.await.err()?;
            match error.status() {
                // A 404 that names no object is for the kind or its version.
                Some(status) if status.is_not_found() && names(status, &object.name) => return None,
                Some(status) if status.is_lost_race() && races < MAX_RACES => races += 1,
                _ => return Some((object.name, Box::new(error))),
            }
        }
    }

    async fn dropping_patch(
        &self,
        api: &Api<PartialObjectMeta<DynamicObject>>,
        name: &str,
    ) -> kube_client::Result<Value> {
        let metadata = api.get(name).await?.metadata;
        let mut entries = metadata.managed_fields.unwrap_or_default();
        entries.retain(|entry| self.stays(entry));
        // The server ignores an empty list, and takes one empty entry to mean that.
        if entries.is_empty() {
            entries.push(ManagedFieldsEntry::default());
        }
        Ok(json!({ "metadata": { "resourceVersion": metadata.resource_version, "managedFields": entries } }))
    }

    fn stays(&self, entry: &ManagedFieldsEntry) -> bool {
        self.staying
            .as_ref()
            .zip(entry.api_version.as_ref())
            .is_none_or(|(staying, version)| staying.contains(version))
    }

    fn api(&self, namespace: Option<&str>) -> Api<PartialObjectMeta<DynamicObject>> {
        Api::<DynamicObject>::in_scope(self.client.clone(), namespace, self.kind).metadata()
    }
}

fn names(status: &Status, name: &str) -> bool {
    status.details.as_ref().is_some_and(|details| details.name == name)
}
