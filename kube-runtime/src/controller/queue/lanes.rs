//! Which of the ready objects runs next: clusters take turns, and within one, live changes go first.

use std::collections::{BTreeMap, VecDeque};

/// While both lanes of a cluster have work, one run in this many is background work.
const BACKGROUND_SHARE: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Start-up and resync work.
    Background,
    Live,
}

/// An object's place in its lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket(Lane, u64);

/// Entries in the order of their tickets.
#[derive(Default)]
struct Fifo {
    /// A withdrawn entry leaves a gap, until the gaps outnumber the entries.
    entries: VecDeque<(u64, Option<u32>)>,
    len: usize,
}

impl Fifo {
    fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn push(&mut self, ticket: u64, entry: usize) {
        // `SlotIndex` accepts no slot above u32::MAX, so this cast cannot truncate.
        self.entries.push_back((ticket, Some(entry as u32)));
        self.len += 1;
    }

    fn pop(&mut self) -> Option<usize> {
        let entry = std::iter::from_fn(|| self.entries.pop_front()).find_map(|entry| entry.1)?;
        self.note_removal();
        Some(entry as usize)
    }

    fn withdraw(&mut self, ticket: u64) -> Option<()> {
        let position = self.entries.binary_search_by_key(&ticket, |entry| entry.0).ok()?;
        self.entries[position].1.take()?;
        self.note_removal();
        Some(())
    }

    fn note_removal(&mut self) {
        self.len -= 1;
        if self.entries.len() > 2 * self.len {
            self.entries.retain(|entry| entry.1.is_some());
        }
        if self.is_empty() {
            self.entries.shrink_to(16);
        }
    }
}

#[derive(Default)]
struct ClusterLanes {
    by_lane: [Fifo; 2],
    /// Live runs in a row while background work waited.
    live_streak: u8,
    running: usize,
    /// Whether the cluster has passed the start gate, and has caught up after a takeover.
    open: bool,
    in_rotation: bool,
}

impl ClusterLanes {
    fn has_work(&self) -> bool {
        self.open && self.by_lane.iter().any(|lane| !lane.is_empty())
    }

    fn next_lane(&mut self) -> Lane {
        let [background, live] = &self.by_lane;
        self.live_streak = if background.is_empty() { 0 } else { self.live_streak + 1 };
        if live.is_empty() || self.live_streak >= BACKGROUND_SHARE {
            self.live_streak = 0;
            return Lane::Background;
        }
        Lane::Live
    }
}

pub(super) struct Lanes<C> {
    clusters: BTreeMap<C, ClusterLanes>,
    /// The clusters that may have work, in the order of their turns.
    rotation: VecDeque<C>,
    tickets: u64,
    depth: [usize; 2],
    running: usize,
    limit: usize,
    /// Whether more clusters may join, so that even a lone one must leave room.
    is_fleet: bool,
}

impl<C: Copy + Ord> Lanes<C> {
    /// A `limit` of 0 is none.
    pub(super) fn new(limit: usize, is_fleet: bool) -> Self {
        let limit = if limit == 0 { usize::MAX } else { limit };
        Self {
            clusters: BTreeMap::new(),
            rotation: VecDeque::new(),
            tickets: 0,
            depth: [0; 2],
            running: 0,
            limit,
            is_fleet,
        }
    }

    pub(super) fn depth(&self, lane: Lane) -> usize {
        self.depth[lane as usize]
    }

    /// Lets a cluster's objects run.
    pub(super) fn open(&mut self, cluster: C) {
        self.clusters.entry(cluster).or_default().open = true;
        self.enter_rotation(cluster);
    }

    pub(super) fn is_open(&self, cluster: C) -> bool {
        self.clusters.get(&cluster).is_some_and(|lanes| lanes.open)
    }

    /// Lets none of a cluster's objects start until it is opened again.
    pub(super) fn close(&mut self, cluster: C) {
        self.clusters.entry(cluster).or_default().open = false;
    }

    /// Forgets a cluster. Its running objects keep their slots until they are [released](Self::release).
    pub(super) fn remove_cluster(&mut self, cluster: C) {
        if let Some(lanes) = self.clusters.remove(&cluster) {
            for (depth, lane) in self.depth.iter_mut().zip(&lanes.by_lane) {
                *depth -= lane.len;
            }
        }
        self.rotation.retain(|other| *other != cluster);
    }

    pub(super) fn push(&mut self, cluster: C, lane: Lane, entry: usize) -> Ticket {
        self.tickets += 1;
        self.clusters.entry(cluster).or_default().by_lane[lane as usize].push(self.tickets, entry);
        self.depth[lane as usize] += 1;
        self.enter_rotation(cluster);
        Ticket(lane, self.tickets)
    }

    pub(super) fn withdraw(&mut self, cluster: C, Ticket(lane, number): Ticket) {
        if self
            .clusters
            .get_mut(&cluster)
            .and_then(|lanes| lanes.by_lane[lane as usize].withdraw(number))
            .is_some()
        {
            self.depth[lane as usize] -= 1;
        }
    }

    fn enter_rotation(&mut self, cluster: C) {
        if let Some(lanes) =
            self.clusters.get_mut(&cluster).filter(|lanes| lanes.has_work() && !lanes.in_rotation)
        {
            lanes.in_rotation = true;
            self.rotation.push_back(cluster);
        }
    }

    /// Takes a slot for the next object.
    ///
    /// Each cluster may fill its even share of the slots. It may borrow more only while over half of all slots are
    /// free, so one cluster that hangs cannot take the rest.
    pub(super) fn pop(&mut self) -> Option<usize> {
        if self.running >= self.limit {
            return None;
        }
        let sharers = self.clusters.len().max(if self.is_fleet { 2 } else { 1 });
        let share = (self.limit / sharers).max(1);
        let may_borrow = self.running < self.limit / 2;
        self.pop_if(|running| running < share || may_borrow)
    }

    /// Whether all slots are taken while some cluster may have work.
    pub(super) fn is_saturated(&self) -> bool {
        self.running >= self.limit && !self.rotation.is_empty()
    }

    /// Takes a slot beyond the limit, for a cluster that has none.
    pub(super) fn pop_for_idle_cluster(&mut self) -> Option<usize> {
        self.pop_if(|running| running == 0)
    }

    /// Takes a slot for the next cluster in the rotation that `may_start` with as many runs as it has.
    fn pop_if(&mut self, may_start: impl Fn(usize) -> bool) -> Option<usize> {
        for _ in 0..self.rotation.len() {
            let cluster = self.rotation.pop_front()?;
            let lanes = self.clusters.get_mut(&cluster)?;
            lanes.in_rotation = lanes.has_work();
            if !lanes.in_rotation {
                continue;
            }
            self.rotation.push_back(cluster);
            if may_start(lanes.running) {
                let lane = lanes.next_lane() as usize;
                let entry = lanes.by_lane[lane].pop()?;
                self.depth[lane] -= 1;
                lanes.running += 1;
                self.running += 1;
                return Some(entry);
            }
        }
        None
    }

    pub(super) fn release(&mut self, cluster: C) {
        self.running -= 1;
        if let Some(lanes) = self.clusters.get_mut(&cluster) {
            lanes.running -= 1;
        }
    }
}
