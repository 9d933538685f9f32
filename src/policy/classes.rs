//! Splits one part of a request (its action, its resource, or a key) into classes of values.
//!
//! A slot is one constraint on that part. It is *satisfied* if the constraint holds in a statement
//! that must apply, or fails in one that must not. Satisfying more slots never hurts the search, so
//! a class is left out if another satisfies all of its slots.

use std::borrow::Cow;

use super::{
    bits::Bits,
    glob::Glob,
    keys::{KeyUse, Type},
    pattern::{Form, KeyState, Pattern},
    request::ContextValue,
    sample,
    scalar::{Point, Scale, Span},
    statement::{Constraint, Entries, Subject},
    variables::Assumptions,
};
use crate::model::Budget;

/// One constraint on the subject.
pub struct Slot<'a> {
    pub constraint: &'a Constraint,
    /// The constraint's patterns, unless the search is about one action of the goal.
    pub patterns: &'a [Pattern],
    pub negated: bool,
    /// The statement it belongs to, if that is one that must not apply.
    pub excluded: Option<usize>,
    /// It must be satisfied, because its statement is required, or is excluded and has no later
    /// constraint that could fail.
    pub is_decisive: bool,
}

pub struct Class {
    /// The slots that the members satisfy.
    pub satisfied: Bits,
    /// A member. `None` is the absent key.
    pub witness: Option<ContextValue>,
}

/// One part of a request, with the slots that constrain it.
pub struct Dimension<'a> {
    pub subject: &'a Subject,
    pub key: KeyUse,
    pub slots: &'a [Slot<'a>],
    pub assumptions: &'a Assumptions,
    /// The action of the example that is being improved, if any. Realistic values then come first.
    pub example_action: Option<&'a str>,
    pub budget: &'a Budget,
    /// The slots that are satisfied when no entry matches.
    must_not_match: Bits,
    /// The slots that every single value has to satisfy.
    needed: Bits,
}

impl<'a> Slot<'a> {
    pub fn new(constraint: &'a Constraint, excluded: Option<usize>) -> Self {
        Self {
            constraint,
            patterns: constraint.patterns(),
            negated: constraint.negated,
            excluded,
            is_decisive: excluded.is_none(),
        }
    }

    pub fn match_helps(&self) -> bool {
        self.excluded.is_none() != self.negated
    }

    /// Whether a set satisfies the slot only if all of its values do. Otherwise one is enough.
    fn takes_every_value(&self) -> bool {
        self.constraint.needs_every_value() == self.excluded.is_none()
    }

    fn spans(&self, wanted: Scale) -> &'a [Span] {
        match &self.constraint.entries {
            Entries::Spans(scale, spans) if *scale == wanted => spans,
            _ => &[],
        }
    }
}

