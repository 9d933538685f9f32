//! The IAM feature's metrics. Only the leader exports the counts, so they can be summed.

use std::sync::Arc;

use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::{declared::Declared, resource::State};
use crate::{aws::iam::CALLS, cluster::Cluster};

pub struct Metrics {
    roles: Family<[(&'static str, &'static str); 1], Gauge>,
    violations: Family<[(&'static str, String); 1], Gauge>,
}

/// Clears the counts when dropped.
pub struct Leading<'a>(&'a Metrics);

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
            violations: cluster.metric(
                "portreeve_iam_guardrail_violations",
                "Stored Iamroles that break each guardrail",
                Family::default(),
            ),
        }
    }

    pub fn while_leading(&self) -> Leading<'_> {
        Leading(self)
    }

    pub fn count_roles(&self, roles: &[Arc<Declared>]) {
        for state in State::ALL.map(State::name) {
            let count = roles
                .iter()
                .filter(|role| role.recorded.state.as_deref() == Some(state))
                .count();
            self.roles
                .get_or_create(&[("state", state)])
                .set(count as i64);
        }
    }

    /// `None` for a guardrail that has gone.
    pub fn count_violations(&self, guardrail: &str, count: Option<usize>) {
        let labels = [("guardrail", guardrail.to_owned())];
        match count {
            Some(count) => _ = self.violations.get_or_create(&labels).set(count as i64),
            None => _ = self.violations.remove(&labels),
        }
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.roles.clear();
        self.0.violations.clear();
    }
}
