//! An operator with a child of each sort, which says what each of its passes has found.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_controller::{
    Context, Controller, Error, Failure, Outcome, Pass, Phase, ReconcileObserver, ReconcileRecord,
    events::{Event, EventRecorder, EventType},
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret, Service},
};
use kube_client::{Api, Client, ResourceExt, core::DynamicObject};
use kube_core::CustomResource;
use kube_runtime::{
    Informer,
    controller::Action,
    pass::{self, Children, JobState},
    watcher,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// The annotation in which a child of `create_once` has its number, and an owner the number of its latest touch.
pub(super) const SERIAL: &str = "serial";
const RETRY: Duration = Duration::from_millis(300);

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "actors.example.com", version = "v1", kind = "Shop", namespaced)]
pub(super) struct ShopSpec {
    /// How many ConfigMaps it has beside it.
    pub(super) maps: u8,
    pub(super) text: String,
    /// Whether it has a ConfigMap in the far namespace.
    pub(super) far: bool,
    /// The `nodeSelector` of its Pod, which no update can change.
    pub(super) zone: String,
    /// The key of its Job.
    pub(super) job: String,
}

/// What is the same for all passes of one test.
#[derive(Clone, Debug, Default)]
pub(super) struct Style {
    pub(super) derives_names: bool,
    pub(super) keeps_jobs: bool,
    pub(super) has_far_password: bool,
    /// Whether it declares no kind, and applies `DynamicObject`s in stages.
    pub(super) is_dynamic: bool,
}

/// What the operator's processes have seen.
#[derive(Default)]
pub(super) struct Findings {
    /// How many children `make` has described.
    pub(super) made: u64,
    pub(super) last_pass: LastPass,
    /// The touch that the last finished pass was of.
    pub(super) finished_touch: u64,
    pub(super) failed_passes: usize,
    last_note: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct LastPass {
    touch: u64,
    /// The serial number of each child that was made once, by its key.
    pub(super) serials: BTreeMap<String, u64>,
    pub(super) job: Option<JobState>,
    pub(super) errors: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Keeper {
    pub(super) style: Style,
    pub(super) far: String,
    pub(super) findings: Arc<Mutex<Findings>>,
}

impl Keeper {
    pub(super) fn controller(self, client: Client, home: &str) -> Controller<Self> {
        self.findings.lock().last_note.clear();
        let controller = Controller::namespaced(client.clone(), self.clone(), home, Default::default())
            .with_event_recorder(Arc::new(EventRecorder::new(client.clone(), "keeper".into())))
            .with_observer(Arc::new(self.clone()));
        if self.style.is_dynamic {
            return controller.manages_any();
        }
        let labelled = || watcher::Config::default().labels("kube-runtime/managed-by");
        let maps =
            Informer::new(Api::<ConfigMap>::namespaced(client.clone(), &self.far).metadata(), labelled());
        let secrets = Informer::new(Api::<Secret>::namespaced(client, &self.far).metadata(), labelled());
        controller
            .manages::<ConfigMap>()
            .manages::<Secret>()
            .manages::<Service>()
            .manages::<Pod>()
            .manages::<Job>()
            .manages_informer(&maps)
            .manages_informer(&secrets)
    }

    /// The result of each child, or of all together if they are one batch.
    async fn put(&self, children: &Children, objects: Vec<(u8, Value)>) -> Vec<Result<(), pass::Error>> {
        if self.style.is_dynamic {
            let in_stage = |(stage, mut object): (u8, Value)| {
                object["metadata"]["annotations"] = json!({ pass::STAGE: stage.to_string() });
                typed::<DynamicObject>(object)
            };
            return vec![
                children.apply_all(Vec::from_iter(objects.into_iter().map(in_stage))).await.map(drop),
            ];
        }
        let mut results = Vec::new();
        for (_, object) in objects {
            results.push(match object["kind"].as_str().unwrap() {
                "Service" => children.apply(typed::<Service>(object)).await.map(drop),
                "Pod" => children.apply(typed::<Pod>(object)).await.map(drop),
                _ => children.apply(typed::<ConfigMap>(object)).await.map(drop),
            });
        }
        results
    }

    /// A child that is to be made once, with a new serial number.
    fn numbered<K: DeserializeOwned>(&self, name: String, mut child: Value) -> K {
        let mut findings = self.findings.lock();
        findings.made += 1;
        child["metadata"] = json!({ "annotations": { SERIAL: findings.made.to_string() } });
        child["metadata"][if self.style.derives_names { "generateName" } else { "name" }] = name.into();
        typed(child)
    }
}

fn typed<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap()
}

pub(super) fn serial_of(object: &impl ResourceExt) -> u64 {
    object.annotations().get(SERIAL).map_or(0, |serial| serial.parse().unwrap())
}

#[async_trait::async_trait]
impl Context for Keeper {
    type Resource = Shop;
    type Error = Failure;

