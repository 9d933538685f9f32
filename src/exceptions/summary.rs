//! The parts of an exception that a verdict depends on. The caches keep nothing else.

use jiff::Timestamp;

use super::{
    cel,
    kyverno::{
        Group,
        exception::{Fingerprint, Spec},
        policy::CelKind,
    },
    lifetime::Lifetime,
    names::Names,
    native,
    reach::{self, Reach},
};
use crate::{
    exceptions::kyverno::glob::GLOB_STEPS,
    model::{Budget, FieldPath, Finding, shortened},
};

/// One byte more than a valid name can have, plus the three dots that `shortened` adds. A name that
/// is too long therefore stays too long.
const LONGEST_CONDITION_NAME: usize = 321;

#[derive(Debug)]
pub struct Summary {
    pub group: Group,
    pub namespace: String,
    pub name: String,
    /// `None` for one that is not in a cluster yet.
    pub created: Option<Timestamp>,
    /// The annotations that have a value.
    pub annotated: Names,
    pub lifetime: Lifetime,
    /// `None` if the spec cannot be read.
    pub fingerprint: Option<Fingerprint>,
    /// The names of its policies, in the order written.
    pub policies: Names,
    /// An exception that cannot be read still has a name and an expiry.
    pub scope: Result<Scope, Finding>,
}

#[derive(Debug)]
pub enum Scope {
    Classic {
        reach: Reach,
        /// What is wrong with it if one of its ClusterPolicies generates a native policy.
        if_native: Option<Finding>,
    },
    Cel(CelScope),
}

/// The reach of CEL depends on the policies, so a reduced form of each condition is kept.
#[derive(Debug)]
pub struct CelScope {
    /// The kind of each policy; `None` for one that Kyverno does not have.
    pub kinds: Box<[Option<CelKind>]>,
    pub conditions: Box<[cel::Condition]>,
    pub condition_names: Names,
    /// `images` or `allowedValues`, if one is set.
    pub allowance: Option<&'static str>,
    /// The first of their values that does not fit between single quotes in CEL.
    pub unquotable: Option<FieldPath>,
}

impl Scope {
    pub fn from_spec(spec: &Spec, own: &str) -> Self {
        match spec {
            Spec::Classic(spec) => Self::Classic {
                reach: reach::classic_reach(spec, own, &Budget::of(GLOB_STEPS)),
                if_native: native::classic::fault(spec),
            },
            Spec::Cel(spec) => Self::Cel(CelScope {
                kinds: (spec.policy_refs.iter())
                    .map(|policy| CelKind::named(&policy.kind))
                    .collect(),
                conditions: cel::reduced(&spec.conditions, own),
                condition_names: (spec.condition_names.iter())
                    .map(|name| shortened(name, LONGEST_CONDITION_NAME))
                    .collect(),
                allowance: spec.allowance,
                unquotable: spec.unquotable.clone(),
            }),
        }
    }
}

impl Summary {
    pub fn cel(&self) -> Option<&CelScope> {
        match &self.scope {
            Ok(Scope::Cel(scope)) => Some(scope),
            _ => None,
        }
    }

    /// The kind of a CEL exception's policy.
    pub fn policy_kind(&self, index: usize) -> Option<CelKind> {
        *self.cel()?.kinds.get(index)?
    }

    pub fn policy_name_path(&self, index: usize) -> FieldPath {
        match self.group {
            Group::Classic => FieldPath::of("spec.exceptions")
                .index(index)
                .key("policyName"),
            Group::Cel => FieldPath::of("spec.policyRefs").index(index).key("name"),
        }
    }
}

pub fn condition_path(index: usize, field: &'static str) -> FieldPath {
    FieldPath::of("spec.matchConditions")
        .index(index)
        .key(field)
}
