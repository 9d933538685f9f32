//! The rules that name things in IAM: `managedPolicies`, `permissionsBoundary` and `roleNames`.

use std::collections::HashSet;

use super::{
    Evaluation, Guardrail, RoleContext,
    overlap::is_open_ended,
    quote_first_few,
    read::{add_problem, doubtful, invalid},
};
use crate::{
    model::{Budget, ClusterIdentity, FieldPath, Finding, NamespaceInfo, Rule, quoted},
    policy::{Dialect, Form, Pattern, TemplateValues, namespace_templates, namespace_values},
    role::{DeclaredRole, ManagedPolicy, Part, declared::is_iam_name},
};

pub fn managed_policies(entries: &[String], problems: &mut Vec<Finding>) -> Vec<Pattern> {
    let mut read = |(index, entry): (usize, &String)| {
        let at = FieldPath::of("spec.managedPolicies").index(index);
        if !is_policy_arn(entry) {
            let message = format!(
                "{} is not a policy's ARN; write one like arn:aws:iam::aws:policy/NAME",
                quoted(entry)
            );
            add_problem(problems, invalid(at, message));
            return None;
        }
        if entry.ends_with(":policy/*") {
            let message = "vouches for every policy of that account, whatever it allows";
            add_problem(problems, doubtful(at.clone(), message));
        }
        pattern(entry, Form::Arn, at, problems)
    };
    entries.iter().enumerate().filter_map(&mut read).collect()
}

pub fn boundary(entry: &str, problems: &mut Vec<Finding>) -> Option<Pattern> {
    let at = FieldPath::of("spec.permissionsBoundary");
    if entry.contains(['*', '?']) || !(is_policy_arn(entry) || is_name_pattern(entry)) {
        let message = "must be one policy's name or ARN, without wildcards";
        add_problem(problems, invalid(at, message));
        return None;
    }
    pattern(entry, Form::LikeAnyCase, at, problems)
}

/// IAM ignores the case of a name.
pub fn role_names(entries: &[String], problems: &mut Vec<Finding>) -> Vec<Pattern> {
    let mut read = |(index, entry): (usize, &String)| {
        let at = FieldPath::of("spec.roleNames").index(index);
        if !is_name_pattern(entry) {
            let message = format!(
                "{} is not a name in IAM; write one like \"{{{{namespace}}}}_*\", without a path",
                quoted(entry)
            );
            add_problem(problems, invalid(at, message));
            return None;
        }
        let after = entry.split_once("{{namespace}}").map(|(_, after)| after);
        let runs_on = after.is_some_and(|it| it.starts_with(['-', '*']) && it.contains('*'));
        let is_for_everyone = entry.contains('*') && !differs_by_namespace(entry);
        // IAM ignores the case of a name, so a capital letter separates nothing.
        if runs_on || is_open_ended(&entry.to_lowercase()) || is_for_everyone {
            let message = "can match the names of another namespace, whose roles it then hands \
                over; put _ or . between {{namespace}} and a wildcard";
            add_problem(problems, doubtful(at.clone(), message));
        }
        pattern(entry, Form::LikeAnyCase, at, problems)
    };
    entries.iter().enumerate().filter_map(&mut read).collect()
}

fn differs_by_namespace(entry: &str) -> bool {
    entry.contains("{{namespace}}") || !namespace_templates(entry).is_empty()
}

fn is_policy_arn(entry: &str) -> bool {
    entry.starts_with("arn:") && entry.contains(":iam::") && entry.contains(":policy/")
}

fn is_name_pattern(entry: &str) -> bool {
    // What is inside a template is checked when the pattern is read.
    let outside = entry
        .split("{{")
        .map(|it| it.split_once("}}").map_or(it, |it| it.1));
    is_iam_name(
        &outside
            .collect::<Vec<_>>()
            .join("x")
            .replace(['*', '?'], "x"),
    )
}

fn pattern(text: &str, form: Form, at: FieldPath, problems: &mut Vec<Finding>) -> Option<Pattern> {
    Pattern::new(text, form, Dialect::TEMPLATES)
        .inspect_err(|problem| add_problem(problems, invalid(at, problem.to_string())))
        .ok()
}

pub fn filled(listed: &[Pattern], values: &TemplateValues) -> Vec<Pattern> {
    listed.iter().flat_map(|it| values.patterns(it)).collect()
}

pub fn texts(listed: &[Pattern], values: &TemplateValues) -> Vec<String> {
    filled(listed, values)
        .into_iter()
        .map(|it| it.text)
        .collect()
}

/// An entry whose template has no value matches nothing.
pub fn is_listed(listed: &[Pattern], text: &str, values: &TemplateValues) -> bool {
    let mut filled = filled(listed, values).into_iter();
    filled.any(|it| !it.glob.has_holes() && it.matches(text, &Budget::default()))
}

