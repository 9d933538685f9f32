//! What an Iamrole says, whether it came from a watch, an admission request or a file.

use std::{collections::BTreeMap, hash::BuildHasher};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

pub use super::spec::Spec;
use super::{
    actions::SpecActions,
    resource::{FINALIZER, IamroleStatus, TRUST_AGAIN},
};
use crate::{
    model::{
        self, FieldPath, Finding, Key, LONGEST_ROLE_NAME, Raw,
        limits::{Limit, Size},
    },
    policy::EscalationActions,
};

pub const SERVICE_ACCOUNTS: &str = "iam.amazonaws.com/irsa-service-account";
pub const POD_IDENTITY: &str = "portreeve.dev/pod-identity-service-accounts";
pub const CREATE_SERVICE_ACCOUNTS: &str = "portreeve.dev/create-service-accounts";
pub const TAGS: &str = "iammanager.keikoproj.io/tags";
pub const ADDITIONAL_ROLE: &str = "iammanager.keikoproj.io/additional-role";
pub const DELETION_POLICY: &str = "portreeve.dev/deletion-policy";
pub const PAUSED: &str = "portreeve.dev/paused";

/// Over twice what IAM could store, so that a policy that is a little too long is refused with
/// IAM's limit and not with this one.
const SPEC_LIMIT: Limit = Limit {
    what: "an Iamrole's spec",
    bytes: 64 << 10,
    values: 8_000,
    advice: "IAM allows a policy only 10,240 characters, so merge statements or split the role",
};

#[derive(Clone, Debug, PartialEq)]
pub struct ParsedIamrole {
    pub key: Key,
    pub uid: Option<String>,
    pub generation: Option<i64>,
    pub created: Option<Timestamp>,
    pub deleting: bool,
    pub has_finalizer: bool,
    /// Of labels and annotations, only those that Portreeve reads or a role's name could use.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The `account_bit` of each ServiceAccount in the annotations.
    pub account_bits: u64,
    pub spec: Result<Spec, Finding>,
    pub recorded: RecordedStatus,
    pub escalation: SpecActions,
}

/// What the status records. Where it disagrees with the IAM role's tags, the tags win.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordedStatus {
    pub state: Option<String>,
    pub name: Option<String>,
    pub id: Option<String>,
    pub arn: Option<String>,
    pub observed_generation: Option<i64>,
    pub observed_annotations: Option<String>,
    pub synced_hash: Option<String>,
    pub trusted_principals: Vec<String>,
    pub deleted_principals: Vec<String>,
    pub settled_exemptions: Vec<String>,
    pub associations: Vec<String>,
    pub has_added_grants: bool,
    pub lacks_restrictions: bool,
    /// The actions of escalation paths that the IAM role may have.
    pub escalation: Option<EscalationActions>,
}

impl ParsedIamrole {
    /// Never fails: an object that cannot be read can still be reported, and deleted.
    pub fn from_raw(raw: &Raw) -> Self {
        #[derive(Deserialize)]
        struct SpecOnly<'a> {
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
        }
        let spec = raw.parse::<SpecOnly>().and_then(|SpecOnly { spec }| {
            let (spec, at) = (spec.unwrap_or(RawValue::NULL), FieldPath::of("spec"));
            SPEC_LIMIT.check(Size::of_json(spec.get()), &at)?;
            let spec = serde_path_to_error::deserialize(spec);
            Spec::read(spec.map_err(|error| model::malformed(&error, &at))?)
        });
        let metadata = &raw.metadata;
        let mut finalizers = metadata.finalizers.iter().flatten();
        fn pairs(
            map: &Option<BTreeMap<String, String>>,
        ) -> impl Iterator<Item = (&str, &str)> + Clone {
            map.iter().flatten().map(|(key, value)| (&**key, &**value))
        }
        Self {
            uid: metadata.uid.clone(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: finalizers.any(|name| name == FINALIZER),
            ..Self::new(
                raw.key(),
                pairs(&metadata.labels),
                pairs(&metadata.annotations),
                spec,
                &raw.status(),
            )
        }
    }

