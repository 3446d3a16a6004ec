//! A whole check: the clean runs, and then a run for each fault.

use std::{
    collections::BTreeSet,
    io::Write,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{
    difference::Difference,
    expected::Expected,
    fault::{Fault, Site, StepTraffic},
    objects::Objects,
    outcome::{Failure, Problem, Report, Strike, TestName},
    request::Resource,
    run::{Goal, Run, Stop},
    sandbox::Server,
    scenario::Scenario,
};
use crate::{ControlPlane, Error, Result};

/// The second clean run does each step this much later, so that what depends on the time differs between the two.
const STAGGER: Duration = Duration::from_millis(1100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// What the clean runs showed of one step.
struct CleanStep {
    expected: Expected,
    traffic: StepTraffic,
    watched: BTreeSet<Resource>,
}

struct Campaign {
    scenario: Arc<Scenario>,
    servers: Arc<[Server]>,
    test: TestName,
}

pub(super) async fn run(clusters: &[ControlPlane], scenario: Scenario) -> Result<Report> {
    if let Some(field) = scenario.ignored_fields.iter().find(|field| !field.path.starts_with('/')) {
        return Err(Error::request(format!("ignore the field {:?}", field.path))(
            "a JSON pointer begins with /",
        ));
    }
    let (began, budget) = (Instant::now(), scenario.budget.unwrap_or(Duration::MAX));
    let servers = futures::future::try_join_all(clusters.iter().map(Server::of)).await?;
    let campaign =
        Campaign { scenario: Arc::new(scenario), servers: servers.into(), test: TestName::current() };
    let mut budget_is_spent = pin!(sleep(budget));

    let clean = tokio::select! {
        clean = campaign.record() => clean?,
        () = &mut budget_is_spent => {
            let (what, last) = ("the clean run of a convergence check".into(), "its budget ended first".into());
            return Err(Error::Timeout { what, waited: budget, last });
        }
    };
    let faults = campaign.plan(&clean)?;
    let varying: BTreeSet<&str> =
        clean.iter().flat_map(|step| &step.expected.varying).map(String::as_str).collect();
    if !varying.is_empty() {
        campaign.show(&format!(
            "these values vary, and are not compared: {}",
            Vec::from_iter(varying).join(", ")
        ));
    }
    let mut report = Report { survived: 0, not_reached: 0, not_tried: faults.len(), elapsed: Duration::ZERO };
    let runs: Vec<_> = faults.iter().map(|fault| campaign.try_fault(fault, &clean)).collect();
    let mut runs = stream::iter(runs).buffer_unordered(campaign.scenario.concurrency);
    let mut progress = interval(PROGRESS_INTERVAL);
    progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while report.not_tried > 0 {
        tokio::select! {
            Some(was_reached) = runs.next() => {
                *(if was_reached? { &mut report.survived } else { &mut report.not_reached }) += 1;
                report.not_tried -= 1;
            }
            _ = progress.tick() => {
                campaign.show(&format!("{} of {} faults tried", faults.len() - report.not_tried, faults.len()));
            }
            () = &mut budget_is_spent => break,
        }
    }
    report.elapsed = began.elapsed();
    if report.survived == 0 {
        let cause = if report.not_tried > 0 { "the budget ended first" } else { "no run came to its fault" };
        return Err(Error::request("try any fault")(cause));
    }
    campaign.show(&report.to_string());
    Ok(report)
}

impl Campaign {
    /// Plays the scenario twice without a fault. What differs between those two is then expected to vary.
    async fn record(&self) -> Result<Vec<CleanStep>> {
        let start = || Run::start(&self.scenario, &self.servers, None);
        let (mut first, mut second) = tokio::try_join!(start(), start())?;
        let mut steps = Vec::new();
        for step in 0..self.scenario.steps.len() {
            let expected = self.record_step(step, &mut first, &mut second).await?;
            let activity = first.shared.activity.lock();
            steps.push(CleanStep {
                expected,
                traffic: activity.traffic.clone(),
                watched: activity.watched.clone(),
            });
        }
        Ok(steps)
    }

    async fn record_step(&self, step: usize, first: &mut Run, second: &mut Run) -> Result<Expected> {
        // Before the last step, a deletion may rightly be waiting for what a later one does.
        let is_last = step + 1 == self.scenario.steps.len();
        let judge =
            |objects: &Objects, _: &str| if is_last { Difference::stuck_in(objects) } else { Vec::new() };
        let goal =
            Goal { quiet_period: self.scenario.quiet_period, watched: &BTreeSet::new(), judge: &judge };
        let play = async |run: &mut Run, delay: Duration| {
            sleep(delay).await;
            run.play(step, &goal).await.map_err(|stop| self.failure(run, None, step, stop))
        };
        let stagger = if step == 0 { Duration::ZERO } else { STAGGER };
        let (mut one, mut other) = tokio::try_join!(play(first, Duration::ZERO), play(second, stagger))?;

        // One of them may only have paused.
        let began = Instant::now();
        loop {
            let pair =
                [(&one, &*first.shared.sandbox.namespace), (&other, &*second.shared.sandbox.namespace)];
            match Expected::learn(pair, &self.scenario.ignored_fields) {
                Ok(expected) => return Ok(expected),
                Err(_) if began.elapsed() < self.scenario.patience => {}
                Err(differences) => {
                    let problem = Problem::Unrepeatable(differences);
                    return Err(self.failure(second, None, step, Stop::Operator(problem)));
                }
            }
            let settle = async |run: &mut Run| {
                run.settle(&goal).await.map_err(|stop| self.failure(run, None, step, stop))
            };
            (one, other) = tokio::try_join!(settle(first), settle(second))?;
        }
    }

    fn plan(&self, clean: &[CleanStep]) -> Result<Vec<Fault>> {
        let traffic: Vec<_> = clean.iter().map(|step| step.traffic.clone()).collect();
        if traffic.iter().all(|step| step.writes.is_empty()) {
            return Err(Error::Unsupported(
                "the operator wrote nothing in the clean run, so there is nothing to check: \
                 it must use the client that it is given, and the steps must give it work",
            ));
        }
        let faults = Fault::all_for(&traffic);
        let Some(wanted) = &self.scenario.replay else { return Ok(faults) };
        if let Some(fault) = faults.iter().find(|fault| fault.to_string() == wanted.trim()) {
            return Ok(vec![fault.clone()]);
        }
        let known: Vec<_> = faults.iter().map(Fault::to_string).collect();
        let cause = format!("the faults of this scenario are {}", known.join(", "));
        Err(Error::request(format!("replay {wanted:?}"))(cause))
    }

    /// Returns whether the run came to the write or the event that the fault was meant for.
    async fn try_fault(&self, fault: &Fault, clean: &[CleanStep]) -> Result<bool> {
        let mut run = Run::start(&self.scenario, &self.servers, Some(fault.clone())).await?;
        for (step, CleanStep { expected, watched, .. }) in clean.iter().enumerate() {
            // Right after a fault, the objects may look right only because a retry has yet to spoil them.
            let needs_proof_of_rest = step == fault.step || step + 1 == clean.len();
            let quiet_period = if needs_proof_of_rest { self.scenario.quiet_period } else { Duration::ZERO };
            let judge = |objects: &Objects, namespace: &str| {
                expected.compare(objects, namespace, &self.scenario.ignored_fields)
            };
            let played = run.play(step, &Goal { quiet_period, watched, judge: &judge }).await;
            let objects = played.map_err(|stop| self.failure(&run, Some(fault), step, stop))?;
            if step == fault.step && fault.site == Site::Rest {
                let restarted = self.restart_at_rest(&mut run, &objects, watched).await;
                return restarted.map(|()| true).map_err(|stop| self.failure(&run, Some(fault), step, stop));
            }
        }
        let was_reached = run.shared.activity.lock().struck.is_some();
        if !was_reached {
            self.show(&format!("a run did not come to the fault {fault}"));
        }
        Ok(was_reached)
    }

    /// The objects must stay as they are in this run, even the values that differ from run to run.
    async fn restart_at_rest(
        &self,
        run: &mut Run,
        objects: &Objects,
        watched: &BTreeSet<Resource>,
    ) -> Result<(), Stop> {
        let ignored = &self.scenario.ignored_fields;
        let before = Expected::exactly(objects, &run.shared.sandbox.namespace, ignored);
        let judge = |objects: &Objects, namespace: &str| before.compare(objects, namespace, ignored);
        run.restart();
        run.settle(&Goal { quiet_period: self.scenario.quiet_period, watched, judge: &judge }).await.map(drop)
    }

    fn failure(&self, run: &Run, fault: Option<&Fault>, step: usize, stop: Stop) -> Error {
        let problem = match stop {
            Stop::Operator(problem) => problem,
            Stop::Check(error) => return error,
        };
        let step_name = |step: usize| self.scenario.steps[step].name.clone();
        let struck = run.shared.activity.lock().struck.clone();
        // A run that fails before it meets its fault is as good as clean.
        let strike = fault.zip(struck).map(|(fault, request)| Strike {
            name: fault.to_string(),
            description: fault.describe(&request),
            step: step_name(fault.step),
            replay: self.test.command_to_replay(fault),
        });
        let namespace = run.shared.sandbox.namespace.clone();
        Error::Convergence(Box::new(Failure { strike, step: step_name(step), problem, namespace }))
    }

    fn show(&self, progress: &str) {
        // The test harness would keep `eprintln!` back until the end. Progress that cannot be shown is no failure.
        let _ = writeln!(std::io::stderr(), "{}: {progress}", self.test);
    }
}
