//! What iam-manager would make of an Iamrole, for someone who plans to roll back to it.
//!
//! Its CRD hides the fields that it does not know, and its Go types cannot read a value of another
//! shape. So a stored object can come to mean more than it says, or stop iam-manager altogether.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Action;
use crate::{
    iam_sync::{
        judge::{RoleInNamespace, Rules},
        settings::Settings,
    },
    model::{self, FieldPath, Finding, Key, Rule, RuleSource},
    role::iamrole::parsed::{
        CREATE_SERVICE_ACCOUNTS, DELETION_POLICY, PAUSED, POD_IDENTITY, ParsedIamrole,
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hazard {
    pub effect: Harm,
    /// An Iamrole's `NAMESPACE/NAME`, or `AwsConfig`.
    pub object: String,
    #[serde(serialize_with = "as_text")]
    pub path: FieldPath,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Harm {
    /// The role could do more, or be assumed by more, than it can now.
    Widens,
    /// iam-manager could not list Iamroles at all while this one is stored.
    Unreadable,
    /// The role would be kept differently, or not at all.
    Changes,
}

impl Harm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Widens => "widens",
            Self::Unreadable => "unreadable",
            Self::Changes => "changes",
        }
    }
}

/// A hazard's effect, path and message, without its object.
type Problem = (Harm, FieldPath, String);

fn to_hazards(object: impl ToString, found: impl IntoIterator<Item = Problem>) -> Vec<Hazard> {
    let hazard = |(effect, path, message)| Hazard {
        effect,
        object: object.to_string(),
        path,
        message,
    };
    found.into_iter().map(hazard).collect()
}

/// The settings that iam-manager would replace with its ConfigMap's, on every role.
pub fn in_config(settings: &Settings) -> Vec<Hazard> {
    let (Some(legacy), roles) = (&settings.legacy, &settings.config.roles) else {
        return Vec::new();
    };
    let own_policies = settings.managed_policies();
    let overridden = [
        (
            Harm::Widens,
            "permissionsBoundary",
            settings.boundary().is_some_and(|b| b != legacy.boundary),
        ),
        (
            Harm::Widens,
            "managedPolicies",
            legacy
                .managed_policies
                .iter()
                .any(|p| !own_policies.contains(p)),
        ),
        (
            Harm::Widens,
            "defaultTrustPolicy",
            roles.default_trust_policy.is_some(),
        ),
        (Harm::Widens, "oidcAudience", roles.oidc_audience.is_some()),
        (Harm::Changes, "oidcIssuer", roles.oidc_issuer.is_some()),
        (Harm::Changes, "deletionPolicy", settings.retains()),
    ];
    let found =
        overridden
            .into_iter()
            .filter(|(.., differs)| *differs)
            .map(|(effect, field, _)| {
                let message = "iam-manager would not see this, and would follow its ConfigMap";
                (
                    effect,
                    FieldPath::of("spec.roles").key(field),
                    message.to_owned(),
                )
            });
    to_hazards("AwsConfig", found)
}

/// A guardrail's boundary, which iam-manager would replace with its ConfigMap's.
pub fn in_guardrails(subject: RoleInNamespace, rules: &Rules) -> Vec<Hazard> {
    let Some(legacy) = &rules.settings.legacy else {
        return Vec::new();
    };
    let replacement = rules.settings.policy_arn(&legacy.boundary);
    let found = rules
        .guardrails_boundary(&rules.for_role(subject.role, subject.namespace))
        .filter(|boundary| !boundary.eq_ignore_ascii_case(&replacement))
        .map(|boundary| {
            let message = format!(
                "iam-manager would replace the guardrail's boundary {boundary} with its ConfigMap's"
            );
            (Harm::Widens, FieldPath::of("metadata.namespace"), message)
        });
    to_hazards(&subject.role.key, found)
}

