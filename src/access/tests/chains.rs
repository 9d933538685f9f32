//! From one role to another: by trust, and by escalation.

use super::{
    trust::{association, trusts_eks, with_tagging},
    *,
};

/// `shop/api` holds the role `first`.
fn chain(policy: &[Value], target: &str, trust: &[Value]) -> World {
    let mut world = World::with(&["shop/api"]);
    world.role("first", &[trusts_accounts("shop:api")], policy);
    world.role(target, trust, &[reads_payroll()]);
    world
}

#[test]
fn a_role_assumes_another_by_the_trust_policy_and_where_needed_its_own() {
    let root = format!("arn:aws:iam::{HOME}:root");
    let session = format!("arn:aws:sts::{HOME}:assumed-role/first/any");
    let assuming = [allow("sts:AssumeRole", "arn:aws:iam::*:role/pay*")];
    for (target, principal, without_grant, with_grant) in [
        ("payroll", &*arn("first"), true, true),
        ("payroll", &session, true, true),
        ("payroll", "*", true, true),
        ("payroll", &root, false, true),
        ("payroll", HOME, false, true),
        ("payroll", AWAY, false, false),
        ("payroll", &arn("other"), false, false),
        ("away:payroll", &arn("first"), false, true),
        ("away:payroll", "*", false, true),
    ] {
        for (policy, reaches) in [(&[][..], without_grant), (&assuming, with_grant)] {
            let readers = chain(policy, target, &[trusts("AWS", principal)]).readers();
            assert_eq!(
                readers,
                if reaches { "shop/api" } else { "" },
                "{target} {principal} {policy:?}"
            );
        }
    }
}

#[test]
fn conditions_and_denies_stop_a_chain_unless_the_caller_chooses_the_key() {
    let named = trusts("AWS", &arn("first"));
    let with = |operator, key, value: &str| vec![when(named.clone(), operator, key, value)];
    for (trust, readers) in [
        (with("StringEquals", "sts:ExternalId", "secret"), "shop/api"),
        (with("ArnLike", "aws:PrincipalArn", &arn("f*")), "shop/api"),
        (with("ArnLike", "aws:PrincipalArn", &arn("g*")), ""),
        (with("Bool", "aws:MultiFactorAuthPresent", "true"), ""),
        (with("StringEquals", "aws:PrincipalTag/team", "shop"), ""),
        (with("StringEquals", "aws:RequestTag/team", "shop"), ""),
        (
            with("StringEquals", "aws:RequestTag/team", "shop")
                .into_iter()
                .map(with_tagging)
                .collect(),
            "shop/api",
        ),
        (with("StringEquals", "aws:SourceVpc", "vpc-1"), "shop/api?"),
        (vec![named.clone(), denied(trusts("AWS", HOME))], ""),
        (vec![trusts("AWS", "*"), denied(named.clone())], ""),
    ] {
        assert_eq!(
            chain(&[], "payroll", &trust).readers(),
            readers,
            "{trust:?}"
        );
    }
    let named = [named];
    assert_eq!(
        chain(&[denied(allow("sts:*", "*"))], "payroll", &named).readers(),
        ""
    );
    let mut world = chain(&[], "payroll", &named);
    let boundary = world.policy("boundary", &[allow("s3:*", "*")]);
    world.aws.roles.get_mut(&arn("first")).unwrap().boundary = Some(boundary);
    assert_eq!(world.readers(), "");
}

#[test]
fn roles_with_the_same_policies_are_still_told_apart() {
    let mut world = World::with(&["shop/a", "shop/b"]);
    let only_b = |statement| when(statement, "ArnLike", "aws:PrincipalArn", arn("b"));
    let (assuming, account) = (allow("sts:AssumeRole", "*"), trusts("AWS", HOME));
    for (policy, trust) in [
        (assuming.clone(), vec![only_b(account.clone())]),
        (
            assuming.clone(),
            vec![account.clone(), denied(trusts("AWS", &arn("a")))],
        ),
        (
            assuming.clone(),
            vec![trusts("AWS", AWAY), trusts("AWS", &arn("b"))],
        ),
        (only_b(assuming), vec![account]),
    ] {
        for name in ["a", "b"] {
            world.role(
                name,
                &[trusts_accounts(&format!("shop:{name}"))],
                std::slice::from_ref(&policy),
            );
        }
        world.role("payroll", &trust, &[reads_payroll()]);
        assert_eq!(world.readers(), "shop/b", "{policy} {trust:?}");
    }
}

