use std::time::Duration;

/// The three durations of an election do not leave a leader time to renew and to step down.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{rule} (lease duration {:?}, renew deadline {:?}, retry period {:?})",
    timings.lease_duration, timings.renew_deadline, timings.retry_period
)]
pub struct InvalidTimings {
    rule: &'static str,
    timings: Timings,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timings {
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

impl Timings {
    pub(crate) fn validate(self) -> Result<(), InvalidTimings> {
        let rule = if self.retry_period.is_zero() {
            "the retry period must not be zero"
        } else if self.renew_deadline <= self.retry_period.saturating_add(self.retry_period / 5) {
            "the renew deadline must be longer than 1.2 retry periods"
        } else if self.lease_duration <= self.renew_deadline {
            "the lease duration must be longer than the renew deadline"
        } else if self.lease_duration.as_secs_f64() > f64::from(i32::MAX) {
            "the lease duration must fit the Lease's 32-bit count of seconds"
        } else {
            return Ok(());
        };
        Err(InvalidTimings { rule, timings: self })
    }

    /// Rounded up, since stating less than the renew deadline would let another replica start early.
    pub(crate) fn lease_seconds(self) -> i32 {
        self.lease_duration.as_secs_f64().ceil() as i32
    }

    /// The time between the renewals of a sharded replica. What proves its right to work can be two periods old, and
    /// as much time again is left for a renewal that fails.
    pub(crate) fn shard_period(self) -> Duration {
        self.retry_period.min(self.renew_deadline / 4)
    }

    /// Two renewals fit between the time that the first is due and the deadline.
    pub(crate) fn renewal_timeout(self) -> Duration {
        self.renew_deadline.saturating_sub(self.retry_period) / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timings(lease: u64, deadline: u64, retry: u64) -> Timings {
        let [lease_duration, renew_deadline, retry_period] =
            [lease, deadline, retry].map(Duration::from_millis);
        Timings { lease_duration, renew_deadline, retry_period }
    }

    #[test]
    fn each_broken_rule_is_named() {
        Timings::default().validate().unwrap();
        for (timings, rule) in [
            (timings(15_000, 10_000, 0), "must not be zero"),
            (timings(15_000, 2_400, 2_000), "1.2 retry periods"),
            (timings(10_000, 10_000, 2_000), "longer than the renew deadline"),
            (timings(u64::MAX, 10_000, 2_000), "32-bit"),
            (Timings { retry_period: Duration::MAX, ..Timings::default() }, "1.2 retry periods"),
        ] {
            let error = timings.validate().unwrap_err().to_string();
            assert!(error.contains(rule), "{error}");
        }
    }

    #[test]
    fn the_stated_duration_is_never_shorter_than_the_real_one() {
        assert_eq!(timings(1_900, 1_500, 100).lease_seconds(), 2);
        assert_eq!(timings(300, 200, 50).lease_seconds(), 1);
    }
}
