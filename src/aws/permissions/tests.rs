use super::*;

const UNKNOWN: Account = Account {
    partition: "aws-us-gov",
    id: None,
};
const KNOWN: Account = Account {
    partition: "aws",
    id: Some("111122223333"),
};

fn scope(globs: &[&str]) -> Scope {
    Scope {
        role_name_globs: globs.iter().map(|&glob| glob.into()).collect(),
        ..Scope::default()
    }
}

fn iam_manager_scope() -> Scope {
    Scope {
        boundary: Some("k8s-iam-manager-cluster-permission-boundary".into()),
        managed_policies: vec!["shared.cluster.k8s.local".into()],
        ..scope(&["k8s-*"])
    }
}

fn resources(fitted: &FittedPolicy) -> BTreeSet<&str> {
    fitted
        .entries
        .iter()
        .map(|entry| entry.resource.as_str())
        .filter(|resource| *resource != "*")
        .collect()
}

fn granting<'a>(fitted: &'a FittedPolicy, action: &str) -> Vec<&'a Permission> {
    fitted
        .entries
        .iter()
        .filter(|entry| entry.action.iter().any(|a| a == action))
        .collect()
}

#[test]
fn whatever_grants_a_role_something_needs_the_boundary() {
    let fitted = fit(&iam_manager_scope(), &[], UNKNOWN, USER_POLICY_LIMIT).unwrap();
    assert_eq!(
        resources(&fitted),
        [
            "arn:aws-us-gov:iam::*:role/k8s-*",
            "arn:aws-us-gov:iam::*:policy/k8s-iam-manager-cluster-permission-boundary"
        ]
        .into()
    );
    for action in [
        "CreateRole",
        "PutRolePolicy",
        "AttachRolePolicy",
        "PutRolePermissionsBoundary",
    ] {
        let [entry] = granting(&fitted, &format!("iam:{action}"))[..] else {
            panic!("{action}")
        };
        assert_eq!(
            entry.policy_condition["ArnLike"]["iam:PermissionsBoundary"],
            "arn:aws-us-gov:iam::*:policy/k8s-iam-manager-cluster-permission-boundary"
        );
    }
}

#[test]
fn what_the_settings_never_call_for_is_not_asked_for() {
    let fitted = fit(&scope(&["k8s-*"]), &[], KNOWN, USER_POLICY_LIMIT).unwrap();
    for action in [
        "AttachRolePolicy",
        "PutRolePermissionsBoundary",
        "CreateOpenIDConnectProvider",
    ] {
        assert_eq!(
            granting(&fitted, &format!("iam:{action}")).len(),
            0,
            "{action}"
        );
    }
    assert_eq!(
        fit(&Scope::default(), &[], KNOWN, USER_POLICY_LIMIT)
            .unwrap()
            .entries,
        []
    );
}

#[test]
fn iam_managers_settings_fit_a_minted_user_with_room_to_spare() {
    let host = "oidc.eks.eu-central-1.amazonaws.com/id/0123456789ABCDEF0123456789ABCDEF";
    let scope = Scope {
        oidc_provider_host: Some(host.into()),
        ..iam_manager_scope()
    };
    let additional = [Permission::allow(&["ListRoles"], "*")];
    let fitted = fit(&scope, &additional, KNOWN, USER_POLICY_LIMIT).unwrap();
    assert_eq!(fitted.entries.last(), additional.last());
}

#[test]
fn patterns_are_merged_only_when_they_do_not_fit() {
    let scope = scope(&[
        "k8s-prod.*",
        "k8s-prod.shop.api",
        "k8s-legacy",
        "k8s-old",
        "k8s-old",
    ]);
    let roomy = fit(&scope, &[], KNOWN, ROLE_POLICY_LIMIT).unwrap();
    let names = ["k8s-legacy", "k8s-old", "k8s-prod.*"].map(|name| KNOWN.arn("role", name));
    assert_eq!(
        resources(&roomy),
        names.iter().map(String::as_str).collect()
    );
    assert_eq!(roomy.compromise, None);

    let tight = fit(&scope, &[], KNOWN, USER_POLICY_LIMIT).unwrap();
    assert!(tight.compromise.as_ref().unwrap().ends_with("covers k8s-*"));
    assert_eq!(
        resources(&tight),
        ["arn:aws:iam::111122223333:role/k8s-*"].into()
    );
}

#[test]
fn a_name_far_from_the_pattern_is_left_out_rather_than_open_every_role() {
    let scope = scope(&["k8s-prod.*", "admin", "kafka"]);
    let tight = fit(&scope, &[], KNOWN, USER_POLICY_LIMIT).unwrap();
    assert_eq!(
        resources(&tight),
        ["arn:aws:iam::111122223333:role/k8s-prod.*"].into()
    );
    assert!(tight.compromise.unwrap().ends_with("and not admin, kafka"));
}

#[test]
fn a_policy_that_cannot_fit_is_an_error_that_gives_both_sizes() {
    let additional = vec![Permission::allow(&["ListRoles"], "*"); 30];
    let error = fit(&iam_manager_scope(), &additional, KNOWN, USER_POLICY_LIMIT)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("room for 1848; shorten spec.additionalPermissions"),
        "{error}"
    );
}

#[test]
fn the_optional_reads_are_asked_for_where_they_fit_and_displace_nothing() {
    let scope = iam_manager_scope();
    let mut roomy = fit(&scope, &[], KNOWN, USER_POLICY_LIMIT).unwrap();
    let mut on_anything = roomy.entries.clone();
    on_anything.retain(|entry| entry.resource == "*");
    assert_eq!(on_anything, [Permission::allow(OPTIONAL_READS, "*")]);

    for left_out in ["iam:GetPolicy and", "iam:GetAccountAuth"] {
        let tight = fit(&scope, &[], KNOWN, size(&roomy.entries) - 1).unwrap();
        roomy.entries.pop();
        assert_eq!(tight.entries, roomy.entries);
        let said = tight.compromise.unwrap();
        assert!(said.contains(&format!("no room for {left_out}")), "{said}");
    }
}

#[test]
fn a_boundary_is_demanded_only_if_every_role_has_one() {
    for has_unbounded_roles in [false, true] {
        let scope = Scope {
            guardrail_boundaries: ["add-on".into(), "tenant".into()].into(),
            has_unbounded_roles,
            ..scope(&["k8s-*"])
        };
        let fitted = fit(&scope, &[], KNOWN, ROLE_POLICY_LIMIT).unwrap();
        let is_bounded = |action| {
            granting(&fitted, action)[0]
                .policy_condition
                .contains_key("ArnLike")
        };
        assert!(is_bounded("iam:PutRolePermissionsBoundary"));
        assert_eq!(
            ["iam:CreateRole", "iam:PutRolePolicy"].map(is_bounded),
            [!has_unbounded_roles; 2]
        );
    }
}

#[test]
fn policies_are_read_by_name_where_there_is_room() {
    let scope = Scope {
        vouched_policies: (0..8)
            .map(|n| format!("arn:aws:iam::aws:policy/Shared{n}"))
            .collect(),
        ..scope(&["k8s-*"])
    };
    let reads = |room| granting(&fit(&scope, &[], KNOWN, room).unwrap(), "iam:GetPolicy").len();
    assert_eq!([ROLE_POLICY_LIMIT, USER_POLICY_LIMIT].map(reads), [8, 1]);
}