/// What Portreeve holds back, and iam-manager would not.
pub fn in_verdict(role: &ParsedIamrole, findings: &[Finding], action: Action) -> Vec<Hazard> {
    let mut found = Vec::new();
    let mut add = |effect, path, message: &str| found.push((effect, path, message.to_owned()));
    let mut refusals = findings
        .iter()
        .filter(|it| it.refuses() && it.rule != Rule::IamQuota);
    if !refusals
        .clone()
        .any(|refusal| refusal.source == RuleSource::IamManagerConfigMap)
        && let Some(refusal) = refusals.next()
    {
        add(
            Harm::Widens,
            refusal.path.clone(),
            "Portreeve refuses this, and iam-manager may apply it",
        );
    }
    if action == Action::Foreign {
        let message = "iam-manager would take the foreign role over, unless it has a Namespace or Cluster tag";
        add(Harm::Widens, FieldPath::of("metadata.name"), message);
    }
    if !role.recorded.deleted_principals.is_empty() {
        let message = "iam-manager would trust whoever now has a deleted principal's name";
        add(
            Harm::Widens,
            FieldPath::of("spec.AssumeRolePolicyDocument"),
            message,
        );
    }
    if !role.creates_service_accounts() && !role.service_accounts().is_empty() {
        let message = "iam-manager would create the missing ServiceAccounts";
        add(
            Harm::Changes,
            FieldPath::annotation(CREATE_SERVICE_ACCOUNTS),
            message,
        );
    }
    if role.is_paused() {
        add(
            Harm::Changes,
            FieldPath::annotation(PAUSED),
            "iam-manager would sync the role",
        );
    }
    if role.annotation(POD_IDENTITY).is_some() {
        let message =
            "iam-manager would stop trusting these ServiceAccounts, and leave their associations";
        add(Harm::Changes, FieldPath::annotation(POD_IDENTITY), message);
    }
    if role.retains() {
        let message = "iam-manager would delete the role with its Iamrole";
        add(
            Harm::Changes,
            FieldPath::annotation(DELETION_POLICY),
            message,
        );
    }
    to_hazards(&role.key, found)
}

fn as_text<S: Serializer>(path: &FieldPath, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(path)
}

/// The part of IAM's grammar that iam-manager's types hold.
enum Shape {
    Text,
    TextOrTexts,
    List(&'static Shape),
    Map(&'static Shape),
    Fields(&'static [(&'static str, Shape)]),
}

use Shape::{Fields, List, Map, Text, TextOrTexts};

const POLICY_STATEMENT: Shape = Fields(&[
    ("Sid", Text),
    ("Effect", Text),
    ("Action", List(&Text)),
    ("Resource", List(&Text)),
]);
const TRUST_STATEMENT: Shape = Fields(&[
    ("Effect", Text),
    ("Action", Text),
    (
        "Principal",
        Fields(&[("AWS", TextOrTexts), ("Service", Text), ("Federated", Text)]),
    ),
    (
        "Condition",
        Fields(&[("StringEquals", Map(&Text)), ("StringLike", Map(&Text))]),
    ),
]);
const POLICY: Shape = Fields(&[("Version", Text), ("Statement", List(&POLICY_STATEMENT))]);
const TRUST: Shape = Fields(&[("Version", Text), ("Statement", List(&TRUST_STATEMENT))]);
const SPEC: Shape = Fields(&[
    ("PolicyDocument", POLICY),
    ("AssumeRolePolicyDocument", TRUST),
    ("RoleName", Text),
]);

/// The hazards that lie in the object's own spec.
pub fn in_spec(key: &Key, object: &Value) -> Vec<Hazard> {
    let mut hazards = Vec::new();
    let spec = model::at(object, "spec");
    SPEC.check(
        spec,
        &FieldPath::of("spec"),
        Enclosing::default(),
        &mut hazards,
    );
    to_hazards(key, hazards)
}

#[derive(Clone, Copy, Default)]
struct Enclosing {
    deny: bool,
    condition: bool,
}

