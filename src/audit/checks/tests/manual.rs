//! Keeps the manual's list of checks equal to the tables.

use crate::audit::{checks, failure::capitalized};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/audit-checks.md");
const REGENERATE: &str = "UPDATE_GENERATED=1 cargo test --lib audit::checks::tests::manual";

const FAMILIES: [(&str, &str); 3] = [
    ("KSV", "Workloads, RBAC and other objects"),
    ("KCV", "Control-plane pods and ingress-nginx"),
    ("PRV", "Risks that Trivy lets pass"),
];

fn page() -> String {
    let mut page = format!(
        "# Audit checks\n\n\
         The built-in checks of the [configuration audit](audit.md). `KSV-` and `KCV-` checks have \
         the IDs, severities\nand behaviour of Trivy 0.70's; `PRV-` checks are Portreeve's own. A \
         workload is a Pod, Deployment, ReplicaSet,\nReplicationController, StatefulSet, DaemonSet, \
         Job, CronJob or DeploymentConfig.\n\n\
         Unlike Trivy's, a check never takes a custom resource for the built-in kind of the same \
         name, KSV-0037\nleaves custom resources alone, and KSV-0125 trusts ECR in regions of any age.\n\n\
         This page is generated: `{REGENERATE}`.\n"
    );
    for (family, heading) in FAMILIES {
        page += &format!(
            "\n## {heading}\n\n| ID | Severity | Kinds | Problem | Fix |\n|---|---|---|---|---|\n"
        );
        let mut rows: Vec<_> = checks::all()
            .filter(|check| check.id.starts_with(family))
            .collect();
        rows.sort_by_key(|check| (check.id.len(), check.id));
        for check in rows {
            let kinds = match check.kinds() {
                None => "workloads".to_owned(),
                Some([]) => "built-in kinds".to_owned(),
                Some(kinds) => kinds.join(", "),
            };
            let (problem, fix) = (capitalized(check.problem), capitalized(check.fix));
            page += &format!(
                "| {} | {} | {kinds} | {problem} | {fix} |\n",
                check.id, check.severity
            );
        }
    }
    page
}

#[test]
fn the_page_of_checks_is_current() {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page(),
        "stale; run {REGENERATE}"
    );
}
