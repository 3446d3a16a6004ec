//! One list and watch for all that ask a connection for the same objects.
//!
//! Each of them holds a [`WatchHandle`], and the watch ends with the last handle. It always runs on the client of a
//! present holder. So it survives the revocation of one holder's client, and never outlives that of all.
//!
//! Lock order: the registry, then a watch's task or its list of holders.

use std::{
    any::{Any, TypeId},
    ops::Deref,
    sync::{Arc, Weak},
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use hashbrown::HashMap;
use kube_client::{Api, Client};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use slab::Slab;
use tokio::{runtime::Handle, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    list_watch::{self, Config, ListControl, ListSemantic, WatchStep},
    presence::Presence,
};

/// What makes two requests equal, besides the connection.
#[derive(Clone, PartialEq, Eq, Hash)]
struct WatchKey {
    /// Of the objects, and of the view.
    types: TypeId,
    url: String,
    labels: Option<String>,
    fields: Option<String>,
    managed_fields: bool,
    packed: bool,
    presence: Presence,
    /// Whether the first list may be stale. A request that needs the newest state cannot join such a watch.
    may_be_stale: bool,
}

/// The watches on one connection.
#[derive(Default)]
struct Registry(Mutex<RegistryState>);

#[derive(Default)]
struct RegistryState {
    watches: HashMap<WatchKey, Weak<SharedWatch>>,
    /// The size at which the entries of ended watches are dropped.
    purge_at: usize,
}

impl RegistryState {
    fn find(&self, key: &WatchKey) -> Option<Arc<SharedWatch>> {
        self.watches.get(key)?.upgrade().filter(|watch| !watch.has_ended())
    }

    fn insert(&mut self, key: WatchKey, watch: &Arc<SharedWatch>) {
        if self.watches.len() >= self.purge_at {
            self.watches.retain(|_, watch| watch.strong_count() > 0);
            self.purge_at = 2 * self.watches.len();
        }
        self.watches.insert(key, Arc::downgrade(watch));
    }
}

enum Task {
    /// A controller can be built where there is no tokio runtime yet.
    Unstarted(BoxFuture<'static, ()>),
    Running(AbortOnDropHandle<()>),
}

struct SharedWatch {
    task: Mutex<Option<Task>>,
    /// The `Api` of each handle.
    holders: watch::Sender<Slab<Api<()>>>,
    view: AnyView,
}

impl SharedWatch {
    /// A task ends only by a panic, or when its tokio runtime shuts down.
    fn has_ended(&self) -> bool {
        matches!(&*self.task.lock(), Some(Task::Running(task)) if task.is_finished())
    }
}

type AnyView = Arc<dyn Any + Send + Sync>;
type Sink = Box<dyn FnMut(WatchStep<()>) + Send>;

/// A share in a watch. It dereferences to the `V` through which the watch's results are read.
pub(crate) struct WatchHandle<V> {
    // Fields drop in order, so the last holder of the view is the watch, which ends its task first.
    view: Arc<V>,
    share: Share,
}

impl<V: Send + Sync + 'static> WatchHandle<V> {
    /// Joins the watch for this request. If there is none, `create` makes its view and the sink for its steps from
    /// its list control, and the watch waits for [`start`](Self::start).
    pub(crate) fn join<K, S>(
        api: Api<K>,
        config: &Config,
        packed: bool,
        presence: Presence,
        create: impl FnOnce(&Arc<ListControl>) -> (V, S),
    ) -> Self
    where
        K: DeserializeOwned + 'static,
        S: FnMut(WatchStep<K>) + Send + 'static,
    {
        let decoder = api.kept_decoder();
        let create = move |control: &Arc<ListControl>| -> (AnyView, Sink) {
            let (view, mut sink) = create(control);
            (Arc::new(view), Box::new(move |step| sink(step.typed(&decoder))))
        };
        let types = TypeId::of::<(K, V)>();
        let share = Share::new(api.untyped(), types, config, packed, presence, Box::new(create));
        let view =
            Arc::clone(&share.watch.view).downcast().expect("the key of a watch names the type of its view");
        Self { view, share }
    }
}

impl<V> WatchHandle<V> {
    /// Starts the watch, unless it runs already.
    pub(crate) fn start(&self, runtime: &Handle) {
        self.share.start(runtime);
    }
}

impl<V> Deref for WatchHandle<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.view
    }
}

