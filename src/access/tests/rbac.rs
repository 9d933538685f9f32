//! From one identity in the cluster to another.

use super::*;

/// Only `bank/api` is trusted.
fn bank() -> World {
    let mut world = World::with(&["bank/api", "ci/runner"]);
    world.role(
        "payroll",
        &[trusts_accounts("bank:api")],
        &[reads_payroll()],
    );
    world
}

/// The runner's path, without its ends.
fn runners_way(world: &World) -> String {
    let paths = world.paths_to_payroll();
    let way = paths.iter().find_map(|it| it.strip_prefix("ci/runner → "));
    way.unwrap_or_default().replace(" → role payroll", "")
}

#[test]
fn each_right_gives_its_step_and_its_neighbours_give_none() {
    let (runs, mints, enters) = (
        "runs a pod as bank/api",
        "mints a token for bank/api",
        "enters a pod of bank/api",
    );
    for (words, way) in [
        ("create core pods", runs),
        ("patch apps deployments", runs),
        ("* batch *", runs),
        ("update apps deployments api", runs),
        ("update apps deployments other", ""),
        ("create apps deployments api", ""),
        ("create core pods api", ""),
        ("create apps pods", ""),
        ("patch apps deployments/scale,deployments/status", ""),
        (
            "get,list,watch,delete core pods,serviceaccounts,secrets",
            "",
        ),
        ("* core pods/log,pods/*,configmaps", ""),
        ("create core serviceaccounts/token", mints),
        ("create core */token api", mints),
        ("create core serviceaccounts/token default", ""),
        ("get core pods/exec", enters),
        ("patch core pods/ephemeralcontainers", enters),
        (
            "create core pods/exec api-7d9-x2",
            "enters a pod of bank/api?",
        ),
        ("create core pods/exec web-7d9-x2", ""),
        ("patch core serviceaccounts", ""),
        // These give the ServiceAccount's rights in Kubernetes, and it has none.
        ("impersonate core serviceaccounts", ""),
        ("create,get core secrets", ""),
        // These are not namespaced, so a RoleBinding does not give them.
        ("get core nodes/proxy", ""),
        ("impersonate core users,groups", ""),
        ("create * services", ""),
        ("create argoproj.io rollouts", runs),
        ("patch batch cronjobs api", ""),
        ("create,patch apps deployments new", runs),
        ("create,patch core pods new", runs),
    ] {
        assert_eq!(
            runners_way(bank().bind("bank", "ci/runner", &[rule(words)])),
            way,
            "{words}"
        );
        assert_eq!(
            runners_way(bank().bind("ci", "ci/runner", &[rule(words)])),
            "",
            "{words}"
        );
    }
}

#[test]
fn some_rights_across_the_cluster_give_all_of_it() {
    let rbac = |verbs, resources| format!("{verbs} rbac.authorization.k8s.io {resources}");
    for (words, start) in [
        ("* * *".into(), "is cluster administrator"),
        (
            rbac("create,bind", "clusterrolebindings,clusterroles"),
            "makes itself cluster administrator",
        ),
        (
            rbac("patch,escalate", "clusterroles"),
            "makes itself cluster administrator",
        ),
        (
            rbac("create,bind", "rolebindings,clusterroles"),
            "gives itself more rights",
        ),
        (
            "impersonate core users".into(),
            "impersonates a cluster administrator",
        ),
        ("get core nodes/proxy".into(), "enters a pod of"),
        (
            "create admissionregistration.k8s.io *".into(),
            "enters a pod of",
        ),
        (rbac("create,patch", "*"), ""),
        ("impersonate core groups".into(), ""),
        (
            rbac("patch,bind", "clusterrolebindings,clusterroles"),
            "makes itself",
        ),
        (
            rbac("create,bind,escalate", "rolebindings,roles"),
            "gives itself more rights",
        ),
    ] {
        let way = runners_way(bank().bind("", "ci/runner", &[rule(&words)]));
        assert!(
            way.starts_with(start) && way.is_empty() == start.is_empty(),
            "{words}: {way}"
        );
    }
}

#[test]
fn groups_and_user_names_stand_for_service_accounts_and_people_are_listed() {
    for (subject, readers) in [
        ("Group system:serviceaccounts:ci", "bank/api ci/runner"),
        ("Group system:serviceaccounts:shop", "bank/api"),
        ("Group system:serviceaccounts", "bank/api ci/runner"),
        (
            "Group system:authenticated",
            "bank/api ci/runner system:authenticated",
        ),
        ("User system:serviceaccount:ci:runner", "bank/api ci/runner"),
        ("Group developers", "bank/api developers"),
        ("User auditor", "bank/api auditor"),
        (
            "Group system:serviceaccounts-2",
            "bank/api system:serviceaccounts-2",
        ),
    ] {
        assert_eq!(
            bank().bind_role("bank", subject, "edit").readers(),
            readers,
            "{subject}"
        );
        assert_eq!(
            bank().bind_role("bank", subject, "view").readers(),
            "bank/api"
        );
    }
}

