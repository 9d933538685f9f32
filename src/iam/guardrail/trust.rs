//! Who may assume a role. Each principal is either listed by the guardrail, or must be confined
//! by the statement's conditions, which is a `within` question like any other.

use super::{
    Hearing, UNKNOWN_PLACE,
    read::{doubtful, invalid},
    resource::TrustSpec,
    some_of,
};
use crate::{
    finding::{FieldPath, Finding, quoted},
    policy::{
        Dialect, Form, Pattern, Policy, Principal, PrincipalKind, Question, Statement, Test,
        arn_fields, whole_account,
    },
};

const ASSUME: [&str; 3] = [
    "sts:AssumeRole",
    "sts:AssumeRoleWithWebIdentity",
    "sts:AssumeRoleWithSAML",
];
const PRINCIPAL_ARN: &str = "aws:PrincipalArn";
const POD_IDENTITY: &str = "pods.eks.amazonaws.com";
const POD_NAMESPACE: &str = "aws:RequestTag/kubernetes-namespace";
const PARTITIONS: [&str; 3] = ["aws", "aws-cn", "aws-us-gov"];
const MOST_FINDINGS: usize = 10;

#[derive(Debug, Default, PartialEq)]
pub struct Trust {
    principals: Vec<Pattern>,
    services: Vec<Pattern>,
    /// Each provider as it was written, without `https://`, and its subjects.
    federated: Vec<(String, Vec<Pattern>)>,
}

/// What a guardrail asks of a statement that names some principal.
enum Demand {
    Nothing,
    /// The statement lets in only those whose `key` matches one of `values`.
    Confine {
        key: String,
        values: Vec<Pattern>,
        /// What the principal itself says about the key.
        given: Option<Pattern>,
        /// Who gets in otherwise.
        exposes: &'static str,
    },
    /// No condition would do.
    Refuse(Finding),
}

impl Trust {
    pub fn read(spec: TrustSpec, problems: &mut Vec<Finding>) -> Self {
        let at = FieldPath::of("spec.trust");
        let principals = spec.principals.iter().map(|entry| principal_pattern(entry));
        let services = spec
            .services
            .iter()
            .map(|entry| match entry.contains(['.', '*']) {
                true => Ok(entry.to_lowercase()),
                false => Err("is not a service; write one like lambda.amazonaws.com"),
            });
        let mut trust = Self {
            principals: patterns(principals, Form::Arn, &at.key("principals"), problems),
            services: patterns(services, Form::Like, &at.key("services"), problems),
            federated: Vec::new(),
        };
        for (index, entry) in spec.federated.into_iter().enumerate() {
            let at = at.key("federated").index(index);
            let provider = entry
                .provider
                .trim_start_matches("https://")
                .trim_end_matches('/');
            if provider.is_empty() || provider.contains(['*', '?', '{']) {
                let message = "must name one provider, without wildcards or templates";
                problems.push(invalid(at.key("provider"), message));
            }
            if entry.subjects.is_empty() {
                let message = "is empty; list the subjects that a role may trust";
                problems.push(invalid(at.key("subjects"), message));
            }
            let subjects = entry.subjects.into_iter().map(Ok);
            let subjects = patterns(subjects, Form::Like, &at.key("subjects"), problems);
            trust.federated.push((provider.to_owned(), subjects));
        }
        trust
    }

    pub fn judge(&self, policy: Option<&Policy>, hearing: &Hearing) -> Vec<Finding> {
        let Some(policy) = policy else {
            return Vec::new();
        };
        // Once the budget is spent nothing can be ruled out, so every statement is judged.
        let lets_in = |allow: &&Statement| {
            ASSUME
                .iter()
                .any(|action| allow.action.passes(action, &hearing.budget))
                || hearing.budget.is_spent()
        };
        let allows = policy.allows().filter(lets_in);
        let named = allows.flat_map(|allow| allow.principals.iter().map(move |who| (allow, who)));
        let findings = named.filter_map(|(allow, who)| self.entry(who, allow, policy, hearing));
        findings.take(MOST_FINDINGS).collect()
    }

