//! The ServiceAccount, and a role with its binding for each place where it needs rights.

use kube_client::core::DynamicObject;
use serde_json::json;

use super::{Error, erase, qualified_name, workload::labels};
use crate::permissions::{Need, Rules};

const GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn objects(home: &str, account: &str, needs: &[Need]) -> Result<Vec<DynamicObject>, Error> {
    let labels = labels(account);
    let mut objects = vec![json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": { "name": account, "namespace": home, "labels": labels },
    })];
    for (namespace, rules) in Rules::granting(needs).0 {
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let is_home = namespace.as_deref() == Some(home);
        let name = if is_home { account.to_owned() } else { qualified_name(home, account) };
        let metadata = json!({ "name": name, "namespace": namespace, "labels": labels });
        let api_version = format!("{GROUP}/v1");
        objects
            .push(json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules }));
        objects.push(json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": { "apiGroup": GROUP, "kind": kind, "name": name },
            "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": home }],
        }));
    }
    objects.iter().map(erase).collect()
}
