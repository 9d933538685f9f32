//! Takes any bytes as a plan, or as an object of ACK or Crossplane, through to a verdict.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::{Judge, Neighbours};
use crate::{
    iam_sync::judge::Rules,
    model::{AwsInventory, Raw},
    role::{
        guardrail::Guardrail,
        objects::{Index, RoleObject},
    },
};

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let guardrail = json!({"metadata": {"name": "teams"}, "spec": {
        "ceiling": {"Statement": {"Effect": "Allow", "Action": "s3:Get*", "Resource": "arn:aws:s3:::acme-{{namespace}}/*"}},
        "attachedDenies": [{"Effect": "Deny", "Action": "iam:*", "Resource": "*"}],
        "managedPolicies": ["arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"],
        "permissionsBoundary": "tenant",
        "roleNames": ["{{namespace}}_*"],
    }});
    Rules {
        guardrails: vec![Arc::new(Guardrail::read(&guardrail))],
        ..Rules::default()
    }
});

/// Panics if the same plan gets two verdicts.
pub fn exercise_plan(text: &str) {
    let Ok(plan) = serde_json::from_str::<Value>(text) else {
        return;
    };
    let (judge, aws) = (Judge::new(&RULES, []), AwsInventory::default());
    let [first, second] = [(); 2].map(|()| {
        let mut neighbours = Neighbours::default();
        judge.note_plan(&plan, &aws, &mut neighbours);
        let roles = judge.judge_plan((0, &plan), &aws, &neighbours).into_iter();
        roles
            .map(|it| (it.name, it.digest, it.outcome))
            .collect::<Vec<_>>()
    });
    assert_eq!(first, second);
}

/// Panics if the cache and admission read one object differently.
pub fn exercise_object(text: &str) {
    let Ok(value) = serde_json::from_str::<Value>(text) else {
        return;
    };
    let Some(object) = RoleObject::from_file(&value).map(Arc::new) else {
        return;
    };
    let judge = Judge::new(&RULES, []);
    for is_live in [true, false] {
        let index = Index::new([object.clone()], is_live);
        drop(judge.judge_object(&object, &index, Neighbours::default()));
    }
    // The API server never sends a status of such a size, nor metadata that does not parse.
    let is_small = text.len() < 1000;
    let cached = Raw::from_json(&value.to_string()).ok().filter(|_| is_small);
    if let Some(cached) = cached.as_ref().and_then(RoleObject::from_raw) {
        assert_eq!(
            (&cached.tenant, &cached.spec),
            (&object.tenant, &object.spec)
        );
    }
}
