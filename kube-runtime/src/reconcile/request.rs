use std::sync::Arc;

use super::pass::Pass;
use crate::{clusters::Cluster, observe::ReconcileReason};

/// One run of a [`Reconciler`](super::Reconciler), or of a function under [`run_requests`](crate::Controller::run_requests).
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<K> {
    /// The object, as the cache holds it now.
    pub object: Arc<K>,
    /// The object's cluster. Under [`for_stream`](crate::Controller::for_stream), its client works only if
    /// [`with_client`](crate::Controller::with_client) gave one.
    pub cluster: Cluster,
    /// The distinct triggers that were merged into this run, up to the first eight. They explain a run; a reconciler
    /// should act on the object's state alone.
    pub reasons: Vec<ReconcileReason>,
    /// 1, plus the retries that waited out their delay since the object last succeeded.
    pub attempt: u32,
    /// When the run is cancelled, if there is a [time limit](crate::Config::reconcile_timeout).
    pub deadline: Option<tokio::time::Instant>,
    /// The object's children, tracked reads, status and steps.
    pub pass: Pass,
}

impl<K> Request<K> {
    /// A first attempt with no reasons, for calling a reconciler from a test. Its `pass` belongs to no controller.
    pub fn new(object: impl Into<Arc<K>>, cluster: Cluster) -> Self {
        Self {
            object: object.into(),
            cluster,
            reasons: Vec::new(),
            attempt: 1,
            deadline: None,
            pass: Pass::default(),
        }
    }
}

impl<K> Clone for Request<K> {
    fn clone(&self) -> Self {
        Self {
            object: Arc::clone(&self.object),
            cluster: self.cluster.clone(),
            reasons: self.reasons.clone(),
            pass: self.pass.clone(),
            ..*self
        }
    }
}
