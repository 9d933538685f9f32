//! Cuts a policy down to what passes.
//!
//! A statement that passes is kept as it was written. Any other is taken apart into one statement
//! for each action and resource, and each of those that fails is replaced by what it shares with the
//! bounds. None of that is trusted: a replacement is kept only once it is proved to pass, and to
//! allow nothing that the policy did not.

mod conditions;
mod globs;
mod iam_form;
mod proof;
mod sets;

use std::cell::Cell;

use serde_json::Value;

use self::{iam_form::cells, proof::Wanted, sets::Piece};
use super::{
    escalation::EscalationScope,
    place::Place,
    statement::{Constraint, Kind, Policy, Statement},
};
use crate::model::{Budget, FieldPath, quoted};

const STEPS: usize = 20 * Budget::STEPS;
/// What one proof costs before its search begins.
const STEPS_TO_PREPARE: usize = 20_000;

/// What a policy is to be cut down to.
pub struct Bounds<'a> {
    /// A request may stay if one of these allows it.
    pub allowed: Vec<Policy>,
    /// It goes all the same if one of these applies to it.
    pub forbidden: Vec<Statement>,
    /// Denies that the role has in another policy.
    pub attached: &'a [Statement],
    /// The proof. It has the last word on every part of the result.
    pub passes: &'a dyn Fn(&Policy, &Budget) -> bool,
    pub place: Place<'a>,
}

pub struct Narrowed {
    /// Its `Statement` is empty if nothing is left.
    pub document: Value,
    /// A sentence for each thing that was taken away.
    pub notes: Vec<String>,
    /// False if it may also have lost something that was within the bounds.
    pub is_exact: bool,
}

/// The state of one narrowing.
struct Work {
    budget: Budget,
    is_exact: Cell<bool>,
}

impl Work {
    fn new() -> Self {
        Self {
            budget: Budget::of(STEPS),
            is_exact: true.into(),
        }
    }

    fn note_loss(&self) {
        self.is_exact.set(false);
    }
}

struct Narrowing<'a> {
    work: Work,
    bounds: &'a Bounds<'a>,
    original: &'a Policy,
    version: Option<&'a Value>,
}

/// One pair of an action and a resource that does not pass, and what may take its place.
struct Failing {
    cell: Statement,
    pieces: Vec<Piece>,
}

impl Bounds<'_> {
    /// `None` if the document cannot be read, or the work runs past its budget.
    pub fn narrow(&self, document: &Value) -> Option<Narrowed> {
        let original = Policy::parse(document, Kind::Identity, &FieldPath::default()).ok()?;
        let narrowing = Narrowing {
            work: Work::new(),
            bounds: self,
            original: &original,
            version: document.get("Version"),
        };
        let written = match document.get("Statement")? {
            Value::Array(list) => list.as_slice(),
            one => std::slice::from_ref(one),
        };
        let (statements, notes) = narrowing.statements(written);
        let mut document = document.clone();
        *document.get_mut("Statement")? = statements.into();
        (!narrowing.work.budget.is_spent()).then(|| Narrowed {
            document,
            notes,
            is_exact: narrowing.work.is_exact.get(),
        })
    }
}

