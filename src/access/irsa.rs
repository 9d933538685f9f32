//! Which ServiceAccounts each role's trust policy admits with a token of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use wildmatch::WildMatch;

use super::{
    account::{self, Accounts, USER_PREFIX},
    graph::{Cause, Edge, Graph, How, Label, Node},
    name_index::NameIndex,
    rbac::Bindings,
    role::{Role, RoleId, Roles},
    session::Session,
    unseen::some_of,
};
use crate::{
    model::{FieldPath, Key, arn::Arn},
    policy::{Call, Context, Form, KeyValue, Policy, Principal, Provider, Statement, Truth},
    role::{iamrole::parsed::SERVICE_ACCOUNTS, pods::may_be_a_cluster},
};

const ASSUME: &str = "sts:AssumeRoleWithWebIdentity";

/// How many ServiceAccounts are made up to stand for those that a wildcard would admit.
const MOST_EXAMPLE_NAMES: usize = 50_000;

/// One Allow of a trust policy, for tokens of one issuer.
struct Rule<'a> {
    /// In lower case.
    subject_key: String,
    allow: &'a Statement,
    denies: Vec<&'a Statement>,
    /// Whether that issuer is the cluster's.
    is_ours: Truth,
}

/// The roles that have the same rule, each with the path of its Allow.
type Group<'a> = (Rule<'a>, Vec<(RoleId, FieldPath)>);

/// A ServiceAccount's token, as STS sees it.
struct Token<'a> {
    subject_key: &'a str,
    subject: &'a str,
}

/// Returns what could not be decided.
pub fn add(
    roles: &mut Roles,
    accounts: &mut Accounts,
    bindings: &Bindings,
    graph: &mut Graph,
) -> Vec<String> {
    add_declared(roles, accounts, graph);
    add_annotated(roles, accounts, graph);
    let issuer = roles.identity.oidc_issuer.as_deref();
    let host = issuer.map(|it| it.trim_start_matches("https://").trim_end_matches('/'));
    let groups = groups(roles, host);
    add_trusted_names(&groups, accounts, bindings.can_create_accounts(), graph);

    let subject = |key: &Key| format!("{USER_PREFIX}{}:{}", key.namespace, key.name);
    let subjects = accounts.iter();
    let subjects = subjects.map(|(key, account)| (subject(key), (account.token, key.clone())));
    let subjects: NameIndex<_> = subjects.collect();
    let mut by_members = BTreeMap::<_, Vec<_>>::new();
    // Many rules admit the same ServiceAccounts, and each such list is kept only once.
    for chunk in groups.chunks(64) {
        let members = chunk.par_iter().map(|(rule, _)| rule.admitted(&subjects));
        for (members, (_, trusting)) in members.collect::<Vec<_>>().into_iter().zip(chunk) {
            by_members.entry(members).or_default().extend(trusting);
        }
    }
    for (members, trusting) in by_members.into_iter().filter(|it| !it.0.is_empty()) {
        let admitted = graph.add(Label::None);
        for ((token, _), truth) in &members {
            let edge = Edge::from(*token).conditional_if(*truth != Truth::Yes);
            graph.link(edge, admitted);
        }
        for (role, path) in &trusting {
            let session = graph.session(Session::of(*role));
            let cause = Cause::Trust(*role, path.clone());
            graph.link(Edge::from(admitted).by(How::Irsa).because(cause), session);
        }
        let keys = members.iter().map(|((_, key), _)| key);
        accounts.hold(keys, trusting.iter().map(|(role, _)| *role).collect());
    }
    unseen(roles, host, groups.len()).into_iter().collect()
}

/// An Iamrole's annotation becomes part of its trust policy, and Portreeve makes the accounts.
fn add_declared(roles: &Roles, accounts: &mut Accounts, graph: &mut Graph) {
    for (id, role) in roles.iter() {
        let Some(iamrole) = &role.iamrole else {
            continue;
        };
        for name in &role.service_accounts {
            let key = Key::new(&iamrole.namespace, name);
            let token = accounts.add_existing(key.clone(), graph).token;
            let cause = Cause::Trust(id, FieldPath::annotation(SERVICE_ACCOUNTS));
            let session = graph.session(Session::of(id));
            graph.link(Edge::from(token).by(How::Irsa).because(cause), session);
            accounts.hold([&key], vec![id]);
        }
    }
}

