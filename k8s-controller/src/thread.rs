//! Runs the election and the servers where no reconciler, mapper or other code of the program can keep it waiting.

use std::io;

use tokio::{runtime, sync::oneshot};
use tracing::instrument::WithSubscriber;

/// Starts `work` on a thread and a tokio runtime of its own, and returns a future of its result.
///
/// Dropping that future does not stop the work.
pub(crate) fn spawn<F>(
    name: &'static str,
    work: F,
) -> io::Result<impl Future<Output = io::Result<F::Output>> + use<F>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (sender, result) = oneshot::channel();
    let work = work.with_current_subscriber();
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        let run = || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let output = runtime.block_on(work);
            // A blocking call that hangs must not keep the result from the manager.
            runtime.shutdown_background();
            Ok(output)
        };
        // Nobody may be waiting for it any more.
        let _ = sender.send(run());
    })?;
    Ok(async move {
        result.await.unwrap_or_else(|_| Err(io::Error::other(format!("the thread {name} panicked"))))
    })
}
