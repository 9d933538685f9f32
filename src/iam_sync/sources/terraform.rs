//! The roles of a Terraform or OpenTofu plan.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Candidate, Judge, JudgedRole, Neighbours, Outcome, RoleOrigin, Verdict, aws::associated,
};
use crate::{
    model::{AwsInventory, FieldPath, Finding, Rule, arn::partition_of, at},
    role::{
        pods::PodNamespaces,
        terraform::{PlanReader, PlannedRole, address_of},
    },
};

const KIND: &str = "TerraformRole";
const ELSEWHERE: &str = "its role is not in the plan, and no pod is known to assume it";
const UNREAD_TYPE: &str = "Portreeve reads only the roles of the aws provider";
const UNKNOWN_USERS: &str = "the plan edits this policy, and does not show which roles have it";
const INCOMPLETE: &str = "the plan is not complete, so roles may be missing from it";
const WITHHELD: &str = "(sensitive)";

impl Judge<'_> {
    fn plan_reader<'a>(&self, plan: &'a Value, aws: &'a AwsInventory) -> PlanReader<'a> {
        let partition = partition_of(self.identity.region.as_deref().unwrap_or_default());
        PlanReader::new(plan, aws, self.identity.account.as_deref(), partition)
    }

    pub(super) fn note_plan(&self, plan: &Value, aws: &AwsInventory, neighbours: &mut Neighbours) {
        let reader = self.plan_reader(plan, aws);
        for planned in reader.roles() {
            self.note(&self.plan_candidate(&planned, &reader, aws), neighbours);
        }
    }

    /// `number` is the plan's position among those given.
    pub(super) fn judge_plan(
        &self,
        (number, plan): (usize, &Value),
        aws: &AwsInventory,
        neighbours: &Neighbours,
    ) -> Vec<JudgedRole> {
        let reader = self.plan_reader(plan, aws);
        let positions = reader.positions();
        let judged = |address: &str, content: &str, outcome: Outcome| {
            let findings = outcome.iter().flatten().flat_map(|it| &it.findings);
            let addresses = findings.filter_map(address_of).chain([address]);
            let places = addresses.filter_map(|it| {
                let path = FieldPath::of("resource_changes").index(*positions.get(it)?);
                Some((it.to_owned(), path))
            });
            JudgedRole {
                kind: KIND,
                name: address.to_owned(),
                origin: RoleOrigin::Plan(number, places.collect()),
                digest: super::digest(content),
                outcome,
            }
        };
        let mut used = HashSet::new();
        let roles = reader.roles().map(|planned| {
            let managed = planned.role.managed.iter().chain(&planned.role.boundary);
            used.extend(managed.filter_map(|it| it.arn.clone()));
            let candidate = self.plan_candidate(&planned, &reader, aws);
            let outcome = self.plan_outcome(&planned, &candidate, neighbours);
            judged(&planned.address, &planned.role.content(), outcome)
        });
        let roles: Vec<_> = roles.collect();
        let edited = reader.edited_policies();
        let unused =
            edited.filter(|(_, arn)| !used.contains(*arn) && !aws.policies.contains_key(*arn));
        let unused = unused.map(|(address, _)| judged(address, "", Err(UNKNOWN_USERS)));
        let unread = reader.unread().map(|it| judged(it, "", Err(UNREAD_TYPE)));
        let is_partial = at(plan, "errored") == true || at(plan, "complete") == false;
        let partial = is_partial.then(|| judged("", "", Err(INCOMPLETE)));
        let others = unused.chain(unread).chain(partial);
        roles.into_iter().chain(others).collect()
    }

    /// What AWS says of a role's namespaces counts too, as they may be set in another state.
    fn plan_candidate(
        &self,
        planned: &PlannedRole,
        reader: &PlanReader,
        aws: &AwsInventory,
    ) -> Candidate {
        let issuer = self.identity.oidc_issuer.as_deref();
        let trust = planned.role.role.known_trust();
        let mut namespaces = trust
            .map(|it| PodNamespaces::of(it, issuer))
            .unwrap_or_default();
        planned.associated.iter().for_each(|it| namespaces.add(it));
        let is_it = |name: &str| {
            planned
                .name()
                .is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        for (arn, in_aws) in aws.roles.iter().filter(|(_, role)| is_it(&role.name)) {
            if let Some(trust) = in_aws.trust.as_ref().filter(|_| !planned.is_in_plan) {
                namespaces.extend(PodNamespaces::of_text(trust, issuer));
            }
            let associated = associated(aws).remove(arn.as_str()).unwrap_or_default();
            associated.iter().for_each(|it| namespaces.add(it));
        }
        let names = [Some(planned.address.as_str()), planned.name()];
        Candidate {
            kind: KIND,
            names: names.into_iter().flatten().map(str::to_owned).collect(),
            role: planned.role.clone(),
            namespaces,
            account: reader.account.clone(),
            is_sensitive: planned.has_sensitive_parts(),
        }
    }

    fn plan_outcome(
        &self,
        planned: &PlannedRole,
        candidate: &Candidate,
        neighbours: &Neighbours,
    ) -> Outcome {
        let mut outcome = self.outcome(candidate, neighbours);
        let guardrails: Vec<_> = self.rules.guardrails.iter().map(AsRef::as_ref).collect();
        let has_no_trust = planned.is_in_plan && planned.role.role.trust.is_none();
        // A role that could be any namespace's is one that any guardrail could select.
        if let Some(strictest) = guardrails.iter().min_by_key(|it| it.enforcement.effect())
            && (has_no_trust || !planned.unplaced.is_empty())
        {
            let unplaced = planned.unplaced.iter().map(|at| {
                let why = "is not known until the plan is applied, so it cannot be told which \
                    pods get what; apply what it depends on first, or give --unknown warn";
                strictest.enforce(Finding::refusal(Rule::IamUnknownValue, at.clone(), why))
            });
            let mut verdicts = outcome.unwrap_or_else(|_| {
                let mut verdict = Verdict::new("");
                verdict.add_problems(&planned.role, &guardrails);
                vec![verdict]
            });
            if let Some(first) = verdicts.first_mut() {
                first.findings.extend(unplaced);
            }
            outcome = Ok(verdicts);
        }
        if !planned.is_in_plan && candidate.namespaces.is_empty() && outcome.is_err() {
            return Err(ELSEWHERE);
        }
        for verdict in outcome.iter_mut().flatten() {
            verdict
                .findings
                .iter_mut()
                .for_each(|it| planned.withhold(it));
            verdict.findings.dedup();
            if planned.has_sensitive_namespace() {
                verdict.namespace = WITHHELD.into();
            }
        }
        outcome
    }
}
