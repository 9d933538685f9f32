//! What a role may do: the ceiling and the forbidden rules, and how each is worded.

use std::cell::LazyCell;

use serde_json::json;

use super::{Evaluation, quote_first_few, read::add_problem, resource::ForbiddenRule};
use crate::{
    model::{Budget, FieldPath, Finding, Rule, Step, quoted, shortened},
    policy::{Breach, Pattern, Policy, Question, Request, Statement, Template},
};

/// Enough to repair a role in one go, and few enough to read.
const MOST_BREACHES: usize = 10;

/// The rules as one policy that allows what they forbid, with a statement for each.
#[derive(Debug, PartialEq)]
pub struct Forbidden {
    template: Template,
    reasons: Vec<Option<String>>,
}

impl Forbidden {
    pub fn read(rules: Vec<ForbiddenRule>, problems: &mut Vec<Finding>) -> Option<Self> {
        if rules.is_empty() {
            return None;
        }
        let statements: Vec<_> = (rules.iter())
            .map(|rule| {
                let resources = rule.resources.clone().unwrap_or_else(|| vec!["*".into()]);
                json!({"Effect": "Allow", "Action": rule.actions, "Resource": resources})
            })
            .collect();
        let document = json!({"Version": "2012-10-17", "Statement": statements});
        let (template, findings) = Template::parse(&document, &FieldPath::default());
        for finding in findings {
            let path = as_written(&finding.path);
            add_problem(problems, Finding { path, ..finding });
        }
        Some(Self {
            template: template?,
            reasons: rules.into_iter().map(|rule| rule.reason).collect(),
        })
    }

    pub fn judge(&self, role: &Policy, evaluation: &Evaluation) -> Vec<Finding> {
        let rules = self
            .template
            .fill_forbidden(&evaluation.template_values, role);
        let breaches = Question::Disjoint.breaches(role, &rules, MOST_BREACHES, &evaluation.budget);
        let finding = |breach: &Breach| {
            let rule = breach.against.as_ref().and_then(|rule| rule.origin.index);
            let reason = rule.and_then(|rule| self.reasons.get(rule)?.as_deref());
            let reason = reason.map(|reason| format!(": {}", shortened(reason.trim(), 300)));
            let verdict = |_: &Request| format!("forbids{}", reason.as_deref().unwrap_or_default());
            describe(Rule::IamForbidden, breach, &rules, evaluation, &verdict)
        };
        breaches.iter().map(finding).collect()
    }
}

/// Turns `Statement[0].Action[1]` into `spec.forbidden[0].actions[1]`.
fn as_written(path: &FieldPath) -> FieldPath {
    let steps = path.steps().iter().skip(1);
    steps.fold(FieldPath::of("spec.forbidden"), |path, step| match step {
        Step::Index(index) => path.index(*index),
        Step::Key(key) if key == "Action" => path.key("actions"),
        Step::Key(_) => path.key("resources"),
    })
}

pub fn ceiling(role: &Policy, template: &Template, evaluation: &Evaluation) -> Vec<Finding> {
    let ceiling = template.fill_ceiling(&evaluation.template_values, role);
    let real = role.on_real_resources();
    let breaches = Question::Within.breaches(&real, &ceiling, MOST_BREACHES, &evaluation.budget);
    let written = LazyCell::new(|| template.fill(&evaluation.template_values, role));
    let finding = |breach: &Breach| {
        let verdict = |example: &Request| match &breach.against {
            Some(deny) => format!(
                "does not; its {} denies that, so narrow the grant or repeat the Deny",
                deny.path()
            ),
            None => format!("does not{}", what_is_allowed(example, &written)),
        };
        describe(Rule::IamCeiling, breach, &ceiling, evaluation, &verdict)
    };
    breaches.iter().map(finding).collect()
}

/// Where the ceiling does allow the action, if anywhere.
fn what_is_allowed(example: &Request, ceiling: &Policy) -> String {
    let (action, budget) = (&example.action, Budget::default());
    let mut allows = ceiling
        .allows()
        .filter(|allow| allow.action.passes(action, &budget));
    let runs_on = |pattern: &Pattern| pattern.runs_on_to(&example.resource, &budget);
    let mut granted = allows.clone().filter(|allow| !allow.resource.negated);
    let in_fields = if granted.any(|allow| allow.resource.patterns().iter().any(runs_on)) {
        ", where each wildcard keeps to its field of the ARN"
    } else {
        ""
    };
    let Some(allow) = allows.next() else {
        return String::new();
    };
    let resources = quote_first_few(allow.resource.patterns().iter().map(|p| p.text.as_str()));
    let except = if allow.resource.negated {
        "anything but "
    } else {
        ""
    };
    let conditions = match allow.conditions.as_slice() {
        [] => String::new(),
        tests => format!(
            " with a condition on {}",
            quote_first_few(tests.iter().map(|t| &*t.spelling.key))
        ),
    };
    let more = match allows.count() {
        0 => String::new(),
        more => format!(", and in {more} more of its statements"),
    };
    let action = shortened(action, 160);
    format!("; it allows {action} on {except}{resources}{conditions}{more}{in_fields}")
}

/// `verdict` completes "which guardrail NAME ...".
fn describe(
    rule: Rule,
    breach: &Breach,
    reference: &Policy,
    evaluation: &Evaluation,
    verdict: &dyn Fn(&Request) -> String,
) -> Finding {
    let (path, guardrail) = (breach.path.clone(), &evaluation.guardrail);
    let entry = breach
        .entry
        .as_deref()
        .map_or_else(|| "NotAction".into(), quoted);
    if let Some(template) = unfilled(breach, reference) {
        return evaluation.unknown_template(path, &entry, template);
    }
    let message = match (&breach.example, &breach.doubt) {
        (Err(reason), _) => {
            let message = format!("{entry} cannot be shown to keep {guardrail}: {reason}");
            return Finding::refusal(Rule::IamUndecided, path, message);
        }
        (Ok(example), None) => {
            let (verdict, advice) = (verdict(example), run_on_advice(breach, example));
            format!("{entry} allows {example}, which {guardrail} {verdict}{advice}")
        }
        (Ok(example), Some((doubted, why))) => format!(
            "{entry} may allow {example}, which {guardrail} {} ({doubted} does not count, because {why})",
            verdict(example)
        ),
    };
    Finding::refusal(rule, path, message)
}

/// A template with no value, in a statement that bears on the breach.
fn unfilled<'a>(breach: &'a Breach, reference: &'a Policy) -> Option<&'a str> {
    if let Some(against) = &breach.against {
        return against.unfilled();
    }
    let budget = Budget::default();
    let bears = |allow: &&Statement| match &breach.example {
        Ok(example) => allow.action.passes(&example.action, &budget),
        Err(_) => allow.services & breach.grant.services != 0,
    };
    reference
        .allows()
        .filter(bears)
        .find_map(Statement::unfilled)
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
