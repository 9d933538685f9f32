//! What the guide needs and no test can run: Cargo's install, Docker, the AWS CLI and a node.
//!
//! Each takes only the exact flags that it knows, and leaves what a later step depends on.

use std::{collections::BTreeMap, fs, path::Path};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_sdk_eks::types::VpcConfigRequest;
use regex::Regex;
use serde_json::{Value, json};

use super::Reader;
use crate::support::{ACCOUNT, Fault, ISSUER, Manifest, NAMESPACE, Proxy, REGION};

const CLUSTER: &str = "prod";
const ROLLOUT: &str = "kubectl -n portreeve-system rollout status deployment/portreeve";

pub struct StandIns<'a> {
    reader: &'a Reader,
    aws: SdkConfig,
    /// Whether each image that was built has been pushed.
    images: BTreeMap<String, bool>,
    /// The inline policy of each role that the reader made, by ARN.
    policies: BTreeMap<String, Value>,
    agent: Option<Proxy>,
    deployment: Value,
}

impl<'a> StandIns<'a> {
    /// Also tells moto of the cluster.
    pub async fn new(reader: &'a Reader) -> Self {
        let keys = Credentials::new("test", "test", None, None, "tests");
        let aws = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(reader.stack.eks().url())
            .region(Region::new(REGION))
            .credentials_provider(SharedCredentialsProvider::new(keys))
            .build();
        let cluster = aws_sdk_eks::Client::new(&aws)
            .create_cluster()
            .name(CLUSTER);
        let cluster = cluster.resources_vpc_config(VpcConfigRequest::builder().build());
        cluster.role_arn(role_arn("eks")).send().await.unwrap();
        // moto makes an issuer up, and EKS gives the API server's.
        let made_up = Regex::new(r#"https://oidc\.[^"]+"#).unwrap();
        let described = reader.stack.iam_proxy().on_action("DescribeCluster");
        described.then(Fault::edit_reply(move |_, reply| {
            made_up.replace(&reply, ISSUER).into()
        }));
        Self {
            reader,
            aws,
            images: BTreeMap::new(),
            policies: BTreeMap::new(),
            agent: None,
            deployment: Value::Null,
        }
    }

    /// Plays a command's part, or says that it is not one of these.
    pub async fn take(&mut self, command: &str) -> bool {
        if command == ROLLOUT {
            self.start_the_pod().await;
            return true;
        }
        if !matches!(command.split(' ').next(), Some("aws" | "cargo" | "docker")) {
            return false;
        }
        assert!(
            !command.contains(['|', '&', ';', '>']),
            "{command} is more than one command"
        );
        let words = self
            .reader
            .run(&format!(r"printf '%s\n' {command}"))
            .await
            .success();
        match words.lines().collect::<Vec<_>>()[..] {
            ["cargo", "install", "--locked", "--path", source] => {
                assert!(Path::new(source).join("Cargo.lock").exists());
            }
            ["docker", "build", "-t", image, source] => {
                assert!(Path::new(source).join("Dockerfile").exists());
                self.images.insert(image.into(), false);
            }
            ["docker", "push", image] => *self.images.get_mut(image).unwrap() = true,
            ["aws", "iam", ref words @ ..] => self.aws_iam(words).await,
            ["aws", "eks", ref words @ ..] => self.aws_eks(words).await,
            _ => panic!("nothing stands in for {command}"),
        }
        true
    }

    /// Keeps the Deployment that an install leaves out when its server is outside the cluster.
    pub async fn notice(&mut self, command: &str) {
        if let Some(rest) = command.strip_prefix("portreeve manifests ") {
            let flags = rest.split('|').next().unwrap();
            let print = format!(r#""$PORTREEVE" manifests {flags}"#);
            let mut objects = self
                .reader
                .run(&print)
                .await
                .success()
                .objects()
                .into_iter();
            self.deployment = objects.find(|it| it["kind"] == "Deployment").unwrap();
        }
    }

    async fn aws_iam(&mut self, words: &[&str]) {
        let (iam, reader) = (self.reader.stack.iam(), self.reader);
        match *words {
            [
                "create-policy",
                "--policy-name",
                name,
                "--policy-document",
                file,
            ] => {
                let create = iam.create_policy().policy_name(name);
                let create = create.policy_document(reader.document(file).to_string());
                create.send().await.unwrap();
            }
            [
                "create-role",
                "--role-name",
                name,
                "--assume-role-policy-document",
                file,
            ] => {
                let create = iam.create_role().role_name(name);
                let create = create.assume_role_policy_document(reader.document(file).to_string());
                create.send().await.unwrap();
            }
            [
                "put-role-policy",
                "--role-name",
                role,
                "--policy-name",
                name,
                "--policy-document",
                file,
            ] => {
                let policy = reader.document(file);
                let put = iam.put_role_policy().role_name(role).policy_name(name);
                put.policy_document(policy.to_string())
                    .send()
                    .await
                    .unwrap();
                self.policies.insert(role_arn(role), policy);
            }
            _ => panic!("nothing stands in for aws iam {words:?}"),
        }
    }

    async fn aws_eks(&mut self, words: &[&str]) {
        let stack = &self.reader.stack;
        match *words {
            ["update-kubeconfig", "--name", CLUSTER] => {
                let admin = fs::read(stack.plane.kubeconfig()).unwrap();
                let mut config: Value = serde_json::from_slice(&admin).unwrap();
                let arn = json!(format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{CLUSTER}"));
                config["clusters"][0]["name"] = arn.clone();
                config["contexts"][0]["context"]["cluster"] = arn;
                self.reader.home.write("kubeconfig", config.to_string());
            }
            [
                "create-addon",
                "--cluster-name",
                CLUSTER,
                "--addon-name",
                "eks-pod-identity-agent",
            ] => {
                self.agent = Some(Proxy::http(&stack.moto().url()).await);
            }
            [
                "create-pod-identity-association",
                "--cluster-name",
                CLUSTER,
                "--namespace",
                namespace,
                "--service-account",
                account,
                "--role-arn",
                role,
            ] => {
                let create = aws_sdk_eks::Client::new(&self.aws).create_pod_identity_association();
                let create = create.cluster_name(CLUSTER).namespace(namespace);
                create
                    .service_account(account)
                    .role_arn(role)
                    .send()
                    .await
                    .unwrap();
            }
            _ => panic!("nothing stands in for aws eks {words:?}"),
        }
    }

    fn pod(&self) -> &Value {
        &self.deployment["spec"]["template"]["spec"]
    }

    fn role_of_the_pod(&self) -> String {
        let mut all = self.reader.stack.eks().associations(NAMESPACE).into_iter();
        let own = all.find(|it| it["serviceAccount"] == self.pod()["serviceAccountName"]);
        own.expect("the pod has no association")["roleArn"]
            .as_str()
            .unwrap()
            .into()
    }

    pub fn policy_of_the_pod(&self) -> Value {
        self.policies[&self.role_of_the_pod()].clone()
    }

    /// Runs the server with the Deployment's arguments, and a session of its association's role.
    async fn start_the_pod(&self) {
        let (stack, container) = (&self.reader.stack, &self.pod()["containers"][0]);
        assert!(
            self.images[container["image"].as_str().unwrap()],
            "the image was not pushed"
        );
        let assume = aws_sdk_sts::Client::new(&self.aws).assume_role();
        let assume = assume
            .role_arn(self.role_of_the_pod())
            .role_session_name("pod");
        let session = assume.send().await.unwrap().credentials.unwrap();
        let keys = json!({
            "AccessKeyId": session.access_key_id, "SecretAccessKey": session.secret_access_key,
            "Token": session.session_token, "Expiration": "2100-01-01T00:00:00Z",
        });
        let agent = self.agent.as_ref().expect("there is no Pod Identity agent");
        agent
            .on(|_| true)
            .then(Fault::Answer(200, keys.to_string()));

        let args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        (stack.server.args(&args[1..]))
            .without_env("PORTREEVE_CLUSTER_NAME")
            .without_env("AWS_ACCESS_KEY_ID")
            .without_env("AWS_SECRET_ACCESS_KEY")
            .env(
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                agent.url() + "/v1/credentials",
            );
        stack.serve().await;
    }
}

fn role_arn(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/{name}")
}
