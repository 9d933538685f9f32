//! Whether iam-manager is running. Two controllers would fight over every role.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use super::NAMESPACE;
use crate::{cluster::Source, model::Raw};

pub const NAME: &str = "controller-leader-election-helper";

pub const WHY_STANDING_BY: &str = "iam-manager is running (its Lease \
    iam-manager-system/controller-leader-election-helper is live), so Portreeve writes nothing to \
    IAM; scale iam-manager to zero to hand over";

pub fn source() -> Source {
    Source::for_kind::<Lease>()
        .in_namespace(NAMESPACE)
        .named(NAME)
}

/// Reduces each sighting of the Lease to the time at which it runs out. A renewal seen as it
/// happens counts from this machine's clock, in case iam-manager's is behind.
pub fn expiry() -> impl FnMut(&Raw) -> Option<Timestamp> + Send + 'static {
    let mut last: Option<(Timestamp, Timestamp)> = None;
    move |raw| {
        let spec = raw.parse::<Lease>().ok()?.spec?;
        spec.holder_identity.filter(|holder| !holder.is_empty())?;
        let renewed = spec.renew_time.or(spec.acquire_time)?.0;
        let since = match last {
            Some((seen, since)) if seen == renewed => since,
            Some(_) => Timestamp::now(),
            None => renewed,
        };
        last = Some((renewed, since));
        let term = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(15).into());
        since.checked_add(term).ok()
    }
}
