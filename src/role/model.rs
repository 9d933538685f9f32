//! An IAM role, whatever kind of object declares it.

use crate::{
    model::FieldPath,
    policy::{EffectivePolicy, Policy},
};

/// A part of a role, and where it was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part<T> {
    pub path: FieldPath,
    /// `None` if the part exists but its value is not known. That is never the same as empty.
    pub value: Option<T>,
}

/// An optional part is `None` only if the role is known not to have it. Each policy must have
/// been parsed at the path of its part, because findings use the paths of its statements.
#[derive(Clone, Debug, Default)]
pub struct Role {
    /// The role's name in IAM.
    pub name: Part<String>,
    /// The statements that the role's author wrote, without any that the platform adds.
    pub trust: Option<Part<Policy>>,
    /// The identity policies, inline or managed.
    pub policies: Vec<Part<Policy>>,
    pub boundary: Option<Part<Policy>>,
    /// The keys of the tags that the role's author sets.
    pub tag_keys: Option<Part<Vec<String>>>,
    /// The field that keeps the role in IAM after its object is deleted.
    pub retained_by: Option<FieldPath>,
    /// The field that stops the role from being synced.
    pub paused_by: Option<FieldPath>,
}

impl<T> Part<T> {
    pub fn known(path: FieldPath, value: T) -> Self {
        let value = Some(value);
        Self { path, value }
    }

    pub fn unknown(path: FieldPath) -> Self {
        Self { path, value: None }
    }

    fn path_if_unknown(&self) -> Option<&FieldPath> {
        self.value.is_none().then_some(&self.path)
    }
}

impl Role {
    /// What the role may do: its policies together, limited by its boundary.
    pub fn effective_policy(&self) -> EffectivePolicy {
        let identity = self.policies.iter().map(|policy| policy.value.as_ref());
        let limits = self
            .boundary
            .iter()
            .map(|boundary| vec![boundary.value.as_ref()]);
        EffectivePolicy::new(identity, limits)
    }

    /// The trust policy, if the role has one and it is known.
    pub fn known_trust(&self) -> Option<&Policy> {
        self.trust.as_ref()?.value.as_ref()
    }

    /// The paths of the unknown parts that can affect access. The name is not one of them.
    pub fn unknown_parts(&self) -> impl Iterator<Item = &FieldPath> {
        let policies = self
            .policies
            .iter()
            .chain(&self.boundary)
            .chain(&self.trust);
        let tags = self.tag_keys.iter().filter_map(Part::path_if_unknown);
        policies.filter_map(Part::path_if_unknown).chain(tags)
    }
}
