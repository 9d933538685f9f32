//! The life of a PolicyBypass, from before Kyverno is installed until after it is removed.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Crds,
    objects::{
        CEL, CLASSIC, bypass, cluster_policy, exception, excepts, guardrail, in_force, rule,
        validating_policy,
    },
    with_both_crds,
};
use crate::support::{Stack, condition, eventually, stays, until};

const NAME: &str = "installer";

/// Warns as Kyverno's webhook does when it will ignore an exception.
const KYVERNO_WARNS: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: kyverno}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [kyverno.io], apiVersions: ["*"], operations: ["*"], resources: [policyexceptions]}
  validations: [{expression: "false", message: 'Exceptions are "disabled".'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: kyverno}
spec: {policyName: kyverno, validationActions: [Warn]}
"#;

with_both_crds!(a_bypass_is_kept_up_to_date);

async fn a_bypass_is_kept_up_to_date(crds: Crds) {
    let stack = Stack::builder().features("exceptions").start().await;
    let story = Story {
        home: stack.namespace("tools").await,
        stack: &stack,
    };
    story.waits_for_each_api_group(crds).await;
    story.follows_the_policies().await;
    story.is_exempt_only_as_computed().await;
    story.is_repaired().await;
    story.leaves_other_exceptions_alone().await;
    story.folds_a_burst_and_writes_nothing_on_restart().await;
    story.cleans_up().await;
}

struct Story<'a> {
    stack: &'a Stack,
    home: String,
}

fn entry(policy: &str, rules: &[&str]) -> Value {
    json!({"policyName": policy, "ruleNames": rules})
}

