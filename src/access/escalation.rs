//! How a role widens itself or takes another, by the known escalation paths that end at a role.

use std::{collections::BTreeSet, sync::LazyLock};

use super::{
    chain::{Link, Links, key_of_role, resources},
    graph::How,
    name_index::NameIndex,
    role::{Role, RoleId, Roles},
    session::{Caller, Session, Start},
};
use crate::{
    model::arn::Arn,
    policy::{
        Call, Context, EffectivePolicy, EscalationPath, KeyValue, NothingKnown, Policy, Principal,
        PrincipalKind, Statement, TAG_SESSION, Truth,
    },
};

const PASS_ROLE: &str = "iam:PassRole";
const REWRITE_TRUST: &str = "iam:UpdateAssumeRolePolicy";
const CREATE_ROLE: &str = "iam:CreateRole";
const ADD_POLICY: [&str; 2] = ["iam:PutRolePolicy", "iam:AttachRolePolicy"];
const REWRITE_POLICY: [&str; 2] = ["iam:CreatePolicyVersion", "iam:SetDefaultPolicyVersion"];
const REMOVE_POLICY: [&str; 2] = ["iam:DeleteRolePolicy", "iam:DetachRolePolicy"];
const LIFT_BOUNDARY: [&str; 2] = [
    "iam:DeleteRolePermissionsBoundary",
    "iam:PutRolePermissionsBoundary",
];

/// The service that a passed role must trust, where the path's last action does not name it.
const SERVICES: [(&str, &str); 6] = [
    ("pass a role to Pod Identity", "pods.eks"),
    ("pass a role to EC2", "ec2"),
    ("pass a role to Auto Scaling", "ec2"),
    ("pass a role to ECS", "ecs-tasks"),
    ("pass a role to Batch", "ecs-tasks"),
    ("pass a role to App Runner", "tasks.apprunner"),
];

static ANY_ASSUMPTION: LazyLock<Call> = LazyLock::new(|| Call::new("sts:AssumeRole", "*"));
/// As in `Call::services`.
static IAM: LazyLock<u64> = LazyLock::new(|| Call::new(CREATE_ROLE, "*").services());

/// A path that hands a role to a service.
struct Passing {
    name: &'static str,
    /// Such as `lambda.amazonaws.com`.
    service: String,
    /// The steps after `iam:PassRole`.
    steps: Vec<Vec<Call>>,
}

static PASSING: LazyLock<Vec<Passing>> = LazyLock::new(|| {
    let read = |path: &'static EscalationPath| {
        let (_, steps) = (path.steps.split_first()).filter(|it| *it.0 == [PASS_ROLE])?;
        let listed = SERVICES.iter().find(|(name, _)| *name == path.name);
        let (own, _) = steps.last()?.first()?.split_once(':')?;
        let calls = |step: &Vec<&str>| step.iter().map(|it| Call::new(it, "*")).collect();
        Some(Passing {
            name: path.name,
            service: format!("{}.amazonaws.com", listed.map_or(own, |it| it.1)),
            steps: steps.iter().map(calls).collect(),
        })
    };
    EscalationPath::all().iter().filter_map(read).collect()
});

/// Finds the roles that a caller can take without being trusted by them.
pub struct Takeovers<'a> {
    roles: &'a Roles<'a>,
    by_arn: NameIndex<RoleId>,
    /// Every action that a step from one role to another can rest on.
    calls: Vec<Call>,
}

impl<'a> Takeovers<'a> {
    pub fn new(roles: &'a Roles<'a>) -> Self {
        let usable = roles.iter().filter(|(_, role)| !role.is_service_linked());
        let actions = ["sts:AssumeRole", TAG_SESSION, PASS_ROLE, REWRITE_TRUST].into_iter();
        let actions = actions.chain(ADD_POLICY).chain(REWRITE_POLICY);
        Self {
            roles,
            by_arn: usable.map(|(id, it)| (it.arn.to_string(), id)).collect(),
            calls: actions.map(|action| Call::new(action, "*")).collect(),
        }
    }

