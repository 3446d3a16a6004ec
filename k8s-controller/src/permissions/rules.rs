//! Packs permissions into few RBAC rules that grant nothing more.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::{Need, Permission};

/// The rules for each namespace, and under `None` those for the whole cluster.
pub(crate) struct Rules(pub(crate) BTreeMap<Option<String>, Vec<PolicyRule>>);

impl Rules {
    pub(crate) fn granting(needs: &[Need]) -> Self {
        let mut rules = Self::of(&needs.iter().flat_map(Need::permissions).collect());
        // A rule that names no resource is one for URLs. If it is malformed, the server says so.
        for need in
            needs.iter().filter(|need| need.rule.non_resource_urls.is_some() || need.permissions().is_empty())
        {
            rules.0.entry(need.namespace.clone()).or_default().push(need.rule.clone());
        }
        rules
    }

    pub(super) fn of(permissions: &BTreeSet<Permission>) -> Self {
        let mut verbs_of_resource: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for Permission { namespace, group, resource, name, verb } in without_implied(permissions) {
            verbs_of_resource.entry((namespace, group, name, resource)).or_default().push(verb.clone());
        }
        let mut resources_with_verbs: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for ((namespace, group, name, resource), verbs) in verbs_of_resource {
            resources_with_verbs.entry((namespace, group, name, verbs)).or_default().push(resource.clone());
        }
        let mut rules: BTreeMap<_, Vec<PolicyRule>> = BTreeMap::new();
        for ((namespace, group, name, verbs), resources) in resources_with_verbs {
            rules.entry(namespace.clone()).or_default().push(PolicyRule {
                api_groups: Some(vec![group.clone()]),
                resources: Some(resources),
                resource_names: name.clone().map(|name| vec![name]),
                verbs,
                non_resource_urls: None,
            });
        }
        Self(rules)
    }
}

/// Leaves out what another permission grants too, because it holds for the whole cluster or for all objects.
pub(super) fn without_implied(permissions: &BTreeSet<Permission>) -> impl Iterator<Item = &Permission> {
    permissions.iter().filter(|&narrow| {
        let wider = [
            Permission { namespace: None, ..narrow.clone() },
            Permission { name: None, ..narrow.clone() },
            Permission { namespace: None, name: None, ..narrow.clone() },
        ];
        !wider.iter().any(|wide| wide != narrow && permissions.contains(wide))
    })
}
