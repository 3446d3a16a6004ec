//! Compares each scan of the files with what has been announced, and announces the difference.
//!
//! Errors are made anew at each poll, so two of them count as the same if their messages are.

use std::{collections::BTreeMap, mem};

use kube_client::Client;

use super::{
    disk::{Disk, FileContext, Location, Scan},
    error::FilesError,
};
use crate::clusters::{
    Announcement, Cause, Member,
    providers::connector::{Connection, Connector},
};

pub(super) struct Poller {
    disk: Disk,
    connector: Connector,
    clusters: BTreeMap<String, AnnouncedCluster>,
    /// The placeholders for files that have never been read, with their errors.
    placeholders: BTreeMap<String, Cause>,
    health: Option<AnnouncedHealth>,
}

#[derive(PartialEq)]
struct AnnouncedHealth {
    complete: bool,
    failure_message: Option<String>,
}

impl Poller {
    pub(super) fn new(location: Location, connector: Connector) -> Self {
        Self {
            disk: Disk::new(location),
            connector,
            clusters: BTreeMap::new(),
            placeholders: BTreeMap::new(),
            health: None,
        }
    }

    /// Reads the files, so it blocks.
    pub(super) fn poll(&mut self) -> Vec<Announcement> {
        let scan = self.disk.scan();
        let mut announcements = Vec::new();
        // An invalid context may be mended with no edit, as when its certificate file appears.
        if scan.changed || self.clusters.values().any(AnnouncedCluster::is_invalid) {
            self.announce_clusters(&mut announcements);
        }
        // A mended file's placeholder goes only after its clusters have come, so that no lookup finds them gone.
        self.announce_placeholders(&mut announcements);
        self.announce_health(scan, &mut announcements);
        announcements
    }

    fn announce_clusters(&mut self, announcements: &mut Vec<Announcement>) {
        let mut previous = mem::take(&mut self.clusters);
        for (name, context) in self.disk.contexts() {
            let mut cluster = previous.remove(&name).unwrap_or_default();
            announcements.extend(cluster.update(&self.connector, &name, context));
            self.clusters.insert(name, cluster);
        }
        announcements.extend(previous.into_keys().map(Announcement::Removed));
    }

    fn announce_placeholders(&mut self, announcements: &mut Vec<Announcement>) {
        let mut previous = mem::replace(&mut self.placeholders, self.disk.unread());
        for (name, cause) in &self.placeholders {
            let announced = previous.remove(name);
            if !announced.is_some_and(|announced| same_message(&announced, cause)) {
                announcements.push(invalid(name, cause.clone()));
            }
        }
        announcements.extend(previous.into_keys().map(Announcement::Removed));
    }

    fn announce_health(&mut self, scan: Scan, announcements: &mut Vec<Announcement>) {
        let failure_message = scan.failure.as_ref().map(Cause::to_string);
        let health = Some(AnnouncedHealth { complete: scan.complete, failure_message });
        if self.health == health {
            return;
        }
        self.health = health;
        // `Synced` clears the provider's failure, so it comes first.
        if scan.complete {
            announcements.push(Announcement::Synced);
        }
        announcements.extend(scan.failure.map(Announcement::Failing));
    }
}

#[derive(Default)]
struct AnnouncedCluster {
    connection: Option<Connection>,
    outcome: Option<Result<Client, Cause>>,
}

impl AnnouncedCluster {
    fn is_invalid(&self) -> bool {
        matches!(self.outcome, Some(Err(_)))
    }

    /// Returns an announcement if the client or the error differs from the last one.
    fn update(&mut self, connector: &Connector, name: &str, context: FileContext) -> Option<Announcement> {
        let outcome = self.connect(connector, context);
        let previous = self.outcome.replace(outcome.clone());
        match (previous, outcome) {
            (Some(Ok(old)), Ok(new)) if old.same_connection(&new) => None,
            (Some(Err(old)), Err(new)) if same_message(&old, &new) => None,
            (_, Ok(client)) => Some(Announcement::Cluster(Member::new(name, client))),
            (_, Err(cause)) => Some(invalid(name, cause)),
        }
    }

    fn connect(&mut self, connector: &Connector, context: FileContext) -> Result<Client, Cause> {
        let FileContext { name, path, kubeconfig } = context;
        serde_json::to_value(&kubeconfig)
            .map_err(Cause::new)
            .and_then(|description| connector.connect(&mut self.connection, description, || Ok(kubeconfig)))
            .map_err(|cause| Cause::new(FilesError::InvalidContext { context: name, path, cause }))
    }
}

fn same_message(one: &Cause, other: &Cause) -> bool {
    one.to_string() == other.to_string()
}

fn invalid(name: &str, cause: Cause) -> Announcement {
    Announcement::Invalid { name: name.to_owned(), labels: BTreeMap::new(), cause }
}
