//! Each workload with all that it holds, the worst first.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    Access, Holder, Path, Subject, capability::Capability, findings, fix, graph::Node,
    host::HostAccess, reach::Reach, risk, role::RoleId, session::Session,
};
pub use super::{findings::AuditFinding, fix::Fix};
use crate::{audit, exceptions, model::Severity};

/// Roles or exceptions that each reach every workload would make the answer grow as their product.
/// Each workload gets its share of the first number, and no less than the second.
const MOST_IN_ALL: usize = 500_000;
const MOST_EACH: usize = 50;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub fix_first: Vec<Fix>,
    /// The pairs of a workload and something dangerous that it can reach.
    pub dangerous_paths: usize,
    /// The worst first.
    pub workloads: Vec<Workload>,
    pub unseen: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    #[serde(flatten)]
    pub subject: Arc<Subject>,
    pub risk: Severity,
    pub reason: String,
    /// To the worst that it can reach.
    pub path: Path,
    pub conditional: bool,
    pub host_access: Vec<HostAccess>,
    /// Those that it gets in one step.
    pub roles: Vec<Arc<Role>>,
    /// Sentences on credentials that it has or asks for, and that no path shows.
    pub notes: Vec<String>,
    pub exceptions: Vec<Arc<exceptions::MatchingException>>,
    /// The worst first, and accepted ones last.
    pub findings: Vec<AuditFinding>,
    #[serde(skip)]
    points: u8,
    #[serde(skip)]
    pub(super) node: Node,
    /// Of the role at the end of its path, such as "that can read every secret".
    #[serde(skip)]
    pub(super) ability: String,
}

#[derive(Serialize)]
pub struct Role {
    /// In IAM, or the Iamrole's own where that is not known.
    pub name: String,
    pub arn: Option<String>,
    /// `NAMESPACE/NAME`.
    pub iamrole: Option<String>,
    /// Why AWS may hold something other than what is shown.
    pub caveat: Option<String>,
    pub services: Vec<String>,
    /// The worst first.
    #[serde(rename = "powers")]
    pub capabilities: Vec<Capability>,
    #[serde(skip)]
    points: u8,
    #[serde(skip)]
    pub(super) id: RoleId,
}

/// Explains the workloads of one namespace, or of all, and calls `done` once for each.
pub fn explain<'a>(
    access: &'a Access<'a>,
    namespace: Option<&str>,
    done: impl Fn() + Sync,
) -> Explanation {
    let exceptions = exceptions::InventoryJudge::new(access.inventory, Timestamp::now());
    let audit = audit::InventoryJudge::new(access.inventory);
    let (holders, reach) = (access.workloads_in(namespace), Reach::new(access));
    let most = MOST_EACH.max(MOST_IN_ALL / holders.len().max(1));
    let held = HeldRoles::new(access, &reach);
    let judged = findings::of_each(&holders, &exceptions.matchers(), &audit, most, done);
    let cut_short = judged.iter().filter(|it| it.0.more).count();

    let is_aws_read = !access.roles.aws.accounts.is_empty();
    let workloads = holders.par_iter().zip(judged).map(|(holder, judged)| {
        let (matching, findings) = judged;
        let reached = reach.from(holder.node);
        let credentials = access.unseen_credentials(holder);
        let mut workload = Workload {
            subject: holder.workload.subject.clone(),
            risk: Severity::Low,
            reason: String::new(),
            path: reached
                .as_ref()
                .map(|it| it.path.clone())
                .unwrap_or_default(),
            conditional: reached.as_ref().is_some_and(|it| it.conditional),
            host_access: holder.workload.privileges.host_access.clone(),
            roles: held.by(holder, most + 1),
            notes: credentials.iter().map(|it| format!("has {it}")).collect(),
            exceptions: matching.exceptions,
            findings,
            points: 0,
            node: holder.node,
            ability: (reached.as_ref().and_then(|it| reach.worth.get(&it.goal)))
                .map_or_else(String::new, |it| it.factor.phrase.clone()),
        };
        workload.notes.extend(access.unheeded_annotation(holder));
        let factors = credentials.into_iter().map(risk::of_unseen_credentials);
        let worst = factors.chain(reached.map(|it| it.factor));
        let worst = worst.max_by_key(|factor| factor.points);
        (workload.points, workload.reason) = risk::assess(&workload, worst, is_aws_read);
        workload.risk = risk::level(workload.points);
        workload
    });
    let mut workloads: Vec<_> = workloads.collect();
    // They are in the order of their names, and the sort keeps it among equals.
    workloads.sort_by_cached_key(|workload| {
        let counted = workload.findings.iter().filter(|it| it.accepted.is_none());
        let severities: Vec<_> = counted.map(|finding| finding.severity).collect();
        Reverse((workload.points, !workload.conditional, severities))
    });

    let mut more = Vec::new();
    let many_roles = workloads.iter().filter(|it| it.roles.len() > most).count();
    for (count, what, which) in [
        (cut_short, "exceptions may apply to", "that last longest"),
        (many_roles, "roles trust", "worst"),
    ] {
        more.extend((count > 0).then(|| {
            format!(
                "More than {most} {what} {count} of the workloads. Each of those shows the {most} \
                 {which}; explain one namespace to see more."
            )
        }));
    }
    workloads.iter_mut().for_each(|it| it.roles.truncate(most));
    let fixes = fix::first(access, &reach, &holders);
    more.extend(fixes.unseen);
    Explanation {
        fix_first: fixes.list,
        dangerous_paths: fixes.paths,
        workloads,
        unseen: access.unseen(&holders, more),
    }
}

