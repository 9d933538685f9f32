use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

use super::{EXPIRY, SECRET, VALIDATING, decoded, stored, write};
use crate::support::{Fault, NAMESPACE, Stack, eventually, run, stays, until};

const MUTATING: &str = "MutatingWebhookConfiguration";
const CRD: &str = "CustomResourceDefinition";
const HOOK_BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";
const CRD_BUNDLE: &str = "/spec/conversion/webhook/clientConfig/caBundle";

/// Other projects' objects. Their webhooks match nothing, so they are never called.
const NEIGHBOURS: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: labelled, labels: {portreeve.dev/inject-ca: "true"}}
webhooks:
  - {name: a.example.com, clientConfig: {url: "https://localhost/a", caBundle: Cg==}, sideEffects: None, admissionReviewVersions: [v1]}
  - {name: b.example.com, clientConfig: {url: "https://localhost/b"}, sideEffects: None, admissionReviewVersions: [v1]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: foreign}
webhooks:
  - {name: a.example.com, clientConfig: {url: "https://localhost/a"}, sideEffects: None, admissionReviewVersions: [v1]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gears.example.com}
spec:
  group: example.com
  names: {kind: Gear, plural: gears}
  scope: Cluster
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://localhost/c"}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cogs.example.com, labels: {portreeve.dev/inject-ca: "true"}}
spec:
  group: example.com
  names: {kind: Cog, plural: cogs}
  scope: Cluster
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"#;

async fn installed() -> Stack {
    let stack = Stack::builder().features("exceptions").existing(NEIGHBOURS);
    let stack = stack.env("PORTREEVE_INJECT", "crd/gears.example.com");
    stack.api_proxy().install().await
}

async fn bundle_of(stack: &Stack, kind: &str, name: &str, pointer: &str) -> String {
    let object = stack.get(kind, "", name).await.unwrap();
    decoded(object.pointer(pointer).unwrap_or(&Value::Null))
}

/// Waits until every target holds the Secret's bundle, and the server is trusted by it.
async fn sound(stack: &Stack) {
    eventually(
        "the Secret, the bundles and the server to agree",
        || async {
            let bundle = stored(&stack.plane, "ca.crt").await;
            for (kind, name, pointer) in [
                (VALIDATING, "portreeve", HOOK_BUNDLE),
                (MUTATING, "labelled", HOOK_BUNDLE),
                (MUTATING, "labelled", "/webhooks/1/clientConfig/caBundle"),
                (CRD, "gears.example.com", CRD_BUNDLE),
            ] {
                if bundle.is_empty() || bundle_of(stack, kind, name, pointer).await != bundle {
                    return Err(format!("{name} differs"));
                }
            }
            stack
                .server
                .handshake(&bundle)
                .await
                .map_err(|error| error.to_string())?;
            let readiness = stack.server.readiness().await;
            let signing = !stored(&stack.plane, "ca.key").await.is_empty();
            (signing && readiness.contains("certificates: ready"))
                .then_some(())
                .ok_or(readiness)
        },
    )
    .await;
}

/// A Secret in Portreeve's own shape, for one name and with this much time left.
fn secret(name: &str, days_left: i64) -> Value {
    let expires = time::OffsetDateTime::now_utc() + time::Duration::days(days_left);
    let mut ca = CertificateParams::default();
    (ca.is_ca, ca.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), expires);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let (mut leaf, key) = (
        CertificateParams::new([name.into()]).unwrap(),
        KeyPair::generate().unwrap(),
    );
    leaf.not_after = expires;
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET, "namespace": NAMESPACE},
        "stringData": {
            "ca.crt": ca.pem(), "ca.key": ca.key().serialize_pem(),
            "tls.crt": leaf.signed_by(&key, &ca).unwrap().pem(), "tls.key": key.serialize_pem(),
        },
    })
}

