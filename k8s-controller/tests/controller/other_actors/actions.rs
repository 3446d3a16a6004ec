//! What people and tools do. Unless an action says otherwise, it does not wait for the operator.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret, Service},
};
use kube_client::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    model::{Backup, Model, Protection},
    operator::{Shop, ShopSpec, serial_of},
    world::{OWNER, Thing},
};

const JOBS: [&str; 3] = ["monday", "tuesday", "friday"];
const RECORD: &str = "children.kube-runtime/shop.actors.example.com";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Settle,
    Stop,
    Start,
    EditSpec,
    EditChild,
    StripLabels,
    Copy,
    Rename,
    DeleteChild,
    ExpireJob,
    DropRecord,
    BackUp,
    Restore,
    DeleteOwner(Policy),
    CreateOwner,
    ToggleAdmission,
    DeleteNamespace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Background,
    Foreground,
    Orphan,
}

/// Each with how often it is chosen.
const WITH_OWNER: [(Action, usize); 18] = [
    (Action::Settle, 8),
    (Action::Stop, 8),
    (Action::Start, 3),
    (Action::EditSpec, 10),
    (Action::EditChild, 6),
    (Action::StripLabels, 8),
    (Action::Copy, 8),
    (Action::Rename, 3),
    (Action::DeleteChild, 5),
    (Action::ExpireJob, 5),
    (Action::DropRecord, 2),
    (Action::BackUp, 8),
    (Action::Restore, 3),
    (Action::DeleteOwner(Policy::Background), 4),
    (Action::DeleteOwner(Policy::Foreground), 3),
    (Action::DeleteOwner(Policy::Orphan), 5),
    (Action::ToggleAdmission, 3),
    (Action::DeleteNamespace, 1),
];
const WITHOUT_OWNER: [(Action, usize); 7] = [
    (Action::Settle, 3),
    (Action::Stop, 1),
    (Action::StripLabels, 1),
    (Action::Copy, 1),
    (Action::DeleteChild, 1),
    (Action::Restore, 5),
    (Action::CreateOwner, 6),
];

impl Model {
    pub(super) async fn begin(&mut self) {
        if self.rng.bool() {
            self.toggle_admission().await;
        }
        self.world.start().await;
        self.create_owner().await;
        if self.rng.u8(..4) > 0 {
            self.settle().await;
        }
    }

    /// Deletes the owner, so that each sequence shows that nothing is left.
    pub(super) async fn end(&mut self) {
        if self.live_owner().await.is_some() {
            self.history.push("the last delete".into());
            self.delete_owner(Policy::Background).await;
            self.settle().await;
        }
    }

    pub(super) async fn live_owner(&self) -> Option<Shop> {
        self.world
            .owner()
            .await
            .filter(|owner| owner.metadata.deletion_timestamp.is_none() && !self.is_home_deleted)
    }

    pub(super) async fn act(&mut self) {
        let choices = if self.live_owner().await.is_some() { &WITH_OWNER[..] } else { &WITHOUT_OWNER[..] };
        let weighted: Vec<_> =
            choices.iter().flat_map(|&(action, weight)| std::iter::repeat_n(action, weight)).collect();
        let action = weighted[self.rng.usize(..weighted.len())];
        self.history.push(format!("{action:?}"));
        match action {
            Action::Settle => self.settle().await,
            Action::Stop => {
                if self.has_unsettled_delete {
                    self.settle().await;
                }
                self.world.stop().await;
            }
            Action::Start => self.world.start().await,
            Action::EditSpec => {
                let spec = self.any_spec();
                self.world.patch_owner(json!({ "spec": spec })).await;
            }
            Action::EditChild => self.edit_child().await,
            Action::StripLabels => {
                let labels =
                    if self.rng.bool() { json!(null) } else { json!({ "kube-runtime/managed-by": null }) };
                if let Some(child) = self.any_child(|_| true).await {
                    self.world.patch(&child, json!({ "metadata": { "labels": labels } })).await;
                }
            }
            Action::Copy | Action::Rename => {
                let Some(child) = self.any_child(|_| true).await else { return };
                self.copy(&child).await;
                if action == Action::Rename {
                    self.delete_child(&child).await;
                }
            }
            Action::DeleteChild => {
                if let Some(child) = self.any_child(|_| true).await {
                    self.delete_child(&child).await;
                }
            }
            Action::ExpireJob => {
                if let Some(job) = self.any_child(Thing::is::<Job>).await {
                    self.world.complete(&job).await;
                    self.delete_child(&job).await;
                }
            }
            Action::DropRecord => {
                // As `kubectl replace` does.
                self.world.patch_owner(json!({ "metadata": { "annotations": { RECORD: null } } })).await;
                self.lose_record().await;
            }
            Action::BackUp => {
                self.settle().await;
                let owner = self.world.owner().await.unwrap();
                self.backup = Some(Backup {
                    owner,
                    children: self.children().await,
                    protected: self.protected.clone(),
                });
            }
            Action::Restore => self.restore().await,
            Action::DeleteOwner(policy) => self.delete_owner(policy).await,
            Action::CreateOwner => self.create_owner().await,
            Action::ToggleAdmission => self.toggle_admission().await,
            Action::DeleteNamespace => self.delete_namespace().await,
        }
    }

