use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::*;
use crate::{
    iam_sync::fixtures::{annotated, created_at},
    model::Rule,
    policy::escalations,
    role::iamrole::parsed::PAUSED,
};

const MAKE: [&str; 2] = ["iam:PassRole", "lambda:CreateFunction"];
const CALL: [&str; 1] = ["lambda:InvokeFunction"];
const READ: [&str; 1] = ["s3:GetObject"];

fn allow(actions: &[&str], resource: &str) -> Value {
    json!({"Effect": "Allow", "Action": actions, "Resource": resource})
}

fn with_statements(name: &str, age: i64, statements: Value) -> ParsedIamrole {
    let role = ParsedIamrole::take_from(&mut json!({
        "metadata": {"namespace": "shop", "name": name,
            "annotations": {"iam.amazonaws.com/irsa-service-account": name}},
        "spec": {"PolicyDocument": {"Statement": statements}},
    }));
    created_at(role, age)
}

fn role(name: &str, age: i64, actions: &[&str]) -> ParsedIamrole {
    with_statements(name, age, allow(actions, "*"))
}

/// As the controller leaves it.
fn synced(mut role: ParsedIamrole) -> ParsedIamrole {
    let record = role.actions_once_written(&Arc::default()).unwrap();
    role.recorded.escalation = Some(policy::EscalationActions::from_record(&record));
    role.recorded.id = Some("AROA1".into());
    in_state(role, "Ready")
}

fn in_state(mut role: ParsedIamrole, state: &str) -> ParsedIamrole {
    role.recorded.state = Some(state.into());
    role
}

/// The stored role, with another's spec that has not reached IAM.
fn edited(stored: &ParsedIamrole, to: ParsedIamrole) -> ParsedIamrole {
    ParsedIamrole {
        spec: to.spec,
        ..stored.clone()
    }
}

fn rules(specs: &[Value]) -> Rules {
    let ceiling = json!({"Statement": {"Effect": "Allow", "NotAction": "kms:*", "Resource": "*"}});
    let stored = |spec: &Value| {
        let mut spec = spec.clone();
        spec["ceiling"] = ceiling.clone();
        spec["allowRetainAndPause"] = true.into();
        Arc::new(Guardrail::read(
            &json!({"metadata": {"name": "teams"}, "spec": spec}),
        ))
    };
    Rules {
        guardrails: specs.iter().map(stored).collect(),
        ..Rules::default()
    }
}

fn shared(roles: &[ParsedIamrole]) -> Vec<Arc<ParsedIamrole>> {
    roles.iter().cloned().map(Arc::new).collect()
}

fn found(
    role: &ParsedIamrole,
    on: Trigger,
    stored: &NamespaceRoles,
    rules: &Rules,
) -> Vec<Finding> {
    let subject = RoleInNamespace {
        role,
        namespace: &NamespaceInfo::named("shop"),
        stored,
    };
    let mut findings = judge(subject, on, rules).findings;
    findings.retain(|finding| finding.rule == Rule::IamEscalation);
    findings
}

/// Why admission refuses the write, if it does.
fn refusal(role: &ParsedIamrole, stored: &[ParsedIamrole]) -> Option<String> {
    let before = stored.iter().find(|it| it.key == role.key);
    let trigger = before.map_or(Trigger::Create, |before| Trigger::Update { before });
    let stored = NamespaceRoles::new(shared(stored));
    let findings = found(role, trigger, &stored, &rules(&[json!({})]));
    findings
        .iter()
        .find(|it| it.refuses())
        .map(Finding::to_string)
}

fn refused_among(stored: &NamespaceRoles, roles: &[ParsedIamrole], on: Trigger) -> Vec<String> {
    let rules = rules(&[json!({})]);
    let is_refused =
        |role: &&ParsedIamrole| found(role, on, stored, &rules).iter().any(Finding::refuses);
    let refused = roles.iter().filter(is_refused);
    refused.map(|role| role.key.name.clone()).collect()
}

fn held_back(roles: &[ParsedIamrole]) -> Vec<String> {
    refused_among(&NamespaceRoles::new(shared(roles)), roles, Trigger::Sync)
}

fn refused_in_files(roles: &[ParsedIamrole]) -> Vec<String> {
    let stored = NamespaceRoles::applied_in_order(shared(roles));
    refused_among(&stored, roles, Trigger::Create)
}

