//! Asks a running controller what its objects wait for.
//!
//! Only the controller's task knows that, so it answers between two rounds of its work. Nothing is published in advance,
//! and a controller that nobody asks pays nothing.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use kube_client::Resource;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    Monitor,
    backlog::Backlog,
    narration::Listener,
    queue::{Key, Position},
    shard::Refusal,
};
use crate::cache::CacheId;

/// Further inquirers wait for room.
const PENDING_INQUIRIES: usize = 8;

/// What keeps an object from its next run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Nothing is planned.
    Trigger,
    /// It is running now.
    Run,
    /// The controller is shutting down.
    Shutdown,
    /// This replica is on standby.
    Lease,
    /// Its bucket is not this replica's to run.
    Bucket {
        /// The bucket.
        number: u16,
        /// Who holds the bucket's Lease.
        holder: Option<String>,
    },
    /// The caches of its cluster have not synced.
    Sync,
    /// They are being listed again, after this replica has taken over from another.
    Takeover,
    /// They do not yet show what its last run wrote.
    OwnWrites,
    /// The controller is at its limit of runs.
    Slot,
    /// Its triggers must pause for this much longer.
    Debounce(Duration),
    /// Its last run asked for another, which is due in this long.
    Requeue(Duration),
    /// Its last run failed, and the retry is due in this long.
    Retry(Duration),
}

/// Where one object stands.
#[derive(Clone, Debug)]
pub struct Standing {
    /// The name of its cluster.
    pub cluster: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// What it waits for.
    pub wait: Wait,
    /// For how long a trigger has been waiting for its run, if one is.
    pub triggered_for: Option<Duration>,
}

/// Which objects an inquiry is about.
#[derive(Clone, Debug)]
pub enum Question {
    /// The object of this namespace and name, in each cluster that holds it.
    Object(Option<String>, String),
    /// Up to this many objects, whose triggers have waited longest.
    LongestWaiting(usize),
}

type Inquiry = (Question, oneshot::Sender<Vec<Standing>>);

/// The asking end.
#[derive(Clone, Debug)]
pub struct Inquirer(mpsc::Sender<Inquiry>);

/// What a controller finds in its status when it starts, if it is to be explained.
pub(super) struct Audience {
    pub(super) listener: Arc<dyn Listener>,
    pub(super) inquiries: Inquiries,
}

pub(super) struct Inquiries(mpsc::Receiver<Inquiry>);

impl Monitor {
    /// Has the controller tell `listener` of its objects, and answer questions. It must not have been run yet.
    #[doc(hidden)]
    pub fn explain_to(&self, listener: Arc<dyn Listener>) -> Inquirer {
        let (sender, receiver) = mpsc::channel(PENDING_INQUIRIES);
        self.set_audience(Audience { listener, inquiries: Inquiries(receiver) });
        Inquirer(sender)
    }
}

impl Inquirer {
    /// `None` if the controller has stopped. It waits for as long as the controller's task is blocked.
    pub async fn ask(&self, question: Question) -> Option<Vec<Standing>> {
        let (answer, answered) = oneshot::channel();
        self.0.send((question, answer)).await.ok()?;
        answered.await.ok()
    }
}

impl Inquiries {
    /// `halt` is what keeps all objects from starting, if anything does.
    pub(super) fn answer<K: Resource + 'static>(
        &mut self,
        cx: &mut Context<'_>,
        backlog: &Backlog<K>,
        halt: impl Fn() -> Option<Wait>,
    ) {
        while let Poll::Ready(Some((question, answer))) = self.0.poll_recv(cx) {
            let keys: Vec<_> = match question {
                Question::LongestWaiting(count) => backlog.queue.longest_wanted(count),
                Question::Object(namespace, name) => {
                    let keys =
                        backlog.clusters.iter().map(|(id, _)| Key::new(id, (namespace.as_deref(), &name)));
                    keys.filter(|key| backlog.clusters.holds(key)).collect()
                }
            };
            // The inquirer may have given up.
            let _ = answer.send(keys.iter().filter_map(|key| standing(backlog, key, halt())).collect());
        }
    }
}

fn standing<K>(backlog: &Backlog<K>, key: &Key<CacheId>, halt: Option<Wait>) -> Option<Standing> {
    let (primary, now) = (backlog.clusters.get(key.cluster)?, Instant::now());
    let (position, wanted_since) = backlog.queue.position(key);
    let refusal = backlog.shard.as_ref().and_then(|shard| {
        Some(match shard.check(key.cluster, &primary.cluster, key.names()).err()? {
            Refusal::NotOwned(number) => Wait::Bucket { number, holder: shard.buckets.holder(number) },
            Refusal::CatchingUp if primary.started => Wait::Takeover,
            Refusal::CatchingUp => Wait::Sync,
        })
    });
    let wait = match (position, halt.or(refusal)) {
        (Position::Running, _) => Wait::Run,
        (_, Some(halt)) => halt,
        _ if !primary.started => Wait::Sync,
        (Position::Idle, _) => Wait::Trigger,
        (Position::Debounce(due), _) => Wait::Debounce(due - now),
        (Position::Requeue(due), _) => Wait::Requeue(due - now),
        (Position::Retry(due), _) => Wait::Retry(due - now),
        (Position::Held, _) => Wait::OwnWrites,
        (Position::Closed, _) => Wait::Takeover,
        (Position::Ready, _) => Wait::Slot,
    };
    let (namespace, name) = key.names();
    Some(Standing {
        cluster: primary.cluster.name().to_owned(),
        namespace: namespace.map(str::to_owned),
        name: name.to_owned(),
        wait,
        triggered_for: wanted_since.map(|since| now - since),
    })
}
