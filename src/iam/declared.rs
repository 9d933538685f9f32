//! What an Iamrole says, whether it came from a watch, an admission request or a file.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{
    document,
    resource::{FINALIZER, IamroleStatus},
};
use crate::{
    cluster::{Key, Raw},
    finding::{self, FieldPath, Finding},
};

pub const SERVICE_ACCOUNTS: &str = "iam.amazonaws.com/irsa-service-account";
pub const TAGS: &str = "iammanager.keikoproj.io/tags";
pub const ADDITIONAL_ROLE: &str = "iammanager.keikoproj.io/additional-role";
pub const DELETION_POLICY: &str = "portreeve.dev/deletion-policy";
pub const PAUSED: &str = "portreeve.dev/paused";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub key: Key,
    pub uid: Option<String>,
    pub generation: Option<i64>,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    pub has_finalizer: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: Result<Spec, Finding>,
    pub recorded: Recorded,
}

/// Both documents are as they will be sent to IAM, so that what is judged is what is granted.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub policy: Value,
    /// `None` when it has no statements.
    pub trust: Option<Value>,
    pub role_name: Option<String>,
}

/// What the status remembers. It never outweighs a role's tags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recorded {
    pub state: Option<String>,
    pub name: Option<String>,
    pub id: Option<String>,
    pub arn: Option<String>,
}

impl Declared {
    /// Never fails: an object that cannot be read can still be reported, and deleted.
    pub fn from_raw(raw: &Raw) -> Self {
        #[derive(Deserialize)]
        struct SpecOnly {
            #[serde(default)]
            spec: Value,
        }
        let spec = raw
            .parse::<SpecOnly>()
            .and_then(|object| Spec::read(object.spec));
        Self::new(raw.metadata.clone(), spec, &raw.status())
    }

    /// Moves the spec out of `object`, which spares each admission a copy.
    pub fn take_from(object: &mut Value) -> Self {
        /// Leaves out `managedFields`, which is most of an admission request.
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Metadata {
            name: Option<String>,
            namespace: Option<String>,
            creation_timestamp: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>,
            labels: Option<BTreeMap<String, String>>,
            annotations: Option<BTreeMap<String, String>>,
        }
        let spec = object.get_mut("spec").map(Value::take).unwrap_or_default();
        let part = |name| object.get(name).unwrap_or(&Value::Null);
        let (metadata, spec) = match finding::parse(part("metadata"), &FieldPath::of("metadata")) {
            Ok(metadata) => (metadata, Spec::read(spec)),
            Err(problem) => (Metadata::default(), Err(problem)),
        };
        let Metadata {
            name,
            namespace,
            creation_timestamp,
            labels,
            annotations,
        } = metadata;
        let metadata = ObjectMeta {
            name,
            namespace,
            creation_timestamp,
            labels,
            annotations,
            ..Default::default()
        };
        Self::new(
            metadata,
            spec,
            &IamroleStatus::deserialize(part("status")).unwrap_or_default(),
        )
    }

    fn new(metadata: ObjectMeta, spec: Result<Spec, Finding>, status: &IamroleStatus) -> Self {
        let key = Key::of(&metadata);
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.remove(LAST_APPLIED);
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        Self {
            key,
            uid: metadata.uid,
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: metadata
                .finalizers
                .iter()
                .flatten()
                .any(|name| name == FINALIZER),
            labels: metadata.labels.unwrap_or_default(),
            annotations,
            spec,
            recorded: Recorded {
                state: given(&status.state),
                name: given(&status.role_name),
                id: given(&status.role_id),
                arn: given(&status.role_arn),
            },
        }
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// The service accounts that assume the role through IRSA.
    pub fn service_accounts(&self) -> Vec<&str> {
        let mut seen = std::collections::BTreeSet::new();
        self.listed_accounts()
            .filter(|name| !name.is_empty() && seen.insert(*name))
            .collect()
    }

    pub fn uses_service_account(&self, name: &str) -> bool {
        self.listed_accounts().any(|listed| listed == name)
    }

    fn listed_accounts(&self) -> impl Iterator<Item = &str> {
        self.annotation(SERVICE_ACCOUNTS)
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
    }

    /// A misspelt value, which admission refuses, errs towards keeping the role.
    pub fn retains(&self) -> bool {
        self.annotation(DELETION_POLICY)
            .is_some_and(|value| value != "Delete")
    }

    pub fn is_paused(&self) -> bool {
        self.annotation(PAUSED)
            .is_some_and(|value| value != "false")
    }

    /// False once a deleted object has given up its role, though another finalizer may hold it.
    pub fn may_hold_a_role(&self) -> bool {
        !self.deleting || self.has_finalizer
    }

    /// Sorts oldest first. Times are whole seconds, so a tie goes to whoever already has a role.
    pub fn seniority(&self) -> impl Ord {
        let (id, name) = (&self.recorded.id, &self.recorded.name);
        (
            self.created.unwrap_or(Timestamp::MAX),
            id.is_none(),
            name.is_none(),
            &self.key.name,
        )
    }
}

impl Spec {
    fn read(mut spec: Value) -> Result<Self, Finding> {
        let mut field = |name| {
            spec.get_mut(name)
                .map(Value::take)
                .filter(|value| !value.is_null())
        };
        let policy = field("PolicyDocument").ok_or_else(|| {
            let why = "is missing; say there what the role may do";
            Finding::refusal("malformed", FieldPath::of("spec.PolicyDocument"), why)
        })?;
        let role_name = field("RoleName")
            .map(|name| finding::parse::<String>(&name, &FieldPath::of("spec.RoleName")))
            .transpose()?;
        Ok(Self {
            policy: document::policy_for_iam(policy),
            trust: field("AssumeRolePolicyDocument").and_then(document::trust_for_iam),
            role_name: role_name.filter(|name| !name.is_empty()),
        })
    }
}
