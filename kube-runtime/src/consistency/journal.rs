//! The writes of one run.

use std::{
    any::Any,
    error::Error,
    sync::{Arc, OnceLock},
};

use futures::future::Either;
use kube_client::{
    Client,
    client::writes::{self, Outcome, Rehearsal, Target, Verb, Write, WriteObserver, Written},
    core::ObjectMeta,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cache::{Follower, caches_of},
    object::hash_of,
    watch::moment::Moment,
};

/// Beyond this many writes in a run, only their collections are noted, whose caches are then listed again.
const MAX_WRITES: usize = 10_000;
/// Of more edits than this in a run, the oldest are forgotten.
const MAX_EDITS: usize = 64;

/// Makes the writes of `work` count as those of the reconcile that calls this, wherever `work` is polled.
///
/// A task that a reconcile spawns needs it, or the object's next reconcile may not see what the task wrote. Await the
/// task before the reconcile returns: later writes do not count, and cancelling the reconcile does not cancel the task.
/// Outside a reconcile this changes nothing.
///
/// ```no_run
/// # use k8s_openapi::api::batch::v1::Job;
/// # use kube_client::Api;
/// use kube_runtime::controller::in_current_reconcile;
///
/// # async fn reconcile(jobs: Api<Job>, job: Job) -> anyhow::Result<()> {
/// let create = async move { jobs.create(&Default::default(), &job).await };
/// tokio::spawn(in_current_reconcile(create)).await??;
/// # Ok(())
/// # }
/// ```
pub fn in_current_reconcile<F: Future>(work: F) -> impl Future<Output = F::Output> {
    match writes::current_observer() {
        Some(journal) => Either::Left(writes::observed(journal, work)),
        None => Either::Right(work),
    }
}

#[derive(Clone)]
pub(crate) struct NotedWrite {
    pub(super) client: Client,
    pub(super) verb: Verb,
    pub(super) target: Target,
    pub(super) outcome: Outcome,
    pub(crate) began: Instant,
    /// When the outcome was known, or the run ended without it.
    pub(super) ended: Moment,
    /// A deletion can reach a cache before its response reaches us, and leaves no trace there. These hear of it.
    _followers: Vec<Arc<Follower>>,
}

/// A finalizer or status write of the library's own, which was guarded by a version and changed it.
struct Edit {
    guard: String,
    stored: ObjectMeta,
}

#[derive(Default)]
struct Entries {
    /// Each with whether it has ended.
    writes: Vec<(NotedWrite, bool)>,
    edits: Vec<Edit>,
    takes_writes: bool,
    is_cleanup: bool,
}

impl NotedWrite {
    pub(crate) fn stored(&self) -> Option<&Written> {
        if let Outcome::Stored(written) = &self.outcome { Some(written) } else { None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "nothing was created, since the cache of {0} is behind and may lack what an earlier reconcile has made"
)]
struct CacheBehind(String);

/// Hears of each write as it ends.
pub(crate) type OnWrite = Box<dyn Fn(Verb, &Target, &Outcome) + Send + Sync>;

pub(crate) struct Journal {
    entries: Mutex<Entries>,
    on_write: Option<OnWrite>,
    rehearsal: OnceLock<Arc<dyn Rehearsal>>,
}

impl Journal {
    /// Without `takes_writes` or `on_write` it notes only the library's edits.
    pub(crate) fn new(takes_writes: bool, on_write: Option<OnWrite>) -> Arc<Self> {
        let entries = Entries { takes_writes: takes_writes || on_write.is_some(), ..Entries::default() };
        Arc::new(Self { entries: Mutex::new(entries), on_write, rehearsal: OnceLock::new() })
    }

    /// The journal of the run that is being polled.
    pub(crate) fn current() -> Option<Arc<Self>> {
        let observer: Arc<dyn Any + Send + Sync> = writes::current_observer()?;
        observer.downcast().ok()
    }

    /// Notes the writes of `work`.
    pub(crate) fn scope<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        writes::observed(self, work)
    }

    /// The run is part of a plan, so its requests go to `rehearsal` and none is noted.
    pub(crate) fn rehearse(&self, rehearsal: Arc<dyn Rehearsal>) {
        self.rehearsal.get_or_init(|| rehearsal);
    }

    /// The run has begun the cleanup of its object, for which it may need new children.
    pub(crate) fn begin_cleanup(&self) {
        self.entries.lock().is_cleanup = true;
    }

    pub(crate) fn is_cleanup(&self) -> bool {
        self.entries.lock().is_cleanup
    }

    /// Notes a write of the library's own that named the version of `before`, and was answered with `stored`.
    pub(crate) fn note_edit(&self, before: &ObjectMeta, stored: &ObjectMeta) {
        // A write that changes nothing answers with the present version, and causes no event.
        let Some(guard) =
            before.resource_version.clone().filter(|_| before.resource_version != stored.resource_version)
        else {
            return;
        };
        // A restored server may have given the guard's version to another state, which the run has not seen.
        if before.deletion_timestamp.is_some() != stored.deletion_timestamp.is_some() {
            return;
        }
        let edits = &mut self.entries.lock().edits;
        if edits.len() == MAX_EDITS {
            edits.remove(0);
        }
        edits.push(Edit { guard, stored: ObjectMeta { managed_fields: None, ..stored.clone() } });
    }

    /// `object` as the library's edits since have left it. A further edit that starts from this meets no conflict with them.
    pub(crate) fn after_edits(&self, object: &ObjectMeta) -> Option<ObjectMeta> {
        edits_from(object, &self.entries.lock().edits).last().cloned()
    }

