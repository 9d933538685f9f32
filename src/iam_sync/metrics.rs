//! The IAM feature's metrics. Only the leader exports the counts, so they can be summed.

use std::sync::Arc;

use prometheus_client::metrics::{family::Family, gauge::Gauge};

use crate::{
    aws::{
        iam::{CALLS, Error},
        redact,
    },
    cluster::Cluster,
    guardrail::ViolationGauges,
    role::{
        guardrail::Exemption,
        iamrole::{parsed::ParsedIamrole, resource::State},
    },
};

pub struct Metrics {
    roles: Family<[(&'static str, &'static str); 1], Gauge>,
    pub violations: ViolationGauges,
    with_added_grants: Gauge,
    not_restricted: Gauge,
    exemption_roles: Family<[(&'static str, String); 1], Gauge>,
    exemption_ends: Family<[(&'static str, String); 1], Gauge>,
    pub orphans: Gauge,
    pub inventory_failing: Gauge,
    missing_permissions: Family<[(&'static str, &'static str); 1], Gauge>,
}

/// Clears the counts when dropped.
pub struct ClearOnDrop<'a>(&'a Metrics);

impl Metrics {
    pub fn register(cluster: &Cluster) -> Self {
        cluster.metric(
            "portreeve_iam_calls",
            "Calls to IAM, by action and outcome",
            CALLS.clone(),
        );
        Self {
            roles: cluster.metric(
                "portreeve_iam_roles",
                "Iamroles, by state",
                Family::default(),
            ),
            violations: ViolationGauges::by_guardrail(
                cluster,
                "portreeve_iam_guardrail_violations",
                "Roles that break each guardrail, from every source that is judged",
            ),
            with_added_grants: cluster.metric(
                "portreeve_iam_roles_with_added_grants",
                "Iamroles whose role has granting policies that were added outside Portreeve",
                Gauge::default(),
            ),
            not_restricted: cluster.metric(
                "portreeve_iam_roles_not_restricted",
                "Iamroles whose role lacks an attached Deny, or keeps what an expired exemption admitted",
                Gauge::default(),
            ),
            exemption_roles: cluster.metric(
                "portreeve_iam_exemption_roles",
                "Stored Iamroles that need each exemption",
                Family::default(),
            ),
            exemption_ends: cluster.metric(
                "portreeve_iam_exemption_expiry_timestamp_seconds",
                "When each exemption expires",
                Family::default(),
            ),
            orphans: cluster.metric(
                "portreeve_iam_orphaned_roles",
                "IAM roles that are tagged as this cluster's and that no Iamrole keeps",
                Gauge::default(),
            ),
            inventory_failing: cluster.metric(
                "portreeve_iam_inventory_failing",
                "Whether the last read of the account's roles, to judge them, was not complete",
                Gauge::default(),
            ),
            missing_permissions: cluster.metric(
                "portreeve_iam_missing_permissions",
                "Whether IAM denies a call that Portreeve goes on without",
                Family::default(),
            ),
        }
    }

    pub fn while_leading(&self) -> ClearOnDrop<'_> {
        ClearOnDrop(self)
    }

    pub fn count_roles(&self, roles: &[Arc<ParsedIamrole>]) {
        for state in State::ALL.map(State::name) {
            let count = roles
                .iter()
                .filter(|role| role.recorded.state.as_deref() == Some(state))
                .count();
            self.roles
                .get_or_create(&[("state", state)])
                .set(count as i64);
        }
        let widened = roles.iter().filter(|role| role.recorded.has_added_grants);
        self.with_added_grants.set(widened.count() as i64);
        let lacking = roles.iter().filter(|role| role.recorded.lacks_restrictions);
        self.not_restricted.set(lacking.count() as i64);
    }

    /// Takes every exemption, with the number of roles that need it.
    pub fn count_exemptions<'a>(&self, exemptions: impl Iterator<Item = (&'a Exemption, usize)>) {
        self.exemption_roles.clear();
        self.exemption_ends.clear();
        for (exemption, roles) in exemptions {
            let labels = [("exemption", exemption.name.clone())];
            self.exemption_roles
                .get_or_create(&labels)
                .set(roles as i64);
            if let Some(at) = exemption.expires {
                self.exemption_ends
                    .get_or_create(&labels)
                    .set(at.as_second());
            }
        }
    }

    /// The answer to a call that Portreeve can do without, or `None` if it was denied. A denial
    /// is logged once, with what is `lost` by it.
    pub fn unless_denied<T>(
        &self,
        action: &'static str,
        lost: &str,
        answer: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let missing = self
            .missing_permissions
            .get_or_create(&[("action", action)]);
        match answer {
            Err(error) if error.is_denied() => {
                if missing.set(1) == 0 {
                    tracing::warn!(
                        error = redact(&error.to_string()),
                        "Portreeve's IAM policy lacks a call, so {lost}; all else goes on, and \
                         `portreeve credentials` prints a policy that allows it"
                    );
                }
                Ok(None)
            }
            Err(error) => Err(error),
            Ok(answer) => {
                missing.set(0);
                Ok(Some(answer))
            }
        }
    }
}

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.roles.clear();
        self.0.missing_permissions.clear();
        self.0.with_added_grants.set(0);
        self.0.not_restricted.set(0);
        self.0.count_exemptions(std::iter::empty());
        self.0.orphans.set(0);
        self.0.inventory_failing.set(0);
    }
}
