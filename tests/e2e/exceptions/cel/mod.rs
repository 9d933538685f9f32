//! What Portreeve admits of CEL, put to Kyverno's engine and to the API server's.

mod native;
mod random;

use serde_json::{Value, json};

use super::{
    agreement::{Outcome, check, kyverno},
    objects::{cel_exception, guardrail, validating_policy},
};

/// The conditions of one exception.
type Conditions = Vec<String>;

const ADVISED: &str = "request.?namespace.orValue('') == 'shop'";

/// Set `PORTREEVE_CEL_CASES` to try more after a change to the checker.
fn random_exceptions() -> Vec<Conditions> {
    let count = std::env::var("PORTREEVE_CEL_CASES").map_or(600, |count| count.parse().unwrap());
    let mut random = random::Conditions::seeded();
    (0..count).map(|_| random.of_an_exception()).collect()
}

/// What people write, and the deepest nesting that is allowed.
fn everyday_exceptions(native: bool) -> Vec<Conditions> {
    let safe = include_str!("../../../../src/exceptions/cel/tests/safe.cel");
    let not_native = include_str!("../../../../src/exceptions/cel/tests/not-native.cel");
    let (brackets, sum) = ("(".repeat(60), "1 + ".repeat(60));
    let deepest = format!("{brackets}{sum}1{} == 1", ")".repeat(60));
    let lines = safe.lines().chain(not_native.lines().filter(|_| !native));
    let confined = |line| vec![format!("{ADVISED} && ({line})")];
    lines.chain([&*deepest]).map(confined).collect()
}

fn exception(name: &str, policy: &str, conditions: &Conditions) -> Value {
    let conditions: Vec<_> = conditions.iter().map(String::as_str).collect();
    cel_exception("shop", name, policy, &conditions)
}

/// Matches the creation and update of Pods, or else every request.
fn policy(name: &str, matches_everything: bool) -> Value {
    if matches_everything {
        return validating_policy(name, &["*", "pods/exec"]);
    }
    let mut policy = validating_policy(name, &["pods"]);
    let rule = &mut policy["spec"]["matchConstraints"]["resourceRules"][0];
    rule["operations"] = json!(["CREATE", "UPDATE"]);
    policy
}

/// Those that `check` admits and those that it refuses, each judged beside its own copy of `policy`.
async fn sorted(exceptions: Vec<Conditions>, policy: &Value) -> [Vec<Conditions>; 2] {
    let mut sorted = [Vec::new(), Vec::new()];
    for exceptions in exceptions.chunks(1000) {
        let mut objects = vec![guardrail("default", json!({}))];
        for (index, conditions) in exceptions.iter().enumerate() {
            let (name, mut policy) = (format!("e{index}"), policy.clone());
            policy["metadata"]["name"] = json!(name);
            objects.extend([policy, exception(&name, &name, conditions)]);
        }
        let verdicts = check(&objects).await;
        assert_eq!(verdicts.len(), exceptions.len());
        for (index, (verdict, conditions)) in verdicts.iter().zip(exceptions).enumerate() {
            assert_eq!(verdict["name"], format!("e{index}"));
            sorted[usize::from(verdict["allowed"] != true)].push(conditions.clone());
        }
    }
    sorted
}

/// Half of the random exceptions and the everyday ones, of which a good share must be admitted.
async fn admitted_and_refused(policy: &Value, second_half: bool) -> [Vec<Conditions>; 2] {
    let random = random_exceptions().into_iter();
    let random: Vec<_> = random.skip(second_half.into()).step_by(2).collect();
    let all = random.len();
    let [mut admitted, refused] = sorted(random, policy).await;
    println!("of {all} random exceptions, {} admitted", admitted.len());
    assert!(admitted.len() * 5 >= all && refused.len() * 5 >= all);
    if second_half {
        let native = policy["spec"]["autogen"].is_object();
        let [everyday, unexpected] = sorted(everyday_exceptions(native), policy).await;
        assert!(unexpected.is_empty(), "{unexpected:#?}");
        admitted.extend(everyday);
    }
    [admitted, refused]
}

