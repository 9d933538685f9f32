//! The pure half of a sync, against a model of one IAM role.

mod associations;
mod denies;
mod trust;

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    intent::{Desired, intent},
    ownership::{Ownership, ownership},
    plan::{Observed, deletion, plan},
    *,
};
use crate::{
    aws::iam::{Change, Grants, Role, RoleSettings},
    iam_sync::fixtures::{annotated, created_at, role, settings},
    model::{NamespaceInfo, Rule},
    role::iamrole::parsed::{DELETION_POLICY, PAUSED, ParsedIamrole, SERVICE_ACCOUNTS, TAGS},
};

fn in_namespace<T>(
    role: &ParsedIamrole,
    stored: &[ParsedIamrole],
    ask: impl FnOnce(RoleInNamespace) -> T,
) -> T {
    let stored =
        crate::iam_sync::judge::NamespaceRoles::new(stored.iter().cloned().map(Arc::new).collect());
    ask(RoleInNamespace {
        role,
        namespace: &NamespaceInfo::named(&role.key.namespace),
        stored: &stored,
    })
}

fn desired(role: &ParsedIamrole, settings: &Settings) -> Desired {
    match in_namespace(role, &[], |subject| intent(subject, &[], settings)) {
        Intent::Keep(desired) => *desired,
        other => panic!("{other:?}"),
    }
}

fn found(name: &str, settings: RoleSettings) -> Role {
    Role {
        name: name.into(),
        id: "AROA1".into(),
        arn: "arn".into(),
        settings,
    }
}

fn apply(held: &mut Option<Observed>, change: &Change) {
    let Some(Observed { role, grants, .. }) = held else {
        let Change::Create(settings) = change else {
            panic!("no role for {change:?}")
        };
        let role = found("k8s-api", settings.clone());
        *held = Some(Observed {
            is_settling: false,
            role,
            grants: Grants::default(),
            unwanted_policies: BTreeMap::new(),
            trusted_principals: Vec::new(),
        });
        return;
    };
    match change.clone() {
        Change::Tag(tags) => role.settings.tags.extend(tags),
        Change::Untag(keys) => role.settings.tags.retain(|key, _| !keys.contains(key)),
        Change::PutPolicy { name, document } => _ = grants.inline.insert(name, document),
        Change::DeletePolicy(name) => _ = grants.inline.remove(&name),
        Change::Attach(arn) => _ = grants.attached.insert(arn),
        Change::Detach(arn) => _ = grants.attached.remove(&arn),
        Change::SetTrust(trust) => role.settings.trust = trust,
        other => panic!("unexpected {other:?}"),
    }
}

/// Makes at most `writes` writes, and returns how many the plan had.
fn sync(held: &mut Option<Observed>, desired: &Desired, writes: usize) -> usize {
    let plan = plan(desired, held.as_ref()).unwrap();
    plan.writes()
        .take(writes)
        .for_each(|change| apply(held, change));
    plan.writes().count()
}

fn synced(desired: &Desired) -> Observed {
    let mut held = None;
    sync(&mut held, desired, usize::MAX);
    held.unwrap()
}

#[test]
fn whatever_write_is_the_last_before_a_crash_nothing_of_ours_is_left_behind() {
    let version = |name: &str| {
        let role = annotated(role("shop", "api"), TAGS, &format!("{name}=1"));
        desired(&role, &settings(&[("iam.managed.policies", name)]))
    };
    for writes in 0..7 {
        let mut held = Some(synced(&version("first")));
        apply(
            &mut held,
            &Change::Tag([("foreign".into(), "1".into())].into()),
        );
        apply(&mut held, &Change::Attach("foreign".into()));
        sync(&mut held, &version("second"), writes);
        sync(&mut held, &version("third"), usize::MAX);
        assert_eq!(sync(&mut held, &version("third"), 0), 0, "after {writes}");

        let mut expected = synced(&version("third"));
        expected
            .role
            .settings
            .tags
            .insert("foreign".into(), "1".into());
        expected.grants.attached.insert("foreign".into());
        assert_eq!(held, Some(expected), "after {writes}");
    }
}

