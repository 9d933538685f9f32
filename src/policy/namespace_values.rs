//! Fills in `{{labels.KEY}}` and `{{annotations.KEY}}`.
//!
//! A value is literal text, an annotation with commas is a list, and an empty value or item is no
//! value. An entry with no value is left out where that allows less, and is an error elsewhere.

use std::{collections::BTreeSet, fmt, sync::Arc};

use super::{
    parse::key_subject,
    pattern::{ANNOTATION, Dialect, ESCAPED_BRACE, Form, Pattern, namespace_key, template},
    statement::{Constraint, Statement},
};
use crate::model::{NamespaceInfo, quoted};

/// Several lists in one entry multiply.
const MOST_ENTRIES: usize = 1_000;

/// A template for which the Namespace has no value that can be used where it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoValue {
    pub template: String,
    /// Completes "the Namespace's label KEY ...".
    why: &'static str,
}

impl fmt::Display for NoValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_annotation = self.template.starts_with(ANNOTATION);
        let kind = if is_annotation { "annotation" } else { "label" };
        let key = quoted(namespace_key(&self.template).unwrap_or_default());
        write!(f, "the Namespace's {kind} {key} {}", self.why)
    }
}

fn no_value(template: &str, why: &'static str) -> NoValue {
    NoValue {
        template: template.to_owned(),
        why,
    }
}

/// The templates in the text that a Namespace fills in.
pub fn namespace_templates(text: &str) -> BTreeSet<&str> {
    let starts = text.match_indices("{{");
    let names = starts.filter_map(|(start, _)| Some(template(text.get(start..)?).ok()?.0));
    names.filter(|name| namespace_key(name).is_some()).collect()
}

/// What one of `namespace_templates` stands for. It is never an empty list.
pub fn namespace_values<'a>(
    template: &str,
    namespace: &'a NamespaceInfo,
) -> Result<Vec<&'a str>, NoValue> {
    let all = if template.starts_with(ANNOTATION) {
        &namespace.annotations
    } else {
        &namespace.labels
    };
    // The API server allows no comma in a label.
    let value = namespace_key(template).and_then(|key| all.get(key));
    let items = value
        .into_iter()
        .flat_map(|it| it.split(','))
        .map(str::trim);
    let items: Vec<_> = items.filter(|item| !item.is_empty()).collect();
    if items.is_empty() {
        return Err(no_value(template, "is missing or empty"));
    }
    Ok(items)
}

impl Pattern {
    pub fn namespace_templates(&self) -> BTreeSet<&str> {
        let templates = self.glob.variables.iter().filter(|it| it.is_template);
        let names = templates.map(|variable| variable.name.as_str());
        names.filter(|name| namespace_key(name).is_some()).collect()
    }

    /// One pattern for each combination of the Namespace's values. With `may_shrink`, one that
    /// cannot be used is left out.
    pub(super) fn in_namespace(
        &self,
        namespace: &NamespaceInfo,
        may_shrink: bool,
    ) -> Result<Vec<Self>, NoValue> {
        let templates = self.namespace_templates();
        let Some(first) = templates.first().copied() else {
            return Ok(vec![self.clone()]);
        };
        // Escapes are written as variables are.
        let mut texts = vec![if self.dialect.variables {
            self.text.clone()
        } else {
            self.text.replace('$', "${$}")
        }];
        for template in templates {
            let values = namespace_values(template, namespace)?;
            if texts.len() * values.len() > MOST_ENTRIES {
                return Err(no_value(template, "makes over 1,000 entries of one"));
            }
            // Its author meant a pattern or a list, and as plain text it would deny next to nothing.
            if !may_shrink && values.iter().any(|it| it.contains(['*', '?', '\n'])) {
                return Err(no_value(
                    template,
                    "holds a wildcard or a line break, which would be taken for plain text",
                ));
            }
            let values: Vec<_> = values.iter().map(|it| escaped(it, self.form)).collect();
            let each =
                |text: &String| Vec::from_iter(values.iter().map(|it| text.replace(template, it)));
            texts = texts.iter().flat_map(each).collect();
        }
        let dialect = Dialect {
            variables: true,
            templates: true,
        };
        let read = |text: &String| {
            let pattern = Self::new(text, self.form, dialect).ok();
            // IAM completes a short ARN with wildcards, which a value must not bring in.
            let is_arn = matches!(self.form, Form::Resource | Form::Arn);
            let is_usable = |it: &Self| !is_arn || !it.is_short() || text.ends_with('*');
            (pattern.filter(is_usable)).ok_or_else(|| no_value(first, "does not make a whole ARN"))
        };
        texts
            .iter()
            .map(read)
            .filter(|it| it.is_ok() || !may_shrink)
            .collect()
    }
}

