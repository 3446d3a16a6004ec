//! Which of a controller's objects have read what.
//!
//! A read is added before it is made. So a change either shows in the read, or finds the reader here.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use kube_client::{
    Resource,
    core::{ApiResource, Selector},
};
use parking_lot::Mutex;

use crate::{
    cache::informer::Change,
    object::{ObjectKey, ObjectRef, OwnedKey, hash_of},
};

/// Readers that no longer exist are looked for when there are this many, and again whenever their number has doubled.
const FIRST_PURGE: usize = 1024;

/// One of the controller's objects, with the name of its cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Reader(Arc<(String, OwnedKey)>);

impl Reader {
    pub(super) fn new(cluster: &str, key: ObjectKey<'_>) -> Self {
        Self(Arc::new((cluster.to_owned(), OwnedKey::new(key))))
    }

    pub(super) fn cluster(&self) -> &str {
        &self.0.0
    }

    pub(super) fn key(&self) -> ObjectKey<'_> {
        self.0.1.as_key()
    }

    fn to_ref<K: Resource>(&self, dyntype: K::DynamicType) -> ObjectRef<K> {
        let (cluster, key) = &*self.0;
        let (namespace, name) = key.as_key();
        let mut object = ObjectRef::new_with(name, dyntype).in_cluster(cluster);
        object.namespace = namespace.map(str::to_owned);
        object
    }
}

/// The hash of a cluster, a kind, a namespace and perhaps a name. If two share one, that costs a needless reconcile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Topic(u64);

