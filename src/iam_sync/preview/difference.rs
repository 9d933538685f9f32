//! Each write as the lines that it would take from a role and add to it.

use serde::Serialize;
use serde_json::Value;

use crate::{
    aws::iam::{Association, AssociationChange, Change, Grants, RoleSettings, Tags, tag},
    iam_sync::controller::{plan::Observed, steps::Steps},
    role::document::{self, one_or_many, statements},
};

/// One call to IAM or EKS.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct PlannedCall {
    pub call: &'static str,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

/// In the order in which they would be made.
pub fn steps(steps: &Steps, observed: Option<&Observed>) -> Vec<PlannedCall> {
    let role = observed
        .map(|it| it.role.settings.clone())
        .unwrap_or_default();
    let grants = observed.map(|it| it.grants.clone()).unwrap_or_default();
    let mut calls = writes(steps.role.writes(), &role, &grants);
    let associations = steps.associations.writes();
    calls.extend(associations.map(|it| association(it, &steps.role_arn)));
    calls
}

pub fn association(change: &AssociationChange, role_arn: &str) -> PlannedCall {
    let key = change.key();
    let line = |role: &str| {
        format!(
            "association of {} in the cluster {} with {role}",
            key.service_account, key.cluster
        )
    };
    let held = |it: &Association| {
        let extras = [
            it.target_role_arn
                .as_ref()
                .map(|arn| format!("target role {arn}")),
            it.has_policy.then(|| "a session policy".to_owned()),
            (!it.has_session_tags).then(|| "no session tags".to_owned()),
        ];
        let all = [line(&it.role_arn)]
            .into_iter()
            .chain(extras.into_iter().flatten());
        vec![Vec::from_iter(all).join(", ")]
    };
    let (removed, added) = match change {
        AssociationChange::Create(..) => (Vec::new(), vec![line(role_arn)]),
        AssociationChange::Repair(it) => (held(it), vec![line(role_arn)]),
        AssociationChange::Delete(it) => (held(it), Vec::new()),
    };
    PlannedCall {
        call: change.action(),
        removed,
        added,
    }
}

pub fn writes<'a>(
    changes: impl Iterator<Item = &'a Change>,
    role: &RoleSettings,
    grants: &Grants,
) -> Vec<PlannedCall> {
    let write = |change: &Change| {
        let (before, after) = sides(change, role, grants);
        let only = |these: &[String], those: &[String]| {
            these
                .iter()
                .filter(|line| !those.contains(line))
                .cloned()
                .collect()
        };
        PlannedCall {
            call: change.action(),
            removed: only(&before, &after),
            added: only(&after, &before),
        }
    };
    changes.map(write).collect()
}

/// What the change touches, before and after.
fn sides(change: &Change, role: &RoleSettings, grants: &Grants) -> (Vec<String>, Vec<String>) {
    let inline = |name: &str| grants.inline.get(name).unwrap_or(&Value::Null);
    let held_tags = |keys: Vec<&String>| {
        let held = |key: &String| Some((key.clone(), tag(&role.tags, key)?.to_owned()));
        tags(&keys.into_iter().filter_map(held).collect())
    };
    match change {
        Change::Create(new) => {
            let trust = documents("trust", &Value::Null, &new.trust).1;
            (
                Vec::new(),
                [trust, boundary(new.boundary.as_ref()), tags(&new.tags)].concat(),
            )
        }
        Change::SetDetails {
            description,
            session_seconds,
        } => (
            details(&role.description, role.session_seconds),
            details(description, *session_seconds),
        ),
        Change::SetTrust(new) => documents("trust", &role.trust, new),
        Change::SetBoundary(arn) => (boundary(role.boundary.as_ref()), boundary(Some(arn))),
        Change::Tag(new) => (held_tags(new.keys().collect()), tags(new)),
        Change::Untag(keys) => (held_tags(keys.iter().collect()), Vec::new()),
        Change::PutPolicy { name, document } => documents(name, inline(name), document),
        Change::DeletePolicy(name) => documents(name, inline(name), &Value::Null),
        Change::Attach(arn) => (Vec::new(), vec![arn.clone()]),
        Change::Detach(arn) => (vec![arn.clone()], Vec::new()),
        Change::Delete => (Vec::new(), Vec::new()),
    }
}

