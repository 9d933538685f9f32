//! `--aws` reads whole accounts, with only the printed policy, and names what it could not read.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};

use super::accounts::{Accounts, role_arn};
use crate::support::{ACCOUNT, Call, Fault, Port, Proxy, REGION, Scratch, portreeve, run};

const BOTH_ACCOUNTS: [&str; 3] = ["--aws", "--aws-profile=prod", "--eks-cluster=prod"];
const EVERY_HOLDER: [&str; 3] = ["jobs", "agent", "api"];

struct Answer(Value);

impl Answer {
    async fn of(command: &mut Command) -> Self {
        Self(serde_json::from_str(&run(command, "").await.success()).unwrap())
    }

    /// The workloads that are sure to have the permission, by namespace.
    fn holders(&self) -> Vec<&str> {
        let mut all: Vec<_> = self.0["workloads"].as_array().unwrap().iter().collect();
        all.retain(|it| it["conditional"] == false);
        all.sort_by_key(|it| it["namespace"].as_str());
        all.iter().map(|it| it["name"].as_str().unwrap()).collect()
    }

    fn path_of(&self, name: &str) -> Vec<(&str, String)> {
        let mut all = self.0["workloads"].as_array().unwrap().iter();
        let steps = all.find(|it| it["name"] == name).unwrap()["path"].as_array();
        let steps = steps.unwrap().iter();
        steps
            .map(|it| {
                (
                    it["step"].as_str().unwrap(),
                    it["to"].as_str().unwrap().into(),
                )
            })
            .collect()
    }

    fn unseen_with(&self, words: &str) -> usize {
        let sentences = self.0["unseen"].as_array().unwrap().iter();
        sentences
            .filter(|it| it.as_str().unwrap().contains(words))
            .count()
    }
}

async fn ask(accounts: &Accounts, action: &str, flags: &[&str]) -> Answer {
    Answer::of(accounts.who_can(action).args(flags)).await
}

/// IAM answers in XML, and EKS and Organizations in JSON.
fn refusal(permission: &str, xml: (u16, &str), json: (u16, &str)) -> Fault {
    if permission.starts_with("iam:") {
        return Fault::aws(xml.0, xml.1, "injected");
    }
    let body = json!({"__type": json.1, "message": "injected"});
    Fault::Answer(json.0, body.to_string())
}

fn on(permission: &str) -> impl Fn(&Call) -> bool + use<> {
    let permission = permission.to_owned();
    move |call| call.permission() == permission
}

#[tokio::test]
async fn accounts_are_read_through_short_pages_throttling_and_denials() {
    let accounts = &Accounts::start().await;
    let whole = ask(accounts, "s3:GetObject", &BOTH_ACCOUNTS).await;
    every_kind_of_path_is_found(accounts, &whole);
    let permissions = the_printed_policy_is_exactly_what_was_called(accounts).await;
    throttling_changes_nothing(accounts, &permissions, &whole).await;
    each_denial_costs_only_its_part(accounts, &permissions).await;
    pages_before_a_failure_are_kept(accounts).await;
    service_control_policies_narrow_where_they_can_be_read(accounts).await;
    the_cluster_is_the_kubeconfigs_or_the_one_named(accounts).await;
    assert_eq!(accounts.proxy.writes().len(), 0);
}

fn every_kind_of_path_is_found(accounts: &Accounts, whole: &Answer) {
    let (own, payroll) = (
        |name| role_arn(&accounts.member, name),
        role_arn(ACCOUNT, "payroll"),
    );
    assert_eq!(whole.holders(), EVERY_HOLDER, "{:#}", whole.0);
    assert_eq!(whole.path_of("jobs"), [("pod-identity", own("jobs"))]);
    assert_eq!(whole.path_of("agent"), [("node", own("nodes"))]);
    assert_eq!(
        whole.path_of("api"),
        [("irsa", own("api")), ("assume-role", payroll.clone())]
    );
    let roles = whole.0["roles"].as_array().unwrap().iter();
    let roles: BTreeSet<_> = roles.map(|it| it["arn"].as_str().unwrap().into()).collect();
    assert_eq!(roles, BTreeSet::from([own("jobs"), own("nodes"), payroll]));
    assert_eq!(whole.unseen_with("this needs"), 0, "{:#}", whole.0);
}

async fn the_printed_policy_is_exactly_what_was_called(accounts: &Accounts) -> BTreeSet<String> {
    let printed = run(portreeve().args(["credentials", "--read-only"]), "").await;
    let policy: Value = serde_json::from_str(&printed.success()).unwrap();
    let calls = accounts.proxy.calls();
    let mut called: BTreeSet<_> = calls.iter().map(Call::permission).collect();
    assert!(called.remove("sts:GetCallerIdentity"));
    assert_eq!(
        policy["Statement"],
        json!([{"Effect": "Allow", "Action": called, "Resource": "*"}])
    );
    called
}

async fn throttling_changes_nothing(
    accounts: &Accounts,
    permissions: &BTreeSet<String>,
    whole: &Answer,
) {
    let throttle = |permission: &String| {
        let json = (429, "TooManyRequestsException");
        let rule = accounts.proxy.on(on(permission));
        // One call is refused more often than the SDK would try by itself.
        let times = if permission == "iam:GetPolicy" { 3 } else { 1 };
        (rule.times(times)).then(refusal(permission, (400, "Throttling"), json))
    };
    let rules: Vec<_> = permissions.iter().map(throttle).collect();
    assert_eq!(
        ask(accounts, "s3:GetObject", &BOTH_ACCOUNTS).await.0,
        whole.0
    );
    assert!(rules.iter().all(|rule| !rule.hits().is_empty()));
    accounts.proxy.heal();
}

