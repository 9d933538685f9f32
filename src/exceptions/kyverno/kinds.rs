//! Kyverno's kind selectors, such as `Pod`, `v1/Pod`, `apps/*/Deployment`, `Pod/exec`, `*`.

use std::{
    collections::BTreeSet,
    iter,
    sync::{Arc, LazyLock},
};

use regex::Regex;

use super::glob::{is_glob, overlap};
use crate::{exceptions::quoted, model::Budget};

/// A glob for each part of what a request is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindSelector {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub subresource: String,
}

impl KindSelector {
    pub fn new([group, version, kind, subresource]: [&str; 4]) -> Self {
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            subresource: subresource.into(),
        }
    }

    pub fn parse(text: &str) -> Self {
        let mut pieces: Vec<_> = text.split('/').collect();
        let last = pieces.pop().unwrap_or_default();
        pieces.extend(last.split('.'));
        Self::new(match pieces[..] {
            [kind] => ["*", "*", kind, ""],
            ["*", "*"] => ["*", "*", "*", "*"],
            ["*", subresource] if subresource.to_lowercase() == subresource => {
                ["*", "*", "*", subresource]
            }
            [version, kind] if is_version(version) => ["*", version, kind, ""],
            [kind, subresource] => ["*", "*", kind, subresource],
            [version, kind, subresource] if is_version(version) => {
                ["*", version, kind, subresource]
            }
            [group, version, kind] => [group, version, kind, ""],
            [group, version, kind, subresource] => [group, version, kind, subresource],
            _ => ["", "", "", ""],
        })
    }

    /// Why no request can fit this selector. Kinds start with a capital and subresources have none.
    pub fn mistake(&self) -> Option<String> {
        let (kind, subresource) = (quoted(&self.kind), quoted(&self.subresource));
        let why = if self.subresource.contains(char::is_uppercase) {
            format!("Kyverno reads it as the subresource {subresource} of the kind {kind}")
        } else if self.kind.is_empty() || self.kind.starts_with(char::is_lowercase) {
            format!("{kind} is not a kind, which starts with a capital")
        } else {
            return None;
        };
        Some(format!(
            "matches nothing: {why}; write Kind, VERSION/Kind or GROUP/VERSION/Kind"
        ))
    }

    fn parts(&self) -> [&str; 4] {
        [&self.group, &self.version, &self.kind, &self.subresource]
    }

    fn overlaps(&self, other: &Self, budget: &Budget) -> bool {
        let mut pairs = self.parts().into_iter().zip(other.parts());
        pairs.all(|(left, right)| overlap(left, right, budget))
    }

    /// A selector that covers all that fits both.
    fn narrowed(&self, other: &Self) -> Self {
        let mut parts = self.parts();
        for (part, other_part) in parts.iter_mut().zip(other.parts()) {
            if *part == "*" || !is_glob(other_part) {
                *part = other_part;
            }
        }
        Self::new(parts)
    }
}

/// About how many bytes of memory a `String` takes, with the allocator's share.
pub fn string_memory(text: &str) -> usize {
    size_of::<String>() + 24 + text.len()
}

fn is_version(piece: &str) -> bool {
    static VERSION: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"^(v[0-9]((alpha|beta)[0-9])?|\*)$"));
    VERSION
        .as_ref()
        .is_ok_and(|version| version.is_match(piece))
}

/// Whatever fits one of a set of selectors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kinds(Arc<[KindSelector]>);

impl Kinds {
    /// What a filter's `kinds` match: everything, if there are none.
    pub fn parse(selectors: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let parsed = selectors
            .into_iter()
            .map(|text| KindSelector::parse(text.as_ref()));
        let kinds: Self = parsed.collect();
        if kinds.is_empty() {
            return Self::exactly(["*"; 4]);
        }
        if !kinds.overlap(&Self::exactly(["", "v1", "Pod", ""]), &Budget::unlimited()) {
            return kinds;
        }
        Self::union([
            kinds,
            Self::exactly(["", "v1", "Pod", "ephemeralcontainers"]),
        ])
    }

    pub fn exactly(parts: [&str; 4]) -> Self {
        Self([KindSelector::new(parts)].into())
    }

