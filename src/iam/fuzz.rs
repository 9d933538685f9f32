//! Takes any bytes as an Iamrole through everything between admission and the first IAM call.

use std::sync::{Arc, LazyLock};

use serde_json::json;

use super::{
    declared::Declared,
    guardrail::Guardrail,
    judge::{Case, NamespaceRoles, Occasion, Rules, StoredGuardrail, judge},
    legacy, naming,
    settings::{Settings, Site},
    sync::{
        Binding,
        intent::{Intent, intent},
        plan::plan,
    },
    tags,
};
use crate::cluster::{NamespaceInfo, Raw};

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
    let site = Site {
        account: Some("111122223333".into()),
        ..Site::default()
    };
    let legacy = Some(Arc::new(legacy::Config::from_value(&config_map)));
    let compiled = Guardrail::read(&guardrail);
    Rules {
        settings: Settings {
            site,
            legacy,
            ..Settings::default()
        },
        guardrails: vec![Arc::new(StoredGuardrail {
            uid: None,
            generation: None,
            compiled,
        })],
    }
});

/// What the cache keeps of an Iamrole.
pub fn reduce_role(raw: &Raw) -> impl Sized + use<> {
    Declared::from_raw(raw)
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
    let role = Declared::take_from(&mut object);
    let namespace = NamespaceInfo {
        privileged: true,
        ..NamespaceInfo::named("shop")
    };
    let case = Case {
        role: &role,
        namespace: &namespace,
        stored: &NamespaceRoles::default(),
    };
    judge(case, Occasion::Create, &RULES);
    let findings = judge(case, Occasion::Sync, &RULES).findings;
    let Intent::Keep(desired) = intent(case, &findings, &RULES.settings) else {
        return false;
    };
    assert_eq!(naming::check(&desired.name), Ok(()));
    assert!(
        !desired
            .settings
            .tags
            .keys()
            .any(|key| tags::is_reserved(key))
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
