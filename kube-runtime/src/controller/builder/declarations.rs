//! The kinds that a controller's passes may write as children, or read.

use std::sync::Arc;

use kube_client::{
    Resource,
    core::{ApiResource, PartialObjectMeta},
};

use super::{
    Primary,
    access::{Access, Accesses, Usage},
};
use crate::{
    cache::{
        Detail, Stored,
        informer::{Change, Coverage, Informer},
    },
    clusters::Clusters,
    controller::Controller,
    object::parse_version,
    reconcile::pass::{Declared, FieldManager, Kinds, MANAGED_BY, Mark, Readers, Remembered},
    watch::watcher,
};

/// Adds an input once the controller's client and field manager are final.
type Deferred<K> = Box<dyn FnOnce(Controller<K>) -> Controller<K> + Send>;

pub(crate) struct Declarations<K: Resource> {
    pub(crate) accesses: Accesses,
    chosen_manager: Option<String>,
    deferred: Vec<Deferred<K>>,
    managed: Kinds,
    read: Kinds,
    readers: Arc<Readers>,
    remembered: Arc<Remembered>,
    pub(super) has_own_finalizer: bool,
}

impl<K: Resource> Default for Declarations<K> {
    fn default() -> Self {
        Self {
            accesses: Accesses::default(),
            chosen_manager: None,
            deferred: Vec::new(),
            managed: Kinds::default(),
            read: Kinds::default(),
            readers: Arc::default(),
            remembered: Arc::default(),
            has_own_finalizer: false,
        }
    }
}

