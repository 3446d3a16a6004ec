//! Seeded sequences of what people and tools do, between an operator's passes and restarts.
//!
//! `SEQUENCES=0..2000` chooses the seeds. A seed fixes the actions, but not how they interleave with the operator's work.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use futures::{StreamExt, stream};

use super::{
    operator::{Shop, Style},
    world::{Thing, World},
};

const QUICK_SHARE: Range<u64> = 0..48;
const AT_ONCE: usize = 12;
const ACTIONS: Range<usize> = 6..16;

/// What the test knows of a world from the actions alone. It never reads the library's marks or its record.
pub(super) struct Model {
    pub(super) world: World,
    pub(super) rng: fastrand::Rng,
    pub(super) history: Vec<String>,
    /// What others have made, by UID.
    pub(super) foreign: BTreeMap<String, Thing>,
    /// The UIDs of what was orphaned or restored, and has not been seen adopted since. It may outlive the owner.
    pub(super) excused: BTreeSet<String>,
    /// The UIDs of children whose kinds the owner's record may lack, through no fault of the operator. Unless it declares
    /// those kinds or names them again, it cannot know of them.
    pub(super) unrecorded: BTreeSet<String>,
    /// The keys of `create_once` whose child or record has survived since they were last seen fulfilled.
    pub(super) protected: BTreeMap<String, Protection>,
    pub(super) backup: Option<Backup>,
    /// Whether the Pod has ever had a reason to be recreated.
    pub(super) has_zone_changed: bool,
    /// Whether a cleanup has had a reason to delete the children of a batch.
    pub(super) has_deleted_batch: bool,
    /// From the number of the operator's writes at an orphan delete, until the next owner is made.
    pub(super) orphaned_at: Option<usize>,
    /// The server may have deleted the owner past its finalizer, which only the running process can know.
    pub(super) has_unsettled_delete: bool,
    pub(super) is_home_deleted: bool,
    pub(super) is_far_deleted: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Protection {
    /// No child with a higher serial number may be made.
    pub(super) newest: u64,
    /// Whether the owner is sure to remember the key.
    pub(super) is_recorded: bool,
}

#[derive(Clone)]
pub(super) struct Backup {
    pub(super) owner: Shop,
    pub(super) children: Vec<Thing>,
    pub(super) protected: BTreeMap<String, Protection>,
}

/// A failure prints the actions that led to it.
impl Drop for Model {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("after {:#?}\nin {} and {}", self.history, self.world.home, self.world.far);
        }
    }
}

async fn run(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let style = Style {
        derives_names: rng.bool(),
        keeps_jobs: rng.bool(),
        has_far_password: rng.u8(..3) == 0,
        is_dynamic: seed % 3 == 2,
    };
    let mut model = Model {
        history: vec![format!("seed {seed}: {style:?}")],
        world: World::new(style).await,
        rng,
        foreign: BTreeMap::new(),
        excused: BTreeSet::new(),
        unrecorded: BTreeSet::new(),
        protected: BTreeMap::new(),
        backup: None,
        has_zone_changed: false,
        has_deleted_batch: false,
        orphaned_at: None,
        has_unsettled_delete: false,
        is_home_deleted: false,
        is_far_deleted: false,
    };
    model.begin().await;
    for _ in 0..model.rng.usize(ACTIONS) {
        if !model.is_home_deleted {
            model.act().await;
        }
    }
    model.settle().await;
    model.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn children_are_safe_whatever_other_actors_do() {
    let seeds = std::env::var("SEQUENCES").map_or(QUICK_SHARE, |range| {
        let (start, end) = range.split_once("..").expect("SEQUENCES is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let runs = stream::iter(seeds.clone())
        .map(|seed| async move { tokio::spawn(run(seed)).await.is_err().then_some(seed) });
    let failed: Vec<u64> = runs.buffer_unordered(AT_ONCE).filter_map(std::future::ready).collect().await;
    assert!(failed.is_empty(), "{} of the sequences {seeds:?} failed: {failed:?}", failed.len());
}
