//! The tour's opening: a cluster and an account with nothing of Portreeve in them.

use serde_json::{Value, json};

use super::{say, shown};
use crate::support::{ACCOUNT, ControlPlane, ISSUER, Moto, REGION, portreeve, run};

const QUESTION: &str = "who-can s3:GetObject arn:aws:s3:::acme-salaries/june.csv --aws";

pub async fn show() {
    say("Starting etcd, kube-apiserver and moto (a mock of AWS) on loopback");
    let (plane, moto) = tokio::join!(ControlPlane::start(), Moto::start());
    let applied = plane.kubectl(&["apply", "-f", "-"], include_str!("cluster.yaml"));
    applied.await.success();
    make_roles(&moto).await;
    let read = async |line: &str, lines_shown| {
        let mut command = portreeve();
        command
            .args(line.split(' '))
            .env("KUBECONFIG", plane.kubeconfig())
            .env("AWS_ENDPOINT_URL", moto.url())
            .env("AWS_REGION", REGION)
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test");
        let printed = run(&mut command, "").await.success();
        let start: Vec<_> = printed.lines().take(lines_shown).collect();
        println!(
            "$ portreeve {line} | head -n {lines_shown}\n{}",
            start.join("\n")
        );
        printed
    };

    say("Terraform made these roles, and nothing is installed. Who can read the salaries?");
    println!("IAM holds: {}", moto.role_names().await.join(", "));
    let path = "site/blog → runs a pod as ci/deployer → role tf-deploy → assumes role tf-finance";
    assert!(read(QUESTION, 8).await.starts_with(path));

    say("The blog has no role at all. One change cuts its path and the site's");
    let fix = "Fix first\n1. Remove or narrow RoleBinding ci/site-previews\n  cuts       2 of 2";
    assert!(read("explain --aws", 5).await.starts_with(fix));
    let removal = [
        "delete",
        "rolebinding",
        "site-previews",
        "--namespace",
        "ci",
    ];
    let command = format!("kubectl {}", removal.join(" "));
    shown(&command, plane.kubectl(&removal, "").await).success();
    assert!(read(QUESTION, 12).await.contains("seen, 0 workloads"));
}

async fn make_roles(moto: &Moto) {
    let host = ISSUER.trim_start_matches("https://");
    let trusting = |account: &str| {
        json!({
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Principal": {"Federated": format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{host}")},
            "Condition": {"StringEquals": {format!("{host}:sub"): format!("system:serviceaccount:{account}")}},
        })
    };
    let deploy = format!("arn:aws:iam::{ACCOUNT}:role/tf-deploy");
    let by_deploy = json!({"Action": "sts:AssumeRole", "Principal": {"AWS": deploy}});
    let document = |mut statement: Value| {
        statement["Effect"] = "Allow".into();
        json!({"Version": "2012-10-17", "Statement": [statement]}).to_string()
    };
    for (name, trust, action, resource) in [
        (
            "tf-web",
            trusting("site:web"),
            "s3:GetObject",
            "arn:aws:s3:::acme-images/*",
        ),
        (
            "tf-deploy",
            trusting("ci:deployer"),
            "cloudfront:CreateInvalidation",
            "*",
        ),
        ("tf-finance", by_deploy, "s3:Get*", "*"),
    ] {
        let role = moto.iam().create_role().role_name(name);
        role.assume_role_policy_document(document(trust))
            .send()
            .await
            .unwrap();
        let policy = moto
            .iam()
            .put_role_policy()
            .role_name(name)
            .policy_name("main");
        let allowed = document(json!({"Action": action, "Resource": resource}));
        policy.policy_document(allowed).send().await.unwrap();
    }
}
