//! The one cache. [`reflector`](mod@crate::reflector) and [`informer`](crate::informer) are its public faces.
//!
//! | Part | Holds |
//! | --- | --- |
//! | [`WatchCache`] | The objects of one watch, [packed] with [copies] of those in demand, or decoded, which one [`CacheWriter`] keeps current |
//! | [`FleetCache`] | The watch caches of an informer, cluster by cluster |
//! | [`Store`] | A reader of one watch cache or of several |
//! | [`Subscription`] | The [`Notice`]s that one subscriber has not read yet |
//! | [`AnyCache`] | The metadata and progress of a watch cache of any type, which the [registry] finds by what it watches |
//!
//! A writer pushes a notice while it holds the watch cache's write lock. So a subscriber never hears of a change before
//! it can read it, and a new subscriber misses nothing between what is cached and what changes next.
//!
//! Lock order: a provider's deliveries, a fleet cache, a store's coverage, the turn to decode a whole
//! watch cache, that cache, a subscriber's inbox.
//! Objects are decoded with no lock held, except to file one in an index.

mod any_cache;
mod change_queue;
mod cluster_queue;
mod copies;
mod departures;
mod fleet;
mod followers;
mod index;
pub mod informer;
mod label_index;
mod notice;
mod packed;
pub mod reflector;
mod registry;
mod scope;
pub(crate) mod slot_index;
mod store;
mod stored;
mod subscription;
mod table;
mod watch_cache;
mod writer;

pub(crate) use self::{
    any_cache::{AnyCache, ObservedVersion, Progress},
    change_queue::Detail,
    departures::Departure,
    fleet::{CachedWatch, FleetCache, Form},
    followers::Follower,
    index::MetadataIndex,
    notice::{CacheId, Delta, Notice, NoticeKind},
    packed::Packer,
    registry::{ScopedCache, caches_of, caches_on},
    scope::WatchScope,
    stored::{Owners, Stored},
    subscription::{Interest, Subscription},
    table::Current,
    watch_cache::WatchCache,
    writer::CacheWriter,
};
pub use self::{
    index::Index,
    store::{Store, WriterDropped},
};
