//! How a breach of a ceiling or of a forbidden rule is worded: one sentence for each cause, with
//! what to write instead.

use super::{Evaluation, quote_first_few};
use crate::{
    model::{Budget, Finding, Rule, quoted, shortened},
    policy::{Breach, Constraint, Form, Pattern, Policy, Request, Statement, condition_block},
};

/// Enough to repair a role in one go, and few enough to read.
const MOST_FINDINGS: usize = 10;
const LONGEST_CONDITION: usize = 400;

/// What the guardrail says of a breach.
struct Objection<'a> {
    /// The guardrail's statement that it is about. Breaches of one statement of the role that
    /// share this have one cause.
    about: Option<&'a Statement>,
    /// A template with no value, on which the answer depends.
    unfilled: Option<&'a str>,
    /// Completes "which guardrail NAME ...".
    verdict: String,
    /// Follows the list of the other entries with the same cause.
    advice: String,
}

pub fn forbidden(
    breaches: &[Breach],
    reasons: &[Option<String>],
    evaluation: &Evaluation,
) -> Vec<Finding> {
    findings(Rule::IamForbidden, breaches, evaluation, |breach| {
        let rule = breach.against.as_ref();
        let reason = rule.and_then(|it| reasons.get(it.origin.index?)?.as_deref());
        let reason = reason.map(|reason| format!(": {}", shortened(reason.trim(), 300)));
        let entry = breach.entry.as_deref();
        let remove = match rule {
            Some(rule) if entry.is_none_or(|it| it.contains(['*', '?'])) => format!(
                "name the actions that you need, or add a Deny of {}",
                shortened(&rule.describe(), LONGEST_CONDITION)
            ),
            Some(rule) if rule.resource.texts() != ["*"] => {
                format!("keep its Resource clear of {}", listed(&rule.resource))
            }
            _ => "remove it".into(),
        };
        Objection {
            about: rule,
            unfilled: rule.and_then(Statement::unfilled),
            verdict: "forbids".into(),
            advice: match reason {
                Some(reason) => format!("{reason} ({remove})"),
                None => format!("; {remove}"),
            },
        }
    })
}

/// `written` has the statements of the ceiling and of the exemptions' grants.
pub fn ceiling(breaches: &[Breach], written: &Policy, evaluation: &Evaluation) -> Vec<Finding> {
    findings(
        Rule::IamCeiling,
        breaches,
        evaluation,
        |breach| match &breach.against {
            Some(deny) => denied(deny),
            None => not_allowed(breach, written),
        },
    )
}

fn denied(deny: &Statement) -> Objection<'_> {
    let block = |conditions: &mut dyn Iterator<Item = &Constraint>| {
        shortened(&condition_block(conditions).to_string(), LONGEST_CONDITION).into_owned()
    };
    let when = format!(
        " when {}",
        block(&mut deny.conditions.iter().map(AsRef::as_ref))
    );
    let when = if deny.conditions.is_empty() {
        ""
    } else {
        &when
    };
    let instead = match deny.conditions.iter().find_map(|it| it.opposite()) {
        Some(opposite) => format!("add the condition {}", block(&mut opposite.iter())),
        None => format!(
            "keep the grant clear of {}",
            shortened(&deny.describe(), LONGEST_CONDITION)
        ),
    };
    Objection {
        about: Some(deny),
        unfilled: deny.unfilled(),
        verdict: "does not allow".into(),
        advice: format!(
            "; its {} denies that{when}, so {instead}, or repeat the Deny",
            deny.path()
        ),
    }
}

fn not_allowed<'a>(breach: &Breach, ceiling: &'a Policy) -> Objection<'a> {
    let budget = Budget::default();
    let example = breach.example.as_ref().ok();
    // The ceiling's own Denies are named by the breach, so this is one among an exemption's grants.
    let denying = ceiling.denies().find(|deny| {
        example.is_some_and(|it| {
            deny.action.passes(&it.action, &budget) && deny.resource.passes(&it.resource, &budget)
        }) && deny.conditions.is_empty()
    });
    if let Some(deny) = denying {
        let mut objection = denied(deny);
        objection.advice = objection.advice.replacen("; its", "; its exemption's", 1);
        return objection;
    }
    let has_action = |allow: &&Statement| match example {
        Some(example) => allow.action.passes(&example.action, &budget),
        None => allow.services & breach.grant.services != 0,
    };
    let allows: Vec<_> = ceiling.allows().filter(has_action).collect();
    let has_resource =
        |allow: &&Statement| example.is_some_and(|it| allow.resource.passes(&it.resource, &budget));
    let nearest = allows
        .iter()
        .copied()
        .find(has_resource)
        .or(allows.first().copied());
    let (about, advice) = match (example, nearest) {
        (Some(example), Some(allow)) => (nearest, allowed_elsewhere(example, allow, &allows)),
        _ => allowed_in_part(breach, ceiling),
    };
    Objection {
        about,
        unfilled: allows.iter().find_map(|it| it.unfilled()),
        verdict: "does not allow".into(),
        advice,
    }
}

/// For an action that the ceiling allows, on other resources or under conditions.
fn allowed_elsewhere(example: &Request, allow: &Statement, all: &[&Statement]) -> String {
    let budget = Budget::default();
    let runs_on = |pattern: &Pattern| pattern.runs_on_to(&example.resource, &budget);
    let mut granted = all.iter().filter(|allow| !allow.resource.negated);
    let in_fields = if granted.any(|allow| allow.resource.patterns().iter().any(runs_on)) {
        ", where each wildcard keeps to its field of the ARN"
    } else {
        ""
    };
    let more = match all.len() {
        0 | 1 => String::new(),
        count => format!(", and in {} more of its statements", count - 1),
    };
    let action = shortened(&example.action, 160);
    format!(
        "; it allows {action} on {}{more}{in_fields}, so write that instead",
        where_and_when(allow)
    )
}

