//! The stream that drives a controller: it feeds the queue, starts runs and reports their ends.
//!
//! It is a polled stream and no task, because a reconciler may borrow. Only the futures that the reconciler returns
//! are spawned. While reports wait to be taken, it does nothing more, so a slow reader cannot make them pile up.

mod debug;
mod loops;
mod one_run;
mod runs;
mod verdict;

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, atomic::Ordering},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream, future::BoxFuture};
use kube_client::{Resource, core::ApiResource};
use tokio::{
    sync::mpsc,
    time::{Instant, Sleep, sleep_until},
};

use self::{
    loops::LoopDetector,
    runs::{Ending, Runs},
    verdict::Report,
};
use super::{
    Config, Controller, Error, RunnerError,
    backlog::{Backlog, InputFault, tombstones::Tombstones},
    builder::Primary,
    gate::{
        holds::Holds,
        rate_limit::RateLimit,
        shard::Shard,
        shutdown::{Shutdown, Stage},
        start::Blocker,
    },
    queue::{Lane, Queue, Turn},
    source::Inputs,
};
use crate::{
    cache::{CacheId, WriterDropped},
    clusters::Cluster,
    leadership::fence::Fence,
    observe::{Observers, Wait, health_source::HealthSource, monitor::StatusWriter, query::PendingQuery},
    reconcile::{
        Action, Request, UndecodableReports,
        pass::{Declared, Pass},
    },
    watch::{
        moment::Moment,
        time_slice::{TimeSlice, yield_to_runtime},
    },
};

/// Runs that are prepared before any of them is spawned.
const LAUNCH_BATCH: usize = 64;
/// A run that has lasted this long may be hung, and no longer keeps an idle cluster of a fleet from starting one.
const PRESUMED_HUNG: Duration = Duration::from_secs(1);

/// The wait for the store behind a primary stream, since the stream does not say when its list is complete.
struct StoreSync {
    id: CacheId,
    ready: BoxFuture<'static, Result<(), WriterDropped>>,
}

/// Whether each request gets a working [`Pass`](crate::pass::Pass).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passes {
    Given,
    /// A reconciler that sees only the object is spared the cost.
    Spared,
}

/// `reconcile` starts a run. `on_error` chooses what follows a failed one.
pub(super) struct Engine<K: Resource, R, P, E: 'static> {
    reconcile: R,
    on_error: P,
    dyntype: K::DynamicType,
    config: Config,
    declared: Arc<Declared>,
    passes: Passes,
    /// Whether hung runs may be passed over. A limit that the program chose is never exceeded.
    may_exceed_limit: bool,
    inputs: Inputs<K>,
    store_sync: Option<StoreSync>,
    standby: Vec<BoxFuture<'static, ()>>,
    holds: Holds,
    rate_limit: Option<RateLimit>,
    shutdown: Shutdown,
    backlog: Backlog<K>,
    /// Where the next object probably is. A start-up reconciles objects in the order of their list.
    next_slot: usize,
    runs: Runs<K, E>,
    timer: Option<Pin<Box<Sleep>>>,
    /// It began when the stream was first polled after being pending.
    slice: Option<TimeSlice>,
    reports: VecDeque<Report<K, E>>,
    finished: bool,
    /// Whether the last turn left nothing to look at again.
    has_caught_up: bool,
    status: StatusWriter,
    queries: mpsc::Receiver<PendingQuery>,
    undecodable: UndecodableReports,
    /// What a request holds if [`Passes::Spared`].
    no_pass: Pass,
    loops: LoopDetector,
    /// Monitors hold it weakly.
    _store_health: Option<Arc<dyn HealthSource>>,
}

// Nothing in it is pinned in place.
impl<K: Resource, R, P, E> Unpin for Engine<K, R, P, E> {}

