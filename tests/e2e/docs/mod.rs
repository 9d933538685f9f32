//! Runs the examples in the manual. `docs/development.md` says how to write one.

#![cfg(test)]

pub mod markdown;

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use regex::Regex;
use serde_json::{Value, json};

use self::markdown::{Block, Page, shows};
use crate::support::{Manifest, Scratch, portreeve, program, repository, run};

const OFFLINE_COMMANDS: &str =
    r"^portreeve (check|allowed|narrow|policy|explain|who-can|manifests)\b";

fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n\n"));
}

/// The guide's files and commands build on each other, so it has a test of its own.
fn pages_that_need_no_cluster() -> impl Iterator<Item = Page> {
    let pages = Page::all().into_iter();
    pages.filter(|page| page.name != "docs/guide.md")
}

fn whole_objects(block: &Block) -> Vec<Value> {
    let mut objects = block.text.objects();
    objects.retain(|it| {
        it["apiVersion"].is_string() && it["kind"].is_string() && it["metadata"]["name"].is_string()
    });
    objects
}

#[tokio::test]
async fn objects_are_allowed_unless_the_page_says_why_not() {
    let (mut problems, mut judged) = (Vec::new(), 0);
    for page in pages_that_need_no_cluster() {
        let folder = Scratch::create();
        let mut files = Vec::new();
        for block in page.blocks_in(&["yaml", "json"]) {
            let objects = whole_objects(block);
            if !objects.is_empty() {
                let name = format!("{}.json", block.line);
                files.push((folder.write(&name, json!(objects).to_string()), block));
            }
        }
        if files.is_empty() {
            continue;
        }
        let mut check = portreeve();
        check.args(["check", "--format=json"]);
        let ran = run(check.args(files.iter().map(|(file, _)| file)), "").await;
        assert_ne!(ran.code, Some(2), "{}: {}", page.name, ran.stderr);
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let verdicts = report["objects"].as_array().unwrap();
        judged += verdicts.len();

        for (file, block) in &files {
            let refused = verdicts
                .iter()
                .filter(|it| it["file"] == json!(file) && it["allowed"] == false);
            let findings = refused.flat_map(|it| it["findings"].as_array().unwrap());
            let messages: Vec<_> = findings.map(|it| it["message"].as_str().unwrap()).collect();
            let as_told = match block
                .text
                .lines()
                .next()
                .unwrap()
                .strip_prefix("# refused: ")
            {
                Some(reason) => messages.iter().any(|message| message.contains(reason)),
                None => messages.is_empty(),
            };
            if !as_told {
                problems.push(format!(
                    "{}:{}: refusals: {messages:?}",
                    page.name, block.line
                ));
            }
        }
    }
    assert_none(&problems);
    assert!(judged > 0);
}

fn shell(folder: &Path, line: &str) -> Command {
    let script = format!("portreeve() {{ \"$0\" \"$@\"; }}; exec 2>&1; {line}");
    let mut shell = program("/bin/sh");
    shell
        .args(["-c", &script])
        .arg(portreeve().get_program())
        .current_dir(folder);
    shell
}

#[tokio::test]
async fn commands_print_what_the_page_shows() {
    let offline = Regex::new(OFFLINE_COMMANDS).unwrap();
    let (mut problems, mut tried) = (Vec::new(), 0);
    for page in pages_that_need_no_cluster() {
        let folder = Scratch::create();
        symlink(repository("examples"), folder.join("examples")).unwrap();
        for block in &page.blocks {
            if let Some(title) = &block.title {
                let path = folder.join(title);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, &block.text).unwrap();
            }
        }
        for block in page.blocks_in(&["console"]) {
            for (command, expected) in block.session() {
                if !offline.is_match(&command) {
                    continue;
                }
                tried += 1;
                let ran = run(&mut shell(&folder.join(""), &command), "").await;
                let failed_unsaid = expected.is_empty() && ran.code > Some(1);
                if failed_unsaid || !shows(&ran.stdout, &expected) {
                    let place = format!("{}:{}", page.name, block.line);
                    problems.push(format!("{place}: {command} printed:\n{}", ran.stdout));
                }
            }
        }
    }
    assert_none(&problems);
    assert!(tried > 0);
}

#[tokio::test]
async fn every_command_and_flag_exists() {
    let usage = Regex::new(r"(?m)(?:^|[$|(] ?)portreeve ((?:policy )?[a-z][a-z-]*)([^|;&#)\n]*)");
    let (usage, flag) = (usage.unwrap(), Regex::new(r" (--[a-z0-9-]+)").unwrap());
    let mut problems = Vec::new();
    for page in Page::all() {
        for block in page.blocks_in(&["sh", "console"]) {
            for found in usage.captures_iter(&block.text.replace("\\\n", " ")) {
                let help = run(portreeve().args(found[1].split(' ')).arg("--help"), "").await;
                let known: Vec<_> = flag.find_iter(&help.stdout).map(|it| it.as_str()).collect();
                let mut flags = flag.find_iter(&found[2]);
                if help.code != Some(0) || !flags.all(|flag| known.contains(&flag.as_str())) {
                    problems.push(format!("{}:{}: {}", page.name, block.line, &found[0]));
                }
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let link = Regex::new(r"\]\(([^)#:\s]*)(?:#([^)\s]+))?\)").unwrap();
    let mut problems = Vec::new();
    for page in Page::all() {
        let path = repository(&page.name);
        for found in link.captures_iter(&page.prose) {
            let target = match &found[1] {
                "" => path.clone(),
                file => path.parent().unwrap().join(file),
            };
            let has = |anchor: regex::Match| Page::read(&target).has_heading(anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has) {
                problems.push(format!("{}: {}", page.name, &found[0]));
            }
        }
    }
    assert_none(&problems);
}
