//! Iamroles: admitted by what they permit, and kept in step with AWS IAM.

mod allowed;
mod controller;
mod cut;
#[cfg(test)]
mod fixtures;
pub mod fuzz;
mod inputs;
mod inventory_judge;
mod judge;
mod legacy;
mod metrics;
mod naming;
mod overlaps;
mod own_roles;
pub mod preview;
mod scope;
mod settings;
mod sources;
mod summary;
mod tags;
mod template;
mod trust;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::CustomResourceExt;
use serde_json::{Value, json};

pub use self::{
    allowed::Allowed,
    inputs::discover_issuer,
    inventory_judge::InventoryJudge,
    legacy::is_config_map as is_iam_managers_config_map,
    settings::judge as judge_role_settings,
    sources::{JudgedRole, RoleOrigin, fuzz as sources_fuzz, live::Admit},
    summary::RoleSummary,
};
use self::{
    inputs::{IamManager, Inputs},
    judge::{Exemptions, NamespaceRoles, RoleInNamespace, Rules, Trigger, judge},
    metrics::Metrics,
    own_roles::ForeignRoles,
    settings::Settings,
    sources::live::RoleObjects,
};
use crate::{
    aws::Aws,
    cluster::{self, Cluster, Needs, Readiness, rule, rule_for},
    model::{ClusterIdentity, FieldPath, Finding, Review, Rule, at},
    role::{
        document,
        guardrail::Exemption,
        iamrole::{parsed::ParsedIamrole, resource::Iamrole},
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// This cluster's name, for role names and ownership tags; unique in the AWS account
    #[arg(long, env = "PORTREEVE_CLUSTER_NAME", value_parser = cluster_name)]
    cluster_name: Option<String>,
    /// Obey iam-manager's ConfigMap
    #[arg(long, env = "PORTREEVE_IAM_MANAGER_CONFIG")]
    iam_manager_config: bool,
    /// Also admit the IAM objects of these products
    #[arg(
        long,
        env = "PORTREEVE_ADMIT",
        value_delimiter = ',',
        value_name = "PRODUCTS"
    )]
    admit: Vec<Admit>,
    /// How often to check each role for drift [default: iam-manager's setting, or 30m]
    #[arg(long, env = "PORTREEVE_RESYNC", value_parser = cluster::positive_duration)]
    resync: Option<Duration>,
}

/// A cluster's name has to fit in both a role's name and a tag.
pub fn cluster_name(text: &str) -> anyhow::Result<String> {
    let fits = |c| naming::is_name_character(c) && c != ',';
    if (1..=100).contains(&text.len()) && text.chars().all(fits) {
        Ok(text.to_owned())
    } else {
        anyhow::bail!("use 1 to 100 letters, digits and _+=.@-")
    }
}

pub struct Iam {
    cluster: Cluster,
    aws: Arc<Aws>,
    inputs: Inputs,
    role_objects: RoleObjects,
    metrics: Metrics,
    /// `None` until the Iamroles have been looked through once.
    foreign_roles: parking_lot::RwLock<Option<Arc<ForeignRoles>>>,
    cluster_name: Option<String>,
    resync: Option<Duration>,
}

impl Iam {
    pub fn start(cluster: &Cluster, aws: Arc<Aws>, options: Options) -> Arc<Self> {
        let iam = Arc::new(Self {
            cluster: cluster.clone(),
            aws,
            inputs: Inputs::watch(cluster, options.iam_manager_config),
            role_objects: RoleObjects::watch(cluster, &options.admit),
            metrics: Metrics::register(cluster),
            foreign_roles: Default::default(),
            cluster_name: options.cluster_name,
            resync: options.resync,
        });
        let probed = iam.clone();
        cluster.health.report("iam", move || probed.readiness());
        cluster.health.spawn("AWS scope", iam.clone().keep_scope());
        iam
    }

    pub async fn lead(self: Arc<Self>) {
        tokio::join!(controller::run(&self), self.report_overlaps());
    }

