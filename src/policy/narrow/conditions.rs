//! Joins and negates conditions. A statement can hold each operator only once for a key.

use std::sync::Arc;

use super::Work;
use crate::policy::{
    operator::negation,
    pattern::{Form, Pattern},
    statement::{Constraint, Entries, SetOperator, Statement},
};

const IF_EXISTS: &str = "IfExists";

impl Work {
    /// The statement with one more condition. `None` if it can never hold, or cannot be written.
    pub(super) fn and(&self, mut statement: Statement, added: &Constraint) -> Option<Statement> {
        let clashes = |it: &Arc<Constraint>| {
            it.subject == added.subject && it.spelling.operator == added.spelling.operator
        };
        let Some(position) = statement.conditions.iter().position(clashes) else {
            return Some(statement.when([added.clone()]));
        };
        let held = statement.conditions.remove(position);
        if held.equals(added, &self.budget) {
            return Some(statement.when([Constraint::clone(&held)]));
        }
        let has_patterns = matches!(held.entries, Entries::Patterns(_));
        if held.negated && held.needs_every_value() && held.entries != Entries::None {
            return Some(statement.when([either(&held, added)]));
        }
        if has_patterns && !held.negated && held.set_operator != Some(SetOperator::ForAnyValue) {
            let common = self.common(held.patterns(), added.patterns());
            return match (common.is_empty(), held.if_absent) {
                (false, _) => Some(statement.when([held.with_patterns(common)])),
                (true, true) => self.and(statement, &held.when_absent()),
                (true, false) => None,
            };
        }
        if held.entries == Entries::None {
            return None;
        }
        // Once one of them demands the key, `IfExists` changes nothing but the other's name.
        let (demanding, lenient) = (with_if_exists(&held, false), with_if_exists(added, true));
        let is_taken = |it: &Arc<Constraint>| it.subject == held.subject;
        if held.if_absent || statement.conditions.iter().any(is_taken) {
            self.note_loss();
        }
        (!statement.conditions.iter().any(is_taken)).then(|| statement.when([demanding, lenient]))
    }
}

/// The first condition, with the second's values as well.
fn either(first: &Constraint, second: &Constraint) -> Constraint {
    let mut both = first.clone();
    both.spelling
        .values
        .extend_from_slice(&second.spelling.values);
    match (&mut both.entries, &second.entries) {
        (Entries::Patterns(ours), Entries::Patterns(theirs)) => ours.extend_from_slice(theirs),
        (Entries::Spans(_, ours), Entries::Spans(_, theirs)) => ours.extend_from_slice(theirs),
        _ => {}
    }
    both
}

fn with_if_exists(condition: &Constraint, if_exists: bool) -> Constraint {
    let mut changed = condition.clone();
    let base = condition.spelling.operator.trim_end_matches(IF_EXISTS);
    changed.spelling.operator = format!("{base}{}", if if_exists { IF_EXISTS } else { "" });
    changed.if_absent = if_exists || condition.needs_every_value();
    changed
}

impl Constraint {
    /// Conditions that together hold just when this one does not, if IAM has such.
    pub fn opposite(&self) -> Option<Vec<Self>> {
        if self.key().is_none() || self.set_operator.is_some() || self.variables().next().is_some()
        {
            return None;
        }
        let mut opposite = self.clone();
        opposite.if_absent = !self.if_absent;
        let flipped = |value: &str| (!value.eq_ignore_ascii_case("true")).to_string();
        match (
            self.spelling.operator.trim_end_matches(IF_EXISTS),
            &*self.texts(),
        ) {
            ("Null", [value]) => {
                opposite.negated = !self.negated;
                opposite.spelling.values = vec![flipped(value)];
            }
            ("Bool", [value]) => {
                let value = Pattern::plain(&flipped(value), Form::Bool);
                opposite = with_if_exists(&self.with_patterns(vec![value]), !self.if_absent);
            }
            (operator, _) => {
                opposite.spelling.operator = negation(operator)?.into();
                opposite.negated = !self.negated;
                // A negated operator holds when the key is absent.
                if opposite.negated && self.if_absent {
                    opposite.if_absent = true;
                    return Some([self.when_absent().opposite()?, vec![opposite]].concat());
                }
            }
        }
        Some(vec![opposite])
    }
}