fn tags(tags: &Tags) -> Vec<String> {
    tags.iter()
        .map(|(key, value)| format!("tag {key}={value}"))
        .collect()
}

fn boundary(arn: Option<&String>) -> Vec<String> {
    Vec::from_iter(arn.map(|arn| format!("boundary {arn}")))
}

fn details(description: &str, session_seconds: i32) -> Vec<String> {
    vec![
        format!("description {description:?}"),
        format!("sessions of up to {session_seconds} s"),
    ]
}

/// The statements that each has and the other lacks, by meaning and not by spelling.
fn documents(label: &str, old: &Value, new: &Value) -> (Vec<String>, Vec<String>) {
    let alone = |statement: &Value| serde_json::json!({"Statement": [statement]});
    let lines = |this: &Value, other: &Value| {
        let others: Vec<_> = statements(other).iter().map(alone).collect();
        let is_own = |it: &&Value| !others.iter().any(|other| document::same(&alone(it), other));
        let version = this.get("Version").filter(|_| !other.is_null());
        let version = version.map(|version| format!("Version {}", listed(version)));
        let own = statements(this).iter().filter(is_own).map(sentence);
        version
            .into_iter()
            .chain(own)
            .map(|line| format!("{label}: {line}"))
            .collect()
    };
    (lines(old, new), lines(new, old))
}

fn sentence(statement: &Value) -> String {
    let parts = [
        ("Effect", ""),
        ("Action", ""),
        ("NotAction", "all but "),
        ("Resource", "on "),
        ("NotResource", "on all but "),
        ("Principal", "for "),
        ("NotPrincipal", "for all but "),
        ("Condition", "when "),
        ("Sid", "as "),
    ];
    let part =
        |(field, lead): (&str, &str)| Some(format!("{lead}{}", listed(statement.get(field)?)));
    parts
        .into_iter()
        .filter_map(part)
        .collect::<Vec<_>>()
        .join(" ")
}

fn listed(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(_) => one_or_many(value)
            .iter()
            .map(listed)
            .collect::<Vec<_>>()
            .join(", "),
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| format!("{name} {}", listed(value));
            fields.iter().map(field).collect::<Vec<_>>().join(" and ")
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_statements_whose_meaning_differs_are_shown() {
        let old = json!({"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": "s3:GetObject", "Resource": ["b", "a"]},
            {"Effect": "Allow", "Action": "sqs:*", "Resource": "*"},
        ]});
        let document = json!({"Version": "2012-10-17", "Statement": [
            {"Effect": "Deny", "NotAction": ["sqs:A", "sqs:B"], "Resource": "*",
             "Condition": {"Bool": {"aws:SecureTransport": "false"}}},
            {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["a", "b"]},
        ]});
        let grants = Grants {
            inline: [("custom".into(), old)].into(),
            ..Grants::default()
        };
        let change = Change::PutPolicy {
            name: "custom".into(),
            document,
        };
        let write = writes([change].iter(), &RoleSettings::default(), &grants).remove(0);
        assert_eq!(write.removed, ["custom: Allow sqs:* on *"]);
        let denial = "custom: Deny all but sqs:A, sqs:B on * when Bool aws:SecureTransport false";
        assert_eq!(write.added, [denial]);
    }

    #[test]
    fn a_tag_shows_the_value_that_it_replaces() {
        let tags = [("TEAM".into(), "a".into()), ("kept".into(), "k".into())].into();
        let role = RoleSettings {
            tags,
            ..RoleSettings::default()
        };
        let change = Change::Tag([("team".into(), "b".into())].into());
        let write = writes([change].iter(), &role, &Grants::default()).remove(0);
        assert_eq!(
            [write.removed, write.added],
            [["tag team=a"], ["tag team=b"]]
        );
    }
}
