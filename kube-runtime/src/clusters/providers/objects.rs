//! An inventory in which each watched object is a cluster.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use kube_client::{Api, Resource, api::ObjectMeta};
use serde::de::DeserializeOwned;

use crate::{
    clusters::{Announcement, Cause},
    watcher::{self, Event, Step},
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
    let mut follower = Follower { catalogue, known: BTreeMap::new(), failing: false };
    watcher::steps(api, watcher::Config::default().labels(selector).without_managed_fields())
        .flat_map(move |step| stream::iter(follower.handle_step(step)))
}

struct Follower<C: Catalogue> {
    catalogue: C,
    known: BTreeMap<String, Known<C::Memory>>,
    failing: bool,
}

#[derive(Default)]
struct Known<M> {
    uid: Option<String>,
    labels: BTreeMap<String, String>,
    /// Whether the latest list, or the watch after it, has shown the object.
    listed: bool,
    memory: M,
}

impl<C: Catalogue> Follower<C> {
    fn handle_step(&mut self, step: Step<C::Object>) -> Vec<Announcement> {
        let mut out = Vec::new();
        match step {
            Step::Item(Ok(Event::Init)) => self.known.values_mut().for_each(|known| known.listed = false),
            Step::Item(Ok(Event::InitApply(object) | Event::Apply(object))) => {
                if let Some(name) = self.catalogue.name(object.meta()) {
                    let known = sight(&mut self.known, &name, object.meta(), &mut out);
                    known.labels = object.meta().labels.clone().unwrap_or_default();
                    out.push(self.catalogue.describe(name, object, &mut known.memory));
                }
            }
            Step::Item(Ok(Event::Delete(object))) => out.extend(self.forget(object.meta())),
            Step::Item(Ok(Event::InitDone)) => {
                let swept = self.known.extract_if(.., |_, known| !known.listed);
                out.extend(swept.map(|(name, _)| Announcement::Removed(name)));
                self.failing = false;
                out.push(Announcement::Synced);
            }
            Step::Item(Err(watcher::Error::Undecodable(error))) if error.is_deletion() => {
                out.extend(self.forget(error.metadata()));
            }
            Step::Item(Err(watcher::Error::Undecodable(error))) => {
                if let Some(name) = self.catalogue.name(error.metadata()) {
                    let labels = sight(&mut self.known, &name, error.metadata(), &mut out).labels.clone();
                    out.push(Announcement::Invalid { name, labels, cause: Cause::new(error) });
                }
            }
            Step::Item(Err(error)) => {
                self.failing = true;
                out.push(Announcement::Failing(Cause::new(error)));
            }
            // A watch opens only after a complete list.
            Step::Connected => out.extend(std::mem::take(&mut self.failing).then_some(Announcement::Synced)),
        }
        out
    }

    fn forget(&mut self, meta: &ObjectMeta) -> Option<Announcement> {
        let (name, _) = self.known.remove_entry(&self.catalogue.name(meta)?)?;
        Some(Announcement::Removed(name))
    }
}

/// Notes that an object exists. One that was recreated under its name is another cluster.
fn sight<'a, M: Default>(
    known: &'a mut BTreeMap<String, Known<M>>,
    name: &str,
    meta: &ObjectMeta,
    out: &mut Vec<Announcement>,
) -> &'a mut Known<M> {
    let known = known.entry(name.to_owned()).or_default();
    if known.uid.is_some() && meta.uid.is_some() && known.uid != meta.uid {
        *known = Known::default();
        out.push(Announcement::Removed(name.to_owned()));
    }
    (known.uid, known.listed) = (meta.uid.clone().or(known.uid.take()), true);
    known
}
