//! An association's life.

use super::*;

pub async fn all(stack: &Stack) {
    it_follows_the_role_is_repaired_and_goes_first(stack).await;
    someone_elses_is_named_and_left_alone(stack).await;
    trouble_with_eks_holds_up_no_revocation(stack).await;
    a_service_account_keeps_irsa_until_it_has_its_association(stack).await;
    a_restored_iamrole_finds_those_that_it_no_longer_names(stack).await;
    a_service_account_is_left_for_a_chart_to_make(stack).await;
}

fn accounts(subject: &Subject) -> Vec<Value> {
    let all = subject.associations().into_iter();
    all.map(|mut it| it["serviceAccount"].take()).collect()
}

async fn it_follows_the_role_is_repaired_and_goes_first(stack: &Stack) {
    let (api, eks, proxy) = (
        Subject::fresh(stack, "life").await,
        stack.eks(),
        stack.iam_proxy(),
    );
    eks.set_late(&api.role, true);
    api.apply(api.with_pods("api, web, jobs")).await;
    let status = api.says("some seconds to see a new role").await;
    assert_eq!(
        status["associations"],
        json!(["prod/api", "prod/jobs", "prod/web"])
    );
    let throttled = ["ListPodIdentityAssociations", CREATE].map(|action| {
        let fault = Fault::eks(429, "TooManyRequestsException");
        proxy.on_action(action).times(2).then(fault)
    });
    eks.set_late(&api.role, false);
    api.state("Ready").await;
    assert!(throttled.iter().all(|it| it.hits().len() == 2));
    assert_eq!(accounts(&api), ["api", "jobs", "web"]);
    let made = api.associations();
    assert_eq!(
        (&made[0]["roleArn"], &made[0]["tags"]["portreeve.dev/name"]),
        (&json!(api.arn()), &json!("api"))
    );
    assert_eq!(
        api.held().await.unwrap().trust["Statement"][0],
        json!({"Effect": "Allow", "Action": ["sts:AssumeRole", "sts:TagSession"],
            "Principal": {"Service": "pods.eks.amazonaws.com"},
            "Condition": {"StringEquals": {
                "aws:RequestTag/eks-cluster-arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/prod"),
                "aws:RequestTag/kubernetes-namespace": api.namespace,
                "aws:RequestTag/kubernetes-service-account": "api"}}})
    );
    who_can_finds_its_workload(&api).await;
    let second = annotated(iamrole("second"), PODS, "web");
    stack
        .refuses_in(&api.namespace, second)
        .await
        .mentions("already uses");

    // Each is on a page of its own.
    let drift = json!({"roleArn": "arn:aws:iam::123456789012:role/admin", "targetRoleArn": "arn:aws:iam::1:role/far",
        "disableSessionTags": true, "policy": "{}"});
    eks.edit(&made[0]["associationId"], &drift);
    eks.edit(&made[1]["associationId"], &Value::Null);
    let shown: Value = serde_json::from_str(&plan(stack, "json").await).unwrap();
    let calls = shown["roles"][0]["changes"].as_array().unwrap().iter();
    let calls = Vec::from_iter(calls.map(|it| it["call"].as_str().unwrap()));
    assert_eq!(calls, ["UpdatePodIdentityAssociation", CREATE]);
    assert_ne!(shown["goingBack"], json!([]));
    let text = plan(stack, "text").await;
    assert!(
        text.contains("+ association of jobs in the cluster prod") && !text.contains("iam-manager"),
        "{text}"
    );
    let before = api.all_writes().len();
    restart(stack).await;
    let repaired = until(
        "the repair",
        || async { api.associations() },
        |it| it.len() == 3,
    )
    .await;
    assert_eq!(api.all_writes()[before..], calls);
    let mut expected = made[0].clone();
    json_patch::merge(
        &mut expected,
        &json!({"targetRoleArn": "", "disableSessionTags": false, "policy": ""}),
    );
    assert_eq!((&repaired[0], &repaired[2]), (&expected, &made[2]));

    let status = api.edited(api.with_pods("api, web")).await;
    assert_eq!(status["associations"], json!(["prod/api", "prod/web"]));
    assert_eq!(accounts(&api), ["api", "web"]);
    let before = api.all_writes().len();
    api.delete().await;
    assert_eq!(
        api.all_writes()[before..],
        [DELETE, DELETE, "DeleteRolePolicy", "DeleteRole"]
    );
    assert_eq!(accounts(&api), [""; 0]);
}

/// It is given no Iamrole, so only what is in AWS leads to the workload.
async fn who_can_finds_its_workload(api: &Subject<'_>) {
    let pod = |name: &str| {
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": api.namespace},
            "spec": {"serviceAccountName": name, "containers": [{"name": "main", "image": "main"}]}})
    };
    let pods = json!({"apiVersion": "v1", "kind": "List", "items": [pod("web"), pod("other")]});
    let proxy = crate::support::Proxy::http(&api.stack.eks().url()).await;
    let described = json!({"cluster": {"name": EKS_CLUSTER}}).to_string();
    proxy
        .on_action("DescribeCluster")
        .then(Fault::Answer(200, described));
    proxy
        .on_action("ListNodegroups")
        .then(Fault::Answer(200, "{}".into()));
    let mut command = api.stack.server.command("who-can");
    command.env("AWS_ENDPOINT_URL", proxy.url());
    command.args([
        "s3:GetObject",
        "arn:aws:s3:::data/x",
        "--aws",
        "--eks-cluster=prod",
        "--format=json",
        "-f",
        "-",
    ]);
    let answer: Value =
        serde_json::from_str(&run(&mut command, &pods.to_string()).await.success()).unwrap();
    assert_eq!(
        answer["workloads"],
        json!([{"namespace": api.namespace, "name": "web", "kind": "Pod", "serviceAccount": "web",
            "conditional": false, "path": [{"step": "pod-identity", "to": api.arn()}]}]),
        "{answer:#}"
    );
}

