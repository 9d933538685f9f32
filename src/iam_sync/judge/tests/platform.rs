//! Builds a platform's objects, and judges roles under them as `check` does.

use serde_json::{Value, json};

use crate::{
    iam_sync::{InventoryJudge, cut, inventory_judge::parse_iamrole},
    inventory::Inventory,
    model::{ClusterIdentity, Finding},
    role::guardrail::CutError,
};

pub const ROLES: &str = "arn:aws:iam::555566667777:role";
pub const QUEUES: &str = "arn:aws:sqs:eu-west-1:555566667777";

pub fn allow(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()})
}

pub fn deny(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Deny", "Action": action.into(), "Resource": resource.into()})
}

pub fn when(mut statement: Value, condition: Value) -> Value {
    statement["Condition"] = condition;
    statement
}

pub fn document(statements: Value) -> Value {
    let list = if statements.is_array() {
        statements
    } else {
        json!([statements])
    };
    json!({"Version": "2012-10-17", "Statement": list})
}

pub fn own(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn ceiling(statements: Value) -> Value {
    own(
        "IamGuardrail",
        "teams",
        json!({"ceiling": document(statements)}),
    )
}

/// For the guardrail `teams` in the namespace `shop`, unless the spec says otherwise.
pub fn exemption(name: &str, mut spec: Value) -> Value {
    let usual = [
        ("guardrails", json!(["teams"])),
        ("namespaces", json!(["shop"])),
        ("reason", json!("Needed.")),
    ];
    for (field, value) in usual {
        spec.as_object_mut().unwrap().entry(field).or_insert(value);
    }
    own("IamExemption", name, spec)
}

pub fn shop(labels: Value, annotations: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels, "annotations": annotations}})
}

pub fn iamrole(name: &str, statements: Value) -> Value {
    json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {"namespace": "shop", "name": name,
            "annotations": {"iam.amazonaws.com/irsa-service-account": name}},
        "spec": {"PolicyDocument": document(statements)}})
}

pub struct Platform(pub Vec<Value>);

impl Platform {
    pub fn with<T>(&self, role: &Value, ask: impl FnOnce(&InventoryJudge) -> T) -> T {
        let identity = ClusterIdentity {
            cluster: Some("lab".into()),
            account: Some("555566667777".into()),
            region: Some("eu-west-1".into()),
            oidc_issuer: Some("https://oidc.example.com".into()),
        };
        let inventory: Inventory = self.0.iter().chain([role]).collect();
        ask(&InventoryJudge::new(&inventory, identity))
    }

    pub fn findings(&self, role: &Value) -> Vec<Finding> {
        self.with(role, |judge| judge.judge(role).unwrap())
    }

    pub fn refusals_of(&self, role: &Value) -> Vec<String> {
        let refusals = self.with(role, |judge| judge.refusals(role));
        refusals.iter().map(ToString::to_string).collect()
    }

    #[track_caller]
    pub fn admits(&self, statements: Value) {
        assert_eq!(self.refusals_of(&iamrole("api", statements)), [""; 0]);
    }

    /// Asserts that a refusal says this, and returns them all.
    #[track_caller]
    pub fn refuses(&self, statements: Value, text: &str) -> Vec<String> {
        let refusals = self.refusals_of(&iamrole("api", statements));
        assert!(
            refusals.iter().any(|it| it.contains(text)),
            "no {text:?} in {refusals:#?}"
        );
        refusals
    }

    /// The statements that `narrow` leaves, which must pass.
    #[track_caller]
    pub fn narrowed(&self, statements: Value) -> Value {
        let role = iamrole("api", statements);
        let narrowed = self.with(&role, |judge| judge.narrow(&role).unwrap().object);
        assert_eq!(self.refusals_of(&narrowed), [""; 0], "{narrowed}");
        narrowed["spec"]["PolicyDocument"]["Statement"].clone()
    }

    /// What is left of these statements in IAM once the expired exemptions admit nothing.
    pub fn revoked(&self, statements: Value) -> Result<Value, CutError> {
        let object = iamrole("api", statements.clone());
        let (role, held) = (parse_iamrole(&object).unwrap(), document(statements));
        let left = self.with(&object, |judge| {
            judge.ask(&role, |it| cut::revoke_policy(it, &judge.rules, &held))
        });
        left.map(|it| it["Statement"].clone())
    }

    pub fn revoked_trust(&self, statements: Value) -> Result<Value, CutError> {
        let object = iamrole("api", allow("s3:GetObject", "*"));
        let (role, held) = (parse_iamrole(&object).unwrap(), document(statements));
        self.with(&object, |judge| {
            judge.ask(&role, |it| cut::revoke_trust(it, &judge.rules, &held))
        })
        .map(Value::from)
    }
}
