//! Seeded random RBAC, against what a real API server's SubjectAccessReview says.

use std::collections::BTreeSet;

use futures::{FutureExt, future::join_all};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::support::{ControlPlane, eventually, portreeve, repository, run};

const RBAC: &str = "rbac.authorization.k8s.io";
const NAMESPACES: [&str; 2] = ["north", "south"];
/// Each has a Deployment and a role in every namespace. `default` has neither.
const NAMES: [&str; 2] = ["api", "web"];
const ROUNDS: u64 = 12;

const VERBS: &str = "* create create create get list update patch delete impersonate";
const RESOURCES: [(&str, &str); 4] = [
    (
        "",
        "* pods pods/log pods/exec pods/attach pods/ephemeralcontainers pods/* */exec */token serviceaccounts serviceaccounts/token secrets replicationcontrollers deployments",
    ),
    (
        "apps",
        "* deployments deployments/scale daemonsets statefulsets replicasets pods */scale",
    ),
    ("batch", "jobs cronjobs jobs/status"),
    ("*", "* pods deployments serviceaccounts/token services"),
];

const RUNNING: [(&str, &str); 3] = [
    ("", "pods replicationcontrollers"),
    ("apps", "deployments daemonsets statefulsets replicasets"),
    ("batch", "jobs cronjobs"),
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Who {
    Account(&'static str, &'static str),
    User(&'static str),
    Group(&'static str),
}

/// The ServiceAccounts whose role someone gets in one step, and those whose rights only.
#[derive(Default)]
struct Gets {
    roles: BTreeSet<Who>,
    rights: BTreeSet<Who>,
}

fn accounts(names: &[&'static str]) -> Vec<Who> {
    let of = |namespace| names.iter().map(move |name| Who::Account(namespace, name));
    NAMESPACES.into_iter().flat_map(of).collect()
}

fn everyone() -> Vec<Who> {
    let people = [Who::User("auditor"), Who::Group("developers")];
    [&accounts(&["api", "web", "default"])[..], &people].concat()
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}

fn workloads() -> Vec<Value> {
    let mut objects = Vec::new();
    for namespace in NAMESPACES {
        objects.push(object("v1", "Namespace", "", namespace, json!({})));
        objects.push(object(
            "v1",
            "ServiceAccount",
            namespace,
            "default",
            json!({}),
        ));
        for name in NAMES {
            let labels = json!({"app": name});
            let pod =
                json!({"serviceAccountName": name, "containers": [{"name": "a", "image": "a"}]});
            let template = json!({"metadata": {"labels": labels}, "spec": pod});
            let spec = json!({"spec": {"selector": {"matchLabels": labels}, "template": template}});
            let bucket = format!("arn:aws:s3:::{namespace}.{name}/*");
            let role = json!({
                "metadata": {"annotations": {"iam.amazonaws.com/irsa-service-account": name}},
                "spec": {"PolicyDocument": {"Statement": [
                    {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": [bucket]}
                ]}},
            });
            objects.extend([
                object("v1", "ServiceAccount", namespace, name, json!({})),
                object("apps/v1", "Deployment", namespace, name, spec),
                object(
                    "iammanager.keikoproj.io/v1alpha1",
                    "Iamrole",
                    namespace,
                    name,
                    role,
                ),
            ]);
        }
    }
    objects
}

/// Each round has objects of the same names, so it replaces the one before.
fn random_rbac(seed: u64) -> Vec<Value> {
    let mut random = StdRng::seed_from_u64(seed);
    let version = format!("{RBAC}/v1");
    let mut objects = Vec::new();
    let mut add = |kind, namespace, name: &str, body| {
        objects.push(object(&version, kind, namespace, name, body))
    };
    let selector = json!({"clusterRoleSelectors": [{"matchLabels": {"part": "true"}}]});
    add(
        "ClusterRole",
        "",
        "whole",
        json!({"aggregationRule": selector}),
    );
    for name in ["one", "two"] {
        let labels =
            json!({"labels": {"part": (name == "one" || random.random_bool(0.5)).to_string()}});
        add(
            "ClusterRole",
            "",
            name,
            json!({"metadata": labels, "rules": rules(&mut random)}),
        );
    }
    let mut bindings = vec![("", "ClusterRole", "one"), ("", "ClusterRole", "whole")];
    for namespace in NAMESPACES {
        add(
            "Role",
            namespace,
            "own",
            json!({"rules": rules(&mut random)}),
        );
        bindings.push((namespace, "Role", "own"));
        bindings.extend(["two", "whole", "edit", "view"].map(|it| (namespace, "ClusterRole", it)));
    }
    for (namespace, kind, role) in bindings {
        let is_rare = namespace.is_empty() || role == "edit";
        let subject = random
            .random_bool(if is_rare { 0.25 } else { 0.7 })
            .then(|| subject(&mut random));
        let reference = json!({"apiGroup": RBAC, "kind": kind, "name": role});
        let body = json!({"roleRef": reference, "subjects": Vec::from_iter(subject)});
        let kind = if namespace.is_empty() {
            "ClusterRoleBinding"
        } else {
            "RoleBinding"
        };
        add(kind, namespace, &format!("random-{role}"), body);
    }
    // People are listed only if a binding that matters names them.
    let people =
        json!([{"kind": "User", "name": "auditor"}, {"kind": "Group", "name": "developers"}]);
    let harmless = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["patch"]}]);
    add("Role", "north", "people", json!({"rules": harmless}));
    let reference = json!({"apiGroup": RBAC, "kind": "Role", "name": "people"});
    add(
        "RoleBinding",
        "north",
        "people",
        json!({"roleRef": reference, "subjects": people}),
    );
    objects
}

fn rules(random: &mut StdRng) -> Vec<Value> {
    let mut rule = |_| {
        let (group, resources) = *RESOURCES[..]
            .choose_weighted(random, |it| it.1.len())
            .unwrap();
        let mut some = |words: &'static str| {
            let (words, count): (Vec<_>, _) =
                (words.split(' ').collect(), random.random_range(1..=2));
            Vec::from_iter(words.sample(random, count).copied())
        };
        let (verbs, resources, names) = (some(VERBS), some(resources), some("api web other"));
        let names = if random.random_bool(0.3) {
            names
        } else {
            Vec::new()
        };
        json!({"apiGroups": [group], "resources": resources, "verbs": verbs, "resourceNames": names})
    };
    (0..2).map(&mut rule).collect()
}

fn subject(random: &mut StdRng) -> Value {
    let namespace = NAMESPACES.choose(random).unwrap();
    let name = ["api", "web", "default"].choose(random).unwrap();
    let (kind, name) = match random.random_range(0..12) {
        0..5 => return json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        5..7 => ("User", format!("system:serviceaccount:{namespace}:{name}")),
        7 => ("Group", format!("system:serviceaccounts:{namespace}")),
        8 => (
            "Group",
            ["system:serviceaccounts", "system:authenticated"]
                .choose(random)
                .unwrap()
                .to_string(),
        ),
        9 => ("User", "auditor".into()),
        10 => ("Group", "developers".into()),
        _ => ("Group", format!("system:serviceaccount:{namespace}:{name}")),
    };
    json!({"kind": kind, "name": name})
}

/// Whether the API server allows any of the verbs on any of the resources.
async fn may(plane: &ControlPlane, who: &Who, namespace: &str, request: [&str; 4]) -> bool {
    let [verbs, group, resources, name] = request;
    let (user, mut groups) = match who {
        Who::Account(namespace, name) => (
            format!("system:serviceaccount:{namespace}:{name}"),
            vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ],
        ),
        Who::User(name) => (name.to_string(), Vec::new()),
        Who::Group(name) => ("a-member".into(), vec![name.to_string()]),
    };
    groups.push("system:authenticated".into());
    for (verb, resource) in verbs
        .split(' ')
        .flat_map(|verb| resources.split(' ').map(move |it| (verb, it)))
    {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "namespace": namespace, "verb": verb, "group": group,
            "resource": resource, "subresource": subresource, "name": name,
        });
        let review =
            json!({"spec": {"user": user, "groups": groups, "resourceAttributes": attributes}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let reply = plane.request("POST", path, Some(&review)).await;
        if reply.json()["status"]["allowed"].as_bool().unwrap() {
            return true;
        }
    }
    false
}

