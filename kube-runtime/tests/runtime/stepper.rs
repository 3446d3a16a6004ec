//! A controller whose reconciles the test carries out, one step at a time.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use kube_client::Resource;
use kube_runtime::{
    Controller,
    controller::{Action, Failure, Monitor, QueueStatus, Request},
};
use kube_testkit::eventually;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

enum Order {
    Run(BoxFuture<'static, ()>),
    End(Result<Action, Failure>),
}

pub(crate) struct Stepper<K> {
    turns: mpsc::UnboundedReceiver<Turn<K>>,
    monitor: Monitor,
    _task: AbortOnDropHandle<()>,
}

/// A reconcile that is under way. Dropping it makes it succeed.
pub(crate) struct Turn<K> {
    request: Request<K>,
    orders: mpsc::UnboundedSender<Order>,
}

impl<K: Resource<DynamicType = ()> + Send + Sync + 'static> Stepper<K> {
    pub(crate) fn of(controller: Controller<K>) -> Self {
        let (sender, turns) = mpsc::unbounded_channel();
        let reconcile = move |request, _| {
            let (orders, mut received) = mpsc::unbounded_channel();
            let _ = sender.send(Turn { request, orders });
            async move {
                loop {
                    match received.recv().await {
                        Some(Order::Run(work)) => work.await,
                        Some(Order::End(result)) => return result,
                        None => return Ok(Action::await_change()),
                    }
                }
            }
        };
        let monitor = controller.monitor();
        let task = tokio::spawn(controller.run_requests(reconcile, Arc::new(())).for_each(|_| async {}));
        Self { turns, monitor, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) async fn next(&mut self) -> Turn<K> {
        let turn = tokio::time::timeout(Duration::from_secs(60), self.turns.recv()).await;
        turn.expect("no reconcile has started").unwrap()
    }

    /// Ends a reconcile, and gives the one that follows at once.
    pub(crate) async fn again(&mut self, turn: Turn<K>) -> Turn<K> {
        turn.requeue();
        self.next().await
    }

    /// Lets all further reconciles succeed with nothing done, until `condition` holds.
    pub(crate) async fn idle_until(&mut self, condition: impl Future<Output = ()>) {
        tokio::select! {
            () = condition => {}
            () = async { while self.turns.recv().await.is_some() {} } => panic!("the controller has ended"),
        }
    }

    pub(crate) async fn caches_sync(&self) {
        eventually("the caches to sync", || async {
            self.monitor.watches().iter().all(|watch| watch.synced)
        })
        .await;
    }

    pub(crate) fn queue(&self) -> QueueStatus {
        self.monitor.queue()
    }

    /// Waits until an object has been kept from running for the `count`th time.
    pub(crate) async fn holds(&self, count: u64) {
        eventually("an object to be held", || async { self.queue().write_waits == count }).await;
    }
}

impl<K> Turn<K> {
    /// Polls `work` in the reconcile's own task.
    pub(crate) async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, output) = oneshot::channel();
        assert!(self.orders.send(Order::Run(work.map(|output| drop(sender.send(output))).boxed())).is_ok());
        output.await.unwrap()
    }

    pub(crate) fn requeue(self) {
        self.end(Ok(Action::requeue(Duration::ZERO)));
    }

    pub(crate) fn end(self, result: Result<Action, Failure>) {
        assert!(self.orders.send(Order::End(result)).is_ok());
    }
}

impl<K> std::ops::Deref for Turn<K> {
    type Target = Request<K>;

    fn deref(&self) -> &Request<K> {
        &self.request
    }
}
