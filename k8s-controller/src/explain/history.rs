//! What has lately happened to each object, in a fixed amount of memory.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use serde::Serialize;

const MAX_OBJECTS: usize = 1000;
const MAX_ENTRIES: usize = 64;
/// Of an entry's text, and of each part of a key. Kubernetes' own names are shorter.
const MAX_TEXT_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ObjectId {
    pub(super) controller: String,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    /// It is last, so that the namesakes in all clusters are neighbours.
    pub(super) cluster: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum EntryKind {
    Trigger,
    Dropped,
    Write,
    Step,
    Pass,
    Deleted,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) kind: EntryKind,
    pub(super) text: Box<str>,
    /// How often it happened in a row.
    pub(super) count: u64,
    /// When it last did.
    pub(super) at: Instant,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) passes: u64,
    /// How many of the latest passes have failed.
    pub(super) failures: u64,
    /// How many of the latest passes have asked to run again.
    pub(super) requeues: u64,
}

#[derive(Clone, Default)]
pub(super) struct Record {
    /// The oldest is first.
    pub(super) entries: VecDeque<Entry>,
    pub(super) counts: Counts,
    /// The number of its latest change, among all.
    change: u64,
}

/// The records of all controllers of a manager.
#[derive(Default)]
pub(super) struct History(Mutex<Records>);

#[derive(Default)]
struct Records {
    by_id: BTreeMap<Arc<ObjectId>, Record>,
    /// Each record is in one of these two, under the number of its latest change.
    healthy: BTreeMap<u64, Arc<ObjectId>>,
    failing: BTreeMap<u64, Arc<ObjectId>>,
    changes: u64,
}

impl ObjectId {
    pub(super) fn new(controller: &str, cluster: &str, (namespace, name): (Option<&str>, &str)) -> Self {
        let own = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        Self {
            controller: own(controller),
            namespace: namespace.map(own),
            name: own(name),
            cluster: own(cluster),
        }
    }
}

impl History {
    pub(super) fn add(&self, id: ObjectId, kind: EntryKind, text: String) {
        self.add_and_count(id, kind, text, |_| {});
    }

    pub(super) fn add_and_count(
        &self,
        id: ObjectId,
        kind: EntryKind,
        text: String,
        count: impl FnOnce(&mut Counts),
    ) {
        let entry = Entry { kind, text: shortened(text), count: 1, at: Instant::now() };
        let mut records = self.0.lock();
        let (id, mut record) = records.take(&id).unwrap_or_else(|| (Arc::new(id), Record::default()));
        record.push(entry);
        count(&mut record.counts);
        records.put(id, record);
    }

    /// Without this, the objects of a cluster that has left would be listed as failing for ever.
    pub(super) fn forget_cluster(&self, controller: &str, cluster: &str) {
        let mut records = self.0.lock();
        let there = records.by_id.keys().filter(|id| id.controller == controller && id.cluster == cluster);
        for id in there.cloned().collect::<Vec<_>>() {
            records.take(&id);
        }
    }

    /// The records of an object in each cluster, with the cluster's name.
    pub(super) fn records_of(&self, controller: &str, names: (Option<&str>, &str)) -> Vec<(String, Record)> {
        let first = ObjectId::new(controller, "", names);
        let records = self.0.lock();
        let namesakes = records.by_id.range::<ObjectId, _>(&first..).take_while(|(id, _)| {
            (&id.controller, &id.namespace, &id.name) == (&first.controller, &first.namespace, &first.name)
        });
        namesakes.map(|(id, record)| (id.cluster.clone(), record.clone())).collect()
    }

    pub(super) fn summaries(&self) -> Vec<(Arc<ObjectId>, Counts)> {
        self.0.lock().by_id.iter().map(|(id, record)| (id.clone(), record.counts)).collect()
    }
}

impl Records {
    fn take(&mut self, id: &ObjectId) -> Option<(Arc<ObjectId>, Record)> {
        let (id, record) = self.by_id.remove_entry(id)?;
        self.healthy.remove(&record.change);
        self.failing.remove(&record.change);
        Some((id, record))
    }

    fn put(&mut self, id: Arc<ObjectId>, mut record: Record) {
        if self.by_id.len() >= MAX_OBJECTS {
            // A failing object may be minutes from its retry, and a resync of all the others must not push it out.
            let oldest_of =
                if self.failing.len() > MAX_OBJECTS / 2 { &mut self.failing } else { &mut self.healthy };
            if let Some((_, oldest)) = oldest_of.pop_first() {
                self.by_id.remove(&oldest);
            }
        }
        self.changes += 1;
        record.change = self.changes;
        let order = if record.counts.failures > 0 { &mut self.failing } else { &mut self.healthy };
        order.insert(record.change, id.clone());
        self.by_id.insert(id, record);
    }
}

impl Record {
    fn push(&mut self, mut entry: Entry) {
        if let Some(same) =
            self.entries.pop_back_if(|last| last.kind == entry.kind && last.text == entry.text)
        {
            entry.count += same.count;
        }
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }
}

fn shortened(mut text: String) -> Box<str> {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES - '…'.len_utf8()));
        text.push('…');
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(name: impl ToString) -> ObjectId {
        ObjectId::new("baker", "default", (None, &name.to_string()))
    }

    fn record(history: &History, name: impl ToString) -> Option<Record> {
        history.records_of("baker", (None, &name.to_string())).pop().map(|(_, record)| record)
    }

    #[test]
    fn a_record_keeps_its_latest_entries_cut_to_length_and_counts_repeats() {
        let history = History::default();
        for number in 0..10 * MAX_ENTRIES {
            history.add(id("cake"), EntryKind::Trigger, format!("{}{}", number / 2, "é".repeat(1000)));
        }
        let entries = record(&history, "cake").unwrap().entries;
        assert_eq!(entries.len(), MAX_ENTRIES);
        assert!(entries.iter().all(|entry| entry.text.len() <= MAX_TEXT_BYTES && entry.count == 2));
        assert!(entries[MAX_ENTRIES - 1].text.starts_with(&(5 * MAX_ENTRIES - 1).to_string()));
    }

    #[test]
    fn the_number_of_objects_is_bounded_and_failing_ones_stay_longest() {
        let history = History::default();
        let fail = |name: String| {
            history.add_and_count(id(name), EntryKind::Pass, String::new(), |it| it.failures = 1)
        };
        fail("burnt".into());
        (0..5 * MAX_OBJECTS).for_each(|number| history.add(id(number), EntryKind::Trigger, String::new()));
        assert_eq!(history.summaries().len(), MAX_OBJECTS);
        assert!(record(&history, "burnt").is_some() && record(&history, 0).is_none());

        (0..5 * MAX_OBJECTS).for_each(|number| fail(format!("failing-{number}")));
        let records = history.0.lock();
        assert_eq!(
            (records.by_id.len(), records.healthy.len() + records.failing.len()),
            (MAX_OBJECTS, MAX_OBJECTS)
        );
        assert!(records.healthy.len() >= MAX_OBJECTS / 2 - 1);
    }
}
