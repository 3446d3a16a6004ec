//! The objects that a Database stands for. The library adds their namespace and owner.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::{StatefulSet, StatefulSetSpec},
        batch::v1::{Job, JobSpec},
        core::v1::{
            ConfigMap, Container, EnvVar, EnvVarSource, PodSpec, PodTemplateSpec, Secret, SecretKeySelector,
            Service, ServicePort, ServiceSpec,
        },
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use rand::distr::{Alphanumeric, SampleString};

use super::database::Database;

const PORT: i32 = 5432;
const PASSWORD_KEY: &str = "password";
const PASSWORD_LETTERS: usize = 32;

pub(crate) fn stateful_set(database: &Database) -> StatefulSet {
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta { labels: Some(pod_labels(database)), ..Default::default() }),
        spec: Some(PodSpec { containers: vec![container(database, "database")], ..Default::default() }),
    };
    let spec = StatefulSetSpec {
        replicas: Some(database.spec.replicas()),
        service_name: Some(name(database).to_owned()),
        selector: LabelSelector { match_labels: Some(pod_labels(database)), ..Default::default() },
        template,
        ..Default::default()
    };
    StatefulSet { metadata: named(name(database)), spec: Some(spec), status: None }
}

/// It is headless, and so gives each replica a DNS name.
pub(crate) fn service(database: &Database) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: Some(pod_labels(database)),
        ports: Some(vec![ServicePort { name: Some("database".into()), port: PORT, ..Default::default() }]),
        ..Default::default()
    };
    Service { metadata: named(name(database)), spec: Some(spec), status: None }
}

/// Each call gives another password.
pub(crate) fn password(database: &Database) -> Secret {
    let password = Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LETTERS);
    let data = BTreeMap::from([(PASSWORD_KEY.to_owned(), ByteString(password.into_bytes()))]);
    Secret { metadata: named(&password_name(database)), data: Some(data), ..Default::default() }
}

pub(crate) fn replica_config(database: &Database, replica: i32, source: &ConfigMap) -> ConfigMap {
    ConfigMap {
        metadata: named(&format!("{}-{replica}", name(database))),
        data: source.data.clone(),
        binary_data: source.binary_data.clone(),
        immutable: None,
    }
}

/// It has no name, as a token may be any text.
pub(crate) fn backup(database: &Database, token: &str) -> Job {
    let mut container = container(database, "backup");
    container.env.get_or_insert_default().push(text_variable("BACKUP", token));
    let pod =
        PodSpec { containers: vec![container], restart_policy: Some("Never".into()), ..Default::default() };
    Job {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-backup-", name(database))),
            ..Default::default()
        },
        spec: Some(JobSpec {
            template: PodTemplateSpec { metadata: None, spec: Some(pod) },
            ..Default::default()
        }),
        status: None,
    }
}

fn container(database: &Database, name: &str) -> Container {
    let secret =
        SecretKeySelector { name: password_name(database), key: PASSWORD_KEY.into(), optional: None };
    let value_from = Some(EnvVarSource { secret_key_ref: Some(secret), ..Default::default() });
    let password = EnvVar { name: "PASSWORD".into(), value: None, value_from };
    let engine = database.spec.engine.as_deref().map(|engine| text_variable("ENGINE", engine));
    Container {
        name: name.into(),
        image: Some(database.spec.image.clone()),
        env: Some([password].into_iter().chain(engine).collect()),
        ..Default::default()
    }
}

/// Kubernetes would expand `$(PASSWORD)` in the text.
fn text_variable(name: &str, text: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(text.replace('$', "$$")), value_from: None }
}

fn pod_labels(database: &Database) -> BTreeMap<String, String> {
    BTreeMap::from([("db.example.com/database".to_owned(), name(database).to_owned())])
}

fn password_name(database: &Database) -> String {
    format!("{}-password", name(database))
}

fn name(database: &Database) -> &str {
    database.metadata.name.as_deref().unwrap_or_default()
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..Default::default() }
}
