mod disk;
mod error;
mod file;
mod poller;

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube_client::Config;

use self::{disk::Location, poller::Poller};
use super::connector::Connector;
use crate::clusters::{Announcement, Cause, Provider};

/// One cluster for each context of some kubeconfig files, which are reloaded when they change.
///
/// The files are trusted: they may use `exec` and refer to other files. A change takes effect once the file has
/// stayed the same for one poll. A file that does not parse, or has no contexts, or lacks all the clusters or
/// users that they name, counts as half-written and keeps its clusters. Deleting a file removes them.
///
/// Files are polled every 2 s. Replace one by renaming a new file over it: if you write in place and stop between two
/// contexts, the missing ones may look like removed clusters.
///
/// Keep only kubeconfigs in a folder. Until a file there has been read, the set holds an unreachable placeholder,
/// `PROVIDER/FILE/`, so that nothing treats the file's clusters as gone.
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
        let poller = Poller::new(location, connector);
        let polls = stream::unfold((Some(poller), Duration::ZERO), move |(poller, pause)| async move {
            let mut poller = poller?;
            tokio::time::sleep(pause).await;
            let poll = tokio::task::spawn_blocking(move || (poller.poll(), poller));
            let (announcements, poller) = match poll.await {
                Ok((announcements, poller)) => (announcements, Some(poller)),
                // A panic, as in `configure`, has destroyed the poller. The stream ends after reporting it.
                Err(error) => (vec![Announcement::Failing(Cause::new(error))], None),
            };
            Some((stream::iter(announcements), (poller, interval)))
        });
        polls.flatten()
    }
}
