//! The annotations by which EKS gives a ServiceAccount's pods their role.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
    core::ApiResource,
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cache, Cluster, Raw, Source},
    iam::judge::Case,
};

pub const ROLE_ARN: &str = "eks.amazonaws.com/role-arn";
const REGIONAL_STS: &str = "eks.amazonaws.com/sts-regional-endpoints";
/// Shows that Portreeve wrote the other two, and so may take them away.
const BOUND_BY: &str = "portreeve.dev/iamrole";

/// A ServiceAccount that names a role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    name: String,
    role_arn: Option<String>,
    regional_sts: bool,
    bound_by: Option<String>,
}

impl Binding {
    pub fn source() -> Source {
        Source::of::<ServiceAccount>()
    }

    pub fn from_raw(raw: &Raw) -> Option<Self> {
        let get = |key| raw.metadata.annotations.as_ref()?.get(key).cloned();
        let (role_arn, bound_by) = (get(ROLE_ARN), get(BOUND_BY));
        let regional_sts = get(REGIONAL_STS).is_some_and(|value| value == "true");
        (role_arn.is_some() || bound_by.is_some()).then(|| Self {
            name: raw.key().name,
            role_arn,
            regional_sts,
            bound_by,
        })
    }
}

/// The ServiceAccounts that should point at a role.
pub struct Wanted<'a> {
    pub names: &'a [String],
    pub role_arn: &'a str,
    pub regional_sts: bool,
}

/// Annotates the wanted ServiceAccounts, and clears those that this Iamrole no longer names.
pub async fn bind(
    cluster: &Cluster,
    bindings: &Cache<Binding>,
    case: Case<'_>,
    wanted: Wanted<'_>,
) -> Result<(), String> {
    let (namespace, iamrole) = (&case.role.key.namespace, &case.role.key.name);
    let api = cluster.api(&ApiResource::erase::<ServiceAccount>(&()), namespace);
    let failed =
        |name: &str, error| format!("cannot annotate the ServiceAccount {name:?}: {error}");

    for stale in bindings.in_namespace(namespace) {
        if stale.bound_by.as_ref() == Some(iamrole) && !wanted.names.contains(&stale.name) {
            // If it has since been pointed at another role, only the mark is Portreeve's.
            let cleared = match stale.role_arn.as_deref() == Some(wanted.role_arn) {
                true => json!({BOUND_BY: null, ROLE_ARN: null, REGIONAL_STS: null}),
                false => json!({BOUND_BY: null}),
            };
            annotate(&api, &stale.name, &cleared)
                .await
                .map_err(|error| failed(&stale.name, error))?;
        }
    }
    let annotations = match wanted.regional_sts {
        true => json!({BOUND_BY: iamrole, ROLE_ARN: wanted.role_arn, REGIONAL_STS: "true"}),
        false => json!({BOUND_BY: iamrole, ROLE_ARN: wanted.role_arn}),
    };
    let mut contested = Ok(());
    for name in wanted.names {
        let held = bindings.get(namespace, name);
        let held_arn = held.as_ref().and_then(|held| held.role_arn.as_deref());
        let points_here = held_arn == Some(wanted.role_arn);
        let is_complete =
            |held: &Binding| held.bound_by.is_some() && (held.regional_sts || !wanted.regional_sts);
        if !points_here && let Some(rival) = rival(case, name, held_arn) {
            contested = Err(format!(
                "the ServiceAccount {name:?} belongs to the Iamrole {rival:?}; name it in only one"
            ));
        } else if !(points_here && held.as_deref().is_some_and(is_complete)) {
            annotate_or_create(&api, name, &annotations)
                .await
                .map_err(|error| failed(name, error))?;
        }
    }
    contested
}

/// False if there is no such ServiceAccount.
async fn annotate(api: &Api<Raw>, name: &str, annotations: &Value) -> kube::Result<bool> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    match api.patch(name, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(false),
        other => other.map(|_| true),
    }
}

async fn annotate_or_create(api: &Api<Raw>, name: &str, annotations: &Value) -> kube::Result<()> {
    if !annotate(api, name, annotations).await? {
        let account = json!({"metadata": {"name": name, "annotations": annotations}});
        let request = kube::core::Request::new(api.resource_url());
        let request = request.create(&PostParams::default(), account.to_string().into_bytes());
        api.clone()
            .into_client()
            .request_text(request.map_err(kube::Error::BuildRequest)?)
            .await?;
    }
    Ok(())
}

/// Of two Iamroles that name one ServiceAccount, it stays with the one it has, else the older.
fn rival<'a>(case: Case<'a>, name: &str, held_arn: Option<&str>) -> Option<&'a str> {
    let mut claimants = case
        .neighbours()
        .filter(|other| other.uses_service_account(name));
    let winner = claimants.find(|other| {
        let holds_it = held_arn.is_some() && other.recorded.arn.as_deref() == held_arn;
        holds_it || other.seniority() < case.role.seniority()
    });
    winner.map(|winner| winner.key.name.as_str())
}
