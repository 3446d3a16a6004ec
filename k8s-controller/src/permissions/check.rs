//! Asks the server which of the needed permissions are missing.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube_client::{Api, Client, core::error_chain::ErrorChain};

use super::{Need, Permission, Rules, rules::without_implied};

const REVIEWS_AT_ONCE: usize = 4;

/// Logs one error for each client that lacks something. The operator runs on, as the rules may be on their way.
pub(crate) async fn report_missing(needs: Vec<Need>) {
    let mut by_client: Vec<(Client, BTreeSet<Permission>)> = Vec::new();
    for need in needs {
        let Some(client) = &need.client else { continue };
        match by_client.iter_mut().find(|(known, _)| known.same_connection(client)) {
            Some((_, permissions)) => permissions.extend(need.permissions()),
            None => by_client.push((client.clone(), need.permissions().into_iter().collect())),
        }
    }
    for (client, permissions) in by_client {
        match missing(&client, &permissions).await {
            Ok(missing) if missing.is_empty() => {}
            Ok(missing) => {
                tracing::error!("permissions are missing; add these rules:\n{}", describe(&missing))
            }
            Err(error) => tracing::warn!(error = %ErrorChain(&error), "cannot check the permissions"),
        }
    }
}

/// A review of each permission asks every authorizer, where a listing of the rules covers RBAC alone.
async fn missing(
    client: &Client,
    needed: &BTreeSet<Permission>,
) -> kube_client::Result<BTreeSet<Permission>> {
    // The reviews must not use up the rate limit that the controllers are about to need.
    let reviews = Api::<SelfSubjectAccessReview>::all(client.with_own_connections());
    let asked: Vec<Permission> = without_implied(needed).cloned().collect();
    let verdicts = stream::iter(asked).map(|permission| unless_allowed(reviews.clone(), permission));
    let refused: Vec<_> = verdicts.buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
    Ok(refused.into_iter().flatten().collect())
}

async fn unless_allowed(
    reviews: Api<SelfSubjectAccessReview>,
    permission: Permission,
) -> kube_client::Result<Option<Permission>> {
    let Permission { namespace, group, resource, name, verb } = permission.clone();
    let (resource, subresource) = resource.split_once('/').unwrap_or((&resource, ""));
    let attributes = ResourceAttributes {
        namespace,
        group: Some(group),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        name,
        verb: Some(verb),
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let status = reviews.create(&Default::default(), &review).await?.status;
    Ok((!status.is_some_and(|status| status.allowed)).then_some(permission))
}

/// YAML that can be pasted under a role's `rules`.
fn describe(missing: &BTreeSet<Permission>) -> String {
    let mut lines = Vec::new();
    for (namespace, rules) in Rules::of(missing).0 {
        lines.push(match namespace {
            Some(namespace) => format!("# To a Role in the namespace {namespace}"),
            None => "# To a ClusterRole".to_owned(),
        });
        lines.extend(rules.iter().map(|rule| format!("- {}", serde_json::json!(rule))));
    }
    lines.join("\n")
}