#[test]
fn aggregated_roles_take_in_the_rules_that_they_select() {
    let mut world = bank();
    let selecting = |label| json!({"clusterRoleSelectors": [{"matchLabels": {"into": label}}]});
    let part = |label| json!({"labels": {"into": label}});
    world.add(
        RBAC,
        "ClusterRole",
        "a",
        json!({"metadata": part("b"), "aggregationRule": selecting("a")}),
    );
    world.add(
        RBAC,
        "ClusterRole",
        "b",
        json!({"metadata": part("a"), "aggregationRule": selecting("b")}),
    );
    assert_eq!(runners_way(world.bind_role("bank", "ci/runner", "a")), "");
    world.add(
        RBAC,
        "ClusterRole",
        "c",
        json!({"metadata": part("b"), "rules": [rule("create core pods")]}),
    );
    assert_eq!(runners_way(&world), "runs a pod as bank/api");
}

#[test]
fn rights_in_kubernetes_lead_on_to_other_accounts() {
    for (words, step) in [
        ("impersonate core serviceaccounts", "impersonates"),
        ("create,get core secrets", "makes a token Secret for"),
    ] {
        let mut world = bank();
        world.bind("ci", "ci/runner", &[rule(words)]);
        world.bind("bank", "ci/default", &[rule("create core pods")]);
        assert_eq!(
            runners_way(&world),
            format!("{step} ci/default → runs a pod as bank/api")
        );
    }
}

#[test]
fn a_trusted_name_that_does_not_exist_is_open_to_whoever_can_create_it() {
    for (trusted, made) in [
        ("bank:backup", "bank/backup"),
        ("b*:job-*", "bank/job-x"),
        ("b*-job", "bank/bx-job"),
    ] {
        let mut world = bank();
        world.role("payroll", &[trusts_accounts(trusted)], &[reads_payroll()]);
        assert_eq!(
            runners_way(world.bind("bank", "ci/runner", &[rule("create core pods")])),
            ""
        );
        assert_eq!(
            runners_way(world.bind("ci", "ci/runner", &[rule("create core serviceaccounts")])),
            ""
        );
        world.bind(
            "",
            "Group system:serviceaccounts",
            &[rule("create core serviceaccounts")],
        );
        assert_eq!(
            runners_way(&world),
            format!("creates and runs a pod as {made}")
        );
    }
}

#[test]
fn a_name_in_a_namespace_that_was_not_listed_may_exist() {
    let mut world = bank();
    world.role(
        "payroll",
        &[trusts_accounts("lake:backup")],
        &[reads_payroll()],
    );
    world.bind("", "ci/runner", &[rule("create core pods")]);
    assert_eq!(runners_way(&world), "runs a pod as lake/backup?");
}

#[test]
fn whoever_may_bind_a_role_has_its_rights() {
    for (role, way) in [("edit", "gives itself more rights → "), ("view", "")] {
        let mut world = bank();
        world.bind(
            "bank",
            "ci/runner",
            &[rule("create rbac.authorization.k8s.io rolebindings")],
        );
        world.bind(
            "",
            "ci/runner",
            &[rule(&format!(
                "bind rbac.authorization.k8s.io clusterroles {role}"
            ))],
        );
        let found = runners_way(&world);
        assert!(
            found.starts_with(way) && found.is_empty() == way.is_empty(),
            "{found}"
        );
    }
}

#[test]
fn aws_auth_counts_only_in_a_cluster_that_has_it() {
    let mut world = bank();
    world.bind("kube-system", "ci/runner", &[rule("patch core configmaps")]);
    assert_eq!(world.readers(), "bank/api");
    world.add("v1", "ConfigMap", "kube-system/aws-auth", json!({}));
    assert_eq!(world.readers(), "bank/api ci/runner?");
}

#[test]
fn a_wildcard_is_open_though_no_account_or_namespace_matches_it_yet() {
    let but_default = [
        trusts_accounts("lake:*"),
        denied(trusts_accounts("lake:default")),
    ];
    for (trust, readers) in [
        (&but_default[..], "ci/runner"),
        (&[trusts_accounts("preview-*:app")], "ci/runner?"),
        (&[trusts_accounts("preview:*")], "ci/runner?"),
    ] {
        let mut world = bank();
        world.add("v1", "ServiceAccount", "lake/default", json!({}));
        world.role("payroll", trust, &[reads_payroll()]);
        assert_eq!(
            world.bind_role("", "ci/runner", "cluster-admin").readers(),
            readers
        );
    }
}

#[test]
fn entering_a_pod_gives_its_node_and_its_kube2iam_role() {
    let asking =
        json!({"metadata": {"annotations": {"iam.amazonaws.com/role": "payroll"}}, "spec": {}});
    for (pod, words, way) in [
        (
            json!({"spec": {"hostNetwork": true}}),
            "create core pods/exec",
            "enters a pod of ops/default → the node's role payroll",
        ),
        (
            asking.clone(),
            "create core pods/exec agent",
            "enters a pod of ops/default by kube2iam",
        ),
        (
            asking,
            "create core pods",
            "runs a pod as ops/default by kube2iam",
        ),
    ] {
        let mut world = bank();
        world.aws.node_roles.push(arn("payroll"));
        world.add("v1", "Pod", "ops/agent", pod);
        assert_eq!(
            runners_way(world.bind("ops", "ci/runner", &[rule(words)])),
            way
        );
    }
}