    pub async fn admit(&self, review: &mut Review) -> Vec<Finding> {
        let namespace = match self.cluster.await_namespace(&review.namespace).await {
            Ok(namespace) => namespace,
            Err(unknown) => return vec![unknown],
        };
        if let Some(why) = self.inputs.loading() {
            let why = format!("Portreeve is still starting ({why}); try again");
            return vec![Finding::refusal(Rule::NotReady, FieldPath::default(), why)];
        }
        let mut role = ParsedIamrole::take_from(&mut review.object);
        role.key.namespace.clone_from(&review.namespace);
        let before = review.old_object.as_mut().map(ParsedIamrole::take_from);
        // The requester can write any status into the request, so use the stored one.
        role.recorded = before
            .as_ref()
            .map(|before| before.recorded.clone())
            .unwrap_or_default();
        let trigger = before
            .as_ref()
            .map_or(Trigger::Create, |before| Trigger::Update { before });
        let stored = NamespaceRoles::new(self.inputs.roles.in_namespace(&review.namespace));
        let mut findings = judge(
            RoleInNamespace {
                role: &role,
                namespace: &namespace,
                stored: &stored,
            },
            trigger,
            &self.rules(),
        )
        .findings;
        findings.extend(self.judge_beside_role_objects(&role, before.as_ref(), &namespace));
        findings
    }

    fn rules(&self) -> Rules {
        let known = self.aws.cluster_identity();
        let settings = Settings {
            identity: ClusterIdentity {
                cluster: self.cluster_name.clone(),
                account: known.account,
                region: known.region,
                oidc_issuer: self.inputs.issuer(),
            },
            // No verdict rests on an unusable AwsConfig, and the controller waits for a good one.
            config: self.aws.config().unwrap_or_default(),
            legacy: self.inputs.config_map(),
        };
        let foreign_roles = self.foreign_roles.read().clone();
        Rules {
            foreign_roles: foreign_roles.unwrap_or_else(|| self.find_foreign_roles(&settings)),
            settings,
            guardrails: self.inputs.guardrails.all(),
            exemptions: Exemptions::at(Timestamp::now(), self.inputs.exemptions.all()),
            ..Rules::default()
        }
        .with_namespaces(|| self.cluster.namespaces.all())
    }

    /// The warnings on an `IamExemption` that depend on the cluster.
    pub fn judge_exemption(&self, object: &Value) -> Vec<Finding> {
        let exists = |name: &str| self.inputs.guardrails.get("", name).is_some();
        Exemption::read(object).warnings(exists, Timestamp::now())
    }

    fn readiness(&self) -> Readiness {
        if let Some(why) = self.inputs.loading() {
            return Readiness::NotReady(why);
        }
        let wait = match self.inputs.iam_manager() {
            IamManager::Running => Some(legacy::lease::WHY_STANDING_BY.to_owned()),
            IamManager::Stopped => self.rules().settings.blocker(),
            IamManager::Unknown(why) => Some(why),
        };
        let wait = wait.or_else(|| self.role_objects.loading());
        wait.map_or(Readiness::Ready, Readiness::Waiting)
    }
}

/// When `defaults` has a patch, in CEL. The schema has not been checked yet, so any field may be of
/// any type.
pub const NEEDS_DEFAULTS: &str = "has(object.spec) && type(object.spec) == map \
    && has(object.spec.PolicyDocument) && type(object.spec.PolicyDocument) == map \
    && (!has(object.spec.PolicyDocument.Version) \
    || object.spec.PolicyDocument.Version == null || object.spec.PolicyDocument.Version == '')";

/// What the mutating webhook adds to an Iamrole.
pub fn defaults(object: &Value) -> Option<json_patch::Patch> {
    if !document::lacks_version(at(object, "spec.PolicyDocument")) {
        return None;
    }
    let add =
        json!([{"op": "add", "path": "/spec/PolicyDocument/Version", "value": document::VERSION}]);
    serde_json::from_value(add).ok()
}

pub fn needs() -> Needs {
    let watch = &["list", "watch"];
    let discovery = PolicyRule {
        non_resource_urls: Some(vec![inputs::DISCOVERY_PATH.into()]),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    };
    let iam_managers = vec![
        rule_for(legacy::CONFIG_MAP, "", &["configmaps"], watch),
        rule_for(
            legacy::lease::NAME,
            "coordination.k8s.io",
            &["leases"],
            watch,
        ),
    ];
    Needs {
        cluster_rules: vec![
            rule(
                "",
                &["serviceaccounts"],
                &["list", "watch", "create", "patch"],
            ),
            rule_for(
                Iamrole::crd_name(),
                "apiextensions.k8s.io",
                &["customresourcedefinitions"],
                &["get"],
            ),
            discovery,
        ],
        foreign_rules: vec![(legacy::NAMESPACE, iam_managers)],
        ..Needs::default()
    }
}
