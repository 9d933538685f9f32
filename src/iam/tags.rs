//! The tags that a team asks for, and the ones that only Portreeve may set.

use super::declared::{Declared, TAGS};
use crate::{
    aws::{
        iam::{Tags, tag},
        tag_problem,
    },
    finding::{FieldPath, Finding, quoted},
};

// iam-manager's, kept on every role so that it can take them back.
pub const MANAGED_BY: &str = "managedBy";
pub const IAM_MANAGER: &str = "iam-manager";
pub const LEGACY_NAMESPACE: &str = "Namespace";
pub const LEGACY_CLUSTER: &str = "Cluster";

const OWN_PREFIX: &str = "portreeve.dev/";
pub const OWNER_CLUSTER: &str = "portreeve.dev/cluster";
pub const OWNER_NAMESPACE: &str = "portreeve.dev/namespace";
pub const OWNER_NAME: &str = "portreeve.dev/name";
pub const TAGS_SET: &str = "portreeve.dev/tags";
pub const POLICIES_ATTACHED: &str = "portreeve.dev/policies";

/// IAM's 50, less the eight above.
pub const MOST_CHOSEN: usize = 42;

pub fn is_reserved(key: &str) -> bool {
    let key = key.to_lowercase();
    key.starts_with(OWN_PREFIX)
        || [MANAGED_BY, LEGACY_NAMESPACE, LEGACY_CLUSTER]
            .iter()
            .any(|own| own.to_lowercase() == key)
}

/// Whether the annotation holds this very entry, even if it is one that is ignored.
pub fn asks_for(role: &Declared, key: &str, value: &str) -> bool {
    entries(role).any(|entry| entry.split_once('=') == Some((key, value)))
}

fn entries(role: &Declared) -> impl Iterator<Item = &str> {
    let entries = role
        .annotation(TAGS)
        .into_iter()
        .flat_map(|text| text.split(";;"));
    entries.filter(|entry| !entry.is_empty())
}

/// The annotation's tags, read as iam-manager reads them, and what is wrong with the rest.
pub fn of_team(role: &Declared) -> (Tags, Vec<Finding>) {
    let (mut tags, mut findings) = (Tags::new(), Vec::new());
    let path = || FieldPath::annotation(TAGS);
    for (position, entry) in entries(role).enumerate() {
        let ignored = |why| {
            Finding::warning(
                "iam-tag",
                path(),
                format!("{} is ignored: {why}", quoted(entry)),
            )
        };
        let refused =
            |why: &str| Finding::refusal("iam-tag", path(), format!("{}: {why}", quoted(entry)));
        if position == MOST_CHOSEN {
            findings.push(refused(
                "a role has room for only 42 tags beside Portreeve's; remove some",
            ));
            break;
        }
        findings.push(
            match entry
                .split_once('=')
                .filter(|(_, value)| !value.contains('='))
            {
                None => ignored("write KEY=VALUE, with one =, and ;; between tags"),
                Some((key, _)) if is_reserved(key) => ignored("that tag says who owns the role"),
                Some((key, _)) if tag(&tags, key).is_some() => ignored("the key is already given"),
                Some((key, value)) => match tag_problem(key, value) {
                    Some(why) => refused(&why),
                    None => {
                        tags.insert(key.to_owned(), value.to_owned());
                        continue;
                    }
                },
            },
        );
    }
    (tags, findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam::fixtures::{annotated, role};

    #[test]
    fn a_team_cannot_set_the_tags_that_prove_ownership() {
        let text = "team=a;;TEAM=b;;namespace=other;;Portreeve.dev/name=x;;a=b=c;;bad=*";
        let (tags, findings) = of_team(&annotated(role("shop", "api"), TAGS, text));
        assert_eq!(tags, Tags::from([("team".into(), "a".into())]));
        let refuses: Vec<_> = findings.iter().map(Finding::refuses).collect();
        assert_eq!(refuses, [false, false, false, false, true]);
    }

    #[test]
    fn a_tag_holds_only_the_characters_that_iam_takes() {
        let refused = |text| {
            !of_team(&annotated(role("shop", "api"), TAGS, text))
                .1
                .is_empty()
        };
        for text in ["team=टीम", "team=e\u{301}", "team=Ⓐ", "team=a\tb"] {
            assert!(refused(text), "{text}");
        }
        for text in ["team=équipe ½", "チーム=青\u{3000}_.:/+-@"] {
            assert!(!refused(text), "{text}");
        }
    }
}
