//! One play of the scenario: its steps, and the ways in which they can follow each other.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::try_join_all};
use kube_client::core::error_chain::ErrorChain;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedMutexGuard, mpsc},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    activity::{Activity, SharedActivity},
    fault::Fault,
    interceptor,
    objects::{Object, Objects},
    operator,
    outcome::Problem,
    request::Call,
    sandbox::{Sandbox, Server},
    scenario::Scenario,
    settling::{Goal, release_events, settle},
};
use crate::{ControlPlane, Error, Result};

/// Why a run ended early.
pub(super) enum Stop {
    Operator(Problem),
    Check(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Check(error)
    }
}

/// What all runs of a check share.
pub(super) struct Stage {
    pub(super) scenario: Arc<Scenario>,
    servers: Arc<[Server]>,
    /// See [`Server::spans_namespaces`].
    pub(super) spans_namespaces: CancellationToken,
    life: Arc<tokio::sync::Mutex<()>>,
}

impl Stage {
    pub(super) async fn new(clusters: &[ControlPlane], scenario: Scenario) -> Result<Arc<Self>> {
        let spans_namespaces = CancellationToken::new();
        let servers = clusters.iter().map(|cluster| Server::of(cluster, spans_namespaces.clone()));
        let servers = try_join_all(servers).await?.into();
        Ok(Arc::new(Self { scenario: Arc::new(scenario), servers, spans_namespaces, life: Arc::default() }))
    }

    /// If only one copy of the operator may run, waits until none does, and keeps others from starting.
    pub(super) async fn sole_life(&self) -> Option<OwnedMutexGuard<()>> {
        if self.scenario.concurrency > 1 {
            return None;
        }
        Some(self.life.clone().lock_owned().await)
    }
}

/// What a run shares with the operator's threads.
pub(super) struct Shared {
    pub(super) stage: Arc<Stage>,
    pub(super) scenario: Arc<Scenario>,
    pub(super) sandbox: Sandbox,
    pub(super) activity: SharedActivity,
    /// Cancelling it ends the operator's present life.
    pub(super) life: Mutex<CancellationToken>,
    /// No life begins while this is locked.
    pub(super) downtime: tokio::sync::Mutex<()>,
    /// The check's own requests are made there. A connection that they opened on the operator's runtime would die with it.
    runtime: Handle,
    stops: mpsc::Sender<Stop>,
}

impl Shared {
    pub(super) fn report(&self, problem: Problem) {
        self.stop(Stop::Operator(problem));
    }

    fn stop(&self, stop: Stop) {
        // The first is enough.
        let _ = self.stops.try_send(stop);
    }

    /// The objects in the clusters, and the snapshots of what is outside them.
    pub(super) async fn objects(&self) -> Result<Objects> {
        let mut objects = self.sandbox.objects().await?;
        for snapshot in &self.scenario.snapshots {
            let taken =
                timeout(self.scenario.step_limit(), (snapshot.take)(self.sandbox.namespace.clone())).await;
            let state = taken.unwrap_or_else(|_| {
                Err("it hangs, as on a lock that the operator holds across a write".into())
            });
            let state = state.map_err(Error::request(format!("take the snapshot {:?}", snapshot.name)))?;
            objects.items.push(Object::of_snapshot(&snapshot.name, state));
        }
        Ok(objects)
    }

    /// Whether the object of a write exists, and now has a new resourceVersion.
    pub(super) async fn touch(self: &Arc<Self>, call: &Call) -> bool {
        let (this, cluster) = (self.clone(), call.resource.cluster);
        let Some(path) = call.object_path() else { return false };
        let touched = self.runtime.spawn(async move { this.sandbox.touch(cluster, &path).await });
        matches!(touched.await, Ok(Ok(())))
    }

    /// The operator waits for this, so that its next write cannot hide what this one did.
    pub(super) async fn check_invariants(self: &Arc<Self>, after: String) {
        if self.scenario.invariants.is_empty() || !self.activity.lock().must_keep_invariants() {
            return;
        }
        let this = self.clone();
        let first_broken = self.runtime.spawn(async move {
            let objects = this.objects().await?;
            Ok(this.scenario.invariants.iter().find(|it| !(it.holds)(&objects)).map(|it| it.name.clone()))
        });
        match first_broken.await {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(name))) => self.report(Problem::BreaksInvariant { name, after }),
            Ok(Err(error)) => self.stop(Stop::Check(error)),
            Err(panic) => self.stop(Stop::Check(Error::request("evaluate an invariant")(panic))),
        }
    }
}

pub(super) struct Run {
    pub(super) shared: Arc<Shared>,
    stops: mpsc::Receiver<Stop>,
    _operator: AbortOnDropHandle<()>,
}

