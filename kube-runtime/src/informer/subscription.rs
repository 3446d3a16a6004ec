//! Everything that happens to an informer, across its clusters, as one stream.

use std::{
    collections::{BTreeMap, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use kube_client::Resource;
use parking_lot::Mutex;

use super::{
    Change, Filter,
    cache::{Cache, PartId},
};
use crate::{
    Cluster,
    reflector::{
        Store,
        mailbox::{Delta, Mail, Mailbox},
    },
    watcher,
};

pub(crate) enum Notice<K> {
    /// A cluster joined, or its labels changed.
    Member(PartId, Cluster, Store<K>),
    Left(PartId),
    /// All objects of the cluster's first list have been delivered.
    Synced(PartId),
    Change(PartId, Change<K>),
    /// Changes were merged, so some states of objects were never delivered.
    Skipped,
    /// A cluster has been listed, but some of its changes were never delivered: they came between two connections, or
    /// before this subscription had heard of the cluster.
    Missed,
    /// The set of clusters changed, if only by one that came and went unseen.
    Revised,
    Error(Arc<watcher::Error>),
}

struct Member<K> {
    cluster: Cluster,
    mailboxes: Vec<Arc<Mutex<Mailbox<K>>>>,
    unsynced: usize,
    missed_changes: bool,
}

pub(crate) struct Subscription<K> {
    cache: Arc<Cache<K>>,
    filter: Option<Filter<K>>,
    revisions: BoxStream<'static, ()>,
    members: BTreeMap<PartId, Member<K>>,
    /// Takes one item from each mailbox in turn, so a flood in one cluster delays no other.
    mail: SelectAll<BoxStream<'static, (PartId, Mail<K>)>>,
    notices: VecDeque<Notice<K>>,
}

// Nothing in it is pinned in place.
impl<K> Unpin for Subscription<K> {}

impl<K: Resource + Send + Sync + 'static> Subscription<K> {
    pub(super) fn new(cache: Arc<Cache<K>>, filter: Option<Filter<K>>) -> Self {
        cache.start();
        let revisions = stream::unfold(cache.revision.subscribe(), |mut revision| async move {
            revision.changed().await.ok().map(|()| ((), revision))
        });
        let mut subscription = Self {
            cache,
            filter,
            revisions: revisions.boxed(),
            members: BTreeMap::new(),
            mail: SelectAll::new(),
            notices: VecDeque::new(),
        };
        subscription.follow_clusters();
        // What happened before the subscription began is no concern of its reader.
        subscription.members.values_mut().for_each(|member| member.missed_changes = false);
        subscription
    }

    fn follow_clusters(&mut self) {
        let parts = self.cache.parts.lock();
        let mut replaced = Vec::new();
        self.members.retain(|id, member| {
            let successor = parts.by_name.get(member.cluster.name()).map(|part| part.id);
            if successor != Some(*id) {
                member.mailboxes.iter().for_each(|mailbox| mailbox.lock().discard());
                self.notices.push_back(Notice::Left(*id));
                replaced.extend(successor);
            }
            successor == Some(*id)
        });
        for part in parts.by_name.values() {
            let id = part.id;
            let notice = Notice::Member(id, part.cluster.clone(), part.store.clone());
            if let Some(member) = self.members.get_mut(&id) {
                if member.cluster.labels() != part.cluster.labels() {
                    member.cluster = part.cluster.clone();
                    self.notices.push_back(notice);
                }
                continue;
            }
            self.notices.push_back(notice);
            let mailboxes: Vec<_> = part.store.shards().iter().map(|shard| shard.subscribe()).collect();
            for mailbox in &mailboxes {
                let mailbox = Arc::clone(mailbox);
                let mail = stream::poll_fn(move |cx| mailbox.lock().poll_next(cx));
                self.mail.push(mail.map(move |mail| (id, mail)).boxed());
            }
            if mailboxes.is_empty() && part.store.is_ready() {
                self.notices.push_back(Notice::Synced(id));
            }
            let (cluster, unsynced) = (part.cluster.clone(), mailboxes.len());
            let missed_changes = replaced.contains(&id) || part.has_lost_states();
            self.members.insert(id, Member { cluster, mailboxes, unsynced, missed_changes });
        }
        self.notices.push_back(Notice::Revised);
    }

    fn notice_of(&mut self, id: PartId, mail: Mail<K>) -> Option<Notice<K>> {
        let member = self.members.get_mut(&id)?;
        match mail {
            Mail::Change(delta) => passes(self.filter.as_ref(), &delta)
                .then(|| Notice::Change(id, Change { cluster: member.cluster.clone(), delta })),
            Mail::Skipped => Some(Notice::Skipped),
            Mail::Error(error) => Some(Notice::Error(error)),
            Mail::Synced => {
                member.unsynced = member.unsynced.saturating_sub(1);
                if member.unsynced == 0 && member.missed_changes {
                    self.notices.push_back(Notice::Missed);
                }
                (member.unsynced == 0).then_some(Notice::Synced(id))
            }
        }
    }
}

fn passes<K: Resource>(filter: Option<&Filter<K>>, delta: &Delta<K>) -> bool {
    let (Some(filter), Some(old), Some(new)) = (filter, &delta.old, &delta.new) else { return true };
    let (Some(old), Some(new)) = (old.object(), new.object()) else { return true };
    old.meta().deletion_timestamp.is_none() && new.meta().deletion_timestamp.is_some()
        || catch_unwind(AssertUnwindSafe(|| filter(&old, &new))).unwrap_or(true)
}

impl<K: Resource + Send + Sync + 'static> Stream for Subscription<K> {
    type Item = Notice<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notice<K>>> {
        let this = self.get_mut();
        loop {
            if let Some(notice) = this.notices.pop_front() {
                return Poll::Ready(Some(notice));
            }
            if let Poll::Ready(Some(())) = this.revisions.poll_next_unpin(cx) {
                this.follow_clusters();
                continue;
            }
            // With no cluster there is no mail, but one may still join.
            let Some((id, mail)) = ready!(this.mail.poll_next_unpin(cx)) else { return Poll::Pending };
            if let Some(notice) = this.notice_of(id, mail) {
                return Poll::Ready(Some(notice));
            }
        }
    }
}
