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
