//! Follows docs/guide.md from top to bottom, in the cluster and the account of `examples/acme`.

#![cfg(test)]

mod stand_ins;

use std::{fs, os::unix::fs::symlink, process::Command};

use serde_json::Value;

use self::stand_ins::StandIns;
use crate::docs::markdown::{Block, Page, shows};
use crate::support::{
    ACCOUNT, REGION, Ran, Scratch, Stack, authorising::allowed_actions, eventually, repository, run,
};

/// All that the page may run. Any other program needs a stand-in, or is not found.
const PROGRAMS: &str = "bash kubectl mv portreeve sed";

#[tokio::test]
async fn the_guide_leads_from_explain_to_a_first_role() {
    let builder = Stack::builder().eks().account_only();
    let reader = Reader::new(builder.install().await).await;
    let stack = &reader.stack;
    let cluster = r#"kubectl apply -f "$SOURCE/examples/acme/cluster.yaml""#;
    let mut apply = reader.shell(cluster);
    run(apply.env("KUBECONFIG", stack.plane.kubeconfig()), "")
        .await
        .success();
    stack.moto().add_example_roles().await;
    let mut stand_ins = StandIns::new(&reader).await;

    for block in &Page::read(&repository("docs/guide.md")).blocks {
        if let Some(title) = &block.title {
            let path = reader.folder.join(title);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &block.text).unwrap();
        }
        for (command, shown) in commands(block) {
            if stand_ins.take(&command).await {
                assert!(shown.is_empty(), "nothing checks the output of {command}");
            } else {
                reader.follow(&command, &shown).await;
                stand_ins.notice(&command).await;
            }
        }
    }

    let arn = |resource: &str| format!("arn:aws:iam::{ACCOUNT}:{resource}");
    let [association] = &stack.eks().associations("shop")[..] else {
        panic!("the shop must have one association");
    };
    assert_eq!(association["serviceAccount"], "api");
    assert_eq!(association["roleArn"], arn("role/k8s-prod.shop.api"));

    let (by_reader, by_server): (Vec<_>, Vec<_>) = (stack.iam_proxy().calls().into_iter())
        .partition(|it| {
            it.headers["authorization"]
                .to_str()
                .unwrap()
                .contains("=admin/")
        });
    assert!(!by_reader.is_empty() && !by_reader.iter().any(|call| call.is_write()));
    let needed = allowed_actions(&stand_ins.policy_of_the_pod(), &by_server);
    assert!(needed.contains("eks:CreatePodIdentityAssociation"));
    let created = by_server.iter().find(|call| call.action == "CreateRole");
    let boundary = created.unwrap().param("PermissionsBoundary");
    assert_eq!(boundary, arn("policy/team-boundary"));
}

/// A block's commands, each with the output that is shown for it.
fn commands(block: &Block) -> Vec<(String, Vec<&str>)> {
    let commands = match (block.language.as_str(), &block.title) {
        (_, Some(_)) => return Vec::new(),
        ("console", _) if block.text.starts_with("$ ") => block.session(),
        ("sh", _) => (block.text.replace("\\\n", " ").lines())
            .map(|line| (line.to_owned(), Vec::new()))
            .collect(),
        _ => Vec::new(),
    };
    assert!(
        !commands.is_empty(),
        "line {} is neither a file nor commands",
        block.line
    );
    commands
}

/// Someone at a terminal, in a folder that starts empty.
struct Reader {
    stack: Stack,
    folder: Scratch,
    home: Scratch,
}

impl Reader {
    async fn new(stack: Stack) -> Self {
        let (folder, home) = (Scratch::create(), Scratch::create());
        let found = run(&mut stack.shell(&format!("type -P {PROGRAMS}")), "").await;
        for (path, name) in found.success().lines().zip(PROGRAMS.split(' ')) {
            symlink(path, home.join(name)).unwrap();
        }
        Self {
            stack,
            folder,
            home,
        }
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.stack.shell(script);
        shell
            .current_dir(self.folder.join(""))
            .env("PATH", self.home.join(""))
            .env("KUBECONFIG", self.home.join("kubeconfig"))
            .env("AWS_REGION", REGION)
            .env("SOURCE", repository(""));
        shell
    }

    async fn run(&self, script: &str) -> Ran {
        run(&mut self.shell(script), "").await
    }

    /// Runs a command, which must print what is shown, and fail only if that is a refusal or a finding.
    async fn follow(&self, command: &str, shown: &[&str]) {
        let fails = |line: &&str| line.contains("denied the request") || line.contains("HIGH iam-");
        let code = i32::from(shown.iter().any(fails));
        let attempt = async || {
            let ran = self.run(&format!("exec 2>&1; {command}")).await;
            let as_shown = ran.code == Some(code) && shows(&ran.stdout, shown);
            as_shown.then_some(()).ok_or(ran)
        };
        // A reader looks at a status again, but does everything else once.
        if command.starts_with("kubectl ") && command.contains(" get ") {
            eventually(command, attempt).await;
        } else if let Err(ran) = attempt().await {
            panic!("{command} ended with {:?}:\n{}", ran.code, ran.stdout);
        }
    }

    /// The file that a `file://` argument names.
    fn document(&self, url: &str) -> Value {
        let path = self.folder.join(url.strip_prefix("file://").unwrap());
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }
}
