//! Whether a policy allows one call by a caller of whom only some is known.

use std::{borrow::Cow, ops::Not};

use super::{
    effective::EffectivePolicy,
    glob::{Glob, Token, lowered},
    pattern::{Dialect, Form, KeyState, Pattern},
    principal::Principal,
    statement::{Constraint, Entries, Policy, Statement},
};
use crate::model::Budget;

/// Ordered so that `min` is "and", and `max` is "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Truth {
    No,
    /// It turns on something that is not known.
    Maybe,
    Yes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyValue<'a> {
    Absent,
    Is(&'a str),
    /// The caller sets it, and so meets any Allow's condition on it and avoids any Deny's.
    Chosen,
    Unknown,
}

/// What is known of a call's condition keys.
pub trait Context {
    /// The key is in lower case.
    fn value(&self, key: &str) -> KeyValue<'_>;
}

pub struct NothingKnown;

impl Context for NothingKnown {
    fn value(&self, _: &str) -> KeyValue<'_> {
        KeyValue::Unknown
    }
}

/// One action on one resource. Wildcards in them are plain text.
pub struct Call {
    pub(super) action: Glob,
    pub(super) resource: Glob,
}

impl Call {
    pub fn new(action: &str, resource: &str) -> Self {
        Self {
            action: Glob::literal(&lowered(action)),
            resource: Glob::literal(resource),
        }
    }

    /// As in `Glob::services`.
    pub fn services(&self) -> u64 {
        self.action.services
    }
}

