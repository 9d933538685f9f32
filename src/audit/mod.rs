//! The configuration audit: a report of misconfigurations for each workload and RBAC object.
//!
//! ```text
//! AuditConfig ──▶ Settings ──┬─ scan: `checks`, `custom` ─┬─▶ Failure ──▶ Finding (`inventory_judge`)
//!                            └─ a Job: `plugins` ─────────┘           └─▶ `report` (`controller`)
//! ```

mod accept;
mod checks;
mod config;
mod controller;
mod custom;
mod digest;
mod failure;
pub mod fuzz;
mod inventory_judge;
mod kinds;
mod limits;
mod names;
mod plugins;
mod report;
mod settings;
mod validate;

pub use self::{
    config::AuditConfig,
    controller::Audit,
    inventory_judge::{InventoryJudge, judge_config},
    kinds::{KINDS, is_rbac},
};
use crate::{
    cluster::{Needs, rule, rule_for},
    model::{GroupKind, OWN_GROUP},
};

pub const CONFIG_KIND: GroupKind = GroupKind::new(OWN_GROUP, "AuditConfig");

/// The report CRDs are not installed with Portreeve, because they may belong to trivy-operator. The
/// server installs them only where they are absent, and nothing ever removes them.
pub fn needs() -> Needs {
    let mut groups: Vec<_> = KINDS.iter().map(|kind| kind.group).collect();
    groups.sort_unstable();
    groups.dedup();
    let read = |group| {
        let kinds = KINDS.iter().filter(|kind| kind.group == group);
        let plurals: Vec<_> = kinds.map(|kind| kind.plural).collect();
        rule(group, &plurals, &["get", "list", "watch"])
    };
    let mut cluster_rules: Vec<_> = groups.into_iter().map(read).collect();
    cluster_rules.push(rule(
        "apps.openshift.io",
        &["deploymentconfigs"],
        &["list", "watch"],
    ));
    for resource in [true, false].map(report::resource) {
        let verbs = ["list", "watch", "create", "update", "delete"];
        cluster_rules.push(rule(&resource.group, &[&resource.plural], &verbs));
        let (name, crds) = (report::crd_name(&resource), ["customresourcedefinitions"]);
        cluster_rules.push(rule_for(
            &name,
            "apiextensions.k8s.io",
            &crds,
            &["create", "patch"],
        ));
    }
    Needs {
        cluster_rules,
        own_rules: vec![
            rule("batch", &["jobs"], &["create", "delete"]),
            rule("", &["secrets"], &["create"]),
            rule("", &["pods/log"], &["get"]),
        ],
        ..Needs::default()
    }
}

/// A built-in check's title and its fix.
pub fn describe(id: &str) -> Option<(String, &'static str)> {
    checks::named(id).map(|check| (failure::capitalized(check.problem), check.fix))
}