    fn any_spec(&mut self) -> ShopSpec {
        let is_in_south = self.rng.u8(..8) == 0;
        self.has_zone_changed |= is_in_south;
        ShopSpec {
            maps: self.rng.u8(..4),
            text: self.rng.u8(..3).to_string(),
            far: self.rng.u8(..4) > 0,
            zone: if is_in_south { "south" } else { "north" }.into(),
            job: JOBS[self.rng.usize(..JOBS.len())].into(),
        }
    }

    /// All that the operator has made, or that was restored from that.
    pub(super) async fn children(&self) -> Vec<Thing> {
        let mut things = self.world.things().await;
        things.retain(|thing| !self.foreign.contains_key(&thing.uid()));
        things
    }

    async fn any_child(&mut self, is_fit: impl Fn(&Thing) -> bool) -> Option<Thing> {
        let mut children = self.children().await;
        children.retain(is_fit);
        let child = self.rng.choice(children)?;
        self.history.push(format!("  of {}", child.path()));
        Some(child)
    }

    async fn edit_child(&mut self) {
        let Some(child) = self.any_child(|_| true).await else { return };
        let patch = if child.is::<ConfigMap>() {
            json!({ "data": { "text": "spoilt" } })
        } else if child.is::<Service>() {
            json!({ "spec": { "ports": [{ "name": "web", "port": 81 }] } })
        } else if child.is::<Pod>() && self.rng.bool() {
            json!({ "metadata": { "labels": { "seen": "true" } } })
        } else {
            json!({ "metadata": { "annotations": { "note": self.history.len().to_string() } } })
        };
        self.world.patch(&child, patch).await;
    }

    /// With all of its marks: under another name, into the other namespace, or onto a name that the operator may want.
    async fn copy(&mut self, child: &Thing) {
        let mut copy = child.exported();
        let meta = &mut copy.object.metadata;
        let is_at_home = meta.namespace.as_ref() == Some(&self.world.home);
        let new_name = format!("a-copy-{}", self.history.len());
        match self.rng.u8(..4) {
            0 if child.is::<ConfigMap>() || child.is::<Secret>() => {
                meta.namespace = Some(if is_at_home { &self.world.far } else { &self.world.home }.clone());
                meta.owner_references = None;
            }
            1 if child.is::<ConfigMap>() && meta.name.as_deref() != Some("shop-2") => {
                (meta.namespace, meta.name) = (Some(self.world.home.clone()), Some("shop-2".into()));
                meta.owner_references = None;
            }
            2 => (meta.name, meta.owner_references) = (Some(new_name), None),
            _ => meta.name = Some(new_name),
        }
        self.history.push(format!("  to {}", copy.path()));
        if let Some(created) = self.world.create(&copy).await {
            self.foreign.insert(created.uid(), created);
        }
    }

    async fn delete_child(&mut self, child: &Thing) {
        self.world.delete(child).await;
        self.protected
            .retain(|key, protection| protection.is_recorded || !child.object.name_any().contains(key));
    }

    /// Only their children protect the keys from now on, and `prune` may delete a Job that is no longer named.
    async fn lose_record(&mut self) {
        let (children, keeps_jobs) = (self.children().await, self.world.keeper.style.keeps_jobs);
        self.note_unrecorded(&children);
        self.protected.retain(|key, protection| {
            protection.is_recorded = false;
            (keeps_jobs || !JOBS.contains(&key.as_str()))
                && children.iter().any(|child| {
                    child.object.name_any().contains(key) && serial_of(&child.object) <= protection.newest
                })
        });
    }