#[test]
fn rights_from_several_scopes_work_together() {
    let mut world = bank();
    world.bind("", "ci/runner", &[rule("impersonate core groups")]);
    world.bind_role("ci", "ci/runner", "edit");
    assert!(runners_way(&world).starts_with("impersonates a cluster administrator"));

    let mut world = bank();
    world.add(
        RBAC,
        "Role",
        "bank/run",
        json!({"rules": [rule("create core pods")]}),
    );
    world.bind(
        "",
        "ci/runner",
        &[rule(
            "create,bind rbac.authorization.k8s.io roles,rolebindings",
        )],
    );
    assert_eq!(
        runners_way(&world),
        "gives itself more rights → runs a pod as bank/api"
    );
}

#[test]
fn a_role_binding_adds_nothing_to_a_request_outside_its_namespace() {
    for (first, second) in [
        (
            "bind rbac.authorization.k8s.io clusterroles",
            "create rbac.authorization.k8s.io clusterrolebindings",
        ),
        (
            "escalate rbac.authorization.k8s.io clusterroles",
            "patch rbac.authorization.k8s.io clusterroles",
        ),
        (
            "approve certificates.k8s.io signers",
            "update certificates.k8s.io certificatesigningrequests/approval",
        ),
    ] {
        let mut world = bank();
        world.bind("", "ci/runner", &[rule(second)]);
        world.bind("bank", "ci/runner", &[rule(first)]);
        assert_eq!(runners_way(&world), "", "{first}");
        world.bind("", "ci/runner", &[rule(first)]);
        let way = runners_way(&world);
        assert!(way.contains("cluster administrator"), "{first}: {way}");
    }
}

#[test]
fn rewriting_one_named_role_is_a_conditional_path() {
    for (namespace, resource) in [("bank", "roles"), ("", "clusterroles")] {
        for (escalated, patched, readers) in [
            (" own", " own", "bank/api ci/runner?"),
            ("", " own", "bank/api ci/runner?"),
            (" own", "", "bank/api ci/runner?"),
            (" own", " other", "bank/api"),
        ] {
            let rules = [("escalate", escalated), ("patch", patched)].map(|(verb, name)| {
                rule(&format!(
                    "{verb} rbac.authorization.k8s.io {resource}{name}"
                ))
            });
            let found = bank().bind(namespace, "ci/runner", &rules).readers();
            assert_eq!(found, readers, "{rules:?}");
        }
    }
}

#[test]
fn a_wildcard_is_open_to_whoever_can_bind_a_role_that_creates_accounts() {
    let mut world = bank();
    world.role(
        "payroll",
        &[trusts_accounts("bank:job-*")],
        &[reads_payroll()],
    );
    let rules = [rule("create core pods,serviceaccounts")];
    world.add(RBAC, "Role", "bank/maker", json!({"rules": rules}));
    let binding = rule("create,bind rbac.authorization.k8s.io roles,rolebindings");
    assert_eq!(
        runners_way(world.bind("bank", "ci/runner", &[binding])),
        "gives itself more rights → creates and runs a pod as bank/job-x"
    );
}

#[test]
fn a_long_chain_of_bindable_roles_and_many_bindings_are_followed() {
    let (mut world, length) = (bank(), 4000);
    let binding = rule("create rbac.authorization.k8s.io rolebindings");
    for index in 0..length {
        let next = rule(&format!(
            "bind rbac.authorization.k8s.io clusterroles r{}",
            index + 1
        ));
        world.add(
            RBAC,
            "ClusterRole",
            &format!("r{index}"),
            json!({"rules": [next]}),
        );
        let half = if index % 2 == 0 {
            "create core serviceaccounts".into()
        } else {
            format!("create core serviceaccounts/token a{index}")
        };
        world.bind("ci", "ci/runner", &[rule(&half)]);
    }
    world.add(
        RBAC,
        "ClusterRole",
        &format!("r{length}"),
        json!({"rules": [rule("create core pods")]}),
    );
    world
        .bind("bank", "ci/runner", &[binding])
        .bind_role("bank", "ci/runner", "r0");
    assert_eq!(world.readers(), "bank/api ci/runner");
}

#[test]
fn an_account_without_a_workload_is_named() {
    let mut world = bank();
    world.add("v1", "ServiceAccount", "ci/outside", json!({}));
    let unseen = world
        .bind_role("", "ci/outside", "cluster-admin")
        .ask("s3:GetObject", PAYSLIP)
        .unseen;
    assert!(
        unseen.concat().contains("may too: ci/outside."),
        "{unseen:?}"
    );
}
