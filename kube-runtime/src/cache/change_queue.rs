//! The changes in one cluster that one subscriber has not read yet. Adding one never waits.
//!
//! A long backlog is merged by object, so the number of objects bounds it. That loses no trigger:
//!
//! - A merged change still names its object, and leads from the state that the subscriber last saw to the newest.
//! - A state in between may have pointed to some third object, such as an owner. A subscriber says which of those
//!   states it needs, by its [`Detail`]. They are kept up to its capacity, and it is told when they are not.

use std::collections::VecDeque;

use hashbrown::HashMap;
use kube_client::Resource;

use super::Delta;

/// Up to this many changes wait one by one, for any subscriber.
pub(super) const UNMERGED: usize = 256;

/// Which of an object's passing states a subscriber needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Detail {
    /// None: it acts on the object itself.
    Latest,
    /// Those that name other owners than the states before and after.
    Owners,
    /// All, since it hands them to a user's mapper.
    EveryState,
}

pub(super) struct ChangeQueue<K> {
    changes: VecDeque<Delta<K>>,
    /// The length at which to try merging. It doubles with what is left, which keeps the cost per change constant.
    merge_at: usize,
}

impl<K> Default for ChangeQueue<K> {
    fn default() -> Self {
        Self { changes: VecDeque::new(), merge_at: UNMERGED }
    }
}

impl<K> ChangeQueue<K> {
    pub(super) fn len(&self) -> usize {
        self.changes.len()
    }

    pub(super) fn pop(&mut self) -> Option<Delta<K>> {
        let change = self.changes.pop_front();
        if self.changes.is_empty() {
            self.changes.shrink_to(16);
            self.merge_at = UNMERGED;
        }
        change
    }

    /// Adds changes to distinct objects, among which there is nothing to merge.
    pub(super) fn extend(&mut self, changes: impl Iterator<Item = Delta<K>>) {
        self.changes.extend(changes);
        self.merge_at = self.merge_at.max(2 * self.changes.len());
    }

    pub(super) fn into_changes(self) -> impl Iterator<Item = Delta<K>> {
        self.changes.into_iter()
    }
}

impl<K: Resource> ChangeQueue<K> {
    /// Adds a change. Returns whether states were dropped that a subscriber of this `detail` needs, which happens
    /// only while more than `capacity` changes wait.
    pub(super) fn push(&mut self, change: Delta<K>, detail: Detail, capacity: usize) -> bool {
        self.changes.push_back(change);
        if self.changes.len() <= self.merge_at {
            return false;
        }
        let mut skipped = false;
        match detail {
            Detail::Latest => self.changes = self.merged(Detail::Latest),
            Detail::Owners => self.changes = self.merged(Detail::Owners),
            Detail::EveryState => {}
        }
        if detail != Detail::Latest && self.changes.len() > capacity.max(UNMERGED) {
            let merged = self.merged(Detail::Latest);
            // A backlog of mostly distinct objects is within its bound as it is.
            skipped = merged.len() <= self.changes.len() / 2;
            if skipped {
                self.changes = merged;
            }
        }
        self.merge_at = UNMERGED.max(2 * self.changes.len());
        skipped
    }

    /// The backlog with each object's changes joined, as far as `detail` allows.
    ///
    /// A joined change takes the place of the later of its two, so the last word on a name is also the newest.
    fn merged(&self, detail: Detail) -> VecDeque<Delta<K>> {
        let mut merged: Vec<Option<Delta<K>>> = Vec::with_capacity(self.changes.len());
        let mut position_of_object = HashMap::new();
        for change in &self.changes {
            let object = change.latest().map(|stored| (stored.key(), stored.uid()));
            let mut change = change.clone();
            if let Some(position) = position_of_object.insert(object, merged.len())
                && let Some(earlier) = &merged[position]
            {
                let joined = earlier.followed_by(&change);
                if detail == Detail::Latest || names_all_owners(&joined, [earlier, &change]) {
                    merged[position] = None;
                    change = joined;
                }
            }
            merged.push(Some(change));
        }

        // The size of the cache does not bound the objects that came and went unseen, so only the newest stay.
        let is_dispensable = |change: &Delta<K>| {
            let has_owners = change.states().any(|state| !state.owners().is_empty());
            change.unannounced && (detail == Detail::Latest || !has_owners)
        };
        let mut merged: VecDeque<Delta<K>> = merged.into_iter().flatten().collect();
        let mut excess =
            merged.iter().filter(|change| is_dispensable(change)).count().saturating_sub(UNMERGED);
        merged.retain(|change| {
            let is_dropped = excess > 0 && is_dispensable(change);
            excess -= usize::from(is_dropped);
            !is_dropped
        });
        merged
    }
}

fn names_all_owners<K: Resource>(joined: &Delta<K>, parts: [&Delta<K>; 2]) -> bool {
    let mut owners = parts.into_iter().flat_map(Delta::states).map(|state| state.owners());
    owners.all(|owners| owners.is_empty() || joined.states().any(|kept| kept.owners() == owners))
}
