//! A view of a client that its owner can cut off.
//!
//! All that a view holds of the client behind it (the dispatcher, requests in progress and response bodies) is kept in
//! slots that the revoker empties. So its connections are released even if nobody polls those requests again.
//!
//! Locks: no slot is locked, and no slot's value is dropped, while the slot table is locked. The value may belong to a
//! nested view, whose `Drop` locks a table.

#[cfg(feature = "ws")]
mod socket;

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

#[cfg(feature = "ws")]
pub(crate) use self::socket::Revocations;
use crate::{
    Error, Result,
    body::Body,
    dispatch::{Dispatch, ResponseFuture},
};

/// Ends a [revocable view](crate::Client::revocable) when dropped.
#[must_use = "dropping the revoker revokes the client at once"]
pub struct Revoker(Arc<SlotTable>);

impl fmt::Debug for Revoker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revoker").finish_non_exhaustive()
    }
}

impl Drop for Revoker {
    fn drop(&mut self) {
        let slots = self.0.slots.lock().take().unwrap_or_default();
        for (_, slot) in slots {
            if let Some(slot) = slot.upgrade() {
                slot.revoke();
            }
        }
    }
}

/// A dispatcher that forwards to `target` until the revoker is dropped.
pub(super) fn view(target: Arc<dyn Dispatch>) -> (Arc<dyn Dispatch>, Revoker) {
    let table = Arc::new(SlotTable { slots: Mutex::new(Some(Slab::new())) });
    let view = RevocableView { target: Revocable::new(&table, target) };
    (Arc::new(view), Revoker(table))
}

/// The slots that one revoker empties.
struct SlotTable {
    /// `None` once revoked.
    slots: Mutex<Option<Slab<Weak<dyn Revoke>>>>,
}

struct RevocableView {
    target: Revocable<Arc<dyn Dispatch>>,
}

impl Dispatch for RevocableView {
    fn dispatch(self: Arc<Self>, request: Request<Body>) -> ResponseFuture {
        Box::pin(async move {
            let table = &self.target.table;
            let target = self.target.get().ok_or(Error::Revoked)?;
            let call = Revocable::new(table, target.dispatch(request));
            let response = poll_fn(move |cx| call.poll(cx, |call, cx| call.poll_unpin(cx))).await??;
            #[cfg(feature = "ws")]
            let response = Revocations::noting(response, table);
            Ok(response.map(|body| Body::wrap(RevocableBody(Some(Revocable::new(table, body))))))
        })
    }

    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>> {
        self.target.get()?.unrevocable()
    }

    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch> {
        let Some(target) = self.target.get() else { return self };
        Arc::new(Self { target: Revocable::new(&self.target.table, target.with_own_connections()) })
    }
}

trait Revoke: Send + Sync {
    fn revoke(&self);
}

struct Slot<T> {
    /// `None` once revoked.
    value: Option<T>,
    /// Wakes the task that last polled the value.
    waker: Waker,
}

impl<T: Send> Revoke for Mutex<Slot<T>> {
    fn revoke(&self) {
        let empty = Slot { value: None, waker: Waker::noop().clone() };
        let revoked = std::mem::replace(&mut *self.lock(), empty);
        drop(revoked.value);
        revoked.waker.wake();
    }
}

/// A value that the revoker may take away.
struct Revocable<T> {
    slot: Arc<Mutex<Slot<T>>>,
    table: Arc<SlotTable>,
    /// The slot's key in the table, unless that was already revoked.
    key: Option<usize>,
}

impl<T: Send + 'static> Revocable<T> {
    /// If the table is already revoked, the value is dropped at once.
    fn new(table: &Arc<SlotTable>, value: T) -> Self {
        let slot = Arc::new(Mutex::new(Slot { value: Some(value), waker: Waker::noop().clone() }));
        let weak_slot = Arc::downgrade(&slot);
        let key = table.slots.lock().as_mut().map(|slots| slots.insert(weak_slot));
        if key.is_none() {
            slot.revoke();
        }
        Self { slot, table: table.clone(), key }
    }

    fn get(&self) -> Option<T>
    where
        T: Clone,
    {
        self.slot.lock().value.clone()
    }

    fn poll<R>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut T, &mut Context<'_>) -> Poll<R>,
    ) -> Poll<Result<R>> {
        let mut slot = self.slot.lock();
        slot.waker.clone_from(cx.waker());
        let value = slot.value.as_mut().ok_or(Error::Revoked)?;
        poll(value, cx).map(Ok)
    }
}

impl<T> Drop for Revocable<T> {
    fn drop(&mut self) {
        if let Some(key) = self.key
            && let Some(slots) = self.table.slots.lock().as_mut()
        {
            slots.try_remove(key);
        }
    }
}

/// Yields [`Error::Revoked`] once, then ends.
struct RevocableBody(Option<Revocable<Body>>);

impl http_body::Body for RevocableBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let Some(body) = &self.0 else { return Poll::Ready(None) };
        body.poll(cx, |body, cx| Pin::new(body).poll_frame(cx)).map(|frame| {
            frame.unwrap_or_else(|revoked| {
                self.0 = None;
                Some(Err(revoked))
            })
        })
    }

    fn size_hint(&self) -> SizeHint {
        let Some(body) = &self.0 else { return SizeHint::default() };
        body.slot.lock().value.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
