//! How one run begins, and what follows its end.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use kube_client::{
    Resource,
    core::{DynamicObject, error_chain::panic_message},
    error::DecodeError,
};
use tokio::time::Instant;

use super::{
    Engine, Passes,
    loops::RUNS_IN_A_LOOP,
    runs::{Ending, Launch, Run},
    verdict::{Verdict, judge},
};
use crate::{
    cache::{CacheId, Current},
    clusters::Cluster,
    consistency::{Journal, NotedWrite, OnWrite, PrimaryCaches, catch_up},
    controller::{
        Error, RunnerError,
        backlog::{primary_clusters::is_namespaced, suspensions::Suspension},
        gate::start::Blocker,
        queue::{Key, Next, Turn},
    },
    leadership::fence::Permit,
    object::ObjectRef,
    observe::{ControllerEvent, DropCause, ReconcileReason, Subject, WriteRecord},
    reconcile::{
        Action, DEFAULT_BACKOFF, Request,
        pass::{Pass, PassState},
    },
    watch::backoff::deadline,
};

/// How often an object that stays undecodable is reported. Kubernetes drops an Event after an hour.
const UNDECODABLE_REMINDER: Duration = Duration::from_secs(5 * 60);
/// How soon a pass is repeated that waits for something of which no watch will tell.
const RECHECK: Duration = Duration::from_secs(20);

