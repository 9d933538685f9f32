//! The caches of ACK's and Crossplane's objects, and their admission.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::Value;

use super::{Judge, Neighbours, objects::findings_of};
use crate::{
    cluster::{Cache, Cluster, Needs, Source, rule},
    iam_sync::Iam,
    model::{FieldPath, Finding, GroupKind, NamespaceInfo, Review, Rule, at},
    role::{
        ManagedPolicy, Part, Role,
        guardrail::Escalations,
        iamrole::parsed::ParsedIamrole,
        objects::{self, Effect, Index, RoleObject},
    },
};

/// An object is often applied an instant after the one that it refers to. The wait is short, as a
/// large request holds its turn meanwhile.
const WAIT_FOR_THE_WATCH: Duration = Duration::from_millis(300);

const ACK_IAM: &[&str] = &[
    "Role",
    "Policy",
    "User",
    "Group",
    "InstanceProfile",
    "OpenIDConnectProvider",
];
const CROSSPLANE_IAM: &[&str] = &[
    "Role",
    "Policy",
    "RolePolicy",
    "RolePolicyAttachment",
    "AccessKey",
    "GroupMembership",
    "GroupPolicyAttachment",
    "InstanceProfile",
    "OpenIDConnectProvider",
    "SAMLProvider",
    "ServiceSpecificCredential",
    "User",
    "UserGroupMembership",
    "UserLoginProfile",
    "UserPolicyAttachment",
];
const EKS: &[&str] = &["PodIdentityAssociation", "Addon", "AccessEntry"];

/// Another product that makes roles from Kubernetes objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Admit {
    /// AWS Controllers for Kubernetes
    Ack,
    /// Crossplane's AWS provider
    Crossplane,
}

impl Admit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ack => "ack",
            Self::Crossplane => "crossplane",
        }
    }

    /// The kinds that are watched, by group.
    fn kinds(self) -> &'static [(&'static str, &'static [&'static str])] {
        match self {
            Self::Ack => &[(objects::ACK_IAM, ACK_IAM), (objects::ACK_EKS, EKS)],
            Self::Crossplane => &[
                (objects::CROSSPLANE_IAM, CROSSPLANE_IAM),
                (objects::CROSSPLANE_EKS, EKS),
                (objects::CROSSPLANE_CLUSTER_IAM, CROSSPLANE_IAM),
                (objects::CROSSPLANE_CLUSTER_EKS, EKS),
            ],
        }
    }

    pub fn needs(self) -> Needs {
        let rules = self.kinds().iter().map(|(group, kinds)| {
            let plurals: Vec<_> = kinds.iter().map(|it| plural(it)).collect();
            rule(
                group,
                &Vec::from_iter(plurals.iter().map(String::as_str)),
                &["list", "watch"],
            )
        });
        Needs {
            cluster_rules: rules.collect(),
            ..Needs::default()
        }
    }
}

fn plural(kind: &str) -> String {
    let plural = kind.to_lowercase() + "s";
    plural.replace("cys", "cies").replace("rys", "ries")
}

/// Empty unless `--admit` is given.
pub struct RoleObjects(Vec<Watched>);

struct Watched {
    group: &'static str,
    /// Whether other objects' verdicts read it. The rest is only named in statuses.
    is_read_by_others: bool,
    cache: Cache<RoleObject>,
}

impl RoleObjects {
    pub fn watch(cluster: &Cluster, products: &[Admit]) -> Self {
        let all = [Admit::Ack, Admit::Crossplane].into_iter();
        let groups = all
            .filter(|it| products.contains(it))
            .flat_map(Admit::kinds);
        let kinds = groups.flat_map(|(group, kinds)| kinds.iter().map(move |kind| (*group, *kind)));
        let watch = |(group, kind): (&'static str, &str)| Watched {
            group,
            is_read_by_others: objects::effect_of(GroupKind::new(group, kind))
                .is_some_and(|(_, effect)| effect != Effect::Bypass),
            cache: cluster.cache(
                Source::discovered(group, kind, &plural(kind)),
                RoleObject::from_raw,
            ),
        };
        Self(kinds.map(watch).collect())
    }

    fn read_by_others(&self) -> impl Iterator<Item = &Cache<RoleObject>> {
        self.0
            .iter()
            .filter(|it| it.is_read_by_others)
            .map(|it| &it.cache)
    }

    /// Why no verdict can be given yet.
    pub fn loading(&self) -> Option<String> {
        self.read_by_others().find_map(Cache::loading)
    }

    pub fn changes(&self) -> BoxStream<'static, ()> {
        stream::select_all(self.0.iter().map(|it| it.cache.changes())).boxed()
    }

    pub fn all(&self) -> Index {
        Index::new(self.0.iter().flat_map(|it| it.cache.all()), true)
    }

    /// What an object of this namespace, or of none, may refer to.
    fn near(&self, tenant: Option<&str>) -> Index {
        let namespaced = self
            .read_by_others()
            .flat_map(|it| tenant.map(|name| it.in_namespace(name)));
        let cluster_scoped = self.read_by_others().flat_map(|it| it.in_namespace(""));
        Index::new(namespaced.flatten().chain(cluster_scoped), true)
    }
}

fn not_ready(why: String) -> Vec<Finding> {
    let why = format!("Portreeve is still starting ({why}); try again");
    vec![Finding::refusal(Rule::NotReady, FieldPath::default(), why)]
}