impl Shape {
    fn check(
        &self,
        value: &Value,
        at: &FieldPath,
        enclosing: Enclosing,
        hazards: &mut Vec<Problem>,
    ) {
        match (self, value) {
            (_, Value::Null) | (Text | TextOrTexts, Value::String(_)) => {}
            (TextOrTexts, Value::Array(_)) => List(&Text).check(value, at, enclosing, hazards),
            (List(shape), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    shape.check(item, &at.index(index), enclosing, hazards);
                }
            }
            (Map(shape), Value::Object(fields)) => {
                for (key, field) in fields {
                    shape.check(field, &at.key(key.clone()), enclosing, hazards);
                }
            }
            (Fields(known), Value::Object(fields)) => {
                let deny = enclosing.deny || fields.get("Effect").is_some_and(|it| it == "Deny");
                for (key, field) in fields {
                    let enclosing = Enclosing {
                        deny,
                        condition: enclosing.condition || key == "Condition",
                    };
                    let at = at.key(key.clone());
                    match known.iter().find(|(name, _)| name == key) {
                        Some((_, shape)) => shape.check(field, &at, enclosing, hazards),
                        None => hazards.extend(dropped(key, field, at, enclosing)),
                    }
                }
            }
            _ => {
                let message = format!("iam-manager can read only {} here", self.name());
                hazards.push((Harm::Unreadable, at.clone(), message));
                // Putting one statement in a list must not uncover a hazard that was not named.
                if let (List(shape @ Fields(_)), Value::Object(_)) = (self, value) {
                    shape.check(value, at, enclosing, hazards);
                }
            }
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Text => "one string",
            TextOrTexts => "a string or a list",
            List(_) => "a list",
            Map(_) | Fields(_) => "a map",
        }
    }
}

