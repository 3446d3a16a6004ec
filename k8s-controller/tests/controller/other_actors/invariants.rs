//! What must hold once the operator and the garbage collector have come to rest.
//!
//! 1. Nothing was deleted or changed that the operator did not make or adopt.
//! 2. No child of `create_once` was made again while it, or the owner's record, survived.
//! 3. The children are as the program asked, or the owner has an Event with one of the [`Cause`]s.
//! 4. Nothing is left once the owner has gone, unless it was orphaned, or restored and never adopted. A child of an
//!    undeclared kind may also be left if someone has removed the owner's record.
//! 5. An idle pass makes no request.

use http::Method;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret, Service},
};
use kube_client::{Resource, ResourceExt};
use kube_runtime::owner::OwnerStamp;
use kube_testkit::eventually_within;
use serde_json::{Value, json};

use super::{
    model::{Model, Protection},
    operator::Shop,
    world::{PATIENCE, Thing},
};

/// The first passes after a change may still hear of its events.
const PASSES_UNTIL_IDLE: usize = 8;

/// All reasons for which a child may be missing.
#[derive(Clone, Copy, Debug)]
enum Cause {
    /// Someone else's object has its name.
    NameTaken,
    /// It was made once, and someone has deleted it.
    Lost,
    NamespaceDeleted,
}

impl Cause {
    fn words(self) -> &'static str {
        match self {
            Self::NameTaken => "exists and does not belong",
            Self::Lost => "was made once and has been deleted",
            Self::NamespaceDeleted => "cannot ",
        }
    }
}

/// A child that the program asks for.
struct Wanted {
    kind: String,
    is_far: bool,
    /// Its name, or how a derived name begins.
    name: String,
    /// A JSON pointer, and the value there.
    field: Option<(&'static str, Value)>,
}

impl Wanted {
    fn new<K: Resource<DynamicType = ()>>(
        is_far: bool,
        name: String,
        field: Option<(&'static str, Value)>,
    ) -> Self {
        Self { kind: K::kind(&()).into_owned(), is_far, name, field }
    }
}

impl Model {
    /// Runs the operator until all is as it should be. Only its own triggers and retries start passes until then.
    pub(super) async fn settle(&mut self) {
        self.world.start().await;
        match self.live_owner().await {
            Some(owner) => {
                let has_failed =
                    eventually_within(PATIENCE, "the wanted children", || self.compare_with_wish(&owner))
                        .await;
                self.check_idle_pass(has_failed).await;
                self.check_made_once(&owner).await;
            }
            None => {
                if self.is_home_deleted {
                    self.namespace_goes(&self.world.home).await;
                }
                self.world.owner_goes().await;
                eventually_within(PATIENCE, "the children to go", || self.find_leftovers()).await;
            }
        }
        self.has_unsettled_delete = false;
        self.check_foreign_objects().await;
        self.check_orphans_were_spared();
        let recreates = |it: &kube_testkit::LoggedRequest| {
            it.method == Method::DELETE
                && !self.has_deleted_batch
                && (it.uri.path().contains("/services/")
                    || it.uri.path().contains("/pods/") && !self.has_zone_changed)
        };
        assert_eq!(
            self.world.writes().iter().find(|it| recreates(it)).map(|it| &it.uri),
            None,
            "an unchanged wish deleted a child"
        );
    }

    pub(super) async fn namespace_goes(&self, name: &str) {
        eventually_within(PATIENCE, "the namespace to go", || async {
            self.world.namespaces().get_opt(name).await.unwrap().is_none()
        })
        .await;
    }

    fn wanted(&self, owner: &Shop) -> Vec<Wanted> {
        let (spec, text) = (&owner.spec, || Some(("/data/text", json!(owner.spec.text))));
        let mut wanted: Vec<_> = (0..spec.maps)
            .map(|number| Wanted::new::<ConfigMap>(false, format!("shop-{number}"), text()))
            .collect();
        wanted.push(Wanted::new::<Service>(false, "shop".into(), Some(("/spec/ports/0/port", json!(80)))));
        wanted.push(Wanted::new::<Pod>(
            false,
            "shop".into(),
            Some(("/spec/nodeSelector/zone", json!(spec.zone))),
        ));
        wanted.push(Wanted::new::<Secret>(false, "shop-password".into(), None));
        wanted.push(Wanted::new::<Job>(false, format!("shop-{}", spec.job), None));
        if spec.far {
            wanted.push(Wanted::new::<ConfigMap>(true, "shop-far".into(), text()));
        }
        if self.world.keeper.style.has_far_password {
            wanted.push(Wanted::new::<Secret>(true, "shop-token".into(), None));
        }
        wanted
    }

    fn stands_for(&self, thing: &Thing, wanted: &Wanted) -> bool {
        let is_far = thing.object.namespace().as_ref() == Some(&self.world.far);
        thing.kind.kind == wanted.kind
            && is_far == wanted.is_far
            && thing.object.name_any().starts_with(&wanted.name)
    }

