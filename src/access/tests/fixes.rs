//! What Fix first names, and how many paths it says that each fix cuts.

use super::*;

const ALL: [&str; 4] = ["bank/api", "ci/runner", "shop/api", "shop/web"];

/// Each fix as its kind, its object's name and what it cuts, and then the number of all paths.
fn fixes(world: &World) -> Value {
    let explanation = world.explained();
    let short = |fix: &Value| {
        let name = fix["object"].as_str().unwrap().rsplit(['/', ' ']).next();
        json!([fix["kind"], name, fix["cuts"]])
    };
    let fixes = explanation["fixFirst"]
        .as_array()
        .unwrap()
        .iter()
        .map(short);
    fixes
        .chain([explanation["dangerousPaths"].clone()])
        .collect()
}

#[test]
fn a_wide_trust_goes_first_and_nothing_is_counted_beyond_an_administrator() {
    let mut world = World::with(&ALL);
    world.role("admin", &[trusts_cluster()], &[allow("*", "*")]);
    world.role(
        "reader",
        &[trusts_accounts("bank:api")],
        &[allow("s3:GetObject", "*")],
    );
    world.role("harmless", &[trusts_cluster()], &[reads_payroll()]);
    assert_eq!(
        fixes(&world),
        json!([["trust", "admin", 4], ["grant", "reader", 1], 5])
    );
}

#[test]
fn a_binding_that_several_paths_share_is_one_fix() {
    let mut world = World::with(&ALL);
    for name in ["a", "b"] {
        world.role(
            name,
            &[trusts_accounts(&format!("bank:{name}"))],
            &[allow("s3:*", "*")],
        );
        world.add("v1", "ServiceAccount", &format!("bank/{name}"), json!({}));
    }
    world.bind_role("bank", "Group system:serviceaccounts:shop", "edit");
    world.bind_role("", "ci/runner", "cluster-admin");
    assert_eq!(
        fixes(&world),
        json!([["binding", "edit", 4], ["binding", "cluster-admin", 1], 5])
    );
    let example = &world.explained()["fixFirst"][0]["example"];
    assert!(
        example.as_str().unwrap().ends_with(" bank/a → role a"),
        "{example}"
    );
}

#[test]
fn a_path_with_another_way_left_is_not_called_cut() {
    let mut world = World::with(&ALL);
    let (trust, policy) = (
        [trusts_cluster(), trusts_accounts("shop:*")],
        [allow("s3:*", "*")],
    );
    world.role("data", &trust, &policy);
    assert_eq!(fixes(&world), json!([["grant", "data", 4], 4]));
    world.role(
        "data",
        &trust,
        &[policy[0].clone(), allow("dynamodb:*", "*")],
    );
    assert_eq!(
        fixes(&world),
        json!([["trust", "data", 2], ["trust", "data", 2], 4])
    );
}

#[test]
fn a_fix_is_found_behind_many_causes_that_cut_nothing() {
    let mut world = World::with(&ALL);
    let (trust, policy) = (
        [trusts_cluster(), trusts_cluster()],
        [allow("s3:*", "*"), allow("s3:*", "*")],
    );
    for index in 0..10 {
        world.role(&format!("twice-{index}"), &trust, &policy);
    }
    assert_eq!(fixes(&world), json!([40]));
    world.role("lone", &[trusts_accounts("bank:api")], &policy[..1]);
    assert_eq!(fixes(&world), json!([["grant", "lone", 1], 41]));
}

#[test]
fn no_fix_is_claimed_where_a_twin_stays() {
    let (data, twice) = (allow("s3:*", "*"), |it: Value| [it.clone(), it]);
    let mut world = World::with(&["ci/runner"]);
    let managed = world.policy("main", std::slice::from_ref(&data));
    world
        .role("data", &twice(trusts_accounts("ci:new")), &[data])
        .attached_policies
        .push(managed);
    for words in ["create core pods", "create core serviceaccounts"] {
        world
            .bind("ci", "ci/runner", &[rule(words)])
            .bind("ci", "ci/runner", &[rule(words)]);
    }
    assert_eq!(fixes(&world), json!([1]));

    let mut world = World::with(&["ci/runner"]);
    let passing = allow(
        [
            "iam:PassRole",
            "ec2:RunInstances",
            "lambda:UpdateFunctionConfiguration",
        ],
        "*",
    );
    world.role("first", &twice(trusts_cluster()), &twice(passing));
    let services = ["ec2", "lambda"].map(|it| trusts("Service", &format!("{it}.amazonaws.com")));
    world.role("data", &services, &twice(allow("s3:*", "*")));
    assert_eq!(fixes(&world), json!([2]));
}

#[test]
fn what_lies_behind_an_administrator_counts_once_that_is_fixed() {
    let mut world = World::with(&["ci/runner"]);
    let attached = &mut world
        .role("first", &[trusts_cluster()], &[])
        .attached_policies;
    attached.push("arn:aws:iam::aws:policy/AdministratorAccess".into());
    world.role(
        "data",
        &[trusts("AWS", &arn("first"))],
        &[allow("s3:*", "*")],
    );
    assert_eq!(
        fixes(&world),
        json!([["grant", "first", 1], ["grant", "data", 1], 2])
    );
    let advice = "Replace AdministratorAccess on role first with a narrower policy";
    assert_eq!(world.explained()["fixFirst"][0]["advice"], advice);
}

#[test]
fn a_role_is_described_as_it_stands_to_those_who_cannot_widen_it() {
    let mut world = World::with(&ALL);
    world.role("backups", &[trusts_cluster()], &[allow("s3:Get*", "*")]);
    let taking = allow(
        ["iam:UpdateAssumeRolePolicy", "iam:PutRolePolicy"],
        arn("backups"),
    );
    world.role("taker", &[trusts_accounts("ci:runner")], &[taking]);
    let explanation = world.explained();
    let fixes = explanation["fixFirst"].as_array().unwrap().iter();
    let reaching: Vec<_> = fixes.map(|it| it["reaching"].as_str().unwrap()).collect();
    let expected = [
        "role backups, which can be changed to do anything in its account",
        "role backups, which can read every S3 bucket",
    ];
    assert!(
        expected.iter().all(|it| reaching.contains(it)),
        "{reaching:?}"
    );
}
