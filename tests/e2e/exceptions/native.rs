//! Policies from which Kyverno generates a native admission policy.
//!
//! Kyverno's generator does not run. `generated` stands in for it, and the API server judges what
//! it builds.

use serde_json::{Value, json};

use super::{
    Crds,
    objects::{CEL, bypass, cel_exception, guarded_namespace, in_force, object, validating_policy},
    with_both_crds,
};
use crate::support::{Stack, condition, eventually, until};

with_both_crds!(the_api_server_accepts_what_is_admitted);

const NATIVE: &str = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy";
const POLICY: &str = "needs-owner";

/// The policy's own conditions, then each condition of each exception that has its name, negated.
pub fn generated(policy: &Value, exceptions: &[Value]) -> Value {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (name, spec) = (&policy["metadata"]["name"], &policy["spec"]);
    let mut conditions = list(&spec["matchConditions"]);
    for exception in exceptions {
        let references = list(&exception["spec"]["policyRefs"]);
        for _ in references.iter().filter(|it| it["name"] == *name) {
            for mut condition in list(&exception["spec"]["matchConditions"]) {
                let negated = format!("!({})", condition["expression"].as_str().unwrap());
                condition["expression"] = negated.into();
                conditions.push(condition);
            }
        }
    }
    let spec = json!({
        "matchConstraints": spec["matchConstraints"],
        "validations": spec["validations"],
        "matchConditions": conditions,
    });
    object(NATIVE, "", "generated", spec)
}

fn named(namespace: &str, name: &str, conditions: &[impl AsRef<str>]) -> Value {
    let expression = format!("request.?namespace.orValue('') == '{namespace}'");
    let condition = |name: &str| json!({"name": name, "expression": expression});
    let mut exception = cel_exception(namespace, name, POLICY, &[]);
    let conditions = conditions.iter().map(|name| condition(name.as_ref()));
    exception["spec"]["matchConditions"] = conditions.collect();
    exception
}

async fn the_api_server_accepts_what_is_admitted(crds: Crds) {
    let stack = crds.shared().await;
    let mut policy = validating_policy(POLICY, &["configmaps"]);
    policy["spec"]["matchConditions"] = json!([{"name": "own", "expression": "true"}]);
    stack.apply(&policy).await.unwrap();
    let story = Story {
        team: guarded_namespace(&stack, json!({})).await,
        other: guarded_namespace(&stack, json!({})).await,
        tools: stack.namespace("tools").await,
        stack: &stack,
        policy,
    };
    story.starts_to_generate().await;
    story.agrees_on_names().await;
    story.sees_what_it_has_just_admitted().await;
    story.renames_a_bypasss_condition_in_place().await;
    story.stops_at_the_limit().await;
}

struct Story<'a> {
    stack: &'a Stack,
    team: String,
    other: String,
    /// No guardrail selects it.
    tools: String,
    policy: Value,
}