#[test]
fn inherited_tags_are_read_and_need_leave_to_tag() {
    let named = trusts("AWS", &arn("first"));
    let of = |name| {
        when(
            with_tagging(named.clone()),
            "StringEquals",
            "aws:PrincipalTag/kubernetes-namespace",
            name,
        )
    };
    for (trust, readers) in [
        (named.clone(), "shop/api?"),
        (of("shop"), "shop/api"),
        (of("bank"), ""),
        (
            when(
                with_tagging(named.clone()),
                "StringEquals",
                "aws:RequestTag/kubernetes-namespace",
                "bank",
            ),
            "",
        ),
    ] {
        let mut world = chain(&[], "payroll", &[trust]);
        world.role("first", &[trusts_eks()], &[]);
        world
            .aws
            .associations
            .push(association("shop/api", "first"));
        assert_eq!(world.readers(), readers);
    }
}

#[test]
fn a_long_chain_that_loops_ends_and_is_shortened() {
    let mut world = chain(&[], "payroll", &[trusts("AWS", &arn("r300"))]);
    world.role(
        "r1",
        &[trusts("AWS", &arn("first")), trusts("AWS", &arn("r300"))],
        &[],
    );
    for index in 2..=300 {
        world.role(
            &format!("r{index}"),
            &[trusts("AWS", &arn(&format!("r{}", index - 1)))],
            &[],
        );
    }
    let path = &world.paths_to_payroll()[0];
    assert!(
        path.ends_with("assumes role r98 → … → assumes role payroll"),
        "{path}"
    );
}

#[test]
fn a_certain_path_goes_before_a_shorter_conditional_one() {
    let doubtful = when(trusts_cluster(), "StringEquals", "aws:SourceVpc", "vpc-1");
    let world = chain(&[], "payroll", &[doubtful, trusts("AWS", &arn("first"))]);
    assert_eq!(
        world.paths_to_payroll(),
        ["shop/api → role first → assumes role payroll"]
    );
    let steps = json!([{"step": "irsa", "to": arn("first")}, {"step": "assume-role", "to": arn("payroll")}]);
    assert_eq!(
        json!(world.ask("s3:GetObject", PAYSLIP).workloads[0].path),
        steps
    );
}

#[test]
fn escalation_widens_the_role_or_takes_another() {
    let lambda = allow(["lambda:CreateFunction", "lambda:InvokeFunction"], "*");
    let passing = |service| {
        when(
            allow("iam:PassRole", "*"),
            "StringEquals",
            "iam:PassedToService",
            service,
        )
    };
    let making = allow(["iam:CreateRole", "iam:AttachRolePolicy"], arn("app-*"));
    let bounded = when(
        making.clone(),
        "StringEquals",
        "iam:PermissionsBoundary",
        "b",
    );
    let own = format!("arn:aws:iam::{HOME}:policy/own");
    for (policy, ending) in [
        (
            vec![allow("iam:PutRolePolicy", "*")],
            "can write an inline policy to control role first",
        ),
        (vec![allow("iam:PutRolePolicy", arn("payroll"))], ""),
        (
            vec![allow("iam:CreatePolicyVersion", own)],
            "can rewrite a managed policy to control role first",
        ),
        (
            vec![allow("iam:UpdateAssumeRolePolicy", arn("pay*"))],
            "can rewrite a trust policy to control role payroll",
        ),
        (vec![allow("iam:UpdateAssumeRolePolicy", arn("app-*"))], ""),
        (
            vec![passing("lambda.amazonaws.com"), lambda.clone()],
            "can pass a role to Lambda to control role payroll",
        ),
        (vec![passing("ec2.amazonaws.com"), lambda], ""),
        (vec![allow(["iam:PassRole", "ec2:RunInstances"], "*")], ""),
        (vec![making], "can make an identity to control role first"),
        (vec![bounded], ""),
    ] {
        let mut world = chain(
            &policy,
            "payroll",
            &[trusts("Service", "lambda.amazonaws.com")],
        );
        let own = world.policy("own", &[]);
        world
            .aws
            .roles
            .get_mut(&arn("first"))
            .unwrap()
            .attached_policies
            .push(own);
        let expected = (!ending.is_empty()).then(|| format!("shop/api → role first → {ending}"));
        assert_eq!(
            world.paths_to_payroll(),
            Vec::from_iter(expected),
            "{policy:?}"
        );
    }
}

