//! Two accounts of one organization in moto, and an EKS cluster in the member account.
//!
//! ```text
//! portreeve ─▶ proxy (faults) ─▶ EKS stand-in ─▶ proxy (short pages) ─▶ moto
//! ```

use std::process::Command;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_sdk_eks::types::VpcConfigRequest;
use aws_sdk_organizations::types::PolicyType;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::{ACCOUNT, Call, Eks, Fault, Moto, Proxy, REGION, Scratch, portreeve};

pub struct Accounts {
    /// The cluster's account, which the profile `prod` reaches. `ACCOUNT` is the management account.
    pub member: String,
    pub proxy: Proxy,
    pub folder: Scratch,
    _servers: (Eks, Proxy, Moto),
}

impl Accounts {
    pub async fn start() -> Self {
        let moto = Moto::start_with(&[]).await;
        let pager = Proxy::http(&moto.url()).await;
        let details = pager.on_action("GetAccountAuthorizationDetails");
        details.then(Fault::edit_reply(one_page));
        let eks = Eks::start(&pager.url()).await;

        let management = config(&moto, Credentials::new("test", "test", None, None, "tests"));
        let member = organize(&management).await;
        let sts = aws_sdk_sts::Client::new(&management).assume_role();
        let session = sts.role_arn(role_arn(&member, "reader"));
        let session = session.role_session_name("tests").send().await.unwrap();
        let keys = session.credentials.unwrap();
        let (id, secret) = (keys.access_key_id, keys.secret_access_key);
        let folder = Scratch::create();
        let profile = format!("[prod]\naws_access_key_id={id}\naws_secret_access_key={secret}\n");
        folder.write("credentials", profile);
        folder.write("workloads.json", workloads().to_string());

        let prod = config(&moto, Credentials::new(id, secret, None, None, "tests"));
        let issuer = create_cluster(&prod, &member).await;
        create_roles(&management, &prod, &member, &issuer).await;
        for (cluster, name) in [("prod", "jobs"), ("prod", "unused"), ("test", "idle")] {
            let role = role_arn(&member, "jobs");
            let fields = json!({"namespace": "batch", "serviceAccount": name, "roleArn": role});
            eks.associate(cluster, &member, fields);
        }
        Self {
            member,
            proxy: Proxy::http(&eks.url()).await,
            folder,
            _servers: (eks, pager, moto),
        }
    }

    /// Its own credentials are the management account's.
    pub fn who_can(&self, action: &str) -> Command {
        let mut command = portreeve();
        command
            .args(["who-can", action, "arn:aws:s3:::payroll/may.csv"])
            .args(["--format=json", "-f", "workloads.json"])
            .current_dir(self.folder.join(""))
            .env("AWS_ENDPOINT_URL", self.proxy.url())
            .env("AWS_REGION", REGION)
            .env("AWS_SHARED_CREDENTIALS_FILE", "credentials")
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test");
        command
    }
}

pub fn role_arn(account: &str, name: &str) -> String {
    format!("arn:aws:iam::{account}:role/{name}")
}

fn config(moto: &Moto, credentials: Credentials) -> SdkConfig {
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(moto.url())
        .region(Region::new(REGION))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build()
}

fn document(statement: Value) -> String {
    json!({"Version": "2012-10-17", "Statement": [statement]}).to_string()
}

fn allow(action: &str, resource: &str) -> String {
    document(json!({"Effect": "Allow", "Action": action, "Resource": resource}))
}

/// Gives the ID of a member, whose organizational unit may delete no object.
async fn organize(management: &SdkConfig) -> String {
    let client = aws_sdk_organizations::Client::new(management);
    client.create_organization().send().await.unwrap();
    let roots = client.list_roots().send().await.unwrap();
    let root = roots.roots()[0].id().unwrap();
    let unit = client.create_organizational_unit().parent_id(root);
    let unit = unit.name("teams").send().await.unwrap().organizational_unit;
    let unit = unit.unwrap().id.unwrap();
    let account = client.create_account().account_name("prod");
    let account = account.email("prod@example.com").send().await.unwrap();
    let member = account.create_account_status.unwrap().account_id.unwrap();
    let moved = client.move_account().account_id(&member);
    let moved = moved.source_parent_id(root).destination_parent_id(&unit);
    moved.send().await.unwrap();

    let deny = json!({"Effect": "Deny", "Action": "s3:DeleteObject", "Resource": "*"});
    let policy = client.create_policy().name("keep").description("");
    let policy = policy.r#type(PolicyType::ServiceControlPolicy);
    let policy = policy.content(document(deny)).send().await.unwrap();
    let id = policy.policy.unwrap().policy_summary.unwrap().id;
    let attach = client.attach_policy().set_policy_id(id).target_id(unit);
    attach.send().await.unwrap();
    member
}

/// Gives the issuer's host.
async fn create_cluster(prod: &SdkConfig, member: &str) -> String {
    let eks = aws_sdk_eks::Client::new(prod);
    let cluster = eks.create_cluster().name("prod");
    let cluster = cluster.resources_vpc_config(VpcConfigRequest::builder().build());
    let cluster = cluster.role_arn(role_arn(member, "eks")).send().await;
    let nodes = eks.create_nodegroup().cluster_name("prod");
    let nodes = nodes.nodegroup_name("main").subnets("subnet-1");
    let nodes = nodes.node_role(role_arn(member, "nodes"));
    nodes.send().await.unwrap();
    let identity = cluster.unwrap().cluster.unwrap().identity.unwrap();
    let issuer = identity.oidc.unwrap().issuer.unwrap();
    issuer.trim_start_matches("https://").to_owned()
}

