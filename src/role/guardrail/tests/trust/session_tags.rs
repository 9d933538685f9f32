use serde_json::{Value, json};

use super::{SHOP, guardrail, judge_role, only, policy, role_with};
use crate::{model::Finding, policy::Kind, role::Role};

const CI: &str = "arn:aws:iam::111122223333:role/ci";
const GITHUB: &str = "token.actions.githubusercontent.com";

/// The findings about tags.
fn judge(tag_keys: &[&str], statements: Value) -> Vec<Finding> {
    let (role, trust) = (
        policy(json!([]), Kind::Identity),
        policy(statements, Kind::Trust),
    );
    let role = Role {
        trust: Some(trust),
        ..role_with(role)
    };
    let mut findings = judge_role(&guardrail(json!({"tagKeys": tag_keys})), &role, &SHOP);
    findings.retain(|finding| finding.id() == "iam-tags");
    findings
}

fn trusting(action: &str, principal: Value, condition: Value) -> Value {
    json!({"Effect": "Allow", "Action": ["sts:AssumeRole", action], "Principal": principal,
        "Condition": condition})
}

fn tagging(condition: Value) -> Value {
    trusting("sts:TagSession", json!({"AWS": CI}), condition)
}

fn only_keys(keys: &[&str]) -> Value {
    json!({"ForAllValues:StringLike": {"aws:TagKeys": keys}})
}

fn provider(host: &str) -> Value {
    json!({"Federated": format!("arn:aws:iam::111122223333:oidc-provider/{host}")})
}

#[test]
fn session_tags_need_leave_however_the_action_is_spelt() {
    for action in ["sts:TagSession", "STS:tag*", "sts:*", "*"] {
        for principal in [
            json!({"AWS": CI}),
            json!({"Service": ["pods.eks.amazonaws.com", "rolesanywhere.amazonaws.com"]}),
            provider(GITHUB),
        ] {
            let statement = trusting(action, principal, json!({}));
            let finding = only(judge(&[], statement.clone()), "allows no tags (tagKeys)");
            assert!(finding.refuses() && finding.path.to_string().ends_with("Action[1]"));
            only(judge(&["team"], statement.clone()), "limit aws:TagKeys");
            assert_eq!(judge(&["*"], statement), []);
        }
    }
    let all_but =
        json!({"Effect": "Allow", "NotAction": "sts:AssumeRole*", "Principal": {"AWS": CI}});
    only(judge(&[], all_but), "NotAction: with sts:TagSession");
}

#[test]
fn conditions_or_a_deny_may_limit_the_keys_to_those_listed() {
    let listed = ["team", "cost-*"];
    let mut others = tagging(json!({"ForAnyValue:StringNotEquals": {"aws:TagKeys": "team"}}));
    others["Effect"] = "Deny".into();
    for fine in [
        tagging(only_keys(&["Team", "cost-c*"])),
        tagging(json!({"Null": {"aws:TagKeys": true}})),
        json!([tagging(json!({})), others]),
    ] {
        assert_eq!(judge(&listed, fine), []);
    }
    for open in [
        only_keys(&["team", "Namespace"]),
        only_keys(&["team*"]),
        json!({"ForAnyValue:StringEquals": {"aws:TagKeys": "team"}}),
        json!({"StringEquals": {"aws:TagKeys": "team"}}),
        json!({"StringEquals": {"aws:RequestTag/team": "shop"}}),
    ] {
        only(judge(&listed, tagging(open)), "may choose session tags");
    }
}

#[test]
fn a_principal_whose_tags_no_team_chooses_needs_no_leave() {
    let service = |name| json!({"Service": format!("{name}.amazonaws.com")});
    for (action, principal) in [
        ("sts:TagSession", service("pods.eks")),
        ("sts:TagSession", provider("oidc.example.com/id/A1")),
        ("sts:*", service("lambda")),
    ] {
        assert_eq!(judge(&[], trusting(action, principal, json!({}))), []);
    }
}

#[test]
fn another_role_may_bring_pod_identitys_tags_only_for_this_namespace() {
    let bringing = |namespace: Option<&str>| {
        let mut condition = only_keys(&["kubernetes-namespace", "eks-cluster-arn"]);
        if let Some(namespace) = namespace {
            condition["StringEquals"] = json!({"aws:RequestTag/kubernetes-namespace": namespace});
        }
        judge(&[], tagging(condition))
    };
    assert_eq!(bringing(Some("shop")), []);
    only(bringing(Some("bank")), "may choose session tags");
    only(bringing(None), "may choose session tags");
}