impl<K, R, P, E, Fut> Engine<K, R, P, E>
where
    K: Resource<DynamicType: Clone> + Send + Sync + 'static,
    R: FnMut(Request<K>) -> Fut,
    P: Fn(Arc<K>, &E) -> Action,
    Fut: Future<Output = Result<Action, E>> + Send + 'static,
    E: Send + 'static,
{
    /// Reads the object and calls the reconciler, unless there is nothing to reconcile.
    pub(super) fn prepare(
        &mut self,
        turn: Turn,
        mut permit: Option<Permit>,
        now: Instant,
    ) -> Option<Launch<K, Fut>> {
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
        if let Some(shard) = &self.backlog.shard {
            permit = shard.permit(cache, &cluster, (namespace, name));
            if permit.is_none() {
                self.skip(entry, &reasons, DropCause::NotOwned, Next::Rest, now);
                return None;
            }
        }
        let current = primary.store.current((namespace, name), &mut self.next_slot);
        // The children of a former owner go before a successor could adopt them.
        let tombstone = self.backlog.tombstones.as_mut().and_then(|all| all.begin_run(key));
        let is_of_deleted_object = tombstone.is_some();
        let object = match &current {
            _ if is_of_deleted_object => tombstone,
            Some(Current::Object(stored)) => primary.store.lend(stored),
            Some(Current::Undecodable(_)) | None => None,
        };
        let Some(object) = object else {
            match current {
                Some(Current::Undecodable(error)) => self.skip_undecodable(entry, cluster, error, now),
                _ => self.skip_missing(entry, &cluster, &reasons, now),
            }
            return None;
        };
        let can_be_paused = self.passes == Passes::Given;
        let suspension = self.backlog.suspensions.judge(key, object.meta(), can_be_paused, now);
        if let Some(suspension) = suspension.filter(|_| !is_of_deleted_object) {
            let (cause, next) = match suspension {
                Suspension::Paused => (DropCause::Paused, Next::Rest),
                Suspension::NotYet(left) => (DropCause::TooSoon, Next::Postponed(left)),
            };
            self.skip(entry, &reasons, cause, next, now);
            return None;
        }
        if let Some(rate_limit) = &mut self.rate_limit {
            rate_limit.note_run(now);
        }

        let span = tracing::info_span!(
            "object",
            kind = &*K::kind(&self.dyntype),
            namespace,
            name,
            cluster = cluster.name(),
            reason = reasons.first().map(tracing::field::display),
            otel.status_code = tracing::field::Empty,
        );
        self.backlog.echoes.note_run(key, object.meta());
        let streak = self.loops.streak(key, object.meta(), &reasons);
        let attempt = self.backlog.queue.attempt(entry, object.meta().uid.as_deref());
        let limit = self.config.reconcile_timeout.map(|limit| (deadline(now, limit), limit));
        let observers = &self.backlog.observers;
        let subject =
            || Subject { observers: Arc::clone(observers), cluster: cluster.clone(), object: object.clone() };
        let on_write = (!observers.is_empty()).then(|| report_writes(subject()));
        let journal = Journal::new(self.config.waits_for_own_writes, on_write);
        let pass = (self.passes == Passes::Given).then(|| {
            let mut state = PassState::new(
                Arc::clone(&self.declared),
                cluster.clone(),
                object.clone(),
                Arc::clone(&journal),
            );
            state.is_of_deleted_object = is_of_deleted_object;
            Arc::new(state)
        });
        let request = Request {
            object: Arc::clone(&object),
            cluster: cluster.clone(),
            reasons,
            attempt,
            deadline: limit.map(|(deadline, _)| deadline),
            pass: match &pass {
                Some(state) => Pass::new(Arc::clone(state), subject()),
                None => self.no_pass.clone(),
            },
        };
        let status_slot = self.status.lock().run_starts.insert(now);
        observers.notify(|observer| observer.run_started(&observers.controller, waited));
        let run = Run { entry, cache, cluster, object, attempt, journal, pass, status_slot, streak, span };
        match run.span.in_scope(|| catch_unwind(AssertUnwindSafe(|| (self.reconcile)(request)))) {
            Ok(work) => Some(Launch { run, work, limit, permit }),
            Err(panic) => {
                self.end(run, Ending::Panicked(panic_message(&*panic)), now);
                None
            }
        }
    }

    /// Ends a turn without a run.
    fn skip(
        &mut self,
        entry: usize,
        reasons: &[ReconcileReason],
        cause: DropCause,
        next: Next,
        now: Instant,
    ) {
        let key = self.backlog.queue.key(entry);
        for reason in reasons {
            self.backlog.notify(key.cluster, key.names(), ControllerEvent::Dropped(reason, cause));
        }
        self.backlog.queue.finish(entry, next, now);
    }

    fn skip_missing(&mut self, entry: usize, cluster: &Cluster, reasons: &[ReconcileReason], now: Instant) {
        let key = self.backlog.queue.key(entry).clone();
        self.backlog.forget_object(&key);
        self.declared.readers.forget(cluster.name(), key.names());
        self.declared.children.strays.forget_departures(cluster.name(), key.names());
        self.reports.push_back(Err(Error::ObjectNotFound(self.reference(entry, cluster))));
        let lacks_namespace = is_namespaced::<K>() && key.names().0.is_none_or(str::is_empty);
        let cause = if lacks_namespace { DropCause::NoNamespace } else { DropCause::NoObject };
        self.skip(entry, reasons, cause, Next::Rest, now);
    }

    fn skip_undecodable(&mut self, entry: usize, cluster: Cluster, error: Arc<DecodeError>, now: Instant) {
        if self.passes == Passes::Given {
            self.undecodable.report(&self.backlog.observers, &cluster, &error);
        }
        let mut object = self.reference(entry, &cluster);
        object.extra.uid.clone_from(&error.metadata().uid);
        object.extra.resource_version.clone_from(&error.metadata().resource_version);
        let error = RunnerError::Undecodable { object, cluster, source: error };
        self.reports.push_back(Err(Error::RunnerError(error)));
        self.backlog.queue.finish(entry, Next::Requeue(UNDECODABLE_REMINDER), now);
    }

    fn reference(&self, entry: usize, cluster: &Cluster) -> Box<ObjectRef<DynamicObject>> {
        let (namespace, name) = self.backlog.queue.key(entry).names();
        let mut object = ObjectRef::<K>::new_with(name, self.dyntype.clone()).in_cluster(cluster.name());
        object.namespace = namespace.map(str::to_owned);
        Box::new(object.erase())
    }

    pub(super) fn end(&mut self, run: Run<K>, ending: Ending<E>, now: Instant) {
        if matches!(ending, Ending::Returned(Err(_)) | Ending::Panicked(_) | Ending::TimedOut(_)) {
            run.span.record("otel.status_code", "ERROR");
        }
        let started = self.status.lock().run_starts.remove(run.status_slot);
        let observers = &self.backlog.observers;
        observers.notify(|observer| observer.run_finished(&observers.controller, now - started));
        self.hold_for_writes(&run, now);
        let has_succeeded = matches!(ending, Ending::Returned(Ok(_)));
        if let Some(pass) = &run.pass {
            self.keep_dependencies(&run, pass, has_succeeded);
        }
        if self.backlog.clusters.get(run.cache).is_none() {
            self.backlog.gate.unblock(&Blocker::FormerRun(run.cluster.name().to_owned()));
        }
        let backoff = self.config.backoff.clone().unwrap_or(DEFAULT_BACKOFF);
        let Verdict { mut next, least_delay, report } =
            judge(&run, ending, &self.dyntype, &backoff, &self.on_error);
        let key = self.backlog.queue.key(run.entry);
        if let Some(delay) = least_delay.or_else(|| run.pass.as_ref()?.least_delay()) {
            self.backlog.suspensions.set_earliest(key.clone(), run.object.meta(), deadline(now, delay));
        } else if run.pass.as_ref().is_some_and(|pass| pass.wants_recheck()) {
            next = next.within(RECHECK);
        }
        if run.pass.as_ref().is_some_and(|pass| pass.is_of_deleted_object) {
            next = self.end_cleanup_after_deletion(&run, has_succeeded).unwrap_or(next);
        }
        if matches!(next, Next::Retry(_)) {
            self.status.lock().queue.retries += 1;
        }
        self.backlog.queue.finish(run.entry, next, now);
        self.reports.extend(report);
    }

    /// Keeps what a pass has read and watched, so that a change of it runs the object again.
    fn keep_dependencies(&self, run: &Run<K>, pass: &PassState, has_succeeded: bool) {
        if !self.declared.read.is_empty() {
            pass.keep_reads(has_succeeded);
            self.declared.readers.purge(|cluster, names| self.backlog.clusters.holds_in(cluster, names));
        }
        // An object that went during its run has had its watches released, and nothing would release them again.
        if self.declared.on_demand.is_some() && self.backlog.clusters.holds(self.backlog.queue.key(run.entry))
        {
            pass.keep_watches(has_succeeded);
        }
    }

    /// A cleanup that fails is retried, unless it would hold up another object of the same name, which then runs at once.
    fn end_cleanup_after_deletion(&mut self, run: &Run<K>, has_succeeded: bool) -> Option<Next> {
        let key = self.backlog.queue.key(run.entry).clone();
        let has_successor = self.backlog.clusters.holds(&key);
        if has_succeeded || has_successor {
            self.backlog.tombstones.as_mut()?.remove(&key, &run.object);
        }
        has_successor.then_some(Next::Requeue(Duration::ZERO))
    }

    /// Keeps the object of a run that has ended from running again on older caches, or because of its own edits.
    fn hold_for_writes(&mut self, run: &Run<K>, now: Instant) {
        let (mut writes, mut echoes) = run.journal.close(run.object.meta());
        if writes.is_empty() && echoes.is_empty() {
            return;
        }
        let key = self.backlog.queue.key(run.entry).clone();
        self.warn_of_a_loop(run, &key, &writes, now);
        if !self.config.waits_for_own_writes {
            // They were noted only to be told of.
            writes.clear();
        }
        if self.backlog.queue.withdraw_echoes(run.entry, &mut echoes) {
            self.backlog.drop_change(key.cluster, key.names(), DropCause::OwnWrite);
        }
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

    fn warn_of_a_loop(&mut self, run: &Run<K>, key: &Key<CacheId>, writes: &[NotedWrite], now: Instant) {
        // A write that changes nothing is answered with the version of someone else's change, which came before it.
        let (_, triggered) = self.backlog.queue.position(key);
        if writes.first().zip(triggered).is_some_and(|(first, triggered)| triggered < first.began) {
            return;
        }
        if self.loops.note_writes(key, run.streak, writes.iter().filter_map(NotedWrite::stored), now) {
            let (kind, (namespace, name)) = (&*self.backlog.observers.kind.kind, key.names());
            tracing::warn!(
                kind,
                namespace,
                name,
                cluster = run.cluster.name(),
                "an object keeps triggering itself: {RUNS_IN_A_LOOP} reconciles in a row were started by a write of \
                 the one before. Write only what differs, and no time or counter. Or write the status with \
                 `Pass::set_status`, or filter the watch with `predicates::generation`. This is logged once for \
                 each controller"
            );
        }
    }
}

fn report_writes(subject: Subject) -> OnWrite {
    Box::new(move |verb, target, outcome| {
        let event = ControllerEvent::Wrote(WriteRecord::new(verb, target, outcome));
        subject.observers.object_event(subject.cluster.name(), (subject.namespace(), subject.name()), event);
    })
}
