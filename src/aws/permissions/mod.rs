//! The IAM permissions that Portreeve itself needs, as narrow as IAM lets them be.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::shortened;

/// IAM gives a user 2,048 characters of inline policy, and the Cloud Credential Operator adds a
/// statement of its own.
pub const USER_POLICY_ROOM: usize = 2048 - 200;
pub const ROLE_POLICY_ROOM: usize = 10_240;
/// As in `k8s-`. With less, one oddly named role would open most of the account's to Portreeve.
const SHORTEST_MERGED_PREFIX: usize = 4;

/// What the IAM feature works on, and so what its permissions are narrowed to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// Patterns that between them cover every role's name, the one for new roles first.
    /// With none, no role is managed.
    pub role_name_globs: Vec<String>,
    /// A policy's name or ARN.
    pub boundary: Option<String>,
    /// Policies' names or ARNs.
    pub managed_policies: Vec<String>,
    /// Whether attached policies are read, as pruning does to spare those that only deny.
    pub reads_policies: bool,
    /// The issuer without `https://`, if its IAM provider is Portreeve's to create.
    pub oidc_provider_host: Option<String>,
    /// The region when nothing else names one.
    pub fallback_region: Option<String>,
}

/// One statement of an IAM policy, as a CredentialsRequest spells it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Permission {
    pub effect: PermissionEffect,
    pub action: Vec<String>,
    /// One ARN, or `*`. Several resources need several entries.
    pub resource: String,
    /// IAM's `Condition` block.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "crate::model::any_object")]
    pub policy_condition: BTreeMap<String, BTreeMap<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PermissionEffect {
    Allow,
    Deny,
}

/// The account that ARNs are built in.
#[derive(Clone, Copy, Debug)]
pub struct Account<'a> {
    pub partition: &'a str,
    /// Unknown until there are credentials. A wildcard there grants nothing more, since IAM acts
    /// only on the caller's own account.
    pub id: Option<&'a str>,
}

impl Account<'_> {
    fn arn(&self, kind: &str, name: &str) -> String {
        if name.starts_with("arn:") {
            return name.to_owned();
        }
        format!(
            "arn:{}:iam::{}:{kind}/{name}",
            self.partition,
            self.id.unwrap_or("*")
        )
    }
}

/// Statements that fit in a policy.
#[derive(Debug, PartialEq)]
pub struct Fitted {
    pub entries: Vec<Permission>,
    /// What was given up, where the patterns did not fit as they are.
    pub compromise: Option<String>,
}

/// Portreeve's own statements, then the additional ones, in at most `room` characters.
pub fn fit(
    scope: &Scope,
    additional: &[Permission],
    account: Account,
    room: usize,
) -> Result<Fitted, String> {
    let entries_for = |globs: &[&str]| {
        let roles = globs.iter().flat_map(|glob| on_roles(glob, scope, account));
        let policies = scope.reads_policies.then(|| on_policies(account));
        let provider = scope
            .oidc_provider_host
            .iter()
            .map(|host| on_provider(host, account));
        roles
            .chain(policies)
            .chain(provider)
            .chain(additional.iter().cloned())
            .collect::<Vec<_>>()
    };
    let globs = widest(&scope.role_name_globs);
    let mut fitted = Fitted {
        entries: entries_for(&globs),
        compromise: None,
    };
    if size(&fitted.entries) > room
        && globs.len() > 1
        && let Some(main) = scope.role_name_globs.first()
    {
        let (near, far): (Vec<_>, Vec<_>) = globs.iter().partition(|glob| {
            *glob == main || covering(&[main, glob]).len() > SHORTEST_MERGED_PREFIX
        });
        let glob = covering(&near);
        let mut compromise =
            format!("the roles' names do not fit in IAM's {room} characters, so it covers {glob}");
        if !far.is_empty() {
            compromise += &format!(" and not {}", shortened(&far.join(", "), 300));
        }
        fitted = Fitted {
            entries: entries_for(&[&glob]),
            compromise: Some(compromise),
        };
    }
    let size = size(&fitted.entries);
    if size > room {
        return Err(format!(
            "the policy takes {size} characters and IAM has room for {room}; shorten \
             spec.additionalPermissions or spec.roles.managedPolicies in AwsConfig"
        ));
    }
    if !globs.is_empty() {
        add_optional_reads(&mut fitted, additional.len(), room);
    }
    Ok(fitted)
}

/// Roles are kept without these calls, so nothing else is given up to make room for them.
fn add_optional_reads(fitted: &mut Fitted, additional: usize, room: usize) {
    let place = fitted.entries.len() - additional;
    let reads = Permission::allow(OPTIONAL_READS, "*");
    fitted.entries.insert(place, reads);
    if size(&fitted.entries) > room {
        let left_out = fitted.entries.remove(place).action.join(" and ");
        let note = format!("there is no room for {left_out}, so Portreeve goes on without them");
        let notes = fitted.compromise.take().into_iter().chain([note]);
        fitted.compromise = Some(notes.collect::<Vec<_>>().join("; "));
    }
}

