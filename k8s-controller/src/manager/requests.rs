//! The signals, or the program's trigger, that ask a manager to shut down.

use std::convert::Infallible;

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube_runtime::controller::termination_signals;
use tokio_util::sync::CancellationToken;

use super::Error;

pub(super) fn of_trigger_or_signals(
    trigger: Option<BoxFuture<'static, ()>>,
) -> Result<BoxStream<'static, ()>, Error> {
    match trigger {
        Some(trigger) => Ok(stream::once(trigger).boxed()),
        None => termination_signals().map_err(Error::Signals),
    }
}

/// The first request asks the manager to drain, and the second to stop at once.
pub(super) async fn follow(
    mut requests: BoxStream<'static, ()>,
    draining: &CancellationToken,
    hurrying: &CancellationToken,
) -> Infallible {
    for stage in [draining, hurrying] {
        if requests.next().await.is_none() {
            break;
        }
        stage.cancel();
    }
    std::future::pending().await
}
