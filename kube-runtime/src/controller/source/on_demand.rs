//! Inputs that passes add to their controller while it runs, for kinds that no declaration names.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    task::{Context, Poll},
};

use futures::FutureExt;
use kube_client::Resource;
use tokio::sync::{mpsc, oneshot};

use super::{Input, SecondaryInformer};
use crate::{cache::informer::Change, controller::backlog::Backlog, object::ObjectRef};

/// The changes that may wait before states are skipped, at the cost of a run of every object.
const CAPACITY: usize = 4096;

/// Hands inputs to a running controller.
pub(crate) struct InputSender<K: Resource>(pub(super) mpsc::UnboundedSender<Box<dyn Input<K>>>);

impl<K: Resource + 'static> InputSender<K> {
    /// The input ends when `released` completes.
    pub(crate) fn add<Other, M>(
        &self,
        mut input: SecondaryInformer<Other, M>,
        released: oneshot::Receiver<()>,
    ) where
        Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
        M: FnMut(&Change<Other>) -> Vec<ObjectRef<K>> + Send + 'static,
    {
        // Few of the objects may use the kind. Those that wait for it repeat their passes by themselves.
        input.reports_serving = false;
        // The pass reads the cache at once, and a deletion before the controller's next turn must not be missed.
        input.subscribe(|| Arc::new(AtomicUsize::new(CAPACITY)));
        // It fails only if the controller has been dropped.
        let _ = self.0.send(Box::new(UntilReleased { input, released }));
    }
}

struct UntilReleased<I> {
    input: I,
    released: oneshot::Receiver<()>,
}

impl<K: Resource, I: Input<K>> Input<K> for UntilReleased<I> {
    fn poll_item(&mut self, cx: &mut Context<'_>, backlog: &mut Backlog<K>) -> Poll<Option<()>> {
        if self.released.poll_unpin(cx).is_ready() {
            return Poll::Ready(None);
        }
        self.input.poll_item(cx, backlog)
    }
}