#[test]
fn the_write_that_completes_a_path_is_refused_and_names_the_other_roles() {
    let stored = [
        role("passer", 1, &["iam:PassRole"]),
        synced(role("maker", 2, &["lambda:CreateFunction"])),
        role("reader", 3, &READ),
    ];
    let caller = with_statements("caller", 4, json!([allow(&READ, "*"), allow(&CALL, "*")]));
    assert_eq!(
        refusal(&caller, &stored).unwrap(),
        "spec.PolicyDocument.Statement[1].Action[0]: with lambda:InvokeFunction, and \
         lambda:CreateFunction of the Iamrole \"maker\", and iam:PassRole of the Iamrole \
         \"passer\", any pod of the namespace can pass a role to Lambda (pass-a-role-to-lambda), a \
         privilege escalation that guardrail \"teams\" does not allow (allowEscalation); remove \
         one of these actions, or move a role to another namespace"
    );
    assert_eq!(refusal(&caller, &stored[1..]), None);
}

#[test]
fn a_deny_binds_only_its_own_role() {
    let no_passing = json!({"Effect": "Deny", "Action": "iam:*", "Resource": "*"});
    let careful =
        |name, actions| with_statements(name, 1, json!([allow(actions, "*"), no_passing]));
    assert!(refusal(&careful("caller", &CALL), &[role("maker", 1, &MAKE)]).is_some());
    assert!(refusal(&role("caller", 2, &CALL), &[careful("maker", &MAKE)]).is_none());
}

#[test]
fn a_role_is_not_blamed_for_a_path_that_owes_it_nothing() {
    let admin = synced(role("admin", 1, &["iam:PassRole", "lambda:*"]));
    let stored = [admin, role("caller", 2, &CALL)];
    assert_eq!(refusal(&stored[1], &stored[..1]), None);
    assert_eq!(held_back(&stored), ["admin"]);
}

#[test]
fn of_stored_roles_only_the_newest_is_held_back() {
    let raced = [role("z-maker", 1, &MAKE), role("a-caller", 2, &CALL)];
    assert_eq!(held_back(&raced), ["a-caller"]);
    assert_eq!(held_back(&raced.clone().map(synced)), ["a-caller"]);
    // As an earlier release left them, and as they stand while no guardrail opens the namespace.
    for state in ["Ready", "PolicyNotAllowed"] {
        let unrecorded = raced.clone().map(|role| {
            let mut role = in_state(synced(role), state);
            role.recorded.escalation = None;
            role
        });
        assert_eq!(held_back(&unrecorded), ["a-caller"]);
    }
}

#[test]
fn an_older_role_that_is_edited_to_complete_a_path_is_the_one_held_back() {
    let (old, caller) = (
        synced(role("old", 1, &READ)),
        synced(role("caller", 2, &CALL)),
    );
    let widened = edited(&old, role("old", 1, &MAKE));
    assert!(
        refusal(&widened, &[old, caller.clone()])
            .unwrap()
            .contains("\"caller\"")
    );
    assert_eq!(held_back(&[widened, caller]), ["old"]);
}

#[test]
fn a_neighbour_counts_for_what_it_still_has_in_iam() {
    let (maker, caller) = (synced(role("maker", 1, &MAKE)), role("caller", 2, &CALL));
    let narrowed = edited(&maker, role("maker", 1, &READ));
    let unreadable = edited(&maker, with_statements("maker", 1, json!(7)));
    let deleted = |has_finalizer| ParsedIamrole {
        deleting: true,
        has_finalizer,
        ..narrowed.clone()
    };
    for neighbour in [
        annotated(narrowed.clone(), PAUSED, "true"),
        in_state(narrowed.clone(), "PolicyNotAllowed"),
        in_state(narrowed.clone(), "Error"),
        unreadable,
        deleted(true),
    ] {
        let stored = [neighbour, caller.clone()];
        let why = refusal(&caller, &stored[..1]).unwrap();
        assert!(
            why.contains("that the Iamrole \"maker\" still has in IAM"),
            "{why}"
        );
        assert_eq!(held_back(&stored), ["caller"]);
    }
    assert_eq!(refusal(&caller, &[deleted(false)]), None);
    assert_eq!(refusal(&caller, &[synced(narrowed.clone())]), None);
}