impl Story<'_> {
    /// Whether the API server takes the native policy of the stored exceptions and these.
    async fn is_accepted_with(&self, more: &[Value]) -> bool {
        let exceptions = [&self.stack.list(CEL, "").await, more].concat();
        let native = generated(&self.policy, &exceptions);
        let outcome = self.stack.dry_run(native).await;
        let refusal = outcome.as_ref().err();
        assert!(refusal.is_none_or(|it| it.message.contains("matchConditions")));
        outcome.is_ok()
    }

    async fn starts_to_generate(&self) {
        let (stack, team) = (self.stack, &*self.team);
        for name in ["first", "second"] {
            stack.apply(named(team, name, &["same"])).await.unwrap();
        }
        let generate =
            json!({"spec": {"autogen": {"validatingAdmissionPolicy": {"enabled": true}}}});
        let patched = stack.patch("ValidatingPolicy", "", POLICY, generate);
        patched.await.unwrap();
        let note = stack.event(CEL, team, "second", "GuardrailViolated").await;
        assert!(
            note.contains(&format!("the exception {team}/first")),
            "{note}"
        );
        assert!(!self.is_accepted_with(&[]).await);

        stack
            .apply(named(team, "second", &["other"]))
            .await
            .unwrap();
        let count = "/status/violationCount";
        stack
            .wait_for("ExceptionGuardrail", "", team, count, 0)
            .await;
        assert!(self.is_accepted_with(&[]).await);
    }

    async fn agrees_on_names(&self) {
        let (longest, prefix) = ("n".repeat(63), "p".repeat(253));
        let long = [
            (longest.clone(), true),
            (format!("{longest}n"), false),
            (format!("{prefix}/n"), true),
            (format!("{prefix}p/n"), false),
        ];
        let good = ["a", "A_b.c-1", "shop.example/a", "Same"].map(|name| (name.to_owned(), true));
        let bad = ["same", "own", "", "a b", "a-", "Shop/a", "a/b/c", "é"];
        let bad = bad.map(|name| (name.to_owned(), false));
        for (name, expected) in long.into_iter().chain(good).chain(bad) {
            let exception = named(&self.other, "tried", &[&name]);
            if expected {
                self.stack.dry_run(&exception).await.unwrap();
            } else {
                let refusal = self.stack.refuses(&exception).await;
                refusal.mentions("spec.matchConditions[0].name");
            }
            assert_eq!(
                self.is_accepted_with(&[exception]).await,
                expected,
                "{name}"
            );
        }
    }

    async fn sees_what_it_has_just_admitted(&self) {
        let create = |name| self.stack.create(named(&self.other, name, &["raced"]));
        let outcomes = futures::future::join_all(["a", "b", "c", "d"].map(create)).await;
        let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert_eq!(refusals.len(), 3);
        for refusal in refusals {
            refusal.mentions("is already a condition's name");
        }
    }

    async fn renames_a_bypasss_condition_in_place(&self) {
        let (stack, tools) = (self.stack, &*self.tools);
        for name in ["helm", "flux"] {
            in_force(stack, bypass(name, tools, &["ConfigMap"])).await;
        }
        assert!(self.is_accepted_with(&[]).await);

        let at = "/spec/matchConditions/0/name";
        let before = stack.get(CEL, tools, "helm").await.unwrap();
        let as_released = json!([{"op": "replace", "path": at, "value": "bypass"}]);
        stack.patch(CEL, tools, "helm", as_released).await.unwrap();
        let renamed = stack.wait_for(CEL, tools, "helm", at, "helm/portreeve-bypass");
        assert_eq!(renamed.await["metadata"]["uid"], before["metadata"]["uid"]);
    }

    async fn stops_at_the_limit(&self) {
        let (stack, team) = (self.stack, &*self.team);
        // The policy has one, the exceptions so far three, and the bypasses two.
        let names: Vec<_> = (0..58).map(|index| format!("n{index}")).collect();
        let fill = named(team, "fill", &names);
        eventually("room for the rest", || stack.apply(&fill)).await;
        assert!(self.is_accepted_with(&[]).await);
        let late = named(&self.other, "late", &["late"]);
        let refusal = stack.refuses(&late).await;
        refusal.mentions("past the API server's limit of 64");
        assert!(!self.is_accepted_with(&[late]).await);

        stack
            .apply(bypass("argo", &self.tools, &["ConfigMap"]))
            .await
            .unwrap();
        let reason = || async {
            let stored = stack.get("PolicyBypass", "", "argo").await.unwrap();
            let has_status = stored.get("status").is_some();
            has_status.then(|| condition(&stored, "Ready")["reason"].clone())
        };
        let is = |expected| move |found: &Option<Value>| *found == Some(json!(expected));
        until("the bypass to say so", reason, is("NativePolicyFull")).await;
        stack.delete(CEL, team, "fill").await;
        until("the bypass to recover", reason, is("UpToDate")).await;
    }
}