fn dropped(key: &str, value: &Value, at: FieldPath, enclosing: Enclosing) -> Option<Problem> {
    let says_nothing = value.is_null() || value.as_object().is_some_and(|map| map.is_empty());
    let (effect, result) = match enclosing {
        _ if says_nothing || matches!(key, "Sid" | "Id") => return None,
        _ if key == "ManagedPolicyArns" => (Harm::Changes, "leave the policies as they are"),
        _ if key == "MaxSessionDuration" => (Harm::Widens, "allow sessions of 12 hours"),
        Enclosing {
            condition: true,
            deny: false,
        } => (Harm::Widens, "allow without it"),
        Enclosing {
            condition: true,
            deny: true,
        } => (Harm::Changes, "deny without it"),
        Enclosing {
            condition: false, ..
        } => (Harm::Changes, "send IAM the statement without it"),
    };
    Some((
        effect,
        at,
        format!("iam-manager would not see this, and would {result}"),
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        iam_sync::{
            fixtures::{annotated, role, settings},
            judge::NamespaceRoles,
        },
        model::NamespaceInfo,
        role::guardrail::Guardrail,
    };

    fn effects(hazards: Vec<Hazard>) -> Vec<Harm> {
        hazards.iter().map(|it| it.effect).collect()
    }

    #[test]
    fn a_guardrails_boundary_is_lost_unless_the_config_map_has_the_same() {
        let under = |boundary: &str| {
            let guardrail = json!({"metadata": {"name": "teams"}, "spec": {
                "ceiling": {"Version": "2012-10-17", "Statement": [
                    {"Effect": "Allow", "Action": "s3:Get*", "Resource": "arn:aws:s3:::data/*"}]},
                "permissionsBoundary": boundary,
            }});
            let rules = Rules {
                settings: settings(&[("iam.managed.permission.boundary.policy", "wide")]),
                guardrails: vec![Arc::new(Guardrail::read(&guardrail))],
                ..Rules::default()
            };
            let subject = RoleInNamespace {
                role: &role("shop", "api"),
                namespace: &NamespaceInfo::named("shop"),
                stored: &NamespaceRoles::default(),
            };
            effects(in_guardrails(subject, &rules))
        };
        assert_eq!(under("narrow"), [Harm::Widens]);
        assert_eq!(under("wide"), []);
    }

    #[test]
    fn what_only_portreeve_keeps_in_a_trust_policy_is_lost() {
        let mut settings = settings(&[]);
        assert_eq!(in_config(&settings), []);
        Arc::make_mut(&mut settings.config).roles.oidc_audience = Some("sts.amazonaws.com".into());
        assert_eq!(effects(in_config(&settings)), [Harm::Widens]);

        let mut api = role("shop", "api");
        assert_eq!(in_verdict(&api, &[], Action::Nothing), []);
        api.recorded.deleted_principals = vec!["AROA1".into()];
        assert_eq!(
            effects(in_verdict(&api, &[], Action::Refuse)),
            [Harm::Widens]
        );
    }

    #[test]
    fn iam_manager_does_not_wait_for_service_accounts() {
        let api = annotated(role("shop", "api"), CREATE_SERVICE_ACCOUNTS, "false");
        assert_eq!(effects(in_verdict(&api, &[], Action::Nothing)), []);
        let api = annotated(api, "iam.amazonaws.com/irsa-service-account", "api");
        assert_eq!(
            effects(in_verdict(&api, &[], Action::Nothing)),
            [Harm::Changes]
        );
    }

    fn hazards(policy: Value, trust: Value) -> Vec<String> {
        let spec = json!({
            "PolicyDocument": {"Statement": policy},
            "AssumeRolePolicyDocument": {"Statement": trust},
        });
        let found = in_spec(&Key::default(), &json!({"spec": spec})).into_iter();
        found
            .map(|it| format!("{:?} {}", it.effect, it.path).replace("spec.", ""))
            .collect()
    }

    #[test]
    fn what_iam_manager_could_store_holds_no_hazard() {
        let policy = json!([{"Sid": "A", "Effect": "Allow", "Action": ["a:B"], "Resource": ["*"]}]);
        let trust = json!([{
            "Sid": "B", "Effect": "Allow", "Action": "sts:AssumeRole",
            "Principal": {"AWS": ["111122223333"], "Service": "ec2.amazonaws.com"},
            "Condition": {"StringLike": {"sts:ExternalId": "a*"}},
        }]);
        assert_eq!(hazards(policy, trust), [""; 0]);
        assert_eq!(in_spec(&Key::default(), &json!({})), []);
    }

    #[test]
    fn a_hidden_condition_widens_an_allow_and_not_a_deny() {
        let condition =
            json!({"Bool": {"aws:SecureTransport": "true"}, "StringEquals": {"a": "b"}});
        let both = json!([
            {"Effect": "Allow", "Condition": condition},
            {"Effect": "Deny", "Condition": condition},
            {"Effect": "Allow", "Condition": {}, "NotAction": ["iam:*"]},
        ]);
        assert_eq!(
            hazards(both.clone(), both),
            [
                "Widens AssumeRolePolicyDocument.Statement[0].Condition.Bool",
                "Changes AssumeRolePolicyDocument.Statement[1].Condition.Bool",
                "Changes AssumeRolePolicyDocument.Statement[2].NotAction",
                "Widens PolicyDocument.Statement[0].Condition",
                "Changes PolicyDocument.Statement[1].Condition",
                "Changes PolicyDocument.Statement[2].NotAction",
            ]
        );
    }

    #[test]
    fn a_value_of_another_shape_is_unreadable() {
        let policy = json!({"Action": "s3:GetObject", "Condition": {"Bool": {"a": true}}});
        let trust = json!([{
            "Action": ["sts:AssumeRole"], "Principal": "*",
            "Condition": {"StringEquals": {"sub": ["a", "b"]}},
        }]);
        assert_eq!(
            hazards(policy, trust),
            [
                "Unreadable AssumeRolePolicyDocument.Statement[0].Action",
                "Unreadable AssumeRolePolicyDocument.Statement[0].Condition.StringEquals.sub",
                "Unreadable AssumeRolePolicyDocument.Statement[0].Principal",
                "Unreadable PolicyDocument.Statement",
                "Unreadable PolicyDocument.Statement.Action",
                "Widens PolicyDocument.Statement.Condition",
            ]
        );
    }
}
