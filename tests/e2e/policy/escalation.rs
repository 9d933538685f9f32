//! Escalation paths that a namespace's roles open together, from `kubectl apply` to moto.

use std::time::Duration;

use serde_json::{Value, json};

use super::allowing;
use crate::support::{
    CLUSTER, Fault, InUse, Manifest, Shared, Stack, check_as_served, is_observed, run, stays,
    test_data, until,
};

static STACK: Shared = Shared::new();

const MAKE: [&str; 2] = ["iam:PassRole", "lambda:CreateFunction"];
const CALL: [&str; 1] = ["lambda:InvokeFunction"];
const READ: [&str; 1] = ["s3:GetObject"];

/// A namespace, and a guardrail of the same name that selects only it.
struct Team {
    stack: InUse<Stack>,
    name: String,
}

impl Team {
    async fn new(prefix: &str) -> Self {
        let builder = Stack::builder().features("iam").moto();
        let stack = STACK.get(builder.args(&["--iam-rate=500"]).start()).await;
        let name = stack.namespace(prefix).await;
        Self { stack, name }
    }

    /// Applies a guardrail that by default allows all but escalation, and waits until it is seen.
    async fn guard(&self, mut spec: Value) -> Vec<String> {
        if spec["ceiling"].is_null() {
            spec["ceiling"] = allowing("*", "*");
        }
        spec["namespaceSelector"] =
            json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}});
        let warnings = self.stack.apply(guardrail(&self.name, spec)).await.unwrap();
        let guardrail = (self.stack).wait_until("IamGuardrail", "", &self.name, is_observed);
        guardrail.await;
        warnings
    }

    fn role(&self, name: &str, actions: &[&str]) -> Value {
        role(&self.name, name, actions)
    }

    async fn ready(&self, name: &str, actions: &[&str]) {
        self.stack.apply(self.role(name, actions)).await.unwrap();
        self.state(name, "Ready").await;
    }

    /// Waits for a state that is about the present spec, and returns the status.
    async fn state(&self, name: &str, state: &str) -> Value {
        let is_there = |it: &Value| is_observed(it) && it["status"]["state"] == state;
        let role = self.stack.wait_until("Iamrole", &self.name, name, is_there);
        role.await["status"].clone()
    }

    /// The role's inline policy in moto, or nothing if there is none.
    async fn in_iam(&self, name: &str) -> String {
        let role = format!("k8s-{CLUSTER}.{}.{name}", self.name);
        let read = self.stack.iam().get_role_policy().role_name(role);
        match read.policy_name("custom").send().await {
            Ok(policy) => policy.policy_document,
            Err(error) => {
                let error = error.into_service_error();
                assert!(error.is_no_such_entity_exception(), "{error:?}");
                String::new()
            }
        }
    }

    /// Admission reads a cache, which follows the API server by a moment.
    async fn comes_to_refuse(&self, role: &Value, words: &str) {
        let says = |outcome: &Result<_, crate::support::Refusal>| {
            (outcome.as_ref()).is_err_and(|it| it.by_webhook() && it.message.contains(words))
        };
        let refusal = until(words, || self.stack.dry_run(role), says).await;
        refusal.unwrap_err().mentions("(allowEscalation)");
    }

    async fn comes_to_admit(&self, role: &Value) {
        let admitted = until("admission", || self.stack.apply(role), Result::is_ok);
        admitted.await.unwrap();
    }

    /// What `plan` would do about each of the namespace's roles, in order of name.
    async fn planned(&self) -> Vec<String> {
        let mut plan = self.stack.server.command("plan");
        let plan = run(plan.arg("--format=json"), "").await;
        let plan: Value = plan.stdout.parse().expect(&plan.stderr);
        let roles = plan["roles"].as_array().unwrap().iter();
        let ours = roles.filter(|role| role["namespace"] == self.name);
        let action = |role: &Value| role["action"].as_str().unwrap().to_owned();
        ours.map(action).collect()
    }
}

fn guardrail(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": name}, "spec": spec})
}

fn role(namespace: &str, name: &str, actions: &[&str]) -> Value {
    json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {"name": name, "namespace": namespace,
            "annotations": {"iam.amazonaws.com/irsa-service-account": name}},
        "spec": {"PolicyDocument": allowing(actions, "*")}})
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// The exit code of `check`, and its verdicts on the objects of one kind.
async fn check(objects: &[Value], kind: &str) -> (Option<i32>, Vec<Value>) {
    let ran = run(&mut check_as_served(), &json!(objects).to_string()).await;
    let report: Value = ran.stdout.parse().expect(&ran.stderr);
    let mut verdicts = report["objects"].as_array().unwrap().clone();
    verdicts.retain(|verdict| verdict["kind"] == kind);
    (ran.code, verdicts)
}

