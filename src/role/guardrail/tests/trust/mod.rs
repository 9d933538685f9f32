mod session_tags;

use serde_json::{Value, json};

use super::{Namespace, SHOP, UNKNOWN, guardrail, judge_role, only, policy, role_with};
use crate::{
    model::{Finding, Rule},
    policy::Kind,
    role::Role,
};

const CLUSTER: &str = "oidc.example.com/id/A1";
const GITHUB: &str = "token.actions.githubusercontent.com";

fn judge_in(namespace: &Namespace, statements: Value) -> Vec<Finding> {
    let guardrail = guardrail(json!({"trust": {
        "principals": ["arn:aws:iam::{{account}}:role/ci-*", "444455556666", "arn:aws-iso:iam::777788889999:*"],
        "services": ["lambda.amazonaws.com", "pods.*"],
        "federated": [
            {"provider": GITHUB, "subjects": ["repo:acme/{{namespace}}:*"]},
            {"provider": "Okta", "subjects": ["*@acme.example"]},
            {"provider": "saml-provider/sso.acme.example", "subjects": ["a"]},
        ],
    }}));
    let (role, trust) = (
        policy(json!([]), Kind::Identity),
        policy(statements, Kind::Trust),
    );
    judge_role(
        &guardrail,
        &Role {
            trust: Some(trust),
            ..role_with(role)
        },
        namespace,
    )
}

fn judge(principal: Value, condition: Value) -> Vec<Finding> {
    judge_in(&SHOP, trusting(principal, condition))
}

fn trusting(principal: Value, condition: Value) -> Value {
    json!({"Effect": "Allow", "Action": "sts:AssumeRole*", "Principal": principal, "Condition": condition})
}

fn provider(host: &str) -> Value {
    json!({"Federated": format!("arn:aws:iam::111122223333:oidc-provider/{host}")})
}

#[test]
fn an_identity_must_be_listed() {
    let aws = |name: &str| judge(json!({"AWS": name}), json!({}));
    for listed in [
        "arn:aws:iam::111122223333:role/ci-a",
        "444455556666",
        "777788889999",
        "arn:aws:iam::444455556666:root",
        "arn:aws:iam::444455556666:user/a",
    ] {
        assert_eq!(aws(listed), [], "{listed}");
    }
    only(
        aws("arn:aws:iam::111122223333:role/admin"),
        "may assume the role, which guardrail",
    );
    only(
        aws("arn:aws:iam::999999999999:role/ci-a"),
        "may assume the role, which guardrail",
    );
    only(
        aws("arn:aws:iam::111122223333:root"),
        "lets in every identity of that account",
    );
    only(
        aws("*"),
        "spec.Statement.Principal.AWS: \"*\" lets in anyone",
    );
    only(judge(json!("*"), json!({})), "lets in anyone");
}

#[test]
fn anyone_or_a_whole_account_must_be_confined_to_listed_identities() {
    let confined = |who, operator: &str, arn| {
        judge(
            json!({"AWS": who}),
            json!({operator: {"aws:PrincipalArn": arn}}),
        )
    };
    assert_eq!(
        confined("*", "ArnLike", "arn:aws:iam::111122223333:role/ci-a*"),
        []
    );
    assert_eq!(
        confined("111122223333", "ArnLike", "arn:aws:iam::*:role/ci-*"),
        []
    );
    only(
        confined("*", "ArnLike", "arn:aws:iam::*:role/ci-*"),
        "anyone, in any AWS account, such as",
    );
    only(
        confined(
            "*",
            "ArnLikeIfExists",
            "arn:aws:iam::111122223333:role/ci-a",
        ),
        "anyone",
    );
    only(
        judge(
            json!({"AWS": "*"}),
            json!({"StringEquals": {"sts:ExternalId": "secret"}}),
        ),
        "anyone",
    );
}

#[test]
fn a_deny_counts_only_for_the_principal_that_it_names() {
    let with_deny = |principal| {
        let outsiders =
            json!({"ArnNotLike": {"aws:PrincipalArn": "arn:aws:iam::111122223333:role/ci-*"}});
        let mut deny = trusting(principal, outsiders);
        deny["Effect"] = "Deny".into();
        judge_in(
            &SHOP,
            json!([trusting(json!({"AWS": "*"}), json!({})), deny]),
        )
    };
    assert_eq!(with_deny(json!({"AWS": "*"})), []);
    only(with_deny(json!({"AWS": "111122223333"})), "anyone");
}

