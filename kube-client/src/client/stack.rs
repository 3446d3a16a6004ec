//! Sharing a tower service that need be neither `Clone` nor `Sync`, without a task to own it.
//!
//! A service remembers only the waker of its latest `poll_ready`, so one caller at a time waits for it, and the others
//! queue behind that one. A request is passed to `call` only by the caller who saw the service ready.
//!
//! Lock order: the queue, then the service. The service's lock is never held across an `await`.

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
    transport::{Pipeline, PipelineOverride},
};

pub(super) struct Stack<S> {
    service: Mutex<S>,
    /// Callers queue only while the service is not ready, so one that stops polling holds nobody up otherwise.
    queue: tokio::sync::Mutex<()>,
    /// How many callers hold or wait for `queue`.
    queued: AtomicUsize,
    inner: InnerService,
}

/// What lies under the layers of a stack.
pub(super) enum InnerService {
    /// Our transport. It counts the requests itself, as only it sees the retries.
    Transport(Arc<Pipeline>),
    /// A service of the program's own, whose requests the stack counts.
    Custom(Arc<Counters>),
}

impl InnerService {
    pub(super) fn counters(&self) -> Arc<Counters> {
        match self {
            Self::Transport(pipeline) => pipeline.counters.clone(),
            Self::Custom(counters) => counters.clone(),
        }
    }
}

struct QueueGuard<'a>(&'a AtomicUsize);

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<S: Service<Request<Body>, Error: Into<BoxError>>> Stack<S> {
    pub(super) fn new(service: S, inner: InnerService) -> Self {
        Self { service: Mutex::new(service), queue: Default::default(), queued: 0.into(), inner }
    }

    async fn start(&self, request: Request<Body>) -> Result<S::Future> {
        let _queued = {
            let mut service = self.service.lock();
            // Nobody is queued, so polling with a no-op waker cannot overwrite the waker of a waiting caller.
            if self.queued.load(Relaxed) == 0
                && let Poll::Ready(ready) = service.poll_ready(&mut Context::from_waker(Waker::noop()))
            {
                ready.map_err(Error::from_boxed)?;
                return Ok(service.call(request));
            }
            self.queued.fetch_add(1, Relaxed);
            QueueGuard(&self.queued)
        };
        let _first_in_queue = self.queue.lock().await;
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
            match &self.inner {
                InnerService::Custom(counters) => counters.record(method, outcome),
                InnerService::Transport(_) => outcome,
            }
        })
    }

    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>> {
        Some(self)
    }

    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch> {
        let InnerService::Transport(pipeline) = &self.inner else { return self };
        let pipeline_override = PipelineOverride::to_own_connections(pipeline);
        Arc::new(StackWithOwnConnections { stack: self, pipeline_override })
    }
}

/// Sends requests through a stack's layers, which cannot be cloned, and then over connections of its own.
struct StackWithOwnConnections {
    stack: Arc<dyn Dispatch>,
    pipeline_override: PipelineOverride,
}

impl Dispatch for StackWithOwnConnections {
    fn dispatch(self: Arc<Self>, mut request: Request<Body>) -> ResponseFuture {
        request.extensions_mut().insert(self.pipeline_override.clone());
        self.stack.clone().dispatch(request)
    }

    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>> {
        Some(self)
    }

    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch> {
        self.stack.clone().with_own_connections()
    }
}
