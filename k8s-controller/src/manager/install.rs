//! What a manager needs in its cluster.

use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::Client;

use super::{Manager, coordination::Coordination};
use crate::{
    listener::Listen,
    manifests::{Error, Manifests, Workload, erase},
    permissions::Need,
    storage::StorageMigration,
};

/// # Manifests and permissions
///
/// A manager knows the permissions for what its controllers reconcile, watch, manage and read, for their Events, for its
/// lease and for its webhooks' certificates. When it starts, it logs those that are missing.
impl Manager {
    /// Adds a CRD to the [manifests](Self::manifests). A controller of that kind may write its status.
    ///
    /// A CRD that the webhooks convert is there already, and takes the place of this one.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// Adds a rule for the whole cluster, for requests that the manager does not know of.
    pub fn permit(mut self, rule: PolicyRule) -> Self {
        self.extra_rules.push((None, rule));
        self
    }

    /// [`permit`](Self::permit) in one namespace.
    pub fn permit_in(mut self, namespace: impl Into<String>, rule: PolicyRule) -> Self {
        self.extra_rules.push((Some(namespace.into()), rule));
        self
    }

    /// The objects that install this operator in `namespace`, under the manager's name. `args` go to the entrypoint of
    /// `image`, and should make it build the same manager.
    ///
    /// This makes no request, so the manager may be built on an [`offline_client`](crate::manifests::offline_client).
    ///
    /// # Errors
    ///
    /// If a name, the image or an address could not work in a cluster.
    pub fn manifests(
        &self,
        namespace: &str,
        image: &str,
        args: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Manifests, Error> {
        let crds = self.all_crds();
        let mut others = crds.iter().map(erase).collect::<Result<Vec<_>, _>>()?;
        others.extend(self.webhooks.configurations(&crds)?);
        let has_exclusive_work =
            !self.controllers.is_empty() || self.tasks.iter().any(|task| task.needs_lease());
        let workload = Workload {
            namespace,
            name: &self.name,
            image,
            args: args.into_iter().map(Into::into).collect(),
            is_replicated: self.coordination.is_some() || !has_exclusive_work,
            probes: self.listen.as_ref().and_then(Listen::address),
            webhooks: self.webhooks.port(),
        };
        let finalizers =
            self.controllers.iter().flat_map(|controller| controller.usage.finalizers()).collect();
        Manifests::new(&workload, &self.needs(), others, finalizers)
    }

    pub(crate) fn all_crds(&self) -> Vec<CustomResourceDefinition> {
        let mut all = self.webhooks.crds();
        for crd in &self.crds {
            if !all.iter().any(|known| known.metadata.name == crd.metadata.name) {
                all.push(crd.clone());
            }
        }
        all
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        let mut needs = self.coordination.as_ref().map(Coordination::needs).unwrap_or_default();
        let crds = self.all_crds();
        needs.extend(self.webhooks.needs(&crds));
        needs.extend(self.migrations.iter().flat_map(StorageMigration::needs));
        needs.extend(self.controllers.iter().flat_map(|controller| controller.usage.needs(&crds)));

        // The program's own rules are for the cluster that it runs in, which the lease shows best.
        let client: Option<Client> = needs.iter().find_map(|need| need.client.clone());
        let extra = self.extra_rules.iter().cloned();
        needs.extend(extra.map(|(namespace, rule)| Need { namespace, rule, client: client.clone() }));
        needs
    }
}
