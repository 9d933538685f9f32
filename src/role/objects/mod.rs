//! Reads the objects of ACK and Crossplane. Each declares a role or a part of one.
//!
//! ```text
//! ack, crossplane ──▶ RoleObject ──index: the objects that it refers to──▶ DeclaredRole
//! ```
//!
//! Any object can be edited or deleted by itself, so each must keep the guardrails by itself.

mod ack;
mod crossplane;
mod index;
mod related;

use std::{collections::BTreeMap, sync::OnceLock};

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::{crossplane::CLAIM_NAMESPACE, index::Index};
use super::{DeclaredRole, Part, declared::is_iam_name};
use crate::{
    model::{
        FieldPath, Finding, GroupKind, Key, Raw, Rule, at,
        limits::{Limit, Size},
        owner_tags, quoted, shortened, text_at,
        unparsed::UnparsedObject,
    },
    policy::{EscalationActions, EscalationScope, Kind, MOST_INLINE_CHARACTERS},
};

pub const ACK_IAM: &str = "iam.services.k8s.aws";
pub const ACK_EKS: &str = "eks.services.k8s.aws";
pub const CROSSPLANE_IAM: &str = "iam.aws.m.upbound.io";
pub const CROSSPLANE_EKS: &str = "eks.aws.m.upbound.io";
pub const CROSSPLANE_CLUSTER_IAM: &str = "iam.aws.upbound.io";
pub const CROSSPLANE_CLUSTER_EKS: &str = "eks.aws.upbound.io";
pub const GROUPS: [&str; 6] = [
    ACK_IAM,
    ACK_EKS,
    CROSSPLANE_IAM,
    CROSSPLANE_EKS,
    CROSSPLANE_CLUSTER_IAM,
    CROSSPLANE_CLUSTER_EKS,
];

const SPEC_LIMIT: Limit = Limit {
    what: "the spec of an IAM object",
    bytes: 64 << 10,
    values: 1_000,
    advice: "IAM allows a role's policies only 10,240 characters, so merge them or split the role",
};
/// Above IAM's quota of managed policies on a role, with room for the inline ones.
const MOST_POLICIES: usize = 50;
/// IAM's longest ARN.
const LONGEST_ANNOTATION: usize = 2048;

/// What an object of a kind does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Role,
    Policy,
    /// It adds a policy to a role.
    Attachment,
    /// It gives a role to pods.
    Association,
    /// It gives access that no rule for roles can judge.
    Bypass,
    Harmless,
}

/// What decisions read of an object.
#[derive(Debug, PartialEq)]
pub struct RoleObject {
    pub group: &'static str,
    pub kind: String,
    pub effect: Effect,
    pub key: Key,
    pub uid: Option<String>,
    pub api_version: String,
    /// Its own namespace, or its claim's.
    pub tenant: Option<String>,
    pub spec: Result<Spec, Finding>,
    /// Only from files, as in a cluster the provider resolves selectors.
    labels: BTreeMap<String, String>,
    actions: OnceLock<EscalationActions>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Spec {
    /// The names in IAM that it takes, or changes. The first is its own, for a role or a policy.
    names: Vec<Located<String>>,
    /// A policy's ARN, if it is stated, or else its path.
    arn: Option<String>,
    path: Option<String>,
    trust: Vec<Located<String>>,
    /// The policies that are in force together.
    together: Vec<Located<String>>,
    apart: Vec<Located<String>>,
    /// The names of those that are in force together, or a RolePolicy's own.
    inline_names: Vec<String>,
    managed: Vec<Located<Target>>,
    boundary: Option<Located<Target>>,
    /// The roles that it attaches to, or gives to pods.
    roles: Vec<Located<Target>>,
    /// An association's.
    namespaces: Vec<Located<String>>,
    tags: Option<Located<Vec<String>>>,
    retained_by: Option<FieldPath>,
    paused_by: Option<FieldPath>,
    /// IAM may hold another text than the one in this Policy.
    text_is_elsewhere: bool,
    /// It writes nothing to AWS.
    only_observes: bool,
    problems: Vec<Finding>,
}

type Located<T> = (FieldPath, T);

#[derive(Debug, PartialEq)]
enum Target {
    /// A name or an ARN.
    Named(String),
    /// A namespace, unless it is the object's own, and the name of an object.
    Object(Option<String>, String),
    Selector(Option<String>, BTreeMap<String, String>),
}

/// Every kind of an IAM group has an effect. Of EKS's, only those that give roles or access do.
pub fn effect_of(name: GroupKind) -> Option<(&'static str, Effect)> {
    let group = GROUPS.into_iter().find(|it| *it == name.group)?;
    let effect = match (group.starts_with("iam."), name.kind) {
        (true, "Role") => Effect::Role,
        (true, "Policy") => Effect::Policy,
        (true, "RolePolicy" | "RolePolicyAttachment") if group != ACK_IAM => Effect::Attachment,
        (true, "ServiceLinkedRole" | "ServerCertificate") => Effect::Harmless,
        (false, "PodIdentityAssociation") => Effect::Association,
        (true, _) | (false, "Addon" | "AccessEntry" | "AccessPolicyAssociation") => Effect::Bypass,
        (false, _) => return None,
    };
    Some((group, effect))
}

/// The annotations that say what an object acts on, or how.
pub fn annotations() -> impl Iterator<Item = &'static str> {
    ack::ANNOTATIONS.into_iter().chain(crossplane::ANNOTATIONS)
}

