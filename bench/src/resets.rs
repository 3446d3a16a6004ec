//! What one reset of its connection costs a watcher of all pods.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube_testkit::FaultProxy;

use crate::{process::Worker, results::Figure, server::Server};

/// Longer than any side waits before it checks or lists.
const AFTERMATH: Duration = Duration::from_secs(12);
const BETWEEN_EDITS: Duration = Duration::from_millis(200);
/// client-go takes a watch that ends within a second, and has had no event, for a failure.
const AGE_OF_WATCH: Duration = Duration::from_secs(2);

/// `worker` reports each change, and reaches the server through `proxy`.
pub async fn measure(
    server: &Server,
    proxy: &FaultProxy,
    worker: &mut Worker,
    has_had_event: bool,
) -> Result<Vec<(Figure, f64)>> {
    worker.next().await?;
    let pod = server.any_pod().await?;
    let mut edit = async || {
        worker.resume().await?;
        let sent = Instant::now();
        server.touch(&pod).await?;
        worker.arrive().await?;
        anyhow::Ok(sent.elapsed().as_secs_f64())
    };
    if has_had_event {
        edit().await?;
    }
    tokio::time::sleep(AGE_OF_WATCH).await;

    let (before, reset) = (proxy.traffic(), Instant::now());
    proxy.cut();
    let first = edit().await?;
    let mut longest = first;
    while reset.elapsed() < AFTERMATH {
        tokio::time::sleep(BETWEEN_EDITS).await;
        longest = longest.max(edit().await?);
    }
    let after = proxy.traffic();
    let bytes = after.bytes_to_clients + after.bytes_from_clients
        - before.bytes_to_clients
        - before.bytes_from_clients;
    Ok(vec![
        (Figure::ReadRequests, (after.requests - before.requests) as f64),
        (Figure::Wire, bytes as f64),
        (Figure::Delay, first),
        (Figure::LongestDelay, longest),
    ])
}
