//! Judges stored Iamroles again whenever they or their surroundings change. It calls nobody, so
//! guardrails' statuses never wait for IAM, and only roles whose intent changed cost any call.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    channel::mpsc::UnboundedSender,
    stream::{self, BoxStream},
};

use super::{Controller, Surroundings};
use crate::{
    cluster::{Key, Violation},
    iam::{
        declared::Declared,
        judge::{Case, NamespaceRoles},
        resource::State,
    },
};

/// Folds a burst of changes into one pass.
const PAUSE: Duration = Duration::from_millis(100);

/// What the last pass concluded about one Iamrole.
struct Seen {
    fingerprint: u64,
    breaches: Vec<(String, Violation)>,
}

struct Survey {
    namespaces: HashMap<String, HashMap<String, Seen>>,
    hasher: RandomState,
    to_sync: UnboundedSender<Key>,
}

impl Controller<'_> {
    pub(super) async fn survey(&self, to_sync: UnboundedSender<Key>) {
        let mut survey = Survey {
            namespaces: HashMap::new(),
            hasher: RandomState::new(),
            to_sync,
        };
        let (roles, mut changes, mut last) = (&self.iam.inputs.roles, self.changes(), None);
        while let Some(batch) = changes.next().await {
            let surroundings = self.surroundings();
            let mut stale = BTreeSet::from_iter(batch.into_iter().flatten());
            if last.as_ref() != Some(&surroundings) {
                stale.extend(roles.keys().into_iter().map(|key| key.namespace));
            } else if stale.is_empty() {
                continue;
            }
            let known = survey.roles();
            for namespace in stale {
                self.survey_namespace(&mut survey, namespace, &surroundings)
                    .await;
            }
            let all = roles.all();
            if survey.roles() < known {
                survey.retry_taken_names(&all);
            }
            self.compliance
                .publish(&surroundings.rules.guardrails, survey.violations());
            self.iam.metrics.count_roles(&all);
            last = Some(surroundings);
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Batches of the namespaces in which something changed, with `None` for anything else.
    fn changes(&self) -> BoxStream<'static, Vec<Option<String>>> {
        let iam = self.iam;
        let namespaces = stream::select(
            iam.inputs
                .roles
                .changed_keys()
                .map(|key| Some(key.namespace)),
            iam.cluster
                .namespaces
                .changed_keys()
                .map(|key| Some(key.name)),
        );
        // iam-manager's Lease runs out without any event.
        let seconds = stream::repeat(Duration::from_secs(1)).then(tokio::time::sleep);
        let anything =
            stream::select_all([iam.inputs.changes(), iam.aws.changes(), seconds.boxed()]);
        stream::select(namespaces, anything.map(|()| None))
            .ready_chunks(4096)
            .boxed()
    }

    async fn survey_namespace(
        &self,
        survey: &mut Survey,
        name: String,
        surroundings: &Surroundings,
    ) {
        let before = survey.namespaces.remove(&name).unwrap_or_default();
        let stored = NamespaceRoles::new(self.iam.inputs.roles.in_namespace(&name));
        let namespace = self.iam.cluster.namespaces.get("", &name);
        let Some(namespace) = namespace.filter(|_| !stored.is_empty()) else {
            return;
        };
        let mut after = HashMap::new();
        for role in stored.iter().filter(|role| role.may_hold_a_role()) {
            let case = Case {
                role,
                namespace: &namespace,
                stored: &stored,
            };
            let (intent, judgement) = surroundings.decide(case);
            // Nothing that a sync writes is in here, so a failing role keeps to its backoff.
            let identity = (
                &role.uid,
                role.generation,
                role.deleting,
                surroundings.session,
            );
            let fingerprint = survey.hasher.hash_one((identity, &intent));
            if before
                .get(&role.key.name)
                .is_none_or(|seen| seen.fingerprint != fingerprint)
            {
                survey.sync(role);
            }
            let named = |(guardrail, first)| (guardrail, Violation::new(&role.key, &first));
            let breaches = judgement.breaches.into_iter().map(named).collect();
            after.insert(
                role.key.name.clone(),
                Seen {
                    fingerprint,
                    breaches,
                },
            );
            tokio::task::yield_now().await;
        }
        survey.namespaces.insert(name, after);
    }

    /// The Iamroles to look at again because a ServiceAccount has changed.
    pub(super) fn service_account_changes(&self) -> BoxStream<'static, Key> {
        let roles = self.iam.inputs.roles.clone();
        let users = move |account: Key| {
            let mut users = roles.in_namespace(&account.namespace);
            users.retain(|role| role.uses_service_account(&account.name));
            stream::iter(Vec::from_iter(users.iter().map(|role| role.key.clone())))
        };
        self.bindings.changed_keys().flat_map(users).boxed()
    }
}

impl Survey {
    fn sync(&self, role: &Declared) {
        // It fails only while the controllers are being stopped.
        self.to_sync.unbounded_send(role.key.clone()).ok();
    }

    fn roles(&self) -> usize {
        self.namespaces.values().map(HashMap::len).sum()
    }

    /// An Iamrole that has gone may have freed the name that another waits for.
    fn retry_taken_names(&self, roles: &[Arc<Declared>]) {
        let waiting = Some(State::RoleNameNotAvailable.name());
        let roles = roles
            .iter()
            .filter(|role| role.recorded.state.as_deref() == waiting);
        roles.for_each(|role| self.sync(role));
    }

    fn violations(&self) -> BTreeMap<&str, Vec<Violation>> {
        let mut by_guardrail = BTreeMap::<_, Vec<_>>::new();
        let seen = self.namespaces.values().flat_map(HashMap::values);
        for (guardrail, violation) in seen.flat_map(|seen| &seen.breaches) {
            by_guardrail
                .entry(guardrail.as_str())
                .or_default()
                .push(violation.clone());
        }
        by_guardrail
    }
}
