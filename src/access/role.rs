//! Which IAM roles there are: those read from AWS, those that Iamroles declare, and those that are
//! only named.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use rayon::prelude::*;

use super::pod_identity::{self, Association};
use crate::{
    iam_sync::{self, RoleSummary},
    inventory::Inventory,
    model::{
        AwsInventory, AwsRole, ClusterIdentity, FieldPath, Key,
        arn::{Arn, NO_ACCOUNT, partition_of},
    },
    policy::{EscalationScope, Kind, Policy},
    role::{
        self, Part,
        aws::{AwsRoleReader, managed_text, read_policy},
        iamrole::{self, spec::MANAGED_POLICIES},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoleId(pub usize);

pub struct Role<'a> {
    /// In IAM, or the Iamrole's own where that is not known.
    pub name: String,
    /// The name, with the account if that is not the cluster's.
    pub short_name: Arc<str>,
    pub arn: Arc<str>,
    /// AWS or a status gave the ARN. Otherwise it is worked out from the name.
    pub is_arn_recorded: bool,
    pub iamrole: Option<Key>,
    /// Why AWS may hold something other than what is shown.
    pub caveat: Option<String>,
    /// `None` if the role is only named.
    pub model: Option<role::Role>,
    pub in_aws: Option<&'a AwsRole>,
    /// Those that its Iamrole trusts, unless AWS says whom it trusts.
    pub service_accounts: Vec<String>,
    /// The same for Pod Identity.
    pub pod_identity_accounts: Vec<String>,
}

pub struct Roles<'a> {
    pub aws: &'a AwsInventory,
    /// What was given, with what EKS and the settings add.
    pub identity: ClusterIdentity,
    /// The cluster's account was not given, and was taken from the roles.
    pub is_account_guessed: bool,
    /// By a flag or by EKS. The settings' region is only where IAM is called.
    pub given_region: Option<String>,
    /// The cluster's name in EKS, if `AwsConfig` gives it.
    pub eks_cluster: Option<String>,
    pub escalation_scope: EscalationScope,
    /// Those of this cluster.
    pub associations: Vec<Association<'a>>,
    /// The ServiceAccounts that have one.
    pub associated: HashSet<Key>,
    /// Each account's service control policies, by level.
    pub scps: HashMap<&'a str, Vec<Vec<Part<Policy>>>>,
    list: Vec<Role<'a>>,
    /// By account and name. IAM ignores a name's case, and keeps names unique across paths.
    by_name: HashMap<(String, String), RoleId>,
}

impl<'a> Roles<'a> {
    pub fn new(inventory: &'a Inventory, identity: ClusterIdentity) -> Self {
        let aws = &inventory.aws;
        let identity = with_cluster(identity, inventory);
        let given_region = identity.region.clone();
        let iam = iam_sync::InventoryJudge::new(inventory, identity);
        let iamroles: Vec<_> = inventory.stored(iamrole::KIND).collect();
        let described = iamroles
            .par_iter()
            .filter_map(|it| iam.describe(&it.value()));
        let described: Vec<_> = described.collect();
        let mut identity = iam.identity();
        let is_account_guessed = identity.account.is_none();
        identity.account = identity
            .account
            .or_else(|| likely_account(aws, identity.oidc_issuer.as_deref(), &described));

        let mut roles = Self {
            aws,
            identity,
            is_account_guessed,
            given_region,
            eks_cluster: iam.eks_cluster().map(str::to_owned),
            escalation_scope: iam.escalation_scope(),
            associations: Vec::new(),
            associated: HashSet::new(),
            scps: read_scps(aws),
            list: Vec::new(),
            by_name: HashMap::new(),
        };
        let reader = AwsRoleReader::new(aws);
        let read = aws.roles.par_iter().map(|(arn, role)| Role {
            model: Some(reader.read(role)),
            in_aws: Some(role),
            ..roles.new_role(&role.name, Some(arn))
        });
        for role in read.collect::<Vec<_>>() {
            roles.push(role);
        }
        for summary in described {
            roles.declare(summary);
        }
        roles.associations = pod_identity::of_cluster(&mut roles);
        let associations = roles.associations.iter();
        roles.associated = associations.map(Association::service_account).collect();
        roles
    }

