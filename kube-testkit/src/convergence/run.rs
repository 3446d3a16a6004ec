//! One play of the scenario: its steps, and the wait for the operator after each.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use kube_client::core::error_chain::ErrorChain;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    activity::{Activity, SharedActivity},
    collector::collect_garbage,
    difference::Difference,
    expected::is_unchanged,
    fault::Fault,
    interceptor,
    objects::Objects,
    operator,
    outcome::Problem,
    request::{Call, Resource},
    sandbox::{Sandbox, Server},
    scenario::Scenario,
};
use crate::{Error, Result};

/// The silence after which the objects are worth a look.
const LULL: Duration = Duration::from_millis(200);
/// The silence after which held events are let go.
const HOLD: Duration = Duration::from_millis(500);
/// A lull is not awaited for longer than this, since an operator may never be silent.
const LONGEST_LULL_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);
/// An operator that repeats one write this often within a step, and for as long as the check's patience, is in a loop.
const LOOPING_WRITES: usize = 30;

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

/// What a run shares with the operator's threads.
pub(super) struct Shared {
    pub(super) scenario: Arc<Scenario>,
    pub(super) sandbox: Sandbox,
    pub(super) activity: SharedActivity,
    /// Cancelling it ends the operator's present life.
    pub(super) life: Mutex<CancellationToken>,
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

    /// Whether the object of a write exists, and now has a new resourceVersion.
    pub(super) async fn touch(self: &Arc<Self>, call: &Call) -> bool {
        let (this, cluster) = (self.clone(), call.resource.cluster);
        let Some(path) = call.object_path() else { return false };
        let touched = self.runtime.spawn(async move { this.sandbox.touch(cluster, &path).await });
        matches!(touched.await, Ok(Ok(())))
    }

    /// The operator waits for this, so that its next write cannot hide what this one did.
    pub(super) async fn check_invariants(self: &Arc<Self>, after: String) {
        if self.scenario.invariants.is_empty() {
            return;
        }
        let this = self.clone();
        let first_broken = self.runtime.spawn(async move {
            let objects = this.sandbox.objects().await?;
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

/// When a step is over.
pub(super) struct Goal<'a> {
    /// How long no object may have changed.
    pub(super) quiet_period: Duration,
    /// What the operator must have begun to watch. Else the next step would meet its lists, and never its watches.
    pub(super) watched: &'a BTreeSet<Resource>,
    /// What is still wrong with the objects of a run in this namespace.
    pub(super) judge: &'a (dyn Fn(&Objects, &str) -> Vec<Difference> + Sync),
}

pub(super) struct Run {
    pub(super) shared: Arc<Shared>,
    stops: mpsc::Receiver<Stop>,
    _operator: AbortOnDropHandle<()>,
}

impl Run {
    pub(super) async fn start(
        scenario: &Arc<Scenario>,
        servers: &Arc<[Server]>,
        fault: Option<Fault>,
    ) -> Result<Self> {
        let (sender, stops) = mpsc::channel(1);
        let shared = Arc::new(Shared {
            scenario: scenario.clone(),
            sandbox: Sandbox::create(servers.clone()).await?,
            activity: Arc::new(Mutex::new(Activity::new(fault))),
            life: Mutex::default(),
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

    /// Ends the operator, which is then started again.
    pub(super) fn restart(&self) {
        self.shared.life.lock().cancel();
        self.shared.activity.lock().note_restart();
    }

    /// Waits for the goal again.
    pub(super) async fn settle(&mut self, goal: &Goal<'_>) -> Result<Objects, Stop> {
        let shared = self.shared.clone();
        self.unless_stopped(settle(&shared, goal)).await
    }

    async fn unless_stopped(
        &mut self,
        work: impl Future<Output = Result<Objects, Stop>>,
    ) -> Result<Objects, Stop> {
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

/// A run that reaches its goal ends at once, and only one that does not uses up the patience.
async fn settle(run: &Shared, goal: &Goal<'_>) -> Result<Objects, Stop> {
    let (scenario, activity, began) = (&run.scenario, &run.activity, Instant::now());
    // The objects as they were last seen, and the idle clock when they were first seen so.
    let mut seen: Option<(Objects, Duration)> = None;
    loop {
        lull(activity, LULL, LONGEST_LULL_WAIT).await;
        let writes = activity.lock().writes;
        let objects = run.sandbox.objects().await?;
        let had_garbage = collect_garbage(&run.sandbox, &objects).await?;
        let since = match &seen {
            Some((former, since)) if is_unchanged(former, &objects, &scenario.ignored_fields) => *since,
            _ => activity.lock().idle_clock(),
        };
        let differences = (goal.judge)(&objects, &run.sandbox.namespace);
        let (idle, has_started, is_watching, most_repeated) = {
            let activity = activity.lock();
            let is_watching = activity.watched.is_superset(goal.watched);
            (activity.idle_since(since), activity.has_made_a_request, is_watching, activity.most_repeated())
        };

        let is_out_of_patience = idle >= scenario.patience.max(goal.quiet_period);
        let is_right = differences.is_empty() && !had_garbage && has_started;
        if is_right && idle >= goal.quiet_period && (is_watching || is_out_of_patience) {
            return Ok(objects);
        }
        if is_out_of_patience {
            let problem = if has_started { Problem::Differs { differences, idle } } else { Problem::Silent };
            return Err(Stop::Operator(problem));
        }
        let is_looping = most_repeated.as_ref().is_some_and(|(_, count)| *count >= LOOPING_WRITES)
            && idle < LULL
            && began.elapsed() >= scenario.patience;
        if is_looping || began.elapsed() >= scenario.step_limit() {
            return Err(Stop::Operator(Problem::Restless {
                after: began.elapsed(),
                most_repeated,
                differences,
            }));
        }

        // Only a write can spoil a state that is right, so there is no need to look before one.
        let keeps_waiting = || {
            let activity = activity.lock();
            activity.writes == writes && activity.idle_since(since) + LULL < goal.quiet_period
        };
        while is_right && keeps_waiting() && began.elapsed() < scenario.step_limit() {
            sleep(POLL).await;
        }
        seen = Some((objects, since));
    }
}

/// Waits until the operator has been silent for `span`, counted from now at the earliest, or until `limit`.
async fn lull(activity: &SharedActivity, span: Duration, limit: Duration) {
    let began = Instant::now();
    sleep(span).await;
    while activity.lock().silence() < span && began.elapsed() < limit {
        sleep(POLL).await;
    }
}

/// Once the fault holds events, lets the operator do all that it does without them, and then lets go.
async fn release_events(run: &Shared) -> Infallible {
    let activity = &run.activity;
    while !activity.lock().is_holding_events() {
        sleep(POLL).await;
    }
    lull(activity, HOLD, run.scenario.patience).await;
    {
        let mut activity = activity.lock();
        activity.note_disturbance();
        activity.release.cancel();
    }
    pending().await
}