#[test]
fn the_clusters_provider_must_be_confined_to_the_namespace() {
    let subject = |operator: &str, host, subject| {
        let subject = format!("system:serviceaccount:{subject}");
        judge(
            provider(CLUSTER),
            json!({operator: {format!("{host}:sub"): subject}}),
        )
    };
    assert_eq!(subject("StringEquals", CLUSTER, "shop:api"), []);
    assert_eq!(subject("StringLike", CLUSTER, "shop:*"), []);
    only(
        subject("StringEquals", CLUSTER, "cart:api"),
        "such as \"system:serviceaccount:cart:api\"",
    );
    for (operator, host, value) in [
        ("StringLike", CLUSTER, "shop*"),
        ("StringLike", CLUSTER, "${k:v}:api"),
        ("StringNotEquals", CLUSTER, "shop:api"),
        ("StringEqualsIfExists", CLUSTER, "shop:api"),
        ("ForAllValues:StringEquals", CLUSTER, "shop:api"),
        ("StringEquals", "oidc.example.com/id/B2", "shop:api"),
    ] {
        only(
            subject(operator, host, value),
            "service accounts of other namespaces",
        );
    }
    let audience = json!({"StringEquals": {format!("{CLUSTER}:aud"): "sts.amazonaws.com"}});
    only(
        judge(provider(CLUSTER), audience),
        "limits oidc.example.com/id/A1:sub to \"system:serviceaccount:shop:*\"",
    );
}

#[test]
fn another_provider_must_be_listed_and_its_subject_limited() {
    let subject = |host, subject| {
        judge(
            provider(host),
            json!({"StringLike": {format!("{host}:sub"): subject}}),
        )
    };
    assert_eq!(subject(GITHUB, "repo:acme/shop:ref:*"), []);
    only(
        subject(GITHUB, "repo:acme/*"),
        "other subjects of that provider",
    );
    only(
        subject("oidc.example.com/id/B2", "system:serviceaccount:shop:api"),
        "does not list",
    );
    let okta = json!({"Federated": "arn:aws:iam::111122223333:saml-provider/Okta"});
    assert_eq!(
        judge(
            okta.clone(),
            json!({"StringEquals": {"saml:sub": "a@acme.example"}})
        ),
        []
    );
    only(judge(okta, json!({})), "limits SAML:sub");
}

#[test]
fn a_saml_provider_is_not_the_oidc_provider_of_that_name() {
    let saml = |name, subject| {
        let arn = format!("arn:aws:iam::111122223333:saml-provider/{name}");
        judge(
            json!({"Federated": arn}),
            json!({"StringEquals": {"SAML:sub": subject}}),
        )
    };
    only(
        saml(GITHUB, "repo:acme/shop:a"),
        "where it would be \"saml-provider/token.actions.githubusercontent.com\"",
    );
    assert_eq!(saml("sso.acme.example", "a"), []);
    for (host, subject) in [
        ("Okta", "a@acme.example"),
        ("saml-provider/sso.acme.example", "a"),
    ] {
        let condition = json!({"StringEquals": {format!("{host}:sub"): subject}});
        only(judge(provider(host), condition), "does not list");
    }
}

#[test]
fn a_principal_cannot_hide_a_listed_arn_in_its_path() {
    let hidden = "arn:aws:iam::999999999999:role/:iam::111122223333:role/ci-/a";
    only(
        judge(json!({"AWS": hidden}), json!({})),
        "may assume the role",
    );
    let like = json!({"StringLike": {"aws:PrincipalArn": "arn:aws:iam:*:111122223333:role/ci-*"}});
    only(judge(json!({"AWS": "*"}), like), "lets in anyone");
}

#[test]
fn pod_identity_must_be_confined_even_if_its_service_is_listed() {
    let pods = json!({"Service": "pods.eks.amazonaws.com"});
    let of =
        |namespace| json!({"StringEquals": {"aws:RequestTag/kubernetes-namespace": namespace}});
    assert_eq!(judge(pods.clone(), of(json!("shop"))), []);
    only(
        judge(pods.clone(), of(json!(["shop", "cart"]))),
        "pods of other namespaces, such as \"cart\"",
    );
    only(judge(pods, json!({})), "pods of other namespaces");
    let services = json!({"Service": ["lambda.amazonaws.com", "ec2.amazonaws.com"]});
    only(
        judge(services, json!({})),
        "Principal.Service[1]: \"ec2.amazonaws.com\" may assume",
    );
}

#[test]
fn only_statements_that_let_someone_in_are_judged() {
    let with = |element: &str, action| {
        judge_in(
            &SHOP,
            json!({"Effect": "Allow", element: action, "Principal": {"AWS": "*"}}),
        )
    };
    assert_eq!(with("Action", "sts:SetSourceIdentity"), []);
    for (element, action) in [
        ("Action", "*"),
        ("Action", "STS:assumerolewith*"),
        ("NotAction", "sts:AssumeRole"),
    ] {
        let mut findings = with(element, action);
        findings.retain(|finding| finding.id() == "iam-trust");
        only(findings, "anyone");
    }
}

#[test]
fn an_unknown_issuer_or_account_lets_nobody_in() {
    let own = json!({"StringEquals": {format!("{CLUSTER}:sub"): "system:serviceaccount:shop:api"}});
    let finding = only(
        judge_in(&UNKNOWN, trusting(provider(CLUSTER), own)),
        "issuer is not known",
    );
    assert!(finding.refuses() && finding.rule == Rule::IamUnknownIdentity);
    let ci = trusting(
        json!({"AWS": "arn:aws:iam::111122223333:role/ci-a"}),
        json!({}),
    );
    assert_eq!(
        only(judge_in(&UNKNOWN, ci), "uses {{account}}").rule,
        Rule::IamUnknownIdentity
    );
}
