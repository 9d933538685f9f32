//! The IAM permissions that Portreeve itself needs, as narrow as IAM lets them be.

mod pod_identity;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{
    owner_tags::{IAM_MANAGER, MANAGED_BY},
    shortened,
};

/// IAM gives a user 2,048 characters of inline policy, and the Cloud Credential Operator adds a
/// statement of its own.
pub const USER_POLICY_LIMIT: usize = 2048 - 200;
pub const ROLE_POLICY_LIMIT: usize = 10_240;
/// The length of `k8s-`. With a shorter prefix, one oddly named role would give Portreeve access
/// to most of the account's roles.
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
    /// Patterns for the names or ARNs of the boundaries that guardrails set.
    pub guardrail_boundaries: BTreeSet<String>,
    /// Whether a role may have no boundary, though guardrails give one to others.
    pub has_unbounded_roles: bool,
    /// Patterns for the ARNs that Iamroles may ask for.
    pub vouched_policies: BTreeSet<String>,
    /// The cluster in which associations are made.
    pub eks_cluster: Option<String>,
    pub eks_region: Option<String>,
    /// Whether attached policies are read, as pruning does to spare those that only deny.
    pub reads_policies: bool,
    /// Whether the account's roles and the cluster's associations are read, to be judged.
    pub has_inventory: bool,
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
pub struct FittedPolicy {
    pub entries: Vec<Permission>,
    /// What was given up, where the patterns did not fit as they are.
    pub compromise: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the policy takes {size} characters and IAM has room for {room}; shorten \
     spec.additionalPermissions or spec.roles.managedPolicies in AwsConfig, or the guardrails' \
     managedPolicies"
)]
pub struct PolicyTooLarge {
    size: usize,
    room: usize,
}

/// Portreeve's own statements, then the additional ones, in at most `room` characters.
pub fn fit(
    scope: &Scope,
    additional: &[Permission],
    account: Account,
    room: usize,
) -> Result<FittedPolicy, PolicyTooLarge> {
    let with_policies = |globs: &[&str], policies: Vec<Permission>| {
        let roles = globs.iter().flat_map(|glob| on_roles(glob, scope, account));
        let provider = scope
            .oidc_provider_host
            .iter()
            .map(|host| on_provider(host, account));
        roles
            .chain(policies)
            .chain(provider)
            .chain(pod_identity::permissions(globs, scope, account))
            .chain(additional.iter().cloned())
            .collect::<Vec<_>>()
    };
    // Each policy that is read takes a statement, so they share one where there is no room.
    let entries_for = |globs: &[&str]| {
        let named = on_named_policies(scope, account);
        let is_many = named.len() > 1;
        let entries = with_policies(globs, named);
        if scope.reads_policies || is_many && size(&entries) > room {
            return with_policies(globs, vec![on_policies(account)]);
        }
        entries
    };
    let globs = without_covered(&scope.role_name_globs);
    let mut fitted = FittedPolicy {
        entries: entries_for(&globs),
        compromise: None,
    };
    if size(&fitted.entries) > room
        && globs.len() > 1
        && let Some(main) = scope.role_name_globs.first()
    {
        let (near, far): (Vec<_>, Vec<_>) = globs.iter().partition(|glob| {
            *glob == main || common_prefix_glob(&[main, glob]).len() > SHORTEST_MERGED_PREFIX
        });
        let glob = common_prefix_glob(&near);
        let mut compromise =
            format!("the roles' names do not fit in IAM's {room} characters, so it covers {glob}");
        if !far.is_empty() {
            compromise += &format!(" and not {}", shortened(&far.join(", "), 300));
        }
        fitted = FittedPolicy {
            entries: entries_for(&[&glob]),
            compromise: Some(compromise),
        };
    }
    let size = size(&fitted.entries);
    if size > room {
        return Err(PolicyTooLarge { size, room });
    }
    if !globs.is_empty() {
        let reads = Permission::allow(OPTIONAL_READS, "*");
        add_optional(&mut fitted, reads, additional.len(), room);
    }
    if let Some(boundary) = &scope.boundary
        && !globs.is_empty()
        && scope.guardrail_boundaries.is_empty()
        && !fitted.entries.contains(&on_policies(account))
    {
        let reads = Permission::allow(READING_POLICIES, &account.arn("policy", boundary));
        add_optional(&mut fitted, reads, additional.len(), room);
    }
    if scope.has_inventory {
        let reads = Permission {
            action: INVENTORY_READS.iter().map(ToString::to_string).collect(),
            ..Permission::allow(&[], "*")
        };
        add_optional(&mut fitted, reads, additional.len(), room);
    }
    Ok(fitted)
}

