//! A type checker that accepts part of what cel-go's does, and infers the same types for that part.

use std::collections::BTreeSet;

use ::cel::common::ast::{
    ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, MapExpr, operators,
};
use anyhow::{Context, anyhow, bail};

use super::{
    Feature, does_not_compile, functions, literals,
    tree::{self, Call, LIBRARIES, RESULT, TWO_VARIABLE_MACROS},
    types::{TYPE_NAMES, Type, VARIABLES},
};
use crate::{
    exceptions::{did_you_mean, quoted},
    model::shortened,
};

/// Limits on one expression, with its macros expanded.
const MOST_NODES: usize = 4096;
const MOST_PATTERN_SIZE: u64 = 4096;
const DEEPEST_TYPE: usize = 8;

/// cel-go resolves these names itself, so a macro's variable may not have one.
const RESERVED_NAMES: [&str; 6] = [
    "__result__",
    "authorizer",
    "google",
    "kubernetes",
    "kyverno",
    "regex",
];

pub struct Problem {
    /// The ID of the node that has the problem.
    pub id: u64,
    pub why: anyhow::Error,
}

/// The features that the condition uses, if it is safe.
pub fn condition(tree: &IdedExpr, text: &str) -> Result<BTreeSet<Feature>, Problem> {
    let earlier = Checker {
        text,
        ..Checker::default()
    };
    let features = earlier.condition(tree)?;
    let later = Checker {
        or_value_is_dyn: true,
        ..Checker::default()
    };
    later.condition(tree).map_err(|problem| Problem {
        why: anyhow!("in Kyverno 1.19 orValue() gives dyn, so {}", problem.why),
        ..problem
    })?;
    Ok(features)
}

#[derive(Default)]
struct Checker<'a> {
    text: &'a str,
    or_value_is_dyn: bool,
    variables: Vec<Variable<'a>>,
    features: BTreeSet<Feature>,
    nodes: usize,
    pattern_size: u64,
    failed_at: Option<u64>,
}

struct Variable<'a> {
    name: &'a str,
    ty: Type,
    used: bool,
}

impl<'a> Checker<'a> {
    fn condition(mut self, tree: &'a IdedExpr) -> Result<BTreeSet<Feature>, Problem> {
        let why = match self.type_of(tree) {
            Ok(Type::Bool) => return Ok(self.features),
            Ok(other) => does_not_compile(format!(
                "the result is not of type bool but {other}; compare it, if only with == true"
            )),
            Err(why) => why,
        };
        let id = self.failed_at.unwrap_or(tree.id);
        Err(Problem { id, why })
    }

    fn type_of(&mut self, node: &'a IdedExpr) -> anyhow::Result<Type> {
        self.nodes += 1;
        let typed = self.infer(node).and_then(|ty| {
            if ty.depth() > DEEPEST_TYPE {
                return Err(past_limit("levels of lists and maps", DEEPEST_TYPE));
            }
            Ok(ty)
        });
        if typed.is_err() {
            self.failed_at.get_or_insert(node.id);
        }
        typed
    }

    fn types_of(
        &mut self,
        nodes: impl IntoIterator<Item = &'a IdedExpr>,
    ) -> anyhow::Result<Vec<Type>> {
        nodes.into_iter().map(|node| self.type_of(node)).collect()
    }

    fn infer(&mut self, node: &'a IdedExpr) -> anyhow::Result<Type> {
        if self.nodes > MOST_NODES {
            return Err(past_limit("values and operators", MOST_NODES));
        }
        match &node.expr {
            Expr::Literal(literal) => literal_type(literal),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => {
                let field = self.select(&select.operand, &select.field, false)?;
                Ok(if select.test { Type::Bool } else { field })
            }
            Expr::List(_) => {
                let elements = tree::elements(node).context(NO_OPTIONAL_ITEMS)?;
                common_type(self.types_of(elements)?).map(Type::list)
            }
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(&Call::new(call)),
            Expr::Struct(_) | Expr::Unspecified => {
                bail!("a condition may not build a typed object; write a map")
            }
        }
    }

