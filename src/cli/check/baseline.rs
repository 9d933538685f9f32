//! `--baseline`: tells the findings of an earlier run from new ones.

use std::{collections::HashMap, path::Path};

use anyhow::{anyhow, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Verdict;
use crate::{
    audit::is_rbac,
    inventory::files,
    model::{Finding, at, printable, shortened},
};

const MAX_BYTES: usize = 128 << 20;
/// The annotations under these domains say who holds a role, or which role is meant.
const POLICY_DOMAINS: [&str; 6] = [
    "amazonaws.com",
    "crossplane.io",
    "k8s.aws",
    "keikoproj.io",
    "kyverno.io",
    "portreeve.dev",
];

type Hash = [u8; 16];

/// How often each finding was there. Files and lines are no part of a finding, as they move.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Baseline(HashMap<Hash, usize>);

/// Each object and finding is reduced as it is read, so memory stays near the size of the text.
#[derive(Deserialize)]
#[serde(expecting = "an object with the field \"objects\"")]
struct Earlier {
    objects: Vec<ObjectHashes>,
}

#[derive(Deserialize)]
#[serde(from = "EarlierObject")]
struct ObjectHashes(Box<[Hash]>);

#[derive(Deserialize)]
#[serde(expecting = "a judged object")]
struct EarlierObject {
    kind: String,
    namespace: String,
    name: String,
    digest: Option<String>,
    findings: Vec<FindingHash>,
}

#[derive(Deserialize)]
#[serde(from = "EarlierFinding")]
struct FindingHash {
    hash: Hash,
    depends_on_policy: bool,
}

/// The first release wrote neither `effect` nor `guardrail`.
#[derive(Deserialize)]
#[serde(expecting = "a finding")]
struct EarlierFinding {
    id: String,
    effect: Option<String>,
    guardrail: Option<String>,
    path: String,
    message: String,
}

fn hash(parts: &[&[u8]]) -> Hash {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().first_chunk().copied().unwrap_or_default()
}

impl FindingHash {
    /// A list's items may move too, and the message names the container or the volume.
    fn new(id: &str, path: &str, message: &str, refuses: bool, has_guardrail: bool) -> Self {
        let path = path.replace(|c: char| c.is_ascii_digit(), "");
        Self {
            hash: hash(&[
                id.as_bytes(),
                path.as_bytes(),
                message.as_bytes(),
                &[refuses.into()],
            ]),
            depends_on_policy: refuses || has_guardrail,
        }
    }

    fn on(&self, object: &Hash, digest: &Hash) -> Hash {
        let digest: &[u8] = if self.depends_on_policy { digest } else { &[] };
        hash(&[object, &self.hash, digest])
    }
}

fn identify(names: [&str; 3], digest: Option<&str>) -> (Hash, Hash) {
    let [kind, namespace, name] = names.map(str::as_bytes);
    let digest = digest.unwrap_or_default().as_bytes();
    // A finding on a role or a binding stays the same as it gains rules or subjects.
    let grants = if is_rbac(names[0]) { digest } else { &[] };
    (hash(&[kind, namespace, name, grants]), hash(&[digest]))
}

impl From<EarlierFinding> for FindingHash {
    fn from(it: EarlierFinding) -> Self {
        let refuses = it.effect.as_deref() == Some("refuse");
        Self::new(
            &it.id,
            &it.path,
            &it.message,
            refuses,
            it.guardrail.is_some(),
        )
    }
}

impl From<EarlierObject> for ObjectHashes {
    fn from(it: EarlierObject) -> Self {
        let (object, digest) = identify([&it.kind, &it.namespace, &it.name], it.digest.as_deref());
        Self(
            it.findings
                .iter()
                .map(|it| it.on(&object, &digest))
                .collect(),
        )
    }
}

impl Baseline {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = files::read_text(path)?;
        Self::parse(&text).map_err(|cause| {
            let (file, cause) = (path.display().to_string(), cause.to_string());
            anyhow!("{}: {}", printable(&file), printable(&cause))
        })
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        ensure!(
            text.len() <= MAX_BYTES,
            "larger than the limit of {} MiB for a baseline; check fewer folders at once",
            MAX_BYTES >> 20
        );
        let earlier: Earlier = serde_json::from_str(text).map_err(|cause| {
            let cause = shortened(&cause.to_string(), 300).into_owned();
            anyhow!("not a baseline: {cause}; save one with `portreeve check --format json`")
        })?;
        let mut counts = HashMap::new();
        for finding in earlier.objects.into_iter().flat_map(|it| it.0) {
            *counts.entry(finding).or_default() += 1;
        }
        Ok(Self(counts))
    }

    /// Each earlier finding excuses one, so a copy of an old one is new.
    pub fn mark(mut self, verdicts: &mut [Verdict]) {
        for verdict in verdicts {
            let names = [verdict.kind, verdict.namespace, verdict.name];
            let (object, digest) = identify(names, verdict.digest.as_deref());
            for located in &mut verdict.findings {
                let (it, path) = (&located.finding, located.finding.path.to_string());
                let has_guardrail = it.guardrail().is_some();
                let finding =
                    FindingHash::new(it.id(), &path, &it.message, it.refuses(), has_guardrail);
                if let Some(left @ 1..) = self.0.get_mut(&finding.on(&object, &digest)) {
                    *left -= 1;
                    located.in_baseline = true;
                }
            }
        }
    }
}

