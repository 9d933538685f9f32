//! Inputs on which a careless loop would be quadratic.

use serde_json::{Value, json};

pub struct Shape {
    pub name: &'static str,
    /// What stands before the file's name.
    pub command: &'static str,
    pub context: fn() -> Vec<Value>,
    /// The objects that one step in size adds.
    pub objects: fn(usize) -> Vec<Value>,
    /// How many results in the output are as they should be: one for each step.
    pub count: fn(&Value) -> usize,
}

pub const SHAPES: [Shape; 9] = [
    Shape {
        name: "check: roles in one namespace",
        command: "check",
        context: || vec![iam_guardrail()],
        objects: |index| {
            vec![role(
                index,
                "s3:GetObject",
                format!("arn:aws:s3:::app-{index}/*"),
            )]
        },
        count: |output| verdicts(output, "Iamrole", true),
    },
    Shape {
        name: "check: roles in one namespace that may pass a role",
        command: "check",
        context: || vec![iam_guardrail()],
        objects: |index| vec![role(index, "iam:PassRole", "*".into())],
        count: |output| verdicts(output, "Iamrole", true) + verdicts(output, "Iamrole", false),
    },
    globs("check: exceptions with namespace prefixes", |index| {
        with_glob(index, format!("team-{index}*"))
    }),
    globs("check: exceptions with namespace suffixes", |index| {
        with_glob(index, format!("*-{index}"))
    }),
    explained("explain: exceptions by name", |index| {
        let names = [format!("app-{index}"), format!("app-{index}-*")];
        let resources =
            json!({"kinds": ["Pod", "Deployment"], "namespaces": ["shop"], "names": names});
        vec![
            deployment(index, "shop"),
            exception(index, "shop", resources),
        ]
    }),
    explained("explain: exceptions by label", |index| {
        let selector = json!({"matchLabels": {"app": format!("app-{index}")}});
        let resources = json!({"kinds": ["Pod"], "namespaces": ["shop"], "selector": selector});
        vec![
            deployment(index, "shop"),
            exception(index, "shop", resources),
        ]
    }),
    explained("explain: exceptions with namespace prefixes", |index| {
        reached_by(index, format!("team-{index}-*"))
    }),
    explained("explain: exceptions with namespace suffixes", |index| {
        reached_by(index, format!("*-{index}-prod"))
    }),
    explained("explain: CEL exceptions by name", |index| {
        let expression = format!(
            "request.namespace == 'shop' && object.kind == 'Deployment' && object.metadata.name == 'app-{index}'"
        );
        let spec = json!({
            "policyRefs": [{"kind": "ValidatingPolicy", "name": "p"}],
            "matchConditions": [{"name": format!("app-{index}"), "expression": expression}],
        });
        let exception = object(
            "policies.kyverno.io/v1",
            "PolicyException",
            index,
            "shop",
            spec,
        );
        vec![deployment(index, "shop"), exception]
    }),
];

/// Each exception reaches beyond its namespace, and is refused.
const fn globs(name: &'static str, objects: fn(usize) -> Vec<Value>) -> Shape {
    Shape {
        name,
        command: "check",
        context: || vec![guardrail("ExceptionGuardrail", json!({}))],
        objects,
        count: |output| verdicts(output, "PolicyException", false),
    }
}

/// Each workload is reached by one exception.
const fn explained(name: &'static str, objects: fn(usize) -> Vec<Value>) -> Shape {
    Shape {
        name,
        command: "explain --file",
        context: Vec::new,
        objects,
        count: |output| {
            let workloads = output["workloads"].as_array().unwrap().iter();
            workloads
                .filter(|it| it["exceptions"].as_array().unwrap().len() == 1)
                .count()
        },
    }
}

fn verdicts(output: &Value, kind: &str, allowed: bool) -> usize {
    let objects = output["objects"].as_array().unwrap().iter();
    objects
        .filter(|it| it["kind"] == kind && it["allowed"] == allowed)
        .count()
}

fn guardrail(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": kind, "metadata": {"name": "teams"}, "spec": spec})
}

fn iam_guardrail() -> Value {
    let statement =
        json!({"Effect": "Allow", "Action": ["s3:Get*", "iam:PassRole"], "Resource": "*"});
    let ceiling = json!({"Version": "2012-10-17", "Statement": [statement]});
    guardrail(
        "IamGuardrail",
        json!({"ceiling": ceiling, "maxRoles": 100_000}),
    )
}

fn object(api_version: &str, kind: &str, index: usize, namespace: &str, spec: Value) -> Value {
    let metadata = json!({"name": format!("app-{index}"), "namespace": namespace});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn role(index: usize, action: &str, resource: String) -> Value {
    let statement = json!({"Effect": "Allow", "Action": [action], "Resource": [resource]});
    let spec = json!({"PolicyDocument": {"Statement": [statement]}});
    let mut role = object(
        "iammanager.keikoproj.io/v1alpha1",
        "Iamrole",
        index,
        "shop",
        spec,
    );
    role["metadata"]["annotations"] =
        json!({"iam.amazonaws.com/irsa-service-account": format!("app-{index}")});
    role
}

fn deployment(index: usize, namespace: &str) -> Value {
    let pod = json!({"containers": [{"name": "app", "image": "app:1"}]});
    let template = json!({"metadata": {"labels": {"app": format!("app-{index}")}}, "spec": pod});
    object(
        "apps/v1",
        "Deployment",
        index,
        namespace,
        json!({"template": template}),
    )
}

fn exception(index: usize, namespace: &str, resources: Value) -> Value {
    let spec = json!({
        "exceptions": [{"policyName": "p", "ruleNames": ["r"]}],
        "match": {"any": [{"resources": resources}]},
    });
    object("kyverno.io/v2", "PolicyException", index, namespace, spec)
}

fn with_glob(index: usize, glob: String) -> Vec<Value> {
    let name = format!("team-{index}");
    let exception = exception(
        index,
        &name,
        json!({"kinds": ["Pod"], "namespaces": [glob]}),
    );
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        exception,
    ]
}

fn reached_by(index: usize, glob: String) -> Vec<Value> {
    let namespace = format!("team-{index}-prod");
    let exception = exception(
        index,
        &namespace,
        json!({"kinds": ["Pod"], "namespaces": [glob]}),
    );
    vec![deployment(index, &namespace), exception]
}