#[tokio::test]
async fn a_damaged_secret_heals_with_no_restart() {
    let stack = installed().await;
    let (plane, server) = (&stack.plane, &stack.server);

    // An older install's CA is kept, and its certificate for other names is not.
    let older = secret("portreeve.elsewhere.svc", 300);
    stack.create(&older).await.unwrap();
    stack.serve().await;
    sound(&stack).await;
    assert_eq!(stored(plane, "ca.crt").await, older["stringData"]["ca.crt"]);

    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64();
    for (certificate, days) in [("serving", 30.0), ("ca", 300.0)] {
        let expires = server.metric(EXPIRY, &[("certificate", certificate)]).await;
        assert_eq!(((expires.unwrap() - now) / 86_400.0).round(), days);
    }

    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (key, junk) in [
        ("tls.key", other_key.as_str()),
        ("tls.crt", "junk"),
        ("ca.crt", "junk"),
    ] {
        let damage = json!({"stringData": {key: junk}});
        stack
            .patch("Secret", NAMESPACE, SECRET, damage)
            .await
            .unwrap();
        until(
            "the damage to be repaired",
            || stored(plane, key),
            |now| now != junk,
        )
        .await;
        sound(&stack).await;
        assert_eq!(stored(plane, "ca.crt").await, older["stringData"]["ca.crt"]);
    }

    // After a deletion, each handshake succeeds against the bundle of just before it.
    let old_ca = stored(plane, "ca.crt").await;
    stack.delete("Secret", NAMESPACE, SECRET).await;
    eventually("a certificate of a new CA", || async {
        let bundle = bundle_of(&stack, VALIDATING, "portreeve", HOOK_BUNDLE).await;
        assert!(bundle.contains(&old_ca));
        server.handshake(&bundle).await.unwrap();
        server
            .handshake(&old_ca)
            .await
            .err()
            .ok_or("still the old CA's")
    })
    .await;
    sound(&stack).await;
    write(plane, "after-deletion").await;

    let expired = secret("127.0.0.1", -1);
    stack.replace(&expired).await.unwrap();
    let fresh = |bundle: &String| *bundle != expired["stringData"]["ca.crt"];
    until("the expired CA to go", || stored(plane, "ca.crt"), fresh).await;
    sound(&stack).await;

    server.args(&["--cert-lifetime=4s"]).restart().await;
    let (ca, mut seen) = (stored(plane, "ca.key").await, Vec::new());
    while seen.len() < 3 {
        let expiry = || server.metric(EXPIRY, &[("certificate", "serving")]);
        seen.push(until("a renewal", expiry, |now| !seen.contains(now)).await);
    }
    sound(&stack).await;
    assert_eq!(stored(plane, "ca.key").await, ca);
    assert!(!server.logs().contains("PRIVATE KEY"));
}

#[tokio::test]
async fn bundles_are_injected_and_repaired_and_nothing_else_is_written() {
    let stack = installed().await;
    the_command_makes_one_pass(&stack).await;
    let writes = stack.plane.writes().len();
    stack.serve().await;
    sound(&stack).await;
    let touched = || async {
        let mut later = stack.plane.writes().split_off(writes);
        later.retain(|call| call.resource != "events");
        later
    };
    stays("no write", Duration::from_secs(1), touched, Vec::is_empty).await;
    assert_eq!(
        bundle_of(&stack, MUTATING, "foreign", HOOK_BUNDLE).await,
        ""
    );

    // As `kubectl replace` leaves it, with an edit that must survive the repair.
    let wipe = json!([
        {"op": "add", "path": HOOK_BUNDLE, "value": null},
        {"op": "add", "path": "/webhooks/0/timeoutSeconds", "value": 7},
    ]);
    let wipe = async |kind, name| stack.patch(kind, "", name, wipe.clone()).await.unwrap();
    wipe(VALIDATING, "portreeve").await;
    sound(&stack).await;
    let repaired = stack.get(VALIDATING, "", "portreeve").await.unwrap();
    assert_eq!(repaired["webhooks"][0]["timeoutSeconds"], 7);

    // One target that cannot be written is named, and holds up no other.
    let refusing = stack
        .api_proxy()
        .on(|call| call.is_write() && call.path.ends_with("/labelled"));
    let refusing = refusing.then(Fault::kube(403, "Forbidden"));
    wipe(MUTATING, "labelled").await;
    let failing = || {
        stack
            .server
            .metric("portreeve_ca_bundle_failing_targets", &[])
    };
    until("the failure to show", failing, |count| *count == Some(1.0)).await;
    assert!(
        stack
            .server
            .readiness()
            .await
            .contains("MutatingWebhookConfiguration/labelled")
    );
    wipe(VALIDATING, "portreeve").await;
    let own = || bundle_of(&stack, VALIDATING, "portreeve", HOOK_BUNDLE);
    until("our own bundle to return", own, |bundle| !bundle.is_empty()).await;
    refusing.lift();
    sound(&stack).await;

    // Against a writer that never gives up, repairs slow down.
    for _ in 0..60 {
        wipe(MUTATING, "labelled").await;
        tokio::time::sleep(Duration::from_millis(60)).await;
    }
    let repairs = stack.plane.writes().split_off(writes).into_iter();
    assert!(
        repairs
            .filter(|call| call.name == "labelled" && call.code == 200)
            .count()
            < 25
    );
    sound(&stack).await;
}

async fn the_command_makes_one_pass(stack: &Stack) {
    let certs = async |args: &[&str]| run(stack.server.command("certs").args(args), "").await;
    let report = certs(&[]).await.success();
    assert!(report.contains("is valid until"), "{report}");
    assert!(report.contains("CustomResourceDefinition/gears.example.com has the CA bundle"));
    assert!(!report.contains("cogs"), "it converts nothing: {report}");

    let writes = stack.plane.writes().len();
    assert_eq!(certs(&[]).await.success(), report);
    assert_eq!(stack.plane.writes().len(), writes);

    let missing = certs(&["--inject", "crd/none.example.com"]).await;
    assert_eq!(missing.code, Some(1));
    assert!(
        missing
            .stdout
            .contains("none.example.com, named by --inject, does not exist")
    );
    let too_short = certs(&["--ca-lifetime", "1s"]).await;
    assert!(too_short.code == Some(2) && too_short.stderr.contains("2s or more"));
}
