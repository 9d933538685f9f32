//! Reads the AWS CLI's saved output, and joins its pages and accounts.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Document, Error,
    aws_details::{Details, RoleArn},
};
use crate::model::{
    self, Association, AwsAccount, AwsInventory, AwsRole, EksCluster, FieldPath, arn::Arn, at,
    items_at, quoted, text_at,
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

impl SavedOutput {
    pub fn add(&mut self, command: Command, document: &Document) -> Result<(), Error> {
        match command {
            Command::GetAccountAuthorizationDetails => {
                let root = FieldPath::default();
                let details = parse(document, &document.value, &root)?;
                self.add_details(details, document.place(&root))
            }
            Command::DescribePodIdentityAssociation => self.add_association(document),
            Command::ListPodIdentityAssociations => {
                for (index, item) in items_at(&document.value, "associations").iter().enumerate() {
                    let path = FieldPath::of("associations").index(index);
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

    /// `place` is where the document starts.
    pub fn add_details(&mut self, details: Details, place: String) -> Result<(), Error> {
        self.pages.push(Page {
            place: place.clone(),
            accounts: details.accounts(),
            has_roles: details.has_roles(),
            has_policies: details.has_policies(),
            is_truncated: details.is_truncated(),
        });
        let (roles, policies) = details.into_roles_and_policies();
        for (arn, role) in roles {
            insert(&mut self.roles, "role", arn, role, place.clone())?;
        }
        for (arn, text) in policies {
            insert(&mut self.policies, "policy", arn, text, place.clone())?;
        }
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

    pub fn places_of_roles(&self) -> impl Iterator<Item = (String, (String, usize))> {
        self.roles.iter().filter_map(|(arn, (_, place))| {
            let (file, line) = place.rsplit_once(':')?;
            Some((arn.clone(), (file.to_owned(), line.parse().ok()?)))
        })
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
