//! The objects of Crossplane's AWS provider. A field can be in `forProvider` or in `initProvider`,
//! and the two are merged item by item, so both are read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Effect, Located, Spec, Target};
use crate::model::{FieldPath, Finding, Rule, annotation, at, parse, shortened, text_at};

pub const CLAIM_NAMESPACE: &str = "crossplane.io/claim-namespace";
const EXTERNAL_NAME: &str = "crossplane.io/external-name";
const PAUSED: &str = "crossplane.io/paused";
pub const ANNOTATIONS: [&str; 2] = [EXTERNAL_NAME, PAUSED];

const FOR_PROVIDER: &str = "spec.forProvider";
const INIT_PROVIDER: &str = "spec.initProvider";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    path: Option<String>,
    policy: Option<String>,
    assume_role_policy: Option<String>,
    inline_policy: Option<Vec<Inline>>,
    managed_policy_arns: Option<Vec<String>>,
    managed_policy_arns_refs: Option<Vec<Reference>>,
    managed_policy_arns_selector: Option<Reference>,
    permissions_boundary: Option<String>,
    namespace: Option<String>,
    tags: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct Inline {
    name: Option<String>,
    policy: Option<String>,
}

/// A reference has a name, and a selector has none.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    name: Option<String>,
    namespace: Option<String>,
    match_labels: Option<BTreeMap<String, String>>,
    #[serde(default)]
    policy: Value,
}

/// An add-on that binds no role is harmless.
pub fn read(object: &Value, effect: &mut Effect) -> Result<Spec, Finding> {
    let path = "spec.managementPolicies";
    let actions: Option<Vec<String>> = parse(at(object, path), &FieldPath::of(path))?;
    let does = |action: &str| {
        actions
            .iter()
            .all(|all| all.iter().any(|it| it == "*" || it == action))
    };
    let mut spec = Spec {
        only_observes: actions.as_ref().is_some_and(|it| it == &["Observe"]),
        text_is_elsewhere: *effect == Effect::Policy && !(does("Create") && does("Update")),
        ..Spec::default()
    };
    let external_name = annotation(object, EXTERNAL_NAME);
    match effect {
        Effect::Harmless => return Ok(spec),
        Effect::Bypass => {
            let parts = [FOR_PROVIDER, INIT_PROVIDER].map(|it| at(object, it).as_object());
            let mut fields = parts.into_iter().flatten().flat_map(|it| it.keys());
            let binds =
                |it: &String| it.starts_with("serviceAccountRole") || it.starts_with("podIdentity");
            if text_at(object, "kind") == "Addon" && !fields.any(binds) {
                *effect = Effect::Harmless;
            }
            return Ok(spec);
        }
        Effect::Role | Effect::Policy => {
            // The provider copies the object's name into the annotation, which changes nothing.
            let own = text_at(object, "metadata.name");
            match external_name.filter(|it| *it != own) {
                Some(name) => spec.add_name(FieldPath::annotation(EXTERNAL_NAME), name),
                None => spec.add_name(FieldPath::of("metadata.name"), own),
            }
        }
        Effect::Attachment if text_at(object, "kind") == "RolePolicy" => {
            let name = external_name.unwrap_or(text_at(object, "metadata.name"));
            let name = name.rsplit(':').next().unwrap_or(name);
            spec.inline_names.push(shortened(name, 128).to_lowercase());
        }
        Effect::Attachment | Effect::Association => {}
    }
    for part in [FOR_PROVIDER, INIT_PROVIDER] {
        read_part(object, part, *effect, &mut spec)?;
    }
    // `ROLE:NAME` and `ROLE/ARN` name a policy that exists, which deleting the object would remove.
    if let (Effect::Attachment, Some((role, _))) = (
        *effect,
        external_name.and_then(|it| it.split_once([':', '/'])),
    ) && !spec
        .roles
        .iter()
        .any(|(_, it)| matches!(it, Target::Named(name) if name == role))
    {
        spec.add_name(FieldPath::annotation(EXTERNAL_NAME), role);
    }
    if *effect == Effect::Role {
        let is_orphaned = text_at(object, "spec.deletionPolicy") == "Orphan";
        spec.retained_by = (is_orphaned.then(|| FieldPath::of("spec.deletionPolicy")))
            .or((!does("Delete")).then(|| FieldPath::of(path)));
        spec.paused_by = ((annotation(object, PAUSED) == Some("true"))
            .then(|| FieldPath::annotation(PAUSED)))
        .or((!does("Update")).then(|| FieldPath::of(path)));
    }
    Ok(spec)
}

