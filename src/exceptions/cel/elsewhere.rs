//! What a condition does with requests from outside the namespace that it names.
//!
//! It runs for those too. Unless it is false there, quickly and without an error, the policy fails.

use ::cel::common::ast::{Expr, IdedExpr, LiteralValue, operators};

use super::{
    cost::{
        Objects, {self},
    },
    tree::{
        Call, Step, {self},
    },
};
use crate::model::NAME_LABEL;

const LONGEST_NAMESPACE: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    /// A Namespace is in no namespace, but a request for it carries its name as one.
    Namespace,
    Cluster,
}

/// A sort of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Situation {
    /// None for a DeletingPolicy, which runs on a schedule and has no request.
    pub operation: Option<&'static str>,
    pub scope: Scope,
}

impl Situation {
    pub fn all() -> impl Iterator<Item = Self> {
        let operations = ["CREATE", "UPDATE", "DELETE", "CONNECT"].map(Some);
        let scopes = [Scope::Namespaced, Scope::Cluster, Scope::Namespace];
        scopes.into_iter().flat_map(move |scope| {
            let operations = operations.into_iter().chain([None]);
            operations.map(move |operation| Self { operation, scope })
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Elsewhere {
    /// The one namespace in which the condition may do anything.
    namespace: Option<Box<str>>,
    /// For each situation, what it costs to find the condition false in any other, if it is.
    costs: Vec<Option<u32>>,
    /// What the whole condition costs.
    whole: u32,
}

impl Elsewhere {
    /// `namespace` is the one that the condition names.
    pub fn of(condition: &IdedExpr, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|name| name.len() <= LONGEST_NAMESPACE);
        let capped = |cost| u32::try_from(cost).unwrap_or(u32::MAX);
        let cost = |situation| {
            let request = Request {
                situation,
                not_in: namespace,
            };
            let (value, cost) = request.run(condition);
            (value == Known::Bool(false)).then(|| capped(cost))
        };
        Self {
            namespace: namespace.map(Into::into),
            costs: Situation::all().map(cost).collect(),
            whole: capped(cost::of(condition, Objects::Large)),
        }
    }

    /// What it costs to find the condition false outside `own`, if it is.
    pub fn cost_of_false(&self, situation: Situation, own: &str) -> Option<u64> {
        if self.namespace.as_deref().is_some_and(|name| name != own) {
            return None;
        }
        let (_, cost) = Situation::all()
            .zip(&self.costs)
            .find(|(other, _)| *other == situation)?;
        cost.map(u64::from)
    }

    pub fn whole_cost(&self) -> u64 {
        self.whole.into()
    }
}

/// What is sure of a value. Only `Unknown` may be an error.
#[derive(Clone, PartialEq)]
enum Known<'a> {
    Unknown,
    Null,
    Bool(bool),
    Text(&'a str),
    /// The name of the request's namespace.
    Namespace,
    Part(Part),
    Optional(Option<Box<Known<'a>>>),
}

/// The maps on the way to a namespace's name.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Request,
    Object,
    Metadata,
    NamespaceObject,
    NamespaceMetadata,
    NamespaceLabels,
}

impl<'a> Known<'a> {
    /// `&&`, where false decides even beside an error.
    fn and(self, right: Self) -> Self {
        match (self, right) {
            (Self::Bool(false), _) | (_, Self::Bool(false)) => Self::Bool(false),
            (Self::Bool(true), Self::Bool(true)) => Self::Bool(true),
            _ => Self::Unknown,
        }
    }

    fn or(self, right: Self) -> Self {
        self.not().and(right.not()).not()
    }

    fn not(self) -> Self {
        match self {
            Self::Bool(value) => Self::Bool(!value),
            _ => Self::Unknown,
        }
    }

    fn wrapped(self) -> Self {
        match self {
            Self::Unknown => Self::Unknown,
            value => Self::Optional(Some(value.into())),
        }
    }

    fn is_present(&self) -> Self {
        match self {
            Self::Optional(value) => Self::Bool(value.is_some()),
            _ => Self::Unknown,
        }
    }
}

/// Any request of one sort, from any namespace but one.
#[derive(Clone, Copy)]
struct Request<'n> {
    situation: Situation,
    not_in: Option<&'n str>,
}

impl Request<'_> {
    /// The value of a test, and the cost of those parts of it that run in other namespaces.
    fn run<'a>(self, test: &'a IdedExpr) -> (Known<'a>, u64) {
        let sum = |a: u64, b: u64| a.saturating_add(b);
        match Call::of(test).as_ref().map(Call::parts) {
            Some((operators::LOGICAL_AND, [left, right])) => match self.run(left) {
                decided @ (Known::Bool(false), _) => decided,
                (left, cost) => {
                    let (right, more) = self.run(right);
                    (left.and(right), sum(cost, more))
                }
            },
            Some((operators::LOGICAL_OR, [left, right])) => {
                let ((left, cost), (right, more)) = (self.run(left), self.run(right));
                (left.or(right), sum(cost, more))
            }
            Some((operators::CONDITIONAL, [choice, yes, no])) => {
                let (choice, cost) = self.run(choice);
                let (value, more) = match choice {
                    Known::Bool(true) => self.run(yes),
                    Known::Bool(false) => self.run(no),
                    _ => {
                        let [yes, no] = [yes, no].map(|branch| cost::of(branch, Objects::Large));
                        (Known::Unknown, sum(yes, no))
                    }
                };
                (value, sum(cost, more))
            }
            _ => (self.value(test), cost::of(test, Objects::Large)),
        }
    }

