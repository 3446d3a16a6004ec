//! A process that runs the operator, and starts it again whenever it has lost the lease or shut down.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::ready};
use kube_runtime::{Config, LeaderElection};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    operator::{self, COST, Term},
    world::World,
};
use crate::{engine::hold_thread, model::NAMESPACE};

/// The engine's slices for inputs and for runs each end after the piece of work that has used them up.
const LONGEST_POLL: Duration = COST.saturating_mul(4);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

/// What a fault can do to a replica.
#[derive(Default)]
pub(super) struct Controls {
    stalled_until: Mutex<Option<Instant>>,
    shutdown: Mutex<CancellationToken>,
}

impl Controls {
    /// Its task is not polled for this long, as if it were blocked. The tasks that it has spawned go on.
    pub(super) fn stall(&self, time: Duration) {
        let mut until = self.stalled_until.lock();
        *until = until.max(Some(Instant::now() + time));
    }

    pub(super) fn was_stalled_lately(&self) -> bool {
        self.stalled_until.lock().is_some_and(|until| Instant::now() < until + Duration::from_secs(7))
    }

    pub(super) fn shut_down(&self) {
        std::mem::take(&mut *self.shutdown.lock()).cancel();
    }
}

pub(super) fn start_all(world: &Arc<World>) {
    for index in 0..world.replicas.len() {
        let world = Arc::clone(world);
        tokio::spawn(async move { supervise(&world, index, run(&world, index)).await });
    }
}

/// Polls a replica's task unless it is stalled, and checks that it gives the thread back.
async fn supervise(world: &World, index: usize, task: impl Future<Output = ()>) {
    let mut task = pin!(task);
    let mut stall = pin!(sleep_until(Instant::now()));
    poll_fn(|cx| {
        let stalled_until = *world.replicas[index].stalled_until.lock();
        if let Some(until) = stalled_until.filter(|until| *until > Instant::now()) {
            stall.as_mut().reset(until);
            std::task::ready!(stall.poll_unpin(cx));
        }
        let started = Instant::now();
        let poll = task.as_mut().poll(cx);
        if started.elapsed() > LONGEST_POLL {
            world.fail("yielding: one poll of the controller held its thread for long");
        }
        poll
    })
    .await;
}

async fn run(world: &Arc<World>, index: usize) {
    let election =
        LeaderElection::new(world.client_of(&world.lease_server), NAMESPACE, "lock", &index.to_string())
            .with_lease_duration(Duration::from_secs(30))
            .with_renew_deadline(Duration::from_secs(25))
            .with_retry_period(Duration::from_secs(10));
    loop {
        if !world.plan.election {
            operate(world, index).await;
        } else if election.run(operate(world, index)).await.is_ok() {
            election.release().await;
        }
        sleep(Duration::from_millis(fastrand::u64(1..15_000))).await;
    }
}

/// Runs one term, until it is shut down.
async fn operate(world: &Arc<World>, index: usize) {
    let (controller, caches) = operator::build(world);
    let term = {
        let mut record = world.record.lock();
        record.terms += 1;
        let caches = Arc::clone(record.caches.insert(Arc::new(caches)));
        Arc::new(Term { world: Arc::clone(world), number: record.terms, caches })
    };
    let config = Config::default()
        .concurrency(fastrand::u16(..5))
        .debounce(Duration::from_millis(fastrand::choice([0, 0, 300]).unwrap()))
        .reconcile_timeout(Duration::from_secs(fastrand::choice([10, 60]).unwrap()))
        .wait_for_own_writes(world.plan.waits_for_own_writes)
        .shutdown_timeout(SHUTDOWN_TIMEOUT);
    let shutdown = world.replicas[index].shutdown.lock().clone();
    let reconcile = |request, term| {
        if shutdown.is_cancelled() {
            world.fail("shutdown: a reconcile started after it was asked for");
        }
        if world.plan.costly_work {
            hold_thread(COST);
        }
        operator::reconcile(request, term)
    };
    let controller = controller.with_config(config).graceful_shutdown_on(shutdown.clone().cancelled_owned());
    let errors =
        controller.run_requests(reconcile, Arc::clone(&term)).filter_map(|report| ready(report.err()));
    errors
        .for_each(|error| {
            world.record.lock().errors.push(format!("{:#}", anyhow::Error::new(error)));
            ready(())
        })
        .await;

    if world.record.lock().running.iter().any(|(number, _)| *number == term.number) {
        world.fail("shutdown: the controller ended before its reconciles");
    }
}
