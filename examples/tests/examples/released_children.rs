//! Children as releases have written them, which are taken over with nothing deleted, regenerated or restarted.
//!
//! The constants are literal text, in which `UID` stands for the owner's. Add to them, and never edit one.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use k8s_openapi::jiff::Timestamp;
use kube_client::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, PostParams},
};
use kube_runtime::{
    Controller, Informer,
    controller::{Action, Failure, Request},
    watcher,
};
use kube_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::database::{Site, spec};

const MANAGER: &str = "database.db.example.com";

/// Format version 2: the metadata of each child of the Database `shop`.
const MARKS: &str = r#"{"labels":{"kube-runtime/managed-by":"database.db.example.com","kube-runtime/owner-uid":"UID"},
    "ownerReferences":[{"apiVersion":"db.example.com/v1","controller":true,"kind":"Database","name":"shop","uid":"UID"}]}"#;
const PASSWORD: &str = r#"{"metadata":{"name":"shop-password","labels":{"kube-runtime/key":"5e884898da28047151d0e56f8dc62927"}},
    "data":{"password":"c291cA=="}}"#;
const BACKUP: &str = r#"{"metadata":{"name":"shop-backup-0123456789","labels":{"kube-runtime/key":"d618fb157a4b382e92fcd4a830c5fa8a"}},
    "spec":{"template":{"spec":{"containers":[{"name":"backup","image":"postgres:17"}],"restartPolicy":"Never"}}}}"#;
const SERVICE: &str = r#"{"metadata":{"name":"shop"},
    "spec":{"clusterIP":"None","ports":[{"name":"database","port":5432}],"selector":{"db.example.com/database":"shop"}}}"#;
const STATEFUL_SET: &str = r#"{"metadata":{"name":"shop"},"spec":{"replicas":1,"serviceName":"shop",
    "selector":{"matchLabels":{"db.example.com/database":"shop"}},"template":{"metadata":{"labels":{"db.example.com/database":"shop"}},
    "spec":{"containers":[{"name":"database","image":"postgres:17",
    "env":[{"name":"PASSWORD","valueFrom":{"secretKeyRef":{"key":"password","name":"shop-password"}}}]}]}}}}"#;
const CONFIG: &str = r#"{"metadata":{"name":"shop-0"},"data":{"text":"fast"}}"#;
const UNWANTED_CONFIG: &str = r#"{"metadata":{"name":"shop-1"},"data":{"text":"fast"}}"#;

/// Format version 2: an owner of stamped children, and one of those. `HOME` stands for the owner's namespace.
const STAMPING_OWNER: &str = r#"{"metadata":{"name":"owner","finalizers":["children.kube-runtime/keys"],
    "annotations":{"children.kube-runtime/keys":"[\"default\"]"}}}"#;
const STAMPED: &str = r#"{"metadata":{"name":"child","labels":{"kube-runtime/managed-by":"keys","kube-runtime/owner-uid":"UID"},
    "annotations":{"kube-runtime/owner":"{\"cluster\":\"default\",\"group\":\"\",\"kind\":\"ConfigMap\",\"name\":\"owner\",\"namespace\":\"HOME\",\"uid\":\"UID\"}"}},
    "stringData":{"kept":"a","dropped":"b"}}"#;
const BESIDE_STAMPING_OWNER: &str = r#"{"metadata":{"name":"beside","labels":{"kube-runtime/managed-by":"keys","kube-runtime/owner-uid":"UID"}}}"#;

#[derive(Clone, Copy)]
enum Verb {
    Create,
    Apply,
}

