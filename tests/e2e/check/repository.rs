//! `check` on a repository as it is: what is left out, whose context counts, and baselines.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::{GUARDRAIL, QUOTA, ROLE, greedy_role, parsed};
use crate::support::{Ran, Scratch, portreeve, run, tool};

pub struct Repository(pub Scratch);

impl Repository {
    /// The guardrail is in `platform`.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let repository = Self(Scratch::create());
        repository.write("platform/guardrail.yaml", GUARDRAIL);
        for (name, text) in files {
            repository.write(name, text);
        }
        repository
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.0.join(name).parent().unwrap()).unwrap();
        self.0.write(name, text);
    }

    /// With the real helm and kubectl, after any program in the repository's `.bin`.
    pub fn command(&self, args: &str) -> std::process::Command {
        let [helm, _] = ["helm", "kubectl"].map(tool);
        let tools = std::path::Path::new(helm.get_program()).parent();
        let path = std::env::join_paths([&self.0.join(".bin"), tools.unwrap()]).unwrap();
        let mut command = portreeve();
        command.current_dir(self.0.join("")).env("PATH", path);
        command.args(args.split(' '));
        command
    }

    pub async fn check(&self, args: &str) -> Ran {
        run(&mut self.command(&format!("check {args}")), "").await
    }

    pub async fn report(&self, args: &str) -> Value {
        parsed(&self.check(&format!("{args} --format json")).await)
    }

    /// Each entry is a file and a part of its reason.
    pub async fn lists(&self, args: &str, expected: &[(&str, &str)]) {
        let report = self.report(args).await;
        let listed = report["notJudged"].as_array().unwrap();
        let is_listed = |(file, reason): &(&str, &str)| {
            let has_reason = |it: &Value| it["reason"].as_str().unwrap().contains(reason);
            listed
                .iter()
                .any(|it| it["file"] == *file && has_reason(it))
        };
        let is_exact = listed.len() == expected.len() && expected.iter().all(is_listed);
        assert!(is_exact, "{args}: {report:#}");
    }

    pub async fn exits(&self, cases: &[(&str, i32)]) {
        for (args, code) in cases {
            let ran = self.check(args).await;
            assert_eq!(ran.code, Some(*code), "{args}: {ran:?}");
        }
    }
}

