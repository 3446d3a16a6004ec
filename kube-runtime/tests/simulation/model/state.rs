//! What the model server holds, and what a test can do to it.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::{NAMESPACE, Streaming, Trouble};

pub(super) type Objects = BTreeMap<(&'static str, String), Value>;

pub(super) struct Watch {
    pub(super) kind: &'static str,
    /// It hears only of later versions. A real server accepts a version from its future, and is silent until then.
    pub(super) from: u64,
    pub(super) events: mpsc::UnboundedSender<io::Result<Bytes>>,
    /// Nothing arrives any more, not even the end at its timeout.
    pub(super) is_silenced: Arc<AtomicBool>,
}

#[derive(Clone, Default)]
pub(crate) struct Backup {
    version: u64,
    objects: Objects,
}

#[derive(Default)]
pub(crate) struct State {
    pub(super) version: u64,
    /// Versions before this one are forgotten.
    pub(super) compacted: u64,
    /// Unlike versions, UIDs are not given out again after a restore.
    uids: u64,
    pub(super) objects: Objects,
    pub(super) history: Vec<(u64, &'static str, Bytes)>,
    /// The version and objects of each paged list. A restore forgets them.
    pub(super) snapshots: Vec<Option<(u64, Vec<Value>)>>,
    pub(super) watches: Vec<Watch>,
    /// Watches that hear nothing more and do not end.
    silenced: Vec<Watch>,
    pub(crate) streaming: Streaming,
    /// The trouble, and how many requests in a hundred meet it.
    pub(crate) trouble: Option<(Trouble, u8)>,
    /// What meets every watch, and no other request.
    pub(crate) watch_trouble: Option<Trouble>,
    /// What meets every request but a watch.
    pub(crate) list_trouble: Option<Trouble>,
    /// What meets each page of a list after its first.
    pub(crate) page_trouble: Option<Trouble>,
    /// What meets every request but a GET.
    pub(crate) write_trouble: Option<Trouble>,
    /// What meets every request while the server is being restored, also those that are on their way.
    pub(crate) down: Option<Trouble>,
    /// Every watch finds its version expired, as when lists take longer than the server keeps history.
    pub(crate) forgetful: bool,
    /// Lists have no resourceVersion, as those of some aggregated APIs do not.
    pub(crate) versionless: bool,
    pub(crate) latency: Duration,
    /// How late the events of watches arrive, at least.
    pub(crate) lag: Duration,
    pub(crate) requests: Vec<(Instant, String)>,
    /// The UIDs of the objects that went when their last finalizer was removed.
    pub(crate) finalized: Vec<String>,
    /// The version that the last patch gave each object, by UID.
    pub(crate) patched: BTreeMap<String, u64>,
    pub(crate) was_restored: bool,
}

pub(super) fn line(kind: &str, object: &Value) -> Bytes {
    format!("{}\n", json!({ "type": kind, "object": object })).into()
}

impl State {
    pub(crate) fn objects(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((of, _), _)| *of == kind).map(|(_, object)| object)
    }

    pub(crate) fn get(&self, kind: &'static str, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, name.to_owned()))
    }

    /// Creates or replaces an object. `fields` is all of it but its name, its versions and the state of its deletion.
    pub(crate) fn put(&mut self, kind: &'static str, name: &str, mut fields: Value) {
        for field in ["finalizers", "deletionTimestamp"] {
            if let Some(kept) = self.get(kind, name).and_then(|former| former["metadata"].get(field)) {
                fields["metadata"][field] = kept.clone();
            }
        }
        self.store(kind, name, fields);
    }

    pub(super) fn store(&mut self, kind: &'static str, name: &str, mut object: Value) -> Value {
        self.version += 1;
        self.uids += 1;
        let former_uid = self.get(kind, name).map(|former| former["metadata"]["uid"].clone());
        let event = if former_uid.is_some() { "MODIFIED" } else { "ADDED" };
        let meta = &mut object["metadata"];
        meta["uid"] = former_uid.unwrap_or_else(|| format!("uid-{}", self.uids).into());
        meta["name"] = name.into();
        meta["namespace"] = NAMESPACE.into();
        meta["resourceVersion"] = self.version.to_string().into();
        self.publish(kind, line(event, &object));
        self.objects.insert((kind, name.to_owned()), object.clone());
        object
    }

    /// Deletes an object, or marks it for deletion if it has finalizers.
    pub(crate) fn delete(&mut self, kind: &'static str, name: &str) {
        let Some(mut object) = self.get(kind, name).cloned() else { return };
        if object["metadata"]["finalizers"][0].is_null() {
            return self.remove(kind, name);
        }
        object["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z".into();
        self.store(kind, name, object);
    }

    pub(super) fn remove(&mut self, kind: &'static str, name: &str) {
        if let Some(mut object) = self.objects.remove(&(kind, name.to_owned())) {
            self.version += 1;
            object["metadata"]["resourceVersion"] = self.version.to_string().into();
            self.publish(kind, line("DELETED", &object));
        }
    }

    fn publish(&mut self, kind: &'static str, line: Bytes) {
        let version = self.version;
        self.watches.retain(|watch| {
            watch.kind != kind || watch.from >= version || watch.events.send(Ok(line.clone())).is_ok()
        });
        self.history.push((version, kind, line));
    }

    pub(crate) fn compact(&mut self) {
        self.compacted = self.version;
        self.history.clear();
    }

    pub(crate) fn backup(&self) -> Backup {
        Backup { version: self.version, objects: self.objects.clone() }
    }

    /// Goes back to a backup, and gives out the versions after it again. Watches that are still open end.
    pub(crate) fn restore_from(&mut self, backup: Backup) {
        self.end_watches();
        self.was_restored = true;
        self.version = backup.version;
        self.objects = backup.objects;
        self.snapshots.fill(None);
        self.compact();
    }

    /// Forgets everything, as a server does that is restored from an empty backup.
    pub(crate) fn restore(&mut self) {
        self.restore_from(Backup::default());
    }

    pub(crate) fn open_watches(&self) -> usize {
        self.watches.iter().filter(|watch| !watch.events.is_closed()).count()
    }

    pub(crate) fn end_watches(&mut self) {
        self.watches.clear();
    }

    pub(crate) fn break_watches(&mut self) {
        for watch in self.watches.drain(..) {
            let _ = watch.events.send(Err(io::ErrorKind::ConnectionReset.into()));
        }
    }

    pub(crate) fn silence_watches(&mut self) {
        for watch in self.watches.drain(..) {
            watch.is_silenced.store(true, Ordering::Relaxed);
            self.silenced.push(watch);
        }
    }

    /// The connections of silenced watches are reset, as they are once their peer is back.
    pub(crate) fn break_silenced_watches(&mut self) {
        for watch in self.silenced.drain(..) {
            let _ = watch.events.send(Err(io::ErrorKind::ConnectionReset.into()));
        }
    }

    pub(crate) fn send_bookmarks(&mut self) {
        let (bookmark, version) = (self.bookmark(json!({})), self.version);
        self.watches.retain(|watch| watch.from > version || watch.events.send(Ok(bookmark.clone())).is_ok());
    }

    pub(super) fn bookmark(&self, annotations: Value) -> Bytes {
        let metadata = json!({ "resourceVersion": self.version.to_string(), "annotations": annotations });
        line("BOOKMARK", &json!({ "kind": "Any", "apiVersion": "v1", "metadata": metadata }))
    }
}
