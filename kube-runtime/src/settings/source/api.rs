//! ConfigMaps from the API server, with one watch for each name.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Api;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Source, Update, topic::Topic};
use crate::{
    clusters::Cause,
    watcher::{self, Event, Step},
};

/// The watches of one client, by namespace and name.
#[derive(Default)]
struct Watches(Mutex<HashMap<String, Weak<Watch>>>);

struct Watch {
    topic: Arc<Topic>,
    task: AbortOnDropHandle<()>,
}

/// An `Api` of all namespaces stands for the client's default namespace, since a name alone would be ambiguous.
impl Source for Api<ConfigMap> {
    fn updates(&self, name: &str) -> BoxStream<'static, Update> {
        let (api, name, key) = (self.clone(), name.to_owned(), self.describe(name));
        // Lazy, so that only polling needs a runtime.
        let join = async move {
            let watch = share(&api, name, key);
            watch.topic.clone().follow().inspect(move |_| {
                let _running = &watch;
            })
        };
        stream::once(join).flatten().boxed()
    }

    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", namespace(self))
    }
}

fn namespace(api: &Api<ConfigMap>) -> &str {
    api.namespace().unwrap_or(api.client().default_namespace())
}

fn share(api: &Api<ConfigMap>, name: String, key: String) -> Arc<Watch> {
    let watches = api.client().shared_state::<Watches>();
    let mut watches = watches.0.lock();
    // A task ends only if the runtime that it was started on has shut down.
    if let Some(watch) = watches.get(&key).and_then(Weak::upgrade).filter(|watch| !watch.task.is_finished()) {
        return watch;
    }
    let topic = Topic::new(None);
    let api = Api::namespaced(api.client().clone(), namespace(api));
    let task = AbortOnDropHandle::new(tokio::spawn(follow(api, name, topic.clone())));
    let watch = Arc::new(Watch { topic, task });
    watches.retain(|_, watch| watch.strong_count() > 0);
    watches.insert(key, Arc::downgrade(&watch));
    watch
}

async fn follow(api: Api<ConfigMap>, name: String, topic: Arc<Topic>) {
    let config_map = api.describe(&name);
    let config = watcher::Config::default().named(&name).without_managed_fields();
    let mut steps = pin!(watcher::steps(api, config));
    // What the server holds, which during a list is not yet to be published.
    let mut latest = Update::Missing;
    let mut failing = false;
    while let Some(step) = steps.next().await {
        match step {
            Step::Item(Ok(Event::Init)) => {
                latest = Update::Missing;
                continue;
            }
            Step::Item(Ok(Event::InitApply(version))) => {
                latest = Update::Present(Arc::new(version));
                continue;
            }
            Step::Item(Ok(Event::Apply(version))) => latest = Update::Present(Arc::new(version)),
            Step::Item(Ok(Event::Delete(_))) => latest = Update::Missing,
            Step::Item(Err(watcher::Error::Undecodable(error))) => {
                latest =
                    if error.is_deletion() { Update::Missing } else { Update::Failing(Cause::new(error)) };
            }
            Step::Item(Err(error)) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(config_map, %error, "cannot watch the ConfigMap");
                }
                topic.publish(Update::Failing(Cause::new(error)));
                continue;
            }
            Step::Connected if !failing => continue,
            Step::Item(Ok(Event::InitDone)) | Step::Connected => {}
        }
        failing = false;
        topic.publish(latest.clone());
    }
}
