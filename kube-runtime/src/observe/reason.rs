use std::fmt;

use kube_client::core::DynamicObject;

use crate::object::ObjectRef;

/// Why an object is reconciled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReconcileReason {
    /// A trigger that gave no reason, such as [`reconcile_on`](crate::Controller::reconcile_on).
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