    /// Ends the journal. Returns the writes, and the [`fingerprint`]s of the states that `object` reached by the
    /// library's edits alone. Those hold nothing that the run has not seen.
    pub(crate) fn close(&self, object: &ObjectMeta) -> (Vec<NotedWrite>, Vec<u64>) {
        let Entries { writes, edits, .. } = std::mem::take(&mut *self.entries.lock());
        for (cut_short, _) in writes.iter().filter(|(_, has_ended)| !has_ended) {
            self.announce(cut_short);
        }
        let writes = writes.into_iter().filter(|(write, _)| write.outcome != Outcome::Refused);
        let end =
            |(write, has_ended)| if has_ended { write } else { NotedWrite { ended: Moment::now(), ..write } };
        (writes.map(end).collect(), edits_from(object, &edits).map(fingerprint).collect())
    }

    fn announce(&self, write: &NotedWrite) {
        if let Some(on_write) = &self.on_write {
            on_write(write.verb, &write.target, &write.outcome);
        }
    }
}

/// The states that follow `object` with no other writer's change in between.
fn edits_from<'a>(object: &'a ObjectMeta, edits: &'a [Edit]) -> impl Iterator<Item = &'a ObjectMeta> {
    let mut latest = object;
    edits.iter().filter_map(move |edit| {
        let follows = edit.stored.uid == latest.uid && Some(&edit.guard) == latest.resource_version.as_ref();
        follows.then(|| {
            latest = &edit.stored;
            latest
        })
    })
}

/// Tells one state of an object from all others. The version alone would not, as a restored server hands it out again.
pub(crate) fn fingerprint(meta: &ObjectMeta) -> u64 {
    let finalizers = meta.finalizers.as_deref().unwrap_or_default();
    hash_of(&(&meta.uid, &meta.resource_version, meta.generation, finalizers))
}

impl WriteObserver for Journal {
    fn begin(&self, client: &Client, write: Write) -> Result<Option<usize>, Box<dyn Error + Send + Sync>> {
        // The reconcile may be about to make again what an earlier one has made.
        if write.verb == Verb::Create
            && let Some(behind) = caches_of(client.server_id(), &write.target)
                .iter()
                .find(|it| it.cache.progress().is_overdue())
        {
            return Err(CacheBehind(behind.scope.to_string()).into());
        }
        Ok(self.note(client, write))
    }

    fn end(&self, number: usize, outcome: Outcome) {
        if let Some((write, has_ended)) = self.entries.lock().writes.get_mut(number) {
            (write.outcome, write.ended, *has_ended) = (outcome, Moment::now(), true);
            self.announce(write);
        }
    }

    fn rehearsal(&self) -> Option<Arc<dyn Rehearsal>> {
        self.rehearsal.get().cloned()
    }
}

impl Journal {
    fn note(&self, client: &Client, Write { verb, mut target }: Write) -> Option<usize> {
        let followers = match (verb, &target.name) {
            (Verb::Delete, Some(name)) => {
                let key = (target.namespace.as_deref(), &**name);
                caches_of(client.server_id(), &target).iter().map(|it| it.cache.follow(key)).collect()
            }
            _ => Vec::new(),
        };
        let mut entries = self.entries.lock();
        if !entries.takes_writes {
            return None;
        }
        let is_full = entries.writes.len() >= MAX_WRITES;
        if is_full {
            (target.name, target.subresource) = (None, None);
            let is_same =
                |other: &NotedWrite| other.target == target && other.client.server_id() == client.server_id();
            if entries.writes[MAX_WRITES..].iter().any(|(other, _)| is_same(other)) {
                return None;
            }
        }
        let (client, outcome, ended) = (client.clone(), Outcome::Unknown, Moment::LONG_AGO);
        entries.writes.push((
            NotedWrite { client, verb, target, outcome, began: Instant::now(), ended, _followers: followers },
            false,
        ));
        (!is_full).then(|| entries.writes.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cluster;

    fn at(version: u32) -> ObjectMeta {
        ObjectMeta {
            uid: Some("u".into()),
            resource_version: Some(version.to_string()),
            ..ObjectMeta::default()
        }
    }

    #[test]
    fn only_edits_with_no_other_change_before_them_are_echoes() {
        let journal = Journal::new(true, None);
        for (guard, stored) in [(1, 2), (2, 2), (2, 3), (4, 5)] {
            journal.note_edit(&at(guard), &at(stored));
        }
        assert_eq!(journal.after_edits(&at(1)), Some(at(3)));
        assert_eq!(journal.after_edits(&at(4)), Some(at(5)));
        assert_eq!(journal.close(&at(1)).1, [fingerprint(&at(2)), fingerprint(&at(3))]);
    }

    #[tokio::test]
    async fn a_run_with_endless_writes_takes_bounded_memory() {
        let (journal, client) = (Journal::new(true, None), Cluster::standalone(None).client());
        for number in 0..2 * MAX_WRITES {
            let target = Target::of_path(&format!("/api/v1/nodes/{number}")).unwrap();
            journal.note(&client, Write { verb: Verb::Update, target });
        }
        let writes = journal.close(&at(1)).0;
        assert_eq!(writes.len(), MAX_WRITES + 1);
        assert_eq!(
            (&writes[MAX_WRITES].target.name, &writes[MAX_WRITES].outcome),
            (&None, &Outcome::Unknown)
        );
    }
}
