//! The first step: IRSA, Pod Identity and the node.

use super::*;
use crate::model::Association;

const ALL: [&str; 3] = ["bank/api", "shop/api", "shop/web"];

fn readers_under(trust: &[Value]) -> String {
    let mut world = World::with(&ALL);
    world.role("payroll", trust, &[reads_payroll()]);
    world.readers()
}

#[test]
fn the_trust_policy_decides_which_service_accounts_get_a_role() {
    let (sub, aud) = (format!("{HOST}:sub"), format!("{HOST}:aud"));
    let on_sub = |operator, value: &str| when(trusts_cluster(), operator, &sub, value);
    let other =
        |text: Value, from, to| serde_json::from_str(&text.to_string().replace(from, to)).unwrap();
    for (trust, readers) in [
        (vec![trusts_accounts("shop:api")], "shop/api"),
        (vec![trusts_accounts("shop:*")], "shop/api shop/web"),
        (vec![trusts_accounts("*:a?i")], "bank/api shop/api"),
        (
            vec![on_sub("StringEquals", "system:serviceaccount:shop:*")],
            "",
        ),
        (vec![on_sub("StringNotLike", "*:shop:*")], "bank/api"),
        (
            vec![on_sub(
                "StringEqualsIgnoreCase",
                "System:ServiceAccount:Shop:Web",
            )],
            "shop/web",
        ),
        (
            vec![when(trusts_cluster(), "StringEquals", &aud, "sts")],
            "bank/api shop/api shop/web",
        ),
        (
            vec![trusts_cluster(), denied(trusts_accounts("*:api"))],
            "shop/web",
        ),
        (
            vec![when(
                trusts_accounts("bank:*"),
                "IpAddress",
                "aws:SourceIp",
                "10.0.0.0/8",
            )],
            "bank/api?",
        ),
        (vec![other(trusts_accounts("*"), "PROD", "TEST")], ""),
        (vec![other(trusts_accounts("*"), HOME, AWAY)], ""),
        (vec![other(trusts_accounts("*"), "WithWebIdentity", "")], ""),
        // A condition on another cluster's key is on a key that this token lacks.
        (
            vec![when(trusts_cluster(), "StringLike", "other/id/1:sub", "*")],
            "",
        ),
        (
            vec![when(
                trusts_cluster(),
                "ForAllValues:StringLike",
                "other/id/1:sub",
                "x",
            )],
            "bank/api shop/api shop/web",
        ),
    ] {
        assert_eq!(readers_under(&trust), readers, "{trust:?}");
    }
}

#[test]
fn an_unknown_issuer_makes_paths_conditional_and_another_is_named() {
    let mut world = World::with(&ALL);
    world.role("payroll", &[trusts_accounts("bank:*")], &[reads_payroll()]);
    for (issuer, readers) in [(None, "bank/api?"), (Some("https://other".into()), "")] {
        world.identity.oidc_issuer = issuer;
        assert_eq!(world.readers(), readers);
        let unseen = world.ask("s3:GetObject", PAYSLIP).unseen.concat();
        assert!(unseen.contains("--oidc-issuer"), "{unseen}");
    }
}

#[test]
fn an_annotation_grants_nothing_and_is_noted() {
    let mut world = World::with(&["shop/api"]);
    world.role("payroll", &[trusts_accounts("bank:*")], &[reads_payroll()]);
    for (role, note) in [("payroll", "does not trust it"), ("gone", "does not exist")] {
        let metadata = json!({"annotations": {"eks.amazonaws.com/role-arn": arn(role)}});
        world.add(
            "v1",
            "ServiceAccount",
            "shop/api",
            json!({"metadata": metadata}),
        );
        assert_eq!(world.readers(), "");
        let notes = &world.explained()["workloads"][0]["notes"];
        assert_eq!(
            *notes,
            json!([format!("asks for {}, which {note}", arn(role))])
        );
    }
}

