//! The network between one process and the servers, which can be cut for a while.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http::Request;
use http_body_util::{BodyStream, StreamBody};
use kube_client::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::{BoxError, ServiceExt};

use super::{NAMESPACE, Server};

#[derive(Default)]
pub(crate) struct Link {
    cut_until: Mutex<Option<Instant>>,
    watches_stall_until: Mutex<Option<Instant>>,
}

impl Link {
    pub(crate) fn cut(&self, time: Duration) {
        let mut until = self.cut_until.lock();
        *until = until.max(Some(Instant::now() + time));
    }

    /// Watches, new ones too, bring nothing for a while. Other requests work.
    pub(crate) fn stall_watches(&self, time: Duration) {
        *self.watches_stall_until.lock() = Some(Instant::now() + time);
    }

    pub(crate) async fn wait_until_whole(&self) {
        while let Some(until) = self.cut_until() {
            sleep_until(until).await;
        }
    }

    fn cut_until(&self) -> Option<Instant> {
        self.cut_until.lock().filter(|until| *until > Instant::now())
    }

    /// While the link is cut, nothing gets through and nothing is lost. So a request still arrives after its sender
    /// has given up on it.
    pub(crate) fn client(self: &Arc<Self>, server: &Server) -> Client {
        let (link, service) = (Arc::clone(self), server.service());
        let send = move |request: Request<Body>| {
            let (link, service) = (Arc::clone(&link), service.clone());
            let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
            let exchange = tokio::spawn(async move {
                link.wait_until_whole().await;
                let response = service.oneshot(request).await?;
                let hold_back = move |frame| {
                    let link = Arc::clone(&link);
                    async move {
                        let stall = link.watches_stall_until.lock().filter(|_| is_watch);
                        if let Some(until) = stall.filter(|until| *until > Instant::now()) {
                            sleep_until(until).await;
                        }
                        link.wait_until_whole().await;
                        frame
                    }
                };
                Ok::<_, BoxError>(
                    response.map(|body| StreamBody::new(BodyStream::new(body).then(hold_back).boxed())),
                )
            });
            async { exchange.await? }
        };
        Client::new(tower::service_fn(send), NAMESPACE)
    }
}