struct Share {
    watch: Arc<SharedWatch>,
    slot: usize,
}

type Create<'a> = Box<dyn FnOnce(&Arc<ListControl>) -> (AnyView, Sink) + 'a>;

impl Share {
    fn new(
        api: Api<()>,
        types: TypeId,
        config: &Config,
        packed: bool,
        presence: Presence,
        create: Create<'_>,
    ) -> Self {
        let key = WatchKey {
            types,
            url: api.resource_url().to_owned(),
            labels: config.label_selector.clone().filter(|selector| !selector.is_empty()),
            fields: config.field_selector.clone().filter(|selector| !selector.is_empty()),
            managed_fields: config.managed_fields != Some(false) && api.keeps_managed_fields(),
            packed,
            presence,
            may_be_stale: config.list_semantic == ListSemantic::Any,
        };
        let registry = api.client().shared_state::<Registry>();
        let mut registry = registry.0.lock();
        let fresh_key = WatchKey { may_be_stale: false, ..key.clone() };
        let watch = registry.find(&fresh_key).or_else(|| registry.find(&key)).unwrap_or_else(|| {
            let control = Arc::new(ListControl::new(presence));
            let (view, sink) = create(&control);
            let (holders, changes) = watch::channel(Slab::with_capacity(1));
            let config = Config { managed_fields: Some(key.managed_fields), ..config.clone() };
            let task = Task::Unstarted(run(changes, config, control, sink).boxed());
            let watch = Arc::new(SharedWatch { task: Mutex::new(Some(task)), holders, view });
            registry.insert(key, &watch);
            watch
        });
        let mut slot = 0;
        watch.holders.send_modify(|holders| slot = holders.insert(api));
        Self { watch, slot }
    }

    fn start(&self, runtime: &Handle) {
        let mut task = self.watch.task.lock();
        *task = match task.take() {
            Some(Task::Unstarted(work)) => Some(Task::Running(AbortOnDropHandle::new(runtime.spawn(work)))),
            running => running,
        };
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.watch.holders.send_modify(|holders| drop(holders.remove(self.slot)));
    }
}

/// Feeds `sink`, and starts over with another holder's client whenever the one in use no longer serves.
async fn run(
    mut holders: watch::Receiver<Slab<Api<()>>>,
    mut config: Config,
    control: Arc<ListControl>,
    mut sink: Sink,
) {
    loop {
        let Some(api) = best_of(&holders.borrow_and_update()).cloned() else {
            // The last handle is being dropped, unless a new one joins first.
            match holders.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        };
        let client = api.client().clone();
        let mut steps = list_watch::untyped_steps(api, config.clone(), Arc::clone(&control));
        // Only the very first list may be stale, or the sink could go back in time.
        config.list_semantic = ListSemantic::MostRecent;
        let present_holders = holders.clone();
        let feed = async {
            while let Some(step) = steps.next().await {
                let failed = matches!(step, WatchStep::Failed(_));
                if failed && !serves(&client, &present_holders.borrow()) {
                    return;
                }
                sink(step);
            }
        };
        let superseded = holders.wait_for(|holders| !serves(&client, holders)).map(drop);
        tokio::select! {
            biased;
            () = superseded => {}
            () = feed => {}
        }
        if holders.has_changed().is_err() {
            return;
        }
    }
}

/// How well a client suits a shared watch: first whether it works, and then how large an object it accepts.
fn rank(client: &Client) -> (bool, usize) {
    (client.unrevocable().is_some(), client.limits().max_frame_bytes)
}

fn best_of(holders: &Slab<Api<()>>) -> Option<&Api<()>> {
    holders.iter().map(|(_, api)| api).max_by_key(|api| rank(api.client()))
}

/// Whether a watch may stay on `client`: no holder has a better one, and some holder entitles it to the connection.
fn serves(client: &Client, holders: &Slab<Api<()>>) -> bool {
    let is_permanent = |client: &Client| client.unrevocable().is_some_and(|inner| inner.is_clone_of(client));
    let mut clients = holders.iter().map(|(_, api)| api.client());
    clients.clone().all(|other| rank(other) <= rank(client))
        && clients.any(|other| other.is_clone_of(client) || is_permanent(other))
}
