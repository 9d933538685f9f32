//! `check` reads from a file the object that kubectl reads, or refuses the file.
//!
//! `check` refuses two policies of one name that differ. So given a file and what kubectl made of
//! it, it says whether it read the same.

use std::{collections::BTreeSet, fs};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::parsed;
use crate::support::{Scratch, portreeve, run, tool};

const CASES: usize = 2000;

/// Each list is split at `|`.
const SCALARS: &str = "a|b c|é|1|-1|+1|0|-0|1.0|1.50|.5|5.|-0.0|1e3|1E+3|1e-400|1e21|0644|-010|00|0o17|0x1F|0X1f|-0x1|\
    0b11|1_000|9223372036854775807|9223372036854775808|-9223372036854775809|123456789012345678901234567890|\
    1234567890123456789.0|123456789012|5e73012|0e12345|0x1FFFFFFFFFFFFFFFFF|0xg|0o9|1.2.3|1:30|100m|+|.|1e|\
    2012-10-17|2001-12-14T21:59:43.10Z|y|N|yes|No|ON|off|true|False|yEs|tRUE|~|null|Null|nULL||inf|NaN|\
    -inf|+.nan|=|<<|''|'1'|\"yes\"|'it''s'|\"a\\tb\\x41\\u00e9\"|\"~\"|a#b|a #b|arn:aws:s3:::a/*|\
    !!str 1|!!str yes|!!str |!!int '3'|!!float 1|!!bool yes|!!null ~|!!binary aGk=";
const ODD_SCALARS: &str = "012345678901|012345670123|089|1__0|1_|1_0.5|0_7|0x_1|0b-1|-_1|._5|.inf|-.INF|.nan|\
    ! 1|!x 1|!x 'a'|!!timestamp 2012-10-17|!!int a|!!int 1.5|!!bool tRUE|!!binary /w==|a:|a?b|?a|:a|-|\
    &a.b c|&a:b c|*unknown|a\u{85}b|a\u{2028}b|a\u{a0}|\u{feff}a|\"\\ud83d\\ude00\"";
const KEYS: &str = "a|a|b|b|c|d|e|f|g|'a'|\"b\"|k k|1|'1'|0x1|-1|010|y|on|true|'true'|No|yEs|2012-10-17|5e73012|!!str 1";
const ODD_KEYS: &str =
    "1.0|1.5|1e6|~|null|'<<'|!!merge <<|!!str <<|[a]|? a|089|18446744073709551615|!!binary YQ==|=";
const BLOCK_SCALARS: [&str; 6] = ["|", "|-", "|+", ">", ">-", "|2"];
const SLIPS: [&str; 20] = [
    " ", "\t", "\n", "\r", ":", ": ", "- ", "? ", "?", ",", "#", " #", "'", "\"", "\\", "]", "}",
    "!", "&x ", "\n...\n",
];

struct Writer {
    random: StdRng,
    /// The anchors so far, and whether each is on a mapping.
    anchors: Vec<(String, bool)>,
}

impl Writer {
    fn pick(&mut self, usual: &'static str, odd: &'static str) -> &'static str {
        let list = if self.random.random_bool(0.04) {
            odd
        } else {
            usual
        };
        list.split('|')
            .collect::<Vec<_>>()
            .choose(&mut self.random)
            .unwrap()
    }

    fn alias(&mut self, of_a_mapping: bool) -> Option<String> {
        let fitting = self
            .anchors
            .iter()
            .filter(|anchor| anchor.1 || !of_a_mapping);
        let fitting: Vec<_> = fitting.collect();
        fitting
            .choose(&mut self.random)
            .map(|(name, _)| format!("*{name}"))
    }

    /// What follows `key:` or `-`. With no indent it is in flow style.
    fn value(&mut self, depth: usize, indent: Option<usize>) -> String {
        let shape = self.random.random_range(0..if depth < 2 { 10 } else { 6 });
        let inner = indent.filter(|_| self.random.random_bool(0.6));
        let text = match (shape, indent) {
            (0, _) => return self.alias(false).unwrap_or("a".into()),
            (1, Some(indent)) => {
                let (header, margin) = (
                    BLOCK_SCALARS.choose(&mut self.random).unwrap(),
                    " ".repeat(indent),
                );
                format!("{header}\n{margin}one\n{margin} two\n\n{margin}# three\n")
            }
            (..6, _) => self.pick(SCALARS, ODD_SCALARS).to_owned(),
            (6, _) => {
                let items = (0..self.random.random_range(1..4))
                    .map(|_| self.value(depth + 1, inner.map(|it| it + 2)));
                collection(items.collect(), inner, "- ", "[]")
            }
            _ => self.mapping(depth + 1, inner),
        };
        if !self.random.random_bool(0.35) {
            return text;
        }
        let name = format!("n{}", self.anchors.len());
        self.anchors.push((name.clone(), shape > 6));
        format!("&{name} {text}")
    }

    fn mapping(&mut self, depth: usize, indent: Option<usize>) -> String {
        let mut entries: Vec<String> = Vec::new();
        for _ in 0..self.random.random_range(1..4) {
            let source = |writer: &mut Self| {
                writer
                    .alias(true)
                    .unwrap_or_else(|| writer.mapping(2, None))
            };
            let entry = match (self.random.random_range(0..16), entries.last()) {
                (0, Some(last)) => last.clone(),
                (1 | 2, _) if depth < 2 => format!("<<: {}", source(self)),
                (3, _) if depth < 2 => format!("<<: [{}, {}]", source(self), source(self)),
                _ => {
                    let key = self.pick(KEYS, ODD_KEYS);
                    format!("{key}: {}", self.value(depth, indent.map(|it| it + 2)))
                }
            };
            entries.push(entry);
        }
        collection(entries, indent, "", "{}")
    }

    fn file(&mut self, name: &str) -> String {
        self.anchors.clear();
        let mut spec = self.mapping(0, Some(2));
        if self.random.random_bool(0.25) {
            let at = spec.floor_char_boundary(self.random.random_range(1..=spec.len()));
            spec.insert_str(at, SLIPS.choose(&mut self.random).unwrap());
        }
        let text = format!(
            "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nmetadata: {{name: {name}}}\nspec:{spec}"
        );
        match self.random.random_range(0..10) {
            0 => format!("{text}\n").replace('\n', "\r\n"),
            1 => format!("\u{feff}{text}\n"),
            2 => format!("--- # first\n{text}\n---\n# last\n"),
            3 => text,
            _ => text + "\n",
        }
    }
}

