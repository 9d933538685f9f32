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
    capability::Capability,
    graph::{Cause, Edge, Goal, Node},
    reach::Reach,
    risk::{ADMINISTRATOR, DANGEROUS},
};
use crate::{
    model::{Budget, FieldPath},
    role::aws::aws_policy_name,
};

const MOST_FIXES: usize = 5;
/// How many causes are tried that could only equal the best.
const MOST_TIES: usize = 32;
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

/// What removing one cause would leave of the paths to one target.
struct Recount<'a> {
    /// Of the target.
    position: usize,
    cuts: usize,
    left: Count<'a>,
}

/// What removing one cause would do.
struct Trial<'a> {
    cause: &'a Cause,
    /// The paths cut, each weighed by its target's points.
    score: usize,
    recounts: Vec<Recount<'a>>,
}

type Counts<'a> = Vec<(&'a Target, Count<'a>)>;

pub fn first<'a>(access: &'a Access<'a>, reach: &Reach, holders: &[&Holder]) -> Fixes {
    let targets = targets(access, reach);
    let mut search = Search::new(access, reach, holders);
    let (mut removed, mut list) = (Vec::new(), Vec::new());
    let mut counts = search.count_all(&targets, &removed);
    let total = |counts: &Counts| counts.iter().map(|it| it.1.workloads).sum::<usize>();
    let (mut left_out, mut all_cuts) = (targets.len() - counts.len(), 0);
    while list.len() < MOST_FIXES
        && let Some(best) = search.best_trial(&counts, &removed)
        && let Some(worst) = best.recounts.iter().find(|it| it.cuts > 0)
        && let Some(&(target, _)) = counts.get(worst.position)
    {
        let cuts = best.recounts.iter().map(|it| it.cuts).sum();
        let example = search.example(target, &removed, best.cause, holders);
        list.push(describe(access, best.cause, cuts, target, example));
        all_cuts += cuts;
        removed.push(best.cause);
        for recount in best.recounts {
            if let Some((_, count)) = counts.get_mut(recount.position) {
                *count = recount.left;
            }
        }
        // What a former administrator still reaches counts from here on.
        let is_end = ends(access, reach, &removed);
        if is_end != search.is_end {
            search.is_end = is_end;
            counts = search.count_all(&targets, &removed);
            left_out = left_out.max(targets.len() - counts.len());
        }
    }
    let paths = all_cuts + total(&counts);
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
fn candidates<'a>(counts: &Counts<'a>) -> Vec<(usize, &'a Cause)> {
    let mut scores = HashMap::<_, usize>::new();
    for (target, count) in counts {
        for (cause, workloads) in &count.resting {
            *scores.entry(*cause).or_default() += usize::from(target.points) * workloads;
        }
    }
    let mut scores: Vec<_> = scores.into_iter().map(|(it, score)| (score, it)).collect();
    scores.sort_unstable_by_key(|(score, cause)| (Reverse(*score), *cause));
    scores
}

fn flags(access: &Access, nodes: impl IntoIterator<Item = Node>) -> Vec<bool> {
    let mut flags = vec![false; access.graph.node_count()];
    for node in nodes {
        flags.get_mut(node.0).into_iter().for_each(|it| *it = true);
    }
    flags
}

/// The administrators, and the roles that can make themselves one, once some causes are removed.
fn ends(access: &Access, reach: &Reach, removed: &[&Cause]) -> Vec<bool> {
    let mut ends = vec![access.cluster_admin];
    for (node, worth) in &reach.worth {
        let Some(statements) = worth.capabilities.found.get(&Capability::Administrator) else {
            continue;
        };
        let role = worth.session.role;
        let is_left = |path: &FieldPath| !removed.contains(&&Cause::Grant(role, path.clone()));
        if worth.capabilities.is_worst_conditional || !statements.iter().any(is_left) {
            continue;
        }
        let widening = access.graph.edges_to(*node).iter().filter(|edge| {
            !edge.conditional
                && reach
                    .worth
                    .get(&edge.from)
                    .is_some_and(|it| it.session.role == role)
                && edge
                    .cause
                    .as_deref()
                    .is_none_or(|it| !removed.contains(&it))
        });
        ends.extend(widening.map(|edge| edge.from).chain([*node]));
    }
    flags(access, ends)
}

impl Trial<'_> {
    /// Among equals: a binding is the likeliest to be forgotten, and a trust that admits many is
    /// at fault. One that admits a single workload is meant, unlike its grant.
    fn rank(&self) -> (usize, u8) {
        let preference = match self.cause {
            Cause::Binding(..) => 3,
            Cause::Trust(..) if self.recounts.iter().any(|it| it.cuts > 1) => 2,
            Cause::Grant(..) => 1,
            Cause::Trust(..) | Cause::Association(_) => 0,
        };
        (self.score, preference)
    }
}

impl<'a> Search<'a> {
    fn new(access: &'a Access<'a>, reach: &Reach, holders: &[&Holder]) -> Self {
        let graph = &access.graph;
        Self {
            access,
            is_workload: flags(access, holders.iter().map(|holder| holder.node)),
            is_end: ends(access, reach, &[]),
            reached: vec![0; graph.node_count()],
            searches: 0,
        }
    }

    /// For as many targets as the budget allows.
    fn count_all(&mut self, targets: &'a [Target], removed: &[&Cause]) -> Counts<'a> {
        let budget = Budget::of(STEPS);
        let affordable = targets.iter().take_while(|_| !budget.is_spent());
        affordable
            .map(|it| (it, self.count(it, removed, &budget)))
            .collect()
    }

    /// Tries causes until none that is left could do better, or the budget is spent.
    fn best_trial(&mut self, counts: &Counts<'a>, removed: &[&Cause]) -> Option<Trial<'a>> {
        let (mut best, budget) = (None::<Trial>, Budget::of(2 * STEPS));
        let mut ties = 0;
        for (at_most, cause) in candidates(counts) {
            let score = best.as_ref().map_or(0, |it| it.score);
            ties += usize::from(at_most == score);
            if at_most < score || ties > MOST_TIES || !budget.spend(counts.len()) {
                break;
            }
            let trial = self.try_without(cause, counts, removed, &budget);
            if trial.score > 0 && best.as_ref().is_none_or(|it| trial.rank() > it.rank()) {
                best = Some(trial);
            }
        }
        best
    }

    fn try_without(
        &mut self,
        cause: &'a Cause,
        counts: &Counts<'a>,
        removed: &[&Cause],
        budget: &Budget,
    ) -> Trial<'a> {
        let without = [removed, &[cause]].concat();
        let mut trial = Trial {
            cause,
            score: 0,
            recounts: Vec::new(),
        };
        for (position, (target, before)) in counts.iter().enumerate() {
            if before.resting.contains_key(cause) {
                let left = self.count(target, &without, budget);
                let cuts = before.workloads.saturating_sub(left.workloads);
                trial.score += usize::from(target.points) * cuts;
                trial.recounts.push(Recount {
                    position,
                    cuts,
                    left,
                });
            }
        }
        trial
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
            let (kind, advice) = match (cause, aws_policy_name(path)) {
                (Cause::Trust(..), _) => (
                    "trust",
                    format!("Narrow whom role {name} trusts, in {path}"),
                ),
                (_, Some(policy)) => (
                    "grant",
                    format!("Replace {policy} on role {name} with a narrower policy"),
                ),
                (_, None) => (
                    "grant",
                    format!("Narrow what role {name} allows, in {path}"),
                ),
            };
            (kind, object.to_string(), Some(path.to_string()), advice)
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
