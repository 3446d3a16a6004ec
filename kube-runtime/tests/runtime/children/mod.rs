//! Children in the owner's namespace, in another, and in another cluster.

mod any_kind;
mod batches;
mod content;
mod copies;
mod costs;
mod once;
mod places;
mod removal;
mod repair;
mod writing;

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Resource,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
};
use kube_runtime::{
    Clusters, Config, Controller, Informer,
    clusters::{ManualProvider, Member},
    owner::OwnerStamp,
    pass::Children,
};
use kube_testkit::eventually;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    scene::Scene,
    stepper::{Stepper, Turn},
};

const MANAGER: &str = "tests.example.com";
const RECORD: &str = "children.kube-runtime/tests.example.com";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    OwnNamespace,
    OtherNamespace,
    OtherCluster,
}

const PLACES: [Place; 3] = [Place::OwnNamespace, Place::OtherNamespace, Place::OtherCluster];

/// The ConfigMap `owner`, whose children are Secrets in one place.
struct Family {
    place: Place,
    home: Scene,
    /// The children's namespace, and the proxy in front of their server.
    far: Scene,
    spokes: ManualProvider,
    clusters: Clusters,
}

impl Family {
    async fn new(place: Place) -> Self {
        Self::on(Scene::new().await, place).await
    }

    async fn on(home: Scene, place: Place) -> Self {
        home.put_state("owner", "").await;
        let far = match place {
            Place::OwnNamespace => home.with_namespace(home.namespace.clone()),
            Place::OtherNamespace => home.with_namespace(home.plane.namespace().await.unwrap()),
            // Behind a proxy of its own, the server is another cluster to the library.
            Place::OtherCluster => Scene::new().await,
        };
        let spokes = ManualProvider::new();
        spokes.add(Member::new("east", far.proxied.clone()));
        let clusters = Clusters::new("spokes", spokes.clone());
        Self { place, home, far, spokes, clusters }
    }

    fn start(&self) -> Stepper<ConfigMap> {
        self.start_with(Config::default())
    }

    fn start_with(&self, config: Config) -> Stepper<ConfigMap> {
        Stepper::of(self.controller().with_config(config))
    }

    fn controller(&self) -> Controller<ConfigMap> {
        let controller = Controller::new(self.home.api::<ConfigMap>(), self.home.config());
        let controller = controller.manages::<Secret>().with_field_manager(MANAGER);
        let labelled = kube_runtime::watcher::Config::default().labels("kube-runtime/managed-by");
        match self.place {
            Place::OwnNamespace => controller,
            Place::OtherNamespace => controller
                .manages_informer(&Informer::new(self.far.api::<PartialObjectMeta<Secret>>(), labelled)),
            Place::OtherCluster => {
                let secrets = Informer::<PartialObjectMeta<Secret>>::builder(&self.clusters);
                controller
                    .manages_informer(&secrets.namespaces([&self.far.namespace]).config(labelled).start())
            }
        }
    }

    /// Ends a controller in the middle of its pass. A new one then shares no cache with it.
    async fn stop(&self, stepper: Stepper<ConfigMap>, turn: Turn<ConfigMap>) {
        drop((stepper, turn));
        eventually("the watches to end", || async { self.far.open_watches("secrets") == 0 }).await;
    }

    fn children(&self, turn: &Turn<ConfigMap>) -> Children {
        let pass = turn.pass.in_namespace(&self.far.namespace);
        match self.place {
            Place::OtherCluster => pass.in_cluster(&self.clusters.iter().next().unwrap()).children(),
            _ => pass.children(),
        }
    }

    /// Waits until the children's cache has synced, since another cluster does not hold up the start.
    async fn first_turn(&self, stepper: &mut Stepper<ConfigMap>) -> Turn<ConfigMap> {
        self.clusters.wait_until_synced().await;
        let turn = stepper.next().await;
        stepper.caches_sync().await;
        turn
    }

    fn secrets(&self) -> Api<Secret> {
        self.far.direct_api()
    }

    async fn names(&self) -> Vec<String> {
        let secrets = self.secrets().list(&Default::default()).await.unwrap();
        secrets.into_iter().filter_map(|secret| secret.metadata.name).collect()
    }

    async fn owner(&self) -> Option<ConfigMap> {
        self.home.direct_api().get_opt("owner").await.unwrap()
    }

    /// The requests for Secrets that `work` makes.
    async fn requests_of(&self, work: impl Future<Output = ()>) -> Vec<String> {
        let mut requests = self.far.requests_of(work).await;
        // A provider probes its clusters, and the owner may be behind the same proxy.
        requests.retain(|request| ![" owner", " api"].iter().any(|end| request.ends_with(end)));
        requests
    }
}

/// A controller of the ConfigMap `owner`, whose children are beside it.
async fn owner_of<Child>(scene: &Scene) -> Stepper<ConfigMap>
where
    Child: Resource<DynamicType = ()> + Send + Sync + 'static,
{
    scene.put_state("owner", "").await;
    let owners = scene.config().fields("metadata.name=owner");
    Stepper::of(Controller::new(scene.api(), owners).with_field_manager(MANAGER).manages::<Child>())
}

fn typed<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

/// Does what `kubectl edit` would.
async fn edit<K>(scene: &Scene, name: &str, patch: Value) -> K
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + 'static,
{
    scene.direct_api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

/// Ends a pass, and gives one that has heard of all changes to the Secrets so far.
async fn after_changes(
    family: &Family,
    stepper: &mut Stepper<ConfigMap>,
    turn: Turn<ConfigMap>,
) -> Turn<ConfigMap> {
    // A watch keeps the order of its events, so this object's comes last.
    let name = format!("marker-{}", fastrand::u32(..));
    let stamp = OwnerStamp::new(&turn.cluster, &*turn.object).unwrap();
    let labels = json!({ "kube-runtime/managed-by": MANAGER });
    let mark = json!({ "manager": "another", "kind": "", "name": "", "owner": stamp }).to_string();
    let marker = json!({ "metadata": { "name": name, "labels": labels, "annotations": { "kube-runtime/child": mark } } });
    family.secrets().create(&Default::default(), &typed(marker)).await.unwrap();
    family.far.delete::<Secret>(&name).await;
    drop(turn);
    loop {
        let turn = stepper.next().await;
        if turn.reasons.iter().any(|reason| reason.to_string().contains(&name)) {
            return turn;
        }
    }
}

fn secret(name: &str, text: &str) -> Secret {
    let data = [("text".to_owned(), k8s_openapi::ByteString(text.into()))];
    Secret {
        data: Some(data.into()),
        ..serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap()
    }
}

fn text(secret: &Secret) -> &str {
    std::str::from_utf8(&secret.data.as_ref().unwrap()["text"].0).unwrap()
}
