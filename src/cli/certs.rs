//! `portreeve certs`.

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::{Exit, output};
use crate::{
    certs::{self, CertReconciler},
    cluster::{self, Cluster},
};

#[derive(clap::Args)]
#[command(mut_arg("cert_dir", |arg| arg.hide(true)))]
pub struct Args {
    /// Portreeve's own namespace [default: $POD_NAMESPACE, or portreeve-system]
    #[arg(long, env = "PORTREEVE_NAMESPACE")]
    namespace: Option<String>,
    #[command(flatten)]
    certs: certs::Options,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    ensure!(
        args.certs.cert_dir.is_none(),
        "with --cert-dir the certificate is someone else's, so there is nothing to make"
    );
    let namespace = cluster::own_namespace(args.namespace.as_deref());
    let result = super::block_on(async {
        let client = cluster::connect().await;
        let client = client.context("cannot reach Kubernetes; set KUBECONFIG")?;
        let reconciler = CertReconciler::new(&Cluster::new(client, &namespace), &args.certs);
        Ok(reconciler.reconcile_once().await?)
    })?;

    let expires = result.expires().map(Timestamp::try_from).transpose()?;
    output::print_text(|out| {
        if let Some(expires) = expires {
            writeln!(
                out,
                "the certificate in {namespace} is valid until {expires}"
            )?;
        }
        for target in &result.injected {
            writeln!(out, "{target} has the CA bundle")?;
        }
        result
            .failures
            .iter()
            .try_for_each(|why| writeln!(out, "{why}"))
    })?;
    Ok(if result.failures.is_empty() {
        Exit::Clean
    } else {
        Exit::Refused
    })
}