async fn gets(plane: &ControlPlane, who: &Who) -> Gets {
    let any = async |namespace, requests: &[[&str; 4]]| {
        let answers = requests
            .iter()
            .map(|request| may(plane, who, namespace, *request));
        join_all(answers).await.contains(&true)
    };
    let (write, change) = ("create update patch", "update patch");
    let (admission, webhooks) = (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations",
    );
    let is_admin = any("", &[["impersonate", "", "users", ""]]).await;
    let mut everywhere = vec![
        ["create get", "", "nodes/proxy", ""],
        [write, admission, webhooks, ""],
    ];
    everywhere.extend(["api", "web", "other"].map(|name| [change, admission, webhooks, name]));
    let enters_all = any("", &everywhere).await;

    let mut gets = Gets::default();
    for namespace in NAMESPACES {
        let runs = [
            ["create", "", "pods", ""],
            [write, "", "replicationcontrollers", ""],
            [
                write,
                "apps",
                "deployments daemonsets statefulsets replicasets",
                "",
            ],
            [write, "batch", "jobs cronjobs", ""],
            [change, "apps", "deployments", "api"],
            [change, "apps", "deployments", "web"],
        ];
        let mut runs = is_admin || any(namespace, &runs).await;
        // Server-side apply makes an object for whoever may both create and patch its name.
        for (group, resources) in RUNNING {
            for (resource, name) in resources
                .split(' ')
                .flat_map(|it| ["api", "web", "other"].map(|name| (it, name)))
            {
                runs = runs
                    || (any(namespace, &[["create", group, resource, name]]).await
                        && any(namespace, &[["patch", group, resource, name]]).await);
            }
        }
        let enters = [
            ["create get", "", "pods/exec pods/attach", ""],
            [change, "", "pods pods/ephemeralcontainers", ""],
        ];
        let enters = enters_all || any(namespace, &enters).await;
        let makes_secret = any(namespace, &[["create", "", "secrets", ""]]).await
            && any(namespace, &[["get list watch", "", "secrets", ""]]).await;
        for name in ["api", "web", "default"] {
            let mints = any(namespace, &[["create", "", "serviceaccounts/token", name]]).await;
            if runs || mints || (enters && name != "default") {
                gets.roles.insert(Who::Account(namespace, name));
            } else if makes_secret
                || any(namespace, &[["impersonate", "", "serviceaccounts", name]]).await
            {
                gets.rights.insert(Who::Account(namespace, name));
            }
        }
    }
    gets
}