fn collection(entries: Vec<String>, indent: Option<usize>, bullet: &str, brackets: &str) -> String {
    let Some(indent) = indent else {
        let (open, close) = brackets.split_at(1);
        return format!("{open}{}{close}", entries.join(", "));
    };
    let start = format!("\n{}{bullet}", " ".repeat(indent));
    format!("{start}{}", entries.join(&start))
}

/// What `check` says of the files, beside those objects.
async fn errors(folder: &Scratch, names: &BTreeSet<String>, objects: &[Value]) -> Vec<String> {
    let mut check = portreeve();
    check
        .current_dir(folder.join("cases"))
        .args(["check", "--format=json"])
        .args(names.iter().map(|name| format!("{name}.yaml")));
    check.args((!objects.is_empty()).then_some("-"));
    let report = parsed(&run(&mut check, &json!(objects).to_string()).await);
    serde_json::from_value::<Option<_>>(report["errors"].clone())
        .unwrap()
        .unwrap_or_default()
}

#[tokio::test]
async fn on_varied_yaml() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut writer = Writer {
        random: StdRng::seed_from_u64(seed),
        anchors: Vec::new(),
    };
    let folder = Scratch::create();
    fs::create_dir(folder.join("cases")).unwrap();
    let mut read: BTreeSet<_> = (0..CASES).map(|case| format!("case-{case}")).collect();
    for name in &read {
        folder.write(&format!("cases/{name}.yaml"), writer.file(name));
    }

    // It prints each object that it can read, and needs no server.
    let mut kubectl = tool("kubectl");
    kubectl.args([
        "annotate",
        "--local",
        "absent-",
        "--output=jsonpath={@}{\"\\n\"}",
        "--filename",
    ]);
    let printed = run(kubectl.arg(folder.join("cases")), "").await.stdout;
    let mut theirs: Vec<Value> = printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let read_by_kubectl = theirs.len();

    for error in errors(&folder, &read, &[]).await {
        read.remove(error.split_once(".yaml").unwrap().0);
    }
    theirs.retain(|object| read.contains(object["metadata"]["name"].as_str().unwrap()));
    println!(
        "of {CASES} files, kubectl read {read_by_kubectl}, check {}, and both {}",
        read.len(),
        theirs.len()
    );
    assert!(read_by_kubectl > CASES / 2 && theirs.len() > read_by_kubectl * 2 / 3);

    let differences = errors(&folder, &read, &theirs).await;
    let shown = differences.iter().map(|error| {
        let name = error.split('"').nth(1).unwrap_or_else(|| panic!("{error}"));
        let text = fs::read_to_string(folder.join(&format!("cases/{name}.yaml"))).unwrap();
        let object = theirs
            .iter()
            .find(|it| it["metadata"]["name"] == name)
            .unwrap();
        format!("{error}\n{text:?}\nkubectl: {object}\n")
    });
    assert!(differences.is_empty(), "{}", shown.collect::<String>());

    // The comparison can fail, for every file.
    theirs
        .iter_mut()
        .for_each(|object| object["spec"]["added"] = json!(1));
    assert_eq!(errors(&folder, &read, &theirs).await.len(), theirs.len());
}
