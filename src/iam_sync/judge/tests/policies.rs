//! Managed policies, boundaries and Pod Identity, as `check` judges them.

use serde_json::{Value, json};

use super::platform::*;
use crate::{
    iam_sync::{cut, inventory_judge::parse_iamrole, legacy},
    model::Rule,
    role::iamrole::parsed::POD_IDENTITY,
};

const XRAY: &str = "arn:aws:iam::aws:policy/AWSXRayDaemonWriteAccess";
const ADMIN: &str = "arn:aws:iam::aws:policy/AdministratorAccess";
const OWN: &str = "arn:aws:iam::555566667777:policy";

fn reading() -> Value {
    allow("s3:GetObject", "arn:aws:s3:::shop/*")
}

/// One with a ceiling, and these fields.
fn guardrail(name: &str, mut spec: Value) -> Value {
    spec["ceiling"] = document(reading());
    own("IamGuardrail", name, spec)
}

fn vouching(name: &str, pattern: &str) -> Value {
    guardrail(name, json!({"managedPolicies": [pattern]}))
}

fn attaching(arns: &[&str]) -> Value {
    let mut role = iamrole("api", reading());
    role["spec"]["ManagedPolicyArns"] = json!(arns);
    role
}

fn refusals(objects: &[Value], arns: &[&str]) -> String {
    Platform(objects.to_vec())
        .refusals_of(&attaching(arns))
        .join("\n")
}

#[track_caller]
fn assert_refused(objects: &[Value], arns: &[&str], text: &str) {
    let refusals = refusals(objects, arns);
    assert!(refusals.contains(text), "no {text:?} in {refusals:?}");
}

#[test]
fn every_deny_guardrail_with_a_ceiling_must_vouch() {
    let (teams, silent) = (vouching("teams", XRAY), guardrail("other", json!({})));
    let ban = own(
        "IamGuardrail",
        "ban",
        json!({"applyDefaults": false, "forbidden": [{"actions": ["xray:*"]}]}),
    );
    let warning = guardrail("trial", json!({"enforcement": "Warn"}));
    assert_eq!(refusals(&[teams.clone(), ban, warning], &[XRAY]), "");
    assert_refused(
        std::slice::from_ref(&teams),
        &[XRAY, ADMIN],
        "ManagedPolicyArns[1]",
    );
    assert_refused(
        &[teams.clone(), silent.clone()],
        &[XRAY],
        "not every guardrail",
    );
    let exempt = exemption(
        "xray",
        json!({"guardrails": ["other"], "managedPolicies": [XRAY]}),
    );
    assert_eq!(refusals(&[teams, silent, exempt], &[XRAY]), "");
}

#[test]
fn no_exemption_lifts_forbidden_from_a_known_text() {
    let teams = guardrail(
        "teams",
        json!({"forbidden": [{"actions": ["kms:Decrypt"]}]}),
    );
    let exempt = exemption("admin", json!({"managedPolicies": [ADMIN]}));
    assert_refused(&[teams, exempt], &[ADMIN], "kms:Decrypt");
}

#[test]
fn iam_managers_config_map_vouches_for_nothing() {
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {},
        "metadata": {"name": legacy::CONFIG_MAP, "namespace": legacy::NAMESPACE}});
    let trial = guardrail(
        "trial",
        json!({"enforcement": "Audit", "managedPolicies": [XRAY]}),
    );
    assert_refused(
        &[config_map.clone(), trial],
        &[XRAY],
        "no IamGuardrail here vouches",
    );
    let list = own(
        "IamGuardrail",
        "list",
        json!({"applyDefaults": false, "managedPolicies": [XRAY]}),
    );
    assert_refused(
        &[config_map.clone(), list.clone()],
        &[ADMIN],
        "no IamGuardrail here vouches",
    );
    assert_eq!(refusals(&[config_map, list], &[XRAY]), "");
}

#[test]
fn what_any_team_may_write_is_neither_vouched_for_nor_a_boundary() {
    let bank = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "bank"}});
    let with = |boundary| {
        let spec = json!({"managedPolicies": [format!("{OWN}/*")], "roleNames": ["{{namespace}}_*"], "permissionsBoundary": boundary});
        [guardrail("teams", spec), bank.clone()]
    };
    assert_eq!(
        refusals(&with("tenant"), &[&format!("{OWN}/shared_logs")]),
        ""
    );
    for name in ["shop_logs", "path/Bank_logs"] {
        assert_refused(
            &with("tenant"),
            &[&format!("{OWN}/{name}")],
            "lets a team write",
        );
    }
    assert_refused(&with("bank_limit"), &[], "lets a team write");
}

