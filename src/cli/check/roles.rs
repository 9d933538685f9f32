//! The roles that are no Kubernetes objects: those in AWS, and those of Terraform plans.

use std::{collections::BTreeMap, sync::OnceLock};

use anyhow::bail;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use indicatif::ProgressBar;

use super::{Located, NotJudged, Report, Verdict, baseline};
use crate::{
    cli::aws_args::AwsArgs,
    iam_sync::{InventoryJudge, JudgedRole, RoleOrigin},
    inventory::files::{Document, Inputs},
    model::{AwsInventory, ClusterIdentity, FieldPath, Finding, Rule, printable},
    role::terraform::address_of,
};

/// Stands for the file of what `--aws` has read.
const AWS: &str = "aws";
const PARTLY_READ: &str = "not all of the account's roles were read";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RoleArgs {
    /// What to do about a value that a Terraform plan does not know yet
    #[arg(long, value_enum, value_name = "WHAT", default_value_t = Unknown::Refuse)]
    unknown: Unknown,
    #[command(flatten)]
    aws: AwsArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Unknown {
    Refuse,
    Warn,
}

pub(super) struct Roles {
    aws: AwsInventory,
    /// By a role's ARN, the file and the line of the saved output that has it.
    places: BTreeMap<String, (String, usize)>,
    plans: Vec<Document>,
    unknown: Unknown,
    judged: OnceLock<Vec<JudgedRole>>,
}

impl RoleArgs {
    /// Takes the plans and the saved output from the inputs, and reads AWS if it is asked for.
    pub fn read(&self, inputs: &mut Inputs, identity: &ClusterIdentity) -> anyhow::Result<Roles> {
        let (saved, places) = inputs.take_aws();
        let aws = self
            .aws
            .read(saved, true, identity, &ProgressBar::hidden())?;
        // Guardrails count no service control policy, nor the nodes' roles.
        let is_relevant = |it: &&String| {
            !it.to_lowercase().contains("service control") && !it.contains("node groups")
        };
        let gaps: Vec<_> = aws
            .unseen
            .iter()
            .filter(is_relevant)
            .map(|it| printable(it))
            .collect();
        if aws.roles.is_empty() && aws.accounts.values().any(|it| !it.has_every_role) {
            bail!("there is no role in AWS to judge: {}", gaps.join(" "));
        }
        for gap in gaps {
            anstream::eprintln!("portreeve: warning: {gap}");
        }
        Ok(Roles {
            aws,
            places,
            plans: std::mem::take(&mut inputs.plans),
            unknown: self.unknown,
            judged: OnceLock::new(),
        })
    }
}

impl Roles {
    pub fn add_to<'a>(&'a self, report: &mut Report<'a>, judge: &InventoryJudge) {
        let plans: Vec<_> = self.plans.iter().map(|it| &it.value).collect();
        for role in self
            .judged
            .get_or_init(|| judge.judge_roles(&self.aws, &plans))
        {
            let (file, line) = self.place(role, &role.name);
            let verdicts = match &role.outcome {
                Ok(verdicts) => verdicts,
                Err(why) => {
                    report
                        .not_judged
                        .push(NotJudged::role(file, line, role.kind, &role.name, why));
                    continue;
                }
            };
            for verdict in verdicts {
                let locate = |finding: &Finding| Located {
                    line: self.place(role, address_of(finding).unwrap_or_default()).1,
                    finding: self.as_asked(role, finding.clone()),
                    in_baseline: false,
                };
                let mut findings: Vec<_> = verdict.findings.iter().map(locate).collect();
                findings.sort_by_key(|it| it.finding.effect);
                let needs_digest = findings
                    .iter()
                    .any(|it| baseline::depends_on_policy(&it.finding));
                report.verdicts.push(Verdict {
                    file,
                    kind: role.kind,
                    namespace: &verdict.namespace,
                    name: &role.name,
                    allowed: !findings.iter().any(|it| it.finding.refuses()),
                    digest: needs_digest.then(|| BASE64_URL_SAFE_NO_PAD.encode(role.digest)),
                    findings,
                    accepted: 0,
                });
            }
        }
        let partial = self
            .aws
            .accounts
            .iter()
            .filter(|(_, it)| !it.has_every_role);
        let partial = partial.map(|(id, _)| NotJudged::role(AWS, 1, "AwsAccount", id, PARTLY_READ));
        report.not_judged.extend(partial);
    }

    /// For a plan, the line is that of the resource at this address, or else of the role.
    fn place(&self, role: &JudgedRole, address: &str) -> (&str, usize) {
        let found = match &role.origin {
            RoleOrigin::Aws(arn) => self
                .places
                .get(arn)
                .map(|(file, line)| (file.as_str(), *line)),
            RoleOrigin::Plan(number, paths) => self.plans.get(*number).map(|plan| {
                let path = paths.get(address).or(paths.get(&role.name));
                (
                    plan.file(),
                    plan.line(path.unwrap_or(&FieldPath::default())),
                )
            }),
        };
        found.unwrap_or((AWS, 1))
    }

    fn as_asked(&self, role: &JudgedRole, finding: Finding) -> Finding {
        let is_pending =
            finding.rule == Rule::IamUnknownValue && matches!(role.origin, RoleOrigin::Plan(..));
        if !is_pending || self.unknown == Unknown::Refuse {
            return finding;
        }
        Finding {
            source: finding.source,
            ..Finding::warning(finding.rule, finding.path, finding.message)
        }
    }

    /// With `--unknown warn`, such a finding fails nothing, whatever `--fail-on` is.
    pub fn is_waived(&self, finding: &Finding) -> bool {
        self.unknown == Unknown::Warn
            && finding.rule == Rule::IamUnknownValue
            && !finding.is_violation
    }
}
