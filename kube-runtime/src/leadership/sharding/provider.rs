//! Passes on only those of a provider's clusters that are in this replica's buckets.

use std::{collections::BTreeMap, sync::Arc};

use futures::{Stream, StreamExt, future::Either, stream};

use super::{BucketState, Buckets, Layout, ShardBy, Sharding};
use crate::clusters::{Announcement, Member, Provider, Shortcut};

impl Sharding {
    /// This replica's share of a provider's clusters. It neither connects to the others nor caches them, and the set
    /// does not list them. A lookup or a fan-out says that they are unreachable, not that they are gone.
    ///
    /// Unless the work is sharded [by cluster](super::ShardBy::Cluster), each replica needs all clusters, and gets them.
    pub fn share_of<P: Provider>(&self, provider: P) -> impl Provider + use<P> {
        ShardedProvider { provider, buckets: Arc::clone(&self.buckets) }
    }
}

struct ShardedProvider<P> {
    provider: P,
    buckets: Arc<Buckets>,
}

impl<P: Provider> Provider for ShardedProvider<P> {
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        let mut share = Share { layout: self.buckets.layout, states: Arc::default(), known: BTreeMap::new() };
        let (announcements, states) = (self.provider.announcements(), self.buckets.states());
        stream::select(announcements.map(Either::Left), states.map(Either::Right)).flat_map(move |log| {
            stream::iter(match log {
                Either::Left(announcement) => vec![share.handle_announcement(announcement)],
                Either::Right(states) => share.handle_states(states),
            })
        })
    }

    fn shortcut(&self) -> Option<Shortcut> {
        self.provider.shortcut().filter(|_| !self.is_share())
    }

    fn is_share(&self) -> bool {
        self.buckets.layout.by == ShardBy::Cluster
    }
}

/// What has to be announced to bring a cluster to its present state.
#[derive(Default)]
struct Known {
    /// It stays in use when a later description is invalid, on whichever replica gets the cluster.
    last_valid: Option<Member>,
    invalid: Option<Announcement>,
    labels: BTreeMap<String, String>,
}

struct Share {
    layout: Layout,
    states: Arc<[BucketState]>,
    known: BTreeMap<String, Known>,
}

impl Share {
    fn handle_announcement(&mut self, announcement: Announcement) -> Announcement {
        let (name, labels) = match &announcement {
            Announcement::Cluster(member) => {
                let known =
                    Known { last_valid: Some(member.clone()), invalid: None, labels: member.labels.clone() };
                self.known.insert(member.name.clone(), known);
                (&member.name, &member.labels)
            }
            // A name that ends in a slash stands for unknown clusters, which may be any replica's.
            Announcement::Invalid { name, labels, .. } if !name.ends_with('/') => {
                let known = self.known.entry(name.clone()).or_default();
                known.invalid = Some(announcement.clone());
                known.labels = labels.clone();
                (name, labels)
            }
            Announcement::Removed(name) | Announcement::Elsewhere { name, .. } => {
                self.known.remove(name);
                return announcement;
            }
            Announcement::Invalid { .. } | Announcement::Synced | Announcement::Failing(_) => {
                return announcement;
            }
        };
        if self.is_own(name, &self.states) {
            announcement
        } else {
            Announcement::Elsewhere { name: name.clone(), labels: labels.clone() }
        }
    }

    fn handle_states(&mut self, states: Arc<[BucketState]>) -> Vec<Announcement> {
        let former = std::mem::replace(&mut self.states, states);
        let mut announcements = Vec::new();
        for (name, known) in &self.known {
            match (self.is_own(name, &former), self.is_own(name, &self.states)) {
                (true, false) => announcements
                    .push(Announcement::Elsewhere { name: name.clone(), labels: known.labels.clone() }),
                (false, true) => {
                    announcements.extend(known.last_valid.clone().map(Announcement::Cluster));
                    announcements.extend(known.invalid.clone());
                }
                (true, true) | (false, false) => {}
            }
        }
        announcements
    }

    fn is_own(&self, name: &str, states: &[BucketState]) -> bool {
        let is_held =
            |number| states.get(usize::from(number)).is_some_and(|state: &BucketState| state.is_held);
        self.layout.bucket_of_cluster(name).is_none_or(is_held)
    }
}
