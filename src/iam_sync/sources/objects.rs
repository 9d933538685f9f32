//! The objects of ACK and Crossplane.

use super::{Candidate, Judge, Neighbours, Outcome, escalation::Neighbour};
use crate::{
    model::{FieldPath, Finding, NamespaceInfo, Rule, quoted},
    role::objects::{Effect, Index, RoleObject},
};

const NO_TENANT: &str =
    "it has no namespace and no claim, and no pod is known to get what it grants";
const UNKNOWN_ROLE: &str = "it has no claim, and no object declares the role that it gives to pods";
/// For more, the steps that a namespace's own roles and tags excuse are counted too.
const MOST_ANALYSED_AGAIN: usize = 8;

/// What admission answers. An object that is not judged draws a warning.
pub fn findings_of(outcome: Outcome) -> Vec<Finding> {
    match outcome {
        Ok(verdicts) => verdicts.into_iter().flat_map(|it| it.findings).collect(),
        Err(why) => {
            let message = format!("Portreeve did not judge this object, as {why}");
            vec![Finding::warning(
                Rule::IamNotJudged,
                FieldPath::default(),
                message,
            )]
        }
    }
}

impl Judge<'_> {
    /// `neighbours` has the Iamroles of its namespace.
    pub(super) fn judge_object(
        &self,
        object: &RoleObject,
        index: &Index,
        mut neighbours: Neighbours,
    ) -> Outcome {
        if !object.grants() {
            return Ok(Vec::new());
        }
        let namespaces = index.namespaces(object, self.identity.oidc_issuer.as_deref());
        if namespaces.is_empty() {
            return Err(NO_TENANT);
        }
        if index.gives_unknown_role(object) {
            return Err(UNKNOWN_ROLE);
        }
        let policy_prefix = &self.rules.settings.arn("policy");
        let mut role = index.declared(object, policy_prefix);
        if object.effect == Effect::Bypass {
            let why = format!(
                "a {} gives access that no guardrail can judge, so it is refused wherever one \
                 applies; use a Role, or ask the platform team to make it",
                quoted(&object.kind)
            );
            role.problems
                .push(Finding::refusal(Rule::IamKind, FieldPath::of("kind"), why));
        }
        let in_iam = role.names.iter().flat_map(|it| it.value.as_deref());
        let names = [object.key.name.as_str()]
            .into_iter()
            .chain(object.iam_name())
            .chain(in_iam);
        let candidate = Candidate {
            kind: "object",
            names: names.map(str::to_owned).collect(),
            role,
            namespaces,
            account: None,
            is_sensitive: false,
        };
        if let Some(tenant) = &object.tenant {
            self.note_objects(tenant, index, Some(object), &mut neighbours);
        }
        self.outcome(&candidate, &neighbours)
    }

    pub(super) fn note_objects(
        &self,
        tenant: &str,
        index: &Index,
        except: Option<&RoleObject>,
        neighbours: &mut Neighbours,
    ) {
        let holders = index.of_tenant(tenant).iter().filter(|it| {
            it.actions().has_partial() && !except.is_some_and(|own| own.is_same_object(it))
        });
        let unlabelled = NamespaceInfo::named(tenant);
        let scope =
            std::cell::LazyCell::new(|| self.scope(self.namespace(tenant).unwrap_or(&unlabelled)));
        for (count, holder) in holders.enumerate() {
            let actions = if count < MOST_ANALYSED_AGAIN && !scope.is_empty() {
                holder.actions_in(&scope)
            } else {
                holder.actions().clone()
            };
            let kind = match holder.effect {
                Effect::Role => "Role",
                Effect::Policy => "Policy",
                _ => "RolePolicy",
            };
            let role = Neighbour {
                kind,
                name: holder.key.name.clone(),
                actions,
                is_sensitive: false,
            };
            neighbours.add(tenant, role);
        }
    }
}