impl<'a> Dimension<'a> {
    pub fn new(
        subject: &'a Subject,
        key: KeyUse,
        slots: &'a [Slot<'a>],
        assumptions: &'a Assumptions,
        example_action: Option<&'a str>,
        budget: &'a Budget,
    ) -> Self {
        let is_needed =
            |slot: &Slot| slot.is_decisive && (!key.holds_set || slot.takes_every_value());
        Self {
            subject,
            key,
            slots,
            assumptions,
            example_action,
            budget,
            must_not_match: Bits::select(slots, |slot| !slot.match_helps()),
            needed: Bits::select(slots, is_needed),
        }
    }

    /// The classes that satisfy every decisive slot. No value satisfies more than the best of them.
    pub fn classes(&self) -> Vec<Class> {
        let known = match self.subject {
            Subject::Key(key) => Some(self.assumptions.known(key)),
            _ => None,
        };
        let mut values = Vec::new();
        match known {
            Some(KeyState::Absent) => {}
            Some(KeyState::Is(value)) => self.one_value(value, &mut values),
            Some(KeyState::Present | KeyState::Unknown) | None => self.all_values(&mut values),
        }
        let mut classes = Vec::with_capacity(1 + values.len());
        if matches!(known, Some(KeyState::Absent | KeyState::Unknown)) {
            let satisfied = Bits::select(self.slots, |s| {
                s.constraint.if_absent == s.excluded.is_none()
            });
            classes.push(Class {
                satisfied,
                witness: None,
            });
        }
        let class = |satisfied, witness| Class {
            satisfied,
            witness: Some(witness),
        };
        if self.key.holds_set {
            let sets = self.sets(&values).into_iter();
            classes.extend(sets.map(|(satisfied, set)| class(satisfied, ContextValue::Set(set))));
        } else {
            classes.extend(
                values
                    .into_iter()
                    .map(|(satisfied, value)| class(satisfied, ContextValue::One(value))),
            );
        }
        let decisive = Bits::select(self.slots, |slot| slot.is_decisive);
        classes.retain(|class| class.satisfied.includes(&decisive));
        classes
    }

    pub fn glob(&self, pattern: &'a Pattern) -> Option<Cow<'a, Glob>> {
        pattern.resolve(|key| self.assumptions.known(key), self.budget)
    }

    /// Whether a string that matches this slot's patterns is of no use.
    pub fn is_ruled_out_by_match(&self, slot: usize) -> bool {
        self.needed.contains(slot) && self.must_not_match.contains(slot)
    }

    /// Whether a string that matches these slots' patterns could be of any use.
    pub fn could_satisfy(&self, matched: &Bits) -> bool {
        let is_scalar = |slot: &Slot| matches!(slot.constraint.entries, Entries::Spans(..));
        let satisfied = matched.xor(&self.must_not_match);
        satisfied
            .or(&Bits::select(self.slots, is_scalar))
            .includes(&self.needed)
    }

    fn all_values(&self, values: &mut Vec<(Bits, String)>) {
        let compared_as = self.key.compared_as.unwrap_or(Type::Text);
        let mut types: Vec<_> = self
            .slots
            .iter()
            .filter_map(|s| Type::compared_by(s.constraint))
            .collect();
        types.push(compared_as);
        if types.contains(&Type::Bool) {
            self.one_value("false", values);
            self.one_value("true", values);
        }
        // Where operators of several types share a key, they are taken to be independent.
        let mut scalar_matches = vec![Bits::empty(self.slots.len())];
        for scale in Scale::ALL
            .into_iter()
            .filter(|s| types.contains(&Type::Scalar(*s)))
        {
            let others = scalar_matches.clone();
            for point in self.points(scale) {
                if !self
                    .budget
                    .spend(100 + 8 * others.len() * self.needed.cost())
                {
                    return;
                }
                self.one_value(&scale.write(&point), values);
                let matched = self.spans_matching(scale, &point);
                scalar_matches.extend(others.iter().map(|other| other.or(&matched)));
            }
        }
        let type_is_trusted = self.key.typed_by_reference || self.example_action.is_some();
        if compared_as == Type::Text || !type_is_trusted {
            self.all_strings(&scalar_matches, values);
        }
    }

    fn all_strings(&self, scalar_matches: &[Bits], values: &mut Vec<(Bits, String)>) {
        let (own, guides) = self.guides();
        if let Some(action) = self.example_action {
            let is_arn = |slot: &Slot| slot.patterns.iter().any(|p| p.form == Form::Arn);
            let is_arn = *self.subject == Subject::Resource || self.slots.iter().any(is_arn);
            for guide in guides.iter().filter(|guide| !guide.is_literal()).take(8) {
                self.one_value(&sample::value(guide, is_arn, action), values);
            }
        }
        let all = Bits::select(self.slots, |_| true);
        for guide in &guides {
            if values
                .last()
                .is_some_and(|(satisfied, _)| *satisfied == all)
                || self.budget.is_spent()
            {
                return;
            }
            if scalar_matches.len() > 1 && guide.is_literal() {
                self.one_value(&guide.head(), values);
                continue;
            }
            self.strings(guide, own, &mut |matched, spell| {
                for scalars in scalar_matches {
                    self.keep_if_useful(&matched.or(scalars), spell, values);
                }
            });
        }
    }

    /// The narrowest list that every value has to match an entry of, and those entries.
    fn guides(&self) -> (Option<usize>, Vec<Cow<'a, Glob>>) {
        let lists = self.slots.iter().enumerate().filter(|(index, slot)| {
            self.needed.contains(*index)
                && slot.excluded.is_none()
                && !slot.negated
                && !slot.patterns.is_empty()
        });
        let narrowness = |slot: &Slot| {
            let globs = slot.patterns.iter().map(|pattern| &pattern.glob);
            let globs = globs.take_while(|glob| self.budget.spend(1 + glob.tokens.len() / 4));
            globs
                .map(|glob| (glob.is_literal(), glob.specificity()))
                .min()
        };
        match lists.max_by(|(_, a), (_, b)| narrowness(a).cmp(&narrowness(b))) {
            Some((index, slot)) => (
                Some(index),
                slot.patterns.iter().filter_map(|p| self.glob(p)).collect(),
            ),
            None => (None, vec![Cow::Owned(Glob::anything())]),
        }
    }

    fn one_value(&self, value: &str, values: &mut Vec<(Bits, String)>) {
        let mut scalars = Bits::empty(self.slots.len());
        for scale in Scale::ALL {
            let is_compared = self.slots.iter().any(|slot| !slot.spans(scale).is_empty());
            if let Some(point) = is_compared.then(|| scale.read(value)).flatten() {
                scalars = scalars.or(&self.spans_matching(scale, &point));
            }
        }
        self.budget.spend(20 + value.len() + self.slots.len());
        self.strings(&Glob::literal(value), None, &mut |matched, spell| {
            self.keep_if_useful(&matched.or(&scalars), spell, values);
        });
    }

    fn points(&self, scale: Scale) -> Vec<Point> {
        let spans = self.slots.iter().flat_map(|slot| slot.spans(scale));
        scale.samples(spans.take_while(|_| self.budget.spend(100)))
    }

    fn spans_matching(&self, scale: Scale, point: &Point) -> Bits {
        Bits::select(self.slots, |slot| {
            let spans = slot.spans(scale);
            self.budget.spend(1 + 2 * spans.len()) && spans.iter().any(|span| span.contains(point))
        })
    }

    /// Keeps a value unless it is useless, or an earlier one is at least as good.
    fn keep_if_useful(
        &self,
        matched: &Bits,
        spell: &dyn Fn() -> String,
        values: &mut Vec<(Bits, String)>,
    ) {
        let satisfied = matched.xor(&self.must_not_match);
        if satisfied.includes(&self.needed) && self.is_new(&satisfied, values) {
            values.push((satisfied, spell()));
        }
    }

    fn is_new<T>(&self, satisfied: &Bits, earlier: &[(Bits, T)]) -> bool {
        let mut earlier = earlier.iter().rev();
        self.budget.spend(8 * satisfied.cost())
            && earlier
                .all(|(other, _)| self.budget.spend(satisfied.cost()) && !other.includes(satisfied))
    }

    /// The sets of these values, the small ones first.
    fn sets(&self, values: &[(Bits, String)]) -> Vec<(Bits, Vec<String>)> {
        let any = Bits::select(self.slots, |slot| !slot.takes_every_value());
        let single = |(satisfied, value): &(Bits, String)| (satisfied.clone(), vec![value.clone()]);
        let mut sets: Vec<_> = values.iter().map(single).collect();
        let join = |a: &Bits, b: &Bits| a.and(b).or(&a.or(b).and(&any));
        // Taking each value that only helps often gives a set that is better than all the rest.
        if let Some((mut satisfied, mut set)) = sets.first().cloned() {
            for (added, value) in values {
                let joined = join(&satisfied, added);
                if joined != satisfied && joined.includes(&satisfied) {
                    satisfied = joined;
                    set.push(value.clone());
                }
            }
            sets.extend(self.is_new(&satisfied, &sets).then_some((satisfied, set)));
        }
        let mut grown = 0;
        while let Some((satisfied, set)) = sets.get(grown).cloned() {
            for (added, value) in values {
                let satisfied = join(&satisfied, added);
                if self.is_new(&satisfied, &sets) {
                    self.budget
                        .spend(set.iter().map(|value| 10 + value.len()).sum());
                    sets.push((satisfied, set.iter().chain([value]).cloned().collect()));
                }
            }
            if self.budget.is_spent() {
                break;
            }
            grown += 1;
        }
        sets
    }
}
