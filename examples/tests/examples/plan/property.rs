//! A plan equals what the operator then does. Each seed is one Bundle, which is installed, edited and tampered with at random.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kube_client::{
    ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use kube_testkit::eventually;
use serde_json::{Value, json};

use super::plan;
use crate::bundle::{OPERATOR, Site};

const SEEDS: u64 = 40;
const KINDS: [(&str, &str); 5] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("batch/v1", "Job"),
];
/// Parts of the paths of values that the server makes up.
const GENERATED: [&str; 3] = ["/spec/clusterIP", "controller-uid", "lastTransitionTime"];

/// By kind and name.
type Objects = BTreeMap<(String, String), Value>;

fn manifests(owner: &str, rng: &mut Rng) -> String {
    let mut documents = Vec::new();
    for ((api_version, kind), number) in KINDS.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]) {
        let (text, other) = (rng.choice(["a", "b"]).unwrap(), rng.choice(["c", "d"]).unwrap());
        let container = json!({ "name": "main", "image": text, "env": [{ "name": other, "value": "x" }] });
        let labels = json!({ "app": owner });
        let mut object = match kind {
            "ConfigMap" => json!({ "data": { "same": "x", "value": text, other: "x" } }),
            "Secret" => json!({ "stringData": { "same": "x", "value": text, other: "x" } }),
            "Service" => json!({ "spec": { "selector": { other: text }, "ports": [{ "port": 80 }] } }),
            "Deployment" => json!({ "spec": {
                "replicas": 0,
                "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
            } }),
            // With a time to live, a Job is made anew for each change.
            _ => json!({ "spec": {
                "ttlSecondsAfterFinished": 5,
                "template": { "spec": { "restartPolicy": "Never", "containers": [container] } },
            } }),
        };
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        object["metadata"] = json!({ "name": format!("{owner}-{number}") });
        if rng.u8(..4) > 0 {
            documents.push(object.to_string());
        }
    }
    documents.join("\n---\n")
}

async fn objects(site: &Site) -> Objects {
    let mut objects = Objects::new();
    for (api_version, kind) in KINDS.into_iter().chain([("apps.example.com/v1", "Bundle")]) {
        let listed = site.api(api_version, kind).list(&Default::default()).await.unwrap();
        objects
            .extend(listed.into_iter().map(|object| ((kind.to_owned(), object.name_any()), json!(object))));
    }
    objects
}

/// Runs the operator until it has nothing left to do, which a plan tells.
async fn converge(site: &Site) {
    let mut replica = site.start(&[]).await;
    eventually("a plan with no change", || async {
        let planned = plan(OPERATOR, &site.server, &["--namespace", &site.namespace]).await;
        if planned.stdout.contains("To create: 0. To update: 0. To recreate: 0. To delete: 0.") {
            Ok(())
        } else {
            Err(planned.stdout)
        }
    })
    .await;
    replica.terminate().await;
}

async fn put(site: &Site, owner: &str, rng: &mut Rng) {
    let spec = json!({ "manifests": manifests(owner, rng) });
    let bundle = json!({ "apiVersion": "apps.example.com/v1", "kind": "Bundle", "metadata": { "name": owner }, "spec": spec });
    site.bundles.apply("test", &serde_json::from_value::<DynamicObject>(bundle).unwrap()).await.unwrap();
}

async fn disturb(site: &Site, owner: &str, rng: &mut Rng) {
    match rng.u8(..8) {
        0 => drop(site.bundles.delete(owner, &Default::default()).await.unwrap()),
        1 | 2 => {}
        _ => put(site, owner, rng).await,
    }
    let (maps, child) = (site.api("v1", "ConfigMap"), format!("{owner}-0"));
    let drift = Patch::Merge(json!({ "data": { "value": "drift", "foreign": "stays" } }));
    if maps.get_opt(&child).await.unwrap().is_some() {
        match rng.u8(..4) {
            0 => drop(maps.delete(&child, &Default::default()).await.unwrap()),
            1 => drop(maps.patch(&child, &PatchParams::default(), &drift).await.unwrap()),
            _ => {}
        }
    }
}

/// Each scalar, empty map and empty list under its path, apart from bookkeeping.
fn leaves(object: &Value) -> BTreeMap<String, Value> {
    fn walk(path: String, value: &Value, all: &mut BTreeMap<String, Value>) {
        let below = |key: &str| format!("{path}/{}", key.replace('/', "~1"));
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, field)| walk(below(key), field, all)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, item)| walk(below(&at.to_string()), item, all))
            }
            Value::Null => {}
            _ => drop(all.insert(path, value.clone())),
        }
    }
    let mut all = BTreeMap::new();
    walk(String::new(), object, &mut all);
    let bookkeeping =
        ["/metadata/managedFields", "/metadata/resourceVersion", "/metadata/generation", "kube-runtime~1"];
    all.retain(|path, _| !bookkeeping.iter().chain(&GENERATED).any(|part| path.contains(part)));
    all
}

