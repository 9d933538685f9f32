//! The few trust statements, bindings and grants whose removal cuts the most dangerous paths.
//!
//! A path here is a pair of a workload and something dangerous that it can reach. It is cut only
//! if no other way is left. Nothing is counted beyond an administrator, who can reach everything.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use serde::Serialize;

use super::{
    Access, Holder,
    graph::{Cause, Edge, Goal, Node},
    reach::Reach,
    risk::{ADMINISTRATOR, DANGEROUS},
};
use crate::model::Budget;

const MOST_FIXES: usize = 5;
/// How many of the causes on the most shortest paths are tried for each fix.
const TRIED: usize = 8;
/// The edges that counting all paths once may follow. The most dangerous targets go first.
const STEPS: usize = 3_000_000;

#[derive(Serialize)]
pub struct Fix {
    /// `trust`, `binding`, `association` or `grant`.
    pub kind: &'static str,
    /// A role's ARN, a binding's kind and name, or an association's ServiceAccount.
    pub object: String,
    /// Of the statement, in a trust or a grant.
    pub path: Option<String>,
    /// Such as "narrow the trust of role a (AssumeRolePolicyDocument.Statement[0])".
    pub advice: String,
    /// The paths that it cuts once the fixes before it are made.
    pub cuts: usize,
    /// What the worst of those paths lead to.
    pub reaching: String,
    /// One of them, in words.
    pub example: String,
}

pub struct Fixes {
    pub list: Vec<Fix>,
    pub paths: usize,
    pub unseen: Option<String>,
}

/// A dangerous role, or control of the cluster.
struct Target {
    points: u8,
    phrase: String,
    /// The nodes that have it, each with the grant that it rests on.
    ends: Vec<(Node, Option<Cause>)>,
}

/// Who reaches one target.
struct Count<'a> {
    workloads: usize,
    /// For each cause, the workloads whose shortest way rests on it.
    resting: HashMap<&'a Cause, usize>,
}

struct Search<'a> {
    access: &'a Access<'a>,
    is_workload: Vec<bool>,
    /// Administrators, and roles that can make themselves one.
    is_end: Vec<bool>,
    /// The number of the last search that reached each node.
    reached: Vec<usize>,
    searches: usize,
}

/// A node that a search reached, the cause of its edge, and the position of where that leads.
type Visit<'a> = (Node, Option<&'a Cause>, Option<usize>);

pub fn first<'a>(access: &'a Access<'a>, reach: &Reach, holders: &[&Holder]) -> Fixes {
    let targets = targets(access, reach);
    let (mut search, budget) = (Search::new(access, reach, holders), Budget::of(STEPS));
    let affordable = targets.iter().take_while(|_| !budget.is_spent());
    let mut counts: Vec<_> = affordable
        .map(|it| (it, search.count(it, &[], &budget)))
        .collect();
    let left_out = targets.len() - counts.len();
    let paths = counts.iter().map(|(_, count)| count.workloads).sum();

    let (mut removed, mut list) = (Vec::new(), Vec::new());
    while list.len() < MOST_FIXES {
        let tried = candidates(&counts).into_iter().map(|cause| {
            let without = [&removed[..], &[cause]].concat();
            let affected = counts.iter().enumerate();
            let affected = affected.filter(|(_, it)| it.1.resting.contains_key(cause));
            let recounted = affected.map(|(position, (target, before))| {
                let after = search.count(target, &without, &Budget::unlimited());
                (
                    position,
                    target.points,
                    before.workloads - after.workloads,
                    after,
                )
            });
            (cause, recounted.collect::<Vec<_>>())
        });
        let best = tried.max_by_key(|(cause, recounted)| {
            let cuts = recounted.iter().map(|it| it.2);
            let score: usize = recounted.iter().map(|it| usize::from(it.1) * it.2).sum();
            // Among equals: a binding is the likeliest to be forgotten, and a trust that admits
            // many is at fault. One that admits a single workload is meant, unlike its grant.
            let preference = match cause {
                Cause::Binding(..) => 3,
                Cause::Trust(..) if cuts.max() > Some(1) => 2,
                Cause::Grant(..) => 1,
                Cause::Trust(..) | Cause::Association(_) => 0,
            };
            (score, preference, Reverse(*cause))
        });
        let Some((cause, recounted)) = best else {
            break;
        };
        let worst = recounted.iter().find(|it| it.2 > 0);
        let Some((target, _)) = worst.and_then(|it| counts.get(it.0)) else {
            break;
        };
        let cuts = recounted.iter().map(|it| it.2).sum();
        let example = search.example(target, &removed, cause, holders);
        list.push(describe(access, cause, cuts, target, example));
        removed.push(cause);
        for (position, _, _, after) in recounted {
            if let Some((_, count)) = counts.get_mut(position) {
                *count = after;
            }
        }
    }
    let unseen = (left_out > 0).then(|| {
        format!(
            "Fix first leaves out the paths to the {left_out} least dangerous of {} roles.",
            targets.len()
        )
    });
    Fixes {
        list,
        paths,
        unseen,
    }
}

