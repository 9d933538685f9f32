//! The leader judges the roles in AWS and the stored objects of ACK and Crossplane, for the
//! guardrails' statuses. It changes neither.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::{sync::watch, task::yield_now};

use super::{Judge, Neighbours, Outcome, aws, escalation::holds_steps};
use crate::{
    aws::inventory::read_own_account,
    guardrail::{Violation, Violator},
    iam_sync::{Iam, judge::Rules},
    model::{AwsInventory, Key, NamespaceInfo},
    role::declared::iam_name,
};

/// Folds a burst of changes into one pass.
const PAUSE: Duration = Duration::from_secs(1);
/// An exemption expires without any event.
const LOOK_AT_THE_CLOCK: Duration = Duration::from_secs(5);

/// By the name of the guardrail that they break.
pub type Violators = HashMap<String, Vec<Violator>>;

/// What the verdicts of a pass depend on, beside the roles.
type Inputs = (Arc<Rules>, Vec<Arc<NamespaceInfo>>);

/// The violators among the roles in AWS, and among the objects.
#[derive(Default)]
pub struct Others {
    pub in_aws: watch::Sender<Violators>,
    pub objects: watch::Sender<Violators>,
}

impl Iam {
    /// Never returns.
    pub(in crate::iam_sync) async fn judge_other_sources(&self, others: &Others) {
        let account = watch::Sender::default();
        tokio::join!(
            self.keep_account(&account),
            self.judge_account(&account, &others.in_aws),
            self.judge_objects(&others.objects),
        );
    }

    fn pass_inputs(&self) -> Inputs {
        (Arc::new(self.rules()), self.cluster.namespaces.all())
    }

    /// Reads the account at each interval, and at once when the interval or the credentials change.
    async fn keep_account(&self, account: &watch::Sender<Arc<AwsInventory>>) {
        let wanted = || {
            let interval = self.aws.config().ok()?.inventory.interval()?;
            Some((interval, self.aws.session().ok()))
        };
        let mut changes = self.aws.changes();
        loop {
            let current = wanted();
            let mut pause = Duration::MAX;
            match &current {
                None => {
                    account.send_replace(Arc::default());
                    self.metrics.inventory_failing.set(0);
                }
                Some((_, None)) => drop(self.metrics.inventory_failing.set(1)),
                Some((interval, Some(session))) => {
                    let in_eks = self.aws.config().ok().and_then(|it| it.eks_cluster.clone());
                    let cluster = in_eks.or_else(|| self.cluster_name.clone());
                    let read = read_own_account(session.clone(), cluster).await;
                    self.note_account(read, account);
                    pause = *interval;
                }
            }
            let changed = async { while changes.next().await.is_some() && wanted() == current {} };
            tokio::time::timeout(pause, changed).await.ok();
        }
    }

    /// A read that failed keeps the roles of the last, so that no violation goes away by it.
    fn note_account(&self, mut read: AwsInventory, account: &watch::Sender<Arc<AwsInventory>>) {
        let (before, gaps) = (account.borrow().clone(), &read.unseen);
        self.metrics
            .inventory_failing
            .set(i64::from(!gaps.is_empty()));
        for gap in gaps.iter().filter(|it| !before.unseen.contains(it)) {
            tracing::warn!(
                gap,
                "the inventory of roles in AWS is not complete; all else goes on"
            );
        }
        if !gaps.is_empty() {
            let mut kept = AwsInventory {
                unseen: Vec::new(),
                ..AwsInventory::clone(&before)
            };
            kept.extend(read);
            read = kept;
        }
        if read != *before {
            account.send_replace(Arc::new(read));
        }
    }

