//! `--only`: which objects and findings a run is about.

use clap::ValueEnum;
use serde_json::Value;

use crate::{
    kinds,
    model::{Finding, GroupKind, Rule, pod_template_path},
};

#[derive(clap::Args)]
pub(super) struct Only {
    /// Judge only these; all by default
    #[arg(long, value_enum, value_name = "FEATURES", value_delimiter = ',')]
    only: Vec<Feature>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Feature {
    Iam,
    Exceptions,
    Audit,
}

impl Only {
    fn has(&self, feature: Feature) -> bool {
        self.only.is_empty() || self.only.contains(&feature)
    }

    pub fn has_iam(&self) -> bool {
        self.has(Feature::Iam)
    }

    /// A kind of another product is always covered, and so listed as not judged: it may well make
    /// roles or exceptions.
    pub fn covers(&self, object: &Value) -> bool {
        self.only.is_empty()
            || feature_of(object).is_none_or(|it| self.has(it))
            || kinds::is_misspelt(object)
    }

    pub fn keeps(&self, finding: &Finding) -> bool {
        self.has(Feature::Audit) || !matches!(finding.rule, Rule::Check(_))
    }
}

fn feature_of(object: &Value) -> Option<Feature> {
    let name = GroupKind::of(object);
    let part = kinds::find(name).and_then(|kind| {
        let part_of_crd = kind.crd.as_ref().map(|it| it.part);
        part_of_crd.or(kind.webhook.map(|it| it.part))
    });
    let is_of_aws = ["iam.", "eks."].iter().any(|it| name.group.starts_with(it));
    // Kubernetes' own groups have no dot, or end so.
    let is_built_in = !name.group.contains('.') || name.group.ends_with(".k8s.io");
    match part {
        Some("iam" | "aws") => Some(Feature::Iam),
        Some("exceptions") => Some(Feature::Exceptions),
        Some("audit") => Some(Feature::Audit),
        _ if is_of_aws => Some(Feature::Iam),
        _ if is_built_in || pod_template_path(object).is_some() => Some(Feature::Audit),
        _ => None,
    }
}