#[test]
fn only_what_an_expired_exemption_alone_admitted_is_taken() {
    let expired = exemption(
        "old",
        json!({"managedPolicies": [XRAY], "expires": "2020-01-01"}),
    );
    let is_taken = |others: &[Value], arn: &str| {
        let object = attaching(&[arn]);
        let role = parse_iamrole(&object).unwrap();
        Platform([others, std::slice::from_ref(&expired)].concat()).with(&object, |judge| {
            judge
                .ask(&role, |it| cut::has_policy_expired(it, &judge.rules, arn))
                .unwrap()
        })
    };
    let teams = || guardrail("teams", json!({}));
    assert!(is_taken(&[teams()], XRAY));
    let respelt = XRAY.to_lowercase();
    assert!(is_taken(&[teams()], &respelt));
    assert!(!is_taken(&[teams()], ADMIN));
    assert!(!is_taken(
        &[
            teams(),
            exemption("new", json!({"managedPolicies": [XRAY]}))
        ],
        XRAY
    ));
    assert!(!is_taken(
        &[vouching("teams", XRAY), guardrail("tightened", json!({}))],
        XRAY
    ));
    assert!(!is_taken(
        &[guardrail("teams", json!({"enforcement": "Warn"}))],
        XRAY
    ));
}

#[test]
fn a_role_has_one_boundary() {
    let setting = |name, boundary: &str| guardrail(name, json!({"permissionsBoundary": boundary}));
    assert_eq!(
        refusals(
            &[
                setting("a", "tenant"),
                setting("b", &format!("{OWN}/Tenant"))
            ],
            &[]
        ),
        ""
    );
    let rivals = [setting("a", "tenant"), setting("b", "add-on")];
    for text in [
        r#"but guardrail "a" sets "tenant""#,
        r#"but guardrail "b" sets "add-on""#,
    ] {
        assert_refused(&rivals, &[], text);
    }
    let allowed = Platform(rivals.to_vec()).with(&attaching(&[]), |it| it.allowed("shop"));
    assert!(allowed.guardrails[0].problems[0].contains("a role has only one"));

    let under = |annotations| {
        [
            setting("a", "limit-{{annotations.tier}}"),
            shop(json!({}), annotations),
        ]
    };
    assert_eq!(refusals(&under(json!({"tier": "gold"})), &[]), "");
    assert_refused(&under(json!({})), &[], "ask the platform team to set it");
    for tier in ["gold,silver", "*", "a b"] {
        assert_refused(
            &under(json!({"tier": tier})),
            &[],
            "does not name one policy",
        );
    }
}

#[test]
fn narrowing_drops_the_policies_that_are_refused() {
    let platform = Platform(vec![vouching("teams", XRAY)]);
    let mut role = attaching(&[ADMIN, XRAY]);
    role["spec"]["PolicyDocument"] = document(allow("sqs:*", "*"));
    let narrowed = platform.with(&role, |judge| judge.narrow(&role).unwrap());
    assert_eq!(
        narrowed.object["spec"],
        json!({"ManagedPolicyArns": [XRAY]})
    );
    assert!(!narrowed.has_nothing_left && narrowed.notes.concat().contains(ADMIN));
    assert_eq!(platform.refusals_of(&narrowed.object), [""; 0]);
}

#[test]
fn pod_identity_takes_plain_names_and_a_cluster() {
    let platform = Platform(vec![ceiling(reading())]);
    let naming = |names: &str| {
        let mut role = iamrole("api", reading());
        role["metadata"]["annotations"][POD_IDENTITY] = names.into();
        role
    };
    let findings = platform.findings(&naming("api"));
    let warning = findings
        .iter()
        .find(|it| it.rule == Rule::IamServiceAccount);
    assert!(warning.is_some_and(|it| !it.refuses() && it.message.contains("eksCluster")));
    let many = Vec::from_iter((0..33).map(|n| format!("a{n}"))).join(",");
    for (names, text) in [
        ("bank/api", "not a ServiceAccount's name"),
        ("*", "not a ServiceAccount's name"),
        (&many, "at most 32"),
        (&"a".repeat(17_000), "shorten it"),
    ] {
        assert!(
            platform.refusals_of(&naming(names)).concat().contains(text),
            "{text}"
        );
    }
}

#[test]
fn the_scope_follows_the_guardrails_that_write() {
    let scope = |objects: &[Value]| {
        Platform(objects.to_vec()).with(&attaching(&[]), |it| it.scope().unwrap())
    };
    let bounded = guardrail(
        "teams",
        json!({"permissionsBoundary": "{{cluster}}-{{labels.tier}}", "managedPolicies": [XRAY]}),
    );
    let trial = guardrail(
        "trial",
        json!({"enforcement": "Warn", "permissionsBoundary": "b", "managedPolicies": [ADMIN]}),
    );
    let expired = exemption(
        "old",
        json!({"managedPolicies": [ADMIN], "expires": "2020-01-01"}),
    );
    let narrow = scope(&[bounded.clone(), trial, expired]);
    assert_eq!(Vec::from_iter(narrow.guardrail_boundaries), ["lab-*"]);
    assert_eq!(Vec::from_iter(narrow.vouched_policies), [XRAY]);
    assert!(!narrow.has_unbounded_roles);
    assert!(scope(&[bounded, guardrail("open", json!({}))]).has_unbounded_roles);
}
