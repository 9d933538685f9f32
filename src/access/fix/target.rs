//! What is dangerous to reach, and where paths end.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use crate::{
    access::{
        Access,
        capability::Capability,
        graph::{Cause, Node},
        reach::Reach,
        risk::{ADMINISTRATOR, DANGEROUS},
    },
    model::FieldPath,
};

/// A dangerous role, or control of the cluster.
pub struct Target {
    pub points: u8,
    pub phrase: String,
    /// The nodes that have it, each with the grant that it rests on.
    pub ends: Vec<(Node, Option<Cause>)>,
}

/// The most dangerous first.
pub fn targets(access: &Access, reach: &Reach) -> Vec<Target> {
    let dangerous = reach
        .worth
        .iter()
        .filter(|it| it.1.factor.points >= DANGEROUS);
    let (changed, unchanged): (Vec<_>, Vec<_>) =
        dangerous.partition(|it| it.1.session.is_changed());
    // A role that others can widen is two targets, and one that can widen itself is one.
    let sources = changed.iter().flat_map(|it| {
        access
            .graph
            .edges_to(*it.0)
            .iter()
            .map(|edge| (edge.from, it.1.session.role))
    });
    let widening: HashSet<_> = sources.collect();
    let mut by_role = BTreeMap::<_, Target>::new();
    for (node, worth) in unchanged.into_iter().chain(changed) {
        let (session, factor) = (worth.session, &worth.factor);
        let name = access
            .roles
            .get(session.role)
            .map_or("", |it| &it.short_name);
        let is_widened = session.is_changed() || widening.contains(&(*node, session.role));
        let target = by_role
            .entry((session.role, is_widened))
            .or_insert_with(|| Target {
                points: 0,
                phrase: String::new(),
                ends: Vec::new(),
            });
        if factor.points > target.points {
            target.points = factor.points;
            let ability = factor.phrase.trim_start_matches("that can ");
            let can = if session.is_changed() {
                "can be changed to"
            } else {
                "can"
            };
            target.phrase = format!("role {name}, which {can} {ability}");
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

/// The administrators, and the roles that can make themselves one, once some causes are removed.
pub fn ends(access: &Access, reach: &Reach, removed: &[&Cause]) -> Vec<bool> {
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

pub fn flags(access: &Access, nodes: impl IntoIterator<Item = Node>) -> Vec<bool> {
    let mut flags = vec![false; access.graph.node_count()];
    for node in nodes {
        flags.get_mut(node.0).into_iter().for_each(|it| *it = true);
    }
    flags
}
