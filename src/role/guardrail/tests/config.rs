use std::collections::BTreeMap;

use serde_json::json;

use super::{SHOP, allow, document, guardrail, judge, only};

fn labels(tier: &str) -> BTreeMap<String, String> {
    [("tier".to_owned(), tier.to_owned())].into()
}

#[test]
fn a_bad_guardrail_is_refused_and_refuses() {
    let ceiling = |statement| json!({"ceiling": document(statement)});
    let cases = [
        (json!("text"), "spec: invalid type"),
        (json!({"celing": {}}), "unknown field `celing`"),
        (
            json!({"enforcement": "deny"}),
            "spec.enforcement: unknown variant",
        ),
        (json!({"maxRoles": -1}), "spec.maxRoles"),
        (
            json!({"namespaceSelector": {"tier": "a"}}),
            "spec.namespaceSelector.tier: unknown field",
        ),
        (
            json!({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn"}]}}),
            "matchExpressions[0]: needs",
        ),
        (json!({"ceiling": {}}), "spec.ceiling: has no Statement"),
        (
            ceiling(allow("s3:*", "arn:aws:s3:::{{ namespace }}")),
            "unknown template",
        ),
        (
            ceiling(allow("s3:*", "arn:aws:s3:::${k:v, '{{namespace}}'}")),
            "malformed variable",
        ),
        (ceiling(allow("{{namespace}}:*", "*")), "is not an action"),
        (
            ceiling(allow("s3:*", "acme-{{namespace}}")),
            "is not an ARN",
        ),
        (
            json!({"forbidden": [{"actions": []}]}),
            "spec.forbidden[0].actions: is an empty list",
        ),
        (
            json!({"forbidden": [{"actions": ["s3:*"], "resources": ["*", "kops"]}]}),
            "spec.forbidden[0].resources[1]: \"kops\" is not an ARN",
        ),
        (
            json!({"trust": {"principals": ["ci-*"]}}),
            "spec.trust.principals[0]: is neither",
        ),
        (
            json!({"trust": {"services": ["lambda"]}}),
            "spec.trust.services[0]: is not a service",
        ),
        (
            json!({"trust": {"federated": [{"provider": "a.example", "subjects": []}]}}),
            "subjects: is empty",
        ),
        (json!({"tagKeys": [""]}), "spec.tagKeys[0]"),
    ];
    for (spec, says) in cases {
        let guardrail = guardrail(spec);
        assert!(only(guardrail.problems.to_vec(), says).refuses());
        assert!(guardrail.selects(&labels("any")) && !guardrail.opens_namespace());
        assert!(only(judge(&guardrail, json!([]), &SHOP), "refuses every role").refuses());
    }
}

#[test]
fn a_bad_guardrail_with_a_good_selector_refuses_only_where_it_selects() {
    let guardrail =
        guardrail(json!({"namespaceSelector": {"matchLabels": {"tier": "a"}}, "ceiling": 7}));
    assert!(guardrail.problems[0].refuses());
    assert!(guardrail.selects(&labels("a")) && !guardrail.selects(&labels("b")));
}

#[test]
fn a_doubtful_guardrail_is_in_force_with_a_warning() {
    let unversioned = json!({"Statement": allow("s3:*", "arn:aws:s3:::home/${aws:username}")});
    let cases = [
        (
            json!({"forbidden": [{"actions": ["kms:ScheduleKeyDeleton"]}]}),
            "spec.forbidden[0].actions[0]: \"kms:ScheduleKeyDeleton\" matches no known action",
        ),
        (
            json!({"ceiling": unversioned}),
            "reads ${...} as plain text",
        ),
        (
            json!({"trust": {"principals": ["*"]}}),
            "lets a team trust anyone",
        ),
        (
            json!({"trust": {"principals": ["arn:aws:iam::{{account}}:ci-*"]}}),
            "spec.trust.principals[0]: \"arn:aws:iam::{{account}}:ci-*\" matches no principal",
        ),
        (
            json!({"trust": {"federated": [{"provider": "arn:aws:iam::1:role/a", "subjects": ["a"]}]}}),
            "matches no provider",
        ),
        (
            json!({"ceiling": document(allow("s3:*", "arn:aws:s3::{{namespace}}/*"))}),
            "where the account belongs",
        ),
        (
            json!({"ceiling": document(json!({"Effect": "Deny", "Action": "*", "Resource": "*",
                "Condition": {"StringEquals": {"aws:ResourceAccount": 12345678901_u64}}}))}),
            "put the ID in quotes",
        ),
    ];
    for (spec, says) in cases {
        let guardrail = guardrail(spec);
        assert!(!only(guardrail.problems.to_vec(), says).refuses());
        assert_eq!(judge(&guardrail, json!([]), &SHOP), []);
    }
}

#[test]
fn a_guardrail_may_use_wildcards_that_iam_would_not_store_and_leave_fields_empty() {
    let ceiling = document(allow("*:Describe*", "arn:aws:*:*:*:{{namespace}}/*"));
    let guardrail =
        guardrail(json!({"ceiling": ceiling, "forbidden": null, "trust": {"services": null}}));
    assert_eq!(guardrail.problems, []);
    assert_eq!(
        judge(
            &guardrail,
            allow("ec2:DescribeTags", "arn:aws:ec2:r:1:shop/a"),
            &SHOP
        ),
        []
    );
}

#[test]
fn a_guardrails_problems_are_capped_and_a_refusal_is_never_lost() {
    let spec = json!({"trust": {"principals": vec!["*"; 1_000]}, "tagKeys": vec![""; 1_000]});
    let problems = guardrail(spec).problems.to_vec();
    assert!(problems.len() == 51 && problems[50].refuses());
}

#[test]
fn a_role_name_that_can_match_another_namespaces_draws_a_warning() {
    let problems = |name: &str| guardrail(json!({"roleNames": [name]})).problems;
    for name in [
        "{{namespace}}-*",
        "*-{{namespace}}",
        "{{namespace}}app*",
        "{{namespace}}App*",
        "team-*",
        "{{cluster}}-*",
    ] {
        assert!(!only(problems(name), "names of another namespace").refuses());
    }
    for name in ["{{namespace}}_*", "eks-{{namespace}}.*", "{{namespace}}"] {
        assert_eq!(problems(name), [], "{name}");
    }
}