    fn bound(&mut self, name: &str) -> Option<&mut Variable<'a>> {
        self.variables.iter_mut().rfind(|bound| bound.name == name)
    }

    fn variable(&mut self, name: &str) -> anyhow::Result<Type> {
        if let Some(variable) = self.bound(name) {
            // cel-go fixes an open type at its first use. This checker does not model that, so it
            // refuses a second use.
            if variable.used && name != RESULT && variable.ty.holds(&Type::Open) {
                bail!(
                    "the type of {} cannot be inferred; wrap what it is taken from in dyn()",
                    quoted(name)
                );
            }
            variable.used = true;
            return Ok(variable.ty.clone());
        }
        if name == "request" {
            self.features.insert(Feature::Request);
        } else if name == "namespaceObject" {
            self.features.insert(Feature::NamespaceObject);
        }
        match VARIABLES.into_iter().find(|(known, _)| *known == name) {
            Some((_, ty)) => Ok(ty),
            None if TYPE_NAMES.contains(&name) => Ok(Type::Typeof),
            None => Err(anyhow!(self.unlisted(name))),
        }
    }

    fn unlisted(&self, name: &str) -> String {
        const READ_ONLY: &str = "read only object, oldObject, request and namespaceObject";
        let why = match name {
            "http" | "resource" | "globalContext" | "image" | "authorizer" => {
                "reaches outside the request, with the policy's rights and for any namespace"
            }
            "variables" | "params" | "exceptions" => "belongs to the policy, not to an exception",
            "time" => {
                return "a condition may not read the clock; give the exception an expiry".into();
            }
            _ => {
                let bound = self.variables.iter().map(|variable| variable.name);
                let known = bound.chain(VARIABLES.map(|(known, _)| known));
                let hint = did_you_mean(&shortened(name, 64), known.filter(|n| *n != RESULT));
                &format!("is not a variable or library known to be safe{hint}")
            }
        };
        format!("{} {why}; {READ_ONLY}", quoted(name))
    }

    fn select(
        &mut self,
        operand: &'a IdedExpr,
        field: &str,
        optional: bool,
    ) -> anyhow::Result<Type> {
        if let Some(variable) = tree::name(operand).and_then(|name| self.bound(name)) {
            // cel-go would take `net.IP` for the name of a type.
            if field.starts_with(char::is_uppercase) {
                let field = shortened(field, 64);
                bail!("write ['{field}'] for a field with a capital");
            }
            if !variable.used && variable.ty == Type::Open {
                variable.ty = Type::Dyn;
            }
        }
        let (whole, optional) = match self.type_of(operand)? {
            Type::Optional(inner) => (*inner, true),
            plain => (plain, optional),
        };
        let part = match whole {
            Type::Dyn | Type::Open => Type::Dyn,
            Type::Map(_, value) => *value,
            Type::Record(record) => match record.fields().find(|(name, _)| *name == field) {
                Some((_, ty)) => ty,
                None => {
                    let names: Vec<_> = record.fields().map(|(name, _)| name).collect();
                    let nearest = did_you_mean(&shortened(field, 64), names.iter().copied());
                    let hint = if ["object", "oldObject"].contains(&field) {
                        format!("; write {field} by itself")
                    } else if nearest.is_empty() {
                        format!("; use {}", names.join(", "))
                    } else {
                        nearest
                    };
                    let why = format!("{whole} has no field {}{hint}", quoted(field));
                    return Err(does_not_compile(why));
                }
            },
            _ => {
                let why = format!("{whole} has no fields; remove {}", quoted(field));
                return Err(does_not_compile(why));
            }
        };
        Ok(if optional { part.optional() } else { part })
    }

    fn map(&mut self, map: &'a MapExpr) -> anyhow::Result<Type> {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for entry in &map.entries {
            match &entry.expr {
                EntryExpr::MapEntry(entry) if !entry.optional => {
                    keys.push(&entry.key);
                    values.push(&entry.value);
                }
                _ => bail!(NO_OPTIONAL_ITEMS),
            }
        }
        let mut seen = BTreeSet::new();
        let mut is_new = |key| seen.insert(format!("{:?}", tree::literal(key)));
        if !keys.iter().all(|key| literals::is_key(key) && is_new(*key)) {
            bail!("write each key of a map once, as a plain string or int");
        }
        Ok(common_type(self.types_of(keys)?)?.map_to(common_type(self.types_of(values)?)?))
    }

    /// The type of `body`, where each name stands for a value of its type.
    fn with<const N: usize>(
        &mut self,
        bound: [(&'a str, Type); N],
        body: &'a IdedExpr,
    ) -> anyhow::Result<Type> {
        let outer = self.variables.len();
        for (name, ty) in bound {
            if name.starts_with('.') || RESERVED_NAMES.contains(&name) || LIBRARIES.contains(&name)
            {
                bail!(
                    "CEL keeps the name {} for itself; call the variable something else",
                    quoted(name)
                );
            }
            self.variables.push(Variable {
                name,
                ty,
                used: false,
            });
        }
        let typed = self.type_of(body);
        self.variables.truncate(outer);
        typed
    }

    /// The types of the keys and values that a macro goes through.
    fn entries(&mut self, range: &'a IdedExpr) -> anyhow::Result<(Option<Type>, Type)> {
        match self.type_of(range)? {
            Type::List(element) => Ok((None, *element)),
            Type::Map(key, value) => Ok((Some(*key), *value)),
            Type::Dyn | Type::Open => Ok((Some(Type::Dyn), Type::Dyn)),
            Type::Optional(_) => Err(does_not_compile(
                "a macro cannot go through an optional value; add .orValue([]) before it",
            )),
            other => Err(does_not_compile(format!(
                "a macro cannot go through {other}; give it a list or a map"
            ))),
        }
    }

    /// A standard macro, which the parser has expanded as cel-go's does.
    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> anyhow::Result<Type> {
        let (key, value) = self.entries(&each.iter_range)?;
        let start = self.type_of(&each.accu_init)?;
        // The parser expands `existsOne` just like `exists_one`, and cel-go's does not.
        if start == Type::Int && self.text.contains("existsOne") {
            return Err(does_not_compile("write exists_one for existsOne"));
        }
        let item = (each.iter_var.as_str(), key.unwrap_or(value));
        let gathered = self.with([(RESULT, start), item], &each.loop_step)?;
        self.with([(RESULT, gathered)], &each.result)
    }

    fn call(&mut self, call: &Call<'a>) -> anyhow::Result<Type> {
        match call.parts() {
            (operators::OPT_SELECT, [operand, field]) => {
                self.select(operand, tree::text(field).unwrap_or_default(), true)
            }
            ("cel.bind", [name, value, body]) => {
                self.features.insert(Feature::Bind);
                let value = self.type_of(value)?;
                self.with([(plain_name(name)?, value)], body)
            }
            (name, [range, first, second, body]) if TWO_VARIABLE_MACROS.contains(&name) => {
                self.features.insert(Feature::TwoVariables);
                let (first, second) = (plain_name(first)?, plain_name(second)?);
                if first == second {
                    return Err(does_not_compile("give each variable its own name"));
                }
                let (key, value) = self.entries(range)?;
                let bound = [(first, key.unwrap_or(Type::Int)), (second, value)];
                let test = self.with(bound, body)?;
                functions::result(operators::LOGICAL_AND, &[Type::Bool, test])
            }
            (name @ (".optMap" | ".optFlatMap"), [source, variable, body]) => {
                let before = self.nodes;
                let value = functions::result(".value", &[self.type_of(source)?])?;
                // cel-go's expansion holds the source twice.
                self.nodes += self.nodes - before;
                let mapped = self.with([(plain_name(variable)?, value)], body)?;
                let some = match name {
                    ".optMap" => mapped.optional(),
                    _ => mapped,
                };
                let branches = [Type::Bool, some, Type::Open.optional()];
                functions::result(operators::CONDITIONAL, &branches)
            }
            (".format", [template, values]) => {
                let (Some(template), Some(values)) = (tree::text(template), tree::elements(values))
                else {
                    bail!("write format() on a literal, with its list written out");
                };
                literals::format(template, &self.types_of(values)?).map(|()| Type::String)
            }
            _ => self.function(call),
        }
    }

    fn function(&mut self, call: &Call<'a>) -> anyhow::Result<Type> {
        let (name, args) = call.parts();
        let types = match args.split_first().filter(|_| name.starts_with('.')) {
            // cel-go checks a receiver last, and the order settles open types.
            Some((receiver, rest)) if functions::is_listed(name) => {
                let rest = self.types_of(rest.iter().copied())?;
                [vec![self.type_of(receiver)?], rest].concat()
            }
            // The arguments are skipped, so that the error names the unknown macro and not its
            // variable.
            Some((receiver, _)) => vec![self.type_of(receiver)?],
            None => self.types_of(args.iter().copied())?,
        };
        let result = functions::result(name, &types)?;
        self.pattern_size += literals::check(call)?;
        if self.pattern_size > MOST_PATTERN_SIZE {
            let what = "characters in patterns, with their counts written out";
            return Err(past_limit(what, MOST_PATTERN_SIZE));
        }
        self.features.extend(functions::feature(name));
        Ok(match name {
            ".orValue" if self.or_value_is_dyn => Type::Dyn,
            _ => result,
        })
    }
}

const NO_OPTIONAL_ITEMS: &str = "an item of a list or map may not be optional; use .orValue()";

fn past_limit(what: &str, most: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the expression is past the limit of {most} {what}; split the exception")
}

fn literal_type(literal: &LiteralValue) -> anyhow::Result<Type> {
    Ok(match literal {
        LiteralValue::Null => Type::Null,
        LiteralValue::Boolean(_) => Type::Bool,
        LiteralValue::Int(_) => Type::Int,
        LiteralValue::UInt(_) => Type::Uint,
        LiteralValue::Double(_) => Type::Double,
        LiteralValue::String(_) => Type::String,
        LiteralValue::Bytes(_) => bail!("an object holds no bytes; write a string"),
    })
}

fn plain_name(variable: &IdedExpr) -> anyhow::Result<&str> {
    tree::name(variable)
        .ok_or_else(|| does_not_compile("give the macro a plain name as its variable"))
}

/// The one type of a literal's items. Kubernetes does not let even `dyn` stand for another.
fn common_type(types: Vec<Type>) -> anyhow::Result<Type> {
    let mut types = types.into_iter();
    let first = types.next().unwrap_or(Type::Open);
    let is_unsure = first.holds(&Type::Open) || first.holds(&Type::Typeof);
    match types.find(|other| is_unsure || *other != first) {
        None => Ok(first),
        Some(other) if is_unsure || other.holds(&Type::Open) => {
            bail!("the type of these items cannot be inferred; wrap each in dyn()")
        }
        Some(other) => Err(does_not_compile(format!(
            "a list or map mixes {first} and {other}; give its items one type, or wrap each in dyn()"
        ))),
    }
}
