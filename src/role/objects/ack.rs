//! The objects of AWS Controllers for Kubernetes.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::{Effect, LONGEST_ANNOTATION, Located, Spec, Target};
use crate::{
    model::{FieldPath, Finding, Rule, annotation, at, parse, text_at},
    role::declared::iam_name,
};

const ADOPTION_POLICY: &str = "services.k8s.aws/adoption-policy";
const ADOPTION_FIELDS: &str = "services.k8s.aws/adoption-fields";
const DELETION_POLICY: &str = "services.k8s.aws/deletion-policy";
const READ_ONLY: &str = "services.k8s.aws/read-only";
pub const ANNOTATIONS: [&str; 4] = [ADOPTION_POLICY, ADOPTION_FIELDS, DELETION_POLICY, READ_ONLY];

/// The fields of every kind that is judged.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    name: Option<String>,
    path: Option<String>,
    assume_role_policy_document: Option<String>,
    inline_policies: Option<BTreeMap<String, Option<String>>>,
    policies: Option<Vec<String>>,
    policy_refs: Option<Vec<Reference>>,
    permissions_boundary: Option<String>,
    permissions_boundary_ref: Option<Reference>,
    policy_document: Option<String>,
    namespace: Option<String>,
    #[serde(rename = "roleARN")]
    role_arn: Option<String>,
    role_ref: Option<Reference>,
    #[serde(rename = "targetRoleARN")]
    target_role_arn: Option<String>,
    target_role_ref: Option<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    from: Option<ObjectName>,
}