pub fn is_cluster_scoped(group: &str) -> bool {
    [CROSSPLANE_CLUSTER_IAM, CROSSPLANE_CLUSTER_EKS].contains(&group)
}

impl RoleObject {
    /// `None` for any other kind.
    pub fn from_value(object: &Value) -> Option<Self> {
        let size = SPEC_LIMIT.check(Size::of(at(object, "spec")), &FieldPath::of("spec"));
        Self::read(object, size)
    }

    pub fn from_file(object: &Value) -> Option<Self> {
        let labels = BTreeMap::deserialize(at(object, "metadata.labels")).unwrap_or_default();
        Some(Self {
            labels,
            ..Self::from_value(object)?
        })
    }

    /// Parses only what is read, and the spec only if it is within the limit.
    pub fn from_raw(raw: &Raw) -> Option<Self> {
        let (object, metadata) = (UnparsedObject::from_json(raw.json()).ok()?, &raw.metadata);
        let at = FieldPath::of("spec");
        let field = |name| {
            let text = object.body.json(name).unwrap_or("null");
            SPEC_LIMIT.check(Size::of_json(text), &at)?;
            serde_json::from_str::<Value>(text)
                .map_err(|error| Finding::refusal(Rule::Malformed, at.clone(), error.to_string()))
        };
        let read = |all: &Option<BTreeMap<String, String>>, keys: &[&'static str]| {
            let value = |key: &&'static str| Some((*key, all.as_ref()?.get(*key)?.clone()));
            keys.iter().filter_map(value).collect::<BTreeMap<_, _>>()
        };
        let annotations = Vec::from_iter(annotations());
        let spec = field("spec");
        let outcome = spec.as_ref().map(drop).map_err(Finding::clone);
        let slim = json!({
            "apiVersion": field("apiVersion").ok(), "kind": field("kind").ok(),
            "metadata": {
                "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid,
                "labels": read(&metadata.labels, &[CLAIM_NAMESPACE]),
                "annotations": read(&metadata.annotations, &annotations),
            },
            "spec": spec.ok(), "status": field("status").ok(),
        });
        let read = Self::read(&slim, outcome)?;
        // Admission has no time to analyse every neighbour.
        read.actions();
        Some(read)
    }

    fn read(object: &Value, is_readable: Result<(), Finding>) -> Option<Self> {
        let name = GroupKind::of(object);
        let (group, mut effect) = effect_of(name)?;
        let is_ack = [ACK_IAM, ACK_EKS].contains(&group);
        let spec = is_readable.and_then(|()| {
            let read = if is_ack { ack::read } else { crossplane::read };
            read(object, &mut effect)?.within_limits()
        });
        if spec.as_ref().is_ok_and(|it| it.only_observes)
            && effect != Effect::Policy
            && effect != Effect::Role
        {
            effect = Effect::Harmless;
        }
        let text = |value: &Value| {
            value
                .as_str()
                .filter(|it| !it.is_empty())
                .map(|it| shortened(it, 253).into_owned())
        };
        let (namespace, tenant) = if is_cluster_scoped(group) {
            let claim = at(object, "metadata.labels").get(CLAIM_NAMESPACE);
            (String::new(), claim.and_then(text))
        } else {
            let namespace = text(at(object, "metadata.namespace")).unwrap_or("default".into());
            (namespace.clone(), Some(namespace))
        };
        Some(Self {
            group,
            kind: name.kind.to_owned(),
            effect,
            key: Key::new(namespace, text_at(object, "metadata.name")),
            uid: text(at(object, "metadata.uid")),
            api_version: text_at(object, "apiVersion").to_owned(),
            tenant,
            spec,
            labels: BTreeMap::new(),
            actions: OnceLock::new(),
        })
    }

    pub fn is_same_object(&self, other: &Self) -> bool {
        (self.group, &self.kind, &self.key) == (other.group, &other.kind, &other.key)
    }

    /// Whether it can give anyone anything.
    pub fn grants(&self) -> bool {
        self.effect != Effect::Harmless && !self.spec.as_ref().is_ok_and(|it| it.only_observes)
    }

