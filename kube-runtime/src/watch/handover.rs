//! What a watcher tells a reflector besides its events.
//!
//! A reflector reads its watcher through a program's own adapters, which pass on nothing but events. They do so within
//! one poll, so what the watcher leaves on the thread reaches the reflector together with the event.

use std::{
    any::{Any, TypeId},
    cell::Cell,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::Stream;
use kube_client::api::{Frame, KeptDecoder};

use super::{adapters::backoff::StreamBackoff, backoff::ExponentialBackoff, list_watch::ListControl};

thread_local! {
    /// The type of the stream that a reflector is polling.
    static POLLED: Cell<Option<TypeId>> = const { Cell::new(None) };
    /// A [`Source`].
    static SOURCE: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
    static CONTROL: Cell<Option<Arc<ListControl>>> = const { Cell::new(None) };
}

/// The bytes from which an event's object was decoded. They decode to that very object again.
pub(crate) struct Source<K> {
    pub(crate) frame: Frame<K>,
    pub(crate) decoder: KeptDecoder<K>,
}

pub(crate) struct Handover<K> {
    pub(crate) source: Option<Source<K>>,
    /// That of a watcher that has just ended a list.
    pub(crate) control: Option<Arc<ListControl>>,
}

/// Polls a reflector's stream, and takes what a watcher inside it has left.
pub(crate) fn poll<S: Stream, K: 'static>(
    stream: Pin<&mut S>,
    cx: &mut Context<'_>,
) -> (Poll<Option<S::Item>>, Handover<K>) {
    // What is there before this poll comes from some other watcher.
    drop((SOURCE.take(), CONTROL.take()));
    POLLED.set(Some(typeid::of::<S>()));
    let polled = stream.poll_next(cx);
    POLLED.set(None);
    let source = SOURCE.take().and_then(|source| source.downcast().ok()).map(|source| *source);
    (polled, Handover { source, control: CONTROL.take() })
}

/// Leaves the source of the event that a watcher of the type `W` is about to yield. Only the types of the streams can
/// prove that no adapter changes the object on its way.
pub(super) fn offer_source<W: 'static, K: 'static>(source: Source<K>) {
    let unchanged = [TypeId::of::<W>(), TypeId::of::<StreamBackoff<W, ExponentialBackoff>>()];
    if POLLED.get().is_some_and(|polled| unchanged.contains(&polled)) {
        SOURCE.set(Some(Box::new(source)));
    }
}

pub(super) fn offer_control(control: &Arc<ListControl>) {
    CONTROL.set(Some(Arc::clone(control)));
}
