use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use k8s_controller::webhook::{Admission, Defaulter, DeleteValidator, Hook, Validator, Webhooks};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::{
    Api, Error, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use kube_core::Resource;
use kube_testkit::{allow, eventually};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Scripted, Site};
use crate::scene::LOGGED;

/// A ConfigMap whose `data.size` is small or large, if it is set.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Loaf {
    metadata: ObjectMeta,
    #[serde(default)]
    data: LoafData,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct LoafData {
    size: Option<Size>,
    salt: Option<String>,
    sugar: Option<String>,
}

#[derive(Clone, Debug, PartialEq, PartialOrd, Deserialize)]
enum Size {
    Small,
    Large,
}

struct Recipe;

#[async_trait::async_trait]
impl Validator for Recipe {
    type Resource = Loaf;
    type Error = Infallible;

    async fn create(&self, loaf: &Loaf, admission: &mut Admission) -> Result<(), Infallible> {
        for (field, value) in [("data.salt", &loaf.data.salt), ("data.sugar", &loaf.data.sugar)] {
            if value.is_some() {
                admission.deny_field(field, "is not in the recipe");
            }
        }
        if loaf.name_any() == "who" {
            let (user, is_dry_run) = (admission.user().username.clone().unwrap(), admission.is_dry_run());
            let (operation, namespace) = (admission.operation(), admission.namespace().unwrap().to_owned());
            admission.deny(format!("{user} {is_dry_run} {operation:?} {namespace}"));
        }
        admission.warn("the oven\nis hot");
        Ok(())
    }

