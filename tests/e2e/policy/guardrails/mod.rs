//! Each test has its own guardrail, which selects only its own namespace.

mod wildcards;

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::allowing;
use crate::support::{
    ACCOUNT, CLUSTER, ISSUER, InUse, Manifest, REGION, Server, Shared, Stack, check_as_served,
    condition, eventually, is_observed, repository, run, until,
};

static STACK: Shared = Shared::new();

struct Team {
    stack: InUse<Stack>,
    /// Of the namespace and of its guardrail.
    name: String,
}

impl Team {
    async fn new(prefix: &str) -> Self {
        let stack = STACK
            .get(Stack::builder().features("iam").moto().start())
            .await;
        let name = stack.namespace(prefix).await;
        Self { stack, name }
    }

    fn guardrail(&self, mut spec: Value) -> Value {
        spec["namespaceSelector"] =
            json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}});
        json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
            "metadata": {"name": self.name}, "spec": spec})
    }

    /// Applies the guardrail and waits for the status that goes with it.
    async fn put(&self, guardrail: &Value) -> Value {
        self.stack.apply(guardrail).await.unwrap();
        let name = guardrail["metadata"]["name"].as_str().unwrap();
        self.stack
            .wait_until("IamGuardrail", "", name, is_observed)
            .await
    }

    fn role(&self, name: &str, policy: Value) -> Value {
        json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
            "metadata": {"name": name, "namespace": self.name,
                "annotations": {"iam.amazonaws.com/irsa-service-account": name}},
            "spec": {"PolicyDocument": policy}})
    }

    /// Asserts that the webhook and `check` both refuse the object with these words, or, given
    /// none, both allow it.
    async fn agreed(&self, context: &Value, object: &Value, refusal: Option<&str>) {
        let report = run(
            &mut check_as_served(),
            &json!([object, context]).to_string(),
        )
        .await
        .stdout;
        let offline = &report.parse::<Value>().unwrap()["objects"][0];
        assert_eq!(offline["allowed"], refusal.is_none(), "{offline}");

        // The account is learnt from AWS a moment after the server is ready.
        let live = until(
            "the place to be known",
            || self.stack.dry_run(object),
            |live| {
                !live
                    .as_ref()
                    .is_err_and(|it| it.message.contains("is not known"))
            },
        );
        match (live.await, refusal) {
            (Ok(_), None) => {}
            (Err(live), Some(words)) if live.by_webhook() => {
                live.mentions(words);
                live.mentions(offline["findings"][0]["message"].as_str().unwrap());
            }
            (live, _) => panic!("expected {refusal:?}, got {live:?}"),
        }
    }
}

