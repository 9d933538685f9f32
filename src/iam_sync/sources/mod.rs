//! The verdicts on roles that Portreeve does not write: those in AWS, in a Terraform plan, and in
//! the objects of ACK and Crossplane. `check`, admission and the leader all ask here.
//!
//! ```text
//! aws, terraform, objects ──▶ Candidate ──its namespaces──▶ Judge ──▶ Outcome
//! ```
//!
//! `files` serves `check`, `live` serves admission, and `stored` the guardrails' statuses.

mod aws;
mod escalation;
mod files;
pub mod fuzz;
pub(super) mod live;
mod objects;
pub(super) mod stored;
mod terraform;
#[cfg(test)]
mod tests;

use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use self::escalation::Neighbours;
pub use self::files::{JudgedRole, RoleOrigin};
use super::judge::{Applying, KnownWriters, Rules};
use crate::{
    model::{ClusterIdentity, FieldPath, Finding, NamespaceInfo, Rule},
    role::{
        DeclaredRole, ManagedPolicy,
        guardrail::{DeclaredContext, Guardrail},
        pods::PodNamespaces,
    },
};

/// The guardrails' templates are filled in with this where a trust policy has a wildcard.
const EXAMPLE_NAME: &str = "any";

/// A role is judged once for each.
const MOST_NAMESPACES: usize = 1000;

/// A role, or a part of one, that is ready to be judged.
struct Candidate {
    kind: &'static str,
    /// Its own name first, then any others by which an exemption may know it.
    names: Vec<String>,
    role: DeclaredRole,
    namespaces: PodNamespaces,
    /// Stands in for the cluster's, if that is not known.
    account: Option<String>,
    /// A plan marks one of its values as sensitive.
    is_sensitive: bool,
}

impl Candidate {
    fn has_too_many_namespaces(&self) -> bool {
        self.namespaces.named.len() + self.namespaces.globs.len() > MOST_NAMESPACES
    }
}

/// The verdict in one namespace, or in those that a pattern matches.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub namespace: String,
    pub findings: Vec<Finding>,
    /// Each guardrail that the role breaks, in whatever mode, with its first finding.
    pub breaches: Vec<(String, Finding)>,
}

/// At least one verdict, or why the role is not judged.
pub type Outcome = Result<Vec<Verdict>, &'static str>;

const NO_GUARDRAIL: &str = "no IamGuardrail selects its namespace";
const NO_POD: &str = "no pod of this cluster can assume it";
const NO_ASSOCIATION: &str = "it trusts Pod Identity, but no association with it was read";

fn digest(content: &str) -> [u8; 32] {
    Sha256::digest(content).into()
}

struct Judge<'a> {
    rules: &'a Rules,
    identity: ClusterIdentity,
    /// In the order of their names.
    namespaces: Vec<&'a NamespaceInfo>,
    known_writers: KnownWriters,
}

impl<'a> Judge<'a> {
    fn new(rules: &'a Rules, namespaces: impl IntoIterator<Item = &'a NamespaceInfo>) -> Self {
        Self {
            rules,
            identity: rules.settings.resolved_identity(),
            namespaces: namespaces.into_iter().collect(),
            known_writers: KnownWriters::default(),
        }
    }

