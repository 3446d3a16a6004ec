//! One watch and its cache, shared by all that ask a connection for the same objects.

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use hashbrown::HashMap;
use kube_client::{Api, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    health::WatchHealth,
    reflector::{packed::Packer, shard::Shard, store::Writer},
    watcher::{self, Step},
};

/// Makes the packer of a packed cache.
pub(super) type MakePacker<K> = fn() -> Packer<K>;

/// What makes two requests equal, besides the connection and the Rust type.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    url: String,
    labels: Option<String>,
    fields: Option<String>,
    managed_fields: bool,
    packed: bool,
}

/// The feeds of one type on one connection.
struct Registry<K>(Mutex<HashMap<Identity, Weak<Feed<K>>>>);

impl<K> Default for Registry<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

enum Task {
    Waiting(BoxFuture<'static, ()>),
    Running(#[expect(dead_code, reason = "dropping it ends the task")] AbortOnDropHandle<()>),
}

pub(super) struct Feed<K> {
    pub(super) shard: Arc<Shard<K>>,
    namespace: Option<String>,
    selector: String,
    task: Mutex<Option<Task>>,
    discard_at_end: AtomicBool,
}

impl<K: Resource + Clone + DeserializeOwned + Send + Sync + 'static> Feed<K> {
    /// The feed for this request. A new one waits for [`start`](Self::start).
    pub(super) fn shared(api: Api<K>, config: &watcher::Config, packer: Option<MakePacker<K>>) -> Arc<Self> {
        let identity = Identity {
            url: api.resource_url().to_owned(),
            labels: config.label_selector.clone().filter(|selector| !selector.is_empty()),
            fields: config.field_selector.clone().filter(|selector| !selector.is_empty()),
            managed_fields: config.managed_fields != Some(false) && api.keeps_managed_fields(),
            packed: packer.is_some(),
        };
        let registry = api.client().shared_state::<Registry<K>>();
        let mut feeds = registry.0.lock();
        // A feed is closed when the tokio runtime that ran it has shut down.
        if let Some(feed) =
            feeds.get(&identity).and_then(Weak::upgrade).filter(|feed| !feed.shard.is_closed())
        {
            return feed;
        }
        let writer = Writer::with_packer(packer.map(|make| make()));
        let selectors: Vec<&str> =
            identity.labels.iter().chain(&identity.fields).map(String::as_str).collect();
        let feed = Arc::new(Self {
            shard: Arc::clone(writer.shard()),
            namespace: api.namespace().map(str::to_owned),
            selector: selectors.join(","),
            task: Mutex::new(Some(Task::Waiting(fill(api, config.clone(), writer).boxed()))),
            discard_at_end: AtomicBool::new(false),
        });
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.insert(identity, Arc::downgrade(&feed));
        feed
    }
}

impl<K> Feed<K> {
    pub(super) fn start(&self, runtime: &Handle) {
        let mut task = self.task.lock();
        *task = task.take().map(|task| match task {
            Task::Waiting(work) => Task::Running(AbortOnDropHandle::new(runtime.spawn(work))),
            running => running,
        });
    }

    /// Frees the objects when the watch ends, even if a reader is still held.
    pub(super) fn discard_at_end(&self) {
        self.discard_at_end.store(true, Ordering::Relaxed);
    }

    pub(super) fn health(&self, cluster: &str, kind: &str) -> WatchHealth {
        let mut health = self.shard.health(cluster, kind);
        health.namespace.clone_from(&self.namespace);
        health.selector.clone_from(&self.selector);
        if self.shard.is_closed() {
            health.synced = false;
            health.error = Some("its task panicked, or its tokio runtime has shut down".to_owned());
        }
        health
    }
}

impl<K> Drop for Feed<K> {
    fn drop(&mut self) {
        if *self.discard_at_end.get_mut() {
            self.shard.discard();
        }
    }
}

async fn fill<K>(api: Api<K>, config: watcher::Config, mut writer: Writer<K>)
where
    K: Resource + Clone + DeserializeOwned + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let mut steps = pin!(watcher::steps(api, config));
    while let Some(step) = steps.next().await {
        match step {
            Step::Item(Ok(event)) => writer.consume(event),
            Step::Item(Err(error)) => {
                tracing::warn!(url, %error, "watch error");
                writer.apply_error(&error);
                writer.forward_error(error);
            }
            Step::Connected => writer.record_connection(),
        }
    }
}
