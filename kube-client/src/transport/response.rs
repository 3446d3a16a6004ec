use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::{connection::Lease, deadline::Deadline};
use crate::{Error, Result};

/// A response body under its deadline. It gives up its place on the connection as soon as it ends or fails.
pub(super) struct ResponseBody(Option<Open>);

struct Open {
    incoming: Incoming,
    deadline: Deadline,
    lease: Lease,
}

impl ResponseBody {
    pub(super) fn new(incoming: Incoming, deadline: Deadline, lease: Lease) -> Self {
        let mut body = Self(Some(Open { incoming, deadline, lease }));
        if body.is_end_stream() {
            body.finish();
        }
        body
    }

    fn finish(&mut self) {
        if let Some(open) = self.0.take() {
            open.lease.finish();
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Some(Open { incoming, deadline, lease }) = &mut self.0 else { return Poll::Ready(None) };
        let frame = match ready!(deadline.poll(cx, |cx| Pin::new(incoming).poll_frame(cx))) {
            Ok(frame) => frame.map(|frame| frame.map_err(Error::HyperError)),
            Err(timeout) => {
                lease.retire_connection();
                Some(Err(timeout))
            }
        };
        match frame {
            Some(Err(_)) => self.0 = None,
            Some(Ok(_)) if !self.is_end_stream() => {}
            _ => self.finish(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|open| open.incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |open| open.incoming.size_hint())
    }
}
