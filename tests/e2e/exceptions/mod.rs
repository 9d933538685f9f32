//! Kyverno exceptions on a real API server.
//!
//! Kyverno itself does not run. Each story is told with stand-ins for its CRDs and, where the
//! outside data is at hand, with the real ones; `agreement` consults its engine.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod admission;
mod agreement;
mod bypass;
mod cases;
mod cel;
mod native;
mod objects;
mod stored;
mod verdicts;

use std::{fs::File, io::Read};

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::support::{Builder, InUse, Manifest, Shared, Stack, test_data};

#[derive(Clone, Copy)]
enum Crds {
    StandIn,
    Real,
}

/// Runs each `async fn(Crds)` as two tests, one for each set of CRDs.
macro_rules! with_both_crds {
    ($($story:ident),+ $(,)?) => {$(
        mod $story {
            #[tokio::test]
            async fn stand_in_crds() {
                super::$story(crate::exceptions::Crds::StandIn).await;
            }

            #[tokio::test]
            #[ignore = "needs PORTREEVE_TEST_DATA"]
            async fn real_crds() {
                super::$story(crate::exceptions::Crds::Real).await;
            }
        }
    )+};
}
use with_both_crds;

impl Crds {
    /// The CRDs of one of Kyverno's API groups.
    fn of(self, group: &str) -> Value {
        let (kinds, versions): (&[_], &[_]) = match group {
            "kyverno.io" => (
                &["PolicyException", "ClusterPolicy", "Policy"],
                &["v2", "v2beta1"],
            ),
            _ => (
                &["PolicyException", "ValidatingPolicy"],
                &["v1beta1", "v1", "v1alpha1"],
            ),
        };
        let crd = |kind: &&str| {
            let plural = format!("{}s", kind.to_lowercase()).replace("cys", "cies");
            match self {
                Self::Real => real(&format!("crds/kyverno/{group}_{plural}.yaml")),
                Self::StandIn if *kind == "PolicyException" => {
                    stand_in(group, kind, &plural, versions)
                }
                Self::StandIn => stand_in(group, kind, &plural, &["v1"]),
            }
        };
        kinds.iter().map(crd).collect()
    }

    fn builder(self) -> Builder {
        let builder = Stack::builder().features("exceptions");
        builder
            .existing(self.of("kyverno.io"))
            .existing(self.of("policies.kyverno.io"))
    }

    /// For stories that keep to namespaces, and guardrails, of their own.
    async fn shared(self) -> InUse {
        static STACKS: [Shared; 2] = [Shared::new(), Shared::new()];
        STACKS[self as usize]
            .get(async { self.builder().start().await })
            .await
    }
}

fn real(path: &str) -> Value {
    if path.ends_with("exceptions.yaml") {
        return test_data(path).objects().remove(0);
    }
    let mut text = String::new();
    let file = File::open(test_data(&format!("{path}.gz"))).unwrap();
    GzDecoder::new(file).read_to_string(&mut text).unwrap();
    text.objects().remove(0)
}

/// Kyverno's names and versions, with a schema that takes anything.
fn stand_in(group: &str, kind: &str, plural: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name| json!({"name": name, "served": true, "storage": name == &versions[0], "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": if ["Policy", "PolicyException"].contains(&kind) { "Namespaced" } else { "Cluster" },
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        },
    })
}