#[test]
fn a_boundary_holds_a_widened_role_unless_it_can_be_lifted() {
    for (more, readers) in [
        ("sqs:*", ""),
        ("iam:DeleteRolePermissionsBoundary", "shop/api"),
    ] {
        let mut world = chain(&[allow("iam:PutRolePolicy", "*")], "payroll", &[]);
        let boundary = world.policy("boundary", &[allow(["iam:PutRolePolicy", more], "*")]);
        world.aws.roles.get_mut(&arn("first")).unwrap().boundary = Some(boundary);
        assert_eq!(world.readers(), readers);
    }
}

#[test]
fn what_was_not_read_is_counted_and_named() {
    let mut world = chain(
        &[allow("sts:AssumeRole", "arn:aws:iam::777788889999:role/a")],
        "payroll",
        &[],
    );
    let first = world.aws.roles.get_mut(&arn("first")).unwrap();
    first
        .attached_policies
        .push("arn:aws:iam::aws:policy/ReadOnlyAccess".into());
    let answer = world.ask("s3:GetObject", PAYSLIP);
    assert_eq!((answer.workloads.len(), answer.undecided), (0, 1));
    for part in ["ReadOnlyAccess of role first", "not read: 777788889999"] {
        assert!(answer.unseen.concat().contains(part), "{:?}", answer.unseen);
    }
}

#[test]
fn who_can_assume_a_role_is_for_its_trust_policy_to_say() {
    let mut world = chain(&[], "payroll", &[trusts("AWS", &arn("first"))]);
    world.add("v1", "Pod", "lab/a", json!({"spec": {}}));
    world.role(
        "other",
        &[trusts_accounts("lab:*")],
        &[allow("sts:AssumeRole", "*")],
    );
    assert_eq!(
        world.paths("sts:AssumeRole", &arn("payroll")),
        ["shop/api → role first"]
    );
}

#[test]
fn a_role_may_remove_its_own_deny_and_a_trusts_deny_stops_a_service() {
    let policy = [
        reads_payroll(),
        denied(reads_payroll()),
        allow("iam:DeleteRolePolicy", "*"),
    ];
    assert_eq!(chain(&policy, "payroll", &[]).readers(), "shop/api?");
    let (passing, ec2) = (
        [allow(["iam:PassRole", "ec2:RunInstances"], "*")],
        trusts("Service", "ec2.amazonaws.com"),
    );
    assert_eq!(
        chain(&passing, "payroll", std::slice::from_ref(&ec2)).readers(),
        "shop/api"
    );
    assert_eq!(
        chain(&passing, "payroll", &[ec2.clone(), denied(ec2)]).readers(),
        ""
    );
}

#[test]
fn callers_with_one_policy_differ_in_what_it_says_of_each() {
    let root = format!("arn:aws:iam::{HOME}:root");
    let unless_first = |it| when(denied(it), "ArnNotLike", "aws:PrincipalArn", arn("first"));
    let (assume, widen) = ("sts:AssumeRole", "iam:PutRolePolicy");
    let own = format!("arn:aws:iam::{HOME}:role/${{aws:PrincipalTag/team}}");
    for (policy, boundary) in [
        (allow(assume, "*"), unless_first(allow(assume, "*"))),
        (
            allow(widen, "*"),
            unless_first(allow([assume, "s3:*"], "*")),
        ),
        (allow(assume, own), allow("sqs:*", "*")),
    ] {
        let mut world = World::with(&["shop/first", "shop/second"]);
        let boundary = world.policy("boundary", &[allow([assume, widen], "*"), boundary]);
        for (name, team) in [("first", "payroll"), ("second", "shop")] {
            let trust = [trusts_accounts(&format!("shop:{name}"))];
            let role = world.role(name, &trust, std::slice::from_ref(&policy));
            role.boundary = Some(boundary.clone());
            role.tags.insert("team".into(), team.into());
        }
        world.role("payroll", &[trusts("AWS", &root)], &[reads_payroll()]);
        assert_eq!(world.readers(), "shop/first", "{policy}");
    }
}

#[test]
fn sessions_of_one_role_differ_in_the_tags_that_they_pass_on() {
    let mut world = World::with(&["bank/api", "shop/api"]);
    let assume = allow(["sts:AssumeRole", "sts:TagSession"], "*");
    let key = "aws:RequestTag/kubernetes-namespace";
    world.role(
        "first",
        &[trusts_eks()],
        &[when(assume, "StringEquals", key, "shop")],
    );
    let trust = with_tagging(trusts("AWS", HOME));
    world.role("payroll", &[trust], &[reads_payroll()]);
    world.aws.associations = ["bank/api", "shop/api"]
        .map(|it| association(it, "first"))
        .into();
    assert_eq!(world.readers(), "shop/api");
}