    async fn update(&self, old: &Loaf, new: &Loaf, admission: &mut Admission) -> Result<(), Infallible> {
        if new.data.size < old.data.size {
            admission.deny_field("data.size", format!("cannot shrink from {:?}", old.data.size));
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl DeleteValidator for Recipe {
    type Resource = Loaf;
    type Error = Infallible;

    async fn delete(&self, loaf: &Loaf, admission: &mut Admission) -> Result<(), Infallible> {
        if loaf.data.size == Some(Size::Large) {
            admission.deny("a large loaf is kept");
        }
        Ok(())
    }
}

async fn put(maps: &Api<ConfigMap>, name: &str, data: Value) -> Result<(), Box<kube_client::core::Status>> {
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data });
    match maps.patch(name, &PatchParams::apply("test"), &Patch::Apply(map)).await {
        Ok(_) => Ok(()),
        Err(Error::Api(status)) => Err(status),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn validators_judge_creates_updates_and_deletes_and_name_the_field() {
    let hooks = [
        Hook::validator("recipe.bakery.example.com", Recipe),
        Hook::delete_validator("keep.bakery.example.com", Recipe),
    ];
    let site = Site::with_hooks(hooks).await;
    let (_replica, maps) = (site.serve().await, &site.scene.maps);

    let refusal = put(maps, "rye", json!({ "salt": "1", "sugar": "2" })).await.unwrap_err();
    assert!(refusal.is_invalid(), "{refusal}");
    assert!(refusal.message.ends_with("data.salt: is not in the recipe; data.sugar: is not in the recipe"));
    let details = refusal.details.unwrap();
    assert_eq!((details.name.as_str(), details.causes[1].field.as_str()), ("rye", "data.sugar"));

    put(maps, "rye", json!({ "size": "Small" })).await.unwrap();
    put(maps, "rye", json!({ "size": "Large" })).await.unwrap();
    let refusal = put(maps, "rye", json!({ "size": "Small" })).await.unwrap_err();
    assert!(refusal.message.ends_with("data.size: cannot shrink from Some(Large)"), "{refusal}");
    let refusal = maps.delete("rye", &Default::default()).await.unwrap_err().to_string();
    assert!(refusal.contains("a large loaf is kept (403 Forbidden)"), "{refusal}");

    let refusal = put(maps, "spelt", json!({ "size": "s3cret" })).await.unwrap_err();
    assert!(refusal.code == 400 && refusal.message.contains("field data.size: unknown variant"), "{refusal}");
    assert!(!refusal.message.contains("s3cret"));

    let namespace = &site.scene.namespace;
    let user =
        site.scene.cluster.user_in(namespace, [allow("", &["configmaps"], &["create"])]).await.unwrap();
    let refusal = super::try_create(&Api::namespaced(user.client().await.unwrap(), namespace), "who").await;
    assert!(refusal.unwrap_err().contains(&format!("{} true Create {namespace}", user.name())));

    let mut kubectl = site.scene.cluster.kubectl().await.unwrap();
    let output = kubectl.args(["-n", namespace, "create", "configmap", "bun"]).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "Warning: the oven is hot\n");
    maps.delete("bun", &Default::default()).await.unwrap();
}

#[tokio::test]
async fn a_stored_object_that_does_not_decode_can_be_repaired() {
    let exempt = kube_client::core::Expression::DoesNotExist("exempt".into());
    let site =
        Site::with_hooks([Hook::validator("recipe.bakery.example.com", Recipe).objects(exempt.into())]).await;
    let (_replica, maps) = (site.serve().await, &site.scene.maps);
    let old =
        json!({ "metadata": { "name": "old", "labels": { "exempt": "" } }, "data": { "size": "Huge" } });
    maps.create(&PostParams::default(), &serde_json::from_value(old).unwrap()).await.unwrap();

    let repair = async |data: Value| {
        let patch = Patch::Merge(json!({ "metadata": { "labels": null }, "data": data }));
        maps.patch("old", &PatchParams::default(), &patch).await.map(drop).map_err(|error| error.to_string())
    };
    assert!(repair(json!({ "size": "Small", "salt": "1" })).await.unwrap_err().contains("data.salt"));
    repair(json!({ "size": "Small" })).await.unwrap();
}

/// Of a pod, it knows the names and the environment of its containers.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = Pod)]
struct PodOutline {
    metadata: ObjectMeta,
    spec: SpecOutline,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct SpecOutline {
    containers: Vec<ContainerOutline>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct ContainerOutline {
    name: String,
    image: String,
    #[serde(default)]
    env: Vec<Variable>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Variable {
    name: String,
}

struct Sidecar;

#[async_trait::async_trait]
impl Defaulter for Sidecar {
    type Resource = PodOutline;
    type Error = Infallible;

    async fn set_defaults(&self, pod: &mut PodOutline, _: &mut Admission) -> Result<(), Infallible> {
        for container in &mut pod.spec.containers {
            container.env.insert(0, Variable { name: "MESH".into() });
        }
        let sidecar = ContainerOutline { name: "mesh".into(), image: "mesh:1".into(), env: Vec::new() };
        pod.spec.containers.insert(0, sidecar);
        pod.labels_mut().insert("example.com/mesh".into(), "on".into());
        Ok(())
    }
}

#[tokio::test]
async fn a_defaulter_leaves_alone_what_its_type_does_not_know() {
    let site = Site::with_hooks([Hook::defaulter("sidecar.bakery.example.com", Sidecar)]).await;
    let _replica = site.serve().await;
    let container = |name: &str| json!({ "name": name, "image": "a", "args": [name], "env": [{ "name": "A", "value": name }] });
    let spec = json!({ "containers": [container("till"), container("oven")], "hostname": "shop" });
    let pod: Pod =
        serde_json::from_value(json!({ "metadata": { "generateName": "shop-" }, "spec": spec })).unwrap();
    let pods = Api::<Pod>::namespaced(site.scene.client.clone(), &site.scene.namespace);
    let params = PostParams::default();
    let pod = eventually("a pod", || pods.create(&params, &pod)).await;

    assert_eq!(pod.labels(), &BTreeMap::from([("example.com/mesh".to_owned(), "on".to_owned())]));
    let spec = pod.spec.unwrap();
    let containers: Vec<_> = spec.containers.iter().map(|it| json!([it.name, it.args, it.env])).collect();
    let own = |name: &str| json!([name, [name], [{ "name": "MESH" }, { "name": "A", "value": name }]]);
    assert_eq!(containers, [json!(["mesh", null, null]), own("till"), own("oven")]);
    assert_eq!(spec.hostname.unwrap(), "shop");
}

#[tokio::test]
async fn a_handler_that_fails_panics_hangs_or_blocks_costs_its_own_request_alone() {
    let script = Scripted::default();
    let site = Site::with_hooks([script.hook().timeout(Duration::from_secs(4))]).await;
    let _replica = site.serve().await;
    assert!(site.dry_run("fail").await.unwrap_err().contains("the oven is cold"));
    let refusal = site.dry_run("panic").await.unwrap_err();
    assert!(refusal.contains("the handler panicked") && !refusal.contains("yeast"), "{refusal}");
    assert!(String::from_utf8_lossy(&LOGGED.lock()).contains("out of yeast"));

    // More than a runtime has threads.
    let (earlier, stuck) = (script.call_count(), ["hold", "block"].repeat(8));
    let meanwhile = async {
        eventually("the stuck calls", || async { script.call_count() == earlier + stuck.len() }).await;
        site.dry_run("pass").await
    };
    let (refusals, passed) =
        tokio::join!(futures::future::join_all(stuck.iter().map(|name| site.dry_run(name))), meanwhile);
    passed.unwrap();
    // On a loaded machine the API server's own timeout may come first.
    assert!(refusals.iter().all(Result::is_err));
    assert!(String::from_utf8_lossy(&LOGGED.lock()).contains("the handler did not answer within 3.6s"));
    site.dry_run("pass").await.unwrap();
    script.gate.cancel();
}

#[tokio::test]
async fn a_hook_that_ignores_failures_still_denies() {
    let site = Site::with_hooks([Scripted::default().hook().ignore_failures()]).await;
    let _replica = site.serve().await;
    eventually("a denial", || async { site.dry_run("deny").await.is_err() }).await;
    for name in ["fail", "panic"] {
        site.dry_run(name).await.unwrap();
    }
}

#[test]
fn a_hook_that_the_server_would_refuse_is_an_error_at_once() {
    let add = |hook| Webhooks::new().add(Scripted::default().hook())?.add(hook);
    let named = |name: &str| Hook::validator(name, Recipe);
    for (hook, message) in [
        (
            named("example.com"),
            "a hook's name is \"example.com\", but must be a lower-case DNS name of three",
        ),
        (named("a/b.example.com"), "a hook's name"),
        (named("a.example.com").timeout(Duration::from_millis(1500)), "timeout is 1.5s, but must be 1 to 30"),
        (named("scripted.bakery.example.com"), "two webhooks are named scripted.bakery.example.com"),
    ] {
        let error = add(hook).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
