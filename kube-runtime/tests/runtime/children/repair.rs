//! Writes that the server refuses: what is repaired, what is recreated, and what is left as it is.

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service},
    node::v1::RuntimeClass,
    rbac::v1::{Role, RoleBinding},
};
use kube_client::{Api, ResourceExt, api::PostParams};
use kube_runtime::{Controller, pass::Error};
use kube_testkit::{ControlPlane, allow, eventually};
use serde_json::{Value, json};

use super::{MANAGER, edit, owner_of, typed};
use crate::{
    scene::Scene,
    stepper::{Stepper, Turn},
};

/// No controller manager works on the children there.
async fn quiet_scene() -> Scene {
    Scene::on(ControlPlane::shared_local().await.unwrap()).await
}

async fn scene_on_at_least(version: &str) -> Scene {
    Scene::on(ControlPlane::builder().kubernetes_at_least(version).start().await.unwrap()).await
}

/// Ends a pass, and gives the one that hears of the edit that follows.
async fn after_edit(
    stepper: &mut Stepper<ConfigMap>,
    turn: Turn<ConfigMap>,
    edit: impl Future,
) -> Turn<ConfigMap> {
    // The first pass after a write may be for that write's own event.
    let turn = stepper.again(turn).await;
    edit.await;
    drop(turn);
    stepper.next().await
}

fn workload<K: serde::de::DeserializeOwned>(container: Value, mut spec: Value) -> K {
    let mut whole = json!({ "name": "a", "image": "a" });
    json_patch::merge(&mut whole, &container);
    spec["selector"] = json!({ "matchLabels": { "app": "a" } });
    spec["template"] = json!({ "metadata": { "labels": { "app": "a" } }, "spec": { "containers": [whole] } });
    typed(json!({ "metadata": { "name": "a" }, "spec": spec }))
}

fn service(spec: Value) -> Service {
    typed(json!({ "metadata": { "name": "a" }, "spec": spec }))
}

#[tokio::test]
async fn an_edit_that_clashes_with_the_wish_is_undone_and_other_edits_stay() {
    // An older server does not validate a StatefulSet's pod template, and so sees no clash.
    let scene = scene_on_at_least("1.34").await;
    let mut stepper = owner_of::<StatefulSet>(&scene).await;
    let variable =
        json!({ "name": "PASSWORD", "valueFrom": { "secretKeyRef": { "name": "a", "key": "a" } } });
    let probe = json!({ "httpGet": { "port": 80, "path": "/", "scheme": "HTTP" } });
    let set = || workload::<StatefulSet>(json!({ "env": [variable], "livenessProbe": probe }), json!({}));
    let turn = stepper.next().await;
    let made = turn.pass.children().recreating().apply(set()).await.unwrap();

    let env = json!([{ "name": "THEIRS", "value": "1" }, { "name": "PASSWORD", "value": "plain" }]);
    let container = json!({ "name": "a", "image": "a", "env": env, "livenessProbe": { "exec": { "command": ["true"] } } });
    let clash = json!({ "spec": { "replicas": 7, "template": { "spec": { "containers": [container] } } } });
    let turn = after_edit(&mut stepper, turn, edit::<StatefulSet>(&scene, "a", clash)).await;
    let repaired = turn.pass.children().recreating().apply(set()).await.unwrap();
    assert_eq!(repaired.uid(), made.uid());
    let spec = json!(repaired.spec);
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(container["env"], json!([{ "name": "THEIRS", "value": "1" }, variable]));
    assert_eq!((&container["livenessProbe"]["httpGet"], &spec["replicas"]), (&probe["httpGet"], &json!(7)));

    // What was repaired is the apply's again.
    let dropped = turn.pass.children().apply(workload::<StatefulSet>(json!({}), json!({}))).await.unwrap();
    assert_eq!(
        json!(dropped.spec)["template"]["spec"]["containers"][0]["env"],
        json!([{ "name": "THEIRS", "value": "1" }])
    );
}