#[derive(Default, Deserialize)]
struct ObjectName {
    name: Option<String>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Tag {
    key: Option<String>,
}

/// An add-on that binds no role is harmless.
pub fn read(object: &Value, effect: &mut Effect) -> Result<Spec, Finding> {
    let (written, mut spec) = (at(object, "spec"), Spec::default());
    if matches!(effect, Effect::Bypass | Effect::Harmless) {
        let binding = [
            "serviceAccountRoleARN",
            "serviceAccountRoleRef",
            "podIdentityAssociations",
        ];
        if text_at(object, "kind") == "Addon"
            && binding.iter().all(|it| at(written, it).is_null())
            && annotation(object, ADOPTION_POLICY).is_none()
        {
            *effect = Effect::Harmless;
        }
        return Ok(spec);
    }
    let fields: Option<Fields> = parse(written, &FieldPath::of("spec"))?;
    let mut fields = fields.unwrap_or_default();
    if *effect == Effect::Association {
        read_association(object, fields, &mut spec);
        return Ok(spec);
    }
    read_names(object, fields.name.as_deref(), &mut spec)?;
    if *effect == Effect::Policy {
        spec.path = fields.path.filter(|it| it != "/");
        let text = fields.policy_document.take();
        spec.text_is_elsewhere |= text.is_none();
        spec.apart
            .extend(text.map(|it| (FieldPath::of("spec.policyDocument"), it)));
        return Ok(spec);
    }
    let trust = fields.assume_role_policy_document;
    spec.trust
        .extend(trust.map(|it| (FieldPath::of("spec.assumeRolePolicyDocument"), it)));
    let mut inline = Vec::new();
    for (name, text) in fields.inline_policies.iter().flatten() {
        let at = FieldPath::of("spec.inlinePolicies").key(name.clone());
        let text = url_decoded(text.as_deref().unwrap_or_default(), &at)?;
        inline.push((name.as_str(), (at, text)));
    }
    spec.add_inline(inline);
    let arns = fields.policies.into_iter().flatten().enumerate();
    let arns = arns.map(|(index, arn)| {
        (
            FieldPath::of("spec.policies").index(index),
            Target::Named(arn),
        )
    });
    let references = fields.policy_refs.into_iter().flatten().enumerate();
    let references =
        references.map(|(index, it)| (FieldPath::of("spec.policyRefs").index(index), it.into()));
    spec.managed = arns.chain(references).collect();
    // The controller fails on a value together with its reference.
    spec.boundary = targets(
        ("spec.permissionsBoundary", fields.permissions_boundary),
        (
            "spec.permissionsBoundaryRef",
            fields.permissions_boundary_ref,
        ),
    )
    .last();
    let path = FieldPath::of("spec.tags");
    let tags: Option<Vec<Tag>> = parse(at(written, "tags"), &path)?;
    spec.set_tags(
        path,
        tags.iter().flatten().filter_map(|it| it.key.as_deref()),
    );
    let is_retained = annotation(object, DELETION_POLICY) == Some("retain");
    spec.retained_by = is_retained.then(|| FieldPath::annotation(DELETION_POLICY));
    spec.paused_by = is_read_only(object).then(|| FieldPath::annotation(READ_ONLY));
    Ok(spec)
}

/// The annotation works only if a feature of the controller is on, so it excuses nothing.
fn is_read_only(object: &Value) -> bool {
    annotation(object, READ_ONLY).is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

/// A finalizer is all that shows ownership, and an author can set it. So every name counts that
/// the controller could act on.
fn read_names(object: &Value, name: Option<&str>, spec: &mut Spec) -> Result<(), Finding> {
    if let Some(name) = name {
        spec.add_name(FieldPath::of("spec.name"), name);
    }
    spec.text_is_elsewhere =
        is_read_only(object) || annotation(object, ADOPTION_POLICY) == Some("adopt");
    if let Some(text) = annotation(object, ADOPTION_FIELDS) {
        let at = FieldPath::annotation(ADOPTION_FIELDS);
        let fields = (text.len() <= LONGEST_ANNOTATION).then(|| serde_json::from_str(text).ok());
        let Some(fields): Option<BTreeMap<String, String>> = fields.flatten() else {
            let why = r#"is not short JSON such as {"name": "NAME"} or {"arn": "ARN"}"#;
            return Err(Finding::refusal(Rule::Malformed, at, why));
        };
        for named in ["name", "arn"].into_iter().filter_map(|it| fields.get(it)) {
            spec.add_name(at.clone(), iam_name(named));
        }
        spec.arn = fields.get("arn").cloned();
    }
    let recorded = text_at(object, "status.ackResourceMetadata.arn");
    if (1..=LONGEST_ANNOTATION).contains(&recorded.len()) {
        spec.add_name(
            FieldPath::of("status.ackResourceMetadata.arn"),
            iam_name(recorded),
        );
        spec.arn = Some(recorded.to_owned());
    }
    if spec.names.is_empty() {
        return Err(Finding::refusal(
            Rule::Malformed,
            FieldPath::of("spec.name"),
            "is required",
        ));
    }
    Ok(())
}

fn read_association(object: &Value, fields: Fields, spec: &mut Spec) {
    let namespace = fields.namespace.unwrap_or_default();
    spec.namespaces
        .push((FieldPath::of("spec.namespace"), namespace));
    spec.roles.extend(targets(
        ("spec.roleARN", fields.role_arn),
        ("spec.roleRef", fields.role_ref),
    ));
    spec.roles.extend(targets(
        ("spec.targetRoleARN", fields.target_role_arn),
        ("spec.targetRoleRef", fields.target_role_ref),
    ));
    if annotation(object, ADOPTION_POLICY).is_some() {
        let why =
            "could adopt any namespace's association, which Portreeve cannot see; create a new one";
        let at = FieldPath::annotation(ADOPTION_POLICY);
        spec.problems
            .push(Finding::refusal(Rule::IamReference, at, why));
    }
}

fn targets(
    (value_at, value): (&'static str, Option<String>),
    (reference_at, reference): (&'static str, Option<Reference>),
) -> impl Iterator<Item = Located<Target>> {
    let value = value.filter(|it| !it.is_empty());
    let value = value.map(|it| (FieldPath::of(value_at), Target::Named(it)));
    value
        .into_iter()
        .chain(reference.map(|it| (FieldPath::of(reference_at), it.into())))
}

impl From<Reference> for Target {
    fn from(reference: Reference) -> Self {
        let ObjectName { name, namespace } = reference.from.unwrap_or_default();
        Self::Object(
            namespace.filter(|it| !it.is_empty()),
            name.unwrap_or_default(),
        )
    }
}

/// The controller decodes an inline policy as a URL's query before it sends it.
fn url_decoded(text: &str, at: &FieldPath) -> Result<String, Finding> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let spaced = text.replace('+', " ");
    let decoded = percent_decode_str(&spaced).decode_utf8().ok();
    let decoded = decoded.filter(|_| text.split('%').skip(1).all(is_escape));
    decoded.map(String::from).ok_or_else(|| {
        let why =
            "has a % that starts no valid escape, and ACK decodes this text as a URL; write %25";
        Finding::refusal(Rule::Malformed, at.clone(), why)
    })
}
