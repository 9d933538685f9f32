//! Counts who reaches each target, with and without a cause.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::target::{Target, ends, flags};
use crate::{
    access::{
        Access, Holder,
        graph::{Cause, Edge, Goal, Node},
        reach::Reach,
    },
    model::Budget,
};

/// How many causes are tried that could only equal the best.
const MOST_TIES: usize = 32;

/// The edges that counting all paths once may follow. The most dangerous targets go first.
const STEPS: usize = 3_000_000;

/// Who reaches one target.
pub struct Count<'a> {
    pub workloads: usize,
    /// For each cause, the workloads whose shortest way rests on it.
    pub resting: HashMap<&'a Cause, usize>,
}

/// What removing one cause would leave of the paths to one target.
pub struct Recount<'a> {
    /// Of the target.
    pub position: usize,
    pub cuts: usize,
    pub left: Count<'a>,
}

/// What removing one cause would do.
pub struct Trial<'a> {
    pub cause: &'a Cause,
    /// The paths cut, each weighed by its target's points.
    pub score: usize,
    pub recounts: Vec<Recount<'a>>,
}

pub type Counts<'a> = Vec<(&'a Target, Count<'a>)>;

pub struct Search<'a> {
    access: &'a Access<'a>,
    is_workload: Vec<bool>,
    /// Administrators, and roles that can make themselves one.
    pub is_end: Vec<bool>,
    /// The number of the last search that reached each node.
    reached: Vec<usize>,
    searches: usize,
}

/// A node that a search reached, the cause of its edge, and the position of where that leads.
type Visit<'a> = (Node, Option<&'a Cause>, Option<usize>);

impl<'a> Search<'a> {
    pub fn new(access: &'a Access<'a>, reach: &Reach, holders: &[&Holder]) -> Self {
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
    pub fn count_all(&mut self, targets: &'a [Target], removed: &[&Cause]) -> Counts<'a> {
        let budget = Budget::of(STEPS);
        let affordable = targets.iter().take_while(|_| !budget.is_spent());
        affordable
            .map(|it| (it, self.count(it, removed, &budget)))
            .collect()
    }

    /// Tries causes until none that is left could do better, or the budget is spent.
    pub fn best_trial(&mut self, counts: &Counts<'a>, removed: &[&Cause]) -> Option<Trial<'a>> {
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
    pub fn example(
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

/// No path goes on from an administrator, but for that role's own.
fn is_open(edge: &Edge, target: &Target, is_end: &[bool]) -> bool {
    !is_set(is_end, edge.from) || target.ends.iter().any(|(node, _)| *node == edge.from)
}

fn is_set(flags: &[bool], node: Node) -> bool {
    flags.get(node.0) == Some(&true)
}
