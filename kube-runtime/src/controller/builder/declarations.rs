//! The kinds that a controller's passes may write as children, or read.

use std::sync::Arc;

use kube_client::{
    Resource,
    core::{ApiResource, PartialObjectMeta, PartialObjectMetaExt},
};

use super::{
    Primary,
    access::{Access, Accesses, Usage},
    mappers::Mappers,
};
use crate::{
    cache::{
        Detail,
        informer::{Coverage, Informer},
    },
    clusters::Clusters,
    controller::{Controller, source::SecondaryInformer},
    reconcile::pass::{Declared, FieldManager, Kinds, OnDemand, Readers, Remembered, Role},
    watch::{predicates::Predicate, presence::Presence, watcher},
};

/// A pass may have read any state, by a selector that matches no other.
const DETAIL_OF_READS: Detail = Detail::EveryState;

type AnyPredicate = Box<dyn Fn(&PartialObjectMeta) -> Option<u64> + Send + Sync>;

fn untyped<K>(predicate: impl Predicate<PartialObjectMeta<K>> + Send + Sync + 'static) -> AnyPredicate {
    Box::new(move |object| predicate.hash_property(&object.metadata.clone().into_response_partial()))
}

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
    pub fn manages<Child>(self) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declare(Access::beside_primary::<Child>(Usage::Managed), Presence::Required, None)
    }

    /// [`manages`](Self::manages) for a kind whose CRD may be missing, come or go. The controller does not wait for it.
    /// A pass asks [`is_served`](crate::pass::Pass::is_served), and all objects are reconciled when that answer changes.
    #[must_use]
    pub fn manages_if_served<Child>(self) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declare(Access::beside_primary::<Child>(Usage::Managed), Presence::Optional, None)
    }

    /// [`manages`](Self::manages), where an update of a child reconciles its owner only if it passes one of the
    /// [`predicates`](crate::predicates). With `predicates::generation`, a child's reports of its status do not.
    #[must_use]
    pub fn manages_when<Child>(
        self,
        predicate: impl Predicate<PartialObjectMeta<Child>> + Send + Sync + 'static,
    ) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declare(
            Access::beside_primary::<Child>(Usage::Managed),
            Presence::Required,
            Some(untyped(predicate)),
        )
    }

    /// Lets passes have children of any kind, typed or as `DynamicObject`s, in the controller's clusters.
    ///
    /// A kind is watched from when a pass first names it until no owner has such a child. A controller of some namespaces
    /// watches each namespace that holds a child on its own. The owner records its kinds, so that a later process prunes
    /// them without having named them. Generated RBAC grants nothing on these kinds.
    #[must_use]
    pub fn manages_any(mut self) -> Self {
        self.declarations.accesses.has_any_children = true;
        self.at_start(|mut controller| {
            let coverage = controller.primary_coverage();
            controller.declarations.managed.add_any(coverage);
            controller
        })
    }

    /// [`manages_any`](Self::manages_any) in other clusters.
    #[must_use]
    pub fn manages_any_in(mut self, clusters: &Clusters) -> Self {
        self.declarations.accesses.has_any_children = true;
        self.declarations.managed.add_any(Coverage::all_of(clusters.clone()));
        self
    }

    /// Declares a kind of children in the clusters and namespaces of an informer, which is best one of
    /// `PartialObjectMeta`. Its selectors must match the children, which all have the label `kube-runtime/managed-by`.
    #[must_use]
    pub fn manages_informer<Child>(mut self, children: &Informer<Child>) -> Self
    where
        Child: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        self.declarations.managed.add(children);
        let to_owners = self.mappers().to_owners(children);
        self.with_secondary(children, Usage::Managed, Detail::Owners, to_owners)
    }

    /// Declares a kind that passes may [read](crate::pass::Pass::read), in the clusters and namespaces that the
    /// controller watches. Reading whole objects needs the right to `get`.
    #[must_use]
    pub fn reads<Other>(self) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declare(Access::beside_primary::<Other>(Usage::Read), Presence::Required, None)
    }

    /// [`reads`](Self::reads) for a kind whose CRD may be missing, come or go. Without it, the kind has no objects.
    #[must_use]
    pub fn reads_if_served<Other>(self) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declare(Access::beside_primary::<Other>(Usage::Read), Presence::Optional, None)
    }

    /// [`reads`](Self::reads), where an update reconciles the readers only if it passes one of the
    /// [`predicates`](crate::predicates). A read gives the latest state all the same.
    #[must_use]
    pub fn reads_when<Other>(
        self,
        predicate: impl Predicate<PartialObjectMeta<Other>> + Send + Sync + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.declare(
            Access::beside_primary::<Other>(Usage::Read),
            Presence::Required,
            Some(untyped(predicate)),
        )
    }

    /// Lets passes read any kind, typed or [by its name](crate::pass::Pass::of_kind), in the controller's clusters. A kind
    /// is watched for as long as some object's last pass has read it. Generated RBAC grants nothing on these kinds.
    #[must_use]
    pub fn reads_any(self) -> Self {
        self.at_start(|mut controller| {
            let coverage = controller.primary_coverage();
            controller.declarations.read.add_any(coverage);
            controller
        })
    }

    /// [`reads_any`](Self::reads_any) in other clusters.
    #[must_use]
    pub fn reads_any_in(mut self, clusters: &Clusters) -> Self {
        self.declarations.read.add_any(Coverage::all_of(clusters.clone()));
        self
    }

    /// Declares a kind that passes may read in the clusters and namespaces of an informer, which is best one of
    /// `PartialObjectMeta`. An object that its selectors hide reads as missing.
    #[must_use]
    pub fn reads_informer<Other>(mut self, others: &Informer<Other>) -> Self
    where
        Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        self.declarations.read.add(others);
        let to_readers = self.mappers().to_readers(others);
        self.with_secondary(others, Usage::Read, DETAIL_OF_READS, to_readers)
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
    #[doc(hidden)]
    pub fn accesses(&self) -> Vec<Access> {
        let coverage = self.primary_coverage();
        let known = matches!(self.primary, Primary::Informer { .. }).then(|| coverage.clone());
        let own = Access::new::<K>(Usage::Reconciled, &self.dyntype, known);
        [own].into_iter().chain(self.declarations.accesses.all(&coverage)).collect()
    }

    /// Whether any kind of children is declared.
    #[doc(hidden)]
    pub fn manages_children(&self) -> bool {
        self.declarations.accesses.has_any_children
            || self.accesses().iter().any(|access| access.usage == Usage::Managed)
    }

    /// Has a kind watched wherever the controller's own kind is, once that is known.
    fn declare(mut self, access: Access, presence: Presence, predicate: Option<AnyPredicate>) -> Self {
        self.declarations.accesses.add_beside_primary(access.clone());
        self.at_start(move |controller| {
            let config = match (access.usage, controller.field_manager()) {
                (Usage::Managed, Ok(manager)) => manager.selecting_children(),
                // Without a field manager, each use of children fails and says why.
                (Usage::Managed, Err(_)) => return controller,
                _ => watcher::Config::default(),
            };
            let Access { usage, kind, is_cluster_scoped, .. } = access;
            let mut informer =
                Informer::covering(controller.primary_coverage(), kind, is_cluster_scoped, config, presence);
            if let Some(predicate) = predicate {
                informer = informer.when_changed(predicate);
            }
            match usage {
                Usage::Managed => controller.manages_informer(&informer),
                _ => controller.reads_informer(&informer),
            }
        })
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
        let takes_any = self.declarations.managed.takes_any() || self.declarations.read.takes_any();
        let on_demand = takes_any.then(|| Arc::new(self.on_demand()));
        let manager = self.field_manager();
        let Declarations { managed, read, readers, remembered, has_own_finalizer, .. } =
            std::mem::take(&mut self.declarations);
        let declared = Declared {
            owner_kind: ApiResource::erase::<K>(&self.dyntype),
            manager,
            managed: Arc::new(managed),
            read: Arc::new(read),
            on_demand,
            readers,
            remembered,
            children: Default::default(),
            has_own_finalizer,
            sees_own_writes: self.config.waits_for_own_writes,
        };
        (self, declared)
    }

    /// The name under which the controller writes children, if it has a valid one.
    #[doc(hidden)]
    pub fn field_manager_name(&self) -> Option<String> {
        Some(self.field_manager().ok()?.as_str().to_owned())
    }

    fn field_manager(&self) -> Result<FieldManager, String> {
        FieldManager::new(self.declarations.chosen_manager.clone(), &ApiResource::erase::<K>(&self.dyntype))
    }

    fn on_demand(&mut self) -> OnDemand {
        let (inputs, monitor, mappers) = (self.inputs.sender(), self.monitor(), self.mappers());
        OnDemand::new(Box::new(move |role, informer, released| {
            monitor.add_source(informer.downgrade());
            match role {
                Role::Managed => {
                    let input = SecondaryInformer::new(informer, Detail::Owners, mappers.to_owners(informer));
                    inputs.add(input, released);
                }
                Role::Read => {
                    let input =
                        SecondaryInformer::new(informer, DETAIL_OF_READS, mappers.to_readers(informer));
                    inputs.add(input, released);
                }
            }
        }))
    }

    fn mappers(&self) -> Mappers<K> {
        let Declarations { readers, remembered, .. } = &self.declarations;
        Mappers {
            dyntype: self.dyntype.clone(),
            readers: Arc::clone(readers),
            remembered: Arc::clone(remembered),
        }
    }

    fn primary_coverage(&self) -> Coverage {
        match &self.primary {
            Primary::Informer { coverage } => coverage.clone(),
            Primary::Stream { cluster, .. } => Coverage::all_of(Clusters::standalone(cluster.clone())),
        }
    }
}
