use std::{fmt, sync::Arc};

use kube_client::{Resource, core::DynamicObject};

use crate::{Cluster, pass::Pass, reflector::ObjectRef};

/// One run of a reconciler under [`run_requests`](super::Controller::run_requests).
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<K> {
    /// The object, as the cache holds it now.
    pub object: Arc<K>,
    /// The object's cluster. Under [`for_stream`](super::Controller::for_stream), its client works only if
    /// [`with_client`](super::Controller::with_client) gave one.
    pub cluster: Cluster,
    /// The distinct triggers that were merged into this run, up to the first eight. They explain a run; a reconciler
    /// should act on the object's state alone.
    pub reasons: Vec<ReconcileReason>,
    /// 1, plus the retries that waited out their delay since the object last succeeded.
    pub attempt: u32,
    /// When the run is cancelled, if there is a [time limit](super::Config::reconcile_timeout).
    pub deadline: Option<tokio::time::Instant>,
    /// The object's children, tracked reads and status.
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

/// Why an object is reconciled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReconcileReason {
    /// A trigger that gave no reason, such as [`reconcile_on`](super::Controller::reconcile_on).
    Unknown,
    /// The object was listed, created or changed.
    ObjectUpdated,
    /// An owned or watched object changed, or was deleted.
    RelatedObjectUpdated {
        /// That object.
        obj_ref: Box<ObjectRef<DynamicObject>>,
    },
    /// The last run asked for a requeue.
    ReconcilerRequestedRetry,
    /// The last run failed.
    ErrorPolicyRequestedRetry,
    /// All objects are reconciled.
    BulkReconcile,
    /// A reason of the program's own.
    Custom {
        /// Text for logs.
        reason: String,
    },
    /// This replica has gained the object's [bucket](crate::sharding).
    BucketAcquired,
}

impl fmt::Display for ReconcileReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("triggered"),
            Self::ObjectUpdated => f.write_str("object changed"),
            Self::RelatedObjectUpdated { obj_ref } => write!(f, "{obj_ref} changed"),
            Self::ReconcilerRequestedRetry => f.write_str("requeue"),
            Self::ErrorPolicyRequestedRetry => f.write_str("retry"),
            Self::BulkReconcile => f.write_str("all objects"),
            Self::BucketAcquired => f.write_str("bucket acquired"),
            Self::Custom { reason } => f.write_str(reason),
        }
    }
}

/// A trigger: the object to reconcile, and why.
pub struct ReconcileRequest<K: Resource> {
    /// The object.
    pub obj_ref: ObjectRef<K>,
    /// The reason.
    pub reason: ReconcileReason,
}

impl<K: Resource> From<ObjectRef<K>> for ReconcileRequest<K> {
    fn from(obj_ref: ObjectRef<K>) -> Self {
        Self { obj_ref, reason: ReconcileReason::Unknown }
    }
}

impl<K: Resource<DynamicType: Clone>> Clone for ReconcileRequest<K> {
    fn clone(&self) -> Self {
        Self { obj_ref: self.obj_ref.clone(), reason: self.reason.clone() }
    }
}

impl<K: Resource> fmt::Debug for ReconcileRequest<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReconcileRequest")
            .field("obj_ref", &self.obj_ref)
            .field("reason", &self.reason)
            .finish()
    }
}
