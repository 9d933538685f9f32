//! Judges stored Iamroles again whenever they or the `SyncInputs` change. It makes no API call, so
//! guardrails' statuses never wait for IAM, and only roles whose intent changed are synced.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use super::{Controller, Decision, SyncInputs, intent::Intent, triggers::user_written_fields};
use crate::{
    cluster::Priority,
    guardrail::{Violation, Violator},
    iam_sync::judge::{NamespaceRoles, RoleInNamespace, Rules},
    model::{Finding, Key, NamespaceInfo},
    policy::{EscalationActions, namespace_values},
    role::iamrole::{
        parsed::{ADDITIONAL_ROLE, ParsedIamrole},
        resource::{Iamrole, State},
    },
};

/// Folds a burst of changes into one pass.
const PAUSE: Duration = Duration::from_millis(100);

/// What the last pass concluded about one namespace.
#[derive(Default)]
struct NamespaceVerdicts {
    /// `None` once the `SyncInputs` have changed.
    inputs: Option<u64>,
    /// A hash of what the statuses say of the roles' escalation actions.
    escalation_records: u64,
    /// For each Iamrole, the guardrails that it breaks.
    breaches: HashMap<String, Vec<(String, Violator)>>,
    /// For each Iamrole that needs any, the names of those exemptions.
    exempted: HashMap<String, (ObjectReference, Vec<String>)>,
}

#[derive(Default)]
struct Verdicts {
    namespaces: HashMap<String, NamespaceVerdicts>,
    sync_inputs: Option<SyncInputs>,
}

