use serde_json::json;

use super::*;
use crate::iam::guardrail::advise;

#[test]
fn escalation_is_refused_unless_allowed_or_confined() {
    let role = json!([allow("ec2:RunInstances", "*"), allow("iam:Pass*", "*")]);
    let says = "spec.Statement[1].Action: with iam:PassRole and ec2:RunInstances the role can pass a role to EC2";
    assert!(only(judge(&guardrail(json!({})), role.clone(), &SHOP), says).refuses());
    assert_eq!(
        judge(
            &guardrail(json!({"allowEscalation": true})),
            role.clone(),
            &SHOP
        ),
        []
    );
    assert!(
        !only(
            advise(&proposing(&policy(role, Kind::Identity)), &SHOP),
            says
        )
        .refuses()
    );

    let own = allow(
        "sts:AssumeRole",
        "arn:aws:iam::111122223333:role/shop-reader",
    );
    assert!(
        !only(
            judge(&guardrail(json!({})), own, &SHOP),
            "assume another role"
        )
        .refuses()
    );
}