impl From<bool> for Truth {
    fn from(is_so: bool) -> Self {
        if is_so { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

impl Truth {
    pub fn any(truths: impl IntoIterator<Item = Self>) -> Self {
        truths.into_iter().max().unwrap_or(Self::No)
    }

    pub fn all(truths: impl IntoIterator<Item = Self>) -> Self {
        truths.into_iter().min().unwrap_or(Self::Yes)
    }

    /// `Yes` if it is certain, and otherwise `Maybe`.
    pub fn certain_if(is_certain: bool) -> Self {
        Self::from(is_certain).max(Self::Maybe)
    }
}

impl EffectivePolicy {
    pub fn allows(&self, call: &Call, context: &dyn Context) -> Truth {
        Truth::any(self.allowing(call, context).into_iter().map(|it| it.1))
    }

    /// The Allows that let the call through, once the Denies and the limits are counted.
    pub fn allowing(&self, call: &Call, context: &dyn Context) -> Vec<(&Statement, Truth)> {
        let applying = |allow| (allow, Statement::applies_to(allow, call, context));
        let mut allows: Vec<_> = self.merged.allows().map(applying).collect();
        allows.retain(|(_, truth)| *truth != Truth::No);
        if !allows.is_empty() {
            let limit = self.leaves_open(call, context);
            let limit = limit.min(Truth::certain_if(self.is_identity_known));
            allows.retain_mut(|(_, truth)| {
                *truth = limit.min(*truth);
                *truth != Truth::No
            });
        }
        allows
    }

    /// Whether nothing denies the call and every limit allows it. That is enough where the
    /// resource's own policy names the role.
    pub fn leaves_open(&self, call: &Call, context: &dyn Context) -> Truth {
        let applies = |statement: &Statement| statement.applies_to(call, context);
        let limits = self.limits.iter();
        Truth::all(limits.map(|limit| Truth::any(limit.allows().map(applies))))
            .min(!Truth::any(self.merged.denies().map(applies)))
            .min(Truth::certain_if(self.are_limits_known))
    }

    /// The policy without conditions or variables. It allows the calls of which `allows` says
    /// `least` or more.
    pub fn resolved(&self, context: &dyn Context, least: Truth) -> Self {
        let resolve = |policy: &Policy| {
            let statements = policy.statements.iter();
            let resolved = statements.filter_map(|it| it.resolved(context, least));
            Policy::new(resolved.collect())
        };
        let mut limits: Vec<_> = self.limits.iter().map(resolve).collect();
        if least == Truth::Yes && !(self.is_identity_known && self.are_limits_known) {
            limits.push(Policy::new(Vec::new()));
        }
        Self::of_parts(resolve(&self.merged), limits)
    }

    /// The policy without some of its own statements.
    pub fn without(&self, is_left_out: impl Fn(&Statement) -> bool) -> Self {
        let kept = self.merged.statements.iter().filter(|it| !is_left_out(it));
        let mut policy = Self::of_parts(Policy::new(kept.cloned().collect()), self.limits.clone());
        policy.is_identity_known = self.is_identity_known;
        policy.are_limits_known = self.are_limits_known;
        policy
    }

    /// Whether `resolved` can give two different policies.
    pub fn has_conditions(&self) -> bool {
        !self.is_identity_known
            || !self.are_limits_known
            || self.statements().any(Statement::has_conditions)
    }
}

impl Policy {
    /// The Allows of a trust policy that let a principal make the call, once its Denies are counted.
    pub fn admitting(
        &self,
        is_caller: impl Fn(&Principal) -> bool,
        call: &Call,
        context: &dyn Context,
    ) -> Vec<(&Statement, Truth)> {
        let names_caller = |it: &&Statement| it.principals.iter().any(&is_caller);
        let denies = self.denies().filter(names_caller);
        let denied = Truth::any(denies.map(|it| it.applies_to(call, context)));
        let allows = self.allows().filter(names_caller);
        let allows = allows.map(|it| (it, it.applies_to(call, context).min(!denied)));
        allows.filter(|(_, truth)| *truth != Truth::No).collect()
    }
}

impl Statement {
    pub fn applies_to(&self, call: &Call, context: &dyn Context) -> Truth {
        if self.services & call.action.services == 0 {
            return Truth::No;
        }
        let named = [
            (&self.action, &call.action),
            (&self.resource, &call.resource),
        ];
        let mut truth = Truth::Yes;
        for (constraint, value) in named {
            truth = truth.min(constraint.passes_in(value, context));
            if truth == Truth::No {
                return truth;
            }
        }
        truth.min(self.conditions_hold(context))
    }

    /// Whether its actions include the call's.
    pub fn names_action_of(&self, call: &Call) -> bool {
        let budget = Budget::unlimited();
        let mut entries = self.action.patterns().iter();
        self.services & call.action.services != 0
            && entries.any(|entry| entry.glob.covers(&call.action, &budget)) != self.action.negated
    }

    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty() || self.resource.variables().next().is_some()
    }

    /// The keys that its conditions and variables read, in lower case.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.constraints().flat_map(|constraint| {
            let variables = constraint.variables().map(|it| it.key.as_str());
            constraint.key().into_iter().chain(variables)
        })
    }

    /// Text that two statements share only if they agree in all but their actions and principals.
    pub fn fingerprint(&self) -> String {
        let describe = |constraint: &Constraint| {
            let entries = match &constraint.entries {
                Entries::Patterns(patterns) => {
                    let texts = patterns.iter().map(|it| (&it.text, it.glob.has_holes()));
                    format!("{:?}", texts.collect::<Vec<_>>())
                }
                other => format!("{other:?}"),
            };
            let flags = (constraint.negated, constraint.if_absent);
            let (key, operator) = (constraint.key(), &constraint.spelling.operator);
            format!("{key:?}{operator}{flags:?}{entries}")
        };
        let constraints: String = self.constraints().skip(1).map(describe).collect();
        format!("{}{constraints}", self.allows)
    }

    /// Text that two contexts share only if the statement means the same in both, given that they
    /// differ only in some keys.
    pub fn reading_in(&self, context: &dyn Context, may_differ: fn(&str) -> bool) -> String {
        let mut text = String::new();
        for constraint in self.constraints() {
            let own = constraint.key().filter(|key| may_differ(key));
            if own.is_some() && constraint.variables().next().is_none() {
                text += &format!("{:?}", self.condition_holds(constraint, context));
                continue;
            }
            let variables = constraint.variables().map(|it| it.key.as_str());
            for key in own
                .into_iter()
                .chain(variables.filter(|key| may_differ(key)))
            {
                text += &format!("{:?}", context.value(key));
            }
        }
        text
    }

    fn conditions_hold(&self, context: &dyn Context) -> Truth {
        let conditions = self.conditions.iter();
        Truth::all(conditions.map(|it| self.condition_holds(it, context)))
    }

    fn condition_holds(&self, condition: &Constraint, context: &dyn Context) -> Truth {
        match context.value(condition.key().unwrap_or_default()) {
            KeyValue::Absent => condition.if_absent.into(),
            KeyValue::Chosen => self.allows.into(),
            KeyValue::Unknown => Truth::Maybe,
            KeyValue::Is(value) => match &condition.entries {
                Entries::Patterns(_) => condition.passes_in(&Glob::literal(value), context),
                Entries::Spans(scale, spans) => {
                    let point = scale.read(value);
                    let within = point.is_some_and(|it| spans.iter().any(|s| s.contains(&it)));
                    (within != condition.negated).into()
                }
                Entries::None => condition.negated.into(),
            },
        }
    }

    fn resolved(&self, context: &dyn Context, least: Truth) -> Option<Self> {
        // To allow more, an Allow is read widely and a Deny narrowly.
        let widely = self.allows == (least != Truth::Yes);
        let needed = Truth::certain_if(!widely);
        if self.conditions_hold(context) < needed {
            return None;
        }
        let mut resolved = self.without_principals();
        resolved.conditions.clear();
        resolved.empty_operator = None;
        if self.resource.variables().next().is_some() {
            let keeps_unknown = widely != self.resource.negated;
            let patterns = self.resource.patterns().iter().filter_map(|pattern| {
                let glob = pattern.in_context(context, &Budget::unlimited())?;
                (keeps_unknown || !glob.has_holes()).then(|| as_resource(&glob))?
            });
            let resource = self.resource.with_patterns(patterns.collect());
            if resource.patterns().is_empty() && !resource.negated {
                return None;
            }
            resolved.resource = resource.into();
        }
        Some(resolved)
    }
}

