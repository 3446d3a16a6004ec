//! The watches of kinds that no declaration names. Each begins when a pass needs it, and ends with its last holder.
//!
//! A pass holds what it uses. Between passes an object holds the kinds of its last reads, and those that its
//! [record](super::children) lists for children. A kind is in that record from before its first child is written until a
//! prune finds none left. So a new process, too, knows where to look.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use kube_client::core::{ApiResource, DynamicObject, PartialObjectMeta};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Pass, PassState,
    kinds::{Declaration, Kind, Kinds},
    readers::Reader,
    watch::Watch,
};
use crate::{
    cache::informer::{Coverage, Informer},
    clusters::Cluster,
    object::ObjectKey,
    watch::watcher,
};

pub(crate) type DynamicInformer = Informer<PartialObjectMeta<DynamicObject>>;

/// Has the controller follow an informer from now on, until the receiver completes.
pub(crate) type Follow = Box<dyn Fn(Role, &DynamicInformer, oneshot::Receiver<()>) + Send + Sync>;

/// What passes do with a kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Managed,
    Read,
}

/// What one watch is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    pub(super) role: Role,
    pub(super) cluster: String,
    pub(super) resource: ApiResource,
    /// `None` for all namespaces, and for a cluster-scoped kind.
    pub(super) namespace: Option<String>,
}

/// A controller's watches on demand.
pub(crate) struct OnDemand {
    follow: Follow,
    watches: Mutex<HashMap<Demand, Weak<Declaration>>>,
    held: Mutex<HashMap<Reader, Vec<Arc<Declaration>>>>,
}

/// The kinds of one pass: the declared ones, and those that it holds.
pub(super) struct KindsOfPass {
    managed: Arc<Kinds>,
    read: Arc<Kinds>,
    /// The IDs of the watches on demand whose kinds the program has named in this pass.
    used: Vec<usize>,
}

impl OnDemand {
    pub(crate) fn new(follow: Follow) -> Self {
        Self { follow, watches: Mutex::default(), held: Mutex::default() }
    }

    /// One of the controller's objects does not exist.
    pub(crate) fn release(&self, cluster: &str, key: ObjectKey<'_>) {
        self.held.lock().remove(&Reader::new(cluster, key));
    }

    /// Releases what the objects hold that this replica no longer runs. `keep` gets each one's cluster and name.
    pub(crate) fn retain(&self, keep: impl Fn(&str, ObjectKey<'_>) -> bool) {
        self.held.lock().retain(|holder, _| keep(holder.cluster(), holder.key()));
    }

    fn join(&self, demand: Demand, coverage: &Coverage, config: watcher::Config) -> Arc<Declaration> {
        let mut watches = self.watches.lock();
        if let Some(running) = watches.get(&demand).and_then(Weak::upgrade) {
            return running;
        }
        let mut clusters = coverage.clusters.clone();
        if !clusters.is_one_client() {
            clusters = clusters.filter_names([&demand.cluster]);
        }
        let informer = Informer::exactly(clusters, demand.namespace.clone(), demand.resource.clone(), config);
        let (holding, released) = oneshot::channel();
        (self.follow)(demand.role, &informer, released);

        let declaration = Arc::new(Declaration::on_demand(&informer, demand.clone(), holding));
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(demand, Arc::downgrade(&declaration));
        declaration
    }
}

impl KindsOfPass {
    fn of_role(&mut self, role: Role) -> &mut Arc<Kinds> {
        match role {
            Role::Managed => &mut self.managed,
            Role::Read => &mut self.read,
        }
    }
}

impl Pass {
    /// Before the reconciler runs, takes up the watches of the kinds that the object may have children of.
    pub(crate) fn resume_watches(&self) {
        let Some(state) = self.state.as_deref() else { return };
        if state.declared.on_demand.is_none() {
            return;
        }
        // Someone may have removed the record. The upkeep writes it anew from what these watches show.
        for declaration in state.held_by_object(Role::Managed) {
            state.hold(Role::Managed, declaration);
        }
        for demand in state.recorded_demands() {
            let managed = state.managed();
            if !managed.covers(&demand)
                && let Some(coverage) = managed.any_in_named(&demand.cluster)
            {
                state.start_watch(demand, coverage);
            }
        }
    }
}

impl PassState {
    pub(super) fn managed(&self) -> Arc<Kinds> {
        self.kinds(Role::Managed)
    }

    pub(super) fn read_kinds(&self) -> Arc<Kinds> {
        self.kinds(Role::Read)
    }