/// Such a finding shows one example of what is too wide, and stays the same as a policy widens.
pub(super) fn depends_on_policy(finding: &Finding) -> bool {
    finding.refuses() || finding.guardrail().is_some()
}

/// Of all that decides what the object permits, and to whom.
pub(super) fn digest(object: &Value) -> String {
    let fields = object.as_object().into_iter().flatten();
    let body = fields.filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
    let annotations = at(object, "metadata.annotations").as_object();
    let annotations = annotations.into_iter().flatten().filter(|(name, _)| {
        let domain = name.split('/').next().unwrap_or_default();
        POLICY_DOMAINS.iter().any(|it| domain.ends_with(it))
    });
    let policy = json!([Vec::from_iter(body), Vec::from_iter(annotations)]);
    BASE64_URL_SAFE_NO_PAD.encode(hash(&[policy.to_string().as_bytes()]))
}

/// For fuzzing. Panics if a baseline reads otherwise once it is laid out anew.
pub fn exercise(text: &str) {
    if let Ok(baseline) = Baseline::parse(text)
        && let Ok(value) = serde_json::from_str::<Value>(text)
    {
        assert_eq!(Baseline::parse(&format!("{value:#}")).ok(), Some(baseline));
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const SEED: &str = include_str!("../../../fuzz/seeds/baseline/report.json");

    #[test]
    fn a_damaged_baseline_is_read_or_refused() {
        assert_eq!(Baseline::parse(SEED).unwrap().0.len(), 2);
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let mut bytes = SEED.as_bytes().to_vec();
            let start = random.random_range(0..bytes.len());
            let end = bytes.len().min(start + random.random_range(0..12));
            let junk = ["", "\"", "[", "{}", "null", "7", "\\u0000"][random.random_range(0..7)];
            bytes.splice(start..end, junk.bytes());
            exercise(&String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn what_is_no_baseline_is_named() {
        let deep = format!("{{\"objects\": {}", "[".repeat(100_000));
        for text in ["", "{}", "Judged 1 object", r#"{"runs": []}"#, &deep] {
            let cause = Baseline::parse(text).unwrap_err().to_string();
            assert!(cause.starts_with("not a baseline: "), "{cause}");
        }
        let cause = Baseline::parse(&" ".repeat(MAX_BYTES + 1)).unwrap_err();
        assert!(cause.to_string().contains("limit of 128 MiB"));
    }

    #[test]
    fn the_digest_follows_the_policy_and_who_holds_it() {
        let role = |labels: &str, annotation: &str, action: &str| {
            let metadata = json!({"labels": {labels: "a"}, "annotations": {annotation: "a"}});
            digest(&json!({"metadata": metadata, "spec": {"Action": action}}))
        };
        let first = role("app", "note", "s3:Get*");
        assert_eq!(first, role("team", "example.com/owner", "s3:Get*"));
        assert_ne!(first, role("app", "note", "s3:*"));
        let holder = "iam.amazonaws.com/irsa-service-account";
        assert_ne!(first, role("app", holder, "s3:Get*"));
    }
}
