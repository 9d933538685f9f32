//! Counts the steps of one evaluation. The CEL crate has no limit of its own, so `rewrite` sends
//! values through these functions, which charge for the work about to be done on them.

use std::sync::Arc;

use cel::{
    Context, DeclarationError, ExecutionError, FunctionContext,
    common::{
        types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString},
        value::{CowVal, Val},
    },
};
use parking_lot::Mutex;

use crate::model::Budget;

/// The most steps that one check may take on one object.
pub const BUDGET: usize = 1_000_000;
const BYTES_PER_STEP: usize = 32;
/// The cost of compiling a pattern.
const STEPS_PER_SEARCH: usize = 200;

// The meter's functions. Each returns its first argument, and no CEL source can spell its name.
pub const COPY: &str = "@copy";
pub const LOOK_IN: &str = "@look_in";
/// Takes what is looped over, and the steps in the loop's body.
pub const LOOP: &str = "@loop";
/// Takes a list of a function's target and arguments.
pub const SEARCH: &str = "@search";

type Cost = fn(&dyn Val, usize) -> usize;
type Function = Box<
    dyn for<'a, 'v> Fn(&mut FunctionContext<'a, 'v>) -> Result<CowVal<'a, 'v>, ExecutionError>
        + Send
        + Sync,
>;

/// CEL requires its functions to be `Sync`, hence the lock. Only one thread ever takes it.
#[derive(Clone)]
pub struct Meter(Arc<Mutex<Budget>>);

impl Meter {
    pub fn attach(context: &mut Context) -> Result<Self, DeclarationError> {
        let meter = Self(Arc::new(Mutex::new(Budget::of(0))));
        let costs: [(&str, Cost); 4] = [
            (COPY, |value, _| steps(value)),
            (LOOK_IN, |value, _| {
                if value.downcast_ref::<CelMap>().is_some() {
                    1
                } else {
                    steps(value)
                }
            }),
            (LOOP, |range, body| {
                length(range)
                    .saturating_mul(body)
                    .saturating_add(steps(range))
            }),
            (SEARCH, |operands, _| search(operands)),
        ];
        for (name, cost) in costs {
            context.add_function(name, meter.clone().charging(cost))?;
        }
        Ok(meter)
    }

    /// Each check starts with a whole budget.
    pub fn refill(&self) {
        // A budget is spent once nothing is left, and a check may take all of `BUDGET`.
        *self.0.lock() = Budget::of(BUDGET + 1);
    }

    pub fn is_spent(&self) -> bool {
        self.0.lock().is_spent()
    }

    fn charging(self, cost: Cost) -> Function {
        Box::new(move |call| {
            let mut arguments = std::mem::take(&mut call.args).into_iter();
            let value = arguments
                .next()
                .ok_or(ExecutionError::MissingArgumentOrTarget)?;
            let body = arguments
                .next()
                .and_then(|it| Some(*it.downcast_ref::<CelInt>()?.inner()));
            let body = body
                .and_then(|steps| usize::try_from(steps).ok())
                .unwrap_or(0);
            let budget = self.0.lock();
            // Working out a cost walks the value, so it is skipped once the budget is spent.
            if !budget.is_spent() && budget.spend(cost(&*value, body)) {
                Ok(value)
            } else {
                Err(call.error("out of steps"))
            }
        })
    }
}

fn length(value: &dyn Val) -> usize {
    let length = value.as_sizer().map(|sized| *sized.size().inner());
    length
        .and_then(|length| usize::try_from(length).ok())
        .unwrap_or(0)
}

fn steps(value: &dyn Val) -> usize {
    1 + bytes(value) / BYTES_PER_STEP
}

/// Roughly what a value takes in memory: each item of a list or map counts as a step's worth.
fn bytes(value: &dyn Val) -> usize {
    let item = |value: &dyn Val| BYTES_PER_STEP + bytes(value);
    if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(data) = value.downcast_ref::<CelBytes>() {
        data.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|value| item(value.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner()
            .iter()
            .map(|(key, value)| bytes(key.inner()) + item(value.as_ref()))
            .sum()
    } else {
        value
            .downcast_ref::<CelOptional>()
            .and_then(CelOptional::option)
            .map_or(0, bytes)
    }
}

/// Matching, replacing and joining can take as long as the target times the arguments.
fn search(operands: &dyn Val) -> usize {
    let operands = operands
        .downcast_ref::<CelList>()
        .map_or(&[][..], CelList::inner);
    let mut sizes = operands.iter().map(|operand| bytes(operand.as_ref()));
    let target = sizes.next().unwrap_or(0);
    STEPS_PER_SEARCH + target.saturating_mul(sizes.sum::<usize>() + 1) / BYTES_PER_STEP
}
