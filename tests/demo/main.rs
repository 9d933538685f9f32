//! The tour that `scripts/demo` gives. It checks each step, so it is also a test.
#![cfg(test)]

mod day_one;
#[path = "../e2e/support/mod.rs"]
mod support;

use support::{Ran, Stack, portreeve, repository, run};

#[tokio::main]
async fn main() {
    day_one::show().await;

    say("Now a new cluster and account, with Portreeve installed");
    // Kyverno does not run here; its CRD is enough for exceptions to be judged.
    let kyverno = repository("tests/e2e/explain/exceptions-crd.yaml");
    let stack = Stack::builder().moto().existing(kyverno).start().await;

    say("The platform team says what roles may do");
    apply(&stack, "platform").await.success();
    stack
        .wait_for("IamGuardrail", "", "teams", "/status/violationCount", 0)
        .await;

    say("A team asks for too much, and is shown a request that proves it");
    let refusal = apply(&stack, "greedy-role").await;
    assert!(
        refusal
            .stderr
            .contains(r#"which guardrail "teams" does not"#)
    );

    say("Roles within the guardrail appear in IAM");
    for (team, role) in [("shop", "api"), ("payroll", "reports")] {
        apply(&stack, team).await.success();
        stack
            .wait_for("Iamrole", team, role, "/status/state", "Ready")
            .await;
    }
    kubectl(&stack, "get iamroles --all-namespaces")
        .await
        .success();
    let roles = stack.moto().role_names().await;
    println!("IAM now holds: {}", roles.join(", "));
    assert_eq!(roles.len(), 2);

    say("Each workload gets an audit report");
    for (team, workload) in [
        ("shop", "deployment-api"),
        ("payroll", "deployment-reports"),
    ] {
        stack
            .wait_until("ConfigAuditReport", team, workload, |_| true)
            .await;
    }
    kubectl(
        &stack,
        "get configauditreports --namespace payroll --output wide",
    )
    .await
    .success();

    say("Who holds which privilege, worst first");
    let mut explain = portreeve();
    explain
        .env("KUBECONFIG", stack.plane.kubeconfig())
        .arg("explain");
    let story = shown("portreeve explain", run(&mut explain, "").await).stdout;
    assert!(story.starts_with("CRITICAL Deployment payroll/reports"));

    if std::env::args().any(|argument| argument == "--keep") {
        say("The cluster is yours until you press Enter");
        println!("export KUBECONFIG={}", stack.plane.kubeconfig().display());
        println!(
            "moto is at {}, and kubectl in .tools/bin",
            stack.moto().url()
        );
        std::io::stdin().read_line(&mut String::new()).unwrap();
    }
}

fn say(step: &str) {
    let bold = anstyle::Style::new().bold();
    anstream::println!("\n{bold}# {step}{bold:#}");
}

async fn apply(stack: &Stack, example: &str) -> Ran {
    let file = format!("examples/{example}.yaml");
    let text = std::fs::read_to_string(repository(&file)).unwrap();
    shown(
        &format!("kubectl apply -f {file}"),
        stack.plane.kubectl(&["apply", "-f", "-"], &text).await,
    )
}

async fn kubectl(stack: &Stack, line: &str) -> Ran {
    let arguments: Vec<_> = line.split(' ').collect();
    shown(
        &format!("kubectl {line}"),
        stack.plane.kubectl(&arguments, "").await,
    )
}

fn shown(command: &str, ran: Ran) -> Ran {
    print!("$ {command}\n{}{}", ran.stderr, ran.stdout);
    ran
}
