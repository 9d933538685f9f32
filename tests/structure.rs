//! Holds the source to the shape that `docs/architecture.md` describes.

#![cfg(test)]

use std::{collections::BTreeSet, fs, path::Path};

use regex::Regex;
use walkdir::WalkDir;

const LONGEST_FILE: usize = 500;

/// Each folder of `src`, with those that it may import. An entry point may import any.
const LAYERS: [(&str, &str); 11] = [
    ("model", ""),
    ("policy", "model"),
    ("cluster", "model"),
    ("certs", "model cluster"),
    ("aws", "model policy cluster"),
    ("inventory", "model cluster"),
    ("guardrail", "model cluster"),
    ("role", "model policy guardrail"),
    ("audit", "model cluster inventory"),
    ("exceptions", "model cluster inventory guardrail"),
    (
        "iam_sync",
        "model policy cluster aws inventory guardrail role",
    ),
];
/// Each may import those before it.
const ENTRY_POINTS: [&str; 6] = ["kinds", "access", "install", "server", "cli", "unstable"];

/// The path and the text of each Rust file below these folders.
fn sources(folders: &[&str]) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = folders.iter().flat_map(|it| WalkDir::new(root.join(it)));
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let rust = paths.filter(|path| path.extension().is_some_and(|it| it == "rs"));
    let read = |path: std::path::PathBuf| {
        let name = path.strip_prefix(root).unwrap().display().to_string();
        (name, fs::read_to_string(path).unwrap())
    };
    rust.map(read).collect()
}

/// The first part of each path that starts with `crate::`, inside braces too.
fn imported_modules(source: &str) -> BTreeSet<String> {
    let first_word = |text: &str| {
        let word = text.trim_start().chars();
        word.take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut modules = BTreeSet::new();
    for rest in source.split("crate::").skip(1) {
        let mut depth = 0;
        modules.insert(first_word(rest));
        for (position, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(c, '{' | ',') {
                modules.insert(first_word(rest.split_at(position + 1).1));
            }
        }
    }
    modules.remove("");
    modules
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "use crate::{a::{x, y}, b,\n c::z}; fn f() { crate::d::w(e, f) }";
    assert_eq!(
        Vec::from_iter(imported_modules(source)),
        ["a", "b", "c", "d"]
    );
}

#[test]
fn each_layer_imports_only_those_below_it() {
    let mut wrong = Vec::new();
    for (path, source) in sources(&["src"]) {
        let folder = path.split(['/', '.']).nth(1).unwrap();
        let allowed: Vec<_> = match LAYERS.iter().find(|(name, _)| *name == folder) {
            Some((_, allowed)) => allowed.split(' ').collect(),
            None if ["lib", "main"].contains(&folder) => continue,
            None => {
                assert!(ENTRY_POINTS.contains(&folder), "give {folder} a layer");
                let before = ENTRY_POINTS.into_iter().take_while(|it| *it != folder);
                LAYERS.iter().map(|(name, _)| *name).chain(before).collect()
            }
        };
        for module in imported_modules(&source) {
            if module != folder && !allowed.contains(&module.as_str()) {
                wrong.push(format!("{path} imports {module}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn decisions_have_no_client() {
    let client = Regex::new(r"\b(Client|Api|tokio|aws_sdk_\w+)\b").unwrap();
    for (path, source) in sources(&["src/model", "src/policy", "src/role"]) {
        let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert_eq!(client.find(source).map(|it| it.as_str()), None, "{path}");
    }
}

#[test]
fn no_file_is_too_long() {
    let mut files = sources(&["src", "tests", "benches"]);
    files.retain(|(_, source)| source.lines().count() > LONGEST_FILE);
    let paths: Vec<_> = files.into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, [""; 0]);
}

#[test]
fn every_dependency_is_used() {
    let manifest = include_str!("../Cargo.toml");
    let mut unused = Vec::new();
    for (section, folders) in [
        ("[dependencies]", &["src"][..]),
        ("[dev-dependencies]", &["src", "tests", "benches"]),
    ] {
        let sources = sources(folders);
        let lines = manifest.lines().skip_while(|line| *line != section).skip(1);
        let lines = lines.take_while(|line| !line.is_empty());
        for (name, _) in lines.filter_map(|line| line.split_once(" = ")) {
            let path = format!(r"(^|[^\w:]|[^\w]::){}::", name.replace('-', "_"));
            let path = Regex::new(&path).unwrap();
            if !sources.iter().any(|(_, source)| path.is_match(source)) {
                unused.push(name);
            }
        }
    }
    assert_eq!(unused, [""; 0]);
}

/// The webhook throttles a namespace by the CPU time of the thread that judges its request.
#[test]
fn what_judges_a_request_starts_no_thread() {
    let folders = "model policy guardrail role audit exceptions iam_sync kinds server/admission";
    let folders = Vec::from_iter(folders.split(' ').map(|it| format!("src/{it}")));
    let starts_thread = Regex::new(r"thread::(scope|spawn|Builder)").unwrap();
    for (name, source) in sources(&Vec::from_iter(folders.iter().map(String::as_str))) {
        assert!(!starts_thread.is_match(&source), "{name} starts a thread");
    }
}