    /// The caller's own statements that bear on which other roles it can get.
    pub fn relevant_statements<'p>(&self, policy: &'p EffectivePolicy) -> Vec<&'p Statement> {
        let statements = policy.own_statements().statements.iter();
        statements.filter(|it| self.is_relevant(it)).collect()
    }

    fn is_relevant(&self, statement: &Statement) -> bool {
        self.calls.iter().any(|it| statement.names_action_of(it))
    }

    /// Callers with the same key can get the same roles, but for those that know them by name.
    pub fn shared_key(
        &self,
        caller: Caller,
        policy: &EffectivePolicy,
        relevant: &[&Statement],
    ) -> Vec<String> {
        let describe = |statement: &Statement| {
            let reading = caller.reading_of(statement);
            let named = self.calls.iter().map(|it| statement.names_action_of(it));
            let named: Vec<_> = named.collect();
            format!("{named:?}{}{reading}", statement.fingerprint())
        };
        let mut key: Vec<_> = relevant.iter().map(|it| describe(it)).collect();
        for limit in policy.limits() {
            key.push("limit".into());
            let allows = limit.allows().filter(|it| self.is_relevant(it));
            key.extend(allows.map(describe));
        }
        let passing = passing(caller, policy);
        key.extend(passing.iter().map(|it| format!("{}{:?}", it.0.name, it.1)));
        let flags = (caller.has_transitive_tags(), policy.are_limits_known());
        key.push(format!("{}{flags:?}", caller.role.account()));
        key
    }

    pub fn of_other_roles<'p>(&self, caller: Caller, policy: &'p EffectivePolicy) -> Links<'p> {
        let mut links = Vec::new();
        for (id, target) in self.targets(caller, policy, REWRITE_TRUST) {
            let keys = |key: &str| key_of_role(target, key);
            let context = caller.calling(&keys);
            // The new trust policy names the caller, so only a Deny or a limit can stop it.
            let assuming = policy.leaves_open(&Call::new("sts:AssumeRole", &target.arn), &context);
            let call = Call::new(REWRITE_TRUST, &target.arn);
            for (grant, truth) in policy.allowing(&call, &context) {
                if let Some(link) = link(Session::of(id), REWRITE_TRUST, truth.min(assuming)) {
                    links.extend(widening(caller, policy, target, &link));
                    links.push((Some(grant), link));
                }
            }
        }
        let passing = passing(caller, policy);
        let targets = self.targets(caller, policy, PASS_ROLE).into_iter();
        for (id, target) in targets.filter(|(_, target)| trusts_a_service(target)) {
            let ways = passing.iter();
            for (grant, link) in ways.flat_map(|it| it.0.links(it.1, caller, policy, id, target)) {
                links.extend(widening(caller, policy, target, &link));
                links.push((grant, link));
            }
        }
        links
    }

    /// IAM's own actions reach only the caller's account.
    fn targets(
        &self,
        caller: Caller,
        policy: &EffectivePolicy,
        action: &str,
    ) -> Vec<(RoleId, &'a Role<'a>)> {
        let resources = resources(caller, policy, action);
        let near = resources.iter().flat_map(|it| self.by_arn.near(it));
        let ids: BTreeSet<_> = near.map(|(_, id)| *id).collect();
        let roles = ids.into_iter();
        let roles = roles.filter_map(|id| Some((id, self.roles.get(id)?)));
        roles
            .filter(|it| it.1.account() == caller.role.account())
            .collect()
    }
}

impl Passing {
    fn links<'p, 't>(
        &self,
        usable: Truth,
        caller: Caller,
        policy: &'p EffectivePolicy,
        id: RoleId,
        target: &'t Role,
    ) -> Links<'p> {
        let is_service = |it: &Principal| {
            it.kind == PrincipalKind::Service && it.name.starts_with(&self.service)
        };
        let admitting =
            |trust: &'t Policy| trust.admitting(is_service, &ANY_ASSUMPTION, &NothingKnown);
        let keys = |key: &str| match key {
            "iam:passedtoservice" => Some(KeyValue::Is(&self.service)),
            _ => key_of_role(target, key),
        };
        let mut links = Vec::new();
        for (trust, trusted) in target.trust().into_iter().flat_map(admitting) {
            let call = Call::new(PASS_ROLE, &target.arn);
            for (grant, truth) in policy.allowing(&call, &caller.calling(&keys)) {
                let link = Link {
                    to: Session::of(id),
                    how: How::Escalation(self.name),
                    trust: Some(trust.path()),
                    conditional: truth.min(trusted).min(usable) != Truth::Yes,
                };
                links.push((Some(grant), link));
            }
        }
        links
    }
}

