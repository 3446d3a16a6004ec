use std::{sync::Arc, time::Duration};

use kube_client::{core::DynamicObject, error::DecodeError};

use crate::{clusters::Cluster, object::ObjectRef};

/// Something that went wrong in a running controller. The controller goes on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error<ReconcilerErr: 'static, QueueErr: 'static> {
    /// A trigger named an object that the cache does not hold. Usually it was just deleted.
    #[error("{0} was triggered, but is not in the cache")]
    ObjectNotFound(Box<ObjectRef<DynamicObject>>),
    /// The reconciler returned an error.
    #[error("reconciling {1} failed")]
    ReconcilerFailed(#[source] ReconcilerErr, Box<ObjectRef<DynamicObject>>),
    /// A watch, or another source of triggers, reported an error.
    #[error("a source of triggers failed")]
    QueueError(#[source] QueueErr),
    /// The controller could not run something to its end.
    #[error(transparent)]
    RunnerError(RunnerError),
}

/// Why a controller could not run something to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunnerError {
    /// The reconciler or the error policy panicked. The object is retried with backoff.
    #[error("reconciling {object} panicked: {message}")]
    Panicked {
        /// The object.
        object: Box<ObjectRef<DynamicObject>>,
        /// The panic's message.
        message: String,
    },
    /// A reconcile was cancelled at its [time limit](super::Config::reconcile_timeout). It is retried with backoff.
    #[error("reconciling {object} took over {limit:?}")]
    TimedOut {
        /// The object.
        object: Box<ObjectRef<DynamicObject>>,
        /// The limit.
        limit: Duration,
    },
    /// The object's present state does not decode, so it was not reconciled: the cache has at most an earlier one.
    /// This is reported in place of each run, and every five minutes.
    #[error("{object} is not reconciled")]
    #[non_exhaustive]
    Undecodable {
        /// The object.
        object: Box<ObjectRef<DynamicObject>>,
        /// Its cluster.
        cluster: Cluster,
        /// What is wrong with it.
        source: Arc<DecodeError>,
    },
    /// A mapper panicked, so what it should have triggered is unknown. Every object is reconciled instead.
    #[error("a mapper panicked: {0}")]
    MapperPanicked(String),
    /// The writer of the controller's store was dropped before the store was ready, so the controller ends.
    #[error("the store's writer was dropped before the store was ready")]
    WriterDropped,
}