#[tokio::test]
async fn a_port_whose_number_was_edited_is_repaired() {
    for name in [json!("web"), Value::Null] {
        let scene = quiet_scene().await;
        let mut stepper = owner_of::<Service>(&scene).await;
        let wanted = || service(json!({ "ports": [{ "name": name, "port": 80 }] }));
        let turn = stepper.next().await;
        let made = turn.pass.children().apply(wanted()).await.unwrap();
        let drift = json!({ "spec": { "ports": [{ "name": name, "port": 81, "targetPort": 80 }] } });
        let turn = after_edit(&mut stepper, turn, edit::<Service>(&scene, "a", drift)).await;
        let repaired = turn.pass.children().apply(wanted()).await.unwrap();
        assert_eq!((repaired.uid(), repaired.spec), (made.uid(), made.spec));
    }
}

#[tokio::test]
async fn a_default_that_fits_only_the_former_wish_gives_way() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<Deployment>(&scene).await;
    let turn = stepper.next().await;
    let children = turn.pass.children().recreating();
    let made = children.apply(workload::<Deployment>(json!({}), json!({}))).await.unwrap();
    let strategy = json!({ "type": "Recreate" });
    let changed =
        children.apply(workload::<Deployment>(json!({}), json!({ "strategy": strategy }))).await.unwrap();
    assert_eq!((changed.uid(), &json!(changed.spec)["strategy"]), (made.uid(), &strategy));
}

#[tokio::test]
async fn an_update_that_a_policy_denies_deletes_nothing() {
    let scene = scene_on_at_least("1.30").await;
    let name = &scene.namespace;
    let rule = json!({ "apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["statefulsets"] });
    let selector = json!({ "matchLabels": { "kubernetes.io/metadata.name": name } });
    let validations = json!([{ "expression": "object.spec.replicas >= oldObject.spec.replicas" }]);
    let spec = json!({ "matchConstraints": { "namespaceSelector": selector, "resourceRules": [rule] }, "validations": validations });
    scene.put::<ValidatingAdmissionPolicy>(name, json!({ "spec": spec })).await;
    let binding = json!({ "spec": { "policyName": name, "validationActions": ["Deny"] } });
    scene.put::<ValidatingAdmissionPolicyBinding>(name, binding).await;

    let mut stepper = owner_of::<StatefulSet>(&scene).await;
    let turn = stepper.next().await;
    let children = turn.pass.children().recreating();
    let set = |replicas: u32| workload::<StatefulSet>(json!({}), json!({ "replicas": replicas }));
    let made = children.apply(set(3)).await.unwrap();
    let sets = scene.direct_api::<StatefulSet>();
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    eventually("the policy", || async { sets.replace("a", &dry_run, &set(1)).await.is_err() }).await;

    let by_apply = children.apply(set(1)).await;
    let by_update = children.create_or_update("a", |it: &mut StatefulSet| it.spec = set(1).spec).await;
    for error in [by_apply.unwrap_err(), by_update.unwrap_err()] {
        assert!(
            matches!(error, Error::Request { .. }) && error.to_string().contains("ValidatingAdmissionPolicy"),
            "{error}"
        );
    }
    assert_eq!(sets.get("a").await.unwrap().uid(), made.uid());
}

#[tokio::test]
async fn a_pod_that_admission_has_added_to_is_recreated_only_for_a_change_that_no_update_can_make() {
    let scene = quiet_scene().await;
    let class = json!({ "handler": "a", "scheduling": { "nodeSelector": { "runtime": "a" } } });
    scene.put::<RuntimeClass>(&scene.namespace, class).await;
    let pod = |image: &str, selector: Value| {
        let spec = json!({ "containers": [{ "name": "a", "image": image }], "nodeSelector": selector, "runtimeClassName": scene.namespace });
        typed::<Pod>(json!({ "metadata": { "name": "a" }, "spec": spec }))
    };
    let both = || json!({ "zone": "north", "disk": "fast" });
    let mut stepper = owner_of::<Pod>(&scene).await;
    let turn = stepper.next().await;
    let made = turn.pass.children().recreating().apply(pod("first", both())).await.unwrap();

    let annotate = edit::<Pod>(&scene, "a", json!({ "metadata": { "annotations": { "seen": "" } } }));
    let turn = after_edit(&mut stepper, turn, annotate).await;
    let children = turn.pass.children().recreating();
    assert_eq!(children.apply(pod("first", both())).await.unwrap().uid(), made.uid());
    assert_eq!(scene.requests_of(async { drop(children.apply(pod("first", both())).await) }).await, [""; 0]);

    let updated = children.apply(pod("second", both())).await.unwrap();
    assert_eq!(
        (updated.uid(), &json!(updated.spec)["containers"][0]["image"]),
        (made.uid(), &json!("second"))
    );
    let recreated = children.apply(pod("second", json!({ "zone": "north" }))).await.unwrap();
    assert_eq!(json!(recreated.spec)["nodeSelector"], json!({ "zone": "north", "runtime": "a" }));
}

#[tokio::test]
async fn someone_elses_immutable_edit_is_an_error_and_deletes_nothing() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<ConfigMap>(&scene).await;
    let map = || typed::<ConfigMap>(json!({ "metadata": { "name": "a" }, "data": { "text": "soup" } }));
    let turn = stepper.next().await;
    let made = turn.pass.children().apply(map()).await.unwrap();
    let freeze = edit::<ConfigMap>(&scene, "a", json!({ "immutable": true, "data": { "text": "theirs" } }));
    let turn = after_edit(&mut stepper, turn, freeze).await;
    assert!(matches!(turn.pass.children().recreating().apply(map()).await, Err(Error::Request { .. })));
    assert_eq!(scene.direct_api::<ConfigMap>().get("a").await.unwrap().uid(), made.uid());
}

#[tokio::test]
async fn an_update_that_leaves_out_what_a_controller_has_set_does_not_recreate_a_claim() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<PersistentVolumeClaim>(&scene).await;
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let claim = |tier: &str| {
        let wanted: PersistentVolumeClaim =
            typed(json!({ "metadata": { "labels": { "tier": tier } }, "spec": spec }));
        move |claim: &mut PersistentVolumeClaim| {
            claim.spec.clone_from(&wanted.spec);
            claim.labels_mut().extend(wanted.labels().clone());
        }
    };
    let turn = stepper.next().await;
    let made = turn.pass.children().create_or_update("a", claim("first")).await.unwrap();
    let bind = edit::<PersistentVolumeClaim>(&scene, "a", json!({ "spec": { "volumeName": "disk" } }));
    let turn = after_edit(&mut stepper, turn, bind).await;
    let updated = turn.pass.children().recreating().create_or_update("a", claim("second")).await.unwrap();
    assert_eq!((updated.uid(), &*updated.labels()["tier"]), (made.uid(), "second"));
}