fn trusts_a_service(role: &Role) -> bool {
    let allows = role.trust().into_iter().flat_map(|trust| trust.allows());
    let mut principals = allows.flat_map(|allow| &allow.principals);
    principals.any(|it| it.kind == PrincipalKind::Service)
}

/// The paths of which the caller may take each step after `iam:PassRole`, on some resource.
fn passing(caller: Caller, policy: &EffectivePolicy) -> Vec<(&'static Passing, Truth)> {
    if resources(caller, policy, PASS_ROLE).is_empty() {
        return Vec::new();
    }
    let readings = [Truth::Yes, Truth::Maybe].map(|it| (it, policy.resolved(&caller, it)));
    let usable = |path: &'static Passing| {
        let mut readings = readings.iter();
        let (truth, _) = readings.find(|(_, reading)| {
            let mut steps = path.steps.iter();
            steps.all(|step| step.iter().any(|call| reading.may_take_action_of(call)))
        })?;
        Some((path, *truth))
    };
    // One path to each service is enough, and a certain one is the best.
    let mut paths: Vec<_> = PASSING.iter().filter_map(usable).collect();
    paths.sort_by_key(|(path, truth)| (&path.service, !*truth));
    paths.dedup_by_key(|(path, _)| &path.service);
    paths
}

/// The ways in which the caller gives its own role more permissions.
pub fn of_own_role<'p>(caller: Caller, policy: &'p EffectivePolicy) -> Links<'p> {
    let (role, session) = (caller.role, caller.session);
    if policy.own_statements().services() & *IAM == 0 {
        return Vec::new();
    }
    let keys = |key: &str| key_of_role(role, key);
    let context = caller.calling(&keys);
    let changed = Session {
        // Only a session policy still matters, and without one all such sessions are the same.
        start: (caller.session_policy()).map_or(Start::Plain, |_| session.start),
        ..session
    };
    let mut links = Vec::new();
    let boundary = role.model.as_ref().and_then(|it| it.boundary.as_ref());
    if boundary.is_some() && !session.has_lifted_boundary {
        let lifted = Session {
            has_lifted_boundary: true,
            ..changed
        };
        let on_role = LIFT_BOUNDARY.map(|action| (action, &*role.arn));
        let on_policy = (role
            .boundary_arn()
            .filter(|it| is_own_policy(it, role))
            .into_iter())
        .flat_map(|arn| REWRITE_POLICY.map(|action| (action, arn)));
        let calls = on_role.into_iter().chain(on_policy);
        links.extend(links_by(calls, lifted, Truth::Yes, policy, &context));
    }
    if !session.is_widened {
        let itself = Link {
            to: changed,
            how: How::AssumeRole,
            trust: None,
            conditional: false,
        };
        links.extend(widening(caller, policy, role, &itself));
    }
    if role.has_denies() && !session.is_widened && !session.has_dropped_denies {
        // The policy that it can remove may not be the one with the Deny, or may hold the Allow too.
        let link = Link {
            to: Session {
                has_dropped_denies: true,
                ..changed
            },
            how: How::Escalation("remove a policy that denies"),
            trust: None,
            conditional: true,
        };
        let calls = REMOVE_POLICY.map(|action| Call::new(action, &role.arn));
        let grants = calls
            .iter()
            .flat_map(|call| policy.allowing(call, &context));
        links.extend(grants.map(|(grant, _)| (Some(grant), link.clone())));
    }
    let free = Session {
        is_widened: true,
        has_lifted_boundary: boundary.is_some(),
        ..Session::of(session.role)
    };
    if session != free {
        links.extend(by_new_role(caller, policy, free));
    }
    links
}

