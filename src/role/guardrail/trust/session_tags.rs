//! The tags that a caller may put on its session. In `aws:PrincipalTag`, a session tag overrides
//! the role's tag of the same key, so `tagKeys` limits both.

use std::cell::LazyCell;

use super::{POD_NAMESPACE, first_breach, is_clusters_issuer, own_pattern};
use crate::{
    model::{Finding, Rule, quoted},
    policy::{
        Constraint, Form, POD_IDENTITY_TAGS, Pattern, Policy, Principal, PrincipalKind, Statement,
        TAG_SESSION,
    },
    role::guardrail::{Evaluation, quote_first_few},
};

const TAG_KEYS: &str = "aws:TagKeys";

/// Services that take no session tags from whoever passes them a role.
const UNTAGGED_SERVICES: [&str; 3] = [
    "ec2.amazonaws.com",
    "ecs-tasks.amazonaws.com",
    "lambda.amazonaws.com",
];

pub fn judge(policy: &Policy, evaluation: &Evaluation) -> impl Iterator<Item = Finding> {
    let allowed = LazyCell::new(|| allowed_tags(evaluation));
    // Once the budget is spent nothing can be ruled out, so every statement is judged.
    let tagging = policy.allows().filter(|allow| {
        let budget = &evaluation.budget;
        evaluation.tag_keys.is_some()
            && (allow.action.passes(TAG_SESSION, budget) || budget.is_spent())
    });
    tagging.filter_map(move |allow| {
        let mut callers = allow.principals.iter();
        callers.find_map(|who| {
            chooses_tags(who, allow, evaluation)
                .then(|| finding(who, allow, policy, &allowed, evaluation))?
        })
    })
}

/// EKS writes Pod Identity's tags, and a ServiceAccount's token has no claim that carries any.
fn chooses_tags(who: &Principal, allow: &Statement, evaluation: &Evaluation) -> bool {
    let is_untagged = who.kind == PrincipalKind::Service
        && UNTAGGED_SERVICES.contains(&who.name.to_lowercase().as_str());
    // `sts:*` for such a service passes no tags. Naming the action says that its author expects
    // some, and AWS does not promise otherwise.
    let asks_by_name = || {
        let mut actions = allow.action.patterns().iter();
        actions.any(|action| action.text.eq_ignore_ascii_case(TAG_SESSION))
    };
    !who.is_pod_identity()
        && !is_clusters_issuer(who, evaluation)
        && (!is_untagged || asks_by_name())
}

/// Allows every other action, and tags that `tagKeys` lists. Any caller could claim Pod Identity's
/// tags, so those pass only when they name the role's own namespace.
fn allowed_tags(evaluation: &Evaluation) -> Policy {
    let key = |text| Pattern::plain(text, Form::LikeAnyCase);
    let listed = || {
        evaluation
            .tag_keys
            .into_iter()
            .flatten()
            .map(|listed| key(&listed.text))
    };
    let with_pods = listed().chain(POD_IDENTITY_TAGS.map(key));
    let namespace = own_pattern("{{namespace}}", Form::Exact, evaluation);
    let anything = || Statement::allow(Constraint::actions(["*"]), Constraint::resource("*"));
    let mut others = Constraint::actions([TAG_SESSION]);
    others.negated = true;
    Policy::new(vec![
        Statement::allow(others, Constraint::resource("*")),
        anything().when([Constraint::for_all_values(TAG_KEYS, listed().collect())]),
        anything().when([
            Constraint::for_all_values(TAG_KEYS, with_pods.collect()),
            Constraint::condition(POD_NAMESPACE, vec![namespace]),
        ]),
    ])
}

fn finding(
    who: &Principal,
    allow: &Statement,
    policy: &Policy,
    allowed: &Policy,
    evaluation: &Evaluation,
) -> Option<Finding> {
    let breach = first_breach(who, allow, None, policy, allowed, evaluation)?;
    let (name, guardrail) = (quoted(&who.name), &evaluation.guardrail);
    let why = match (&breach.example, &breach.doubt) {
        (Err(reason), _) => format!(" ({reason})"),
        (_, Some((doubted, why))) => format!(" ({doubted} does not count, because {why})"),
        _ => String::new(),
    };
    let (listed, limit) = match evaluation.tag_keys.unwrap_or_default() {
        [] => ("no tags".to_owned(), String::new()),
        keys => (
            format!(
                "only {}",
                quote_first_few(keys.iter().map(|key| key.text.as_str()))
            ),
            format!(", or limit {TAG_KEYS} to those with ForAllValues:StringEquals"),
        ),
    };
    let message = format!(
        "with {TAG_SESSION}, {name} may choose session tags that outrank the role's own{why}, \
         and {guardrail} allows {listed} (tagKeys); do without that action{limit}"
    );
    Some(Finding::refusal(Rule::IamTags, breach.path, message))
}
