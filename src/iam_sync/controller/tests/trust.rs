//! What lands, and what waits, when the trust policy cannot be written as declared.

use serde_json::Value;

use super::*;
use crate::{iam_sync::trust, role::document::statements};

const DEPLOYER: &str = "arn:aws:iam::111122223333:role/deployer";
const ID: &str = "AROAEXAMPLEDELETED123";

fn allowing(actions: &[&str]) -> Value {
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]})
}

/// A role with two S3 actions that trusts these ServiceAccounts and principals.
fn trusting(service_accounts: &str, principals: &[&str]) -> Desired {
    let grant =
        |arn| json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": arn}});
    let role = ParsedIamrole::take_from(&mut json!({
        "metadata": {"namespace": "shop", "name": "api", "annotations": {SERVICE_ACCOUNTS: service_accounts}},
        "spec": {
            "PolicyDocument": allowing(&["s3:GetObject", "s3:DeleteObject"]),
            "AssumeRolePolicyDocument": {"Statement": Value::from_iter(principals.iter().map(grant))},
        },
    }));
    let issuer = "https://oidc.eks.eu-central-1.amazonaws.com/id/0123456789ABCDEF0123456789ABCDEF";
    desired(&role, &settings(&[("k8s.cluster.oidc.issuer.url", issuer)]))
}

/// As IAM shows the role once `DEPLOYER` has been deleted.
fn after_the_deletion(desired: &Desired) -> Observed {
    let mut held = synced(desired);
    let trust = &mut held.role.settings.trust;
    *trust = trust.to_string().replace(DEPLOYER, ID).parse().unwrap();
    held.trusted_principals = vec![DEPLOYER.into()];
    held
}

fn calls(desired: &Desired, held: &Observed) -> Vec<&'static str> {
    let plan = plan(desired, Some(held)).unwrap();
    plan.writes().map(Change::action).collect()
}

#[test]
fn only_a_narrowing_is_written_before_the_trust_policy() {
    let mut held = synced(&trusting("web", &[]));
    let order = |held: &Observed, actions: &[&str]| {
        let policy = allowing(actions);
        calls(
            &Desired {
                policy,
                ..trusting("other", &[])
            },
            held,
        )
    };
    let (narrowing, widening) = (
        ["PutRolePolicy", "UpdateAssumeRolePolicy"],
        ["UpdateAssumeRolePolicy", "PutRolePolicy"],
    );
    assert_eq!(order(&held, &["s3:GetObject"]), narrowing);
    assert_eq!(order(&held, &["s3:GetObject", "s3:PutObject"]), widening);
    assert_eq!(order(&held, &["s3:*"]), widening);

    let deny = json!({"Effect": "Deny", "Action": "sqs:*", "Resource": "*"});
    let live = &mut held.grants.inline.get_mut("custom").unwrap()["Statement"];
    live.as_array_mut().unwrap().push(deny);
    assert_eq!(order(&held, &["s3:GetObject"]), widening, "a Deny goes");
}

#[test]
fn a_deleted_principal_holds_back_widenings_and_is_not_written_again() {
    let desired = trusting("web", &[DEPLOYER]);
    let held = after_the_deletion(&desired);
    let with = |actions| Desired {
        policy: allowing(actions),
        ..desired.clone()
    };
    assert_eq!(calls(&desired, &held), [""; 0]);
    assert_eq!(calls(&with(&["s3:*"]), &held), [""; 0]);
    assert_eq!(calls(&with(&["s3:GetObject"]), &held), ["PutRolePolicy"]);
    let why = plan(&desired, Some(&held)).unwrap().withheld.unwrap().why;
    assert!(why.contains(DEPLOYER) && why.ends_with(&format!("trust-again={ID}")));
}

#[test]
fn the_rest_of_the_trust_policy_still_changes_and_the_deletion_is_remembered() {
    let mut held = Some(after_the_deletion(&trusting("web,old", &[DEPLOYER])));
    let mut desired = trusting("web", &[DEPLOYER]);
    desired.deleted_principals = plan(&desired, held.as_ref()).unwrap().deleted_principals;
    assert_eq!(sync(&mut held, &desired, usize::MAX), 1);
    assert_eq!(sync(&mut held, &desired, usize::MAX), 0);
    let trust = |held: &Option<Observed>| held.as_ref().unwrap().role.settings.trust.clone();
    assert_eq!(trust(&held), trusting("web", &[]).settings.trust);
    assert!(
        plan(&desired, None)
            .unwrap_err()
            .to_string()
            .contains(DEPLOYER)
    );

    desired.trust_again = vec!["AROAANEARLIERONE".into()];
    assert_eq!(sync(&mut held, &desired, usize::MAX), 0);
    desired.trust_again = vec![ID.into()];
    sync(&mut held, &desired, usize::MAX);
    assert_eq!(trust(&held), desired.settings.trust);
}

#[test]
fn a_deleted_principal_can_be_removed_or_replaced_by_another() {
    let held = after_the_deletion(&trusting("web", &[DEPLOYER]));
    for principals in [&[][..], &["arn:aws:iam::111122223333:role/other"]] {
        let desired = trusting("web", principals);
        let plan = plan(&desired, Some(&held)).unwrap();
        assert_eq!(plan.withheld, None);
        assert_eq!(plan.changes, [Change::SetTrust(desired.settings.trust)]);
    }
}

#[test]
fn a_principal_that_was_only_removed_by_hand_is_put_back() {
    let mut held = synced(&trusting("web", &[]));
    held.trusted_principals = vec![DEPLOYER.into()];
    assert_eq!(
        calls(&trusting("web", &[DEPLOYER]), &held),
        ["UpdateAssumeRolePolicy"]
    );
}

#[test]
fn removing_the_last_service_account_revokes_it() {
    let (mut held, nobody) = (Some(synced(&trusting("web", &[]))), trusting("", &[]));
    assert_eq!(sync(&mut held, &nobody, usize::MAX), 1);
    assert_eq!(sync(&mut held, &nobody, usize::MAX), 0);
    assert!(!crate::role::document::grants(
        &held.unwrap().role.settings.trust
    ));
    assert_eq!(
        plan(&nobody, None).unwrap_err().to_string(),
        trust::TrustError::Missing.to_string()
    );
}

#[test]
fn a_role_that_already_has_a_statement_for_each_service_account_is_not_rewritten() {
    let desired = trusting("a,b,c,d,e,f,g", &[]);
    let mut held = synced(&desired);
    assert_eq!(statements(&held.role.settings.trust).len(), 1);
    held.role.settings.trust = desired.trust_long_form.clone().unwrap();
    assert_eq!(calls(&desired, &held), [""; 0]);
}

#[test]
fn a_role_that_is_held_back_can_lose_trust_but_not_gain_it() {
    let held = synced(&trusting("web,old", &[DEPLOYER]));
    let narrowing = |desired| crate::iam_sync::controller::plan::narrowing(&desired, &held);
    let fewer = trusting("web", &[]);
    let expected = [Change::SetTrust(fewer.settings.trust.clone())];
    assert_eq!(narrowing(fewer), expected);
    assert_eq!(narrowing(trusting("web,old", &[DEPLOYER])), []);
    assert_eq!(narrowing(trusting("web,new", &[DEPLOYER])), []);
}