#[test]
fn a_refused_role_that_never_reached_iam_holds_nothing() {
    let past_ceiling = role("maker", 1, &[MAKE[0], MAKE[1], "kms:Decrypt"]);
    let roles = [
        in_state(past_ceiling, "PolicyNotAllowed"),
        role("caller", 2, &CALL),
    ];
    assert_eq!(refusal(&roles[1], &roles[..1]), None);
    assert!(!held_back(&roles).contains(&"caller".into()));
    assert!(!refused_in_files(&roles).contains(&"caller".into()));

    let roles = [
        role("passer", 1, &["iam:PassRole"]),
        role("runner", 2, &["ec2:RunInstances", "lambda:CreateFunction"]),
        role("caller", 3, &CALL),
    ];
    assert_eq!(held_back(&roles), ["runner"]);
    assert_eq!(refused_in_files(&roles), ["runner"]);

    // Under Warn nothing is held back, so the third completes a path too.
    let rules = rules(&[
        json!({"allowEscalation": true}),
        json!({"enforcement": "Warn"}),
    ]);
    let stored = NamespaceRoles::new(shared(&roles));
    let warnings = |role| found(role, Trigger::Sync, &stored, &rules);
    assert_eq!(roles.each_ref().map(|role| warnings(role).len()), [0, 1, 1]);
    assert!(!warnings(&roles[2])[0].refuses());
}

#[test]
fn no_step_is_added_beside_an_iam_role_of_which_nothing_is_known() {
    let mut broken = with_statements("broken", 1, json!(7));
    let caller = role("caller", 2, &CALL);
    assert_eq!(refusal(&caller, &[broken.clone()]), None);
    broken.recorded.id = Some("AROA1".into());
    let stored = [broken, synced(caller.clone())];
    let why = refusal(&caller, &stored[..1]).unwrap();
    assert!(why.contains("the Iamrole \"broken\" has in IAM, as its policy cannot be read"));
    assert_eq!(refusal(&role("reader", 2, &READ), &stored), None);
    assert_eq!(refusal(&role("broken", 1, &CALL), &stored), None);
    assert!(held_back(&stored).is_empty());
}

#[test]
fn a_narrowing_is_always_admitted() {
    let own = "arn:aws:iam::111122223333:role/shop-job";
    let maker = |more: &[&str], passed| {
        let statements = json!([allow(&MAKE[..1], passed), allow(more, "*")]);
        with_statements("maker", 1, statements)
    };
    let stored = [
        maker(&[MAKE[1]], own),
        role("caller", 2, &[CALL[0], "s3:*"]),
        role("tagger", 3, &["iam:TagRole", "s3:*"]),
    ];
    let stored = stored.map(synced);
    let is_admitted = |role| refusal(&role, &stored).is_none();
    assert!(is_admitted(role("caller", 2, &[CALL[0], READ[0]])));
    assert!(is_admitted(role("tagger", 3, &["iam:TagRole"])));
    // What a held-back role adds would never reach IAM.
    assert!(!is_admitted(role("caller", 2, &[CALL[0], "sqs:*"])));
    assert!(!is_admitted(role("tagger", 3, &["iam:TagRole", "sqs:*"])));
    // The older role goes on with its work, but may not widen its part of the path.
    assert!(is_admitted(maker(&[MAKE[1], "sqs:*"], own)));
    assert!(!is_admitted(maker(&[MAKE[1]], "*")));
}

#[test]
fn a_split_path_is_confined_only_if_every_role_is() {
    let stack = "arn:aws:cloudformation:*:*:stack/shop-api/*";
    let step = |name, action, on| with_statements(name, 1, allow(&[action], on));
    let plan = |on| step("plan", "cloudformation:CreateChangeSet", on);
    let run = |on| step("run", "cloudformation:ExecuteChangeSet", on);
    assert!(refusal(&run("*"), &[plan(stack)]).is_some());
    assert!(refusal(&run(stack), &[synced(plan("*"))]).is_some());
    let stored = NamespaceRoles::new(shared(&[synced(plan(stack))]));
    let warnings = found(&run(stack), Trigger::Create, &stored, &rules(&[json!({})]));
    assert!(!warnings[0].refuses() && warnings[0].message.contains("run-a-change-set"));
}

#[test]
fn among_files_a_harmless_copy_hides_no_other_of_its_name() {
    let undated = |name, actions: &[&str]| ParsedIamrole {
        created: None,
        ..role(name, 0, actions)
    };
    let (harmless, maker) = (undated("maker", &READ), undated("maker", &MAKE));
    let caller = undated("caller", &CALL);
    let files = [harmless.clone(), caller.clone(), maker.clone()];
    assert_eq!(refused_in_files(&files), ["maker"]);
    let files = [
        harmless,
        undated("caller", &READ),
        maker.clone(),
        caller.clone(),
    ];
    assert_eq!(refused_in_files(&files), ["caller"]);
    assert_eq!(
        refused_in_files(&[maker.clone(), caller, maker]),
        ["caller"]
    );
}

