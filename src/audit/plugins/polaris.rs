//! Polaris: its own checks on workloads.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail};
use serde::Deserialize;

use super::{Invocation, OBJECT_PATH, Plugin, find_json};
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
    results: Vec<ResultSet>,
}

/// The object, its pod or one of its containers.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ResultSet {
    #[serde(default)]
    name: String,
    results: Option<BTreeMap<String, CheckResult>>,
    pod_result: Option<Box<ResultSet>>,
    container_results: Option<Vec<ResultSet>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CheckResult {
    message: String,
    success: bool,
    severity: String,
    #[serde(default)]
    category: String,
}

impl Plugin for Polaris {
    fn name(&self) -> &'static str {
        "Polaris"
    }

    fn vendor(&self) -> &'static str {
        "Fairwinds Ops"
    }

    fn image(&self) -> &str {
        &self.image
    }

    fn supports(&self, kind: &Kind) -> bool {
        kind.workload
    }

    fn invocation(&self, _: &Kind) -> Invocation<'_> {
        let mut command = vec![
            "polaris",
            "audit",
            "--log-level",
            "error",
            "--format",
            "json",
        ];
        if self.config.is_some() {
            command.extend(["--config", CONFIG_PATH]);
        }
        command.extend(["--audit-path", OBJECT_PATH]);
        let files = self
            .config
            .iter()
            .map(|config| (CONFIG_PATH.to_owned(), config.as_str()));
        Invocation {
            command,
            files: files.collect(),
        }
    }

    fn parse_log(&self, log: &str) -> anyhow::Result<Vec<Failure>> {
        let [object] = <[ResultSet; 1]>::try_from(find_json::<Audit>(log, '{')?.results)
            .map_err(|all| anyhow!("Polaris reported on {} objects, not one", all.len()))?;
        let pod = object
            .pod_result
            .context("Polaris found no pod in the object")?;
        let containers = pod.container_results.into_iter().flatten();
        let parts = [(Scope::Field, object.results), (Scope::Field, pod.results)].into_iter();
        let mut failures = Vec::new();
        for (scope, results) in
            parts.chain(containers.map(|it| (Scope::Container(it.name), it.results)))
        {
            for (id, result) in results.into_iter().flatten().filter(|(_, it)| !it.success) {
                let severity = match result.severity.as_str() {
                    "danger" => Severity::Critical,
                    "warning" => Severity::Low,
                    "ignore" => continue,
                    other => bail!("Polaris gave {id:?} the unknown severity {other:?}"),
                };
                failures.push(Failure {
                    scope: scope.clone(),
                    category: result.category.into(),
                    ..Failure::new(Rule::Check(id.into()), severity, result.message)
                });
            }
        }
        Ok(failures)
    }
}
