//! Wins, renews and releases the Lease.
//!
//! A term ends one renew deadline after the last successful renewal was *sent*. Other replicas wait a whole lease
//! duration, which is longer, from when they *saw* it. So terms cannot overlap, whatever the delays in between.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    task::Poll,
    time::Duration,
};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube_client::{Api, Client, api::PostParams, core::Status};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tracing::{error, info, warn};

use super::{
    InvalidTimings, LeaderStatus,
    campaign::Candidacy,
    record::{self, Candidate, Verdict},
    timings::Timings,
};
use crate::leadership::fence::Fence;

/// Why work did not run to its end under the Lease.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The timings are unsafe, so the election was not entered.
    #[error("invalid leader election timings: {0}")]
    InvalidTimings(#[from] InvalidTimings),
    /// The identity is empty, which in a Lease means that nobody holds it.
    #[error("the identity for leader election is empty")]
    EmptyIdentity,
    /// The Lease was lost, and the work has been dropped.
    #[error("lost the lease {lease}: {cause}")]
    Lost {
        /// The Lease, as `namespace/name`.
        lease: String,
        /// Who took it, or why it could not be renewed.
        cause: String,
    },
}

/// Runs work in at most one replica at a time.
///
/// The identity must be unique to the replica, such as its pod's name. A replica that finds its own
/// identity in the Lease resumes at once, so two that share one would both lead.
///
/// A candidate never gives up, and polls every 1 to 2.2 retry periods. It counts the lease duration on its own clock,
/// from when it saw the Lease change, so one that has just started waits that long for an abandoned Lease. Each attempt
/// times out after half of the time between the retry period and the renew deadline.
///
/// Renewals pass through the client's tower layers, so give it none that can delay them. Over a service of your own, a
/// manager cannot open a separate connection for them.
///
/// A manager whose caches are still syncing leaves the Lease to others for 10 s. One that leads steps down after
/// 30 s in which no controller can run.
#[derive(Clone)]
pub struct LeaderElection {
    leases: Api<Lease>,
    name: String,
    pub(crate) qualified_name: String,
    pub(crate) identity: String,
    pub(crate) timings: Timings,
    status: LeaderStatus,
}

/// How a term ended against the leader's will.
#[derive(Debug, thiserror::Error)]
enum Loss {
    #[error("{holder} holds it now")]
    Taken { holder: String },
    #[error("not renewed within {within:?}{}", last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default())]
    NotRenewed { within: Duration, last_error: Option<String> },
}

enum Bid {
    Won(Box<Lease>),
    Held {
        holder: String,
        until: Instant,
    },
    /// Someone else wrote between our read and our write.
    Raced,
    /// The Lease is free, but this replica does not stand for it.
    Declined,
    Failed,
}

/// The Lease as this replica wrote it, and a time no later than that write.
pub(super) struct Victory {
    lease: Box<Lease>,
    written: Instant,
}

impl LeaderElection {
    /// An election on the Lease `namespace/lease_name`, which is created if it is missing.
    ///
    /// `client` needs `get`, `create` and `update` on Leases. Its cluster need not be one that the work uses.
    pub fn new(client: Client, namespace: &str, lease_name: &str, identity: &str) -> Self {
        Self {
            leases: Api::namespaced(client, namespace),
            name: lease_name.to_owned(),
            qualified_name: format!("{namespace}/{lease_name}"),
            identity: identity.to_owned(),
            timings: Timings::default(),
            status: LeaderStatus::new(lease_name),
        }
    }

    /// How long the others wait after the last renewal that they saw: 15 s by default.
    #[must_use]
    pub fn with_lease_duration(mut self, duration: Duration) -> Self {
        self.timings.lease_duration = duration;
        self
    }

    /// How long the leader goes on without a renewal: 10 s by default. Must be below the lease duration.
    #[must_use]
    pub fn with_renew_deadline(mut self, deadline: Duration) -> Self {
        self.timings.renew_deadline = deadline;
        self
    }

    /// The time between attempts: 2 s by default. The renew deadline must exceed 1.2 times this.
    #[must_use]
    pub fn with_retry_period(mut self, period: Duration) -> Self {
        self.timings.retry_period = period;
        self
    }

    /// A handle that tells whether this replica leads.
    pub fn status(&self) -> LeaderStatus {
        self.status.clone()
    }

    /// Where the Lease is, and its name.
    pub fn lease(&self) -> (&Api<Lease>, &str) {
        (&self.leases, &self.name)
    }

    /// Checks the timings and the identity without entering the election.
    ///
    /// # Errors
    ///
    /// The error that [`run`](Self::run) would return at once.
    pub fn validate(&self) -> Result<(), Error> {
        self.timings.validate()?;
        if self.identity.is_empty() { Err(Error::EmptyIdentity) } else { Ok(()) }
    }