async fn create_roles(management: &SdkConfig, prod: &SdkConfig, member: &str, issuer: &str) {
    let [management, prod] = [management, prod].map(aws_sdk_iam::Client::new);
    let payroll = "arn:aws:s3:::payroll/*";
    let irsa = json!({
        "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": format!("arn:aws:iam::{member}:oidc-provider/{issuer}")},
        "Condition": {"StringEquals": {format!("{issuer}:sub"): "system:serviceaccount:shop:api"}},
    });
    let trusts = |kind: &str, principal: &str| {
        let actions = ["sts:AssumeRole", "sts:TagSession"];
        json!({"Effect": "Allow", "Action": actions, "Principal": {kind: principal}})
    };
    let pods = trusts("Service", "pods.eks.amazonaws.com");
    let (ec2, api) = (
        trusts("Service", "ec2.amazonaws.com"),
        trusts("AWS", &role_arn(member, "api")),
    );
    let assume = allow("sts:AssumeRole", &role_arn(ACCOUNT, "payroll"));
    let (read, nothing) = (allow("s3:GetObject", payroll), allow("sqs:ListQueues", "*"));
    for (iam, name, trust, policy) in [
        (&prod, "api", &irsa, &assume),
        (&prod, "bounded", &irsa, &read),
        (&prod, "jobs", &pods, &nothing),
        (&prod, "nodes", &ec2, &read),
        (&management, "payroll", &api, &read),
    ] {
        let role = iam.create_role().role_name(name);
        let role = role.assume_role_policy_document(document(trust.clone()));
        role.send().await.unwrap();
        let put = iam.put_role_policy().role_name(name).policy_name("own");
        put.policy_document(policy).send().await.unwrap();
    }

    // Only the second version of each policy counts.
    let everything = allow("s3:*", payroll);
    let policy = async |name: &str, old: &str, new: &str| {
        let create = prod.create_policy().policy_name(name).policy_document(old);
        let arn = create.send().await.unwrap().policy.unwrap().arn.unwrap();
        let version = prod.create_policy_version().policy_arn(&arn);
        let version = version.policy_document(new).set_as_default(true);
        version.send().await.unwrap();
        arn
    };
    let attach = prod.attach_role_policy().role_name("jobs");
    let attach = attach.policy_arn(policy("unlisted", &nothing, &everything).await);
    attach.send().await.unwrap();
    let bound = prod.put_role_permissions_boundary().role_name("bounded");
    let bound = bound.permissions_boundary(policy("boundary", &everything, &nothing).await);
    bound.send().await.unwrap();
}

fn workloads() -> Value {
    let workload = |(namespace, name): (&str, &str)| {
        let metadata = json!({"namespace": namespace, "name": name});
        let spec = json!({
            "serviceAccountName": name, "hostNetwork": name == "agent",
            "containers": [{"name": "app", "image": "app:1"}],
        });
        [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({
                "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
                "spec": {"template": {"spec": spec}},
            }),
        ]
    };
    let names = [
        ("batch", "idle"),
        ("batch", "jobs"),
        ("ops", "agent"),
        ("shop", "api"),
    ];
    names.into_iter().flat_map(workload).collect()
}

/// moto never pages. Here the first page is empty, and each other holds one role or one policy.
/// The policy `unlisted` is on none.
fn one_page(call: &Call, whole: String) -> String {
    let mut items = Vec::new();
    for list in ["RoleDetailList", "Policies"] {
        let listed = members(&whole, list).into_iter();
        let listed = listed.filter(|it| list != "Policies" || !it.contains("policy/unlisted<"));
        items.extend(listed.map(|member| format!("<{list}>{member}</{list}>")));
    }
    items.sort();
    items.insert(0, String::new());
    let page: usize = call.param("Marker").parse().unwrap_or(0);
    let more = match page + 1 {
        next if next < items.len() => {
            format!("<IsTruncated>true</IsTruncated><Marker>{next}</Marker>")
        }
        _ => "<IsTruncated>false</IsTruncated>".into(),
    };
    let (name, item) = (&call.action, &items[page]);
    format!("<{name}Response><{name}Result>{item}{more}</{name}Result></{name}Response>")
}

/// The `<member>` elements directly inside a list.
fn members<'a>(xml: &'a str, list: &str) -> Vec<&'a str> {
    let inside = xml.split_once(&format!("<{list}>"));
    let inside = inside.and_then(|(_, rest)| rest.split_once(&format!("</{list}>")));
    let inside = inside.map_or("", |(inside, _)| inside);
    let (mut members, mut open) = (Vec::new(), Vec::new());
    for tag in Regex::new("</?member>").unwrap().find_iter(inside) {
        if tag.as_str() == "<member>" {
            open.push(tag.start());
        } else if let Some(start) = open.pop().filter(|_| open.is_empty()) {
            members.extend(inside.get(start..tag.end()));
        }
    }
    members
}
