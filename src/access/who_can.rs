//! The roles that may do something in AWS, and all who can reach them.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use super::{
    Access, Path, Subject, chain,
    graph::{Goal, Paths},
    hint,
    path::MOST_STEPS,
    role::{self, RoleId},
    session::{Caller, Session, key_of_resource},
    unseen::some_of,
};
use crate::{
    model::{FieldPath, Finding},
    policy::{self, Grant, Policy, Truth, Wanted},
};

/// Roles that every workload holds would make the answer grow as their product. Each role gets its
/// share of the first number, and no less than the second.
const MOST_HOLDERS_IN_ALL: usize = 500_000;
const MOST_HOLDERS_EACH: usize = 50;

const UNKNOWN_TRUST: &str = "its trust policy is not known, so others may hold it too";

#[derive(Serialize)]
pub struct Answer {
    pub workloads: Vec<Reaching<Arc<Subject>>>,
    /// Users and groups.
    pub subjects: Vec<Reaching<Principal>>,
    pub roles: Vec<Role>,
    /// Sentences on a question that is near this one and has another answer.
    pub hints: Vec<String>,
    pub unseen: Vec<String>,
    /// Those whose policies were asked.
    #[serde(skip)]
    pub roles_seen: usize,
    /// The workloads that are not listed, and have credentials whose policy was not seen.
    #[serde(skip)]
    pub undecided: usize,
}

/// Someone who may, with the shortest path.
#[derive(Serialize)]
pub struct Reaching<T> {
    #[serde(flatten)]
    pub who: T,
    /// It turns on something that could not be evaluated.
    pub conditional: bool,
    pub path: Path,
}

#[derive(Serialize)]
pub struct Principal {
    pub kind: &'static str,
    pub name: String,
}

#[derive(Serialize)]
pub struct Role {
    pub name: String,
    pub arn: Option<String>,
    pub iamrole: Option<String>,
    pub caveat: Option<String>,
    pub statements: Vec<Statement>,
    /// Those that get it in one step.
    pub workloads: Vec<Arc<Subject>>,
}

/// An Allow that no Deny wholly takes back.
#[derive(Serialize)]
pub struct Statement {
    pub path: String,
    pub conditional: bool,
    /// A request that it allows; `None` if one could be neither found nor ruled out.
    pub example: Option<policy::Request>,
}

/// The action and the resource may be patterns.
pub fn ask<'a>(
    access: &'a Access<'a>,
    namespace: Option<&str>,
    action: &str,
    resource: Option<&str>,
) -> Answer {
    let granted = granted(access, action, resource.unwrap_or("*"));
    let goals = access.graph.sessions.iter().filter_map(|(session, node)| {
        Some(Goal {
            node: *node,
            conditional: granted.get(session)?.iter().all(|grant| grant.conditional),
        })
    });
    let paths = access.graph.paths_to(&goals.collect::<Vec<_>>());
    let holders = access.workloads_in(namespace);
    let mut reached = HashSet::new();
    let workloads = holders.iter().filter_map(|holder| {
        let found = paths.from(holder.node)?;
        reached.insert(found.goal());
        Some(Reaching {
            who: holder.workload.subject.clone(),
            conditional: found.conditional,
            path: access.path(&found),
        })
    });
    let workloads: Vec<_> = workloads.collect();
    let subjects = access.subjects.iter().filter_map(|principal| {
        let found = paths.from(principal.node)?;
        Some(Reaching {
            who: Principal {
                kind: principal.kind,
                name: principal.name.clone(),
            },
            conditional: found.conditional,
            path: access.path(&found),
        })
    });
    let mut subjects: Vec<_> = subjects.collect();
    subjects.sort_by_key(|it| it.who.name.starts_with("system:"));

    let sessions = access.graph.sessions.iter();
    let reached = sessions.filter(|(_, node)| reached.contains(node));
    let reached: Vec<_> = reached.map(|(session, _)| session.role).collect();
    let (roles, cut_short) = roles(access, namespace, &granted, reached);
    let is_shortened = workloads.iter().any(|it| it.path.is_shortened);
    let shortened = is_shortened.then(|| {
        format!("A path of more than {MOST_STEPS} steps shows only its start and its end.")
    });
    let more = [
        idle_accounts(access, namespace, &paths),
        cut_short,
        shortened,
    ];
    let unseen = access.unseen(&holders, more.into_iter().flatten().collect());
    let undecided = access.with_unseen_credentials(&holders).into_iter();
    Answer {
        workloads,
        subjects,
        roles,
        hints: Vec::from_iter(resource.and_then(|it| hint(access, action, it, &granted))),
        undecided: undecided.filter(|it| paths.from(*it).is_none()).count(),
        unseen,
        roles_seen: access
            .roles
            .iter()
            .filter(|it| it.1.model.is_some())
            .count(),
    }
}

/// A ServiceAccount may be used from outside the cluster, as a CI system's often is.
fn idle_accounts(access: &Access, namespace: Option<&str>, paths: &Paths) -> Option<String> {
    let idle = access.accounts.iter().filter(|(key, account)| {
        namespace.is_none_or(|own| own == key.namespace)
            && account.exists == Truth::Yes
            && !account.has_workload
            && paths.from(account.token).is_some()
    });
    let mut keys: Vec<_> = idle.map(|(key, _)| key).collect();
    keys.sort_by_key(|key| key.namespace == "kube-system" || key.name == "default");
    (!keys.is_empty()).then(|| {
        format!(
            "These ServiceAccounts have no workload, but whoever has a token of one may too: {}.",
            some_of(keys)
        )
    })
}