/// The most dangerous first.
fn targets(access: &Access, reach: &Reach) -> Vec<Target> {
    let mut by_role = BTreeMap::<_, Target>::new();
    for (node, worth) in reach
        .worth
        .iter()
        .filter(|it| it.1.factor.points >= DANGEROUS)
    {
        let (session, factor) = (worth.session, &worth.factor);
        let name = access
            .roles
            .get(session.role)
            .map_or("", |it| &it.short_name);
        let target = by_role.entry(session.role).or_insert_with(|| Target {
            points: 0,
            phrase: String::new(),
            ends: Vec::new(),
        });
        if factor.points > target.points {
            target.points = factor.points;
            target.phrase = format!(
                "role {name}, which can {}",
                factor.phrase.trim_start_matches("that can ")
            );
        }
        let found = worth.capabilities.found.iter();
        let dangerous = found.filter(|(capability, _)| capability.points() >= DANGEROUS);
        let statements: BTreeSet<_> = dangerous.flat_map(|(_, statements)| statements).collect();
        target.ends.extend(statements.into_iter().map(|statement| {
            let grant = Cause::Grant(session.role, statement.clone());
            (*node, (!session.is_widened).then_some(grant))
        }));
    }
    let cluster = Target {
        points: ADMINISTRATOR,
        phrase: "control of the cluster".into(),
        ends: vec![(access.cluster_admin, None)],
    };
    let mut targets: Vec<_> = [cluster].into_iter().chain(by_role.into_values()).collect();
    targets.sort_by_key(|target| Reverse(target.points));
    targets
}

/// The causes that the most dangerous shortest paths rest on. None can cut more than rests on it.
fn candidates<'a>(counts: &[(&Target, Count<'a>)]) -> Vec<&'a Cause> {
    let mut scores = HashMap::<_, usize>::new();
    for (target, count) in counts {
        for (cause, workloads) in &count.resting {
            *scores.entry(*cause).or_default() += usize::from(target.points) * workloads;
        }
    }
    let mut scores: Vec<_> = scores
        .into_iter()
        .map(|(it, score)| (Reverse(score), it))
        .collect();
    scores.sort_unstable();
    // Where there are two ways in, only the grant cuts anything, so some of those are always tried.
    let (grants, others): (Vec<_>, Vec<_>) =
        (scores.into_iter().map(|it| it.1)).partition(|it| matches!(it, Cause::Grant(..)));
    let best = |causes: Vec<_>| causes.into_iter().take(TRIED / 2);
    best(others).chain(best(grants)).collect()
}

impl<'a> Search<'a> {
    fn new(access: &'a Access<'a>, reach: &Reach, holders: &[&Holder]) -> Self {
        let graph = &access.graph;
        let flags = |nodes: HashSet<Node>| {
            (0..graph.node_count())
                .map(|it| nodes.contains(&Node(it)))
                .collect()
        };
        let mut ends = HashSet::from([access.cluster_admin]);
        for (node, worth) in reach
            .worth
            .iter()
            .filter(|it| it.1.factor.points == ADMINISTRATOR)
        {
            let is_same_role = |from: &Node| {
                (reach.worth.get(from)).is_some_and(|it| it.session.role == worth.session.role)
            };
            let sources = graph.edges_to(*node).iter().filter(|it| !it.conditional);
            ends.extend(sources.map(|edge| edge.from).filter(is_same_role));
            ends.extend((!worth.capabilities.is_worst_conditional).then_some(*node));
        }
        Self {
            access,
            is_workload: flags(holders.iter().map(|holder| holder.node).collect()),
            is_end: flags(ends),
            reached: vec![0; graph.node_count()],
            searches: 0,
        }
    }

