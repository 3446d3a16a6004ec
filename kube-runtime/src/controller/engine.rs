//! The stream that drives a controller: it feeds the queue, starts runs and reports their ends.
//!
//! It is a polled stream and no task, because a reconciler may borrow. Only the futures that the reconciler returns
//! are spawned. While reports wait to be taken, it does nothing more, so a slow reader cannot make them pile up.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, atomic::Ordering},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream, future::BoxFuture};
use kube_client::Resource;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{
    Action, Config, Controller, Error, Primary, QueueObserver, Request, RunnerError,
    backlog::{Backlog, InputFault},
    error::panic_message,
    health_source::HealthSource,
    holds::Holds,
    input::Inputs,
    monitor::StatusWriter,
    queue::{Lane, Next, Queue, Turn},
    runs::{Ending, Launch, Run, Runs},
    shutdown::{Shutdown, Stage},
    start_gate::Blocker,
    verdict::{Report, judge},
};
use crate::{
    backoff::deadline,
    cache::{CacheId, Current, WriterDropped},
    fence::{Fence, Permit},
    moment::Moment,
    object_ref::ObjectRef,
    own_writes::{Journal, PrimaryCaches, catch_up},
    pass::{Declared, Pass, PassState},
    time_slice::{TimeSlice, yield_to_runtime},
};

/// Runs that are prepared before any of them is spawned.
const LAUNCH_BATCH: usize = 64;
/// How often an object that stays undecodable is reported. Kubernetes drops an Event after an hour.
const UNDECODABLE_REMINDER: Duration = Duration::from_secs(5 * 60);
/// A run that has lasted this long may be hung, and no longer keeps an idle cluster of a fleet from starting one.
const PRESUMED_HUNG: Duration = Duration::from_secs(1);

/// The wait for the store behind a primary stream, since the stream does not say when its list is complete.
struct StoreSync {
    id: CacheId,
    ready: BoxFuture<'static, Result<(), WriterDropped>>,
}

/// `reconcile` starts a run. `on_error` may choose what follows a failed one, in place of the backoff.
pub(super) struct Engine<K: Resource, R, P, E: 'static> {
    reconcile: R,
    on_error: P,
    dyntype: K::DynamicType,
    config: Config,
    declared: Arc<Declared>,
    gives_passes: bool,
    /// Whether hung runs may be passed over. A limit that the program chose is never exceeded.
    may_exceed_limit: bool,
    inputs: Inputs<K>,
    store_sync: Option<StoreSync>,
    standby: Vec<BoxFuture<'static, ()>>,
    holds: Holds,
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
    status: StatusWriter,
    observers: Vec<Arc<dyn QueueObserver>>,
    /// Monitors hold it weakly.
    _store_health: Option<Arc<dyn HealthSource>>,
}

// Nothing in it is pinned in place.
impl<K: Resource, R, P, E> Unpin for Engine<K, R, P, E> {}

