mod answers;
mod ceilings;
mod documents;
mod effective;
mod evaluate;
pub mod naive;
mod no_effect;
mod properties;
mod roles;

use serde_json::{Value, json};

use super::{Kind, Policy};
use crate::model::FieldPath;

fn document(statements: Value) -> Value {
    json!({"Version": "2012-10-17", "Statement": statements})
}

fn parsed(document: &Value) -> Policy {
    Policy::parse(document, Kind::Identity, &FieldPath::default()).unwrap()
}

fn allow(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()})
}

fn deny(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Deny", "Action": action.into(), "Resource": resource.into()})
}

fn when(mut statement: Value, condition: Value) -> Value {
    statement["Condition"] = condition;
    statement
}
