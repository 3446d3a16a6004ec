mod copies;
mod equivalence;
mod fidelity;
mod upkeep;

use std::{borrow::Cow, convert::Infallible, future::ready, sync::Arc};

use futures::{FutureExt, StreamExt};
use kube_client::{
    Api, Client, Resource,
    api::{Frame, WatchEvent},
    client::Body,
    core::ObjectMeta,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::Packer;
use crate::{
    cache::{CacheWriter, Store},
    watch::list_watch::{Event, WatchStep},
};

/// Fills a cache as an informer does, with the JSON that a server would send.
pub(in crate::cache) struct Writer<K>(pub(in crate::cache) CacheWriter<K>);

impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + 'static> Writer<K> {
    pub(in crate::cache) fn new(is_packed: bool) -> Self {
        let decoder = Api::<K>::all(Client::offline("default")).kept_decoder();
        Self(CacheWriter::new(is_packed.then(|| Packer::new(decoder)), true))
    }

    fn store(&self) -> Store<K> {
        Store::of([Arc::clone(self.0.cache())])
    }

    pub(in crate::cache) fn apply(&mut self, event: &Event<K>) {
        let version = Some("1".to_owned());
        let step = match event {
            Event::Init => WatchStep::ListStarted,
            Event::InitApply(object) => WatchStep::Listed(frame_of(object)),
            Event::InitDone => WatchStep::ListFinished { version },
            Event::Apply(object) => WatchStep::Applied { frame: frame_of(object), version },
            Event::Delete(object) => WatchStep::Deleted { frame: frame_of(object), version },
        };
        self.0.apply_step(step, |error| panic!("{error}"));
    }
}

fn packed_cache<K>() -> (Store<K>, Writer<K>)
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + 'static,
{
    let writer = Writer::new(true);
    (writer.store(), writer)
}

fn frame_of<K: Resource<DynamicType = ()> + Serialize + 'static>(object: &K) -> Frame<K> {
    let line = format!("{}\n", json!({ "type": "ADDED", "object": object }));
    let answer =
        move |_| ready(Ok::<_, Infallible>(http::Response::new(Body::from(line.clone().into_bytes()))));
    let api = Api::<K>::all(Client::new(tower::service_fn(answer), "default"));
    let first = async { api.watch_frames(&Default::default(), "0").await.unwrap().next().await };
    let Some(Some(Ok(WatchEvent::Added(frame)))) = first.now_or_never() else { panic!("there is no frame") };
    frame
}

/// A custom resource around any spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Thing<T> {
    metadata: ObjectMeta,
    spec: T,
}

fn thing<T>(name: impl ToString, spec: T) -> Thing<T> {
    Thing { metadata: ObjectMeta { name: Some(name.to_string()), ..ObjectMeta::default() }, spec }
}

impl<T> Resource for Thing<T> {
    type DynamicType = ();
    type Scope = k8s_openapi::NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Thing".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "example.com".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "things".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Random text that is the same for one `era`, so that only a dictionary from that era compresses it.
fn boilerplate(era: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(era);
    std::iter::repeat_with(|| rng.alphanumeric()).take(600).collect()
}