impl Run {
    pub(super) async fn start(stage: &Arc<Stage>, fault: Option<Fault>) -> Result<Self> {
        let (sender, stops) = mpsc::channel(1);
        let shared = Arc::new(Shared {
            stage: stage.clone(),
            scenario: stage.scenario.clone(),
            sandbox: Sandbox::create(stage.servers.clone()).await?,
            activity: Arc::new(Mutex::new(Activity::new(fault))),
            life: Mutex::default(),
            downtime: tokio::sync::Mutex::default(),
            runtime: Handle::current(),
            stops: sender,
        });
        let run = shared.clone();
        let operator =
            tokio::spawn(tracing::instrument::WithSubscriber::with_current_subscriber(async move {
                let Err(error) = operator::supervise(run.clone()).await;
                run.stop(Stop::Check(error));
            }));
        Ok(Self { shared, stops, _operator: AbortOnDropHandle::new(operator) })
    }

    /// Does a step, and gives the objects once the goal is reached.
    pub(super) async fn play(&mut self, step: usize, goal: &Goal<'_>) -> Result<Objects, Stop> {
        // The operator has been running since before the first step.
        if step > 0 {
            self.shared.activity.lock().begin_step(step);
        }
        let shared = self.shared.clone();
        self.unless_stopped(async {
            act(&shared, step).await?;
            settle(&shared, goal).await
        })
        .await
    }

    /// Does a step, and the next one as soon as the fault holds a write. Returns whether it came to that, and both
    /// steps could be done so. `alone` is the goal of the first step, and `together` that of both.
    pub(super) async fn overlap(
        &mut self,
        step: usize,
        alone: &Goal<'_>,
        together: &Goal<'_>,
    ) -> Result<bool, Stop> {
        let shared = self.shared.clone();
        let (strike, release) = {
            let mut activity = shared.activity.lock();
            activity.begin_step(step);
            (activity.strike.clone(), activity.release.clone())
        };
        self.unless_stopped(async {
            act(&shared, step).await?;
            if let Some(settled) = strike.run_until_cancelled(settle(&shared, alone)).await {
                return settled.map(|_| false);
            }
            if !act_out_of_turn(&shared, step + 1).await {
                return Ok(false);
            }
            release.cancel();
            settle(&shared, together).await.map(|_| true)
        })
        .await
    }

    /// Does a step and the next one while the operator is down. Gives `None` if they cannot be done so.
    pub(super) async fn play_two_unseen(
        &mut self,
        step: usize,
        goal: &Goal<'_>,
    ) -> Result<Option<Objects>, Stop> {
        let shared = self.shared.clone();
        let downtime = shared.downtime.lock().await;
        self.restart();
        if !act_out_of_turn(&shared, step).await || !act_out_of_turn(&shared, step + 1).await {
            return Ok(None);
        }
        drop(downtime);
        self.settle(goal).await.map(Some)
    }

    /// Ends the operator, which is then started again.
    pub(super) fn restart(&self) {
        self.shared.life.lock().cancel();
        let mut activity = self.shared.activity.lock();
        activity.note_end_of_life();
        activity.note_strike(String::new());
    }

    /// Waits for the goal again.
    pub(super) async fn settle(&mut self, goal: &Goal<'_>) -> Result<Objects, Stop> {
        let shared = self.shared.clone();
        self.unless_stopped(settle(&shared, goal)).await
    }

    async fn unless_stopped<T>(&mut self, work: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            Some(stop) = self.stops.recv() => Err(stop),
            // Beside the step, because that may wait for something which needs the events.
            never = release_events(&self.shared) => match never {},
            result = work => result,
        }
    }
}

async fn act(run: &Arc<Shared>, step: usize) -> Result<(), Stop> {
    let clients =
        (0..run.sandbox.servers.len()).map(|cluster| interceptor::for_scenario(run, cluster)).collect();
    let limit = run.scenario.step_limit();
    let cause = match timeout(limit, (run.scenario.steps[step].act)(clients)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => ErrorChain(&*error).to_string(),
        Err(_elapsed) => format!("it did not return within {limit:?}"),
    };
    Err(Stop::Operator(Problem::StepFailed(cause)))
}

/// Returns whether the step succeeded. It may rightly expect an operator at rest, so neither its error nor a failed
/// assertion says anything about the operator.
async fn act_out_of_turn(run: &Arc<Shared>, step: usize) -> bool {
    let acted = timeout(run.scenario.patience, AssertUnwindSafe(act(run, step)).catch_unwind()).await;
    matches!(acted, Ok(Ok(Ok(()))))
}
