//! Judges Kyverno's PolicyExceptions at admission, deletes expired ones, and writes those that a
//! PolicyBypass asks for.
//!
//! ```text
//! limits ──▶ kyverno, cel ──▶ summary, reach ──▶ judge ◀── guardrail, bypass, native     pure
//!                                                  │
//!                                            live, inventory_judge       the cluster, or files
//! ```

mod bypass;
mod cel;
pub mod fuzz;
mod guardrail;
mod inventory_judge;
mod judge;
mod kyverno;
mod lifetime;
mod limits;
mod live;
mod names;
mod native;
mod reach;
mod summary;
#[cfg(test)]
mod testing;
mod workloads;

use serde_json::Value;

use self::{
    bypass::Bypass,
    guardrail::Guardrail,
    kyverno::{Group, exception, policy::PolicyKind},
};
pub use self::{
    bypass::resource::PolicyBypass,
    guardrail::ExceptionGuardrail,
    inventory_judge::{InventoryJudge, exception_sources, policy_sources, trim_exception},
    lifetime::TTL as TTL_LABEL,
    live::{Exceptions, reduce_exception, reduce_policy},
    workloads::{Matchers, MatchingException, WorkloadExceptions},
};
use crate::{
    cluster::{Needs, rule},
    model::{self, Finding, GroupKind, OWN_GROUP, quoted},
};

pub const GUARDRAIL_KIND: GroupKind = GroupKind::new(OWN_GROUP, "ExceptionGuardrail");
pub const BYPASS_KIND: GroupKind = GroupKind::new(OWN_GROUP, "PolicyBypass");

pub fn judge_guardrail(object: &Value) -> Vec<Finding> {
    Guardrail::read(object).problems
}

pub fn judge_bypass(object: &Value) -> Vec<Finding> {
    Bypass::read(object).problems
}

pub fn needs() -> Needs {
    let mut cluster_rules = Vec::new();
    for group in Group::ALL {
        let kinds = PolicyKind::ALL
            .into_iter()
            .filter(|kind| kind.group == group);
        let plurals: Vec<_> = kinds.map(PolicyKind::plural).collect();
        let plurals: Vec<_> = plurals.iter().map(String::as_str).collect();
        let verbs = [
            "get", "list", "watch", "create", "update", "patch", "delete",
        ];
        cluster_rules.push(rule(group.name(), &plurals, &["list", "watch"]));
        cluster_rules.push(rule(group.name(), &[exception::PLURAL], &verbs));
    }
    Needs {
        cluster_rules,
        ..Needs::default()
    }
}

/// A parenthesis that suggests the nearest name, or nothing.
fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = model::nearest(name, candidates);
    nearest
        .map(|nearest| format!(" (did you mean {}?)", quoted(nearest)))
        .unwrap_or_default()
}
