//! Users' own checks, written in CEL.

mod meter;
mod rewrite;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use anyhow::{anyhow, bail, ensure};
use cel::{
    Context, DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
        value::Val,
    },
};
use serde_json::Value;

use self::meter::{BUDGET, Meter};
use super::{config::CustomCheck, digest::SERVER_METADATA, failure::Failure};
use crate::model::{
    Rule, shortened,
    stack::{self, LARGE_STACK},
};

const LONGEST_SOURCE: usize = 4096;
const DEEPEST_SOURCE: u16 = 24;
/// At the depths allowed, an unoptimized build of the CEL crate overflows an ordinary stack. An
/// optimized evaluation needs far less, so it can use its caller's.
const STACK_TO_EVALUATE: usize = if cfg!(debug_assertions) {
    LARGE_STACK
} else {
    1 << 20
};

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)?;
    Ok(Arc::new(env))
});

pub struct CompiledCheck {
    pub source: CustomCheck,
    metered: IdedExpr,
}

impl CompiledCheck {
    pub fn compile(source: &CustomCheck) -> anyhow::Result<Self> {
        ensure!(
            source.fails_when.len() <= LONGEST_SOURCE,
            "the limit is {LONGEST_SOURCE} bytes; split it into several checks"
        );
        let env = ENV.clone()?;
        let parsed = with_stack(LARGE_STACK, || parse(&env, &source.fails_when))?;
        Ok(Self {
            source: source.clone(),
            metered: rewrite::metered(parsed)?,
        })
    }

    /// A check that cannot be evaluated fails, and says why.
    pub fn run_all<'a>(checks: impl Iterator<Item = &'a Self>, object: &Value) -> Vec<Failure> {
        let prepared = context_for(object);
        let judge = |check: &Self| {
            let CustomCheck {
                id,
                severity,
                message,
                ..
            } = &check.source;
            let fails = || match &prepared {
                Ok((context, meter)) => check.fails(context, meter),
                Err(error) => bail!("{error}"),
            };
            let text = match with_stack(STACK_TO_EVALUATE, fails) {
                Ok(false) => return None,
                Ok(true) => message.clone(),
                Err(why) => format!("the check could not be evaluated: {why}"),
            };
            let failure = Failure::new(Rule::Check(id.clone().into()), *severity, text);
            Some(Failure {
                title: message.clone().into(),
                category: "Custom".into(),
                ..failure
            })
        };
        checks.filter_map(judge).collect()
    }

    /// Whether the source has the key as a word or as a string.
    fn spells_out(&self, key: &str) -> bool {
        let source = &self.source.fails_when;
        let mut words = source.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| word == key) || source.split(['\'', '"']).any(|text| text == key)
    }

    fn fails(&self, context: &Context, meter: &Meter) -> anyhow::Result<bool> {
        meter.refill();
        let result = context.resolve(&self.metered);
        // `||` and `exists` can absorb the meter's error, so ask the meter itself.
        ensure!(
            !meter.is_spent(),
            "it needs more than the limit of {BUDGET} steps"
        );
        match result {
            Ok(cel::Value::Bool(fails)) => Ok(fails),
            Ok(other) => bail!("it gives a {}, not true or false", other.type_of()),
            Err(ExecutionError::NoSuchKey(key)) if self.spells_out(&key) => {
                bail!(
                    "there is no field {:?}; guard it with has()",
                    shortened(&key, 100)
                )
            }
            // This key was worked out from the object, so it may be a ConfigMap's value.
            Err(ExecutionError::NoSuchKey(_)) => bail!("a map lacks a key; guard it with in"),
            Err(ExecutionError::NoSuchOverload(error)) => bail!("{error}"),
            // The other errors quote the values involved, which may be a ConfigMap's.
            Err(_) => bail!("an operator or a function was given a value that it cannot take"),
        }
    }
}

/// All of an object's checks share one, as making it costs more than most checks do.
fn context_for<'a>(object: &'a Value) -> Result<(Context<'a, 'a>, Meter), DeclarationError> {
    let mut context = Context::with_env(ENV.clone()?);
    let meter = Meter::attach(&mut context)?;
    let authored = |(name, value): (&'a str, &'a Value)| match (name, value) {
        ("status", _) => None,
        ("metadata", Value::Object(_)) => {
            let kept = set_fields(value).filter(|(name, _)| !SERVER_METADATA.contains(name));
            Some((name, to_map(kept.map(|(name, it)| (name, to_cel(it))))))
        }
        _ => Some((name, to_cel(value))),
    };
    context.add_variable_as_val("object", to_map(set_fields(object).filter_map(authored)));
    Ok((context, meter))
}

fn with_stack<T>(bytes: usize, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    stack::with_stack(bytes, work)
        .ok_or_else(|| anyhow!("the CEL library broke on this expression"))?
}

fn parse(env: &Env, source: &str) -> anyhow::Result<IdedExpr> {
    let parser = env.parser().max_recursion_depth(DEEPEST_SOURCE);
    parser.parse(source).map_err(|errors| {
        let first = errors.errors.first();
        let cause = first.map(|it| format!(" at {}:{}: {}", it.pos.0, it.pos.1, it.msg));
        anyhow!(
            "this is not valid CEL{}",
            shortened(&cause.unwrap_or_default(), 300)
        )
    })
}

/// The crate's own conversion makes whole numbers unsigned, which breaks `replicas + 1`.
fn to_cel(value: &Value) -> Box<dyn Val + '_> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Box::new(CelInt::from(whole)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => {
            Box::new(CelList::from(items.iter().map(to_cel).collect::<Vec<_>>()))
        }
        Value::Object(_) => to_map(set_fields(value).map(|(name, it)| (name, to_cel(it)))),
    }
}

/// The API server drops null fields, so `has()` must not see them in a file.
fn set_fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter_map(|(name, value)| (!value.is_null()).then_some((name.as_str(), value)))
}

fn to_map<'a>(fields: impl Iterator<Item = (&'a str, Box<dyn Val + 'a>)>) -> Box<dyn Val + 'a> {
    let entries = fields.map(|(name, value)| (CelMapKey::from(name), value));
    Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
}

#[cfg(test)]
mod tests;
