//! The known escalation paths. No such list is complete.
//!
//! Most are published by Datadog's pathfinding.cloud, Rhino Security Labs, PMapper, Cloudsplaining
//! and parliament, or in AWS's Access Analyzer samples. The rest follow from what an action does.

use std::sync::LazyLock;

/// A name, and steps joined by ` + `. Any one of a step's actions will do. Rows with one name are
/// variants of one path.
type Row = (&'static str, &'static str);

#[rustfmt::skip]
const ALWAYS: &[Row] = &[
    ("rewrite a managed policy", "iam:CreatePolicyVersion iam:SetDefaultPolicyVersion"),
    ("attach a policy", "iam:AttachRolePolicy iam:AttachUserPolicy iam:AttachGroupPolicy"),
    ("write an inline policy", "iam:PutRolePolicy iam:PutUserPolicy iam:PutGroupPolicy"),
    ("join a group", "iam:AddUserToGroup"),
    ("take a user's credentials", "iam:CreateAccessKey iam:CreateLoginProfile iam:UpdateLoginProfile \
        iam:CreateServiceSpecificCredential iam:ResetServiceSpecificCredential iam:UploadSSHPublicKey"),
    ("rewrite a trust policy", "iam:UpdateAssumeRolePolicy"),
    ("make an identity", "iam:CreateUser iam:CreateRole"),
    ("lift a permissions boundary", "iam:DeleteRolePermissionsBoundary iam:PutRolePermissionsBoundary \
        iam:DeleteUserPermissionsBoundary iam:PutUserPermissionsBoundary"),
    ("tag a role", "iam:TagRole iam:UntagRole"),
    ("tag a user", "iam:TagUser iam:UntagUser"),
    ("rewrite an identity provider", "iam:UpdateSAMLProvider iam:UpdateOpenIDConnectProviderThumbprint"),
    ("grant access to a cluster", "eks:CreateAccessEntry eks:UpdateAccessEntry eks:AssociateAccessPolicy \
        eks:AssociateIdentityProviderConfig"),
    ("pass a role to Pod Identity", "iam:PassRole + eks:CreatePodIdentityAssociation eks:UpdatePodIdentityAssociation"),
    ("pass a role to EKS", "iam:PassRole + eks:CreateCluster eks:CreateNodegroup eks:CreateFargateProfile \
        eks:CreateAddon eks:UpdateAddon eks:CreateCapability eks:UpdateCapability"),
    ("pass a role to EC2", "iam:PassRole + ec2:RunInstances ec2:RequestSpotInstances ec2:RequestSpotFleet \
        ec2:CreateFleet ec2:AssociateIamInstanceProfile ec2:ReplaceIamInstanceProfileAssociation \
        iam:AddRoleToInstanceProfile"),
    ("pass a role to Auto Scaling", "iam:PassRole \
        + autoscaling:CreateLaunchConfiguration ec2:CreateLaunchTemplate ec2:CreateLaunchTemplateVersion \
        + autoscaling:CreateAutoScalingGroup autoscaling:UpdateAutoScalingGroup"),
    ("pass a role to Lambda", "iam:PassRole + lambda:CreateFunction \
        + lambda:InvokeFunction lambda:CreateEventSourceMapping lambda:AddPermission lambda:CreateFunctionUrlConfig"),
    ("pass a role to Lambda", "iam:PassRole + lambda:UpdateFunctionConfiguration"),
    ("pass a role to CloudFormation", "iam:PassRole \
        + cloudformation:CreateStack cloudformation:UpdateStack cloudformation:UpdateStackSet"),
    ("pass a role to CloudFormation", "iam:PassRole + cloudformation:CreateChangeSet + cloudformation:ExecuteChangeSet"),
    ("pass a role to a new stack set", "iam:PassRole + cloudformation:CreateStackSet \
        + cloudformation:CreateStackInstances"),
    ("pass a role to ECS", "iam:PassRole + ecs:RunTask ecs:StartTask"),
    ("pass a role to ECS", "iam:PassRole + ecs:RegisterTaskDefinition + ecs:CreateService ecs:UpdateService"),
    ("pass a role to Batch", "iam:PassRole + batch:RegisterJobDefinition + batch:SubmitJob"),
    ("pass a role to a Glue endpoint", "iam:PassRole + glue:CreateDevEndpoint"),
    ("pass a role to a Glue job", "iam:PassRole + glue:CreateJob glue:UpdateJob + glue:StartJobRun glue:CreateTrigger"),
    ("pass a role to a Glue session", "iam:PassRole + glue:CreateSession + glue:RunStatement"),
    ("pass a role to EMR", "iam:PassRole + elasticmapreduce:RunJobFlow emr-serverless:StartJobRun"),
    ("pass a role to CodeBuild", "iam:PassRole + codebuild:CreateProject codebuild:UpdateProject \
        + codebuild:StartBuild codebuild:StartBuildBatch"),
    ("pass a role to CodeStar", "iam:PassRole + codestar:CreateProject"),
    ("own a CodeStar project", "codestar:CreateProjectFromTemplate"),
    ("own a CodeStar project", "codestar:CreateProject + codestar:AssociateTeamMember"),
    ("pass a role to SageMaker", "iam:PassRole \
        + sagemaker:CreateNotebookInstance sagemaker:CreateTrainingJob sagemaker:CreateProcessingJob"),
    ("pass a role to Data Pipeline", "iam:PassRole + datapipeline:CreatePipeline"),
    ("pass a role to App Runner", "iam:PassRole + apprunner:CreateService"),
    ("pass a role to Step Functions", "iam:PassRole + states:CreateStateMachine states:UpdateStateMachine \
        + states:StartExecution states:StartSyncExecution"),
    ("pass a role to a schedule", "iam:PassRole + scheduler:CreateSchedule scheduler:UpdateSchedule"),
    ("pass a role to Systems Manager", "iam:PassRole + ssm:StartAutomationExecution"),
    ("pass a role to AgentCore", "iam:PassRole + bedrock-agentcore:CreateCodeInterpreter \
        + bedrock-agentcore:StartCodeInterpreterSession + bedrock-agentcore:InvokeCodeInterpreter"),
];

