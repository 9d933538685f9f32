//! Reads the AWS CLI's saved output, and joins its pages and accounts.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Document, Error};
use crate::model::{
    self, Association, AwsAccount, AwsInventory, AwsRole, EksCluster, FieldPath,
    arn::{Arn, is_account_id},
    at, items_at, policy_text, quoted, text_at,
};

const AUTHORIZATION_DETAILS: &str = "`aws iam get-account-authorization-details`";
const DETAIL_LISTS: [&str; 3] = ["RoleDetailList", "UserDetailList", "GroupDetailList"];

/// The command that printed a document.
#[derive(Clone, Copy)]
pub enum Command {
    GetAccountAuthorizationDetails,
    DescribePodIdentityAssociation,
    ListPodIdentityAssociations,
    DescribeCluster,
    DescribeNodegroup,
}

impl Command {
    /// A chart's values may have a `cluster` or `Policies` too, so AWS's own field names decide.
    pub fn of(value: &Value) -> Option<Self> {
        let has = |value: &Value, keys: &[&str]| keys.iter().any(|key| value.get(key).is_some());
        let any_has = |list, keys| items_at(value, list).iter().any(|item| has(item, keys));
        let association = at(value, "association");
        if has(value, &DETAIL_LISTS) || any_has("Policies", &["PolicyVersionList"]) {
            Some(Self::GetAccountAuthorizationDetails)
        } else if has(association, &["associationArn", "associationId"])
            || has(association, &["clusterName"]) && has(association, &["serviceAccount"])
        {
            Some(Self::DescribePodIdentityAssociation)
        } else if any_has("associations", &["associationArn", "associationId"])
            || value.get("associations") == Some(&Value::Array(Vec::new()))
        {
            Some(Self::ListPodIdentityAssociations)
        } else if Arn::parse(text_at(value, "cluster.arn")).is_some_and(|it| it.service == "eks") {
            Some(Self::DescribeCluster)
        } else {
            has(at(value, "nodegroup"), &["nodegroupArn", "nodegroupName"])
                .then_some(Self::DescribeNodegroup)
        }
    }
}

/// Each part has the place at which it was first seen.
#[derive(Default)]
pub struct SavedOutput {
    /// How many documents were added.
    pub documents: usize,
    pages: Vec<Page>,
    roles: BTreeMap<String, (AwsRole, String)>,
    policies: BTreeMap<String, (String, String)>,
    associations: BTreeMap<String, (Association, String)>,
    /// The IDs in lists of associations.
    listed: Vec<(String, String)>,
    described: BTreeSet<String>,
    cluster: Option<(EksCluster, String)>,
    node_roles: Vec<NodeRole>,
}

