//! The informers that a hook's handler reads.

use std::sync::Arc;

use async_trait::async_trait;
use kube_client::Resource;
use kube_runtime::{Informer, controller::Access};

/// An informer, whatever its kind.
#[async_trait]
pub(in crate::webhook) trait Cache: Send + Sync {
    fn access(&self) -> Access;

    /// Why it cannot be read yet.
    fn obstacle(&self) -> Option<String>;

    async fn synced(&self);
}

pub(in crate::webhook) type SharedCache = Arc<dyn Cache>;

#[async_trait]
impl<K: Resource + Send + Sync + 'static> Cache for Informer<K> {
    fn access(&self) -> Access {
        Access::of_informer(self)
    }

    fn obstacle(&self) -> Option<String> {
        self.store().err().map(|error| error.to_string())
    }

    async fn synced(&self) {
        // If its watch has ended for good, the handler gets that error from the informer.
        let _ = self.wait_until_ready().await;
    }
}
