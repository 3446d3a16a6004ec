//! What an operator must be allowed to do. The manifests grant it, and the manager checks it at the start.

mod check;
mod controllers;
mod rules;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube_client::Client;

#[cfg(feature = "webhook")]
pub(crate) use self::controllers::needs_to_watch;
pub(crate) use self::{
    check::report_missing,
    controllers::{ControllerUsage, Finalizer},
    rules::Rules,
};

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permission {
    /// `None` stands for the whole cluster.
    namespace: Option<String>,
    group: String,
    /// A plural, or `plural/subresource`.
    resource: String,
    /// `None` stands for all objects.
    name: Option<String>,
    verb: String,
}

/// A rule that some part of the operator needs.
#[derive(Clone)]
pub(crate) struct Need {
    /// `None` stands for the whole cluster.
    pub(crate) namespace: Option<String>,
    pub(crate) rule: PolicyRule,
    /// The client that will use it. Without one the rule is granted and not checked, as the program may never use it.
    pub(crate) client: Option<Client>,
}

impl Need {
    pub(crate) fn new(
        client: Option<&Client>,
        namespace: Option<&str>,
        (group, resource): (&str, &str),
        verbs: &[&str],
    ) -> Self {
        let rule = PolicyRule {
            api_groups: Some(vec![group.to_owned()]),
            resources: Some(vec![resource.to_owned()]),
            verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
            ..PolicyRule::default()
        };
        Self { namespace: namespace.map(str::to_owned), rule, client: client.cloned() }
    }

    /// Limits the rule to one object. RBAC cannot do that for `create`.
    pub(crate) fn named(mut self, name: &str) -> Self {
        self.rule.resource_names = Some(vec![name.to_owned()]);
        self
    }

    fn permissions(&self) -> Vec<Permission> {
        let PolicyRule { api_groups, resources, resource_names, verbs, .. } = &self.rule;
        let mut names: Vec<_> = resource_names.iter().flatten().cloned().map(Some).collect();
        if names.is_empty() {
            names.push(None);
        }
        let mut all = Vec::new();
        for group in api_groups.iter().flatten() {
            for resource in resources.iter().flatten() {
                for name in &names {
                    all.extend(verbs.iter().map(|verb| Permission {
                        namespace: self.namespace.clone(),
                        group: group.clone(),
                        resource: resource.clone(),
                        name: name.clone(),
                        verb: verb.clone(),
                    }));
                }
            }
        }
        all
    }
}
