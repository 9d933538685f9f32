//! Reports which stored objects break each guardrail: in its status, in Events and in a metric.
//! A feature judges its objects again whenever something changes, and publishes the result here.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, core::ApiResource};
use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::{Guardrail, GuardrailStatus, Violation};
use crate::{
    cluster::{Cluster, EventType, Requeue, run_controller},
    model::{Finding, Key},
};

/// A new guardrail over thousands of objects must not flood the API server.
const EVENTS_A_SECOND: usize = 50;

/// A status that someone else has overwritten is put right within this time.
const RESYNC: Duration = Duration::from_secs(300);

type Uid = Option<String>;

/// A stored object that breaks a guardrail.
#[derive(Clone, Debug, PartialEq)]
pub struct Violator {
    /// Empty for a role in AWS, which can have no Event.
    pub object: ObjectReference,
    pub violation: Violation,
}

/// The number of stored objects that break each guardrail.
#[derive(Clone)]
pub struct ViolationGauges {
    family: Family<Vec<(&'static str, String)>, Gauge>,
    by_namespace: bool,
}

impl ViolationGauges {
    /// With the label `guardrail`, and a zero for one that nothing breaks.
    pub fn by_guardrail(cluster: &Cluster, name: &str, help: &str) -> Self {
        Self {
            family: cluster.metric(name, help, Family::default()),
            by_namespace: false,
        }
    }

    /// With the labels `guardrail` and `namespace`, and no zeros.
    pub fn by_namespace(cluster: &Cluster, name: &str, help: &str) -> Self {
        Self {
            by_namespace: true,
            ..Self::by_guardrail(cluster, name, help)
        }
    }

    fn set(&self, results: &BTreeMap<String, Arc<GuardrailResult>>) {
        self.family.clear();
        for (name, result) in results {
            let guardrail = ("guardrail", name.clone());
            if !self.by_namespace {
                let gauge = self.family.get_or_create(&vec![guardrail]);
                gauge.set(result.violators.len() as i64);
                continue;
            }
            for violator in &result.violators {
                let namespace = ("namespace", violator.violation.namespace.clone());
                let labels = vec![guardrail.clone(), namespace];
                self.family.get_or_create(&labels).inc();
            }
        }
    }
}

/// A guardrail as it was judged, with what broke it.
#[derive(PartialEq)]
struct GuardrailResult {
    uid: Option<String>,
    generation: Option<i64>,
    problems: Vec<Finding>,
    violators: Vec<Violator>,
    template_values: BTreeMap<String, String>,
}

/// Lives for one term as leader, and takes its metrics with it.
pub struct Compliance {
    cluster: Cluster,
    resource: ApiResource,
    gauges: ViolationGauges,
    /// By the guardrail's name.
    results: Mutex<BTreeMap<String, Arc<GuardrailResult>>>,
    /// By the guardrail's UID, the UIDs of the objects that have had their Event.
    events_sent: Mutex<HashMap<Uid, HashSet<Uid>>>,
    changed: UnboundedSender<String>,
}

impl Compliance {
    /// For the guardrails of kind `K`. The receiver is for `run`.
    pub fn new<K: Resource<DynamicType = ()>>(
        cluster: &Cluster,
        gauges: &ViolationGauges,
    ) -> (Self, UnboundedReceiver<String>) {
        let (changed, changes) = mpsc::unbounded();
        let compliance = Self {
            cluster: cluster.clone(),
            resource: ApiResource::erase::<K>(&()),
            gauges: gauges.clone(),
            results: Mutex::default(),
            events_sent: Mutex::default(),
            changed,
        };
        (compliance, changes)
    }

    /// Takes every guardrail, with those that break it by its name.
    pub fn publish<R>(
        &self,
        guardrails: &[Arc<Guardrail<R>>],
        violators: HashMap<String, Vec<Violator>>,
    ) {
        self.publish_with_values(guardrails, violators, &BTreeMap::new());
    }

