//! A view of a client that its owner can cut off.
//!
//! Requests and bodies in progress are kept in slots that the revoker can empty, so that their connections are
//! released even if their holders never poll them again.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures::FutureExt;
use http::Request;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use slab::Slab;

use super::{Body, Dispatch, ResponseFuture};
use crate::{Error, Result};

/// Ends a [revocable view](crate::Client::revocable) when dropped.
#[must_use = "dropping the revoker revokes the client at once"]
pub struct Revoker(Arc<Gate>);

impl fmt::Debug for Revoker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revoker").finish_non_exhaustive()
    }
}

impl Drop for Revoker {
    fn drop(&mut self) {
        let open = self.0.0.lock().take();
        for (_, slot) in open.into_iter().flat_map(|open| open.slots) {
            if let Some(slot) = slot.upgrade() {
                slot.revoke();
            }
        }
    }
}

/// A dispatcher that forwards to `original` until the revoker is dropped.
pub(super) fn view(original: Arc<dyn Dispatch>) -> (Arc<dyn Dispatch>, Revoker) {
    let gate = Arc::new(Gate(Mutex::new(Some(Open { original, slots: Slab::new() }))));
    (gate.clone(), Revoker(gate))
}

struct Gate(Mutex<Option<Open>>);

struct Open {
    original: Arc<dyn Dispatch>,
    slots: Slab<Weak<dyn Revoke>>,
}

impl Dispatch for Gate {
    fn dispatch(self: Arc<Self>, request: Request<Body>) -> ResponseFuture {
        Box::pin(async move {
            let original = self.0.lock().as_ref().ok_or(Error::Revoked)?.original.clone();
            let call = Held::new(&self, original.dispatch(request))?;
            let response = poll_fn(move |cx| call.poll(cx, |call, cx| call.poll_unpin(cx))).await??;
            let (head, body) = response.into_parts();
            let body = RevocableBody(Some(Held::new(&self, body)?));
            Ok(http::Response::from_parts(head, Body::wrap(body)))
        })
    }
}

trait Revoke: Send + Sync {
    fn revoke(&self);
}

struct Slot<T> {
    value: Option<T>,
    waker: Waker,
}

impl<T: Send> Revoke for Mutex<Slot<T>> {
    fn revoke(&self) {
        let revoked =
            std::mem::replace(&mut *self.lock(), Slot { value: None, waker: Waker::noop().clone() });
        drop(revoked.value);
        revoked.waker.wake();
    }
}

/// A value that the revoker may take away.
struct Held<T> {
    slot: Arc<Mutex<Slot<T>>>,
    gate: Arc<Gate>,
    key: usize,
}

impl<T: Send + 'static> Held<T> {
    fn new(gate: &Arc<Gate>, value: T) -> Result<Self> {
        let slot = Arc::new(Mutex::new(Slot { value: Some(value), waker: Waker::noop().clone() }));
        let weak = Arc::downgrade(&slot);
        let key = gate.0.lock().as_mut().ok_or(Error::Revoked)?.slots.insert(weak);
        Ok(Self { slot, gate: gate.clone(), key })
    }

    fn poll<R>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut T, &mut Context<'_>) -> Poll<R>,
    ) -> Poll<Result<R>> {
        let mut slot = self.slot.lock();
        slot.waker.clone_from(cx.waker());
        poll(slot.value.as_mut().ok_or(Error::Revoked)?, cx).map(Ok)
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        if let Some(open) = self.gate.0.lock().as_mut() {
            open.slots.try_remove(self.key);
        }
    }
}

/// Yields [`Error::Revoked`] once, then ends.
struct RevocableBody(Option<Held<Body>>);

impl http_body::Body for RevocableBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Some(held) = &self.0 else { return Poll::Ready(None) };
        held.poll(cx, |body, cx| Pin::new(body).poll_frame(cx)).map(|frame| {
            frame.unwrap_or_else(|revoked| {
                self.0 = None;
                Some(Err(revoked))
            })
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.0
            .as_ref()
            .and_then(|held| held.slot.lock().value.as_ref().map(Body::size_hint))
            .unwrap_or_default()
    }
}
