//! What the leader reads of its own account, with Portreeve's credentials.

use std::sync::Arc;

use tokio::{runtime::Handle, sync::oneshot};

use super::{Caller, eks, roles};
use crate::{aws::Session, model::AwsInventory, policy::POD_IDENTITY_SERVICE};

/// The roles, and the Pod Identity associations of the EKS cluster of this name if any role could
/// have one. It runs on a thread of its own, which ends when this is dropped, as the pages are
/// large and parsing them would hold up the controllers.
pub async fn read_own_account(session: Arc<Session>, cluster: Option<String>) -> AwsInventory {
    let ((mut sender, receiver), runtime) = (oneshot::channel(), Handle::current());
    let work = move || {
        let read = runtime.block_on(async {
            tokio::select! {
                read = read(&session, cluster.as_deref()) => Some(read),
                () = sender.closed() => None,
            }
        });
        read.map(|read| sender.send(read).ok());
    };
    let failed = |why: String| AwsInventory {
        unseen: vec![format!("The account was not read: {why}.")],
        ..AwsInventory::default()
    };
    match std::thread::Builder::new()
        .name("inventory".into())
        .spawn(work)
    {
        Ok(_) => receiver
            .await
            .unwrap_or_else(|error| failed(error.to_string())),
        Err(error) => failed(error.to_string()),
    }
}

async fn read(session: &Session, cluster: Option<&str>) -> AwsInventory {
    let caller = Caller::of(session);
    let mut inventory = roles::read(&caller, &|_| ()).await;
    let mut trusts = inventory.roles.values().flat_map(|role| &role.trust);
    let Some(cluster) = cluster.filter(|_| trusts.any(|it| it.contains(POD_IDENTITY_SERVICE)))
    else {
        return inventory;
    };
    let (associations, failures) = eks::read_associations(&caller.eks(), cluster, &|_| ()).await;
    let loss = format!("The Pod Identity associations of cluster {cluster:?} were not all read");
    // A cluster that is not on EKS has none.
    let failures = failures.iter().filter(|it| !it.is_not_found());
    inventory
        .unseen
        .extend(failures.map(|it| it.sentence(&loss)));
    inventory.associations = associations;
    inventory
}