async fn each_denial_costs_only_its_part(accounts: &Accounts, permissions: &BTreeSet<String>) {
    for permission in permissions {
        // A call that is made in both accounts is named for each.
        let (sentences, holders): (_, &[&str]) = match permission.as_str() {
            "iam:GetAccountAuthorizationDetails" => (2, &[]),
            "organizations:DescribeOrganization" => (2, &EVERY_HOLDER),
            "eks:DescribeCluster" => (1, &["jobs", "agent"]),
            "eks:ListNodegroups" | "eks:DescribeNodegroup" => (1, &["jobs", "api"]),
            other if other.starts_with("organizations:") => (1, &EVERY_HOLDER),
            _ => (1, &["agent", "api"]),
        };
        let denial = refusal(
            permission,
            (403, "AccessDenied"),
            (403, "AccessDeniedException"),
        );
        accounts.proxy.on(on(permission)).then(denial);
        let mut command = accounts.who_can("s3:GetObject");
        command.args(BOTH_ACCOUNTS);
        if permission == "eks:DescribeCluster" {
            // Either account may then have the cluster, and neither is guessed.
            let unplaced = Answer::of(&mut command).await;
            assert_eq!(unplaced.unseen_with("Give it with --account"), 1);
            command.args(["--account", &accounts.member]);
        }
        let answer = Answer::of(&mut command).await;
        let named = answer.unseen_with(&format!("this needs {permission}, which was denied"));
        assert_eq!(
            (named, answer.unseen_with("this needs"), answer.holders()),
            (sentences, sentences, holders.to_vec()),
            "{permission}: {:#}",
            answer.0
        );
        accounts.proxy.heal();
    }
}

async fn pages_before_a_failure_are_kept(accounts: &Accounts) {
    // The member has an empty page, one policy and five roles, of which `nodes` is the last.
    let last_page = accounts.proxy.on(|call| call.param("Marker") == "6");
    last_page.then(Fault::Cut);
    let mut command = accounts.who_can("s3:GetObject");
    let answer = Answer::of(command.args(BOTH_ACCOUNTS).env("AWS_MAX_ATTEMPTS", "2")).await;
    let stopped = format!("account {} stopped after 4", accounts.member);
    assert_eq!(answer.unseen_with(&stopped), 1, "{:#}", answer.0);
    assert_eq!(answer.holders(), ["jobs", "api"], "{:#}", answer.0);
    accounts.proxy.heal();
}

async fn service_control_policies_narrow_where_they_can_be_read(accounts: &Accounts) {
    let bound = ask(accounts, "s3:DeleteObject", &BOTH_ACCOUNTS).await;
    assert_eq!(bound.holders(), [""; 0]);
    let alone = ask(accounts, "s3:DeleteObject", &BOTH_ACCOUNTS[1..]).await;
    assert_eq!(alone.holders(), ["jobs"]);
    assert_eq!(alone.unseen_with("only the management account"), 1);
}

async fn the_cluster_is_the_kubeconfigs_or_the_one_named(accounts: &Accounts) {
    let arn = format!("arn:aws:eks:{REGION}:{}:cluster/prod", accounts.member);
    let kubeconfig = json!({
        "current-context": "now", "contexts": [{"name": "now", "context": {"cluster": arn}}],
        "clusters": [{"name": arn, "cluster": {"server": format!("http://{}", Port::closed())}}],
    });
    let kubeconfig = accounts.folder.write("kubeconfig", kubeconfig.to_string());
    let mut command = accounts.who_can("s3:GetObject");
    command.args(["--aws", "--aws-profile=prod", "--aws-profile=absent"]);
    let unnamed = Answer::of(&mut command).await;
    assert_eq!(unnamed.unseen_with("give it with --eks-cluster"), 1);
    assert_eq!(unnamed.unseen_with("--aws-profile \"absent\""), 1);
    let mistyped = Answer::of(command.arg("--cluster-name=prdo")).await;
    assert_eq!(mistyped.unseen_with("\"prdo\", is not in account"), 1);
    command
        .env("KUBECONFIG", kubeconfig)
        .env_remove("AWS_REGION");
    assert_eq!(Answer::of(&mut command).await.holders(), EVERY_HOLDER);
}

#[tokio::test]
async fn with_no_account_to_read_there_is_no_answer() {
    let folder = Scratch::create();
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}";
    let mut command = portreeve();
    command.args(["explain", "--aws", "-f"]);
    command.arg(folder.write("shop.yaml", namespace));
    let fails_with = async |command: &mut Command, words: &str| {
        let ran = run(command, "").await;
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""));
        assert!(ran.stderr.contains(words), "{}", ran.stderr);
    };
    fails_with(
        &mut command,
        "no AWS credentials were found; set AWS_PROFILE",
    )
    .await;

    let stalled = Proxy::http(&format!("http://{}", Port::closed())).await;
    stalled.silence();
    command.env("AWS_ENDPOINT_URL", stalled.url());
    command.envs(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "test")));
    fails_with(&mut command, "cannot reach AWS STS").await;
}