#[test]
fn a_boundary_and_each_level_of_scps_must_allow_it_too() {
    let mut world = World::with(&["shop/api"]);
    let (narrow, wide) = ([allow("sqs:*", "*")], [allow("*", "*")]);
    let (narrow_arn, wide_arn) = (world.policy("narrow", &narrow), world.policy("wide", &wide));
    for (boundary, readers) in [
        (narrow_arn, ""),
        ("unread".into(), "shop/api?"),
        (wide_arn, "shop/api"),
    ] {
        world
            .role("payroll", &[trusts_cluster()], &[reads_payroll()])
            .boundary = Some(boundary);
        assert_eq!(world.readers(), readers);
    }
    let level = |statements: &[Value]| [("scp".to_owned(), document(statements))].into();
    let elsewhere = when(
        denied(allow("*", "*")),
        "StringNotEquals",
        "aws:RequestedRegion",
        "eu-west-1",
    );
    let others = when(
        denied(allow("*", "*")),
        "ArnNotLike",
        "aws:PrincipalArn",
        arn("pay*"),
    );
    for (scps, readers) in [
        (vec![level(&wide), level(&narrow)], ""),
        (vec![level(&[wide[0].clone(), elsewhere])], "shop/api?"),
        (vec![level(&[wide[0].clone(), others])], "shop/api"),
    ] {
        world.aws.accounts.get_mut(HOME).unwrap().scps = Some(scps);
        assert_eq!(world.readers(), readers);
    }
}

pub(super) fn association(key: &str, role: &str) -> Association {
    let (namespace, name) = key.split_once('/').unwrap();
    Association {
        cluster_name: "prod".into(),
        namespace: namespace.into(),
        service_account: name.into(),
        role_arn: arn(role),
        association_arn: Some(format!(
            "arn:aws:eks:eu-west-1:{HOME}:podidentityassociation/prod/a-1"
        )),
        ..Association::default()
    }
}

pub(super) fn with_tagging(mut trust: Value) -> Value {
    trust["Action"] = json!(["sts:AssumeRole", "sts:TagSession"]);
    trust
}

pub(super) fn trusts_eks() -> Value {
    with_tagging(trusts("Service", "pods.eks.amazonaws.com"))
}

#[test]
fn pod_identity_needs_the_association_and_the_trust() {
    let in_namespace = |name| {
        when(
            trusts_eks(),
            "StringEquals",
            "aws:RequestTag/kubernetes-namespace",
            name,
        )
    };
    let untagged = trusts("Service", "pods.eks.amazonaws.com");
    type Change = fn(&mut Association);
    let keep: Change = |_| ();
    let table: [(Value, Change, &str); 9] = [
        (trusts_eks(), keep, "shop/api"),
        (in_namespace("shop"), keep, "shop/api"),
        (in_namespace("bank"), keep, ""),
        (untagged.clone(), keep, ""),
        (untagged, |it| it.disable_session_tags = true, "shop/api"),
        (
            in_namespace("shop"),
            |it| it.disable_session_tags = true,
            "",
        ),
        (trusts_eks(), |it| it.cluster_name = "test".into(), ""),
        (
            trusts_eks(),
            |it| it.association_arn = Some(format!("arn:aws:eks:us-east-1:{HOME}:a")),
            "",
        ),
        (
            trusts_eks(),
            |it| it.policy = Some(document(&[allow("sqs:*", "*")])),
            "",
        ),
    ];
    for (trust, change, readers) in table {
        let (mut world, mut stored) = (World::with(&ALL), association("shop/api", "payroll"));
        change(&mut stored);
        world.role("payroll", &[trust], &[reads_payroll()]);
        world.aws.associations.push(stored);
        assert_eq!(world.readers(), readers, "{:?}", world.aws);
    }
}

#[test]
fn a_shared_role_gives_each_namespace_what_its_session_tags_select() {
    let mut world = World::with(&["payroll/api", "shop/api"]);
    let own = allow(
        "s3:GetObject",
        "arn:aws:s3:::${aws:PrincipalTag/kubernetes-namespace}/*",
    );
    world.role("shared", &[trusts_eks()], &[own]);
    world.aws.associations = ["payroll/api", "shop/api"]
        .map(|key| association(key, "shared"))
        .into();
    for resource in [PAYSLIP, "arn:aws:s3:::pay*"] {
        assert_eq!(
            world.paths("s3:GetObject", resource),
            ["payroll/api → role shared by Pod Identity"]
        );
    }
}

#[test]
fn with_a_target_role_the_pod_gets_only_the_target() {
    let mut world = World::with(&ALL);
    let mut stored = association("shop/api", "first");
    stored.target_role_arn = Some(arn("away:payroll"));
    world.aws.associations.push(stored);
    world.role(
        "first",
        &[trusts_eks()],
        &[allow("sts:*", "*"), allow("sqs:*", "*")],
    );
    let own_id = format!("eu-west-1/{HOME}/prod/shop/api");
    for (id, readers) in [("chosen", ""), (&own_id, "shop/api")] {
        let trust = when(
            with_tagging(trusts("AWS", &arn("first"))),
            "StringEquals",
            "sts:ExternalId",
            id,
        );
        world.role("away:payroll", &[trust], &[reads_payroll()]);
        assert_eq!(world.readers(), readers);
    }
    let path = json!(world.ask("s3:GetObject", PAYSLIP).workloads[0].path);
    assert_eq!(
        path,
        json!([{"step": "pod-identity", "to": arn("away:payroll")}])
    );
    assert_eq!(world.paths("sqs:SendMessage", "*"), [""; 0]);
}

