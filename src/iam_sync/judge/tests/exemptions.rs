//! What an exemption lifts, and what is no escalation to begin with.

use serde_json::{Value, json};

use super::platform::*;
use crate::{model::Rule, role::guardrail::Exemption};

const LAKE: &str = "arn:aws:s3:::lake/*";

fn reading(resources: impl Into<Value>) -> Value {
    allow("s3:GetObject", resources)
}

fn with_lake(spec: Value) -> Platform {
    let mut spec = spec;
    spec["grants"] = document(reading(LAKE));
    Platform(vec![
        ceiling(reading("arn:aws:s3:::shop/*")),
        exemption("lake", spec),
    ])
}

#[test]
fn each_request_passes_by_the_ceiling_or_by_a_grant() {
    let platform = with_lake(json!({}));
    platform.admits(reading([LAKE, "arn:aws:s3:::shop/*"]));
    platform.refuses(allow("s3:PutObject", LAKE), "s3:PutObject");
    platform.refuses(reading("arn:aws:s3:::lake*"), "does not allow");

    let secret = "arn:aws:s3:::lake/secret/*";
    let platform = Platform(vec![
        ceiling(json!([reading("arn:aws:s3:::*"), deny("s3:*", LAKE)])),
        exemption(
            "most",
            json!({"grants": document(json!([reading(LAKE), deny("s3:*", [secret, "arn:aws:s3:::shop/*"])]))}),
        ),
        exemption(
            "one",
            json!({"grants": document(reading("arn:aws:s3:::lake/secret/one"))}),
        ),
    ]);
    platform.admits(reading([
        "arn:aws:s3:::lake/open/*",
        "arn:aws:s3:::lake/secret/one",
        "arn:aws:s3:::shop/*",
    ]));
    platform.admits(json!([reading("arn:aws:s3:::*"), deny("s3:*", secret)]));
    platform.refuses(reading(LAKE), "lake/secret/");
}

#[test]
fn an_exemption_covers_only_what_it_names_while_it_is_valid_and_in_force() {
    for covering in [
        json!({"namespaces": ["sh*"]}),
        json!({"roles": ["a?i"]}),
        json!({"roles": ["k8s-lab.shop.*"]}),
        json!({"expires": "2999-01-01"}),
    ] {
        with_lake(covering).admits(reading(LAKE));
    }
    for other in [
        json!({"namespaces": ["sho"]}),
        json!({"roles": ["web"]}),
        json!({"roles": []}),
        json!({"guardrails": ["other"]}),
        json!({"reason": " "}),
        json!({"expires": "soon"}),
    ] {
        with_lake(other).refuses(reading(LAKE), "does not allow");
    }
    let expired = "the IamExemption \"lake\" admitted this until 2020-01-01T00:00:00Z";
    with_lake(json!({"expires": "2020-01-01"})).refuses(reading(LAKE), expired);

    let mut platform = with_lake(json!({}));
    platform.0[0]["spec"]["forbidden"] = json!([{"actions": ["s3:*"], "resources": [LAKE]}]);
    platform.refuses(reading(LAKE), "forbids");
}

#[test]
fn a_mistake_in_an_exemption_is_named() {
    for (spec, expected) in [
        (json!({"namespaces": []}), "spec.namespaces: is empty"),
        (
            json!({"guardrails": ["team*"]}),
            "spec.guardrails[0]: \"team*\" is not",
        ),
        (
            json!({"escalationPaths": ["pass-a-role-to-ec3"]}),
            "did you mean \"pass-a-role-to-ec2\"?",
        ),
        (
            json!({"expires": "1 March"}),
            "spec.expires: \"1 March\" is not a date",
        ),
        (json!({"grants": {}}), "spec.grants: has no Statement"),
        (
            json!({"trust": {"services": ["lambda"]}}),
            "spec.trust.services[0]",
        ),
        (json!({"grant": {}}), "unknown field"),
    ] {
        let read = Exemption::read(&exemption("a", spec));
        let mut refusals = read.problems.iter().filter(|it| it.refuses());
        assert!(
            refusals.any(|it| it.to_string().contains(expected)),
            "{:?}",
            read.problems
        );
        assert!(!read.covers_namespace("shop"));
    }
}

