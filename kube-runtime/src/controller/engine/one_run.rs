//! How one run begins, and what follows its end.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use kube_client::{Resource, core::error_chain::panic_message};
use tokio::time::Instant;

use super::{
    Engine, Passes,
    loops::RUNS_IN_A_LOOP,
    runs::{Ending, Launch, Run},
    verdict::judge,
};
use crate::{
    cache::{CacheId, Current},
    consistency::{Journal, NotedWrite, OnWrite, PrimaryCaches, catch_up},
    controller::{
        Error, RunnerError,
        backlog::primary_clusters::is_namespaced,
        gate::start::Blocker,
        queue::{Key, Next, Turn},
    },
    leadership::fence::Permit,
    object::ObjectRef,
    observe::{ControllerEvent, DropCause, Subject, WriteRecord},
    reconcile::{
        Action, DEFAULT_BACKOFF, Request,
        pass::{Pass, PassState},
    },
    watch::backoff::deadline,
};

/// How often an object that stays undecodable is reported. Kubernetes drops an Event after an hour.
const UNDECODABLE_REMINDER: Duration = Duration::from_secs(5 * 60);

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
                for reason in &reasons {
                    self.backlog.notify(
                        cache,
                        (namespace, name),
                        ControllerEvent::Dropped(reason, DropCause::NotOwned),
                    );
                }
                self.backlog.queue.finish(entry, Next::Rest, now);
                return None;
            }
        }
        let current = primary.store.current((namespace, name), &mut self.next_slot);
        // The children of a former owner go before a successor could adopt them.
        let tombstone = self.backlog.tombstones.as_mut().and_then(|all| all.begin_run(key));
        let is_of_deleted_object = tombstone.is_some();
        let object = match &current {
            _ if is_of_deleted_object => tombstone,
            Some(Current::Object(stored)) => stored.object(),
            Some(Current::Undecodable(_)) | None => None,
        };
        let Some(object) = object else {
            let mut object = ObjectRef::<K>::new_with(name, self.dyntype.clone()).in_cluster(cluster.name());
            object.namespace = namespace.map(str::to_owned);
            let mut object = Box::new(object.erase());
            let (next, error) = match current {
                Some(Current::Undecodable(error)) => {
                    if self.passes == Passes::Given {
                        self.undecodable.report(&self.backlog.observers, &cluster, &error);
                    }
                    object.extra.uid.clone_from(&error.metadata().uid);
                    object.extra.resource_version.clone_from(&error.metadata().resource_version);
                    let error = RunnerError::Undecodable { object, cluster, source: error };
                    (Next::Requeue(UNDECODABLE_REMINDER), Error::RunnerError(error))
                }
                _ => {
                    self.declared.readers.forget(cluster.name(), (namespace, name));
                    self.declared.children.strays.forget_departures(cluster.name(), (namespace, name));
                    let lacks_namespace = is_namespaced::<K>() && namespace.is_none_or(str::is_empty);
                    let cause = if lacks_namespace { DropCause::NoNamespace } else { DropCause::NoObject };
                    for reason in &reasons {
                        self.backlog.notify(
                            cache,
                            (namespace, name),
                            ControllerEvent::Dropped(reason, cause),
                        );
                    }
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

    pub(super) fn end(&mut self, run: Run<K>, ending: Ending<E>, now: Instant) {
        if matches!(ending, Ending::Returned(Err(_)) | Ending::Panicked(_) | Ending::TimedOut(_)) {
            run.span.record("otel.status_code", "ERROR");
        }
        let started = self.status.lock().run_starts.remove(run.status_slot);
        let observers = &self.backlog.observers;
        observers.notify(|observer| observer.run_finished(&observers.controller, now - started));
        self.hold_for_writes(&run, now);
        if let Some(pass) = run.pass.as_ref().filter(|_| !self.declared.read.is_empty()) {
            pass.keep_reads(matches!(ending, Ending::Returned(Ok(_))));
            self.declared.readers.purge(|cluster, names| self.backlog.clusters.holds_in(cluster, names));
        }
        if self.backlog.clusters.get(run.cache).is_none() {
            self.backlog.gate.unblock(&Blocker::FormerRun(run.cluster.name().to_owned()));
        }
        let has_succeeded = matches!(ending, Ending::Returned(Ok(_)));
        let backoff = self.config.backoff.clone().unwrap_or(DEFAULT_BACKOFF);
        let (mut next, report) = judge(&run, ending, &self.dyntype, &backoff, &self.on_error);
        if run.pass.as_ref().is_some_and(|pass| pass.is_of_deleted_object) {
            next = self.end_cleanup_after_deletion(&run, has_succeeded).unwrap_or(next);
        }
        if matches!(next, Next::Retry(_)) {
            self.status.lock().queue.retries += 1;
        }
        self.backlog.queue.finish(run.entry, next, now);
        self.reports.extend(report);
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
