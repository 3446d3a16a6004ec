//! Starts each [check](super::check) when it is due, and drives it.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use kube_client::Api;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{
    Error,
    check::{Check, Depth, Finding},
    machine::Machine,
    summary::{Newest, Summary},
};

#[derive(Default)]
pub(super) struct Checker {
    timer: Option<Pin<Box<Sleep>>>,
    running: Option<BoxFuture<'static, Result<Finding, Error>>>,
    /// The newest object from before the earliest doubt. Later ones may be from after a restore, and prove nothing.
    newest_before_doubt: Option<Option<Newest>>,
}

impl Checker {
    /// Called as each watch opens, before its first event.
    pub(super) fn handle_watch_start(&mut self, machine: &Machine, summary: &Summary) {
        if machine.next_check().is_some() {
            self.newest_before_doubt.get_or_insert_with(|| summary.newest.clone());
        }
    }

    /// Is ready when a check has found that the server differs from `summary`.
    pub(super) fn poll_divergence(
        &mut self,
        cx: &mut Context<'_>,
        api: &Api<()>,
        machine: &mut Machine,
        summary: &Summary,
    ) -> Poll<()> {
        loop {
            let Some(running) = &mut self.running else {
                let Some((due, depth)) = machine.next_check() else { return Poll::Pending };
                ready!(self.poll_timer(cx, due));
                self.start(depth, api, machine, summary);
                continue;
            };
            let finding = ready!(running.poll_unpin(cx));
            self.running = None;
            match finding {
                Ok(Finding::Diverged) => return Poll::Ready(()),
                // A list of the latest state may show what the watch has brought since the check began.
                Ok(Finding::Digest(digest)) if digest != summary.digest => return Poll::Ready(()),
                Ok(Finding::Agrees | Finding::Digest(_)) => {}
                Err(Error::InitialListFailed(kube_client::Error::Api(status)))
                    if matches!(status.code, 400 | 422) =>
                {
                    return Poll::Ready(());
                }
                Err(error) => {
                    let url = api.resource_url();
                    tracing::warn!(url, %error, "cannot check an interrupted watch; watching on until the next try");
                    machine.handle_failed_check(Instant::now());
                }
            }
            if !machine.has_doubts() {
                *self = Self::default();
            }
        }
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>, due: Instant) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
        if timer.deadline() != due {
            timer.as_mut().reset(due);
        }
        timer.poll_unpin(cx)
    }

    fn start(&mut self, depth: Depth, api: &Api<()>, machine: &mut Machine, summary: &Summary) {
        machine.handle_check_start(depth);
        let check = Check {
            api: api.clone(),
            config: machine.config().clone(),
            hasher: summary.hasher.clone(),
            version: machine.version().unwrap_or_default().to_owned(),
            digest: summary.digest,
            newest: self.newest_before_doubt.clone().flatten(),
        };
        self.running = Some(check.run(depth).boxed());
    }
}