#[test]
fn an_exempt_path_lifts_no_other_and_its_steps_still_count_for_neighbours() {
    let spec = json!({"roles": ["api"], "escalationPaths": ["pass-a-role-to-ec2"]});
    let mut platform = Platform(vec![ceiling(allow("*", "*")), exemption("nodes", spec)]);
    let launch = allow(["iam:PassRole", "ec2:RunInstances"], "*");
    platform.admits(launch.clone());
    platform.refuses(
        json!([launch, allow("ecs:RunTask", "*")]),
        "pass-a-role-to-ecs",
    );
    assert!(
        platform.refusals_of(&iamrole("web", launch.clone()))[0].contains("pass-a-role-to-ec2")
    );

    platform.0.push(iamrole("api", launch));
    let refusals = platform.refusals_of(&iamrole("web", allow("ecs:RunTask", "*")));
    assert!(
        refusals[0].contains("iam:PassRole of the Iamrole \"api\""),
        "{refusals:?}"
    );
}

fn passing(role: &str) -> Value {
    json!([
        allow("iam:PassRole", format!("{ROLES}/{role}")),
        allow("sagemaker:CreateTrainingJob", "*")
    ])
}

fn named_by(pattern: &str) -> Platform {
    let mut config = own(
        "AwsConfig",
        "default",
        json!({"roles": {"namePattern": pattern}}),
    );
    config["metadata"]["namespace"] = "portreeve-system".into();
    Platform(vec![ceiling(allow("*", "*")), config])
}

#[test]
fn only_names_that_no_other_namespace_could_get_are_own_roles() {
    const PATH: &str = "pass-a-role-to-sagemaker";
    let platform = Platform(vec![ceiling(allow("*", "*"))]);
    platform.admits(passing("k8s-lab.shop.job"));
    platform.admits(passing("k8s-lab.shop.*"));
    for other in [
        "k8s-lab.shop*",
        "k8s-lab.shop-eu.job",
        "k8s-prod.shop.job",
        "admin",
        "*/k8s-lab.shop.job",
    ] {
        platform.refuses(passing(other), PATH);
    }
    let assuming = |role: &str| platform.findings(&iamrole("api", allow("sts:AssumeRole", role)));
    let is_warned = |role: &str| {
        assuming(role)
            .iter()
            .any(|it| it.rule == Rule::IamEscalation)
    };
    assert!(!is_warned(&format!("{ROLES}/k8s-lab.shop.*")));
    assert!(is_warned("arn:aws:iam::111122223333:role/k8s-lab.shop.job"));

    let hyphens = named_by("k8s-{{namespace}}-{{name}}");
    hyphens.admits(passing("k8s-shop-job"));
    hyphens.refuses(passing("k8s-shop-eu-job"), PATH);
    hyphens.refuses(passing("k8s-shop-*"), PATH);
    named_by("k8s-{{name}}").refuses(passing("k8s-job"), PATH);
    named_by("k8s-{{name}}.{{namespace}}").refuses(passing("k8s-job.shop"), PATH);
}

#[test]
fn a_name_that_a_foreign_role_is_known_to_hold_is_not_an_own_role() {
    let privileged = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ops",
        "annotations": {"iammanager.keikoproj.io/privileged": "true"}}});
    let mut theirs = iamrole("admin", allow("s3:*", "*"));
    theirs["metadata"]["namespace"] = "ops".into();
    theirs["spec"]["RoleName"] = "K8S-lab.shop.Admin".into();
    let mut taken = iamrole("admin", allow("s3:*", "*"));
    taken["status"] = json!({"state": "RoleNameNotAvailable"});
    for holder in [theirs, taken] {
        let platform = Platform(vec![ceiling(allow("*", "*")), privileged.clone(), holder]);
        platform.admits(passing("k8s-lab.shop.job"));
        platform.refuses(passing("k8s-lab.shop.admin"), "pass-a-role");
        platform.refuses(passing("k8s-lab.shop.*"), "pass-a-role");
    }
}

#[test]
fn a_shell_is_confined_by_a_tag_that_the_ceiling_asks_for_and_no_role_can_set() {
    let tagged =
        |action, key: &str, team| when(allow(action, "*"), json!({"StringEquals": {key: team}}));
    for key in ["aws:ResourceTag/team", "ssm:resourceTag/team"] {
        let (asked, shell) = (
            tagged("ssm:StartSession", key, "{{namespace}}"),
            tagged("ssm:StartSession", key, "shop"),
        );
        let findings =
            Platform(vec![ceiling(asked.clone())]).findings(&iamrole("api", shell.clone()));
        assert!(
            matches!(&findings[..], [only] if only.rule == Rule::IamEscalation && !only.refuses()),
            "{findings:?}"
        );
        let own_tags = tagged("ec2:CreateTags", key, "{{namespace}}");
        Platform(vec![ceiling(json!([asked, own_tags]))]).admits(shell.clone());
        for wider in [
            json!(allow("ssm:*", "*")),
            json!([asked, allow("ec2:Create*", "*")]),
        ] {
            Platform(vec![ceiling(wider)]).refuses(shell.clone(), "get-a-shell-that-has-a-role");
        }
    }
}
