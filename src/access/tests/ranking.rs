//! Which workloads are shown, and how they rank.

use super::*;
use crate::access::page;

fn explained(objects: Vec<Value>) -> Value {
    let identity = ClusterIdentity {
        cluster: Some("prod".into()),
        ..ClusterIdentity::default()
    };
    let inventory = Inventory::from_iter(&objects);
    json!(explain(&Access::new(&inventory, identity), None, || ()))["workloads"].take()
}

fn names(workloads: &Value) -> Vec<&str> {
    let list = workloads.as_array().unwrap().iter();
    let mut names: Vec<_> = list.map(|it| it["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn pod(name: &str, account: &str) -> Value {
    let spec = json!({"serviceAccountName": account, "containers": [{"name": "app"}]});
    object("v1", "Pod", name, spec)
}

fn controller(kind: &str, name: &str) -> Value {
    let template = json!({"spec": pod("", "web")["spec"]});
    object("apps/v1", kind, name, json!({"template": template}))
}

fn owned(mut object: Value, kind: &str, name: &str) -> Value {
    object["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true}
    ]);
    object
}

fn annotated(mut object: Value, name: &str, value: &str) -> Value {
    object["metadata"]["annotations"] = json!({name: value});
    object
}

/// `api`, which trusts the ServiceAccount `api`.
fn role(statements: Value) -> Value {
    let spec = json!({"PolicyDocument": {"Statement": statements}});
    let role = object("iammanager.keikoproj.io/v1alpha1", "Iamrole", "api", spec);
    annotated(role, "iam.amazonaws.com/irsa-service-account", "other, api")
}

#[test]
fn an_owner_stands_for_its_pods_only_if_it_exists_and_holds_the_same() {
    let mut retired = owned(controller("ReplicaSet", "retired"), "Deployment", "web");
    retired["spec"]["replicas"] = json!(0);
    retired["spec"]["template"]["spec"]["hostPID"] = json!(true);
    let workloads = explained(vec![
        owned(pod("faithful", "web"), "ReplicaSet", "web-1"),
        owned(pod("different", "admin"), "ReplicaSet", "web-1"),
        owned(pod("forged", "web"), "ReplicaSet", "nothing"),
        owned(controller("ReplicaSet", "web-1"), "Deployment", "web"),
        retired,
        controller("Deployment", "web"),
    ]);
    assert_eq!(names(&workloads), ["different", "forged", "web"]);
}

#[test]
fn an_iamrole_is_held_by_its_annotation_or_through_kube2iam_and_only_in_its_account() {
    let mut role = role(json!([allow("sqs:SendMessage", "*")]));
    let arn = "arn:aws:iam::111122223333:role/api-role";
    role["status"] = json!({"state": "Ready", "roleName": "api-role", "roleARN": arn});
    let account = |name, arn| {
        let account = object("v1", "ServiceAccount", name, Value::Null);
        annotated(account, "eks.amazonaws.com/role-arn", arn)
    };
    let foreign = arn.replace("1111", "9999");
    let roles_of = |pod| {
        let accounts = [
            account("api", arn),
            account("near", arn),
            account("far", &foreign),
        ];
        let objects = [role.clone(), pod].into_iter().chain(accounts).collect();
        let roles = explained(objects)[0]["roles"].take();
        let roles = roles.as_array().unwrap().iter();
        roles.map(|role| role["iamrole"].clone()).collect::<Value>()
    };
    let kube2iam = annotated(pod("a", "none"), "iam.amazonaws.com/role", "API-role");
    for holder in [pod("a", "other"), pod("a", "api"), kube2iam] {
        assert_eq!(roles_of(holder), json!(["shop/api"]));
    }
    assert_eq!(roles_of(pod("a", "far")), json!([null]));
    assert_eq!(roles_of(pod("a", "near")), json!([]));
    assert_eq!(roles_of(pod("a", "none")), json!([]));
}

#[test]
fn a_role_ranks_by_what_it_permits_after_its_denies() {
    let deny = json!({"Effect": "Deny", "Action": "s3:Get*", "Resource": "*"});
    let all_but =
        json!({"Effect": "Allow", "Action": "s3:GetObject", "NotResource": "arn:aws:s3:::a/*"});
    let secrets = "arn:aws:secretsmanager:*:*:secret:*";
    for (statements, risk, reason) in [
        (json!(allow("*", "*")), "CRITICAL", "do anything"),
        (
            json!(allow("iam:*", "*")),
            "CRITICAL",
            "a path to a role that can do anything",
        ),
        (
            json!(allow("iam:CreateAccessKey", "*")),
            "HIGH",
            "gain more access",
        ),
        (
            json!(allow("s3:Delete*", "*")),
            "HIGH",
            "change or delete every S3 bucket",
        ),
        (
            json!(allow("s3:PutObject", "arn:aws:s3:::a/*")),
            "MEDIUM",
            "change or delete arn:aws:s3:::a/*",
        ),
        (
            json!([
                reads_payroll(),
                allow("s3:GetObject", "arn:aws:s3:::z/*"),
                denied(reads_payroll())
            ]),
            "MEDIUM",
            "read arn:aws:s3:::z/*",
        ),
        (
            json!([allow("secretsmanager:Get*", secrets)]),
            "HIGH",
            "read every secret",
        ),
        (json!([all_but]), "HIGH", "read every S3 bucket"),
        (
            json!([allow("s3:G?t*", "arn:aws:s3:::pay*")]),
            "MEDIUM",
            "read arn:aws:s3:::pay*",
        ),
        (
            json!([allow("s3:GetObject", "*"), deny]),
            "LOW",
            "a role that allows nothing",
        ),
        (
            json!([
                allow(["s3:GetObject", "sqs:*"], "*"),
                denied(allow("s3:*", "arn:aws:s3:::*"))
            ]),
            "LOW",
            "a role for",
        ),
        (
            json!(when(
                allow("iam:CreateAccessKey", "*"),
                "IpAddress",
                "aws:SourceIp",
                "10.0.0.1"
            )),
            "HIGH",
            "perhaps with",
        ),
        (
            json!([{"Effect": "Maybe"}]),
            "MEDIUM",
            "policy was not seen",
        ),
    ] {
        let workload = &explained(vec![role(statements), pod("a", "api")])[0];
        assert!(
            workload["reason"].as_str().unwrap().contains(reason),
            "{workload:#}"
        );
        assert_eq!(workload["risk"], risk, "{reason}");
    }
}

#[test]
fn control_of_the_cluster_is_critical_and_only_a_mount_that_matters_counts() {
    let mut world = World::with(&["ops/admin"]);
    world.bind_role("", "ops/admin", "cluster-admin");
    for (name, path, is_read_only) in [
        ("cron", "/etc/cron.d", false),
        ("look", "/etc/cron.d", true),
        ("clock", "/etc/localtime", false),
    ] {
        let mount = json!({"volumeMounts": [{"name": "a", "readOnly": is_read_only}]});
        let spec =
            json!({"containers": [mount], "volumes": [{"name": "a", "hostPath": {"path": path}}]});
        world.add("v1", "Pod", &format!("ops/{name}"), json!({"spec": spec}));
    }
    let keys = json!({"containers": [{"env": [{"name": "AWS_ACCESS_KEY_ID"}]}]});
    world.add("v1", "Pod", "ops/keys", json!({"spec": keys}));
    let workloads = world.explained()["workloads"].take();
    let ranked = workloads.as_array().unwrap().iter();
    let ranked: Value = ranked.map(|it| json!([it["name"], it["risk"]])).collect();
    let expected = [
        ("admin", "CRITICAL"),
        ("cron", "HIGH"),
        ("keys", "MEDIUM"),
        ("look", "LOW"),
        ("clock", "LOW"),
    ];
    assert_eq!(ranked, json!(expected));
}

#[test]
fn a_covered_pod_still_shows_that_its_account_has_an_association() {
    let token = json!({"serviceAccountToken": {"audience": "pods.eks.amazonaws.com"}});
    let mut pod = owned(pod("web-0", "web"), "StatefulSet", "web");
    pod["spec"]["volumes"] = json!([{"projected": {"sources": [token]}}]);
    let workloads = explained(vec![pod, controller("StatefulSet", "web")]);
    assert_eq!(names(&workloads), ["web"]);
    assert_eq!(
        workloads[0]["reason"],
        "runs with a Pod Identity role whose policy was not seen"
    );
}

#[test]
fn no_name_can_end_the_pages_data() {
    let pod = pod("</script><!--", "a");
    let mut html = Vec::new();
    let inventory = Inventory::from_iter([&pod]);
    let access = Access::new(&inventory, ClusterIdentity::default());
    let explanation = explain(&access, None, || ());
    page::write(&mut html, &access, &explanation, &page::Source::default()).unwrap();
    let html = String::from_utf8(html).unwrap();
    assert_eq!(html.matches("</script>").count(), 2);
    assert!(html.contains(r"\u003c/script>\u003c!--"));
}