/// The statements as an IAM policy document.
pub fn document(entries: &[Permission]) -> Value {
    let statement = |entry: &Permission| {
        let mut statement =
            json!({"Effect": entry.effect, "Action": entry.action, "Resource": entry.resource});
        if let Some(fields) = statement.as_object_mut()
            && !entry.policy_condition.is_empty()
        {
            fields.insert("Condition".into(), json!(entry.policy_condition));
        }
        statement
    };
    json!({"Version": "2012-10-17", "Statement": entries.iter().map(statement).collect::<Value>()})
}

/// The document's size as IAM counts it.
pub fn size(entries: &[Permission]) -> usize {
    document(entries).to_string().chars().count()
}

fn on_roles(glob: &str, scope: &Scope, account: Account) -> [Permission; 5] {
    let roles = account.arn("role", glob);
    let policy = |name: &String| Value::from(account.arn("policy", name));
    let bounded = |entry: Permission| match &scope.boundary {
        Some(boundary) => entry.when("ArnLike", "iam:PermissionsBoundary", policy(boundary)),
        None => entry,
    };
    let marking = |actions| {
        Permission::allow(actions, &roles).when("StringEquals", "aws:RequestTag/managedBy", MARK)
    };
    let marked = |actions| {
        Permission::allow(actions, &roles).when("StringEquals", "aws:ResourceTag/managedBy", MARK)
    };

    let mut granting = bounded(marked(&["PutRolePolicy"]));
    if scope.boundary.is_some() {
        granting
            .action
            .push("iam:PutRolePermissionsBoundary".into());
    }
    if !scope.managed_policies.is_empty() {
        // Only AttachRolePolicy carries this key. A statement of its own would not fit in Mint.
        let policies: Value = scope.managed_policies.iter().map(policy).collect();
        granting = granting.when("ArnLikeIfExists", "iam:PolicyARN", policies);
        granting.action.push("iam:AttachRolePolicy".into());
    }
    [
        // With a tag condition, reading a role that does not exist would answer AccessDenied.
        Permission::allow(READING, &roles),
        bounded(marking(&["CreateRole"])),
        // CreateRole with tags needs this too.
        marking(&["TagRole"]),
        marked(MAINTAINING),
        granting,
    ]
}

const MARK: &str = "iam-manager";
const READING: &[&str] = &[
    "GetRole",
    "GetRolePolicy",
    "ListAttachedRolePolicies",
    "ListInstanceProfilesForRole",
    "ListRolePolicies",
];
/// The first cannot be limited to a resource, and shows more than the second does.
const OPTIONAL_READS: &[&str] = &["GetAccountAuthorizationDetails", "GetOpenIDConnectProvider"];
/// These have no boundary condition: a role whose boundary was changed must still be removable.
const MAINTAINING: &[&str] = &[
    "DeleteRole",
    "DeleteRolePolicy",
    "DetachRolePolicy",
    "TagRole",
    "UntagRole",
    "UpdateAssumeRolePolicy",
    "UpdateRole",
];

/// AWS's own policies have `aws` in the account's place.
fn on_policies(account: Account) -> Permission {
    let anyones = Account {
        id: None,
        ..account
    };
    Permission::allow(
        &["GetPolicy", "GetPolicyVersion"],
        &anyones.arn("policy", "*"),
    )
}

fn on_provider(host: &str, account: Account) -> Permission {
    let actions = ["CreateOpenIDConnectProvider", "GetOpenIDConnectProvider"];
    Permission::allow(&actions, &account.arn("oidc-provider", host))
}

impl Permission {
    fn allow(actions: &[&str], resource: &str) -> Self {
        Self {
            effect: PermissionEffect::Allow,
            action: actions
                .iter()
                .map(|action| format!("iam:{action}"))
                .collect(),
            resource: resource.to_owned(),
            policy_condition: BTreeMap::new(),
        }
    }

    fn when(mut self, operator: &str, key: &str, value: impl Into<Value>) -> Self {
        self.policy_condition
            .entry(operator.into())
            .or_default()
            .insert(key.into(), value.into());
        self
    }
}

/// The patterns in order, without those that another one's `PREFIX*` covers.
fn widest(globs: &[String]) -> Vec<&str> {
    let globs: BTreeSet<&str> = globs.iter().map(String::as_str).collect();
    let prefixes: Vec<_> = globs
        .iter()
        .filter_map(|glob| glob.strip_suffix('*'))
        .collect();
    let covered = |glob: &str| {
        prefixes
            .iter()
            .any(|prefix| glob.strip_prefix(prefix).is_some_and(|rest| rest != "*"))
    };
    globs
        .iter()
        .copied()
        .filter(|glob| !covered(glob))
        .collect()
}

/// One pattern that covers all of these: what they begin with, then anything.
fn covering(globs: &[&str]) -> String {
    let first = globs.first().copied().unwrap_or_default();
    let shared = first.chars().enumerate().take_while(|&(index, c)| {
        c != '*' && globs.iter().all(|glob| glob.chars().nth(index) == Some(c))
    });
    shared.map(|(_, c)| c).chain(['*']).collect()
}
