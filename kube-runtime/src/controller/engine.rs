//! The stream that drives a controller: it feeds the queue, starts runs and reports their ends.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use kube_client::Resource;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{
    Action, Config, Controller, Error, Primary, QueueObserver, Request, RunnerError,
    backlog::Backlog,
    error::panic_message,
    input::Input,
    merged::Merged,
    monitor::BoardWriter,
    queue::{Lane, Next, Queue, Turn},
    runs::{Ending, Launch, Run, Runs},
    shutdown::{Shutdown, Stage},
};
use crate::{
    backoff::deadline,
    health::Probe,
    informer::PartId,
    reflector::{ObjectRef, store::WriterDropped},
    watcher,
};

/// Runs that are prepared before any of them is spawned.
const LAUNCH_BATCH: usize = 64;

pub(super) type Report<K, E> = Result<(ObjectRef<K>, Action), Error<E, watcher::Error>>;

/// `reconcile` starts a run. `on_error` may choose what follows a failed one, in place of the backoff.
pub(super) struct Engine<K: Resource, R, P, E: 'static> {
    reconcile: R,
    on_error: P,
    dyntype: K::DynamicType,
    config: Config,
    inputs: Merged<K>,
    /// A primary stream does not say when its list is complete, so its store is asked.
    store_ready: Option<BoxFuture<'static, Result<(), WriterDropped>>>,
    standby: Vec<BoxFuture<'static, ()>>,
    shutdown: Shutdown,
    backlog: Backlog<K>,
    /// Where the next object probably is. A start-up reconciles objects in the order of their list.
    next_slot: usize,
    runs: Runs<K, E>,
    alarm: Option<Pin<Box<Sleep>>>,
    /// Something happened that may let a cluster start.
    recheck_readiness: bool,
    reports: VecDeque<Report<K, E>>,
    finished: bool,
    board: BoardWriter,
    observers: Vec<Arc<dyn QueueObserver>>,
    _store_probe: Option<Arc<dyn Probe>>,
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
        let Controller {
            primary,
            store,
            dyntype,
            config,
            inputs,
            secondaries,
            standby,
            shutdown,
            board,
            observers,
        } = controller;
        let is_fleet = matches!(primary, Primary::Informer { is_fleet: true });
        let mut backlog =
            Backlog::new(Queue::new(config.concurrency.into(), config.debounce, is_fleet), secondaries);
        let (store_ready, store_probe) = match primary {
            Primary::Informer { .. } => (None, None),
            Primary::Stream { cluster, probe } => {
                backlog.members.upsert(PartId::default(), cluster, store.clone());
                (Some(async move { store.wait_until_ready().await }.boxed()), Some(probe))
            }
        };
        Self {
            reconcile,
            on_error,
            dyntype,
            config,
            inputs,
            store_ready,
            standby,
            shutdown,
            backlog,
            next_slot: 0,
            runs: Runs::new(),
            alarm: None,
            recheck_readiness: false,
            reports: VecDeque::new(),
            finished: false,
            board,
            observers,
            _store_probe: store_probe,
        }
    }

    /// One round of all that there is to do.
    fn turn(&mut self, cx: &mut Context<'_>) {
        let stage = self.shutdown.poll_stage(cx, self.config.shutdown_timeout);
        if stage >= Stage::Cancelling {
            self.runs.cancel(|_| true);
        }
        self.take_inputs(cx);
        self.poll_gates(cx);
        loop {
            let mut now = None;
            while let Poll::Ready(Some((run, ending))) = self.runs.poll_ended(cx) {
                self.end(run, ending, *now.get_or_insert_with(Instant::now));
            }
            if stage > Stage::Running || !self.standby.is_empty() || !self.start_runs(cx) {
                break;
            }
        }
        let queue = &self.backlog.queue;
        let is_spent = self.inputs.is_empty() && !queue.has_wanted();
        self.finished |= stage == Stage::Over || self.runs.is_empty() && (stage > Stage::Running || is_spent);
        let mut board = self.board.lock();
        board.stopped = self.finished;
        let status = &mut board.queue;
        (status.live, status.background) = (queue.depth(Lane::Live), queue.depth(Lane::Background));
        status.added = queue.added;
    }

    fn take_inputs(&mut self, cx: &mut Context<'_>) {
        let (now, mut all) = (Instant::now(), false);
        self.inputs.take_some(cx, |input| {
            self.recheck_readiness |= matches!(input, Input::Synced(_) | Input::Readiness);
            match input {
                Input::Member(id, cluster, store) => self.backlog.members.upsert(id, cluster, store),
                Input::Left(id) => {
                    self.backlog.remove_cluster(id);
                    self.runs.cancel(|run| run.part == id);
                }
                Input::Synced(id) => self.backlog.members.mark_synced(id),
                Input::Changed(key, lane) => self.backlog.changed(key, lane, now),
                Input::Deleted(key) => self.backlog.deleted(&key),
                Input::Trigger { request, origin, lane } => {
                    self.backlog.trigger(request.obj_ref, &request.reason, origin.as_ref(), lane, now);
                }
                Input::Readiness => {}
                Input::All => all = true,
                Input::Error(error) => self.reports.push_back(Err(Error::QueueError(error))),
                Input::Fault(error) => self.reports.push_back(Err(Error::RunnerError(error))),
            }
        });
        if all {
            self.backlog.trigger_all(now);
        }
        self.backlog.prune();
    }

    fn poll_gates(&mut self, cx: &mut Context<'_>) {
        self.standby.retain_mut(|gate| gate.poll_unpin(cx).is_pending());
        if let Some(Poll::Ready(result)) = self.store_ready.as_mut().map(|ready| ready.poll_unpin(cx)) {
            self.store_ready = None;
            if result.is_ok() {
                self.backlog.members.mark_synced(PartId::default());
                self.recheck_readiness = true;
            } else {
                self.reports.push_back(Err(Error::RunnerError(RunnerError::WriterDropped)));
                self.finished = true;
            }
        }
    }

    /// Starts what may start, and returns whether the loop must look again.
    fn start_runs(&mut self, cx: &mut Context<'_>) -> bool {
        if std::mem::take(&mut self.recheck_readiness) {
            // Runs over a cluster's former connection end first, so that no object runs twice at once.
            self.backlog.open_ready(|cluster| self.runs.any(|run| run.cluster.name() == cluster.name()));
        }
        let now = Instant::now();
        self.backlog.queue.advance(now);
        let mut started = false;
        // Spawning one by one would wake another thread for each run, only for it to sleep again before the next.
        let mut launches = Vec::new();
        while let Some(turn) = self.backlog.queue.pop(now) {
            launches.extend(self.prepare(turn, now));
            started = true;
            if launches.len() == LAUNCH_BATCH {
                launches.drain(..).for_each(|launch| self.runs.spawn(launch));
            }
        }
        launches.into_iter().for_each(|launch| self.runs.spawn(launch));
        let due = self.backlog.queue.next_alarm().is_some_and(|time| {
            let alarm = self.alarm.get_or_insert_with(|| Box::pin(sleep_until(time)));
            if alarm.deadline() != time {
                alarm.as_mut().reset(time);
            }
            alarm.poll_unpin(cx).is_ready()
        });
        // With reports to hand over, the stream is polled again anyway.
        (started || due) && self.reports.is_empty()
    }

    fn prepare(&mut self, Turn { id, reasons, waited }: Turn, now: Instant) -> Option<Launch<K, Fut>> {
        let key = self.backlog.queue.key(id);
        let member = self.backlog.members.get(key.cluster).filter(|member| member.cluster.is_engaged());
        let Some(member) = member else {
            self.backlog.queue.finish(id, Next::Rest, now);
            return None;
        };
        let (namespace, name) = key.names();
        let stored = member.store.get_next((namespace, name), &mut self.next_slot);
        let Some(object) = stored.and_then(|stored| stored.object()) else {
            let mut missing = ObjectRef::<K>::new_with(name, self.dyntype.clone());
            missing.namespace = namespace.map(str::to_owned);
            let missing = missing.in_cluster(member.cluster.name());
            self.reports.push_back(Err(Error::ObjectNotFound(Box::new(missing.erase()))));
            self.backlog.queue.finish(id, Next::Rest, now);
            return None;
        };
        let span = tracing::info_span!(
            "object",
            kind = &*K::kind(&self.dyntype),
            namespace,
            name,
            cluster = member.cluster.name(),
            reason = reasons.first().map(tracing::field::display),
        );
        let (part, cluster) = (key.cluster, member.cluster.clone());
        let attempt = self.backlog.queue.attempt(id, object.meta().uid.as_deref());
        let limit = self.config.reconcile_timeout.map(|limit| (deadline(now, limit), limit));
        let request = Request {
            object: Arc::clone(&object),
            cluster: cluster.clone(),
            reasons,
            attempt,
            deadline: limit.map(|(deadline, _)| deadline),
        };
        let board_slot = self.board.lock().started.insert(now);
        for observer in &self.observers {
            observer.run_started(waited);
        }
        let run = Run { entry: id, part, cluster, object, attempt, board_slot };
        match span.in_scope(|| catch_unwind(AssertUnwindSafe(|| (self.reconcile)(request)))) {
            Ok(work) => Some(Launch { run, work, limit, span }),
            Err(panic) => {
                self.end(run, Ending::Panicked(panic_message(&*panic)), now);
                None
            }
        }
    }

    fn end(&mut self, run: Run<K>, ending: Ending<E>, now: Instant) {
        let started = self.board.lock().started.remove(run.board_slot);
        for observer in &self.observers {
            observer.run_finished(now - started);
        }
        self.recheck_readiness |= self.backlog.members.get(run.part).is_none();
        let entry = run.entry;
        let (next, report) = self.judge(run, ending);
        if matches!(next, Next::Retry(_)) {
            self.board.lock().queue.retries += 1;
        }
        self.backlog.queue.finish(entry, next, now);
        self.reports.extend(report);
    }

    /// What follows a run, and what is reported of it.
    fn judge(&self, run: Run<K>, ending: Ending<E>) -> (Next, Option<Report<K, E>>) {
        let key = ObjectRef::from_obj_with(&*run.object, self.dyntype.clone()).in_cluster(run.cluster.name());
        let backoff = || Next::Retry(self.config.backoff.delay_after(run.attempt - 1));
        let erased = || Box::new(key.clone().erase());
        let panicked = |message| {
            tracing::error!(object = %key, message, "a reconcile panicked");
            (backoff(), Error::RunnerError(RunnerError::Panicked { object: erased(), message }))
        };
        let (next, error) = match ending {
            Ending::Cancelled => return (Next::Rest, None),
            Ending::Returned(Ok(action)) => {
                return (action.requeue_after().map_or(Next::Rest, Next::Requeue), Some(Ok((key, action))));
            }
            Ending::Panicked(message) => panicked(message),
            Ending::TimedOut(limit) => {
                (backoff(), Error::RunnerError(RunnerError::TimedOut { object: erased(), limit }))
            }
            Ending::Returned(Err(error)) => {
                match catch_unwind(AssertUnwindSafe(|| (self.on_error)(Arc::clone(&run.object), &error))) {
                    Ok(action) => {
                        let chosen = |action: Action| action.requeue_after().map_or(Next::Rest, Next::Retry);
                        (action.map_or_else(backoff, chosen), Error::ReconcilerFailed(error, erased()))
                    }
                    Err(panic) => panicked(panic_message(&*panic)),
                }
            }
        };
        (next, Some(Err(error)))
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
        if this.reports.is_empty() && !this.finished {
            // A stream that is always ready would otherwise keep the runs from their thread.
            let budget = std::task::ready!(tokio::task::coop::poll_proceed(cx));
            budget.made_progress();
            this.turn(cx);
        }
        match this.reports.pop_front() {
            None if !this.finished => Poll::Pending,
            report => Poll::Ready(report),
        }
    }
}
