//! Reads an Iamrole into the role model.

use serde_json::Value;

use super::parsed::{DELETION_POLICY, PAUSED, ParsedIamrole, TAGS};
use crate::{
    model::FieldPath,
    policy::{Kind, Policy},
    role::{Part, Role, document::Document},
};

pub(super) const POLICY: &str = "spec.PolicyDocument";
pub(super) const TRUST: &str = "spec.AssumeRolePolicyDocument";

impl ParsedIamrole {
    /// The role that the Iamrole asks for, with one policy and no boundary. The boundary and
    /// managed policies are left out, so a guardrail judges only what the team wrote.
    ///
    /// `name` and `tag_keys` come from the caller, because the platform decides how roles are named
    /// and which tags are reserved. A document for which `parse` returns `None` is unknown, and so
    /// are both documents if the spec cannot be read.
    pub fn to_role(
        &self,
        name: Option<String>,
        tag_keys: Vec<String>,
        mut parse: impl FnMut(&Value, Kind, &FieldPath) -> Option<Policy>,
    ) -> Role {
        let mut read = |document: Option<&Document>, kind, path| {
            let path = FieldPath::of(path);
            let value = document.and_then(|document| parse(&document.value(), kind, &path));
            Part { path, value }
        };
        let spec = self.spec.as_ref().ok();
        let policy = match spec {
            Some(spec) if !spec.has_policy => {
                Part::known(FieldPath::of(POLICY), Policy::new(Vec::new()))
            }
            _ => read(spec.map(|spec| &spec.policy), Kind::Identity, POLICY),
        };
        let trust = match spec {
            Some(spec) if spec.trust.is_none() => None,
            _ => Some(read(
                spec.and_then(|spec| spec.trust.as_ref()),
                Kind::Trust,
                TRUST,
            )),
        };
        Role {
            name: Part {
                path: FieldPath::of("metadata.name"),
                value: name,
            },
            trust,
            policies: vec![policy],
            boundary: None,
            tag_keys: (!tag_keys.is_empty()).then(|| Part {
                path: FieldPath::annotation(TAGS),
                value: Some(tag_keys),
            }),
            retained_by: self
                .retains()
                .then(|| FieldPath::annotation(DELETION_POLICY)),
            paused_by: self.is_paused().then(|| FieldPath::annotation(PAUSED)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn unknown_parts(spec: Value) -> Vec<String> {
        let iamrole =
            ParsedIamrole::take_from(&mut json!({"metadata": {"name": "api"}, "spec": spec}));
        let role = iamrole.to_role(None, Vec::new(), |document, kind, at| {
            Policy::parse(document, kind, at).ok()
        });
        assert!(role.policies.len() == 1 && role.boundary.is_none());
        role.unknown_parts().map(FieldPath::to_string).collect()
    }

    #[test]
    fn a_document_that_cannot_be_read_is_unknown_and_a_missing_trust_policy_is_not() {
        let good = json!({"Statement": {"Effect": "Allow", "Action": "s3:*", "Resource": "*"}});
        let bad = json!({"Statement": 7});
        assert_eq!(unknown_parts(json!({"PolicyDocument": good})), [""; 0]);
        assert_eq!(unknown_parts(json!({"PolicyDocument": bad})), [POLICY]);
        let bad_trust = json!({"PolicyDocument": good, "AssumeRolePolicyDocument": bad});
        assert_eq!(unknown_parts(bad_trust), [TRUST]);
        assert_eq!(unknown_parts(json!({})), [POLICY, TRUST]);
    }
}