/// Where the trust policy is not known, the annotation is all that there is to go by.
fn add_annotated(roles: &mut Roles, accounts: &mut Accounts, graph: &mut Graph) {
    let annotated = accounts.iter().filter_map(|(key, account)| {
        let id = roles.named_by(account.annotated_arn.as_ref()?)?;
        (roles.get(id)?.is_trust_unknown()).then(|| (key.clone(), account.token, id))
    });
    for (key, token, id) in annotated.collect::<Vec<_>>() {
        let session = graph.session(Session::of(id));
        graph.link(
            Edge::from(token).by(How::Irsa).conditional_if(true),
            session,
        );
        accounts.hold([&key], vec![id]);
    }
}

fn groups<'a>(roles: &'a Roles, host: Option<&str>) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for (id, role) in roles.iter() {
        for rule in rules(role, host) {
            let statements = [rule.allow].into_iter().chain(rule.denies.iter().copied());
            let fingerprints: Vec<_> = statements.map(Statement::fingerprint).collect();
            let key = (rule.subject_key.clone(), rule.is_ours, fingerprints);
            let path = rule.allow.path();
            let (_, trusting) = groups.entry(key).or_insert((rule, Vec::new()));
            trusting.push((id, path));
        }
    }
    groups.into_values().collect()
}

fn rules<'a>(role: &'a Role, ours: Option<&str>) -> Vec<Rule<'a>> {
    let Some(trust) = role.trust() else {
        return Vec::new();
    };
    let call = Call::new(ASSUME, "*");
    let mut rules = Vec::new();
    for allow in trust.allows().filter(|it| it.names_action_of(&call)) {
        for principal in &allow.principals {
            let (host, is_ours) = match (host_of(principal, role), ours) {
                (Some(host), Some(ours)) if host.eq_ignore_ascii_case(ours) => (host, Truth::Yes),
                (Some(host), None) if may_be_a_cluster(host, allow) => (host, Truth::Maybe),
                // It needs a provider for the cluster in the role's account, and those are not read.
                (None, _) if principal.name == "*" => (ours.unwrap_or_default(), Truth::Maybe),
                _ => continue,
            };
            let is_named = |it: &Principal| {
                it.name == "*" || host_of(it, role).is_some_and(|it| it.eq_ignore_ascii_case(host))
            };
            let denies = trust.denies().filter(|it| it.names_action_of(&call));
            rules.push(Rule {
                subject_key: format!("{}:sub", host.to_lowercase()),
                allow,
                denies: (denies.filter(|it| it.principals.iter().any(is_named))).collect(),
                is_ours,
            });
        }
    }
    rules
}

/// The issuer of an OIDC provider. STS looks for one only in the role's own account.
fn host_of<'a>(principal: &'a Principal, role: &Role) -> Option<&'a str> {
    let account = Arn::parse(&principal.name)?.account;
    match principal.provider()? {
        Provider::Oidc(host) if account == role.account() || !role.is_arn_recorded => Some(host),
        _ => None,
    }
}

/// Whoever may create ServiceAccounts can make one with a trusted name.
fn add_trusted_names(
    groups: &[Group],
    accounts: &mut Accounts,
    with_globs: bool,
    graph: &mut Graph,
) {
    let patterns = groups.iter().flat_map(|(rule, _)| rule.subjects());
    let patterns: BTreeSet<_> = patterns.collect();
    for key in patterns.iter().filter_map(|it| account::of_user(it)) {
        accounts.add(key, graph);
    }
    let examples = groups.iter().filter(|_| with_globs).flat_map(|(rule, _)| {
        let globs = rule.subjects().into_iter();
        let globs = globs.filter(|it| it.contains(['*', '?']));
        globs.flat_map(|glob| examples(glob, rule.has_exclusions(), &accounts.namespaces))
    });
    for key in examples.take(MOST_EXAMPLE_NAMES).collect::<Vec<_>>() {
        accounts.add_example(key, graph);
    }
}