impl Story<'_> {
    async fn says(&self, name: &str, reason: &str, text: &str) -> Value {
        let says = |bypass: &Value| {
            let ready = condition(bypass, "Ready");
            ready["reason"] == reason && ready["message"].as_str().unwrap().contains(text)
        };
        self.stack.wait_until("PolicyBypass", "", name, says).await
    }

    async fn excepts(&self, expected: Value) {
        excepts(self.stack, &self.home, NAME, &expected).await;
    }

    async fn waits_for_each_api_group(&self, crds: Crds) {
        let stack = self.stack;
        assert!(
            stack
                .server
                .readiness()
                .await
                .contains("exceptions: waiting: Kyverno")
        );
        stack.apply(KYVERNO_WARNS).await.unwrap();
        in_force(
            stack,
            guardrail("default", json!({"protectedPolicies": ["no-*"]})),
        )
        .await;
        in_force(stack, bypass(NAME, &self.home, &["Namespace"])).await;
        self.says(NAME, "WaitingForKyverno", "not installed").await;

        stack.apply(crds.of("policies.kyverno.io")).await.unwrap();
        stack
            .apply(validating_policy("names", &["namespaces"]))
            .await
            .unwrap();
        stack
            .apply(validating_policy("pods", &["pods"]))
            .await
            .unwrap();
        let names = json!([{"kind": "ValidatingPolicy", "name": "names"}]);
        stack
            .wait_for(CEL, &self.home, NAME, "/spec/policyRefs", names)
            .await;
        self.says(
            NAME,
            "UpToDate",
            "kyverno.io: waiting for its PolicyException CRD",
        )
        .await;

        stack.apply(crds.of("kyverno.io")).await.unwrap();
        self.says(NAME, "UpToDate", "kyverno.io: no policy to except")
            .await;
        assert!(stack.server.readiness().await.contains("exceptions: ready"));
    }

    async fn follows_the_policies(&self) {
        let stack = self.stack;
        let rules = [
            rule("team", &["v1/Namespace"]),
            rule("cost", &["*"]),
            rule("port", &["Service"]),
        ];
        stack.apply(cluster_policy("labels", &rules)).await.unwrap();
        stack
            .apply(cluster_policy("no-root", &rules))
            .await
            .unwrap();
        self.excepts(json!([entry("labels", &["cost", "team"])]))
            .await;
        let status = self
            .says(NAME, "UpToDate", "left out as protected: no-root")
            .await;
        assert_eq!(status["status"]["protectedPolicies"], json!(["no-root"]));
        self.says(NAME, "UpToDate", "Exceptions are \"disabled\".")
            .await;

        stack
            .apply(cluster_policy("labels", &rules[2..]))
            .await
            .unwrap();
        self.excepts(json!([])).await;
        stack
            .apply(cluster_policy("labels", &rules[..1]))
            .await
            .unwrap();
        stack
            .apply(cluster_policy("brief", &rules[1..]))
            .await
            .unwrap();
        self.excepts(json!([
            entry("brief", &["cost"]),
            entry("labels", &["team"])
        ]))
        .await;
        stack.delete("ClusterPolicy", "", "brief").await;
        self.excepts(json!([entry("labels", &["team"])])).await;
    }

    async fn is_exempt_only_as_computed(&self) {
        for kind in [CLASSIC, CEL] {
            let mut stored = self.stack.get(kind, &self.home, NAME).await.unwrap();
            stored["metadata"]["annotations"]["example.com/note"] = "Checked.".into();
            self.stack.replace(&stored).await.unwrap();

            let mut copy = stored.clone();
            copy["metadata"]["name"] = "copy".into();
            copy["metadata"]["resourceVersion"].take();
            self.stack
                .create(copy)
                .await
                .unwrap_err()
                .mentions("(guardrail default)");
        }
        let widen = json!([{"op": "remove", "path": "/spec/match/all/0/subjects"}]);
        let outcome = self.stack.patch(CLASSIC, &self.home, NAME, widen).await;
        outcome.unwrap_err().mentions("matches in every namespace");
        let guardrail = self
            .stack
            .get("ExceptionGuardrail", "", "default")
            .await
            .unwrap();
        assert_eq!(guardrail["status"]["violationCount"], 0);
        assert_eq!(
            self.stack.events(CLASSIC, &self.home, NAME).await,
            [Value::Null; 0]
        );
    }

    async fn is_repaired(&self) {
        let (stack, home) = (self.stack, &*self.home);
        let before = stack.get(CLASSIC, home, NAME).await.unwrap();
        let disown = json!({
            "metadata": {"labels": null, "ownerReferences": null, "annotations": {"portreeve.dev/kept-at": null}},
            "spec": {"conditions": null, "match": {"all": [{"resources": {"namespaces": [home]}}]}},
        });
        stack.patch(CLASSIC, home, NAME, disown).await.unwrap();
        let after = stack
            .wait_for(CLASSIC, home, NAME, "/spec", before["spec"].clone())
            .await;
        for field in ["labels", "ownerReferences", "annotations"] {
            assert_eq!(after["metadata"][field], before["metadata"][field]);
        }
        stack.delete(CEL, home, NAME).await;
        stack
            .wait_for(CEL, home, NAME, "/spec/policyRefs/0/name", "names")
            .await;
    }

    async fn leaves_other_exceptions_alone(&self) {
        let (stack, home) = (self.stack, &*self.home);
        let mut theirs = exception(home, "theirs", home);
        let ours = stack.get(CLASSIC, home, NAME).await.unwrap();
        for field in ["labels", "ownerReferences", "annotations"] {
            theirs["metadata"][field] = ours["metadata"][field].clone();
        }
        stack.apply(&theirs).await.unwrap();
        stack
            .apply(bypass("theirs", home, &["Namespace"]))
            .await
            .unwrap();
        self.says("theirs", "NameTaken", "someone else's").await;
        let metric = || {
            stack
                .server
                .metric("portreeve_bypass_ready", &[("bypass", "theirs")])
        };
        until("the metric to say so", metric, |ready| *ready == Some(0.0)).await;

        let mut moved = bypass("theirs", home, &["Namespace"]);
        moved["spec"]["exception"]["namespace"] = "missing".into();
        stack.apply(moved).await.unwrap();
        self.says("theirs", "WriteFailed", "\"missing\" not found")
            .await;
        stack.gone(CEL, home, "theirs").await;
        stack.delete("PolicyBypass", "", "theirs").await;
        until("the metric to go", metric, Option::is_none).await;
        assert_eq!(
            stack.get(CLASSIC, home, "theirs").await.unwrap()["spec"],
            theirs["spec"]
        );
    }

    async fn folds_a_burst_and_writes_nothing_on_restart(&self) {
        let stack = self.stack;
        let writes_since = |before: usize| stack.plane.writes().split_off(before);
        let before = stack.plane.writes().len();
        let policy =
            |index| cluster_policy(&format!("burst-{index:03}"), &[rule("r", &["Namespace"])]);
        let create = async |index| stack.create(policy(index)).await.unwrap();
        stream::iter(0..500)
            .map(create)
            .buffer_unordered(4)
            .count()
            .await;
        stack
            .wait_for(
                "PolicyBypass",
                "",
                NAME,
                "/status/exceptions/0/policyCount",
                501,
            )
            .await;
        let listed = (0..500).map(|index| entry(&format!("burst-{index:03}"), &["r"]));
        self.excepts(listed.chain([entry("labels", &["team"])]).collect())
            .await;
        let burst = writes_since(before);
        println!("500 new policies cost {} writes", burst.len());
        assert!(burst.len() <= 10, "{burst:#?}");

        stack.server.terminate().await;
        let before = stack.plane.writes().len();
        stack.serve().await;
        let first_pass = || stack.server.metric("portreeve_bypass_ready", &[]);
        until("the first pass", first_pass, |ready| *ready == Some(1.0)).await;
        let writes = || async { writes_since(before) };
        stays("no write", Duration::from_secs(2), writes, Vec::is_empty).await;
    }

    async fn cleans_up(&self) {
        let (stack, home) = (self.stack, &*self.home);
        stack
            .delete(
                "CustomResourceDefinition",
                "",
                "policyexceptions.policies.kyverno.io",
            )
            .await;
        self.says(NAME, "WaitingForKyverno", "policies.kyverno.io: waiting")
            .await;

        let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
        eventually("a finalizer", || {
            stack.patch(CLASSIC, home, NAME, hold.clone())
        })
        .await;
        stack.delete("PolicyBypass", "", NAME).await;
        stack.gone(CLASSIC, home, NAME).await;
        assert!(stack.get(CLASSIC, home, "theirs").await.is_some());
    }
}
