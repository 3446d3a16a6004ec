//! The signals that ask a process to stop.

use std::io;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

/// One item for each Ctrl-C and SIGTERM from now on. The process no longer ends on them by itself.
///
/// # Errors
///
/// If the process cannot listen for them.
#[doc(hidden)]
pub fn termination_signals() -> io::Result<BoxStream<'static, ()>> {
    #[cfg(unix)]
    let listeners = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    #[cfg(windows)]
    let listeners = [tokio::signal::windows::ctrl_c()?];

    let streams = listeners.map(|mut listener| stream::poll_fn(move |cx| listener.poll_recv(cx)));
    Ok(stream::select_all(streams).boxed())
}
