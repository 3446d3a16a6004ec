//! Applies the children in each pass, creates the password and the Job if they are missing, deletes spare ConfigMaps,
//! and writes a status that differs.

use std::{
    fmt::Debug,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube_bench::job::OPERATOR_NAMESPACE;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    children,
    client::{
        Api, Client, Error, Resource, ResourceExt, Result,
        api::{ListParams, Patch, PatchParams},
    },
    database::Database,
    runtime::{
        controller::Action,
        reflector::{ObjectRef, Store},
    },
};

/// The label of a child that holds its Database's name.
pub const OWNER: &str = "db.example.com/owner";

pub struct Context {
    pub client: Client,
    pub caches: Option<Caches>,
}

pub struct Caches {
    pub secrets: Store<Secret>,
    pub maps: Store<ConfigMap>,
}

pub trait Child:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + 'static
{
}

impl<K> Child for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + 'static
{
}

pub fn api<K: Child>(client: &Client) -> Api<K> {
    Api::namespaced(client.clone(), OPERATOR_NAMESPACE)
}

pub async fn reconcile(database: Arc<Database>, context: Arc<Context>) -> Result<Action> {
    let (client, caches, spec) = (&context.client, context.caches.as_ref(), &database.spec);
    if let Some(Caches { secrets, maps }) = caches {
        let _ = (secrets.wait_until_ready().await, maps.wait_until_ready().await);
    }
    let config = match &spec.config {
        Some(name) => get(client, caches.map(|caches| &caches.maps), name).await?,
        None => Some(Arc::default()),
    };
    let Some(config) = config else { return Ok(Action::await_change()) };

    create_once(
        client,
        caches.map(|caches| &caches.secrets),
        owned(children::password(&database), &database),
    )
    .await?;
    let mut wanted = Vec::new();
    for replica in 0..spec.replicas {
        wanted.push(
            apply(client, children::replica_config(&database, replica, &config), &database).await?.name_any(),
        );
    }
    apply(client, children::service(&database), &database).await?;
    let set = apply(client, children::stateful_set(&database), &database).await?;
    if let Some(token) = &spec.backup {
        let (mut job, mut hasher) = (children::backup(&database, token), DefaultHasher::new());
        token.hash(&mut hasher);
        job.metadata.name =
            job.metadata.generate_name.take().map(|prefix| format!("{prefix}{:x}", hasher.finish()));
        create_once(client, None, owned(job, &database)).await?;
    }

    let maps = api::<ConfigMap>(client);
    let present = maps
        .list_metadata(&ListParams::default().labels(&format!("{OWNER}={}", database.name_any())))
        .await?;
    for spare in present.iter().map(ResourceExt::name_any).filter(|name| !wanted.contains(name)) {
        maps.delete(&spare, &Default::default()).await?;
    }

    let running = set.status.and_then(|status| status.ready_replicas).unwrap_or(0);
    write_status(client, &database, running).await?;
    Ok(Action::await_change())
}

fn owned<K: Child>(mut child: K, database: &Database) -> K {
    child.owner_references_mut().extend(database.controller_owner_ref(&()));
    child.labels_mut().insert(OWNER.to_owned(), database.name_any());
    child
}

async fn get<K: Child>(client: &Client, cache: Option<&Store<K>>, name: &str) -> Result<Option<Arc<K>>> {
    match cache {
        Some(cache) => Ok(cache.get(&ObjectRef::new(name).within(OPERATOR_NAMESPACE))),
        None => Ok(api(client).get_opt(name).await?.map(Arc::new)),
    }
}

async fn apply<K: Child>(client: &Client, child: K, database: &Database) -> Result<K> {
    let (name, params) = (child.name_any(), PatchParams::apply("database-operator").force());
    api(client).patch(&name, &params, &Patch::Apply(owned(child, database))).await
}

async fn create_once<K: Child>(client: &Client, cache: Option<&Store<K>>, child: K) -> Result<()> {
    if get(client, cache, &child.name_any()).await?.is_some() {
        return Ok(());
    }
    match api(client).create(&Default::default(), &child).await {
        Err(Error::Api(status)) if status.code == 409 => Ok(()),
        created => created.map(drop),
    }
}

async fn write_status(client: &Client, database: &Database, running: i32) -> Result<()> {
    let (status, reason) = if running < database.spec.replicas {
        ("False", "ReplicasNotReady")
    } else {
        ("True", "ReplicasReady")
    };
    let former = database.status.conditions.first();
    let same_status = former.filter(|former| former.status == status);
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: format!("{running} of {} replicas are ready", database.spec.replicas),
        observed_generation: database.metadata.generation,
        last_transition_time: same_status
            .map_or(Time(Timestamp::now()), |it| it.last_transition_time.clone()),
    };
    if former != Some(&ready) {
        let status = json!({ "observedGeneration": database.metadata.generation, "conditions": [ready] });
        let databases = Api::<Database>::namespaced(client.clone(), OPERATOR_NAMESPACE);
        let patch = Patch::Merge(json!({ "status": status }));
        databases.patch_status(&database.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
