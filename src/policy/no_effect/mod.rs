//! Parts of a policy that can match no request: a grant that gives nothing, or a Deny or a rule
//! that stops nothing. They are warnings, as AWS's lists of formats may be behind AWS.

mod resources;
mod trust;

pub use self::resources::principal_pattern_problem;
use self::resources::{Actions, arn_problem, iam_path_problem};
use super::{
    lint::resource_problem,
    pattern::{Form, Pattern},
    statement::{Kind, Policy, Statement},
};
use crate::model::{FieldPath, Finding, Rule, shortened};

pub fn in_role(policy: &Policy) -> impl Iterator<Item = Finding> {
    policy.statements.iter().flat_map(move |statement| {
        let actions = Actions::new(statement);
        let resources = statement.problems_in(&statement.resource, move |resource| {
            if resource_problem(resource).is_some() {
                return None;
            }
            placeholder(resource)
                .or_else(|| arn_problem(resource, Some(&actions)))
                .or_else(|| iam_path_problem(resource))
        });
        let trust = (policy.kind == Kind::Trust).then(|| trust::problems(statement, policy));
        // In a Deny, IAM's own checks have refused it.
        let empty = empty_operator(statement).filter(|_| statement.allows);
        (resources.chain(conditions(statement)).chain(empty))
            .chain(trust.into_iter().flatten())
            .map(warning)
    })
}

pub fn in_guardrail(policy: &Policy) -> impl Iterator<Item = Finding> {
    policy.statements.iter().flat_map(|statement| {
        let actions = Actions::new(statement);
        let resources = statement.problems_in(&statement.resource, move |resource| {
            placeholder(resource).or_else(|| arn_problem(resource, Some(&actions)))
        });
        let all = resources.chain(conditions(statement));
        all.chain(empty_operator(statement)).map(warning)
    })
}

fn warning((path, message): (FieldPath, String)) -> Finding {
    Finding::warning(Rule::IamNoEffect, path, message)
}

fn empty_operator(statement: &Statement) -> Option<(FieldPath, String)> {
    let message = "lists no keys, so it limits nothing; add a key, or remove the operator";
    Some((statement.path_of_empty_operator()?, message.into()))
}

fn conditions(statement: &Statement) -> impl Iterator<Item = (FieldPath, String)> {
    let constraints = statement.conditions.iter();
    constraints.flat_map(|constraint| statement.problems_in(constraint, value_problem))
}

fn value_problem(value: &Pattern) -> Option<String> {
    let has_star = || value.text.matches('*').count() > value.text.matches("${*}").count();
    placeholder(value).or_else(|| match value.form {
        Form::Exact | Form::AnyCase if has_star() => Some(
            "has a *, which this operator takes as plain text; for a wildcard use StringLike or \
             StringNotLike"
                .into(),
        ),
        Form::Arn => arn_problem(value, None),
        _ => None,
    })
}

/// Text that some tool should have replaced before the policy was applied.
fn placeholder(entry: &Pattern) -> Option<String> {
    let is_key = |name: &str| name.contains(':') && !name.contains("::");
    let mut variables = entry.glob.variables.iter();
    let unknown = variables.find(|v| !v.is_template && v.default.is_none() && !is_key(&v.name));
    if let Some(variable) = unknown {
        return Some(format!(
            "matches nothing, as no request has the key ${{{}}}; if that is a placeholder, fill it in",
            shortened(&variable.name, 80)
        ));
    }
    (!entry.dialect.templates && entry.text.contains("{{") && entry.text.contains("}}"))
        .then(|| "has a {{...}} that nothing has filled in; write the value out".into())
}