/// # Children and tracked reads
///
/// These declare the kinds that a [`Pass`](crate::pass::Pass) may use. Only metadata is watched, which needs the rights
/// to `list` and `watch`. A controller that runs from a stream needs [`with_client`](Self::with_client).
///
/// A reconciler under [`run`](Self::run) gets no `Pass`. There, use `owns` and `watches`.
impl<K: Resource<DynamicType: Clone> + Send + Sync + 'static> Controller<K> {
    /// Declares a kind of [children](crate::pass::Children), in the clusters and namespaces that the controller
    /// watches. The watch selects only this controller's children, by a label.
    ///
    /// If the controller's own kind is one of Kubernetes', it also needs [`with_field_manager`](Self::with_field_manager).
    #[must_use]
    pub fn manages<Child>(mut self) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declarations.accesses.add_beside_primary::<Child>(Usage::Managed);
        self.at_start(|controller| {
            // Without a field manager, each use of children fails and says why.
            let Ok(manager) = controller.field_manager() else { return controller };
            let config = watcher::Config::default().labels(&format!("{MANAGED_BY}={}", manager.as_str()));
            let children = controller.metadata_beside_primary::<Child>(config);
            controller.manages_informer(&children)
        })
    }

    /// Declares a kind of children in the clusters and namespaces of an informer, which is best one of
    /// `PartialObjectMeta`. Its selectors must match the children, which all have the label `kube-runtime/managed-by`.
    #[must_use]
    pub fn manages_informer<Child>(mut self, children: &Informer<Child>) -> Self
    where
        Child: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        self.declarations.managed.add(children);
        let forget_outdated = self.forgetting_outdated(children);
        let (owners, dyntype) = (self.owners_of_change(), self.dyntype.clone());
        self.with_secondary(children, Usage::Managed, Detail::Owners, move |change| {
            forget_outdated(change);
            let mut owners = owners(change);
            // A restored or orphaned child has only its mark.
            if owners.is_empty() {
                let marks = change.states().filter_map(|child| Mark::of(child.meta()));
                owners.extend(marks.filter_map(|mark| mark.owner.into_ref(dyntype.clone())));
            }
            owners
        })
    }

    /// Declares a kind that passes may [read](crate::pass::Pass::read), in the clusters and namespaces that the
    /// controller watches. Reading whole objects needs the right to `get`.
    #[must_use]
    pub fn reads<Other>(mut self) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declarations.accesses.add_beside_primary::<Other>(Usage::Read);
        self.at_start(|controller| {
            let others = controller.metadata_beside_primary::<Other>(watcher::Config::default());
            controller.reads_informer(&others)
        })
    }

    /// Declares a kind that passes may read in the clusters and namespaces of an informer, which is best one of
    /// `PartialObjectMeta`. An object that its selectors hide reads as missing.
    #[must_use]
    pub fn reads_informer<Other>(mut self, others: &Informer<Other>) -> Self
    where
        Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        self.declarations.read.add(others);
        let forget_outdated = self.forgetting_outdated(others);
        let readers = Arc::clone(&self.declarations.readers);
        let (kind, dyntype) = (ApiResource::erase::<Other>(others.dyntype()), self.dyntype.clone());
        // A pass may have read any state, by a selector that matches no other.
        self.with_secondary(others, Usage::Read, Detail::EveryState, move |change| {
            forget_outdated(change);
            readers.of(change, &kind, &dyntype)
        })
    }

    /// Sets the name under which children are applied and labelled. It must be a valid label value.
    ///
    /// By default it is the controller's kind and group in lower case, such as `database.db.example.com`. A controller of
    /// one of Kubernetes' own kinds has to choose one. So does a second controller of the same kind, and one whose
    /// default exceeds 63 characters. To the controller, children that were made under another name are foreign, and so is the finalizer for them.
    #[must_use]
    pub fn with_field_manager(mut self, name: impl Into<String>) -> Self {
        self.declarations.chosen_manager = Some(name.into());
        self
    }

    /// The kinds that the controller uses, its own first. The permissions that it needs follow from them.
    pub fn accesses(&self) -> Vec<Access> {
        let coverage = self.primary_coverage();
        let known = matches!(self.primary, Primary::Informer { .. }).then(|| coverage.clone());
        let own = Access::new::<K>(Usage::Reconciled, &self.dyntype, known);
        [own].into_iter().chain(self.declarations.accesses.all(&coverage)).collect()
    }

    fn at_start(mut self, add_input: impl FnOnce(Self) -> Self + Send + 'static) -> Self {
        self.declarations.deferred.push(Box::new(add_input));
        self
    }

    /// Adds the inputs that have waited for the start, and takes out what the passes share.
    pub(crate) fn declared(mut self) -> (Self, Declared) {
        for add_input in std::mem::take(&mut self.declarations.deferred) {
            self = add_input(self);
        }
        let manager = self.field_manager();
        let Declarations { managed, read, readers, remembered, has_own_finalizer, .. } =
            std::mem::take(&mut self.declarations);
        let declared = Declared {
            owner_kind: ApiResource::erase::<K>(&self.dyntype),
            manager,
            managed,
            read,
            readers,
            remembered,
            children: Default::default(),
            has_own_finalizer,
            sees_own_writes: self.config.waits_for_own_writes,
        };
        (self, declared)
    }

    /// The name under which the controller writes children, if it has a valid one.
    pub fn field_manager_name(&self) -> Option<String> {
        Some(self.field_manager().ok()?.as_str().to_owned())
    }

    fn field_manager(&self) -> Result<FieldManager, String> {
        FieldManager::new(self.declarations.chosen_manager.clone(), &ApiResource::erase::<K>(&self.dyntype))
    }

    fn metadata_beside_primary<Other>(&self, config: watcher::Config) -> Informer<PartialObjectMeta<Other>>
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        Informer::covering(self.primary_coverage(), config)
    }

    fn primary_coverage(&self) -> Coverage {
        match &self.primary {
            Primary::Informer { coverage } => coverage.clone(),
            Primary::Stream { cluster, .. } => Coverage {
                clusters: Clusters::standalone(cluster.clone()),
                namespaces: None,
                selectors: Default::default(),
            },
        }
    }

    /// Frees a remembered object when it goes, and when its version falls back. A server that was restored from a backup
    /// will give the remembered version to another state.
    fn forgetting_outdated<Other>(
        &self,
        others: &Informer<Other>,
    ) -> impl Fn(&Change<Other>) + Send + use<K, Other>
    where
        Other: Resource + Send + Sync + 'static,
    {
        let (remembered, kind) =
            (Arc::clone(&self.declarations.remembered), ApiResource::erase::<Other>(others.dyntype()));
        move |Change { cluster, delta }| {
            let Some(old) = &delta.old else { return };
            let version = |state: &Stored<Other>| state.resource_version().and_then(parse_version);
            if delta.new.as_ref().is_none_or(|new| version(new) <= version(old)) {
                remembered.forget(cluster, &kind, old.key(), old.uid());
            }
        }
    }
}
