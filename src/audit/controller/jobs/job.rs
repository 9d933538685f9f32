//! A scan Job and its Secret: how they are built, and how a stored Job is read.

use std::time::Duration;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{batch::v1::Job, core::v1::Secret},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use serde_json::{Value, json};

use crate::{
    audit::{
        config::{DEFAULT_SCAN_USER, Jobs},
        controller::reconcile::StaleReport,
        names::{
            Fingerprint, MANAGED_BY, Target, map_value, target_from_metadata, target_metadata,
        },
        plugins::{OBJECT_PATH, Plugin},
    },
    cluster::{NAME, Source},
    model::Raw,
};

const SCANNER: &str = "configAuditReport.scanner";
const OBJECT_UID: &str = "portreeve.dev/object-uid";
const LARGEST_SECRET: usize = 1 << 20;
/// Lets Kubernetes clear up after a Portreeve that has been removed.
const KEEP_FINISHED_SECONDS: u32 = 3600;

pub fn source(own_namespace: &str) -> Source {
    let ours = format!("{MANAGED_BY}={NAME},{SCANNER}");
    Source::for_kind::<Job>()
        .in_namespace(own_namespace)
        .with_labels(&ours)
}

#[derive(PartialEq)]
pub struct ScanJob {
    pub name: String,
    pub uid: String,
    pub container: String,
    pub target: Target,
    pub fingerprint: Fingerprint,
    pub deadline: Timestamp,
    pub state: JobState,
}

#[derive(PartialEq)]
pub enum JobState {
    Running,
    Complete,
    Failed(String),
}

impl ScanJob {
    /// `None` for a Job that we did not make.
    pub fn from_raw(raw: &Raw) -> Option<Self> {
        let (metadata, job) = (&raw.metadata, raw.parse::<Job>().ok()?);
        let allowed = SignedDuration::from_secs(job.spec?.active_deadline_seconds?);
        let conditions = job
            .status
            .and_then(|status| status.conditions)
            .into_iter()
            .flatten();
        // Conditions such as `FailureTarget` come first, while the pod is still ending.
        let state =
            conditions
                .filter(|it| it.status == "True")
                .find_map(|it| match it.type_.as_str() {
                    "Complete" => Some(JobState::Complete),
                    "Failed" => Some(JobState::Failed(it.reason.unwrap_or_default())),
                    _ => None,
                });
        Some(Self {
            name: metadata.name.clone()?,
            uid: metadata.uid.clone()?,
            container: map_value(&metadata.labels, SCANNER)?.to_ascii_lowercase(),
            target: target_from_metadata(metadata)?,
            fingerprint: Fingerprint::from_metadata(
                metadata,
                map_value(&metadata.annotations, OBJECT_UID)?,
            )?,
            deadline: metadata
                .creation_timestamp
                .as_ref()?
                .0
                .checked_add(allowed)
                .ok()?,
            state: state.unwrap_or(JobState::Running),
        })
    }
}

/// All that one scan is given. The pod has no token, so the result depends on nothing else.
pub struct ScanInputs<'a> {
    plugin: &'a dyn Plugin,
    metadata: ObjectMeta,
    command: Vec<&'a str>,
    files: Vec<(String, String)>,
}

impl<'a> ScanInputs<'a> {
    pub fn new(
        stale: &StaleReport,
        plugin: &'a dyn Plugin,
        object: &Value,
    ) -> anyhow::Result<Self> {
        let invocation = plugin.invocation(stale.target.0);
        let mut files = vec![(OBJECT_PATH.to_owned(), to_yaml(object))];
        files.extend(
            invocation
                .files
                .into_iter()
                .map(|(path, text)| (path, text.to_owned())),
        );
        let size: usize = files.iter().map(|(_, text)| text.len()).sum();
        ensure!(
            size <= LARGEST_SECRET,
            "the object and the policies come to {size} bytes, and a Secret holds {LARGEST_SECRET}"
        );
        let mut metadata = target_metadata(stale.target, &stale.fingerprint);
        metadata
            .labels
            .get_or_insert_default()
            .insert(SCANNER.into(), plugin.name().into());
        metadata
            .annotations
            .get_or_insert_default()
            .insert(OBJECT_UID.into(), stale.fingerprint.uid.clone());
        Ok(Self {
            plugin,
            metadata,
            command: invocation.command,
            files,
        })
    }