    /// The steps of escalation paths in its own policies.
    pub fn actions(&self) -> &EscalationActions {
        self.actions
            .get_or_init(|| self.actions_in(&EscalationScope::default()))
    }

    pub fn actions_in(&self, scope: &EscalationScope) -> EscalationActions {
        let own = self.own_parts();
        let together = own.role.effective_policy();
        let policies = own
            .apart
            .iter()
            .flat_map(|it| &it.value)
            .chain(together.upper_bound());
        EscalationActions::of_each(policies.filter(|_| self.grants()), scope)
    }

    /// What it declares, without what it refers to.
    fn own_parts(&self) -> DeclaredRole {
        let mut role = DeclaredRole::default();
        let spec = match &self.spec {
            Ok(spec) => spec,
            Err(problem) => {
                role.problems.push(problem.clone());
                return role;
            }
        };
        role.problems.clone_from(&spec.problems);
        let mut parse = |texts: &[Located<String>], kind| -> Vec<_> {
            texts
                .iter()
                .filter_map(|(at, text)| role.parse(text, kind, at))
                .collect()
        };
        let mut trust = parse(&spec.trust, Kind::Trust).into_iter();
        let (together, apart) = (
            parse(&spec.together, Kind::Identity),
            parse(&spec.apart, Kind::Identity),
        );
        (role.role.trust, role.other_trust) = (trust.next(), trust.next());
        (role.role.policies, role.apart) = (together, apart);
        if let Some((at, keys)) = &spec.tags {
            role.set_tags(
                at.clone(),
                keys.iter().map(String::as_str),
                owner_tags::is_reserved,
            );
        }
        role.role.retained_by.clone_from(&spec.retained_by);
        role.role.paused_by.clone_from(&spec.paused_by);
        for (at, name) in &spec.names {
            role.add_name(at, name);
        }
        role
    }
}

impl DeclaredRole {
    fn add_name(&mut self, at: &FieldPath, name: &str) {
        if !is_iam_name(name) {
            let why = format!(
                "{} is not a name in IAM; use letters, digits and _+=,.@-",
                quoted(name)
            );
            self.problems
                .push(Finding::refusal(Rule::IamName, at.clone(), why));
        } else if self
            .names
            .iter()
            .all(|it| it.value.as_deref() != Some(name))
        {
            self.names.push(Part::known(at.clone(), name.to_owned()));
        }
    }
}

impl Spec {
    fn add_name(&mut self, at: FieldPath, name: &str) {
        if self.names.iter().all(|(_, known)| known != name) {
            self.names
                .push((at, shortened(name, LONGEST_ANNOTATION).into_owned()));
        }
    }

    fn set_tags<'a>(&mut self, at: FieldPath, keys: impl Iterator<Item = &'a str>) {
        let chosen = keys.filter(|it| super::declared::is_chosen_tag(it));
        let chosen: Vec<_> = chosen.map(str::to_owned).collect();
        self.tags = (!chosen.is_empty()).then_some((at, chosen));
    }

    /// Takes inline policies with their names. A Deny binds the others only if IAM is sure to store
    /// them all, side by side.
    fn add_inline(&mut self, policies: Vec<(&str, Located<String>)>) {
        let names = policies.iter().map(|(name, _)| name.to_lowercase());
        let names: std::collections::BTreeSet<_> = names.filter(|it| is_iam_name(it)).collect();
        let size: usize = policies
            .iter()
            .map(|(_, (_, text))| Size::of_json(text).bytes)
            .sum();
        let all_fit = names.len() == policies.len() && size <= MOST_INLINE_CHARACTERS;
        let list = if all_fit {
            self.inline_names.extend(names);
            &mut self.together
        } else {
            &mut self.apart
        };
        list.extend(policies.into_iter().map(|(_, policy)| policy));
    }

    fn within_limits(self) -> Result<Self, Finding> {
        let count = self.together.len() + self.apart.len() + self.managed.len();
        let inline = self.together.iter().chain(&self.apart);
        let size: usize = inline.map(|(_, text)| Size::of_json(text).bytes).sum();
        // Crossplane's two sets of fields may each hold all that IAM takes.
        let why = if count > MOST_POLICIES {
            format!("has {count} policies, and Portreeve's limit is {MOST_POLICIES}")
        } else if size > 2 * MOST_INLINE_CHARACTERS {
            format!("has policies of {size} characters, and IAM allows {MOST_INLINE_CHARACTERS}")
        } else {
            return Ok(self);
        };
        let why = format!("{why}; merge them or split the role");
        Err(Finding::refusal(Rule::TooLarge, FieldPath::of("spec"), why))
    }
}
