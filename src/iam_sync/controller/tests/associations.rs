//! Which associations are looked for, and whose they are.

use super::*;
use crate::{
    aws::iam::{Association, AssociationKey},
    iam_sync::controller::{
        associations::{ObservedAssociations, Sought},
        ownership::Owner,
        status::Revision,
    },
    role::iamrole::parsed::POD_IDENTITY,
};

fn on_eks(cluster: Option<&str>) -> Settings {
    let mut settings = settings(&[]);
    Arc::make_mut(&mut settings.config).eks_cluster = cluster.map(str::to_owned);
    settings
}

#[test]
fn another_cluster_takes_the_associations_over_and_no_cluster_takes_none_away() {
    let mut api = annotated(role("shop", "api"), POD_IDENTITY, "api");
    api.recorded.associations = ["prod/api", "prod/old", "../x", "prod"]
        .map(String::from)
        .into();
    let sought = |cluster| {
        let Sought { wanted, unwanted } = Sought::new(&api, None, &on_eks(cluster));
        [wanted, unwanted]
            .map(|keys| Vec::from_iter(keys.iter().map(ToString::to_string)).join(" "))
    };
    assert_eq!(sought(Some("prod")), ["prod/api", "prod/old"]);
    assert_eq!(sought(Some("next")), ["next/api", "prod/api prod/old"]);
    assert_eq!(sought(None), ["", "prod/old"]);
}

#[test]
fn only_all_three_owner_tags_make_an_association_the_iamroles() {
    let owner = Owner::new(&role("shop", "api"), &on_eks(None));
    let key = AssociationKey {
        cluster: "prod".into(),
        service_account: "api".into(),
    };
    let removals = |edit: &dyn Fn(&mut Association)| {
        let mut held = Association {
            key: key.clone(),
            id: "a-1".into(),
            role_arn: "arn".into(),
            target_role_arn: None,
            has_policy: false,
            has_session_tags: true,
            add_on: None,
            tags: owner.tags(),
        };
        edit(&mut held);
        let mut observed = ObservedAssociations::default();
        observed.sought.unwanted.insert(key.clone());
        observed.found.push(held);
        observed.plan(&owner, "arn").removals.len()
    };
    assert_eq!(removals(&|_| ()), 1);
    assert_eq!(removals(&|it| it.add_on = Some("arn".into())), 0);
    for tag in ["cluster", "namespace", "name"].map(|it| format!("portreeve.dev/{it}")) {
        assert_eq!(removals(&|it| _ = it.tags.remove(&tag)), 0);
        assert_eq!(
            removals(&|it| _ = it.tags.insert(tag.clone(), "other".into())),
            0
        );
    }
}

#[test]
fn a_role_without_the_new_fields_keeps_its_stored_hashes() {
    let api = role("shop", "api");
    let first_release = crate::iam_sync::naming::short_hash("[null,null]", 16);
    assert_eq!(Revision::from_role(&api).annotations, first_release);
    let fields = json!(desired(&api, &on_eks(Some("prod"))));
    assert_eq!(fields, json!(desired(&api, &on_eks(None))));
    assert!(
        fields
            .get("asked_policies")
            .or(fields.get("awaits_service_accounts"))
            .is_none()
    );
}

#[test]
fn an_unread_cluster_holds_up_removals_only_if_it_may_have_an_unwanted_association() {
    let failures = |recorded: &str| {
        let mut api = annotated(role("shop", "api"), POD_IDENTITY, "api");
        api.recorded.associations = vec![recorded.into()];
        let observed = ObservedAssociations {
            sought: Sought::new(&api, None, &on_eks(Some("prod"))),
            unread: [("prod".into(), "throttled".into())].into(),
            ..ObservedAssociations::default()
        };
        observed.removal_failures()
    };
    assert_eq!(failures("prod/api"), [""; 0]);
    assert_eq!(failures("prod/old"), ["throttled"]);
}