    /// Waits for the Lease, however long that takes, then runs `work` while renewing it.
    ///
    /// `work` is not polled before the Lease is won, nor after the renew deadline. The same holds for the reconciles of
    /// a controller that `work` polls, even while this task is blocked. Other tasks that it spawns must stop when it is
    /// dropped. The Lease stays held on return: call [`release`](Self::release), or it expires.
    ///
    /// Renewals share this task with `work`, and their connection is driven by the same runtime. Work that keeps
    /// either from running for the renew deadline loses the Lease. k8s-controller's `Manager` renews on a thread of its
    /// own.
    ///
    /// # Errors
    ///
    /// If the settings are invalid, or the Lease is lost. `work` has been dropped by then.
    pub async fn run<F: Future>(&self, work: F) -> Result<F::Output, Error> {
        self.validate()?;
        let mut candidate = self.candidate();
        let victory = self.acquire(&mut candidate, None).await;
        let fence = Fence::default();
        self.lead(&mut candidate, victory, &fence, fence.scope(work)).await
    }

    pub(super) fn candidate(&self) -> Candidate {
        Candidate::new(self.identity.clone(), self.timings)
    }

    /// This election over connections of its own, which the runtime that next uses it drives.
    pub(crate) fn with_own_connections(&self) -> Self {
        let namespace = self.leases.namespace().unwrap_or_default();
        Self {
            leases: Api::namespaced(self.leases.client().with_own_connections(), namespace),
            ..self.clone()
        }
    }

    /// One term: keeps `fence` open and the Lease renewed until `work` is done and its reconciles have ended.
    pub(super) async fn lead<F: Future>(
        &self,
        candidate: &mut Candidate,
        victory: Victory,
        fence: &Fence,
        work: F,
    ) -> Result<F::Output, Error> {
        info!(lease = self.qualified_name, identity = self.identity, "became the leader");
        let deadline = Mutex::new(victory.written + self.timings.renew_deadline);
        let mut expiry = pin!(sleep_until(*deadline.lock()));
        let mut renewals = pin!(self.renew(candidate, victory, &deadline));
        let is_draining = AtomicBool::new(false);
        let mut work = pin!(async {
            let output = work.await;
            // A cancelled reconcile goes on until its next `await`, and the Lease must outlast it.
            is_draining.store(true, Ordering::Relaxed);
            fence.close();
            fence.drained().await;
            output
        });
        let _term = self.status.begin_term(fence);
        fence.open_until(expiry.deadline());

        let outcome = poll_fn(|cx| {
            if let Poll::Ready(holder) = renewals.as_mut().poll(cx) {
                return Poll::Ready(Err(Loss::Taken { holder }));
            }
            let deadline = *deadline.lock();
            if expiry.deadline() != deadline {
                expiry.as_mut().reset(deadline);
                if !is_draining.load(Ordering::Relaxed) {
                    fence.open_until(deadline);
                }
            }
            // The clock too, because after a stall of the process the timer may not have fired yet.
            if Instant::now() >= deadline || expiry.as_mut().poll(cx).is_ready() {
                let last_error = self.status.last_error();
                return Poll::Ready(Err(Loss::NotRenewed {
                    within: self.timings.renew_deadline,
                    last_error,
                }));
            }
            work.as_mut().poll(cx).map(Ok)
        });
        outcome
            .await
            .map_err(|loss| Error::Lost { lease: self.qualified_name.clone(), cause: loss.to_string() })
    }

    /// Like [`run`](Self::run), but logs the error and returns `None`.
    pub async fn with_lease<F: Future>(&self, work: F) -> Option<F::Output> {
        match self.run(work).await {
            Ok(output) => return Some(output),
            Err(error) => error!(%error, "not leading"),
        }
        // Callers loop on this, and invalid settings fail without ever waiting.
        tokio::task::yield_now().await;
        None
    }

    /// Frees the Lease if this replica holds it, so that another need not wait for it to expire.
    ///
    /// It does nothing while work still runs under the Lease, and waits a little for reconciles that were cancelled with
    /// it. A failure is logged, and costs only that wait.
    pub async fn release(&self) {
        let lease = &self.qualified_name;
        match timeout(self.timings.renewal_timeout(), self.try_release()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(lease, %error, "cannot release the lease; it will expire"),
            Err(_) => warn!(lease, "releasing the lease timed out; it will expire"),
        }
    }

