//! A child holds what was asked for: no more, and no less.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
    networking::v1::NetworkPolicy,
};
use kube_client::{CustomResourceExt, Resource, ResourceExt, api::PostParams};
use kube_core::CustomResource;
use kube_runtime::Controller;
use kube_testkit::{ControlPlane, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Family, MANAGER, Place, edit, owner_of, typed};
use crate::{scene::Scene, stepper::Stepper};

fn keys(secret: &Secret) -> Vec<&str> {
    secret.data.iter().flatten().map(|(key, _)| key.as_str()).collect()
}

fn with_texts(texts: Value) -> Secret {
    typed(json!({ "metadata": { "name": "a" }, "stringData": texts }))
}

#[tokio::test]
async fn a_key_that_is_dropped_from_string_data_goes() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let children = family.children(&turn);
    assert_eq!(keys(&children.apply(with_texts(json!({ "a": "é", "b": "" }))).await.unwrap()), ["a", "b"]);
    let left = children.apply(with_texts(json!({ "a": "é" }))).await.unwrap();
    assert_eq!(json!(left.data), json!({ "a": "w6k=" }));
}

#[tokio::test]
async fn the_fields_of_a_child_that_the_program_had_created_and_updated_become_the_applys() {
    let scene = Scene::new().await;
    let mut stepper = owner_of::<ConfigMap>(&scene).await;
    let turn = stepper.next().await;
    let map = |data: Value| typed::<ConfigMap>(json!({ "metadata": { "name": "a" }, "data": data }));
    let mut old = map(json!({ "kept": "", "dropped-now": "" }));
    old.metadata.owner_references = Some(Vec::from_iter(turn.object.controller_owner_ref(&())));
    let (maps, params) =
        (scene.direct_api(), PostParams { field_manager: Some("old".into()), dry_run: false });
    let mut old: ConfigMap = maps.create(&params, &old).await.unwrap();
    old.data.get_or_insert_default().insert("dropped-later".into(), String::new());
    maps.replace("a", &params, &old).await.unwrap();
    edit::<ConfigMap>(&scene, "a", json!({ "data": { "theirs": "" } })).await;

    let children = turn.pass.children();
    let adopted = children.apply(map(json!({ "kept": "", "dropped-later": "" }))).await.unwrap();
    assert_eq!(json!(adopted.data), json!({ "kept": "", "dropped-later": "", "theirs": "" }));
    let later = children.apply(map(json!({ "kept": "" }))).await.unwrap();
    assert_eq!(json!(later.data), json!({ "kept": "", "theirs": "" }));
}

#[tokio::test]
async fn an_apply_keeps_what_create_once_has_put_into_the_same_child() {
    let family = Family::new(Place::OwnNamespace).await;
    for _ in 0..2 {
        let mut stepper = family.start();
        let turn = stepper.next().await;
        let children = family.children(&turn);
        children.create_once("key", || with_texts(json!({ "password": "" }))).await.unwrap();
        assert_eq!(
            keys(&children.apply(with_texts(json!({ "host": "" }))).await.unwrap()),
            ["host", "password"]
        );
        drop(children);
        family.stop(stepper, turn).await;
    }
}

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "content.example.com", version = "v1", kind = "Lamp", namespaced)]
struct LampSpec {
    watts: Option<u32>,
    colour: Option<String>,
}

/// A kind of its own, since its definition changes.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "content.example.com", version = "v1", kind = "Fan", namespaced)]
struct FanSpec {
    speed: Option<u32>,
}

#[tokio::test]
async fn a_none_claims_nothing() {
    let scene = Scene::new().await;
    scene.plane.install_crd(&Lamp::crd()).await.unwrap();
    let mut stepper = owner_of::<Lamp>(&scene).await;
    let turn = stepper.next().await;
    let lamp = |watts| Lamp::new("a", LampSpec { watts: Some(watts), colour: None });
    turn.pass.children().apply(lamp(40)).await.unwrap();
    edit::<Lamp>(&scene, "a", json!({ "spec": { "colour": "red" } })).await;
    assert_eq!(turn.pass.children().apply(lamp(60)).await.unwrap().spec.colour.as_deref(), Some("red"));
}

