use super::*;
use crate::{
    audit::{
        InventoryJudge,
        checks::tests::{hardened, patched},
        judge_config,
    },
    inventory::Inventory,
};

fn config(spec: Value) -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "AuditConfig", "metadata": {"name": "default"}, "spec": spec})
}

fn judge_with(spec: Value) -> InventoryJudge {
    let config = config(spec);
    assert_eq!(judge_config(&config), []);
    InventoryJudge::new(&Inventory::from_iter([&config]))
}

fn ids(audit: &InventoryJudge, object: &Value) -> Vec<String> {
    audit
        .judge(object)
        .unwrap()
        .iter()
        .map(|finding| finding.id().to_string())
        .collect()
}

/// Fails KSV-0009 and KSV-0010.
fn intruder(metadata: Value) -> Value {
    let spec = json!({"template": {"spec": {"hostNetwork": true, "hostPID": true}}});
    patched(hardened(), &json!({"metadata": metadata, "spec": spec}))
}

fn accepting(text: &str) -> Value {
    intruder(json!({"annotations": {"portreeve.dev/accept": text}}))
}

#[test]
fn a_check_is_disabled_by_any_of_its_spellings() {
    for name in ["KSV-0009", "AVD-KSV-0009", "KSV009", "ksv-0009"] {
        let audit = judge_with(json!({"disabledChecks": [name]}));
        assert_eq!(ids(&audit, &intruder(json!({}))), ["KSV-0010"]);
    }
}

#[test]
fn an_acceptance_covers_only_its_checks_namespaces_and_names() {
    let rule =
        json!({"checks": ["KSV009"], "namespaces": ["sh*"], "names": ["w?b"], "reason": "Routes."});
    let audit = judge_with(json!({"accepted": [rule]}));
    assert_eq!(ids(&audit, &intruder(json!({}))), ["KSV-0010"]);
    let [(finding, reason)] = audit.accepted(&intruder(json!({}))).try_into().unwrap();
    assert_eq!((finding.id(), &*reason), ("KSV-0009", "Routes."));
    for elsewhere in [json!({"namespace": "bank"}), json!({"name": "webs"})] {
        assert_eq!(ids(&audit, &intruder(elsewhere)), ["KSV-0009", "KSV-0010"]);
    }
}

#[test]
fn an_object_accepts_its_own_findings_with_a_reason_where_that_is_allowed() {
    let (allowed, forbidden) = (
        judge_with(json!({})),
        judge_with(json!({"allowAcceptAnnotation": false})),
    );
    for text in [
        "KSV-0009, AVD-KSV-0010: See: runbook.",
        "KSV-0009: Routes.\r\nKSV-0010: Watches.\n",
    ] {
        assert_eq!(allowed.judge(&accepting(text)), Some(Vec::new()));
    }
    for (audit, text, why) in [
        (&allowed, "KSV-0009", "gives no reason"),
        (&allowed, "KSV-0009: ", "gives no reason"),
        (
            &forbidden,
            "KSV-0009: Routes.",
            "the AuditConfig forbids it",
        ),
    ] {
        let findings = audit.judge(&accepting(text)).unwrap();
        assert!(
            findings.len() == 2 && findings[0].message.contains(why),
            "{findings:?}"
        );
    }
}

#[test]
fn a_trusted_registry_covers_its_subdomains_and_no_lookalike() {
    let audit = judge_with(json!({"trustedRegistries": ["example.com", "example.org/acme/"]}));
    for (image, expected) in [
        ("example.com/web:1", &[][..]),
        ("eu.example.com/team/web:1", &[]),
        ("example.org/acme/web:1", &[]),
        ("example.org/acme-not/web:1", &["KSV-0125"]),
        ("notexample.com/web:1", &["KSV-0125"]),
        ("example.com.example.net/web:1", &["KSV-0125"]),
        ("web:1", &["PRV-0018"]),
    ] {
        let mut object = hardened();
        object["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        assert_eq!(ids(&audit, &object), expected, "{image}");
    }
}

#[test]
fn what_the_config_leaves_out_or_no_check_reads_is_not_judged() {
    let scope = json!({"include": ["s*"], "exclude": ["secret"]});
    let audit = judge_with(json!({"namespaces": scope, "skippedLabels": ["example.com/skip"]}));
    let judged = |metadata| audit.judge(&intruder(metadata)).is_some();
    assert!(judged(json!({})) && judged(json!({"namespace": null})));
    assert!(!judged(json!({"namespace": "bank"})) && !judged(json!({"namespace": "secret"})));
    assert!(!judged(json!({"labels": {"example.com/skip": ""}})));
    assert_eq!(audit.judge(&json!({"kind": "Secret"})), None);
}

#[test]
fn a_cluster_scoped_object_is_judged_whichever_namespace_its_file_names() {
    let audit = judge_with(json!({"namespaces": {"exclude": ["kube-*"]}}));
    let binding = |kind: &str| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "admins", "namespace": "kube-system"},
            "roleRef": {"name": "cluster-admin"},
        })
    };
    assert_eq!(ids(&audit, &binding("ClusterRoleBinding")), ["KSV-0111"]);
    assert_eq!(audit.judge(&binding("RoleBinding")), None);
}

#[test]
fn an_outside_scanner_s_id_is_disabled_and_accepted_in_trivy_s_older_spelling() {
    let accepted = json!({"checks": ["KSV010"], "reason": "Watches."});
    let spec = json!({"disabledChecks": ["KSV009"], "accepted": [accepted]});
    let settings = Settings::read(&spec).0.unwrap();
    let failures = ["KSV009", "KSV010", "own"].map(|id| {
        let rule = model::Rule::Check(id.into());
        Failure::new(rule, model::Severity::Low, "fails".into())
    });
    let left = settings.apply_disabled_and_accepted(&hardened(), failures.into());
    let left: Vec<_> = left
        .iter()
        .map(|it| (it.finding.id(), it.accepted.as_deref()))
        .collect();
    assert_eq!(left, [("KSV010", Some("Watches.")), ("own", None)]);
}

