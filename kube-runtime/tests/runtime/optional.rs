//! Kinds whose CRDs come and go under a running controller.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{Api, CustomResourceExt, ResourceExt};
use kube_core::CustomResource;
use kube_runtime::{
    Controller,
    controller::{Action, Failure, Request},
    watcher,
};
use kube_testkit::eventually;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    scene::{Recording, Scene},
    stepper::Stepper,
};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "child.optional.example.com", version = "v1", kind = "Probe", namespaced)]
struct ProbeSpec {}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "owner.optional.example.com", version = "v1", kind = "Late", namespaced)]
struct LateSpec {}

/// What each pass was told: whether the kind is served, and how many objects it has.
type Answers = Mutex<Vec<(bool, usize)>>;

async fn probe_if_possible(request: Request<ConfigMap>, answers: Arc<Answers>) -> Result<Action, Failure> {
    let (pass, children) = (&request.pass, request.pass.children());
    let is_served = pass.is_served::<Probe>().await?;
    if is_served {
        children.apply(Probe::new("probe", ProbeSpec {})).await?;
    }
    children.prune().await?;
    let count = pass.read_all::<Probe>(&Default::default()).await?.len();
    answers.lock().push((is_served, count));
    Ok(Action::await_change())
}

#[tokio::test]
async fn an_optional_child_follows_its_crd_and_nothing_fails_or_spins() {
    let scene = Scene::new().await;
    scene.put_state("owner", "").await;
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config()).with_field_manager("tests");
    let controller = controller.manages_if_served::<Probe>().reads_if_served::<Probe>();
    let (monitor, answers, errors) =
        (controller.monitor(), Arc::new(Answers::default()), Arc::new(Mutex::new(Vec::new())));
    let runs = controller.run_requests(probe_if_possible, Arc::clone(&answers));
    let _running = AbortOnDropHandle::new(tokio::spawn(runs.for_each({
        let errors = Arc::clone(&errors);
        move |report| {
            errors.lock().extend(report.err().map(|error| format!("{error:?}")));
            std::future::ready(())
        }
    })));
    let is_told = async |answer| {
        eventually(&format!("{answer:?}"), || async { answers.lock().last() == Some(&answer) }).await;
    };
    is_told((false, 0)).await;
    monitor.check_ready().unwrap();
    assert_eq!(monitor.watches().iter().filter(|watch| !watch.served).count(), 2);

    scene.plane.install_crd(&Probe::crd()).await.unwrap();
    is_told((true, 1)).await;
    let first = scene.direct_api::<Probe>().get("probe").await.unwrap();

    let mut moved_on = Probe::crd();
    let mut second_version = moved_on.spec.versions[0].clone();
    (second_version.name, second_version.storage) = ("v2".into(), false);
    moved_on.spec.versions[0].served = false;
    moved_on.spec.versions.push(second_version);
    scene.plane.install_crd(&moved_on).await.unwrap();
    is_told((false, 0)).await;
    scene.plane.install_crd(&Probe::crd()).await.unwrap();
    is_told((true, 1)).await;
    assert_eq!(scene.direct_api::<Probe>().get("probe").await.unwrap().uid(), first.uid());

    let definitions = Api::<CustomResourceDefinition>::all(scene.direct.clone());
    definitions.delete(&Probe::crd().name_any(), &Default::default()).await.unwrap();
    is_told((false, 0)).await;
    eventually("the watches to hear of it", || async {
        scene.open_watches("probes") == 0
            && monitor.watches().iter().filter(|watch| !watch.served).count() == 2
    })
    .await;
    assert_eq!(*errors.lock(), [""; 0]);
    assert!(answers.lock().len() < 25 && scene.proxy.requests().len() < 80, "{answers:?}");
}

#[tokio::test]
async fn a_controller_waits_for_its_own_crd() {
    let scene = Scene::new().await;
    let recording =
        Recording::of(Controller::new(scene.api::<Late>(), watcher::Config::default()).if_served());
    eventually("the first answer", || async { recording.monitor.watches()[0].synced }).await;
    recording.monitor.check_ready().unwrap();
    assert!(recording.monitor.watches()[0].to_string().contains("waits for the server to serve"));

    scene.plane.install_crd(&Late::crd()).await.unwrap();
    scene.put::<Late>("first", serde_json::json!({ "spec": {} })).await;
    recording.expect_state("first", "").await;
    assert_eq!(recording.monitor.watches()[0].errors, 0);
}

#[tokio::test]
async fn a_program_falls_back_to_the_version_that_is_served_and_prunes_there() {
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(
        group = "versions.optional.example.com",
        version = "v2",
        kind = "Dial",
        root = "NewDial",
        namespaced
    )]
    struct NewDialSpec {}
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "versions.optional.example.com", version = "v1", kind = "Dial", namespaced)]
    struct DialSpec {}

    let scene = Scene::new().await;
    scene.plane.install_crd(&Dial::crd()).await.unwrap();
    scene.put_state("owner", "").await;
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config()).with_field_manager("tests");
    let mut stepper = Stepper::of(controller.manages_if_served::<NewDial>().manages_if_served::<Dial>());
    let turn = stepper.next().await;
    stepper.caches_sync().await;
    turn.pass.children().apply(Dial::new("dial", DialSpec {})).await.unwrap();

    let turn = stepper.again(turn).await;
    assert!(!turn.pass.is_served::<NewDial>().await.unwrap() && turn.pass.is_served::<Dial>().await.unwrap());
    turn.pass.children().prune().await.unwrap();
    assert!(scene.direct_api::<Dial>().get_opt("dial").await.unwrap().is_none());
}