    fn entry(
        &self,
        who: &Principal,
        allow: &Statement,
        policy: &Policy,
        hearing: &Hearing,
    ) -> Option<Finding> {
        let demand = match who.kind {
            PrincipalKind::Bare | PrincipalKind::Aws => self.of_identity(who, hearing),
            PrincipalKind::Service => self.of_service(who, hearing),
            PrincipalKind::Federated => self.of_provider(who, hearing),
        };
        let (key, values, given, exposes) = match demand {
            Demand::Nothing => return None,
            Demand::Refuse(finding) => return Some(finding),
            Demand::Confine {
                key,
                values,
                given,
                exposes,
            } => (key, values, given, exposes),
        };
        let given = given.map(|given| Test::condition(&key, vec![given]));
        let denies = policy
            .denies()
            .filter(|deny| deny.principals.iter().any(|d| includes(d, who)));
        hearing.budget.spend(8 * policy.statements.len());
        let asked = [allow.clone().when(given)]
            .into_iter()
            .chain(denies.cloned());
        let confined = confined_to(Test::condition(&key, values.clone()));
        let breaches =
            Question::Within.breaches(&Policy::of(asked.collect()), &confined, 1, &hearing.budget);
        let breach = breaches.first()?;

        let (name, judge) = (quoted(&who.name), &hearing.judge);
        if let Some(template) = confined.allows().find_map(Statement::unfilled) {
            return Some(hearing.unknown(who.path.clone(), &name, template));
        }
        let problem = match (&breach.example, &breach.doubt) {
            (Err(reason), _) => format!("cannot be shown to keep {judge}: {reason}"),
            (Ok(_), Some((doubted, why))) => format!(
                "may let in {exposes}, which {judge} does not allow ({doubted} does not count, \
                 because {why})"
            ),
            (Ok(example), None) => {
                let mut context = example.context.iter();
                let shown = context.find(|(name, _)| name.eq_ignore_ascii_case(&key));
                let shown = shown.and_then(|(_, given)| given.values().first());
                let shown = shown.map(|value| format!(", such as {}", quoted(value)));
                format!(
                    "lets in {exposes}{}, which {judge} does not allow",
                    shown.unwrap_or_default()
                )
            }
        };
        let way_out = match values.as_slice() {
            [] => "it lists no trust.principals".to_owned(),
            values => format!(
                "add a condition that limits {key} to {}",
                some_of(values.iter().map(|value| value.text.as_str()))
            ),
        };
        Some(refusal(who, format!("{problem}; {way_out}")))
    }

    fn of_identity(&self, who: &Principal, hearing: &Hearing) -> Demand {
        let listed: Vec<_> = self
            .principals
            .iter()
            .map(|p| hearing.filling.pattern(p))
            .collect();
        let confine = |values, given, exposes| Demand::Confine {
            key: PRINCIPAL_ARN.into(),
            values,
            given,
            exposes,
        };
        if who.is_anyone() {
            return confine(listed, None, "anyone, in any AWS account");
        }
        let Some(account) = whole_account(&who.name) else {
            return require_listed(who, &who.name, &listed, "trust.principals", hearing);
        };
        let is_covered = |partition| {
            let all = Pattern::plain(&format!("arn:{partition}:iam::{account}:*"), Form::Arn);
            listed
                .iter()
                .any(|entry| entry.glob.covers(&all.glob, &hearing.budget))
        };
        let is_listed = match arn_fields(&who.name) {
            Some([partition, ..]) => is_covered(partition),
            None => PARTITIONS.into_iter().any(is_covered),
        };
        if is_listed {
            return Demand::Nothing;
        }
        let members = Pattern::plain(&format!("arn:*:*::{account}:*"), Form::Arn);
        confine(listed, Some(members), "every identity of that account")
    }

    fn of_service(&self, who: &Principal, hearing: &Hearing) -> Demand {
        let name = who.name.to_lowercase();
        if name.starts_with(POD_IDENTITY) {
            return Demand::Confine {
                key: POD_NAMESPACE.into(),
                values: vec![own_pattern("{{namespace}}", Form::Exact, hearing)],
                given: None,
                exposes: "pods of other namespaces",
            };
        }
        let listed: Vec<_> = self
            .services
            .iter()
            .map(|p| hearing.filling.pattern(p))
            .collect();
        require_listed(who, &name, &listed, "trust.services", hearing)
    }

    fn of_provider(&self, who: &Principal, hearing: &Hearing) -> Demand {
        let resource = arn_fields(&who.name).map_or(who.name.as_str(), |[.., resource]| resource);
        let (provider, key) = match resource.strip_prefix("saml-provider/") {
            Some(name) => (name, "SAML:sub".to_owned()),
            None => match resource.strip_prefix("oidc-provider/").unwrap_or(resource) {
                host @ "graph.facebook.com" => (host, format!("{host}:id")),
                host @ "www.amazon.com" => (host, format!("{host}:user_id")),
                host => (host, format!("{host}:sub")),
            },
        };
        let names = [provider, resource, &who.name];
        let entries = self
            .federated
            .iter()
            .filter(|(listed, _)| names.contains(&listed.as_str()));
        let subjects = entries.flat_map(|(_, subjects)| subjects);
        let mut values: Vec<_> = subjects
            .map(|subject| hearing.filling.pattern(subject))
            .collect();

        let issuer = hearing
            .place
            .oidc_issuer
            .map(|issuer| issuer.trim_end_matches('/'));
        let oidc_host = resource.strip_prefix("oidc-provider/");
        let exposes = if oidc_host.is_some() && oidc_host == issuer {
            let own = own_pattern("system:serviceaccount:{{namespace}}:*", Form::Like, hearing);
            values.insert(0, own);
            "service accounts of other namespaces"
        } else if values.is_empty() {
            return Demand::Refuse(unlisted_provider(who, oidc_host.is_some(), hearing));
        } else {
            "other subjects of that provider"
        };
        Demand::Confine {
            key,
            values,
            given: None,
            exposes,
        }
    }
}

