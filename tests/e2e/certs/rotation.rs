use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::{stored, write};
use crate::support::{ControlPlane, Server, Service, eventually, until};

async fn replica(plane: &ControlPlane) -> Server {
    let replica = Server::replica(plane).await;
    replica.without_env("PORTREEVE_WEBHOOK_URL").args(&[
        "--features=exceptions",
        "--ca-lifetime=10s",
        "--cert-lifetime=10s",
        "--lease-duration=8s",
        "--shutdown-delay=2s",
    ]);
    replica
}

#[tokio::test]
async fn ten_ca_rotations_and_a_rolling_restart_fail_no_write() {
    let plane = ControlPlane::start().await;
    plane.install(&["--features=exceptions"]).await;
    let service = Service::start(&plane).await;
    let old = [replica(&plane).await, replica(&plane).await];
    join_all(old.iter().map(Server::start)).await;
    old.iter().for_each(|replica| service.add(replica));
    plane.webhooks_in_force().await;
    let logs = old[0].logs() + &old[1].logs();
    assert_eq!(
        logs.matches("Begin").count(),
        1,
        "replicas that start together make one CA"
    );

    let (done, hanging_up, rounds) = (Cell::new(false), Cell::new(true), Cell::new(0));
    let writes = async {
        while !done.get() {
            tokio::join!(write(&plane, "first"), write(&plane, "second"));
            if hanging_up.get() {
                service.hang_up().await;
                rounds.set(rounds.get() + 1);
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let upkeep = async {
        let mut signers = BTreeSet::from([stored(&plane, "ca.key").await]);
        let mut rotate_until = async |rotations| {
            while signers.len() <= rotations {
                let signer = || stored(&plane, "ca.key");
                signers
                    .insert(until("a new CA to sign", signer, |key| !signers.contains(key)).await);
            }
        };
        rotate_until(3).await;
        // Kept connections are what a rollout breaks.
        hanging_up.set(false);
        let mut new = Vec::new();
        for leaving in &old {
            let arriving = replica(&plane).await;
            arriving.start().await;
            service.add(&arriving);
            new.push(arriving);
            retire(leaving, &service).await;
        }
        hanging_up.set(true);
        rotate_until(10).await;
        done.set(true);
        new
    };
    let ((), new) = tokio::join!(writes, upkeep);

    assert!(rounds.get() >= 50 && service.connections_accepted() >= rounds.get());
    for replica in &new {
        let allowed = [("outcome", "allowed")];
        assert!(
            replica
                .metric("portreeve_admission_requests_total", &allowed)
                .await
                > Some(0.0)
        );
    }
    assert!(stored(&plane, "ca.crt").await.matches("BEGIN").count() <= 3);
}

/// As Kubernetes does it: the endpoint goes some time after the signal.
async fn retire(replica: &Server, service: &Service) {
    replica.signal("TERM");
    eventually("the replica to turn unready", || async {
        let text = replica.readiness().await;
        text.contains("shutting down").then_some(()).ok_or(text)
    })
    .await;
    sleep(Duration::from_millis(300)).await;
    service.remove(replica);
    assert!(replica.exited().await.success());
}
