//! The database operator, as real processes without webhooks, under no more rights than it uses.

use std::{collections::BTreeSet, fs, time::Duration};

use futures::{StreamExt, stream};
use http::Method;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use kube_testkit::{
    ControlPlane, Fault, FaultProxy, LoggedRequest, Match, User, allow, eventually, eventually_within,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::replica::{Replica, expire_lease, install_crd};

pub(crate) const OPERATOR: &str = env!("CARGO_BIN_EXE_database-operator");

/// A namespace, and a proxy through which the operator reaches it.
pub(crate) struct Site {
    client: Client,
    pub(crate) namespace: String,
    pub(crate) user: User,
    proxy: FaultProxy,
    kubeconfig: NamedTempFile,
    pub(crate) databases: Api<DynamicObject>,
}

impl Site {
    pub(crate) async fn on(server: &ControlPlane) -> Self {
        Self::with_rights_on_leases(server, &["get", "create", "update"]).await
    }

    pub(crate) async fn with_rights_on_leases(server: &ControlPlane, verbs: &[&str]) -> Self {
        install_crd(OPERATOR, server).await;
        let (client, namespace) = (server.client().await.unwrap(), server.namespace().await.unwrap());
        let manage = ["get", "list", "watch", "create", "patch", "delete"];
        let rules = [
            allow("db.example.com", &["databases"], &["get", "list", "watch", "patch"]),
            allow("db.example.com", &["databases/status"], &["patch"]),
            allow("", &["services", "secrets", "configmaps"], &manage),
            allow("apps", &["statefulsets"], &manage),
            allow("batch", &["jobs"], &manage),
            allow("coordination.k8s.io", &["leases"], verbs),
            allow("events.k8s.io", &["events"], &["create", "patch"]),
        ];
        let user = server.user_in(&namespace, rules).await.unwrap();
        let (proxy, kubeconfig) = (FaultProxy::start(server).await.unwrap(), NamedTempFile::new().unwrap());
        fs::write(&kubeconfig, proxy.kubeconfig_for(&user)).unwrap();
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("db.example.com", "v1", "Database"));
        let databases = Api::namespaced_with(client.clone(), &namespace, &kind);
        Self { client, namespace, user, proxy, kubeconfig, databases }
    }

    pub(crate) async fn replica(&self) -> Replica {
        Replica::start(OPERATOR, &self.namespace, self.kubeconfig.path()).await
    }

    pub(crate) fn api<K: Resource<DynamicType = ()> + 'static>(&self) -> Api<K> {
        Api::in_scope(self.client.clone(), Some(&self.namespace), &())
    }

    /// What the operator has made of a kind.
    pub(crate) async fn children<K: Resource<DynamicType = ()> + DeserializeOwned + 'static>(
        &self,
    ) -> Vec<K> {
        self.api().list(&ListParams::default().labels("kube-runtime/managed-by")).await.unwrap().items
    }

    pub(crate) async fn put_database(&self, name: &str, spec: Value) {
        let database = json!({ "apiVersion": "db.example.com/v1", "kind": "Database", "metadata": { "name": name }, "spec": spec });
        self.databases.apply("test", &serde_json::from_value(database).unwrap()).await.unwrap();
    }

    pub(crate) async fn put_config(&self, text: &str) {
        let config = json!({ "metadata": { "name": "tuning" }, "data": { "text": text } });
        self.api::<ConfigMap>().apply("test", &serde_json::from_value(config).unwrap()).await.unwrap();
    }

    pub(crate) async fn reports(&self, name: &str, expected: &str) {
        eventually(expected, || async {
            let found = readiness(&self.databases.get(name).await.unwrap()).unwrap_or_default();
            if found.starts_with(expected) { Ok(()) } else { Err(found) }
        })
        .await;
    }

    /// Waits until the replicas' ConfigMaps are exactly these, with this text.
    async fn configures(&self, names: &[&str], text: &str) {
        eventually(&format!("{names:?} to hold {text}"), || async {
            let maps = self.children::<ConfigMap>().await;
            let holds_text = |map: &ConfigMap| map.data.as_ref().is_some_and(|data| data["text"] == text);
            maps.iter().map(ResourceExt::name_any).eq(names.iter().copied()) && maps.iter().all(holds_text)
        })
        .await;
    }

    /// The operator's requests, apart from its watches and its lease.
    fn requests(&self) -> Vec<LoggedRequest> {
        let mut requests = self.proxy.requests();
        requests.retain(|request| !request.is_watch() && !request.uri.path().contains("/leases"));
        requests
    }

    /// Reconciles a Database by changing an annotation, and waits for that pass.
    async fn pass_over(&self, name: &str, replica: &Replica) {
        let passes =
            || replica.log().lines().filter(|line| line.contains(r#"reason=object changed"#)).count();
        let earlier = passes();
        let touch =
            Patch::Merge(json!({ "metadata": { "annotations": { "touched": earlier.to_string() } } }));
        self.databases.patch(name, &PatchParams::default(), &touch).await.unwrap();
        eventually("a pass", || async { passes() > earlier }).await;
    }
}

/// The condition `Ready` as `status reason: message`, if it speaks of the current generation.
pub(crate) fn readiness(database: &DynamicObject) -> Option<String> {
    let (status, generation) = (&database.data["status"], json!(database.metadata.generation));
    let ready = &status["conditions"][0];
    let [holds, reason, message] =
        ["status", "reason", "message"].map(|key| ready[key].as_str().unwrap_or_default());
    let is_current = ready["observedGeneration"] == generation && status["observedGeneration"] == generation;
    (ready["type"] == "Ready" && is_current).then(|| format!("{holds} {reason}: {message}"))
}

pub(crate) fn spec(replicas: u32, backup: &str) -> Value {
    json!({ "image": "postgres:17", "replicas": replicas, "config": "tuning", "backup": backup })
}

#[tokio::test]
async fn a_database_costs_one_write_for_each_object_and_none_at_rest() {
    // A controller manager would write the children's status, which the operator then reads.
    let site = Site::on(&ControlPlane::shared_local().await.unwrap()).await;
    site.put_config("fast").await;
    let replica = site.replica().await;
    // A new leader lists its caches again, and only then starts a pass.
    site.put_database("first", json!({ "image": "postgres:17", "replicas": 0 })).await;
    site.reports("first", "True").await;
    site.proxy.clear_requests();
    site.put_database("shop", spec(2, "monday")).await;
    site.reports("shop", "False ReplicasNotReady: 0 of 2").await;
    for _ in 0..2 {
        site.pass_over("shop", &replica).await;
    }

    let describe = |request: &LoggedRequest| {
        format!("{} {}", request.method, request.uri.path().split_once(&site.namespace).unwrap().1)
    };
    let expected = [
        "GET /configmaps/tuning",
        "POST /secrets",
        "PATCH /configmaps/shop-0",
        "PATCH /configmaps/shop-1",
        "PATCH /services/shop",
        "PATCH /statefulsets/shop",
        "POST /jobs",
        // The record of the two keys.
        "PATCH /databases/shop",
        "PATCH /databases/shop/status",
    ];
    assert_eq!(site.requests().iter().map(describe).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_database_follows_its_spec_and_its_config_and_takes_its_children_with_it() {
    let server = ControlPlane::start().await.unwrap();
    let site = Site::on(&server).await;
    let (replica, collector) = tokio::join!(site.replica(), server.start_garbage_collector());
    collector.unwrap();
    site.put_database("shop", spec(3, "monday")).await;
    site.reports("shop", "False ConfigMissing").await;
    let explained = format!("/debug/objects/Database/{}/shop", site.namespace);
    replica.shows(&explained, &format!("create secrets {}/shop-password", site.namespace)).await;
    let password = site.api::<Secret>().get("shop-password").await.unwrap();
    for text in ["fast", "safe"] {
        site.put_config(text).await;
        site.configures(&["shop-0", "shop-1", "shop-2"], text).await;
    }

    for token in ["Tuesday, after $(lunch)", "monday"] {
        site.put_database("shop", spec(1, token)).await;
        site.reports("shop", "False ReplicasNotReady: 0 of 1").await;
        assert_eq!(site.children::<Job>().await.len(), 2);
    }
    site.configures(&["shop-0"], "safe").await;

    let sets = site.api::<StatefulSet>();
    let generation = sets.get("shop").await.unwrap().metadata.generation;
    let status = json!({ "status": { "observedGeneration": generation, "replicas": 1, "readyReplicas": 1 } });
    sets.patch_status("shop", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    site.reports("shop", "True ReplicasReady").await;

    sets.patch("shop", &PatchParams::default(), &Patch::Merge(json!({ "spec": { "replicas": 7 } })))
        .await
        .unwrap();
    site.api::<Service>().delete("shop", &Default::default()).await.unwrap();
    eventually("the repairs", || async {
        sets.get("shop").await.unwrap().spec.unwrap().replicas == Some(1)
            && site.children::<Service>().await.len() == 1
    })
    .await;
    assert_eq!(site.children::<Secret>().await, [password]);

    let taken = serde_json::from_value(json!({ "metadata": { "name": "till-password" } })).unwrap();
    site.api::<Secret>().create(&Default::default(), &taken).await.unwrap();
    site.put_database("till", spec(1, "monday")).await;
    site.reports("till", "False Failed: Secret till-password").await;

    site.databases.delete("shop", &Default::default()).await.unwrap();
    eventually("garbage collection", || async {
        let left = [
            site.children::<StatefulSet>().await.len(),
            site.children::<Service>().await.len(),
            site.children::<Secret>().await.len(),
            site.children::<ConfigMap>().await.len(),
            site.children::<Job>().await.len(),
        ];
        if left == [0; 5] { Ok(()) } else { Err(format!("{left:?}")) }
    })
    .await;
    assert!(!replica.log().contains("forbidden"));
}

#[tokio::test]
async fn two_hundred_databases_get_one_job_and_one_password_each_under_lag_lost_responses_and_a_failover() {
    const COUNT: usize = 200;
    // A controller manager would start 400 pods, and its writes would cause the conflicts that this rules out.
    let site = Site::on(&ControlPlane::shared_local().await.unwrap()).await;
    site.put_config("fast").await;
    let mut leader = site.replica().await;
    leader.shows("/metrics", r#"leader_election_master_status{name="database-operator"} 1"#).await;
    let standby = site.replica().await;

    site.proxy.inject(Match::any().watches(), Fault::delay_events(Duration::from_millis(500)));
    let dice = std::sync::Mutex::new(fastrand::Rng::with_seed(1));
    let some_writes = Match::any().when(move |request| {
        let is_write = [Method::POST, Method::PATCH].contains(&request.method);
        is_write && !request.uri.path().contains("/events") && dice.lock().unwrap().u8(..20) == 0
    });
    let losses = site.proxy.inject(some_writes, Fault::reset_response());
    let create = async |number| site.put_database(&format!("db{number}"), spec(1, "monday")).await;
    let fail_over = async {
        let jobs = site.api::<Job>();
        let made = || async { jobs.list_metadata(&ListParams::default()).await.unwrap().items.len() };
        eventually("some Jobs", || async { made().await >= COUNT / 4 }).await;
        leader.process.kill().await.unwrap();
        assert!(made().await < COUNT, "the leader had finished before it was killed");
        let passwords = site.children::<Secret>().await;
        expire_lease(site.api(), "database-operator").await;
        passwords
    };
    let ((), early_passwords) =
        tokio::join!(stream::iter(0..COUNT).for_each_concurrent(4, &create), fail_over);

    eventually_within(Duration::from_secs(180), "all Databases to converge", || async {
        let databases = site.databases.list(&ListParams::default()).await.unwrap();
        let is_done =
            |database: &&DynamicObject| readiness(database).is_some_and(|it| it.contains("ReplicasNotReady"));
        let done = databases.iter().filter(is_done).count();
        if done == COUNT { Ok(()) } else { Err(done.to_string()) }
    })
    .await;

    let (jobs, passwords) = (site.children::<Job>().await, site.children::<Secret>().await);
    let owners: BTreeSet<_> = jobs.iter().map(|job| &job.owner_references()[0].uid).collect();
    assert_eq!((jobs.len(), owners.len(), passwords.len()), (COUNT, COUNT, COUNT));
    assert!(early_passwords.iter().all(|early| passwords.contains(early)), "a password was replaced");

    // Each create met no object of its name, and each other write the version that it named.
    let requests = site.requests();
    let conflicts: Vec<_> =
        requests.iter().filter(|it| it.status == Some(http::StatusCode::CONFLICT)).collect();
    assert!(conflicts.is_empty(), "{conflicts:?}");
    assert!(losses.hits() >= 20);
    standby
        .shows("/metrics", r#"database_operator_write_waits_given_up_total{controller="Database"} 0"#)
        .await;
}
