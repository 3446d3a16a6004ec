//! Accepts connections up to a bound, and drains them at the end.

use std::{collections::VecDeque, pin::pin};

use tokio::{net::TcpListener, sync::watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::instrument::WithSubscriber;

use super::connection::{Connection, Stage};
use crate::{listener::accept, webhook::Webhooks};

/// HTTP/1.1 needs one for each request under way. It is half of the usual limit on open files.
const MAX_CONNECTIONS: usize = 512;

struct Open {
    stage: watch::Receiver<Stage>,
    task: AbortOnDropHandle<()>,
}

/// Serves until `last_call` completes, and then until the requests under way are answered.
pub(super) async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    webhooks: &Webhooks,
    draining: &CancellationToken,
    last_call: impl Future<Output = ()>,
) {
    if let Ok(socket) = listener.local_addr() {
        tracing::info!(%socket, "serving webhooks");
    }
    let (mut open, mut last_call, closing) =
        (VecDeque::<Open>::new(), pin!(last_call), CancellationToken::new());
    loop {
        let socket = tokio::select! {
            socket = accept(&listener) => socket,
            () = &mut last_call => break,
        };
        if !make_room(&mut open) {
            tracing::warn!("refusing a connection, since {MAX_CONNECTIONS} have a request under way");
            continue;
        }
        let (stage, observed) = watch::channel(Stage::Handshake);
        let connection = Connection {
            webhooks: webhooks.clone(),
            stage,
            draining: draining.clone(),
            closing: closing.clone(),
        };
        let task = tokio::spawn(connection.serve(socket, tls.clone()).with_current_subscriber());
        open.push_back(Open { stage: observed, task: AbortOnDropHandle::new(task) });
    }
    drop(listener);
    closing.cancel();
    // Every stage of a request has a time limit, so this ends.
    futures::future::join_all(open.into_iter().map(|connection| connection.task)).await;
}

/// Callers that merely hold connections must not keep the API server out, so the oldest with no request is closed.
fn make_room(open: &mut VecDeque<Open>) -> bool {
    open.retain(|connection| !connection.task.is_finished());
    if open.len() < MAX_CONNECTIONS {
        return true;
    }
    let oldest_unused = open.iter().position(|connection| !connection.stage.borrow().has_request());
    oldest_unused.and_then(|position| open.remove(position)).is_some()
}

// A test with sockets would need more open files than many systems allow.
#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn at_the_limit_only_a_connection_without_a_request_gives_way() {
        let at = |stage| Open {
            stage: watch::channel(stage).1,
            task: AbortOnDropHandle::new(tokio::spawn(std::future::pending())),
        };
        let mut open: VecDeque<_> = [Stage::Responding, Stage::Headers, Stage::Idle].map(at).into();
        for second_oldest in [Stage::Idle, Stage::Handling] {
            open.resize_with(MAX_CONNECTIONS, || at(Stage::Handling));
            assert!(make_room(&mut open));
            assert_eq!(*open[1].stage.borrow(), second_oldest);
        }
        open.push_back(at(Stage::Handling));
        assert!(!make_room(&mut open));
    }
}
