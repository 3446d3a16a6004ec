//! One run's part of the clusters, and the check's own requests to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::try_join_all;
use http::{Method, header::CONTENT_TYPE};
use kube_client::{Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    objects::{Object, Objects, group_in, text},
    request::{Call, Resource},
};
use crate::{
    ControlPlane, Error, Result,
    admin::{Admin, unique_name},
};

/// A controller manager adds this to each namespace, at a time of its own.
const ROOT_CA: &str = "kube-root-ca.crt";
const NAMESPACE_PREFIX: &str = "check";
const TOUCHED: &str = "kube-testkit/touched";

/// One cluster of a check. All runs share it.
pub(super) struct Server {
    pub(super) config: Config,
    pub(super) admin: Admin,
    /// Whether each resource that was asked about is namespaced.
    pub(super) scopes: Mutex<BTreeMap<Resource, bool>>,
    /// Cancelled once a run has written to a second namespace. From then on lists and watches are filtered, and not narrowed.
    pub(super) spans_namespaces: CancellationToken,
}

impl Server {
    pub(super) async fn of(cluster: &ControlPlane, spans_namespaces: CancellationToken) -> Result<Self> {
        Ok(Self {
            config: cluster.config().await?,
            admin: Admin(cluster.client().await?),
            scopes: Mutex::default(),
            spans_namespaces,
        })
    }
}

/// A namespace in each cluster, and the namespaces and cluster-scoped objects whose names hold that namespace's.
pub(super) struct Sandbox {
    pub(super) servers: Arc<[Server]>,
    pub(super) namespace: String,
    /// The collections that the run has written to, by their resources and namespaces.
    collections: Mutex<BTreeMap<(Resource, Option<String>), Collection>>,
    /// The cluster and path of each Lease that the operator has written.
    leases: Mutex<BTreeSet<(usize, String)>>,
}

#[derive(Clone)]
struct Collection {
    path: String,
    has_foreign_status: bool,
}

