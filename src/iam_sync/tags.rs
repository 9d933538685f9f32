//! The tags that a team asks for, and the ones that only Portreeve may set.

use crate::{
    aws::{
        iam::{Tags, tag},
        tag_problem,
    },
    model::{
        FieldPath, Finding, Rule,
        owner_tags::{MOST_CHOSEN, is_reserved},
        quoted,
    },
    role::iamrole::parsed::{ParsedIamrole, TAGS},
};

/// Whether the annotation holds this very entry, even if it is one that is ignored.
pub fn asks_for(role: &ParsedIamrole, key: &str, value: &str) -> bool {
    entries(role).any(|entry| entry.split_once('=') == Some((key, value)))
}

fn entries(role: &ParsedIamrole) -> impl Iterator<Item = &str> {
    let entries = role
        .annotation(TAGS)
        .into_iter()
        .flat_map(|text| text.split(";;"));
    entries.filter(|entry| !entry.is_empty())
}

/// The annotation's tags, read as iam-manager reads them, and what is wrong with the rest.
pub fn team_tags(role: &ParsedIamrole) -> (Tags, Vec<Finding>) {
    let (mut tags, mut findings) = (Tags::new(), Vec::new());
    let path = || FieldPath::annotation(TAGS);
    for (position, entry) in entries(role).enumerate() {
        let ignored = |why| {
            Finding::warning(
                Rule::IamTag,
                path(),
                format!("{} is ignored: {why}", quoted(entry)),
            )
        };
        let refused =
            |why: &str| Finding::refusal(Rule::IamTag, path(), format!("{}: {why}", quoted(entry)));
        if position == MOST_CHOSEN {
            findings.push(refused(
                "a role has room for only 42 tags beside Portreeve's; remove some",
            ));
            break;
        }
        let pair = entry
            .split_once('=')
            .filter(|(_, value)| !value.contains('='));
        let Some((key, value)) = pair else {
            findings.push(ignored("write KEY=VALUE, with one =, and ;; between tags"));
            continue;
        };
        if is_reserved(key) {
            findings.push(ignored("that tag says who owns the role"));
        } else if tag(&tags, key).is_some() {
            findings.push(ignored("the key is already given"));
        } else if let Some(why) = tag_problem(key, value) {
            findings.push(refused(&why));
        } else {
            tags.insert(key.to_owned(), value.to_owned());
        }
    }
    (tags, findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam_sync::fixtures::{annotated, role};

    #[test]
    fn a_team_cannot_set_the_tags_that_prove_ownership() {
        let text = "team=a;;TEAM=b;;namespace=other;;Portreeve.dev/name=x;;a=b=c;;bad=*";
        let (tags, findings) = team_tags(&annotated(role("shop", "api"), TAGS, text));
        assert_eq!(tags, Tags::from([("team".into(), "a".into())]));
        let refuses: Vec<_> = findings.iter().map(Finding::refuses).collect();
        assert_eq!(refuses, [false, false, false, false, true]);
    }

    #[test]
    fn a_tag_holds_only_the_characters_that_iam_takes() {
        let refused = |text| {
            !team_tags(&annotated(role("shop", "api"), TAGS, text))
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