/// Every session that may, whether or not anyone holds it.
fn granted<'a>(
    access: &'a Access<'a>,
    action: &str,
    resource: &str,
) -> BTreeMap<Session, Vec<Grant>> {
    let wanted = Wanted::new(action, resource);
    let plain = access.roles.iter().map(|(id, _)| Session::of(id));
    let held = access.graph.sessions.iter().map(|(session, _)| *session);
    let sessions: Vec<_> = plain
        .chain(held.filter(|it| *it != Session::of(it.role)))
        .collect();
    // Whether a role can be assumed is for its trust policy to say.
    let assumed = action
        .eq_ignore_ascii_case(chain::ASSUME)
        .then(|| access.roles.find(resource));
    let assumed = assumed.flatten().and_then(|id| access.roles.get(id));
    let assumed = assumed.filter(|it| !it.is_trust_unknown() && *it.arn == *resource);
    let granted = sessions.into_par_iter().filter_map(|session| {
        let caller = access.roles.caller(session)?;
        let keys = |key: &str| key_of_resource(resource, key);
        let grants = match assumed {
            Some(role) => assuming(caller, role),
            None => caller.policy().grants(&wanted, &caller.calling(&keys)),
        };
        (!grants.is_empty()).then_some((session, grants))
    });
    granted.collect()
}

fn assuming(caller: Caller, target: &role::Role) -> Vec<Grant> {
    let policy = caller.policy();
    let admissions = chain::admissions(caller, &policy, target, true, &|_| None);
    let grant = |admission: &chain::Admission| Grant {
        path: admission.grant.unwrap_or(admission.trust).path(),
        conditional: admission.truth != Truth::Yes,
        has_conditions: admission.trust.has_conditions(),
        example: Some(policy::Request {
            action: chain::ASSUME.into(),
            resource: target.arn.to_string(),
            ..policy::Request::default()
        }),
    };
    admissions.iter().map(grant).collect()
}

/// Those that may as they stand, and a sentence if their lists of workloads were cut short.
fn roles(
    access: &Access,
    namespace: Option<&str>,
    granted: &BTreeMap<Session, Vec<Grant>>,
    mut reached: Vec<RoleId>,
) -> (Vec<Role>, Option<String>) {
    let mut roles = BTreeMap::new();
    for (session, grants) in granted.iter().filter(|it| !it.0.is_changed()) {
        let Some(role) = access.roles.get(session.role) else {
            continue;
        };
        let statement = |grant: &Grant| Statement {
            path: grant.path.to_string(),
            conditional: grant.conditional || grant.has_conditions,
            example: grant.example.clone(),
        };
        roles.entry(session.role).or_insert_with(|| Role {
            name: role.name.clone(),
            arn: role.recorded_arn(),
            iamrole: role.iamrole.as_ref().map(ToString::to_string),
            caveat: (role.caveat.clone()).or(role.is_trust_unknown().then(|| UNKNOWN_TRUST.into())),
            statements: grants.iter().map(statement).collect(),
            workloads: Vec::new(),
        });
    }

    let most = MOST_HOLDERS_EACH.max(MOST_HOLDERS_IN_ALL / roles.len().max(1));
    let mut by_list = vec![Vec::new(); access.accounts.role_lists.len()];
    for holder in access.workloads_in(namespace) {
        let subject = &holder.workload.subject;
        for list in access.role_lists_of(holder) {
            by_list
                .get_mut(*list)
                .into_iter()
                .for_each(|it| it.push(subject));
        }
        if let Some(role) = holder.asked_role.and_then(|id| roles.get_mut(&id)) {
            role.workloads.push(subject.clone());
        }
    }
    for (ids, subjects) in access.accounts.role_lists.iter().zip(by_list) {
        for id in ids {
            if let Some(role) = roles.get_mut(id) {
                role.workloads
                    .extend(subjects.iter().take(most + 1).copied().cloned());
            }
        }
    }

    reached.sort_unstable();
    let mut is_cut_short = false;
    roles.retain(|id, role| {
        role.workloads.sort();
        role.workloads.dedup();
        is_cut_short |= role.workloads.len() > most;
        role.workloads.truncate(most);
        let iamrole = access.roles.get(*id).and_then(|it| it.iamrole.as_ref());
        namespace.is_none_or(|own| iamrole.is_some_and(|it| it.namespace == own))
            || !role.workloads.is_empty()
            || reached.binary_search(id).is_ok()
    });
    let mut roles: Vec<_> = roles.into_values().collect();
    roles.sort_by(|a, b| (&a.iamrole, &a.arn).cmp(&(&b.iamrole, &b.arn)));
    let sentence = format!("Each role names only {most} of the workloads that hold it.");
    (roles, is_cut_short.then_some(sentence))
}

fn hint<'a>(
    access: &'a Access<'a>,
    action: &str,
    resource: &str,
    found: &BTreeMap<Session, Vec<Grant>>,
) -> Option<String> {
    let (other, why) = hint::near_miss(action, resource)?;
    let sessions = granted(access, action, &other).into_keys();
    let mut more: Vec<_> = sessions
        .filter(|it| !found.contains_key(it))
        .map(|it| it.role)
        .collect();
    more.dedup();
    let roles = if more.len() == 1 { "role" } else { "roles" };
    (!more.is_empty()).then(|| {
        format!(
            "{why}. Ask about '{other}' to find {} more {roles}.",
            more.len()
        )
    })
}

/// What IAM would say of a statement that allowed this action on this resource.
pub fn problems(action: &str, resource: Option<&str>) -> Vec<Finding> {
    let statement =
        json!({"Effect": "Allow", "Action": action, "Resource": resource.unwrap_or("*")});
    let (document, at) = (json!({"Statement": statement}), FieldPath::default());
    match Policy::parse(&document, policy::Kind::Identity, &at) {
        Ok(policy) => policy::lint(&document, &policy, &at),
        Err(findings) => findings,
    }
}