impl<K, R, P, E, Fut> Engine<K, R, P, E>
where
    K: Resource<DynamicType: Clone> + Send + Sync + 'static,
    R: FnMut(Request<K>) -> Fut,
    P: Fn(Arc<K>, &E) -> Option<Action>,
    Fut: Future<Output = Result<Action, E>> + Send + 'static,
    E: Send + 'static,
{
    pub(super) fn new(controller: Controller<K>, reconcile: R, on_error: P) -> Self {
        let (controller, declared) = controller.declared();
        let Controller {
            primary, store, dyntype, config, inputs, standby, shutdown, status, observers, ..
        } = controller;
        let is_fleet =
            matches!(&primary, Primary::Informer { coverage } if !coverage.clusters.is_one_client());
        let mut backlog = Backlog::new(Queue::new(config.concurrency_limit(), config.debounce, is_fleet));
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
            config,
            declared: Arc::new(declared),
            gives_passes: false,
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
            status,
            observers,
            _store_health: store_health,
        }
    }

    /// Gives each request a working [`Pass`]. A reconciler that sees only the object is spared the cost.
    pub(super) fn with_passes(self) -> Self {
        Self { gives_passes: true, ..self }
    }

    fn poll_report(&mut self, cx: &mut Context<'_>) -> Poll<Option<Report<K, E>>> {
        loop {
            // The slice spans reports too: a reader that takes them in a loop never lets go of its task otherwise.
            let slice = *self.slice.get_or_insert_with(TimeSlice::start);
            if !self.finished && slice.is_over() {
                yield_to_runtime(cx);
                return Poll::Pending;
            }
            if self.finished || !self.reports.is_empty() {
                return Poll::Ready(self.reports.pop_front());
            }
            // Where time stands still, as in a test, only this keeps a stream that is always ready from the thread.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            let has_more = self.turn(cx, slice);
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
        let mut has_more = self.take_inputs(cx, slice);
        self.poll_store_sync(cx);

        // Each of these gets a slice of its own, or inputs that never pause would leave none for runs.
        has_more |= self.end_runs(cx, TimeSlice::start());
        self.start_clusters();
        has_more |= self.end_holds(cx, TimeSlice::start());
        if stage == Stage::Running && self.standby.is_empty() {
            has_more |= self.start_runs(cx, TimeSlice::start());
        }

        let queue = &self.backlog.queue;
        let is_spent = self.inputs.have_ended() && !queue.has_wanted();
        let is_drained = self.runs.is_empty() && (stage > Stage::Running || is_spent);
        self.finished |= stage == Stage::Over || is_drained;

        let mut status = self.status.lock();
        status.stopped = self.finished;
        status.any_cluster_started = self.backlog.clusters.any_started();
        status.queue.live = queue.depth(Lane::Live);
        status.queue.background = queue.depth(Lane::Background);
        status.queue.added = queue.added;
        status.queue.awaiting_writes = queue.held_up;
        status.queue.write_waits = queue.held_up_total;
        status.queue.write_wait_lists = self.holds.counts.relists.load(Ordering::Relaxed);
        status.queue.write_waits_given_up = self.holds.counts.given_up.load(Ordering::Relaxed);
        has_more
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
        self.backlog.gate.has_candidates()
    }

    fn take_inputs(&mut self, cx: &mut Context<'_>, slice: TimeSlice) -> bool {
        self.backlog.begin_batch(Instant::now());
        let has_more = self.inputs.take_some(cx, &mut self.backlog, slice);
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
        let fence = Fence::current();
        let now = Instant::now();
        self.backlog.queue.advance(now);

        let mut has_started = false;
        let mut recheck_at = None;
        // Spawning one by one would wake another thread for each run, only for it to sleep again before the next.
        let mut launches = Vec::new();
        loop {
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

    /// Reads the object and calls the reconciler, unless there is nothing to reconcile.
    fn prepare(&mut self, turn: Turn, permit: Option<Permit>, now: Instant) -> Option<Launch<K, Fut>> {
        let Turn { id: entry, reasons, waited } = turn;
        let key = self.backlog.queue.key(entry);
        let cache = key.cluster;
        let Some(primary) = self.backlog.clusters.get(cache).filter(|primary| primary.cluster.is_engaged())
        else {
            self.backlog.queue.finish(entry, Next::Rest, now);
            return None;
        };
        let cluster = primary.cluster.clone();
        let (namespace, name) = key.names();
        let current = primary.store.current((namespace, name), &mut self.next_slot);
        let object = match &current {
            Some(Current::Object(stored)) => stored.object(),
            Some(Current::Undecodable(_)) | None => None,
        };
        let Some(object) = object else {
            let mut object = ObjectRef::<K>::new_with(name, self.dyntype.clone()).in_cluster(cluster.name());
            object.namespace = namespace.map(str::to_owned);
            let mut object = Box::new(object.erase());
            let (next, error) = match current {
                Some(Current::Undecodable(error)) => {
                    object.extra.uid.clone_from(&error.metadata().uid);
                    object.extra.resource_version.clone_from(&error.metadata().resource_version);
                    let error = RunnerError::Undecodable { object, cluster, source: error };
                    (Next::Requeue(UNDECODABLE_REMINDER), Error::RunnerError(error))
                }
                _ => {
                    self.declared.readers.forget(cluster.name(), (namespace, name));
                    (Next::Rest, Error::ObjectNotFound(object))
                }
            };
            self.reports.push_back(Err(error));
            self.backlog.queue.finish(entry, next, now);
            return None;
        };

        let span = tracing::info_span!(
            "object",
            kind = &*K::kind(&self.dyntype),
            namespace,
            name,
            cluster = cluster.name(),
            reason = reasons.first().map(tracing::field::display),
        );
        let attempt = self.backlog.queue.attempt(entry, object.meta().uid.as_deref());
        let limit = self.config.reconcile_timeout.map(|limit| (deadline(now, limit), limit));
        let journal = Journal::new(self.config.waits_for_own_writes);
        let pass = self.gives_passes.then(|| {
            let (declared, object, journal) =
                (Arc::clone(&self.declared), Arc::clone(&object), Arc::clone(&journal));
            Arc::new(PassState::new(declared, cluster.clone(), object, journal))
        });
        let request = Request {
            object: Arc::clone(&object),
            cluster: cluster.clone(),
            reasons,
            attempt,
            deadline: limit.map(|(deadline, _)| deadline),
            pass: pass.clone().map(Pass::new).unwrap_or_default(),
        };
        let status_slot = self.status.lock().run_starts.insert(now);
        for observer in &self.observers {
            observer.run_started(waited);
        }
        let run = Run { entry, cache, cluster, object, attempt, journal, pass, status_slot };
        match span.in_scope(|| catch_unwind(AssertUnwindSafe(|| (self.reconcile)(request)))) {
            Ok(work) => Some(Launch { run, work, limit, permit, span }),
            Err(panic) => {
                self.end(run, Ending::Panicked(panic_message(&*panic)), now);
                None
            }
        }
    }

    fn end(&mut self, run: Run<K>, ending: Ending<E>, now: Instant) {
        let started = self.status.lock().run_starts.remove(run.status_slot);
        for observer in &self.observers {
            observer.run_finished(now - started);
        }
        self.hold_for_writes(&run);
        if let Some(pass) = run.pass.as_ref().filter(|_| !self.declared.read.is_empty()) {
            pass.keep_reads(matches!(ending, Ending::Returned(Ok(_))));
            self.declared.readers.purge(|cluster, names| self.backlog.clusters.holds_in(cluster, names));
        }
        if self.backlog.clusters.get(run.cache).is_none() {
            self.backlog.gate.unblock(&Blocker::FormerRun(run.cluster.name().to_owned()));
        }
        let (next, report) = judge(&run, ending, &self.dyntype, &self.config.backoff, &self.on_error);
        if matches!(next, Next::Retry(_)) {
            self.status.lock().queue.retries += 1;
        }
        self.backlog.queue.finish(run.entry, next, now);
        self.reports.extend(report);
    }

    /// Keeps the object of a run that has ended from running again on older caches, or because of its own edits.
    fn hold_for_writes(&mut self, run: &Run<K>) {
        let (writes, echoes) = run.journal.close(run.object.meta());
        if writes.is_empty() && echoes.is_empty() {
            return;
        }
        let key = self.backlog.queue.key(run.entry).clone();
        let echoes = self.backlog.queue.withdraw_echoes(run.entry, echoes);
        self.backlog.echoes.expect(&key, echoes);
        let primary = PrimaryCaches {
            caches: self.backlog.clusters.get(run.cache).map(|it| it.store.any_caches()).unwrap_or_default(),
            group: K::group(&self.dyntype).into_owned(),
            plural: K::plural(&self.dyntype).into_owned(),
            server: run.cluster.server_id(),
        };
        let wait = catch_up(writes, &primary, &self.holds.counts);
        self.holds.hold(key, run.cluster.name(), wait, &mut self.backlog);
    }
}

impl<K, R, P, E, Fut> Stream for Engine<K, R, P, E>
where
    K: Resource<DynamicType: Clone> + Send + Sync + 'static,
    R: FnMut(Request<K>) -> Fut,
    P: Fn(Arc<K>, &E) -> Option<Action>,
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
