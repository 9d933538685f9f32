//! `portreeve policy`, and guardrails from `kubectl apply` to their status.
#![cfg(test)]

mod command;
mod corpus;
mod developer;
mod escalation;
mod guardrails;
#[path = "../../../src/policy/tests/naive.rs"]
mod naive;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, portreeve, run};

fn allowing(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    let statement =
        json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()});
    json!({"Version": "2012-10-17", "Statement": [statement]})
}

/// Runs `portreeve policy ARGS - reference.json`, with the candidate on standard input.
async fn compare(args: &[&str], candidate: &str, reference: &Value) -> Ran {
    let folder = Scratch::create();
    let reference = folder.write("reference.json", reference.to_string());
    run(
        portreeve().arg("policy").args(args).arg("-").arg(reference),
        candidate,
    )
    .await
}
