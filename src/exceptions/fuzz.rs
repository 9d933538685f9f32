//! The body of the fuzz target.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    InventoryJudge,
    bypass::Bypass,
    judge::Rules,
    judge_guardrail,
    kyverno::{Group, exception::Exception, policy::Policy},
    reach::Reach,
};
use crate::{inventory::Inventory, model::OWN_GROUP};

/// Reads the input as the spec of every kind that this feature knows, or else as CEL.
pub fn exercise(input: &[u8]) {
    let spec = serde_json::from_slice(input)
        .ok()
        .filter(Value::is_object)
        .unwrap_or_else(|| {
            let condition = json!({"expression": String::from_utf8_lossy(input)});
            json!({"policyRefs": [], "matchConditions": [condition]})
        });
    let object = |api_version: &str, kind, namespace| {
        let metadata = json!({"name": "p", "namespace": namespace});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let own_version = format!("{OWN_GROUP}/v1alpha1");
    let context = [
        object("kyverno.io/v1", "ClusterPolicy", ""),
        object("policies.kyverno.io/v1", "ValidatingPolicy", ""),
        object(&own_version, "ExceptionGuardrail", ""),
        object(&own_version, "PolicyBypass", ""),
    ];
    let policies = context
        .iter()
        .filter_map(Policy::read)
        .map(Into::into)
        .collect();
    let rules = Rules::new(Vec::new(), Vec::new(), policies);
    for object in &context {
        judge_guardrail(object);
        for group in Group::ALL {
            Bypass::read(object).desired(group, &rules);
        }
    }
    let inventory = Inventory::from_iter(&context);
    let judge = InventoryJudge::new(&inventory, Timestamp::UNIX_EPOCH);
    for api_version in ["kyverno.io/v2", "policies.kyverno.io/v1"] {
        let exception = object(api_version, "PolicyException", "shop");
        judge.judge(&exception);
        let reach = Exception::read(&exception, Timestamp::UNIX_EPOCH)
            .and_then(|exception| rules.reach(&exception.summary));
        // A long input could spend the budget of a match, which then answers "it may".
        if reach == Some(Reach::Confined) && input.len() <= 1024 {
            // In another namespace the exception is not confined, so it is really matched against
            // each workload.
            misses_other_namespaces(&object(api_version, "PolicyException", "elsewhere"));
        }
    }
}

/// Checks the proof of reach against the matching of workloads, which is independent of it.
fn misses_other_namespaces(exception: &Value) {
    for name in ["shoe", "shop-2", "bank"] {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shop", "namespace": name}});
        let inventory = Inventory::from_iter([exception, &namespace]);
        let judge = InventoryJudge::new(&inventory, Timestamp::UNIX_EPOCH);
        assert!(
            judge
                .matchers()
                .reached(&[&pod], 0)
                .iter()
                .all(|reached| !reached.more),
            "confined, yet it reaches {name}: {exception}"
        );
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};

    use crate::{exceptions::testing::yaml, model::testing::damage};

    const SPEC: &str = "{
        exceptions: [{policyName: p, ruleNames: [r]}],
        match: {all: [
            {resources: {kinds: [Pod], namespaces: [shop, bank]}},
            {resources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}}}]},
        policyRefs: [{kind: ValidatingPolicy, name: p}],
        matchConditions: [{expression: 'request.namespace == \"shop\"'}],
        rules: [{name: r, match: {any: [{resources: {kinds: [Pod]}}]}, validate: {deny: {}}}],
        matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods]}]}}";

    #[test]
    fn a_damaged_spec_causes_no_panic_and_no_false_proof() {
        let junk = yaml("[null, 1, '', '*', 's*', bank, é/é.é, [], ['*'], [[]], {}]");
        let (spec, mut random) = (yaml(SPEC), StdRng::seed_from_u64(1));
        for _ in 0..500 {
            let mut spec = spec.clone();
            damage(&mut spec, junk.as_array().unwrap(), &mut random);
            super::exercise(spec.to_string().as_bytes());
        }
    }
}
