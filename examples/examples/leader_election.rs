//! Works in one replica at a time. Start it in two terminals, then stop the leader with Ctrl-C.
//!
//! ```text
//! cargo run -p kube-examples --example leader_election
//! ```

use std::time::Duration;

use kube_client::Client;
use kube_runtime::LeaderElection;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let client = Client::try_default().await?;
    // In a pod, use the pod's name.
    let identity = format!("replica-{}", std::process::id());
    let election = LeaderElection::new(client.clone(), client.default_namespace(), "example", &identity);

    let work = async {
        loop {
            tracing::info!(identity, "working");
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        lost = election.run(work) => lost?,
        signal = tokio::signal::ctrl_c() => signal?,
    }
    // The work has been dropped, so the other replica may start at once.
    election.release().await;
    Ok(())
}
