//! What a session can do that matters most: gain more access, or change or read data.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use serde::{Serialize, Serializer};
use wildmatch::WildMatch;

use super::role::Roles;
use super::session::Caller;
use crate::{
    model::{FieldPath, arn::Arn},
    policy::{self, Call, EffectivePolicy, EscalationPath, Form, Pattern, Permission, Truth},
};

struct Store {
    service: &'static str,
    /// What comes before a name in the last part of an ARN.
    resource_types: &'static [&'static str],
    everything: &'static str,
    reads: &'static str,
    changes: &'static str,
}

#[rustfmt::skip]
const STORES: [Store; 10] = [
    Store { service: "secretsmanager", resource_types: &["secret"], everything: "every secret",
        reads: "GetSecretValue", changes: "PutSecretValue UpdateSecret DeleteSecret PutResourcePolicy" },
    Store { service: "ssm", resource_types: &["parameter"], everything: "every SSM parameter",
        reads: "GetParameter GetParameters GetParametersByPath GetParameterHistory",
        changes: "PutParameter DeleteParameter DeleteParameters" },
    Store { service: "s3", resource_types: &[""], everything: "every S3 bucket",
        reads: "GetObject GetObjectVersion",
        changes: "PutObject DeleteObject DeleteObjectVersion DeleteBucket PutBucketPolicy PutLifecycleConfiguration" },
    Store { service: "dynamodb", resource_types: &["table"], everything: "every DynamoDB table",
        reads: "GetItem BatchGetItem Query Scan PartiQLSelect",
        changes: "PutItem UpdateItem DeleteItem BatchWriteItem DeleteTable PartiQLInsert PartiQLUpdate PartiQLDelete" },
    Store { service: "kms", resource_types: &["key"], everything: "every KMS key",
        reads: "", changes: "ScheduleKeyDeletion PutKeyPolicy" },
    Store { service: "rds", resource_types: &["db", "cluster"], everything: "every RDS database",
        reads: "", changes: "DeleteDBInstance ModifyDBInstance DeleteDBCluster ModifyDBCluster" },
    Store { service: "ecr", resource_types: &["repository"], everything: "every ECR image",
        reads: "", changes: "PutImage DeleteRepository" },
    Store { service: "ec2", resource_types: &["instance"], everything: "every EC2 instance",
        reads: "", changes: "TerminateInstances" },
    Store { service: "eks", resource_types: &["cluster"], everything: "every EKS cluster",
        reads: "", changes: "DeleteCluster UpdateClusterConfig" },
    Store { service: "route53", resource_types: &["hostedzone"], everything: "every DNS zone",
        reads: "", changes: "ChangeResourceRecordSets" },
];

/// An action on a store.
struct Probe {
    store: &'static Store,
    is_change: bool,
    call: Call,
    action: Pattern,
}

static PROBES: LazyLock<Vec<Probe>> = LazyLock::new(|| {
    let mut probes = Vec::new();
    for store in &STORES {
        for (is_change, names) in [(false, store.reads), (true, store.changes)] {
            for name in names.split_whitespace() {
                let action = format!("{}:{name}", store.service);
                probes.push(Probe {
                    store,
                    is_change,
                    call: Call::new(&action, "*"),
                    action: Pattern::plain(&action, Form::Action),
                });
            }
        }
    }
    probes
});

