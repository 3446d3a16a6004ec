//! The two pages. `Display` gives each as text, and `Serialize` as JSON, whose fields `Manager::explain` lists.

use std::{cmp::Reverse, collections::BTreeSet, fmt, sync::Arc, time::Duration};

use kube_runtime::observe::{QueueState, Wait};
use serde::Serialize;

use super::{
    NO_NAMESPACE, ROOT,
    history::{Counts, EntryKind, ObjectId, Record},
};

/// The length of each list in the overview.
pub(super) const LISTED_OBJECTS: usize = 20;
const NO_ANSWER: &str = "the controller does not answer: it has stopped, or its task is blocked";

#[derive(Serialize)]
pub(super) struct ObjectPage {
    controller: String,
    namespace: Option<String>,
    name: String,
    clusters: Vec<InCluster>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InCluster {
    cluster: String,
    waits_for: &'static str,
    state: String,
    next_run_in_seconds: Option<f64>,
    passes: u64,
    failures_in_a_row: u64,
    history: Vec<Line>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    seconds_ago: f64,
    #[serde(rename = "type")]
    kind: EntryKind,
    text: Box<str>,
    count: u64,
}

impl ObjectPage {
    /// `states` is `None` if the controller did not answer. The result is `None` if nothing is known of the object.
    pub(super) fn new(
        controller: &str,
        (namespace, name): (Option<&str>, &str),
        states: Option<Vec<QueueState>>,
        records: Vec<(String, Record)>,
    ) -> Option<Self> {
        let cached_in = states.iter().flatten().map(|queued| &*queued.cluster);
        let mut clusters: BTreeSet<&str> =
            cached_in.chain(records.iter().map(|(cluster, _)| &**cluster)).collect();
        if clusters.is_empty() && states.is_none() {
            clusters.insert("unknown");
        }
        let in_cluster = |cluster: &str| {
            let queued = states.as_ref().map(|all| all.iter().find(|queued| queued.cluster == cluster));
            let (waits_for, state, next_run) = match queued {
                None => ("unknown", NO_ANSWER.to_owned(), None),
                Some(None) => ("object", "the controller's cache does not hold it".to_owned(), None),
                Some(Some(queued)) => describe(queued),
            };
            let here = || records.iter().filter(|(name, _)| name == cluster).map(|(_, record)| record);
            let counts = here().next().map(|record| record.counts).unwrap_or_default();
            let mut entries: Vec<_> = here().flat_map(|record| record.entries.iter().cloned()).collect();
            entries.sort_by_key(|entry| entry.at);
            let lines = entries.into_iter().map(|entry| Line {
                seconds_ago: entry.at.elapsed().as_secs_f64(),
                kind: entry.kind,
                text: entry.text,
                count: entry.count,
            });
            InCluster {
                cluster: cluster.to_owned(),
                waits_for,
                state,
                next_run_in_seconds: next_run.map(|delay| delay.as_secs_f64()),
                passes: counts.passes,
                failures_in_a_row: counts.failures,
                history: lines.collect(),
            }
        };
        (!clusters.is_empty()).then(|| Self {
            controller: controller.to_owned(),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
            clusters: clusters.into_iter().map(in_cluster).collect(),
        })
    }
}

/// A stable word for what an object waits for, the same as a sentence, and the time to its next run if that is known.
fn describe(queued: &QueueState) -> (&'static str, String, Option<Duration>) {
    let in_bucket;
    let (word, sentence, next_run) = match queued.wait {
        Wait::Trigger => ("trigger", "at rest: it waits for a trigger", None),
        Wait::Run => ("run", "it is being reconciled", None),
        Wait::Shutdown => ("shutdown", "the controller is shutting down", None),
        Wait::Lease => ("lease", "it waits for the lease: this replica is on standby", None),
        Wait::Bucket { number, ref holder } => {
            in_bucket = match holder {
                Some(holder) => {
                    format!("it is in bucket {number}, which does not run here: {holder:?} holds it")
                }
                None => format!("it is in bucket {number}, which no replica holds: /readyz may say why"),
            };
            ("bucket", &*in_bucket, None)
        }
        Wait::Sync => ("sync", "it waits for the caches to sync: /readyz says which", None),
        Wait::Takeover => ("takeover", "it waits for the caches to catch up with the former owner", None),
        Wait::OwnWrites => ("writes", "it waits for the caches to show its last pass's writes", None),
        Wait::Slot => ("slot", "it waits for a slot: the controller is at its concurrency limit", None),
        Wait::RateLimit => ("rate-limit", "it waits for its turn: the controller is at its rate limit", None),
        Wait::Paused => ("paused", "it is paused by its annotation kube-runtime/paused", None),
        Wait::NotBefore(left) => {
            ("not-before", "its last pass has put off the next one, whatever triggers it", Some(left))
        }
        Wait::Debounce(left) => ("debounce", "it waits for its triggers to pause", Some(left)),
        Wait::Requeue(left) => ("requeue", "it waits for a trigger, or for its requeue", Some(left)),
        Wait::Retry(left) => {
            ("retry", "it waits for a trigger, or for its retry after a failure", Some(left))
        }
        _ => ("unknown", "it waits", None),
    };
    let pending = queued.triggered_for.map(|age| format!("; a trigger has been waiting for {age:.1?}"));
    (word, format!("{sentence}{}", pending.unwrap_or_default()), next_run)
}

impl fmt::Display for ObjectPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = path_of(&self.controller, self.namespace.as_deref(), &self.name);
        for (index, object) in self.clusters.iter().enumerate() {
            let gap = if index > 0 { "\n" } else { "" };
            writeln!(f, "{gap}{} in cluster {}", printable(&path), printable(&object.cluster))?;
            writeln!(f, "  state:    {}", object.state)?;
            match object.next_run_in_seconds {
                Some(seconds) => writeln!(f, "  next run: in {seconds:.1} s")?,
                None => writeln!(f, "  next run: no time is set")?,
            }
            writeln!(
                f,
                "  passes:   {}, of which the last {} failed\n",
                object.passes, object.failures_in_a_row
            )?;
            if object.failures_in_a_row > 0 {
                writeln!(f, "  The errors are in the log, and in the object's Events.\n")?;
            }
            if object.history.is_empty() {
                writeln!(f, "  Its history has given way to that of other objects.")?;
            }
            for Line { seconds_ago, kind, text, count } in &object.history {
                let repeats = if *count > 1 { format!(" ({count} times)") } else { String::new() };
                let kind = format!("{kind:?}").to_lowercase();
                writeln!(f, "{seconds_ago:>9.3} s ago  {kind:<7}  {}{repeats}", printable(text))?;
            }
        }
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    controllers: Vec<String>,
    /// The controllers whose queues are missing from `waiting`.
    not_answering: Vec<String>,
    failing: Vec<Row>,
    waiting: Vec<Row>,
    running_most: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    controller: String,
    cluster: String,
    namespace: Option<String>,
    name: String,
    /// Why it is on its list.
    detail: String,
}