fn read_part(
    object: &Value,
    part: &'static str,
    effect: Effect,
    spec: &mut Spec,
) -> Result<(), Finding> {
    let (written, base) = (at(object, part), FieldPath::of(part));
    let fields = parse::<Option<Fields>>(written, &base)?.unwrap_or_default();
    let text =
        |field, text: Option<String>| Some((base.key(field), text.filter(|it| !it.is_empty())?));
    let named = |field| targets(written, &base, field);
    match effect {
        Effect::Policy => {
            let is_a_path = |it: &String| it.starts_with('/') && it.ends_with('/');
            if !fields.path.iter().all(is_a_path) {
                let why = "must start and end with /, or it becomes part of the policy's name";
                (spec.problems).push(Finding::refusal(Rule::IamName, base.key("path"), why));
            }
            spec.path = spec.path.take().or(fields.path.filter(|it| it != "/"));
            let policy = text("policy", fields.policy);
            // Only `forProvider` is kept in force.
            spec.text_is_elsewhere |= part == FOR_PROVIDER && policy.is_none();
            spec.apart.extend(policy);
        }
        Effect::Attachment => {
            spec.apart.extend(text("policy", fields.policy));
            spec.managed.extend(named("policyArn")?);
            spec.roles.extend(named("role")?);
        }
        Effect::Association => {
            let namespace = text("namespace", fields.namespace);
            if part == FOR_PROVIDER && namespace.is_none() {
                let why =
                    "is not set, so the object could take over any namespace's association; set it";
                (spec.problems).push(Finding::refusal(Rule::IamTrust, base.key("namespace"), why));
            }
            spec.namespaces.extend(namespace);
            spec.roles.extend(named("roleArn")?);
            spec.roles.extend(named("targetRoleArn")?);
        }
        Effect::Role => read_role(fields, &base, part == FOR_PROVIDER, spec),
        Effect::Bypass | Effect::Harmless => {}
    }
    Ok(())
}

fn read_role(fields: Fields, base: &FieldPath, is_kept_in_force: bool, spec: &mut Spec) {
    let is_given = |text: &String| !text.is_empty();
    let trust = fields.assume_role_policy.filter(is_given);
    spec.trust
        .extend(trust.map(|it| (base.key("assumeRolePolicy"), it)));
    // An empty item is how the provider is told to remove every inline policy.
    let inline = fields
        .inline_policy
        .iter()
        .flatten()
        .enumerate()
        .filter_map(|(index, it)| {
            let at = base.key("inlinePolicy").index(index).key("policy");
            Some((
                it.name.as_deref().unwrap_or_default(),
                (at, it.policy.clone().filter(is_given)?),
            ))
        });
    if is_kept_in_force {
        spec.add_inline(inline.collect());
        let boundary = fields.permissions_boundary.filter(is_given);
        spec.boundary = boundary.map(|it| (base.key("permissionsBoundary"), Target::Named(it)));
    } else {
        // Once the lists are merged, any of these may overwrite a Deny.
        if fields.inline_policy.iter().any(|it| !it.is_empty()) {
            spec.apart.append(&mut spec.together);
        }
        spec.apart.extend(inline.map(|(_, policy)| policy));
    }

    let arns = fields.managed_policy_arns.unwrap_or_default();
    let references = fields.managed_policy_arns_refs.unwrap_or_default();
    let (has_arns, has_references) = (!arns.is_empty(), !references.is_empty());
    let arns = arns.into_iter().enumerate();
    spec.managed.extend(arns.map(|(index, it)| {
        (
            base.key("managedPolicyArns").index(index),
            Target::Named(it),
        )
    }));
    let references = references
        .into_iter()
        .enumerate()
        .filter(|(_, it)| it.counts(has_arns));
    spec.managed.extend(
        references.map(|(index, it)| (base.key("managedPolicyArnsRefs").index(index), it.into())),
    );
    let selector = fields
        .managed_policy_arns_selector
        .filter(|it| it.counts(has_arns || has_references));
    spec.managed
        .extend(selector.map(|it| (base.key("managedPolicyArnsSelector"), it.into())));

    let (at, earlier) = spec.tags.take().unwrap_or((base.key("tags"), Vec::new()));
    let keys = earlier
        .iter()
        .chain(fields.tags.iter().flat_map(BTreeMap::keys));
    spec.set_tags(at, keys.map(String::as_str));
}

/// A field's value, and its reference and selector as far as the provider would use them.
fn targets(
    written: &Value,
    base: &FieldPath,
    field: &'static str,
) -> Result<Vec<Located<Target>>, Finding> {
    let value: Option<String> = parse(at(written, field), &base.key(field))?;
    let value = value.filter(|it| !it.is_empty());
    let mut all = Vec::from_iter(value.map(|it| (base.key(field), Target::Named(it))));
    for name in [format!("{field}Ref"), format!("{field}Selector")] {
        let (given, at) = (at(written, &name), base.key(name.clone()));
        let reference = parse::<Option<Reference>>(given, &at)?;
        let reference = reference.filter(|it| it.counts(!all.is_empty()));
        all.extend(reference.map(|it| (at, it.into())));
    }
    Ok(all)
}

impl Reference {
    fn counts(&self, is_resolved: bool) -> bool {
        !is_resolved || text_at(&self.policy, "resolve") == "Always"
    }
}

impl From<Reference> for Target {
    fn from(reference: Reference) -> Self {
        let namespace = reference.namespace.filter(|it| !it.is_empty());
        match reference.name {
            Some(name) => Self::Object(namespace, name),
            None => Self::Selector(namespace, reference.match_labels.unwrap_or_default()),
        }
    }
}
