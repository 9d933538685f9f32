//! The roles that a role can get from others, followed from every session that anyone holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    escalation::{self, Takeovers},
    graph::{Cause, Edge, Graph, How, Label, Node},
    name_index::NameIndex,
    role::{Role, RoleId, Roles},
    session::{self, Caller, Session, Start, Widened},
    unseen::some_of,
};
use crate::{
    model::{
        FieldPath,
        arn::{Arn, is_account_id},
    },
    policy::{
        Call, EffectivePolicy, Form, KeyValue, Pattern, Policy, Principal, PrincipalKind,
        Statement, TAG_SESSION, Truth, whole_account,
    },
};

pub const ASSUME: &str = "sts:AssumeRole";

/// One way in which a trust policy lets a caller in.
pub struct Admission<'a> {
    pub trust: &'a Statement,
    /// The caller's own Allow, where one is needed.
    pub grant: Option<&'a Statement>,
    pub truth: Truth,
}

/// A step from a session to another role.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub to: Session,
    pub how: How,
    /// The statement of the other role's trust policy that it rests on.
    pub trust: Option<FieldPath>,
    pub conditional: bool,
}

/// Links, each with the caller's statement that it rests on.
pub type Links<'a> = Vec<(Option<&'a Statement>, Link)>;

/// The roles, by whom their trust policies may admit.
struct Trusting {
    /// By the account and name of a role that they name.
    named: HashMap<(String, String), Vec<RoleId>>,
    /// Those that trust a whole account, by their ARN.
    accounts: NameIndex<RoleId>,
    anyone: Vec<RoleId>,
    /// Those whose conditions or Denies can tell two roles of one account apart.
    particular: BTreeSet<RoleId>,
    /// The same, of those that trust a whole account.
    particular_accounts: NameIndex<RoleId>,
}

struct Chains<'a> {
    roles: &'a Roles<'a>,
    trusting: Trusting,
    takeovers: Takeovers<'a>,
    /// The node that leads on by some links.
    nodes: HashMap<Vec<Link>, Node>,
    /// What callers with the same relevant statements share: for the position of such a statement,
    /// the node that it leads to.
    shared: HashMap<Vec<String>, Vec<(Option<usize>, Node)>>,
    /// The keys to `shared` of widened sessions, with and without transitive tags.
    keys: HashMap<(Widened<'a>, bool), Vec<String>>,
    unread_accounts: BTreeSet<String>,
}

/// Returns what could not be followed.
pub fn add<'a>(roles: &'a Roles<'a>, graph: &mut Graph) -> Option<String> {
    let mut chains = Chains {
        roles,
        trusting: Trusting::new(roles),
        takeovers: Takeovers::new(roles),
        nodes: HashMap::new(),
        shared: HashMap::new(),
        keys: HashMap::new(),
        unread_accounts: BTreeSet::new(),
    };
    let mut done = 0;
    while let Some(&(session, node)) = graph.sessions.get(done) {
        if let Some(caller) = roles.caller(session) {
            chains.follow(caller, node, graph);
        }
        done += 1;
    }
    (!chains.unread_accounts.is_empty()).then(|| {
        format!(
            "Some paths may go on to roles in accounts that were not read: {}. Add --aws-profile \
             for each.",
            some_of(chains.unread_accounts)
        )
    })
}