    pub fn get(&self, id: RoleId) -> Option<&Role<'a>> {
        self.list.get(id.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RoleId, &Role<'a>)> {
        let list = self.list.iter().enumerate();
        list.map(|(index, role)| (RoleId(index), role))
    }

    /// The role with an ARN or, in the cluster's account, a name. It is added if it is new, unless
    /// it is known not to exist.
    pub fn named_by(&mut self, reference: &str) -> Option<RoleId> {
        self.find(reference).or_else(|| {
            let role = self.only_named(reference);
            (!self.has_every_role(role.account())).then(|| self.push(role))
        })
    }

    pub fn find(&self, reference: &str) -> Option<RoleId> {
        self.by_name.get(&self.only_named(reference).key()).copied()
    }

    fn only_named(&self, reference: &str) -> Role<'a> {
        let name = reference.rsplit('/').next().unwrap_or(reference);
        self.new_role(name, Arn::parse(reference).map(|_| reference))
    }

    pub fn has_every_role(&self, account: &str) -> bool {
        let account = self.aws.accounts.get(account);
        account.is_some_and(|account| account.has_every_role)
    }

    fn new_role(&self, name: &str, arn: Option<&str>) -> Role<'a> {
        let home = self.identity.account.as_deref().unwrap_or(NO_ACCOUNT);
        let partition = self.identity.region.as_deref().map_or("aws", partition_of);
        let short_name = match arn.and_then(Arn::parse) {
            Some(arn) if arn.account != home => format!("{name} in account {}", arn.account),
            _ => name.to_owned(),
        };
        Role {
            name: name.to_owned(),
            short_name: short_name.into(),
            arn: match arn {
                Some(arn) => arn.into(),
                None => format!("arn:{partition}:iam::{home}:role/{name}").into(),
            },
            is_arn_recorded: arn.is_some(),
            iamrole: None,
            caveat: None,
            model: None,
            in_aws: None,
            service_accounts: Vec::new(),
            pod_identity_accounts: Vec::new(),
        }
    }

    fn push(&mut self, role: Role<'a>) -> RoleId {
        let id = RoleId(self.list.len());
        self.by_name.entry(role.key()).or_insert(id);
        self.list.push(role);
        id
    }

    fn declare(&mut self, mut summary: RoleSummary) {
        let name = summary.role.name.value.clone();
        let name = name.unwrap_or_else(|| summary.key.to_string());
        let mut role = self.new_role(&name, summary.arn.as_deref());
        let same = self.by_name.get(&role.key());
        let same = same.and_then(|id| self.list.get_mut(id.0));
        if let Some(in_aws) = same.filter(|it| it.in_aws.is_some()) {
            in_aws.iamrole.get_or_insert(summary.key);
            return;
        }
        let is_unparsed = summary.role.policies.iter().any(|it| it.value.is_none());
        role.caveat = match summary.state.as_deref() {
            _ if is_unparsed => Some("its policy does not parse".into()),
            _ if self.has_every_role(role.account()) => Some("not in AWS yet".into()),
            None | Some("Ready") => None,
            Some(state) => Some(format!(
                "{state}, so AWS may hold an older policy or no role"
            )),
        };
        let managed = summary.managed_policies.iter().enumerate();
        summary.role.policies.extend(managed.map(|(index, arn)| {
            managed_text(self.aws, arn, FieldPath::of(MANAGED_POLICIES).index(index))
        }));
        self.push(Role {
            iamrole: Some(summary.key),
            pod_identity_accounts: summary.pod_identity_accounts,
            model: Some(summary.role),
            service_accounts: summary.service_accounts,
            ..role
        });
    }
}