/// Lines such as `north/api gets south.web`, by following the API server's answers.
async fn by_reviews(plane: &ControlPlane) -> BTreeSet<String> {
    let everyone = everyone();
    let all = join_all(
        everyone
            .iter()
            .map(|who| gets(plane, who).map(move |it| (who, it))),
    )
    .await;
    let mut lines = BTreeSet::new();
    for who in &everyone {
        let label = match who {
            Who::Account(_, "default") => continue,
            Who::Account(namespace, name) => format!("{namespace}/{name}"),
            Who::User(name) | Who::Group(name) => name.to_string(),
        };
        let (mut roles, mut rights) = (BTreeSet::from([who]), BTreeSet::from([who]));
        for _ in &everyone {
            for (_, gets) in all
                .iter()
                .filter(|it| rights.contains(it.0))
                .collect::<Vec<_>>()
            {
                roles.extend(&gets.roles);
                rights.extend(gets.roles.iter().chain(&gets.rights));
            }
        }
        for held in roles {
            if let Who::Account(namespace, name @ ("api" | "web")) = held {
                lines.insert(format!("{label} gets {namespace}.{name}"));
            }
        }
    }
    lines
}

/// From the cluster, or from the objects as they were written, which leaves aggregation to do.
async fn by_who_can(plane: &ControlPlane, file: Option<&str>) -> BTreeSet<String> {
    let ask = async |bucket: String| {
        let mut command = portreeve();
        command.env("KUBECONFIG", plane.kubeconfig());
        command.args([
            "who-can",
            "s3:GetObject",
            &format!("arn:aws:s3:::{bucket}/a"),
            "--format=json",
        ]);
        command.args(file.map(|_| "--file=-"));
        let printed = run(&mut command, file.unwrap_or_default()).await.success();
        let answer: Value = serde_json::from_str(&printed).unwrap();
        let listed = ["workloads", "subjects"]
            .into_iter()
            .flat_map(|it| answer[it].as_array().unwrap());
        let lines = listed
            .filter(|it| it["conditional"] == false)
            .filter_map(|it| {
                let name = it["name"].as_str().unwrap();
                match it["namespace"].as_str() {
                    Some(namespace) => Some(format!("{namespace}/{name} gets {bucket}")),
                    None => (!name.starts_with("system:")).then(|| format!("{name} gets {bucket}")),
                }
            });
        lines.collect::<Vec<_>>()
    };
    let buckets = NAMESPACES
        .iter()
        .flat_map(|it| NAMES.map(|name| format!("{it}.{name}")));
    join_all(buckets.map(ask))
        .await
        .into_iter()
        .flatten()
        .collect()
}

#[tokio::test]
async fn random_rbac_agrees_with_subject_access_reviews() {
    let plane = ControlPlane::start_with(Some("clusterrole-aggregation")).await;
    let iamroles = repository("crds/iamroles.iammanager.keikoproj.io.yaml");
    plane.apply(iamroles).await.unwrap();
    let list = |objects: Vec<Value>| {
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
    };
    plane.apply(json!(workloads())).await.unwrap();

    let rounds = std::env::var("RBAC_ROUNDS").map_or(ROUNDS, |it| it.parse().unwrap());
    let mut sizes = BTreeSet::new();
    for seed in 0..rounds {
        let rbac = random_rbac(seed);
        plane.apply(json!(rbac)).await.unwrap();
        let file = list([workloads(), rbac.clone()].concat());
        let from_file = by_who_can(&plane, Some(&file)).await;
        // The API server's authorizer and the aggregation controller take a moment to catch up.
        eventually("the API server to agree", async || {
            let reviewed = by_reviews(&plane).await;
            let different: Vec<_> = reviewed.symmetric_difference(&from_file).collect();
            (different.is_empty().then_some(()))
                .ok_or_else(|| format!("seed {seed}: {different:?} in {}", json!(rbac)))
        })
        .await;
        if seed % 4 == 0 {
            assert_eq!(by_who_can(&plane, None).await, from_file, "seed {seed}");
        }
        sizes.insert(from_file.len());
    }
    assert!(sizes.len() >= 5, "the rounds are too much alike: {sizes:?}");
}