#[tokio::test]
async fn every_field_is_enforced_by_the_webhook_as_by_check() {
    let team = Team::new("fields").await;
    let mut ceiling = allowing(["s3:*", "iam:*"], "*");
    ceiling["Statement"]
        .as_array_mut()
        .unwrap()
        .push(json!({"Effect": "Allow", "Action": "sqs:*",
        "Resource": "arn:aws:sqs:{{region}}:{{account}}:{{cluster}}-{{namespace}}-*"}));
    let guardrail = team.guardrail(json!({
        "ceiling": ceiling,
        "forbidden": [{"actions": ["s3:*"], "resources": ["arn:aws:s3:::kops-state/*"], "reason": "It holds keys."}],
        "trust": {"services": ["lambda.amazonaws.com"]},
        "tagKeys": ["team"],
        "maxRoles": 1,
    }));
    team.put(&guardrail).await;

    let granting = |action: &str, resource: &str| team.role("api", allowing([action], resource));
    let queue = |owner: &str| format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{CLUSTER}-{owner}-jobs");
    let fine = granting("sqs:SendMessage", &queue(&team.name));
    let annotated = |name: &str, value: &str| {
        let mut role = fine.clone();
        role["metadata"]["annotations"][name] = value.into();
        role
    };
    let trusting = |principal: Value, condition: Value| {
        let mut role = fine.clone();
        role["spec"]["AssumeRolePolicyDocument"] = json!({"Statement": [
            {"Effect": "Allow", "Action": "sts:*", "Principal": principal, "Condition": condition}]});
        role
    };
    let subject = |namespace: &str| {
        let host = ISSUER.trim_start_matches("https://");
        trusting(
            json!({"Federated": format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{host}")}),
            json!({"StringLike": {format!("{host}:sub"): format!("system:serviceaccount:{namespace}:*")}}),
        )
    };
    let beyond = format!(
        "spec.PolicyDocument.Statement[0].Action[0]: \"sqs:*\" allows sqs:DeleteQueue on {}, \
         which guardrail {:?} does not",
        queue("other"),
        team.name
    );
    let tags = "iammanager.keikoproj.io/tags";
    for (role, refusal) in [
        (fine.clone(), None),
        (granting("sqs:*", &queue("other")), Some(beyond.as_str())),
        (
            granting("s3:Get*", "arn:aws:s3:::kop?-state/*"),
            Some("forbids: It holds keys."),
        ),
        (granting("iam:Attach*", "*"), Some("can attach a policy")),
        (granting("s3:GetObject", "my-bucket"), Some("is not an ARN")),
        (
            trusting(json!({"Service": "lambda.amazonaws.com"}), json!({})),
            None,
        ),
        (
            trusting(json!({"AWS": "*"}), json!({})),
            Some("lets in anyone"),
        ),
        (subject(&team.name), None),
        (subject("*"), Some("service accounts of other namespaces")),
        (annotated(tags, "team=a"), None),
        (
            annotated(tags, "admin=true"),
            Some("sets the tag \"admin\""),
        ),
        (
            annotated("portreeve.dev/paused", "true"),
            Some("allowRetainAndPause"),
        ),
        (
            annotated("portreeve.dev/deletion-policy", "Retain"),
            Some("allowRetainAndPause"),
        ),
    ] {
        team.agreed(&guardrail, &role, refusal).await;
    }

    let warnings = team
        .stack
        .apply(granting("s3:GetObjcet", "arn:aws:s3:::a/*"))
        .await
        .unwrap();
    assert!(
        warnings.concat().contains("did you mean \"s3:GetObject\"?"),
        "{warnings:?}"
    );
    team.stack
        .wait_for("Iamrole", &team.name, "api", "/status/state", "Ready")
        .await;
    let second = team.role("second", fine["spec"]["PolicyDocument"].clone());
    team.stack
        .refuses(second)
        .await
        .mentions("only 1 role is allowed");
}

#[tokio::test]
async fn the_webhook_and_check_agree_on_the_examples() {
    let team = Team::new("examples").await;
    let of_kind = |file: &str, kind: &str| {
        let mut objects = repository("examples").join(file).objects();
        objects.retain(|object| object["kind"] == kind);
        objects
    };
    let guardrail = team.guardrail(of_kind("platform.yaml", "IamGuardrail")[0]["spec"].clone());
    team.put(&guardrail).await;
    for (file, refusal) in [
        ("shop.yaml", None),
        ("payroll.yaml", None),
        ("greedy-role.yaml", Some("s3:Delete")),
    ] {
        let role = &of_kind(file, "Iamrole")[0];
        let moved = role
            .to_string()
            .replace(role["metadata"]["namespace"].as_str().unwrap(), &team.name);
        team.agreed(&guardrail, &moved.parse().unwrap(), refusal)
            .await;
    }
}

#[tokio::test]
async fn a_bad_guardrail_is_refused() {
    let team = Team::new("bad").await;
    let guardrail = team.guardrail(json!({"ceiling": allowing("s3:*", "arn:aws:s3:::{{team}}")}));
    let refusal = team.stack.refuses(guardrail).await;
    refusal
        .mentions("spec.ceiling.Statement[0].Resource")
        .mentions("unknown template");
}

#[tokio::test]
async fn a_changed_guardrail_names_the_roles_that_now_fail_and_removes_none() {
    let team = Team::new("changed").await;
    let (stack, name) = (&team.stack, team.name.as_str());
    team.put(&team.guardrail(json!({"ceiling": allowing(["s3:*", "sqs:*"], "*")})))
        .await;
    for (role, action) in [("files", "s3:GetObject"), ("jobs", "sqs:SendMessage")] {
        stack
            .apply(team.role(role, allowing(action, "*")))
            .await
            .unwrap();
        stack
            .wait_for("Iamrole", name, role, "/status/state", "Ready")
            .await;
    }

    team.put(&team.guardrail(json!({"ceiling": allowing("s3:*", "*")})))
        .await;
    let tightened = stack
        .wait_for("IamGuardrail", "", name, "/status/violationCount", 1)
        .await;
    let violation = &tightened["status"]["violations"][0];
    assert_eq!(
        [&violation["namespace"], &violation["name"]],
        [name, "jobs"]
    );
    assert!(
        violation["message"]
            .as_str()
            .unwrap()
            .contains("allows sqs:SendMessage")
    );
    assert_eq!(condition(&tightened, "Compliant")["status"], "False");
    let held = stack
        .wait_for("Iamrole", name, "jobs", "/status/state", "PolicyNotAllowed")
        .await;
    let live = stack
        .iam()
        .get_role_policy()
        .role_name(held["status"]["roleName"].as_str().unwrap());
    let live = live.policy_name("custom").send().await.unwrap();
    assert!(live.policy_document.contains("SendMessage"));

    team.put(&team.guardrail(json!({"ceiling": allowing("*", "*")})))
        .await;
    stack
        .wait_for("IamGuardrail", "", name, "/status/violationCount", 0)
        .await;
    stack
        .wait_for("Iamrole", name, "jobs", "/status/state", "Ready")
        .await;
}

#[tokio::test]
async fn warn_and_audit_admit_and_count_but_open_no_namespace() {
    let team = Team::new("modes").await;
    let role = team.role("api", allowing("sqs:SendMessage", "*"));
    let trial = |mode| {
        let mut trial =
            team.guardrail(json!({"enforcement": mode, "ceiling": allowing("s3:*", "*")}));
        trial["metadata"]["name"] = "trial".into();
        trial
    };
    team.put(&trial("Warn")).await;
    team.stack
        .refuses(&role)
        .await
        .mentions("is not open to IAM roles");

    team.put(&team.guardrail(json!({"ceiling": allowing("*", "*")})))
        .await;
    let warnings = team.stack.dry_run(&role).await.unwrap();
    assert!(
        warnings
            .concat()
            .contains("which guardrail \"trial\" does not"),
        "{warnings:?}"
    );

    team.put(&trial("Audit")).await;
    assert_eq!(team.stack.apply(&role).await.unwrap(), [""; 0]);
    team.stack
        .wait_for(
            "IamGuardrail",
            "",
            "trial",
            "/status/violations/0/name",
            "api",
        )
        .await;
    team.stack
        .wait_for("Iamrole", &team.name, "api", "/status/state", "Ready")
        .await;
}

/// Each version refuses one of the role's two actions. A mixture of them, or a gap between them,
/// would refuse both, neither, or for another reason.
#[tokio::test]
async fn while_a_guardrail_is_edited_every_replica_answers_by_the_old_or_the_new() {
    let team = Team::new("edited").await;
    let (s3, sqs) = ("s3:GetObject", "sqs:SendMessage");
    let version = |allowed, refused| {
        team.guardrail(
            json!({"ceiling": allowing(allowed, "*"), "forbidden": [{"actions": [refused]}]}),
        )
    };
    let versions = [version(s3, sqs), version(sqs, s3)];
    team.put(&versions[0]).await;
    let second = Server::replica(&team.stack.plane).await;
    second.args(&["--features=iam"]).start().await;

    let role = team.role("api", allowing([s3, sqs], "*"));
    let refused_by = async |replica: &Server| {
        let response = replica.review("/validate/iamrole", &role).await;
        let message = response["status"]["message"].as_str().unwrap_or_default();
        match [s3, sqs].map(|action| message.matches(&format!("allows {action}")).count()) {
            [2, 0] => s3,
            [0, 2] => sqs,
            _ => panic!("neither the old verdict nor the new: {response}"),
        }
    };
    let (replicas, is_editing) = ([&team.stack.server, &second], AtomicBool::new(true));
    let edit = async {
        for version in versions.iter().cycle().take(30) {
            team.stack.apply(version).await.unwrap();
        }
        is_editing.store(false, Ordering::Relaxed);
    };
    let ask = futures::future::join_all(replicas.map(async |replica| {
        while is_editing.load(Ordering::Relaxed) {
            refused_by(replica).await;
        }
    }));
    tokio::join!(edit, ask);
    for replica in replicas {
        let converged = async || {
            (refused_by(replica).await == s3)
                .then_some(())
                .ok_or("the old one")
        };
        eventually("the last version", converged).await;
    }
}
