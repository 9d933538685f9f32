//! What a role may do, as plain lists of patterns that can be shown and searched.

use std::sync::LazyLock;

use serde::Serialize;

use super::{
    effective::EffectivePolicy,
    evaluate::Call,
    glob::Token,
    pattern::{Form, Pattern},
    statement::{Constraint, Statement},
};
use crate::model::{Budget, FieldPath};

/// A limit that would split one Allow into more parts than this is left out.
const MOST_PARTS: usize = 256;

static ANYTHING: LazyLock<Pattern> = LazyLock::new(|| Pattern::plain("*", Form::Resource));

/// Each of some actions on each of some resources. Only `*` and `?` are special in the patterns.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    /// The Allow that it comes from.
    #[serde(skip)]
    pub statement: FieldPath,
    pub actions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except_actions: Vec<String>,
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except_resources: Vec<String>,
}

/// The strings that match one of the first patterns and none of the second.
#[derive(Clone, PartialEq)]
struct Names<'a> {
    any: Vec<&'a Pattern>,
    except: Vec<&'a Pattern>,
}

#[derive(Clone, PartialEq)]
struct Part<'a> {
    actions: Names<'a>,
    resources: Names<'a>,
}

impl EffectivePolicy {
    /// At least all that a `resolved` policy allows of the actions that match the pattern. What a
    /// Deny or a limit takes is left out wherever lists of patterns can say so.
    pub fn permissions(&self, actions: &Pattern) -> Vec<Permission> {
        let mut permissions = Vec::new();
        let is_near = |statement: &&Statement| statement.services & actions.glob.services != 0;
        for allow in self.merged.allows().filter(is_near) {
            let whole = Part {
                actions: Names::of(&allow.action).within(&[actions], &Budget::unlimited()),
                resources: Names::of(&allow.resource),
            };
            if whole.is_empty() {
                continue;
            }
            let parts = self.narrowed(&whole).unwrap_or_else(|| vec![whole]);
            permissions.extend(parts.iter().map(|part| part.to_permission(allow)));
        }
        permissions
    }

    /// Whether a `resolved` policy may allow the call's action on any resource.
    pub fn may_take_action_of(&self, call: &Call) -> bool {
        self.merged.allows().any(|it| it.names_action_of(call))
            && !(self.permissions(&Pattern::plain(&call.action.head(), Form::Action))).is_empty()
    }

    /// `None` if the budget ran out.
    fn narrowed<'a>(&'a self, whole: &Part<'a>) -> Option<Vec<Part<'a>>> {
        let (mut parts, budget) = (vec![whole.clone()], Budget::default());
        for limit in self
            .limits
            .iter()
            .filter(|it| !it.has_allow_of_everything())
        {
            let mut limited = Vec::new();
            for part in &parts {
                let within = limit.allows().map(|allow| part.within(allow, &budget));
                let within: Vec<_> = within.filter(|it| !it.is_empty()).collect();
                if within.contains(part) {
                    limited.push(part.clone());
                } else {
                    limited.extend(within);
                }
            }
            if limited.len() <= MOST_PARTS {
                parts = limited;
            }
        }
        for deny in self.merged.denies() {
            let rest = parts.into_iter().flat_map(|it| it.without(deny, &budget));
            parts = rest.filter(|part| !part.is_empty()).collect();
        }
        (!budget.is_spent()).then_some(parts)
    }
}

impl<'a> Part<'a> {
    fn is_empty(&self) -> bool {
        self.actions.any.is_empty() || self.resources.any.is_empty()
    }

    fn within(&self, allow: &'a Statement, budget: &Budget) -> Self {
        Self {
            actions: self.actions.select(&allow.action, true, budget),
            resources: self.resources.select(&allow.resource, true, budget),
        }
    }

    /// The actions that the Deny covers, and the others.
    fn without(self, deny: &'a Statement, budget: &Budget) -> [Self; 2] {
        let (covered, others) = (self.actions.any.iter().copied())
            .partition(|action| covers(&deny.action, action, budget));
        let with = |any| Names {
            any,
            except: self.actions.except.clone(),
        };
        let covered = Self {
            actions: with(covered),
            resources: self.resources.select(&deny.resource, false, budget),
        };
        let mut others = with(others);
        if covered.resources.any.is_empty() {
            others = others.select(&deny.action, false, budget);
        }
        let others = Self {
            actions: others,
            resources: self.resources,
        };
        [covered, others]
    }

