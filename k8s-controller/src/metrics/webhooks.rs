//! The series of the webhook server. None exists before it has a value.

use std::time::Duration;

use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, core::Collector};

const BUCKETS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];
const NO_LABELS: &[&str] = &[];

pub(crate) struct WebhookSeries {
    requests: IntCounterVec,
    seconds: HistogramVec,
    certificate_expiry: GaugeVec,
    certificate_current: GaugeVec,
}

impl WebhookSeries {
    pub(super) fn new(prefix: &str) -> prometheus::Result<Self> {
        let options = |name, help| Opts::new(name, help).namespace(prefix).subsystem("webhook");
        let seconds = HistogramOpts::from(options("request_duration_seconds", "How long requests took."));
        let expiry = options("certificate_expiry_timestamp_seconds", "When the serving certificate expires.");
        let current =
            options("certificate_current", "0 while the certificate cannot be loaded, renewed or published.");
        Ok(Self {
            requests: IntCounterVec::new(
                options("requests_total", "Requests that have ended."),
                &["webhook", "outcome"],
            )?,
            seconds: HistogramVec::new(seconds.buckets(BUCKETS.to_vec()), &["webhook"])?,
            certificate_expiry: GaugeVec::new(expiry, NO_LABELS)?,
            certificate_current: GaugeVec::new(current, NO_LABELS)?,
        })
    }

    pub(crate) fn request_ended(&self, webhook: &str, outcome: &str, took: Duration) {
        self.requests.with_label_values(&[webhook, outcome]).inc();
        self.seconds.with_label_values(&[webhook]).observe(took.as_secs_f64());
    }

    pub(crate) fn certificate_checked(&self, expiry: Option<u64>, is_current: bool) {
        if let Some(expiry) = expiry {
            self.certificate_expiry.with_label_values(NO_LABELS).set(expiry as f64);
        }
        self.certificate_current.with_label_values(NO_LABELS).set(is_current.into());
    }

    pub(super) fn collectors(&self) -> [&dyn Collector; 4] {
        [&self.requests, &self.seconds, &self.certificate_expiry, &self.certificate_current]
    }
}
