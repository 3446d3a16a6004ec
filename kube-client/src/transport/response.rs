//! The body of a response that came over one of the pool's connections.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::{connection::StreamPermit, deadline::Deadline};
use crate::{Error, Result};

/// A response body under its deadline. It returns its permit as soon as it ends or fails.
pub(super) struct ResponseBody(Option<InFlight>);

struct InFlight {
    incoming: Incoming,
    deadline: Deadline,
    permit: StreamPermit,
}

impl ResponseBody {
    pub(super) fn new(incoming: Incoming, deadline: Deadline, permit: StreamPermit) -> Self {
        let mut body = Self(Some(InFlight { incoming, deadline, permit }));
        if body.is_end_stream() {
            body.finish();
        }
        body
    }

    fn finish(&mut self) {
        if let Some(in_flight) = self.0.take() {
            in_flight.permit.finish();
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Some(InFlight { incoming, deadline, permit }) = &mut self.0 else { return Poll::Ready(None) };
        let frame = match ready!(deadline.poll(cx, |cx| Pin::new(incoming).poll_frame(cx))) {
            Ok(frame) => frame.map(|frame| frame.map_err(Error::HyperError)),
            Err(timeout) => {
                permit.retire_connection();
                Some(Err(timeout))
            }
        };
        match frame {
            // The permit is dropped unfinished, which retires an HTTP/1.1 connection.
            Some(Err(_)) => self.0 = None,
            Some(Ok(_)) if !self.is_end_stream() => {}
            _ => self.finish(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|in_flight| in_flight.incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |in_flight| in_flight.incoming.size_hint())
    }
}