#[tokio::test]
async fn a_service_is_recreated_with_its_own_node_port_and_put_back_if_its_new_address_is_taken() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<Service>(&scene).await;
    let turn = stepper.next().await;
    let children = turn.pass.children().recreating();
    // The server does not hand out the lowest addresses and ports by itself.
    let at = |address: &str| {
        service(
            json!({ "type": "NodePort", "clusterIP": address, "ports": [{ "port": 80, "nodePort": 30011 }] }),
        )
    };
    let first = children.apply(at("10.0.0.11")).await.unwrap();
    let second = children.apply(at("10.0.0.12")).await.unwrap();
    assert_ne!(second.uid(), first.uid());

    scene
        .put::<Service>("theirs", json!({ "spec": { "clusterIP": "10.0.0.13", "ports": [{ "port": 80 }] } }))
        .await;
    let error = children.apply(at("10.0.0.13")).await.unwrap_err();
    assert!(
        matches!(error, Error::NotReplaced { .. }) && error.to_string().contains("already allocated"),
        "{error}"
    );
    let put_back = scene.direct_api::<Service>().get("a").await.unwrap();
    assert_eq!(put_back.spec, second.spec);

    // To put it back reconciles the owner, which must not start the next attempt.
    let turn = stepper.again(turn).await;
    assert!(matches!(
        turn.pass.children().recreating().apply(at("10.0.0.13")).await,
        Err(Error::NotReplaced { .. })
    ));
    assert_eq!(scene.direct_api::<Service>().get("a").await.unwrap().uid(), put_back.uid());
}

