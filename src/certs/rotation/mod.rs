//! Decides when to replace the CA and the serving certificate. It does no I/O and reads no clock.
//!
//! Replicas and API servers learn of changes late. The steps are ordered so that the CA of any
//! certificate still being served is in any bundle that an API server still holds.

#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use super::material::{Authority, Certificate, Error, Leaf};

/// Leaders' clocks may differ by this much without anything being reissued.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub struct RotationConfig {
    pub ca_lifetime: Duration,
    pub cert_lifetime: Duration,
    pub names: Vec<String>,
}

/// The valid entries of the Secret.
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
pub struct Observed {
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
    /// Every target has the new CA, so start the wait for API servers to load it.
    Trust,
    /// A target has lost the new CA, so the wait starts again.
    Distrust,
    /// Start signing with the new CA.
    Switch,
    /// Issue a new serving certificate.
    Renew,
    /// Take the CAs that nobody needs out of the bundle.
    Retire,
}

impl State {
    pub fn bundle(&self) -> String {
        self.trusted.iter().map(Certificate::pem).collect()
    }

    pub fn due_step(
        &self,
        observed: &Observed,
        config: &RotationConfig,
        now: SystemTime,
    ) -> Option<Step> {
        let retiring = self.retire_at.is_some_and(|time| time <= now);
        if retiring || self.trusted.iter().any(|ca| ca.expires <= now) {
            return Some(Step::Retire);
        }
        if self.trusted.is_empty() {
            return Some(Step::Begin);
        }
        let rotating = match (&self.signer, &self.next) {
            (_, Some(next)) => self.rotation_step(next, observed, config, now),
            (Some(signer), None) if is_fresh(&signer.certificate, config.ca_lifetime, now) => None,
            (_, None) => Some(Step::Add),
        };
        rotating.or_else(|| self.needs_leaf(config, now).then_some(Step::Renew))
    }

    /// The next step in moving from the signer to `next`.
    fn rotation_step(
        &self,
        next: &Authority,
        observed: &Observed,
        config: &RotationConfig,
        now: SystemTime,
    ) -> Option<Step> {
        let signer_until = self
            .signer
            .as_ref()
            .map(|signer| signer.certificate.expires);
        let left = signer_until
            .or(observed.serving_until)
            .map(|end| remaining(end, now));
        // With no signer no new replica can start, so the wait is short.
        let longest_wait = if self.signer.is_some() { 300 } else { 5 };
        let propagation_delay = (config.ca_lifetime / 12).min(Duration::from_secs(longest_wait));
        // A target that cannot be written delays the rotation, but only until the signer is about
        // to expire, which would break every other target too.
        let expiry_margin = (config.ca_lifetime / 6).min(Duration::from_secs(24 * 3600));
        let may_switch = observed
            .bundles
            .iter()
            .all(|cas| cas.contains(&next.certificate))
            || left.is_none_or(|left| left <= expiry_margin);
        if self.trusted.len() == 1 {
            // No other CA is trusted, so switching cannot break a handshake.
            return Some(Step::Switch);
        }
        match (self.next_trusted_since, may_switch) {
            (None, true) => Some(Step::Trust),
            (Some(_), false) => Some(Step::Distrust),
            (Some(since), true) if since > now + CLOCK_SKEW => Some(Step::Trust),
            (Some(since), true)
                if since + propagation_delay <= now
                    || left.is_some_and(|left| left <= propagation_delay) =>
            {
                Some(Step::Switch)
            }
            _ => None,
        }
    }

    fn needs_leaf(&self, config: &RotationConfig, now: SystemTime) -> bool {
        let Some(signer) = &self.signer else {
            return false;
        };
        self.leaf.as_ref().is_none_or(|Leaf { certificate, .. }| {
            let ends_with_its_ca = certificate.expires >= signer.certificate.expires
                && remaining(certificate.expires, now) <= config.cert_lifetime;
            !ends_with_its_ca && !is_fresh(certificate, config.cert_lifetime, now)
        })
    }

    pub fn apply(
        &mut self,
        step: Step,
        config: &RotationConfig,
        now: SystemTime,
    ) -> Result<(), Error> {
        match step {
            Step::Begin => {
                self.apply(Step::Add, config, now)?;
                self.apply(Step::Switch, config, now)?;
            }
            Step::Add => {
                let next = Authority::generate(now, config.ca_lifetime)?;
                self.trusted.push(next.certificate.clone());
                // Replicas may be presenting any earlier CA's certificate until the switch.
                self.retire_at = None;
                self.next = Some(next);
                self.next_trusted_since = None;
            }
            Step::Trust => self.next_trusted_since = Some(now),
            Step::Distrust => self.next_trusted_since = None,
            Step::Switch => {
                let old_leaf = self.leaf.as_ref().map(|leaf| leaf.certificate.expires);
                let all_expired = old_leaf.max(Some(now + config.cert_lifetime));
                self.retire_at = all_expired.filter(|_| self.trusted.len() > 1);
                self.signer = self.next.take();
                self.next_trusted_since = None;
                self.apply(Step::Renew, config, now)?;
            }
            Step::Renew => {
                let issue = |ca: &Authority| ca.issue(&config.names, now, config.cert_lifetime);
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
        let is_due = self.retire_at.take_if(|time| *time <= now).is_some();
        let drop_old_cas = is_due && self.signer.is_some();
        let ours = [&self.signer, &self.next];
        let is_ours =
            |ca: &Certificate| ours.into_iter().flatten().any(|own| own.certificate == *ca);
        self.trusted
            .retain(|ca| ca.expires > now && (!drop_old_cas || is_ours(ca)));
    }
}

/// Whether the certificate is in the first half of its life. One that would outlast a new one is
/// not fresh: the lifetime was shortened, or the clock was wrong when it was made.
fn is_fresh(certificate: &Certificate, lifetime: Duration, now: SystemTime) -> bool {
    let left = remaining(certificate.expires, now);
    left > lifetime / 2 && left <= lifetime + CLOCK_SKEW
}

fn remaining(end: SystemTime, now: SystemTime) -> Duration {
    end.duration_since(now).unwrap_or_default()
}
