//! One reading of everything that the controller watches. Portreeve need not be installed.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
    sync::Arc,
};

use anyhow::anyhow;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::Client;

use super::rollback::{self, Hazard};
use crate::{
    aws::{self, Session, redact},
    cluster::Source,
    iam_sync::{
        controller::{
            Binding, oidc,
            owned::{LISTING, OwnedRoles, WITHOUT_LISTING},
        },
        inputs::discover_issuer,
        judge::{Exemptions, NamespaceRoles, Rules},
        legacy,
        settings::Settings,
    },
    model::{ClusterIdentity, NamespaceInfo, Raw},
    role::{
        guardrail::{Exemption, Guardrail, IamExemption, IamGuardrail},
        iamrole::{parsed::ParsedIamrole, resource::Iamrole},
    },
};

/// The settings of the server whose sync is previewed.
pub struct Target {
    pub namespace: String,
    pub cluster_name: Option<String>,
    pub iam_manager_config: bool,
    pub iam_rate: NonZeroU32,
}

pub struct Snapshot {
    pub(super) session: Session,
    pub(super) rules: Rules,
    /// Those that hold Iamroles, in order of name.
    pub(super) namespaces: Vec<(NamespaceInfo, NamespaceRoles)>,
    /// The ServiceAccounts of each namespace.
    pub(super) bindings: HashMap<String, Vec<Arc<Binding>>>,
    /// Or why they could not be listed.
    pub(super) owned: anyhow::Result<OwnedRoles>,
    pub(super) hazards: Vec<Hazard>,
    pub(super) notes: Vec<String>,
}

impl Snapshot {
    pub async fn take(client: &Client, target: Target) -> anyhow::Result<Self> {
        let mut notes = Vec::new();
        let (session, settings) = settings(client, target, &mut notes).await?;
        let mut hazards = rollback::in_config(&settings);
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        let read_role = |raw: &Raw| {
            // An object that is too deep to parse has no hazards here. Its verdict reports it.
            hazards.extend(rollback::in_spec(
                &raw.key(),
                &raw.parse().unwrap_or_default(),
            ));
            Some(Arc::new(ParsedIamrole::from_raw(raw)))
        };
        for role in list(client, Source::for_kind::<Iamrole>(), read_role).await? {
            roles
                .entry(role.key.namespace.clone())
                .or_default()
                .push(role);
        }
        let namespace = |raw: &Raw| Some(Arc::new(NamespaceInfo::from_metadata(&raw.metadata)));
        let all_namespaces = list(client, Source::for_kind::<Namespace>(), namespace).await?;
        let namespaces = all_namespaces.iter().filter_map(|it| {
            let stored = NamespaceRoles::new(roles.remove(it.name())?);
            Some((NamespaceInfo::clone(it), stored))
        });
        let namespaces: Vec<_> = namespaces.collect();
        let guardrail = |raw: &Raw| Some(Arc::new(Guardrail::from_raw(raw)));
        let guardrails = list(client, Source::for_kind::<IamGuardrail>(), guardrail).await?;
        let exemption = |raw: &Raw| Some(Arc::new(Exemption::from_raw(raw)));
        let exemptions = list(client, Source::for_kind::<IamExemption>(), exemption).await;
        let exemptions = exemptions.unwrap_or_else(|error| {
            notes.push(format!("no exemption is counted: {error}"));
            Vec::new()
        });
        let bound = |raw: &Raw| Some((raw.key().namespace, Binding::from_raw(raw)));
        let mut bindings = HashMap::<_, Vec<_>>::new();
        for (namespace, binding) in
            list(client, Source::for_kind::<ServiceAccount>(), bound).await?
        {
            bindings
                .entry(namespace)
                .or_default()
                .push(Arc::new(binding));
        }

        let leases = list(client, legacy::lease::source(), legacy::lease::expiry()).await?;
        if leases.iter().any(|until| *until > Timestamp::now()) {
            notes.push("iam-manager is running, so Portreeve would wait until it stops".into());
        }
        let mut stored = namespaces.iter().flat_map(|(_, roles)| roles.iter());
        if let Some(host) = settings.oidc_host_to_register() {
            notes.push(format!(
                "the IAM OIDC provider for {host} would be created if it is missing"
            ));
        } else if stored.any(|role| !role.service_accounts().is_empty()) {
            notes.extend(about_oidc_provider(&session, &settings).await);
        }
        let owned = owned_roles(&session, &settings, &mut notes).await;
        let stored =
            namespaces
                .iter()
                .flat_map(|(namespace, roles): &(NamespaceInfo, NamespaceRoles)| {
                    roles.iter().map(|role| (&**role, namespace.privileged))
                });
        let mut rules = Rules {
            foreign_roles: settings.foreign_roles(stored).into(),
            settings,
            guardrails,
            exemptions: Exemptions::at(Timestamp::now(), exemptions),
            ..Rules::default()
        }
        .with_namespaces(|| all_namespaces);
        if let Ok(owned) = &owned {
            owned.add_foreign(&mut rules);
        }
        Ok(Self {
            session,
            rules,
            namespaces,
            bindings,
            owned,
            hazards,
            notes,
        })
    }
}

