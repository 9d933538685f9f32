//! Everything started together, and shared between tests.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;

use super::{
    ACCOUNT, ControlPlane, Eks, Kube, Manifest, Moto, NAMESPACE, Proxy, Server, background,
};

pub struct Stack {
    pub server: Server,
    api_proxy: Option<Proxy>,
    aws: Option<(Proxy, Moto, Option<Eks>)>,
    pub plane: ControlPlane,
}

impl Stack {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts the server, killing any that runs, and waits until its webhooks are in force.
    pub async fn serve(&self) {
        self.server.start().await;
        self.plane.webhooks_in_force().await;
    }

    pub fn moto(&self) -> &Moto {
        &self.aws.as_ref().expect("build the stack with .moto()").1
    }

    pub fn eks(&self) -> &Eks {
        let eks = self.aws.as_ref().and_then(|(_, _, eks)| eks.as_ref());
        eks.expect("build the stack with .eks()")
    }

    /// A client of moto whose calls are neither recorded nor disturbed.
    pub fn iam(&self) -> &aws_sdk_iam::Client {
        self.moto().iam()
    }

    /// What stands between Portreeve and moto.
    pub fn iam_proxy(&self) -> &Proxy {
        &self.aws.as_ref().expect("build the stack with .moto()").0
    }

    /// What stands between Portreeve and the API server.
    pub fn api_proxy(&self) -> &Proxy {
        let proxy = self.api_proxy.as_ref();
        proxy.expect("build the stack with .api_proxy()")
    }
}

impl Deref for Stack {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.plane
    }
}

#[derive(Default)]
#[must_use]
pub struct Builder {
    controllers: Option<String>,
    moto: Option<Vec<(String, String)>>,
    eks: bool,
    api_proxy: bool,
    account_only: bool,
    existing: Vec<Value>,
    manifests_args: Vec<String>,
    args: Vec<String>,
    env: Vec<(String, Option<String>)>,
}

fn owned<'a>(args: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    args.iter().map(ToString::to_string)
}

impl Builder {
    /// `--features`, for both `manifests` and `serve`.
    pub fn features(self, features: &str) -> Self {
        self.manifests_args(&["--features", features])
            .env("PORTREEVE_FEATURES", features)
    }

    pub fn manifests_args(mut self, args: &[&str]) -> Self {
        self.manifests_args.extend(owned(args));
        self
    }

    /// Flags for `serve`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(owned(args));
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), Some(value.to_string())));
        self
    }

    /// Removes a default, such as `PORTREEVE_CLUSTER_NAME` or `AWS_ACCESS_KEY_ID`.
    pub fn without_env(mut self, name: &str) -> Self {
        self.env.push((name.to_owned(), None));
        self
    }

    /// Runs moto behind a proxy. Without it, Portreeve's AWS endpoint is a closed port.
    pub fn moto(self) -> Self {
        self.account(ACCOUNT)
    }

    /// The same, with the stand-in for EKS between the proxy and moto.
    pub fn eks(mut self) -> Self {
        self.eks = true;
        self.moto()
    }

    pub fn account(self, id: &str) -> Self {
        self.moto_env("MOTO_ACCOUNT_ID", id)
    }

    pub fn moto_env(mut self, name: &str, value: &str) -> Self {
        let variables = self.moto.get_or_insert_default();
        variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn api_proxy(mut self) -> Self {
        self.api_proxy = true;
        self
    }

    /// Runs kube-controller-manager with these, such as `garbagecollector,namespace,job`.
    pub fn controllers(mut self, controllers: &str) -> Self {
        self.controllers = Some(controllers.to_owned());
        self
    }

    /// Objects, such as other projects' CRDs, that are there before Portreeve is installed.
    pub fn existing(mut self, manifest: impl Manifest) -> Self {
        self.existing.extend(manifest.objects());
        self
    }

    /// Installs only Portreeve's ServiceAccount, for a test that does the rest itself.
    pub fn account_only(mut self) -> Self {
        self.account_only = true;
        self
    }

    pub async fn start(self) -> Stack {
        let stack = self.install().await;
        stack.serve().await;
        stack
    }

    /// Everything but the server, which [`Stack::serve`] starts.
    pub async fn install(self) -> Stack {
        let aws = async {
            let moto = Moto::start_with(self.moto.as_ref()?).await;
            let mut eks = None;
            if self.eks {
                eks = Some(Eks::start(&moto.url()).await);
            }
            let upstream = eks.as_ref().map_or(moto.url(), Eks::url);
            Some((Proxy::http(&upstream).await, moto, eks))
        };
        let plane = async {
            let plane = ControlPlane::start_with(self.controllers.as_deref()).await;
            plane.apply(Value::Array(self.existing)).await.unwrap();
            if self.account_only {
                let home = ["create", "namespace", NAMESPACE];
                let account = ["create", "serviceaccount", "portreeve", "-n", NAMESPACE];
                plane.kubectl(&home, "").await.success();
                plane.kubectl(&account, "").await.success();
            } else {
                plane.install(&self.manifests_args).await;
            }
            plane
        };
        let (aws, plane) = tokio::join!(aws, plane);

        let server = Server::new(&plane).await;
        server.args(&self.args);
        if let Some((proxy, ..)) = &aws {
            server.env("AWS_ENDPOINT_URL", proxy.url());
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => server.env(name, value),
                None => server.without_env(name),
            };
        }
        let mut api_proxy = None;
        if self.api_proxy {
            api_proxy = Some(server.behind_proxy(&plane).await);
        }
        Stack {
            server,
            api_proxy,
            aws,
            plane,
        }
    }
}

/// A stack, or something that holds one, for a `static`. It starts on first use, and stops
/// soon after the last test lets go of it.
pub struct Shared<T = Stack>(tokio::sync::Mutex<Weak<T>>);

impl<T: Borrow<Stack> + Send + Sync + 'static> Shared<T> {
    pub const fn new() -> Self {
        Self(tokio::sync::Mutex::const_new(Weak::new()))
    }

    /// Awaits `start` only if the stack is not running.
    pub async fn get(&self, start: impl Future<Output = T>) -> InUse<T> {
        let mut slot = self.0.lock().await;
        if let Some(running) = slot.upgrade() {
            return InUse(running);
        }
        let started = Arc::new(Box::pin(start).await);
        *slot = Arc::downgrade(&started);
        InUse(started)
    }
}

pub struct InUse<T: Borrow<Stack> + Send + Sync + 'static = Stack>(Arc<T>);

impl<T: Borrow<Stack> + Send + Sync> Deref for InUse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Borrow<Stack> + Send + Sync> Drop for InUse<T> {
    fn drop(&mut self) {
        T::borrow(&self.0).server.show_log_if_failing();
        // Tests start in order of name, so the module's next test is about to ask for it.
        let lingering = Arc::clone(&self.0);
        background(async move {
            tokio::time::sleep(Duration::from_secs(3)).await;
            drop(lingering);
        });
    }
}
