//! Runs all the futures of an HTTP/2 connection in one task, which writes only when it has nothing else to do.
//!
//! hyper would spawn a task for the socket, one for each response and one for each request's body. Each handover between
//! them can wake another thread, and each frame would go out in a system call of its own. Here a request's head and body
//! share one write, as do requests that are made together. Nothing is delayed to wait for more.

use std::{
    convert::identity,
    future::poll_fn,
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker, ready},
};

use futures::{StreamExt, channel::mpsc, future::BoxFuture, task::AtomicWaker};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::coop,
};

/// Adds futures to the task. That ends once they all have, and no `Spawner` is left.
#[derive(Clone)]
pub(super) struct Spawner(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, future: F) {
        // It fails only if the runtime has shut down, which drops any future.
        let _ = self.0.unbounded_send(Box::pin(future));
    }
}

/// Starts the task for a socket.
pub(super) fn spawn<S>(socket: S) -> (Spawner, GatedSocket<S>) {
    let (spawner, futures) = mpsc::unbounded();
    // The client's preface is written by whoever dials.
    let gate = Arc::new(WriteGate { is_open: true.into(), writer: AtomicWaker::new() });
    tokio::spawn(run(futures.for_each_concurrent(None, identity), gate.clone()));
    (Spawner(spawner), GatedSocket { socket, gate })
}

async fn run(futures: impl Future<Output = ()>, gate: Arc<WriteGate>) {
    let mut futures = pin!(futures);
    let wakes = Arc::<LocalWakes>::default();
    let waker = Waker::from(wakes.clone());
    poll_fn(|cx| {
        wakes.task.register(cx.waker());
        loop {
            let budget = ready!(coop::poll_proceed(cx));
            wakes.state.store(POLLING, SeqCst);
            if futures.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                return Poll::Ready(());
            }
            if wakes.state.load(SeqCst) == POLLING {
                gate.admit_writer();
            }
            if wakes.state.swap(IDLE, SeqCst) == POLLING {
                return Poll::Pending;
            }
            budget.made_progress();
        }
    })
    .await;
}

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// Keeps from the runtime the wakes that come while the task is running. For each, it would rouse another thread.
#[derive(Default)]
struct LocalWakes {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for LocalWakes {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == IDLE {
            self.task.wake();
        }
    }
}

/// It is open from when the task runs out of other work until the writer has flushed.
///
/// The task does run out: the frames that wait are bounded, and so are the windows within which the server may send.
struct WriteGate {
    is_open: AtomicBool,
    writer: AtomicWaker,
}

impl WriteGate {
    fn poll_open(&self, cx: &Context<'_>) -> Poll<()> {
        if self.is_open.load(SeqCst) {
            return Poll::Ready(());
        }
        // The writer runs within the task, so the gate cannot open in between.
        self.writer.register(cx.waker());
        Poll::Pending
    }

    fn admit_writer(&self) {
        if let Some(writer) = self.writer.take() {
            self.is_open.store(true, SeqCst);
            writer.wake();
        }
    }
}

pub(super) struct GatedSocket<S> {
    socket: S,
    gate: Arc<WriteGate>,
}

impl<S: AsyncRead + Unpin> AsyncRead for GatedSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for GatedSocket<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.gate.poll_open(cx));
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.socket).poll_flush(cx));
        self.gate.is_open.store(false, SeqCst);
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use hyper::rt::Executor;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        sync::oneshot,
        time::{Duration, timeout},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_for_the_other_futures_and_no_longer() {
        let (near, mut far) = duplex(1);
        let (spawner, mut socket) = spawn(near);
        let (steps, taken) = mpsc::unbounded();
        let (wake_other, woken) = oneshot::channel();
        let other_steps = steps.clone();
        spawner.execute(async move {
            woken.await.unwrap();
            other_steps.unbounded_send("other").unwrap();
        });
        spawner.execute(async move {
            socket.flush().await.unwrap();
            wake_other.send(()).unwrap();
            socket.write_u8(1).await.unwrap();
            steps.unbounded_send("written").unwrap();
            socket.write_all(&[2; 1000]).await.unwrap();
        });
        drop(spawner);

        let mut received = Vec::new();
        timeout(Duration::from_millis(1), far.read_to_end(&mut received)).await.unwrap().unwrap();
        assert_eq!(received.len(), 1001);
        assert_eq!(taken.collect::<Vec<_>>().await, ["other", "written"]);
    }
}