/// The roles that workloads get in one step, each described once.
struct HeldRoles<'a> {
    access: &'a Access<'a>,
    described: HashMap<RoleId, Arc<Role>>,
    /// As `Accounts::role_lists`, with the worst first in each.
    lists: Vec<Vec<Arc<Role>>>,
}

impl<'a> HeldRoles<'a> {
    fn new(access: &'a Access<'a>, reach: &Reach) -> Self {
        // A role is described by its worst session as it stands.
        let mut described = HashMap::<_, Arc<Role>>::new();
        for worth in reach.worth.values().filter(|it| !it.session.is_changed()) {
            let (Session { role: id, .. }, points) = (worth.session, worth.factor.points);
            let is_worse = described.get(&id).is_none_or(|it| it.points < points);
            let Some(role) = access.roles.get(id).filter(|_| is_worse) else {
                continue;
            };
            let unseen = role
                .is_partly_unseen()
                .then(|| "policy not seen".to_owned());
            let role = Role {
                name: role.name.clone(),
                arn: role.recorded_arn(),
                iamrole: role.iamrole.as_ref().map(ToString::to_string),
                caveat: role.caveat.clone().or(unseen),
                services: worth.services.clone(),
                capabilities: worth.capabilities.found.keys().cloned().collect(),
                points,
                id,
            };
            described.insert(id, role.into());
        }
        let lists = access.accounts.role_lists.iter().map(|ids| {
            worst_first(
                ids.iter()
                    .filter_map(|id| described.get(id))
                    .cloned()
                    .collect(),
            )
        });
        Self {
            access,
            lists: lists.collect(),
            described,
        }
    }

    fn by(&self, holder: &Holder, most: usize) -> Vec<Arc<Role>> {
        let lists = self.access.role_lists_of(holder).iter();
        let listed = lists.flat_map(|it| self.lists.get(*it).into_iter().flatten().take(most));
        let asked = holder.asked_role.and_then(|id| self.described.get(&id));
        let mut roles = worst_first(listed.chain(asked).cloned().collect());
        roles.truncate(most);
        roles
    }
}

fn worst_first(mut roles: Vec<Arc<Role>>) -> Vec<Arc<Role>> {
    roles.sort_by_key(|role| (Reverse(role.points), role.id));
    roles.dedup_by_key(|role| role.id);
    roles
}
