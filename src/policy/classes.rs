//! Splits one part of a request (its action, its resource, or a key) into classes of values.
//!
//! A test comes out *well* for the search if it holds in a statement that must apply, or fails in
//! one that must not. More is always better, so a class that another outdoes can be left out.

use std::borrow::Cow;

use super::{
    bits::Bits,
    glob::Glob,
    keys::{KeyUse, Type},
    pattern::{Form, Known, Pattern},
    request::Given,
    sample,
    scalar::{Point, Scale, Span},
    statement::{Entries, Subject, Test},
    variables::Assumptions,
};
use crate::model::Budget;

/// One test on the subject.
pub struct Slot<'a> {
    pub test: &'a Test,
    /// The test's own, unless the search is about one action of the goal.
    pub patterns: &'a [Pattern],
    pub negated: bool,
    /// The statement it belongs to, if that is one that must not apply.
    pub excluded: Option<usize>,
    /// It has to come out well: it is required, or the last chance to escape its statement.
    pub is_decisive: bool,
}

pub struct Class {
    /// The slots that come out well.
    pub well: Bits,
    /// A member. `None` is the absent key.
    pub witness: Option<Given>,
}

pub struct Dimension<'a> {
    pub subject: &'a Subject,
    pub key: KeyUse,
    pub slots: &'a [Slot<'a>],
    pub assumptions: &'a Assumptions,
    /// When an example is being improved: its action. Lifelike values are then tried first.
    pub lifelike: Option<&'a str>,
    pub budget: &'a Budget,
    /// The slots that come out well when no entry matches.
    hindered: Bits,
    /// The slots that every single value has to satisfy.
    needed: Bits,
}

impl<'a> Slot<'a> {
    pub fn new(test: &'a Test, excluded: Option<usize>) -> Self {
        Self {
            test,
            patterns: test.patterns(),
            negated: test.negated,
            excluded,
            is_decisive: excluded.is_none(),
        }
    }

    pub fn match_helps(&self) -> bool {
        self.excluded.is_none() != self.negated
    }

    /// Whether a set comes out well only if each of its values does, and not if any does.
    fn takes_every_value(&self) -> bool {
        self.test.needs_every_value() == self.excluded.is_none()
    }

    fn spans(&self, wanted: Scale) -> &'a [Span] {
        match &self.test.entries {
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
        lifelike: Option<&'a str>,
        budget: &'a Budget,
    ) -> Self {
        let is_needed =
            |slot: &Slot| slot.is_decisive && (!key.holds_set || slot.takes_every_value());
        Self {
            subject,
            key,
            slots,
            assumptions,
            lifelike,
            budget,
            hindered: Bits::select(slots, |slot| !slot.match_helps()),
            needed: Bits::select(slots, is_needed),
        }
    }

    /// Classes in which every decisive test comes out well. Any value is outdone or equalled by one.
    pub fn classes(&self) -> Vec<Class> {
        let known = match self.subject {
            Subject::Key(key) => Some(self.assumptions.known(key)),
            _ => None,
        };
        let mut values = Vec::new();
        match known {
            Some(Known::Absent) => {}
            Some(Known::Is(value)) => self.one_value(value, &mut values),
            Some(Known::Present | Known::Nothing) | None => self.all_values(&mut values),
        }
        let mut classes = Vec::with_capacity(1 + values.len());
        if matches!(known, Some(Known::Absent | Known::Nothing)) {
            let well = Bits::select(self.slots, |s| s.test.if_absent == s.excluded.is_none());
            classes.push(Class {
                well,
                witness: None,
            });
        }
        let class = |well, witness| Class {
            well,
            witness: Some(witness),
        };
        if self.key.holds_set {
            let sets = self.sets(&values).into_iter();
            classes.extend(sets.map(|(well, set)| class(well, Given::Set(set))));
        } else {
            classes.extend(
                values
                    .into_iter()
                    .map(|(well, value)| class(well, Given::One(value))),
            );
        }
        let decisive = Bits::select(self.slots, |slot| slot.is_decisive);
        classes.retain(|class| class.well.includes(&decisive));
        classes
    }

