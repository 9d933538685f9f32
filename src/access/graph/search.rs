//! The shortest path from every node to the nearest of some goals.

use std::{collections::VecDeque, sync::Arc};

use super::{Edge, Graph, How, Node};

#[derive(Clone, Copy)]
pub struct Goal {
    pub node: Node,
    pub conditional: bool,
}

/// A path that is certain goes before a shorter one that is not.
pub struct Paths {
    certain: Tree,
    possible: Tree,
}

/// A path, without the edges that are no steps.
pub struct Found<'a> {
    tree: &'a Tree,
    first: Next,
    pub conditional: bool,
}

/// For each node, how its path goes on. Most nodes share that with many others.
struct Tree(Vec<Option<Arc<Next>>>);

#[derive(Clone, Copy)]
struct Next {
    steps: usize,
    /// The first step that is left, and where it ends.
    step: Option<(How, Node)>,
    /// The step that ends at the goal, or nearest to it.
    last_step: Option<(How, Node)>,
    goal: Node,
}

impl Graph {
    pub fn paths_to(&self, goals: &[Goal]) -> Paths {
        self.paths_by(goals, &|_| true)
    }

    /// Along only some of the edges.
    pub fn paths_by(&self, goals: &[Goal], is_open: &dyn Fn(&Edge) -> bool) -> Paths {
        Paths {
            certain: self.tree(goals, false, is_open),
            possible: self.tree(goals, true, is_open),
        }
    }

    /// A search backwards, breadth first, in which only steps count.
    fn tree(
        &self,
        goals: &[Goal],
        with_conditional: bool,
        is_open: &dyn Fn(&Edge) -> bool,
    ) -> Tree {
        let mut tree = vec![None; self.node_count()];
        let goals = goals
            .iter()
            .filter(|it| with_conditional || !it.conditional);
        let start = |goal: &Goal| Next {
            steps: 0,
            step: None,
            last_step: None,
            goal: goal.node,
        };
        let mut queue: VecDeque<_> = goals
            .map(|goal| (goal.node, Arc::new(start(goal))))
            .collect();
        while let Some((node, next)) = queue.pop_front() {
            let Some(slot @ None) = tree.get_mut(node.0) else {
                continue;
            };
            *slot = Some(next.clone());
            for edge in self.edges_to(node) {
                let is_done = tree.get(edge.from.0).is_none_or(Option::is_some);
                if is_done || (edge.conditional && !with_conditional) || !is_open(edge) {
                    continue;
                }
                let Some(how) = edge.how else {
                    queue.push_front((edge.from, next.clone()));
                    continue;
                };
                let longer = Next {
                    steps: next.steps + 1,
                    step: Some((how, node)),
                    last_step: next.last_step.or(Some((how, node))),
                    goal: next.goal,
                };
                queue.push_back((edge.from, longer.into()));
            }
        }
        Tree(tree)
    }
}

impl Paths {
    pub fn from(&self, node: Node) -> Option<Found<'_>> {
        let trees = [(&self.certain, false), (&self.possible, true)];
        trees.into_iter().find_map(|(tree, conditional)| {
            Some(Found {
                tree,
                first: tree.at(node)?,
                conditional,
            })
        })
    }
}

impl Tree {
    fn at(&self, node: Node) -> Option<Next> {
        self.0.get(node.0)?.as_deref().copied()
    }
}

impl Found<'_> {
    pub fn goal(&self) -> Node {
        self.first.goal
    }

    pub fn step_count(&self) -> usize {
        self.first.steps
    }

    pub fn steps(&self) -> impl Iterator<Item = (How, Node)> {
        std::iter::successors(self.first.step, |(_, node)| self.tree.at(*node)?.step)
    }

    pub fn last_step(&self) -> Option<(How, Node)> {
        self.first.last_step
    }
}