    fn note_unrecorded(&mut self, children: &[Thing]) {
        if self.world.keeper.style.is_dynamic {
            // Each pass names the other kinds in the owner's namespace.
            let may_be_unnamed = |child: &&Thing| {
                child.is::<ConfigMap>() || child.object.namespace().as_ref() == Some(&self.world.far)
            };
            self.unrecorded.extend(children.iter().filter(may_be_unnamed).map(Thing::uid));
        }
    }

    async fn delete_owner(&mut self, policy: Policy) {
        let params = match policy {
            Policy::Background => DeleteParams::background(),
            Policy::Foreground => DeleteParams::foreground(),
            Policy::Orphan => DeleteParams::orphan(),
        };
        if policy != Policy::Orphan {
            self.world.shops.delete(OWNER, &params).await.unwrap();
            self.protected.clear();
            self.has_deleted_batch = self.world.keeper.style.is_dynamic;
            self.has_unsettled_delete = self.world.is_running();
            return;
        }
        // A pass under way might still prune, or make a child that the garbage collector hears of too late.
        if self.world.is_running() {
            self.settle().await;
        }
        self.orphaned_at = Some(self.world.writes().len());
        self.excused.extend(self.children().await.iter().map(Thing::uid));
        self.world.shops.delete(OWNER, &params).await.unwrap();
        self.lose_record().await;
    }

    /// The name is free once the operator has let the former owner go. The garbage collector may still be at work.
    async fn make_room_for_owner(&mut self) {
        if self.world.owner().await.is_some() {
            let was_running = self.world.is_running();
            self.world.start().await;
            self.world.owner_goes().await;
            if !was_running {
                self.world.stop().await;
            }
        }
        self.check_orphans_were_spared();
        self.orphaned_at = None;
    }

    async fn create_owner(&mut self) {
        self.make_room_for_owner().await;
        let spec = self.any_spec();
        self.world.create_owner(spec).await;
    }

    /// As Velero does: what is missing is created anew, with a new UID and no owner reference.
    async fn restore(&mut self) {
        let Some(Backup { owner, children, protected }) = self.backup.clone() else { return };
        let lacks_owner = self.live_owner().await.is_none();
        if lacks_owner {
            let was_running = self.world.is_running();
            self.settle().await;
            self.make_room_for_owner().await;
            if !was_running {
                self.world.stop().await;
            }
        }
        let mut restored = Shop::new(OWNER, owner.spec.clone());
        restored.metadata.annotations.clone_from(&owner.metadata.annotations);
        restored.metadata.finalizers.clone_from(&owner.metadata.finalizers);
        let (is_owner_first, newest) = (self.rng.bool(), self.world.keeper.findings.lock().made);
        if lacks_owner && is_owner_first {
            self.world.shops.create(&PostParams::default(), &restored).await.unwrap();
        }
        for child in children {
            let mut child = child.exported();
            child.object.metadata.owner_references = None;
            let created = Vec::from_iter(self.world.create(&child).await);
            self.excused.extend(created.iter().map(Thing::uid));
            self.note_unrecorded(&created);
        }
        if lacks_owner && !is_owner_first {
            self.world.shops.create(&PostParams::default(), &restored).await.unwrap();
        }
        if lacks_owner {
            // The restored record protects its keys from the moment that the owner exists.
            let recorded = protected.into_iter().filter(|(_, protection)| protection.is_recorded);
            self.protected.extend(recorded.map(|(key, _)| (key, Protection { newest, is_recorded: true })));
        }
    }

    async fn toggle_admission(&mut self) {
        let patch =
            Patch::Merge(json!({ "metadata": { "labels": { "mutate": self.rng.bool().to_string() } } }));
        self.world.namespaces().patch(&self.world.home, &PatchParams::default(), &patch).await.unwrap();
    }

    async fn delete_namespace(&mut self) {
        let is_home = self.rng.bool() || self.is_far_deleted;
        let name = if is_home { self.world.home.clone() } else { self.world.far.clone() };
        self.history.push(format!("  {name}"));
        self.world.namespaces().delete(&name, &DeleteParams::default()).await.unwrap();
        self.foreign.retain(|_, thing| thing.object.namespace().as_ref() != Some(&name));
        if is_home {
            self.is_home_deleted = true;
            self.has_deleted_batch = self.world.keeper.style.is_dynamic;
        } else {
            self.is_far_deleted = true;
            self.protected.remove("token");
            self.namespace_goes(&name).await;
        }
    }
}
