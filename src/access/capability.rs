//! What a role can do that matters most: gain more access, or read data.

use std::{collections::BTreeSet, fmt};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{
    model::{arn::Arn, at},
    policy::{self, Policy},
};

struct Store {
    reads: &'static [&'static str],
    service: &'static str,
    /// What comes before a name in the last part of an ARN.
    resource_type: &'static str,
    everything: &'static str,
}

const STORES: [Store; 4] = [
    Store {
        reads: &["secretsmanager:GetSecretValue"],
        service: "secretsmanager",
        resource_type: "secret",
        everything: "every secret",
    },
    Store {
        reads: &[
            "ssm:GetParameter",
            "ssm:GetParameters",
            "ssm:GetParametersByPath",
        ],
        service: "ssm",
        resource_type: "parameter",
        everything: "every SSM parameter",
    },
    Store {
        reads: &["s3:GetObject", "s3:GetObjectVersion"],
        service: "s3",
        resource_type: "",
        everything: "every S3 bucket",
    },
    Store {
        reads: &["dynamodb:GetItem", "dynamodb:Query", "dynamodb:Scan"],
        service: "dynamodb",
        resource_type: "table",
        everything: "every DynamoDB table",
    },
];

/// Sorts the worst first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    Escalates(String),
    ReadsAll(&'static str),
    Reads(String),
}

/// The Iamrole supplies the resources as its author wrote them.
pub fn find(policy: &Policy, iamrole: &Value) -> BTreeSet<Capability> {
    let mut capabilities = BTreeSet::new();
    capabilities.extend(escalation(policy));

    let services = policy.service_names();
    let touched = |store: &&Store| {
        services.contains(store.service) || services.iter().any(|it| it.contains(['*', '?']))
    };
    for store in STORES.iter().filter(touched) {
        let within = format!("arn:*:{}:*:*:*", store.service);
        let reads = store.reads.iter();
        let grants = reads.flat_map(|action| policy::grants(policy, action, Some(&within)));
        let resources = grants.flat_map(|grant| resources(iamrole, grant.statement));
        capabilities.extend(resources.filter_map(|resource| store.capability_over(resource)));
    }
    capabilities
}

fn escalation(policy: &Policy) -> Option<Capability> {
    let mut paths = policy::escalations(policy);
    paths.retain(|path| !path.confined);
    let first = paths.iter().min_by_key(|path| !path.proven)?;
    let doubt = if first.proven { "" } else { "perhaps " };
    Some(Capability::Escalates(match paths.len() {
        1 => format!("{doubt}{}", first.name),
        count => format!("{doubt}{}, one of {count} ways", first.name),
    }))
}

/// A statement with `NotResource` covers nearly everything.
fn resources(iamrole: &Value, statement: usize) -> Vec<&str> {
    let list = at(iamrole, "spec.PolicyDocument.Statement");
    match list.get(statement).unwrap_or(list).get("Resource") {
        Some(Value::Array(list)) => list.iter().filter_map(Value::as_str).collect(),
        Some(Value::String(one)) => vec![one],
        _ => vec!["*"],
    }
}

impl Store {
    /// `None` for a resource of another service.
    fn capability_over(&self, resource: &str) -> Option<Capability> {
        let arn = Arn::parse_pattern(resource);
        let name = arn.resource.trim_start_matches(self.resource_type);
        wildmatch::WildMatch::new(arn.service)
            .matches(self.service)
            .then(|| match name.trim_matches(['*', '?', '/', ':']) {
                "" => Capability::ReadsAll(self.everything),
                _ => Capability::Reads(resource.to_owned()),
            })
    }
}

/// Follows "can".
impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Escalates(how) => write!(f, "gain more access ({how})"),
            Self::ReadsAll(everything) => write!(f, "read {everything}"),
            Self::Reads(resource) => write!(f, "read {resource}"),
        }
    }
}

impl Serialize for Capability {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
