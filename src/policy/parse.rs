//! Reads a policy document. Nothing unknown is skipped, and every problem is named by its path.

use std::{borrow::Cow, sync::Arc};

use anyhow::{Result, anyhow, bail};
use serde_json::{Map, Value};

use super::{
    glob::lowered,
    operator::{Compares, Operator},
    pattern::{Dialect, Form, Pattern, template},
    principal::{Principal, PrincipalKind},
    scalar::Span,
    statement::{Constraint, Entries, Kind, Origin, Policy, Spelling, Statement, Subject},
};
use crate::model::{FieldPath, Finding, Rule, nearest, quoted};

pub const MOST_PROBLEMS: usize = 50;

const DOCUMENT: [&str; 3] = ["Version", "Id", "Statement"];
const IDENTITY_STATEMENT: [&str; 7] = [
    "Sid",
    "Effect",
    "Action",
    "NotAction",
    "Resource",
    "NotResource",
    "Condition",
];
const TRUST_STATEMENT: [&str; 6] = [
    "Sid",
    "Effect",
    "Action",
    "NotAction",
    "Principal",
    "Condition",
];

impl Policy {
    /// Reads a document that stands at `at`. As in IAM, an identity policy has variables only if
    /// its `Version` is `2012-10-17`.
    pub fn parse(document: &Value, kind: Kind, at: &FieldPath) -> Result<Self, Vec<Finding>> {
        read(document, kind, false, at)
    }
}

pub fn read(
    document: &Value,
    kind: Kind,
    templates: bool,
    at: &FieldPath,
) -> Result<Policy, Vec<Finding>> {
    let mut reader = Reader {
        kind,
        dialect: Dialect {
            variables: kind == Kind::Trust,
            templates,
        },
        problems: Vec::new(),
    };
    match reader.document(document, at) {
        Some(statements) if reader.problems.is_empty() => Ok(Policy { kind, statements }),
        _ => Err(reader.problems),
    }
}

/// A path that is built only if there is something to report.
type At<'a> = &'a dyn Fn() -> FieldPath;

type Object = Map<String, Value>;

/// Each method that returns `None` has recorded why.
struct Reader {
    kind: Kind,
    dialect: Dialect,
    problems: Vec<Finding>,
}

impl Reader {
    fn document(&mut self, document: &Value, at: &FieldPath) -> Option<Vec<Statement>> {
        let document = self.object(document, &|| at.clone(), "a policy document")?;
        self.refuse_unknown(document, &DOCUMENT, &|| at.clone());
        match element(document, "Version").map(Value::as_str) {
            Some(Some("2012-10-17")) => self.dialect.variables = true,
            None | Some(Some("2008-10-17")) => {}
            Some(_) => self.note(at.key("Version"), "unknown version; write \"2012-10-17\""),
        }
        let list = Arc::new(at.key("Statement"));
        let origin = |index| Origin {
            list: list.clone(),
            index,
        };
        match element(document, "Statement") {
            None => self.fail(at.clone(), "has no Statement; a policy needs one or a list"),
            Some(Value::Array(statements)) => self.each(statements, |reader, index, statement| {
                reader.statement(statement, origin(Some(index)), &|| list.index(index))
            }),
            Some(statement) => {
                let statement = self.statement(statement, origin(None), &|| at.key("Statement"));
                Some(vec![statement?])
            }
        }
    }

    fn statement(&mut self, statement: &Value, origin: Origin, at: At) -> Option<Statement> {
        let statement = self.object(statement, at, "a statement")?;
        match self.kind {
            Kind::Identity => self.refuse_unknown(statement, &IDENTITY_STATEMENT, at),
            Kind::Trust => self.refuse_unknown(statement, &TRUST_STATEMENT, at),
        }
        if element(statement, "Sid").is_some_and(|sid| !sid.is_string()) {
            self.note(at().key("Sid"), "must be a string; put it in quotes");
        }
        let allows = match element(statement, "Effect").map(Value::as_str) {
            Some(Some("Allow")) => Some(true),
            Some(Some("Deny")) => Some(false),
            Some(_) => self.fail(at().key("Effect"), "must be \"Allow\" or \"Deny\""),
            None => self.fail(at(), "has no Effect; add \"Allow\" or \"Deny\""),
        };
        let action = self.action_or_resource(statement, Subject::Action, at);
        let (resource, principals) = match self.kind {
            Kind::Identity => (
                self.action_or_resource(statement, Subject::Resource, at),
                Some(Vec::new()),
            ),
            Kind::Trust => (
                Some(Constraint::resource("*")),
                self.principals(statement, at),
            ),
        };
        let conditions = match element(statement, "Condition") {
            Some(block) => self.conditions(block, &|| at().key("Condition")),
            None => Some(Vec::new()),
        };
        let operators = element(statement, "Condition").and_then(Value::as_object);
        let is_empty = |keys: &Value| keys.as_object().is_some_and(Map::is_empty);
        let empty_operator = operators
            .into_iter()
            .flatten()
            .find(|(_, keys)| is_empty(keys));
        Some(Statement {
            origin,
            empty_operator: empty_operator.map(|(name, _)| name.clone()),
            allows: allows?,
            principals: principals?,
            ..Statement::allow(action?, resource?).when(conditions?)
        })
    }