/// Allows every action that lets nobody in, and the rest only under the condition.
fn confined_to(condition: Test) -> Policy {
    let mut harmless = Test::actions(ASSUME);
    harmless.negated = true;
    Policy::of(vec![
        Statement::allow(Test::actions(["*"]), Test::resource("*")).when([condition]),
        Statement::allow(harmless, Test::resource("*")),
    ])
}

/// Whether a Deny's principal surely takes in an Allow's.
fn includes(denied: &Principal, allowed: &Principal) -> bool {
    let is_identity = matches!(allowed.kind, PrincipalKind::Bare | PrincipalKind::Aws);
    (denied.is_anyone() && is_identity)
        || (denied.kind, &denied.name) == (allowed.kind, &allowed.name)
}

fn refusal(who: &Principal, problem: String) -> Finding {
    Finding::refusal(
        "iam-trust",
        who.path.clone(),
        format!("{} {problem}", quoted(&who.name)),
    )
}

fn require_listed(
    who: &Principal,
    name: &str,
    listed: &[Pattern],
    field: &str,
    hearing: &Hearing,
) -> Demand {
    if listed
        .iter()
        .any(|entry| entry.matches(name, &hearing.budget))
    {
        return Demand::Nothing;
    }
    let name = Pattern::plain(name, Form::Exact);
    let near = listed
        .iter()
        .filter(|entry| entry.glob.may_overlap(&name.glob, &hearing.budget));
    if let Some(template) = near.flat_map(|entry| &entry.glob.variables).next() {
        return Demand::Refuse(hearing.unknown(
            who.path.clone(),
            &quoted(&who.name),
            &template.name,
        ));
    }
    let lists = match listed {
        [] => format!("it lists no {field}"),
        _ => format!(
            "its {field} are {}",
            some_of(listed.iter().map(|entry| entry.text.as_str()))
        ),
    };
    let judge = &hearing.judge;
    Demand::Refuse(refusal(
        who,
        format!("may assume the role, which {judge} does not allow; {lists}"),
    ))
}

fn unlisted_provider(who: &Principal, is_oidc: bool, hearing: &Hearing) -> Finding {
    let problem = format!(
        "is a provider that {} does not list in trust.federated",
        hearing.judge
    );
    if !is_oidc || hearing.place.oidc_issuer.is_some() {
        return refusal(who, problem);
    }
    let unknown =
        "the cluster's own OIDC issuer is not known (AwsConfig's roles.oidcIssuer sets it)";
    Finding {
        id: UNKNOWN_PLACE.into(),
        ..refusal(who, format!("{problem}, and {unknown}"))
    }
}

/// One of this file's own templates, filled in. Were it malformed, it would match only itself.
fn own_pattern(text: &str, form: Form, hearing: &Hearing) -> Pattern {
    let pattern = Pattern::parse(text, form, Dialect::TEMPLATES);
    hearing
        .filling
        .pattern(&pattern.unwrap_or_else(|_| Pattern::plain(text, Form::Exact)))
}

/// An account's ID and its `:root` ARN both stand for every identity in it.
fn principal_pattern(entry: &str) -> Result<String, &'static str> {
    match arn_fields(entry) {
        Some([partition, "iam", "", account, "root"]) => {
            Ok(format!("arn:{partition}:*::{account}:*"))
        }
        Some(_) => Ok(entry.to_owned()),
        None if entry == "*" => Ok(entry.to_owned()),
        None if entry == "{{account}}" || whole_account(entry).is_some() => {
            Ok(format!("arn:*:*::{entry}:*"))
        }
        None => Err("is neither a 12-digit account nor an ARN like arn:aws:iam::ACCOUNT:role/NAME"),
    }
}

fn patterns(
    entries: impl Iterator<Item = Result<String, &'static str>>,
    form: Form,
    at: &FieldPath,
    problems: &mut Vec<Finding>,
) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for (index, entry) in entries.enumerate() {
        let entry = entry.map_err(String::from);
        match entry.and_then(|text| Pattern::parse(&text, form, Dialect::TEMPLATES)) {
            Ok(pattern) => {
                let is_open = pattern.text == "*";
                problems
                    .extend(is_open.then(|| doubtful(at.index(index), "lets a team trust anyone")));
                patterns.push(pattern);
            }
            Err(problem) => problems.push(invalid(at.index(index), problem)),
        }
    }
    patterns
}