#[tokio::test]
async fn what_is_admitted_compiles_in_kyverno_and_changes_nothing_elsewhere() {
    // Exceptions share a policy, since the CLI sets each policy up anew for each resource.
    let (mut policies, mut exceptions, mut batches) = (Vec::new(), Vec::new(), Vec::new());
    for everything in [false, true] {
        let [admitted, _] = admitted_and_refused(&policy("any", everything), everything).await;
        for batch in admitted.chunks(20) {
            let name = format!("p{}", policies.len());
            for conditions in batch {
                let own_name = format!("e{}", exceptions.len());
                exceptions.push(exception(&own_name, &name, conditions));
            }
            policies.push(policy(&name, everything));
            batches.push((name, batch.to_vec()));
        }
    }
    // In its own namespace a batch mostly ends in an error, so this shows that exceptions apply.
    policies.push(policy("alone", false));
    exceptions.push(exception("alone", "alone", &vec![ADVISED.to_owned()]));
    // One expression that does not compile would end the run without a report.
    let outcomes = kyverno(&policies, &exceptions, "ann", &["ops"], "CREATE").await;
    for (name, batch) in batches {
        let of_policy = outcomes.iter().filter(|outcome| outcome.policy == name);
        let (own, elsewhere): (Vec<_>, Vec<_>) = of_policy.partition(|o| o.namespace == "shop");
        assert!(
            !own.is_empty() && elsewhere.len() >= 3,
            "{name} was not run"
        );
        let changed: Vec<_> = elsewhere.iter().filter(|o| o.result != "fail").collect();
        assert!(changed.is_empty(), "{changed:#?} under {batch:#?}");
    }
    let is_exempt = |o: &Outcome| o.policy == "alone" && o.result == "skip";
    assert!(outcomes.iter().any(is_exempt));
}

#[tokio::test]
async fn what_is_admitted_for_a_mutating_policy_compiles_in_kyverno() {
    let mut policy = policy("mutates", false);
    policy["kind"] = json!("MutatingPolicy");
    let label = "Object{metadata: Object.metadata{labels: {'seen': 'yes'}}}";
    policy["spec"] = json!({
        "matchConstraints": policy["spec"]["matchConstraints"],
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": label}}],
    });
    let own = "object.?metadata.?namespace.orValue('') == 'shop'";
    let everyday = everyday_exceptions(false).into_iter().flatten();
    let expressions = everyday.map(|it| it.replacen(ADVISED, own, 1));
    let mut exceptions = Vec::new();
    for expression in expressions.chain([ADVISED.to_owned()]) {
        let name = format!("e{}", exceptions.len());
        let mut exception = exception(&name, "mutates", &vec![expression]);
        exception["spec"]["policyRefs"][0]["kind"] = json!("MutatingPolicy");
        exceptions.push(exception);
    }
    let context = [guardrail("default", json!({})), policy.clone()];
    let verdicts = check(&[&context[..], &exceptions].concat()).await;
    let last = verdicts.last().unwrap();
    assert!(last["findings"].to_string().contains(own), "{last}");
    let mut allowed = verdicts.iter().map(|verdict| verdict["allowed"] == true);
    exceptions.retain(|_| allowed.next().unwrap());
    assert!(exceptions.len() > 20);
    let outcomes = kyverno(&[policy], &exceptions, "ann", &[], "CREATE").await;
    let elsewhere: Vec<_> = outcomes.iter().filter(|o| o.namespace != "shop").collect();
    let is_mutated = |outcome: &&Outcome| outcome.result == "pass";
    assert!(
        elsewhere.len() >= 3 && elsewhere.iter().all(is_mutated),
        "{elsewhere:?}"
    );
}

#[tokio::test]
async fn a_refusal_names_the_condition_and_what_to_write() {
    let cases = [
        ("http.Post('', object).ok == true", "read only object, "),
        ("request.userinfo.username == 'ci'", "\"userInfo\"?"),
        ("object.metadata.name.matches('*-old')", "write .* for *"),
        ("object.metadata.namespace == 'shop'", ADVISED),
    ];
    for (expression, advice) in cases {
        let conditions = vec!["true".to_owned(), expression.to_owned()];
        let objects = [
            guardrail("default", json!({})),
            policy("labels", true),
            exception("mine", "labels", &conditions),
        ];
        let verdict = check(&objects).await.remove(0);
        assert_eq!(verdict["allowed"], false, "{verdict:#}");
        let mut findings = verdict["findings"].as_array().unwrap().iter();
        let advises = |finding: &Value| {
            finding["id"] == "exception-expression"
                && finding["path"] == "spec.matchConditions[1].expression"
                && finding["message"].as_str().unwrap().contains(advice)
        };
        assert!(findings.any(advises), "{verdict:#}");
    }
}