fn effect(before: Option<&Value>, after: Option<&Value>) -> Option<&'static str> {
    match (before, after) {
        (None, _) => Some("create"),
        (_, None) => Some("delete"),
        (Some(old), Some(new)) if old["metadata"]["uid"] != new["metadata"]["uid"] => Some("recreate"),
        (Some(old), Some(new)) => (leaves(old) != leaves(new)).then_some("update"),
    }
}

/// Each planned value is the stored one, and after an update no other has changed.
fn assert_fields_came_true(change: &Value, before: &Value, after: &Value) {
    let fields = change["fields"].as_array().unwrap();
    let path_of = |field: &Value| field["path"].as_str().unwrap().to_owned();
    for field in fields.iter().filter(|field| !GENERATED.iter().any(|part| path_of(field).contains(part))) {
        let stored = after.pointer(&path_of(field)).unwrap_or(&Value::Null);
        let (planned, actual) = (leaves(&field["after"]), leaves(stored));
        match change["effect"].as_str() {
            _ if field["after"] == "(hidden)" => {
                assert!(stored.is_string() && before.pointer(&path_of(field)) != Some(stored))
            }
            // The server fills in its defaults anew.
            Some("recreate") => {
                assert!(planned.iter().all(|(path, value)| actual.get(path) == Some(value)), "{field}")
            }
            _ => assert_eq!(planned, actual, "{change}"),
        }
    }
    if change["effect"] == "update" {
        let unplanned = |object| {
            let mut rest = leaves(object);
            rest.retain(|path, _| !fields.iter().any(|field| path.starts_with(&path_of(field))));
            rest
        };
        assert_eq!(unplanned(before), unplanned(after), "{change}");
    }
}

#[tokio::test]
async fn a_plan_equals_what_the_operator_then_does() {
    let site = Site::new().await;
    let mut owners: Vec<_> = (0..SEEDS).map(|seed| (format!("seed{seed}"), Rng::with_seed(seed))).collect();
    // The first few are new to the operator when the plan is made.
    for (owner, rng) in &mut owners[4..] {
        put(&site, owner, rng).await;
    }
    converge(&site).await;
    for (index, (owner, rng)) in owners.iter_mut().enumerate() {
        if index < 4 { put(&site, owner, rng).await } else { disturb(&site, owner, rng).await }
    }

    let before = objects(&site).await;
    let planned = plan(OPERATOR, &site.server, &["--namespace", &site.namespace, "--json"]).await;
    planned.assert(1, &[]);
    assert_eq!(objects(&site).await, before);
    converge(&site).await;
    let after = objects(&site).await;

    let planned: Value = planned.stdout.parse().unwrap();
    let mut effects_seen = BTreeSet::new();
    let mut completed = 0;
    for (owner, _) in &owners {
        let of_owner =
            planned["controllers"][0]["objects"].as_array().unwrap().iter().find(|it| it["name"] == *owner);
        let is_complete = of_owner.is_none_or(|it| it["ending"] == "completed");
        let is_its = |(_, name): &&(String, String)| name.split('-').next() == Some(owner);
        let keys: BTreeSet<_> = before.keys().chain(after.keys()).filter(is_its).collect();
        let mut actual: BTreeMap<_, _> = keys
            .into_iter()
            .filter_map(|key| Some((key, effect(before.get(key), after.get(key))?)))
            .collect();

        for change in of_owner.iter().flat_map(|it| it["changes"].as_array().unwrap()) {
            assert!(change["unknown"].is_null(), "{change}");
            let key =
                (change["kind"].as_str().unwrap().to_owned(), change["name"].as_str().unwrap().to_owned());
            let happened = actual.remove(&key);
            // A later pass writes the status again, and an owner whose last finalizer is removed goes.
            if key.0 == "Bundle" && (!is_complete || happened == Some("delete")) {
                continue;
            }
            assert_eq!(change["effect"].as_str(), happened, "{change}");
            let [old, new] = [&before, &after].map(|objects| objects.get(&key).unwrap_or(&Value::Null));
            assert_fields_came_true(change, old, new);
            effects_seen.extend(happened);
        }
        assert!(actual.is_empty() || !is_complete, "{owner} also did {actual:?}, beside {of_owner:?}");
        completed += u64::from(is_complete);
    }
    assert_eq!(effects_seen.len(), 4, "{effects_seen:?}");
    assert!(completed >= SEEDS / 3, "only {completed} plans were complete");
}
