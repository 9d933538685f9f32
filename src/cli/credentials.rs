//! `portreeve credentials`.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::{Exit, output};
use crate::{
    aws::{self, Account, AwsConfigSpec, Mode, Request, RequestParams},
    cluster::DEFAULT_NAMESPACE,
    iam_sync,
    inventory::{
        Inventory,
        files::{self, Document},
    },
    kinds,
    model::{ClusterIdentity, GroupKind, arn, arn::is_account_id},
};

#[derive(clap::Args)]
pub struct Args {
    /// Files, or -, with your AwsConfig, guardrails, exemptions, iam-manager's ConfigMap, and Iamroles named outside the pattern
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(long, default_value = "policy")]
    format: Format,
    /// Print the policy that --aws needs instead, which is the same everywhere and only reads
    #[arg(long, conflicts_with = "files")]
    read_only: bool,
    /// This cluster's name, which the default pattern puts in roles' names
    #[arg(long, env = "PORTREEVE_CLUSTER_NAME", value_parser = iam_sync::cluster_name)]
    cluster_name: Option<String>,
    /// Portreeve's namespace, where the request's Secret goes
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_parser = super::manifests::namespace)]
    namespace: String,
    /// The AWS account's ID [default: any, which grants no more]
    #[arg(long, value_name = "ID", value_parser = account)]
    account: Option<String>,
    /// The region, which picks the partition [default: AwsConfig's]
    #[arg(long, env = "AWS_REGION", value_parser = region)]
    region: Option<String>,
    /// Portreeve's own role, on OpenShift with STS
    #[arg(long, env = "ROLEARN", value_name = "ARN")]
    role_arn: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// An IAM policy, in JSON
    Policy,
    /// OpenShift's CredentialsRequest, in YAML
    Request,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    if args.read_only {
        ensure!(
            matches!(args.format, Format::Policy),
            "--read-only prints a policy for your own credentials; leave out --format request"
        );
        output::print_json(&aws::inventory::read_only_policy())?;
        return Ok(Exit::Clean);
    }
    let mut documents = Vec::new();
    for file in &args.files {
        documents.extend(files::read(file)?);
    }
    let config = config_among(&documents)?;
    let inventory: Inventory = documents.iter().map(|document| &document.value).collect();
    let identity = ClusterIdentity {
        cluster: args.cluster_name,
        account: args.account.clone(),
        region: args.region.clone(),
        ..ClusterIdentity::default()
    };
    let scope = iam_sync::InventoryJudge::new(&inventory, identity).scope()?;
    let region = [&args.region, &config.region, &scope.fallback_region]
        .into_iter()
        .flatten()
        .next();
    let params = RequestParams {
        namespace: &args.namespace,
        scope: &scope,
        additional: &config.additional_permissions,
        account: Account {
            partition: region.map_or("aws", |region| arn::partition_of(region)),
            id: args.account.as_deref(),
        },
        // What is printed goes on a role or user by hand, so a minted user's limit does not apply.
        mode: Mode::Manual,
        sts_role: args.role_arn.as_deref(),
    };
    let request = Request::new(&params)?;
    if let Some(compromise) = &request.compromise {
        anstream::eprintln!("portreeve: {compromise}");
    }
    match args.format {
        Format::Policy => output::print_json(&request.policy())?,
        Format::Request => {
            let yaml = serde_saphyr::to_string(&request.object())?;
            output::print_text(|out| out.write_all(yaml.as_bytes()))?;
        }
    }
    Ok(Exit::Clean)
}

/// The last AwsConfig, as the cluster would hold it. A faulty one must not pass for the default.
fn config_among(documents: &[Document]) -> anyhow::Result<AwsConfigSpec> {
    let mut config = AwsConfigSpec::default();
    for document in documents
        .iter()
        .filter(|it| GroupKind::of(&it.value) == aws::CONFIG_KIND)
    {
        let findings = kinds::judge_alone(&document.value).unwrap_or_default();
        if let Some(fault) = findings.iter().find(|finding| finding.refuses()) {
            bail!(
                "{}:{}: {fault}",
                document.file(),
                document.line(&fault.path)
            );
        }
        config = aws::read_spec(&document.value)?;
    }
    Ok(config)
}

fn account(text: &str) -> anyhow::Result<String> {
    ensure!(is_account_id(text), "an account's ID is twelve digits");
    Ok(text.to_owned())
}

fn region(text: &str) -> anyhow::Result<String> {
    ensure!(arn::is_region(text), "write a region such as eu-west-1");
    Ok(text.to_owned())
}