    async fn try_release(&self) -> kube_client::Result<()> {
        if self.status.is_leader() {
            warn!(lease = self.qualified_name, "not releasing the lease, since its work is still running");
            return Ok(());
        }
        self.status.drained().await;
        // A conflict here is a cancelled renewal arriving late.
        while let Some(mut lease) = self.leases.get_opt(&self.name).await? {
            let Some(record) = lease.spec.take_if(|it| record::holder(it) == Some(&self.identity)) else {
                break;
            };
            lease.spec = Some(record::released(record, Timestamp::now()));
            match self.leases.replace(&self.name, &PostParams::default(), &lease).await {
                Err(error) if error.status().is_some_and(Status::is_lost_race) => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    self.status.saw_holder(None);
                    info!(lease = self.qualified_name, "released the lease");
                    break;
                }
            }
        }
        Ok(())
    }

    /// Polls the Lease until this replica has won it. With a `candidacy`, it only watches while that is not `Able`.
    pub(super) async fn acquire(
        &self,
        candidate: &mut Candidate,
        mut candidacy: Option<watch::Receiver<Candidacy>>,
    ) -> Victory {
        loop {
            let started = Instant::now();
            let known_holder = self.status.holder();
            let may_claim = candidacy.as_ref().is_none_or(|candidacy| *candidacy.borrow() == Candidacy::Able);
            let attempt = self.attempt(candidate, None, may_claim).await;
            let mut next = Instant::now() + self.timings.retry_period.mul_f64(1.0 + 1.2 * fastrand::f64());
            match (attempt, &mut candidacy) {
                (Bid::Won(lease), _) => return Victory { lease, written: started },
                (Bid::Held { holder, until }, _) => {
                    if known_holder.as_ref() != Some(&holder) {
                        info!(lease = self.qualified_name, holder, "standing by");
                    }
                    next = next.min(until);
                }
                // A replica whose caches are about to sync should not leave the Lease free for a whole period.
                (Bid::Declined, Some(candidacy)) => {
                    let able = candidacy.wait_for(|candidacy| *candidacy == Candidacy::Able);
                    if timeout_at(next, able).await.is_ok_and(|able| able.is_ok()) {
                        continue;
                    }
                }
                (Bid::Declined | Bid::Raced | Bid::Failed, _) => {}
            }
            sleep_until(next).await;
        }
    }

    /// Moves `deadline` on with each renewal. Returns only when another replica holds the Lease.
    async fn renew(&self, candidate: &mut Candidate, victory: Victory, deadline: &Mutex<Instant>) -> String {
        let Timings { retry_period, renew_deadline, .. } = self.timings;
        let mut cached = Some(victory.lease);
        let mut next = victory.written + retry_period;
        loop {
            sleep_until(next).await;
            let started = Instant::now();
            if started >= *deadline.lock() {
                return std::future::pending().await;
            }
            next = started + retry_period.min(self.timings.renewal_timeout());
            match self.attempt(candidate, cached.take(), true).await {
                Bid::Won(lease) => {
                    *deadline.lock() = started + renew_deadline;
                    cached = Some(lease);
                    next = started + retry_period;
                }
                Bid::Held { holder, .. } => return holder,
                Bid::Declined | Bid::Raced | Bid::Failed => {}
            }
        }
    }

    async fn attempt(&self, candidate: &mut Candidate, cached: Option<Box<Lease>>, may_claim: bool) -> Bid {
        let limit = self.timings.renewal_timeout();
        let error = match timeout(limit, self.contend(candidate, cached, may_claim)).await {
            Ok(Ok(attempt)) => return attempt,
            Ok(Err(error)) => error.to_string(),
            Err(_) => no_answer(limit),
        };
        if self.status.failed(&error) {
            warn!(lease = self.qualified_name, error, "cannot read or write the lease");
        }
        Bid::Failed
    }

    async fn contend(
        &self,
        candidate: &mut Candidate,
        cached: Option<Box<Lease>>,
        may_claim: bool,
    ) -> kube_client::Result<Bid> {
        if let Some(lease) = cached {
            match self.claim(candidate, Some(*lease)).await {
                Err(error)
                    if error.status().is_some_and(Status::is_lost_race)
                        || error.status().is_some_and(Status::is_not_found) => {}
                result => return result,
            }
        }
        let current = self.leases.get_opt(&self.name).await?;
        let record = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        if let Verdict::Wait { holder, until } = candidate.handle_record(record.as_ref(), Instant::now()) {
            self.status.saw_holder(Some(&holder));
            return Ok(Bid::Held { holder, until });
        }
        if !may_claim {
            self.status.saw_holder(record.as_ref().and_then(record::holder));
            return Ok(Bid::Declined);
        }
        match self.claim(candidate, current).await {
            Err(error) if error.status().is_some_and(Status::is_lost_race) => Ok(Bid::Raced),
            result => result,
        }
    }

    /// A write that fails if the Lease is no longer `current`.
    async fn claim(&self, candidate: &mut Candidate, current: Option<Lease>) -> kube_client::Result<Bid> {
        let params = PostParams::default();
        let written = if let Some(mut lease) = current {
            lease.spec = Some(candidate.claim(lease.spec.take(), Timestamp::now()));
            self.leases.replace(&self.name, &params, &lease).await?
        } else {
            let mut lease = Lease { spec: Some(candidate.claim(None, Timestamp::now())), ..Lease::default() };
            lease.metadata.name = Some(self.name.clone());
            self.leases.create(&params, &lease).await?
        };
        candidate.handle_record(written.spec.as_ref(), Instant::now());
        self.status.saw_holder(Some(&self.identity));
        Ok(Bid::Won(Box::new(written)))
    }
}

impl fmt::Debug for LeaderElection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaderElection")
            .field("lease", &self.qualified_name)
            .field("identity", &self.identity)
            .field("timings", &self.timings)
            .finish_non_exhaustive()
    }
}

pub(crate) fn no_answer(limit: Duration) -> String {
    format!("the API server did not answer within {limit:?}")
}
