//! The tour's opening: a cluster and an account with nothing of Portreeve in them.

use super::{say, shown};
use crate::support::{ControlPlane, Moto, REGION, portreeve, run};

const README: &str = include_str!("../../README.md");
const QUESTION: &str = "who-can s3:GetObject arn:aws:s3:::acme-salaries/june.csv --aws";

pub async fn show() {
    say("Starting etcd, kube-apiserver and moto (a mock of AWS) on loopback");
    let (plane, moto) = tokio::join!(ControlPlane::start(), Moto::start());
    let cluster = include_str!("../../examples/acme/cluster.yaml");
    plane
        .kubectl(&["apply", "-f", "-"], cluster)
        .await
        .success();
    moto.add_example_roles().await;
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
    let answer = read(QUESTION, 8).await;
    let paths = answer.lines().take(2).collect::<Vec<_>>().join("\n");
    let session = format!("$ portreeve {QUESTION}\n{paths}\n...\n```");
    assert!(
        README.contains(&session),
        "the README must show:\n{session}"
    );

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