/// A name that matches in each namespace that it can, or else in one that does not exist.
fn examples(glob: &str, has_exclusions: bool, namespaces: &BTreeSet<String>) -> Vec<Key> {
    let mut parts = glob.strip_prefix(USER_PREFIX).unwrap_or(glob).rsplit(':');
    let name = parts.next().unwrap_or_default();
    let namespace = parts.next().unwrap_or(name);
    let [example, new_namespace] = [name, namespace].map(|it| it.replace(['*', '?'], "x"));
    let glob = WildMatch::new(glob);
    let matches = |it: &&String| glob.matches(&format!("{USER_PREFIX}{it}:{example}"));
    let known: Vec<_> = match namespaces.get(namespace) {
        Some(only) => vec![only],
        None => namespaces.iter().filter(matches).collect(),
    };
    match known[..] {
        [] => vec![Key::new(new_namespace, example)],
        // Every namespace has `default`, which stands for any name.
        _ if name == "*" && !has_exclusions => Vec::new(),
        _ => known.iter().map(|it| Key::new(*it, &example)).collect(),
    }
}

impl<'a> Rule<'a> {
    fn has_exclusions(&self) -> bool {
        !self.denies.is_empty() || self.allow.conditions.iter().any(|it| it.negated)
    }

    /// Patterns of which every admitted subject matches one.
    fn subjects(&self) -> Vec<&'a str> {
        let mut conditions = self.allow.conditions.iter();
        let listing = conditions.find(|condition| {
            let mut patterns = condition.patterns().iter();
            condition.key() == Some(&self.subject_key)
                && !condition.negated
                && patterns.len() > 0
                && patterns
                    .all(|it| matches!(it.form, Form::Exact | Form::Like) && !it.text.contains('$'))
        });
        match listing {
            Some(listing) => listing.patterns().iter().map(|it| &*it.text).collect(),
            None => vec!["*"],
        }
    }

    fn admitted<'s>(&self, subjects: &'s NameIndex<(Node, Key)>) -> Vec<(&'s (Node, Key), Truth)>
    where
        'a: 's,
    {
        let call = Call::new(ASSUME, "*");
        let near = self.subjects().into_iter().flat_map(|it| subjects.near(it));
        let judged = near.map(|(subject, account)| {
            let token = Token {
                subject_key: &self.subject_key,
                subject,
            };
            let denied = self.denies.iter().map(|it| it.applies_to(&call, &token));
            let allowed = self.allow.applies_to(&call, &token).min(self.is_ours);
            (account, allowed.min(!Truth::any(denied)))
        });
        let mut admitted: Vec<_> = judged.filter(|it| it.1 != Truth::No).collect();
        admitted.sort_unstable_by_key(|(account, _)| account.0);
        admitted.dedup();
        admitted
    }
}

impl Context for Token<'_> {
    fn value(&self, key: &str) -> KeyValue<'_> {
        let (owner, claim) = key.rsplit_once(':').unwrap_or_default();
        let host = self.subject_key.strip_suffix(":sub").unwrap_or_default();
        match (owner, claim) {
            ("aws", "securetransport" | "requestedregion") | ("sts", "rolesessionname") => {
                KeyValue::Chosen
            }
            // A token of Kubernetes carries no session tags, and its holder is no AWS principal.
            ("aws", _) if claim.starts_with("requesttag/") => KeyValue::Absent,
            ("aws", "principalarn" | "principalaccount" | "principalorgid") => KeyValue::Absent,
            ("sts", "externalid") => KeyValue::Absent,
            ("aws" | "sts", _) => KeyValue::Unknown,
            _ if host.is_empty() => KeyValue::Unknown,
            _ if owner != host => KeyValue::Absent,
            (_, "sub") => KeyValue::Is(self.subject),
            (_, "aud") => KeyValue::Chosen,
            _ => KeyValue::Unknown,
        }
    }
}

fn unseen(roles: &Roles, host: Option<&str>, rules_found: usize) -> Option<String> {
    let Some(host) = host else {
        return (rules_found > 0).then(|| {
            "The cluster's OIDC issuer is not known, so a role that trusts any cluster is taken to \
             trust this one, and its paths are conditional. Give --oidc-issuer."
                .into()
        });
    };
    let issuers = roles.iter().flat_map(|(_, role)| {
        let allows = role.trust().into_iter().flat_map(Policy::allows);
        allows.flat_map(move |allow| {
            let hosts = allow.principals.iter().filter_map(|it| host_of(it, role));
            hosts.filter(|host| may_be_a_cluster(host, allow))
        })
    });
    let others: BTreeSet<_> = issuers.filter(|_| rules_found == 0).collect();
    (!others.is_empty()).then(|| {
        format!(
            "No role trusts this cluster's OIDC issuer, {host}, though some trust {}. If that is \
             this cluster, give it with --oidc-issuer.",
            some_of(others)
        )
    })
}
