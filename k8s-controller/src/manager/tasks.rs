//! The program's own work beside the controllers.

use std::{convert::Infallible, error::Error as StdError, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use kube_client::core::error_chain::panic_message;
use kube_runtime::leader::Fence;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::instrument::WithSubscriber;

use super::{Error, Manager};
use crate::storage::StorageMigration;

/// As long as a controller waits for its passes by default.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

type BoxError = Box<dyn StdError + Send + Sync>;
type Work = BoxFuture<'static, Result<(), BoxError>>;

enum Start {
    Everywhere(Box<dyn FnOnce(CancellationToken) -> Work + Send>),
    OnLeader(Box<dyn FnMut(CancellationToken) -> Work + Send>),
}

pub(super) struct Task {
    name: String,
    start: Start,
}

/// # Tasks
///
/// A task gets a token that is cancelled at shutdown. The manager then waits 25 s for it, and drops it. A task may end
/// early with `Ok`, which cancels its token too. An error or a panic shuts the manager down, and is the result of [`run`](Self::run).
impl Manager {
    /// Runs a task on every replica, standbys included.
    pub fn task<Fut, E>(
        mut self,
        name: impl Into<String>,
        start: impl FnOnce(CancellationToken) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>> + 'static,
    {
        let start = Start::Everywhere(Box::new(|shutdown| start(shutdown).err_into().boxed()));
        self.tasks.push(Task { name: name.into(), start });
        self
    }

    /// Runs a task while this replica leads, or at once if there is no election.
    ///
    /// Like a pass, it is dropped when the replica loses the lease or gives it up, and its token is cancelled.
    /// If it had not ended, `start` is called again for the next term. At shutdown the lease is kept until the task has ended.
    pub fn leader_task<Fut, E>(
        mut self,
        name: impl Into<String>,
        mut start: impl FnMut(CancellationToken) -> Fut + Send + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>> + 'static,
    {
        let start = Start::OnLeader(Box::new(move |shutdown| start(shutdown).err_into().boxed()));
        self.tasks.push(Task { name: name.into(), start });
        self
    }

    /// Runs a [`StorageMigration`] as a leader's task, and adds its permissions to the [manifests](Self::manifests).
    ///
    /// A migration that fails is logged and tried again, and does not shut the manager down.
    pub fn migrate_storage(mut self, migration: StorageMigration) -> Self {
        self.migrations.push(migration.clone());
        self.leader_task("storage migration", move |term_ended| {
            let migration = migration.clone();
            async move {
                term_ended.run_until_cancelled(migration.run_until_done()).await;
                Ok::<_, Infallible>(())
            }
        })
    }
}

impl Task {
    pub(super) fn needs_lease(&self) -> bool {
        matches!(self.start, Start::OnLeader(_))
    }

    /// `fence` is that of the election, if there is one.
    pub(super) async fn run(self, fence: Option<Fence>, draining: CancellationToken) -> Result<(), Error> {
        let Self { name, start } = self;
        // It is spawned, so that it cannot block the task that drives the controllers.
        let work = start.run(fence, draining.clone()).with_current_subscriber();
        let work = AbortOnDropHandle::new(tokio::spawn(work));
        let overdue = async {
            draining.cancelled().await;
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        };
        let source: BoxError = tokio::select! {
            ended = work => match ended.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error,
                Err(Ok(panic)) => format!("it panicked: {}", panic_message(&*panic)).into(),
                Err(Err(cancelled)) => cancelled.into(),
            },
            () = overdue => {
                tracing::warn!(task = name, "cancelling a task that did not end within {SHUTDOWN_TIMEOUT:?}");
                return Ok(());
            }
        };
        Err(Error::Task { name, source })
    }
}

impl Start {
    async fn run(self, fence: Option<Fence>, draining: CancellationToken) -> Result<(), BoxError> {
        // A child token, so that a task cannot shut the manager down by cancelling its own.
        let task_ended = draining.child_token();
        let _cancel_at_the_end = task_ended.clone().drop_guard();
        match (self, fence) {
            (Self::Everywhere(start), _) => start(task_ended).await,
            (Self::OnLeader(mut start), None) => start(task_ended).await,
            (Self::OnLeader(mut start), Some(fence)) => loop {
                // Whatever the task has spawned learns of the term's end through the token.
                let term_ended = draining.child_token();
                let _cancel_at_the_end = term_ended.clone().drop_guard();
                // A controller that the task runs is fenced too.
                let work = fence.scope(async { start(term_ended).await });
                let Some(term) = draining.run_until_cancelled(fence.admit(work)).await else { return Ok(()) };
                if let Some(result) = term.await {
                    return result;
                }
            },
        }
    }
}
