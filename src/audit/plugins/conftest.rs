//! Conftest: the user's Rego policies.

use serde::Deserialize;
use serde_json::Value;

use super::{OBJECT_PATH, Plugin, Run, document};
use crate::{
    audit::{config::Conftest, failure::Failure, kinds::Kind},
    model::{Rule, Severity},
};

const POLICY_FOLDER: &str = "/project/policy";

/// The outcome of one Rego package.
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
    fn identity(&self) -> (&'static str, &'static str) {
        ("Conftest", "Open Policy Agent")
    }

    fn image(&self) -> &str {
        &self.image
    }

    fn supports(&self, kind: &Kind) -> bool {
        self.policies
            .iter()
            .any(|policy| kind.is_among(&policy.kinds))
    }

    fn run(&self, kind: &Kind) -> Run<'_> {
        let mut command = vec![
            "conftest",
            "test",
            "--no-fail",
            "--output",
            "json",
            "--all-namespaces",
        ];
        command.extend(
            self.rego_version
                .iter()
                .flat_map(|version| ["--rego-version", version]),
        );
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
        Run {
            command,
            files: files.collect(),
        }
    }

    fn read(&self, log: &str) -> Result<Vec<Failure>, String> {
        let packages: Vec<Package> = document(log, '[')?;
        if packages.is_empty() {
            return Err("Conftest ran no policy".to_owned());
        }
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
        let field = |name| match self.metadata.get(name)? {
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