    fn namespace(&self, name: &str) -> Option<&'a NamespaceInfo> {
        let position = self.namespaces.binary_search_by(|it| it.name().cmp(name));
        self.namespaces.get(position.ok()?).copied()
    }

    fn outcome(&self, candidate: &Candidate, neighbours: &Neighbours) -> Outcome {
        let namespaces = &candidate.namespaces;
        if namespaces.is_empty() {
            return Err(if namespaces.trusts_associations {
                NO_ASSOCIATION
            } else {
                NO_POD
            });
        }
        if candidate.has_too_many_namespaces() {
            return self.too_many_namespaces();
        }
        let named = namespaces.named.iter();
        let named = named.filter_map(|name| self.in_namespace(candidate, name, neighbours));
        let globs = namespaces.globs.iter();
        let globs = globs.filter_map(|glob| self.in_any_of(candidate, glob, neighbours));
        let verdicts: Vec<_> = named.chain(globs).collect();
        if verdicts.is_empty() {
            return Err(NO_GUARDRAIL);
        }
        Ok(verdicts)
    }

    fn too_many_namespaces(&self) -> Outcome {
        let why = format!(
            "more than Portreeve's limit of {MOST_NAMESPACES} namespaces may assume the role; give \
             each team a role of its own"
        );
        let role = DeclaredRole {
            problems: vec![Finding::refusal(Rule::TooLarge, FieldPath::default(), why)],
            ..DeclaredRole::default()
        };
        let guardrails: Vec<_> = self.rules.guardrails.iter().map(AsRef::as_ref).collect();
        if guardrails.is_empty() {
            return Err(NO_GUARDRAIL);
        }
        let mut verdict = Verdict::new("*");
        verdict.add_problems(&role, &guardrails);
        Ok(vec![verdict])
    }

    /// A namespace that is not known has no labels.
    fn in_namespace(&self, role: &Candidate, name: &str, others: &Neighbours) -> Option<Verdict> {
        let (known, unlabelled) = (self.namespace(name), NamespaceInfo::named(name));
        let applying = self.applying(role, known.unwrap_or(&unlabelled));
        let mut verdict = Verdict::new(name);
        for guardrail in &applying.guardrails {
            verdict.add(guardrail, self.ask(role, guardrail, &applying, others));
        }
        verdict.add_problems(&role.role, &applying.guardrails);
        if known.is_none() {
            let mut guardrails = self.rules.guardrails.iter();
            verdict
                .findings
                .extend(guardrails.find_map(|it| it.unknown_namespace(name)));
        }
        (!applying.guardrails.is_empty() || !verdict.findings.is_empty()).then_some(verdict)
    }

    /// Each guardrail that could select a namespace which matches gives its findings in the first
    /// one where it has any. That namespace need not exist yet.
    fn in_any_of(&self, role: &Candidate, glob: &str, others: &Neighbours) -> Option<Verdict> {
        let (pattern, mut verdict) = (WildMatch::new(glob), Verdict::new(glob));
        let example = glob.replace('*', EXAMPLE_NAME).replace('?', "x");
        let mut selecting = Vec::new();
        for guardrail in &self.rules.guardrails {
            let known = self.namespaces.iter().copied();
            let known =
                known.filter(|it| pattern.matches(it.name()) && guardrail.selects(&it.labels));
            let later = guardrail.could_select(&example, |name| pattern.matches(name));
            let later = later.map(|name| NamespaceInfo::named(&name));
            let mut namespaces = known.chain(&later).peekable();
            if namespaces.peek().is_none() {
                continue;
            }
            selecting.push(&**guardrail);
            let mut all = namespaces.map(|namespace| {
                self.ask(role, guardrail, &self.applying(role, namespace), others)
            });
            let broken = all.find(|findings| findings.iter().any(|it| it.is_violation));
            verdict.add(guardrail, broken.unwrap_or_default());
        }
        verdict.add_problems(&role.role, &selecting);
        (!selecting.is_empty()).then_some(verdict)
    }

    fn applying<'b>(&'b self, role: &Candidate, namespace: &'b NamespaceInfo) -> Applying<'b> {
        let mut applying = self.rules.in_namespace(namespace);
        let names: Vec<_> = role.names.iter().map(String::as_str).collect();
        (applying.exemptions).retain(|it| it.covers(namespace.name(), &names));
        let cluster = &mut applying.cluster;
        cluster.oidc_issuer.clone_from(&self.identity.oidc_issuer);
        cluster.account = cluster.account.take().or(role.account.clone());
        // If the one cluster that it trusts is another, then no guardrail here binds the role.
        if let (None, 1) = (&cluster.oidc_issuer, role.namespaces.issuers.len()) {
            cluster.oidc_issuer = role.namespaces.issuers.first().cloned();
        }
        applying
    }

    fn ask(
        &self,
        candidate: &Candidate,
        guardrail: &Guardrail,
        applying: &Applying,
        neighbours: &Neighbours,
    ) -> Vec<Finding> {
        let escalations = &self.escalations(candidate, guardrail, applying, neighbours);
        self.with_context(applying, |context| {
            guardrail.judge_declared(&candidate.role, context, escalations)
        })
    }

    fn with_context<T>(&self, applying: &Applying, work: impl FnOnce(DeclaredContext) -> T) -> T {
        work(DeclaredContext {
            role: applying.context(),
            guardrails: &applying.guardrails,
            is_a_teams: &|policy| self.is_a_teams(policy, applying.namespace),
        })
    }

    /// Whether the role's own namespace, or any that is known, may write the policy.
    fn is_a_teams(&self, policy: &ManagedPolicy, own: &NamespaceInfo) -> bool {
        let others = (self.namespaces.iter().copied(), &self.known_writers);
        self.rules.is_a_teams(policy, &self.identity, own, others)
    }
}

impl Verdict {
    fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            ..Self::default()
        }
    }

    fn add(&mut self, guardrail: &Guardrail, findings: Vec<Finding>) {
        let first = findings.iter().find(|it| it.is_violation).cloned();
        self.breaches
            .extend(first.map(|it| (guardrail.name.clone(), it)));
        self.findings.extend(findings);
    }

    /// Each problem is shown once, in the strictest mode, and breaks every guardrail.
    fn add_problems(&mut self, role: &DeclaredRole, guardrails: &[&Guardrail]) {
        let Some(strictest) = guardrails.iter().min_by_key(|it| it.enforcement.effect()) else {
            return;
        };
        let problems = role.problems.iter().map(|it| strictest.enforce(it.clone()));
        self.findings.splice(0..0, problems);
        let Some(first) = role.problems.iter().find(|it| it.is_violation) else {
            return;
        };
        self.breaches = (guardrails.iter().map(|it| (it.name.clone(), first.clone()))).collect();
    }
}
