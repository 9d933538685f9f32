//! Turns a piece into statements that are proved to pass, and to add nothing to the original.
//!
//! A Deny holds for the whole policy, so what one piece needs must spare all the others.

use serde_json::json;

use super::{
    Narrowing, STEPS_TO_PREPARE,
    iam_form::placed,
    sets::{Piece, rebuilt},
};
use crate::{
    model::{FieldPath, Finding},
    policy::{
        compare::{Answer, Comparison, Question},
        lint::lint,
        statement::{Constraint, Kind, Policy, Statement},
    },
};

/// A longer list takes too much of what IAM allows a policy.
const MOST_ACTIONS_WRITTEN_OUT: usize = 60;

/// All that the result should allow.
#[derive(Default)]
pub struct Wanted {
    /// The statements that are kept as they were written. No Deny may touch them.
    pub unchanged: Vec<Piece>,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sparing {
    Everything,
    /// Other pieces too, but only as far as a Deny can say that.
    Unchanged,
}

impl Narrowing<'_> {
    /// The piece as Allows and Denies, or as much of it as can be had.
    pub(super) fn proved(&self, piece: Piece, wanted: &Wanted) -> Vec<Statement> {
        if let Some(statements) = self.proved_whole(&piece, wanted, Sparing::Everything) {
            return statements;
        }
        if !piece.minus.is_empty() && self.is_covered(&piece, wanted) {
            return Vec::new();
        }
        self.work.note_loss();
        if piece.minus.is_empty() {
            return Vec::new();
        }
        // Today's actions in place of a wildcard lose only those that are yet to come.
        let known = self.work.with_known_actions(&piece.allow);
        let is_short = (1..=MOST_ACTIONS_WRITTEN_OUT).contains(&known.len());
        let written_out = || {
            let pieces = known
                .iter()
                .flat_map(|it| self.without(it.clone(), &piece.minus));
            pieces.map(|it| self.proved_whole(&it, wanted, Sparing::Everything))
        };
        let all = is_short.then(|| written_out().collect::<Option<Vec<_>>>());
        let as_far_as_possible = || is_short.then(|| written_out().flatten().flatten().collect());
        (all.flatten().map(|it| it.concat()))
            .or_else(|| self.proved_whole(&piece, wanted, Sparing::Unchanged))
            .or_else(as_far_as_possible)
            .unwrap_or_default()
    }

    /// Whether what needs no Deny allows all of the piece already.
    fn is_covered(&self, piece: &Piece, wanted: &Wanted) -> bool {
        let others = wanted.unchanged.iter().chain(&wanted.pieces);
        let others = others.filter(|it| it.minus.is_empty());
        let others = Policy::new(others.map(|it| it.allow.clone()).collect());
        let allowed = self.allowed_by(piece);
        self.work.budget.lend(|budget| {
            let comparison = Comparison::new(Question::Within, &allowed, &others, budget);
            comparison.without_examples().answer() == Answer::Holds
        })
    }

    fn allowed_by(&self, piece: &Piece) -> Policy {
        self.with_denies([std::slice::from_ref(&piece.allow), &piece.minus].concat())
    }

    fn proved_whole(
        &self,
        piece: &Piece,
        wanted: &Wanted,
        sparing: Sparing,
    ) -> Option<Vec<Statement>> {
        let denies = (piece.minus.iter()).map(|taken| self.denies(piece, taken, wanted, sparing));
        let denies = denies.collect::<Option<Vec<_>>>()?.concat();
        let prove = |allow: Statement| {
            let statements = self.as_iam_reads([&[allow], denies.as_slice()].concat())?;
            let policy = self.with_denies(statements.clone());
            self.work.budget.spend(STEPS_TO_PREPARE);
            (self.passes(&policy) && policy.narrows(self.original)).then_some(statements)
        };
        let in_place = |whole| prove(placed(&piece.allow, self.bounds.place, whole)?);
        (prove(piece.allow.clone()).or_else(|| in_place(false)))
            .or_else(|| in_place(true).inspect(|_| self.work.note_loss()))
    }

    /// Denies that take `taken` from the piece.
    fn denies(
        &self,
        piece: &Piece,
        taken: &Statement,
        wanted: &Wanted,
        sparing: Sparing,
    ) -> Option<Vec<Statement>> {
        let (action, resource) = (
            Constraint::clone(&piece.allow.action),
            Constraint::clone(&piece.allow.resource),
        );
        let anywhere = Statement::allow(action.clone(), Constraint::resource("*"));
        let here = rebuilt(&anywhere, action, resource);
        // The proof knows a Deny best when it is repeated, and the narrowest does the least harm.
        let mut limits = [anywhere, here, piece.allow.clone()];
        if sparing == Sparing::Unchanged {
            limits.reverse();
        }
        limits.iter().find_map(|limit| {
            let deny = self.work.with_services(&self.work.limited(taken, limit))?;
            let unchanged = wanted.unchanged.iter().map(|it| (it, true));
            let pieces = wanted
                .pieces
                .iter()
                .map(|it| (it, sparing == Sparing::Everything));
            let mut others = unchanged
                .chain(pieces)
                .filter(|(it, _)| it.allow.services & deny.services != 0);
            others.try_fold(vec![deny.clone()], |denies, (other, is_spared)| {
                let allowed = self.allowed_by(other);
                let spare = |deny: Statement| {
                    if self.work.is_apart(&allowed, &deny) {
                        return Some(vec![deny]);
                    }
                    self.work
                        .subtract(&deny, &other.allow)
                        .or((!is_spared).then(|| vec![deny]))
                };
                Some(
                    denies
                        .into_iter()
                        .map(spare)
                        .collect::<Option<Vec<_>>>()?
                        .concat(),
                )
            })
        })
    }

    /// The statements once they have been written and read again. `None` if IAM would refuse them.
    fn as_iam_reads(&self, statements: Vec<Statement>) -> Option<Vec<Statement>> {
        let written: Vec<_> = statements.iter().map(Statement::to_json).collect();
        let (document, at) = (
            json!({"Version": self.version, "Statement": written}),
            FieldPath::default(),
        );
        let policy = Policy::parse(&document, Kind::Identity, &at).ok()?;
        let is_refused = lint(&document, &policy, &at).iter().any(Finding::refuses);
        (!is_refused).then_some(policy.statements)
    }
}