impl<'a> Chains<'a> {
    fn follow(&mut self, caller: Caller<'a>, node: Node, graph: &mut Graph) {
        let policy = caller.policy();
        let edge = |grant: Option<&Statement>| {
            // A widened role's Allow is written nowhere.
            let grant = grant.filter(|_| !caller.session.is_widened);
            Edge::from(node).because(grant.map(|it| Cause::Grant(caller.session.role, it.path())))
        };
        for (grant, link) in escalation::of_own_role(caller, &policy) {
            let to = graph.session(link.to);
            graph.link(
                edge(grant).by(link.how).conditional_if(link.conditional),
                to,
            );
        }

        let resources = resources(caller, &policy, ASSUME);
        let accounts = resources.iter().map(|it| Arn::parse_pattern(it).account);
        let unread = accounts.filter(|it| is_account_id(it) && !self.roles.has_every_role(it));
        let unread = unread.filter(|it| *it != caller.role.account());
        self.unread_accounts.extend(unread.map(str::to_owned));

        // Callers that differ only in a few listed roles share the rest.
        let listing = policy
            .own_statements()
            .allows()
            .filter(|it| lists_roles(it));
        let listed: Vec<_> = listing.flat_map(|it| it.resource.patterns()).collect();
        let rest = (!listed.is_empty()).then(|| policy.without(lists_roles));
        for (grant, to) in self.shared(caller, rest.as_ref().unwrap_or(&policy), graph) {
            graph.link(edge(grant), to);
        }
        let mut targets = self.trusting.particular_for(caller.role, &resources);
        targets.extend(listed.iter().filter_map(|it| self.roles.find(&it.text)));
        if !targets.is_empty() {
            let relevant = self.takeovers.relevant_statements(&policy);
            let links = self.assumed(caller, &policy, targets, true);
            for (position, to) in self.nodes_for(links, &relevant, graph) {
                graph.link(edge(position.and_then(|it| relevant.get(it).copied())), to);
            }
        }
    }

    /// The nodes that any caller with such a policy leads to, each with the statement that it
    /// rests on.
    fn shared<'p>(
        &mut self,
        caller: Caller<'a>,
        policy: &'p EffectivePolicy,
        graph: &mut Graph,
    ) -> Vec<(Option<&'p Statement>, Node)> {
        let relevant = self.takeovers.relevant_statements(policy);
        let make_key = || self.takeovers.shared_key(caller, policy, &relevant);
        let key = match caller
            .widened()
            .map(|it| (it, caller.has_transitive_tags()))
        {
            Some(widened) => self.keys.entry(widened).or_insert_with(make_key).clone(),
            None => make_key(),
        };
        let shared = self.shared.get(&key).cloned().unwrap_or_else(|| {
            let targets = self.trusting.alike_for(&resources(caller, policy, ASSUME));
            let mut links = self.assumed(caller, policy, targets, false);
            links.extend(self.takeovers.of_other_roles(caller, policy));
            let shared = self.nodes_for(links, &relevant, graph);
            self.shared.insert(key, shared.clone());
            shared
        });
        let grant = |position: Option<usize>| relevant.get(position?).copied();
        shared.into_iter().map(|(at, to)| (grant(at), to)).collect()
    }

    fn assumed<'p>(
        &self,
        caller: Caller<'p>,
        policy: &'p EffectivePolicy,
        targets: BTreeSet<RoleId>,
        by_name: bool,
    ) -> Links<'p>
    where
        Self: 'p,
    {
        let start = if caller.has_transitive_tags() {
            Start::InheritedTags
        } else {
            Start::Plain
        };
        let mut links = Vec::new();
        for id in targets {
            let Some(target) = self.roles.get(id) else {
                continue;
            };
            for admission in admissions(caller, policy, target, by_name, &|_| None) {
                let link = Link {
                    to: Session {
                        start,
                        ..Session::of(id)
                    },
                    how: How::AssumeRole,
                    trust: Some(admission.trust.path()),
                    conditional: admission.truth != Truth::Yes,
                };
                links.extend(escalation::widening(caller, policy, target, &link));
                links.push((admission.grant, link));
            }
        }
        links
    }

    /// One node for the links that rest on each of the relevant statements, by its position.
    fn nodes_for(
        &mut self,
        links: Links,
        relevant: &[&Statement],
        graph: &mut Graph,
    ) -> Vec<(Option<usize>, Node)> {
        let mut by_grant = BTreeMap::<_, Vec<_>>::new();
        let position = |grant: &Statement| relevant.iter().position(|it| std::ptr::eq(*it, grant));
        for (grant, link) in links {
            by_grant
                .entry(grant.and_then(position))
                .or_default()
                .push(link);
        }
        let mut node_for = |links| {
            *self
                .nodes
                .entry(links)
                .or_insert_with_key(|links: &Vec<Link>| {
                    let node = graph.add(Label::None);
                    for link in links {
                        let cause = link.trust.clone().map(|it| Cause::Trust(link.to.role, it));
                        let edge = Edge::from(node).by(link.how).because(cause);
                        let to = graph.session(link.to);
                        graph.link(edge.conditional_if(link.conditional), to);
                    }
                    node
                })
        };
        let by_grant = by_grant.into_iter();
        by_grant.map(|(at, links)| (at, node_for(links))).collect()
    }
}

