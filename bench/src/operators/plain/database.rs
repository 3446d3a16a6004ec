//! `Database`, with the traits by which kube-rs takes it for a resource.

use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource,
    apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta},
};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Database {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Spec {
    pub image: String,
    pub replicas: i32,
    pub config: Option<String>,
    pub backup: Option<String>,
    pub engine: Option<String>,
}

impl Spec {
    pub fn replicas(&self) -> i32 {
        self.replicas
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Status {
    pub conditions: Vec<Condition>,
}

impl Resource for Database {
    const API_VERSION: &'static str = "db.example.com/v1";
    const GROUP: &'static str = "db.example.com";
    const KIND: &'static str = "Database";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "databases";
    type Scope = NamespaceResourceScope;
}

impl Metadata for Database {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
