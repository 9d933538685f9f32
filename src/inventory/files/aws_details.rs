//! One document from `aws iam get-account-authorization-details`.

use std::collections::BTreeSet;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::{BYTES_PER_DOCUMENT, split::DocumentText, values};
use crate::model::{
    AwsRole,
    arn::{Arn, is_account_id},
    policy_text, quoted,
};

/// IAM takes 128 KiB with the whitespace, which percent-encoding triples.
const MAX_POLICY_BYTES: usize = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Details {
    role_detail_list: Option<Vec<RoleDetail>>,
    user_detail_list: Option<Vec<Entity>>,
    group_detail_list: Option<Vec<Entity>>,
    policies: Option<Vec<PolicyDetail>>,
    is_truncated: Option<bool>,
    next_token: Option<String>,
    marker: Option<String>,
    /// Only a Kubernetes object has one.
    #[serde(rename = "kind")]
    kind: Option<IgnoredAny>,
}

impl Details {
    /// The memory that `from_json` may take, if the document is worth trying.
    pub fn memory_for(document: DocumentText) -> Option<usize> {
        let text = document.text;
        (document.is_json && text.contains("\"RoleDetailList\""))
            .then(|| text.len() + text.matches("\"Arn\"").count() * 2 * BYTES_PER_DOCUMENT)
    }

    /// Reads a large account in a fraction of the memory that its values would take. What this
    /// cannot read is left to the general reader, which knows each field's line.
    pub fn from_json(text: &str) -> Option<Self> {
        let details: Self = serde_json::from_str(text).ok()?;
        (details.kind.is_none() && details.has_roles()).then_some(details)
    }

    /// The IDs of the accounts that anything in it belongs to.
    pub fn accounts(&self) -> BTreeSet<String> {
        let entities = self.user_detail_list.iter().chain(&self.group_detail_list);
        let arns = (entities.flatten().map(|entity| &entity.arn))
            .chain(self.role_detail_list.iter().flatten().map(|it| &it.arn.0))
            .chain(self.policies.iter().flatten().map(|it| &it.arn));
        let ids = arns.filter_map(|arn| Some(Arn::parse(arn)?.account));
        let ids = ids.filter(|id| is_account_id(id));
        ids.map(str::to_owned).collect()
    }

    pub fn has_roles(&self) -> bool {
        self.role_detail_list.iter().any(|it| !it.is_empty())
    }

    pub fn has_policies(&self) -> bool {
        self.policies.iter().any(|it| !it.is_empty())
    }

    pub fn is_truncated(&self) -> bool {
        let mut tokens = self.next_token.iter().chain(&self.marker);
        self.is_truncated == Some(true) || tokens.any(|token| !token.is_empty())
    }

    /// By ARN. A policy is its default version, which may be on another page.
    pub fn into_roles_and_policies(
        self,
    ) -> (
        impl Iterator<Item = (String, AwsRole)>,
        impl Iterator<Item = (String, String)>,
    ) {
        let roles = self.role_detail_list.into_iter().flatten().map(role);
        let policies = self.policies.into_iter().flatten();
        (roles, policies.filter_map(default_version))
    }
}

fn role(detail: RoleDetail) -> (String, AwsRole) {
    let RoleArn(arn) = detail.arn;
    let inline = detail.role_policy_list.into_iter().flatten();
    let attached = detail.attached_managed_policies.into_iter().flatten();
    let attached: BTreeSet<_> = attached.map(|policy| policy.policy_arn).collect();
    let tags = detail.tags.into_iter().flatten();
    let role = AwsRole {
        name: arn.rsplit('/').next().unwrap_or_default().to_owned(),
        trust: detail.assume_role_policy_document.map(|text| text.0),
        inline_policies: (inline.map(|it| (it.policy_name, it.policy_document.0))).collect(),
        attached_policies: attached.into_iter().collect(),
        boundary: (detail.permissions_boundary).map(|it| it.permissions_boundary_arn),
        tags: tags.map(|tag| (tag.key, tag.value)).collect(),
    };
    (arn, role)
}

fn default_version(policy: PolicyDetail) -> Option<(String, String)> {
    let version = policy.policy_version_list.into_iter().find(|version| {
        let is_named =
            version.version_id.is_some() && version.version_id == policy.default_version_id;
        version.is_default_version.unwrap_or(is_named)
    })?;
    Some((policy.arn, version.document.0))
}

/// A user or a group.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entity {
    arn: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RoleDetail {
    arn: RoleArn,
    assume_role_policy_document: Option<PolicyText>,
    role_policy_list: Option<Vec<InlinePolicy>>,
    attached_managed_policies: Option<Vec<AttachedPolicy>>,
    permissions_boundary: Option<Boundary>,
    tags: Option<Vec<Tag>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InlinePolicy {
    policy_name: String,
    policy_document: PolicyText,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AttachedPolicy {
    policy_arn: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Boundary {
    permissions_boundary_arn: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PolicyDetail {
    arn: String,
    default_version_id: Option<String>,
    policy_version_list: Vec<PolicyVersion>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PolicyVersion {
    version_id: Option<String>,
    is_default_version: Option<bool>,
    document: PolicyText,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RoleArn(String);

impl TryFrom<String> for RoleArn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if Arn::parse(&text).is_some_and(|arn| arn.is_role()) {
            return Ok(Self(text));
        }
        Err(format!("{} is not a role's ARN", quoted(&text)))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct PolicyText(String);

impl TryFrom<Box<RawValue>> for PolicyText {
    type Error = String;

    fn try_from(json: Box<RawValue>) -> Result<Self, String> {
        if json.get().len() > MAX_POLICY_BYTES {
            let mib = MAX_POLICY_BYTES >> 20;
            return Err(format!("this policy is longer than the limit of {mib} MiB"));
        }
        // The text is copied, as it was written with room to spare.
        match values::from_json(json.get()).map_err(|error| error.to_string())? {
            document @ Value::Object(_) => Ok(Self(document.to_string().as_str().into())),
            Value::String(text) => policy_text(&text).map(Self),
            _ => Err("a policy is an object, or percent-encoded text".into()),
        }
    }
}
