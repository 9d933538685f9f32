//! Corner cases, and the fuzz targets on seeded damage. `tests/e2e/sources` has most verdicts.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{
    Judge, Neighbours,
    fuzz::{exercise_object, exercise_plan},
    objects::findings_of,
};
use crate::{
    iam_sync::judge::Rules,
    model::{AwsInventory, Finding, Rule},
    role::{
        guardrail::Guardrail,
        iamrole::parsed::ParsedIamrole,
        objects::{Index, RoleObject},
    },
};

fn allowing(action: &str) -> Value {
    let statement = json!({"Effect": "Allow", "Action": action, "Resource": "*"});
    json!({"Version": "2012-10-17", "Statement": [statement]})
}

fn trusting_shop() -> String {
    let statement = json!({
        "Effect": "Allow",
        "Principal": {"Service": "pods.eks.amazonaws.com"},
        "Action": ["sts:AssumeRole", "sts:TagSession"],
        "Condition": {"StringEquals": {"aws:RequestTag/kubernetes-namespace": "shop"}},
    });
    json!({"Version": "2012-10-17", "Statement": [statement]}).to_string()
}

fn rules_against_escalation() -> Rules {
    let spec = json!({"ceiling": allowing("*"), "roleNames": ["{{namespace}}_*"]});
    let guardrail = Guardrail::read(&json!({"metadata": {"name": "teams"}, "spec": spec}));
    Rules {
        guardrails: vec![Arc::new(guardrail)],
        ..Rules::default()
    }
}

fn planned_role(name: &str, action: &str) -> Value {
    let inline = json!([{"name": "own", "policy": allowing(action).to_string()}]);
    json!({
        "address": format!("aws_iam_role.{name}"), "type": "aws_iam_role", "name": name,
        "change": {"after": {
            "name": name, "assume_role_policy": trusting_shop(), "inline_policy": inline,
        }},
    })
}

fn plan_findings(resources: &[Value]) -> Vec<Finding> {
    let (rules, aws) = (rules_against_escalation(), AwsInventory::default());
    let (judge, mut neighbours) = (Judge::new(&rules, []), Neighbours::default());
    let plan = json!({"resource_changes": resources});
    judge.note_plan(&plan, &aws, &mut neighbours);
    let roles = judge.judge_plan((0, &plan), &aws, &neighbours).into_iter();
    roles.flat_map(|it| findings_of(it.outcome)).collect()
}

#[test]
fn an_object_cannot_complete_a_path_with_steps_that_an_iamrole_has_only_in_iam() {
    let iamrole = ParsedIamrole::take_from(&mut json!({
        "metadata": {"name": "old", "namespace": "shop"},
        "spec": {"PolicyDocument": allowing("s3:GetObject")},
        "status": {"roleID": "AROA1", "escalationActions": ["iam:PassRole"]},
    }));
    let object = RoleObject::from_file(&json!({
        "apiVersion": "iam.services.k8s.aws/v1alpha1", "kind": "Role",
        "metadata": {"name": "api", "namespace": "shop"},
        "spec": {
            "name": "shop_api", "assumeRolePolicyDocument": trusting_shop(),
            "inlinePolicies": {"own": allowing("ec2:RunInstances").to_string()},
        },
    }));
    let rules = rules_against_escalation();
    let (judge, mut neighbours) = (Judge::new(&rules, []), Neighbours::default());
    judge.note_iamroles(&[Arc::new(iamrole)], &mut neighbours);
    let findings = findings_of(judge.judge_object(&object.unwrap(), &Index::default(), neighbours));
    let names_it = |it: &Finding| it.message.contains("iam:PassRole of the Iamrole \"old\"");
    assert!(
        findings.iter().any(|it| it.refuses() && names_it(it)),
        "{findings:#?}"
    );
}

#[test]
fn a_path_split_between_sensitive_roles_is_refused_and_shows_no_action() {
    let mut roles = [
        planned_role("a", "iam:PassRole"),
        planned_role("b", "ec2:RunInstances"),
    ];
    roles[0]["change"]["after_sensitive"] = json!({"inline_policy": true});
    roles[1]["change"]["after_sensitive"] = json!({"tags": true});
    let findings = plan_findings(&roles);
    let refusals = findings
        .iter()
        .filter(|it| it.rule == Rule::IamEscalation && it.refuses());
    assert_eq!(refusals.count(), 2, "{findings:#?}");
    assert!(findings.iter().all(|it| !it.message.contains("PassRole")));
}

#[test]
fn a_sensitive_tag_hides_no_step_from_a_neighbour_and_none_of_the_roles_own_findings() {
    let mut roles = [
        planned_role("a", "iam:PassRole"),
        planned_role("b", "ec2:RunInstances"),
    ];
    roles[0]["change"]["after_sensitive"] = json!({"tags": true});
    let findings = plan_findings(&roles);
    for start in [
        "with iam:PassRole, and ec2:RunInstances of",
        "with ec2:RunInstances, and what another",
    ] {
        let is_it = |it: &Finding| it.refuses() && it.message.starts_with(start);
        assert!(findings.iter().any(is_it), "{start}: {findings:#?}");
    }
}

#[test]
fn an_addon_whose_namespace_is_not_known_yet_is_not_taken_to_be_in_kube_system() {
    let has_unknown_value = |unknown: Value| {
        let association = json!([{"role_arn": "arn:aws:iam::111122223333:role/a"}]);
        let addon = json!({
            "address": "aws_eks_addon.x", "type": "aws_eks_addon", "name": "x",
            "change": {
                "after": {"pod_identity_association": association},
                "after_unknown": {"namespace_config": unknown},
            },
        });
        let findings = plan_findings(&[planned_role("a", "s3:GetObject"), addon]);
        findings.iter().any(|it| it.rule == Rule::IamUnknownValue)
    };
    assert!(has_unknown_value(json!([{"namespace": true}])));
    assert!(!has_unknown_value(json!(true)));
}

/// Replaces one value, at any depth.
fn damage(value: &mut Value, random: &mut StdRng) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && random.random_range(0..12) > 0 {
        let chosen = children.swap_remove(random.random_range(0..children.len()));
        return damage(chosen, random);
    }
    let junk = json!([
        null,
        true,
        7,
        "",
        "%",
        "*",
        "é[\"",
        "var.a",
        "module.m.arn",
        [],
        [null],
        {},
        [{}]
    ]);
    *value = junk[random.random_range(0..13)].clone();
}

#[test]
fn damaged_plans_and_objects_get_verdicts() {
    type Exercise = fn(&str);
    let seeds: [(&str, Exercise); 3] = [
        (
            include_str!("../../../fuzz/seeds/terraform/plan.json"),
            exercise_plan,
        ),
        (
            include_str!("../../../fuzz/seeds/role_object/ack.json"),
            exercise_object,
        ),
        (
            include_str!("../../../fuzz/seeds/role_object/crossplane.json"),
            exercise_object,
        ),
    ];
    let mut random = StdRng::seed_from_u64(1);
    for (seed, exercise) in seeds {
        for round in 0..400 {
            let mut value: Value = serde_json::from_str(seed).unwrap();
            (0..round % 4).for_each(|_| damage(&mut value, &mut random));
            exercise(&value.to_string());
        }
    }
}
