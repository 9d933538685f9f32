//! Polaris: its own checks on workloads.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{OBJECT_PATH, Plugin, Run, document};
use crate::{
    audit::{
        config::Polaris,
        failure::{Failure, Scope},
        kinds::Kind,
    },
    model::{Rule, Severity},
};

const CONFIG_PATH: &str = "/project/polaris.config.yaml";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Audit {
    results: Vec<Part>,
}

/// The object, its pod or one of its containers.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Part {
    #[serde(default)]
    name: String,
    results: Option<BTreeMap<String, Outcome>>,
    pod_result: Option<Box<Part>>,
    container_results: Option<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    message: String,
    success: bool,
    severity: String,
    #[serde(default)]
    category: String,
}

impl Plugin for Polaris {
    fn identity(&self) -> (&'static str, &'static str) {
        ("Polaris", "Fairwinds Ops")
    }

    fn image(&self) -> &str {
        &self.image
    }

    fn supports(&self, kind: &Kind) -> bool {
        kind.workload
    }

    fn run(&self, _: &Kind) -> Run<'_> {
        let mut command = vec![
            "polaris",
            "audit",
            "--log-level",
            "error",
            "--format",
            "json",
        ];
        command.extend(self.config.iter().flat_map(|_| ["--config", CONFIG_PATH]));
        command.extend(["--audit-path", OBJECT_PATH]);
        let files = self
            .config
            .iter()
            .map(|config| (CONFIG_PATH.to_owned(), config.as_str()));
        Run {
            command,
            files: files.collect(),
        }
    }

    fn read(&self, log: &str) -> Result<Vec<Failure>, String> {
        let [object] = <[Part; 1]>::try_from(document::<Audit>(log, '{')?.results)
            .map_err(|all| format!("Polaris reported on {} objects, not one", all.len()))?;
        let pod = object
            .pod_result
            .ok_or("Polaris found no pod in the object")?;
        let containers = pod.container_results.into_iter().flatten();
        let parts = [(Scope::Field, object.results), (Scope::Field, pod.results)].into_iter();
        let mut failures = Vec::new();
        for (scope, outcomes) in
            parts.chain(containers.map(|it| (Scope::Container(it.name), it.results)))
        {
            for (id, outcome) in outcomes.into_iter().flatten().filter(|(_, it)| !it.success) {
                let severity = match outcome.severity.as_str() {
                    "danger" => Severity::Critical,
                    "warning" => Severity::Low,
                    "ignore" => continue,
                    other => {
                        return Err(format!(
                            "Polaris gave {id:?} the unknown severity {other:?}"
                        ));
                    }
                };
                let (scope, category) = (scope.clone(), outcome.category.into());
                failures.push(Failure {
                    scope,
                    category,
                    ..Failure::new(Rule::Check(id.into()), severity, outcome.message)
                });
            }
        }
        Ok(failures)
    }
}
