//! All inputs of a controller, taking turns.

use std::task::{Context, Poll};

use futures::{
    StreamExt,
    stream::{FuturesUnordered, StreamFuture},
};
use kube_client::Resource;

use super::input::{Input, Inputs};

/// Items taken in one go, before runs are started and other tasks get a turn.
const BATCH: usize = 256;
/// Items taken from one input in a row. Going back in line costs an allocation.
const STREAK: usize = 32;

/// Only the inputs that were woken are polled.
pub(super) struct Merged<K: Resource>(FuturesUnordered<StreamFuture<Inputs<K>>>);

impl<K: Resource> Merged<K> {
    pub(super) fn new(first: Inputs<K>) -> Self {
        Self(FuturesUnordered::from_iter([first.into_future()]))
    }

    pub(super) fn push(&mut self, input: Inputs<K>) {
        self.0.push(input.into_future());
    }

    /// Whether all inputs have ended.
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hands over items that are ready, each before its input is polled again. The task is woken for the rest.
    pub(super) fn take_some(&mut self, cx: &mut Context<'_>, mut take: impl FnMut(Input<K>)) {
        let mut taken = 0;
        while taken < BATCH {
            let Poll::Ready(Some((first, mut input))) = self.0.poll_next_unpin(cx) else { return };
            let (mut next, end) = (Poll::Ready(first), taken + STREAK);
            while let Poll::Ready(Some(item)) = next {
                take(item);
                taken += 1;
                next = if taken < end { input.poll_next_unpin(cx) } else { Poll::Pending };
            }
            if next.is_pending() {
                self.push(input);
            }
        }
        cx.waker().wake_by_ref();
    }
}