impl Controller<'_> {
    pub(super) async fn reevaluate(&self) {
        let mut verdicts = Verdicts::default();
        let (roles, mut changes) = (&self.iam.inputs.roles, self.changes());
        let mut others = [&self.others.in_aws, &self.others.objects].map(|it| it.subscribe());
        while let Some(batch) = changes.next().await {
            let sync_inputs = self.sync_inputs();
            let mut stale = BTreeSet::from_iter(batch.into_iter().flatten());
            if verdicts.sync_inputs.as_ref() != Some(&sync_inputs) {
                verdicts
                    .namespaces
                    .values_mut()
                    .for_each(|it| it.inputs = None);
                stale.extend(roles.keys().into_iter().map(|key| key.namespace));
            } else if stale.is_empty() && !others.iter().any(|it| it.borrow().has_changed()) {
                continue;
            }
            let mut has_lost_a_role = false;
            for namespace in stale {
                let count = |verdicts: &Verdicts| {
                    verdicts
                        .namespaces
                        .get(&namespace)
                        .map(|it| it.breaches.len())
                };
                let before = count(&verdicts);
                self.reevaluate_namespace(&mut verdicts, &namespace, &sync_inputs)
                    .await;
                has_lost_a_role |= count(&verdicts) < before;
            }
            // An Iamrole that has gone may have freed the name that another waits for.
            if has_lost_a_role {
                self.sync_all_in(State::RoleNameNotAvailable);
            }
            let rules = &sync_inputs.rules;
            let values = template_values(rules);
            let mut violators = verdicts.violators();
            for (guardrail, more) in others
                .iter_mut()
                .flat_map(|it| it.borrow_and_update().clone())
            {
                violators.entry(guardrail).or_default().extend(more);
            }
            (self.compliance).publish_with_values(&rules.guardrails, violators, &values);
            self.publish_exemptions(&rules.exemptions, verdicts.exempted());
            self.iam.metrics.count_roles(&roles.all());
            verdicts.sync_inputs = Some(sync_inputs);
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

    async fn reevaluate_namespace(
        &self,
        verdicts: &mut Verdicts,
        name: &str,
        sync_inputs: &SyncInputs,
    ) {
        let mut stored = self.iam.inputs.roles.in_namespace(name);
        stored.retain(|role| role.may_hold_a_role());
        let namespace = self.iam.cluster.namespaces.get("", name);
        let Some(namespace) = namespace.filter(|_| !stored.is_empty()) else {
            verdicts.namespaces.remove(name);
            return;
        };
        let hasher = self.hasher.build_hasher();
        let inputs = Some(verdict_inputs(
            &stored,
            &namespace,
            &sync_inputs.rules,
            hasher,
        ));
        let records = stored.iter().map(|role| escalation_record(role));
        let records = self.hasher.hash_one(records.collect::<Vec<_>>());
        let is_first_pass = verdicts.sync_inputs.is_none();
        let judged = verdicts.namespaces.entry(name.to_owned()).or_default();
        let has_new_records = judged.escalation_records != records;
        let has_new_inputs = judged.inputs != inputs;
        judged.escalation_records = records;
        judged.inputs = inputs;
        if has_new_inputs {
            judged.breaches.clear();
            judged.exempted.clear();
        }
        let stored = NamespaceRoles::new(stored);
        let is_stale = |role: &&Arc<ParsedIamrole>| {
            has_new_inputs || has_new_records && role.has_escalation_actions()
        };
        for role in stored.iter().filter(is_stale) {
            let decision = sync_inputs.decide(RoleInNamespace {
                role,
                namespace: &namespace,
                stored: &stored,
            });
            // The rules may also have changed while no leader ran.
            let has_changed = self.note_decision(&role.key, &decision);
            let Decision {
                intent, verdict, ..
            } = decision;
            if has_changed.unwrap_or_else(|| is_first_pass && is_out_of_date(role, &intent)) {
                self.sync(role.key.clone(), Priority::FollowUp);
            }
            let named = |(guardrail, first)| (guardrail, violator(role, &first));
            let breaches = verdict.breaches.into_iter().map(named).collect();
            judged.breaches.insert(role.key.name.clone(), breaches);
            judged.exempted.remove(&role.key.name);
            if !verdict.exemptions.is_empty() {
                let exempted = (reference(role), verdict.exemptions);
                judged.exempted.insert(role.key.name.clone(), exempted);
            }
            tokio::task::yield_now().await;
        }
    }

    /// Whether the intent differs from the last, or `None` if a sync is on its way in any case.
    pub(super) fn note_decision(&self, key: &Key, decision: &Decision) -> Option<bool> {
        let now = self
            .hasher
            .hash_one((&decision.intent, &decision.restriction));
        let before = self
            .track(key, |tracked| tracked.intent.replace(now))
            .flatten()?;
        Some(before != now)
    }
}

/// Whether the status shows that the last sync had another intent.
fn is_out_of_date(role: &ParsedIamrole, intent: &Intent) -> bool {
    match intent {
        Intent::Keep(desired) => {
            let synced = role.recorded.synced_hash.as_ref();
            synced.is_some_and(|synced| *synced != desired.hash_for(role))
        }
        Intent::Narrow { .. } | Intent::Delete { .. } | Intent::Retain | Intent::Hold(_) => true,
    }
}

/// A hash of all that the verdicts in a namespace depend on, under one set of rules. Most changes
/// to labels and statuses leave it as it is, and so cost no verdict.
pub(super) fn verdict_inputs(
    stored: &[Arc<ParsedIamrole>],
    namespace: &NamespaceInfo,
    rules: &Rules,
    mut hasher: impl Hasher,
) -> u64 {
    for guardrail in &rules.guardrails {
        guardrail.selects(&namespace.labels).hash(&mut hasher);
    }
    let applying = rules.in_namespace(namespace);
    let exemptions = applying.exemptions.iter().chain(&applying.expired);
    let guardrails = applying
        .guardrails
        .iter()
        .map(|it| &it.rules.namespace_templates);
    for template in guardrails
        .chain(exemptions.map(|it| &it.namespace_templates))
        .flatten()
    {
        namespace_values(template, namespace).ok().hash(&mut hasher);
    }
    let mut by_age: Vec<_> = stored.iter().collect();
    by_age.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
    for role in by_age {
        let name = rules.settings.name_of(role, namespace.privileged);
        let others = (
            role.annotation(ADDITIONAL_ROLE),
            &role.recorded.deleted_principals,
        );
        (&role.key, user_written_fields(role), name, others).hash(&mut hasher);
    }
    hasher.finish()
}

/// What another role's verdict reads of this one's status.
fn escalation_record(role: &ParsedIamrole) -> impl Hash {
    let recorded = &role.recorded;
    let actions = recorded
        .escalation
        .as_ref()
        .map(EscalationActions::to_record);
    (
        actions,
        &recorded.state,
        recorded.observed_generation,
        &recorded.id,
    )
}

/// For those who may read a guardrail and not Portreeve's settings.
fn template_values(rules: &Rules) -> BTreeMap<String, String> {
    let known = rules.settings.resolved_identity();
    let values = [
        ("cluster", known.cluster),
        ("account", known.account),
        ("region", known.region),
    ];
    let values = values.into_iter();
    values
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

fn reference(role: &ParsedIamrole) -> ObjectReference {
    ObjectReference {
        api_version: Some(Iamrole::api_version(&()).into()),
        kind: Some(Iamrole::kind(&()).into()),
        namespace: Some(role.key.namespace.clone()),
        name: Some(role.key.name.clone()),
        uid: role.uid.clone(),
        ..ObjectReference::default()
    }
}

fn violator(role: &ParsedIamrole, first: &Finding) -> Violator {
    Violator {
        object: reference(role),
        violation: Violation::new(&role.key, first),
    }
}

impl Verdicts {
    /// By an exemption's name, the Iamroles that need it.
    fn exempted(&self) -> HashMap<String, Vec<ObjectReference>> {
        let mut by_exemption = HashMap::<_, Vec<_>>::new();
        for (role, names) in self.namespaces.values().flat_map(|it| it.exempted.values()) {
            for name in names {
                by_exemption
                    .entry(name.clone())
                    .or_default()
                    .push(role.clone());
            }
        }
        by_exemption
    }

    fn violators(&self) -> HashMap<String, Vec<Violator>> {
        let mut by_guardrail = HashMap::<_, Vec<_>>::new();
        let by_role = self.namespaces.values().flat_map(|it| it.breaches.values());
        for (guardrail, violator) in by_role.flatten() {
            by_guardrail
                .entry(guardrail.clone())
                .or_default()
                .push(violator.clone());
        }
        by_guardrail
    }
}
