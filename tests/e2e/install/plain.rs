//! An install from `portreeve manifests`, from its first refusal to its removal.

use serde_json::json;

use super::{CONFIGURATIONS, GUARDRAIL, ROLE, documented};
use crate::support::{Stack, eventually};

#[tokio::test]
async fn with_no_replica_up_nothing_new_gets_in_and_everything_can_be_removed() {
    let stack = Stack::builder().start().await;
    let team = stack.namespace("shop").await;
    stack.refuses_in(&team, ROLE).await.mentions("IamGuardrail");
    stack.apply(GUARDRAIL).await.unwrap();
    eventually("the role to be admitted", || stack.apply_in(&team, ROLE)).await;
    stack.server.terminate().await;

    let patch = async |patch| stack.patch("Iamrole", &team, "api", patch).await;
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"], "labels": {"a": "b"}}});
    patch(hold).await.unwrap();
    stack.delete("Iamrole", &team, "api").await;
    for judged in [
        json!({"spec": {"RoleName": "other"}}),
        json!({"metadata": {"annotations": {"a": "b"}}}),
        json!({"metadata": {"annotations": null}}),
    ] {
        patch(judged)
            .await
            .unwrap_err()
            .mentions("failed calling webhook");
    }
    patch(json!({"metadata": {"finalizers": null}}))
        .await
        .unwrap();
    stack.gone("Iamrole", &team, "api").await;

    let selector = documented("kubectl delete --all-namespaces", "```");
    let words = selector.split_whitespace().filter(|word| *word != "\\");
    let delete: Vec<_> = ["delete", "--all-namespaces"]
        .into_iter()
        .chain(words)
        .collect();
    stack.plane.kubectl(&delete, "").await.success();
    for kind in CONFIGURATIONS.into_iter().chain(["ClusterRoleBinding"]) {
        assert_eq!(stack.get(kind, "", "portreeve").await, None);
    }
    assert!(stack.get("IamGuardrail", "", "teams").await.is_some());
}
