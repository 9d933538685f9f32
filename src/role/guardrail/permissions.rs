//! What a role may do: the ceiling and the forbidden rules.

use serde_json::json;

use super::{Evaluation, read::add_problem, resource::ForbiddenRule, wording};
use crate::{
    model::{FieldPath, Finding, Step},
    policy::{Ceiling, NoValue, Policy, Question, Template, namespace_values},
};

/// Breaches with one cause make one finding, so more are sought than are shown.
const MOST_BREACHES: usize = 40;

/// The rules as one policy that allows what they forbid, with a statement for each.
#[derive(Debug, PartialEq)]
pub struct Forbidden {
    pub template: Template,
    pub reasons: Vec<Option<String>>,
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
        let rules = match self
            .template
            .fill_forbidden(&evaluation.template_values, role)
        {
            Ok(rules) => rules,
            Err(missing) => return vec![evaluation.no_value(&missing)],
        };
        let (place, budget) = (evaluation.place(), &evaluation.budget);
        let breaches = Question::Disjoint.breaches_at(place, role, &rules, MOST_BREACHES, budget);
        wording::forbidden(&breaches, &self.reasons, evaluation)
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

impl<'a> Evaluation<'a> {
    /// The ceiling with the exemptions' grants, as far as they bear on the role.
    pub(super) fn ceiling(
        &self,
        template: &Template,
        role: &Policy,
    ) -> Result<Ceiling<'a>, NoValue> {
        let grants = self.exemptions.iter().filter_map(|it| it.grants.as_ref());
        let grants = grants.filter_map(|it| it.fill_ceiling(&self.template_values, role).ok());
        Ok(Ceiling {
            grants: grants.filter(|it| it.allows().next().is_some()).collect(),
            ..Ceiling::new(
                template.fill_ceiling(&self.template_values, role)?,
                self.place(),
            )
        })
    }
}

/// `namespace_templates` are those of the guardrail.
pub fn ceiling(
    role: &Policy,
    template: &Template,
    namespace_templates: &[String],
    evaluation: &Evaluation,
) -> Vec<Finding> {
    let breaches = match evaluation.ceiling(template, role) {
        Ok(ceiling) => ceiling.breaches(role, MOST_BREACHES, &evaluation.budget),
        Err(missing) => return vec![evaluation.no_value(&missing)],
    };
    if breaches.is_empty() {
        return Vec::new();
    }
    let grants = evaluation
        .exemptions
        .iter()
        .filter_map(|it| it.grants.as_ref());
    let written = [template].into_iter().chain(grants);
    let written = written.filter_map(|it| it.fill(&evaluation.template_values).ok());
    let written = Policy::new(written.flat_map(|it| it.statements).collect());
    let mut findings = wording::ceiling(&breaches, &written, evaluation);
    let mut templates = namespace_templates.iter();
    let missing = templates.find_map(|it| namespace_values(it, evaluation.namespace).err());
    if let (Some(missing), Some(first)) = (missing, findings.first_mut()) {
        first.message += &format!(" ({missing}, so what uses it matches nothing)");
    }
    findings
}