fn escaped(value: &str, form: Form) -> String {
    let has_wildcards = !matches!(form, Form::Exact | Form::AnyCase | Form::Bool);
    let escape = |c| match c {
        '{' => ESCAPED_BRACE.to_owned(),
        '$' => "${$}".to_owned(),
        '*' | '?' if has_wildcards => format!("${{{c}}}"),
        c => c.to_string(),
    };
    value.chars().map(escape).collect()
}

impl Statement {
    /// `None` if it can no longer apply to anything. `grants` says that it is an Allow that gives
    /// something, and not one that stands for a forbidden rule.
    pub(super) fn in_namespace(
        &self,
        namespace: &NamespaceInfo,
        grants: bool,
    ) -> Result<Option<Self>, NoValue> {
        let fill = |constraint: &Arc<Constraint>| {
            constraint.in_namespace(namespace, grants && !constraint.negated)
        };
        let resource = fill(&self.resource)?;
        let conditions: Vec<_> = self.conditions.iter().map(fill).collect::<Result<_, _>>()?;
        let conditions: Option<Vec<_>> = conditions.into_iter().collect();
        Ok(resource.zip(conditions).map(|(resource, conditions)| Self {
            resource,
            conditions,
            ..self.clone()
        }))
    }
}

impl Constraint {
    /// `None` if nothing can pass it. With `may_shrink`, an entry with no value is left out.
    fn in_namespace(
        self: &Arc<Self>,
        namespace: &NamespaceInfo,
        may_shrink: bool,
    ) -> Result<Option<Arc<Self>>, NoValue> {
        let is_plain = |pattern: &Pattern| pattern.namespace_templates().is_empty();
        let in_key = namespace_templates(&self.spelling.key);
        if in_key.is_empty() && self.patterns().iter().all(is_plain) {
            return Ok(Some(self.clone()));
        }
        let mut filled = Self::clone(self);
        for template in in_key {
            match one_value(template, namespace) {
                Ok(value) => filled.spelling.key = filled.spelling.key.replace(template, value),
                Err(_) if may_shrink => return Ok(None),
                Err(missing) => return Err(missing),
            }
        }
        if self.key().is_some() {
            filled.subject =
                key_subject(&filled.spelling.key, Dialect::TEMPLATES).unwrap_or(filled.subject);
        }
        let mut patterns = Vec::new();
        for pattern in self.patterns() {
            match pattern.in_namespace(namespace, may_shrink) {
                Ok(more) => patterns.extend(more),
                Err(_) if may_shrink => {}
                Err(missing) => return Err(missing),
            }
        }
        Ok(match (self.patterns(), patterns.is_empty()) {
            ([], _) => Some(filled.into()),
            (_, true) => self.if_absent.then(|| filled.when_absent().into()),
            (_, false) => Some(filled.with_patterns(patterns).into()),
        })
    }
}

fn one_value<'a>(template: &str, namespace: &'a NamespaceInfo) -> Result<&'a str, NoValue> {
    match namespace_values(template, namespace)?.as_slice() {
        [value] if !value.contains('{') => Ok(value),
        _ => Err(no_value(
            template,
            "is not one name, as a condition's key needs",
        )),
    }
}