    fn to_permission(&self, allow: &Statement) -> Permission {
        let written = |patterns: &[&Pattern]| patterns.iter().map(|it| it.text.clone()).collect();
        // A plain `*` is widened to `?`, which is safe only among what is allowed.
        let is_wildcard = |token: &Token| matches!(token, Token::Char('*' | '?'));
        let excepted = self.resources.except.iter();
        let excepted = excepted.filter(|it| !it.glob.tokens.iter().any(is_wildcard));
        Permission {
            statement: allow.path(),
            actions: written(&self.actions.any),
            except_actions: written(&self.actions.except),
            resources: self.resources.any.iter().map(|it| as_glob(it)).collect(),
            except_resources: excepted.map(|it| as_glob(it)).collect(),
        }
    }
}

impl<'a> Names<'a> {
    fn of(constraint: &'a Constraint) -> Self {
        let listed = constraint.patterns().iter().collect();
        let (any, except) = if constraint.negated {
            (vec![&*ANYTHING], listed)
        } else {
            (listed, Vec::new())
        };
        Self { any, except }
    }

    /// Those that pass the constraint, or those that do not.
    fn select(&self, constraint: &'a Constraint, passing: bool, budget: &Budget) -> Self {
        let listed: Vec<_> = constraint.patterns().iter().collect();
        if passing == constraint.negated {
            self.outside(&listed, budget)
        } else {
            self.within(&listed, budget)
        }
    }

    fn within(&self, others: &[&'a Pattern], budget: &Budget) -> Self {
        let mut any = Vec::new();
        for &ours in &self.any {
            budget.spend(others.len());
            let met = others.iter().copied().filter(|it| meet(it, ours, budget));
            let met: Vec<_> = met.collect();
            let is_inside = |it: &&Pattern| ours.glob.covers(&it.glob, budget);
            let holds_ours = |it: &&Pattern| it.glob.covers(&ours.glob, budget);
            if met.iter().all(is_inside) && !met.iter().any(holds_ours) {
                any.extend(met);
            } else {
                any.push(ours);
            }
        }
        any.dedup();
        let except = Vec::new();
        Self { any, except }.outside(&self.except, budget)
    }

    fn outside(&self, others: &[&'a Pattern], budget: &Budget) -> Self {
        budget.spend(others.len() * self.any.len());
        let mut any = self.any.clone();
        any.retain(|ours| !others.iter().any(|it| it.glob.covers(&ours.glob, budget)));
        let mut except = [&self.except, others].concat();
        except.retain(|it| any.iter().any(|ours| meet(it, ours, budget)));
        Self { any, except }
    }
}

/// False only if no string matches both.
fn meet(a: &Pattern, b: &Pattern, budget: &Budget) -> bool {
    match (a.glob.is_literal(), b.glob.is_literal()) {
        (true, _) => b.glob.covers(&a.glob, budget),
        (_, true) => a.glob.covers(&b.glob, budget),
        _ => a.glob.may_overlap(&b.glob, budget),
    }
}

/// True only if every string that matches the pattern passes the constraint.
fn covers(constraint: &Constraint, pattern: &Pattern, budget: &Budget) -> bool {
    let mut entries = constraint.patterns().iter();
    if constraint.negated {
        !entries.any(|entry| meet(entry, pattern, budget))
    } else {
        entries.any(|entry| entry.glob.covers(&pattern.glob, budget))
    }
}

fn as_glob(resource: &Pattern) -> String {
    let written = |token: &Token| match *token {
        Token::Char('*' | '?') | Token::One | Token::OneInField => '?',
        Token::Char(c) | Token::AnyCase(c) => c,
        Token::Many | Token::ManyInField | Token::Hole(_) => '*',
    };
    resource.glob.tokens.iter().map(written).collect()
}