/// Whether a cluster-scoped object's name holds the namespace of a run other than that of `namespace`.
pub(super) fn is_of_another_run(name: &str, namespace: &str) -> bool {
    let is_a_namespace = |(start, _)| {
        let suffix = name.get(start + NAMESPACE_PREFIX.len() + 1..start + namespace.len());
        suffix.is_some_and(|suffix| suffix.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    !name.contains(namespace) && name.match_indices(NAMESPACE_PREFIX).any(is_a_namespace)
}

impl Sandbox {
    pub(super) async fn create(servers: Arc<[Server]>) -> Result<Self> {
        let namespace = unique_name(NAMESPACE_PREFIX);
        try_join_all(servers.iter().map(|server| server.admin.apply_namespace(&namespace))).await?;
        Ok(Self { servers, namespace, collections: Mutex::default(), leases: Mutex::default() })
    }

    pub(super) fn client(&self, cluster: usize) -> Client {
        self.servers[cluster].admin.0.clone()
    }

    /// Notes the collection of a write. Returns whether the write stays within the sandbox.
    pub(super) fn note_write(&self, call: &Call) -> bool {
        let place = call.target.namespace.as_ref().or(call.target.name.as_ref());
        if !place.is_some_and(|place| place.contains(&self.namespace)) {
            return false;
        }
        if call.namespace().is_some_and(|namespace| namespace != self.namespace) {
            self.servers[call.resource.cluster].spans_namespaces.cancel();
        }
        let group = &call.resource.group;
        let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
        let new = || Collection { path: call.collection_path(), has_foreign_status: is_built_in };
        let mut collections = self.collections.lock();
        let collection =
            collections.entry((call.resource.clone(), call.target.namespace.clone())).or_insert_with(new);
        collection.has_foreign_status &= call.target.subresource.as_deref() != Some("status");
        true
    }

    pub(super) fn note_lease(&self, call: &Call) {
        if call.namespace().is_some_and(|namespace| namespace.contains(&self.namespace)) {
            self.leases.lock().extend(call.object_path().map(|path| (call.resource.cluster, path)));
        }
    }

    /// Spares a restarted operator the wait for its former self's Leases to expire.
    pub(super) async fn remove_leases(&self) -> Result<()> {
        let leases = std::mem::take(&mut *self.leases.lock());
        for (cluster, path) in leases {
            self.edit(cluster, Method::DELETE, path, json!({})).await?;
        }
        Ok(())
    }

    /// Gives an object a new resourceVersion, as another writer would, and leaves its content as it was.
    pub(super) async fn touch(&self, cluster: usize, path: &str) -> Result<()> {
        for value in [json!("true"), Value::Null] {
            let patch = json!({ "metadata": { "annotations": { TOUCHED: value } } });
            self.servers[cluster].admin.merge(path, &patch).await?;
        }
        Ok(())
    }

    /// A delete, an update or a merge patch. An object that is gone or has changed is no error.
    pub(super) async fn edit(&self, cluster: usize, method: Method, path: String, body: Value) -> Result<()> {
        let action = format!("{method} {path}");
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let request = request.body(body.to_string().into_bytes()).map_err(Error::request(&action))?;
        match self.client(cluster).request_text(request).await {
            Err(kube_client::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
            result => result.map(drop).map_err(Error::request(action)),
        }
    }

    pub(super) async fn objects(&self) -> Result<Objects> {
        let mut objects = Objects::new(self.servers.len());
        for cluster in 0..self.servers.len() {
            // Any list gives the present version. A collection is noted before its first write, so those that are
            // known after this list are all that have objects at that version.
            let now = self
                .list(cluster, format!("/api/v1/namespaces/{}/limitranges?limit=1", self.namespace))
                .await?;
            let version = text(&now["metadata"]["resourceVersion"]);
            let collections: Vec<_> = self
                .collections
                .lock()
                .iter()
                .filter(|((resource, _), _)| resource.cluster == cluster)
                .map(|(_, it)| it.clone())
                .collect();
            let lists = collections.iter().map(|Collection { path, .. }| {
                self.list(cluster, format!("{path}?resourceVersion={version}&resourceVersionMatch=Exact"))
            });
            for (collection, list) in collections.iter().zip(try_join_all(lists.collect::<Vec<_>>()).await?) {
                self.add_list(&mut objects, cluster, collection, list);
            }
        }
        Ok(objects)
    }

    /// Gives null for a resource that is not served or cannot be listed, to which an operator may well try to write.
    async fn list(&self, cluster: usize, path: String) -> Result<Value> {
        let action = format!("GET {path}");
        let request = http::Request::get(path).body(Vec::new()).map_err(Error::request(&action))?;
        match self.client(cluster).request(request).await {
            Err(kube_client::Error::Api(status)) if [404, 405].contains(&status.code) => Ok(Value::Null),
            result => result.map_err(Error::request(action)),
        }
    }

    fn add_list(&self, objects: &mut Objects, cluster: usize, collection: &Collection, mut list: Value) {
        let Some(Value::Array(items)) = list.get_mut("items").map(Value::take) else { return };
        let kind = text(&list["kind"]).strip_suffix("List").unwrap_or_default();
        objects.kinds.insert((cluster, group_in(&list).to_owned(), kind.to_owned()));
        for mut json in items.into_iter().filter(Value::is_object) {
            // The items of a built-in kind's list do not name their type.
            json["apiVersion"] = list["apiVersion"].clone();
            json["kind"] = kind.into();
            let is_namespaced = json["metadata"]["namespace"].is_string();
            let Collection { path, has_foreign_status } = collection.clone();
            let object = Object { cluster, collection: path, json, has_foreign_status };
            if object.name() != ROOT_CA && (is_namespaced || object.name().contains(&self.namespace)) {
                objects.items.push(object);
            }
        }
    }
}