impl Overview {
    /// `queues` has each controller's objects that have waited longest, or `None` if it did not answer.
    pub(super) fn new(
        queues: Vec<(String, Option<Vec<QueueState>>)>,
        counts: Vec<(Arc<ObjectId>, Counts)>,
    ) -> Self {
        let most = |count_of: fn(&Counts) -> u64, what: &str| -> Vec<Row> {
            let mut counted: Vec<_> = counts
                .iter()
                .map(|(id, counts)| (count_of(counts), id))
                .filter(|(count, _)| *count > 0)
                .collect();
            counted.sort_by_key(|(count, _)| Reverse(*count));
            let row = |(count, id): (u64, &Arc<ObjectId>)| {
                let ObjectId { controller, namespace, name, cluster } = ObjectId::clone(id);
                Row { controller, cluster, namespace, name, detail: format!("{what}: {count}") }
            };
            counted.into_iter().take(LISTED_OBJECTS).map(row).collect()
        };

        let mut queued: Vec<_> = queues
            .iter()
            .flat_map(|(controller, all)| all.iter().flatten().map(move |it| (controller, it)))
            .collect();
        queued.sort_by_key(|(_, queued)| Reverse(queued.triggered_for));
        let queued = queued.into_iter().take(LISTED_OBJECTS).map(|(controller, queued)| {
            let QueueState { cluster, namespace, name, .. } = queued.clone();
            Row { controller: controller.clone(), cluster, namespace, name, detail: describe(queued).1 }
        });
        Self {
            failing: most(|counts| counts.failures, "failed passes in a row"),
            waiting: queued.chain(most(|counts| counts.requeues, "requeues in a row")).collect(),
            running_most: most(|counts| counts.passes, "passes"),
            not_answering: queues
                .iter()
                .filter(|(_, all)| all.is_none())
                .map(|(name, _)| name.clone())
                .collect(),
            controllers: queues.into_iter().map(|(name, _)| name).collect(),
        }
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Each object is explained at {ROOT}/CONTROLLER/NAMESPACE/NAME.")?;
        writeln!(f, "The controllers are {}.", printable(&self.controllers.join(", ")))?;
        for controller in &self.not_answering {
            writeln!(f, "{}: {NO_ANSWER}", printable(controller))?;
        }
        for (heading, rows) in
            [("Failing", &self.failing), ("Waiting", &self.waiting), ("Running most", &self.running_most)]
        {
            writeln!(f, "\n{heading}{}", if rows.is_empty() { ": none" } else { "" })?;
            for Row { controller, cluster, namespace, name, detail } in rows {
                let path = path_of(controller, namespace.as_deref(), name);
                writeln!(f, "  {} in cluster {}: {detail}", printable(&path), printable(cluster))?;
            }
        }
        Ok(())
    }
}

fn path_of(controller: &str, namespace: Option<&str>, name: &str) -> String {
    format!("{controller}/{}/{name}", namespace.unwrap_or(NO_NAMESPACE))
}

/// Escapes control characters, so that a text can neither forge a line nor steer a terminal.
pub(super) fn printable(text: &str) -> String {
    let escape = |character: char| {
        if character.is_control() { character.escape_default().to_string() } else { character.to_string() }
    };
    text.chars().map(escape).collect()
}
