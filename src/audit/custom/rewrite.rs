//! Puts calls to the meter into a parsed expression, and refuses names that do not exist.

use std::mem::take;

use anyhow::{bail, ensure};
use cel::{
    IdedExpr,
    common::ast::{
        CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue,
        operators::{CONDITIONAL, IN, INDEX, LOGICAL_AND, LOGICAL_OR, OPT_INDEX, OPT_SELECT},
    },
};

use super::meter::{COPY, LOOK_IN, LOOP, SEARCH};
use crate::model::nearest;

/// Bounds the stack that an evaluation needs.
const DEEPEST: usize = 32;
const GLOBALS: &str = "object optional bool bytes double int list map null_type string type uint";
const SEARCHES: &str = "indexOf join lastIndexOf matches replace";
const FUNCTIONS: &str = "bool bytes charAt contains double dyn endsWith hasValue int lowerAscii \
    none of ofNonZeroValue or orValue reverse size split startsWith string substring trim type \
    uint upperAscii value";

pub fn metered(mut expression: IdedExpr) -> anyhow::Result<IdedExpr> {
    let variables = GLOBALS.split(' ').map(str::to_owned).collect();
    Rewriter {
        variables,
        nodes: 0,
    }
    .visit(&mut expression, 0)?;
    Ok(expression)
}

struct Rewriter {
    variables: Vec<String>,
    nodes: i64,
}

impl Rewriter {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> anyhow::Result<()> {
        ensure!(
            depth <= DEEPEST,
            "the limit is {DEEPEST} levels of nesting; split it into several checks"
        );
        self.nodes += 1;
        let mut copied = Vec::new();
        match &mut node.expr {
            Expr::Literal(_) => {}
            Expr::Ident(name) if self.variables.contains(name) => {}
            Expr::Ident(name) => bail!("there is no variable {name:?}; start from object"),
            Expr::Select(select) => self.visit(&mut select.operand, depth + 1)?,
            Expr::List(list) => copied.extend(&mut list.elements),
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        copied.extend([&mut entry.key, &mut entry.value]);
                    }
                }
            }
            Expr::Comprehension(each) => self.comprehension(each, depth + 1)?,
            Expr::Call(call) => {
                for operand in operands(call) {
                    self.visit(operand, depth + 1)?;
                }
                *node = metered_call(take(call))?;
                return Ok(());
            }
            Expr::Struct(_) | Expr::Unspecified => bail!("messages cannot be built here"),
        }
        for item in copied {
            self.visit(item, depth + 1)?;
            charge(COPY, item);
        }
        Ok(())
    }

    /// A loop is charged for all its iterations before it starts.
    fn comprehension(&mut self, each: &mut ComprehensionExpr, depth: usize) -> anyhow::Result<()> {
        self.visit(&mut each.iter_range, depth)?;
        let (outer_variables, outer_nodes) = (self.variables.len(), self.nodes);
        self.variables
            .extend([each.iter_var.clone(), each.accu_var.clone()]);
        self.variables.extend(each.iter_var2.clone());
        for part in [
            &mut each.accu_init,
            &mut each.loop_cond,
            &mut each.loop_step,
            &mut each.result,
        ] {
            self.visit(part, depth)?;
        }
        self.variables.truncate(outer_variables);
        each.iter_range = call(
            LOOP,
            vec![take(&mut each.iter_range), int(self.nodes - outer_nodes)],
        );
        Ok(())
    }
}

fn metered_call(mut it: CallExpr) -> anyhow::Result<IdedExpr> {
    let name = it.func_name.clone();
    let among = |names: &str| names.split(' ').any(|known| known == name);
    match name.as_str() {
        CONDITIONAL | LOGICAL_AND | LOGICAL_OR | INDEX => {}
        // These copy what they find.
        OPT_INDEX | OPT_SELECT => return Ok(call(COPY, vec![node(Expr::Call(it))])),
        IN | "size" => operands(&mut it).for_each(|operand| charge(LOOK_IN, operand)),
        _ if among(SEARCHES) => return Ok(metered_search(it)),
        _ if among(FUNCTIONS) || !name.starts_with(char::is_alphabetic) => {
            operands(&mut it).for_each(|operand| charge(COPY, operand));
        }
        _ => {
            let known = FUNCTIONS.split(' ').chain(SEARCHES.split(' '));
            let hint = nearest(&name, known).map(|it| format!("; did you mean {it}?"));
            bail!("there is no function {name:?}{}", hint.unwrap_or_default());
        }
    }
    Ok(node(Expr::Call(it)))
}

/// Turns `a.f(b)` into `let x = SEARCH([a, b]) in x[0].f(x[1])`. CEL has no `let`, so a loop over
/// an empty list binds the variable.
fn metered_search(mut it: CallExpr) -> IdedExpr {
    let name = "@operands";
    let placeholder = |index| call(INDEX, vec![node(Expr::Ident(name.into())), int(index)]);
    let pairs = operands(&mut it).zip(0..);
    let values = pairs
        .map(|(operand, index)| std::mem::replace(operand, placeholder(index)))
        .collect();
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        accu_var: name.into(),
        accu_init: call(SEARCH, vec![node(Expr::List(ListExpr::new(values)))]),
        iter_range: node(Expr::List(ListExpr::default())),
        result: node(Expr::Call(it)),
        ..ComprehensionExpr::default()
    })))
}

fn operands(call: &mut CallExpr) -> impl Iterator<Item = &mut IdedExpr> {
    call.target.as_deref_mut().into_iter().chain(&mut call.args)
}

fn charge(function: &str, operand: &mut IdedExpr) {
    // The interpreter recognises `@result + [item]` and `optional.of` by their shape, so their
    // operands must not be wrapped.
    let free = match &operand.expr {
        Expr::Literal(_) | Expr::List(_) => true,
        Expr::Ident(name) => name.starts_with('@') || name == "optional",
        _ => false,
    };
    if !free {
        *operand = call(function, vec![take(operand)]);
    }
}

fn call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr {
        func_name: name.to_owned(),
        target: None,
        args,
    }))
}

fn int(number: i64) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Int(number.into())))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
