//! What the page searches: the most that each session may do, and the edges that lead to it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use rayon::prelude::*;
use serde::Serialize;

use super::table::Table;
use crate::{
    access::{
        Access, chain,
        graph::{How, Node},
        path,
        session::Session,
    },
    policy::{Form, KeyValue, Pattern, Permission, Truth},
};

/// Many roles may share one long managed policy, so only so many copies of it exist at a time.
const SESSIONS_AT_A_TIME: usize = 128;

#[derive(Default, Serialize)]
pub struct Search {
    /// Lists of patterns.
    patterns: Table<Vec<String>>,
    sessions: Vec<Holding>,
    steps: Table<Step>,
    /// For each node, the edges that end at it: where each starts, its step, and whether it is
    /// conditional.
    edges: Vec<Vec<(usize, Option<usize>, u8)>>,
}

#[derive(Serialize)]
struct Holding {
    node: usize,
    /// The actions, those excepted, the resources and those excepted, as positions in `patterns`,
    /// and whether the permission is conditional.
    permissions: Vec<([usize; 4], u8)>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Step {
    words: String,
    /// Of what it reaches.
    name: Arc<str>,
    /// It gives a workload a role of its own.
    own: bool,
}

impl Search {
    pub fn new<'a>(access: &'a Access<'a>) -> Self {
        let (mut search, graph) = (Self::default(), &access.graph);
        for sessions in graph.sessions.chunks(SESSIONS_AT_A_TIME) {
            let found = sessions.par_iter();
            let found = found.filter_map(|(it, node)| Some((node.0, permissions(access, *it)?)));
            for (node, permissions) in found.collect::<Vec<_>>() {
                let permissions = permissions.into_iter().map(|(it, conditional)| {
                    let lists = [
                        it.actions,
                        it.except_actions,
                        it.resources,
                        it.except_resources,
                    ];
                    (lists.map(|it| search.patterns.add(it)), conditional.into())
                });
                let permissions = permissions.collect();
                search.sessions.push(Holding { node, permissions });
            }
        }
        for (node, arns) in assumable(access) {
            let lists = [vec![chain::ASSUME.into()], Vec::new(), arns, Vec::new()];
            let permissions = vec![(lists.map(|it| search.patterns.add(it)), 0)];
            search.sessions.push(Holding { node, permissions });
        }
        for node in (0..graph.node_count()).map(Node) {
            let edges = graph.edges_to(node).iter().map(|edge| {
                let step = edge.how.map(|how| search.step(&access.step(how, node)));
                (edge.from.0, step, edge.conditional.into())
            });
            let edges = edges.collect();
            search.edges.push(edges);
        }
        search
    }

    /// Its position among the steps.
    pub fn step(&mut self, step: &path::Step) -> usize {
        self.steps.add(Step {
            words: step.to_string(),
            name: step.name.clone(),
            own: step.is_own(),
        })
    }
}

/// A trust policy can allow `sts:AssumeRole` by itself. These are the nodes that such steps start
/// at, each with the roles that they end at.
fn assumable(access: &Access) -> BTreeMap<usize, Vec<String>> {
    let mut arns = BTreeMap::<_, Vec<_>>::new();
    for (session, node) in &access.graph.sessions {
        let edges = access.graph.edges_to(*node).iter();
        for edge in edges.filter(|it| it.how == Some(How::AssumeRole)) {
            let arn = access.roles.get(session.role).map(|it| it.arn.to_string());
            arns.entry(edge.from.0).or_default().extend(arn);
        }
    }
    arns
}

/// At least all that `who-can` finds for the session, each with whether it is conditional.
fn permissions<'a>(access: &'a Access<'a>, session: Session) -> Option<Vec<(Permission, bool)>> {
    let caller = access.roles.caller(session)?;
    // `who-can` takes the region from the resource that is asked about, which here may be any.
    let keys = |key: &str| (key == "aws:requestedregion").then_some(KeyValue::Unknown);
    let (policy, context) = (caller.policy(), caller.calling(&keys));
    let anything = Pattern::plain("*", Form::Action);
    if !policy.has_conditions() {
        let certain = policy.permissions(&anything).into_iter();
        return Some(certain.map(|it| (it, false)).collect());
    }
    let reading = |least| policy.resolved(&context, least).permissions(&anything);
    let (certain, mut possible) = (reading(Truth::Yes), reading(Truth::Maybe));
    let known: HashSet<_> = certain.iter().collect();
    possible.retain(|it| !known.contains(it));
    let certain = certain.into_iter().map(|it| (it, false));
    let possible = possible.into_iter().map(|it| (it, true));
    Some(certain.chain(possible).collect())
}
