use serde_json::json;

use super::*;
use crate::model::ClusterIdentity;

fn explained(objects: Vec<Value>) -> Value {
    let identity = ClusterIdentity {
        cluster: Some("prod".into()),
        ..ClusterIdentity::default()
    };
    json!(explain(
        &Inventory::from_iter(&objects),
        None,
        identity,
        || ()
    ))["workloads"]
        .take()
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

fn allow(action: &str, resource: &str) -> Value {
    json!({"Effect": "Allow", "Action": action, "Resource": resource})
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
fn a_role_is_held_by_trust_or_by_either_annotation_and_only_in_its_account() {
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
    for holder in [
        pod("a", "other"),
        pod("a", "api"),
        pod("a", "near"),
        kube2iam,
    ] {
        assert_eq!(roles_of(holder), json!(["shop/api"]));
    }
    assert_eq!(roles_of(pod("a", "far")), json!([null]));
    assert_eq!(roles_of(pod("a", "none")), json!([]));
}

#[test]
fn a_role_ranks_by_what_it_permits_after_its_denies() {
    let deny = json!({"Effect": "Deny", "Action": "s3:Get*", "Resource": "*"});
    let all_but =
        json!({"Effect": "Allow", "Action": "s3:GetObject", "NotResource": "arn:aws:s3:::a/*"});
    let secrets = "arn:aws:secretsmanager:*:*:secret:*";
    for (statements, risk, reason) in [
        (json!(allow("*", "*")), "HIGH", "gain more access"),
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
            "a role for s3",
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
fn no_name_can_end_the_pages_data() {
    let pod = pod("</script><!--", "a");
    let mut html = Vec::new();
    page::write(
        &mut html,
        &explain(
            &Inventory::from_iter([&pod]),
            None,
            ClusterIdentity::default(),
            || (),
        ),
    )
    .unwrap();
    let html = String::from_utf8(html).unwrap();
    assert_eq!(html.matches("</script>").count(), 2);
    assert!(html.contains(r"\u003c/script>\u003c!--"));
}
