//! What `explain` and `who-can` list from a cluster.

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};

use super::workload::{Owners, ownership_depth};
use crate::{
    audit,
    cluster::Source,
    exceptions,
    inventory::cluster::{Reader, whole},
    model::Raw,
    role::iamrole::resource::Iamrole,
};

pub async fn read_roles_and_workloads(reader: &mut Reader<'_>) -> kube::Result<()> {
    let workloads = audit::KINDS.iter().filter(|kind| kind.workload);
    let mut sources: Vec<_> = workloads.map(|kind| Source::new(kind.resource())).collect();
    sources.push(Source::for_kind::<ServiceAccount>());
    sources.sort_by_key(|source| ownership_depth(source.kind()));
    // Most of a cluster's objects are pods that their owner stands for, so those are never held.
    let mut owners = Owners::default();
    let mut unless_covered = |raw, resource: &_| {
        let (object, problem) = whole(raw, resource);
        (object.filter(|it| !owners.covers(it)), problem)
    };
    for source in sources {
        reader
            .list_in_namespace(source, &mut unless_covered)
            .await?;
    }
    reader
        .list_widely(Source::for_kind::<Iamrole>(), &mut whole)
        .await
}

pub async fn read_exceptions_and_settings(
    reader: &mut Reader<'_>,
    portreeve_namespace: &str,
) -> kube::Result<()> {
    let config = Source::for_kind::<audit::AuditConfig>().in_namespace(portreeve_namespace);
    reader.list(config, &mut whole).await?;
    reader
        .list(Source::for_kind::<Namespace>(), &mut whole)
        .await?;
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
