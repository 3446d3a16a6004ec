//! The series that are read at scrape time, so that they exist only as long as what they describe.

use std::{collections::BTreeMap, sync::Arc};

use kube_client::Client;
use kube_runtime::{
    Clusters, Sharding, WatchHealth, controller::Monitor, leader::LeaderStatus, settings, sharding,
};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

#[derive(Clone, Default)]
pub(super) struct Tracked {
    pub(super) controllers: Vec<(String, Monitor)>,
    pub(super) leaders: Vec<LeaderStatus>,
    pub(super) shardings: Vec<Sharding>,
    pub(super) clusters: Vec<Clusters>,
    pub(super) settings: BTreeMap<String, Arc<dyn Fn() -> settings::SettingsStatus + Send + Sync>>,
}

impl Tracked {
    pub(super) fn read(&self, prefix: &str) -> impl Iterator<Item = MetricFamily> + use<> {
        // The names that controller-runtime's dashboards expect have no prefix.
        let (mut common, mut own) = (Samples::default(), Samples::default());
        let mut sets = self.clusters.clone();
        for (name, monitor) in &self.controllers {
            read_queue(&mut common, name, monitor);
            read_waits(&mut own, name, monitor);
            read_watches(&mut own, name, monitor.watches());
            sets.extend(monitor.clusters());
        }
        read_clusters(&mut own, &sets);
        for leader in &self.leaders {
            read_leadership(&mut common, leader.lease_name(), leader.is_leader());
        }
        for status in self.shardings.iter().map(Sharding::status) {
            read_leadership(&mut common, &status.lease_name, status.is_leader);
            read_sharding(&mut own, &status);
        }
        for (name, status) in &self.settings {
            let (labels, status) = ([("settings", &**name)], status());
            own.add(
                "settings_rejections_total",
                "Edits that were rejected.",
                &labels,
                status.rejections as f64,
            );
            own.all("settings_valid", "0 while an invalid edit is being ignored.", &labels, !status.rejected);
        }
        let prefix = if prefix.is_empty() { String::new() } else { format!("{prefix}_") };
        common.into_families(String::new()).chain(own.into_families(prefix))
    }
}

fn read_leadership(samples: &mut Samples, lease: &str, leads: bool) {
    let help = "1 if this replica leads.";
    samples.merge("leader_election_master_status", help, &[("name", lease)], leads.into(), f64::max);
}

fn read_sharding(samples: &mut Samples, status: &sharding::ShardingStatus) {
    let is_blocked = status.blocked_by.is_some();
    for (name, help, value) in [
        ("shard_buckets", "The number of buckets.", status.buckets.into()),
        ("shard_buckets_owned", "Buckets that this replica may reconcile.", status.owned.into()),
        (
            "shard_acquisitions_total",
            "Buckets that this replica has begun to own.",
            status.acquisitions as f64,
        ),
        ("shard_members", "Replicas that have a Lease.", status.members as f64),
        ("shard_blocked", "1 while elected replicas or another layout hold the lease.", is_blocked.into()),
    ] {
        samples.add(name, help, &[("name", &status.lease_name)], value);
    }
}

fn read_queue(samples: &mut Samples, controller: &str, monitor: &Monitor) {
    let (labels, queue) = ([("controller", controller), ("name", controller)], monitor.queue());
    let depth = (queue.live + queue.background) as f64;
    samples.add("workqueue_depth", "Objects that wait for a run.", &labels, depth);
    samples.add("workqueue_adds_total", "Runs that were asked for.", &labels, queue.added as f64);
    samples.add("workqueue_retries_total", "Retries that were planned.", &labels, queue.retries as f64);
    let (all, oldest) = (queue.unfinished_work.as_secs_f64(), queue.longest_running.as_secs_f64());
    samples.add("workqueue_unfinished_work_seconds", "The summed ages of the runs under way.", &labels, all);
    let longest = "workqueue_longest_running_processor_seconds";
    samples.merge(longest, "The age of the oldest run under way.", &labels, oldest, f64::max);
}

fn read_waits(samples: &mut Samples, controller: &str, monitor: &Monitor) {
    let queue = monitor.queue();
    for (name, help, value) in [
        (
            "awaiting_writes",
            "Runs that wait for caches to show earlier writes.",
            queue.awaiting_writes as u64,
        ),
        ("paused_objects", "Objects whose passes are paused by an annotation.", queue.paused as u64),
        ("write_waits_total", "Runs that had to wait for earlier writes.", queue.write_waits),
        ("write_wait_lists_total", "Lists that waits for writes asked for.", queue.write_wait_lists),
        ("write_waits_given_up_total", "Caches that did not catch up in time.", queue.write_waits_given_up),
    ] {
        samples.add(name, help, &[("controller", controller)], value as f64);
    }
}

