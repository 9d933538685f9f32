//! `portreeve manifests`.

use anyhow::ensure;
use axum::http::Uri;

use super::{Exit, output};
use crate::{
    cluster::{DEFAULT_NAMESPACE, Feature},
    iam_sync,
    install::{self, Settings},
    model::{is_namespace_name, is_object_name},
};

#[derive(clap::Args)]
pub struct Args {
    /// The namespace to install into
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    namespace: String,
    /// The image to run
    #[arg(long, default_value = install::DEFAULT_IMAGE)]
    image: String,
    /// The features to run; the others get no CRD, webhook or permission
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "iam,exceptions,audit,credentials"
    )]
    features: Vec<Feature>,
    /// Also judge the IAM objects of these products at admission
    #[arg(long, value_delimiter = ',', value_name = "PRODUCTS")]
    admit: Vec<iam_sync::Admit>,
    /// This cluster's name, which goes into role names and ownership tags
    #[arg(long, value_name = "NAME", value_parser = iam_sync::cluster_name)]
    cluster_name: Option<String>,
    /// Obey iam-manager's ConfigMap
    #[arg(long)]
    iam_manager_config: bool,
    /// Also serve Iamrole as v1beta1; kubectl and namespace deletion then need Portreeve to be up
    #[arg(long)]
    with_v1beta1: bool,
    /// Also trust the CAs in this ConfigMap, in Portreeve's namespace, when calling AWS
    #[arg(long, value_name = "CONFIGMAP", value_parser = config_map)]
    #[arg(conflicts_with = "webhook_url")]
    trusted_ca: Option<String>,
    /// Point the webhooks at this https URL, and leave the Deployment out
    #[arg(long, value_name = "URL", value_parser = webhook_url)]
    webhook_url: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    ensure!(
        !args.with_v1beta1 || args.features.contains(&Feature::Iam),
        "--with-v1beta1 adds a version of Iamrole, so --features must include iam"
    );
    ensure!(
        args.admit.is_empty() || args.features.contains(&Feature::Iam),
        "--admit applies the IamGuardrails, so --features must include iam"
    );
    let objects = install::manifests(&Settings {
        namespace: args.namespace,
        image: args.image,
        features: args.features,
        admit: args.admit,
        cluster_name: args.cluster_name,
        iam_manager_config: args.iam_manager_config,
        with_v1beta1: args.with_v1beta1,
        trusted_ca: args.trusted_ca,
        webhook_url: args.webhook_url,
    })?;
    let yaml = serde_saphyr::to_string_multiple(&objects)?;
    output::print_text(|out| out.write_all(yaml.as_bytes()))?;
    Ok(Exit::Clean)
}

pub(super) fn namespace(text: &str) -> anyhow::Result<String> {
    ensure!(
        is_namespace_name(text),
        "a namespace is at most 63 lower-case letters, digits and inner hyphens"
    );
    Ok(text.to_owned())
}

fn config_map(text: &str) -> anyhow::Result<String> {
    ensure!(
        is_object_name(text),
        "give the name of a ConfigMap that holds the CAs, not a file"
    );
    Ok(text.to_owned())
}

fn webhook_url(text: &str) -> anyhow::Result<String> {
    let url: Uri = text.parse()?;
    ensure!(
        url.scheme_str() == Some("https") && !text.contains(['?', '#', '@']),
        "the API server calls only https URLs with no query or user, such as https://HOST:9443"
    );
    Ok(text.to_owned())
}
