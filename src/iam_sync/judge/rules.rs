//! What the platform has decided, and the part of it that applies to one Iamrole.

use std::sync::Arc;

use jiff::Timestamp;

use super::{KnownWriters, RoleInNamespace};
use crate::{
    iam_sync::{naming::Pattern, own_roles::ForeignRoles, settings::Settings},
    model::{ClusterIdentity, NamespaceInfo},
    policy::{EscalationPath, EscalationScope, NoValue, Statement},
    role::{
        guardrail::{Exemption, Guardrail, RoleContext},
        iamrole::parsed::ParsedIamrole,
    },
};

/// Everything that the platform has decided.
#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    pub settings: Settings,
    pub guardrails: Vec<Arc<Guardrail>>,
    pub exemptions: Exemptions,
    pub foreign_roles: Arc<ForeignRoles>,
    /// The namespaces that may write policies in IAM. See `Rules::with_namespaces`.
    pub policy_writers: Vec<Arc<NamespaceInfo>>,
    pub known_writers: KnownWriters,
}

/// The exemptions at one instant.
#[derive(Clone, Default, PartialEq)]
pub struct Exemptions {
    pub unexpired: Vec<Arc<Exemption>>,
    pub expired: Vec<Arc<Exemption>>,
}

/// The rules of one role, or of a whole namespace.
pub struct Applying<'a> {
    pub namespace: &'a NamespaceInfo,
    pub cluster: ClusterIdentity,
    pub guardrails: Vec<&'a Guardrail>,
    /// Like `expired`, only those that add to one of the guardrails.
    pub exemptions: Vec<&'a Exemption>,
    pub expired: Vec<&'a Exemption>,
}

impl Exemptions {
    pub fn at(now: Timestamp, all: Vec<Arc<Exemption>>) -> Self {
        let (expired, unexpired) = all.into_iter().partition(|it| it.has_expired(now));
        Self { unexpired, expired }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Exemption>> {
        self.unexpired.iter().chain(&self.expired)
    }
}

impl Rules {
    /// With the exemptions of any of its roles.
    pub fn in_namespace<'a>(&'a self, namespace: &'a NamespaceInfo) -> Applying<'a> {
        let guardrails = self.guardrails.iter().map(Arc::as_ref);
        let guardrails: Vec<_> = guardrails
            .filter(|it| it.selects(&namespace.labels))
            .collect();
        let covering = |exemptions: &'a [Arc<Exemption>]| {
            let applies = |it: &&Exemption| {
                it.covers_namespace(namespace.name())
                    && guardrails
                        .iter()
                        .any(|guardrail| it.adds_to(&guardrail.name))
            };
            exemptions.iter().map(Arc::as_ref).filter(applies).collect()
        };
        Applying {
            namespace,
            cluster: self.settings.resolved_identity(),
            exemptions: covering(&self.exemptions.unexpired),
            expired: covering(&self.exemptions.expired),
            guardrails,
        }
    }

    pub fn for_role<'a>(
        &'a self,
        role: &ParsedIamrole,
        namespace: &'a NamespaceInfo,
    ) -> Applying<'a> {
        let mut applying = self.in_namespace(namespace);
        if !applying.exemptions.is_empty() || !applying.expired.is_empty() {
            let in_iam = self
                .settings
                .name_of(role, namespace.privileged)
                .unwrap_or_default();
            let covers = |it: &&Exemption| it.covers(namespace.name(), &[&role.key.name, &in_iam]);
            applying.exemptions.retain(covers);
            applying.expired.retain(covers);
        }
        applying
    }

    /// What holds for escalation in every namespace: how the names of many teams' roles start.
    pub fn shared_scope(&self) -> EscalationScope {
        let (settings, mut scope) = (&self.settings, EscalationScope::default());
        // The roles that iam-manager named keep their names under a new pattern.
        let legacy = settings
            .legacy
            .iter()
            .map(|it| Pattern::Legacy(&it.name_pattern));
        let of_iamroles = legacy
            .chain([settings.pattern()])
            .flat_map(Pattern::shared_prefixes);
        let cluster = settings.resolved_identity();
        let of_others = self
            .guardrails
            .iter()
            .flat_map(|it| it.shared_prefixes(&cluster));
        scope.shared_prefixes = of_iamroles.chain(of_others).collect();
        scope.shared_prefixes.remove("");
        scope
    }

    pub fn escalation_scope(&self, namespace: &NamespaceInfo) -> EscalationScope {
        let (applying, mut scope) = (self.in_namespace(namespace), self.shared_scope());
        let context = applying.context();
        scope.attached_denies = applying.attached_denies();
        (self.settings).add_own_roles(namespace.name(), &self.foreign_roles, &mut scope);
        let grants = applying
            .exemptions
            .iter()
            .filter_map(|it| context.grants_of(it));
        let grants: Vec<_> = grants.collect();
        let enforced = applying.guardrails.iter().filter(|it| it.is_enforced());
        for ceiling in enforced.filter_map(|it| it.ceiling(context)) {
            scope.add_tags(&ceiling, &Vec::from_iter(grants.iter().chain([&ceiling])));
        }
        scope
    }
}

impl<'a> RoleInNamespace<'a> {
    pub fn escalation_scope(self, rules: &Rules) -> &'a Arc<EscalationScope> {
        let scope = &self.stored.escalation_scope;
        scope.get_or_init(|| rules.escalation_scope(self.namespace).into())
    }
}

impl Applying<'_> {
    pub fn context(&self) -> RoleContext<'_> {
        RoleContext {
            namespace: self.namespace,
            cluster: &self.cluster,
            exemptions: &self.exemptions,
        }
    }

    /// Whether a role that opens the path is refused, and not only warned of.
    pub fn refuses_path(&self, path: &EscalationPath) -> bool {
        let mut enforced = self.guardrails.iter().filter(|it| it.denies());
        enforced.any(|it| it.bans(path, &self.exemptions))
    }

    /// Every Deny that the guardrails attach. Some may hold a template whose value is not known.
    pub fn wanted_denies(&self) -> impl Iterator<Item = Result<Statement, NoValue>> {
        let guardrails = self.guardrails.iter();
        guardrails.flat_map(|it| it.attached_denies(self.context()))
    }

    /// Those that can be written, and so count as part of a role.
    pub fn attached_denies(&self) -> Vec<Statement> {
        let denies = self.wanted_denies().flatten();
        denies.filter(|it| it.unfilled().is_none()).collect()
    }
}
