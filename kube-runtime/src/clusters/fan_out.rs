use std::{collections::BTreeMap, fmt, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream};

use super::{Cause, Cluster, ClusterStatus, Clusters, NotSynced, inventory::Inventory};

impl Clusters {
    /// Runs `work` on every cluster of the set. Awaiting it gives each cluster's result by name.
    ///
    /// A cluster that is known to be unreachable is reported without being tried, and one that hangs holds
    /// one slot until the timeout. If the set is not synced nothing runs, since the results would look
    /// complete when they are not.
    ///
    /// ```no_run
    /// # async fn example(fleet: kube_runtime::clusters::Clusters) -> Result<(), Box<dyn std::error::Error>> {
    /// let versions = fleet
    ///     .fan_out(|cluster| async move { cluster.client().apiserver_version().await })
    ///     .concurrency(8)
    ///     .await?;
    /// for (cluster, result) in versions {
    ///     match result {
    ///         Ok(version) => println!("{cluster}: {}", version.git_version),
    ///         Err(error) => println!("{cluster}: {error}"),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn fan_out<'a, F, Fut, T, E>(&self, work: F) -> FanOut<'a, T, E>
    where
        F: Fn(Cluster) -> Fut + Send + Sync + 'a,
        Fut: Future<Output = Result<T, E>> + Send + 'a,
    {
        FanOut {
            clusters: self.clone(),
            work: Box::new(move |cluster| Box::pin(work(cluster))),
            concurrency: 16,
            timeout: Duration::from_secs(10),
        }
    }
}

type Work<'a, T, E> = dyn Fn(Cluster) -> BoxFuture<'a, Result<T, E>> + Send + Sync + 'a;

/// Work for every cluster of a set, from [`Clusters::fan_out`]. Dropping its future cancels the work.
#[must_use = "a fan-out does nothing until it is awaited"]
pub struct FanOut<'a, T, E> {
    clusters: Clusters,
    work: Box<Work<'a, T, E>>,
    concurrency: usize,
    timeout: Duration,
}

/// Why one cluster of a fan-out has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FanOutError<E> {
    /// The work returned an error.
    #[error(transparent)]
    Failed(E),
    /// The cluster was known to be unreachable, so the work did not start.
    #[error("the cluster is unreachable: {0}")]
    Unreachable(Cause),
    /// The work was cancelled after this long.
    #[error("the cluster did not finish within {0:?}")]
    TimedOut(Duration),
    /// The work was cancelled because the cluster was removed or rotated. Look it up again to tell which.
    #[error("the cluster was disengaged")]
    Disengaged,
}

impl<T, E> FanOut<'_, T, E> {
    /// How many clusters are worked on at once: 16 by default, and 0 for no limit.
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.concurrency = if limit == 0 { usize::MAX } else { limit };
        self
    }

    /// How long each cluster gets from when its turn comes: 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    async fn visit(&self, status: ClusterStatus) -> (String, Result<T, FanOutError<E>>) {
        let ClusterStatus { cluster, unreachable, .. } = status;
        let work = async { tokio::time::timeout(self.timeout, (self.work)(cluster.clone())).await };
        let result = match unreachable {
            Some(cause) => Err(FanOutError::Unreachable(cause)),
            None => tokio::select! {
                biased;
                () = cluster.disengaged() => Err(FanOutError::Disengaged),
                outcome = work => match outcome {
                    Ok(result) => result.map_err(FanOutError::Failed),
                    Err(_) => Err(FanOutError::TimedOut(self.timeout)),
                },
            },
        };
        (cluster.name().to_owned(), result)
    }
}

impl<'a, T: Send + 'a, E: Send + 'a> IntoFuture for FanOut<'a, T, E> {
    type Output = Result<BTreeMap<String, Result<T, FanOutError<E>>>, NotSynced>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let status = self.clusters.status_of(Inventory::all_clusters);
            status.check_synced()?;
            let visits = stream::iter(status.clusters).map(|status| self.visit(status));
            Ok(visits.buffer_unordered(self.concurrency).collect().await)
        })
    }
}

impl<T, E> fmt::Debug for FanOut<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut")
            .field("clusters", &self.clusters)
            .field("concurrency", &self.concurrency)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