impl Narrowing<'_> {
    fn statements(&self, written: &[Value]) -> (Vec<Value>, Vec<String>) {
        let split: Vec<_> = self
            .original
            .statements
            .iter()
            .map(|it| self.split(it))
            .collect();
        let whole = |allow: &Statement| Piece {
            allow: allow.clone(),
            minus: Vec::new(),
        };
        let mut wanted = Wanted::default();
        for (statement, split) in self.original.statements.iter().zip(&split) {
            let Some((fine, failing)) = split else {
                wanted
                    .unchanged
                    .extend(statement.allows.then(|| whole(statement)));
                continue;
            };
            wanted.pieces.extend(fine.iter().map(whole));
            wanted
                .pieces
                .extend(failing.iter().flat_map(|it| it.pieces.clone()));
        }

        let (mut statements, mut denies, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for (written, split) in written.iter().zip(split) {
            let Some((mut allows, failing)) = split else {
                statements.push(written.clone());
                continue;
            };
            for Failing { cell, pieces } in failing {
                let proved = pieces.into_iter().flat_map(|it| self.proved(it, &wanted));
                let (kept, denied): (Vec<_>, Vec<_>) = proved.partition(|it| it.allows);
                notes.extend(self.note(&cell, &kept, &denied));
                allows.extend(kept);
                denies.extend(denied);
            }
            let mut replacements = self.work.merged(&allows).into_iter().map(|it| it.to_json());
            if let Some(mut first) = replacements.next() {
                if let (Some(fields), Some(sid)) = (first.as_object_mut(), written.get("Sid")) {
                    fields.insert("Sid".into(), sid.clone());
                }
                statements.push(first);
            }
            statements.extend(replacements);
        }
        statements.extend(self.work.merged(&denies).iter().map(Statement::to_json));
        (statements, notes)
    }

    /// The parts of a statement that pass, and those that do not. `None` if it can stay whole.
    fn split(&self, statement: &Statement) -> Option<(Vec<Statement>, Vec<Failing>)> {
        let passes = |allow: &Statement| self.passes(&self.with_denies([allow.clone()]));
        if !statement.allows || passes(statement) {
            return None;
        }
        let (mut fine, mut failing) = (Vec::new(), Vec::new());
        for cell in cells(statement).take_while(|_| !self.work.budget.is_spent()) {
            let alone = Policy::new(vec![cell.clone()]);
            // A pair that can never happen is no reason to go on naming its resource.
            if passes(&cell)
                && !self
                    .work
                    .budget
                    .lend(|it| alone.allows_only_the_impossible(it))
            {
                fine.push(cell);
                continue;
            }
            let real = alone.on_real_resources();
            let pieces = real.allows().flat_map(|it| self.pieces(it)).collect();
            failing.push(Failing { cell, pieces });
        }
        Some((fine, failing))
    }

    /// What the statement shares with the bounds.
    fn pieces(&self, cell: &Statement) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for policy in &self.bounds.allowed {
            for shared in policy
                .allows()
                .filter_map(|it| self.work.intersect(cell, it))
            {
                let minus = shared.minus.iter().chain(policy.denies());
                let minus: Vec<_> = minus.chain(&self.bounds.forbidden).cloned().collect();
                let allows = self.work.with_services(&shared.allow);
                let allows = allows.iter().flat_map(cells);
                pieces.extend(allows.flat_map(|allow| self.without(allow, &minus)));
            }
        }
        pieces
    }

    /// Takes away what can be taken without a Deny, and leaves the rest in `minus`.
    fn without(&self, allow: Statement, minus: &[Statement]) -> Vec<Piece> {
        let mut pieces = vec![Piece {
            allow,
            minus: Vec::new(),
        }];
        for taken in minus {
            let subtract = |mut piece: Piece| {
                let allowed = [piece.allow.clone()]
                    .into_iter()
                    .chain(self.bounds.attached.to_vec());
                if self.work.is_apart(&self.with_denies(allowed), taken) {
                    return vec![piece];
                }
                let Some(left) = self.work.subtract(&piece.allow, taken) else {
                    piece.minus.push(taken.with_effect(false));
                    return vec![piece];
                };
                let with_minus = |allow| Piece {
                    allow,
                    minus: piece.minus.clone(),
                };
                left.iter().flat_map(cells).map(with_minus).collect()
            };
            let affordable = pieces
                .into_iter()
                .take_while(|_| self.work.budget.spend(1_000));
            pieces = affordable.flat_map(subtract).collect();
        }
        pieces
    }

    fn with_denies(&self, statements: impl IntoIterator<Item = Statement>) -> Policy {
        let denies = self.original.denies().cloned();
        Policy::new(statements.into_iter().chain(denies).collect())
    }

    fn passes(&self, policy: &Policy) -> bool {
        self.work.budget.spend(STEPS_TO_PREPARE)
            && (self.work.budget).lend(|budget| (self.bounds.passes)(policy, budget))
    }

    /// `None` if the pair stays as it was.
    fn note(&self, cell: &Statement, kept: &[Statement], denied: &[Statement]) -> Option<String> {
        let describe = |statements| {
            let merged = self.work.merged(statements);
            Vec::from_iter(merged.iter().map(Statement::describe)).join("; ")
        };
        let (before, after) = (cell.describe(), describe(kept));
        Some(match (kept, denied) {
            ([], _) => format!("removed {before}"),
            (_, []) if before == after => return None,
            (_, []) => format!("cut {before} down to {after}"),
            _ if before == after => format!("kept {before}, with a Deny of {}", describe(denied)),
            _ => format!(
                "cut {before} down to {after}, with a Deny of {}",
                describe(denied)
            ),
        })
    }
}

impl Statement {
    /// Such as `"s3:Get*" on "arn:aws:s3:::a/*"`, with its conditions.
    pub fn describe(&self) -> String {
        let list = |list: &Constraint| {
            let texts: Vec<_> = list.texts().iter().map(|it| quoted(it)).collect();
            let but = if list.negated { "anything but " } else { "" };
            format!("{but}{}", texts.join(", "))
        };
        let when = self
            .to_json()
            .get("Condition")
            .map(|it| format!(" when {it}"));
        let (actions, resources) = (list(&self.action), list(&self.resource));
        format!("{actions} on {resources}{}", when.unwrap_or_default())
    }

    /// The statement with one more condition. `None` if it can then never apply. The
    /// flag is false if that could not be written without a loss.
    pub fn with_condition(&self, condition: &Constraint) -> (Option<Self>, bool) {
        let work = Work::new();
        let statement = work.and(self.clone(), condition);
        let is_possible = |it: &Self| {
            !work.is_apart(
                &Policy::new(vec![it.with_effect(true)]),
                &Self::allow_everything(),
            )
        };
        (statement.filter(is_possible), work.is_exact.get())
    }
}

impl EscalationScope {
    /// Policies that together allow everything but these actions, and allow those too on the
    /// namespace's own roles.
    pub fn all_but(&self, actions: &[&str]) -> Vec<Policy> {
        let taken = Statement::allow(
            Constraint::actions(actions.iter().copied()),
            Constraint::resource("*"),
        );
        let mut policies = vec![Policy::new(vec![
            Statement::allow_everything(),
            taken.with_effect(false),
        ])];
        if let Some(own) = &self.own_roles {
            let allow = Statement::allow(
                Constraint::clone(&own.action),
                Constraint::clone(&own.resource),
            );
            let foreign = own.conditions.iter().map(|except| {
                let resources = allow.resource.with_patterns(except.patterns().to_vec());
                Statement::allow(Constraint::clone(&own.action), resources).with_effect(false)
            });
            policies.push(Policy::new(foreign.chain([allow.clone()]).collect()));
        }
        policies
    }
}
