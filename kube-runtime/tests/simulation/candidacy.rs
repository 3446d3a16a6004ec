//! When a manager's replica stands for the Lease. The times here are too long to wait for on a real server.

use std::{sync::Arc, time::Duration};

use kube_client::Api;
use kube_runtime::{
    Controller, LeaderElection,
    leader::{Candidacy, Fence},
    observe::Ability,
};
use tokio::{sync::watch, time::sleep};

use crate::{
    engine::{rest, server_with, within},
    model::{NAMESPACE, Server, Trouble},
};

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_work_steps_down_and_later_stands_again() {
    let server = Server::default();
    let [(first, first_status), (second, second_status)] = ["first", "second"].map(|identity| {
        let election = LeaderElection::new(server.client(), NAMESPACE, "lock", identity);
        let status = election.status();
        let (candidacy, receiver) = watch::channel(Candidacy::Unable);
        tokio::spawn(async move { election.campaign(&Fence::default(), receiver).await });
        (candidacy, status)
    });
    for (replica, candidacy, leaders) in [
        (&first, Candidacy::Able, (true, false)),
        (&second, Candidacy::Able, (true, false)),
        (&first, Candidacy::Unable, (false, true)),
        (&first, Candidacy::Able, (false, true)),
        (&second, Candidacy::Retired, (true, false)),
    ] {
        replica.send_replace(candidacy);
        // Less than the lease duration, so only a release lets the other replica in.
        sleep(Duration::from_secs(6)).await;
        assert_eq!((first_status.is_leader(), second_status.is_leader()), leaders, "{candidacy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_controller_cannot_work_while_its_server_refuses_or_never_answers() {
    for trouble in [Trouble::Refuse, Trouble::Hang] {
        let server = server_with(["a"]);
        let controller = Controller::new(Api::all(server.client()), Default::default());
        let monitor = controller.monitor();
        let mut runs = controller.run_requests(rest, Arc::new(()));
        within(5, &mut runs).await;
        assert_eq!(monitor.ability(), Ability::Able);

        server.state().trouble = Some((trouble, 100));
        server.state().break_watches();
        within(150, &mut runs).await;
        assert_eq!(monitor.ability(), Ability::Unable, "{trouble:?}");

        server.state().trouble = None;
        within(100, &mut runs).await;
        assert_eq!(monitor.ability(), Ability::Able, "{trouble:?}");
    }
}