/// Roles can be synced without these calls, so nothing else is given up to make room for them.
fn add_optional(
    fitted: &mut FittedPolicy,
    reads: Permission,
    additional_count: usize,
    room: usize,
) {
    let place = fitted.entries.len() - additional_count;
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

fn on_roles(glob: &str, scope: &Scope, account: Account) -> Vec<Permission> {
    let roles = account.arn("role", glob);
    let policy = |name: &String| Value::from(account.arn("policy", name));
    let boundaries: Vec<_> = scope.boundaries().map(policy).collect();
    let with_boundary = |entry: Permission| match boundaries.as_slice() {
        [] => entry,
        [one] => entry.when("ArnLike", "iam:PermissionsBoundary", one.clone()),
        all => entry.when("ArnLike", "iam:PermissionsBoundary", all),
    };
    let bounded = |entry| {
        if scope.has_unbounded_roles {
            entry
        } else {
            with_boundary(entry)
        }
    };
    let with_request_tag = |actions| {
        let key = format!("aws:RequestTag/{MANAGED_BY}");
        Permission::allow(actions, &roles).when("StringEquals", &key, IAM_MANAGER)
    };
    let with_resource_tag = |actions| {
        let key = format!("aws:ResourceTag/{MANAGED_BY}");
        Permission::allow(actions, &roles).when("StringEquals", &key, IAM_MANAGER)
    };

    let mut granting = bounded(with_resource_tag(&["PutRolePolicy"]));
    let mut bounding = None;
    if !boundaries.is_empty() && scope.has_unbounded_roles {
        bounding = Some(with_boundary(with_resource_tag(&[
            "PutRolePermissionsBoundary",
        ])));
    } else if !boundaries.is_empty() {
        granting
            .action
            .push("iam:PutRolePermissionsBoundary".into());
    }
    let attached = scope.managed_policies.iter().chain(&scope.vouched_policies);
    let policies: Vec<_> = attached.map(policy).collect();
    if !policies.is_empty() {
        // Only AttachRolePolicy carries this key. A statement of its own would not fit in Mint.
        granting = granting.when("ArnLikeIfExists", "iam:PolicyARN", policies);
        granting.action.push("iam:AttachRolePolicy".into());
    }
    [
        // With a tag condition, reading a role that does not exist would answer AccessDenied.
        Permission::allow(READING, &roles),
        bounded(with_request_tag(&["CreateRole"])),
        // CreateRole with tags needs this too.
        with_request_tag(&["TagRole"]),
        with_resource_tag(MAINTAINING),
        granting,
    ]
    .into_iter()
    .chain(bounding)
    .collect()
}

impl Scope {
    fn boundaries(&self) -> impl Iterator<Item = &String> {
        let own = self.boundary.iter();
        own.filter(|it| !self.guardrail_boundaries.contains(*it))
            .chain(&self.guardrail_boundaries)
    }
}

/// A policy is read before it is attached, and so are boundaries. `AwsConfig`'s alone is read only
/// where there is room, so that a policy which fitted before still does.
fn on_named_policies(scope: &Scope, account: Account) -> Vec<Permission> {
    let boundaries = scope
        .boundaries()
        .filter(|_| !scope.guardrail_boundaries.is_empty());
    let arns = boundaries
        .chain(&scope.vouched_policies)
        .map(|it| account.arn("policy", it));
    let arns = BTreeSet::from_iter(arns);
    arns.iter()
        .map(|arn| Permission::allow(READING_POLICIES, arn))
        .collect()
}

const READING_POLICIES: &[&str] = &["GetPolicy", "GetPolicyVersion"];
const READING: &[&str] = &[
    "GetRole",
    "GetRolePolicy",
    "ListAttachedRolePolicies",
    "ListInstanceProfilesForRole",
    "ListRolePolicies",
];
/// `GetAccountAuthorizationDetails` cannot be limited to a resource. It shows more than
/// `GetOpenIDConnectProvider` does, so little would be gained by limiting that.
const OPTIONAL_READS: &[&str] = &["GetAccountAuthorizationDetails", "GetOpenIDConnectProvider"];
const INVENTORY_READS: &[&str] = &[
    "eks:DescribePodIdentityAssociation",
    "eks:ListPodIdentityAssociations",
    "iam:GetPolicy",
    "iam:GetPolicyVersion",
];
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

/// The account is a wildcard because the ARNs of AWS managed policies have `aws` there.
fn on_policies(account: Account) -> Permission {
    let any_account = Account {
        id: None,
        ..account
    };
    Permission::allow(READING_POLICIES, &any_account.arn("policy", "*"))
}

fn on_provider(host: &str, account: Account) -> Permission {
    let actions = ["CreateOpenIDConnectProvider", "GetOpenIDConnectProvider"];
    Permission::allow(&actions, &account.arn("oidc-provider", host))
}

impl Permission {
    fn allow(actions: &[&str], resource: &str) -> Self {
        Self::allow_in("iam", actions, resource)
    }

    fn allow_in(service: &str, actions: &[&str], resource: &str) -> Self {
        Self {
            effect: PermissionEffect::Allow,
            action: actions
                .iter()
                .map(|action| format!("{service}:{action}"))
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
fn without_covered(globs: &[String]) -> Vec<&str> {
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
fn common_prefix_glob(globs: &[&str]) -> String {
    let first = globs.first().copied().unwrap_or_default();
    let shared = first.chars().enumerate().take_while(|&(index, c)| {
        c != '*' && globs.iter().all(|glob| glob.chars().nth(index) == Some(c))
    });
    shared.map(|(_, c)| c).chain(['*']).collect()
}
