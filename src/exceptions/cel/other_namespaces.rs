//! What a condition does with requests from outside the namespace that it names.
//!
//! Kyverno runs the condition for those requests too. It has to come out false quickly and without
//! an error, or the policy fails.

use ::cel::common::ast::{Expr, IdedExpr, LiteralValue, operators};

use super::{
    cost::{self, ObjectSize},
    tree::{self, Call, Step},
};
use crate::model::NAME_LABEL;

const LONGEST_NAMESPACE: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectScope {
    Namespaced,
    /// A Namespace is in no namespace, but a request for it carries its name as one.
    Namespace,
    Cluster,
}

/// The operation and scope of a request, which decide what fields it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestType {
    /// None for a DeletingPolicy, which runs on a schedule and has no request.
    pub operation: Option<&'static str>,
    pub scope: ObjectScope,
}

impl RequestType {
    pub fn all() -> impl Iterator<Item = Self> {
        let operations = ["CREATE", "UPDATE", "DELETE", "CONNECT"].map(Some);
        let scopes = [
            ObjectScope::Namespaced,
            ObjectScope::Cluster,
            ObjectScope::Namespace,
        ];
        scopes.into_iter().flat_map(move |scope| {
            let operations = operations.into_iter().chain([None]);
            operations.map(move |operation| Self { operation, scope })
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct OtherNamespaces {
    /// The one namespace in which the condition may do anything.
    namespace: Option<Box<str>>,
    /// For each type of request, the cost of finding the condition false in any other namespace.
    /// `None` if it is not known to be false.
    costs: Vec<Option<u32>>,
    /// What the whole condition costs.
    whole: u32,
}

impl OtherNamespaces {
    /// `namespace` is the one that the condition names.
    pub fn analyse(condition: &IdedExpr, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|name| name.len() <= LONGEST_NAMESPACE);
        let capped = |cost| u32::try_from(cost).unwrap_or(u32::MAX);
        let cost = |request_type| {
            let request = AbstractRequest {
                request_type,
                excluded_namespace: namespace,
            };
            let (value, cost) = request.run(condition);
            (value == AbstractValue::Bool(false)).then(|| capped(cost))
        };
        Self {
            namespace: namespace.map(Into::into),
            costs: RequestType::all().map(cost).collect(),
            whole: capped(cost::estimate(condition, ObjectSize::Large)),
        }
    }

    /// What it costs to find the condition false outside `own`, if it is.
    pub fn cost_of_false(&self, request_type: RequestType, own: &str) -> Option<u64> {
        if self.namespace.as_deref().is_some_and(|name| name != own) {
            return None;
        }
        let (_, cost) = RequestType::all()
            .zip(&self.costs)
            .find(|(other, _)| *other == request_type)?;
        cost.map(u64::from)
    }

    pub fn whole_cost(&self) -> u64 {
        self.whole.into()
    }
}

/// What is known of a value without a real request. Only `Unknown` may be an error.
#[derive(Clone, PartialEq)]
enum AbstractValue<'a> {
    Unknown,
    Null,
    Bool(bool),
    Text(&'a str),
    /// The name of the request's namespace.
    Namespace,
    Part(Part),
    Optional(Option<Box<AbstractValue<'a>>>),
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

impl<'a> AbstractValue<'a> {
    /// CEL's `&&`, which is false if either side is, even if the other is an error.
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

/// Stands for every request of one type, from any namespace but the excluded one.
#[derive(Clone, Copy)]
struct AbstractRequest<'n> {
    request_type: RequestType,
    excluded_namespace: Option<&'n str>,
}

impl AbstractRequest<'_> {
    /// The value of a test, and the cost of those parts of it that run in other namespaces.
    fn run<'a>(self, test: &'a IdedExpr) -> (AbstractValue<'a>, u64) {
        let sum = |a: u64, b: u64| a.saturating_add(b);
        match Call::from_expr(test).as_ref().map(Call::parts) {
            Some((operators::LOGICAL_AND, [left, right])) => match self.run(left) {
                decided @ (AbstractValue::Bool(false), _) => decided,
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
                    AbstractValue::Bool(true) => self.run(yes),
                    AbstractValue::Bool(false) => self.run(no),
                    _ => {
                        let [yes, no] =
                            [yes, no].map(|branch| cost::estimate(branch, ObjectSize::Large));
                        (AbstractValue::Unknown, sum(yes, no))
                    }
                };
                (value, sum(cost, more))
            }
            _ => (self.value(test), cost::estimate(test, ObjectSize::Large)),
        }
    }

    /// Never enters a macro, where a variable may be rebound.
    fn value<'a>(self, expression: &'a IdedExpr) -> AbstractValue<'a> {
        if let Some(step) = Step::from_expr(expression) {
            return self.select(self.value(step.operand), step.field, step.optional);
        }
        match &expression.expr {
            Expr::Literal(LiteralValue::Null) => AbstractValue::Null,
            Expr::Literal(_) => (tree::text(expression).map(AbstractValue::Text))
                .or(tree::boolean(expression).map(AbstractValue::Bool))
                .unwrap_or(AbstractValue::Unknown),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(has) => {
                let whole = self.value(&has.operand);
                self.select(whole, &has.field, true).is_present()
            }
            Expr::Call(call) => self.call(&Call::new(call)),
            _ => AbstractValue::Unknown,
        }
    }

