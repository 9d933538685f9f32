//! What two statements both apply to, and what one applies to and the other does not.

use super::Work;
use crate::policy::{
    catalogue,
    compare::{Answer, Comparison, Question},
    glob::{Glob, lowered},
    pattern::{Form, Pattern},
    statement::{Constraint, Policy, Statement, Subject},
};

/// Each condition of what is taken away makes one more statement.
const MOST_CONDITIONS_NEGATED: usize = 2;

/// The requests that `allow` applies to and none of `minus` does.
#[derive(Clone)]
pub struct Piece {
    pub allow: Statement,
    pub minus: Vec<Statement>,
}

impl Work {
    pub(super) fn intersect(&self, ours: &Statement, theirs: &Statement) -> Option<Piece> {
        if ours.services & theirs.services == 0 {
            return None;
        }
        let (action, not_actions) = self.common_list(&ours.action, &theirs.action)?;
        let (resource, not_resources) = self.common_list(&ours.resource, &theirs.resource)?;
        let mut allow = rebuilt(ours, action, resource);
        for condition in &theirs.conditions {
            allow = self.and(allow, condition)?;
        }
        let on_anything = |actions| Statement::allow(actions, Constraint::resource("*"));
        let for_anything = |resources| Statement::allow(Constraint::actions(["*"]), resources);
        let minus = not_actions.map(on_anything).into_iter();
        let minus = minus.chain(not_resources.map(for_anything)).collect();
        (!self.are_apart(&allow, &Statement::allow_everything())).then_some(Piece { allow, minus })
    }

    /// A Deny that applies wherever both `deny` and `limit` do, and to as little else as can be said.
    pub(super) fn limited(&self, deny: &Statement, limit: &Statement) -> Statement {
        let list = |ours: &Constraint, theirs: &Constraint| {
            if ours.negated || theirs.negated {
                let is_open = theirs.trivially_passes(&Glob::anything(), &self.budget);
                return if theirs.negated || is_open {
                    ours.clone()
                } else {
                    self.within_negated(theirs, ours)
                };
            }
            let pairs = ours
                .patterns()
                .iter()
                .flat_map(|a| theirs.patterns().iter().map(move |b| (a, b)));
            let common = pairs.flat_map(|(a, b)| self.common_patterns(a, b));
            listing(ours, common.collect()).unwrap_or_else(|| ours.clone())
        };
        let limited = rebuilt(
            deny,
            list(&deny.action, &limit.action),
            list(&deny.resource, &limit.resource),
        );
        let mut conditions = limit.conditions.iter();
        conditions
            .try_fold(limited.clone(), |all, it| self.and(all, it))
            .unwrap_or(limited)
    }

    /// What `list` shares with the negated one, if that is all of it, or else the negated one.
    fn within_negated(&self, list: &Constraint, negated: &Constraint) -> Constraint {
        let is_whole = self.are_apart(&only(list.clone()), &only(flipped(negated)));
        if is_whole {
            list.clone()
        } else {
            negated.clone()
        }
    }

    /// What two lists share, and the entries that are still to be taken from that.
    fn common_list(
        &self,
        ours: &Constraint,
        theirs: &Constraint,
    ) -> Option<(Constraint, Option<Constraint>)> {
        let all =
            |a: &Constraint, b: &Constraint| a.with_patterns([a.patterns(), b.patterns()].concat());
        Some(match (ours.negated, theirs.negated) {
            (true, true) => (all(ours, theirs), None),
            (true, false) => (theirs.clone(), Some(flipped(ours))),
            (false, true) => (ours.clone(), Some(flipped(theirs))),
            (false, false) => {
                let common = self.common(ours.patterns(), theirs.patterns());
                (listing(ours, common)?, None)
            }
        })
    }

    pub(super) fn common(&self, ours: &[Pattern], theirs: &[Pattern]) -> Vec<Pattern> {
        let pairs = ours.iter().flat_map(|a| theirs.iter().map(move |b| (a, b)));
        let common = |(a, b): (&Pattern, &Pattern)| {
            let mut common = self.common_patterns(a, b);
            common.retain(|it| it.text == a.text || it.text == b.text || !self.is_made_up(it));
            common
        };
        pairs.flat_map(common).collect()
    }

    /// Such as `s3:List*Object`, which is left of `s3:List*` and `s3:*Object`.
    fn is_made_up(&self, pattern: &Pattern) -> bool {
        let Some((service, _)) = pattern.text.split_once(':') else {
            return false;
        };
        pattern.form == Form::Action
            && !catalogue::starting_with(&format!("{}:", lowered(service))).is_empty()
            && self.known_actions(pattern).next().is_none()
    }

