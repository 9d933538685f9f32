//! Known ways for a role to gain more than its policy names. No such list is complete.
//!
//! The paths are those published by Datadog's pathfinding.cloud, by parliament and in AWS's
//! Access Analyzer samples, with the lifting of a permissions boundary added.

use std::{ops::ControlFlow, sync::LazyLock};

use super::{
    Budget,
    cautious::cautious,
    compare::{Comparison, Question},
    glob::{COLON, Token},
    pattern::{ARN_COLONS, Pattern},
    statement::{Policy, Statement, Test},
};
use crate::finding::FieldPath;

/// A name, and steps joined by ` + `. Any one of a step's actions will do.
type Row = (&'static str, &'static str);

#[rustfmt::skip]
const ALWAYS: [Row; 20] = [
    ("rewrite a managed policy", "iam:CreatePolicyVersion iam:SetDefaultPolicyVersion"),
    ("attach a policy", "iam:AttachRolePolicy iam:AttachUserPolicy iam:AttachGroupPolicy"),
    ("write an inline policy", "iam:PutRolePolicy iam:PutUserPolicy iam:PutGroupPolicy"),
    ("join a group", "iam:AddUserToGroup"),
    ("take a user's credentials", "iam:CreateAccessKey iam:CreateLoginProfile iam:UpdateLoginProfile"),
    ("rewrite a trust policy", "iam:UpdateAssumeRolePolicy"),
    ("make an identity", "iam:CreateUser iam:CreateRole"),
    ("lift a permissions boundary", "iam:DeleteRolePermissionsBoundary iam:PutRolePermissionsBoundary \
        iam:DeleteUserPermissionsBoundary iam:PutUserPermissionsBoundary"),
    ("pass a role to EC2", "iam:PassRole + ec2:RunInstances ec2:RequestSpotInstances"),
    ("pass a role to Lambda", "iam:PassRole + lambda:CreateFunction \
        + lambda:InvokeFunction lambda:CreateEventSourceMapping lambda:AddPermission"),
    ("pass a role to CloudFormation", "iam:PassRole + cloudformation:CreateStack cloudformation:UpdateStackSet"),
    ("pass a role to a new stack set", "iam:PassRole + cloudformation:CreateStackSet \
        + cloudformation:CreateStackInstances"),
    ("pass a role to ECS", "iam:PassRole + ecs:RegisterTaskDefinition + ecs:RunTask ecs:StartTask ecs:CreateService"),
    ("pass a role to a Glue endpoint", "iam:PassRole + glue:CreateDevEndpoint"),
    ("pass a role to a Glue job", "iam:PassRole + glue:CreateJob glue:UpdateJob + glue:StartJobRun glue:CreateTrigger"),
    ("pass a role to CodeBuild", "iam:PassRole + codebuild:CreateProject + codebuild:StartBuild codebuild:StartBuildBatch"),
    ("pass a role to SageMaker", "iam:PassRole \
        + sagemaker:CreateNotebookInstance sagemaker:CreateTrainingJob sagemaker:CreateProcessingJob"),
    ("pass a role to Data Pipeline", "iam:PassRole + datapipeline:CreatePipeline"),
    ("pass a role to App Runner", "iam:PassRole + apprunner:CreateService"),
    ("pass a role to AgentCore", "iam:PassRole + bedrock-agentcore:CreateCodeInterpreter \
        + bedrock-agentcore:StartCodeInterpreterSession + bedrock-agentcore:InvokeCodeInterpreter"),
];

/// These are ordinary work when aimed at a team's own resources.
#[rustfmt::skip]
const UNLESS_CONFINED: [Row; 8] = [
    ("assume another role", "sts:AssumeRole"),
    ("replace code that has a role", "lambda:UpdateFunctionCode glue:UpdateDevEndpoint apprunner:UpdateService \
        cloudformation:UpdateStack codebuild:StartBuild codebuild:StartBuildBatch"),
    ("run a change set", "cloudformation:CreateChangeSet + cloudformation:ExecuteChangeSet"),
    ("get a shell that has a role", "ssm:SendCommand ssm:StartSession ec2-instance-connect:SendSSHPublicKey \
        sagemaker:CreatePresignedNotebookInstanceUrl"),
    ("change an instance's user data", "ec2:ModifyInstanceAttribute + ec2:StopInstances + ec2:StartInstances"),
    ("change a launch template", "ec2:CreateLaunchTemplateVersion + ec2:ModifyLaunchTemplate"),
    ("change a notebook's start-up script", "sagemaker:CreateNotebookInstanceLifecycleConfig \
        + sagemaker:StopNotebookInstance + sagemaker:UpdateNotebookInstance + sagemaker:StartNotebookInstance"),
    ("use a code interpreter", "bedrock-agentcore:StartCodeInterpreterSession + bedrock-agentcore:InvokeCodeInterpreter"),
];

