//! A `Context` whose kind is known only at run time.

use k8s_controller::{Context, Controller, Failure, Manager, Pass};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client, CustomResourceExt, ResourceExt,
    core::{ApiResource, DynamicObject},
};
use kube_core::CustomResource;
use kube_runtime::controller::Action;
use kube_testkit::eventually;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::scene::{Running, Scene};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "dynamic.example.com", version = "v1", kind = "Note", namespaced, status = "NoteStatus")]
struct NoteSpec {
    text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NoteStatus {
    number: i64,
    observed_generation: i64,
}

struct Copier;

#[async_trait::async_trait]
impl Context for Copier {
    type Resource = DynamicObject;
    type Error = Failure;

    const FINALIZER_NAME: Option<&str> = Some("example.com/copier");

    async fn apply(
        &self,
        _: Client,
        note: &DynamicObject,
        pass: &mut Pass,
    ) -> Result<Option<Action>, Failure> {
        // Each `?` converts an error that `Failure` does not know.
        let text = note.data["spec"]["text"].as_str().ok_or_else(|| anyhow::anyhow!("no text"))?;
        let number: i64 = text.parse()?;
        let copy = DynamicObject::new(&note.name_any(), &ApiResource::erase::<ConfigMap>(&()));
        pass.children().apply(copy.data(json!({ "data": { "text": text } }))).await?;
        pass.set_status(note, |status| status["number"] = json!(number)).await?;
        Ok(None)
    }
}

#[tokio::test]
async fn a_dynamic_resource_has_a_finalizer_children_a_status_and_events_once_its_crd_has_come() {
    let scene = Scene::new().await;
    let kind = Note::api_resource();
    let api = Api::namespaced_with(scene.client.clone(), &scene.namespace, &kind);
    let copier = Controller::new_with(api, Copier, Default::default(), kind).if_served().manages_any();
    let running =
        Running::start(Manager::new("notes").add(copier).add(scene.controller::<false>(&scene.client))).await;
    scene.put("cake", "", "").await;
    scene.log.pass("cake apply completed").await;
    running.shows("/readyz", 200, "").await;

    scene.cluster.install_crd(&Note::crd()).await.unwrap();
    let notes = Api::<Note>::namespaced(scene.client.clone(), &scene.namespace);
    for (name, text) in [("good", "7"), ("bad", "seven")] {
        notes.apply("test", &Note::new(name, NoteSpec { text: text.into() })).await.unwrap();
    }
    let status = eventually("a status", || async { notes.get("good").await.unwrap().status }).await;
    assert_eq!((status.number, status.observed_generation), (7, 1));
    assert!(scene.event("bad").await.contains("invalid digit"));

    let child = scene.maps.get("good").await.unwrap();
    assert_eq!(child.owner_references()[0].kind, "Note");
    scene.delete("good").await;
    eventually("the repair", || async { scene.maps.get_opt("good").await.unwrap() }).await;
    assert_eq!(notes.get("good").await.unwrap().finalizers(), ["example.com/copier"]);
    notes.delete("good", &Default::default()).await.unwrap();
    eventually("the Note to go", || async { notes.get_opt("good").await.unwrap().is_none() }).await;
}
