//! Follows objects for a reader that keeps something else of them than a cache would, such as a client or a setting.

use futures::{Stream, StreamExt, stream};
use kube_client::{
    Api, Resource,
    core::{ObjectMeta, PartialObjectMeta},
    error::DecodeError,
};
use serde::de::DeserializeOwned;

use super::{CacheWriter, Stored};
use crate::list_watch::{self, Config, Error, Event, WatchStep};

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

/// Turns steps into observations. It caches the identity of each object, and nothing else.
pub(crate) struct Observer {
    identities: CacheWriter<PartialObjectMeta>,
    failing: bool,
}

impl Observer {
    pub(crate) fn new() -> Self {
        Self { identities: CacheWriter::new(None), failing: false }
    }

    pub(crate) fn handle_step<K: Resource + DeserializeOwned>(
        &mut self,
        step: WatchStep<K>,
    ) -> Vec<Observation<K>> {
        if matches!(step, WatchStep::Connected) {
            return Vec::from_iter(std::mem::take(&mut self.failing).then_some(Observation::Recovered));
        }
        let deleted = |meta: &ObjectMeta| {
            (Event::Delete(identity(meta)), Some(Observation::Deleted(Box::new(identity(meta).metadata))))
        };
        let (event, observation) = match step.decode() {
            None => return Vec::new(),
            Some(Ok(Event::Init)) => (Event::Init, None),
            Some(Ok(Event::InitDone)) => (Event::InitDone, None),
            Some(Ok(Event::InitApply(object) | Event::Apply(object))) => {
                (Event::Apply(identity(object.meta())), Some(Observation::Present(object)))
            }
            Some(Ok(Event::Delete(object))) => deleted(object.meta()),
            Some(Err(Error::Undecodable(error))) if error.is_deletion() => deleted(error.metadata()),
            Some(Err(Error::Undecodable(error))) => {
                (Event::Apply(identity(error.metadata())), Some(Observation::Undecodable(error)))
            }
            Some(Err(error)) => {
                self.failing = true;
                return vec![Observation::Failed(error)];
            }
        };

        let gone = self.identities.apply_event(&event);
        let vanished = gone.iter().filter_map(Stored::object);
        let mut observations: Vec<_> =
            vanished.map(|object| Observation::Vanished(Box::new(object.metadata.clone()))).collect();
        observations.extend(observation);
        if event == Event::InitDone {
            self.failing = false;
            observations.push(Observation::Listed { is_empty: self.identities.cache().len() == 0 });
        }
        observations
    }
}

fn identity(meta: &ObjectMeta) -> PartialObjectMeta {
    let (name, namespace, uid) = (meta.name.clone(), meta.namespace.clone(), meta.uid.clone());
    let metadata = ObjectMeta { name, namespace, uid, ..ObjectMeta::default() };
    PartialObjectMeta { metadata, ..PartialObjectMeta::default() }
}

/// Lists and watches for as long as it is polled. The stream never ends.
pub(crate) fn observe<K>(api: Api<K>, config: Config) -> impl Stream<Item = Observation<K>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut observer = Observer::new();
    list_watch::steps(api, config, Default::default())
        .flat_map(move |step| stream::iter(observer.handle_step(step)))
}
