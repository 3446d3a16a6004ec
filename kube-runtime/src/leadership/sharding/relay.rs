//! Passes on the triggers that only one replica gets, such as those from an HTTP route.
//!
//! A member writes its latest ones into its own Lease as it renews that, and all members watch those Leases. So the relay
//! makes no request of its own. The triggers are numbered, and a member that has missed some reconciles all its objects.
//! The annotation is a stored format.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use futures::{Stream, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::ResourceExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::Instant,
};

use super::{
    layout::{LeaseId, MemberId},
    lease_watch::LeaseEvent,
};

const ANNOTATION: &str = "kube-runtime/triggers";
const CAPACITY: usize = 256;
/// At this length, that many fit an annotation. It has room for any real name.
const MAX_TRIGGER_BYTES: usize = 900;

/// An object's cluster and namespace, if the trigger has them, and its name.
type Names = (Option<String>, Option<String>, String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Relayed {
    /// Without an object, it is for all of the kind.
    Trigger { kind: String, object: Option<Names> },
    /// Some triggers did not get through, and may have been for any object.
    #[serde(skip)]
    Missed,
}

#[derive(Default, Serialize, Deserialize)]
struct Message {
    /// The number of the first trigger. A member counts its triggers from 0.
    first: u64,
    triggers: Vec<Relayed>,
}

pub(crate) struct Relay {
    outbox: Mutex<Outbox>,
    received: broadcast::Sender<Relayed>,
}

#[derive(Default)]
struct Outbox {
    first: u64,
    /// Each with the time of its first write.
    triggers: VecDeque<(Relayed, Option<Instant>)>,
}

impl Outbox {
    fn drop_first(&mut self) {
        self.triggers.pop_front();
        self.first += 1;
    }
}

impl Default for Relay {
    fn default() -> Self {
        Self { outbox: Mutex::default(), received: broadcast::Sender::new(2 * CAPACITY) }
    }
}

impl Relay {
    pub(crate) fn send(&self, mut trigger: Relayed) {
        let is_too_long = serde_json::json!(trigger).to_string().len() > MAX_TRIGGER_BYTES;
        if let Relayed::Trigger { object, .. } = &mut trigger {
            object.take_if(|_| is_too_long);
        }
        let mut outbox = self.outbox.lock();
        let mut unwritten = outbox.triggers.iter().rev().take_while(|(_, written)| written.is_none());
        if unwritten.any(|(waiting, _)| *waiting == trigger) {
            return;
        }
        if outbox.triggers.len() == CAPACITY {
            outbox.drop_first();
        }
        outbox.triggers.push_back((trigger, None));
    }

    /// What the other members send from now on.
    pub(crate) fn received(&self) -> impl Stream<Item = Relayed> + Send + use<> {
        stream::unfold(self.received.subscribe(), async |mut received| match received.recv().await {
            Ok(relayed) => Some((relayed, received)),
            Err(RecvError::Lagged(_)) => Some((Relayed::Missed, received)),
            Err(RecvError::Closed) => None,
        })
    }

    /// Writes the triggers into this member's Lease. Each stays there for `duration`, since a write may fail.
    pub(super) fn put_on(&self, lease: &mut Lease, duration: Duration, now: Instant) {
        let mut outbox = self.outbox.lock();
        while outbox
            .triggers
            .front()
            .is_some_and(|(_, written)| written.is_some_and(|at| now - at > duration))
        {
            outbox.drop_first();
        }
        let mut message = Message { first: outbox.first, triggers: Vec::new() };
        for (trigger, written) in &mut outbox.triggers {
            written.get_or_insert(now);
            message.triggers.push(trigger.clone());
        }
        if message.first > 0 || !message.triggers.is_empty() {
            lease.annotations_mut().insert(ANNOTATION.to_owned(), serde_json::json!(message).to_string());
        }
    }
}

/// How far this replica has read the triggers of each other member.
pub(super) struct Inbox<'a> {
    relay: &'a Relay,
    pub(super) own: Option<MemberId>,
    next: BTreeMap<MemberId, u64>,
}

impl<'a> Inbox<'a> {
    pub(super) fn new(relay: &'a Relay) -> Self {
        Self { relay, own: None, next: BTreeMap::new() }
    }

    pub(super) fn read(&mut self, event: &LeaseEvent) {
        match event {
            LeaseEvent::Listed(leases) => {
                self.next.retain(|member, _| leases.contains_key(&LeaseId::Member(member.clone())));
                leases.iter().for_each(|(id, lease)| self.read_lease(id, lease));
            }
            LeaseEvent::Changed(id, lease) => self.read_lease(id, lease),
            LeaseEvent::Deleted(LeaseId::Member(member)) => drop(self.next.remove(member)),
            LeaseEvent::Deleted(_) | LeaseEvent::Failed(_) => {}
        }
    }

    fn read_lease(&mut self, id: &LeaseId, lease: &Lease) {
        let (LeaseId::Member(member), Some(text)) = (id, lease.annotations().get(ANNOTATION)) else { return };
        if self.own.as_ref() == Some(member) {
            return;
        }
        let Message { first, triggers } = serde_json::from_str(text).unwrap_or_default();
        let next = self.next.entry(member.clone()).or_default();
        let missed = (first > *next).then_some(Relayed::Missed);
        let read_before = usize::try_from(next.saturating_sub(first)).unwrap_or(usize::MAX);
        *next = first.saturating_add(triggers.len() as u64).max(*next);
        for relayed in missed.into_iter().chain(triggers.into_iter().skip(read_before)) {
            // No controller may be listening.
            let _ = self.relay.received.send(relayed);
        }
    }
}