impl Iam {
    /// The verdict on an object of ACK or Crossplane. No requester is exempt: a provider's write of
    /// a resolved reference is what makes it known.
    pub async fn admit_role_object(&self, review: &Review) -> Vec<Finding> {
        let objects = &self.role_objects;
        let object = RoleObject::from_value(&review.object);
        let Some(object) = object.filter(|it| objects.0.iter().any(|own| own.group == it.group))
        else {
            let why = "this kind is not among those of --admit; add its product there";
            return vec![Finding::refusal(Rule::Request, FieldPath::default(), why)];
        };
        let before = review.old_object.as_ref();
        if !object.grants() || before.is_some_and(|it| changes_nothing(it, &review.object, &object))
        {
            return Vec::new();
        }
        // A claim's namespace may be gone before what it composed, and is then as unknown as a new one.
        if let Some(tenant) = &object.tenant
            && let Err(unknown) = self.cluster.await_namespace(tenant).await
        {
            return vec![unknown];
        }
        if let Some(why) = self.inputs.loading().or_else(|| objects.loading()) {
            return not_ready(why);
        }
        let (rules, namespaces) = (self.rules(), self.cluster.namespaces.all());
        let judge = Judge::new(&rules, namespaces.iter().map(Arc::as_ref));
        let tenant = object.tenant.as_deref();
        let mut index = objects.near(tenant);
        let own = tenant.and_then(|name| judge.namespace(name));
        let is_guarded = own.filter(|it| !rules.in_namespace(it).guardrails.is_empty());
        let is_waiting = |index: &Index| {
            is_guarded.is_some_and(|own| {
                index.lacks_what_is_named_by(&object, |arn| {
                    judge.is_a_teams(&ManagedPolicy::unread(arn, FieldPath::default()), own)
                })
            })
        };
        if is_waiting(&index) {
            let mut changes = objects.changes().ready_chunks(64);
            let wait = async {
                while changes.next().await.is_some() {
                    index = objects.near(tenant);
                    if !is_waiting(&index) {
                        break;
                    }
                    tokio::time::sleep(WAIT_FOR_THE_WATCH / 10).await;
                }
            };
            // What is still missing then is refused.
            tokio::time::timeout(WAIT_FOR_THE_WATCH, wait).await.ok();
        }
        let mut neighbours = Neighbours::default();
        if let Some(tenant) = tenant {
            judge.note_iamroles(&self.inputs.roles.in_namespace(tenant), &mut neighbours);
        }
        findings_of(judge.judge_object(&object, &index, neighbours))
    }

    /// The escalation paths that an Iamrole completes with the objects of ACK and Crossplane.
    pub(in crate::iam_sync) fn judge_beside_role_objects(
        &self,
        role: &ParsedIamrole,
        before: Option<&ParsedIamrole>,
        namespace: &NamespaceInfo,
    ) -> Vec<Finding> {
        if self.role_objects.0.is_empty() || !role.has_escalation_actions() {
            return Vec::new();
        }
        if let Some(why) = self.role_objects.loading() {
            return not_ready(why);
        }
        let (rules, name) = (self.rules(), namespace.name());
        let (judge, mut neighbours) = (Judge::new(&rules, [namespace]), Neighbours::default());
        judge.note_objects(
            name,
            &self.role_objects.near(Some(name)),
            None,
            &mut neighbours,
        );
        let Some(policy) = role.policy().filter(|_| !neighbours.is_empty()) else {
            return Vec::new();
        };
        judge.note_iamroles(&self.inputs.roles.in_namespace(name), &mut neighbours);
        let scope = Arc::new(rules.escalation_scope(namespace));
        let own = role.actions_in(&scope).unwrap_or_default();
        let mut open = neighbours.open_paths(name, &own);
        open.retain(|it| it.involves_other_than(crate::role::iamrole::KIND.kind));
        let were_open = before
            .and_then(ParsedIamrole::policy)
            .is_some_and(|it| policy.narrows(&it));
        let escalations = Escalations {
            open,
            were_open,
            scope,
        };
        let model = Role {
            policies: vec![Part::known(FieldPath::of("spec.PolicyDocument"), policy)],
            ..Role::default()
        };
        let applying = rules.for_role(role, namespace);
        let guardrails = applying.guardrails.iter();
        guardrails
            .flat_map(|it| it.judge_escalations(&model, applying.context(), &escalations))
            .collect()
    }
}

/// The controllers fill in defaults and keep notes in annotations. An object that a guardrail has
/// come to refuse must still get those, or it could not be reconciled or deleted.
fn changes_nothing(old: &Value, new: &Value, read: &RoleObject) -> bool {
    let Some(before) = RoleObject::from_value(old) else {
        return false;
    };
    let is_same = |path| at(old, path) == at(new, path);
    let keeps_its_target = || {
        let [old, new] = [old, new].map(|it| at(it, "metadata.annotations"));
        objects::annotations().all(|key| old.get(key) == new.get(key))
    };
    let is_read_whole = read.effect != Effect::Bypass && read.spec.is_ok();
    (before.effect, &before.tenant, &before.spec) == (read.effect, &read.tenant, &read.spec)
        && (is_read_whole || is_same("spec") && keeps_its_target())
}
