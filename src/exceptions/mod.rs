//! Kyverno's PolicyExceptions: judged at admission, expired on time, and kept for bypasses.
//!
//! ```text
//! limits ──▶ kyverno, cel ──▶ summary, reach ──▶ judge ◀── guardrail, bypass, native     pure
//!                                                  │
//!                                            live, offline               the cluster, or files
//! ```

mod bypass;
mod cel;
pub mod fuzz;
mod guardrail;
mod judge;
mod kyverno;
mod lifetime;
mod limits;
mod live;
mod names;
mod native;
mod offline;
mod reach;
mod summary;
#[cfg(test)]
mod testing;
mod workloads;

use kube::{CustomResourceExt, Resource};
use serde_json::Value;

use self::{
    bypass::{Bypass, resource::PolicyBypass},
    guardrail::{ExceptionGuardrail, Guardrail},
    kyverno::{Group, exception, policy::PolicyKind},
};
pub use self::{
    live::{Exceptions, reduce_exception, reduce_policy},
    offline::Offline,
    workloads::Reaching,
};
use crate::{
    cluster::{Needs, rule},
    model::{
        Finding, quoted, text_at, {self},
    },
};

/// The verdict on an ExceptionGuardrail or a PolicyBypass; `None` for any other kind.
pub fn judge_config(object: &Value) -> Option<Vec<Finding>> {
    Some(match OwnKind::of(object)? {
        OwnKind::Guardrail => Guardrail::read(object).problems,
        OwnKind::Bypass => Bypass::read(object).problems,
    })
}

pub fn needs() -> Needs {
    let own = "portreeve.dev";
    let mut cluster_rules = vec![
        rule(
            own,
            &["exceptionguardrails", "policybypasses"],
            &["list", "watch"],
        ),
        rule(
            own,
            &["exceptionguardrails/status", "policybypasses/status"],
            &["patch"],
        ),
    ];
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
        crds: vec![ExceptionGuardrail::crd(), PolicyBypass::crd()],
        cluster_rules,
        ..Needs::default()
    }
}

enum OwnKind {
    Guardrail,
    Bypass,
}

impl OwnKind {
    fn of(object: &Value) -> Option<Self> {
        let (group, _) = text_at(object, "apiVersion").split_once('/')?;
        match text_at(object, "kind") {
            _ if group != PolicyBypass::group(&()) => None,
            kind if kind == ExceptionGuardrail::kind(&()) => Some(Self::Guardrail),
            kind if kind == PolicyBypass::kind(&()) => Some(Self::Bypass),
            _ => None,
        }
    }
}

/// A parenthesis that suggests the nearest name, or nothing.
fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = model::nearest(name, candidates);
    nearest
        .map(|nearest| format!(" (did you mean {}?)", quoted(nearest)))
        .unwrap_or_default()
}
