//! What two policies, taken together, say about each condition key's values.

use std::{cell::OnceCell, collections::BTreeMap};

use super::{
    pattern::Form,
    request::Request,
    scalar::Scale,
    statement::{Constraint, Entries, Policy},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Bool,
    Scalar(Scale),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KeyUse {
    /// Some policy puts a set operator on it.
    pub holds_set: bool,
    /// What its operators compare. `Text` if they disagree, as any value can be written as text.
    pub compared_as: Option<Type>,
    pub tested_by_reference: bool,
    /// The reference compares its values. Only then is `compared_as` believed: otherwise a
    /// candidate could deny "every number" on a key that holds a name, and seem to allow nothing.
    pub typed_by_reference: bool,
}

pub struct Keys<'a> {
    candidate: &'a Policy,
    limits: &'a [Policy],
    reference: &'a Policy,
    uses: OnceCell<BTreeMap<String, KeyUse>>,
}

impl<'a> Keys<'a> {
    pub fn new(candidate: &'a Policy, reference: &'a Policy) -> Self {
        Self {
            candidate,
            limits: &[],
            reference,
            uses: OnceCell::new(),
        }
    }

    /// Counts the candidate's limits as part of it.
    pub fn with_limits(self, limits: &'a [Policy]) -> Self {
        Self { limits, ..self }
    }

    pub fn get(&self, key: &str) -> KeyUse {
        let uses = self.uses.get_or_init(|| self.gather());
        uses.get(key).copied().unwrap_or_default()
    }

    /// The first key whose value is not of the type that both policies take it for.
    pub fn mistyped<'r>(&self, request: &'r Request) -> Option<&'r str> {
        let mut keys = request.context.iter();
        let mistyped = keys.find(|(key, value)| {
            let wanted = self.get(key).compared_as.unwrap_or(Type::Text);
            !value.values().iter().all(|value| wanted.admits(value))
        });
        mistyped.map(|(key, _)| key.as_str())
    }

    /// The key as the policies spell it.
    pub fn spelling(&self, key: &str) -> Option<&'a str> {
        self.policies()
            .flat_map(|(policy, _)| &policy.statements)
            .flat_map(|s| s.constraints())
            .find_map(|constraint| match constraint.key() {
                Some(tested) if tested == key => Some(constraint.spelling.key.as_str()),
                _ => constraint
                    .variables()
                    .find(|v| v.key == key)
                    .map(|v| v.name.as_str()),
            })
    }

    /// Each policy, and whether it is the reference.
    fn policies(&self) -> impl Iterator<Item = (&'a Policy, bool)> + use<'a> {
        let own = [self.candidate].into_iter().chain(self.limits);
        own.map(|policy| (policy, false))
            .chain([(self.reference, true)])
    }

    fn gather(&self) -> BTreeMap<String, KeyUse> {
        let mut uses = BTreeMap::<_, KeyUse>::new();
        for (policy, is_reference) in self.policies() {
            for constraint in policy.conditions() {
                let key = uses
                    .entry(constraint.key().unwrap_or_default().to_owned())
                    .or_default();
                key.holds_set |= constraint.set_operator.is_some();
                key.tested_by_reference |= is_reference;
                if let Some(compared) = Type::compared_by(constraint) {
                    let agrees = key.compared_as.is_none_or(|earlier| earlier == compared);
                    key.compared_as = Some(if agrees { compared } else { Type::Text });
                    key.typed_by_reference |= is_reference;
                }
            }
        }
        uses
    }
}

impl Type {
    pub fn compared_by(constraint: &Constraint) -> Option<Self> {
        match &constraint.entries {
            Entries::Patterns(patterns) => Some(match patterns.first()?.form {
                Form::Bool => Self::Bool,
                _ => Self::Text,
            }),
            Entries::Spans(scale, _) => Some(Self::Scalar(*scale)),
            Entries::None => None,
        }
    }

    fn admits(self, value: &str) -> bool {
        match self {
            Self::Text => true,
            Self::Bool => matches!(value, "true" | "false"),
            Self::Scalar(scale) => scale.read(value).is_some(),
        }
    }
}