#[test]
fn the_stored_form_of_the_tags_is_fixed() {
    let role = annotated(role("shop", "api"), TAGS, "ABC=1");
    let tags = synced(&desired(&role, &settings(&[]))).role.settings.tags;
    let expected = json!({
        "ABC": "1", "managedBy": "iam-manager", "Namespace": "shop", "Cluster": "demo",
        "portreeve.dev/cluster": "demo", "portreeve.dev/namespace": "shop",
        "portreeve.dev/name": "api", "portreeve.dev/tags": "ba7816",
    });
    assert_eq!(json!(tags), expected);
}

#[test]
fn added_grants_are_reported_or_pruned_and_denials_always_stay() {
    let mut desired = desired(&role("shop", "api"), &settings(&[]));
    let mut held = synced(&desired);
    held.grants
        .inline
        .insert("wide".into(), json!({"Statement": {"Effect": "Allow"}}));
    held.grants.inline.insert(
        "AWSRevokeOlderSessions".into(),
        json!({"Statement": {"Effect": "Deny"}}),
    );
    held.grants
        .attached
        .extend(["admin".into(), "quarantine".into()]);
    let quarantine = json!({"Statement": {"Effect": "Deny"}});
    held.unwanted_policies
        .insert("quarantine".into(), quarantine);
    let kept = plan(&desired, Some(&held)).unwrap();
    assert_eq!(
        (kept.changes, kept.added_grants),
        (vec![], vec!["wide".into(), "admin".into()])
    );

    desired.prune = true;
    let pruned = plan(&desired, Some(&held)).unwrap().changes;
    assert_eq!(
        pruned,
        [
            Change::DeletePolicy("wide".into()),
            Change::Detach("admin".into())
        ]
    );
    let last = [
        Change::DeletePolicy("AWSRevokeOlderSessions".into()),
        Change::Delete,
    ];
    assert!(deletion(&held.grants).ends_with(&last));
}

#[test]
fn a_policy_whose_name_iam_spells_otherwise_is_the_same_policy() {
    let spelt = |name| {
        let keys = [
            "iam.managed.policies",
            "iam.managed.permission.boundary.policy",
        ];
        desired(
            &role("shop", "api"),
            &settings(&keys.map(|key| (key, name))),
        )
    };
    let held = synced(&spelt("Shared"));
    assert_eq!(
        plan(&spelt("shared"), Some(&held)).unwrap(),
        Default::default()
    );
}

#[test]
fn an_edit_may_not_newly_reach_the_accounts_dynamodb_but_a_first_write_may() {
    let settings = settings(&[("iam.policy.dynamodb.same.account.disallow", "true")]);
    let before = desired(&role("shop", "api"), &settings);
    let policy =
        json!({"Statement": [{"Effect": "Allow", "Action": "dynamodb:Query", "Resource": "*"}]});
    let after = Desired {
        policy,
        ..before.clone()
    };
    assert!(
        plan(&after, Some(&synced(&before)))
            .unwrap_err()
            .to_string()
            .contains("DynamoDB")
    );
    assert!(
        plan(&after, Some(&synced(&after)))
            .unwrap()
            .changes
            .is_empty()
    );
}

#[test]
fn every_arn_is_in_the_regions_partition() {
    let settings = settings(&[
        ("aws.region", "cn-north-1"),
        ("iam.managed.policies", "shared"),
        ("k8s.cluster.oidc.issuer.url", "https://oidc.example.com/1"),
    ]);
    let desired = desired(
        &annotated(role("shop", "api"), SERVICE_ACCOUNTS, "api"),
        &settings,
    );
    let count = |prefix| format!("{desired:?}").matches(prefix).count();
    assert_eq!(
        (count("arn:aws-cn:iam::111122223333:"), count("arn:aws:iam")),
        (4, 0)
    );
}