#[tokio::test]
async fn a_read_shows_a_default_that_the_definition_has_gained() {
    let scene = Scene::on(ControlPlane::shared_local().await.unwrap()).await;
    scene.plane.install_crd(&Fan::crd()).await.unwrap();
    scene.put::<Fan>("a", json!({ "spec": {} })).await;
    scene.put_state("reader", "").await;
    let mut stepper = Stepper::of(Controller::new(scene.api::<ConfigMap>(), scene.config()).reads::<Fan>());
    let turn = stepper.next().await;
    let speed = async || turn.pass.read::<Fan>("a").await.unwrap().unwrap().spec.speed;
    assert_eq!(speed().await, None);

    let mut crd = json!(Fan::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["speed"]["default"] =
        json!(3);
    scene.plane.install_crd(&typed(crd)).await.unwrap();
    eventually("the default", || async { speed().await == Some(3) }).await;
}

#[tokio::test]
async fn the_bookkeeping_of_an_object_that_was_read_is_not_copied() {
    let family = Family::new(Place::OtherNamespace).await;
    let annotations = json!({
        "kubectl.kubernetes.io/last-applied-configuration": r#"{"data":{"ca.key":"c2VjcmV0"}}"#,
        "meta.helm.sh/release-name": "ca",
        "purpose": "trust",
    });
    let mut source: Secret =
        family.home.put("a", json!({ "metadata": { "annotations": annotations } })).await;
    source.metadata.namespace = None;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let children = family.children(&turn);

    let applied = children.apply(source.clone()).await.unwrap();
    assert_eq!(
        Vec::from_iter(applied.annotations().keys()),
        ["kube-runtime/child", "kube-runtime/owner", "purpose"]
    );
    let mirror = |copy: &mut Secret| copy.metadata.annotations.clone_from(&source.metadata.annotations);
    for _ in 0..2 {
        let mirrored = children.create_or_update("b", mirror).await.unwrap();
        assert!(!json!(mirrored).to_string().contains("ca.key"));
    }
}

#[tokio::test]
async fn an_update_that_only_erases_defaults_is_not_sent_and_drift_still_is() {
    let scene = Scene::on(ControlPlane::shared_local().await.unwrap()).await;
    let mut stepper = owner_of::<Deployment>(&scene).await;
    let update = async |turn: &crate::stepper::Turn<ConfigMap>, image: &str| {
        let template = json!({ "metadata": { "labels": { "app": "a" } }, "spec": { "containers": [{ "name": "a", "image": image }] } });
        let edit = |child: &mut Deployment| {
            let spec = child.spec.get_or_insert_default();
            (spec.selector, spec.template) =
                (typed(json!({ "matchLabels": { "app": "a" } })), typed(template.clone()));
        };
        scene
            .requests_of(async { drop(turn.pass.children().create_or_update("a", edit).await.unwrap()) })
            .await
    };
    let mut turn = stepper.next().await;
    for (image, expected) in [("first", "POST deployments"), ("second", "PUT a")] {
        assert_eq!(update(&turn, image).await, [expected]);
        turn = stepper.again(turn).await;
        assert_eq!(update(&turn, image).await, [""; 0]);
    }
    edit::<Deployment>(&scene, "a", json!({ "spec": { "template": { "spec": { "hostname": "theirs" } } } }))
        .await;
    drop(turn);
    assert_eq!(update(&stepper.next().await, "second").await, ["GET a", "PUT a"]);
}

#[tokio::test]
async fn a_rule_that_someone_adds_stays_under_apply_and_goes_under_exact() {
    let scene = Scene::new().await;
    let mut stepper = owner_of::<NetworkPolicy>(&scene).await;
    let policy =
        || typed::<NetworkPolicy>(json!({ "metadata": { "name": "a" }, "spec": { "podSelector": {} } }));
    let turn = stepper.next().await;
    let made = turn.pass.children().exact().apply(policy()).await.unwrap();
    let turn = stepper.again(turn).await;
    let opened = json!({ "metadata": { "labels": { "theirs": "" } }, "spec": { "ingress": [{}] } });
    edit::<NetworkPolicy>(&scene, "a", opened).await;
    drop(turn);

    let turn = stepper.next().await;
    assert!(turn.pass.children().apply(policy()).await.unwrap().spec.unwrap().ingress.is_some());
    let exact = turn.pass.children().exact().apply(policy()).await.unwrap();
    assert!(exact.spec == made.spec && exact.labels().contains_key("theirs"), "{exact:?}");
    let turn = stepper.again(turn).await;
    assert_eq!(
        scene.requests_of(async { drop(turn.pass.children().exact().apply(policy()).await) }).await,
        [""; 0]
    );
    assert_eq!(exact.labels()["kube-runtime/managed-by"], MANAGER);
}

#[tokio::test]
async fn an_edit_of_all_annotations_sets_the_programs_own_and_keeps_the_childs_record() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let children = family.children(&turn);
    let annotate = |hash: &'static str| {
        move |child: &mut Secret| {
            child.metadata.annotations = Some([("example.com/last-applied".into(), hash.into())].into())
        }
    };
    children.create_or_update("a", annotate("first")).await.unwrap();
    edit::<Secret>(
        &family.far,
        "a",
        json!({ "metadata": { "annotations": { "children.kube-runtime/other": "{}" } } }),
    )
    .await;
    let updated = children.create_or_update("a", annotate("second")).await.unwrap();
    assert_eq!(updated.annotations()["example.com/last-applied"], "second");
    assert!(updated.annotations().contains_key("children.kube-runtime/other"));
}
