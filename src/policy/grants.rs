//! Through which statements a role may take an action on a resource.

use std::ops::ControlFlow;

use super::{
    compare::{Comparison, Question},
    effective::EffectivePolicy,
    evaluate::{Call, Context, Truth},
    request::Request,
    statement::{Constraint, Policy, Statement},
};
use crate::model::{Budget, FieldPath};

/// An action and a resource. With wildcards, it means any one of the calls that match.
pub struct Wanted {
    policy: Policy,
    /// Set if neither has a wildcard.
    exact: Option<(Call, Request)>,
}

/// An Allow through which a role may do something.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Of the entry of its `Action`.
    pub path: FieldPath,
    /// It turns on something that the context does not know.
    pub conditional: bool,
    /// The statement itself has conditions or variables.
    pub has_conditions: bool,
    /// `None` if no request was found that shows it.
    pub example: Option<Request>,
}

impl Wanted {
    pub fn new(action: &str, resource: &str) -> Self {
        let statement = Statement::allow(
            Constraint::actions([action]),
            Constraint::resource(resource),
        );
        let mut patterns = statement.constraints().flat_map(Constraint::patterns);
        let exact = patterns.all(|it| it.glob.is_literal()).then(|| {
            let request = Request {
                action: action.to_owned(),
                resource: resource.to_owned(),
                ..Request::default()
            };
            (Call::new(action, resource), request)
        });
        drop(patterns);
        Self {
            policy: Policy::new(vec![statement]),
            exact,
        }
    }

    /// False only if the Allow applies to none of the calls.
    fn may_meet(&self, allow: &Statement) -> bool {
        let budget = Budget::unlimited();
        let overlap = |ours: &Constraint, theirs: &Constraint| {
            let mut pairs = (ours.patterns().iter())
                .flat_map(|ours| theirs.patterns().iter().map(move |theirs| (ours, theirs)));
            theirs.negated || pairs.any(|(a, b)| a.glob.may_overlap(&b.glob, &budget))
        };
        self.policy.allows().any(|wanted| {
            wanted.services & allow.services != 0
                && overlap(&wanted.action, &allow.action)
                && overlap(&wanted.resource, &allow.resource)
        })
    }
}

impl EffectivePolicy {
    /// The Allows that the Denies and the limits do not wholly take back.
    pub fn grants(&self, wanted: &Wanted, context: &dyn Context) -> Vec<Grant> {
        match &wanted.exact {
            Some((call, request)) => {
                let allows = self.allowing(call, context).into_iter();
                let grant = |(allow, truth): (&Statement, Truth)| {
                    let budget = Budget::unlimited();
                    let mut entries = allow.action.patterns().iter();
                    let entry = entries.position(|it| it.glob.covers(&call.action, &budget));
                    Grant {
                        path: allow.path_of(&allow.action, entry),
                        conditional: truth != Truth::Yes,
                        has_conditions: allow.has_conditions(),
                        example: if allow.conditions.is_empty() && truth == Truth::Yes {
                            Some(request.clone())
                        } else {
                            self.meeting(allow, wanted).and_then(|(_, example)| example)
                        },
                    }
                };
                allows.map(grant).collect()
            }
            None => self.grants_of_patterns(wanted, context),
        }
    }

    fn grants_of_patterns(&self, wanted: &Wanted, context: &dyn Context) -> Vec<Grant> {
        let near: Vec<_> = self
            .merged
            .allows()
            .filter(|it| wanted.may_meet(it))
            .collect();
        if near.is_empty() {
            return Vec::new();
        }
        let readings = (self.has_conditions())
            .then(|| [Truth::Maybe, Truth::Yes].map(|least| self.resolved(context, least)));
        let grant = |allow: &Statement| {
            let in_reading = |reading: &Self| {
                let mut same = reading
                    .merged
                    .allows()
                    .filter(|it| it.origin == allow.origin);
                same.find_map(|same| reading.meeting(same, wanted))
            };
            let (path, example, conditional) = match &readings {
                None => {
                    let (path, example) = self.meeting(allow, wanted)?;
                    let conditional = example.is_none();
                    (path, example, conditional)
                }
                Some([possible, certain]) => match in_reading(certain) {
                    Some((path, Some(example))) if allow.conditions.is_empty() => {
                        (path, Some(example), false)
                    }
                    certain => {
                        let (path, _) = in_reading(possible)?;
                        // Only the policy as it was written gives an example with its context.
                        let example = self.meeting(allow, wanted).and_then(|it| it.1);
                        (path, example, certain.is_none_or(|it| it.1.is_none()))
                    }
                },
            };
            Some(Grant {
                path,
                conditional,
                has_conditions: allow.has_conditions(),
                example,
            })
        };
        near.into_iter().filter_map(grant).collect()
    }

    /// The entry of the Allow that meets a wanted call in some context, and that call if one was
    /// found. `None` proves that there is none.
    fn meeting(&self, allow: &Statement, wanted: &Wanted) -> Option<(FieldPath, Option<Request>)> {
        let statements = [allow].into_iter().chain(self.merged.denies());
        let (alone, budget) = (
            Policy::new(statements.cloned().collect()),
            Budget::default(),
        );
        let mut found = None;
        Comparison::new(Question::Disjoint, &alone, &wanted.policy, &budget)
            .limited_by(&self.limits)
            .each_failure(|failure| {
                let path = allow.path_of(&allow.action, failure.entry);
                found = Some((path, failure.example.ok()));
                ControlFlow::Break(())
            });
        found
    }
}