impl<K, R, P, E, Fut> Engine<K, R, P, E>
where
    K: Resource<DynamicType: Clone> + Send + Sync + 'static,
    R: FnMut(Request<K>) -> Fut,
    P: Fn(Arc<K>, &E) -> Action,
    Fut: Future<Output = Result<Action, E>> + Send + 'static,
    E: Send + 'static,
{
    pub(super) fn new(controller: Controller<K>, reconcile: R, on_error: P, passes: Passes) -> Self {
        let (controller, declared) = controller.declared();
        let Controller {
            name,
            queries,
            primary,
            store,
            dyntype,
            config,
            inputs,
            standby,
            buckets,
            shutdown,
            status,
            observers,
            ..
        } = controller;
        let is_fleet =
            matches!(&primary, Primary::Informer { coverage } if !coverage.clusters.is_one_client());
        let observers =
            Observers { controller: name, kind: ApiResource::erase::<K>(&dyntype), all: observers };
        observers.notify(|observer| observer.controller_started(&observers.controller, &status.monitor()));
        let is_of_a_share =
            matches!(&primary, Primary::Informer { coverage } if coverage.clusters.is_share());
        match &buckets {
            Some(buckets) => buckets.allow_drain(config.shutdown_timeout),
            None if is_of_a_share => tracing::warn!(
                kind = observers.kind.kind,
                "a controller that is not sharded has only this replica's share of the clusters, so the others \
                 are never reconciled. Shard it, or give it the clusters of a provider without `share_of`"
            ),
            None => {}
        }
        let queue = Queue::new(config.concurrency_limit(), config.debounce, is_fleet);
        let tombstones = declared.owner_guard().filter(|_| passes == Passes::Given).map(Tombstones::new);
        let mut backlog = Backlog::new(queue, Arc::new(observers), buckets.map(Shard::new), tombstones);
        backlog.on_demand.clone_from(&declared.on_demand);
        let (store_sync, store_health) = match primary {
            Primary::Informer { .. } => (None, None),
            Primary::Stream { id, cluster, health } => {
                backlog.cluster_joined(id, cluster, store.clone());
                let ready = async move { store.wait_until_ready().await }.boxed();
                (Some(StoreSync { id, ready }), Some(health))
            }
        };
        Self {
            reconcile,
            on_error,
            dyntype,
            may_exceed_limit: is_fleet && config.concurrency.is_none(),
            rate_limit: config.rate_limit.map(|(runs, period)| RateLimit::new(runs, period)),
            config,
            declared: Arc::new(declared),
            passes,
            inputs,
            store_sync,
            standby,
            holds: Holds::default(),
            shutdown,
            backlog,
            next_slot: 0,
            runs: Runs::new(),
            timer: None,
            slice: None,
            reports: VecDeque::new(),
            finished: false,
            has_caught_up: false,
            status,
            queries,
            undecodable: UndecodableReports::default(),
            no_pass: Pass::default(),
            loops: LoopDetector::default(),
            _store_health: store_health,
        }
    }

    /// Whether every cluster has started, and each trigger that has come so far has had its run.
    pub(super) fn is_at_rest(&self) -> bool {
        self.has_caught_up
            && self.runs.is_empty()
            && self.backlog.clusters.iter().all(|(_, primary)| primary.started)
            && !self.backlog.queue.has_wanted()
    }

    /// The clusters of all inputs.
    pub(super) fn clusters(&self) -> Vec<Cluster> {
        self.status.input_clusters()
    }

    fn poll_report(&mut self, cx: &mut Context<'_>) -> Poll<Option<Report<K, E>>> {
        loop {
            // The slice spans reports too: a reader that takes them in a loop never lets go of its task otherwise.
            let slice = *self.slice.get_or_insert_with(TimeSlice::start);
            if !self.finished && slice.is_over() {
                self.has_caught_up = false;
                yield_to_runtime(cx);
                return Poll::Pending;
            }
            if self.finished || !self.reports.is_empty() {
                return Poll::Ready(self.reports.pop_front());
            }
            // Where time stands still, as in a test, only this keeps a stream that is always ready from the thread.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            let has_more = self.turn(cx, slice);
            self.has_caught_up = !has_more;
            if !has_more && !self.finished && self.reports.is_empty() {
                return Poll::Pending;
            }
        }
    }

    /// One round of all that there is to do. Returns whether work is left for which nothing will wake the task.
    fn turn(&mut self, cx: &mut Context<'_>, slice: TimeSlice) -> bool {
        let stage = self.shutdown.poll_stage(cx, self.config.shutdown_timeout);
        if stage >= Stage::Cancelling {
            self.runs.cancel_all();
        }
        self.poll_standby(cx);
        self.backlog.poll_buckets(cx);
        let mut has_more = self.take_inputs(cx, slice);
        self.poll_store_sync(cx);

        // Each of these gets a slice of its own, or inputs that never pause would leave none for runs.
        has_more |= self.end_runs(cx, TimeSlice::start());
        self.start_clusters();
        let waits = self.config.waits_for_own_writes;
        self.holds.take_over_buckets(|| self.status.input_clusters(), &mut self.backlog, waits);
        has_more |= self.end_holds(cx, TimeSlice::start());
        if stage == Stage::Running && self.standby.is_empty() {
            has_more |= self.start_runs(cx, TimeSlice::start());
        }

        self.answer_queries(cx, stage);

        let queue = &self.backlog.queue;
        let is_spent = self.inputs.have_ended() && !queue.has_wanted();
        let is_drained = self.runs.is_empty() && (stage > Stage::Running || is_spent);
        if is_drained && stage == Stage::Running && self.backlog.shard.is_some() {
            // The objects that wait for a bucket are in no queue, so an empty one does not mean that all have run.
            tracing::warn!(
                kind = self.backlog.observers.kind.kind,
                "the inputs of a sharded controller have ended, so it stops, and objects that wait for their bucket \
                 are not reconciled. Give it streams that do not end, and stop it with `graceful_shutdown_on`"
            );
        }
        self.finished |= stage == Stage::Over || is_drained;

        let mut status = self.status.lock();
        status.stopped = self.finished;
        status.any_cluster_started = self.backlog.clusters.any_started();
        status.queue.live = queue.depth(Lane::Live);
        status.queue.background = queue.depth(Lane::Background);
        status.queue.paused = self.backlog.suspensions.paused_count();
        status.queue.added = queue.added;
        status.queue.awaiting_writes = queue.held_up;
        status.queue.write_waits = queue.held_up_total;
        status.queue.write_wait_lists = self.holds.counts.relists.load(Ordering::Relaxed);
        status.queue.write_waits_given_up = self.holds.counts.given_up.load(Ordering::Relaxed);
        has_more
    }

    fn answer_queries(&mut self, cx: &mut Context<'_>, stage: Stage) {
        while let Poll::Ready(Some((query, answer))) = self.queries.poll_recv(cx) {
            let is_fenced = leaders_fence(&self.backlog).is_some_and(|fence| !fence.is_open());
            let halt = if stage > Stage::Running {
                Some(Wait::Shutdown)
            } else if is_fenced || !self.standby.is_empty() {
                Some(Wait::Lease)
            } else {
                None
            };
            // Whoever asked may have given up.
            let _ = answer.send(debug::answer(query, &self.backlog, halt, self.rate_limit.as_ref()));
        }
    }

    fn poll_standby(&mut self, cx: &mut Context<'_>) {
        if !self.standby.is_empty() {
            self.standby.retain_mut(|go| go.poll_unpin(cx).is_pending());
            if self.standby.is_empty() {
                self.take_over(Moment::now());
            }
        }
    }

    /// Another replica may have written until `since`. Returns whether that is news.
    fn take_over(&mut self, since: Moment) -> bool {
        let is_news = self.config.waits_for_own_writes && !self.holds.has_taken_over_since(since);
        if is_news {
            self.holds.take_over(since, || self.status.input_clusters(), &mut self.backlog);
        }
        is_news
    }

    /// Returns whether the engine must look again.
    fn end_holds(&mut self, cx: &mut Context<'_>, slice: TimeSlice) -> bool {
        while self.holds.poll_one(cx, &mut self.backlog).is_ready() {
            if slice.is_over() {
                return true;
            }
        }
        self.backlog.gate.has_candidates() || self.backlog.shard.as_ref().is_some_and(Shard::has_reviews)
    }

    fn take_inputs(&mut self, cx: &mut Context<'_>, slice: TimeSlice) -> bool {
        self.backlog.begin_batch(Instant::now());
        let has_more = self.inputs.take_some(cx, &mut self.backlog, slice);
        self.backlog.take_tombstones(cx);
        self.backlog.take_relayed(cx, &self.dyntype);
        self.backlog.end_batch();
        self.drop_departed_work();
        self.reports.extend(self.backlog.faults.drain(..).map(|fault| match fault {
            InputFault::Watch(error) => Err(Error::QueueError(error)),
            InputFault::Mapper(error) => Err(Error::RunnerError(error)),
        }));
        has_more
    }

    fn drop_departed_work(&mut self) {
        let departed = std::mem::take(&mut self.backlog.departed);
        if !departed.is_empty() {
            self.backlog.queue.remove_clusters(&departed);
        }
        for id in departed {
            self.holds.cluster_left(id, &mut self.backlog);
            for run in self.runs.cancel_in(id) {
                self.backlog.gate.block(Blocker::FormerRun(run.cluster.name().to_owned()));
            }
        }
    }

    fn poll_store_sync(&mut self, cx: &mut Context<'_>) {
        let Some(sync) = &mut self.store_sync else { return };
        let Poll::Ready(result) = sync.ready.poll_unpin(cx) else { return };
        match result {
            Ok(()) => self.backlog.cluster_synced(sync.id),
            Err(WriterDropped) => {
                self.reports.push_back(Err(Error::RunnerError(RunnerError::WriterDropped)));
                self.finished = true;
            }
        }
        self.store_sync = None;
    }

    fn start_clusters(&mut self) {
        if self.backlog.gate.has_candidates() {
            // A secondary input's join may wait behind the turns of other inputs, and the gate must know of it.
            self.inputs.take_membership(&mut self.backlog);
            self.drop_departed_work();
            let started = self.backlog.start_clusters();
            self.holds.open(started, || self.status.input_clusters(), &mut self.backlog);
        }
    }

    /// Returns whether more runs may have ended.
    fn end_runs(&mut self, cx: &mut Context<'_>, slice: TimeSlice) -> bool {
        let now = Instant::now();
        while let Poll::Ready(Some((run, ending))) = self.runs.poll_ended(cx) {
            // Only after a failure does the user's code run here.
            let has_failed = matches!(ending, Ending::Returned(Err(_)));
            self.end(run, ending, now);
            if has_failed && slice.is_over() {
                return true;
            }
        }
        false
    }

    /// Starts what may start, and returns whether the engine must look again.
    fn start_runs(&mut self, cx: &mut Context<'_>, slice: TimeSlice) -> bool {
        let fence = leaders_fence(&self.backlog);
        let now = Instant::now();
        self.backlog.queue.advance(now);

        let mut has_started = false;
        let mut recheck_at = None;
        // Spawning one by one would wake another thread for each run, only for it to sleep again before the next.
        let mut launches = Vec::new();
        loop {
            if let Some(time) = self.rate_limit.as_ref().and_then(|limit| limit.exhausted_until(now)) {
                recheck_at = Some(time);
                break;
            }
            let permit = match fence.as_ref().map(|fence| fence.poll_permit(cx)) {
                Some(Poll::Pending) => break,
                Some(Poll::Ready(permit)) => Some(permit),
                None => None,
            };
            if permit.as_ref().is_some_and(|permit| self.take_over(permit.term_began)) {
                // Its waits wake the task only once they have been polled.
                has_started = true;
                break;
            }
            let turn = self.backlog.queue.pop(now).or_else(|| self.pop_past_hung_runs(now, &mut recheck_at));
            let Some(turn) = turn else { break };
            launches.extend(self.prepare(turn, permit, now));
            has_started = true;
            if launches.len() == LAUNCH_BATCH {
                launches.drain(..).for_each(|launch| self.runs.spawn(launch));
            }
            if slice.is_over() {
                break;
            }
        }
        launches.into_iter().for_each(|launch| self.runs.spawn(launch));

        let wake_at = self.backlog.queue.next_alarm().into_iter().chain(recheck_at).min();
        // New runs wake the task only once the engine has polled for their ends.
        wake_at.is_some_and(|time| self.poll_timer(cx, time).is_ready()) || has_started
    }

    /// With all slots taken, gives one more to a cluster that has none, as long as fewer than the limit are held by runs
    /// that are still young. Otherwise `recheck_at` is when the next of those counts as hung.
    fn pop_past_hung_runs(&mut self, now: Instant, recheck_at: &mut Option<Instant>) -> Option<Turn> {
        if !self.may_exceed_limit || !self.backlog.queue.is_saturated() {
            return None;
        }
        let status = self.status.lock();
        let hung_at = status.run_starts.iter().map(|(_, started)| *started + PRESUMED_HUNG);
        let young: Vec<Instant> = hung_at.filter(|time| *time > now).collect();
        drop(status);
        if young.len() >= self.config.concurrency_limit() {
            *recheck_at = young.into_iter().min();
            return None;
        }
        self.backlog.queue.pop_for_idle_cluster(now)
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>, time: Instant) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(time)));
        if timer.deadline() != time {
            timer.as_mut().reset(time);
        }
        timer.poll_unpin(cx)
    }
}

/// The fence that a controller waits at as a whole. A sharded one runs on every replica, behind its buckets' fences.
fn leaders_fence<K>(backlog: &Backlog<K>) -> Option<Fence> {
    Fence::current().filter(|_| backlog.shard.is_none())
}

impl<K, R, P, E, Fut> Stream for Engine<K, R, P, E>
where
    K: Resource<DynamicType: Clone> + Send + Sync + 'static,
    R: FnMut(Request<K>) -> Fut,
    P: Fn(Arc<K>, &E) -> Action,
    Fut: Future<Output = Result<Action, E>> + Send + 'static,
    E: Send + 'static,
{
    type Item = Report<K, E>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let report = this.poll_report(cx);
        if report.is_pending() {
            this.slice = None;
        }
        report
    }
}
