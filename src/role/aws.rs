//! Reads the roles of an AWS account into the role model.

use std::collections::{BTreeSet, HashMap};

use rayon::prelude::*;
use serde_json::json;

use super::{DeclaredRole, ManagedPolicy, Part, Role, declared::iam_name, document::VERSION};
use crate::{
    model::{AwsInventory, AwsRole, FieldPath, Step, arn::Arn},
    policy::{Kind, Policy},
};

const AWS_POLICIES: &str = "AwsPolicies";

/// The managed policies that roles refer to, each parsed once.
pub struct AwsRoleReader<'a> {
    managed: HashMap<&'a str, Part<Policy>>,
}

impl<'a> AwsRoleReader<'a> {
    pub fn new(aws: &'a AwsInventory) -> Self {
        let roles = aws.roles.values();
        let used = roles.flat_map(|role| role.attached_policies.iter().chain(&role.boundary));
        let used: BTreeSet<_> = used.map(String::as_str).collect();
        let read = |arn: &'a str| (arn, managed_text(aws, arn, managed_path(arn)));
        Self {
            managed: used.into_par_iter().map(read).collect(),
        }
    }

    /// The path of a policy is its name, under `Policies` if it is inline.
    pub fn read(&self, role: &AwsRole) -> Role {
        let managed = |arn: &String| match self.managed.get(arn.as_str()) {
            Some(policy) => policy.clone(),
            None => parse_at(managed_path(arn), None, Kind::Identity),
        };
        let inline = role.inline_policies.iter();
        let inline = inline.map(|(name, text)| read_policy(name, Some(text), Kind::Identity));
        let attached = role.attached_policies.iter().map(managed);
        let trust = role.trust.as_deref();
        Role {
            name: Part {
                path: FieldPath::of("RoleName"),
                value: Some(role.name.clone()),
            },
            trust: Some(read_policy("AssumeRolePolicyDocument", trust, Kind::Trust)),
            policies: inline.chain(attached).collect(),
            boundary: role.boundary.as_ref().map(managed),
            tag_keys: (!role.tags.is_empty()).then(|| Part {
                path: FieldPath::of("Tags"),
                value: Some(role.tags.keys().cloned().collect()),
            }),
            retained_by: None,
            paused_by: None,
        }
    }

    /// The same, with each managed policy under its ARN, as guardrails need it.
    pub fn declared(&self, in_aws: &AwsRole) -> DeclaredRole {
        let mut role = self.read(in_aws);
        let managed = |(arn, text): (&String, _)| ManagedPolicy {
            arn: Some(arn.clone()),
            text,
            stands_apart: false,
        };
        let attached = role.policies.split_off(in_aws.inline_policies.len());
        DeclaredRole {
            managed: in_aws
                .attached_policies
                .iter()
                .zip(attached)
                .map(managed)
                .collect(),
            boundary: in_aws
                .boundary
                .as_ref()
                .zip(role.boundary.take())
                .map(managed),
            needs_boundary: Some(FieldPath::of("PermissionsBoundary")),
            needs_denies: Some(FieldPath::of("Policies")),
            role,
            ..DeclaredRole::default()
        }
    }
}

/// A policy that was not read, or that does not parse, is unknown.
pub fn read_policy(name: &str, text: Option<&str>, kind: Kind) -> Part<Policy> {
    let path = match kind {
        Kind::Identity => FieldPath::of("Policies"),
        Kind::Trust => FieldPath::default(),
    };
    parse_at(path.key(name.to_owned()), text, kind)
}

/// A managed policy's text as far as AWS shows it.
pub fn managed_text(aws: &AwsInventory, arn: &str, at: FieldPath) -> Part<Policy> {
    let text = aws.policies.get(arn).cloned().or_else(|| well_known(arn));
    parse_at(at, text.as_deref(), Kind::Identity)
}

pub fn parse_at(path: FieldPath, text: Option<&str>, kind: Kind) -> Part<Policy> {
    let document = text.and_then(|text| serde_json::from_str(text).ok());
    let value = document.and_then(|document| Policy::parse(&document, kind, &path).ok());
    Part { path, value }
}

/// An inline policy, one of the account's and one of AWS's may all have one name.
fn managed_path(arn: &str) -> FieldPath {
    let list = match Arn::parse_pattern(arn).account {
        "aws" => AWS_POLICIES,
        _ => "ManagedPolicies",
    };
    FieldPath::of(list).key(iam_name(arn).to_owned())
}

/// The name of the policy that a path is in, if it is one of AWS's own, which nobody can edit.
pub fn aws_policy_name(path: &FieldPath) -> Option<&str> {
    match path.steps() {
        [Step::Key(list), Step::Key(name), ..] if list == AWS_POLICIES => Some(name),
        _ => None,
    }
}

/// Saved output often leaves AWS's own policies out, and this one matters too much to be unknown.
fn well_known(arn: &str) -> Option<String> {
    let arn = Arn::parse(arn)?;
    (arn.account == "aws" && arn.resource == "policy/AdministratorAccess").then(|| {
        let statement = json!({"Effect": "Allow", "Action": "*", "Resource": "*"});
        json!({"Version": VERSION, "Statement": [statement]}).to_string()
    })
}