/// The ways in which the caller can add to the policies of a role that it holds by the link.
pub fn widening<'p>(
    caller: Caller,
    policy: &'p EffectivePolicy,
    target: &Role,
    held: &Link,
) -> Links<'p> {
    if policy.own_statements().services() & *IAM == 0 || caller.role.account() != target.account() {
        return Vec::new();
    }
    let keys = |key: &str| key_of_role(target, key);
    let attached = target.attached_arns().iter();
    let attached = attached.filter(|arn| is_own_policy(arn, target));
    let calls = (ADD_POLICY.map(|action| (action, &*target.arn)).into_iter())
        .chain(attached.flat_map(|arn| REWRITE_POLICY.map(|action| (action, arn.as_str()))));
    let widened = Session {
        is_widened: true,
        has_dropped_denies: false,
        ..held.to
    };
    // A widened role can remove its own Denies, unless those forbid it.
    let at_most = Truth::certain_if(!held.conditional && !target.has_denies());
    let mut links = links_by(calls, widened, at_most, policy, &caller.calling(&keys));
    for (_, link) in &mut links {
        link.trust.clone_from(&held.trust);
    }
    links
}

/// A new role has whatever policy its maker gives it, and no boundary unless one is demanded. It
/// is shown as the caller's own role with every permission.
fn by_new_role<'p>(caller: Caller, policy: &'p EffectivePolicy, free: Session) -> Links<'p> {
    let keys = |key: &str| (key == "iam:permissionsboundary").then_some(KeyValue::Absent);
    let context = caller.calling(&keys);
    let account = Arn::parse_pattern(&caller.role.arn);
    let prefix = format!("arn:{}:iam::{}:role/", account.partition, account.account);
    let mut links = Vec::new();
    for pattern in resources(caller, policy, CREATE_ROLE) {
        let name = pattern.split_once(":role/").map_or("*", |(_, name)| name);
        let arn = format!("{prefix}{}", name.replace(['*', '?'], "x"));
        let allows = |action| policy.allows(&Call::new(action, &arn), &context);
        let usable = Truth::any(ADD_POLICY.map(allows))
            .min(policy.leaves_open(&Call::new("sts:AssumeRole", &arn), &context));
        links.extend(links_by(
            [(CREATE_ROLE, &*arn)],
            free,
            usable,
            policy,
            &context,
        ));
    }
    links
}

fn links_by<'p, 'c>(
    calls: impl IntoIterator<Item = (&'static str, &'c str)>,
    to: Session,
    at_most: Truth,
    policy: &'p EffectivePolicy,
    context: &dyn Context,
) -> Links<'p> {
    let mut links = Links::new();
    for (action, resource) in calls {
        // Whether an older version allows more was not read.
        let at_most = at_most.min(Truth::certain_if(action != "iam:SetDefaultPolicyVersion"));
        for (grant, truth) in policy.allowing(&Call::new(action, resource), context) {
            let Some(link) = link(to, action, truth.min(at_most)) else {
                continue;
            };
            let is_no_better = |(other, known): &(Option<&Statement>, Link)| {
                other.is_some_and(|it| std::ptr::eq(it, grant))
                    && known.conditional <= link.conditional
            };
            if !links.iter().any(is_no_better) {
                links.push((Some(grant), link));
            }
        }
    }
    links
}

fn link(to: Session, action: &str, truth: Truth) -> Option<Link> {
    let mut paths = EscalationPath::all().iter();
    let path = paths.find(|path| path.actions().any(|it| it == action))?;
    (truth != Truth::No).then_some(Link {
        to,
        how: How::Escalation(path.name),
        trust: None,
        conditional: truth != Truth::Yes,
    })
}

/// AWS's own policies cannot be changed.
fn is_own_policy(arn: &str, role: &Role) -> bool {
    Arn::parse(arn).is_some_and(|arn| arn.account == role.account())
}