fn made_elsewhere(subject: &Subject, name: &str, tags: Value) -> Value {
    let fields = json!({"namespace": subject.namespace, "serviceAccount": name, "tags": tags,
        "roleArn": "arn:aws:iam::123456789012:role/terraform"});
    subject
        .stack
        .eks()
        .associate(EKS_CLUSTER, ACCOUNT, fields)
        .into()
}

async fn someone_elses_is_named_and_left_alone(stack: &Stack) {
    let api = Subject::fresh(stack, "conflict").await;
    let another_clusters = json!({"managedBy": "iam-manager", "portreeve.dev/cluster": "other",
        "portreeve.dev/namespace": api.namespace, "portreeve.dev/name": "api"});
    let first = made_elsewhere(&api, "first", another_clusters);
    // The second is made between Portreeve's read and its write.
    let race = stack
        .iam_proxy()
        .on_action(CREATE)
        .times(1)
        .then(Fault::Hold);
    api.apply(api.with_pods("first, second, third")).await;
    assert!(race.hit().await.body.contains("second"));
    let second = made_elsewhere(&api, "second", json!({}));
    let theirs = api.associations();
    race.lift();
    let status = api.says(second.as_str().unwrap()).await;
    assert_eq!(status["state"], "Error");
    assert!(
        status["errorDescription"]
            .as_str()
            .unwrap()
            .contains(first.as_str().unwrap())
    );
    assert_eq!(accounts(&api), ["first", "second", "third"]);
    api.edited(api.with_pods("third")).await;
    api.apply(api.with_pods("first, third")).await;
    api.says("left alone").await;
    api.delete().await;
    assert_eq!(api.associations(), theirs);
}

async fn trouble_with_eks_holds_up_no_revocation(stack: &Stack) {
    let api = Subject::fresh(stack, "outage").await;
    api.ready(api.with_pods("api, web")).await;
    let denial = Fault::eks(403, "AccessDeniedException");
    let denied = stack
        .iam_proxy()
        .on(stack.eks().is_about(&api.namespace))
        .then(denial);
    api.apply(api.with_pods("api")).await;
    api.says("eks:ListPodIdentityAssociations failed: AccessDeniedException")
        .await;
    assert!(!api.held().await.unwrap().trust.to_string().contains("web"));
    api.start_deleting().await;
    denied.hit_times(denied.hits().len() + 2).await;
    assert!(api.held().await.is_some());
    denied.lift();
    api.gone().await;
    assert_eq!(accounts(&api), [""; 0]);
}

async fn a_service_account_keeps_irsa_until_it_has_its_association(stack: &Stack) {
    let api = Subject::fresh(stack, "move").await;
    api.ready(api.with_irsa()).await;
    let has_irsa = async || {
        let annotations = api.service_account_until("api", |_| true).await;
        let trust = api.held().await.unwrap().trust.to_string();
        [
            annotations[ROLE_ARN] == api.arn(),
            trust.contains("system:serviceaccount"),
        ]
    };
    stack.eks().set_late(&api.role, true);
    let warnings = api.apply(api.with_pods("api")).await;
    assert!(
        warnings.concat().contains("name it in both"),
        "{warnings:?}"
    );
    api.says("InvalidParameterException").await;
    assert_eq!(has_irsa().await, [true; 2]);
    stack.eks().set_late(&api.role, false);
    api.state("Ready").await;
    api.synced_since(&Value::Null).await;
    assert_eq!(
        (has_irsa().await, accounts(&api)),
        ([false; 2], vec![json!("api")])
    );
    assert!(
        api.all_writes()
            .ends_with(&[CREATE, "UpdateAssumeRolePolicy"].map(String::from))
    );

    let association = api.associations();
    api.edited(annotated(api.with_irsa(), PODS, "api")).await;
    assert_eq!(
        (has_irsa().await, api.associations()),
        ([true; 2], association)
    );
    // With neither, the role has no trust policy left to write.
    api.apply(api.object()).await;
    api.says("has no trust policy").await;
    assert_eq!(accounts(&api), [""; 0]);
    assert!(
        !api.held()
            .await
            .unwrap()
            .trust
            .to_string()
            .contains("Allow")
    );
    api.delete().await;
}

async fn a_restored_iamrole_finds_those_that_it_no_longer_names(stack: &Stack) {
    let api = Subject::fresh(stack, "restore").await;
    api.ready(annotated(
        api.with_pods("api, web"),
        "portreeve.dev/deletion-policy",
        "Retain",
    ))
    .await;
    let retained = api.associations();
    api.delete().await;
    assert_eq!(api.associations(), retained);
    api.ready(api.with_pods("api")).await;
    assert_eq!(api.associations(), retained[..1]);
    api.delete().await;
}

async fn a_service_account_is_left_for_a_chart_to_make(stack: &Stack) {
    let api = Subject::fresh(stack, "chart").await;
    let with = |value| {
        annotated(
            api.with_irsa(),
            "portreeve.dev/create-service-accounts",
            value,
        )
    };
    stack
        .refuses_in(&api.namespace, with("no"))
        .await
        .mentions("\"false\"");
    api.ready(with("false")).await;
    // Like `helm install`, this fails if the ServiceAccount is there.
    let [create, delete] =
        ["create", "delete"].map(|verb| [verb, "serviceaccount", "api", "-n", &api.namespace]);
    for _ in 0..2 {
        stack.plane.kubectl(&create, "").await.success();
        api.service_account_until("api", |it| it[ROLE_ARN] == api.arn())
            .await;
        stack.plane.kubectl(&delete, "").await.success();
    }
    api.delete().await;
}