/// A path that a policy leaves open.
#[derive(Clone, Debug, PartialEq)]
pub struct Escalation {
    /// Completes "the role can ...".
    pub name: &'static str,
    /// An allowed action for each step.
    pub actions: Vec<&'static str>,
    /// The entry that allows the first step, or the one that reaches every resource.
    pub path: FieldPath,
    /// It is ordinary work, and aimed only at resources that the policy names.
    pub confined: bool,
    /// False if the budget ran out before the path could be ruled out.
    pub proven: bool,
}

struct Path {
    name: &'static str,
    can_be_confined: bool,
    steps: Vec<Vec<Action>>,
}

struct Action {
    name: &'static str,
    services: u64,
    /// Allows this action alone.
    policy: Policy,
}

/// An action that a policy allows.
struct Allowed {
    action: &'static str,
    path: FieldPath,
    proven: bool,
}

static PATHS: LazyLock<Vec<Path>> = LazyLock::new(|| {
    let action = |name| {
        let policy = Policy::of(vec![Statement::allow(
            Test::actions([name]),
            Test::resource("*"),
        )]);
        Action {
            name,
            services: policy.services(),
            policy,
        }
    };
    let path = |(name, steps): Row, can_be_confined| Path {
        name,
        can_be_confined,
        steps: steps
            .split('+')
            .map(|step| step.split_whitespace().map(action).collect())
            .collect(),
    };
    let always = ALWAYS.into_iter().map(|row| path(row, false));
    always
        .chain(UNLESS_CONFINED.map(|row| path(row, true)))
        .collect()
});

/// The paths whose every step the policy allows, on some resource and in some context.
pub fn escalations(policy: &Policy) -> Vec<Escalation> {
    let (services, budget) = (policy.services(), Budget::of(Budget::STEPS / 2));
    let touches = |step: &Vec<Action>| step.iter().any(|action| action.services & services != 0);
    let mut paths = PATHS
        .iter()
        .filter(|path| path.steps.iter().all(touches))
        .peekable();
    if paths.peek().is_none() {
        return Vec::new();
    }
    let widened = cautious(policy, &Policy::of(Vec::new())).map(|(widened, _)| widened);
    let policy = widened.as_ref().unwrap_or(policy);
    let broad = std::cell::LazyCell::new(|| broad_part(policy));
    let open = |path: &Path| {
        let steps = path.steps.iter().map(|step| allowed(policy, step, &budget));
        let mut steps = steps.collect::<Option<Vec<_>>>()?;
        let mut unconfined = (!path.can_be_confined).then_some(0);
        for (index, (step, found)) in path.steps.iter().zip(&mut steps).enumerate() {
            if let Some(broadly) = unconfined
                .is_none()
                .then(|| allowed(&broad, step, &budget))
                .flatten()
            {
                (*found, unconfined) = (broadly, Some(index));
            }
        }
        Some(Escalation {
            name: path.name,
            actions: steps.iter().map(|step| step.action).collect(),
            path: steps.get(unconfined.unwrap_or(0))?.path.clone(),
            confined: unconfined.is_none(),
            proven: steps.iter().all(|step| step.proven),
        })
    };
    paths.filter_map(open).collect()
}

fn allowed(policy: &Policy, step: &[Action], budget: &Budget) -> Option<Allowed> {
    let services = policy.services();
    let mut actions = step.iter().filter(|action| action.services & services != 0);
    actions.find_map(|action| {
        let mut allowed = None;
        let comparison = Comparison::new(Question::Disjoint, policy, &action.policy, budget);
        comparison.without_examples().each_failure(|failure| {
            allowed = Some(Allowed {
                action: action.name,
                path: failure.grant.path_of(&failure.grant.action, failure.entry),
                proven: failure.example.is_ok(),
            });
            ControlFlow::Break(())
        });
        allowed
    })
}

/// The policy without the Allows that name their resources.
fn broad_part(policy: &Policy) -> Policy {
    let is_broad =
        |resource: &Test| resource.negated || resource.patterns().iter().any(names_nothing);
    let kept = policy
        .statements
        .iter()
        .filter(|s| !s.allows || is_broad(&s.resource));
    Policy::of(kept.cloned().collect())
}

/// Whether a resource's name, which follows its type as in `role/NAME`, is all wildcard.
fn names_nothing(resource: &Pattern) -> bool {
    let is_separator = |token: &Token| matches!(token, Token::Char('/' | ':'));
    let is_wild = |token: &Token| token.char().is_none();
    let mut fields = resource
        .glob
        .tokens
        .splitn(ARN_COLONS + 1, |token| *token == COLON);
    let Some(rest) = fields.nth(ARN_COLONS) else {
        return true;
    };
    // A final star can stand for the separator and the name too, as in `role*`.
    match rest.splitn(2, is_separator).nth(1) {
        None => rest.iter().any(is_wild),
        Some(name) => {
            name.iter().any(is_wild) && name.iter().all(|t| is_wild(t) || is_separator(t))
        }
    }
}

#[cfg(test)]
pub(super) fn every_action() -> impl Iterator<Item = &'static str> {
    PATHS
        .iter()
        .flat_map(|path| path.steps.iter().flatten())
        .map(|action| action.name)
}