impl Role<'_> {
    pub fn account(&self) -> &str {
        Arn::parse(&self.arn).map_or("", |arn| arn.account)
    }

    pub fn is_account_known(&self) -> bool {
        self.account() != NO_ACCOUNT
    }

    /// Its ARN, or its name if the account is not known.
    pub fn reference(&self) -> Arc<str> {
        if self.is_account_known() {
            self.arn.clone()
        } else {
            self.short_name.clone()
        }
    }

    pub fn recorded_arn(&self) -> Option<String> {
        self.is_arn_recorded.then(|| self.arn.to_string())
    }

    pub fn attached_arns(&self) -> &[String] {
        self.in_aws.map_or(&[], |role| &role.attached_policies)
    }

    pub fn boundary_arn(&self) -> Option<&str> {
        self.in_aws?.boundary.as_deref()
    }

    pub fn trust(&self) -> Option<&Policy> {
        self.model.as_ref()?.known_trust()
    }

    pub fn is_trust_unknown(&self) -> bool {
        let is_unknown = |part: &Part<Policy>| part.value.is_none();
        (self.model.as_ref()).is_none_or(|it| it.trust.as_ref().is_some_and(is_unknown))
    }

    pub fn has_denies(&self) -> bool {
        let policies = self.model.iter().flat_map(|model| &model.policies);
        policies
            .flat_map(|it| &it.value)
            .any(|it| it.denies().next().is_some())
    }

    /// Whether it may have permissions beside those that were seen.
    pub fn is_partly_unseen(&self) -> bool {
        let model = self.model.as_ref();
        model.is_none_or(|model| model.policies.iter().any(|it| it.value.is_none()))
    }

    /// AWS makes these for its services. Nobody else can assume or change one.
    pub fn is_service_linked(&self) -> bool {
        self.arn.contains(":role/aws-service-role/")
    }

    fn key(&self) -> (String, String) {
        let name = self.arn.rsplit('/').next().filter(|_| self.is_arn_recorded);
        let name = name.unwrap_or(&self.name);
        (self.account().to_owned(), name.to_lowercase())
    }
}

/// Flags go first, then EKS, then the API server.
fn with_cluster(given: ClusterIdentity, inventory: &Inventory) -> ClusterIdentity {
    let cluster = inventory.aws.cluster.as_ref();
    let arn = cluster.and_then(|cluster| Arn::parse(&cluster.arn));
    ClusterIdentity {
        account: given.account.or(arn.map(|arn| arn.account.to_owned())),
        region: given.region.or(arn.map(|arn| arn.region.to_owned())),
        oidc_issuer: (given.oidc_issuer)
            .or_else(|| cluster?.oidc_issuer.clone())
            .or_else(|| inventory.oidc_issuer.clone()),
        ..given
    }
}

/// The account that most of the best evidence names.
fn likely_account(
    aws: &AwsInventory,
    issuer: Option<&str>,
    iamroles: &[RoleSummary],
) -> Option<String> {
    fn commonest<'a>(arns: impl Iterator<Item = &'a String>) -> Option<String> {
        let mut counts = BTreeMap::<_, usize>::new();
        for arn in arns.filter_map(|arn| Arn::parse(arn)) {
            *counts.entry(arn.account).or_default() += 1;
        }
        let (account, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        Some(account.to_owned())
    }
    let trusts = iamroles.iter().filter_map(|it| it.role.known_trust());
    let principals = trusts
        .flat_map(Policy::allows)
        .flat_map(|it| &it.principals);
    commonest(iamroles.iter().filter_map(|it| it.arn.as_ref()))
        .or_else(|| commonest(aws.node_roles.iter()))
        .or_else(|| commonest(aws.associations.iter().map(|it| &it.role_arn)))
        .or_else(|| {
            let host = issuer?.trim_start_matches("https://");
            let trusts_cluster = |role: &AwsRole| role.trust.iter().any(|it| it.contains(host));
            commonest(
                aws.roles
                    .iter()
                    .filter(|it| trusts_cluster(it.1))
                    .map(|it| it.0),
            )
        })
        .or_else(|| commonest(aws.roles.keys()))
        .or_else(|| commonest(principals.map(|principal| &principal.name)))
}

fn read_scps(aws: &AwsInventory) -> HashMap<&str, Vec<Vec<Part<Policy>>>> {
    let read_level = |level: &BTreeMap<String, String>| {
        let read = |(name, text): (&String, &String)| read_policy(name, Some(text), Kind::Identity);
        level.iter().map(read).collect()
    };
    let accounts = aws.accounts.iter();
    let known = accounts.filter_map(|(id, account)| Some((id.as_str(), account.scps.as_ref()?)));
    known
        .map(|(id, levels)| (id, levels.iter().map(read_level).collect()))
        .collect()
}