/// Whether the statement only allows assuming roles whose ARNs it spells out.
fn lists_roles(statement: &Statement) -> bool {
    let (action, resource) = (&statement.action, &statement.resource);
    let is_assuming = |it: &Pattern| {
        it.text.eq_ignore_ascii_case(ASSUME) || it.text.eq_ignore_ascii_case(TAG_SESSION)
    };
    statement.allows
        && !(action.negated || resource.negated)
        && action.patterns().iter().all(is_assuming)
        && resource
            .patterns()
            .iter()
            .all(|it| it.glob.is_literal() && !it.text.contains('$'))
}

/// Patterns for at least the resources on which the caller may take the action.
pub fn resources(caller: Caller, policy: &EffectivePolicy, action: &str) -> BTreeSet<String> {
    let call = Call::new(action, "*");
    let mut allows = policy.own_statements().allows();
    if !allows.any(|allow| allow.names_action_of(&call)) {
        return BTreeSet::new();
    }
    let resolved = policy.resolved(&caller, Truth::Maybe);
    let permissions = resolved.permissions(&Pattern::plain(action, Form::Action));
    permissions
        .into_iter()
        .flat_map(|it| it.resources)
        .collect()
}

/// What a call on a role knows of that role.
pub fn key_of_role<'a>(role: &'a Role, key: &str) -> Option<KeyValue<'a>> {
    let tag = (key.strip_prefix("aws:resourcetag/")).or(key.strip_prefix("iam:resourcetag/"));
    match tag {
        Some(tag) => Some(session::tag_of(role, tag)),
        None => session::key_of_resource(&role.arn, key),
    }
}

/// The ways in which the caller may assume the target. Unless `by_name`, statements that name the
/// caller itself are left out.
pub fn admissions<'a, 'k>(
    caller: Caller<'a>,
    policy: &'a EffectivePolicy,
    target: &'a Role,
    by_name: bool,
    keys: &dyn Fn(&str) -> Option<KeyValue<'k>>,
) -> Vec<Admission<'a>> {
    let Some(trust) = target.trust() else {
        return Vec::new();
    };
    let is_at_home = caller.role.account() == target.account();
    let is_direct = |it: &Principal| it.is_anyone() || (by_name && names(it, caller.role));
    let is_named = |it: &Principal| {
        is_direct(it)
            || (it.kind == PrincipalKind::Aws
                && whole_account(&it.name) == Some(caller.role.account()))
    };
    let admitted = |action, may_tag: bool| {
        let request_tag = |key: &str| match key.strip_prefix("aws:requesttag/") {
            Some(tag) if caller.has_inherited(tag) => Some(caller.tag(tag)),
            Some(_) if !may_tag => Some(KeyValue::Absent),
            _ => None,
        };
        let keys = |key: &str| {
            keys(key)
                .or_else(|| request_tag(key))
                .or_else(|| key_of_role(target, key))
        };
        let (call, context) = (Call::new(action, &target.arn), caller.calling(&keys));
        let mut admissions = Vec::new();
        for (allow, trusted) in trust.admitting(is_named, &call, &context) {
            let grants = if is_at_home && allow.principals.iter().any(is_direct) {
                vec![(None, policy.leaves_open(&call, &context))]
            } else {
                let allowing = policy.allowing(&call, &context).into_iter();
                allowing.map(|(it, truth)| (Some(it), truth)).collect()
            };
            admissions.extend(grants.into_iter().map(|(grant, truth)| Admission {
                trust: allow,
                grant,
                truth: truth.min(trusted),
            }));
        }
        admissions.retain(|it| it.truth != Truth::No);
        admissions
    };
    let mut statements = trust.statements.iter().chain(policy.statements());
    let reads_tags = statements.any(|it| it.keys().any(|key| key.starts_with("aws:requesttag/")));
    let tagging = (reads_tags || caller.has_transitive_tags())
        .then(|| Truth::any(admitted(TAG_SESSION, true).iter().map(|it| it.truth)));
    let mut admissions = admitted(ASSUME, tagging != Some(Truth::No));
    if let Some(tagging) = tagging.filter(|_| caller.has_transitive_tags()) {
        // AWS does not say whether inherited tags need this, so without it a path is conditional.
        for admission in &mut admissions {
            admission.truth = admission.truth.min(tagging.max(Truth::Maybe));
        }
    }
    admissions
}

