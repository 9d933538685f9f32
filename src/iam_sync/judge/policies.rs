//! The managed policies and the boundary of an Iamrole's role.

use std::sync::Arc;

use super::{Applying, Rules};
use crate::{
    model::{AwsInventory, FieldPath, Finding, NamespaceInfo, Rule, quoted},
    role::{
        ManagedPolicy,
        aws::managed_text,
        declared::iam_name,
        guardrail::{DeclaredContext, Guardrail, RoleContext},
        iamrole::{parsed::ParsedIamrole, spec::MANAGED_POLICIES},
    },
};

/// Those that the spec asks for. The only text that is known without IAM is `AdministratorAccess`'s.
pub fn asked_policies(role: &ParsedIamrole) -> Vec<ManagedPolicy> {
    let read = |(index, arn): (usize, &String)| ManagedPolicy {
        arn: Some(arn.clone()),
        text: managed_text(
            &AwsInventory::default(),
            arn,
            FieldPath::of(MANAGED_POLICIES).index(index),
        ),
        stands_apart: false,
    };
    role.managed_policies()
        .iter()
        .enumerate()
        .map(read)
        .collect()
}

impl Rules {
    /// Keeps the namespaces that `roleNames` gives names to. They are asked for only if a verdict
    /// can depend on them, as each change to one has every role judged again.
    pub fn with_namespaces(mut self, all: impl FnOnce() -> Vec<Arc<NamespaceInfo>>) -> Self {
        let listing = || self.guardrails.iter().filter(|it| it.lists_role_names());
        if listing().next().is_some()
            && (self.has_boundaries() || self.vouched_patterns().next().is_some())
        {
            let mut writers = all();
            writers.retain(|namespace| listing().any(|it| it.selects(&namespace.labels)));
            self.policy_writers = writers;
        }
        self
    }

    /// Whether any guardrail sets a boundary.
    fn has_boundaries(&self) -> bool {
        (self.guardrails.iter()).any(|it| it.written_boundary().is_some())
    }

    /// Every entry of `managedPolicies` that is in force, with its templates.
    pub fn vouched_patterns(&self) -> impl Iterator<Item = &str> {
        let exemptions = self.exemptions.unexpired.iter();
        (self.guardrails.iter().flat_map(|it| it.written_policies()))
            .chain(exemptions.flat_map(|it| it.written_policies()))
    }

    /// `role` may differ from `applying` in its exemptions.
    fn with_context<T>(
        &self,
        applying: &Applying,
        role: RoleContext,
        work: impl FnOnce(DeclaredContext) -> T,
    ) -> T {
        let writers = self.policy_writers.iter().map(Arc::as_ref);
        let writers = || (writers.clone(), &self.known_writers);
        work(DeclaredContext {
            role,
            guardrails: &applying.guardrails,
            is_a_teams: &|policy| {
                self.is_a_teams(policy, role.cluster, applying.namespace, writers())
            },
        })
    }

    /// One guardrail's findings.
    pub(super) fn judge_managed(
        &self,
        guardrail: &Guardrail,
        managed: &[ManagedPolicy],
        applying: &Applying,
        role: RoleContext,
    ) -> Vec<Finding> {
        if managed.is_empty() {
            return Vec::new();
        }
        let denies = applying.attached_denies();
        self.with_context(applying, role, |it| {
            guardrail.judge_managed(managed, &denies, it)
        })
    }

    /// iam-manager's ConfigMap opens namespaces, and its lists cannot judge a managed policy.
    pub(super) fn unvouched(&self, policy: &ManagedPolicy, applying: &Applying) -> Option<Finding> {
        self.settings.legacy.as_ref()?;
        let is_admitted = self.with_context(applying, applying.context(), |context| {
            (applying.guardrails.iter()).any(|it| it.admits_managed(policy, context))
        });
        let why = format!(
            "no IamGuardrail here vouches for {} (managedPolicies); write out what the role needs, \
             or ask the platform team to vouch for it",
            quoted(policy.arn.as_ref()?)
        );
        (!is_admitted)
            .then(|| Finding::refusal(Rule::IamManagedPolicy, policy.text.path.clone(), why))
    }

    /// Why a role here cannot have the policy.
    pub fn policy_refusal(&self, policy: &ManagedPolicy, applying: &Applying) -> Option<Finding> {
        let (alone, guardrails) = (std::slice::from_ref(policy), applying.guardrails.iter());
        let findings =
            guardrails.flat_map(|it| self.judge_managed(it, alone, applying, applying.context()));
        findings
            .chain(self.unvouched(policy, applying))
            .find(Finding::refuses)
    }

    /// Whether only the expired exemptions of `applying` admitted the policy.
    pub fn has_policy_expired(&self, arn: &str, applying: &Applying) -> bool {
        let policy = ManagedPolicy::unread(arn, FieldPath::default());
        self.with_context(applying, applying.context(), |context| {
            applying.expired.iter().any(|expired| {
                (applying.guardrails.iter()).any(|it| it.revokes_managed(expired, &policy, context))
            })
        })
    }

    /// The ARN of the boundary that the guardrails set. A role on which they disagree is refused.
    pub fn guardrails_boundary(&self, applying: &Applying) -> Option<String> {
        let mut guardrails = applying.guardrails.iter();
        let boundary = guardrails.find_map(|it| it.boundary(applying.context())?.ok())?;
        Some(self.settings.policy_arn(&boundary))
    }

    /// Why the guardrail's boundary cannot be set on roles here.
    pub fn judge_boundary(&self, guardrail: &Guardrail, applying: &Applying) -> Option<Finding> {
        let (context, settings) = (applying.context(), &self.settings);
        let own = match guardrail.boundary(context)? {
            Ok(own) => own,
            Err(refusal) => return Some(guardrail.enforce(refusal)),
        };
        let (arn, at) = (
            settings.policy_arn(&own),
            FieldPath::of("metadata.namespace"),
        );
        let is_same = |other: &String| match settings.account() {
            Some(_) => settings.policy_arn(other).eq_ignore_ascii_case(&arn),
            None if own.starts_with("arn:") && other.starts_with("arn:") => {
                own.eq_ignore_ascii_case(other)
            }
            // No role is synced before the account is known, and then this is asked again.
            None => iam_name(other).eq_ignore_ascii_case(iam_name(&own)),
        };
        let rival = applying.guardrails.iter().find_map(|other| {
            let boundary = other.boundary(context)?.ok().filter(|it| !is_same(it))?;
            Some((&other.name, boundary))
        });
        let policy = ManagedPolicy::unread(&arn, at.clone());
        let problem = match rival {
            Some((name, other)) => format!(
                "but guardrail {} sets {}, and a role has only one; the platform team must make them agree",
                quoted(name),
                quoted(&other)
            ),
            None if self.with_context(applying, context, |it| (it.is_a_teams)(&policy)) => {
                "which roleNames lets a team write; the platform team must rename it".to_owned()
            }
            None => return None,
        };
        let why = format!(
            "guardrail {} sets the permissions boundary {} (permissionsBoundary), {problem}",
            quoted(&guardrail.name),
            quoted(&own)
        );
        Some(guardrail.enforce(Finding::refusal(Rule::IamBoundary, at, why)))
    }
}
