//! Lets reconciles act only while their replica holds the Lease.
//!
//! The election opens the fence until its renew deadline, and moves that on with each renewal. Every reconcile looks at
//! the clock each time before it is polled. So it stops at its next `await` once the deadline has passed, even if the
//! election's task and the controller's are both stuck. Nothing can stop it between two `await`s.
//!
//! Under sharding each bucket has a fence of its own, which can also stop admitting while its reconciles finish.
//!
//! The fence also counts the reconciles that still exist, so that the Lease is not given up while one may act.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::watch::moment::Moment;

tokio::task_local! {
    /// `LeaderElection::run` takes any future, and has no way to hand an argument to the controllers inside it.
    static CURRENT: Fence;
}

/// Holds back the reconciles of the controllers that are polled within its [`scope`](Self::scope). It starts closed.
///
/// [`LeaderElection::run`](crate::LeaderElection::run) has one of its own. Use this to renew the Lease apart from the work, with
/// [`campaign`](crate::LeaderElection::campaign).
#[derive(Clone, Default)]
pub struct Fence(Arc<FenceState>);

#[derive(Default)]
struct FenceState {
    gate: Mutex<Gate>,
    permits: watch::Sender<usize>,
}

#[derive(Default)]
struct Gate {
    term: Option<Term>,
    /// The controllers that found the fence closed.
    waiting: Vec<Waker>,
}

struct Term {
    began: Moment,
    deadline: Instant,
    /// The runtime whose clock `deadline` is on. A program's tests may have paused that of its own.
    clock: Handle,
    /// Whether only the reconciles under way may go on.
    is_draining: bool,
    ended: CancellationToken,
}

impl Gate {
    fn open_term(&self) -> Option<&Term> {
        self.term.as_ref().filter(|term| {
            let _clock = term.clock.enter();
            Instant::now() < term.deadline
        })
    }

    fn admitting_term(&self) -> Option<&Term> {
        self.open_term().filter(|term| !term.is_draining)
    }

    /// Returns when the term began.
    fn open_until(&mut self, deadline: Instant) -> Moment {
        let term = self.term.get_or_insert_with(|| Term {
            began: Moment::now(),
            deadline,
            clock: Handle::current(),
            is_draining: false,
            ended: CancellationToken::new(),
        });
        term.deadline = deadline;
        self.waiting.drain(..).for_each(Waker::wake);
        term.began
    }

    fn end_term(&mut self) {
        if let Some(term) = self.term.take() {
            term.ended.cancel();
        }
    }
}

impl Fence {
    /// The fence around the code that is being polled.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Puts the fence around `work`. Tasks that it spawns are outside, except for a controller's reconciles.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    /// Opens the fence, or keeps it open, until a time on the current runtime's clock.
    pub(crate) fn open_until(&self, deadline: Instant) {
        self.0.gate.lock().open_until(deadline);
    }

    /// Like [`open_until`](Self::open_until), but never prolongs a term that has run out. So a reconcile that was turned
    /// away can be made up for when the next term begins. Returns when the present one began.
    pub(crate) fn open_unbroken_until(&self, deadline: Instant) -> Moment {
        let mut gate = self.0.gate.lock();
        if gate.admitting_term().is_none() {
            gate.end_term();
        }
        gate.open_until(deadline)
    }

    /// Lets no more reconciles start in this term, and those under way go on until `deadline`.
    pub(crate) fn drain_until(&self, deadline: Instant) {
        let mut gate = self.0.gate.lock();
        if gate.open_term().is_none() {
            gate.end_term();
        }
        if let Some(term) = &mut gate.term {
            term.deadline = deadline;
            term.is_draining = true;
        }
    }

    /// Cancels the reconciles under way, and lets none start.
    pub(crate) fn close(&self) {
        self.0.gate.lock().end_term();
    }

    /// Admits one reconcile, as soon as the fence is open.
    pub(crate) fn poll_permit(&self, cx: &Context<'_>) -> Poll<Permit> {
        let mut gate = self.0.gate.lock();
        let Some(term) = gate.admitting_term() else {
            if !gate.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
                gate.waiting.push(cx.waker().clone());
            }
            return Poll::Pending;
        };
        Poll::Ready(self.permit_in(term))
    }

    /// Admits one reconcile, if the fence is open now.
    pub(crate) fn try_permit(&self) -> Option<Permit> {
        self.0.gate.lock().admitting_term().map(|term| self.permit_in(term))
    }

    /// `term` is borrowed from under the gate's lock, so no permit appears after `close` or `drain_until` has returned.
    fn permit_in(&self, term: &Term) -> Permit {
        self.0.permits.send_modify(|permits| *permits += 1);
        Permit { fence: self.clone(), term_began: term.began, term_ended: term.ended.clone() }
    }

    /// Waits for the fence to open. The future that this gives runs `work` like a reconcile: for as long as the term
    /// lasts, and with `None` as its result after that.
    pub async fn admit<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        poll_fn(|cx| self.poll_permit(cx)).await.guard(work)
    }

    /// Waits until no admitted reconcile is left.
    pub(crate) async fn drained(&self) {
        // The wait fails only without a sender, and `self` holds it.
        let _ = self.0.permits.subscribe().wait_for(|permits| *permits == 0).await;
    }

    pub(crate) fn is_drained(&self) -> bool {
        *self.0.permits.borrow() == 0
    }

    /// Whether a reconcile could start.
    pub(crate) fn is_open(&self) -> bool {
        self.0.gate.lock().admitting_term().is_some()
    }

    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn downgrade(&self) -> WeakFence {
        WeakFence(Arc::downgrade(&self.0))
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").field("permits", &*self.0.permits.borrow()).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct WeakFence(Weak<FenceState>);

impl WeakFence {
    pub(crate) fn upgrade(&self) -> Option<Fence> {
        self.0.upgrade().map(Fence)
    }
}

/// One reconcile's leave to run in one term. It counts until it is dropped.
pub(crate) struct Permit {
    fence: Fence,
    pub(crate) term_began: Moment,
    term_ended: CancellationToken,
}

impl Permit {
    /// Polls `work` for as long as the term lasts, and gives `None` after that. `work` is dropped before the permit.
    pub(crate) async fn guard<F: Future>(self, work: F) -> Option<F::Output> {
        let mut work = pin!(work);
        let mut term_ended = pin!(self.term_ended.cancelled());
        poll_fn(|cx| {
            let is_over =
                term_ended.as_mut().poll(cx).is_ready() || self.fence.0.gate.lock().open_term().is_none();
            if is_over { Poll::Ready(None) } else { work.as_mut().poll(cx).map(Some) }
        })
        .await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.fence.0.permits.send_modify(|permits| *permits -= 1);
    }
}
