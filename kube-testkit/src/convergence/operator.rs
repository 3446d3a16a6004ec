//! Keeps the operator of a run alive, as a kubelet would.
//!
//! Each life has a thread and a tokio runtime of its own. Dropping the runtime is the nearest thing to a killed process:
//! every task and connection ends where it is.

use std::{convert::Infallible, future::pending, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, channel::oneshot};
use kube_client::{Client, core::error_chain::ErrorChain};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{activity::Busy, interceptor::Interceptor, outcome::Problem, run::Shared};
use crate::{Error, Result, error::BoxError};

/// More exits than this are a crash loop, which one fault does not explain.
const MAX_EXITS: usize = 3;
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// Runs the operator until this is dropped. It returns only if the check itself fails.
pub(super) async fn supervise(run: Arc<Shared>) -> Result<Infallible> {
    let mut exits = 0;
    loop {
        let exit = live(&run).await?;
        if let Some(cause) = exit.filter(|_| !run.activity.lock().lease_was_slow) {
            exits += 1;
            // An operator may answer a fault by exiting, and leave the rest to its restart.
            if run.activity.lock().struck.is_none() || exits > MAX_EXITS {
                run.report(Problem::Exited(cause));
                return pending().await;
            }
        }
        let _restarting = Busy::new(&run.activity);
        tokio::time::sleep(RESTART_DELAY).await;
        run.sandbox.remove_leases().await?;
        run.activity.lock().note_end_of_life();
    }
}

/// One life. Gives the cause of its end, unless that was the fault's crash.
async fn live(run: &Arc<Shared>) -> Result<Option<String>> {
    drop(run.downtime.lock().await);
    // The thread of a former life, in this run or the one before, may still hold a port or a file.
    let turn = run.stage.sole_life().await;
    let crashed = CancellationToken::new();
    *run.life.lock() = crashed.clone();
    let _crash_when_dropped = crashed.clone().drop_guard();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("start the operator's runtime"))?;
    let (exit, exited) = oneshot::channel();
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let (run, token) = (run.clone(), crashed.clone());
    let life = move || {
        let _subscriber = tracing::dispatcher::set_default(&subscriber);
        let span = tracing::info_span!("check", namespace = run.sandbox.namespace);
        let work = work(&run, &token).instrument(span);
        if let Some(cause) = runtime.block_on(token.run_until_cancelled(work)) {
            // The run may have ended meanwhile.
            let _ = exit.send(cause);
        }
        runtime.shutdown_background();
        drop(turn);
    };
    std::thread::Builder::new().name("operator".into()).spawn(life).map_err(Error::io("start a thread"))?;
    Ok(crashed.run_until_cancelled(exited).await.and_then(Result::ok))
}

/// Ends only when the operator exits, and says why.
async fn work(run: &Arc<Shared>, crashed: &CancellationToken) -> String {
    let operator = async {
        let connect = |cluster: usize| {
            let upstream = Client::try_from(run.sandbox.servers[cluster].config.clone())?;
            Ok(Interceptor { run: run.clone(), cluster, upstream, crashed: crashed.clone() }.into_client())
        };
        let clients = (0..run.sandbox.servers.len()).map(connect).collect::<Result<_, BoxError>>()?;
        (run.scenario.start)(clients).await
    };
    match AssertUnwindSafe(operator).catch_unwind().await {
        // Its spawned tasks go on.
        Ok(Ok(())) => pending().await,
        Ok(Err(error)) => ErrorChain(&*error).to_string(),
        // The panic hook has printed the message.
        Err(_panic) => "it panicked".to_owned(),
    }
}
