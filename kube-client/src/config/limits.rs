//! Limits on what a client accepts, and on how fast it sends.

use std::time::Duration;

/// Bounds on what the client accepts from a server.
///
/// ```
/// let mut config = kube_client::Config::new("https://127.0.0.1:6443".parse()?);
/// config.limits.max_frame_bytes = 64 << 20;
/// # Ok::<(), http::uri::InvalidUri>(())
/// ```
///
#[doc = include_str!("limits.md")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest single object, watch event or other frame, after decompression. The default is 16 MiB.
    pub max_frame_bytes: usize,
    /// The largest list that is collected in memory, as by [`Api::list`](crate::Api::list), after decompression.
    /// Each object counts for at least the size of its Rust type. The default is 1 GiB.
    pub max_list_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_frame_bytes: 16 << 20, max_list_bytes: 1 << 30 }
    }
}

/// A limit on how fast a client and its clones send requests. Those beyond it wait their turn.
///
/// ```
/// use kube_client::{Config, config::RateLimit};
///
/// let mut config = Config::new("https://127.0.0.1:6443".parse()?);
/// config.rate_limit = RateLimit::per_second(20.0, 30);
/// # Ok::<(), http::uri::InvalidUri>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    /// The time in which one request is earned.
    pub(crate) interval: Duration,
    pub(crate) burst: u32,
}

impl RateLimit {
    /// Allows `rate` requests a second on average, and `burst` (one at least) at once after a quiet time.
    ///
    /// A rate that is not positive gives `None`, which is no limit. The slowest rate is one a day.
    pub fn per_second(rate: f64, burst: u32) -> Option<Self> {
        (rate > 0.0).then(|| Self {
            interval: Duration::from_secs_f64(rate.recip().min(86_400.0)),
            burst: burst.max(1),
        })
    }
}
