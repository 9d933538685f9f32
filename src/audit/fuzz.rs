//! Entry points for fuzzing. They check the invariants of the audit on any object or scanner log.

use std::any::Any;

use serde_json::{Value, json};

use super::{
    config::{Conftest, Polaris},
    controller::summary::{self, StoredReport},
    digest::read_by_built_in_checks,
    kinds::Kind,
    plugins::Plugin,
    report::{LARGEST_REPORT, Report, ScannerInfo},
    settings::Settings,
};
use crate::model::{Raw, Rule};

/// Takes the text both as an object and as a scanner's log. Panics if an invariant does not hold.
pub fn exercise(text: &str) {
    let settings = Settings::default();
    let conftest = serde_json::from_value::<Conftest>(json!({"policies": []}));
    let polaris = Polaris {
        image: String::new(),
        config: None,
    };
    let mut results = vec![polaris.parse_log(text)];
    results.extend(conftest.map(|conftest| conftest.parse_log(text)));
    if let Ok(object) = serde_json::from_str::<Value>(text) {
        let failures = settings.scan(&object);
        if !failures.iter().any(|it| it.finding.rule == Rule::TooLarge) {
            let hashed = settings.scan(&read_by_built_in_checks(&object));
            assert_eq!(failures, hashed, "the hash misses a field");
        }
        results.push(Ok(failures));
    }
    for failures in results.into_iter().flatten() {
        let report = Report::new(
            ScannerInfo::new(None),
            failures,
            false,
            jiff::Timestamp::UNIX_EPOCH,
        );
        assert!(
            json!(report).to_string().len() < LARGEST_REPORT + 1024,
            "the report is too large"
        );
    }
}

/// Makes an object's report as the controller does, and gives what its cache keeps. `None` for a
/// kind that the audit does not watch.
pub fn reduce_and_scan(kind: &str, raw: &Raw) -> Option<Box<dyn Any>> {
    match kind {
        "ConfigAuditReport" => return Some(Box::new(StoredReport::from_raw(raw))),
        "DeploymentConfig" => return Some(Box::new(summary::latest_rollout(raw))),
        _ => {}
    }
    let read = summary::read(Kind::named(kind)?, raw, "");
    Some(Box::new(read.map(|(summary, object)| {
        let failures = Settings::default().scan(&object);
        Report::new(
            ScannerInfo::new(None),
            failures,
            false,
            jiff::Timestamp::UNIX_EPOCH,
        );
        summary
    })))
}
