//! Follows objects for a reader that keeps something else of them than a cache would, such as a client or a setting.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use kube_client::{Api, Resource, core::ObjectMeta, error::DecodeError};
use serde::de::DeserializeOwned;

use super::list_watch::{self, Config, Error, Event, WatchStep};
use crate::object::{ObjectKey, OwnedKey, key_of};

/// What has become known of the watched objects.
pub(crate) enum Observation<K> {
    /// The object exists, in this state. A state may be repeated.
    Present(K),
    /// The object exists, in a state that does not decode.
    Undecodable(Box<DecodeError>),
    /// The server said that the object was deleted. Only its identity is set.
    Deleted(Box<ObjectMeta>),
    /// The object went unseen: a list lacks it, or another of its name follows. Only its identity is set.
    Vanished(Box<ObjectMeta>),
    /// A list is complete.
    Listed {
        is_empty: bool,
    },
    Failed(Error),
    /// A watch is open again after a failure, with no list in between.
    Recovered,
}

/// Turns steps into observations. It keeps the identity of each object, and nothing else.
#[derive(Default)]
pub(crate) struct Tracker {
    /// The UID of each object, and whether the latest list has had it, or a watch since.
    known: BTreeMap<OwnedKey, (Option<String>, bool)>,
    failing: bool,
}

impl Tracker {
    pub(crate) fn handle_step<K: Resource + DeserializeOwned>(
        &mut self,
        step: WatchStep<K>,
    ) -> Vec<Observation<K>> {
        if matches!(step, WatchStep::Connected) && std::mem::take(&mut self.failing) {
            return vec![Observation::Recovered];
        }
        let mut observations = Vec::new();
        match step.decode(drop) {
            None => {}
            Some(Ok(Event::Init)) => self.known.values_mut().for_each(|(_, is_listed)| *is_listed = false),
            Some(Ok(Event::InitDone)) => {
                self.failing = false;
                let unlisted = self.known.extract_if(.., |_, (_, is_listed)| !*is_listed);
                observations.extend(
                    unlisted.map(|(key, (uid, _))| Observation::Vanished(identity(key.as_key(), uid))),
                );
                observations.push(Observation::Listed { is_empty: self.known.is_empty() });
            }
            Some(Ok(Event::InitApply(object) | Event::Apply(object))) => {
                observations.extend(self.note_present(object.meta()));
                observations.push(Observation::Present(object));
            }
            Some(Ok(Event::Delete(object))) => observations.push(self.note_deleted(object.meta())),
            Some(Err(Error::Undecodable(error))) if error.is_deletion() => {
                observations.push(self.note_deleted(error.metadata()));
            }
            Some(Err(Error::Undecodable(error))) => {
                observations.extend(self.note_present(error.metadata()));
                observations.push(Observation::Undecodable(error));
            }
            Some(Err(error)) => {
                self.failing = true;
                observations.push(Observation::Failed(error));
            }
        }
        observations
    }

    /// Tells of the object that had the name before, if that was another.
    fn note_present<K>(&mut self, meta: &ObjectMeta) -> Option<Observation<K>> {
        let (former, _) = self.known.insert(OwnedKey::new(key_of(meta)), (meta.uid.clone(), true))?;
        (former != meta.uid).then(|| Observation::Vanished(identity(key_of(meta), former)))
    }

    fn note_deleted<K>(&mut self, meta: &ObjectMeta) -> Observation<K> {
        self.known.remove(&OwnedKey::new(key_of(meta)));
        Observation::Deleted(identity(key_of(meta), meta.uid.clone()))
    }
}

fn identity((namespace, name): ObjectKey<'_>, uid: Option<String>) -> Box<ObjectMeta> {
    let (namespace, name) = (namespace.map(str::to_owned), Some(name.to_owned()));
    Box::new(ObjectMeta { namespace, name, uid, ..ObjectMeta::default() })
}

/// Lists and watches for as long as it is polled. The stream never ends.
pub(crate) fn follow<K>(api: Api<K>, config: Config) -> impl Stream<Item = Observation<K>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut tracker = Tracker::default();
    list_watch::steps(api, config, Default::default())
        .flat_map(move |step| stream::iter(tracker.handle_step(step)))
}