#[test]
fn a_custom_check_runs_on_its_kinds_and_can_be_accepted() {
    let check = json!({"id": "ACME-1", "severity": "LOW", "kinds": ["Workload"], "failsWhen": "true", "message": "No."});
    let audit = judge_with(json!({"customChecks": [check]}));
    assert_eq!(ids(&audit, &hardened()), ["ACME-1"]);
    assert_eq!(
        ids(&audit, &accepting("ACME-1,KSV-0010: Fine.")),
        ["KSV-0009"]
    );
    assert_eq!(audit.judge(&json!({"kind": "Service"})), Some(Vec::new()));
}

#[test]
fn a_faulty_config_is_refused_at_the_field() {
    let custom = |patch: Value| {
        let check = json!({"id": "A-1", "severity": "LOW", "kinds": ["Pod"], "failsWhen": "true", "message": "m"});
        json!({"customChecks": [patched(check, &patch)]})
    };
    let module = json!({"name": "a", "kinds": ["*"], "rego": "package a"});
    for (spec, expected) in [
        (
            json!({"disabledCheks": []}),
            "spec.disabledCheks: unknown field",
        ),
        (
            json!({"accepted": [{"checks": ["KSV-0001"], "reason": " "}]}),
            "spec.accepted[0].reason: say why",
        ),
        (
            json!({"accepted": [{"checks": [], "reason": "r"}]}),
            "spec.accepted[0].checks: name the",
        ),
        (
            json!({"trustedRegistries": ["*.example.com"]}),
            "spec.trustedRegistries[0]: write a host",
        ),
        (
            custom(json!({"id": "KSV001"})),
            "spec.customChecks[0].id: another check",
        ),
        (
            custom(json!({"kinds": ["Deploymnt"]})),
            "did you mean Deployment?",
        ),
        (
            custom(json!({"failsWhen": "1 +"})),
            "spec.customChecks[0].failsWhen: this is not valid CEL",
        ),
        (
            json!({"scanner": "Polaris"}),
            "spec.polaris: this scanner is chosen",
        ),
        (
            json!({"conftest": {"policies": [module, module]}}),
            "spec.conftest.policies[1].name: another",
        ),
        (
            json!({"jobs": {"limit": 0}}),
            "spec.jobs.limit: invalid value",
        ),
        (
            json!({"jobs": {"timeout": "-1m"}}),
            "spec.jobs.timeout: use a duration",
        ),
        (
            json!({"jobs": {"labels": {"a": "b c"}}}),
            "spec.jobs.labels.a: this is not a valid label",
        ),
    ] {
        let [finding] = judge_config(&config(spec)).try_into().unwrap();
        assert!(
            finding.refuses() && finding.to_string().contains(expected),
            "{finding}"
        );
    }
}

#[test]
fn an_unknown_check_draws_a_warning_and_another_name_is_refused() {
    let misnamed = patched(
        config(json!({"disabledChecks": ["KSV-9999"]})),
        &json!({"metadata": {"name": "mine"}}),
    );
    let findings = judge_config(&misnamed);
    let paths: Vec<_> = findings
        .iter()
        .map(|it| (it.path.to_string(), it.refuses()))
        .collect();
    assert_eq!(
        paths,
        [
            ("spec.disabledChecks[0]".to_owned(), false),
            ("metadata.name".to_owned(), true)
        ]
    );
}

#[test]
fn the_digest_moves_only_with_what_can_change_a_report() {
    let digest = |spec: Value| Settings::read(&spec).0.unwrap().digest();
    let polaris = |image| json!({"scanner": "Polaris", "polaris": {"image": image}});
    let default = Settings::default().digest();
    assert_eq!(
        digest(json!({"jobs": {"limit": 2}, "namespaces": {"exclude": ["a"]}})),
        default
    );
    assert_ne!(digest(json!({"disabledChecks": ["KSV-0001"]})), default);
    assert_ne!(digest(json!({"reports": {"avdPrefix": true}})), default);
    assert_ne!(digest(polaris("polaris:1")), digest(polaris("polaris:2")));
}

#[test]
fn a_check_lists_two_hundred_failures_and_says_how_many_more() {
    let binding =
        json!({"kind": "RoleBinding", "subjects": vec![json!({"name": "system:masters"}); 202]});
    let failures = Settings::default().scan(&binding);
    assert_eq!(failures.len(), 200);
    assert!(
        failures[199]
            .finding
            .message
            .ends_with("(2 more like this are not listed)")
    );
}

#[test]
fn an_object_too_large_to_audit_is_not_clean() {
    let role = |rules| json!({"kind": "Role", "rules": vec![json!({}); rules]});
    assert_eq!(Settings::default().scan(&role(19_999)), []);
    let failures = Settings::default().scan(&role(20_000));
    let messages: Vec<_> = failures.iter().map(|it| &it.finding.message).collect();
    assert!(
        matches!(messages[..], [only] if only.contains("20001 values")),
        "{messages:?}"
    );
}

#[test]
fn a_file_s_object_without_a_namespace_is_accepted_as_in_default() {
    let rule = json!({"checks": ["KSV-0111"], "namespaces": ["default"], "reason": "Trial."});
    let audit = judge_with(json!({"accepted": [rule]}));
    let counted = |kind| ids(&audit, &json!({"kind": kind, "roleRef": {"name": "edit"}})).len();
    assert_eq!(
        (counted("RoleBinding"), counted("ClusterRoleBinding")),
        (0, 1)
    );
}