    /// What the object's last pass has handed on.
    pub(super) fn held_by_object(&self, role: Role) -> Vec<Arc<Declaration>> {
        let Some(on_demand) = &self.declared.on_demand else { return Vec::new() };
        let held = on_demand.held.lock();
        held.get(&self.reader()).into_iter().flatten().filter(|held| held.has_role(role)).cloned().collect()
    }

    fn kinds(&self, role: Role) -> Arc<Kinds> {
        match (&self.declared.on_demand, role) {
            (Some(_), _) => self.with_kinds(|kinds| Arc::clone(kinds.of_role(role))),
            (None, Role::Managed) => Arc::clone(&self.declared.managed),
            (None, Role::Read) => Arc::clone(&self.declared.read),
        }
    }

    fn with_kinds<T>(&self, access: impl FnOnce(&mut KindsOfPass) -> T) -> T {
        access(self.kinds_of_pass().lock().get_or_insert_with(|| KindsOfPass {
            managed: Arc::clone(&self.declared.managed),
            read: Arc::clone(&self.declared.read),
            used: Vec::new(),
        }))
    }

    /// The watches of a kind that the program names in a cluster. If none of them covers `namespace`, and the controller
    /// takes any kind, one is started. Without a namespace, any watch of the kind will do.
    pub(super) fn watches_for(
        &self,
        role: Role,
        kind: &Kind,
        cluster: &Cluster,
        namespace: Option<&str>,
    ) -> Vec<Watch> {
        let kinds = self.kinds(role);
        let mut watches = kinds.watches_of(&kind.resource, cluster, namespace);
        if self.declared.on_demand.is_none() {
            return watches;
        }
        let covers = |watch: &Watch| namespace.is_none() || watch.scope.covers_namespace(namespace);
        if !watches.iter().any(covers)
            && let Some((coverage, cluster)) = kinds.any_in(cluster)
        {
            // A controller of some namespaces may have no permission for more than one namespace at a time.
            let is_by_namespace = coverage.namespaces.is_some() || cluster.namespace().is_some();
            let only = namespace.filter(|_| kind.is_namespaced && is_by_namespace).map(str::to_owned);
            let (name, resource) = (cluster.name().to_owned(), kind.resource.clone());
            self.start_watch(Demand { role, cluster: name, resource, namespace: only }, coverage);
            watches = self.kinds(role).watches_of(&kind.resource, &cluster, namespace);
        }
        self.with_kinds(|kinds| {
            for watch in watches.iter().filter(|watch| watch.is_on_demand && covers(watch)) {
                if !kinds.used.contains(&watch.id()) {
                    kinds.used.push(watch.id());
                }
            }
        });
        watches
    }

    /// Whether the program has named the kind of a watch on demand in this pass.
    pub(super) fn has_used(&self, watch: &Watch) -> bool {
        self.with_kinds(|kinds| kinds.used.contains(&watch.id()))
    }

    fn start_watch(&self, demand: Demand, coverage: &Coverage) {
        let Some(on_demand) = &self.declared.on_demand else { return };
        let config = match (demand.role, &self.declared.manager) {
            (Role::Read, _) => watcher::Config::default(),
            (Role::Managed, Ok(manager)) => manager.selecting_children(),
            // Each use of children fails, and says why.
            (Role::Managed, Err(_)) => return,
        };
        self.hold(demand.role, on_demand.join(demand, coverage, config));
    }

    fn hold(&self, role: Role, declaration: Arc<Declaration>) {
        self.with_kinds(|kinds| Arc::make_mut(kinds.of_role(role)).insert(declaration));
    }

    /// The pass has ended, and hands to its object the watches that are still needed.
    pub(crate) fn keep_watches(&self, has_succeeded: bool) {
        let Some(on_demand) = &self.declared.on_demand else { return };
        let (recorded, managed, read) = (self.recorded_demands(), self.managed(), self.read_kinds());
        let mut needed: Vec<_> = read.on_demand().map(|(_, held)| Arc::clone(held)).collect();
        for (demand, held) in managed.on_demand() {
            if recorded.contains(demand) || held.watches(None).any(|watch| self.has_used(&watch)) {
                needed.push(Arc::clone(held));
            }
        }

        let mut held = on_demand.held.lock();
        let former = held.remove(&self.reader()).unwrap_or_default();
        // A pass that failed may have stopped before its reads.
        for earlier in former.into_iter().filter(|held| !has_succeeded && held.has_role(Role::Read)) {
            if !needed.iter().any(|held| Arc::ptr_eq(held, &earlier)) {
                needed.push(earlier);
            }
        }
        if !needed.is_empty() {
            held.insert(self.reader(), needed);
        }
    }
}
