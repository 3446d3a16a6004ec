//! The objects that do not run when their turn comes: people have paused them, or their last run said "not before".
//!
//! Both are judged when the object is read for its run, so triggers need no special care.

use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use kube_client::core::ObjectMeta;
use tokio::time::Instant;

use crate::{
    cache::CacheId,
    controller::queue::Key,
    object::{hash_of, is_paused},
};

pub(crate) enum Suspension {
    Paused,
    /// It may run after this long.
    NotYet(Duration),
}

struct EarliestRun {
    time: Instant,
    /// The [`stage_of_life`] that it holds for.
    stage: u64,
}

#[derive(Default)]
pub(crate) struct Suspensions {
    paused: HashSet<Key<CacheId>>,
    earliest: HashMap<Key<CacheId>, EarliestRun>,
}

impl Suspensions {
    /// Why an object whose turn has come may not run, if so. Only one that `can_be_paused` heeds its annotation.
    pub(crate) fn judge(
        &mut self,
        key: &Key<CacheId>,
        object: &ObjectMeta,
        can_be_paused: bool,
        now: Instant,
    ) -> Option<Suspension> {
        if can_be_paused && is_paused(object) {
            self.paused.insert(key.clone());
            return Some(Suspension::Paused);
        }
        if let Some(earliest) = self.earliest.get(key)
            && earliest.time > now
            && earliest.stage == stage_of_life(object)
        {
            self.paused.remove(key);
            return Some(Suspension::NotYet(earliest.time - now));
        }
        self.forget(key);
        None
    }

    pub(crate) fn set_earliest(&mut self, key: Key<CacheId>, object: &ObjectMeta, time: Instant) {
        self.earliest.insert(key, EarliestRun { time, stage: stage_of_life(object) });
    }

    /// As the object's last turn found it.
    pub(crate) fn of(&self, key: &Key<CacheId>, now: Instant) -> Option<Suspension> {
        if self.paused.contains(key) {
            return Some(Suspension::Paused);
        }
        let earliest = self.earliest.get(key).filter(|earliest| earliest.time > now)?;
        Some(Suspension::NotYet(earliest.time - now))
    }

    pub(crate) fn paused_count(&self) -> usize {
        self.paused.len()
    }

    pub(crate) fn forget(&mut self, key: &Key<CacheId>) {
        // Nearly always there are none, and the hashes are spared.
        if !self.paused.is_empty() || !self.earliest.is_empty() {
            self.paused.remove(key);
            self.earliest.remove(key);
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Key<CacheId>) -> bool) {
        self.paused.retain(&keep);
        self.earliest.retain(|key, _| keep(key));
    }
}

/// It changes when the object begins to be deleted, and when another takes its name.
fn stage_of_life(object: &ObjectMeta) -> u64 {
    hash_of(&(&object.uid, object.deletion_timestamp.is_some()))
}
