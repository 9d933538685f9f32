//! Shapes in the parser's tree that several analyses look for.

use ::cel::common::ast::{CallExpr, Expr, IdedExpr, LiteralValue, operators};

/// The variable in which the parser's expansion of a macro gathers its result.
pub const RESULT: &str = "@result";

/// The objects that stand before the name of a function, as in `optional.of(x)`.
pub const LIBRARIES: [&str; 3] = ["cel", "optional", "sets"];

/// The macros that may bind a key and its value. The parser leaves that form as a call.
pub const TWO_VARIABLE_MACROS: [&str; 4] = [".all", ".exists", ".exists_one", ".existsOne"];

/// A call, with a method's receiver as its first argument.
pub struct Call<'a> {
    /// A method's name starts with a dot, and a library's function with the library.
    pub name: String,
    pub args: Vec<&'a IdedExpr>,
}

impl<'a> Call<'a> {
    pub fn from_expr(expression: &'a IdedExpr) -> Option<Self> {
        match &expression.expr {
            Expr::Call(call) => Some(Self::new(call)),
            _ => None,
        }
    }

    pub fn new(call: &'a CallExpr) -> Self {
        let function = &call.func_name;
        let (name, receiver) = match call.target.as_deref() {
            // A leading dot must not pass for that of a method.
            None if function.starts_with('.') => (format!("({function})"), None),
            None => (function.clone(), None),
            Some(target) => match name(target).filter(|name| LIBRARIES.contains(name)) {
                Some(library) => (format!("{library}.{function}"), None),
                None => (format!(".{function}"), Some(target)),
            },
        };
        let args = receiver.into_iter().chain(&call.args).collect();
        Self { name, args }
    }

    pub fn parts(&self) -> (&str, &[&'a IdedExpr]) {
        (&self.name, &self.args)
    }
}

/// One step into a value: `a.b`, `a.?b`, `a['b']` or `a[?'b']`.
pub struct Step<'a> {
    pub operand: &'a IdedExpr,
    pub field: &'a str,
    pub optional: bool,
}

impl<'a> Step<'a> {
    pub fn from_expr(expression: &'a IdedExpr) -> Option<Self> {
        let (operand, field, optional) = match &expression.expr {
            Expr::Select(select) if !select.test => (&*select.operand, &*select.field, false),
            Expr::Call(call) => match (&*call.func_name, call.args.as_slice()) {
                (operators::INDEX, [operand, key]) => (operand, text(key)?, false),
                (operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                    (operand, text(key)?, true)
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(Self {
            operand,
            field,
            optional,
        })
    }
}

/// What a chain of steps starts from, and the fields that it goes through.
pub fn path(mut expression: &IdedExpr) -> (&IdedExpr, Vec<&str>) {
    let mut fields = Vec::new();
    while let Some(step) = Step::from_expr(expression) {
        fields.push(step.field);
        expression = step.operand;
    }
    fields.reverse();
    (expression, fields)
}

pub fn name(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

pub fn literal(expression: &IdedExpr) -> Option<&LiteralValue> {
    match &expression.expr {
        Expr::Literal(literal) => Some(literal),
        _ => None,
    }
}

pub fn text(expression: &IdedExpr) -> Option<&str> {
    match literal(expression)? {
        LiteralValue::String(text) => Some(text.inner()),
        _ => None,
    }
}

pub fn boolean(expression: &IdedExpr) -> Option<bool> {
    match literal(expression)? {
        LiteralValue::Boolean(value) => Some(*value.inner()),
        _ => None,
    }
}

pub fn elements(expression: &IdedExpr) -> Option<&[IdedExpr]> {
    match &expression.expr {
        Expr::List(list) if list.optional_indices.is_empty() => Some(&list.elements),
        _ => None,
    }
}

pub fn texts(expression: &IdedExpr) -> Option<Vec<&str>> {
    elements(expression)?.iter().map(text).collect()
}
