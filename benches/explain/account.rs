//! The roles of the benchmark, as the AWS CLI saves them or as Iamroles. Role `n` is meant for
//! workload `2n`.

use serde_json::{Value, json};

use crate::{ACCOUNT, ISSUER, Shape, World};

const CREATED: &str = "2025-03-04T09:30:00+00:00";
const TEAM_POLICIES: usize = 20;

pub fn arn(index: usize) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/app-{}", 2 * index)
}

fn policy_arn(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:policy/{name}")
}

fn document(statements: Vec<Value>) -> Value {
    json!({"Version": "2012-10-17", "Statement": statements})
}

fn allow(actions: &[&str], resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": actions, "Resource": resource.into()})
}

fn uses_pod_identity(index: usize) -> bool {
    index % 25 == 3
}

/// The role that may assume this one.
fn caller_of(world: World, index: usize) -> Option<usize> {
    let is_chained = world.shape == Shape::OneChain || matches!(index % 20, 11 | 12);
    index.checked_sub(1).filter(|_| is_chained)
}

fn trust(world: World, index: usize) -> Value {
    let by_token = |operator: &str, subject: &str| {
        let mut condition = json!({"StringEquals": {format!("{ISSUER}:aud"): "sts.amazonaws.com"}});
        condition[operator][format!("{ISSUER}:sub")] =
            format!("system:serviceaccount:{subject}").into();
        json!({
            "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity", "Condition": condition,
            "Principal": {"Federated": format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{ISSUER}")},
        })
    };
    let by_role = |arn: String| json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": arn}});
    let namespace = world.namespace(2 * index);
    let first = if index == 7 || world.shape == Shape::AllTrustEveryPod {
        by_token("StringLike", "*:*")
    } else if index % 51 == 9 {
        by_token("StringLike", &format!("{namespace}:*"))
    } else if uses_pod_identity(index) {
        json!({
            "Effect": "Allow", "Action": ["sts:AssumeRole", "sts:TagSession"],
            "Principal": {"Service": "pods.eks.amazonaws.com"},
        })
    } else {
        by_token("StringEquals", &format!("{namespace}:app-{}", 2 * index))
    };
    let mut statements = vec![first];
    statements.extend(caller_of(world, index).map(arn).map(by_role));
    if index % 50 == 13 || world.shape == Shape::AllTrustTheAccount {
        statements.push(by_role(format!("arn:aws:iam::{ACCOUNT}:root")));
    }
    document(statements)
}

fn permissions(world: World, index: usize) -> Value {
    let name = format!("app-{}", 2 * index);
    let of = |service: &str, resource: String| {
        format!("arn:aws:{service}:eu-west-1:{ACCOUNT}:{resource}")
    };
    let mut statements = vec![
        allow(
            &["s3:GetObject", "s3:PutObject"],
            format!("arn:aws:s3:::{name}/*"),
        ),
        allow(
            &["sqs:SendMessage", "sqs:ReceiveMessage"],
            of("sqs", format!("{name}-*")),
        ),
        allow(
            &["dynamodb:GetItem", "dynamodb:Query"],
            of("dynamodb", format!("table/{name}")),
        ),
    ];
    if caller_of(world, index + 1).is_some() {
        statements.push(allow(&["sts:AssumeRole"], arn(index + 1)));
    }
    if index % 250 == 21 || (world.shape == Shape::AllTrustTheAccount && index % 5 == 1) {
        let every_role = format!("arn:aws:iam::{ACCOUNT}:role/*");
        statements.push(allow(&["sts:AssumeRole"], every_role));
    }
    if index % 250 == 41 || (world.shape == Shape::ManyAdministrators && index % 5 == 1) {
        statements.push(allow(&["*"], "*"));
    }
    match index % 100 {
        7 => statements.push(allow(&["s3:Get*", "s3:List*"], "*")),
        27 => statements.push(allow(&["ec2:*", "rds:*", "secretsmanager:*"], "*")),
        47 => statements.push(allow(&["lambda:*", "iam:PassRole"], "*")),
        _ => {}
    }
    document(statements)
}

pub fn iamrole(world: World, index: usize) -> Value {
    let name = format!("app-{}", 2 * index);
    json!({
        "apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {"name": name, "namespace": world.namespace(2 * index)},
        "spec": {
            "PolicyDocument": permissions(world, index),
            "AssumeRolePolicyDocument": trust(world, index),
        },
        "status": {"roleName": name, "roleARN": arn(index), "state": "Ready"},
    })
}

fn role(world: World, index: usize) -> Value {
    let attached = [
        "telemetry".into(),
        format!("shared-{}", index % TEAM_POLICIES),
    ];
    let attached = attached.map(|it| json!({"PolicyName": it, "PolicyArn": policy_arn(&it)}));
    let mut role = json!({
        "Path": "/", "RoleName": format!("app-{}", 2 * index), "RoleId": format!("AROA{index:017}"),
        "Arn": arn(index), "CreateDate": CREATED,
        "AssumeRolePolicyDocument": trust(world, index),
        "InstanceProfileList": [],
        "RolePolicyList": [{"PolicyName": "main", "PolicyDocument": permissions(world, index)}],
        "AttachedManagedPolicies": attached,
        "Tags": [{"Key": "team", "Value": world.namespace(2 * index)}],
        "RoleLastUsed": {"LastUsedDate": CREATED, "Region": "eu-west-1"},
    });
    if index.is_multiple_of(4) {
        role["PermissionsBoundary"] = json!({
            "PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": policy_arn("boundary"),
        });
    }
    role
}

fn managed(name: &str, statements: Vec<Value>) -> Value {
    let version = json!({"Document": document(statements), "VersionId": "v1", "IsDefaultVersion": true, "CreateDate": CREATED});
    json!({
        "PolicyName": name, "Arn": policy_arn(name), "Path": "/", "DefaultVersionId": "v1",
        "PolicyVersionList": [version],
    })
}

/// What `aws iam get-account-authorization-details` prints.
pub fn details(world: World) -> Value {
    let telemetry = [
        "cloudwatch:PutMetricData",
        "logs:CreateLogStream",
        "logs:PutLogEvents",
        "xray:PutTraceSegments",
    ];
    let services = ["s3:*", "sqs:*", "dynamodb:*", "logs:*", "ssm:*", "sts:*"];
    let deny = json!({"Effect": "Deny", "Action": ["s3:DeleteBucket", "s3:PutBucketPolicy"], "Resource": "*"});
    let guard = json!({
        "Effect": "Deny", "Action": "iam:*", "Resource": arn(0),
        "Condition": {"ArnNotLike": {"aws:PrincipalArn": arn(1)}},
    });
    let boundary = match world.shape {
        Shape::ManyAdministrators => vec![allow(&["*"], "*"), guard],
        _ => vec![allow(&services, "*"), deny],
    };
    let mut policies = vec![
        managed("telemetry", vec![allow(&telemetry, "*")]),
        managed("boundary", boundary),
    ];
    policies.extend((0..TEAM_POLICIES).map(|index| {
        let parameters = format!("arn:aws:ssm:*:{ACCOUNT}:parameter/shared-{index}/*");
        let statements = vec![allow(&["ssm:GetParameter*"], parameters)];
        managed(&format!("shared-{index}"), statements)
    }));
    let roles: Vec<_> = (0..world.roles()).map(|it| role(world, it)).collect();
    json!({"UserDetailList": [], "GroupDetailList": [], "RoleDetailList": roles, "Policies": policies})
}

/// What `aws eks describe-pod-identity-association` prints, for each.
pub fn associations(world: World) -> impl Iterator<Item = Value> {
    let indexes = (0..world.roles()).filter(|it| uses_pod_identity(*it));
    indexes.map(move |index| {
        json!({"association": {
            "clusterName": "prod",
            "namespace": world.namespace(2 * index),
            "serviceAccount": format!("app-{}", 2 * index),
            "roleArn": arn(index),
            "associationId": format!("a-{index}"),
            "associationArn": format!("arn:aws:eks:eu-west-1:{ACCOUNT}:podidentityassociation/prod/a-{index}"),
        }})
    })
}
