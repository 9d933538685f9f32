//! moto, which stands in for IAM and STS.

use aws_sdk_iam::config::retry::RetryConfig;
use aws_sdk_iam::config::{BehaviorVersion, Credentials, Region};

use super::{
    ACCOUNT, Http, ISSUER, Manifest, Port, Process, REGION, Scratch, eventually, repository, tool,
};

pub struct Moto {
    process: Process,
    port: Port,
    iam: aws_sdk_iam::Client,
    _folder: Scratch,
}

/// moto closes each connection, so none is shared between the tests' runtimes.
pub(super) fn iam_client(url: &str) -> aws_sdk_iam::Client {
    let config = aws_sdk_iam::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(url)
        .region(Region::new(REGION))
        .credentials_provider(Credentials::new("test", "test", None, None, "tests"))
        .retry_config(RetryConfig::disabled());
    aws_sdk_iam::Client::from_conf(config.build())
}

impl Moto {
    pub async fn start() -> Self {
        Self::start_with(&[("MOTO_ACCOUNT_ID".into(), ACCOUNT.into())]).await
    }

    /// Takes moto's own variables, such as `MOTO_IAM_LOAD_MANAGED_POLICIES`. The account
    /// starts with an OIDC provider for [`ISSUER`].
    pub async fn start_with(variables: &[(String, String)]) -> Self {
        let (folder, port) = (Scratch::create(), Port::reserve());
        let patch = folder.write("sitecustomize.py", include_str!("moto_patches.py"));
        let mut command = tool("moto_server");
        command
            .env("PYTHONPATH", patch.parent().unwrap())
            .args(["--host", "127.0.0.1", "--port", &port.number().to_string()])
            .envs(variables.iter().cloned());
        let moto = Self {
            process: Process::spawn(&command, folder.join("moto.log")),
            iam: iam_client(&format!("http://{port}")),
            port,
            _folder: folder,
        };
        eventually("moto to answer", || {
            moto.process.assert_running();
            moto.iam.list_roles().send()
        })
        .await;
        let provider = moto.iam.create_open_id_connect_provider().url(ISSUER);
        let provider = provider.client_id_list("sts.amazonaws.com");
        provider.send().await.unwrap();
        moto
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    pub fn iam(&self) -> &aws_sdk_iam::Client {
        &self.iam
    }

    /// Makes the roles of `examples/acme`.
    pub async fn add_example_roles(&self) {
        let account = repository("examples/acme/iam.yaml").objects().remove(0);
        for role in account["RoleDetailList"].as_array().unwrap() {
            let name = role["RoleName"].as_str().unwrap();
            let trust = role["AssumeRolePolicyDocument"].to_string();
            let create = self.iam.create_role().role_name(name);
            create
                .assume_role_policy_document(trust)
                .send()
                .await
                .unwrap();
            for policy in role["RolePolicyList"].as_array().unwrap() {
                let put = self.iam.put_role_policy().role_name(name);
                let put = put.policy_name(policy["PolicyName"].as_str().unwrap());
                let put = put.policy_document(policy["PolicyDocument"].to_string());
                put.send().await.unwrap();
            }
        }
    }

    /// The names of all roles, sorted.
    pub async fn role_names(&self) -> Vec<String> {
        let pages = self.iam.list_roles().into_paginator().items().send();
        let roles = pages.try_collect().await.unwrap();
        let mut names: Vec<_> = roles.into_iter().map(|role| role.role_name).collect();
        names.sort();
        names
    }

    /// Whether moto checks keys and permissions. While it does, [`Self::iam`] is refused.
    pub async fn enforce(&self, on: bool) {
        let url = format!("{}/moto-api/reset-auth", self.url());
        let free_calls = if on { "0" } else { "inf" };
        let reply = Http::plain().post(&url, "text/plain", free_calls).await;
        assert_eq!(reply.unwrap().status, 200);
    }
}