#[test]
fn host_access_gives_the_roles_of_the_nodes() {
    let mut world = World::with(&["shop/api"]);
    world.role(
        "node",
        &[trusts("Service", "ec2.amazonaws.com")],
        &[reads_payroll()],
    );
    world.aws.node_roles.push(arn("node"));
    let mount = |path| json!({"volumes": [{"hostPath": {"path": path}}]});
    for (name, spec) in [
        ("a", json!({"hostNetwork": true})),
        ("b", mount("/")),
        ("c", mount("/var/log")),
    ] {
        world.add("v1", "Pod", &format!("ops/{name}"), json!({"spec": spec}));
    }
    assert_eq!(
        world.paths_to_payroll(),
        [
            "ops/a → the node's role node",
            "ops/b → the node's role node"
        ]
    );

    world.bind("shop", "shop/api", &[rule("create core pods")]);
    assert_eq!(world.readers(), "ops/a ops/b shop/api?");
    let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    world.add(
        "v1",
        "Namespace",
        "shop",
        json!({"metadata": {"labels": labels}}),
    );
    assert_eq!(world.readers(), "ops/a ops/b");
}

#[test]
fn any_kind_with_a_pod_template_is_a_workload() {
    let mut world = World::with(&[]);
    world.role(
        "payroll",
        &[trusts_accounts("shop:api")],
        &[reads_payroll()],
    );
    let template =
        |name| json!({"spec": {"serviceAccountName": name, "containers": [{"image": "a"}]}});
    let spec = json!({"spec": {"template": template("api")}});
    let workers = json!({"spec": {"head": {"template": template("a")}, "workers": [{"template": template("api")}]}});
    world.add("argoproj.io/v1alpha1", "Rollout", "shop/a", spec.clone());
    world.add("serving.knative.dev/v1", "Service", "shop/b", spec.clone());
    world.add(
        "apps.openshift.io/v1",
        "DeploymentConfig",
        "shop/c",
        spec.clone(),
    );
    world.add("ray.io/v1", "RayCluster", "shop/d", workers);
    world.add(
        "kyverno.io/v1",
        "Policy",
        "shop/e",
        json!({"spec": {"rules": [{"pattern": spec}]}}),
    );
    assert_eq!(world.readers(), "shop/a shop/b shop/c shop/d");
}

#[test]
fn a_near_miss_gets_a_hint() {
    let mut world = World::with(&["shop/api"]);
    let secret = format!("arn:aws:secretsmanager:eu-west-1:{HOME}:secret:prod/db");
    let policy = [
        reads_payroll(),
        allow("secretsmanager:*", format!("{secret}-a1B2c3")),
    ];
    world.role("payroll", &[trusts_cluster()], &policy);
    for (action, resource, meant) in [
        (
            "s3:GetObject",
            "arn:aws:s3:::payroll",
            Some("'arn:aws:s3:::payroll/*'"),
        ),
        (
            "secretsmanager:GetSecretValue",
            &secret,
            Some("prod/db-??????'"),
        ),
        ("s3:GetObject", "arn:aws:s3:::other", None),
        ("s3:GetObject", PAYSLIP, None),
    ] {
        let hints = world.ask(action, resource).hints;
        assert_eq!(hints.len(), meant.iter().len(), "{hints:?}");
        assert!(meant.is_none_or(|it| hints[0].contains(it)), "{hints:?}");
    }
}

#[test]
fn an_iamrole_declares_its_associations_and_its_managed_policies() {
    let mut world = World::with(&ALL);
    let managed = world.policy("payroll", &[reads_payroll()]);
    let annotations = json!({"portreeve.dev/pod-identity-service-accounts": "web"});
    let iamrole =
        json!({"metadata": {"annotations": annotations}, "spec": {"ManagedPolicyArns": [managed]}});
    world.add(
        "iammanager.keikoproj.io/v1alpha1",
        "Iamrole",
        "shop/payroll",
        iamrole,
    );
    assert_eq!(world.readers(), "shop/web");
    assert!(world.paths_to_payroll().concat().contains("Pod Identity"));
}
