//! What the benchmark asks about, and fills the cluster with.

use serde_json::{Value, json};

use crate::support::Server;

pub const RULES: &str = r#"
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: teams}
spec:
  ceiling:
    Version: "2012-10-17"
    Statement:
      - Effect: Allow
        Action: ["s3:Get*", "s3:List*", "s3:PutObject", "s3:DeleteObject"]
        Resource: ["arn:aws:s3:::acme-{{namespace}}", "arn:aws:s3:::acme-{{namespace}}/*"]
      - Effect: Allow
        Action: ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:Get*"]
        Resource: "arn:aws:sqs:{{region}}:{{account}}:{{namespace}}.*"
      - Effect: Allow
        Action: ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query"]
        Resource: "arn:aws:dynamodb:{{region}}:{{account}}:table/{{namespace}}.*"
      - Effect: Allow
        Action: secretsmanager:GetSecretValue
        Resource: "arn:aws:secretsmanager:{{region}}:{{account}}:secret:{{namespace}}/*"
  forbidden:
    - {actions: ["kms:ScheduleKeyDeletion", "s3:PutBucketPolicy", "s3:DeleteBucket"], resources: ["*"], reason: Ask the platform team.}
  maxRoles: 500
---
apiVersion: portreeve.dev/v1alpha1
kind: IamExemption
metadata: {name: team-0-reads-the-lake}
spec:
  guardrails: [teams]
  namespaces: [team-0]
  grants:
    Version: "2012-10-17"
    Statement: [{Effect: Allow, Action: "s3:GetObject", Resource: "arn:aws:s3:::lake/*"}]
  reason: Reads the data lake.
"#;

pub fn team(n: usize) -> String {
    format!("team-{n}")
}

pub fn namespace(n: usize) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team(n), "labels": {"tier": "apps"}}})
}

/// Three statements. A greedy role reaches into another team's bucket.
pub fn role(team: &str, name: &str, greedy: bool) -> Value {
    let bucket = if greedy { "payroll" } else { team };
    let place = "us-west-2:123456789012";
    let allow = |actions: &[&str], resource| json!({"Effect": "Allow", "Action": actions, "Resource": [resource]});
    json!({
        "apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {
            "name": name, "namespace": team, "labels": {"app.kubernetes.io/name": name},
            "annotations": {"iam.amazonaws.com/irsa-service-account": name},
        },
        "spec": {"PolicyDocument": {"Version": "2012-10-17", "Statement": [
            allow(&["s3:GetObject*", "s3:PutObject"], format!("arn:aws:s3:::acme-{bucket}/{name}/*")),
            allow(&["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueUrl"], format!("arn:aws:sqs:{place}:{team}.{name}")),
            allow(&["dynamodb:GetItem", "dynamodb:Query"], format!("arn:aws:dynamodb:{place}:table/{team}.{name}")),
        ]}},
    })
}

/// A review as text, with `@TEAM@` and `@NAME@` to fill in, and what the API server adds.
pub fn review_template(greedy: bool) -> String {
    let mut role = role("@TEAM@", "@NAME@", greedy);
    let metadata = &mut role["metadata"];
    metadata["uid"] = json!("0b6e5c1e-6c0f-4d53-9a5e-3f1f6d1c2a7b");
    metadata["generation"] = json!(1);
    metadata["creationTimestamp"] = json!("2026-01-01T00:00:00Z");
    metadata["managedFields"] = json!([{
        "manager": "kubectl", "operation": "Apply", "time": "2026-01-01T00:00:00Z",
        "apiVersion": "iammanager.keikoproj.io/v1alpha1", "fieldsType": "FieldsV1",
        "fieldsV1": {
            "f:metadata": {
                "f:annotations": {"f:iam.amazonaws.com/irsa-service-account": {}},
                "f:labels": {"f:app.kubernetes.io/name": {}},
            },
            "f:spec": {"f:PolicyDocument": {"f:Statement": {}, "f:Version": {}}},
        },
    }]);
    Server::review_of(&role).to_string()
}

pub fn deployment(team: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let container = json!({
        "name": "app", "image": format!("registry.example.com/{name}:1.0"),
        "ports": [{"containerPort": 8080}], "resources": {"requests": {"cpu": "100m"}},
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": name, "namespace": team, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}