    /// Moves the spec out of `object`, which spares each admission a copy.
    pub fn take_from(object: &mut Value) -> Self {
        /// The API server stores a label or an annotation that is null as an empty one.
        type Texts<'a> = Option<BTreeMap<&'a str, Option<&'a str>>>;
        /// Leaves out `managedFields`, which is most of an admission request.
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Metadata<'a> {
            name: Option<&'a str>,
            namespace: Option<&'a str>,
            creation_timestamp: Option<Time>,
            labels: Texts<'a>,
            annotations: Texts<'a>,
        }
        fn pairs<'a>(map: &'a Texts) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
            let pairs = map.iter().flatten();
            pairs.map(|(key, value)| (*key, value.unwrap_or_default()))
        }
        let spec = object.get_mut("spec").map(Value::take).unwrap_or_default();
        let spec = SPEC_LIMIT
            .check(Size::of(&spec), &FieldPath::of("spec"))
            .and_then(|()| Spec::read(spec));
        let part = |name| model::at(object, name);
        let (metadata, spec) = match serde_path_to_error::deserialize(part("metadata")) {
            Ok(metadata) => (metadata, spec),
            Err(error) => {
                let problem = model::malformed(&error, &FieldPath::of("metadata"));
                (Metadata::default(), Err(problem))
            }
        };
        let key = Key::new(
            metadata.namespace.unwrap_or_default(),
            metadata.name.unwrap_or_default(),
        );
        Self {
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            ..Self::new(
                key,
                pairs(&metadata.labels),
                pairs(&metadata.annotations),
                spec,
                &IamroleStatus::deserialize(part("status")).unwrap_or_default(),
            )
        }
    }

    fn new<'a>(
        key: Key,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
        annotations: impl Iterator<Item = (&'a str, &'a str)> + Clone,
        mut spec: Result<Spec, Finding>,
        status: &IamroleStatus,
    ) -> Self {
        let mut kept = for_role_names(annotations.clone());
        for (name, value) in annotations {
            let Some(limit) = annotation_limit(name) else {
                continue;
            };
            let size = Size {
                bytes: value.len(),
                values: 1,
            };
            let value = match limit.check(size, &FieldPath::annotation(name.to_owned())) {
                Ok(()) => value.into(),
                // Its start is enough to tell that the role is paused or retained.
                Err(too_large) => {
                    spec = Err(too_large);
                    model::shortened(value, LONGEST_ROLE_NAME)
                }
            };
            kept.insert(name.to_owned(), value.into_owned());
        }
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        let role = Self {
            key,
            uid: None,
            generation: None,
            created: None,
            deleting: false,
            has_finalizer: false,
            labels: for_role_names(labels),
            annotations: kept,
            account_bits: 0,
            spec,
            recorded: RecordedStatus {
                state: given(&status.state),
                name: given(&status.role_name),
                id: given(&status.role_id),
                arn: given(&status.role_arn),
                observed_generation: status.observed_generation,
                observed_annotations: status.observed_annotations.clone(),
                synced_hash: status.synced_hash.clone(),
                trusted_principals: status.trusted_principals.clone(),
                deleted_principals: status.deleted_principals.clone(),
                settled_exemptions: status.settled_exemptions.clone(),
                associations: status.associations.clone(),
                has_added_grants: status.has_added_grants(),
                lacks_restrictions: status.lacks_restrictions(),
                escalation: (status.escalation_actions.as_deref())
                    .map(EscalationActions::from_record),
            },
            escalation: SpecActions::default(),
        };
        role.with_account_bits()
    }

    /// To be called after any change to the annotations.
    pub fn with_account_bits(mut self) -> Self {
        let lists = [SERVICE_ACCOUNTS, POD_IDENTITY].map(|it| self.listed_accounts(it));
        let bits = lists.into_iter().flatten().map(account_bit);
        self.account_bits = bits.fold(0, |all, bit| all | bit);
        self
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// The service accounts that assume the role through IRSA.
    pub fn service_accounts(&self) -> Vec<&str> {
        self.accounts_in(SERVICE_ACCOUNTS)
    }

    /// Those that get it through a Pod Identity association.
    pub fn pod_identity_accounts(&self) -> Vec<&str> {
        self.accounts_in(POD_IDENTITY)
    }

    /// The names in one of the two annotations that list service accounts.
    pub fn accounts_in(&self, annotation: &str) -> Vec<&str> {
        let mut seen = std::collections::BTreeSet::new();
        self.listed_accounts(annotation)
            .filter(|name| !name.is_empty() && seen.insert(*name))
            .collect()
    }

    /// Through IRSA.
    pub fn uses_service_account(&self, name: &str) -> bool {
        self.lists_account(SERVICE_ACCOUNTS, name)
    }

    pub fn lists_account(&self, annotation: &str, name: &str) -> bool {
        self.listed_accounts(annotation)
            .any(|listed| listed == name)
    }

    pub fn creates_service_accounts(&self) -> bool {
        self.annotation(CREATE_SERVICE_ACCOUNTS) != Some("false")
    }

    /// The spec's trust policy, if it has one and can be read.
    pub fn own_trust(&self) -> Option<Value> {
        Some(self.spec.as_ref().ok()?.trust.as_ref()?.value())
    }

    /// The ARNs in the spec, if that can be read.
    pub fn managed_policies(&self) -> &[String] {
        self.spec.as_ref().map_or(&[], |it| &it.managed_policies)
    }

    fn listed_accounts(&self, annotation: &str) -> impl Iterator<Item = &str> {
        self.annotation(annotation)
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

/// One of 64, by the name. It rules out most of a namespace's roles without reading their annotations.
pub fn account_bit(name: &str) -> u64 {
    1 << (foldhash::quality::FixedState::default().hash_one(name) % 64)
}

/// `None` for an annotation that Portreeve gives no meaning.
fn annotation_limit(name: &str) -> Option<Limit> {
    let bytes = match name {
        // IAM's longest tags, in characters of four bytes.
        TAGS => 64 << 10,
        SERVICE_ACCOUNTS | POD_IDENTITY => 16 << 10,
        ADDITIONAL_ROLE | DELETION_POLICY | PAUSED | TRUST_AGAIN | CREATE_SERVICE_ACCOUNTS => {
            1 << 10
        }
        _ => return None,
    };
    Some(Limit {
        what: "this annotation",
        bytes,
        values: 1,
        advice: "shorten it",
    })
}

/// iam-manager's name pattern may use any label or annotation that is short enough for a name.
fn for_role_names<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    const MOST: usize = 100;
    const LONGEST_KEY: usize = 128;
    pairs
        .filter(|(key, value)| key.len() <= LONGEST_KEY && value.len() <= LONGEST_ROLE_NAME)
        .take(MOST)
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Rule;

    /// As admission and the cache each read it.
    fn both_readings(annotations: Value, trust: Value) -> ParsedIamrole {
        let mut object = json!({
            "metadata": {"name": "api", "namespace": "shop", "annotations": annotations},
            "spec": {"PolicyDocument": {"Statement": []}, "AssumeRolePolicyDocument": trust},
        });
        let stored = serde_json::from_str(&object.to_string().replace("null", r#""""#)).unwrap();
        let role = ParsedIamrole::take_from(&mut object);
        assert_eq!(role, ParsedIamrole::from_raw(&stored));
        role
    }

    #[test]
    fn a_blank_annotation_is_an_empty_one() {
        let role = both_readings(json!({"example.com/ticket": null, PAUSED: null}), json!({}));
        assert!(role.spec.is_ok() && !role.is_paused());
    }

    #[test]
    fn a_spec_past_a_limit_is_not_kept() {
        for id in [json!(" ".repeat(70_000)), json!(vec![0; 8_000])] {
            let problem = both_readings(json!({}), json!({"Id": id}))
                .spec
                .unwrap_err();
            assert_eq!(
                (problem.id(), &*problem.path.to_string()),
                (Rule::TooLarge.id(), "spec")
            );
        }
    }

    #[test]
    fn a_role_with_an_annotation_past_its_limit_is_still_retained() {
        let long = format!("Delete{}", " ".repeat(2_000));
        let role = both_readings(json!({DELETION_POLICY: long, "other": long}), json!({}));
        assert!(role.retains() && role.annotation("other").is_none());
        assert_eq!(role.spec.unwrap_err().rule, Rule::TooLarge);
    }

    #[test]
    fn many_annotations_hide_none_that_portreeve_reads() {
        let others = (0..500).map(|n| (format!("a{n}"), "x"));
        let all: Value = others.chain([(PAUSED.to_owned(), "true")]).collect();
        let role = both_readings(all, json!({}));
        assert!(role.is_paused() && role.annotations.len() == 101);
    }
}