    /// It goes on after an error, so that one child's trouble excuses no other.
    async fn apply(&self, _: Client, shop: &Shop, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        let (spec, name) = (&shop.spec, shop.name_any());
        let (near, far) = (pass.children(), pass.in_namespace(&self.far).children());
        let mut found = LastPass { touch: serial_of(shop), ..LastPass::default() };
        let mut results = Vec::new();

        let object = |kind: &str, name: &str, field: &str, content: Value| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name }, field: content });
        let map = |suffix: &str| {
            object("ConfigMap", &format!("{name}-{suffix}"), "data", json!({ "text": spec.text }))
        };
        for number in 0..spec.maps {
            results.extend(self.put(&near, vec![(number, map(&number.to_string()))]).await);
        }
        if spec.far {
            results.extend(self.put(&far, vec![(0, map("far"))]).await);
        }
        let service = object("Service", &name, "spec", json!({ "ports": [{ "name": "web", "port": 80 }] }));
        let containers = json!([{ "name": "a", "image": "a" }]);
        let pod = object(
            "Pod",
            &name,
            "spec",
            json!({ "containers": containers, "nodeSelector": { "zone": spec.zone } }),
        );
        results.extend(self.put(&near.recreating(), vec![(0, service), (1, pod)]).await);

        let passwords = [("password", &near), ("token", &far)];
        for (key, children) in &passwords[..1 + usize::from(self.style.has_far_password)] {
            let secret = children
                .create_once(key, || self.numbered::<Secret>(format!("{name}-{key}"), json!({})))
                .await;
            found.serials.extend(secret.as_ref().map(|secret| (key.to_string(), serial_of(secret))));
            results.push(secret.map(drop));
        }
        let job = json!({ "spec": { "template": { "spec": { "containers": containers, "restartPolicy": "Never" } } } });
        let run = near.run_job(&spec.job, || self.numbered(format!("{name}-{}", spec.job), job)).await;
        results.push(run.map(|run| {
            found.serials.extend(run.job.map(|job| (spec.job.clone(), serial_of(&job))));
            found.job = Some(run.state);
        }));

        if self.style.keeps_jobs {
            near.keep::<Job>(|_| true);
        }
        results.push(near.prune().await);
        found.errors = results.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
        // An Event's note is cut at 1 kB.
        let causes: Vec<String> =
            found.errors.iter().map(|error| error.chars().take(140).collect()).collect();
        self.findings.lock().last_pass = found;
        if causes.is_empty() { Ok(None) } else { Err(causes.join("; ").into()) }
    }

    fn error_action(self: Arc<Self>, _: Arc<Shop>, _: &Error<Failure>, _: u32) -> Action {
        Action::requeue(RETRY)
    }

    /// With retries as quick as these, repeats would use up the recorder's burst.
    fn failure_event(&self, shop: &Shop, _: Phase, error: &Error<Failure>) -> Option<Event> {
        let note = error.display_chain();
        let of_this_owner = format!("{:?} {note}", shop.uid());
        if std::mem::replace(&mut self.findings.lock().last_note, of_this_owner.clone()) == of_this_owner {
            return None;
        }
        let (reason, action) = ("ReconcileFailed".into(), "Reconcile".into());
        Some(Event { type_: EventType::Warning, reason, action, note: Some(note), related: None })
    }
}

impl ReconcileObserver for Keeper {
    fn reconciled(&self, record: &ReconcileRecord<'_>) {
        let mut findings = self.findings.lock();
        findings.finished_touch = findings.last_pass.touch.max(findings.finished_touch);
        findings.failed_passes += usize::from(record.outcome == Outcome::Failed);
    }
}
