//! Does the part of a controller manager's work on which deletions depend, so that a check needs none and waits for none.

use futures::future::try_join_all;
use http::Method;
use kube_client::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};

use super::{
    objects::{Object, Objects, group_in, is_terminating, text},
    request::object_path,
    sandbox::Sandbox,
};
use crate::Result;

const ORPHAN: &str = "orphan";
/// The finalizers that Kubernetes itself removes. A foreground deletion thereby becomes a background one.
const KUBERNETES_FINALIZERS: [&str; 4] =
    ["foregroundDeletion", ORPHAN, "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];

/// Takes each deletion one step further. Returns whether there was any.
pub(super) async fn collect_garbage(sandbox: &Sandbox, objects: &Objects) -> Result<bool> {
    let requests = objects.items.iter().filter_map(|object| {
        let path = object_path(&object.collection, object.name());
        if let Some(body) = finalized_namespace(object, objects) {
            return Some(sandbox.edit(object.cluster, Method::PUT, format!("{path}/finalize"), body));
        }
        let (method, body) = next_request(object, objects)?;
        Some(sandbox.edit(object.cluster, method, path, body))
    });
    Ok(!try_join_all(requests.collect::<Vec<_>>()).await?.is_empty())
}

/// A namespace that is being deleted and has become empty, without the finalizer that stands for its content.
fn finalized_namespace(object: &Object, all: &Objects) -> Option<Value> {
    let is_due =
        object.is_namespace() && is_terminating(&object.json) && object.json["spec"]["finalizers"].is_array();
    if !is_due || all.items.iter().any(|other| is_in(other, object)) {
        return None;
    }
    let mut finalized = object.json.clone();
    finalized["spec"] = json!({});
    Some(finalized)
}

fn is_in(object: &Object, namespace: &Object) -> bool {
    object.cluster == namespace.cluster && object.metadata("namespace") == namespace.name()
}

fn next_request(object: &Object, all: &Objects) -> Option<(Method, Value)> {
    let version = &object.json["metadata"]["resourceVersion"];
    let keeping_only = |field: &str, keep: &dyn Fn(&Value) -> bool| {
        let kept: Vec<_> = list(object, field).iter().filter(|item| keep(item)).collect();
        let patch = json!({ "metadata": { "resourceVersion": version, field: kept } });
        (kept.len() < list(object, field).len()).then_some((Method::PATCH, patch))
    };
    let owner_of = |reference: &Value| all.items.iter().find(|owner| reference["uid"] == owner.uid());
    if let Some(release) = keeping_only("ownerReferences", &|it| !owner_of(it).is_some_and(is_orphaning)) {
        return Some(release);
    }

    if is_terminating(&object.json) {
        let is_dependent =
            |other: &Object| list(other, "ownerReferences").iter().any(|it| it["uid"] == object.uid());
        if is_orphaning(object) && all.items.iter().any(is_dependent) {
            return None;
        }
        return keeping_only("finalizers", &|finalizer| !KUBERNETES_FINALIZERS.contains(&text(finalizer)));
    }

    // An owner of a kind that was not listed may well exist.
    let is_gone = |reference: &Value| {
        let kind = (object.cluster, group_in(reference).to_owned(), text(&reference["kind"]).to_owned());
        all.kinds.contains(&kind) && owner_of(reference).is_none()
    };
    let owners = list(object, "ownerReferences");
    let same = Preconditions {
        uid: Some(object.uid().to_owned()),
        resource_version: version.as_str().map(str::to_owned),
    };
    let has_lost_its_owners = !owners.is_empty() && owners.iter().all(is_gone);
    let loses_its_namespace =
        all.items.iter().any(|it| it.is_namespace() && is_terminating(&it.json) && is_in(object, it));
    (has_lost_its_owners || loses_its_namespace)
        .then(|| (Method::DELETE, json!(DeleteParams::background().preconditions(same))))
}

fn is_orphaning(owner: &Object) -> bool {
    is_terminating(&owner.json) && list(owner, "finalizers").iter().any(|finalizer| finalizer == ORPHAN)
}

fn list<'a>(object: &'a Object, field: &str) -> &'a [Value] {
    object.json["metadata"][field].as_array().map_or(&[], Vec::as_slice)
}
