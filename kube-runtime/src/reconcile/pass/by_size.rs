//! Caches whose budget is in bytes.

use std::{hash::Hash, num::NonZeroUsize};

use clru::{CLruCache, CLruCacheConfig, WeightScale};
use hashbrown::DefaultHashBuilder;

/// A value that knows roughly how much memory it takes.
pub(super) trait ByteSize {
    fn bytes(&self) -> usize;
}

pub(super) struct BySize;

impl<K, V: ByteSize> WeightScale<K, V> for BySize {
    fn weight(&self, _: &K, value: &V) -> usize {
        value.bytes()
    }
}

pub(super) type SizedCache<K, V> = CLruCache<K, V, DefaultHashBuilder, BySize>;

pub(super) fn sized_cache<K: Clone + Eq + Hash, V: ByteSize>(budget: NonZeroUsize) -> SizedCache<K, V> {
    CLruCache::with_config(
        CLruCacheConfig::new(budget).with_hasher(DefaultHashBuilder::default()).with_scale(BySize),
    )
}