#[tokio::test]
async fn an_item_that_is_listed_twice_is_named() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<Deployment>(&scene).await;
    let twice = json!({ "env": [{ "name": "MODE", "value": "a" }, { "name": "MODE", "value": "b" }] });
    let error = stepper
        .next()
        .await
        .pass
        .children()
        .apply(workload::<Deployment>(twice, json!({})))
        .await
        .unwrap_err();
    let message = error.to_string();
    assert!(message.contains("the same item twice") && message.contains(r#"[name="MODE"]"#), "{message}");
}

#[tokio::test]
async fn a_role_that_grants_more_than_the_controller_has_names_the_missing_verb() {
    let scene = quiet_scene().await;
    let rules = [
        allow("", &["configmaps"], &["get", "list", "watch"]),
        allow(
            "rbac.authorization.k8s.io",
            &["roles", "rolebindings"],
            &["get", "list", "watch", "create", "patch"],
        ),
    ];
    let client = scene.plane.user_in(&scene.namespace, rules).await.unwrap().client().await.unwrap();
    scene.put_state("owner", "").await;
    let controller = Controller::new(Api::<ConfigMap>::namespaced(client, &scene.namespace), scene.config());
    let mut stepper =
        Stepper::of(controller.with_field_manager(MANAGER).manages::<Role>().manages::<RoleBinding>());
    let turn = stepper.next().await;

    let role = json!({ "metadata": { "name": "a" }, "rules": [allow("", &["secrets"], &["get"])] });
    let error = turn.pass.children().apply(typed::<Role>(role.clone())).await.unwrap_err().to_string();
    assert!(error.contains("`escalate`") && error.contains("secrets"), "{error}");
    scene.put::<Role>("a", role).await;
    let reference = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "a" });
    let binding: RoleBinding = typed(json!({ "metadata": { "name": "a" }, "roleRef": reference }));
    let error = turn.pass.children().apply(binding).await.unwrap_err().to_string();
    assert!(error.contains("`bind`"), "{error}");
}

#[tokio::test]
async fn a_change_of_the_wish_does_not_recreate_a_child_for_someone_elses_edit() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<ConfigMap>(&scene).await;
    let map = |tier: &str, own: &str| {
        typed::<ConfigMap>(
            json!({ "metadata": { "name": "a", "labels": { "tier": tier } }, "data": { "size": "1", "own": own } }),
        )
    };
    let turn = stepper.next().await;
    let made = turn.pass.children().apply(map("first", "first")).await.unwrap();
    let grow = edit::<ConfigMap>(&scene, "a", json!({ "immutable": true, "data": { "size": "2" } }));
    let turn = after_edit(&mut stepper, turn, grow).await;
    let children = turn.pass.children().recreating();
    assert!(matches!(children.apply(map("second", "first")).await, Err(Error::Request { .. })));
    assert_eq!(scene.direct_api::<ConfigMap>().get("a").await.unwrap().uid(), made.uid());
    assert_ne!(children.apply(map("second", "second")).await.unwrap().uid(), made.uid());
}

#[tokio::test]
async fn a_repair_keeps_what_create_once_has_put_into_the_child() {
    let scene = quiet_scene().await;
    let mut stepper = owner_of::<ConfigMap>(&scene).await;
    let map = |data: Value| typed::<ConfigMap>(json!({ "metadata": { "name": "a" }, "data": data }));
    let turn = stepper.next().await;
    let children = turn.pass.children();
    children.create_once("key", || map(json!({ "once": "" }))).await.unwrap();
    children.apply(map(json!({ "first": "" }))).await.unwrap();
    edit::<ConfigMap>(&scene, "a", json!({ "binaryData": { "second": "" } })).await;
    let repaired = children.apply(map(json!({ "second": "" }))).await.unwrap();
    assert_eq!(json!(repaired.data), json!({ "once": "", "second": "" }));
}
