mod ceilings;
mod cuts;
mod escalation;
mod exemptions;
mod platform;
mod policies;
mod properties;
mod shared_prefixes;

use super::*;
use crate::{
    iam_sync::fixtures::{annotated, created_at, role, settings},
    role::iamrole::parsed::{ADDITIONAL_ROLE, DELETION_POLICY, SERVICE_ACCOUNTS},
};

fn refusals(
    role: &ParsedIamrole,
    trigger: Trigger,
    stored: &[ParsedIamrole],
    settings: Settings,
) -> Vec<String> {
    let stored = super::NamespaceRoles::new(stored.iter().cloned().map(Arc::new).collect());
    let subject = RoleInNamespace {
        role,
        namespace: &NamespaceInfo::named("shop"),
        stored: &stored,
    };
    let findings = judge(
        subject,
        trigger,
        &Rules {
            settings,
            ..Rules::default()
        },
    )
    .findings;
    findings
        .iter()
        .filter(|finding| finding.refuses())
        .map(Finding::to_string)
        .collect()
}

#[track_caller]
fn assert_only(refusals: Vec<String>, expected: &str) {
    assert!(
        refusals.len() == 1 && refusals[0].contains(expected),
        "{refusals:?}"
    );
}

#[test]
fn a_fresh_install_is_closed_and_says_how_to_open_it() {
    assert_only(
        refusals(
            &role("shop", "api"),
            Trigger::Create,
            &[],
            Settings::default(),
        ),
        "IamGuardrail",
    );
}

#[test]
fn a_config_map_with_a_bad_number_is_not_half_obeyed() {
    let broken = settings(&[("iam.role.max.limit.per.namespace", "ten")]);
    assert_only(
        refusals(&role("shop", "api"), Trigger::Create, &[], broken),
        "is not a whole number",
    );
}

#[test]
fn over_quota_only_the_newest_is_held_back_and_it_can_still_be_edited() {
    let stored = [
        created_at(role("shop", "z-old"), 1),
        created_at(role("shop", "a-new"), 2),
    ];
    let judged = |role, trigger| refusals(role, trigger, &stored, settings(&[]));
    assert!(judged(&stored[0], Trigger::Sync).is_empty());
    assert_only(
        judged(&stored[1], Trigger::Sync),
        "only 1 role is allowed per namespace",
    );
    assert!(judged(&stored[1], Trigger::Update { before: &stored[1] }).is_empty());
    assert_only(
        judged(&role("shop", "third"), Trigger::Create),
        "only 1 role",
    );
}

#[test]
fn within_one_second_the_role_that_exists_keeps_its_place() {
    let mut stored = [
        created_at(role("shop", "a"), 1),
        created_at(role("shop", "z"), 1),
    ];
    stored[1].recorded.id = Some("AROA1".into());
    assert!(refusals(&stored[1], Trigger::Sync, &stored, settings(&[])).is_empty());
    assert_only(
        refusals(&stored[0], Trigger::Sync, &stored, settings(&[])),
        "only 1 role",
    );
}

#[test]
fn an_additional_role_has_its_own_quota_and_cannot_cross_into_a_full_one() {
    let extra = created_at(annotated(role("shop", "extra"), ADDITIONAL_ROLE, "ro"), 1);
    let stored = [extra.clone(), created_at(role("shop", "api"), 2)];
    assert!(refusals(&extra, Trigger::Create, &stored, settings(&[])).is_empty());
    let crossed = created_at(role("shop", "extra"), 1);
    assert_only(
        refusals(
            &crossed,
            Trigger::Update { before: &extra },
            &stored,
            settings(&[]),
        ),
        "only 1 role",
    );
}

#[test]
fn rules_for_names_and_switches_bind_only_new_values() {
    let odd = annotated(role("shop", &"n".repeat(53)), DELETION_POLICY, "retain");
    assert_eq!(refusals(&odd, Trigger::Create, &[], settings(&[])).len(), 2);
    assert!(refusals(&odd, Trigger::Update { before: &odd }, &[], settings(&[])).is_empty());
    assert!(odd.retains());
}

#[test]
fn a_service_account_is_a_plain_name_with_one_role() {
    let roomy = || settings(&[("iam.role.max.limit.per.namespace", "9")]);
    let using = |name, accounts| annotated(role("shop", name), SERVICE_ACCOUNTS, accounts);
    let stored = [using("first", "web, api")];
    assert_only(
        refusals(&using("second", "api"), Trigger::Create, &stored, roomy()),
        "\"first\" already uses",
    );
    assert_only(
        refusals(&using("second", "${x}"), Trigger::Sync, &[], roomy()),
        "not a ServiceAccount's name",
    );
}

#[test]
fn an_object_with_no_spec_is_refused_by_name() {
    let empty = ParsedIamrole::take_from(&mut serde_json::json!({"metadata": {"name": "empty"}}));
    assert_only(
        refusals(&empty, Trigger::Sync, &[], settings(&[])),
        "spec.PolicyDocument: is missing",
    );
}
