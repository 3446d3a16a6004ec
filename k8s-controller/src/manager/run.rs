//! A manager at work.
//!
//! The controllers share the caller's task. The election, the probes and the webhooks each have a thread, a tokio runtime and sockets
//! of their own, so no code of the program can delay them. When the lease is lost, the election's thread closes the
//! fence around the controllers, which stops their passes without the help of the caller's task.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube_client::core::error_chain::ErrorChain;
use kube_runtime::{
    __private::{Ability, Candidacy, Fence},
    controller::Monitor,
    leader::LeaderStatus,
};
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::instrument::WithSubscriber;

use super::{
    Error, ManagedController, Manager,
    candidacy::CandidacyRule,
    requests::ShutdownRequests,
    routes::{Heartbeat, Routes},
    server,
};
use crate::{LeaderElection, permissions, thread};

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
        self.validate()?;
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

    /// The webhooks outlast the controllers, whose last writes may need them.
    async fn run_with_webhooks(mut self, heartbeat: &Heartbeat) -> Result<(), Error> {
        let mut requests = ShutdownRequests::from_trigger_or_signals(self.shutdown.take())?;
        let check = permissions::report_missing(self.needs()).with_current_subscriber();
        let _check = AbortOnDropHandle::new(tokio::spawn(check));

        let (draining, controllers_ended) = (self.draining.clone(), CancellationToken::new());
        let Some(mut webhooks) =
            std::mem::take(&mut self.webhooks).start(&draining, &controllers_ended).await?
        else {
            return self.run_controllers(heartbeat, &mut requests).await;
        };
        let result = tokio::select! {
            // It ends before the controllers only if its thread failed.
            failed = &mut webhooks => return failed,
            result = self.run_controllers(heartbeat, &mut requests) => result,
        };
        draining.cancel();
        controllers_ended.cancel();
        tokio::select! {
            drained = webhooks => result.and(drained),
            () = requests.second() => result,
        }
    }

    async fn run_controllers(
        self,
        heartbeat: &Heartbeat,
        requests: &mut ShutdownRequests,
    ) -> Result<(), Error> {
        let Self { controllers, tasks, observers, election, draining, .. } = self;
        let monitors: Vec<Monitor> =
            controllers.iter().map(|controller| controller.monitor.clone()).collect();
        let fence = Fence::default();
        let controllers = controllers.into_iter().map(|ManagedController { name, start, .. }| {
            let draining = draining.clone();
            let ended =
                move |()| if draining.is_cancelled() { Ok(()) } else { Err(Error::ControllerEnded(name)) };
            start(&observers).map(ended).boxed()
        });
        let lease_fence = election.as_ref().map(|_| &fence);
        let tasks = tasks.into_iter().map(|task| task.run(lease_fence.cloned(), draining.clone()).boxed());
        let work = supervise(controllers.chain(tasks).collect(), requests, &draining);
        let work = async {
            tokio::select! {
                biased;
                never = heartbeat.beat() => match never {},
                result = work => result,
            }
        };
        let Some(election) = election else { return work.await };

        let (candidacy, campaign) = start_campaign(&election, &fence)?;
        let mut campaign = pin!(campaign);
        let result = tokio::select! {
            biased;
            // Nothing but a loss ends the campaign of a replica that has not retired.
            lost = &mut campaign => return lost,
            never = follow_ability(&monitors, election.status(), &candidacy) => match never {},
            result = fence.scope(work) => result,
        };

        candidacy.send_replace(Candidacy::Retired);
        let impatience = async {
            requests.second().await;
            sleep(LAST_GRACE).await;
        };
        tokio::select! {
            retired = campaign => retired?,
            () = impatience => {}
        }
        result
    }

    fn validate(&self) -> Result<(), Error> {
        let mut names = BTreeSet::new();
        if let Some(repeat) = self.controllers.iter().find(|controller| !names.insert(&controller.name)) {
            return Err(Error::DuplicateName(repeat.name.clone()));
        }
        self.validate_routes()?;
        Ok(self.election.iter().try_for_each(LeaderElection::validate)?)
    }

    /// Registers the metrics, and binds the address if there is one.
    async fn prepare_routes(
        &mut self,
        heartbeat: &Heartbeat,
    ) -> Result<Option<(TcpListener, Routes)>, Error> {
        let routes = Routes {
            own: std::mem::take(&mut self.routes),
            runtime: Handle::current(),
            checks: std::mem::take(&mut self.checks),
            webhooks: self.webhooks.readiness(),
            controllers: self.controllers.iter().map(|it| (it.name.clone(), it.monitor.clone())).collect(),
            leader: self.election.as_ref().map(LeaderElection::status),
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
    election: &LeaderElection,
    fence: &Fence,
) -> Result<(watch::Sender<Candidacy>, impl Future<Output = Result<(), Error>> + use<>), Error> {
    let (candidacy, changes) = watch::channel(Candidacy::Unable);
    let (election, fence) = (election.clone(), fence.clone());
    let campaign = async move { election.campaign(&fence, changes).await };
    let outcome = thread::spawn("leader-election", campaign).map_err(Error::Thread)?;
    Ok((candidacy, async { Ok(outcome.await.map_err(Error::Thread)??) }))
}

/// Tells the election whether any controller can run. That reads locks which the program's code can hold, so it is not
/// done on the election's thread.
async fn follow_ability(
    monitors: &[Monitor],
    status: LeaderStatus,
    candidacy: &watch::Sender<Candidacy>,
) -> Infallible {
    let mut rule = CandidacyRule::new();
    loop {
        let ability = monitors.iter().map(Monitor::ability).max().unwrap_or(Ability::Able);
        let decided = rule.decide(ability, status.is_leader(), Instant::now());
        candidacy.send_if_modified(|candidacy| std::mem::replace(candidacy, decided) != decided);
        sleep(if decided == Candidacy::Able { ABLE_POLL } else { UNABLE_POLL }).await;
    }
}

/// Drives the controllers and tasks. A request or a failure drains them, and a request after that drops them.
async fn supervise(
    mut parts: FuturesUnordered<BoxFuture<'static, Result<(), Error>>>,
    requests: &mut ShutdownRequests,
    draining: &CancellationToken,
) -> Result<(), Error> {
    let mut result = Ok(());
    while !(draining.is_cancelled() && parts.is_empty()) {
        tokio::select! {
            biased;
            () = requests.next() => if draining.is_cancelled() {
                break;
            },
            Some(ended) = parts.next() => match ended {
                Ok(()) => continue,
                Err(error) if result.is_ok() => result = Err(error),
                Err(error) => tracing::error!(error = %ErrorChain(&error), "another failure during shutdown"),
            },
        }
        draining.cancel();
    }
    result
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[test]
    fn a_second_request_ends_the_wait_for_a_controller_that_does_not_drain() {
        for (requests, ends) in [(1, false), (2, true)] {
            let (stuck, draining) =
                (FuturesUnordered::from_iter([pending().boxed()]), CancellationToken::new());
            let mut requests = ShutdownRequests::new(futures::stream::repeat(()).take(requests).boxed());
            let result = supervise(stuck, &mut requests, &draining);
            assert_eq!(matches!(result.now_or_never(), Some(Ok(()))), ends);
            assert!(draining.is_cancelled());
        }
    }
}