async fn about_oidc_provider(session: &Session, settings: &Settings) -> Option<String> {
    let provider = settings.oidc_provider()?;
    let problem = match oidc::private_issuer(&provider) {
        Some(why) => why,
        None => match session.iam.oidc_audiences(&provider.arn).await {
            Ok(audiences) => oidc::problem(&provider, audiences.as_deref())?,
            Err(error) => {
                let error = redact(&error.to_string());
                return Some(format!("the OIDC provider was not checked: {error}"));
            }
        },
    };
    Some(format!(
        "no role with a ServiceAccount would be Ready: {problem}"
    ))
}

async fn owned_roles(
    session: &Session,
    settings: &Settings,
    notes: &mut Vec<String>,
) -> anyhow::Result<OwnedRoles> {
    let Some(cluster) = settings.cluster() else {
        notes.push(format!("the cluster has no name, so {WITHOUT_LISTING}"));
        return Ok(OwnedRoles::default());
    };
    match OwnedRoles::read(&session.iam, cluster).await {
        Ok(owned) => Ok(owned),
        Err(error) if error.is_denied() => {
            notes.push(format!("iam:{LISTING} is denied, so {WITHOUT_LISTING}"));
            Ok(OwnedRoles::default())
        }
        Err(error) => Err(anyhow!(redact(&error.to_string()))),
    }
}

async fn settings(
    client: &Client,
    target: Target,
    notes: &mut Vec<String>,
) -> anyhow::Result<(Session, Settings)> {
    let config = aws::read_config(client, &target.namespace).await?;
    let mut legacy = None;
    if target.iam_manager_config {
        let read = |raw: &Raw| Some(Arc::new(legacy::Config::from_raw(raw)));
        legacy = list(client, legacy::Config::source(), read).await?.pop();
        notes.extend(legacy.is_none().then(|| {
            format!(
                "there is no ConfigMap {}/{}",
                legacy::NAMESPACE,
                legacy::CONFIG_MAP
            )
        }));
    }
    let oidc_issuer = match discover_issuer(client).await {
        Ok(issuer) => Some(issuer),
        Err(error) => {
            notes.push(format!(
                "the API server did not give its OIDC issuer: {error}"
            ));
            None
        }
    };
    let fallback_region = legacy.as_ref().map(|legacy| legacy.region.clone());
    let session =
        Session::for_command(client, config.clone(), fallback_region, target.iam_rate).await?;
    let identity = ClusterIdentity {
        cluster: target.cluster_name,
        account: Some(session.account.clone()),
        region: Some(session.region.clone()),
        oidc_issuer,
    };
    let settings = Settings {
        identity,
        config,
        legacy,
    };
    match settings.blocker() {
        Some(why) => Err(anyhow!(why)),
        None => Ok((session, settings)),
    }
}

/// A kind that the cluster does not serve has no objects.
async fn list<T>(
    client: &Client,
    source: Source,
    mut reduce: impl FnMut(&Raw) -> Option<T>,
) -> anyhow::Result<Vec<T>> {
    let mut found = Vec::new();
    let listed = source.list(client, |raw| found.extend(reduce(&raw))).await;
    listed.map_err(|error| anyhow!("cannot list the kind {}: {error}", source.kind()))?;
    Ok(found)
}