    pub fn glob(&self, pattern: &'a Pattern) -> Option<Cow<'a, Glob>> {
        pattern.given(|key| self.assumptions.known(key), self.budget)
    }

    /// Whether a string that matches this slot's patterns is of no use.
    pub fn must_not_match(&self, slot: usize) -> bool {
        self.needed.contains(slot) && self.hindered.contains(slot)
    }

    /// Whether a string that matches these slots' patterns could be of any use.
    pub fn could_serve(&self, matched: &Bits) -> bool {
        let is_scalar = |slot: &Slot| matches!(slot.test.entries, Entries::Spans(..));
        let well = matched.xor(&self.hindered);
        well.or(&Bits::select(self.slots, is_scalar))
            .includes(&self.needed)
    }

    fn all_values(&self, values: &mut Vec<(Bits, String)>) {
        let compared_as = self.key.compared_as.unwrap_or(Type::Text);
        let mut types: Vec<_> = self.slots.iter().filter_map(|s| Type::of(s.test)).collect();
        types.push(compared_as);
        if types.contains(&Type::Bool) {
            self.one_value("false", values);
            self.one_value("true", values);
        }
        // Where operators of several types share a key, they are taken to be independent.
        let mut scalar_outcomes = vec![Bits::empty(self.slots.len())];
        for scale in Scale::ALL
            .into_iter()
            .filter(|s| types.contains(&Type::Scalar(*s)))
        {
            let others = scalar_outcomes.clone();
            for point in self.points(scale) {
                if !self
                    .budget
                    .spend(100 + 8 * others.len() * self.needed.cost())
                {
                    return;
                }
                self.one_value(&scale.write(&point), values);
                let matched = self.spans_matching(scale, &point);
                scalar_outcomes.extend(others.iter().map(|other| other.or(&matched)));
            }
        }
        let type_is_trusted = self.key.typed_by_reference || self.lifelike.is_some();
        if compared_as == Type::Text || !type_is_trusted {
            self.all_strings(&scalar_outcomes, values);
        }
    }

    fn all_strings(&self, scalar_outcomes: &[Bits], values: &mut Vec<(Bits, String)>) {
        let (own, guides) = self.guides();
        if let Some(action) = self.lifelike {
            let is_arn = |slot: &Slot| slot.patterns.iter().any(|p| p.form == Form::Arn);
            let is_arn = *self.subject == Subject::Resource || self.slots.iter().any(is_arn);
            for guide in guides.iter().filter(|guide| !guide.is_literal()).take(8) {
                self.one_value(&sample::value(guide, is_arn, action), values);
            }
        }
        let all = Bits::select(self.slots, |_| true);
        for guide in &guides {
            if values.last().is_some_and(|(well, _)| *well == all) || self.budget.is_spent() {
                return;
            }
            if scalar_outcomes.len() > 1 && guide.is_literal() {
                self.one_value(&guide.head(), values);
                continue;
            }
            self.strings(guide, own, &mut |matched, spell| {
                for scalars in scalar_outcomes {
                    self.offer(&matched.or(scalars), spell, values);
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
            self.offer(&matched.or(&scalars), spell, values);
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
    fn offer(&self, matched: &Bits, spell: &dyn Fn() -> String, values: &mut Vec<(Bits, String)>) {
        let well = matched.xor(&self.hindered);
        if well.includes(&self.needed) && self.is_new(&well, values) {
            values.push((well, spell()));
        }
    }

    fn is_new<T>(&self, well: &Bits, earlier: &[(Bits, T)]) -> bool {
        let mut earlier = earlier.iter().rev();
        self.budget.spend(8 * well.cost())
            && earlier.all(|(other, _)| self.budget.spend(well.cost()) && !other.includes(well))
    }

    /// The sets of these values, the small ones first.
    fn sets(&self, values: &[(Bits, String)]) -> Vec<(Bits, Vec<String>)> {
        let any = Bits::select(self.slots, |slot| !slot.takes_every_value());
        let single = |(well, value): &(Bits, String)| (well.clone(), vec![value.clone()]);
        let mut sets: Vec<_> = values.iter().map(single).collect();
        let join = |a: &Bits, b: &Bits| a.and(b).or(&a.or(b).and(&any));
        // Taking each value that only helps often gives a set that outdoes all the rest.
        if let Some((mut well, mut set)) = sets.first().cloned() {
            for (added, value) in values {
                let joined = join(&well, added);
                if joined != well && joined.includes(&well) {
                    well = joined;
                    set.push(value.clone());
                }
            }
            sets.extend(self.is_new(&well, &sets).then_some((well, set)));
        }
        let mut grown = 0;
        while let Some((well, set)) = sets.get(grown).cloned() {
            for (added, value) in values {
                let well = join(&well, added);
                if self.is_new(&well, &sets) {
                    self.budget
                        .spend(set.iter().map(|value| 10 + value.len()).sum());
                    sets.push((well, set.iter().chain([value]).cloned().collect()));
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