/// For an action that the ceiling allows nowhere. It may allow others that the entry matches.
fn allowed_in_part<'a>(breach: &Breach, ceiling: &'a Policy) -> (Option<&'a Statement>, String) {
    let (entry, budget) = (breach.entry.as_deref().unwrap_or("*"), Budget::default());
    let entry = Pattern::plain(entry, Form::Action);
    let within = |allow: &'a Statement| {
        let actions = allow
            .action
            .patterns()
            .iter()
            .filter(|_| !allow.action.negated);
        let actions = actions.filter(|it| entry.glob.covers(&it.glob, &budget));
        let actions: Vec<_> = actions.map(|it| it.text.as_str()).collect();
        (!actions.is_empty()).then_some((allow, actions))
    };
    let Some((allow, actions)) = ceiling.allows().find_map(within) else {
        let what = if entry.glob.is_literal() {
            "remove it"
        } else {
            "name only actions that it allows"
        };
        return (
            None,
            format!("; {what}, or ask the platform team for an IamExemption"),
        );
    };
    let (actions, allowed) = (quote_first_few(actions), where_and_when(allow));
    let advice = format!("; write {actions} on {allowed} instead, as `portreeve narrow` does");
    (Some(allow), advice)
}

fn where_and_when(allow: &Statement) -> String {
    let resources = listed(&allow.resource);
    if allow.conditions.is_empty() {
        return resources;
    }
    let block = condition_block(allow.conditions.iter().map(AsRef::as_ref)).to_string();
    format!(
        "{resources} with the condition {}",
        shortened(&block, LONGEST_CONDITION)
    )
}

fn listed(resources: &Constraint) -> String {
    let but = if resources.negated {
        "anything but "
    } else {
        ""
    };
    format!(
        "{but}{}",
        quote_first_few(resources.texts().iter().map(String::as_str))
    )
}

/// One finding for each cause, at the first entry that has it.
fn findings<'a>(
    rule: Rule,
    breaches: &'a [Breach],
    evaluation: &Evaluation,
    object: impl Fn(&'a Breach) -> Objection<'a>,
) -> Vec<Finding> {
    let mut causes = Vec::<(&Breach, Objection, Vec<&str>)>::new();
    for breach in breaches {
        let objection = object(breach);
        let origin = |objection: &Objection<'a>| objection.about.map(|it| &it.origin);
        let same = causes.iter_mut().find(|(first, theirs, _)| {
            first.grant.origin == breach.grant.origin
                && origin(theirs) == origin(&objection)
                && first.example.as_ref().err() == breach.example.as_ref().err()
                && first.doubt == breach.doubt
        });
        match same {
            Some((_, _, others)) => others.extend(breach.entry.as_deref()),
            None => causes.push((breach, objection, Vec::new())),
        }
    }
    let causes = causes.into_iter().take(MOST_FINDINGS);
    causes
        .map(|(breach, objection, others)| {
            describe(rule.clone(), breach, &objection, others, evaluation)
        })
        .collect()
}

fn describe(
    rule: Rule,
    breach: &Breach,
    objection: &Objection,
    others: Vec<&str>,
    evaluation: &Evaluation,
) -> Finding {
    let (path, guardrail) = (breach.path.clone(), &evaluation.guardrail);
    let entry = breach
        .entry
        .as_deref()
        .map_or_else(|| "NotAction".into(), quoted);
    if let Some(template) = objection.unfilled {
        return evaluation.unknown_template(path, &entry, template);
    }
    let also = if others.is_empty() {
        String::new()
    } else {
        format!(", and the same goes for {}", quote_first_few(others))
    };
    let example = match &breach.example {
        Ok(example) => example,
        Err(reason) => {
            let message = format!("{entry} cannot be shown to keep {guardrail}{also}: {reason}");
            return Finding::refusal(Rule::IamUndecided, path, message);
        }
    };
    let request = if breach.is_of_future_action() {
        let resource = shortened(&example.resource, 320);
        format!(
            "actions that AWS may add, on {resource}{}",
            example.circumstances()
        )
    } else {
        example.to_string()
    };
    let (allows, aside) = match &breach.doubt {
        Some((doubted, why)) => (
            "may allow",
            format!(" ({doubted} does not count, because {why})"),
        ),
        None => ("allows", run_on_advice(breach, example).to_owned()),
    };
    let Objection {
        verdict, advice, ..
    } = objection;
    let message =
        format!("{entry} {allows} {request}, which {guardrail} {verdict}{also}{advice}{aside}");
    Finding::refusal(rule, path, message)
}

/// The example may be an ARN that cannot exist, reached by a wildcard that ran past its field.
fn run_on_advice(breach: &Breach, example: &Request) -> &'static str {
    let (resource, budget) = (&breach.grant.resource, Budget::default());
    let patterns = resource.patterns().iter();
    let mut matching = patterns
        .filter(|pattern| pattern.matches(&example.resource, &budget))
        .peekable();
    let runs_on = matching.peek().is_some()
        && matching.all(|pattern| pattern.runs_on_to(&example.resource, &budget));
    if runs_on && !resource.negated {
        " (in a role, a wildcard can match colons: write out the ARN's partition, region and \
             account)"
    } else {
        ""
    }
}