impl Constraint {
    fn passes_in(&self, value: &Glob, context: &dyn Context) -> Truth {
        let budget = Budget::default();
        let matches = |pattern: &Pattern| match pattern.in_context(context, &budget) {
            Some(glob) if glob.has_holes() => {
                let tokens = glob.tokens.iter().map(|token| glob.widened(*token));
                let widest = Glob::new(tokens.collect(), Vec::new(), None);
                Truth::from(widest.covers(value, &budget)).min(Truth::Maybe)
            }
            Some(glob) => glob.covers(value, &budget).into(),
            None => Truth::No,
        };
        match Truth::any(self.patterns().iter().map(matches)) {
            _ if budget.is_spent() => Truth::Maybe,
            matched if self.negated => !matched,
            matched => matched,
        }
    }
}

impl Pattern {
    fn in_context(&self, context: &dyn Context, budget: &Budget) -> Option<Cow<'_, Glob>> {
        let state = |key: &str| match context.value(key) {
            KeyValue::Absent => KeyState::Absent,
            KeyValue::Is(value) => KeyState::Is(value),
            KeyValue::Chosen | KeyValue::Unknown => KeyState::Unknown,
        };
        self.resolve(state, budget)
    }
}

/// The glob as a resource pattern, with a wildcard for each value that is not known.
fn as_resource(glob: &Glob) -> Option<Pattern> {
    let written = |token: &Token| match *token {
        Token::Char(c @ ('*' | '?' | '$')) => format!("${{{c}}}"),
        Token::Char(c) | Token::AnyCase(c) => c.into(),
        Token::One | Token::OneInField => "?".into(),
        Token::Many | Token::ManyInField | Token::Hole(_) => "*".into(),
    };
    let text: String = glob.tokens.iter().map(written).collect();
    let dialect = Dialect {
        variables: true,
        ..Dialect::default()
    };
    Pattern::new(&text, Form::Resource, dialect).ok()
}