impl Guardrail {
    /// Whether `roleNames` lets the objects of one of the namespaces take this name.
    pub fn hands_over<'a>(
        &self,
        name: &str,
        cluster: &ClusterIdentity,
        namespaces: impl Iterator<Item = &'a NamespaceInfo> + Clone,
    ) -> bool {
        let (lower, wanted) = (name.to_lowercase(), Pattern::plain(name, Form::AnyCase));
        let is_in_name = |it: &&str| it.contains(['*', '?']) || lower.contains(&it.to_lowercase());
        self.rules.role_names.iter().flatten().any(|pattern| {
            let (templates, is_by_name) = (
                pattern.namespace_templates(),
                pattern.text.contains("{{namespace}}"),
            );
            // Filling a pattern in costs far more than ruling a namespace out by its values.
            let mut tried = HashSet::new();
            let mut near = namespaces.clone().filter(|namespace| {
                let own = is_by_name.then(|| vec![namespace.name()]);
                let values = templates
                    .iter()
                    .map(|it| namespace_values(it, namespace).unwrap_or_default());
                let values: Vec<_> = values.chain(own).collect();
                values.iter().all(|it| it.iter().any(is_in_name))
                    && self.selects(&namespace.labels)
                    && tried.insert(values)
            });
            near.any(|namespace| {
                let context = RoleContext {
                    namespace,
                    cluster,
                    exemptions: &[],
                };
                context
                    .template_values()
                    .patterns(pattern)
                    .iter()
                    .any(|it| {
                        let budget = Budget::default();
                        it.matches(name, &budget)
                            || it.glob.has_holes() && it.glob.may_overlap(&wanted.glob, &budget)
                    })
            })
        })
    }

    /// What the `roleNames` of every namespace start with: an entry's first text, and all that comes
    /// before the part that differs.
    pub fn shared_prefixes(&self, cluster: &ClusterIdentity) -> Vec<String> {
        // An empty name is no value, so `{{namespace}}` stays as it is.
        let context = RoleContext {
            namespace: &NamespaceInfo::named(""),
            cluster,
            exemptions: &[],
        };
        let values = context.template_values();
        let entries = self.rules.role_names.iter().flatten();
        let entries = entries.filter(|it| differs_by_namespace(&it.text));
        let texts = entries.flat_map(|it| [it.text.clone(), values.pattern(it).text]);
        let start = |text: String| Some(text.split(['{', '*', '?']).next()?.to_owned());
        texts.filter_map(start).collect()
    }

    pub fn lists_role_names(&self) -> bool {
        self.rules.role_names.iter().any(|it| !it.is_empty())
    }
}

pub fn judge_name(name: &Part<String>, listed: &[Pattern], on: &Evaluation) -> Option<Finding> {
    let (text, values) = (name.value.as_ref()?, &on.template_values);
    if is_listed(listed, text, values) {
        return None;
    }
    let (shown, filled) = (quoted(text), filled(listed, values));
    if let Some(template) = filled.iter().flat_map(|it| &it.glob.variables).next() {
        return Some(on.unknown_template(name.path.clone(), &shown, &template.name));
    }
    let way_out = match filled.as_slice() {
        [] => "it lists none, so ask the platform team to add some".to_owned(),
        all => format!(
            "use one like {}",
            quote_first_few(all.iter().map(|it| it.text.as_str()))
        ),
    };
    let message = format!(
        "{shown} is not a name in IAM that {} gives this namespace (roleNames); {way_out}",
        on.guardrail
    );
    Some(Finding::refusal(Rule::IamName, name.path.clone(), message))
}

pub fn judge_boundary(
    role: &DeclaredRole,
    wanted: &Pattern,
    is_a_teams: &dyn Fn(&ManagedPolicy) -> bool,
    on: &Evaluation,
) -> Option<Finding> {
    let missing_at = role.needs_boundary.as_ref()?;
    let (listed, values) = (std::slice::from_ref(wanted), &on.template_values);
    let demand = format!(
        "{} demands the permissions boundary {} (permissionsBoundary)",
        on.guardrail,
        quoted(texts(listed, values).first().unwrap_or(&wanted.text))
    );
    let refusal = |at: &FieldPath, why| Some(Finding::refusal(Rule::IamBoundary, at.clone(), why));
    let Some(boundary) = &role.boundary else {
        return refusal(
            missing_at,
            format!("{demand}, and the role is not shown to have it; set it"),
        );
    };
    let at = &boundary.text.path;
    let Some(arn) = &boundary.arn else {
        return Some(on.unknown_value(at));
    };
    let mut spellings = [Some(arn.as_str()), boundary.customers_name()]
        .into_iter()
        .flatten();
    if !spellings.any(|it| is_listed(listed, it, values)) {
        return refusal(at, format!("is {}, but {demand}; set that", quoted(arn)));
    }
    let why =
        format!("{demand}, which roleNames lets a team write; the platform team must rename it");
    refusal(at, why).filter(|_| is_a_teams(boundary))
}
