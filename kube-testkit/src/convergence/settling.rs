//! The wait for the operator after a step.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    future::pending,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    activity::SharedActivity,
    collector::collect_garbage,
    difference::Difference,
    expected::is_unchanged,
    objects::Objects,
    outcome::Problem,
    request::Resource,
    run::{Shared, Stop},
};

/// The silence after which the objects are worth a look.
const LULL: Duration = Duration::from_millis(200);
/// The silence after which held events are let go.
const HOLD: Duration = Duration::from_millis(500);
/// A lull is not awaited for longer than this, since an operator may never be silent.
const LONGEST_LULL_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);
const SLOW_POLL: Duration = Duration::from_secs(1);
/// An operator that repeats one write this often within a step, and for as long as the check's patience, is in a loop.
const LOOPING_WRITES: usize = 30;

/// When a step is over.
pub(super) struct Goal<'a> {
    /// How long no object may have changed.
    pub(super) quiet_period: Duration,
    /// What the operator must have begun to watch. Else the next step would meet its lists, and never its watches.
    pub(super) watched: &'a BTreeSet<Resource>,
    pub(super) judge: &'a Judge<'a>,
}

/// Says what is still wrong with the objects of a run in this namespace.
pub(super) type Judge<'a> = dyn Fn(&Objects, &str) -> Vec<Difference> + Sync + 'a;

/// A run that reaches its goal ends at once, and only one that does not uses up the patience.
pub(super) async fn settle(run: &Shared, goal: &Goal<'_>) -> Result<Objects, Stop> {
    let (scenario, activity, mut began) = (&run.scenario, &run.activity, Instant::now());
    // The objects as they were last seen, and the idle clock when they were first seen so.
    let mut seen: Option<(Objects, Duration)> = None;
    // How long the check's own looks have taken since then. A machine on which those are slow holds the operator up too.
    let mut looking = Duration::ZERO;
    loop {
        lull(activity, LULL, LONGEST_LULL_WAIT).await;
        let writes = activity.lock().writes;
        let look_began = Instant::now();
        let objects = run.objects().await?;
        let had_garbage = collect_garbage(&run.sandbox, &objects).await?;
        let look = look_began.elapsed();
        began += look;
        looking += look;
        let since = match &seen {
            Some((former, since)) if is_unchanged(former, &objects, &scenario.ignored_fields) => *since,
            _ => {
                looking = Duration::ZERO;
                activity.lock().idle_clock()
            }
        };
        let differences = (goal.judge)(&objects, &run.sandbox.namespace);
        let (idle, has_started, is_watching, most_repeated) = {
            let mut activity = activity.lock();
            // An operator may well run in circles on a stale view. It only has to stop once the events arrive.
            if activity.is_holding_events() {
                activity.forget_repeats();
                began = Instant::now();
            }
            let is_watching = activity.watched.is_superset(goal.watched);
            (activity.idle_since(since), activity.has_made_a_request, is_watching, activity.most_repeated())
        };

        let is_starting = !has_started && scenario.starts_slowly && began.elapsed() < scenario.step_limit();
        let is_out_of_patience =
            !is_starting && idle.saturating_sub(looking) >= scenario.patience.max(goal.quiet_period);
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
        // A state that is wrong, and that the operator does not work on, is worth a look only now and then.
        let looked = Instant::now();
        while !differences.is_empty()
            && !had_garbage
            && activity.lock().writes == writes
            && looked.elapsed() < SLOW_POLL
        {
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
pub(super) async fn release_events(run: &Shared) -> Infallible {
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