    /// `Action` or `NotAction`; `Resource` or `NotResource`.
    fn action_or_resource(
        &mut self,
        statement: &Object,
        subject: Subject,
        at: At,
    ) -> Option<Constraint> {
        let (positive, negative, form) = match subject {
            Subject::Action => ("Action", "NotAction", Form::Action),
            _ => ("Resource", "NotResource", Form::Resource),
        };
        let (name, value) = match (element(statement, positive), element(statement, negative)) {
            (Some(value), None) => (positive, value),
            (None, Some(value)) => (negative, value),
            (None, None) => return self.fail(at(), format!("needs {positive} or {negative}")),
            _ => {
                return self.fail(
                    at(),
                    format!("has both {positive} and {negative}; keep one"),
                );
            }
        };
        let dialect = self.dialect;
        let patterns = self.list(value, &|| at().key(name), |entry| {
            pattern(string(entry)?, form, dialect)
        })?;
        let mut constraint = Constraint::any_of(subject, patterns);
        constraint.negated = name == negative;
        constraint.spelling.is_list = value.is_array();
        Some(constraint)
    }

    fn principals(&mut self, statement: &Object, at: At) -> Option<Vec<Principal>> {
        let path = at().key("Principal");
        let kinds = match element(statement, "Principal") {
            None => return self.fail(at(), "has no Principal; say who may assume the role"),
            Some(Value::String(name)) if name == "*" => {
                let (kind, name) = (PrincipalKind::Bare, name.clone());
                return Some(vec![Principal { kind, name, path }]);
            }
            Some(Value::Object(kinds)) if kinds.values().any(|names| !names.is_null()) => kinds,
            Some(_) => return self.fail(path, "must hold AWS, Federated or Service"),
        };
        self.refuse_unknown(kinds, &["AWS", "Federated", "Service"], &|| path.clone());
        let written = [
            ("AWS", PrincipalKind::Aws),
            ("Federated", PrincipalKind::Federated),
            ("Service", PrincipalKind::Service),
        ]
        .into_iter()
        .filter_map(|(key, kind)| Some((path.key(key), kind, element(kinds, key)?)));
        let lists = self.each(written, |reader, _, (path, kind, value)| {
            let names = reader.list(value, &|| path.clone(), |name| string(name))?;
            let principals = names
                .into_iter()
                .enumerate()
                .map(|(index, name)| Principal {
                    kind,
                    name: name.to_owned(),
                    path: if value.is_array() {
                        path.index(index)
                    } else {
                        path.clone()
                    },
                });
            Some(principals.collect::<Vec<_>>())
        })?;
        Some(lists.into_iter().flatten().collect())
    }

    fn conditions(&mut self, block: &Value, at: At) -> Option<Vec<Constraint>> {
        let block = self.object(block, at, "condition operators")?;
        let constraints = self.each(block, |reader, _, (name, keys)| {
            let at = || at().key(name.clone());
            let operator = reader.checked(Operator::parse(name), &at)?;
            let keys = reader.object(keys, &at, "condition keys and their values")?;
            reader.each(keys, |reader, _, (key, values)| {
                let spelling = Spelling {
                    operator: name.clone(),
                    key: key.clone(),
                    is_list: values.is_array(),
                    values: Vec::new(),
                };
                reader.condition(operator, spelling, values, &|| at().key(key.clone()))
            })
        })?;
        Some(constraints.into_iter().flatten().collect())
    }

    fn condition(
        &mut self,
        operator: Operator,
        mut spelling: Spelling,
        values: &Value,
        at: At,
    ) -> Option<Constraint> {
        let dialect = self.dialect;
        let (mut negated, mut if_absent) = (operator.negated, operator.if_absent());
        let entries = match operator.compares {
            Compares::Text(form) => Entries::Patterns(self.list(values, at, |value| {
                let written = pattern(&scalar(value)?, form, dialect)?;
                if form == Form::Bool && !written.glob.has_holes() {
                    Ok(Pattern::plain(&boolean(value)?.to_string(), form))
                } else {
                    Ok(written)
                }
            })?),
            Compares::Scalar(scale, relation) => {
                let spans = self.list(values, at, |value| {
                    let text = scalar(value)?;
                    Span::parse(&text, scale, relation)
                        .ok_or_else(|| anyhow!("{} is not {}", quoted(&text), scale.expectation()))
                });
                Entries::Spans(scale, spans?)
            }
            Compares::Presence => {
                let is_null = self.list(values, at, boolean)?;
                (if_absent, negated) = (is_null.contains(&true), is_null.contains(&false));
                Entries::None
            }
        };
        if !matches!(entries, Entries::Patterns(_)) {
            spelling.values = self.list(values, at, |value| Ok(scalar(value)?.into_owned()))?;
        }
        let subject = self.checked(key_subject(&spelling.key, dialect), at)?;
        Some(Constraint {
            subject,
            entries,
            negated,
            set_operator: operator.set_operator,
            if_absent,
            spelling,
        })
    }

