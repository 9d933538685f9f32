//! What was read of AWS, from its APIs or from the AWS CLI's saved output.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::arn::Arn;

/// Each policy document in it is JSON text, which takes a tenth of the memory of a parsed one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsInventory {
    /// The accounts whose roles were asked for, by ID.
    pub accounts: BTreeMap<String, AwsAccount>,
    /// By ARN.
    pub roles: BTreeMap<String, AwsRole>,
    /// The default version of each managed policy, by ARN.
    pub policies: BTreeMap<String, String>,
    pub cluster: Option<EksCluster>,
    /// They may belong to several clusters.
    pub associations: Vec<Association>,
    /// The ARNs of the roles of the cluster's nodes.
    pub node_roles: Vec<String>,
    /// A sentence for each part that could not be read, with the permission that it needs.
    pub unseen: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsAccount {
    /// Whether a role that is not among those read is known not to exist.
    pub has_every_role: bool,
    pub organization_id: Option<String>,
    /// The service control policies of each level from the root to the account, by name. It is
    /// empty if none bind the account, and `None` if they could not be read.
    pub scps: Option<Vec<BTreeMap<String, String>>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsRole {
    pub name: String,
    pub trust: Option<String>,
    /// By name.
    pub inline_policies: BTreeMap<String, String>,
    /// ARNs.
    pub attached_policies: Vec<String>,
    /// An ARN.
    pub boundary: Option<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EksCluster {
    pub name: String,
    /// Empty if only the name is known.
    pub arn: String,
    pub oidc_issuer: Option<String>,
}

/// A Pod Identity association, with EKS's names for its fields.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Association {
    pub cluster_name: String,
    pub namespace: String,
    pub service_account: String,
    pub role_arn: String,
    pub association_arn: Option<String>,
    pub target_role_arn: Option<String>,
    pub external_id: Option<String>,
    #[serde(default)]
    pub disable_session_tags: bool,
    /// A session policy.
    pub policy: Option<String>,
}

impl Association {
    /// EKS may give empty text for a field that was cleared.
    pub fn without_blanks(mut self) -> Self {
        for field in [
            &mut self.target_role_arn,
            &mut self.external_id,
            &mut self.policy,
        ] {
            field.take_if(|text| text.is_empty());
        }
        self
    }
}

impl AwsInventory {
    /// Adds what was read elsewhere. Where both have a part, the other's is taken.
    pub fn extend(&mut self, other: Self) {
        // A role that the other lacks, though it has all of that account's, has been deleted.
        self.roles.retain(|arn, _| {
            let account = Arn::parse(arn).and_then(|arn| other.accounts.get(arn.account));
            !account.is_some_and(|account| account.has_every_role)
        });
        self.accounts.extend(other.accounts);
        self.roles.extend(other.roles);
        self.policies.extend(other.policies);
        self.cluster = other.cluster.or(self.cluster.take());
        let arns = other.associations.iter().flat_map(|it| &it.association_arn);
        let arns: BTreeSet<_> = arns.collect();
        self.associations.retain(|it| {
            it.association_arn
                .as_ref()
                .is_none_or(|arn| !arns.contains(arn))
        });
        self.associations.extend(other.associations);
        self.node_roles
            .retain(|arn| !other.node_roles.contains(arn));
        self.node_roles.extend(other.node_roles);
        self.unseen.extend(other.unseen);
    }
}

/// A document as IAM sends it, percent-encoded, or as plain JSON. Equal documents give equal text.
pub fn policy_text(sent: &str) -> Result<String, String> {
    let decoded = if sent.trim_start().starts_with('{') {
        sent.as_bytes().into()
    } else {
        Cow::from(percent_decode_str(sent))
    };
    match serde_json::from_slice::<Map<_, _>>(&decoded) {
        Ok(document) => Ok(Value::from(document).to_string()),
        Err(error) => Err(format!("this text is not a policy in JSON ({error})")),
    }
}
