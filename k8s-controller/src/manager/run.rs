//! A manager at work.
//!
//! The controllers share the caller's task. The election and the probes each have a thread, a tokio runtime and sockets
//! of their own, so no code of the program can delay them. When the lease is lost, the election's thread closes the
//! fence around the controllers, which stops their passes without the help of the caller's task.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use kube_runtime::{
    __private::{Ability, Candidacy, Fence, terminations},
    controller::Monitor,
    leader::LeaderStatus,
};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{
    Error, Listen, ManagedController, Manager,
    candidacy::CandidacyRule,
    routes::{Heartbeat, Routes},
    server, thread,
};
use crate::LeaderElection;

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
    /// If it cannot start, loses the lease, or a controller ends by itself. The process should then exit.
    pub async fn run(mut self) -> Result<(), Error> {
        self.validate()?;
        let heartbeat = Heartbeat::new();
        let Some((listener, routes)) = self.prepare_routes(&heartbeat).await? else {
            return self.run_controllers(&heartbeat).await;
        };
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let mut server = pin!(server::start(listener, routes, stop.clone()).map_err(Error::Thread)?);
        let result = tokio::select! {
            // It ends unasked only if its thread could not be set up.
            failed = &mut server => return failed.map_err(Error::Thread),
            result = self.run_controllers(&heartbeat) => result,
        };
        // The address is free again when this returns.
        stop.cancel();
        result.and(server.await.map_err(Error::Thread))
    }

    async fn run_controllers(mut self, heartbeat: &Heartbeat) -> Result<(), Error> {
        let requests = match self.shutdown.take() {
            Some(trigger) => stream::once(trigger).boxed(),
            None => terminations().map_err(Error::Signals)?,
        };
        let mut requests = requests.chain(stream::pending());
        let mut request_count = 0;

        let Self { controllers, observers, election, draining, .. } = self;
        let monitors: Vec<Monitor> =
            controllers.iter().map(|controller| controller.monitor.clone()).collect();
        let start = |ManagedController { name, start, .. }| start(&observers).map(|()| name).boxed();
        let counted_requests = requests.by_ref().inspect(|()| request_count += 1);
        let work = supervise(controllers.into_iter().map(start).collect(), counted_requests, draining);
        let work = async {
            tokio::select! {
                biased;
                never = heartbeat.beat() => match never {},
                result = work => result,
            }
        };
        let Some(election) = election else { return work.await };

        let fence = Fence::default();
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
            for _ in request_count..2 {
                requests.next().await;
            }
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
        Ok(self.election.iter().try_for_each(LeaderElection::validate)?)
    }

    /// Registers the metrics, and binds the address if there is one.
    async fn prepare_routes(
        &mut self,
        heartbeat: &Heartbeat,
    ) -> Result<Option<(TcpListener, Routes)>, Error> {
        let routes = Routes {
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
        let listener = match self.listen.take() {
            None => return Ok(None),
            Some(Listen::On(listener)) => listener,
            Some(Listen::At(address)) => {
                TcpListener::bind(address).await.map_err(|source| Error::Listen { address, source })?
            }
        };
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

/// Drives the controllers, each of which ends with its name. The first request drains them, and the second drops them.
async fn supervise(
    mut controllers: FuturesUnordered<BoxFuture<'static, String>>,
    requests: impl Stream<Item = ()> + Unpin,
    draining: CancellationToken,
) -> Result<(), Error> {
    let mut requests = requests.chain(stream::pending());
    let mut result = Ok(());
    while !(draining.is_cancelled() && controllers.is_empty()) {
        tokio::select! {
            biased;
            _ = requests.next() => if draining.is_cancelled() {
                break;
            },
            Some(name) = controllers.next() => if !draining.is_cancelled() {
                result = Err(Error::ControllerEnded(name));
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
            let result = supervise(stuck, stream::repeat(()).take(requests).boxed(), draining.clone());
            assert_eq!(matches!(result.now_or_never(), Some(Ok(()))), ends);
            assert!(draining.is_cancelled());
        }
    }
}
