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
struct Waiting {
    /// A withdrawn entry leaves a gap, until the gaps outnumber the entries.
    places: VecDeque<(u64, Option<u32>)>,
    len: usize,
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn push(&mut self, ticket: u64, entry: usize) {
        // The queue's index holds no higher slot.
        self.places.push_back((ticket, Some(entry as u32)));
        self.len += 1;
    }

    fn pop(&mut self) -> Option<usize> {
        let entry = std::iter::from_fn(|| self.places.pop_front()).find_map(|place| place.1)?;
        self.note_removal();
        Some(entry as usize)
    }

    fn withdraw(&mut self, ticket: u64) -> Option<()> {
        let place = self.places.binary_search_by_key(&ticket, |place| place.0).ok()?;
        self.places[place].1.take()?;
        self.note_removal();
        Some(())
    }

    fn note_removal(&mut self) {
        self.len -= 1;
        if self.places.len() > 2 * self.len {
            self.places.retain(|place| place.1.is_some());
        }
        if self.is_empty() {
            self.places.shrink_to(16);
        }
    }
}

#[derive(Default)]
struct Line {
    lanes: [Waiting; 2],
    live_streak: u8,
    running: usize,
    open: bool,
    in_rotation: bool,
}

impl Line {
    fn has_work(&self) -> bool {
        self.open && self.lanes.iter().any(|lane| !lane.is_empty())
    }

    fn next_lane(&mut self) -> Lane {
        let [background, live] = &self.lanes;
        self.live_streak = if background.is_empty() { 0 } else { self.live_streak + 1 };
        if live.is_empty() || self.live_streak >= BACKGROUND_SHARE {
            self.live_streak = 0;
            return Lane::Background;
        }
        Lane::Live
    }
}

pub(super) struct Lanes<C> {
    lines: BTreeMap<C, Line>,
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
            lines: BTreeMap::new(),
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
        self.lines.entry(cluster).or_default().open = true;
        self.enter_rotation(cluster);
    }

    /// Forgets a cluster. Its running objects keep their slots until they are [released](Self::release).
    pub(super) fn remove_cluster(&mut self, cluster: C) {
        if let Some(line) = self.lines.remove(&cluster) {
            for (depth, lane) in self.depth.iter_mut().zip(&line.lanes) {
                *depth -= lane.len;
            }
        }
        self.rotation.retain(|other| *other != cluster);
    }

    pub(super) fn push(&mut self, cluster: C, lane: Lane, entry: usize) -> Ticket {
        self.tickets += 1;
        self.lines.entry(cluster).or_default().lanes[lane as usize].push(self.tickets, entry);
        self.depth[lane as usize] += 1;
        self.enter_rotation(cluster);
        Ticket(lane, self.tickets)
    }

    pub(super) fn withdraw(&mut self, cluster: C, Ticket(lane, number): Ticket) {
        if self.lines.get_mut(&cluster).and_then(|line| line.lanes[lane as usize].withdraw(number)).is_some()
        {
            self.depth[lane as usize] -= 1;
        }
    }

    fn enter_rotation(&mut self, cluster: C) {
        if let Some(line) = self.lines.get_mut(&cluster).filter(|line| line.has_work() && !line.in_rotation) {
            line.in_rotation = true;
            self.rotation.push_back(cluster);
        }
    }

    /// Takes a slot for the next object.
    ///
    /// Each cluster may fill its even share of the slots. It may borrow more only while over half of all slots are
    /// free, so clusters that hang cannot take the rest.
    pub(super) fn pop(&mut self) -> Option<usize> {
        if self.running >= self.limit {
            return None;
        }
        let share = (self.limit / self.lines.len().max(1 + usize::from(self.is_fleet))).max(1);
        let may_borrow = self.running < self.limit / 2;
        for _ in 0..self.rotation.len() {
            let cluster = self.rotation.pop_front()?;
            let line = self.lines.get_mut(&cluster)?;
            line.in_rotation = line.has_work();
            if !line.in_rotation {
                continue;
            }
            self.rotation.push_back(cluster);
            if line.running < share || may_borrow {
                let lane = line.next_lane() as usize;
                let entry = line.lanes[lane].pop()?;
                self.depth[lane] -= 1;
                line.running += 1;
                self.running += 1;
                return Some(entry);
            }
        }
        None
    }

    pub(super) fn release(&mut self, cluster: C) {
        self.running -= 1;
        if let Some(line) = self.lines.get_mut(&cluster) {
            line.running -= 1;
        }
    }
}