/// The account and the name of the role that a principal names, itself or by one of its sessions.
fn role_named_by(principal: &Principal) -> Option<(&str, &str)> {
    let arn = Arn::parse(&principal.name).filter(|_| principal.kind == PrincipalKind::Aws)?;
    let name = match arn.resource.split_once('/')? {
        ("role", path) => path.rsplit('/').next()?,
        ("assumed-role", rest) => rest.split('/').next()?,
        _ => return None,
    };
    Some((arn.account, name))
}

fn names(principal: &Principal, role: &Role) -> bool {
    role_named_by(principal).is_some_and(|(account, name)| {
        account == role.account() && name.eq_ignore_ascii_case(&role.name)
    })
}

impl Trusting {
    fn new(roles: &Roles) -> Self {
        let mut named = HashMap::<_, Vec<_>>::new();
        let (mut accounts, mut anyone, mut particular) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (id, role) in roles.iter() {
            let trust = role.trust().into_iter();
            let principals = || {
                trust
                    .clone()
                    .flat_map(Policy::allows)
                    .flat_map(|it| &it.principals)
            };
            for (account, name) in principals().filter_map(role_named_by) {
                let key = (account.to_owned(), name.to_lowercase());
                named.entry(key).or_default().push(id);
            }
            if principals().any(Principal::is_anyone) {
                anyone.push(id);
            } else if principals().any(|it| whole_account(&it.name).is_some()) {
                accounts.push((role.arn.to_string(), id));
            }
            let mut statements = trust.flat_map(|trust| &trust.statements);
            if statements.any(|it| !it.allows || it.keys().any(session::is_particular_to_caller)) {
                particular.insert(id);
            }
        }
        let (particular_accounts, accounts): (Vec<_>, Vec<_>) =
            (accounts.into_iter()).partition(|(_, id)| particular.contains(id));
        Self {
            named,
            accounts: accounts.into_iter().collect(),
            anyone,
            particular,
            particular_accounts: particular_accounts.into_iter().collect(),
        }
    }

    /// The roles to try that treat all roles of an account alike.
    fn alike_for(&self, resources: &BTreeSet<String>) -> BTreeSet<RoleId> {
        let near = resources.iter().flat_map(|it| self.accounts.near(it));
        let anyone = self
            .anyone
            .iter()
            .filter(|it| !self.particular.contains(it));
        near.map(|(_, id)| id).chain(anyone).copied().collect()
    }

    fn particular_for(&self, caller: &Role, resources: &BTreeSet<String>) -> BTreeSet<RoleId> {
        let key = (caller.account().to_owned(), caller.name.to_lowercase());
        let named = self.named.get(&key).into_iter().flatten();
        let near = (resources.iter()).flat_map(|it| self.particular_accounts.near(it));
        let anyone = self.anyone.iter().filter(|it| self.particular.contains(it));
        (near.map(|(_, id)| id).chain(named).chain(anyone))
            .copied()
            .collect()
    }
}
