//! The service under the clients that the operator and the steps are given. It notes their requests, and plays the fault.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyStream, StreamBody};
use kube_client::{Client, client::Body};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    activity::Busy,
    confinement,
    fault::{WatchFault, WriteFault},
    outcome::Problem,
    request::{Call, Resource},
    run::Shared,
};
use crate::{error::BoxError, proxy::answer};

/// Leaders give an attempt to renew their Lease a little longer than this.
const SLOW_FOR_A_LEASE: Duration = Duration::from_secs(2);

/// A client for the steps. It lists only its own run's objects, and its writes only tell the check which kinds to compare.
pub(super) fn for_scenario(run: &Arc<Shared>, cluster: usize) -> Client {
    let (run, namespace) = (run.clone(), run.sandbox.namespace.clone());
    let service = tower::service_fn(move |request: Request<Body>| {
        let run = run.clone();
        async move {
            let (call, request) = Call::of(cluster, request).await;
            let upstream = run.sandbox.client(cluster);
            let Some(call) = call.filter(|it| !it.is_ignored(&run.scenario.ignored_resources)) else {
                return Ok(upstream.send(request).await?);
            };
            if call.is_write() {
                run.sandbox.note_write(&call);
            }
            run.activity.lock().note_request_of_step(&call);
            confinement::send(&run.sandbox, &upstream, &call, request).await
        }
    });
    Client::new(service, namespace)
}

/// Stands between one life of the operator and one cluster.
pub(super) struct Interceptor {
    pub(super) run: Arc<Shared>,
    pub(super) cluster: usize,
    /// Its connections are tasks of the operator's runtime, and end with it.
    pub(super) upstream: Client,
    /// Once this is cancelled no request is sent or answered, even if a thread of the operator lives on.
    pub(super) crashed: CancellationToken,
}

impl Interceptor {
    pub(super) fn into_client(self) -> Client {
        let namespace = self.run.sandbox.namespace.clone();
        let this = Arc::new(self);
        let service = tower::service_fn(move |request| {
            let this = this.clone();
            async move {
                match this.crashed.run_until_cancelled(this.handle(request)).await {
                    Some(outcome) if !this.crashed.is_cancelled() => outcome,
                    _ => pending().await,
                }
            }
        });
        Client::new(service, namespace)
    }

    async fn handle(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        self.run.activity.lock().note_request();
        let (call, request) = Call::of(self.cluster, request).await;
        let Some(call) = call else { return Ok(self.upstream.send(request).await?) };
        let is_ignored = call.is_ignored(&self.run.scenario.ignored_resources);
        if call.method.is_safe() && call.target.name.is_none() && !call.resumes() {
            self.run.activity.lock().note_list(&call.resource);
        }
        let _busy = (!is_ignored).then(|| Busy::new(&self.run.activity));
        if call.is_of_leases() {
            self.forward_for_lease(&call, request).await
        } else if is_ignored {
            self.forward(&call, request).await
        } else if call.is_write() {
            self.write(call, request).await
        } else if call.is_watch() {
            self.watch(call, request).await
        } else if call.method.is_safe() && self.run.activity.lock().note_read(&call) {
            self.run.activity.lock().note_strike(call.to_string());
            Ok(status_response(StatusCode::INTERNAL_SERVER_ERROR))
        } else {
            self.forward(&call, request).await
        }
    }

    async fn forward(&self, call: &Call, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        confinement::send(&self.run.sandbox, &self.upstream, call, request).await
    }

    async fn forward_for_lease(
        &self,
        call: &Call,
        request: Request<Body>,
    ) -> Result<Response<Body>, BoxError> {
        if call.is_write() {
            self.run.sandbox.note_lease(call);
        }
        let mut response = pin!(self.forward(call, request));
        if let Ok(prompt) = timeout(SLOW_FOR_A_LEASE, &mut response).await {
            return prompt;
        }
        self.run.activity.lock().lease_was_slow = true;
        // A replica that waits for its Lease cannot work.
        let _busy = Busy::new(&self.run.activity);
        response.await
    }

    async fn write(&self, call: Call, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if !self.run.sandbox.note_write(&call) {
            self.run.report(Problem::WritesOutside(format!("{} {}", call.method, request.uri().path())));
            return pending().await;
        }
        let (number, fault) = self.run.activity.lock().note_write(&call);
        let strike = || self.run.activity.lock().note_strike(call.to_string());
        match fault {
            Some(WriteFault::CrashBefore) => {
                strike();
                return self.crash().await;
            }
            Some(WriteFault::ServerError) => {
                strike();
                return Ok(status_response(StatusCode::INTERNAL_SERVER_ERROR));
            }
            Some(WriteFault::Overlap) => {
                strike();
                let release = self.run.activity.lock().release.clone();
                // The step may be waiting for this very write.
                let _ = timeout(self.run.scenario.patience, release.cancelled()).await;
            }
            // The server itself then refuses the write, and sends the event on which an operator may rely.
            Some(WriteFault::Conflict) if self.run.touch(&call).await => strike(),
            _ => {}
        }

        let response = self.upstream.send(request).await?;
        if response.status() == StatusCode::CREATED {
            self.run.activity.lock().note_creation(&call, number);
        }
        self.run.check_invariants(call.to_string()).await;
        match fault {
            Some(WriteFault::CrashAfter) => {
                strike();
                self.crash().await
            }
            Some(WriteFault::LostResponse) => {
                strike();
                Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into())
            }
            _ => Ok(response),
        }
    }

    async fn crash<T>(&self) -> T {
        self.crashed.cancel();
        pending().await
    }

    async fn watch(&self, call: Call, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if call.resumes() && self.run.activity.lock().take_expiry(&call.resource) {
            return expiry();
        }
        let response = self.forward(&call, request).await?;
        if !response.status().is_success() {
            return Ok(response);
        }
        self.run.activity.lock().note_watch(&call.resource);
        Ok(response.map(|body| self.with_fault(call.resource, body)))
    }

    fn with_fault(&self, watched: Resource, body: Body) -> Body {
        let state = (BodyStream::new(body), self.run.activity.clone(), watched);
        let frames = stream::unfold(state, |(mut frames, activity, watched)| async move {
            let frame = frames.next().await?;
            let fault = activity.lock().note_event(&watched);
            if let Some(fault) = fault {
                let release = activity.lock().release.clone();
                release.cancelled().await;
                if fault == WatchFault::Gap {
                    return None;
                }
            }
            Some((frame, (frames, activity, watched)))
        });
        Body::wrap(StreamBody::new(frames))
    }
}

pub(super) fn status_response(code: StatusCode) -> Response<Body> {
    answer(code, None).map(|status| Body::from(status.into_bytes()))
}

/// The server accepts a watch from an expired resourceVersion, and says so in its only event.
fn expiry() -> Result<Response<Body>, BoxError> {
    let status: Value = serde_json::from_str(answer(StatusCode::GONE, None).body())?;
    let event = format!("{}\n", json!({ "type": "ERROR", "object": status }));
    Ok(Response::builder()
        .header(header::CONTENT_TYPE, "application/json")
        .body(Body::from(event.into_bytes()))?)
}