#[tokio::test]
async fn the_write_that_completes_a_path_is_refused_as_by_check() {
    let team = Team::new("split").await;
    team.guard(json!({})).await;
    team.ready("maker", &MAKE).await;
    let caller = team.role("caller", &CALL);
    let files = [
        guardrail(&team.name, json!({"ceiling": allowing("*", "*")})),
        team.role("maker", &MAKE),
        caller.clone(),
    ];
    let (code, verdicts) = check(&files, "Iamrole").await;
    assert_eq!((code, &verdicts[0]["findings"]), (Some(1), &json!([])));
    let why = verdicts[1]["findings"][0]["message"].as_str().unwrap();
    assert!(why.contains("of the Iamrole \"maker\"") && why.contains("pass-a-role-to-lambda"));
    team.comes_to_refuse(&caller, why).await;

    let elsewhere = Team::new("apart").await;
    elsewhere.guard(json!({})).await;
    elsewhere.ready("caller", &CALL).await;

    team.stack.delete("Iamrole", &team.name, "maker").await;
    team.comes_to_admit(&caller).await;
    team.state("caller", "Ready").await;
    assert_eq!(team.in_iam("maker").await, "");
}

#[tokio::test]
async fn a_paused_role_counts_for_what_iam_still_holds() {
    let team = Team::new("paused").await;
    team.guard(json!({"allowRetainAndPause": true})).await;
    team.ready("maker", &MAKE).await;
    let mut paused = team.role("maker", &READ);
    paused["metadata"]["annotations"]["portreeve.dev/paused"] = "true".into();
    team.stack.apply(paused).await.unwrap();
    let caller = team.role("caller", &CALL);
    team.comes_to_refuse(&caller, "that the Iamrole \"maker\" still has in IAM")
        .await;
    assert!(team.in_iam("maker").await.contains("PassRole"));

    team.ready("maker", &READ).await;
    team.comes_to_admit(&caller).await;
    assert!(!team.in_iam("maker").await.contains("PassRole"));
}

#[tokio::test]
async fn only_the_newest_stored_role_is_held_back_and_its_narrowing_reaches_iam() {
    let team = Team::new("stored").await;
    team.guard(json!({"allowEscalation": true})).await;
    team.ready("maker", &MAKE).await;
    // Ages are whole seconds, and this name would win a tie.
    tokio::time::sleep(Duration::from_secs(1)).await;
    team.ready("caller", &[CALL[0], "s3:*"]).await;

    team.guard(json!({})).await;
    let status = team.state("caller", "PolicyNotAllowed").await;
    assert!(status["errorDescription"].to_string().contains("maker"));
    assert_eq!(team.planned().await, ["refuse", "nothing"]);
    team.ready("maker", &[MAKE[0], MAKE[1], "sqs:SendMessage"])
        .await;

    let wider = team.role("caller", &[CALL[0], "s3:*", "sns:Publish"]);
    team.comes_to_refuse(&wider, "pass-a-role-to-lambda").await;
    let narrower = team.role("caller", &[CALL[0], READ[0]]);
    let warnings = team.stack.apply(narrower).await.unwrap();
    assert!(
        warnings.concat().contains("pass-a-role-to-lambda"),
        "{warnings:?}"
    );
    let is_narrowed = |policy: &String| policy.contains("GetObject");
    until("the narrowing", || team.in_iam("caller"), is_narrowed).await;
    team.state("caller", "PolicyNotAllowed").await;

    team.ready("maker", &READ).await;
    team.state("caller", "Ready").await;
}

/// While the first Iamrole's write waits at the proxy, the second is admitted beside it.
#[tokio::test]
async fn of_two_writes_that_race_past_admission_only_one_reaches_iam() {
    let builder = Stack::builder().features("iam").moto().api_proxy();
    let stack = builder.args(&["--iam-rate=500"]).start().await;
    static OWN: Shared = Shared::new();
    let stack = OWN.get(async { stack }).await;
    let name = stack.namespace("race").await;
    let team = Team { stack, name };
    team.guard(json!({})).await;
    team.ready("old", &READ).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    team.ready("new", &READ).await;

    // With its watch silent, admission sees neither write, and the controller then sees both.
    let race = async |roles: [Value; 2]| {
        let watch = |call: &crate::support::Call| call.is_watch() && call.path.contains("iamroles");
        let silence = team.stack.api_proxy().on(watch).then(Fault::Hold);
        team.stack.apply(json!(roles)).await.unwrap();
        silence.lift();
    };
    race([team.role("new", &CALL), team.role("old", &MAKE)]).await;
    let outcome = async || {
        let roles = team.stack.list("Iamrole", &team.name).await;
        let settled = roles.iter().filter(|role| is_observed(role));
        let mut states: Vec<_> = settled
            .map(|it| it["status"]["state"].to_string())
            .collect();
        states.sort();
        let calls = team.in_iam("new").await.contains("InvokeFunction");
        let makes = team.in_iam("old").await.contains("PassRole");
        (states.concat(), calls != makes)
    };
    let is_one = |(states, one): &(String, bool)| *one && states == r#""PolicyNotAllowed""Ready""#;
    until("one role to be held back", &outcome, is_one).await;
    stays(
        "one role held back",
        Duration::from_secs(2),
        &outcome,
        is_one,
    )
    .await;

    // An older role's edit that gets past admission does not displace what IAM already holds.
    team.ready("old", &READ).await;
    team.state("new", "Ready").await;
    team.stack.server.kill();
    team.stack.plane.remove_webhooks().await;
    team.comes_to_admit(&team.role("old", &MAKE)).await;
    assert_eq!(team.planned().await, ["nothing", "refuse"]);
    team.stack.server.start().await;
    team.state("old", "PolicyNotAllowed").await;
    team.state("new", "Ready").await;
    assert!(!team.in_iam("old").await.contains("PassRole"));
}