    /// Never enters a macro, where a variable may be rebound.
    fn value<'a>(self, expression: &'a IdedExpr) -> Known<'a> {
        if let Some(step) = Step::of(expression) {
            return self.select(self.value(step.operand), step.field, step.optional);
        }
        match &expression.expr {
            Expr::Literal(LiteralValue::Null) => Known::Null,
            Expr::Literal(_) => (tree::text(expression).map(Known::Text))
                .or(tree::boolean(expression).map(Known::Bool))
                .unwrap_or(Known::Unknown),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(has) => {
                let whole = self.value(&has.operand);
                self.select(whole, &has.field, true).is_present()
            }
            Expr::Call(call) => self.call(&Call::new(call)),
            _ => Known::Unknown,
        }
    }

    fn call<'a>(self, call: &Call<'a>) -> Known<'a> {
        let value = |argument: &&'a IdedExpr| self.value(argument);
        match call.parts() {
            (operators::LOGICAL_AND, [a, b]) => value(a).and(value(b)),
            (operators::LOGICAL_OR, [a, b]) => value(a).or(value(b)),
            (operators::LOGICAL_NOT, [a]) => value(a).not(),
            (operators::EQUALS, [a, b]) => self.equal(value(a), value(b)),
            (operators::NOT_EQUALS, [a, b]) => self.equal(value(a), value(b)).not(),
            (operators::CONDITIONAL, [choice, yes, no]) => match value(choice) {
                Known::Bool(choice) => value(if choice { yes } else { no }),
                _ => Known::Unknown,
            },
            (operators::IN, [item, whole]) => match (value(item), tree::texts(whole)) {
                (item @ (Known::Text(_) | Known::Namespace), Some(texts)) => (texts.into_iter())
                    .map(|text| self.equal(item.clone(), Known::Text(text)))
                    .fold(Known::Bool(false), Known::or),
                (Known::Text(key), None) => match value(whole) {
                    part @ Known::Part(_) => self.select(part, key, true).is_present(),
                    _ => Known::Unknown,
                },
                _ => Known::Unknown,
            },
            (name @ (".orValue" | ".or"), [optional, default]) => {
                match (value(optional), value(default)) {
                    // Kyverno 1.19 works out the default even where it is not needed.
                    (_, Known::Unknown) => Known::Unknown,
                    (Known::Optional(None), default) => default,
                    (Known::Optional(Some(held)), _) if name == ".orValue" => *held,
                    (held @ Known::Optional(_), _) => held,
                    _ => Known::Unknown,
                }
            }
            (".value", [optional]) => match value(optional) {
                Known::Optional(Some(held)) => *held,
                _ => Known::Unknown,
            },
            (".hasValue", [optional]) => value(optional).is_present(),
            ("optional.of", [held]) => value(held).wrapped(),
            ("string" | "dyn", [text]) => match value(text) {
                text @ (Known::Text(_) | Known::Namespace) => text,
                _ => Known::Unknown,
            },
            _ => Known::Unknown,
        }
    }

    fn equal<'a>(self, left: Known<'a>, right: Known<'a>) -> Known<'a> {
        use Known::{Bool, Namespace, Null, Optional, Part, Text};
        match (left, right) {
            (Null, Null) => Bool(true),
            (Null, Part(_) | Namespace) | (Part(_) | Namespace, Null) => Bool(false),
            (Text(a), Text(b)) => Bool(a == b),
            (Namespace, Text(name)) | (Text(name), Namespace)
                if name.is_empty() || self.not_in == Some(name) =>
            {
                Bool(false)
            }
            (Optional(Some(a)), Optional(Some(b))) => self.equal(*a, *b),
            (Optional(a), Optional(b)) => Bool(a == b),
            _ => Known::Unknown,
        }
    }

    fn variable(self, name: &str) -> Known<'static> {
        match (name, self.situation.operation) {
            ("request" | "oldObject", None) => Known::Unknown,
            ("request", _) => Known::Part(Part::Request),
            ("object", Some("DELETE")) | ("oldObject", Some("CREATE" | "CONNECT")) => Known::Null,
            ("object" | "oldObject", _) => Known::Part(Part::Object),
            ("namespaceObject", _) if self.situation.scope == Scope::Cluster => Known::Null,
            ("namespaceObject", _) => Known::Part(Part::NamespaceObject),
            _ => Known::Unknown,
        }
    }

    fn select<'a>(self, whole: Known<'a>, field: &str, optional: bool) -> Known<'a> {
        let found = match whole {
            Known::Optional(Some(held)) => return self.select(*held, field, true),
            Known::Optional(None) => return whole,
            Known::Null => None,
            Known::Part(part) => self.field(part, field),
            _ => Some(Known::Unknown),
        };
        match (found, optional) {
            (Some(value), true) => value.wrapped(),
            (Some(value), false) => value,
            (None, true) => Known::Optional(None),
            (None, false) => Known::Unknown,
        }
    }

    /// None if the field is absent.
    fn field(self, part: Part, field: &str) -> Option<Known<'static>> {
        let name_if = |present: bool| present.then_some(Known::Namespace);
        match (part, field) {
            (Part::Request, "namespace") => name_if(self.situation.scope != Scope::Cluster),
            (Part::Request, "operation") => self.situation.operation.map(Known::Text),
            // The object of a CONNECT is its options.
            (Part::Object, "metadata") => {
                (self.situation.operation != Some("CONNECT")).then_some(Known::Part(Part::Metadata))
            }
            (Part::Metadata, "namespace") => name_if(self.situation.scope == Scope::Namespaced),
            (Part::NamespaceObject, "metadata") => Some(Known::Part(Part::NamespaceMetadata)),
            (Part::NamespaceMetadata, "labels") => Some(Known::Part(Part::NamespaceLabels)),
            (Part::NamespaceMetadata, "name") | (Part::NamespaceLabels, NAME_LABEL) => {
                Some(Known::Namespace)
            }
            _ => Some(Known::Unknown),
        }
    }
}