    /// Invariant 3. It gives whether a child is missing for a good cause.
    async fn compare_with_wish(&self, owner: &Shop) -> Result<bool, String> {
        let (things, wanted) = (self.world.things().await, self.wanted(owner));
        let (foreign, children): (Vec<_>, Vec<_>) =
            things.iter().partition(|thing| self.foreign.contains_key(&thing.uid()));
        let mut causes = Vec::new();
        for wanted in &wanted {
            let present: Vec<_> = children.iter().filter(|child| self.stands_for(child, wanted)).collect();
            let is_right = |child: &&&Thing| {
                let has_field = wanted
                    .field
                    .as_ref()
                    .is_none_or(|(path, value)| child.object.data.pointer(path) == Some(value));
                has_field
                    && is_of(child, owner)
                    && child.object.labels().contains_key("kube-runtime/managed-by")
            };
            if present.iter().any(is_right) {
                continue;
            }
            let is_name_taken =
                foreign.iter().any(|it| self.stands_for(it, wanted) && it.object.name_any() == wanted.name);
            causes.push((
                wanted,
                match &*wanted.kind {
                    _ if !present.is_empty() => return Err(format!("not as wanted: {present:?}")),
                    _ if is_name_taken => Cause::NameTaken,
                    _ if wanted.is_far && self.is_far_deleted => Cause::NamespaceDeleted,
                    "Secret" => Cause::Lost,
                    // `check_made_once` looks at what the program has heard of it.
                    "Job" => continue,
                    kind => return Err(format!("{kind} {} is missing", wanted.name)),
                },
            ));
        }
        // A batch that fails keeps `prune` from removing anything.
        let is_prune_held_up =
            self.world.keeper.style.is_dynamic && causes.iter().any(|(wanted, _)| wanted.kind == "ConfigMap");
        for child in
            children.iter().filter(|child| !wanted.iter().any(|wanted| self.stands_for(child, wanted)))
        {
            let is_kept = child.is::<Job>()
                && self.world.keeper.style.keeps_jobs
                && child.object.labels().contains_key("kube-runtime/managed-by");
            let is_allowed = if is_of(child, owner) { is_kept } else { self.excused.contains(&child.uid()) };
            if !is_allowed && !is_prune_held_up && !self.unrecorded.contains(&child.uid()) {
                return Err(format!("not wanted: {child:?}"));
            }
        }

        let errors = self.world.keeper.findings.lock().last_pass.errors.clone();
        if errors.len() != causes.len() {
            return Err(format!("{} children are missing, and the errors are {errors:?}", causes.len()));
        }
        let events = if causes.is_empty() { Vec::new() } else { self.world.events_of(owner).await };
        for (wanted, cause) in &causes {
            let says_why = |part: &str| {
                part.contains(&wanted.name)
                    && (part.contains(cause.words()) || matches!(cause, Cause::NamespaceDeleted))
            };
            if !events.iter().flat_map(|event| event.split("; ")).any(says_why) {
                return Err(format!("no Event says {cause:?} of {}: {events:?}", wanted.name));
            }
        }
        Ok(!causes.is_empty())
    }

    /// Invariant 5. A pass that fails asks the server again, which is how it learns that the cause has gone.
    async fn check_idle_pass(&mut self, has_failed: bool) {
        let mut requests = Vec::new();
        for _ in 0..PASSES_UNTIL_IDLE {
            let writes = self.world.writes().len();
            requests = self.world.pass().await;
            if requests.is_empty() || has_failed && self.world.writes().len() == writes {
                return;
            }
        }
        panic!("an idle pass makes requests: {requests:#?}");
    }

    /// Invariant 2. Afterwards, what the operator has fulfilled is protected.
    async fn check_made_once(&mut self, owner: &Shop) {
        let (pass, newest) = {
            let findings = self.world.keeper.findings.lock();
            (findings.last_pass.clone(), findings.made)
        };
        let has_job = pass.serials.contains_key(&owner.spec.job);
        assert!(
            pass.job.is_some_and(|state| has_job || state != kube_runtime::pass::JobState::Running),
            "{pass:?}"
        );
        for (key, serial) in pass.serials {
            let protection = self.protected.insert(key.clone(), Protection { newest, is_recorded: true });
            assert!(protection.is_none_or(|protection| serial <= protection.newest), "{key} was made again");
        }
        for child in self.children().await.iter().filter(|child| is_of(child, owner)) {
            self.excused.remove(&child.uid());
        }
    }

    /// Invariant 4.
    async fn find_leftovers(&self) -> Result<(), String> {
        let mut left = self.children().await;
        left.retain(|child| {
            let may_stay = self.excused.contains(&child.uid()) || self.unrecorded.contains(&child.uid());
            !may_stay || !child.object.owner_references().is_empty()
        });
        if left.is_empty() { Ok(()) } else { Err(format!("{left:?}")) }
    }

    /// Invariant 1. The garbage collector may change or delete a copy that has an owner reference, whose name is unique.
    async fn check_foreign_objects(&self) {
        let (things, writes) = (self.world.things().await, self.world.writes());
        for (uid, made) in &self.foreign {
            if made.object.owner_references().is_empty() {
                let version = things
                    .iter()
                    .find(|thing| thing.uid() == *uid)
                    .map(|thing| thing.object.resource_version());
                assert_eq!(version, Some(made.object.resource_version()), "{} was touched", made.path());
            } else {
                assert!(
                    !writes.iter().any(|write| write.uri.path().ends_with(&made.path())),
                    "{} was touched",
                    made.path()
                );
            }
        }
    }

    /// The other half of invariant 4.
    pub(super) fn check_orphans_were_spared(&self) {
        let Some(earlier) = self.orphaned_at else { return };
        let deletes =
            self.world.writes().into_iter().skip(earlier).filter(|write| write.method == Method::DELETE);
        assert_eq!(
            deletes.map(|write| write.uri.to_string()).collect::<Vec<_>>(),
            [""; 0],
            "an orphan was deleted"
        );
    }
}

/// Whether it would go with this owner.
fn is_of(child: &Thing, owner: &Shop) -> bool {
    let referenced = child.object.owner_references().first().map(|reference| reference.uid.clone());
    referenced.or_else(|| Some(OwnerStamp::of(&child.object.metadata)?.uid)) == owner.uid()
}
