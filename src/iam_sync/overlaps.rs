//! Warns of a guardrail whose templates give one of the cluster's namespaces another's resources.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use serde_json::Value;

use super::Iam;
use crate::{
    cluster::EventType,
    model::Finding,
    role::guardrail::{Guardrail, IamGuardrail},
};

/// Folds a burst of new namespaces into one pass.
const PAUSE: Duration = Duration::from_secs(2);

impl Iam {
    /// The warnings on an `IamGuardrail` that depend on the cluster.
    pub fn judge_guardrail(&self, object: &Value) -> Vec<Finding> {
        self.overlaps(&Guardrail::read(object))
    }

    /// The second of two namespaces may come long after the guardrail was admitted.
    pub(super) async fn report_overlaps(&self) {
        let (guardrails, namespaces) = (&self.inputs.guardrails, &self.cluster.namespaces);
        let mut changes =
            stream::select(guardrails.changes(), namespaces.changes()).ready_chunks(2);
        let mut reported = HashSet::new();
        while changes.next().await.is_some() {
            let before = std::mem::take(&mut reported);
            for guardrail in guardrails.all() {
                let name = guardrail.name.as_str();
                for warning in self.overlaps(&guardrail) {
                    let note = warning.to_string();
                    let key = (guardrail.uid.clone(), note.clone());
                    if !before.contains(&key) {
                        tracing::warn!(guardrail = name, note, "namespaces overlap");
                        let about = ObjectReference {
                            api_version: Some(IamGuardrail::api_version(&()).into()),
                            kind: Some(IamGuardrail::kind(&()).into()),
                            name: Some(name.to_owned()),
                            uid: guardrail.uid.clone(),
                            ..ObjectReference::default()
                        };
                        (self.cluster)
                            .event(about, EventType::Warning, "NamespacesOverlap", &note)
                            .await;
                    }
                    reported.insert(key);
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn overlaps(&self, guardrail: &Guardrail) -> Vec<Finding> {
        let namespaces = &self.cluster.namespaces;
        let keys = namespaces.keys();
        guardrail.overlaps(keys.iter().map(|key| key.name.as_str()), |name| {
            (namespaces.get("", name)).is_some_and(|it| guardrail.selects(&it.labels))
        })
    }
}
