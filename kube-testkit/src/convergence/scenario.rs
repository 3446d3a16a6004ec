//! What the user has asked to be checked.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, LocalBoxFuture},
};
use kube_client::Client;
use serde_json::Value;

use super::Objects;
use crate::error::BoxError;

/// Like a step, it takes one client for each cluster.
pub(super) type Start =
    Arc<dyn Fn(Vec<Client>) -> LocalBoxFuture<'static, Result<(), BoxError>> + Send + Sync>;
type Act = Box<dyn Fn(Vec<Client>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

pub(super) struct Step {
    pub(super) name: String,
    pub(super) act: Act,
}

pub(super) struct Invariant {
    pub(super) name: String,
    pub(super) holds: Box<dyn Fn(&Objects) -> bool + Send + Sync>,
}

/// Reads state outside the cluster. It takes the run's namespace.
pub(super) struct Snapshot {
    pub(super) name: String,
    pub(super) take: Box<dyn Fn(String) -> BoxFuture<'static, Result<Value, BoxError>> + Send + Sync>,
}

pub(super) struct IgnoredField {
    pub(super) kind: String,
    /// A JSON pointer.
    pub(super) path: String,
}

pub(super) struct Scenario {
    pub(super) start: Start,
    /// Whether the operator is a program, which on a busy machine may take long to make its first request.
    pub(super) starts_slowly: bool,
    /// The first does nothing, so that the operator's start-up is a step like any other.
    pub(super) steps: Vec<Step>,
    pub(super) invariants: Vec<Invariant>,
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) ignored_fields: Vec<IgnoredField>,
    pub(super) ignored_resources: Vec<String>,
    pub(super) budget: Option<Duration>,
    pub(super) concurrency: usize,
    pub(super) quiet_period: Duration,
    pub(super) patience: Duration,
    pub(super) replay: Option<String>,
}

impl Scenario {
    pub(super) fn new(start: Start) -> Self {
        Self {
            start,
            starts_slowly: false,
            steps: vec![Step { name: "start-up".into(), act: Box::new(|_| ready(Ok(())).boxed()) }],
            invariants: Vec::new(),
            snapshots: Vec::new(),
            ignored_fields: Vec::new(),
            ignored_resources: Vec::new(),
            budget: None,
            concurrency: 16,
            quiet_period: Duration::from_secs(2),
            patience: Duration::from_secs(10),
            replay: std::env::var("KUBE_TEST_REPLAY").ok().filter(|fault| !fault.is_empty()),
        }
    }

    /// The longest that a step may take, however busy the operator or the server is.
    pub(super) fn step_limit(&self) -> Duration {
        self.patience.saturating_mul(6).saturating_add(self.quiet_period).max(Duration::from_secs(60))
    }
}
