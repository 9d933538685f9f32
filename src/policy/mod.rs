//! What IAM policies permit.

mod budget;
mod catalogue;
mod glob;
mod lint;
mod operator;
mod parse;
mod pattern;
mod principal;
mod scalar;
mod statement;

pub use budget::Budget;
pub use lint::lint;
pub use statement::{Kind, Policy};
