//! Reports an object that is not reconciled, because its present state does not fit the Rust type.

use std::sync::Arc;

use kube_client::{core::DynamicObject, error::DecodeError};
use tokio::{sync::Semaphore, task::JoinSet};
use tracing::Instrument;

use super::{
    pass::Pass,
    report::{PassReport, failure_event},
};
use crate::{
    clusters::Cluster,
    observe::{Observers, Phase, Subject},
};

/// A change of a CRD can make all its objects undecodable at once.
const EVENTS_IN_FLIGHT: usize = 16;
/// Beyond this, an object's Event is left to its next report.
const EVENTS_WAITING: usize = 16_384;

/// Dropping it gives up the Events that have not been published.
pub(crate) struct UndecodableReports {
    publishers: JoinSet<()>,
    slots: Arc<Semaphore>,
}

impl Default for UndecodableReports {
    fn default() -> Self {
        Self { publishers: JoinSet::new(), slots: Arc::new(Semaphore::new(EVENTS_IN_FLIGHT)) }
    }
}

impl UndecodableReports {
    /// Counts as a failed pass. The reconciler is not asked about the Event, as there is no object to show it, and the
    /// error holds none of the object's values.
    pub(crate) fn report(&mut self, observers: &Arc<Observers>, cluster: &Cluster, error: &DecodeError) {
        let object =
            Arc::new(DynamicObject { types: None, metadata: error.metadata().clone(), data: ().into() });
        let pass = Pass::only_reporting(Subject {
            observers: Arc::clone(observers),
            cluster: cluster.clone(),
            object,
        });
        let note = format!("the object is not reconciled: {error}");
        let report = PassReport::start(&pass, Phase::Apply, Vec::new(), None);
        let span = report.span.clone();
        report.fail(note.clone());

        while self.publishers.try_join_next().is_some() {}
        if self.publishers.len() < EVENTS_WAITING {
            let slots = Arc::clone(&self.slots);
            let publish = async move {
                let _slot = slots.acquire().await;
                pass.publish_event(failure_event(Phase::Apply, note)).await;
            };
            self.publishers.spawn(publish.instrument(span));
        }
    }
}
