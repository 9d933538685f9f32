//! The verdicts that `check` gives.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{Judge, Neighbours, Outcome, aws, objects::findings_of};
use crate::{
    iam_sync::InventoryJudge,
    model::{AwsInventory, FieldPath, Finding},
    role::objects::RoleObject,
};

/// A role that is no Kubernetes object.
pub struct JudgedRole {
    pub kind: &'static str,
    pub name: String,
    pub origin: RoleOrigin,
    /// It changes whenever what the role permits does.
    pub digest: [u8; 32],
    pub outcome: Outcome,
}

pub enum RoleOrigin {
    /// Its ARN.
    Aws(String),
    /// The plan's position, and where in it each address is that the findings name.
    Plan(usize, HashMap<String, FieldPath>),
}

impl InventoryJudge<'_> {
    fn sources_judge(&self) -> Judge<'_> {
        Judge::new(&self.rules, self.namespaces.values())
    }

    fn note_iamroles(&self, judge: &Judge, namespace: Option<&str>, neighbours: &mut Neighbours) {
        match namespace {
            Some(name) => (self.roles.get(name).into_iter())
                .for_each(|it| judge.note_iamroles(it, neighbours)),
            None => {
                let mut all: Vec<_> = self.roles.values().flatten().map(Arc::clone).collect();
                all.sort_by(|a, b| a.key.cmp(&b.key));
                judge.note_iamroles(&all, neighbours);
            }
        }
    }

    /// The roles of the AWS accounts, and then those of the plans.
    pub fn judge_roles(&self, in_aws: &AwsInventory, plans: &[&Value]) -> Vec<JudgedRole> {
        let mut judge = self.sources_judge();
        let described = in_aws
            .cluster
            .as_ref()
            .and_then(|it| it.oidc_issuer.clone());
        judge.identity.oidc_issuer = judge.identity.oidc_issuer.or(described);
        if in_aws.roles.is_empty() && plans.is_empty() {
            return Vec::new();
        }
        let mut neighbours = Neighbours::default();
        self.note_iamroles(&judge, None, &mut neighbours);
        let outcomes = judge.judge_account(in_aws, &mut neighbours).into_iter();
        let judged = outcomes.filter_map(|(arn, outcome)| {
            let role = in_aws.roles.get(arn)?;
            let managed = role.attached_policies.iter().chain(&role.boundary);
            let texts: Vec<_> = managed.map(|it| (it, in_aws.policies.get(it))).collect();
            let content = (&role.trust, &role.inline_policies, texts, &role.tags);
            Some(JudgedRole {
                kind: aws::KIND,
                name: role.name.clone(),
                origin: RoleOrigin::Aws(arn.to_owned()),
                digest: super::digest(&serde_json::json!(content).to_string()),
                outcome,
            })
        });
        let mut judged: Vec<_> = judged.collect();
        for plan in plans {
            judge.note_plan(plan, in_aws, &mut neighbours);
        }
        for plan in plans.iter().copied().enumerate() {
            judged.extend(judge.judge_plan(plan, in_aws, &neighbours));
        }
        judged
    }

    fn object_outcome(&self, object: &Value) -> Option<Outcome> {
        let (judge, object) = (self.sources_judge(), RoleObject::from_file(object)?);
        let mut neighbours = Neighbours::default();
        if let Some(tenant) = &object.tenant {
            self.note_iamroles(&judge, Some(tenant), &mut neighbours);
        }
        Some(judge.judge_object(&object, &self.role_objects, neighbours))
    }

    /// The verdict on an object of ACK or Crossplane.
    pub fn judge_role_object(&self, object: &Value) -> Vec<Finding> {
        self.object_outcome(object)
            .map(findings_of)
            .unwrap_or_default()
    }

    pub fn why_not_judged(&self, object: &Value) -> Option<&'static str> {
        self.object_outcome(object)?.err()
    }
}
