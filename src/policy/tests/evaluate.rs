//! Single calls and lists of permissions, on random roles against the naive evaluator.

use std::{cell::Cell, collections::BTreeMap};

use proptest::prelude::*;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{
    effective::{all_allow, role},
    properties::{EVERY_PART, VARIABLES, runner, sample_requests},
};
use crate::policy::{Call, Context, Form, KeyValue, Pattern, Permission, Truth, Wanted};

/// A request's keys. Without them, nothing is known.
struct Keys(Option<BTreeMap<String, Value>>);

impl Context for Keys {
    fn value(&self, key: &str) -> KeyValue<'_> {
        match self.0.as_ref().map(|keys| keys.get(key)) {
            Some(Some(Value::String(value))) => KeyValue::Is(value),
            Some(None) => KeyValue::Absent,
            _ => KeyValue::Unknown,
        }
    }
}

fn lists(permission: &Permission, action: &str, resource: &str) -> bool {
    let has_action = |list: &[String]| {
        list.iter()
            .any(|it| WildMatch::new_case_insensitive(it).matches(action))
    };
    let has_resource = |list: &[String]| list.iter().any(|it| WildMatch::new(it).matches(resource));
    has_action(&permission.actions)
        && !has_action(&permission.except_actions)
        && has_resource(&permission.resources)
        && !has_resource(&permission.except_resources)
}

#[test]
fn no_answer_contradicts_the_naive_evaluator_and_no_list_leaves_a_call_out() {
    for world in [EVERY_PART, VARIABLES] {
        let mut runner = runner(1);
        let requests = sample_requests(world, &mut runner);
        let allowed_count = Cell::new(0);
        let result = runner.run(&role(world, 1.0), |role| {
            let (policy, groups, unknown) = (role.effective(), role.groups(), Keys(None));
            let [possible, certain] =
                [Truth::Maybe, Truth::Yes].map(|it| policy.resolved(&unknown, it));
            let permissions = possible.permissions(&Pattern::plain("*", Form::Action));
            let any_grant = policy.grants(&Wanted::new("*", "*"), &unknown);
            for request in requests.iter().step_by(3) {
                let [action, resource] =
                    ["action", "resource"].map(|it| request[it].as_str().unwrap());
                let (call, is_allowed) = (Call::new(action, resource), all_allow(&groups, request));
                let keys: BTreeMap<_, _> = request["context"]
                    .as_object()
                    .unwrap()
                    .clone()
                    .into_iter()
                    .collect();
                if keys.values().all(Value::is_string) {
                    prop_assert_eq!(
                        policy.allows(&call, &Keys(Some(keys))),
                        is_allowed.into(),
                        "{}",
                        request
                    );
                }
                prop_assert_ne!(
                    policy.allows(&call, &unknown),
                    Truth::from(!is_allowed),
                    "{}",
                    request
                );
                if is_allowed {
                    allowed_count.update(|count| count + 1);
                    prop_assert_eq!(possible.allows(&call, &unknown), Truth::Yes, "{}", request);
                    prop_assert!(
                        permissions.iter().any(|it| lists(it, action, resource)),
                        "{request}"
                    );
                    prop_assert!(!any_grant.is_empty(), "{request}");
                } else {
                    prop_assert_eq!(certain.allows(&call, &unknown), Truth::No, "{}", request);
                }
            }
            Ok(())
        });
        result.unwrap();
        assert!(allowed_count.get() > 100, "{allowed_count:?}");
    }
}
