//! When to replace what. No I/O, and the clock is an argument.
//!
//! The order of the steps keeps one promise: whichever certificate a replica may be presenting,
//! its CA is in whichever bundle an API server may be holding.

#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use super::material::{Authority, Certificate, Error, Leaf};

/// Leaders' clocks may differ by this much without anything being reissued.
const SKEW: Duration = Duration::from_secs(60);

pub struct Policy {
    pub ca_lifetime: Duration,
    pub cert_lifetime: Duration,
    pub names: Vec<String>,
}

/// What the Secret holds, less whatever in it is damaged.
#[derive(Clone, Default)]
pub struct State {
    /// The bundle.
    pub trusted: Vec<Certificate>,
    pub signer: Option<Authority>,
    /// In the bundle, but not signing yet.
    pub next: Option<Authority>,
    /// Since when every target has had `next`.
    pub next_trusted_since: Option<SystemTime>,
    /// When the last certificate of the earlier signers will have expired.
    pub retire_at: Option<SystemTime>,
    pub leaf: Option<Leaf>,
}

/// What the leader sees outside the Secret.
pub struct Seen {
    /// The CAs in each webhook's and CRD's `caBundle`.
    pub bundles: Vec<Vec<Certificate>>,
    /// When the certificate that this replica presents runs out.
    pub serving_until: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Make a CA and sign with it at once: nothing is trusted, so nothing can break.
    Begin,
    /// Put a new CA in the bundle.
    Add,
    /// Start the wait for every API server to have it.
    Trust,
    /// A target has lost it, so the wait starts again.
    Distrust,
    /// Sign with it.
    Switch,
    Renew,
    /// Take the CAs that nobody needs out of the bundle.
    Retire,
}

impl State {
    pub fn bundle(&self) -> String {
        self.trusted.iter().map(Certificate::pem).collect()
    }

    pub fn due(&self, seen: &Seen, policy: &Policy, now: SystemTime) -> Option<Step> {
        let retiring = self.retire_at.is_some_and(|time| time <= now);
        if retiring || self.trusted.iter().any(|ca| ca.expires <= now) {
            return Some(Step::Retire);
        }
        if self.trusted.is_empty() {
            return Some(Step::Begin);
        }
        let rotating = match (&self.signer, &self.next) {
            (_, Some(next)) => self.handover(next, seen, policy, now),
            (Some(signer), None) if is_fresh(&signer.certificate, policy.ca_lifetime, now) => None,
            (_, None) => Some(Step::Add),
        };
        rotating.or_else(|| self.needs_leaf(policy, now).then_some(Step::Renew))
    }

    fn handover(
        &self,
        next: &Authority,
        seen: &Seen,
        policy: &Policy,
        now: SystemTime,
    ) -> Option<Step> {
        let signer_until = self
            .signer
            .as_ref()
            .map(|signer| signer.certificate.expires);
        let left = signer_until
            .or(seen.serving_until)
            .map(|end| remaining(end, now));
        // With no signer no new replica can start, so the wait is short.
        let longest_wait = if self.signer.is_some() { 300 } else { 5 };
        let settling = (policy.ca_lifetime / 12).min(Duration::from_secs(longest_wait));
        // A target that cannot be written holds the rotation until waiting would break the rest.
        let last_call = (policy.ca_lifetime / 6).min(Duration::from_secs(24 * 3600));
        let go = seen
            .bundles
            .iter()
            .all(|cas| cas.contains(&next.certificate))
            || left.is_none_or(|left| left <= last_call);
        let alone = self.trusted.len() == 1;
        match (self.next_trusted_since, go) {
            _ if alone => Some(Step::Switch),
            (None, true) => Some(Step::Trust),
            (Some(_), false) => Some(Step::Distrust),
            (Some(since), true) if since > now + SKEW => Some(Step::Trust),
            (Some(since), true)
                if since + settling <= now || left.is_some_and(|left| left <= settling) =>
            {
                Some(Step::Switch)
            }
            _ => None,
        }
    }

    fn needs_leaf(&self, policy: &Policy, now: SystemTime) -> bool {
        let Some(signer) = &self.signer else {
            return false;
        };
        self.leaf.as_ref().is_none_or(|Leaf { certificate, .. }| {
            let as_long_as_can_be = certificate.expires >= signer.certificate.expires
                && remaining(certificate.expires, now) <= policy.cert_lifetime;
            !as_long_as_can_be && !is_fresh(certificate, policy.cert_lifetime, now)
        })
    }

    pub fn take(&mut self, step: Step, policy: &Policy, now: SystemTime) -> Result<(), Error> {
        match step {
            Step::Begin => {
                self.take(Step::Add, policy, now)?;
                self.take(Step::Switch, policy, now)?;
            }
            Step::Add => {
                let next = Authority::generate(now, policy.ca_lifetime)?;
                self.trusted.push(next.certificate.clone());
                // Replicas may be presenting any earlier CA's certificate until the switch.
                (self.next, self.next_trusted_since, self.retire_at) = (Some(next), None, None);
            }
            Step::Trust => self.next_trusted_since = Some(now),
            Step::Distrust => self.next_trusted_since = None,
            Step::Switch => {
                let old_leaf = self.leaf.as_ref().map(|leaf| leaf.certificate.expires);
                let all_expired = old_leaf.max(Some(now + policy.cert_lifetime));
                self.retire_at = all_expired.filter(|_| self.trusted.len() > 1);
                (self.signer, self.next_trusted_since) = (self.next.take(), None);
                self.take(Step::Renew, policy, now)?;
            }
            Step::Renew => {
                let issue = |ca: &Authority| ca.issue(&policy.names, now, policy.cert_lifetime);
                self.leaf = self.signer.as_ref().map(issue).transpose()?;
            }
            Step::Retire => self.retire(now),
        }
        Ok(())
    }

    fn retire(&mut self, now: SystemTime) {
        self.signer.take_if(|ca| ca.certificate.expires <= now);
        self.next.take_if(|ca| ca.certificate.expires <= now);
        self.leaf.take_if(|leaf| leaf.certificate.expires <= now);
        let only_ours =
            self.retire_at.take_if(|time| *time <= now).is_some() && self.signer.is_some();
        let ours = [&self.signer, &self.next];
        let is_ours =
            |ca: &Certificate| ours.into_iter().flatten().any(|own| own.certificate == *ca);
        self.trusted
            .retain(|ca| ca.expires > now && (!only_ours || is_ours(ca)));
    }
}

/// In the first half of its life. One that would last longer than a new one is not fresh: the
/// lifetime was shortened, or it was made under a wrong clock.
fn is_fresh(certificate: &Certificate, lifetime: Duration, now: SystemTime) -> bool {
    let left = remaining(certificate.expires, now);
    left > lifetime / 2 && left <= lifetime + SKEW
}

fn remaining(end: SystemTime, now: SystemTime) -> Duration {
    end.duration_since(now).unwrap_or_default()
}
