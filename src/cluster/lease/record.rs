//! What a Lease's spec means, and how it changes. Nothing here calls the API server.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use tokio::time::Instant;

/// Remembers how long a candidate has seen the Lease stay unchanged.
#[derive(Default)]
pub struct Observer {
    /// The last spec and when it was first seen. `None` until a Lease has been seen to exist.
    last: Option<(Option<LeaseSpec>, Instant)>,
}

impl Observer {
    /// Records a read of the Lease, and says whether it is free or has expired.
    pub fn may_take(
        &mut self,
        spec: Option<LeaseSpec>,
        identity: &str,
        own_duration: Duration,
        now: Instant,
    ) -> bool {
        let has_existed = self.last.is_some();
        let unchanged_since = match &self.last {
            Some((last, since)) if *last == spec => *since,
            _ => now,
        };
        let expires_after = match &spec {
            Some(spec) if is_held_by_another(spec, identity) => spec
                .lease_duration_seconds
                .and_then(|seconds| u64::try_from(seconds).ok())
                .map_or(own_duration, Duration::from_secs),
            // A Lease that someone deleted may still have a holder who has not noticed.
            None if has_existed => own_duration,
            _ => Duration::ZERO,
        };
        if spec.is_some() || has_existed {
            self.last = Some((spec, unchanged_since));
        }
        now.duration_since(unchanged_since) >= expires_after
    }
}

pub fn is_held_by_another(spec: &LeaseSpec, identity: &str) -> bool {
    spec.holder_identity
        .as_deref()
        .is_some_and(|holder| !holder.is_empty() && holder != identity)
}

/// Takes the Lease for `identity`, or renews it if `identity` already holds it.
pub fn claim(spec: &mut LeaseSpec, identity: &str, duration: Duration, now: Timestamp) {
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_DURATION: Duration = Duration::from_secs(15);

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A Lease of 30 seconds.
    fn held_by(holder: &str, renewed_at: i64) -> Option<LeaseSpec> {
        let mut spec = LeaseSpec::default();
        claim(
            &mut spec,
            holder,
            Duration::from_secs(30),
            second(renewed_at),
        );
        Some(spec)
    }

    /// Whether "me" may take the Lease after each read, given with its time in seconds.
    fn decisions<const N: usize>(reads: [(u64, Option<LeaseSpec>); N]) -> [bool; N] {
        let (mut observer, start) = (Observer::default(), Instant::now());
        reads.map(|(seconds, spec)| {
            let now = start + Duration::from_secs(seconds);
            observer.may_take(spec, "me", OWN_DURATION, now)
        })
    }

    #[test]
    fn a_missing_released_or_own_lease_is_taken_at_once() {
        for spec in [
            None,
            Some(LeaseSpec::default()),
            held_by("", 0),
            held_by("me", 0),
        ] {
            assert_eq!(decisions([(0, spec)]), [true]);
        }
    }

    #[test]
    fn anothers_lease_expires_after_its_own_duration_on_the_local_clock() {
        let reads = [0, 29, 30].map(|seconds| (seconds, held_by("other", 0)));
        assert_eq!(decisions(reads), [false, false, true]);
    }

    #[test]
    fn a_renewal_starts_the_wait_again() {
        let reads = [(0, 0), (29, 1), (58, 1), (59, 1)];
        let reads = reads.map(|(seconds, renewed_at)| (seconds, held_by("other", renewed_at)));
        assert_eq!(decisions(reads), [false, false, false, true]);
    }

    #[test]
    fn a_deleted_lease_is_waited_out() {
        let reads = [(0, held_by("other", 0)), (1, None), (15, None), (16, None)];
        assert_eq!(decisions(reads), [false, false, false, true]);
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let mut spec = held_by("other", 0).unwrap();
        assert_eq!(spec.lease_transitions, Some(0));
        claim(&mut spec, "me", OWN_DURATION, second(1));
        claim(&mut spec, "me", Duration::from_millis(1500), second(2));
        assert_eq!(spec.lease_transitions, Some(1));
        assert_eq!(spec.acquire_time, Some(MicroTime(second(1))));
        assert_eq!(spec.renew_time, Some(MicroTime(second(2))));
        assert_eq!(spec.lease_duration_seconds, Some(2));
    }
}
