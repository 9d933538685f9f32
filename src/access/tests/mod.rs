//! Small clusters and accounts, and the paths that they give.

mod chains;
mod fixes;
mod ranking;
mod rbac;
mod trust;

use serde_json::{Value, json};

use super::{Access, explain::explain, who_can};
use crate::{
    inventory::Inventory,
    model::{AwsAccount, AwsInventory, AwsRole, ClusterIdentity},
};

const HOME: &str = "111122223333";
const AWAY: &str = "444455556666";
const HOST: &str = "oidc.eks.eu-west-1.amazonaws.com/id/PROD";
const PAYSLIP: &str = "arn:aws:s3:::payroll/june.csv";

#[derive(Clone)]
struct World {
    objects: Vec<Value>,
    aws: AwsInventory,
    identity: ClusterIdentity,
}

impl World {
    /// With a Deployment and a ServiceAccount for each `NAMESPACE/NAME`.
    fn with(workloads: &[&str]) -> Self {
        let account = AwsAccount {
            has_every_role: true,
            scps: Some(Vec::new()),
            ..AwsAccount::default()
        };
        let mut world = Self {
            objects: Vec::new(),
            aws: AwsInventory::default(),
            identity: ClusterIdentity {
                cluster: Some("prod".into()),
                account: Some(HOME.into()),
                region: Some("eu-west-1".into()),
                oidc_issuer: Some(format!("https://{HOST}")),
            },
        };
        world.aws.accounts = [HOME, AWAY].map(|id| (id.into(), account.clone())).into();
        for key in workloads {
            let (namespace, name) = key.split_once('/').unwrap();
            let pod = json!({"serviceAccountName": name, "containers": [{"name": "app"}]});
            let spec = json!({"spec": {"template": {"spec": pod}}});
            world.add("apps/v1", "Deployment", key, spec);
            world.add("v1", "ServiceAccount", key, json!({}));
            world.add(
                "v1",
                "ServiceAccount",
                &format!("{namespace}/default"),
                json!({}),
            );
        }
        world
    }

    fn add(&mut self, api_version: &str, kind: &str, key: &str, mut body: Value) -> &mut Self {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        body["apiVersion"] = api_version.into();
        body["kind"] = kind.into();
        body["metadata"]["namespace"] = namespace.into();
        body["metadata"]["name"] = name.into();
        self.objects.push(body);
        self
    }

    fn role(&mut self, name: &str, trust: &[Value], policy: &[Value]) -> &mut AwsRole {
        let role = AwsRole {
            name: name.trim_start_matches("away:").into(),
            trust: Some(document(trust)),
            inline_policies: [("main".into(), document(policy))].into(),
            ..AwsRole::default()
        };
        self.aws
            .roles
            .entry(arn(name))
            .insert_entry(role)
            .into_mut()
    }

    /// Returns its ARN.
    fn policy(&mut self, name: &str, statements: &[Value]) -> String {
        let arn = format!("arn:aws:iam::{HOME}:policy/{name}");
        self.aws.policies.insert(arn.clone(), document(statements));
        arn
    }

    /// Binds the rules in a namespace or, if that is empty, across the cluster.
    fn bind(&mut self, namespace: &str, subject: &str, rules: &[Value]) -> &mut Self {
        let name = format!("rules-{}", self.objects.len());
        self.add(RBAC, "ClusterRole", &name, json!({"rules": rules}));
        self.bind_role(namespace, subject, &name)
    }

    /// The subject is `NAMESPACE/NAME`, `User NAME` or `Group NAME`.
    fn bind_role(&mut self, namespace: &str, subject: &str, role: &str) -> &mut Self {
        let subject = match (subject.split_once(' '), subject.split_once('/')) {
            (Some((kind, name)), _) => json!({"kind": kind, "name": name}),
            (None, key) => {
                let (namespace, name) = key.unwrap();
                json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
            }
        };
        let body = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]});
        let kind = if namespace.is_empty() {
            "ClusterRoleBinding"
        } else {
            "RoleBinding"
        };
        self.add(RBAC, kind, &format!("{namespace}/{role}"), body)
    }

    fn read<T>(&self, with: impl for<'a> FnOnce(&'a Access<'a>) -> T) -> T {
        let mut inventory = Inventory::from_iter(&self.objects);
        inventory.aws = self.aws.clone();
        with(&Access::new(&inventory, self.identity.clone()))
    }

    fn ask(&self, action: &str, resource: &str) -> who_can::Answer {
        self.read(|access| who_can::ask(access, None, action, Some(resource)))
    }

    /// Each path in words, with `?` after a conditional one.
    fn paths(&self, action: &str, resource: &str) -> Vec<String> {
        let answer = self.ask(action, resource);
        let line =
            |who, path, conditional| format!("{who}{path}{}", if conditional { "?" } else { "" });
        let workloads = answer.workloads.into_iter().map(|it| {
            line(
                format!("{}/{}", it.who.namespace, it.who.name),
                it.path,
                it.conditional,
            )
        });
        let subjects = answer.subjects.into_iter();
        workloads
            .chain(subjects.map(|it| line(it.who.name, it.path, it.conditional)))
            .collect()
    }

    fn paths_to_payroll(&self) -> Vec<String> {
        self.paths("s3:GetObject", PAYSLIP)
    }

    /// As `paths_to_payroll`, with only the names.
    fn readers(&self) -> String {
        let name = |path: &String| {
            let name = path.split(' ').next().unwrap();
            format!("{name}{}", if path.ends_with('?') { "?" } else { "" })
        };
        let names: Vec<_> = self.paths_to_payroll().iter().map(name).collect();
        names.join(" ")
    }

    fn explained(&self) -> Value {
        self.read(|access| json!(explain(access, None, || ())))
    }
}

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// A name that begins with `away:` is in the other account.
fn arn(name: &str) -> String {
    let (account, name) = name
        .strip_prefix("away:")
        .map_or((HOME, name), |it| (AWAY, it));
    format!("arn:aws:iam::{account}:role/{name}")
}

fn document(statements: &[Value]) -> String {
    json!({"Version": "2012-10-17", "Statement": statements}).to_string()
}

fn allow(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()})
}

fn reads_payroll() -> Value {
    allow("s3:GetObject", "arn:aws:s3:::payroll/*")
}

fn denied(mut statement: Value) -> Value {
    statement["Effect"] = "Deny".into();
    statement
}

fn when(mut statement: Value, operator: &str, key: &str, value: impl Into<Value>) -> Value {
    statement["Condition"][operator][key] = value.into();
    statement
}

fn trusts(kind: &str, principal: &str) -> Value {
    json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {kind: principal}})
}

fn trusts_cluster() -> Value {
    let provider = format!("arn:aws:iam::{HOME}:oidc-provider/{HOST}");
    let action = "sts:AssumeRoleWithWebIdentity";
    json!({"Effect": "Allow", "Action": action, "Principal": {"Federated": provider}})
}

/// The pattern is `NAMESPACE:NAME`.
fn trusts_accounts(pattern: &str) -> Value {
    let subject = format!("system:serviceaccount:{pattern}");
    when(
        trusts_cluster(),
        "StringLike",
        &format!("{HOST}:sub"),
        subject,
    )
}

/// The words are verbs, a group and resources, each a list with commas. `core` is the empty group.
fn rule(words: &str) -> Value {
    let words = words.replace("core", "");
    let lists: Vec<Vec<_>> = words.split(' ').map(|it| it.split(',').collect()).collect();
    json!({"verbs": lists[0], "apiGroups": lists[1], "resources": lists[2], "resourceNames": lists.get(3)})
}
