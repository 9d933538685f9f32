//! What the platform has arranged for a namespace that makes some steps of a path harmless.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::Budget,
    policy::{
        pattern::{Form, Pattern},
        statement::{Constraint, Policy, Statement, Subject},
    },
};

const ON_ROLES: [&str; 2] = ["iam:PassRole", "sts:AssumeRole"];

/// The steps that are aimed at instances and tasks, whose IDs do not say whose they are.
const ON_INSTANCES: [&str; 8] = [
    "ssm:SendCommand",
    "ssm:StartSession",
    "ecs:ExecuteCommand",
    "ec2-instance-connect:SendSSHPublicKey",
    "ec2-instance-connect:SendSerialConsoleSSHPublicKey",
    "ec2:ModifyInstanceAttribute",
    "ec2:StopInstances",
    "ec2:StartInstances",
];
const TAGGING: [&str; 3] = ["ec2:CreateTags", "ssm:AddTagsToResource", "ecs:TagResource"];
/// It has a value only while a new resource gets its first tags.
const ON_CREATION: [&str; 2] = ["ec2:createaction", "ecs:createaction"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EscalationScope {
    /// Denies that every role of the namespace has.
    pub attached_denies: Vec<Statement>,
    /// How the names of many teams' roles start, which therefore marks no team's.
    pub shared_prefixes: BTreeSet<String>,
    /// Applies to passing or assuming one of the namespace's own roles, which is no step at all.
    pub(in crate::policy) own_roles: Option<Statement>,
    /// Each applies to steps that a tag confines.
    pub(super) tagged: Vec<Statement>,
}

impl EscalationScope {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The own roles are those whose ARN matches `own`, and none of `except` in any case.
    pub fn set_own_roles(&mut self, own: &str, except: &[String]) {
        let except = except
            .iter()
            .map(|it| Pattern::plain(it, Form::LikeAnyCase));
        let own = Statement::allow(Constraint::actions(ON_ROLES), Constraint::resource(own));
        self.own_roles = Some(own.except_on(except.collect()).with_effect(false));
    }

    /// Takes from a ceiling the tags to which it limits steps on instances. A tag does not count if
    /// `granted`, which is all that the namespace's roles may be allowed, lets them set it.
    pub fn add_tags(&mut self, ceiling: &Policy, granted: &[&Policy]) {
        let budget = Budget::unlimited();
        let granting = |allow: &Statement, actions: &[&'static str]| {
            let mut actions = actions.to_vec();
            actions.retain(|action| allow.action.passes(action, &budget));
            actions
        };
        let all = granted.iter().flat_map(|policy| policy.allows());
        let tagging: Vec<_> = all
            .filter(|it| !granting(it, &TAGGING).is_empty())
            .collect();
        for allow in ceiling.allows() {
            let actions = granting(allow, &ON_INSTANCES);
            for tag in allow
                .conditions
                .iter()
                .filter(|it| names_tagged_resources(it))
            {
                let limits = |condition: &Arc<Constraint>| {
                    let on_creation = condition.key().is_some_and(|it| ON_CREATION.contains(&it));
                    condition == tag || (on_creation && !condition.if_absent)
                };
                if !actions.is_empty() && tagging.iter().all(|it| it.conditions.iter().any(limits))
                {
                    let actions = Constraint::actions(actions.iter().copied());
                    let tagged = Statement::allow(actions, Constraint::resource("*"));
                    let tagged = tagged.when([Constraint::clone(tag)]);
                    self.tagged.push(tagged.with_effect(false));
                }
            }
        }
    }

    /// What was asked, without the own roles.
    pub(super) fn on_others(&self, asked: &Policy) -> Policy {
        let statements = asked.statements.iter().chain(&self.own_roles);
        Policy::new(statements.cloned().collect())
    }
}

/// Whether it holds only for resources with a tag of some values that are written out.
fn names_tagged_resources(condition: &Constraint) -> bool {
    let is_tag = matches!(&condition.subject, Subject::Key(key) if key.contains(":resourcetag/"));
    let values = condition.patterns();
    is_tag
        && !condition.negated
        && !condition.if_absent
        && !values.is_empty()
        && values.iter().all(|value| value.glob.is_literal())
}
