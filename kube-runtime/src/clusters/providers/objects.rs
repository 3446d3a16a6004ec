//! An inventory in which each watched object is a cluster.

use std::{collections::BTreeMap, future::ready};

use futures::{Stream, StreamExt};
use kube_client::{Api, Resource, api::ObjectMeta};
use serde::de::DeserializeOwned;

use crate::{
    clusters::{Announcement, Cause},
    watch::{
        follow::{Observation, follow},
        watcher,
    },
};

/// How the objects of one kind stand for clusters.
pub(super) trait Catalogue: Send + 'static {
    type Object: Resource + DeserializeOwned + Send + 'static;
    /// What is remembered of an object from one version to the next.
    type Memory: Default + Send;

    /// The cluster's name, or `None` if the object is no cluster.
    fn name(&self, meta: &ObjectMeta) -> Option<String>;

    fn describe(&self, name: String, object: Self::Object, memory: &mut Self::Memory) -> Announcement;
}

pub(super) fn announcements<C: Catalogue>(
    api: Api<C::Object>,
    selector: &str,
    catalogue: C,
) -> impl Stream<Item = Announcement> + Send + use<C> {
    let mut announcer = Announcer { catalogue, known: BTreeMap::new() };
    follow(api, watcher::Config::default().labels(selector).without_managed_fields())
        .filter_map(move |observation| ready(announcer.handle(observation)))
}

struct Announcer<C: Catalogue> {
    catalogue: C,
    /// By the cluster's name.
    known: BTreeMap<String, Known<C::Memory>>,
}

#[derive(Default)]
struct Known<M> {
    /// Those of the last state that decoded.
    labels: BTreeMap<String, String>,
    memory: M,
}

impl<C: Catalogue> Announcer<C> {
    fn handle(&mut self, observation: Observation<C::Object>) -> Option<Announcement> {
        match observation {
            Observation::Present(object) => {
                let name = self.catalogue.name(object.meta())?;
                let known = self.known.entry(name.clone()).or_default();
                known.labels = object.meta().labels.clone().unwrap_or_default();
                Some(self.catalogue.describe(name, object, &mut known.memory))
            }
            Observation::Undecodable(error) => {
                let name = self.catalogue.name(error.metadata())?;
                let labels = self.known.entry(name.clone()).or_default().labels.clone();
                Some(Announcement::Invalid { name, labels, cause: Cause::new(error) })
            }
            // An object that was recreated under its name vanishes first, and so is another cluster.
            Observation::Deleted(meta) | Observation::Vanished(meta) => {
                let (name, _) = self.known.remove_entry(&self.catalogue.name(&meta)?)?;
                Some(Announcement::Removed(name))
            }
            Observation::Listed { .. } | Observation::Recovered => Some(Announcement::Synced),
            Observation::Failed(error) => Some(Announcement::Failing(Cause::new(error))),
        }
    }
}
