//! Logs and counts how each request ended.

use std::time::{Duration, Instant};

use super::{Answer, Outcome, Refusal};

/// Where the figures go, which is nowhere without the feature `prometheus`.
#[derive(Clone, Default)]
pub(in crate::webhook) struct Metrics {
    #[cfg(feature = "prometheus")]
    series: Option<std::sync::Arc<crate::metrics::WebhookSeries>>,
}

#[cfg_attr(not(feature = "prometheus"), allow(unused_variables))]
impl Metrics {
    #[cfg(feature = "prometheus")]
    pub(super) fn exporting_to(metrics: &crate::PrometheusMetrics) -> Self {
        Self { series: Some(metrics.webhooks.clone()) }
    }

    pub(super) fn start<'a>(&'a self, webhook: &'a str) -> Report<'a> {
        Report { metrics: self, webhook, started: Instant::now(), outcome: Outcome::Abandoned }
    }

    fn request_ended(&self, webhook: &str, outcome: Outcome, took: Duration) {
        #[cfg(feature = "prometheus")]
        if let Some(series) = &self.series {
            series.request_ended(webhook, outcome.as_str(), took);
        }
    }

    /// `expiry` is in seconds since 1970.
    pub(in crate::webhook) fn certificate_checked(&self, expiry: Option<u64>, is_current: bool) {
        #[cfg(feature = "prometheus")]
        if let Some(series) = &self.series {
            series.certificate_checked(expiry, is_current);
        }
    }
}

/// Counts one request when it is dropped.
pub(super) struct Report<'a> {
    metrics: &'a Metrics,
    webhook: &'a str,
    started: Instant,
    outcome: Outcome,
}

impl Report<'_> {
    pub(super) fn finish(mut self, result: &Result<Answer, Refusal>) {
        self.outcome = match result {
            Ok(answer) => answer.outcome,
            Err(refusal) => {
                tracing::warn!(status = refusal.status.as_u16(), error = refusal.message, "a request failed");
                refusal.outcome()
            }
        };
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.metrics.request_ended(self.webhook, self.outcome, self.started.elapsed());
    }
}