    /// One entry, or a list of at least one.
    fn list<'v, T>(
        &mut self,
        value: &'v Value,
        at: At,
        read: impl Fn(&'v Value) -> Result<T>,
    ) -> Option<Vec<T>> {
        match value {
            Value::Array(entries) if entries.is_empty() => {
                self.fail(at(), "is an empty list; give at least one entry")
            }
            Value::Array(entries) => self.each(entries, |reader, index, entry| {
                reader.checked(read(entry), &|| at().index(index))
            }),
            entry => Some(vec![self.checked(read(entry), at)?]),
        }
    }

    /// Reads on after a failure, so that all problems are reported at once.
    fn each<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut read: impl FnMut(&mut Self, usize, I) -> Option<T>,
    ) -> Option<Vec<T>> {
        let items = items.into_iter();
        let (mut all, mut complete) = (Vec::with_capacity(items.size_hint().0), true);
        for (index, item) in items.enumerate() {
            if self.problems.len() >= MOST_PROBLEMS {
                return None;
            }
            match read(self, index, item) {
                Some(item) => all.push(item),
                None => complete = false,
            }
        }
        complete.then_some(all)
    }

    fn object<'v>(&mut self, value: &'v Value, at: At, holding: &str) -> Option<&'v Object> {
        let wrong = || self.fail(at(), format!("must be an object: {holding}"));
        value.as_object().or_else(wrong)
    }

    fn refuse_unknown(&mut self, object: &Object, known: &[&str], at: At) {
        let unknown = object.keys().filter(|name| !known.contains(&name.as_str()));
        for name in unknown.take(MOST_PROBLEMS.saturating_sub(self.problems.len())) {
            let message = match (name.as_str(), nearest(name, known.iter().copied())) {
                ("NotPrincipal", _) => "a role's policies cannot have NotPrincipal".into(),
                ("Principal", _) => "only a trust policy's statements have a Principal".into(),
                (_, Some(known)) => format!("unknown element; did you mean {known:?}?"),
                (_, None) => format!("unknown element; expected {}", known.join(", ")),
            };
            self.note(at().key(name.clone()), message);
        }
    }

    fn checked<T>(&mut self, result: Result<T>, at: At) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => self.fail(at(), error.to_string()),
        }
    }

    fn fail<T>(&mut self, path: FieldPath, message: impl Into<String>) -> Option<T> {
        self.note(path, message);
        None
    }

    fn note(&mut self, path: FieldPath, message: impl Into<String>) {
        if self.problems.len() < MOST_PROBLEMS {
            self.problems
                .push(Finding::refusal(Rule::IamGrammar, path, message));
        }
    }
}

/// An element left empty in YAML is absent, as it is once the API server has stored it.
fn element<'v>(object: &'v Object, name: &str) -> Option<&'v Value> {
    object.get(name).filter(|value| !value.is_null())
}

fn pattern(text: &str, form: Form, dialect: Dialect) -> Result<Pattern> {
    Pattern::new(text, form, dialect).map_err(|problem| anyhow!("{} {problem}", quoted(text)))
}

/// A key that still holds a template is put in capitals, so that no other policy can name it.
pub fn key_subject(key: &str, dialect: Dialect) -> Result<Subject> {
    let Some(start) = key.find("{{").filter(|_| dialect.templates) else {
        return Ok(Subject::Key(lowered(key)));
    };
    let mut rest = key.get(start..);
    while let Some(text) = rest {
        let (_, after) = template(text)?;
        rest = after.find("{{").and_then(|start| after.get(start..));
    }
    Ok(Subject::Key(key.to_ascii_uppercase()))
}

fn string(value: &Value) -> Result<&str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => bail!("must be a string; put it in quotes"),
        _ => bail!("must be a string"),
    }
}

fn scalar(value: &Value) -> Result<Cow<'_, str>> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        _ => bail!("must be a string, a number, true or false"),
    }
}

fn boolean(value: &Value) -> Result<bool> {
    let text = scalar(value)?;
    let parsed = text.to_ascii_lowercase().parse();
    parsed.map_err(|_| anyhow!("{} is neither true nor false", quoted(&text)))
}
