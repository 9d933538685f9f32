//! What each session is worth, and the worst that each workload can reach.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::{
    Access, Path,
    capability::{self, Capabilities},
    graph::{Goal, Node, Paths},
    risk::{self, ADMINISTRATOR, RiskFactor},
    session::{Caller, Session},
};

pub struct Worth {
    pub session: Session,
    pub capabilities: Capabilities,
    /// Those in which its role's policies allow anything.
    pub services: Vec<String>,
    pub factor: RiskFactor,
}

pub struct Reach<'a> {
    access: &'a Access<'a>,
    /// By the session's node.
    pub worth: BTreeMap<Node, Worth>,
    /// The paths to all that has the same points, with the most points first.
    levels: Vec<Paths>,
}

/// The worst that can be reached from one node.
pub struct Reached {
    pub goal: Node,
    pub factor: RiskFactor,
    pub path: Path,
    pub conditional: bool,
}

impl Access<'_> {
    fn capabilities(&self, caller: Caller) -> Capabilities {
        capability::find(caller, &self.roles)
    }

    /// For every session, by its node.
    fn worths(&self) -> BTreeMap<Node, Worth> {
        let sessions = self.graph.sessions.iter();
        let callers = sessions.filter_map(|(it, node)| Some((self.roles.caller(*it)?, *node)));
        let callers: Vec<_> = callers.map(|(it, node)| (it, it.widened(), node)).collect();
        let widened = callers
            .iter()
            .filter_map(|(it, key, _)| Some((key.as_ref()?, *it)));
        let shared = HashMap::<_, _>::from_iter(widened).into_par_iter();
        let shared: HashMap<_, _> = shared
            .map(|(key, it)| (key, self.capabilities(it)))
            .collect();
        let worths = callers.par_iter().map(|(caller, key, node)| {
            let shared = key.as_ref().and_then(|key| shared.get(key)).cloned();
            let capabilities = shared.unwrap_or_else(|| self.capabilities(*caller));
            (*node, Worth::new(*caller, capabilities))
        });
        worths.collect()
    }
}

impl Worth {
    fn new(caller: Caller, capabilities: Capabilities) -> Self {
        let services = caller.policy().own_statements().service_names();
        let services = Vec::from_iter(services);
        Self {
            session: caller.session,
            factor: risk::of_session(caller.role, &capabilities, &services),
            capabilities,
            services,
        }
    }
}

impl<'a> Reach<'a> {
    pub fn new(access: &'a Access<'a>) -> Self {
        let worth = access.worths();
        let administrator = Goal {
            node: access.cluster_admin,
            conditional: false,
        };
        let mut goals = HashMap::from([(ADMINISTRATOR, vec![administrator])]);
        for (node, worth) in &worth {
            goals.entry(worth.factor.points).or_default().push(Goal {
                node: *node,
                conditional: worth.capabilities.is_worst_conditional,
            });
        }
        let levels = (0..=ADMINISTRATOR).rev().filter_map(|it| goals.get(&it));
        let levels = levels.map(|goals| access.graph.paths_to(goals)).collect();
        Self {
            access,
            worth,
            levels,
        }
    }

    pub fn from(&self, node: Node) -> Option<Reached> {
        let found = self.levels.iter().find_map(|paths| paths.from(node))?;
        let is_direct = found.step_count() == 1;
        let (points, phrase, is_seen) = match self.worth.get(&found.goal()) {
            Some(Worth {
                factor, session, ..
            }) => {
                let way = if is_direct { "" } else { "a path to " };
                let is_seen =
                    (self.access.roles.get(session.role)).is_some_and(|it| it.model.is_some());
                (
                    factor.points,
                    format!("with {way}a role {}", factor.phrase),
                    is_seen,
                )
            }
            None if is_direct && !found.conditional => {
                (ADMINISTRATOR, "with control of the cluster".into(), true)
            }
            None => (
                ADMINISTRATOR,
                "with a path to control of the cluster".into(),
                true,
            ),
        };
        let doubt = if found.conditional && is_seen {
            "perhaps "
        } else {
            ""
        };
        Some(Reached {
            goal: found.goal(),
            factor: RiskFactor {
                points,
                phrase: format!("{doubt}{phrase}"),
            },
            path: self.access.path(&found),
            conditional: found.conditional,
        })
    }
}
