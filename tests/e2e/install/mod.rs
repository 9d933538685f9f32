//! `portreeve manifests` and the Helm chart.

#![cfg(test)]

mod lifecycle;
mod plain;
mod rendering;

const CONFIGURATIONS: [&str; 2] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

const GUARDRAIL: &str = r#"
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: teams}
spec:
  ceiling:
    Version: "2012-10-17"
    Statement: [{Effect: Allow, Action: "s3:Get*", Resource: "*"}]
"#;
const ROLE: &str = r#"
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: api
  annotations: {iam.amazonaws.com/irsa-service-account: api}
spec:
  PolicyDocument:
    Statement: [{Effect: Allow, Action: ["s3:GetObject"], Resource: ["arn:aws:s3:::shop/*"]}]
"#;

/// Part of a command in the manual, so that what is tested is what users are told.
fn documented(after: &str, before: &str) -> String {
    let (_, rest) = include_str!("../../../docs/install.md")
        .split_once(after)
        .unwrap();
    rest.split_once(before).unwrap().0.to_owned()
}
