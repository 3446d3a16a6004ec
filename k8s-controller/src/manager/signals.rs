use std::io;

use futures::{StreamExt, stream, stream::BoxStream};

/// One item for each Ctrl-C and SIGTERM from now on.
pub(super) fn terminations() -> io::Result<BoxStream<'static, ()>> {
    #[cfg(unix)]
    let listeners = {
        use tokio::signal::unix::{SignalKind, signal};
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]
    };
    #[cfg(windows)]
    let listeners = [tokio::signal::windows::ctrl_c()?];

    Ok(stream::select_all(listeners.map(|mut it| stream::poll_fn(move |cx| it.poll_recv(cx)))).boxed())
}
