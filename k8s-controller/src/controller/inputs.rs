//! The kinds that a controller follows besides its own. Each method is that of the runtime's controller.

use kube_client::{Api, Resource, core::PartialObjectMeta};
use kube_runtime::{Clusters, Informer, Predicate, reflector::ObjectRef, watcher};
use serde::de::DeserializeOwned;

use super::Controller;
use crate::context::Context;

/// # Children, reads and other triggers
impl<C, K> Controller<C>
where
    C: Context<Resource = K>,
    K: Resource<DynamicType: Clone> + Send + Sync + 'static,
{
    /// Declares a kind of [children](kube_runtime::pass::Children), in the clusters and namespaces that the controller
    /// watches.
    pub fn manages<Child>(self) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.manages::<Child>())
    }

    /// Declares a kind of children [whose CRD may be missing](kube_runtime::Controller::manages_if_served).
    pub fn manages_if_served<Child>(self) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.manages_if_served::<Child>())
    }

    /// Declares a kind of children whose updates [count only if they pass a predicate](kube_runtime::Controller::manages_when).
    pub fn manages_when<Child>(
        self,
        predicate: impl Predicate<PartialObjectMeta<Child>> + Send + Sync + 'static,
    ) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.manages_when::<Child>(predicate))
    }

    /// Lets passes have [children of any kind](kube_runtime::Controller::manages_any).
    pub fn manages_any(self) -> Self {
        self.with_controller(|runtime| runtime.manages_any())
    }

    /// Lets passes have children of any kind [in other clusters](kube_runtime::Controller::manages_any_in).
    pub fn manages_any_in(self, clusters: &Clusters) -> Self {
        self.with_controller(|runtime| runtime.manages_any_in(clusters))
    }

    /// Declares a kind of children in [the clusters and namespaces of an informer](kube_runtime::Controller::manages_informer).
    pub fn manages_informer<Child>(self, children: &Informer<Child>) -> Self
    where
        Child: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.manages_informer(children))
    }

    /// Sets the [name under which children are applied](kube_runtime::Controller::with_field_manager). A controller of
    /// one of Kubernetes' own kinds needs one to manage children.
    pub fn with_field_manager(self, name: impl Into<String>) -> Self {
        self.with_controller(|runtime| runtime.with_field_manager(name))
    }

    /// Declares a kind that passes may [read](kube_runtime::pass::Pass::read), in the clusters and namespaces that the
    /// controller watches.
    pub fn reads<Other>(self) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.reads::<Other>())
    }

    /// Declares a kind to read [whose CRD may be missing](kube_runtime::Controller::reads_if_served).
    pub fn reads_if_served<Other>(self) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.reads_if_served::<Other>())
    }

    /// Declares a kind to read whose updates [count only if they pass a predicate](kube_runtime::Controller::reads_when).
    pub fn reads_when<Other>(
        self,
        predicate: impl Predicate<PartialObjectMeta<Other>> + Send + Sync + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.reads_when::<Other>(predicate))
    }

    /// Lets passes [read any kind](kube_runtime::Controller::reads_any).
    pub fn reads_any(self) -> Self {
        self.with_controller(|runtime| runtime.reads_any())
    }

    /// Lets passes read any kind [in other clusters](kube_runtime::Controller::reads_any_in).
    pub fn reads_any_in(self, clusters: &Clusters) -> Self {
        self.with_controller(|runtime| runtime.reads_any_in(clusters))
    }

    /// Declares a kind that passes may read in [the clusters and namespaces of an informer](kube_runtime::Controller::reads_informer).
    pub fn reads_informer<Other>(self, others: &Informer<Other>) -> Self
    where
        Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        self.with_controller(|runtime| runtime.reads_informer(others))
    }

    /// Reconciles the [owners](kube_runtime::Controller::owns) of objects that the program writes by itself.
    pub fn owns<Child>(self, api: Api<Child>, config: watcher::Config) -> Self
    where
        Child: Resource<DynamicType = ()> + 'static,
    {
        self.with_controller(|runtime| runtime.owns(api, config))
    }

    /// Reconciles the objects that [`mapper` names](kube_runtime::Controller::watches) when one of another kind changes.
    pub fn watches<Other, I>(
        self,
        api: Api<Other>,
        config: watcher::Config,
        mapper: impl Fn(Other) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Clone + DeserializeOwned + Send + Sync + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.with_controller(|runtime| runtime.watches(api, config, mapper))
    }

    /// Configures the runtime's controller: streams as inputs, packing, shutdown.
    pub fn with_controller<F>(mut self, configure: F) -> Self
    where
        F: FnOnce(kube_runtime::Controller<K>) -> kube_runtime::Controller<K>,
    {
        self.runtime = configure(self.runtime);
        self
    }
}
