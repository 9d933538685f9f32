//! Conftest: the user's Rego policies.

use anyhow::ensure;
use serde::Deserialize;
use serde_json::Value;

use super::{Invocation, OBJECT_PATH, Plugin, find_json};
use crate::{
    audit::{config::Conftest, failure::Failure, kinds::Kind},
    model::{Rule, Severity, at},
};

const POLICY_FOLDER: &str = "/project/policy";

/// The results of one Rego package.
#[derive(Deserialize)]
struct Package {
    namespace: String,
    failures: Option<Vec<Message>>,
    warnings: Option<Vec<Message>>,
}

#[derive(Deserialize)]
struct Message {
    msg: String,
    #[serde(default)]
    metadata: Value,
}

impl Plugin for Conftest {
    fn name(&self) -> &'static str {
        "Conftest"
    }

    fn vendor(&self) -> &'static str {
        "Open Policy Agent"
    }

    fn image(&self) -> &str {
        &self.image
    }

    fn supports(&self, kind: &Kind) -> bool {
        self.policies
            .iter()
            .any(|policy| kind.is_among(&policy.kinds))
    }

    fn invocation(&self, kind: &Kind) -> Invocation<'_> {
        let mut command = vec![
            "conftest",
            "test",
            "--no-fail",
            "--output",
            "json",
            "--all-namespaces",
        ];
        if let Some(version) = &self.rego_version {
            command.extend(["--rego-version", version]);
        }
        command.extend(["--policy", POLICY_FOLDER, OBJECT_PATH]);
        let policies = self
            .policies
            .iter()
            .filter(|policy| kind.is_among(&policy.kinds));
        let modules = (policies.map(|policy| (&policy.name, &policy.rego))).chain(
            self.libraries
                .iter()
                .map(|library| (&library.name, &library.rego)),
        );
        let files =
            modules.map(|(name, rego)| (format!("{POLICY_FOLDER}/{name}.rego"), rego.as_str()));
        Invocation {
            command,
            files: files.collect(),
        }
    }

    fn parse_log(&self, log: &str) -> anyhow::Result<Vec<Failure>> {
        let packages: Vec<Package> = find_json(log, '[')?;
        ensure!(!packages.is_empty(), "Conftest ran no policy");
        let mut failures = Vec::new();
        for Package {
            namespace,
            failures: denials,
            warnings,
        } in packages
        {
            for (messages, severity) in [(denials, Severity::Critical), (warnings, Severity::Low)] {
                let messages = messages.into_iter().flatten();
                failures.extend(messages.map(|message| message.failure(&namespace, severity)));
            }
        }
        Ok(failures)
    }
}

impl Message {
    fn failure(self, package: &str, severity: Severity) -> Failure {
        let field = |name| match at(&self.metadata, name) {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let title = field("title");
        let id = field("id")
            .or_else(|| title.clone())
            .unwrap_or_else(|| package.to_owned());
        let title = title.unwrap_or_else(|| id.clone()).into();
        Failure {
            title,
            category: "Security".into(),
            ..Failure::new(Rule::Check(id.into()), severity, self.msg)
        }
    }
}
