//! Sharing a tower service that need be neither `Clone` nor `Sync`, without a task to own it.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tower::{BoxError, Service};

use crate::{
    Error, Result,
    body::Body,
    dispatch::{Dispatch, ResponseFuture},
    stats::Counters,
    transport::{Reroute, Route},
};

pub(super) struct Stack<S> {
    service: Mutex<S>,
    /// Callers queue only while the service is not ready, so one that stops polling holds nobody up otherwise.
    queue: tokio::sync::Mutex<()>,
    queued: AtomicUsize,
    base: Base,
}

/// What lies under the layers of a stack.
pub(super) enum Base {
    /// Our transport. It counts the requests itself, as only it sees the retries.
    Transport(Arc<Route>),
    /// A service of the program's own, whose requests the stack counts.
    Custom(Arc<Counters>),
}

impl Base {
    pub(super) fn counters(&self) -> Arc<Counters> {
        match self {
            Self::Transport(route) => route.counters.clone(),
            Self::Custom(counters) => counters.clone(),
        }
    }
}

struct Queued<'a>(&'a AtomicUsize);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<S: Service<Request<Body>, Error: Into<BoxError>>> Stack<S> {
    pub(super) fn new(service: S, base: Base) -> Self {
        Self { service: Mutex::new(service), queue: Default::default(), queued: 0.into(), base }
    }

    async fn start(&self, request: Request<Body>) -> Result<S::Future> {
        let _queued = {
            let mut service = self.service.lock();
            // With nobody queued, there is no waker for this poll to displace.
            if self.queued.load(Relaxed) == 0
                && let Poll::Ready(ready) = service.poll_ready(&mut Context::from_waker(Waker::noop()))
            {
                return ready.map(|()| service.call(request)).map_err(Error::from_boxed);
            }
            self.queued.fetch_add(1, Relaxed);
            Queued(&self.queued)
        };
        let _turn = self.queue.lock().await;
        poll_fn(|cx| self.service.lock().poll_ready(cx).map_err(Error::from_boxed)).await?;
        Ok(self.service.lock().call(request))
    }
}

impl<S, B> Dispatch for Stack<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    fn dispatch(self: Arc<Self>, request: Request<Body>) -> ResponseFuture {
        Box::pin(async move {
            let method = request.method().clone();
            let call = self.start(request).await?;
            let outcome = call.await.map(|response| response.map(Body::wrap)).map_err(Error::from_boxed);
            match &self.base {
                Base::Custom(counters) => counters.record(method, outcome),
                Base::Transport(_) => outcome,
            }
        })
    }

    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>> {
        Some(self)
    }

    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch> {
        let Base::Transport(route) = &self.base else { return self };
        let reroute = Reroute::to_own_connections(route);
        Arc::new(ReroutedStack { stack: self, reroute })
    }
}

/// Sends requests through a stack's layers, which cannot be cloned, and then over connections of its own.
struct ReroutedStack {
    stack: Arc<dyn Dispatch>,
    reroute: Reroute,
}

impl Dispatch for ReroutedStack {
    fn dispatch(self: Arc<Self>, mut request: Request<Body>) -> ResponseFuture {
        request.extensions_mut().insert(self.reroute.clone());
        self.stack.clone().dispatch(request)
    }

    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>> {
        Some(self)
    }

    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch> {
        self.stack.clone().with_own_connections()
    }
}
