//! The runs without a fault, which show what the others must lead to.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    difference::Difference,
    expected::{Expected, Outcome},
    fault::StepTraffic,
    objects::Objects,
    outcome::{Failure, Problem},
    request::Resource,
    run::{Run, Stage, Stop},
    settling::Goal,
};
use crate::{Error, Result};

/// The second clean run does each step this much later, so that what depends on the time differs between the two.
const STAGGER: Duration = Duration::from_millis(1100);

/// What the clean runs showed of one step.
pub(super) struct CleanStep {
    pub(super) expected: Expected,
    pub(super) traffic: StepTraffic,
    pub(super) watched: BTreeSet<Resource>,
}

/// One clean run.
struct Recording {
    namespace: String,
    steps: Vec<RecordedStep>,
}

struct RecordedStep {
    objects: Objects,
    traffic: StepTraffic,
    watched: BTreeSet<Resource>,
}

/// Plays the scenario twice. What differs between those two runs is then expected to vary.
pub(super) async fn record(stage: &Arc<Stage>) -> Result<Vec<CleanStep>> {
    match stage.spans_namespaces.run_until_cancelled(record_until_alike(stage)).await {
        Some(steps) => steps,
        // The watches so far were narrowed to one namespace.
        None => record_until_alike(stage).await,
    }
}

async fn record_until_alike(stage: &Arc<Stage>) -> Result<Vec<CleanStep>> {
    let scenario = &stage.scenario;
    if let Ok(steps) = learn(stage, &play_twice(stage, scenario.quiet_period).await?) {
        return Ok(steps);
    }
    // One of the two may only have paused.
    learn(stage, &play_twice(stage, scenario.patience.max(scenario.quiet_period)).await?)
}

async fn play_twice(stage: &Arc<Stage>, quiet_period: Duration) -> Result<[Recording; 2]> {
    let (first, second) = (play(stage, quiet_period, Duration::ZERO), play(stage, quiet_period, STAGGER));
    if stage.scenario.concurrency == 1 {
        return Ok([first.await?, second.await?]);
    }
    Ok(tokio::try_join!(first, second)?.into())
}

async fn play(stage: &Arc<Stage>, quiet_period: Duration, delay: Duration) -> Result<Recording> {
    let mut run = Run::start(stage, None).await?;
    let namespace = run.shared.sandbox.namespace.clone();
    let mut steps = Vec::new();
    for step in 0..stage.scenario.steps.len() {
        // Before the last step, a deletion may rightly be waiting for what a later one does.
        let is_last = step + 1 == stage.scenario.steps.len();
        let judge = |objects: &Objects, namespace: &str| {
            if is_last { Difference::stuck_in(objects, namespace) } else { Vec::new() }
        };
        if step > 0 {
            sleep(delay).await;
        }
        let objects =
            match run.play(step, &Goal { quiet_period, watched: &BTreeSet::new(), judge: &judge }).await {
                Ok(objects) => objects,
                Err(Stop::Operator(problem)) => return Err(failure(stage, &namespace, step, problem)),
                Err(Stop::Check(error)) => return Err(error),
            };
        let activity = run.shared.activity.lock();
        steps.push(RecordedStep {
            objects,
            traffic: activity.traffic.clone(),
            watched: activity.watched.clone(),
        });
    }
    Ok(Recording { namespace, steps })
}

fn learn(stage: &Stage, runs: &[Recording; 2]) -> Result<Vec<CleanStep>> {
    let learn_step = |(step, first): (usize, &RecordedStep)| {
        let expected =
            Expected::learn(runs.each_ref().map(|run| run.outcome(step)), &stage.scenario.ignored_fields)
                .map_err(|differences| {
                    failure(stage, &runs[1].namespace, step, Problem::Unrepeatable(differences))
                })?;
        Ok(CleanStep { expected, traffic: first.traffic.clone(), watched: first.watched.clone() })
    };
    runs[0].steps.iter().enumerate().map(learn_step).collect()
}

impl Recording {
    fn outcome(&self, step: usize) -> Outcome<'_> {
        let before = self.steps[..step].last().map(|before| &before.objects);
        Outcome { objects: &self.steps[step].objects, before, namespace: &self.namespace }
    }
}

fn failure(stage: &Stage, namespace: &str, step: usize, problem: Problem) -> Error {
    let step = stage.scenario.steps[step].name.clone();
    Error::Convergence(Box::new(Failure { strike: None, step, problem, namespace: namespace.to_owned() }))
}