#[test]
fn credentials_for_another_account_than_the_config_maps_hold_everything() {
    let elsewhere = settings(&[("aws.accountId", "999999999999")]);
    let held = in_namespace(&role("shop", "api"), &[], |subject| {
        intent(subject, &[], &elsewhere)
    });
    assert!(matches!(held, Intent::Hold(Hold::Waiting(why)) if why.contains("999999999999")));
}

#[test]
fn a_deleted_object_keeps_its_role_only_when_retained_or_paused() {
    let deleting = |name, value| {
        let role = ParsedIamrole {
            deleting: true,
            ..annotated(role("shop", "api"), name, value)
        };
        let refused = [crate::model::Finding::refusal(
            Rule::Malformed,
            Default::default(),
            "no",
        )];
        in_namespace(&role, &[], |subject| {
            intent(subject, &refused, &settings(&[]))
        })
    };
    assert_eq!(
        deleting("other", "x"),
        Intent::Delete {
            name: "k8s-api".into()
        }
    );
    assert_eq!(deleting(DELETION_POLICY, "Retain"), Intent::Retain);
    assert!(matches!(
        deleting(PAUSED, "true"),
        Intent::Hold(Hold::StandingBy(_))
    ));
}

/// Whose the role `name` with these tags is, as `role` sees it: `OWN`, `ADOPT`, or why neither.
fn whose(
    name: &str,
    tags: &str,
    role: &ParsedIamrole,
    stored: &[ParsedIamrole],
    settings: &Settings,
) -> String {
    let tags = tags
        .split_whitespace()
        .filter_map(|tag| tag.split_once('='));
    let tags = tags
        .map(|(key, value)| (key.replace("p/", "portreeve.dev/"), value.into()))
        .collect();
    let found = found(
        name,
        RoleSettings {
            tags,
            ..Default::default()
        },
    );
    match in_namespace(role, stored, |subject| ownership(&found, subject, settings)) {
        Ownership::Own => "OWN".into(),
        Ownership::Adoptable => "ADOPT".into(),
        Ownership::Foreign(why) => why,
    }
}

#[test]
fn tags_decide_who_owns_a_role_and_a_recorded_id_only_fills_a_gap() {
    let fresh = role("a", "b-c");
    let mut recorded = fresh.clone();
    recorded.recorded.id = Some("AROA1".into());
    for (tags, when_fresh, when_recorded) in [
        ("p/cluster=demo p/namespace=a p/name=b-c", "OWN", "OWN"),
        (
            "p/cluster=demo p/namespace=a-b p/name=c",
            "another Iamrole",
            "another Iamrole",
        ),
        (
            "p/cluster=other p/namespace=a p/name=b-c",
            "another cluster",
            "another cluster",
        ),
        ("p/namespace=a p/name=b-c", "another cluster", "OWN"),
        (
            "managedBy=iam-manager Namespace=a p/cluster=demo p/name=x",
            "another Iamrole",
            "another Iamrole",
        ),
        ("", "neither", "neither"),
        ("Namespace=a Cluster=demo", "neither", "neither"),
        (
            "managedBy=iam-manager Namespace=a Cluster=demo",
            "ADOPT",
            "ADOPT",
        ),
        ("managedBy=iam-manager Namespace=a", "ADOPT", "ADOPT"),
        (
            "managedBy=iam-manager namespace=b",
            "another namespace",
            "another namespace",
        ),
        (
            "managedBy=iam-manager Namespace=a Cluster=other",
            "another cluster",
            "another cluster",
        ),
        ("managedBy=iam-manager", "no Namespace tag", "ADOPT"),
    ] {
        for (role, expected) in [(&fresh, when_fresh), (&recorded, when_recorded)] {
            let verdict = whose("k8s-b-c", tags, role, &[], &settings(&[]));
            assert!(verdict.contains(expected), "{tags}: {verdict}");
        }
    }
    let verdict = whose(
        "K8S-b-c",
        "managedBy=iam-manager Namespace=a",
        &fresh,
        &[],
        &settings(&[]),
    );
    assert!(verdict.contains("only in case"), "{verdict}");
}