/// A selector may hold an object's name, so it is no label: the watches of one kind in one cluster are summed.
fn read_watches(samples: &mut Samples, controller: &str, watches: Vec<WatchHealth>) {
    for watch in &watches {
        let labels = [("cluster", &*watch.cluster), ("controller", controller), ("kind", &*watch.kind)];
        let healthy = watch.synced && watch.error.is_none();
        samples.all("watch_healthy", "1 if the watches have synced and are not failing.", &labels, healthy);
        samples.add("cache_objects", "Objects in the cache.", &labels, watch.objects as f64);
        samples.add("watch_lists_total", "Lists that were completed.", &labels, watch.lists as f64);
        samples.add("watch_errors_total", "Lists and watches that failed.", &labels, watch.errors as f64);
        let undecodable = watch.undecodable as f64;
        let stuck = watch.undecodable_objects as f64;
        samples.add(
            "cache_undecodable_objects",
            "Objects whose present state does not decode.",
            &labels,
            stuck,
        );
        samples.add(
            "watch_undecodable_total",
            "Versions of objects that did not decode.",
            &labels,
            undecodable,
        );
    }
}

fn read_clusters(samples: &mut Samples, sets: &[Clusters]) {
    let mut clients = BTreeMap::<String, Vec<Client>>::new();
    for status in sets.iter().map(Clusters::status) {
        for provider in &status.providers {
            let (labels, healthy) =
                ([("provider", &*provider.name)], provider.synced && provider.failure.is_none());
            samples.all(
                "provider_healthy",
                "1 if the inventory has synced and can be read.",
                &labels,
                healthy,
            );
        }
        for member in &status.clusters {
            let (name, client) = (member.cluster.name(), member.cluster.client());
            let reachable = member.unreachable.is_none();
            samples.all("cluster_reachable", "0 if the last probe failed.", &[("cluster", name)], reachable);
            let current = member.rotation_error.is_none();
            samples.all(
                "cluster_connection_current",
                "0 while a new kubeconfig cannot be used.",
                &[("cluster", name)],
                current,
            );
            let known = clients.entry(name.to_owned()).or_default();
            if !known.iter().any(|known| known.same_connection(&client)) {
                read_requests(samples, name, &client);
                known.push(client);
            }
        }
    }
}

fn read_requests(samples: &mut Samples, cluster: &str, client: &Client) {
    let stats = client.stats();
    for entry in &stats.requests {
        let code = entry.status.as_ref().map_or("error", |status| status.as_str());
        let labels = [("cluster", cluster), ("code", code), ("method", entry.method.as_str())];
        samples.add("client_requests_total", "Requests to the API server.", &labels, entry.count as f64);
    }
    let bytes = stats.bytes_received as f64;
    samples.add("client_received_bytes_total", "Bytes of response bodies.", &[("cluster", cluster)], bytes);
}

type Labels = Vec<(&'static str, String)>;

/// Samples by name and help, then by labels. Equal label sets are merged, as Prometheus refuses repeats.
#[derive(Default)]
struct Samples(BTreeMap<(&'static str, &'static str), BTreeMap<Labels, f64>>);

impl Samples {
    fn add(&mut self, name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: f64) {
        self.merge(name, help, labels, value, |a, b| a + b);
    }

    fn all(&mut self, name: &'static str, help: &'static str, labels: &[(&'static str, &str)], holds: bool) {
        self.merge(name, help, labels, holds.into(), f64::min);
    }

    fn merge(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: f64,
        merge: fn(f64, f64) -> f64,
    ) {
        let labels = labels.iter().map(|&(key, value)| (key, value.to_owned())).collect();
        let family = self.0.entry((name, help)).or_default();
        family.entry(labels).and_modify(|old| *old = merge(*old, value)).or_insert(value);
    }

    /// A name that ends in `_total` is a counter's.
    fn into_families(self, prefix: String) -> impl Iterator<Item = MetricFamily> {
        self.0.into_iter().map(move |((name, help), samples)| {
            let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
            let mut family = MetricFamily::default();
            family.set_name(format!("{prefix}{name}"));
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family
                .set_metric(samples.into_iter().map(|(labels, value)| sample(kind, labels, value)).collect());
            family
        })
    }
}

fn sample(kind: MetricType, labels: Labels, value: f64) -> Metric {
    let pair = |(name, value): (&str, String)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value);
        pair
    };
    let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}
