//! The sources of a controller's triggers, which take turns.

mod informers;
mod on_demand;
mod streams;
pub(super) mod trigger;

use std::task::{Context, Poll};

use kube_client::Resource;
use tokio::sync::mpsc;

pub(super) use self::{
    informers::{PrimaryInformer, SecondaryInformer},
    on_demand::InputSender,
    streams::{StreamInput, handle_primary_item, with_undecodable},
};
use super::backlog::Backlog;
use crate::watch::time_slice::TimeSlice;

/// Items taken in one go, before runs are started.
const BATCH: usize = 256;
/// Items taken from one input in a row.
const STREAK: usize = 32;

pub(super) trait Input<K: Resource>: Send {
    /// Applies one item to the backlog. `None` means that the input has ended.
    ///
    /// An item that triggers nothing counts too, so that the engine can look at the clock after each call of a user's
    /// mapper or predicate.
    fn poll_item(&mut self, cx: &mut Context<'_>, backlog: &mut Backlog<K>) -> Poll<Option<()>>;

    /// Applies all joins and leaves of clusters that wait.
    fn take_membership(&mut self, _backlog: &mut Backlog<K>) {}
}

pub(super) struct Inputs<K: Resource> {
    /// The primary input is first, until it ends.
    inputs: Vec<Box<dyn Input<K>>>,
    next: usize,
    /// Those that passes add while the controller runs.
    arriving: Option<mpsc::UnboundedReceiver<Box<dyn Input<K>>>>,
}

impl<K: Resource> Inputs<K> {
    pub(super) fn new(primary: impl Input<K> + 'static) -> Self {
        Self { inputs: vec![Box::new(primary)], next: 0, arriving: None }
    }

    pub(super) fn push(&mut self, input: impl Input<K> + 'static) {
        self.inputs.push(Box::new(input));
    }

    /// A way to add inputs later. There is one at a time.
    pub(super) fn sender(&mut self) -> InputSender<K> {
        let (sender, arriving) = mpsc::unbounded_channel();
        self.arriving = Some(arriving);
        InputSender(sender)
    }

    pub(super) fn have_ended(&self) -> bool {
        self.inputs.is_empty()
    }

    pub(super) fn take_membership(&mut self, backlog: &mut Backlog<K>) {
        for input in &mut self.inputs {
            input.take_membership(backlog);
        }
    }

    /// Applies items until all inputs are pending, or until it is the turn of something else. Returns whether some may
    /// be left, for which no input will wake the task.
    pub(super) fn take_some(
        &mut self,
        cx: &mut Context<'_>,
        backlog: &mut Backlog<K>,
        slice: TimeSlice,
    ) -> bool {
        while let Some(Poll::Ready(Some(input))) =
            self.arriving.as_mut().map(|arriving| arriving.poll_recv(cx))
        {
            self.inputs.push(input);
        }
        let mut taken = 0;
        let mut pending_in_a_row = 0;
        'inputs: while pending_in_a_row < self.inputs.len() {
            let position = self.next % self.inputs.len();
            self.next = position + 1;
            for _ in 0..STREAK {
                match self.inputs[position].poll_item(cx, backlog) {
                    Poll::Ready(Some(())) => taken += 1,
                    Poll::Ready(None) => {
                        self.inputs.remove(position);
                        pending_in_a_row = 0;
                        continue 'inputs;
                    }
                    Poll::Pending => {
                        pending_in_a_row += 1;
                        continue 'inputs;
                    }
                }
                if taken == BATCH || slice.is_over() {
                    return true;
                }
            }
            pending_in_a_row = 0;
        }
        false
    }
}