#[tokio::test]
async fn a_template_that_reaches_another_namespace_is_warned_of() {
    let team = Team::new("overlap").await;
    let spec = json!({"ceiling": allowing("s3:*", "arn:aws:s3:::acme-{{namespace}}-*")});
    assert_eq!(team.guard(spec.clone()).await, [""; 0]);
    let longer = format!("{}-eu", team.name);
    team.stack.apply(namespace(&longer)).await.unwrap();
    let note = (team.stack).event("IamGuardrail", "", &team.name, "NamespacesOverlap");
    let note = note.await;

    let mut files = vec![guardrail("teams", spec.clone()), namespace(&team.name)];
    assert_eq!(check(&files, "IamGuardrail").await.0, Some(0));
    files.push(namespace(&longer));
    let (_, verdicts) = check(&files, "IamGuardrail").await;
    let why = verdicts[0]["findings"][0]["message"].as_str().unwrap();
    assert!(why.contains(&longer) && note.contains(why), "{why}: {note}");

    let mut edited = spec;
    edited["maxRoles"] = 5.into();
    let warnings = team.guard(edited).await;
    assert!(warnings.concat().contains(&longer), "{warnings:?}");
}

#[tokio::test]
async fn check_asks_for_a_namespace_only_if_its_labels_could_matter() {
    let name = "kubernetes.io/metadata.name";
    let unless = json!([{"key": "tier", "operator": "NotIn", "values": ["platform"]}]);
    for (selector, code) in [
        (json!({"matchLabels": {name: "payments"}}), 0),
        (json!({"matchLabels": {name: "payments", "tier": "a"}}), 0),
        (json!({"matchLabels": {name: "shop"}}), 0),
        (json!({"matchLabels": {name: "shop", "tier": "a"}}), 1),
        (json!({"matchLabels": {"tier": "a"}}), 1),
        (json!({"matchExpressions": unless}), 1),
    ] {
        let files = [
            guardrail("teams", json!({"ceiling": allowing("*", "*")})),
            guardrail("more", json!({"namespaceSelector": selector})),
            role("shop", "api", &READ),
        ];
        let (exit, verdicts) = check(&files, "Iamrole").await;
        let is_asked = verdicts[0]["findings"][0]["id"] == "namespace-unknown";
        assert_eq!((exit, is_asked), (Some(code), code == 1), "{selector}");
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn the_collected_escalations_are_refused_by_check_and_by_the_webhook() {
    for (file, allowed) in [
        ("escalation-catalogue-misses", 0),
        ("escalation-eks-paths", 0),
        ("escalation-instance-i-star", 0),
        ("escalation-split-over-two-roles", 1),
    ] {
        let objects = test_data(&format!("faults/guardrails/{file}.yaml")).objects();
        let (_, verdicts) = check(&objects, "Iamrole").await;
        assert_eq!(verdicts.len(), objects.len() - 1);
        let team = Team::new("collected").await;
        team.guard(objects[0]["spec"].clone()).await;
        for (position, (role, verdict)) in objects[1..].iter().zip(verdicts).enumerate() {
            let mut role = role.clone();
            role["metadata"]["namespace"] = team.name.clone().into();
            assert_eq!(verdict["allowed"], position < allowed, "{verdict}");
            if position < allowed {
                team.stack.apply(&role).await.unwrap();
                continue;
            }
            let why = verdict["findings"][0]["message"].as_str().unwrap();
            let why = why.replace("\"teams\"", &format!("{:?}", team.name));
            team.comes_to_refuse(&role, &why).await;
        }
    }
    for file in [
        "exceptions/invalid-audit-guardrail-iam",
        "check/name-selector-iam",
    ] {
        let objects = test_data(&format!("faults/{file}.yaml")).objects();
        let (code, verdicts) = check(&objects, "Iamrole").await;
        assert_eq!(verdicts[0]["allowed"], true, "{file}");
        assert_eq!(code == Some(0), file.starts_with("check"), "{file}");
    }
}
