//! Holds back the events of watches.
//!
//! A watch looks at the rules whenever bytes arrive from the server, so a lag also reaches a watch that is already open.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use futures::{future, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::BoxBody};
use tokio::time::Instant;

use super::{Injection, LoggedRequest, State};
use crate::error::BoxError;

type Body = BoxBody<Bytes, BoxError>;

/// With this much held, no more is read. The server then ends the watch, as it does for any slow reader.
const MAX_HELD_BYTES: usize = 64 << 20;

struct Held {
    frame: Result<Frame<Bytes>, BoxError>,
    arrived: Instant,
    lag: Option<Injection>,
}

impl Held {
    fn len(&self) -> usize {
        self.frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len)
    }
}

struct LaggingBody {
    state: Arc<State>,
    request: LoggedRequest,
    /// `None` once it has ended.
    upstream: Option<Body>,
    held: VecDeque<Held>,
    held_bytes: usize,
    /// The lags that were tried on this watch, each with whether it matched. So each counts the watch once.
    verdicts: Vec<(Injection, bool)>,
}

/// The body of a watch's response, with each piece held for as long as a rule says.
pub(super) fn with_lag(state: Arc<State>, request: LoggedRequest, body: Body) -> Body {
    let mut body = LaggingBody {
        state,
        request,
        upstream: Some(body),
        held: VecDeque::new(),
        held_bytes: 0,
        verdicts: Vec::new(),
    };
    // A new watch counts as a hit before its first event.
    body.current_lag();
    let frames = stream::unfold(body, |mut body| async move { Some((body.next_frame().await?, body)) });
    BodyExt::boxed(StreamBody::new(frames))
}

impl LaggingBody {
    fn current_lag(&mut self) -> Option<Injection> {
        self.verdicts.retain(|(lag, _)| !lag.is_removed());
        // Conditions are the user's code, which must not run under a lock.
        let rules = self.state.rules.lock().clone();
        for lag in rules.into_iter().filter(|rule| rule.is_lag() && !rule.is_removed()) {
            if !self.verdicts.iter().any(|(tried, _)| tried.is_clone_of(&lag)) {
                let matches = lag.effect_on(&self.request).is_some();
                self.verdicts.push((lag, matches));
            }
        }
        self.verdicts.iter().find(|(_, matches)| *matches).map(|(lag, _)| lag.clone())
    }

    async fn next_frame(&mut self) -> Option<Result<Frame<Bytes>, BoxError>> {
        while self.upstream.is_some() || !self.held.is_empty() {
            let release = async {
                match self.held.front() {
                    Some(Held { lag: Some(lag), arrived, .. }) => lag.released(*arrived).await,
                    Some(Held { lag: None, .. }) => {}
                    None => future::pending().await,
                }
            };
            let arrival = async {
                match self.upstream.as_mut().filter(|_| self.held_bytes < MAX_HELD_BYTES) {
                    Some(upstream) => upstream.frame().await,
                    None => future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = release => break,
                frame = arrival => self.hold(frame),
            }
        }
        let held = self.held.pop_front()?;
        self.held_bytes -= held.len();
        Some(held.frame)
    }

    fn hold(&mut self, frame: Option<Result<Frame<Bytes>, BoxError>>) {
        if !matches!(frame, Some(Ok(_))) {
            self.upstream = None;
        }
        if let Some(frame) = frame {
            let held = Held { frame, arrived: Instant::now(), lag: self.current_lag() };
            self.held_bytes += held.len();
            self.held.push_back(held);
        }
    }
}