    fn count(&mut self, target: &'a Target, removed: &[&Cause], budget: &Budget) -> Count<'a> {
        let visits = self.visit(target, removed, budget);
        let is_workload = |visit: &Visit| usize::from(is_set(&self.is_workload, visit.0));
        let mut behind: Vec<_> = visits.iter().map(is_workload).collect();
        let mut count = Count {
            workloads: behind.iter().sum(),
            resting: HashMap::new(),
        };
        for (position, (_, cause, next)) in visits.iter().enumerate().rev() {
            let workloads = behind.get(position).copied().unwrap_or_default();
            if let Some(cause) = cause.filter(|_| workloads > 0) {
                *count.resting.entry(cause).or_default() += workloads;
            }
            if let Some(total) = next.and_then(|next| behind.get_mut(next)) {
                *total += workloads;
            }
        }
        count
    }

    /// Every node that reaches the target, the nearest first.
    fn visit(&mut self, target: &'a Target, removed: &[&Cause], budget: &Budget) -> Vec<Visit<'a>> {
        self.searches += 1;
        let is_left = |cause: Option<&Cause>| cause.is_none_or(|it| !removed.contains(&it));
        let mut is_new = |node: Node| {
            let reached = self.reached.get_mut(node.0);
            reached.is_some_and(|it| std::mem::replace(it, self.searches) != self.searches)
        };
        let ends = target
            .ends
            .iter()
            .map(|(node, cause)| (*node, cause.as_ref(), None));
        let mut visits: Vec<Visit> = ends.filter(|it| is_left(it.1) && is_new(it.0)).collect();
        let mut position = 0;
        while let Some(&(node, ..)) = visits.get(position) {
            let edges = self.access.graph.edges_to(node);
            budget.spend(1 + edges.len());
            for edge in edges {
                if is_open(edge, target, &self.is_end)
                    && is_left(edge.cause.as_deref())
                    && is_new(edge.from)
                {
                    visits.push((edge.from, edge.cause.as_deref(), Some(position)));
                }
            }
            position += 1;
        }
        visits
    }

    /// The path of a workload that reaches the target until the cause is removed.
    fn example(
        &mut self,
        target: &'a Target,
        removed: &[&Cause],
        cause: &Cause,
        holders: &[&Holder],
    ) -> String {
        let budget = Budget::unlimited();
        let mut nodes = |removed: &[&Cause]| -> HashSet<_> {
            self.visit(target, removed, &budget)
                .iter()
                .map(|it| it.0)
                .collect()
        };
        let (before, after) = (nodes(removed), nodes(&[removed, &[cause]].concat()));
        let ends = target.ends.iter().map(|(node, _)| Goal {
            node: *node,
            conditional: false,
        });
        let is_left = |edge: &Edge| {
            is_open(edge, target, &self.is_end)
                && edge
                    .cause
                    .as_deref()
                    .is_none_or(|it| !removed.contains(&it))
        };
        let paths = self
            .access
            .graph
            .paths_by(&ends.collect::<Vec<_>>(), &is_left);
        let cut = holders
            .iter()
            .filter(|it| before.contains(&it.node) && !after.contains(&it.node));
        // The longest is the one that its reader is least likely to know of.
        let found = cut.filter_map(|holder| Some((holder.subject(), paths.from(holder.node)?)));
        let longest = found.min_by_key(|(_, found)| Reverse(found.step_count()));
        longest.map_or_else(String::new, |(subject, found)| {
            format!(
                "{}/{}{}",
                subject.namespace,
                subject.name,
                self.access.path(&found)
            )
        })
    }
}

/// No path goes on from an administrator, but for that role's own.
fn is_open(edge: &Edge, target: &Target, is_end: &[bool]) -> bool {
    !is_set(is_end, edge.from) || target.ends.iter().any(|(node, _)| *node == edge.from)
}

fn is_set(flags: &[bool], node: Node) -> bool {
    flags.get(node.0) == Some(&true)
}

fn describe(access: &Access, cause: &Cause, cuts: usize, target: &Target, example: String) -> Fix {
    let (kind, object, path, advice) = match cause {
        Cause::Trust(id, path) | Cause::Grant(id, path) => {
            let role = access.roles.get(*id);
            let (object, name) = role
                .map(|it| (it.reference(), &*it.short_name))
                .unwrap_or_default();
            let (kind, what) = match cause {
                Cause::Trust(..) => ("trust", format!("whom role {name} trusts")),
                _ => ("grant", format!("what role {name} allows")),
            };
            (
                kind,
                object.to_string(),
                Some(path.to_string()),
                format!("Narrow {what}, in {path}"),
            )
        }
        Cause::Binding(kind, key) => (
            "binding",
            format!("{kind} {key}"),
            None,
            format!("Remove or narrow {kind} {key}"),
        ),
        Cause::Association(index) => {
            let association = access.roles.associations.get(*index);
            let key = association
                .map(|it| it.service_account())
                .unwrap_or_default();
            (
                "association",
                key.to_string(),
                None,
                format!("Remove the Pod Identity association of {key}"),
            )
        }
    };
    Fix {
        kind,
        object,
        path,
        advice,
        cuts,
        reaching: target.phrase.clone(),
        example,
    }
}
