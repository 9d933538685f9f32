//! Wrong settings, stale reads and writes that keep failing.

use super::{policies::attaching, *};

#[tokio::test]
async fn no_mishap_keeps_a_grant_or_loses_a_role() {
    let stack = &start_on_eks().await;
    create_policy(stack, "lake-read", &allowing("s3:GetObject")).await;
    a_policy_that_does_not_parse_is_not_attached(stack).await;
    a_stale_list_loses_no_mark(stack).await;
    a_move_fits_in_the_trust_policy(stack).await;
    the_record_stays_small_while_the_role_cannot_be_made(stack).await;
    two_roles_for_one_service_account_draw_a_warning(stack).await;
    an_association_goes_though_the_spec_trusts_its_name(stack).await;
    a_misspelt_cluster_takes_no_association(stack).await;
    a_revocation_does_not_wait_for_a_cluster_to_be_named(stack).await;
    a_later_ban_names_an_exempt_policy_that_is_attached(stack).await;
}

async fn exempt<'a>(stack: &'a Stack, name: &str) -> Subject<'a> {
    let api = Subject::fresh(stack, name).await;
    let spec = json!({"guardrails": ["teams"], "namespaces": [api.namespace], "reason": "Reads the lake.",
        "managedPolicies": [policy_arn("lake-*")]});
    put_in_force(stack, own("IamExemption", name, spec)).await;
    api
}

async fn a_policy_that_does_not_parse_is_not_attached(stack: &Stack) {
    let (api, mut text) = (exempt(stack, "unparsed").await, allowing("s3:GetObject"));
    text["Statement"][0]["Condition"] = json!({"StringEquals": {"aws:SourceVpc": []}});
    create_policy(stack, "lake-odd", &text).await;
    api.apply(attaching(api.with_irsa(), &["lake-odd"])).await;
    api.says("does not parse").await;
    assert_eq!(api.held().await.unwrap().attached, [""; 0]);
}

async fn a_stale_list_loses_no_mark(stack: &Stack) {
    let api = exempt(stack, "stale").await;
    api.ready(attaching(api.with_irsa(), &["lake-read"])).await;
    let none = "<ListAttachedRolePoliciesResponse><ListAttachedRolePoliciesResult><IsTruncated>false</IsTruncated>\
        <AttachedPolicies/></ListAttachedRolePoliciesResult></ListAttachedRolePoliciesResponse>";
    let stale = stack.iam_proxy().on(api.is_call("ListAttached")).times(1);
    stale.then(Fault::Answer(200, none.into()));
    api.edited(api.with_irsa()).await;
    api.edited(attaching(api.with_irsa(), &["lake-read"])).await;
    let ended = json!({"spec": {"expires": "2020-01-01"}});
    stack
        .patch("IamExemption", "", "stale", ended)
        .await
        .unwrap();
    api.until(|it| condition(it, "Restricted")["status"] == "True")
        .await;
    assert_eq!(api.held().await.unwrap().attached, [""; 0]);
}

fn trust_quota() -> Fault {
    Fault::aws(
        409,
        "LimitExceeded",
        "Cannot exceed quota for ACLSizePerRole: 2048",
    )
}

async fn a_move_fits_in_the_trust_policy(stack: &Stack) {
    let (api, names) = (
        Subject::fresh(stack, "fit").await,
        "api,web,jobs,cron,mail,feed",
    );
    api.ready(annotated(api.object(), IRSA, names)).await;
    let is_too_long = |call: &Call| {
        call.action == "UpdateAssumeRolePolicy"
            && call.param("PolicyDocument").replace(' ', "").len() > 2048
    };
    let quota = stack.iam_proxy().on(is_too_long).then(trust_quota());
    api.edited(api.with_pods(names)).await;
    assert_eq!((api.associations().len(), quota.hits().len()), (6, 0));
    quota.lift();
}

async fn the_record_stays_small_while_the_role_cannot_be_made(stack: &Stack) {
    let api = Subject::fresh(stack, "grow").await;
    stack
        .iam_proxy()
        .on(api.is_call("CreateRole"))
        .then(trust_quota());
    let mut status = Value::Null;
    for round in 0..8 {
        let names = Vec::from_iter((0..32).map(|n| format!("r{round}-{n}")));
        api.apply(api.with_pods(&names.join(","))).await;
        let has_them = |it: &Value| it["status"]["associations"].to_string().contains(&names[0]);
        status = api.until(has_them).await["status"].take();
    }
    assert!(
        status["associations"].as_array().unwrap().len() <= 160,
        "{status}"
    );
}

async fn two_roles_for_one_service_account_draw_a_warning(stack: &Stack) {
    let api = Subject::fresh(stack, "both").await;
    api.ready(api.with_irsa()).await;
    let second = Subject::new(stack, &api.namespace, "second");
    let warnings = second.apply(second.with_pods("api")).await;
    assert!(
        warnings.concat().contains("remove it from one"),
        "{warnings:?}"
    );
}

async fn an_association_goes_though_the_spec_trusts_its_name(stack: &Stack) {
    let api = Subject::fresh(stack, "hash").await;
    let mut object = api.with_pods("api");
    object["spec"]["AssumeRolePolicyDocument"] = api.ready(object.clone()).await.trust;
    api.edited(object.clone()).await;
    object["metadata"]["annotations"] = json!({});
    api.edited(object).await;
    assert_eq!(api.associations().len(), 0);
}

async fn a_misspelt_cluster_takes_no_association(stack: &Stack) {
    let api = Subject::fresh(stack, "typo").await;
    let before = (api.ready(api.with_pods("api")).await, api.associations());
    for (cluster, fault, said) in [
        (
            "prdo",
            Fault::eks(404, "ResourceNotFoundException"),
            "no cluster",
        ),
        (
            "pord",
            Fault::eks(403, "AccessDeniedException"),
            "AccessDenied",
        ),
    ] {
        let is_there = move |call: &Call| call.path.starts_with(&format!("/clusters/{cluster}/"));
        stack.iam_proxy().on(is_there).then(fault);
        put_in_force(stack, changed(settings(), json!({"eksCluster": cluster}))).await;
        api.says(said).await;
        assert_eq!((api.held().await.unwrap(), api.associations()), before);
    }
}

fn changed(mut object: Value, spec: Value) -> Value {
    json_patch::merge(&mut object["spec"], &spec);
    object
}

async fn a_revocation_does_not_wait_for_a_cluster_to_be_named(stack: &Stack) {
    put_in_force(stack, changed(settings(), json!({"eksCluster": null}))).await;
    let api = exempt(stack, "revoked").await;
    let both = annotated(api.object(), IRSA, "api, old");
    api.ready(attaching(both, &["lake-read"])).await;
    api.apply(annotated(api.with_irsa(), PODS, "new")).await;
    api.says("eksCluster").await;
    let held = api.held().await.unwrap();
    let trusts = [":api", ":old"].map(|it| held.trust.to_string().contains(it));
    assert_eq!((held.attached.len(), trusts), (0, [true, false]));
}

async fn a_later_ban_names_an_exempt_policy_that_is_attached(stack: &Stack) {
    let api = exempt(stack, "later").await;
    create_policy(stack, "lake-write", &allowing("s3:PutObject")).await;
    api.ready(attaching(api.with_irsa(), &["lake-write"])).await;
    let ban = json!({"forbidden": [{"actions": ["s3:PutObject"]}]});
    put_in_force(stack, changed(teams(), ban)).await;
    restart(stack).await;
    api.says("lake-write stays attached").await;
}
