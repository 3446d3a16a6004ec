//! One watch of all the Leases of a group, which therefore shows their changes in order.
//!
//! It has no selector, since an elected replica may have made the group's Lease, without any label.

use std::{collections::BTreeMap, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{Api, core::error_chain::ErrorChain};
use tokio::time::{Instant, timeout_at};

use super::layout::LeaseId;
use crate::{
    leadership::leader::no_answer,
    watch::watcher::{self, Event, watcher},
};

pub(super) enum LeaseEvent {
    Listed(BTreeMap<LeaseId, Lease>),
    Changed(LeaseId, Box<Lease>),
    Deleted(LeaseId),
    Failed(String),
}

struct LeaseWatch {
    leases: Api<Lease>,
    group: String,
    longest_silence: Duration,
    /// `None` when the watch is to be started anew.
    attempt: Option<Attempt>,
}

struct Attempt {
    events: BoxStream<'static, watcher::Result<Event<Lease>>>,
    heard: Instant,
    list: BTreeMap<LeaseId, Lease>,
    /// Whether a list or an error has come.
    has_answered: bool,
}

/// Lists anew whenever nothing has come for `longest_silence`. Renewals come more often than that, and a member cannot
/// wait for a watcher's own timeout or backoff.
pub(super) fn watch(
    leases: Api<Lease>,
    group: &str,
    longest_silence: Duration,
) -> impl Stream<Item = LeaseEvent> + use<> {
    let watch = LeaseWatch { leases, group: group.to_owned(), longest_silence, attempt: None };
    stream::unfold(watch, async |mut watch| {
        loop {
            if let Some(event) = watch.take_event().await {
                return Some((event, watch));
            }
        }
    })
}

impl LeaseWatch {
    async fn take_event(&mut self) -> Option<LeaseEvent> {
        let attempt = self.attempt.get_or_insert_with(|| Attempt {
            events: watcher(self.leases.clone(), watcher::Config::default().without_managed_fields()).boxed(),
            heard: Instant::now(),
            list: BTreeMap::new(),
            has_answered: false,
        });
        let event = match timeout_at(attempt.heard + self.longest_silence, attempt.events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(error))) => {
                attempt.has_answered = true;
                return Some(LeaseEvent::Failed(ErrorChain(&error).to_string()));
            }
            Ok(None) | Err(_) => {
                let has_answered = self.attempt.take()?.has_answered;
                return (!has_answered).then(|| LeaseEvent::Failed(no_answer(self.longest_silence)));
            }
        };
        if event != Event::Init {
            attempt.heard = Instant::now();
        }
        let id = |lease: &Lease| LeaseId::parse(lease.metadata.name.as_deref()?, &self.group);
        match event {
            Event::Init => attempt.list.clear(),
            Event::InitApply(lease) => drop(attempt.list.insert(id(&lease)?, lease)),
            Event::InitDone => {
                attempt.has_answered = true;
                return Some(LeaseEvent::Listed(std::mem::take(&mut attempt.list)));
            }
            Event::Apply(lease) => return Some(LeaseEvent::Changed(id(&lease)?, Box::new(lease))),
            Event::Delete(lease) => return Some(LeaseEvent::Deleted(id(&lease)?)),
        }
        None
    }
}