#[test]
fn admission_analyses_a_neighbour_once_and_only_if_it_could_matter() {
    let roles = shared(&Vec::from_iter(
        (0..300).map(|n| role(&format!("r{n}"), n, &MAKE)),
    ));
    let admit = |actions: &[&str]| {
        let stored = NamespaceRoles::new(roles.clone());
        found(
            &role("new", 300, actions),
            Trigger::Create,
            &stored,
            &rules(&[json!({})]),
        )
    };
    assert!(admit(&READ).is_empty());
    assert!(!roles.iter().any(|role| role.escalation.is_analysed()));
    assert!(admit(&CALL)[0].message.contains("\"r0\""));
    assert!(roles.iter().all(|role| role.escalation.is_analysed()));
}

/// The oracle joins the admitted roles into one policy, and asks about that alone.
#[test]
fn admission_the_controller_and_files_agree_and_leave_no_path_open() {
    let actions = [
        "iam:PassRole",
        "lambda:CreateFunction",
        "lambda:InvokeFunction",
        "ec2:ModifyInstanceAttribute",
        "ec2:StopInstances",
        "ec2:StartInstances",
        "glue:CreateJob",
        "glue:StartJobRun",
        "s3:GetObject",
    ];
    let resources = ["*", "*", "arn:aws:ec2:*:*:instance/i-0123abcd"];
    let (mut random, mut refusals) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..60 {
        let (mut all, mut admitted, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        let mut granted = Vec::new();
        for age in 0..6 {
            let count = random.random_range(1..4);
            let grant = |_| {
                let action = actions.choose(&mut random).unwrap();
                allow(&[action], resources.choose(&mut random).unwrap())
            };
            let statements: Vec<_> = (0..count).map(grant).collect();
            let new = with_statements(&format!("r{}", 9 - age), age, json!(statements));
            let together = [&granted[..], &statements].concat();
            let joined = with_statements("all", 0, json!(together)).policy().unwrap();
            let is_open = escalations(&joined, &Default::default())
                .iter()
                .any(|path| !path.confined);
            assert_eq!(refusal(&new, &admitted).is_some(), is_open, "{together:?}");
            all.push(new.clone());
            if is_open {
                refused.push(new.key.name);
            } else {
                granted = together;
                admitted.push(if random.random() { synced(new) } else { new });
            }
        }
        assert_eq!(held_back(&all), refused);
        assert_eq!(refused_in_files(&all), refused);
        assert!(held_back(&admitted).is_empty());
        refusals += refused.len();
    }
    assert!((30..300).contains(&refusals), "{refusals}");
}

#[test]
fn a_path_of_one_role_is_refused_unless_allowed_or_confined() {
    let statements = json!([
        allow(&["ec2:RunInstances"], "*"),
        allow(&["iam:Pass*"], "*")
    ]);
    let (runner, nobody) = (
        with_statements("runner", 1, statements),
        NamespaceRoles::default(),
    );
    let says = "spec.PolicyDocument.Statement[1].Action[0]: with iam:PassRole and ec2:RunInstances \
                the role can pass a role to EC2 (pass-a-role-to-ec2), a privilege escalation";
    assert!(refusal(&runner, &[]).unwrap().starts_with(says));
    let judged = |role, rules: &Rules| found(role, Trigger::Create, &nobody, rules);
    assert_eq!(
        judged(&runner, &rules(&[json!({"allowEscalation": true})])),
        []
    );

    let config_map_alone = Rules {
        settings: settings(&[]),
        ..Rules::default()
    };
    let advice = judged(&runner, &config_map_alone);
    assert!(!advice[0].refuses() && advice[0].to_string().starts_with(says));

    let own = allow(
        &["sts:AssumeRole"],
        "arn:aws:iam::111122223333:role/shop-reader",
    );
    let reader = with_statements("reader", 1, own);
    let warnings = judged(&reader, &rules(&[json!({})]));
    assert!(!warnings[0].refuses() && warnings[0].message.contains("assume-another-role"));

    let admin = role("admin", 1, &["*"]);
    assert_eq!(judged(&admin, &rules(&[json!({})])).len(), 3);
}
