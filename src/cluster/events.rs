//! Kubernetes Events.

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
pub use kube::runtime::events::EventType;
use kube::{Api, api::PostParams};

use super::{Cluster, NAME};
use crate::model::{OWN_GROUP, shortened};

// The API server's limits, in bytes.
const LONGEST_NOTE: usize = 1024;
const LONGEST_INSTANCE: usize = 128;

impl Cluster {
    /// Records an Event, or logs why it could not. Repeats are not folded: call it on a change.
    ///
    /// kube's recorder would keep the first note of a repeated reason, and names the Event after
    /// its object, which fails for long names and for RBAC's.
    pub async fn event(&self, about: ObjectReference, kind: EventType, reason: &str, note: &str) {
        let events = Api::namespaced(self.client.clone(), event_namespace(&about));
        let event = new_event(about, kind, reason, note, &self.instance);
        if let Err(error) = events.create(&PostParams::default(), &event).await {
            tracing::warn!(%error, reason, note, "could not record an Event");
        }
    }
}

/// The API server accepts an Event about a cluster-scoped object in `default`.
fn event_namespace(about: &ObjectReference) -> &str {
    match about.namespace.as_deref() {
        None | Some("") => "default",
        Some(namespace) => namespace,
    }
}

fn new_event(
    about: ObjectReference,
    kind: EventType,
    reason: &str,
    note: &str,
    instance: &str,
) -> Event {
    Event {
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
        reporting_controller: Some(format!("{OWN_GROUP}/{NAME}")),
        reporting_instance: Some(shortened(instance, LONGEST_INSTANCE).into_owned()),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object_in(namespace: Option<&str>) -> ObjectReference {
        ObjectReference {
            name: Some("system:viewer".into()),
            namespace: namespace.map(str::to_owned),
            ..Default::default()
        }
    }

    #[test]
    fn an_event_goes_in_its_objects_namespace_or_else_in_default() {
        assert_eq!(event_namespace(&object_in(Some("shop"))), "shop");
        assert_eq!(event_namespace(&object_in(Some(""))), "default");
        assert_eq!(event_namespace(&object_in(None)), "default");
    }

    #[test]
    fn an_event_is_valid_whatever_its_objects_name_and_its_note() {
        let long = "é".repeat(2000);
        let event = new_event(object_in(None), EventType::Warning, "Failed", &long, &long);
        assert_eq!(event.metadata.generate_name.unwrap(), "portreeve-");
        assert_eq!(event.type_.unwrap(), "Warning");
        assert_eq!(
            event.reporting_controller.unwrap(),
            "portreeve.dev/portreeve"
        );
        assert!(event.note.unwrap().len() <= 1024);
        assert!(event.reporting_instance.unwrap().len() <= 128);
    }
}