/// One document of authorization details.
struct Page {
    place: String,
    accounts: BTreeSet<String>,
    has_roles: bool,
    has_policies: bool,
    is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeRole {
    cluster_name: Option<String>,
    node_role: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RoleDetail {
    arn: RoleArn,
    assume_role_policy_document: Option<PolicyText>,
    role_policy_list: Option<Vec<InlinePolicy>>,
    attached_managed_policies: Option<Vec<AttachedPolicy>>,
    permissions_boundary: Option<Boundary>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InlinePolicy {
    policy_name: String,
    policy_document: PolicyText,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AttachedPolicy {
    policy_arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Boundary {
    permissions_boundary_arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PolicyDetail {
    arn: String,
    default_version_id: Option<String>,
    policy_version_list: Vec<PolicyVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PolicyVersion {
    version_id: Option<String>,
    is_default_version: Option<bool>,
    document: PolicyText,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RoleArn(String);

impl TryFrom<String> for RoleArn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if Arn::parse(&text).is_some_and(|arn| arn.is_role()) {
            return Ok(Self(text));
        }
        Err(format!("{} is not a role's ARN", quoted(&text)))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct PolicyText(String);

impl TryFrom<Value> for PolicyText {
    type Error = String;

    fn try_from(document: Value) -> Result<Self, String> {
        match document {
            Value::Object(_) => Ok(Self(document.to_string())),
            Value::String(text) => policy_text(&text).map(Self),
            _ => Err("a policy is an object, or percent-encoded text".into()),
        }
    }
}

impl SavedOutput {
    pub fn add(&mut self, command: Command, document: &Document) -> Result<(), Error> {
        self.documents += 1;
        match command {
            Command::GetAccountAuthorizationDetails => self.add_page(document),
            Command::DescribePodIdentityAssociation => self.add_association(document),
            Command::ListPodIdentityAssociations => {
                for (path, item) in list(document, "associations")? {
                    let id = text_at(item, "associationId").to_owned();
                    self.listed.push((id, document.place(&path)));
                }
                Ok(())
            }
            Command::DescribeCluster => self.add_cluster(document),
            Command::DescribeNodegroup => {
                self.node_roles.push(field(document, "nodegroup")?);
                Ok(())
            }
        }
    }

    fn add_page(&mut self, document: &Document) -> Result<(), Error> {
        for (path, item) in list(document, "RoleDetailList")? {
            let (arn, role) = read_role(parse(document, item, &path)?);
            insert(&mut self.roles, "role", arn, role, document.place(&path))?;
        }
        for (path, item) in list(document, "Policies")? {
            let policy: PolicyDetail = parse(document, item, &path)?;
            let is_default = |version: &PolicyVersion| {
                let id = version.version_id.as_ref();
                let is_named = id.is_some() && id == policy.default_version_id.as_ref();
                version.is_default_version.unwrap_or(is_named)
            };
            // The default version may be on another page.
            if let Some(version) = policy.policy_version_list.into_iter().find(is_default) {
                let (text, place) = (version.document.0, document.place(&path));
                insert(&mut self.policies, "policy", policy.arn, text, place)?;
            }
        }
        let value = &document.value;
        let lists = DETAIL_LISTS.into_iter().chain(["Policies"]);
        let arns = (lists.flat_map(|list| items_at(value, list)))
            .filter_map(|item| Arn::parse(text_at(item, "Arn")));
        let accounts = arns.map(|arn| arn.account).filter(|id| is_account_id(id));
        let has_token = |token| !text_at(value, token).is_empty();
        self.pages.push(Page {
            place: document.file().to_owned(),
            accounts: accounts.map(str::to_owned).collect(),
            has_roles: !items_at(value, "RoleDetailList").is_empty(),
            has_policies: !items_at(value, "Policies").is_empty(),
            is_truncated: at(value, "IsTruncated") == true
                || has_token("NextToken")
                || has_token("Marker"),
        });
        Ok(())
    }

    fn add_association(&mut self, document: &Document) -> Result<(), Error> {
        let association = field::<Association>(document, "association")?.without_blanks();
        field::<RoleArn>(document, "association.roleArn")?;
        if association.target_role_arn.is_some() {
            field::<RoleArn>(document, "association.targetRoleArn")?;
        }
        let id = text_at(&document.value, "association.associationId");
        self.described.insert(id.to_owned());
        // Clusters in other accounts and regions may have the same name.
        let name = association.association_arn.clone().unwrap_or_else(|| {
            let (namespace, account) = (&association.namespace, &association.service_account);
            format!("{}/{namespace}/{account}", association.cluster_name)
        });
        let (all, place) = (
            &mut self.associations,
            document.place(&FieldPath::default()),
        );
        insert(all, "association", name, association, place)
    }

    fn add_cluster(&mut self, document: &Document) -> Result<(), Error> {
        let cluster = EksCluster {
            name: field(document, "cluster.name")?,
            arn: field(document, "cluster.arn")?,
            oidc_issuer: field(document, "cluster.identity.oidc.issuer")?,
        };
        let auto_mode: Option<String> = field(document, "cluster.computeConfig.nodeRoleArn")?;
        self.node_roles.extend(auto_mode.map(|node_role| NodeRole {
            cluster_name: None,
            node_role,
        }));
        let place = document.place(&FieldPath::default());
        match &self.cluster {
            None => self.cluster = Some((cluster, place)),
            Some((first, _)) if *first == cluster => {}
            Some((_, first)) => {
                let why = format!(
                    "another cluster is described at {first}; give only the one that the Kubernetes objects belong to"
                );
                return Err(Error::new(place, why));
            }
        }
        Ok(())
    }

    /// A list may stay in the folder, once each association in it has been described.
    pub fn undescribed(&self) -> Option<Error> {
        let mut listed = self.listed.iter();
        let (id, place) = listed.find(|(id, _)| !self.described.contains(id))?;
        let why = format!(
            "the output of `aws eks list-pod-identity-associations` has no roles; save that of \
             `aws eks describe-pod-identity-association --cluster-name NAME --association-id ID` \
             for each association, such as {}, or use --aws",
            quoted(id)
        );
        Some(Error::new(place, why))
    }

    pub fn into_inventory(self) -> AwsInventory {
        let (accounts, unseen) = accounts(&self.pages);
        let cluster = self.cluster.map(|(cluster, _)| cluster);
        let is_elsewhere = |role: &NodeRole| {
            let names = role.cluster_name.as_ref().zip(cluster.as_ref());
            names.is_some_and(|(name, cluster)| *name != cluster.name)
        };
        let node_roles = self.node_roles.into_iter().filter(|it| !is_elsewhere(it));
        let node_roles: BTreeSet<_> = node_roles.map(|role| role.node_role).collect();
        AwsInventory {
            accounts,
            roles: without_places(self.roles).collect(),
            policies: without_places(self.policies).collect(),
            cluster,
            associations: self.associations.into_values().map(|it| it.0).collect(),
            node_roles: node_roles.into_iter().collect(),
            unseen,
        }
    }
}

/// The accounts, and a sentence for each whose roles may not all be there.
fn accounts(pages: &[Page]) -> (BTreeMap<String, AwsAccount>, Vec<String>) {
    // No page names the one before it, so a whole set of pages looks like one with a gap.
    let truncated = |page: &Page, whose: &str| {
        format!(
            "{} is one page of a longer answer, so roles {whose} and paths through them may be \
             missing. Save {AUTHORIZATION_DETAILS} without --max-items or --no-paginate.",
            page.place
        )
    };
    let filtered = |page: &Page, whose: &str| {
        format!(
            "{} has no roles {whose}, so paths through them are missing. Save \
             {AUTHORIZATION_DETAILS} without --filter, or with Role in it.",
            page.place
        )
    };
    let (mut accounts, mut unseen) = (BTreeMap::new(), Vec::new());
    let ids: BTreeSet<_> = pages.iter().flat_map(|page| &page.accounts).collect();
    let unowned = || pages.iter().filter(|page| page.accounts.is_empty());
    let unowned_gap = unowned().find(|page| page.is_truncated);
    for id in &ids {
        let own = || pages.iter().filter(|page| page.accounts.contains(*id));
        let whose = format!("of account {id}");
        let gap = match own().find(|page| page.is_truncated) {
            Some(page) => Some(truncated(page, &whose)),
            None if own().any(|page| page.has_roles) => None,
            None => own().next().map(|page| filtered(page, &whose)),
        };
        let account = AwsAccount {
            has_every_role: gap.is_none() && unowned_gap.is_none(),
            ..AwsAccount::default()
        };
        accounts.insert((*id).clone(), account);
        unseen.extend(gap);
    }
    // A file with only AWS's own policies serves the roles in the others.
    let useless = unowned().find(|page| !page.has_policies || ids.is_empty());
    let gap = unowned_gap.map(|page| truncated(page, "of its account"));
    unseen.extend(gap.or_else(|| useless.map(|page| filtered(page, "of its account"))));
    (accounts, unseen)
}

fn read_role(detail: RoleDetail) -> (String, AwsRole) {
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

fn insert<T: PartialEq>(
    all: &mut BTreeMap<String, (T, String)>,
    noun: &str,
    name: String,
    part: T,
    place: String,
) -> Result<(), Error> {
    match all.entry(name) {
        Entry::Vacant(entry) => drop(entry.insert((part, place))),
        Entry::Occupied(entry) if entry.get().0 == part => {}
        Entry::Occupied(entry) => {
            let (name, first) = (quoted(entry.key()), &entry.get().1);
            let why = format!(
                "the {noun} {name} is also at {first}, and the two differ; give only the newer output"
            );
            return Err(Error::new(place, why));
        }
    }
    Ok(())
}

fn without_places<T>(all: BTreeMap<String, (T, String)>) -> impl Iterator<Item = (String, T)> {
    all.into_iter().map(|(name, (part, _))| (name, part))
}

fn list<'a>(
    document: &'a Document,
    key: &'static str,
) -> Result<impl Iterator<Item = (FieldPath, &'a Value)>, Error> {
    field::<Option<Vec<serde::de::IgnoredAny>>>(document, key)?;
    let items = items_at(&document.value, key).iter().enumerate();
    Ok(items.map(move |(index, item)| (FieldPath::of(key).index(index), item)))
}

fn field<T: DeserializeOwned>(document: &Document, path: &'static str) -> Result<T, Error> {
    parse(document, at(&document.value, path), &FieldPath::of(path))
}

fn parse<T: DeserializeOwned>(
    document: &Document,
    value: &Value,
    path: &FieldPath,
) -> Result<T, Error> {
    model::parse(value, path).map_err(|problem| {
        let why = format!("{problem}; save the AWS CLI's output again, and do not edit it");
        document.error(&problem.path, why)
    })
}
