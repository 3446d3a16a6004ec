//! A manager at work.
//!
//! The controllers share the caller's task. The election, the probes and the webhooks each have a thread, a tokio runtime and sockets
//! of their own, so no code of the program can delay them. When the lease is lost, the election's thread closes the
//! fence around the controllers, which stops their passes without the help of the caller's task.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture, join},
    stream::FuturesUnordered,
};
use kube_client::core::error_chain::ErrorChain;
use kube_runtime::{controller::Monitor, leader::Candidacy};
use tokio::{net::TcpListener, runtime::Handle, sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::instrument::WithSubscriber;

use super::{
    Error, ManagedController, Manager,
    candidacy::CandidacyRule,
    coordination::Coordination,
    requests,
    routes::{Heartbeat, Routes},
    server,
};
use crate::{explain::Explainer, permissions, thread};

/// How often the controllers are asked whether they can run: while the answer is yes, and while it is no.
const ABLE_POLL: Duration = Duration::from_secs(1);
const UNABLE_POLL: Duration = Duration::from_millis(100);
/// After a second signal, the time for cancelled passes to end and the lease to be released.
const LAST_GRACE: Duration = Duration::from_secs(2);

impl Manager {
    /// Runs until SIGTERM or Ctrl-C. Then it lets the passes under way finish, up to each controller's
    /// [deadline](kube_runtime::controller::Config::shutdown_timeout) or a second signal, and releases the lease.
    ///
    /// A pass that blocks its thread cannot be cancelled, so the lease is kept until it ends. This waits for that too,
    /// unless there is a second signal.
    ///
    /// # Errors
    ///
    /// If it cannot start, loses the lease, a controller ends by itself or a task fails. The process should then exit.
    pub async fn run(mut self) -> Result<(), Error> {
        self.validate_controllers()?;
        self.validate_routes()?;
        self.coordination.iter().try_for_each(Coordination::validate)?;
        let heartbeat = Heartbeat::new();
        let Some((listener, routes)) = self.prepare_routes(&heartbeat).await? else {
            return self.run_with_webhooks(&heartbeat).await;
        };
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let mut server = pin!(server::start(listener, routes, stop.clone()).map_err(Error::Thread)?);
        let result = tokio::select! {
            // It ends unasked only if its thread could not be set up.
            failed = &mut server => return failed.map_err(Error::Thread),
            result = self.run_with_webhooks(&heartbeat) => result,
        };
        // The address is free again when this returns.
        stop.cancel();
        result.and(server.await.map_err(Error::Thread))
    }

    /// The webhooks outlast all other work, whose last writes may need them.
    async fn run_with_webhooks(mut self, heartbeat: &Heartbeat) -> Result<(), Error> {
        let requests = requests::of_trigger_or_signals(self.shutdown.take())?;
        let check = permissions::report_missing(self.needs()).with_current_subscriber();
        let _check = AbortOnDropHandle::new(tokio::spawn(check));

        let draining = self.draining.clone();
        let (hurrying, work_ended) = (CancellationToken::new(), CancellationToken::new());
        let webhooks = std::mem::take(&mut self.webhooks).start(&draining, &work_ended).await?;
        let webhooks = async {
            let ended = hurrying.run_until_cancelled(OptionFuture::from(webhooks)).await.flatten();
            // The server ends before the other work only if its thread has failed.
            ended.unwrap_or(Ok(())).inspect_err(|_| draining.cancel())
        };
        let work = async {
            let result = self.run_work(heartbeat, &hurrying).await;
            work_ended.cancel();
            result
        };
        tokio::select! {
            biased;
            never = requests::follow(requests, &draining, &hurrying) => match never {},
            (work, webhooks) = join(work, webhooks) => work.and(webhooks),
        }
    }

    /// The tasks that need no lease neither keep it nor go with it.
    async fn run_work(mut self, heartbeat: &Heartbeat, hurrying: &CancellationToken) -> Result<(), Error> {
        let draining = self.draining.clone();
        let everywhere = self.tasks.extract_if(.., |task| !task.needs_lease());
        let everywhere = everywhere.map(|task| task.run(None, draining.clone()).boxed()).collect();
        let under_lease = self.run_under_lease(heartbeat, hurrying).inspect(|_| draining.cancel());
        let (under_lease, everywhere) = join(under_lease, supervise(everywhere, &draining, hurrying)).await;
        under_lease.and(everywhere)
    }

    async fn run_under_lease(self, heartbeat: &Heartbeat, hurrying: &CancellationToken) -> Result<(), Error> {
        let Self { controllers, tasks, observers, coordination, draining, .. } = self;
        let monitors = Vec::from_iter(controllers.iter().map(|it| (it.monitor.clone(), it.needs_leader)));
        let sharding = coordination.as_ref().and_then(Coordination::sharding);
        let controllers =
            controllers.into_iter().map(|ManagedController { name, needs_leader, controller, .. }| {
                let draining = draining.clone();
                let ended = move |()| {
                    if draining.is_cancelled() { Ok(()) } else { Err(Error::ControllerEnded(name)) }
                };
                controller.start(&observers, sharding.filter(|_| !needs_leader)).map(ended).boxed()
            });
        let lease_fence = coordination.as_ref().map(Coordination::leader_fence);
        let tasks = tasks.into_iter().map(|task| task.run(lease_fence.cloned(), draining.clone()).boxed());
        let work = supervise(controllers.chain(tasks).collect(), &draining, hurrying);
        let work = async {
            tokio::select! {
                biased;
                never = heartbeat.beat() => match never {},
                result = work => result,
            }
        };
        let Some(coordination) = &coordination else { return work.await };

        let (candidacy, campaign) = start_campaign(coordination)?;
        let mut campaign = pin!(campaign);
        let result = tokio::select! {
            biased;
            // Nothing but a loss ends the campaign of a replica that has not retired.
            lost = &mut campaign => return lost,
            never = follow_ability(&monitors, coordination, &candidacy, &draining) => match never {},
            result = coordination.leader_fence().scope(work) => result,
        };

        candidacy.send_replace(Candidacy::Retired);
        let impatience = async {
            hurrying.cancelled().await;
            sleep(LAST_GRACE).await;
        };
        tokio::select! {
            retired = campaign => retired?,
            () = impatience => {}
        }
        result
    }

    pub(super) fn validate_controllers(&self) -> Result<(), Error> {
        for (position, second) in self.controllers.iter().enumerate() {
            for first in &self.controllers[..position] {
                if let Some(field_manager) = first.usage.shared_field_manager(&second.usage) {
                    let (first, second) = (first.name.clone(), second.name.clone());
                    return Err(Error::SharedFieldManager {
                        first,
                        second,
                        field_manager: field_manager.to_owned(),
                    });
                }
            }
        }
        let mut names = BTreeSet::new();
        if let Some(repeat) = self.controllers.iter().find(|controller| !names.insert(&controller.name)) {
            return Err(Error::DuplicateName(repeat.name.clone()));
        }
        Ok(())
    }

    /// Registers the metrics, and binds the address if there is one.
    async fn prepare_routes(
        &mut self,
        heartbeat: &Heartbeat,
    ) -> Result<Option<(TcpListener, Routes)>, Error> {
        let controllers: Vec<_> =
            self.controllers.iter().map(|it| (it.name.clone(), it.monitor.clone())).collect();
        let (explainer, history) = self.explains.then(|| Explainer::new(controllers.clone())).unzip();
        self.observers.extend(history);
        let routes = Routes {
            explainer,
            own: std::mem::take(&mut self.routes),
            runtime: Handle::current(),
            checks: std::mem::take(&mut self.checks),
            webhooks: self.webhooks.readiness(),
            controllers,
            coordination: self.coordination.clone(),
            draining: self.draining.clone(),
            heartbeat: heartbeat.clone(),
            readiness_turn: Default::default(),
            #[cfg(feature = "prometheus")]
            metrics_turn: Default::default(),
            #[cfg(feature = "prometheus")]
            registry: self.register_metrics().map_err(|error| Error::Metrics(error.into()))?,
        };
        let Some(listen) = self.listen.take() else { return Ok(None) };
        let listener = listen.bind(|address, source| Error::Listen { address, source }).await?;
        Ok(Some((listener, routes)))
    }
}

/// The replica stands for the lease once it is told that it is able.
fn start_campaign(
    coordination: &Coordination,
) -> Result<(watch::Sender<Candidacy>, impl Future<Output = Result<(), Error>> + use<>), Error> {
    let (candidacy, changes) = watch::channel(Candidacy::Unable);
    let campaign = coordination.clone().campaign(changes);
    let outcome = thread::spawn("leader-election", campaign).map_err(Error::Thread)?;
    Ok((candidacy, async { outcome.await.map_err(Error::Thread)? }))
}

/// Tells the election whether any controller can run. That reads locks which the program's code can hold, so it is not
/// done on the election's thread.
async fn follow_ability(
    monitors: &[(Monitor, bool)],
    coordination: &Coordination,
    candidacy: &watch::Sender<Candidacy>,
    draining: &CancellationToken,
) -> Infallible {
    let follow = async {
        let mut rule = CandidacyRule::new();
        loop {
            let decided = coordination.candidacy(&mut rule, monitors);
            candidacy.send_if_modified(|candidacy| std::mem::replace(candidacy, decided) != decided);
            sleep(if decided == Candidacy::Able { ABLE_POLL } else { UNABLE_POLL }).await;
        }
    };
    tokio::select! {
        // One slow pass must not keep all the other buckets from their next owners.
        () = draining.cancelled(), if coordination.sharding().is_some() => {
            candidacy.send_replace(Candidacy::Retiring);
            std::future::pending().await
        }
        never = follow => never,
    }
}

/// Drives controllers or tasks until they have drained, or until the manager is in a hurry. A failure drains them all.
async fn supervise(
    mut parts: FuturesUnordered<BoxFuture<'static, Result<(), Error>>>,
    draining: &CancellationToken,
    hurrying: &CancellationToken,
) -> Result<(), Error> {
    let mut result = Ok(());
    while let Some(Some(ended)) = hurrying.run_until_cancelled(parts.next()).await {
        let Err(error) = ended else { continue };
        draining.cancel();
        if result.is_ok() {
            result = Err(error);
        } else {
            tracing::error!(error = %ErrorChain(&error), "another failure during shutdown");
        }
    }
    // A manager that has nothing left to run still serves its routes and webhooks.
    draining.cancelled().await;
    result
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[test]
    fn a_second_request_ends_the_wait_for_a_controller_that_does_not_drain() {
        for (count, ends) in [(1, false), (2, true)] {
            let (draining, hurrying) = (CancellationToken::new(), CancellationToken::new());
            let signals = futures::stream::repeat(()).take(count).boxed();
            assert!(requests::follow(signals, &draining, &hurrying).now_or_never().is_none());
            let result = supervise(FuturesUnordered::from_iter([pending().boxed()]), &draining, &hurrying);
            assert_eq!(matches!(result.now_or_never(), Some(Ok(()))), ends);
            assert!(draining.is_cancelled());
        }
    }
}
