//! The few trust statements, bindings and grants whose removal cuts the most dangerous paths.
//!
//! A path here is a pair of a workload and something dangerous that it can reach. It is cut only
//! if no other way is left. Nothing is counted beyond an administrator, who can reach everything.

mod search;
mod target;

use serde::Serialize;

use self::{
    search::{Counts, Search},
    target::{Target, ends, targets},
};
use super::{Access, Holder, graph::Cause, reach::Reach};
use crate::role::aws::aws_policy_name;

const MOST_FIXES: usize = 5;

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
