//! What an operator would do if it ran now. [`Manager::plan`](crate::Manager::plan) makes it.

use std::fmt;

use kube_client::core::crd::BreakingChange;
pub use kube_runtime::plan::{Change, Effect, Ending, FieldChange, ObjectPlan, Progress, forbid_writes};
use serde::Serialize;

/// It displays as text for people, and serializes as JSON for programs. It holds no value of a Secret.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// Each CRD of the manager.
    pub crds: Vec<CrdPlan>,
    /// Each controller that was planned.
    pub controllers: Vec<ControllerPlan>,
    /// The others.
    pub left_out: Vec<LeftOut>,
    /// The names of the CRDs whose objects a [migration](crate::storage) would store again.
    pub migrations: Vec<String>,
    /// Requests that were not sent, and whose effect is unknown: an exec and its like, or a write outside any pass.
    pub refused: Vec<String>,
}

/// What the passes of one controller would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ControllerPlan {
    /// The controller's name.
    pub name: String,
    /// The number of objects whose pass would complete and change nothing.
    pub idle: usize,
    /// The others, in order of cluster, namespace and name.
    pub objects: Vec<ObjectPlan>,
}

/// A controller that was not planned, so that what it would do is unknown.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name.
    pub name: String,
    /// Why not.
    pub reason: String,
}

/// One of the manager's CRDs, beside the one in the cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CrdPlan {
    /// The CRD's name.
    pub name: String,
    /// What installing it would mean.
    #[serde(flatten)]
    pub state: CrdState,
}

/// What installing a CRD would mean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "details", rename_all = "camelCase")]
#[non_exhaustive]
pub enum CrdState {
    /// The cluster lacks it.
    New,
    /// The versions that the cluster has keep their schemas.
    Same,
    /// A schema changes in a way that breaks nothing. The dry runs met the old one, which may have dropped new fields.
    Changed,
    /// It would break stored objects or clients.
    Breaking(Vec<BreakingChange>),
    /// The one in the cluster could not be read, for this reason.
    Unknown(String),
}

impl Plan {
    /// As for `kubectl diff`: 0 if nothing would change, 1 if something would or may, and 2 if a pass has failed or a CRD could
    /// not be compared.
    pub fn exit_code(&self) -> u8 {
        let of_crd = |crd: &CrdPlan| match crd.state {
            CrdState::Same => 0,
            CrdState::New | CrdState::Changed | CrdState::Breaking(_) => 1,
            CrdState::Unknown(_) => 2,
        };
        let of_object = |object: &ObjectPlan| match object.ending {
            Ending::Failed(_) => 2,
            Ending::Waits(_) => 1,
            _ => u8::from(!object.changes.is_empty()),
        };
        let codes = self.crds.iter().map(of_crd).chain(self.objects().map(of_object));
        let has_more = !self.refused.is_empty() || !self.left_out.is_empty() || !self.migrations.is_empty();
        codes.fold(u8::from(has_more), u8::max)
    }

    /// The objects of all controllers that are not idle.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectPlan> {
        self.controllers.iter().flat_map(|controller| &controller.objects)
    }

    fn print_summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changes = |counts: &dyn Fn(&Change) -> bool| {
            self.objects().flat_map(|object| &object.changes).filter(|change| counts(change)).count()
        };
        let endings =
            |counts: fn(&Ending) -> bool| self.objects().filter(|object| counts(&object.ending)).count();
        let idle: usize = self.controllers.iter().map(|controller| controller.idle).sum();
        let [create, update, recreate, delete] =
            [Effect::Create, Effect::Update, Effect::Recreate, Effect::Delete]
                .map(|effect| changes(&|change| change.effect == effect));
        writeln!(f, "Objects planned: {}, of which {idle} need nothing.", idle + self.objects().count())?;
        writeln!(
            f,
            "To create: {create}. To update: {update}. To recreate: {recreate}. To delete: {delete}."
        )?;
        let remarks = [
            ("Changes that restart pods", changes(&|change| change.restarts_pods)),
            ("Changes that stop pods", changes(&|change| change.stops_pods)),
            (
                "Writes whose effect is unknown",
                changes(&|change| change.unknown.is_some()) + self.refused.len(),
            ),
            ("Passes that wait", endings(|ending| matches!(ending, Ending::Waits(_)))),
            ("Passes that fail", endings(|ending| matches!(ending, Ending::Failed(_)))),
            (
                "CRDs with breaking changes",
                self.crds.iter().filter(|crd| matches!(crd.state, CrdState::Breaking(_))).count(),
            ),
        ];
        for (remark, count) in remarks.into_iter().filter(|(_, count)| *count > 0) {
            writeln!(f, "{remark}: {count}.")?;
        }
        for crd in &self.migrations {
            writeln!(f, "A migration would store each object of {crd} again.")?;
        }
        for LeftOut { name, reason } in &self.left_out {
            writeln!(f, "The controller {name} is not planned: {reason}.")?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for CrdPlan { name, state } in &self.crds {
            match state {
                CrdState::Same => continue,
                CrdState::Changed => writeln!(
                    f,
                    "CRD {name} changes, and breaks nothing. Writes to its new fields are not shown"
                )?,
                CrdState::New => writeln!(f, "CRD {name} is new")?,
                CrdState::Unknown(reason) => writeln!(f, "CRD {name} cannot be compared: {reason}")?,
                CrdState::Breaking(changes) => {
                    writeln!(f, "CRD {name} has BREAKING changes")?;
                    changes.iter().try_for_each(|change| writeln!(f, "  {change}"))?;
                }
            }
            writeln!(f)?;
        }
        self.objects().try_for_each(|object| writeln!(f, "{object}"))?;
        if !self.refused.is_empty() {
            writeln!(f, "Requests that a plan cannot make, so their effect is unknown")?;
            self.refused.iter().try_for_each(|request| writeln!(f, "  {request}"))?;
            writeln!(f)?;
        }
        self.print_summary(f)
    }
}
