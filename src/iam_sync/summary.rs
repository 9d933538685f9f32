//! The IAM role that an Iamrole asks for, as `explain` and `who-can` read it.

use serde_json::{Value, json};

use super::{InventoryJudge, cut, inventory_judge::parse_iamrole, tags, trust};
use crate::{
    model::{ClusterIdentity, FieldPath, Key},
    policy::{EscalationScope, Kind, Policy},
    role::{
        Part, Role,
        document::{Document, VERSION},
        iamrole::{parsed::ParsedIamrole, resource::State},
    },
};

pub struct RoleSummary {
    pub key: Key,
    /// Known once the role has been synced.
    pub arn: Option<String>,
    pub state: Option<String>,
    /// With its attached Denies, with the platform's default trust policy if it has none of its
    /// own, and without what only expired exemptions admitted.
    pub role: Role,
    /// They are trusted beside the trust policy's statements.
    pub service_accounts: Vec<String>,
    /// Those that get the role through an association.
    pub pod_identity_accounts: Vec<String>,
    /// The ARNs of the managed policies that it asks for, which `role` leaves out.
    pub managed_policies: Vec<String>,
}

impl InventoryJudge<'_> {
    /// The identity that was given, with what the settings add to it.
    pub fn identity(&self) -> ClusterIdentity {
        self.rules.settings.resolved_identity()
    }

    /// It has no own roles, as one of those may give a workload more than it had.
    pub fn escalation_scope(&self) -> EscalationScope {
        self.rules.shared_scope()
    }

    /// The cluster's name in EKS, if `AwsConfig` gives it.
    pub fn eks_cluster(&self) -> Option<&str> {
        self.rules.settings.eks_cluster()
    }

    /// Takes from the Iamrole's documents what expired exemptions admitted, and gives its attached
    /// Denies. Neither is counted where the status leaves open whether IAM has been told.
    fn restrict(&self, iamrole: &mut ParsedIamrole) -> Option<Part<Policy>> {
        let (state, name) = (iamrole.recorded.state.as_deref(), &iamrole.key.namespace);
        let is_restricted = state.is_none_or(|it| it == State::PolicyNotAllowed.name())
            && !iamrole.recorded.lacks_restrictions;
        let mut guardrails = self.rules.guardrails.iter();
        let is_selection_known = self.namespaces.contains_key(name)
            || guardrails.all(|it| it.unknown_namespace(name).is_none());
        if !is_selection_known || !(is_restricted || state == Some(State::Ready.name())) {
            return None;
        }
        let (denies, spec) = self.ask(iamrole, |subject| {
            let applying = self.rules.for_role(subject.role, subject.namespace);
            let has_expired = is_restricted && !applying.expired.is_empty();
            let spec = subject
                .role
                .spec
                .as_ref()
                .ok()
                .filter(|_| has_expired)
                .cloned()
                .map(|mut spec| {
                    if let Ok(left) = cut::revoke_policy(subject, &self.rules, &spec.policy.value())
                    {
                        spec.policy = Document::new(&left);
                    }
                    if let Some(trust) = &mut spec.trust
                        && let Ok(left) = cut::revoke_trust(subject, &self.rules, &trust.value())
                    {
                        *trust = Document::new(&json!({"Version": VERSION, "Statement": left}));
                    }
                    (spec.managed_policies).retain(|arn| {
                        cut::has_policy_expired(subject, &self.rules, arn) != Ok(true)
                    });
                    spec
                });
            (applying.attached_denies(), spec)
        });
        if let Some(spec) = spec {
            iamrole.spec = Ok(spec);
        }
        (!denies.is_empty()).then(|| Part {
            path: FieldPath::of("attachedDenies"),
            value: Some(Policy::new(denies)),
        })
    }

    /// `None` for anything but an Iamrole.
    pub fn describe(&self, object: &Value) -> Option<RoleSummary> {
        let (mut iamrole, settings) = (parse_iamrole(object)?, &self.rules.settings);
        let attached = self.restrict(&mut iamrole);
        let namespace = self.namespaces.get(&iamrole.key.namespace);
        let name = settings.name_of(&iamrole, namespace.is_some_and(|it| it.privileged));
        let tag_keys = tags::team_tags(&iamrole).0.into_keys().collect();
        let parse = |document: &Value, kind, at: &FieldPath| Policy::parse(document, kind, at).ok();
        let mut role = iamrole.to_role(name.ok(), tag_keys, parse);
        role.policies.extend(attached);
        if role.trust.is_none() {
            let default = trust::own_or_default(None, &iamrole.key.namespace, settings);
            role.trust = default.transpose().map(|document| {
                let path = FieldPath::of("roles.defaultTrustPolicy");
                let value = document.ok().and_then(|it| parse(&it, Kind::Trust, &path));
                Part { path, value }
            });
        }
        let owned = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect();
        Some(RoleSummary {
            role,
            service_accounts: owned(iamrole.service_accounts()),
            pod_identity_accounts: owned(iamrole.pod_identity_accounts()),
            managed_policies: iamrole.managed_policies().to_vec(),
            arn: iamrole.recorded.arn,
            key: iamrole.key,
            state: iamrole.recorded.state,
        })
    }
}