async fn write<K: Resource<DynamicType = ()>>(
    api: &Api<K>,
    verb: Verb,
    manager: &str,
    mut object: Value,
) -> DynamicObject {
    let api = Api::<DynamicObject>::namespaced_with(
        api.client().clone(),
        api.namespace().unwrap(),
        &ApiResource::erase::<K>(&()),
    );
    (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
    let object = serde_json::from_value(object).unwrap();
    match verb {
        Verb::Create => api
            .create(&PostParams { field_manager: Some(manager.into()), dry_run: false }, &object)
            .await
            .unwrap(),
        Verb::Apply => api.apply(manager, &object).await.unwrap(),
    }
}

fn renamed(mut object: Value, name: &str) -> Value {
    object["metadata"]["name"] = name.into();
    object
}

#[tokio::test]
async fn a_database_of_the_last_release_is_taken_over_and_copies_of_its_children_are_left_alone() {
    let site = Site::on(&ControlPlane::shared_local().await.unwrap()).await;
    site.put_config("fast").await;
    site.put_database("shop", spec(1, "monday")).await;
    let uid = site.databases.get("shop").await.unwrap().uid().unwrap();
    let marked = |text: &str| {
        let mut child: Value = text.parse().unwrap();
        json_patch::merge(&mut child["metadata"], &MARKS.replace("UID", &uid).parse().unwrap());
        child
    };
    let (secrets, maps, sets) = (site.api::<Secret>(), site.api::<ConfigMap>(), site.api::<StatefulSet>());
    let password = write(&secrets, Verb::Create, MANAGER, marked(PASSWORD)).await;
    let job = write(&site.api::<Job>(), Verb::Create, MANAGER, marked(BACKUP)).await;
    let service = write(&site.api::<Service>(), Verb::Apply, MANAGER, marked(SERVICE)).await;
    let set = write(&sets, Verb::Apply, MANAGER, marked(STATEFUL_SET)).await;
    let config = write(&maps, Verb::Apply, MANAGER, marked(CONFIG)).await;
    write(&maps, Verb::Apply, MANAGER, marked(UNWANTED_CONFIG)).await;
    let secret_copy =
        write(&secrets, Verb::Create, "kubectl", renamed(marked(PASSWORD), "backup-shop-password")).await;
    let config_copy = write(&maps, Verb::Create, "kubectl", renamed(marked(CONFIG), "backup-shop-0")).await;

    let replica = site.replica().await;
    site.reports("shop", "False ReplicasNotReady").await;
    assert!(maps.get_opt("shop-1").await.unwrap().is_none());
    assert_eq!(site.children::<Job>().await.iter().map(ResourceExt::uid).collect::<Vec<_>>(), [job.uid()]);
    for (before, now) in [
        (password, json!(secrets.get("shop-password").await.unwrap())),
        (service, json!(site.api::<Service>().get("shop").await.unwrap())),
        (set, json!(sets.get("shop").await.unwrap())),
        (config, json!(maps.get("shop-0").await.unwrap())),
    ] {
        let mut before = json!(before);
        // Servers before 1.34 write this as null, which a typed object leaves out.
        if let Some(Value::Object(template)) = before.pointer_mut("/spec/template/metadata") {
            template.remove("creationTimestamp");
        }
        assert!(now["metadata"]["annotations"]["kube-runtime/child"].is_string());
        for part in ["/metadata/uid", "/metadata/generation", "/data", "/spec"] {
            assert_eq!(now.pointer(part), before.pointer(part));
        }
    }
    assert_eq!(
        secrets.get("backup-shop-password").await.unwrap().resource_version(),
        secret_copy.resource_version()
    );
    assert_eq!(maps.get("backup-shop-0").await.unwrap().resource_version(), config_copy.resource_version());
    assert!(replica.log().contains("backup-shop-0 in") && replica.log().contains("may be a copy"));
}

/// The ConfigMap `owner`, and in another namespace its Secret `child` and a copy of that.
struct Stamped {
    owners: Api<ConfigMap>,
    children: Api<Secret>,
    uid: String,
}

impl Stamped {
    async fn new() -> Self {
        let server = ControlPlane::shared_local().await.unwrap();
        let (client, home) = (server.client().await.unwrap(), server.namespace().await.unwrap());
        let (owners, children) = (
            Api::namespaced(client.clone(), &home),
            Api::namespaced(client, &server.namespace().await.unwrap()),
        );
        let uid =
            write(&owners, Verb::Create, "kubectl", STAMPING_OWNER.parse().unwrap()).await.uid().unwrap();
        let child: Value = STAMPED.replace("UID", &uid).replace("HOME", &home).parse().unwrap();
        write(&children, Verb::Apply, "keys", child.clone()).await;
        write(&children, Verb::Create, "replicator", renamed(child, "copy")).await;
        Self { owners, children, uid }
    }

    fn start(&self) -> AbortOnDropHandle<usize> {
        let controller = Controller::new(self.owners.clone(), watcher::Config::default())
            .with_field_manager("keys")
            .manages::<Secret>()
            .manages_informer(&Informer::new(self.children.metadata(), Default::default()));
        let reconcile = async |request: Request<ConfigMap>, elsewhere: Arc<String>| {
            let child: Secret = serde_json::from_value(
                json!({ "metadata": { "name": "child" }, "stringData": { "kept": "a" } }),
            )?;
            request.pass.in_namespace(&elsewhere).children().apply(child).await?;
            request.pass.children().prune().await?;
            Ok::<_, Failure>(Action::await_change())
        };
        let elsewhere = Arc::new(self.children.namespace().unwrap().to_owned());
        AbortOnDropHandle::new(tokio::spawn(controller.run_requests(reconcile, elsewhere).count()))
    }

    async fn left_after_the_owner(&self) -> Vec<String> {
        eventually("the owner to go", || async { self.owners.get_opt("owner").await.unwrap().is_none() })
            .await;
        self.children.list(&Default::default()).await.unwrap().iter().map(ResourceExt::name_any).collect()
    }
}

#[tokio::test]
async fn a_stamped_child_of_the_last_release_is_taken_over_and_goes_with_its_owner_but_its_copy_does_not() {
    let stamped = Stamped::new().await;
    let before = stamped.children.get("child").await.unwrap();
    let _controller = stamped.start();
    let after = eventually("the dropped key to go", || async {
        Some(stamped.children.get("child").await.unwrap())
            .filter(|child| json!(child.data) == json!({ "kept": "YQ==" }))
    });
    assert_eq!(after.await.uid(), before.uid());
    stamped.owners.delete("owner", &DeleteParams::default()).await.unwrap();
    assert_eq!(stamped.left_after_the_owner().await, ["copy"]);
}

#[tokio::test]
async fn an_owner_that_was_deleted_during_the_upgrade_takes_its_stamped_child_only_if_another_shows_the_policy()
 {
    for (beside, is_deleted) in [(None, false), (Some("orphaned"), false), (Some("referring"), true)] {
        let stamped = Stamped::new().await;
        if let Some(beside) = beside {
            let mut child: Value = BESIDE_STAMPING_OWNER.replace("UID", &stamped.uid).parse().unwrap();
            let owner = stamped.owners.get("owner").await.unwrap();
            child["metadata"]["ownerReferences"] =
                json!(Vec::from_iter(owner.controller_owner_ref(&()).filter(|_| beside == "referring")));
            let secrets = Api::<Secret>::namespaced(
                stamped.owners.client().clone(),
                stamped.owners.namespace().unwrap(),
            );
            let made = write(&secrets, Verb::Apply, "keys", child).await.creation_timestamp().unwrap().0;
            // Timestamps have whole seconds, and a child that a cleanup has made tells nothing.
            eventually("the next second", || async { Timestamp::now().as_second() > made.as_second() }).await;
        }
        stamped.owners.delete("owner", &DeleteParams::default()).await.unwrap();
        let _controller = stamped.start();
        assert_eq!(
            !stamped.left_after_the_owner().await.contains(&"child".to_owned()),
            is_deleted,
            "{beside:?}"
        );
    }
}
