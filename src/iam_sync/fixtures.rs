//! Values for this feature's unit tests.

use std::sync::Arc;

use serde_json::json;

use super::{legacy, settings::Settings};
use crate::{model::ClusterIdentity, role::iamrole::parsed::ParsedIamrole};

pub fn role(namespace: &str, name: &str) -> ParsedIamrole {
    ParsedIamrole::take_from(&mut json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "PolicyDocument": {"Statement": [
                {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::data/*"}]},
            "AssumeRolePolicyDocument": {"Statement": [
                {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}}]},
        },
    }))
}

pub fn annotated(mut role: ParsedIamrole, name: &str, value: &str) -> ParsedIamrole {
    role.annotations.insert(name.into(), value.into());
    role.with_account_bits()
}

pub fn created_at(mut role: ParsedIamrole, second: i64) -> ParsedIamrole {
    role.created = jiff::Timestamp::from_second(second).ok();
    role
}

pub fn legacy(data: &[(&str, &str)]) -> legacy::Config {
    legacy::Config::new(
        &data
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect(),
    )
}

/// A cluster named `demo` under iam-manager's ConfigMap, with these keys added to it.
pub fn settings(data: &[(&str, &str)]) -> Settings {
    let usual = [
        ("k8s.cluster.name", "demo"),
        ("iam.policy.action.prefix.whitelist", "s3:,dynamodb:"),
    ];
    Settings {
        identity: ClusterIdentity {
            account: Some("111122223333".into()),
            ..ClusterIdentity::default()
        },
        legacy: Some(Arc::new(legacy(&[&usual, data].concat()))),
        ..Settings::default()
    }
}