    /// Each attempt has a new name, so that it never mounts the Secret of an earlier one.
    pub fn job(&self, settings: &Jobs, has_uid_range: bool) -> serde_json::Result<Job> {
        // The API server fills in the default user, so that value is taken to mean that none was set.
        let is_left_to_openshift = |user| has_uid_range && user == DEFAULT_SCAN_USER;
        let user = settings
            .run_as_user
            .filter(|user| !is_left_to_openshift(*user));
        let name = format!("scan-configauditreport-{:016x}", rand::random::<u64>());
        let (mut labels, mut annotations) = (settings.labels.clone(), settings.annotations.clone());
        labels.extend(self.metadata.labels.clone().unwrap_or_default());
        annotations.extend(self.metadata.annotations.clone().unwrap_or_default());
        let mount = |(path, _): &(String, String)| json!({"name": "inputs", "mountPath": path, "subPath": file_name(path), "readOnly": true});
        let default_resources = json!({"requests": {"cpu": "50m", "memory": "50M"}, "limits": {"cpu": "300m", "memory": "300M"}});
        let container = json!({
            "name": self.plugin.name().to_ascii_lowercase(),
            "image": self.plugin.image(),
            "command": self.command.first().as_slice(),
            "args": self.command.get(1..),
            "resources": settings.resources.as_ref().map_or(default_resources, |own| json!(own)),
            "volumeMounts": self.files.iter().map(mount).collect::<Value>(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
            },
        });
        let pull_secrets = settings
            .image_pull_secrets
            .iter()
            .map(|name| json!({"name": name}));
        serde_json::from_value(json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                "backoffLimit": 0,
                "completions": 1,
                "activeDeadlineSeconds": Duration::from(settings.timeout).as_secs(),
                "ttlSecondsAfterFinished": KEEP_FINISHED_SECONDS,
                "template": {
                    "metadata": {"labels": labels, "annotations": annotations},
                    "spec": {
                        "restartPolicy": "Never",
                        "automountServiceAccountToken": false,
                        "enableServiceLinks": false,
                        "nodeSelector": {"kubernetes.io/os": "linux"},
                        "tolerations": settings.tolerations,
                        "imagePullSecrets": pull_secrets.collect::<Value>(),
                        "securityContext": {
                            "runAsNonRoot": true,
                            "runAsUser": user,
                            "runAsGroup": user,
                            "seccompProfile": {"type": "RuntimeDefault"},
                        },
                        "containers": [container],
                        "volumes": [{"name": "inputs", "secret": {"secretName": secret_name(&name)}}],
                    },
                },
            },
        }))
    }

    /// Made after its Job, so that it has an owner from the start.
    pub fn secret(&self, job: &str, job_uid: &str) -> Secret {
        let owner = OwnerReference {
            api_version: "batch/v1".into(),
            kind: "Job".into(),
            name: job.into(),
            uid: job_uid.into(),
            controller: Some(true),
            block_owner_deletion: None,
        };
        let files = self
            .files
            .iter()
            .map(|(path, text)| (file_name(path).to_owned(), text.clone()));
        Secret {
            metadata: ObjectMeta {
                name: Some(secret_name(job)),
                owner_references: Some(vec![owner]),
                ..self.metadata.clone()
            },
            immutable: Some(true),
            string_data: Some(files.collect()),
            ..Secret::default()
        }
    }
}

fn secret_name(job: &str) -> String {
    format!("{job}-volume")
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Writes JSON, which is YAML in which no string can be taken for a number or a boolean. Characters
/// that YAML does not allow raw are escaped.
fn to_yaml(object: &Value) -> String {
    let mut text = String::new();
    for c in object.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(c));
            }
            c => text.push(c),
        }
    }
    text
}
