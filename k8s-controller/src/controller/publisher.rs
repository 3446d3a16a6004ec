//! Publishes the Events of a controller's passes.

use std::sync::{Arc, OnceLock};

use futures::{FutureExt, future::BoxFuture};
use kube_runtime::observe::{EventRecord, ReconcileObserver};

use crate::events::{EventRecorder, PublishError, Reporter};

/// Where a controller's Events go.
pub(super) enum EventPublisher {
    /// Through the recorder's own client.
    Direct(Arc<EventRecorder>),
    /// Through the client of each object's cluster.
    PerCluster(Arc<EventRecorder>),
    /// The same, with a recorder that is made from the first object's client.
    Lazy(Reporter, OnceLock<EventRecorder>),
}

impl ReconcileObserver for EventPublisher {
    fn publish(&self, record: &EventRecord<'_>) -> Option<BoxFuture<'static, ()>> {
        let client = record.cluster.client();
        let recorder = match self {
            Self::Direct(recorder) => EventRecorder::clone(recorder),
            Self::PerCluster(recorder) => recorder.with_client(client),
            Self::Lazy(reporter, first) => {
                first.get_or_init(|| EventRecorder::new(client.clone(), reporter.clone())).with_client(client)
            }
        };
        let (regarding, event) = (record.regarding.clone(), record.event.clone());
        let publish = async move {
            match recorder.publish_about(&regarding, &event).await {
                Ok(()) => {}
                // The namespace's Events are being deleted anyway.
                Err(PublishError::Kube(kube_client::Error::Api(status)))
                    if status.is_namespace_terminating() => {}
                Err(error) => tracing::warn!(%error, "an Event is lost"),
            }
        };
        Some(publish.boxed())
    }
}
