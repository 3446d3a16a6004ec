//! The health of inputs that are streams.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    health::{Probe, Vitals, WatchHealth},
    reflector::Store,
};

/// The name of the one cluster that streams stand for.
const STREAM_CLUSTER: &str = "default";

/// The health of a primary stream is that of the reflector behind its store.
pub(super) struct StoreProbe<K> {
    pub(super) kind: String,
    pub(super) store: Store<K>,
}

impl<K: Send + Sync> Probe for StoreProbe<K> {
    fn watches(&self) -> Vec<WatchHealth> {
        self.store.shards().iter().map(|shard| shard.health(STREAM_CLUSTER, &self.kind)).collect()
    }
}

/// Of a secondary stream, only the items are known.
pub(super) struct StreamProbe {
    pub(super) kind: String,
    pub(super) vitals: Mutex<Vitals>,
}

impl Probe for StreamProbe {
    fn watches(&self) -> Vec<WatchHealth> {
        vec![self.vitals.lock().health(STREAM_CLUSTER, &self.kind, Instant::now())]
    }
}