#[test]
fn a_team_cannot_type_its_way_into_another_clusters_role() {
    let nameless = settings(&[("k8s.cluster.name", "")]);
    let tags = "managedBy=iam-manager Namespace=shop Cluster=prod";
    let mut api = annotated(role("shop", "api"), TAGS, "Cluster=prod");
    assert!(whose("k8s-api", tags, &api, &[], &nameless).contains("another cluster"));
    api.recorded.id = Some("AROA1".into());
    assert_eq!(whose("k8s-api", tags, &api, &[], &nameless), "ADOPT");
}

#[test]
fn of_two_claimants_the_one_with_the_id_adopts_and_otherwise_the_older() {
    let one_name = settings(&[("iam.role.pattern", "k8s-{{ .Namespace }}")]);
    let tags = "managedBy=iam-manager Namespace=shop";
    let adopts = |both: &[ParsedIamrole; 2]| {
        both.each_ref()
            .map(|role| whose("k8s-shop", tags, role, both, &one_name) == "ADOPT")
    };
    let mut both = [
        created_at(role("shop", "old"), 1),
        created_at(role("shop", "new"), 2),
    ];
    assert_eq!(adopts(&both), [true, false]);
    both[1].recorded.id = Some("AROA1".into());
    assert_eq!(adopts(&both), [false, true]);
}

#[test]
fn a_label_or_a_status_that_no_verdict_reads_costs_no_verdict() {
    let inputs = |pattern, edit: fn(&mut ParsedIamrole, &mut NamespaceInfo)| {
        let (mut api, mut namespace) = (role("shop", "api"), NamespaceInfo::named("shop"));
        edit(&mut api, &mut namespace);
        let rules = Rules {
            settings: settings(&[("iam.role.pattern", pattern)]),
            ..Rules::default()
        };
        let stored = [api, role("shop", "web")].map(Arc::new);
        reevaluate::verdict_inputs(&stored, &namespace, &rules, std::hash::DefaultHasher::new())
    };
    let label = |api: &mut ParsedIamrole, namespace: &mut NamespaceInfo| {
        api.labels.insert("team".into(), "blue".into());
        api.recorded.has_added_grants = true;
        namespace.labels.insert("tier".into(), "1".into());
    };
    let (plain, by_label) = ("{{ .Name }}", "{{ .Labels.team }}");
    assert_eq!(inputs(plain, label), inputs(plain, |_, _| ()));
    assert_ne!(inputs(by_label, label), inputs(by_label, |_, _| ()));
    assert_ne!(
        inputs(plain, |api, _| api.generation = Some(2)),
        inputs(plain, |_, _| ())
    );
}

#[test]
fn a_role_past_a_limit_is_reported_briefly_and_left_as_it_is() {
    let huge = ParsedIamrole::take_from(&mut json!({
        "metadata": {"namespace": "shop", "name": "api"},
        "spec": {"PolicyDocument": {"Id": "x".repeat(500_000)}},
    }));
    let sync_inputs = SyncInputs {
        rules: Rules {
            settings: settings(&[]),
            ..Rules::default()
        },
        halt: None,
        outage: None,
    };
    let decide = |role| in_namespace(role, &[], |subject| sync_inputs.decide(subject).intent);
    let Intent::Hold(Hold::Refused(State::PolicyNotAllowed, why)) = decide(&huge) else {
        panic!("it is not held back")
    };
    assert!(why.starts_with("spec: ") && why.len() < 500, "{why}");
    let deleting = ParsedIamrole {
        deleting: true,
        ..huge.clone()
    };
    assert!(matches!(decide(&deleting), Intent::Delete { .. }));
}