    pub(super) fn known_actions<'a>(
        &'a self,
        pattern: &'a Pattern,
    ) -> impl Iterator<Item = &'static str> {
        let names = catalogue::starting_with(&pattern.glob.head())
            .iter()
            .copied();
        names.filter(|name| pattern.matches(name, &self.budget))
    }

    /// Statements for just what `ours` applies to and `theirs` does not, if IAM can say that
    /// without a Deny.
    pub(super) fn subtract(&self, ours: &Statement, theirs: &Statement) -> Option<Vec<Statement>> {
        if self.are_apart(ours, theirs) {
            return Some(vec![ours.clone()]);
        }
        let (action, resource) = (
            || Constraint::clone(&ours.action),
            || Constraint::clone(&ours.resource),
        );
        let actions = self.outside(&ours.action, &theirs.action)?.into_iter();
        let resources = self.outside(&ours.resource, &theirs.resource)?.into_iter();
        let mut left: Vec<_> = actions.map(|it| rebuilt(ours, it, resource())).collect();
        left.extend(resources.map(|it| rebuilt(ours, action(), it)));
        let is_shared = |it: &Constraint| {
            ours.conditions
                .iter()
                .any(|own| own.equals(it, &self.budget))
        };
        let conditions: Vec<_> = theirs
            .conditions
            .iter()
            .filter(|it| !is_shared(it))
            .collect();
        if conditions.len() > MOST_CONDITIONS_NEGATED {
            return None;
        }
        for condition in conditions {
            let opposite = condition.opposite()?;
            let unless = opposite
                .iter()
                .try_fold(ours.clone(), |all, it| self.and(all, it));
            left.extend(unless.filter(|it| !self.are_apart(it, &Statement::allow_everything())));
        }
        Some(left)
    }

    /// Lists that together match what `ours` does and `theirs` does not.
    fn outside(&self, ours: &Constraint, theirs: &Constraint) -> Option<Vec<Constraint>> {
        match (ours.negated, theirs.negated) {
            (true, true) => return self.outside(&flipped(theirs), &flipped(ours)),
            (true, false) if theirs.trivially_passes(&Glob::anything(), &self.budget) => {
                return Some(Vec::new());
            }
            (true, false) | (false, true) => {
                let common = self.common_list(ours, &flipped(theirs));
                return Some(Vec::from_iter(common.map(|(list, _)| list)));
            }
            (false, false) => {}
        }
        let (mut lists, mut apart) = (Vec::new(), Vec::new());
        for entry in ours.patterns() {
            if theirs.trivially_passes(&entry.glob, &self.budget) {
                continue;
            }
            let alone = ours.with_patterns(vec![entry.clone()]);
            if entry.glob == Glob::anything() {
                lists.push(flipped(theirs));
            } else if self.are_apart(&only(alone), &only(theirs.clone())) {
                apart.push(entry.clone());
            } else {
                return None;
            }
        }
        lists.extend(listing(ours, apart));
        Some(lists)
    }

    fn are_apart(&self, ours: &Statement, theirs: &Statement) -> bool {
        self.is_apart(&Policy::new(vec![ours.with_effect(true)]), theirs)
    }

    /// True only if the policy allows nothing that the statement applies to.
    pub(super) fn is_apart(&self, policy: &Policy, statement: &Statement) -> bool {
        if policy.services() & statement.services == 0 {
            return true;
        }
        let other = Policy::new(vec![statement.with_effect(true)]);
        self.budget.spend(500);
        self.budget.lend(|budget| {
            let comparison = Comparison::new(Question::Disjoint, policy, &other, budget);
            comparison.without_examples().answer() == Answer::Holds
        })
    }
}

/// The statement's effect and conditions, for other actions and resources.
pub fn rebuilt(statement: &Statement, action: Constraint, resource: Constraint) -> Statement {
    Statement {
        allows: statement.allows,
        conditions: statement.conditions.clone(),
        ..Statement::allow(action, resource)
    }
}

/// Each entry as a list of its own. A negated list cannot be taken apart.
pub fn entries(list: &Constraint) -> Vec<Constraint> {
    if list.negated {
        return vec![list.clone()];
    }
    let alone = |entry: &Pattern| list.with_patterns(vec![entry.clone()]);
    list.patterns().iter().map(alone).collect()
}

fn flipped(list: &Constraint) -> Constraint {
    Constraint {
        negated: !list.negated,
        ..list.clone()
    }
}

fn listing(list: &Constraint, patterns: Vec<Pattern>) -> Option<Constraint> {
    (!patterns.is_empty()).then(|| list.with_patterns(patterns))
}

/// A statement that is limited only by this list of actions or of resources.
fn only(list: Constraint) -> Statement {
    match list.subject {
        Subject::Action => Statement::allow(list, Constraint::resource("*")),
        _ => Statement::allow(Constraint::actions(["*"]), list),
    }
}
