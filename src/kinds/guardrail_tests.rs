//! One table of what every kind of guardrail must do, run against each kind.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{InventoryJudges, judge_alone};
use crate::{
    inventory::Inventory,
    model::{ClusterIdentity, Effect, Finding, Rule},
};

/// A kind of guardrail, and an object in `shop` that breaks `rules` once.
struct Subject {
    kind: &'static str,
    rules: Value,
    object: Value,
    broken: Rule,
    /// A field with a value that parses and is still wrong.
    invalid: Value,
}

fn subjects() -> [Subject; 2] {
    let metadata = json!({"name": "a", "namespace": "shop"});
    let policy =
        json!({"Statement": [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}]});
    let pods = json!({"resources": {"kinds": ["Pod"], "namespaces": ["shop"]}});
    let exception =
        json!({"exceptions": [{"policyName": "p", "ruleNames": ["r"]}], "match": {"any": [pods]}});
    [
        Subject {
            kind: "IamGuardrail",
            rules: json!({"forbidden": [{"actions": ["s3:*"]}]}),
            object: json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole", "metadata": metadata, "spec": {"PolicyDocument": policy}}),
            broken: Rule::IamForbidden,
            invalid: json!({"tagKeys": [""]}),
        },
        Subject {
            kind: "ExceptionGuardrail",
            rules: json!({"protectedPolicies": ["p"]}),
            object: json!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": exception}),
            broken: Rule::ExceptionProtected,
            invalid: json!({"maxLifetime": "soon"}),
        },
    ]
}

impl Subject {
    fn guardrail(&self, fields: &[&Value]) -> Value {
        let mut spec = self.rules.as_object().unwrap().clone();
        spec.extend(fields.iter().flat_map(|it| it.as_object().unwrap().clone()));
        json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": self.kind, "metadata": {"name": "teams"}, "spec": spec})
    }

    fn findings(&self, context: &[&Value]) -> Vec<Finding> {
        let inventory = Inventory::from_iter(context.iter().copied());
        let judges = InventoryJudges::new(
            &inventory,
            ClusterIdentity::default(),
            Timestamp::UNIX_EPOCH,
        );
        judges.admit(&self.object).unwrap()
    }

    /// What the guardrail says of the object, in a namespace with the label `tier: prod`.
    fn verdict(&self, guardrail: &Value) -> Vec<(Rule, Effect)> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"tier": "prod"}}});
        let findings = self.findings(&[guardrail, &namespace]).into_iter();
        let own = findings.filter(|finding| finding.guardrail() == Some("teams"));
        own.map(|finding| (finding.rule, finding.effect)).collect()
    }
}

fn selecting(labels: Value) -> Value {
    json!({"namespaceSelector": {"matchLabels": labels}})
}

#[test]
fn the_mode_decides_the_effect_and_the_selector_decides_where() {
    for subject in subjects() {
        for (fields, effect) in [
            (json!({}), Some(Effect::Refuse)),
            (
                json!({"enforcement": null, "namespaceSelector": null}),
                Some(Effect::Refuse),
            ),
            (json!({"enforcement": "Warn"}), Some(Effect::Warn)),
            (json!({"enforcement": "Audit"}), Some(Effect::Audit)),
            (selecting(json!({"tier": "prod"})), Some(Effect::Refuse)),
            (
                selecting(json!({"kubernetes.io/metadata.name": "shop"})),
                Some(Effect::Refuse),
            ),
            (selecting(json!({"tier": "dev"})), None),
        ] {
            let guardrail = subject.guardrail(&[&fields]);
            let expected = effect.map(|effect| (subject.broken.clone(), effect));
            assert_eq!(
                subject.verdict(&guardrail),
                expected.as_slice(),
                "{guardrail}"
            );
            assert_eq!(judge_alone(&guardrail).unwrap(), [], "{guardrail}");
        }
    }
}

#[test]
fn an_invalid_guardrail_is_refused_and_broken_by_all_that_it_may_select() {
    let misspelt_selector = json!({"namespaceSelector": {"tier": "dev"}});
    for subject in subjects() {
        for fault in [&subject.invalid, &json!({"unknown": 1})] {
            for (fields, effect) in [
                (json!({}), Some(Effect::Refuse)),
                (json!({"enforcement": "Audit"}), Some(Effect::Audit)),
                (json!({"enforcement": "audit"}), Some(Effect::Refuse)),
                (selecting(json!({"tier": "dev"})), None),
                (misspelt_selector.clone(), Some(Effect::Refuse)),
            ] {
                let guardrail = subject.guardrail(&[fault, &fields]);
                let expected = effect.map(|effect| (Rule::InvalidGuardrail, effect));
                assert_eq!(
                    subject.verdict(&guardrail),
                    expected.as_slice(),
                    "{guardrail}"
                );
                assert!(
                    judge_alone(&guardrail)
                        .unwrap()
                        .iter()
                        .any(Finding::refuses)
                );
            }
        }
    }
}

#[test]
fn a_missing_namespace_is_warned_of_only_where_its_labels_could_matter() {
    const NAME: &str = "kubernetes.io/metadata.name";
    for subject in subjects() {
        for (labels, is_warned_of) in [
            (json!({}), false),
            (json!({"tier": "prod"}), true),
            (json!({NAME: "shop"}), false),
            (json!({NAME: "shop", "tier": "prod"}), true),
            (json!({NAME: "bank", "tier": "prod"}), false),
        ] {
            let guardrail = subject.guardrail(&[&selecting(labels)]);
            let findings = subject.findings(&[&guardrail]);
            let found = findings.iter().any(|it| it.rule == Rule::NamespaceUnknown);
            assert_eq!(found, is_warned_of, "{guardrail}");
        }
    }
}

#[test]
fn a_selector_that_no_label_can_match_draws_a_warning() {
    let not_in = json!([{"key": "team", "operator": "NotIn", "values": ["a", "b,c"]}]);
    for subject in subjects() {
        for (fields, odd) in [
            (selecting(json!({"team": "shop-*"})), r#"value "shop-*""#),
            (selecting(json!({"team": "shop-"})), r#"value "shop-""#),
            (selecting(json!({"team/*": "a"})), r#"key "team/*""#),
            (
                json!({"namespaceSelector": {"matchExpressions": not_in}}),
                r#"value "b,c""#,
            ),
        ] {
            let findings = judge_alone(&subject.guardrail(&[&fields])).unwrap();
            let [finding] = findings.as_slice() else {
                panic!("{findings:?}");
            };
            assert_eq!(finding.effect, Effect::Warn);
            assert!(finding.message.contains(odd), "{finding}");
        }
    }
}