impl Topic {
    fn new(cluster: &str, kind: &ApiResource, namespace: Option<&str>, name: Option<&str>) -> Self {
        Self(hash_of(&(cluster, &kind.group, &kind.plural, namespace, name)))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Read {
    topic: Topic,
    /// `None` for a read by name.
    selector: Option<Arc<Selector>>,
}

impl Read {
    pub(super) fn by_name(cluster: &str, kind: &ApiResource, (namespace, name): ObjectKey<'_>) -> Self {
        Self { topic: Topic::new(cluster, kind, namespace, Some(name)), selector: None }
    }

    /// Without a namespace, it is of all.
    pub(super) fn by_selector(
        cluster: &str,
        kind: &ApiResource,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Self {
        Self { topic: Topic::new(cluster, kind, namespace, None), selector: Some(Arc::new(selector.clone())) }
    }
}

#[derive(Default)]
struct Tables {
    /// For each read, whether the reader's last successful pass made it.
    by_reader: HashMap<Reader, HashMap<Read, bool>>,
    by_topic: HashMap<Topic, HashMap<Option<Arc<Selector>>, HashSet<Reader>>>,
    purge_at: usize,
}

impl Tables {
    fn unlink(&mut self, reader: &Reader, read: &Read) {
        let Some(selectors) = self.by_topic.get_mut(&read.topic) else { return };
        let Some(readers) = selectors.get_mut(&read.selector) else { return };
        readers.remove(reader);
        if readers.is_empty() {
            selectors.remove(&read.selector);
        }
        if selectors.is_empty() {
            self.by_topic.remove(&read.topic);
        }
    }

    fn forget(&mut self, reader: &Reader) {
        for read in self.by_reader.remove(reader).unwrap_or_default().keys() {
            self.unlink(reader, read);
        }
    }
}

#[derive(Default)]
pub(crate) struct Readers(Mutex<Tables>);

impl Readers {
    pub(super) fn add(&self, reader: Reader, read: Read) {
        let tables = &mut *self.0.lock();
        let selectors = tables.by_topic.entry(read.topic).or_default();
        selectors.entry(read.selector.clone()).or_default().insert(reader.clone());
        tables.by_reader.entry(reader).or_default().entry(read).or_insert(false);
    }

    /// Keeps the reads of a pass that has ended. One that failed may have stopped early, so the reads of the last
    /// successful pass stay too.
    pub(super) fn finish(&self, reader: Reader, made: HashSet<Read>, has_succeeded: bool) {
        let mut tables = self.0.lock();
        let Some(mut reads) = tables.by_reader.remove(&reader) else { return };
        reads.retain(|read, is_of_last_success| {
            if has_succeeded {
                *is_of_last_success = made.contains(read);
            }
            let stays = *is_of_last_success || made.contains(read);
            if !stays {
                tables.unlink(&reader, read);
            }
            stays
        });
        if !reads.is_empty() {
            tables.by_reader.insert(reader, reads);
        }
    }

    /// One of the controller's objects does not exist.
    pub(crate) fn forget(&self, cluster: &str, key: ObjectKey<'_>) {
        self.0.lock().forget(&Reader::new(cluster, key));
    }

    /// Now and then drops the readers that have gone. A stream does not say when that happens.
    pub(crate) fn purge(&self, exists: impl Fn(&str, ObjectKey<'_>) -> bool) {
        let mut tables = self.0.lock();
        if tables.by_reader.len() < tables.purge_at.max(FIRST_PURGE) {
            return;
        }
        let has_gone = |reader: &&Reader| !exists(reader.cluster(), reader.key());
        let gone: Vec<Reader> = tables.by_reader.keys().filter(has_gone).cloned().collect();
        gone.iter().for_each(|reader| tables.forget(reader));
        tables.purge_at = 2 * tables.by_reader.len();
    }

    /// The objects that have read what changed: by its name, or by a selector that it matches or matched.
    pub(crate) fn of<K: Resource<DynamicType: Clone>, Other: Resource>(
        &self,
        change: &Change<Other>,
        kind: &ApiResource,
        dyntype: &K::DynamicType,
    ) -> Vec<ObjectRef<K>> {
        let tables = self.0.lock();
        if tables.by_topic.is_empty() {
            return Vec::new();
        }
        let (cluster, namespace) = (change.cluster.name(), change.namespace());
        let topics = [(namespace, Some(change.name())), (namespace, None), (None, None)]
            .map(|(namespace, name)| Topic::new(cluster, kind, namespace, name));
        let selects = |selector: &Selector| {
            let mut states = change.delta.old.iter().chain(&change.delta.new);
            states.any(|state| selector.matches_with(|key| state.label(key)))
        };
        let reads = topics.iter().filter_map(|topic| tables.by_topic.get(topic)).flatten();
        reads
            .filter(|(selector, _)| selector.as_deref().is_none_or(selects))
            .flat_map(|(_, readers)| readers)
            .map(|reader| reader.to_ref(dyntype.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(number: usize) -> Reader {
        Reader::new("hub", (None, &number.to_string()))
    }

    /// Makes a pass that reads these topics, and returns the topics that are followed afterwards.
    fn after_pass(readers: &Readers, topics: &[u64], has_succeeded: bool) -> Vec<u64> {
        let reads: HashSet<_> =
            topics.iter().map(|topic| Read { topic: Topic(*topic), selector: None }).collect();
        reads.iter().for_each(|read| readers.add(reader(0), read.clone()));
        readers.finish(reader(0), reads, has_succeeded);
        let mut followed: Vec<_> = readers.0.lock().by_topic.keys().map(|topic| topic.0).collect();
        followed.sort_unstable();
        followed
    }

    #[test]
    fn a_success_replaces_the_reads_and_a_failure_adds_to_those_of_the_last_success() {
        let readers = Readers::default();
        assert_eq!(after_pass(&readers, &[1, 2], true), [1, 2]);
        assert_eq!(after_pass(&readers, &[3], false), [1, 2, 3]);
        assert_eq!(after_pass(&readers, &[4], false), [1, 2, 4]);
        assert_eq!(after_pass(&readers, &[2], true), [2]);
        assert!(after_pass(&readers, &[], true).is_empty() && readers.0.lock().by_reader.is_empty());
    }

    #[test]
    fn readers_that_come_and_go_take_bounded_memory() {
        let readers = Readers::default();
        for number in 0..5 * FIRST_PURGE {
            readers.add(reader(number), Read { topic: Topic(number as u64), selector: None });
            readers.purge(|_, (_, name)| name == "0");
            assert!(readers.0.lock().by_topic.len() <= FIRST_PURGE);
        }
        assert!(readers.0.lock().by_reader.contains_key(&reader(0)));
    }
}