/// These are ordinary work when aimed at a team's own resources.
#[rustfmt::skip]
const UNLESS_CONFINED: &[Row] = &[
    ("assume another role", "sts:AssumeRole"),
    ("replace code that has a role", "lambda:UpdateFunctionCode lambda:UpdateFunctionConfiguration \
        glue:UpdateDevEndpoint apprunner:UpdateService cloudformation:UpdateStack codebuild:StartBuild \
        codebuild:StartBuildBatch"),
    ("run a change set", "cloudformation:CreateChangeSet + cloudformation:ExecuteChangeSet"),
    ("get a shell that has a role", "ssm:SendCommand ssm:StartSession ssm:CreateAssociation ecs:ExecuteCommand \
        ec2-instance-connect:SendSSHPublicKey ec2-instance-connect:SendSerialConsoleSSHPublicKey \
        sagemaker:CreatePresignedNotebookInstanceUrl"),
    ("change an instance's user data", "ec2:ModifyInstanceAttribute + ec2:StopInstances + ec2:StartInstances"),
    ("change a launch template", "ec2:CreateLaunchTemplateVersion + ec2:ModifyLaunchTemplate"),
    ("change a notebook's start-up script", "sagemaker:CreateNotebookInstanceLifecycleConfig \
        + sagemaker:StopNotebookInstance + sagemaker:UpdateNotebookInstance + sagemaker:StartNotebookInstance"),
    ("use a code interpreter", "bedrock-agentcore:StartCodeInterpreterSession + bedrock-agentcore:InvokeCodeInterpreter"),
];

#[derive(Debug, PartialEq)]
pub struct EscalationPath {
    /// The name in lower case with hyphens, such as `pass-a-role-to-ec2`.
    pub id: String,
    /// Completes "the role can ...".
    pub name: &'static str,
    pub can_be_confined: bool,
    /// For each step, the actions of which any one will do.
    pub steps: Vec<Vec<&'static str>>,
    /// Its position in `all`.
    pub index: usize,
}

static PATHS: LazyLock<Vec<EscalationPath>> = LazyLock::new(|| {
    let always = ALWAYS.iter().map(|row| (row, false));
    let rows = always.chain(UNLESS_CONFINED.iter().map(|row| (row, true)));
    let path = |(index, (&(name, steps), can_be_confined)): (_, (&Row, _))| EscalationPath {
        id: name.to_lowercase().replace('\'', "").replace(' ', "-"),
        name,
        can_be_confined,
        steps: (steps.split('+'))
            .map(|step| step.split_whitespace().collect())
            .collect(),
        index,
    };
    rows.enumerate().map(path).collect()
});

/// A set of one path's steps. One more member says that some step is not confined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Steps(u8);

impl EscalationPath {
    pub fn all() -> &'static [Self] {
        &PATHS
    }

    pub fn actions(&self) -> impl Iterator<Item = &'static str> {
        self.steps.iter().flatten().copied()
    }

    /// Whether several roles can each hold a part of it.
    pub fn can_be_split(&self) -> bool {
        self.steps.len() > 1
    }

    pub fn every_step(&self) -> Steps {
        (0..self.steps.len()).fold(Steps::NONE, |all, step| all.with(Steps::only(step)))
    }

    /// What it takes for the path to be an escalation, and not ordinary work.
    pub fn escalating_steps(&self) -> Steps {
        if self.can_be_confined {
            self.every_step().with(Steps::UNCONFINED)
        } else {
            self.every_step()
        }
    }
}

impl Steps {
    pub const NONE: Self = Self(0);
    pub const UNCONFINED: Self = Self(1 << 7);

    pub fn only(step: usize) -> Self {
        Self(1 << step)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        other.without(self) == Self::NONE
    }

    /// Each member, as a set of one.
    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..8)
            .map(Self::only)
            .filter(move |one| self.includes(*one))
    }
}
