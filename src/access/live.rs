//! What `explain` and `who-can` list from a cluster.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};

use super::{
    rbac::AWS_AUTH,
    workload::{Owners, PodPrivileges, ownership_depth, pod_identity_account},
};
use crate::{
    audit,
    cluster::Source,
    exceptions, iam_sync,
    inventory::cluster::{Reader, whole},
    model::Raw,
    role::{
        guardrail::{IamExemption, IamGuardrail},
        iamrole::resource::Iamrole,
    },
};

/// The group, kind and resource of well-known custom workloads. Any other is seen by what it makes.
const CUSTOM_WORKLOADS: [(&str, &str, &str); 5] = [
    ("apps.openshift.io", "DeploymentConfig", "deploymentconfigs"),
    ("argoproj.io", "Rollout", "rollouts"),
    ("serving.knative.dev", "Service", "services"),
    ("serving.knative.dev", "Configuration", "configurations"),
    ("serving.knative.dev", "Revision", "revisions"),
];

/// All namespaces are read even if one was asked about, because its paths may cross the others.
pub async fn read_roles_and_workloads(reader: &mut Reader<'_>) -> kube::Result<()> {
    let workloads = audit::KINDS.iter().filter(|kind| kind.workload);
    let mut sources: Vec<_> = workloads.map(|kind| Source::new(kind.resource())).collect();
    sources.extend(
        CUSTOM_WORKLOADS.map(|(group, kind, plural)| Source::discovered(group, kind, plural)),
    );
    sources.sort_by_key(|source| ownership_depth(source.kind()));
    // Most of a cluster's objects are pods that their owner stands for, so those are never held.
    let (mut owners, mut using_pod_identity) = (Owners::default(), BTreeSet::new());
    let mut unless_covered = |raw, resource: &_| {
        let (object, problem) = whole(raw, resource);
        using_pod_identity.extend(object.as_ref().and_then(pod_identity_account));
        let object = object.filter(|it| !owners.cover(it, &PodPrivileges::read(it)));
        (object, problem)
    };
    for source in sources {
        reader.list_widely(source, &mut unless_covered).await?;
    }
    reader.inventory.pod_identity_accounts = using_pod_identity.into_iter().collect();

    for source in [
        Source::for_kind::<ServiceAccount>(),
        Source::for_kind::<Iamrole>(),
        Source::for_kind::<Role>(),
        Source::for_kind::<RoleBinding>(),
    ] {
        reader.list_widely(source, &mut whole).await?;
    }
    for source in [
        Source::for_kind::<Namespace>(),
        Source::for_kind::<IamGuardrail>(),
        Source::for_kind::<IamExemption>(),
        Source::for_kind::<ConfigMap>()
            .in_namespace(AWS_AUTH[0])
            .named(AWS_AUTH[1]),
        Source::for_kind::<ClusterRole>(),
        Source::for_kind::<ClusterRoleBinding>(),
    ] {
        reader.list(source, &mut whole).await?;
    }
    reader.inventory.oidc_issuer = match iam_sync::discover_issuer(&reader.client).await {
        Ok(issuer) => Some(issuer),
        // The answer says that the issuer is unknown, if that matters.
        Err(kube::Error::Api(_)) => None,
        Err(error) => return Err(error),
    };
    Ok(())
}

pub async fn read_exceptions_and_settings(
    reader: &mut Reader<'_>,
    portreeve_namespace: &str,
) -> kube::Result<()> {
    let config = Source::for_kind::<audit::AuditConfig>().in_namespace(portreeve_namespace);
    reader.list(config, &mut whole).await?;
    // An exception that cannot be read is kept, and taken to apply to every workload.
    let mut trimmed = |raw: Raw, _: &_| {
        let (exception, problem) = exceptions::trim_exception(&raw);
        (Some(exception), problem)
    };
    for source in exceptions::exception_sources() {
        reader.list_widely(source, &mut trimmed).await?;
    }
    for source in exceptions::policy_sources() {
        reader.list_widely(source, &mut whole).await?;
    }
    Ok(())
}
