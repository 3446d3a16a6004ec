//! One request's way through the proxy.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, Version, header};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::{
    LoggedRequest, State,
    lag::with_lag,
    rule::{self, Effect},
};
use crate::{error::BoxError, upstream::Upstream};

type Answer = Response<BoxBody<Bytes, BoxError>>;

/// Handles the requests of one connection.
#[derive(Clone)]
pub(super) struct Handler {
    pub(super) state: Arc<State>,
    pub(super) connection: usize,
    pub(super) upstream: Upstream<Incoming>,
    pub(super) cut: CancellationToken,
}

impl Handler {
    pub(super) async fn handle(self, request: Request<Incoming>) -> Result<Answer, BoxError> {
        let seen = LoggedRequest::new(&request, self.connection);
        let number = self.state.log.lock().push(seen.clone());
        let entry = LogEntry { number, state: self.state.clone() };
        // Conditions are the user's code, which must not run under a lock.
        let rules = self.state.rules.lock().clone();
        let outcome = match rules.iter().filter(|rule| !rule.is_lag()).find_map(|rule| rule.effect_on(&seen))
        {
            None | Some(Effect::Lag(_)) => self.forward(request, &seen).await,
            Some(Effect::Answer { code, retry_after }) => {
                // An unread body would end an HTTP/1.1 connection.
                let mut body = request.into_body();
                while let Some(Ok(_)) = body.frame().await {}
                Ok(rule::answer(code, retry_after).map(|body| body.map_err(BoxError::from).boxed()))
            }
            Some(Effect::Delay(duration)) => {
                tokio::time::sleep(duration).await;
                self.forward(request, &seen).await
            }
            Some(Effect::Hang) => std::future::pending().await,
            Some(Effect::Cut) => Err("cut".into()),
            Some(Effect::LoseResponse) => self.forward(request, &seen).await.and(Err("lost".into())),
            Some(Effect::ResetResponse) => match self.forward(request, &seen).await {
                // hyper resets the stream of a handler that fails.
                Ok(_) => return Err("reset".into()),
                failed => failed,
            },
        };
        // Any failure closes the client's connection. A 502 would be an answer that the real server never gave.
        let response = outcome.inspect_err(|_| self.cut.cancel())?;
        entry.update(|logged| logged.answered(response.status(), response.headers()));
        Ok(response.map(|body| {
            body.map_frame(move |frame| {
                let bytes = frame.data_ref().map_or(0, Bytes::len);
                entry.update(|logged| logged.response_bytes += bytes as u64);
                frame
            })
            .boxed()
        }))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        seen: &LoggedRequest,
    ) -> Result<Answer, BoxError> {
        *request.uri_mut() = format!("{}{}", self.state.server_url, seen.uri).parse()?;
        *request.version_mut() = Version::HTTP_2;
        request.headers_mut().remove(header::HOST);
        let mut response = self.upstream.request(request).await?;
        *response.version_mut() = seen.version;
        let response = response.map(|body| body.map_err(BoxError::from).boxed());
        if !seen.is_watch() || !response.status().is_success() {
            return Ok(response);
        }
        Ok(response.map(|body| with_lag(self.state.clone(), seen.clone(), body)))
    }
}

/// A request's line in the log, which counts as open while this lives.
struct LogEntry {
    state: Arc<State>,
    number: usize,
}

impl LogEntry {
    fn update(&self, change: impl FnOnce(&mut LoggedRequest)) {
        if let Some(logged) = self.state.log.lock().get_mut(self.number) {
            change(logged);
        }
    }
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        self.update(|logged| logged.open = false);
    }
}
