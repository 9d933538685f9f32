//! Users' own checks, written in CEL.

mod meter;
mod rewrite;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    thread,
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
use super::{config::CustomCheck, digest::strip_server_fields, failure::Failure};
use crate::model::{Rule, shortened};

const LONGEST_SOURCE: usize = 4096;
const DEEPEST_SOURCE: u16 = 24;
/// At the depths allowed, an unoptimized build of the CEL crate overflows an ordinary stack.
const STACK: usize = 16 << 20;

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)?;
    Ok(Arc::new(env))
});

pub struct CompiledCheck {
    pub source: CustomCheck,
    env: Arc<Env>,
    metered: IdedExpr,
}

impl CompiledCheck {
    pub fn compile(source: &CustomCheck) -> anyhow::Result<Self> {
        ensure!(
            source.fails_when.len() <= LONGEST_SOURCE,
            "the limit is {LONGEST_SOURCE} bytes; split it into several checks"
        );
        let env = ENV.clone()?;
        let parsed = on_a_large_stack(|| parse(&env, &source.fails_when))?;
        Ok(Self {
            source: source.clone(),
            env,
            metered: rewrite::metered(parsed)?,
        })
    }

    /// A check that cannot be evaluated fails, and says why.
    pub fn run_all<'a>(checks: impl Iterator<Item = &'a Self>, object: &Value) -> Vec<Failure> {
        let mut object = object.clone();
        strip_server_fields(&mut object);
        let judge = |check: &Self| {
            let CustomCheck {
                id,
                severity,
                message,
                ..
            } = &check.source;
            let text = match on_a_large_stack(|| check.fails(&object)) {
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

    fn fails(&self, object: &Value) -> anyhow::Result<bool> {
        let mut context = Context::with_env(self.env.clone());
        let meter = Meter::attach(&mut context)?;
        context.add_variable_as_val("object", to_cel(object));
        let result = context.resolve(&self.metered);
        // `||` and `exists` can absorb the meter's error, so ask the meter itself.
        ensure!(
            !meter.is_spent(),
            "it needs more than the limit of {BUDGET} steps"
        );
        match result {
            Ok(cel::Value::Bool(fails)) => Ok(fails),
            Ok(other) => bail!("it gives a {}, not true or false", other.type_of()),
            Err(ExecutionError::NoSuchKey(key)) => bail!(
                "there is no field {:?}; guard it with has()",
                shortened(&key, 100)
            ),
            Err(ExecutionError::NoSuchOverload(error)) => bail!("{error}"),
            // The other errors quote the values involved, which may be a ConfigMap's.
            Err(_) => bail!("an operator or a function was given a value that it cannot take"),
        }
    }
}

fn on_a_large_stack<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .stack_size(STACK)
            .spawn_scoped(scope, work);
        let thread = thread.map_err(|error| anyhow!("cannot start a thread for CEL: {error}"))?;
        thread
            .join()
            .map_err(|_| anyhow!("the CEL library broke on this expression"))?
    })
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
        Value::Object(fields) => {
            // The API server drops null fields, so `has()` must not see them in a file.
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            let entries = set.map(|(key, value)| (CelMapKey::from(key.as_str()), to_cel(value)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
    }
}

#[cfg(test)]
mod tests;
