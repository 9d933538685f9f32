//! Kubernetes Events.

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
pub use kube::runtime::events::EventType;
use kube::{Api, api::PostParams};

use super::{Cluster, NAME};
use crate::model::shortened;

const LONGEST_NOTE: usize = 1024;

impl Cluster {
    /// Records an Event, or logs why it could not. Repeats are not folded: call it on a change.
    ///
    /// kube's recorder would keep the first note of a repeated reason, and names the Event after
    /// its object, which fails for long names and for RBAC's.
    pub async fn event(&self, about: ObjectReference, kind: EventType, reason: &str, note: &str) {
        let namespace = about
            .namespace
            .clone()
            .filter(|namespace| !namespace.is_empty());
        let events = Api::namespaced(
            self.client.clone(),
            namespace.as_deref().unwrap_or("default"),
        );
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{NAME}-")),
                ..Default::default()
            },
            type_: Some(format!("{kind:?}")),
            reason: Some(reason.to_owned()),
            action: Some("Reconcile".to_owned()),
            note: Some(shortened(note, LONGEST_NOTE).into_owned()),
            event_time: Some(MicroTime(Timestamp::now())),
            regarding: Some(about),
            reporting_controller: Some(format!("portreeve.dev/{NAME}")),
            reporting_instance: Some(shortened(&self.instance, 128).into_owned()),
            ..Default::default()
        };
        if let Err(error) = events.create(&PostParams::default(), &event).await {
            tracing::warn!(%error, reason, note, "could not record an Event");
        }
    }
}