    async fn judge_account(
        &self,
        account: &watch::Sender<Arc<AwsInventory>>,
        found: &watch::Sender<Violators>,
    ) {
        let (mut account, mut last) = (account.subscribe(), None);
        loop {
            tokio::time::timeout(LOOK_AT_THE_CLOCK, account.changed())
                .await
                .ok();
            let in_aws = account.borrow_and_update().clone();
            if in_aws.roles.is_empty() {
                last = None;
                publish(found, Violators::new());
                continue;
            }
            let current = Some((self.pass_inputs(), in_aws));
            if current == last {
                continue;
            }
            last.clone_from(&current);
            // It takes seconds in a large account, and must not hold up the controllers.
            let pass = tokio::task::spawn_blocking(move || {
                let mut violators = Violators::new();
                let ((rules, namespaces), in_aws) = current?;
                let judge = Judge::new(&rules, namespaces.iter().map(Arc::as_ref));
                for (arn, outcome) in judge.judge_account(&in_aws, &mut Neighbours::default()) {
                    add(
                        &mut violators,
                        outcome,
                        aws::KIND,
                        iam_name(arn),
                        &ObjectReference::default(),
                    );
                }
                Some(violators)
            });
            match pass.await {
                Ok(violators) => publish(found, violators.unwrap_or_default()),
                Err(error) => tracing::error!(%error, "the roles in AWS could not be judged"),
            }
        }
    }

    async fn judge_objects(&self, found: &watch::Sender<Violators>) {
        let clock = stream::repeat(LOOK_AT_THE_CLOCK).then(tokio::time::sleep);
        let sources = [
            self.role_objects.changes(),
            self.inputs.changes(),
            clock.boxed(),
        ];
        let (mut changes, mut last) = (stream::select_all(sources).ready_chunks(256), None);
        while changes.next().await.is_some() {
            let index = self.role_objects.all();
            if index.all().is_empty() {
                last = None;
                publish(found, Violators::new());
                continue;
            }
            let mut iamroles = self.inputs.roles.all();
            iamroles.retain(|it| holds_steps(it));
            let ((rules, namespaces), objects) = (self.pass_inputs(), index.all().to_vec());
            let current = Some((rules.clone(), namespaces.clone(), objects, iamroles));
            if current == last {
                continue;
            }
            let judge = Judge::new(&rules, namespaces.iter().map(Arc::as_ref));
            let mut violators = Violators::new();
            for object in index.all() {
                let mut neighbours = Neighbours::default();
                if let Some(tenant) = &object.tenant {
                    judge.note_iamroles(&self.inputs.roles.in_namespace(tenant), &mut neighbours);
                }
                let reference = ObjectReference {
                    api_version: Some(object.api_version.clone()),
                    kind: Some(object.kind.clone()),
                    namespace: Some(object.key.namespace.clone()).filter(|it| !it.is_empty()),
                    name: Some(object.key.name.clone()),
                    uid: object.uid.clone(),
                    ..ObjectReference::default()
                };
                let outcome = judge.judge_object(object, &index, neighbours);
                let kind = format!("{}.{}", object.kind, object.group);
                add(&mut violators, outcome, &kind, &object.key.name, &reference);
                yield_now().await;
            }
            last = current;
            publish(found, violators);
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// A role counts once for each guardrail, in the first namespace where it breaks it.
fn add(
    violators: &mut Violators,
    outcome: Outcome,
    kind: &str,
    name: &str,
    object: &ObjectReference,
) {
    let mut seen = std::collections::HashSet::new();
    for verdict in outcome.into_iter().flatten() {
        for (guardrail, first) in verdict
            .breaches
            .into_iter()
            .filter(|it| seen.insert(it.0.clone()))
        {
            let violation = Violation {
                kind: Some(kind.to_owned()),
                ..Violation::new(&Key::new(&verdict.namespace, name), &first)
            };
            let object = object.clone();
            violators
                .entry(guardrail)
                .or_default()
                .push(Violator { object, violation });
        }
    }
}

fn publish(found: &watch::Sender<Violators>, violators: Violators) {
    if *found.borrow() != violators {
        found.send_replace(violators);
    }
}
