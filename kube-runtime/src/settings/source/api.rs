//! ConfigMaps from the API server, with one watch for each name.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Api;
use tokio::runtime::Handle;

use super::{Source, Update, topic::Topic};
use crate::{
    clusters::Cause,
    watch::{
        follow::{Observation, Tracker},
        presence::Presence,
        shared::WatchHandle,
        watcher,
    },
};

/// An `Api` of all namespaces stands for the client's default namespace, since a name alone would be ambiguous.
impl Source for Api<ConfigMap> {
    fn updates(&self, name: &str) -> BoxStream<'static, Update> {
        // A program that only prints its manifests starts its settings too.
        if self.client().is_offline() {
            return stream::iter([Update::Missing]).chain(stream::pending()).boxed();
        }
        let api = Api::namespaced(self.client().clone(), namespace(self));
        let name = name.to_owned();
        // Lazy, so that only polling needs a runtime.
        let join = async move {
            let watch = join_watch(api, &name);
            Arc::clone(&watch).follow().inspect(move |_| {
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

fn join_watch(api: Api<ConfigMap>, name: &str) -> WatchHandle<Arc<Topic>> {
    let config_map = api.describe(name);
    let config = watcher::Config::default().named(name).without_managed_fields();
    let watch = WatchHandle::join(api, &config, false, Presence::Required, |_| {
        let topic = Topic::new(None);
        let mut publisher =
            Publisher { config_map, topic: Arc::clone(&topic), latest: Update::Missing, failing: false };
        let mut tracker = Tracker::default();
        let sink = move |step| tracker.handle_step(step).into_iter().for_each(|seen| publisher.handle(seen));
        (topic, sink)
    });
    watch.start(&Handle::current());
    watch
}

struct Publisher {
    config_map: String,
    topic: Arc<Topic>,
    /// What the server was last known to hold.
    latest: Update,
    failing: bool,
}

impl Publisher {
    fn handle(&mut self, observation: Observation<ConfigMap>) {
        match observation {
            Observation::Present(version) => self.latest = Update::Present(Arc::new(version)),
            Observation::Undecodable(error) => self.latest = Update::Failing(Cause::new(error)),
            Observation::Deleted(_) | Observation::Listed { is_empty: true } => self.latest = Update::Missing,
            // Publishing the same again tells readers that the failure is over.
            Observation::Recovered => {}
            // The list that shows this also says what is there now.
            Observation::Vanished(_) | Observation::Listed { is_empty: false } => return,
            Observation::Failed(error) => {
                if !self.failing {
                    tracing::warn!(config_map = self.config_map, %error, "cannot watch the ConfigMap");
                }
                self.failing = true;
                return self.topic.publish(Update::Failing(Cause::new(error)));
            }
        }
        self.failing = false;
        self.topic.publish(self.latest.clone());
    }
}
