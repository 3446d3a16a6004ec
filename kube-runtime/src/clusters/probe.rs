//! Finding out whether a cluster answers and accepts our credentials.

use std::time::Duration;

use http::StatusCode;
use kube_client::{
    Client,
    client::{Body, retry::RetryPolicy},
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use super::{Cause, Cluster};
use crate::watch::backoff::{Backoff, ExponentialBackoff};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// How often each cluster is probed, for [`Clusters::with_probing`](super::Clusters::with_probing).
///
/// A probe is `GET /api`, which every authenticated user may call and an anonymous one may not.
#[derive(Clone, Copy, Debug)]
pub struct Probing {
    interval: Duration,
    timeout: Duration,
}

impl Default for Probing {
    fn default() -> Self {
        Self { interval: Duration::from_secs(15), timeout: Duration::from_secs(10) }
    }
}

impl Probing {
    /// The longest pause between two probes: 15 s by default, and held between 10 ms and a day.
    /// After a failure the next probe comes sooner.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        self
    }

    /// How long a probe may take before the cluster counts as unreachable: 10 s by default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Probes `cluster` until it is disengaged or this future is dropped.
    pub(super) async fn run(self, cluster: Cluster, report: impl Fn(Result<(), Cause>)) {
        let mut retries = ExponentialBackoff::new(FIRST_RETRY.min(self.interval), self.interval);
        while let Some(client) = cluster.connection() {
            // Boxed, so that a sleeping probe does not carry the size of a request.
            let result = match cluster.namespace() {
                None => Box::pin(self.check(&client)).await,
                Some(_) => Box::pin(self.check_shared(&client)).await,
            };
            drop(client);
            let pause = if result.is_ok() {
                retries.reset();
                self.interval.mul_f64(1.0 - fastrand::f64() / 4.0)
            } else {
                retries.next_delay()
            };
            report(result);
            sleep(pause).await;
        }
    }

    async fn check(&self, client: &Client) -> Result<(), Cause> {
        let exchange = async {
            let request = http::Request::get("/api").extension(RetryPolicy::default().max_retries(1));
            let request = request.body(Body::empty()).map_err(Cause::new)?;
            let response = client.send(request).await.map_err(Cause::new)?;
            let status = response.status();
            // Reading to the end keeps an HTTP/1 connection for the next request.
            let mut body = response.into_body();
            while let Some(Ok(_)) = http_body_util::BodyExt::frame(&mut body).await {}
            // The server throttles only after it has authenticated.
            if status.is_success() || status == StatusCode::TOO_MANY_REQUESTS {
                Ok(())
            } else {
                Err(Cause::new(format!("GET /api was answered with {status}")))
            }
        };
        let late = |_| Err(Cause::new(format!("GET /api got no answer within {:?}", self.timeout)));
        timeout(self.timeout, exchange).await.unwrap_or_else(late)
    }

    /// Namespaces presented as clusters have one server, which a thousand of them should not each probe.
    async fn check_shared(&self, client: &Client) -> Result<(), Cause> {
        let latest = client.shared_state::<LatestProbe>();
        let mut latest = latest.0.lock().await;
        if let Some((at, result)) = &*latest {
            let lifetime = if result.is_ok() { self.interval / 2 } else { FIRST_RETRY.min(self.interval) };
            if at.elapsed() < lifetime {
                return result.clone();
            }
        }
        let result = self.check(client).await;
        *latest = Some((Instant::now(), result.clone()));
        result
    }
}

#[derive(Default)]
struct LatestProbe(Mutex<Option<(Instant, Result<(), Cause>)>>);
