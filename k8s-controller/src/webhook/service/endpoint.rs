//! One webhook's path: it reads the request in time, and runs the program's code where that can harm no other request.

use std::{fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Client, core::error_chain::panic_message};
use tokio::{
    runtime::Handle,
    sync::{OnceCell, Semaphore},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, instrument::WithSubscriber};

use super::{
    Answer, Refusal,
    body::{Budget, Share},
};
use crate::webhook::{Hook, admission, conversion::Converter};

/// The API server's, which cannot be configured.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);
/// A thread that a handler blocks cannot be taken back. This keeps one webhook from using up tokio's 512.
const MAX_CALLS: usize = 128;

pub(super) enum Purpose {
    Admission(Box<Hook>),
    Conversion(Box<dyn Converter>, Box<CustomResourceDefinition>),
}

pub(super) struct Endpoint {
    pub(super) name: String,
    pub(super) purpose: Purpose,
    budget: Budget,
    calls: Arc<Semaphore>,
}

impl Endpoint {
    pub(super) fn new(name: String, budget: Budget, purpose: Purpose) -> Self {
        Self { name, purpose, budget, calls: Arc::new(Semaphore::new(MAX_CALLS)) }
    }

    pub(super) async fn answer<B>(
        self: Arc<Self>,
        body: B,
        client: Arc<OnceCell<Client>>,
    ) -> Result<Answer, Refusal>
    where
        B: Body<Data = Bytes, Error: Display>,
    {
        let callers_timeout = match &self.purpose {
            Purpose::Admission(hook) => hook.timeout,
            Purpose::Conversion(..) => CONVERSION_TIMEOUT,
        };
        // The answer comes before the caller gives up, so that the user learns the cause.
        let (body_time, total_time) = (callers_timeout / 2, callers_timeout * 9 / 10);
        let deadline = Instant::now() + total_time;

        let Ok(read) = timeout(body_time, self.budget.read(body)).await else {
            let message = format!("the body did not arrive within {body_time:?}");
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let (body, share) = read?;
        let answer = timeout_at(deadline, self.call_on_own_thread(body, share, client)).await;
        answer.unwrap_or_else(|_| {
            Err(Refusal::failure(format!("the handler did not answer within {total_time:?}")))
        })
    }

    /// Dropping the future cancels the handler at its next `await`.
    async fn call_on_own_thread(
        self: Arc<Self>,
        body: Vec<u8>,
        share: Share,
        client: Arc<OnceCell<Client>>,
    ) -> Result<Answer, Refusal> {
        // Requests that waited for a slot would hold the connections that other webhooks need.
        let slot = Arc::clone(&self.calls).try_acquire_owned().map_err(|_| {
            Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_CALLS} calls of this webhook are under way"),
            )
        })?;
        let abandoned = CancellationToken::new();
        let _abandon_if_dropped = abandoned.clone().drop_guard();
        let call = async move {
            let _slot = slot;
            let answer = match &self.purpose {
                Purpose::Admission(hook) => admission::answer(hook, &body, &client).await?,
                Purpose::Conversion(converter, _) => converter.answer(&body)?,
            };
            Ok(Answer { json: share.held_by(answer.json), ..answer })
        };
        let call = abandoned.run_until_cancelled_owned(call).in_current_span().with_current_subscriber();
        let runtime = Handle::current();
        match tokio::task::spawn_blocking(move || runtime.block_on(call))
            .await
            .map_err(|error| error.try_into_panic())
        {
            Ok(Some(answer)) => answer,
            Ok(None) | Err(Err(_)) => Err(Refusal::failure("the server is shutting down")),
            Err(Ok(panic)) => {
                // The message may quote anything, so the user does not get it.
                tracing::error!(panic = panic_message(&*panic), "a webhook's handler panicked");
                Err(Refusal::failure("the handler panicked"))
            }
        }
    }
}