#[tokio::test]
async fn ignore_files_follow_git_and_what_they_hide_fails_a_strict_check() {
    let greedy = greedy_role();
    let repository = Repository::with(&[
        (
            ".portreeveignore",
            "\u{feff}# old\r\n*.old.yaml\r\n/vendor/\r\n",
        ),
        ("vendor/broken.yaml", "{{"),
        ("teams/vendor/role.yaml", ROLE),
        ("teams/a.old.yaml", "{{"),
        ("teams/shop/.portreeveignore", "!b.old.yaml\ngreedy.yaml\n"),
        ("teams/shop/b.old.yaml", ROLE),
        ("teams/shop/greedy.yaml", &greedy),
    ]);
    let ignored = ["./vendor", "./teams/a.old.yaml", "./teams/shop/greedy.yaml"];
    let ignored = ignored.map(|file| (file, ".portreeveignore"));
    repository.lists(".", &ignored).await;
    let text = repository.check(".").await.success();
    assert!(
        text.contains("leaves it out\n  ./teams/a.old.yaml\n"),
        "{text}"
    );
    assert!(text.contains("Judged 3 objects"), "{text}");
    let cases = [(". --strict", 1), ("platform teams/shop/greedy.yaml", 1)];
    repository.exits(&cases).await;

    for (text, cause) in [
        ("a\n[z-a]\n", ".portreeveignore:2: "),
        (&"a\n".repeat(40_000), "64 KiB"),
    ] {
        repository.write(".portreeveignore", text);
        let ran = repository.check(".").await;
        assert!(ran.code == Some(2) && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[tokio::test]
async fn no_ignore_file_undoes_exclude_and_exclude_passes_a_strict_check() {
    let repository = Repository::with(&[
        ("teams/role.yaml", ROLE),
        ("teams/.portreeveignore", "!ci\n"),
        ("teams/ci/broken.yaml", "{{"),
    ]);
    let excluded = [("teams/ci", "--exclude")];
    repository
        .lists("platform teams --exclude ci/", &excluded)
        .await;
    let cases = [
        ("platform teams", 2),
        ("platform teams --strict --exclude /teams/ci", 0),
        ("platform ./teams --strict --exclude ci/*.yaml", 0),
        ("platform teams/ci/broken.yaml --exclude ci", 0),
        (". --context platform --exclude platform --exclude ci", 0),
        ("platform teams --exclude *.yaml", 2),
    ];
    repository.exits(&cases).await;
}

#[tokio::test]
async fn a_dot_hides_no_object_in_silence() {
    let greedy = greedy_role();
    let repository = Repository::with(&[
        (".github/ci.yaml", "on: push\n"),
        (".git/a.yaml", ROLE),
        (".data/role.yaml", ROLE),
        ("shop/.role.yaml", &greedy),
        ("shop/.old/role.json", "{"),
    ]);
    symlink(".data", repository.0.join("visible")).unwrap();
    let hidden = ["./shop/.role.yaml", "./shop/.old/role.json"].map(|file| (file, "a dot"));
    repository.lists(".", &hidden).await;
    let report = repository.report(".").await;
    assert_eq!(report["objects"][1]["file"], "./visible/role.yaml");
    repository.exits(&[(".", 0), (". --strict", 1)]).await;
}

#[tokio::test]
async fn a_team_cannot_supply_its_own_context() {
    let selective = GUARDRAIL.replace("spec:", "spec:\n  namespaceSelector: {matchLabels: {a: b}}");
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {a: b}}}";
    let own_guardrail = GUARDRAIL.replace("name: teams", "name: mine");
    for own in [namespace, &own_guardrail] {
        let repository = Repository::with(&[
            ("platform/guardrail.yaml", &selective),
            ("teams/role.yaml", ROLE),
            ("teams/own.yaml", own),
        ]);
        let args = "teams --context platform";
        let cases = [("teams platform --fail-on HIGH", 0), (args, 1)];
        repository.exits(&cases).await;
        repository
            .lists(args, &[("teams/own.yaml", "--context")])
            .await;
    }

    // Nor can it replace the platform's, or hide it.
    let (greedy, wider) = (greedy_role(), GUARDRAIL.replace("s3:Get*", "s3:*"));
    let repository = Repository::with(&[
        (".portreeveignore", "platform\n"),
        ("teams/role.yaml", &greedy),
        ("teams/own.yaml", &wider),
    ]);
    let ran = repository.check(". --context platform").await;
    assert!(
        ran.code == Some(1) && ran.stdout.contains("iam-ceiling"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn context_is_neither_judged_nor_listed_unless_the_cluster_would_refuse_it() {
    let repository = Repository::with(&[
        ("platform/quota.yaml", QUOTA),
        ("platform/notes.yaml", "owner: platform\n"),
        ("teams/role.yaml", ROLE),
        ("teams/copy.yaml", GUARDRAIL),
    ]);
    let args = "teams --context platform --strict";
    repository.lists(args, &[]).await;
    let cases = [
        (args, 0),
        (". --context platform", 1),
        ("teams --context missing", 2),
    ];
    repository.exits(&cases).await;
    let inside = repository.check("teams --context .").await;
    assert!(inside.stderr.contains("its own guardrails"), "{inside:?}");

    let misspelt = GUARDRAIL.replace("IamGuardrail", "IamGuardRail");
    repository.write("platform/strict.yaml", &misspelt);
    let ran = repository.check(args).await;
    assert!(
        ran.code == Some(1) && ran.stdout.contains("platform/strict.yaml:"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn only_leaves_out_other_features_but_no_kind_that_might_be_its_own() {
    let greedy = greedy_role();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}}";
    let misspelt = ROLE.replace("kind: Iamrole", "kind: IamRole");
    let repository = Repository::with(&[
        ("a/role.yaml", ROLE),
        ("a/quota.yaml", QUOTA),
        ("a/secret.yaml", secret),
        ("greedy.yaml", &greedy),
        ("misspelt.yaml", &misspelt),
        ("widget.yaml", "{apiVersion: example.com/v1, kind: Widget}"),
    ]);
    let cases = [
        ("platform a --only iam --strict", 0),
        ("platform a --only iam,audit", 1),
        ("platform greedy.yaml --only iam", 1),
        ("platform greedy.yaml --only audit,exceptions", 0),
        ("platform misspelt.yaml --only iam", 1),
        ("platform widget.yaml --only iam --strict", 1),
        ("platform --only roles", 2),
    ];
    repository.exits(&cases).await;
    let text = repository.check("platform a --only iam").await.stdout;
    assert!(text.contains("Left out by --only: 2 objects."), "{text}");
}

#[tokio::test]
async fn a_baseline_excuses_what_moved_and_not_what_widened_or_was_copied() {
    let greedy = greedy_role();
    let repository = Repository::with(&[("role.yaml", &greedy), ("quota.yaml", QUOTA)]);
    let earlier = repository.check(". --format json").await.stdout;
    repository.write("old.json", &earlier);
    let moved = greedy.replace("  name: api", "  labels: {a: b}\n  name: api");
    repository.write("role.yaml", &format!("# A comment\n\n{moved}"));
    let args = ". --baseline old.json --strict";
    let text = repository.check(args).await.success();
    assert_eq!(
        text,
        "Judged 3 objects: 0 refused, 0 findings, 2 in the baseline.\n"
    );
    let role = &repository.report(args).await["objects"][2];
    assert_eq!(
        json!([role["allowed"], role["findings"][0]["baseline"]]),
        json!([false, true])
    );
    let sarif = parsed(&repository.check(&format!("{args} --format sarif")).await);
    assert_eq!(sarif["runs"][0]["results"][0]["baselineState"], "unchanged");

    // Neither changes the finding's message.
    for wider in [
        greedy.replace("acme-shop/*]", "acme-shop/*, arn:aws:s3:::acme-shop/b/*]"),
        greedy.replace("account: api", "account: 'api,other'"),
    ] {
        repository.write("role.yaml", &wider);
        repository.exits(&[(args, 1)]).await;
    }
    repository.write("role.yaml", &greedy);
    repository.write("copy.yaml", QUOTA);
    let cases = [
        (args, 1),
        (". --baseline role.yaml", 2),
        (". --baseline none", 2),
    ];
    repository.exits(&cases).await;
}

#[tokio::test]
async fn a_baseline_excuses_no_new_subject_of_a_binding() {
    let binding = |subjects| {
        format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {{name: a}}, \
             roleRef: {{kind: ClusterRole, name: cluster-admin}}, subjects: [{subjects}]}}"
        )
    };
    let repository = Repository::with(&[("a.yaml", &binding("{kind: Group, name: ops}"))]);
    let earlier = repository.check("a.yaml --format json").await.stdout;
    repository.write("old.json", &earlier);
    repository.exits(&[("a.yaml --baseline old.json", 0)]).await;
    let more = binding("{kind: Group, name: ops}, {kind: Group, name: shop}");
    repository.write("a.yaml", &more);
    repository.exits(&[("a.yaml --baseline old.json", 1)]).await;
}

#[tokio::test]
async fn a_link_that_leads_nowhere_is_listed() {
    let repository = Repository::with(&[]);
    symlink("missing", repository.0.join("shop")).unwrap();
    repository.lists(".", &[("./shop", "leads nowhere")]).await;
    let cases = [(". --strict", 1), (". --strict --exclude shop", 0)];
    repository.exits(&cases).await;
}

#[tokio::test]
async fn an_argo_rollout_is_audited_or_named() {
    let rollout = |spec| {
        format!(
            "{{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {{name: a}}, spec: {spec}}}"
        )
    };
    let pods = "{template: {spec: {containers: [{name: a, securityContext: {privileged: true}}]}}}";
    let repository = Repository::with(&[
        ("own.yaml", &rollout(pods)),
        ("borrowed.yaml", &rollout("{workloadRef: {name: a}}")),
    ]);
    let ran = repository.check(".").await;
    for expected in [
        "KSV-0017: spec.template.spec",
        "./borrowed.yaml:1: Rollout a",
    ] {
        assert!(ran.stdout.contains(expected), "{ran:?}");
    }
}