    fn call<'a>(self, call: &Call<'a>) -> AbstractValue<'a> {
        let value = |argument: &&'a IdedExpr| self.value(argument);
        match call.parts() {
            (operators::LOGICAL_AND, [a, b]) => value(a).and(value(b)),
            (operators::LOGICAL_OR, [a, b]) => value(a).or(value(b)),
            (operators::LOGICAL_NOT, [a]) => value(a).not(),
            (operators::EQUALS, [a, b]) => self.equal(value(a), value(b)),
            (operators::NOT_EQUALS, [a, b]) => self.equal(value(a), value(b)).not(),
            (operators::CONDITIONAL, [choice, yes, no]) => match value(choice) {
                AbstractValue::Bool(choice) => value(if choice { yes } else { no }),
                _ => AbstractValue::Unknown,
            },
            (operators::IN, [item, whole]) => match (value(item), tree::texts(whole)) {
                (item @ (AbstractValue::Text(_) | AbstractValue::Namespace), Some(texts)) => {
                    (texts.into_iter())
                        .map(|text| self.equal(item.clone(), AbstractValue::Text(text)))
                        .fold(AbstractValue::Bool(false), AbstractValue::or)
                }
                (AbstractValue::Text(key), None) => match value(whole) {
                    part @ AbstractValue::Part(_) => self.select(part, key, true).is_present(),
                    _ => AbstractValue::Unknown,
                },
                _ => AbstractValue::Unknown,
            },
            (name @ (".orValue" | ".or"), [optional, default]) => {
                match (value(optional), value(default)) {
                    // Kyverno 1.19 works out the default even where it is not needed.
                    (_, AbstractValue::Unknown) => AbstractValue::Unknown,
                    (AbstractValue::Optional(None), default) => default,
                    (AbstractValue::Optional(Some(held)), _) if name == ".orValue" => *held,
                    (held @ AbstractValue::Optional(_), _) => held,
                    _ => AbstractValue::Unknown,
                }
            }
            (".value", [optional]) => match value(optional) {
                AbstractValue::Optional(Some(held)) => *held,
                _ => AbstractValue::Unknown,
            },
            (".hasValue", [optional]) => value(optional).is_present(),
            ("optional.of", [held]) => value(held).wrapped(),
            ("string" | "dyn", [text]) => match value(text) {
                text @ (AbstractValue::Text(_) | AbstractValue::Namespace) => text,
                _ => AbstractValue::Unknown,
            },
            _ => AbstractValue::Unknown,
        }
    }

    fn equal<'a>(self, left: AbstractValue<'a>, right: AbstractValue<'a>) -> AbstractValue<'a> {
        use AbstractValue::{Bool, Namespace, Null, Optional, Part, Text};
        match (left, right) {
            (Null, Null) => Bool(true),
            (Null, Part(_) | Namespace) | (Part(_) | Namespace, Null) => Bool(false),
            (Text(a), Text(b)) => Bool(a == b),
            (Namespace, Text(name)) | (Text(name), Namespace)
                if name.is_empty() || self.excluded_namespace == Some(name) =>
            {
                Bool(false)
            }
            (Optional(Some(a)), Optional(Some(b))) => self.equal(*a, *b),
            (Optional(a), Optional(b)) => Bool(a == b),
            _ => AbstractValue::Unknown,
        }
    }

    fn variable(self, name: &str) -> AbstractValue<'static> {
        match (name, self.request_type.operation) {
            ("request" | "oldObject", None) => AbstractValue::Unknown,
            ("request", _) => AbstractValue::Part(Part::Request),
            ("object", Some("DELETE")) | ("oldObject", Some("CREATE" | "CONNECT")) => {
                AbstractValue::Null
            }
            ("object" | "oldObject", _) => AbstractValue::Part(Part::Object),
            ("namespaceObject", _) if self.request_type.scope == ObjectScope::Cluster => {
                AbstractValue::Null
            }
            ("namespaceObject", _) => AbstractValue::Part(Part::NamespaceObject),
            _ => AbstractValue::Unknown,
        }
    }

    fn select<'a>(
        self,
        whole: AbstractValue<'a>,
        field: &str,
        optional: bool,
    ) -> AbstractValue<'a> {
        let found = match whole {
            AbstractValue::Optional(Some(held)) => return self.select(*held, field, true),
            AbstractValue::Optional(None) => return whole,
            AbstractValue::Null => None,
            AbstractValue::Part(part) => self.field(part, field),
            _ => Some(AbstractValue::Unknown),
        };
        match (found, optional) {
            (Some(value), true) => value.wrapped(),
            (Some(value), false) => value,
            (None, true) => AbstractValue::Optional(None),
            (None, false) => AbstractValue::Unknown,
        }
    }

    /// None if the field is absent.
    fn field(self, part: Part, field: &str) -> Option<AbstractValue<'static>> {
        let name_if = |present: bool| present.then_some(AbstractValue::Namespace);
        match (part, field) {
            (Part::Request, "namespace") => {
                name_if(self.request_type.scope != ObjectScope::Cluster)
            }
            (Part::Request, "operation") => self.request_type.operation.map(AbstractValue::Text),
            // The object of a CONNECT is its options.
            (Part::Object, "metadata") => (self.request_type.operation != Some("CONNECT"))
                .then_some(AbstractValue::Part(Part::Metadata)),
            (Part::Metadata, "namespace") => {
                name_if(self.request_type.scope == ObjectScope::Namespaced)
            }
            (Part::NamespaceObject, "metadata") => {
                Some(AbstractValue::Part(Part::NamespaceMetadata))
            }
            (Part::NamespaceMetadata, "labels") => Some(AbstractValue::Part(Part::NamespaceLabels)),
            (Part::NamespaceMetadata, "name") | (Part::NamespaceLabels, NAME_LABEL) => {
                Some(AbstractValue::Namespace)
            }
            _ => Some(AbstractValue::Unknown),
        }
    }
}
