mod disk;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube_client::{Client, Config, config::Kubeconfig};

use self::disk::{Disk, Location};
use super::connector::{Connection, Connector};
use crate::clusters::{Announcement, Cause, Member, Provider};

/// One cluster for each context of some kubeconfig files, which are reloaded when they change.
///
/// The files are trusted: they may use `exec` and refer to other files. A change takes effect once the file has
/// stayed the same for one poll. A file that does not parse, or has no contexts, or lacks all the clusters or
/// users that they name, counts as half-written and keeps its clusters. Deleting a file removes them.
#[derive(Clone, Debug)]
pub struct KubeconfigFiles {
    location: Location,
    interval: Duration,
    connector: Connector,
}

impl KubeconfigFiles {
    /// Files that are merged as those in `KUBECONFIG` are. Each cluster is named after its context.
    ///
    /// The inventory is not synced until every file has been read.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self::at(Location::Files(paths.into_iter().map(Into::into).collect()))
    }

    /// The files of a folder, each on its own. Each cluster is named `file name/context`.
    ///
    /// Subfolders are skipped, and so are names that begin with `.` or end in `~`, `.bak`, `.lock`, `.swp` or
    /// `.tmp`. A bad file is reported as the provider's failure, and does not hold up the others. Until it has been
    /// read once, its clusters are unknown: the set holds an unreachable `file name/` in their place, and looking one
    /// of them up gives [`Unreachable`](crate::clusters::LookupError::Unreachable).
    pub fn folder(path: impl Into<PathBuf>) -> Self {
        Self::at(Location::Folder(path.into()))
    }

    fn at(location: Location) -> Self {
        Self { location, interval: Duration::from_secs(2), connector: Connector::default() }
    }

    /// How often the files are looked at: every 2 s by default, and at most every 10 ms.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.interval = interval.max(Duration::from_millis(10));
        self
    }

    /// Adjusts each cluster's configuration, such as its timeouts, before its client is made.
    #[must_use]
    pub fn configure(mut self, configure: impl Fn(&mut Config) + Send + Sync + 'static) -> Self {
        self.connector.configure = Some(Arc::new(configure));
        self
    }
}

impl Provider for KubeconfigFiles {
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        let Self { location, interval, connector } = self;
        let poller = Poller {
            disk: Disk::new(location),
            connector,
            contexts: BTreeMap::new(),
            unread: BTreeMap::new(),
            health: None,
        };
        let polls = stream::unfold((Some(poller), Duration::ZERO), move |(poller, pause)| async move {
            let mut poller = poller?;
            tokio::time::sleep(pause).await;
            let (news, poller) = match tokio::task::spawn_blocking(move || (poller.poll(), poller)).await {
                Ok((news, poller)) => (news, Some(poller)),
                Err(error) => (vec![Announcement::Failing(Cause::new(error))], None),
            };
            Some((stream::iter(news), (poller, interval)))
        });
        polls.flatten()
    }
}

struct Poller {
    disk: Disk,
    connector: Connector,
    contexts: BTreeMap<String, Known>,
    /// The stand-ins for files that have never been read, with their errors.
    unread: BTreeMap<String, String>,
    /// What was last announced: whether the inventory is complete, and what is wrong with it.
    health: Option<(bool, Option<String>)>,
}

#[derive(Default)]
struct Known {
    connection: Option<Connection>,
    announced: Option<Result<Client, String>>,
}

impl Poller {
    fn poll(&mut self) -> Vec<Announcement> {
        let scan = self.disk.scan();
        let mut news = Vec::new();
        // An invalid context may be mended elsewhere, as when its certificate file appears.
        if scan.changed || self.contexts.values().any(|known| matches!(known.announced, Some(Err(_)))) {
            let mut before = std::mem::take(&mut self.contexts);
            for (name, origin, kubeconfig) in self.disk.contexts() {
                let mut known = before.remove(&name).unwrap_or_default();
                news.extend(known.update(&self.connector, &name, &origin, kubeconfig));
                self.contexts.insert(name, known);
            }
            news.extend(before.into_keys().map(Announcement::Removed));
        }
        // After the contexts, so that a mended file's clusters are never gone in between.
        let mut before = std::mem::replace(&mut self.unread, self.disk.unread());
        let changed = self.unread.iter().filter(|(name, cause)| before.remove(*name).as_ref() != Some(cause));
        news.extend(changed.map(|(name, cause)| invalid(name, cause)));
        news.extend(before.into_keys().map(Announcement::Removed));
        let health = (scan.complete, scan.failure);
        if self.health.as_ref() != Some(&health) {
            let (complete, failure) = self.health.insert(health);
            news.extend(complete.then_some(Announcement::Synced));
            news.extend(failure.as_deref().map(|failure| Announcement::Failing(Cause::new(failure))));
        }
        news
    }
}

impl Known {
    fn update(
        &mut self,
        connector: &Connector,
        name: &str,
        origin: &str,
        kubeconfig: Kubeconfig,
    ) -> Option<Announcement> {
        let outcome = serde_json::to_value(&kubeconfig)
            .map_err(Cause::new)
            .and_then(|description| connector.connect(&mut self.connection, description, || Ok(kubeconfig)))
            .map_err(|cause| format!("{origin}: {cause}"));
        match (self.announced.replace(outcome.clone()), outcome) {
            (Some(Ok(old)), Ok(new)) if old.same_connection(&new) => None,
            (Some(Err(old)), Err(new)) if old == new => None,
            (_, Ok(client)) => Some(Announcement::Cluster(Member::new(name, client))),
            (_, Err(cause)) => Some(invalid(name, &cause)),
        }
    }
}

fn invalid(name: &str, cause: &str) -> Announcement {
    Announcement::Invalid { name: name.to_owned(), labels: BTreeMap::new(), cause: Cause::new(cause) }
}