/// Sorts the worst first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    Administrator,
    Escalates(String),
    ChangesAll(&'static str),
    ReadsAll(&'static str),
    Changes(String),
    Reads(String),
}

/// Each capability, with the statements that give it.
type Found = BTreeMap<Capability, Vec<FieldPath>>;

#[derive(Clone, Default)]
pub struct Capabilities {
    pub found: Found,
    /// The worst of them turns on a condition.
    pub is_worst_conditional: bool,
    /// Its Denies and limits take back all that it is allowed.
    pub is_all_taken_back: bool,
}

pub fn find(caller: Caller, roles: &Roles) -> Capabilities {
    let policy = caller.policy();
    let reading = |least| of_resolved(&policy.resolved(&caller, least));
    let mut found = reading(Truth::Maybe);
    let worst = |found: &Found| found.keys().next().map(Capability::points);
    let mut is_worst_conditional = policy.has_conditions()
        && !found.is_empty()
        && worst(&reading(Truth::Yes)) != worst(&found);
    if !found.contains_key(&Capability::Administrator)
        && let Some((capability, statements)) = escalation(&policy, caller, roles)
    {
        let certain = policy.resolved(&caller, Truth::Yes);
        let mut certain = certain.own_statements().allows();
        let is_certain = certain.any(|allow| statements.contains(&allow.path()));
        let was_as_bad = worst(&found) == Some(capability.points()) && !is_worst_conditional;
        is_worst_conditional = !is_certain && !was_as_bad;
        found.insert(capability, statements);
    }
    let is_limited = !policy.limits().is_empty() || caller.role.has_denies();
    let permissions = || {
        policy
            .resolved(&caller, Truth::Maybe)
            .permissions(&Pattern::plain("*", Form::Action))
    };
    Capabilities {
        is_all_taken_back: found.is_empty() && is_limited && permissions().is_empty(),
        found,
        is_worst_conditional,
    }
}

fn of_resolved(policy: &EffectivePolicy) -> Found {
    let mut found = Found::new();
    let statements = administrator_statements(policy);
    if !statements.is_empty() {
        found.insert(Capability::Administrator, statements);
        return found;
    }
    let services = policy.own_statements().services();
    let near = PROBES.iter().filter(|probe| {
        let mut allows = policy.own_statements().allows();
        probe.call.services() & services != 0 && allows.any(|it| it.names_action_of(&probe.call))
    });
    for probe in near {
        let permissions = policy.permissions(&probe.action).into_iter();
        for permission in permissions.filter(|it| !probe.is_wholly_excepted(it)) {
            for capability in permission.resources.iter().filter_map(|it| probe.on(it)) {
                let statements = found.entry(capability).or_default();
                if !statements.contains(&permission.statement) {
                    statements.push(permission.statement.clone());
                }
            }
        }
    }
    found
}

/// The Allows of every action on every resource. Denies may take some back, but not IAM.
fn administrator_statements(policy: &EffectivePolicy) -> Vec<FieldPath> {
    static UNLISTED: LazyLock<Call> = LazyLock::new(|| Call::new("any:Action", "*"));
    let mut allows = policy.own_statements().allows();
    if !allows.any(|allow| allow.names_action_of(&UNLISTED)) {
        return Vec::new();
    }
    let everywhere = |action| {
        let permissions = policy.permissions(&Pattern::plain(action, Form::Action));
        let is_everywhere = |it: &Permission| it.resources.iter().any(|it| it == "*");
        let permissions = permissions.into_iter().filter(is_everywhere);
        permissions.map(|it| it.statement).collect::<Vec<_>>()
    };
    let mut statements = everywhere("any:Action");
    let with_iam = everywhere("iam:AttachRolePolicy");
    statements.retain(|statement| with_iam.contains(statement));
    statements
}

fn escalation(
    policy: &EffectivePolicy,
    caller: Caller,
    roles: &Roles,
) -> Option<(Capability, Vec<FieldPath>)> {
    let mut paths = policy::escalations(policy.upper_bound()?, &roles.escalation_scope);
    // With every role of the account known, the graph shows what assuming one is worth.
    let are_roles_known = roles.has_every_role(caller.role.account());
    paths.retain(|it| !(it.confined || (are_roles_known && it.name == "assume another role")));
    if paths.is_empty() {
        return None;
    }
    // A condition on who the caller is can close a path that the policy alone leaves open.
    let resolved = policy.resolved(&caller, Truth::Maybe);
    let mut statements = Vec::new();
    paths.retain(|open| {
        let rows = EscalationPath::all()
            .iter()
            .filter(|it| it.name == open.name);
        let actions = rows.filter_map(|row| row.steps.first()).flatten();
        let permissions =
            actions.flat_map(|it| resolved.permissions(&Pattern::plain(it, Form::Action)));
        let known = statements.len();
        statements.extend(permissions.map(|permission| permission.statement));
        statements.len() > known
    });
    statements.sort();
    statements.dedup();
    let first = paths.iter().min_by_key(|path| !path.proven)?;
    let doubt = if first.proven { "" } else { "perhaps " };
    let how = match paths.len() {
        1 => format!("{doubt}{}", first.name),
        count => format!("{doubt}{}, one of {count} ways", first.name),
    };
    Some((Capability::Escalates(how), statements))
}

impl Probe {
    /// Whether a Deny takes back every resource of the store, though not every resource.
    fn is_wholly_excepted(&self, permission: &Permission) -> bool {
        permission.except_resources.iter().any(|resource| {
            let arn = Arn::parse_pattern(resource);
            // The actions that do not name objects are on the bucket itself.
            let is_on_objects = self.action.text.contains("Object");
            matches!(
                self.on(resource),
                Some(Capability::ChangesAll(_) | Capability::ReadsAll(_))
            ) && [arn.region, arn.account]
                .iter()
                .all(|it| matches!(*it, "" | "*"))
                && (self.store.service != "s3" || is_on_objects || !arn.resource.contains('/'))
        })
    }

    /// `None` for a resource of another service.
    fn on(&self, resource: &str) -> Option<Capability> {
        let (arn, store) = (Arn::parse_pattern(resource), self.store);
        if arn.service != store.service && !WildMatch::new(arn.service).matches(store.service) {
            return None;
        }
        let is_everything = store.resource_types.iter().any(|resource_type| {
            let name = arn
                .resource
                .strip_prefix(resource_type)
                .unwrap_or(arn.resource);
            name.contains('*') && name.trim_matches(['*', '?', '/', ':']).is_empty()
        });
        Some(match (self.is_change, is_everything) {
            (true, true) => Capability::ChangesAll(store.everything),
            (false, true) => Capability::ReadsAll(store.everything),
            (true, false) => Capability::Changes(resource.to_owned()),
            (false, false) => Capability::Reads(resource.to_owned()),
        })
    }
}

/// Follows "can".
impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Administrator => write!(f, "do anything in its account"),
            Self::Escalates(how) => write!(f, "gain more access ({how})"),
            Self::ChangesAll(everything) => write!(f, "change or delete {everything}"),
            Self::ReadsAll(everything) => write!(f, "read {everything}"),
            Self::Changes(resource) => write!(f, "change or delete {resource}"),
            Self::Reads(resource) => write!(f, "read {resource}"),
        }
    }
}

impl Serialize for Capability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
