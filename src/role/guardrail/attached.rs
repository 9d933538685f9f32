//! `attachedDenies`: statements that the platform adds to every role.

use std::sync::Arc;

use serde_json::{Value, json};

use super::read::{add_problem, invalid};
use crate::{
    model::{FieldPath, Finding, NamespaceInfo, Step},
    policy::{
        self, Kind, NoValue, Policy, Statement, Template, TemplateValues, namespace_templates,
    },
    role::{document::VERSION, numbers},
};

const PATH: &str = "spec.attachedDenies";

/// A template for each statement, so that one with no value does not keep the others from a role.
#[derive(Debug, Default, PartialEq)]
pub struct AttachedDenies(Vec<Template>);

impl AttachedDenies {
    pub fn read(statements: &[Value], problems: &mut Vec<Finding>) -> Self {
        let mut templates = Vec::new();
        for (index, statement) in statements.iter().enumerate() {
            let at = FieldPath::of(PATH).index(index);
            let document = json!({"Version": VERSION, "Statement": statement});
            if statement
                .get("Effect")
                .is_none_or(|effect| effect != "Deny")
            {
                let message = "must be a statement whose Effect is \"Deny\"";
                add_problem(problems, invalid(at, message));
                continue;
            }
            let (template, mut findings) = Template::parse(&document, &FieldPath::default());
            findings.extend(numbers::unquoted(&document, &FieldPath::default()));
            if let Some(template) = &template {
                findings.extend(refused_by_iam(template, &document));
            }
            for finding in findings {
                let path =
                    (finding.path.steps().iter().skip(1)).fold(
                        at.clone(),
                        |path, step| match step {
                            Step::Index(index) => path.index(*index),
                            Step::Key(key) => path.key(key.clone()),
                        },
                    );
                add_problem(problems, Finding { path, ..finding });
            }
            templates.extend(template);
        }
        Self(templates)
    }

    /// Each statement, or why it cannot be written in this namespace.
    pub fn fill(&self, values: &TemplateValues) -> Vec<Result<Statement, NoValue>> {
        let fill = |(index, template): (usize, &Template)| {
            let mut statement = template
                .fill(values)
                .map(|mut it| it.statements.pop())
                .transpose()?;
            if let Ok(statement) = &mut statement {
                statement.origin.list = Arc::new(FieldPath::of(PATH));
                statement.origin.index = Some(index);
            }
            Some(statement)
        };
        self.0.iter().enumerate().filter_map(fill).collect()
    }
}

/// Unlike a ceiling, these statements reach IAM, so they are tried with a value for each template.
fn refused_by_iam(template: &Template, written: &Value) -> Vec<Finding> {
    let (mut namespace, text) = (NamespaceInfo::named("name"), written.to_string());
    for template in namespace_templates(&text) {
        let key = template
            .split_once('.')
            .map_or("", |(_, key)| key.trim_end_matches('}'));
        namespace.labels.entry(key.into()).or_insert("name".into());
        namespace
            .annotations
            .insert(key.into(), "arn:aws:s3:::name".into());
    }
    let values = TemplateValues::new(
        &namespace,
        Some("name"),
        Some("111122223333"),
        Some("us-east-1"),
    );
    let filled = template.fill(&values).ok();
    let statement = filled.as_ref().and_then(|it| it.statements.first());
    let document = json!({"Version": VERSION, "Statement": statement.map(Statement::to_json)});
    let at = FieldPath::default();
    let mut findings = match Policy::parse(&document, Kind::Identity, &at) {
        Ok(policy) => policy::lint(&document, &policy, &at),
        // The sample values do not fit; each namespace's own are tried when its roles are judged.
        Err(_) => Vec::new(),
    };
    findings.retain(Finding::refuses);
    // Writing the statement out would drop an operator with no keys, and so change what it denies.
    let empty = filled
        .iter()
        .flat_map(|it| &it.statements)
        .filter_map(|it| it.path_of_empty_operator());
    findings.extend(
        empty.map(|path| invalid(path, "lists no keys; add a key, or remove the operator")),
    );
    findings
}
