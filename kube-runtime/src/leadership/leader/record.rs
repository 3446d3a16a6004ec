//! What one replica may write to the Lease, and when. No I/O and no clock.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use tokio::time::Instant;

use super::timings::Timings;

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// The Lease is ours, free or expired.
    Claim,
    /// Another replica holds it, until then unless it renews.
    Wait { holder: String, until: Instant },
}

/// One replica's view of the Lease's record.
pub(crate) struct Candidate {
    identity: String,
    timings: Timings,
    /// The last record seen, and when it was first seen. The times inside it come from another clock,
    /// so they only tell one record from the next.
    seen: Option<(LeaseSpec, Instant)>,
    missing: bool,
}

impl Candidate {
    pub(crate) fn new(identity: String, timings: Timings) -> Self {
        Self { identity, timings, seen: None, missing: false }
    }

    /// Judges a record that was read no later than `now`, or the absence of the Lease.
    pub(crate) fn handle_record(&mut self, record: Option<&LeaseSpec>, now: Instant) -> Verdict {
        let was_missing = std::mem::replace(&mut self.missing, record.is_none());
        match (record, &mut self.seen) {
            (Some(record), Some((seen, _))) if seen == record && !was_missing => {}
            (Some(record), seen) => *seen = Some((record.clone(), now)),
            // Deleting the Lease does not stop its holder, who may have renewed it just before.
            (None, Some((_, since))) if !was_missing => *since = now,
            (None, _) => {}
        }
        let Some((record, since)) = &self.seen else { return Verdict::Claim };
        let Some(holder) = holder(record).filter(|holder| *holder != self.identity) else {
            return Verdict::Claim;
        };
        let until = *since + stated_duration(record).unwrap_or(self.timings.lease_duration);
        if now < until { Verdict::Wait { holder: holder.to_owned(), until } } else { Verdict::Claim }
    }

    /// The record that takes or renews the Lease.
    pub(crate) fn claim(&self, current: Option<LeaseSpec>, wall_clock: Timestamp) -> LeaseSpec {
        let transitions =
            current.as_ref().map_or(0, |it| it.lease_transitions.unwrap_or(0).saturating_add(1));
        let mut record = current.unwrap_or_default();
        if holder(&record) != Some(&self.identity) {
            record.holder_identity = Some(self.identity.clone());
            record.acquire_time = Some(MicroTime(wall_clock));
            record.lease_transitions = Some(transitions);
        }
        record.lease_duration_seconds = Some(self.timings.lease_seconds());
        record.renew_time = Some(MicroTime(wall_clock));
        record
    }
}

pub(crate) fn holder(record: &LeaseSpec) -> Option<&str> {
    record.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(crate) fn stated_duration(record: &LeaseSpec) -> Option<Duration> {
    u64::try_from(record.lease_duration_seconds?).ok().map(Duration::from_secs)
}

/// The record that frees the Lease. The server refuses a duration of 0.
pub(crate) fn released(record: LeaseSpec, wall_clock: Timestamp) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(String::new()),
        lease_duration_seconds: Some(1),
        acquire_time: Some(MicroTime(wall_clock)),
        renew_time: Some(MicroTime(wall_clock)),
        ..record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(identity: &str) -> Candidate {
        Candidate::new(identity.into(), Timings::default())
    }

    fn record(holder: &str, seconds: i32, renewed: i64) -> LeaseSpec {
        let record = candidate(holder).claim(None, Timestamp::from_second(renewed).unwrap());
        LeaseSpec { lease_duration_seconds: Some(seconds), ..record }
    }

    /// Feeds `(second, record)` pairs to a new candidate, and says which of them it would claim.
    fn claims(readings: &[(u64, Option<&LeaseSpec>)]) -> Vec<bool> {
        let (mut candidate, start) = (candidate("me"), Instant::now());
        let judge = |&(second, record)| candidate.handle_record(record, start + Duration::from_secs(second));
        readings.iter().map(judge).map(|verdict| verdict == Verdict::Claim).collect()
    }

    #[test]
    fn a_missing_free_or_own_lease_is_claimed_at_once() {
        let own = record("me", 15, 0);
        let free = released(record("other", 15, 0), Timestamp::UNIX_EPOCH);
        for record in [None, Some(&own), Some(&free), Some(&LeaseSpec::default())] {
            assert_eq!(claims(&[(0, record)]), [true]);
        }
    }

    #[test]
    fn only_the_local_clock_and_the_stated_duration_count() {
        for renewed in [0, 200_000_000_000] {
            let held = record("other", 40, renewed);
            assert_eq!(
                claims(&[(0, Some(&held)), (39, Some(&held)), (40, Some(&held))]),
                [false, false, true]
            );
        }
    }

    #[test]
    fn a_renewal_restarts_the_wait_even_if_its_clock_went_back() {
        let (first, second) = (record("other", 15, 1000), record("other", 15, 5));
        let readings = [(0, Some(&first)), (14, Some(&second)), (28, Some(&second)), (29, Some(&second))];
        assert_eq!(claims(&readings), [false, false, false, true]);
    }

    #[test]
    fn a_deleted_lease_is_waited_out() {
        let held = record("other", 15, 0);
        assert_eq!(
            claims(&[(0, Some(&held)), (10, None), (24, None), (25, None)]),
            [false, false, false, true]
        );
    }

    #[test]
    fn only_a_takeover_counts_as_a_transition() {
        let later = Timestamp::from_second(60).unwrap();
        let created = record("me", 15, 0);
        let renewed = candidate("me").claim(Some(created.clone()), later);
        assert_eq!((renewed.lease_transitions, &renewed.acquire_time), (Some(0), &created.acquire_time));
        let taken = candidate("other").claim(Some(renewed), later);
        assert_eq!((taken.lease_transitions, taken.acquire_time), (Some(1), Some(MicroTime(later))));
    }
}
