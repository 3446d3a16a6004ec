//! A whole check: the clean runs, and then a run for each fault.

use std::{
    collections::BTreeSet,
    io::Write,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use tokio::{
    sync::OnceCell,
    time::{MissedTickBehavior, interval, sleep},
};

use super::{
    clean::{self, CleanStep},
    difference::Difference,
    expected::{Expected, Outcome},
    fault::{Fault, Site},
    objects::Objects,
    outcome::{Failure, Report, Strike, TestName},
    run::{Run, Stage, Stop},
    scenario::Scenario,
    settling::{Goal, Judge},
};
use crate::{ControlPlane, Error, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

struct Campaign {
    stage: Arc<Stage>,
    clean: Vec<CleanStep>,
    /// For each step, the result of [`leeway`](Self::leeway).
    leeways: Vec<OnceCell<Option<Vec<Difference>>>>,
    test: TestName,
}

pub(super) async fn run(clusters: &[ControlPlane], scenario: Scenario) -> Result<Report> {
    if let Some(field) = scenario.ignored_fields.iter().find(|field| !field.path.starts_with('/')) {
        return Err(Error::request(format!("ignore the field {:?}", field.path))(
            "a JSON pointer begins with /",
        ));
    }
    let (began, budget) = (Instant::now(), scenario.budget.unwrap_or(Duration::MAX));
    let stage = Stage::new(clusters, scenario).await?;
    let mut budget_is_spent = pin!(sleep(budget));

    let clean = tokio::select! {
        clean = clean::record(&stage) => clean?,
        () = &mut budget_is_spent => {
            let (what, last) = ("the clean run of a convergence check".into(), "its budget ended first".into());
            return Err(Error::Timeout { what, waited: budget, last });
        }
    };
    let leeways = clean.iter().map(|_| OnceCell::new()).collect();
    let campaign = Campaign { stage, clean, leeways, test: TestName::current() };
    let faults = campaign.plan()?;
    let varying: BTreeSet<_> =
        campaign.clean.iter().flat_map(|step| &step.expected.varying).map(ToString::to_string).collect();
    if !varying.is_empty() {
        campaign.show(&format!("these values vary from run to run: {}", Vec::from_iter(varying).join(", ")));
    }
    let mut report = Report { survived: 0, not_reached: 0, not_tried: faults.len(), elapsed: Duration::ZERO };
    let runs: Vec<_> = faults.iter().map(|fault| campaign.try_fault(fault)).collect();
    let mut runs = stream::iter(runs).buffer_unordered(campaign.scenario().concurrency);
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
    fn scenario(&self) -> &Scenario {
        &self.stage.scenario
    }

    fn plan(&self) -> Result<Vec<Fault>> {
        let traffic: Vec<_> = self.clean.iter().map(|step| step.traffic.clone()).collect();
        if traffic.iter().all(|step| step.writes.is_empty()) {
            return Err(Error::Unsupported(
                "the operator wrote nothing in the clean run, so there is nothing to check: \
                 it must use the client that it is given, and the steps must give it work",
            ));
        }
        let faults = Fault::all_for(&traffic);
        let Some(wanted) = &self.scenario().replay else { return Ok(faults) };
        let named = |name: &str| {
            faults.iter().find(|fault| fault.to_string() == name.trim()).cloned().ok_or_else(|| {
                let known: Vec<_> = faults.iter().map(Fault::to_string).collect();
                let cause = format!("the faults of this scenario are {}", known.join(", "));
                Error::request(format!("replay {name:?}"))(cause)
            })
        };
        wanted.split(',').map(named).collect()
    }

    /// Returns whether the run came to the write or the event that the fault was meant for.
    async fn try_fault(&self, fault: &Fault) -> Result<bool> {
        let was_reached = match fault.site {
            Site::Rest => self.restart_at_rest(fault).await.map(|()| true)?,
            _ if fault.is_overlap() => self.overlap(fault).await?,
            _ => self.play_through(fault).await?,
        };
        if !was_reached {
            self.show(&format!("a run did not come to the fault {fault}"));
        }
        Ok(was_reached)
    }

    async fn play_through(&self, fault: &Fault) -> Result<bool> {
        let looks_back = self.clean[fault.step].expected.looks_back();
        let mut run = Run::start(&self.stage, Some(fault.clone())).await?;
        let mut before = None;
        for step in 0..self.clean.len() {
            let is_looked_back_at = looks_back && step + 1 == fault.step;
            // Right after a fault, the objects may look right only because a retry has yet to spoil them.
            let needs_rest = step == fault.step || step + 1 == self.clean.len() || is_looked_back_at;
            let objects = self.play(&mut run, fault, step, needs_rest, before.as_ref()).await?;
            before = is_looked_back_at.then_some(objects);
        }
        Ok(run.shared.activity.lock().struck.is_some())
    }

    /// Does a step, and waits for the objects of the clean runs, and if `needs_rest` for them to stay so.
    async fn play(
        &self,
        run: &mut Run,
        fault: &Fault,
        step: usize,
        needs_rest: bool,
        before: Option<&Objects>,
    ) -> Result<Objects> {
        let judge =
            |objects: &Objects, namespace: &str| self.compare(step, Outcome { objects, before, namespace });
        let mut goal = self.goal(step, &judge);
        if !needs_rest {
            goal.quiet_period = Duration::ZERO;
        }
        run.play(step, &goal).await.map_err(|stop| self.failure(run, fault, step, stop))
    }

    /// A run that has done the steps before that of `fault`, and is to meet `planted`.
    async fn run_up_to(&self, fault: &Fault, planted: Option<&Fault>) -> Result<Run> {
        let mut run = Run::start(&self.stage, planted.cloned()).await?;
        for step in 0..fault.step {
            self.play(&mut run, fault, step, false, None).await?;
        }
        Ok(run)
    }

    /// The objects must stay as they are in this run, even the values that differ from run to run.
    async fn restart_at_rest(&self, fault: &Fault) -> Result<()> {
        let ignored = &self.scenario().ignored_fields;
        let mut run = self.run_up_to(fault, Some(fault)).await?;
        let objects = self.play(&mut run, fault, fault.step, true, None).await?;
        let at_rest = Expected::exactly(Outcome::new(&objects, &run.shared.sandbox.namespace), ignored);
        let judge =
            |objects: &Objects, namespace: &str| at_rest.compare(Outcome::new(objects, namespace), ignored);
        run.restart();
        let settled = run.settle(&self.goal(fault.step, &judge)).await;
        settled.map(drop).map_err(|stop| self.failure(&run, fault, fault.step, stop))
    }

    /// The run ends with the second of the two steps, since later ones would inherit its leeway.
    async fn overlap(&self, fault: &Fault) -> Result<bool> {
        let (step, next) = (fault.step, fault.step + 1);
        let leeway = self.leeways[step].get_or_try_init(|| self.leeway(fault)).await?;
        let Some(leeway) = leeway else { return Ok(false) };
        let alone = |objects: &Objects, namespace: &str| self.compare(step, Outcome::new(objects, namespace));
        let together = |objects: &Objects, namespace: &str| {
            let differences = self.compare(next, Outcome::new(objects, namespace));
            differences.into_iter().filter_map(|difference| difference.beyond(leeway)).collect()
        };
        let mut run = self.run_up_to(fault, Some(fault)).await?;
        let overlapped = run.overlap(step, &self.goal(step, &alone), &self.goal(step, &together)).await;
        overlapped.map_err(|stop| self.failure(&run, fault, next, stop))
    }

    /// How the outcome differs if the operator never sees the step of `fault` without the next one.
    ///
    /// An operator need not act on a wish that is gone when it looks, so whatever lies between that outcome and the clean
    /// one is right after an overlap. `None` if the two steps cannot be done without the operator.
    async fn leeway(&self, fault: &Fault) -> Result<Option<Vec<Difference>>> {
        let next = fault.step + 1;
        let mut run = self.run_up_to(fault, None).await?;
        let goal = Goal { watched: &self.clean[0].watched, ..self.goal(next, &|_, _| Vec::new()) };
        let objects = run.play_two_unseen(fault.step, &goal).await;
        let objects = objects.map_err(|stop| self.failure(&run, fault, next, stop))?;
        Ok(objects.map(|objects| self.compare(next, Outcome::new(&objects, &run.shared.sandbox.namespace))))
    }

    fn compare(&self, step: usize, outcome: Outcome<'_>) -> Vec<Difference> {
        self.clean[step].expected.compare(outcome, &self.scenario().ignored_fields)
    }

    fn goal<'a>(&'a self, step: usize, judge: &'a Judge<'a>) -> Goal<'a> {
        Goal { quiet_period: self.scenario().quiet_period, watched: &self.clean[step].watched, judge }
    }

    fn failure(&self, run: &Run, fault: &Fault, step: usize, stop: Stop) -> Error {
        let problem = match stop {
            Stop::Operator(problem) => problem,
            Stop::Check(error) => return error,
        };
        let step_name = |step: usize| self.scenario().steps[step].name.clone();
        let struck = run.shared.activity.lock().struck.clone();
        // A run that fails before it meets its fault is as good as clean.
        let strike = struck.map(|request| Strike {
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