    /// The same, with what the guardrails' templates stand for in this cluster.
    pub fn publish_with_values<R>(
        &self,
        guardrails: &[Arc<Guardrail<R>>],
        mut violators: HashMap<String, Vec<Violator>>,
        template_values: &BTreeMap<String, String>,
    ) {
        let mut results = self.results.lock();
        let mut before = std::mem::take(&mut *results);
        let mut has_changed = false;
        for guardrail in guardrails {
            let name = &guardrail.name;
            let mut violators = violators.remove(name).unwrap_or_default();
            violators.sort_by(|a, b| a.violation.cmp(&b.violation));
            let result = Arc::new(GuardrailResult {
                uid: guardrail.uid.clone(),
                generation: guardrail.generation,
                problems: guardrail.problems.clone(),
                violators,
                template_values: template_values.clone(),
            });
            if before.remove(name).as_ref() != Some(&result) {
                has_changed = true;
                // It fails only while the controllers are being stopped.
                self.changed.unbounded_send(name.clone()).ok();
            }
            results.insert(name.clone(), result);
        }
        if has_changed || !before.is_empty() {
            self.gauges.set(&results);
            let mut sent = self.events_sent.lock();
            sent.retain(|uid, _| results.values().any(|result| result.uid == *uid));
        }
    }

    /// Never returns.
    pub async fn run(&self, changes: UnboundedReceiver<String>) {
        let keys = futures::StreamExt::map(changes, |name| Key::new("", name));
        let report = |key: Key| async move {
            self.report(&key).await.unwrap_or_else(|error| {
                tracing::warn!(guardrail = key.name, %error, "cannot write the status");
                Requeue::Retry
            })
        };
        run_controller(keys, 1, report).await;
    }

    async fn report(&self, key: &Key) -> kube::Result<Requeue> {
        let Some(result) = self.results.lock().get(&key.name).cloned() else {
            return Ok(Requeue::Done);
        };
        let api = self.cluster.api(&self.resource, "");
        let stored = api.get_opt(&key.name).await?;
        let Some(stored) = stored.filter(|it| it.metadata.uid == result.uid) else {
            return Ok(Requeue::Done);
        };
        let old: GuardrailStatus = stored.status();
        let violations = result.violators.iter().map(|it| it.violation.clone());
        let mut new = old.next(
            result.generation,
            &result.problems,
            violations.collect(),
            Timestamp::now(),
        );
        new.template_values.clone_from(&result.template_values);
        if new != old {
            self.cluster.write_status(&self.resource, key, &new).await?;
        }
        if let Some(first) = new
            .violations
            .iter()
            .find(|it| !old.violations.contains(it))
        {
            let note = format!(
                "{}/{} breaks it ({} in all): {}",
                first.namespace, first.name, new.violation_count, first.message
            );
            let about = stored.object_ref(&self.resource);
            self.warn(about, "Violations", &note).await;
        }
        // A new leader has no memory of its own, so it takes the status for what has been said.
        let is_in_old_status = |it: &Violator| new == old || old.violations.contains(&it.violation);
        Ok(self
            .tell_violators(&key.name, &result, is_in_old_status)
            .await)
    }

    /// Gives each violator one Event.
    async fn tell_violators(
        &self,
        guardrail: &str,
        result: &GuardrailResult,
        is_in_old_status: impl Fn(&Violator) -> bool,
    ) -> Requeue {
        let sent = self.events_sent.lock().remove(&result.uid);
        let has_had_event = |violator: &&Violator| match &sent {
            Some(uids) => uids.contains(&violator.object.uid),
            None => is_in_old_status(violator),
        };
        let objects = result
            .violators
            .iter()
            .filter(|it| it.object.kind.is_some());
        let (earlier, mut now): (Vec<_>, Vec<_>) = objects.partition(has_had_event);
        let later = now.split_off(now.len().min(EVENTS_A_SECOND));
        for Violator { object, violation } in &now {
            let note = format!(
                "{}/{} breaks the guardrail {guardrail}: {}",
                violation.namespace, violation.name, violation.message
            );
            self.warn(object.clone(), "GuardrailViolated", &note).await;
        }
        let uids = earlier.iter().chain(&now).map(|it| it.object.uid.clone());
        self.events_sent
            .lock()
            .insert(result.uid.clone(), uids.collect());
        if later.is_empty() {
            Requeue::After(RESYNC)
        } else {
            Requeue::After(Duration::from_secs(1))
        }
    }

    async fn warn(&self, about: ObjectReference, reason: &str, note: &str) {
        self.cluster
            .event(about, EventType::Warning, reason, note)
            .await;
    }
}

impl Drop for Compliance {
    fn drop(&mut self) {
        self.gauges.family.clear();
    }
}
