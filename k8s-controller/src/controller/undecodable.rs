//! Reports an object that the runtime does not reconcile, because its present state does not fit the Rust type.

use std::sync::Arc;

use kube_client::{core::DynamicObject, error::DecodeError};
use kube_runtime::{Cluster, reflector::ObjectRef};
use tokio::{sync::Semaphore, task::JoinSet};
use tracing::Instrument;

use super::{pass::Reconciler, report::Report};
use crate::{Phase, events::Event};

/// A change of a CRD can make all its objects undecodable at once.
const EVENTS_IN_FLIGHT: usize = 16;
/// Beyond this, an object's Event is left to its next report.
const EVENTS_WAITING: usize = 16_384;

/// Dropping it gives up the Events that have not been published.
pub(super) struct UndecodableReports {
    publishers: JoinSet<()>,
    slots: Arc<Semaphore>,
}

impl UndecodableReports {
    pub(super) fn new() -> Self {
        Self { publishers: JoinSet::new(), slots: Arc::new(Semaphore::new(EVENTS_IN_FLIGHT)) }
    }

    /// Counts as a failed pass. The context is not asked about the Event, as there is no object to show it, and the
    /// error holds none of the object's values.
    pub(super) fn report<C>(
        &mut self,
        reconciler: &Reconciler<C>,
        object: ObjectRef<DynamicObject>,
        cluster: Cluster,
        error: &DecodeError,
    ) {
        let subject = reconciler.subject(object.into(), cluster);
        let note = format!("the object is not reconciled: {error}");
        let report = Report::start(Arc::clone(&subject), Default::default(), Phase::Apply, Vec::new(), None);
        let span = report.span.clone();
        report.fail(note.clone());

        while self.publishers.try_join_next().is_some() {}
        if self.publishers.len() < EVENTS_WAITING {
            let slots = Arc::clone(&self.slots);
            let publish = async move {
                let _slot = slots.acquire().await;
                subject.publish(Event::failure(Phase::Apply, note)).await;
            };
            self.publishers.spawn(publish.instrument(span));
        }
    }
}
