//! Native policies on a real API server, built here as Kyverno 1.19's generator builds them.

use serde_json::{Value, json};

use super::{ADVISED, Conditions, admitted_and_refused, policy};
use crate::{
    exceptions::objects::object,
    support::{ControlPlane, until},
};

const REFUSED: &str = "refused by the validation";
const GROUP: &str = "admissionregistration.k8s.io/v1";

/// Kyverno negates each condition. This one applies only to objects that have its own name.
fn generated(name: &str, source: &Value, conditions: &[String]) -> Value {
    let negated = |(index, condition)| json!({"name": format!("c{index}"), "expression": format!("!({condition})")});
    let mut constraints = source["spec"]["matchConstraints"].clone();
    let rule = &mut constraints["resourceRules"][0];
    rule["resourceNames"] = json!([name]);
    let spec = json!({
        "matchConstraints": constraints,
        "matchConditions": conditions.iter().enumerate().map(negated).collect::<Vec<_>>(),
        "validations": [{"expression": "false", "message": REFUSED}],
    });
    object(
        &format!("{GROUP}/ValidatingAdmissionPolicy"),
        "",
        name,
        spec,
    )
}

/// The path of each collection, and its member of this name.
fn targets(name: &str) -> [(&'static str, Value); 4] {
    let metadata = json!({"name": name, "labels": {"team": "shop"}});
    let containers = json!([{"name": "web", "image": "example.com/web:1"}]);
    let pod = json!({"metadata": metadata, "spec": {"containers": containers}});
    let bare = json!({"metadata": metadata});
    [
        ("/api/v1/namespaces/shop/pods", pod.clone()),
        ("/api/v1/namespaces/bank/pods", pod),
        ("/api/v1/namespaces", bare.clone()),
        ("/apis/rbac.authorization.k8s.io/v1/clusterroles", bare),
    ]
}

/// Stores the targets, and then puts the policy in force.
async fn install(plane: &ControlPlane, name: &str, source: &Value, conditions: &[String]) {
    for (path, target) in targets(name) {
        let reply = plane.request("POST", path, Some(&target)).await;
        assert_eq!(reply.status, 201, "{reply:?}");
    }
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let binding = object(
        &format!("{GROUP}/ValidatingAdmissionPolicyBinding"),
        "",
        name,
        binding,
    );
    let objects = json!([generated(name, source, conditions), binding]);
    plane.create(objects).await.unwrap();
}

/// What the API server says to each sort of request outside `shop`: the two writes of a Pod first.
async fn answers(plane: &ControlPlane, name: &str) -> Vec<String> {
    let mut answers = Vec::new();
    for (path, target) in &targets(name)[1..] {
        let member = format!("{path}/{name}");
        for (method, path, body) in [
            ("POST", *path, Some(target)),
            (
                "PUT",
                &member,
                Some(&plane.request("GET", &member, None).await.json()),
            ),
            ("DELETE", &member, None),
        ] {
            let path = format!("{path}?dryRun=All");
            answers.push(plane.request(method, &path, body).await.body);
        }
    }
    // The Pod is on no node, so nothing could be reached even if this were admitted.
    let exec = format!("/api/v1/namespaces/bank/pods/{name}/exec?command=true&stdout=true");
    answers.push(plane.request("POST", &exec, None).await.body);
    answers
}

async fn answers_once_in_force(plane: &ControlPlane, name: &str) -> Vec<String> {
    let in_force = |answers: &Vec<String>| answers[0].contains("ValidatingAdmissionPolicy");
    until(
        &format!("{name} to refuse"),
        || answers(plane, name),
        in_force,
    )
    .await
}

#[tokio::test]
async fn a_native_policy_built_from_what_is_admitted_still_refuses_elsewhere() {
    let plane = ControlPlane::start().await;
    for name in ["shop", "bank"] {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        plane.create(namespace).await.unwrap();
    }
    let mut batches = Vec::new();
    for everything in [false, true] {
        let mut source = policy("any", everything);
        source["spec"]["autogen"] = json!({"validatingAdmissionPolicy": {"enabled": true}});
        let [admitted, refused] = admitted_and_refused(&source, everything).await;
        for batch in admitted.concat().chunks(64) {
            let name = format!("batch-{}", batches.len());
            install(&plane, &name, &source, batch).await;
            batches.push((
                name,
                if everything { usize::MAX } else { 2 },
                batch.to_vec(),
            ));
        }
        many_do_not_compile(&plane, &source, &refused).await;
    }
    let source = policy("any", true);
    for (name, condition) in [
        ("advised", ADVISED),
        ("plain", "object.metadata.namespace == 'shop'"),
        (
            "namespace-object",
            "namespaceObject.metadata.name == 'shop'",
        ),
    ] {
        install(&plane, name, &source, &[condition.into()]).await;
    }
    batches.push(("advised".into(), usize::MAX, vec![ADVISED.into()]));

    for (name, matched, batch) in batches {
        for answer in answers_once_in_force(&plane, &name)
            .await
            .iter()
            .take(matched)
        {
            assert!(answer.contains(REFUSED), "{answer}\nunder {batch:#?}");
        }
    }
    let exempt = "/api/v1/namespaces/shop/pods/advised?dryRun=All";
    assert_eq!(plane.request("DELETE", exempt, None).await.status, 200);

    // The forms that Portreeve refuses for such a policy do break it.
    let is_error = |answer: &String| answer.contains("resulted in error");
    let plain = answers_once_in_force(&plane, "plain").await;
    assert!(
        !plain[..2].iter().any(is_error) && plain[2..].iter().all(is_error),
        "{plain:#?}"
    );
    let broken = answers_once_in_force(&plane, "namespace-object").await;
    assert!(broken.iter().all(is_error), "{broken:#?}");
}

/// Shows that the slips are real ones, which an admitted exception would have revealed.
async fn many_do_not_compile(plane: &ControlPlane, source: &Value, refused: &[Conditions]) {
    let (conditions, mut wrong) = (refused.concat(), 0);
    for batch in conditions.chunks(64).take(4) {
        let refusal = plane
            .dry_run(generated("slips", source, batch))
            .await
            .unwrap_err();
        wrong += refusal.message.matches("spec.matchConditions[").count();
    }
    let tried = conditions.len().min(4 * 64);
    println!("of {tried} refused conditions, {wrong} do not compile");
    assert!(wrong * 5 >= tried);
}
