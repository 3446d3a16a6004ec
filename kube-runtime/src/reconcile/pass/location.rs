//! Where one object is, or is to be.

use std::any::{Any, type_name};

use futures::future::BoxFuture;
use kube_client::{
    Api, Resource,
    core::{ApiResource, DynamicObject, ObjectMeta, StaticKind},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Error, Remembered,
    kinds::Kind,
    remembered::{Slot, Wanted},
    watch::Watch,
};
use crate::{
    clusters::Cluster,
    object::{ObjectKey, ObjectRef},
    watch::moment::Moment,
};

#[derive(Clone)]
pub(super) struct Location {
    pub(super) cluster: Cluster,
    pub(super) resource: ApiResource,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl Location {
    pub(super) fn new(cluster: &Cluster, resource: &ApiResource, (namespace, name): ObjectKey<'_>) -> Self {
        Self {
            cluster: cluster.clone(),
            resource: resource.clone(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        }
    }

    /// An object of a watch, in the watch's version of the API.
    pub(super) fn watched_by(watch: &Watch, key: ObjectKey<'_>) -> Self {
        Self::new(&watch.cluster, &watch.resource, key)
    }

    pub(super) fn key(&self) -> ObjectKey<'_> {
        (self.namespace.as_deref(), &self.name)
    }

    pub(super) fn slot(&self) -> Slot {
        Slot::of(&self.cluster, &self.resource, self.key())
    }

    /// A declared kind is read and written through the client that watches it.
    pub(super) fn api(&self) -> Api<DynamicObject> {
        self.api_with_managed_fields().without_managed_fields()
    }

    pub(super) fn api_with_managed_fields(&self) -> Api<DynamicObject> {
        Api::in_scope(self.cluster.client(), self.namespace.as_deref(), &self.resource)
    }

    pub(super) fn to_ref(&self) -> Box<ObjectRef<DynamicObject>> {
        let mut object = ObjectRef::new_with(&self.name, self.resource.clone());
        object.namespace.clone_from(&self.namespace);
        Box::new(object.in_cluster(self.cluster.name()))
    }

    /// For `map_err`.
    pub(super) fn cannot(&self, verb: &'static str) -> impl FnOnce(kube_client::Error) -> Error {
        move |error| Error::Request { verb, object: self.to_ref(), error: Box::new(error) }
    }

    pub(super) fn problem(&self, problem: impl ToString) -> Error {
        Error::Object { object: self.to_ref(), problem: problem.to_string() }
    }

    /// Asks the server for the object.
    pub(super) async fn get(&self) -> Result<Option<DynamicObject>, Error> {
        self.api().get_opt(&self.name).await.map_err(self.cannot("get"))
    }

    /// Asks the server for the object's metadata.
    pub(super) async fn get_metadata(&self) -> Result<Option<ObjectMeta>, Error> {
        let object = self.api().get_metadata_opt(&self.name).await.map_err(self.cannot("get"))?;
        Ok(object.map(|object| object.metadata))
    }

    /// Asks the server for the object's metadata, with its `managedFields`.
    pub(super) async fn get_managed_fields(&self) -> Result<Option<ObjectMeta>, Error> {
        let object = self.api_with_managed_fields().get_metadata_opt(&self.name).await;
        Ok(object.map_err(self.cannot("get"))?.map(|object| object.metadata))
    }

    /// The object in the wanted state if that is remembered, and else in its present state on the server. Passes that
    /// want it at the same time share a request.
    pub(super) fn load<'a>(
        &'a self,
        wanted: Wanted<'a>,
        remembered: &'a Remembered,
    ) -> BoxFuture<'a, Result<Option<DynamicObject>, Error>> {
        Box::pin(async move {
            let (slot, began) = (self.slot(), Moment::now());
            if let Some(object) = remembered.recall(slot, &self.resource, wanted) {
                return Ok(Some(object));
            }
            let _turn = remembered.turn_to_fetch(slot).await;
            let fetched_meanwhile = remembered
                .recall(slot, &self.resource, wanted)
                .or_else(|| remembered.asked_after(slot, &self.resource, began));
            if fetched_meanwhile.is_some() {
                return Ok(fetched_meanwhile);
            }
            let asked = Moment::now();
            let object = self.get().await?;
            if let Some(object) = &object {
                remembered.put(slot, object, asked);
            }
            Ok(object)
        })
    }

    pub(super) fn parse<K: Resource + DeserializeOwned>(&self, object: DynamicObject) -> Result<K, Error> {
        object.try_parse().map_err(|error| self.problem(error))
    }
}

/// An object of any type as JSON, of the kind `resource`.
pub(super) fn erase<K: Serialize>(object: &K, resource: &ApiResource) -> Result<DynamicObject, Error> {
    Ok(DynamicObject { types: DynamicObject::new("", resource).types, ..through_json(object)? })
}

/// An object as JSON, of the kind that its Rust type names, or else that it names itself.
pub(super) fn into_dynamic<K>(object: K) -> Result<DynamicObject, Error>
where
    K: Resource<DynamicType: StaticKind> + Serialize + 'static,
{
    if let Some(kind) = Kind::of::<K>() {
        return erase(&object, &kind.resource);
    }
    match (Box::new(object) as Box<dyn Any>).downcast::<DynamicObject>() {
        Ok(dynamic) => Ok(*dynamic),
        Err(other) => through_json(&other.downcast_ref::<K>()),
    }
}

fn through_json<K: Serialize>(object: &K) -> Result<DynamicObject, Error> {
    let erased = serde_json::to_value(object).and_then(split_off_metadata);
    erased.map_err(|error| Error::Usage(format!("cannot write a {} as JSON: {error}", type_name::<K>())))
}

/// Unlike deserializing, this does not build the whole tree again.
fn split_off_metadata(object: Value) -> serde_json::Result<DynamicObject> {
    let Value::Object(mut fields) = object else { return serde_json::from_value(object) };
    let metadata: Option<ObjectMeta> = serde_json::from_value(fields.remove("metadata").unwrap_or_default())?;
    Ok(DynamicObject::from_parts(metadata.unwrap_or_default(), fields))
}
