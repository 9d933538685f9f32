//! Real etcd, kube-apiserver, moto and `portreeve serve` on loopback, for tests.
//!
//! ```ignore
//! static STACK: Shared = Shared::new();
//!
//! async fn stack() -> InUse {
//!     STACK.get(Stack::builder().features("iam").moto().start()).await
//! }
//!
//! #[tokio::test]
//! async fn a_role_reaches_iam() {
//!     let stack = stack().await;
//!     let team = stack.namespace("shop").await;
//!     let warnings = stack.apply_in(&team, ROLE).await.unwrap();
//!     stack.wait_for("Iamrole", &team, "api", "/status/state", "Ready").await;
//!     stack.refuses_in(&team, GREEDY_ROLE).await.mentions("iam:PassRole");
//! }
//! ```
//!
//! | Part | Job |
//! |---|---|
//! | [`Stack`] | All of the below, installed from `portreeve manifests`. Derefs to an admin's [`Kube`]. |
//! | [`Stack::shell`] | Runs the manual's commands. |
//! | [`Shared`] | One stack for the tests of a module. |
//! | [`Kube`] | `apply`, `refuses`, `get`, `list`, `patch`, `delete`, `wait_for`, `events`, on JSON values. |
//! | [`ControlPlane`] | `stack.plane`: `kubectl`, `restart`, other users, and `writes`, the API writes that Portreeve made. |
//! | [`Server`] | `stack.server`: `portreeve serve` under the shipped RBAC. Signals, logs, metrics, direct posts. |
//! | [`Service`] | Spreads the API server's calls over several [`Server::replica`]s. |
//! | [`Moto`] | `stack.moto()`, and `stack.iam()`, an SDK client that bypasses the proxy. |
//! | [`Eks`] | Stands before moto, and serves the Pod Identity associations that moto lacks. |
//! | [`Proxy`] | `stack.iam_proxy()` and `stack.api_proxy()` record Portreeve's calls and inject [`Fault`]s. |
//! | [`eventually`], [`until`], [`stays`] | Waiting, with the last value in the failure message. |
//! | [`portreeve`], [`tool`], [`test_data`] | The binary with a clean environment, other programs, outside data. |
//!
//! Every child process dies with the test process, however that ends, and a failing test
//! prints the end of Portreeve's log. Anything here may be used from any test's runtime.

#![allow(
    dead_code,
    unused_imports,
    reason = "the tests and each benchmark use different parts"
)]
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

pub mod authorising;
mod control_plane;
mod eks;
mod http;
mod kube;
mod moto;
mod process;
mod proxy;
mod server;
mod service;
mod shell;
mod stack;
mod wait;

use std::path::{Path, PathBuf};

pub use self::control_plane::{ApiCall, ControlPlane};
pub use self::eks::Eks;
pub use self::http::{Http, Identity, Reply, background, client_tls};
pub use self::kube::{Kube, Manifest, Refusal, condition, is_observed, stand_in_crd};
pub use self::moto::Moto;
pub use self::process::{Port, Process, Ran, Scratch, portreeve, program, run, tool};
pub use self::proxy::{Call, Fault, Proxy, Rule};
pub use self::server::Server;
pub use self::service::Service;
pub use self::stack::{Builder, InUse, Shared, Stack};
pub use self::wait::{PATIENCE, eventually, stays, until};

/// Where Portreeve is installed.
pub const NAMESPACE: &str = "portreeve-system";
/// The cluster's name, unless a test sets or removes `PORTREEVE_CLUSTER_NAME`.
pub const CLUSTER: &str = "test";
/// moto's account, unless a test picks another.
pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "us-west-2";
/// The API server's service account issuer.
pub const ISSUER: &str = "https://oidc.example.com/id/TEST";

/// A path under `$PORTREEVE_TEST_DATA`. Only `#[ignore]`d tests may call this.
pub fn test_data(path: &str) -> PathBuf {
    let root = std::env::var_os("PORTREEVE_TEST_DATA")
        .expect("set PORTREEVE_TEST_DATA to the folder of outside test data");
    let path = Path::new(&root).join(path);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// `check` on standard input, in JSON, told what a [`Stack`]'s server finds out for itself.
pub fn check_as_served() -> std::process::Command {
    let mut check = portreeve();
    check
        .args(["check", "-", "--format=json", "--cluster-name", CLUSTER])
        .args(["--account", ACCOUNT, "--region", REGION])
        .args(["--oidc-issuer", ISSUER]);
    check
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