    /// What fits any of the sets.
    pub fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        sets.into_iter().flat_map(|set| set.0.to_vec()).collect()
    }

    /// What fits all of the sets, or more once the budget is spent.
    pub fn intersection(sets: impl IntoIterator<Item = Self>, budget: &Budget) -> Self {
        let both = |left: Self, right: Self| {
            let mut narrowed = Vec::new();
            for (left_selector, right_selector) in left
                .0
                .iter()
                .flat_map(|left_selector| iter::repeat(left_selector).zip(right.0.iter()))
            {
                if left_selector.overlaps(right_selector, budget) {
                    let kept = left_selector.narrowed(right_selector);
                    // Charging the budget for each byte bounds the memory as well as the time.
                    if !budget.spend(size_of::<KindSelector>() + kept.parts().concat().len()) {
                        return left;
                    }
                    narrowed.push(kept);
                }
            }
            narrowed.into_iter().collect()
        };
        sets.into_iter().reduce(both).unwrap_or_default()
    }

    /// About how many bytes of memory the selectors take.
    pub fn memory(&self) -> usize {
        let parts = self.0.iter().flat_map(KindSelector::parts);
        parts.map(string_memory).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn overlap(&self, other: &Self, budget: &Budget) -> bool {
        self.0.iter().any(|left_selector| {
            other
                .0
                .iter()
                .any(|right_selector| left_selector.overlaps(right_selector, budget))
        })
    }

    /// Whether Kyverno could take a match for a Namespace. It goes by the kind's name alone, so
    /// another group's `Namespace` counts when it is spelt out.
    pub fn include_namespace(&self, budget: &Budget) -> bool {
        self.0.iter().any(|selector| selector.kind == "Namespace")
            || self.overlap(&Self::exactly(["", "v1", "Namespace", "*"]), budget)
    }
}

impl FromIterator<KindSelector> for Kinds {
    fn from_iter<I: IntoIterator<Item = KindSelector>>(selectors: I) -> Self {
        // Collecting would hold every repeat until the end.
        let mut distinct = BTreeSet::new();
        distinct.extend(selectors);
        Self(distinct.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exceptions::kyverno::glob::GLOB_STEPS;

    #[test]
    fn each_spelling_is_read_as_kyverno_reads_it() {
        for (text, parts) in [
            ("Name*", ["*", "*", "Name*", ""]),
            ("*/*", ["*", "*", "*", "*"]),
            ("*/scale", ["*", "*", "*", "scale"]),
            ("*/Pod", ["*", "*", "Pod", ""]),
            ("v1beta1/Pod", ["*", "v1beta1", "Pod", ""]),
            ("Pod.exec", ["*", "*", "Pod", "exec"]),
            ("apps/Deployment", ["*", "*", "apps", "Deployment"]),
            ("*/v1/Pod", ["*", "*", "v1", "Pod"]),
            ("/v1/Pod", ["", "v1", "Pod", ""]),
            ("kyverno.io/*/Policy", ["kyverno.io", "*", "Policy", ""]),
            (
                "apps/v1/Deployment/scale",
                ["apps", "v1", "Deployment", "scale"],
            ),
            ("a/b/c/d/e", ["", "", "", ""]),
        ] {
            assert_eq!(
                KindSelector::parse(text),
                KindSelector::new(parts),
                "{text}"
            );
        }
    }

    #[test]
    fn spellings_overlap_when_one_request_fits_both() {
        for (left, right, expected) in [
            ("v1/Namespace", "Name*", true),
            ("*", "Pod/exec", false),
            ("*/*", "Pod/exec", true),
            ("Pod", "Pod/ephemeralcontainers", true),
            ("Service", "*/ephemeralcontainers", false),
            ("apps/v1/*", "batch/*/Job", false),
        ] {
            let found =
                Kinds::parse([left]).overlap(&Kinds::parse([right]), &Budget::of(GLOB_STEPS));
            assert_eq!(found, expected, "{left} {right}");
        }
    }

    #[test]
    fn an_intersection_keeps_what_one_request_can_satisfy() {
        let budget = Budget::of(GLOB_STEPS);
        let both = |left: &[&str], right: &[&str]| {
            Kinds::intersection([Kinds::parse(left), Kinds::parse(right)], &budget)
        };
        assert_eq!(
            both(&["Job", "Service"], &["batch/v1/J*"]),
            Kinds::parse(["batch/v1/Job"])
        );
        assert_eq!(both(&["Job"], &[]), Kinds::parse(["Job"]));
        assert!(both(&["Job"], &["Service"]).is_empty());
    }
}
