//! One process of the operator, and what can befall it.

use std::{sync::Arc, time::Duration};

use kube_runtime::{LeaderElection, Sharding, sharding::ShardBy};
use tokio_util::task::AbortOnDropHandle;

use super::{operator::Operator, world::World};
use crate::model::NAMESPACE;

/// How a process divides the work with the others.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub(super) lease: &'static str,
    /// `None` for a leader election.
    pub(super) layout: Option<(ShardBy, u16)>,
    pub(super) waits_for_writes: bool,
}

/// Dropping it is a kill.
pub(super) struct Process {
    pub(super) operator: Arc<Operator>,
    pub(super) sharding: Option<Sharding>,
    task: AbortOnDropHandle<()>,
}

impl Process {
    pub(super) fn start(world: &Arc<World>, setup: Setup) -> Self {
        let operator = Arc::new(Operator {
            world: Arc::clone(world),
            link: Arc::default(),
            clock: Arc::default(),
            shutdown: Default::default(),
            waits_for_writes: setup.waits_for_writes,
        });
        // Processes do not all have the same timings, as during a change of them.
        let duration = Duration::from_secs(fastrand::choice([24, 30, 30, 45]).unwrap());
        let identity = format!("pod-{}", fastrand::u32(..));
        let election =
            LeaderElection::new(operator.link.client(&world.servers[0]), NAMESPACE, setup.lease, &identity)
                .with_lease_duration(duration)
                .with_renew_deadline(duration * 2 / 3)
                .with_retry_period(duration / 5);
        let sharding =
            setup.layout.map(|(by, buckets)| Sharding::with_buckets(election.clone(), by, buckets));
        let work = run(Arc::clone(&operator), election, sharding.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(unless_paused(Arc::clone(&operator), work)));
        Self { operator, sharding, task }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// As under SIGSTOP, or in a virtual machine that is being moved.
    pub(super) fn pause(&self, time: Duration) {
        self.operator.clock.cut(time);
        self.operator.link.cut(time);
    }
}

async fn run(operator: Arc<Operator>, election: LeaderElection, sharding: Option<Sharding>) {
    if let Some(sharding) = &sharding {
        return sharding.run(operator.run(Some(sharding))).await.unwrap();
    }
    while !operator.shutdown.is_cancelled() {
        if election.run(Arc::clone(&operator).run(None)).await.is_ok() {
            election.release().await;
        }
    }
}

async fn unless_paused(operator: Arc<Operator>, work: impl Future<Output = ()>) {
    let mut work = std::pin::pin!(work);
    let mut pause = Box::pin(operator.clock.wait_until_whole());
    std::future::poll_fn(|cx| {
        std::task::ready!(pause.as_mut().poll(cx));
        pause.set(operator.clock.wait_until_whole());
        work.as_mut().poll(cx)
    })
    .await;
}
