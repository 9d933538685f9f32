//! Takes any bytes as an Iamrole through everything between admission and the first IAM call.

use std::sync::{Arc, LazyLock};

use serde_json::json;

use super::{
    controller::{
        Binding,
        intent::{Intent, intent},
        plan::plan,
    },
    judge::{NamespaceRoles, RoleInNamespace, Rules, Trigger, judge},
    legacy, naming,
    settings::Settings,
};
use crate::{
    model::{ClusterIdentity, NamespaceInfo, Raw, owner_tags},
    role::{guardrail::Guardrail, iamrole::parsed::ParsedIamrole},
};

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let config_map = json!({"data": {
        "iam.policy.action.prefix.whitelist": "s3:",
        "iam.policy.s3.restricted.resource": "*",
        "k8s.cluster.oidc.issuer.url": "https://oidc.example.com",
    }});
    let guardrail = json!({"spec": {
        "ceiling": {"Statement": {"Effect": "Allow", "Action": "s3:Get*", "Resource": "arn:aws:s3:::acme-{{namespace}}/*"}},
        "trust": {"services": ["lambda.amazonaws.com"]},
        "tagKeys": ["*"],
    }});
    let identity = ClusterIdentity {
        account: Some("111122223333".into()),
        ..ClusterIdentity::default()
    };
    let legacy = Some(Arc::new(legacy::Config::from_value(&config_map)));
    let compiled = Guardrail::read(&guardrail);
    Rules {
        settings: Settings {
            identity,
            legacy,
            ..Settings::default()
        },
        guardrails: vec![Arc::new(compiled)],
        ..Rules::default()
    }
});

/// What the cache keeps of an Iamrole.
pub fn reduce_role(raw: &Raw) -> impl Sized + use<> {
    ParsedIamrole::from_raw(raw)
}

/// What the cache keeps of a ServiceAccount.
pub fn reduce_service_account(raw: &Raw) -> impl Sized + use<> {
    Binding::from_raw(raw)
}

/// Panics if a promise is broken.
pub fn exercise(input: &[u8]) {
    reaches_iam(input);
}

fn reaches_iam(input: &[u8]) -> bool {
    let Ok(mut object) = serde_json::from_slice(input) else {
        return false;
    };
    let role = ParsedIamrole::take_from(&mut object);
    let namespace = NamespaceInfo {
        privileged: true,
        ..NamespaceInfo::named("shop")
    };
    let subject = RoleInNamespace {
        role: &role,
        namespace: &namespace,
        stored: &NamespaceRoles::default(),
    };
    judge(subject, Trigger::Create, &RULES);
    let findings = judge(subject, Trigger::Sync, &RULES).findings;
    let Intent::Keep(desired) = intent(subject, &findings, &RULES.settings) else {
        return false;
    };
    assert_eq!(naming::check(&desired.name), Ok(()));
    assert!(
        !desired
            .settings
            .tags
            .keys()
            .any(|key| owner_tags::is_reserved(key))
    );
    plan(&desired, None).is_ok()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    #[test]
    fn a_damaged_iamrole_breaks_no_promise() {
        let seed = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/iamrole/role.json");
        let (seed, mut random) = (
            std::fs::read_to_string(seed).unwrap(),
            StdRng::seed_from_u64(1),
        );
        let junk = [
            "", "*", "?", "é", "${", "}", ":", ",", ";;", "=", "/", "\\n", "{{",
        ];
        let damaged = |_| {
            let (mut text, at) = (seed.clone(), random.random_range(0..seed.len()));
            text.replace_range(at..=at, junk.choose(&mut random).unwrap());
            super::reaches_iam(text.as_bytes())
        };
        let reached = (0..2000).map(damaged).filter(|reached| *reached).count();
        assert!((1..2000).contains(&reached), "{reached}");
    }
}
