//! Who may assume a role. Each principal is either listed by the guardrail, or must be confined
//! by the statement's conditions, which is a `within` question like any other.

mod read;
mod revoke;
mod session_tags;

use std::borrow::Cow;

use self::read::ListedProvider;
use super::{AllowedTrust, Evaluation, quote_first_few};
use crate::{
    model::{
        Finding, Rule,
        arn::{Arn, partitions},
        quoted,
    },
    policy::{
        ASSUME, Breach, Constraint, Dialect, Form, Pattern, Policy, Principal, PrincipalKind,
        Provider, Question, Statement, TemplateValues, whole_account,
    },
};

const PRINCIPAL_ARN: &str = "aws:PrincipalArn";
const POD_NAMESPACE: &str = "aws:RequestTag/kubernetes-namespace";
const MOST_FINDINGS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrustRules {
    principals: Vec<Pattern>,
    services: Vec<Pattern>,
    /// Each provider and its subjects.
    federated: Vec<(ListedProvider, Vec<Pattern>)>,
}

/// What a guardrail asks of a statement that names some principal.
enum Requirement {
    Nothing,
    /// The statement lets in only those whose `key` matches one of `values`.
    Confine {
        key: String,
        values: Vec<Pattern>,
        /// What the principal itself says about the key.
        given: Option<Pattern>,
        /// Who could assume the role without the condition, as a message names them.
        exposes: &'static str,
    },
    /// The principal is refused, whatever conditions the statement has.
    Refuse(Finding),
}

/// Applies the rules for principals, if there are any, and those for session tags.
pub fn judge(
    rules: Option<&TrustRules>,
    policy: Option<&Policy>,
    evaluation: &Evaluation,
) -> Vec<Finding> {
    let Some(policy) = policy else {
        return Vec::new();
    };
    let rules = rules.map(|rules| rules.with_exemptions(evaluation));
    let allows = policy.allows().filter(|allow| lets_in(allow, evaluation));
    let named = allows.flat_map(|allow| allow.principals.iter().map(move |who| (allow, who)));
    let findings = named.filter_map(|(allow, who)| {
        rules
            .as_ref()?
            .judge_principal(who, allow, policy, evaluation)
    });
    let findings = findings.chain(session_tags::judge(policy, evaluation));
    findings.take(MOST_FINDINGS).collect()
}

/// Once the budget is spent nothing can be ruled out, so every statement is judged.
fn lets_in(allow: &Statement, evaluation: &Evaluation) -> bool {
    let budget = &evaluation.budget;
    ASSUME
        .iter()
        .any(|action| allow.action.passes(action, budget))
        || budget.is_spent()
}

impl TrustRules {
    fn with_exemptions(&self, evaluation: &Evaluation) -> Cow<'_, Self> {
        let mut all = Cow::Borrowed(self);
        for exemption in &evaluation.exemptions {
            all.to_mut().extend(&exemption.trust);
        }
        all
    }

    pub fn extend(&mut self, other: &Self) {
        self.principals.extend_from_slice(&other.principals);
        self.services.extend_from_slice(&other.services);
        self.federated.extend_from_slice(&other.federated);
    }

    pub fn allowed(&self, values: &TemplateValues) -> AllowedTrust {
        let texts = |listed: &[Pattern]| {
            let filled = listed.iter().flat_map(|entry| values.patterns(entry));
            filled.map(|entry| entry.text).collect()
        };
        let federated =
            self.federated
                .iter()
                .map(|(provider, subjects)| super::resource::FederatedSpec {
                    provider: provider.to_string(),
                    subjects: texts(subjects),
                });
        AllowedTrust {
            principals: texts(&self.principals),
            services: texts(&self.services),
            federated: federated.collect(),
        }
    }

    fn requirement(&self, who: &Principal, evaluation: &Evaluation) -> Requirement {
        match (who.provider(), who.kind) {
            (Some(provider), _) => self.provider_requirement(who, provider, evaluation),
            (None, PrincipalKind::Service) => self.service_requirement(who, evaluation),
            (None, _) => self.identity_requirement(who, evaluation),
        }
    }

    fn judge_principal(
        &self,
        who: &Principal,
        allow: &Statement,
        policy: &Policy,
        evaluation: &Evaluation,
    ) -> Option<Finding> {
        let (key, values, given, exposes) = match self.requirement(who, evaluation) {
            Requirement::Nothing => return None,
            Requirement::Refuse(finding) => return Some(finding),
            Requirement::Confine {
                key,
                values,
                given,
                exposes,
            } => (key, values, given, exposes),
        };
        let given = given.map(|given| Constraint::condition(&key, vec![given]));
        let confined = confined_to(Constraint::condition(&key, values.clone()));
        let breach = first_breach(who, allow, given, policy, &confined, evaluation)?;

        let (name, guardrail) = (quoted(&who.name), &evaluation.guardrail);
        if let Some(template) = confined.allows().find_map(Statement::unfilled) {
            return Some(evaluation.unknown_template(who.path.clone(), &name, template));
        }
        let problem = match (&breach.example, &breach.doubt) {
            (Err(reason), _) => format!("cannot be shown to keep {guardrail}: {reason}"),
            (Ok(_), Some((doubted, why))) => format!(
                "may let in {exposes}, which {guardrail} does not allow ({doubted} does not count, \
                 because {why})"
            ),
            (Ok(example), None) => {
                let mut context = example.context.iter();
                let shown = context.find(|(name, _)| name.eq_ignore_ascii_case(&key));
                let shown = shown.and_then(|(_, given)| given.values().first());
                let shown = shown.map(|value| format!(", such as {}", quoted(value)));
                format!(
                    "lets in {exposes}{}, which {guardrail} does not allow",
                    shown.unwrap_or_default()
                )
            }
        };
        let way_out = match values.as_slice() {
            [] => "it lists no trust.principals, so remove this one".to_owned(),
            values => format!(
                "add a condition that limits {key} to {}",
                quote_first_few(values.iter().map(|value| value.text.as_str()))
            ),
        };
        Some(refusal(who, format!("{problem}; {way_out}")))
    }

    fn identity_requirement(&self, who: &Principal, evaluation: &Evaluation) -> Requirement {
        let listed = filled(&self.principals, evaluation);
        let confine = |values, given, exposes| Requirement::Confine {
            key: PRINCIPAL_ARN.into(),
            values,
            given,
            exposes,
        };
        if who.is_anyone() {
            return confine(listed, None, "anyone, in any AWS account");
        }
        let Some(account) = whole_account(&who.name) else {
            let is_listed = |role: String| {
                listed
                    .iter()
                    .any(|it| it.matches(&role, &evaluation.budget))
            };
            if role_of_session(&who.name).is_some_and(is_listed) {
                return Requirement::Nothing;
            }
            return require_listed(who, &who.name, &listed, "trust.principals", evaluation);
        };
        let is_covered = |partition: &str| {
            let all = Pattern::plain(&format!("arn:{partition}:iam::{account}:*"), Form::Arn);
            listed
                .iter()
                .any(|entry| entry.glob.covers(&all.glob, &evaluation.budget))
        };
        let is_listed = match Arn::parse(&who.name) {
            Some(arn) => is_covered(arn.partition),
            None => partitions().any(is_covered),
        };
        if is_listed {
            return Requirement::Nothing;
        }
        let members = Pattern::plain(&format!("arn:*:*::{account}:*"), Form::Arn);
        confine(listed, Some(members), "every identity of that account")
    }

    fn service_requirement(&self, who: &Principal, evaluation: &Evaluation) -> Requirement {
        if who.is_pod_identity() {
            return Requirement::Confine {
                key: POD_NAMESPACE.into(),
                values: vec![own_pattern("{{namespace}}", Form::Exact, evaluation)],
                given: None,
                exposes: "pods of other namespaces",
            };
        }
        let (name, listed) = (who.name.to_lowercase(), filled(&self.services, evaluation));
        require_listed(who, &name, &listed, "trust.services", evaluation)
    }

    fn provider_requirement(
        &self,
        who: &Principal,
        provider: Provider,
        evaluation: &Evaluation,
    ) -> Requirement {
        let key = match provider {
            Provider::Saml(_) => "SAML:sub".to_owned(),
            Provider::Oidc(host @ "graph.facebook.com") => format!("{host}:id"),
            Provider::Oidc(host @ "www.amazon.com") => format!("{host}:user_id"),
            Provider::Oidc(host) => format!("{host}:sub"),
        };
        let entries = self
            .federated
            .iter()
            .filter(|(listed, _)| listed.names(who));
        let mut values: Vec<_> = entries
            .flat_map(|(_, subjects)| filled(subjects, evaluation))
            .collect();
        let exposes = if is_clusters_issuer(who, evaluation) {
            let own = own_pattern(
                "system:serviceaccount:{{namespace}}:*",
                Form::Like,
                evaluation,
            );
            values.insert(0, own);
            "service accounts of other namespaces"
        } else if values.is_empty() {
            return Requirement::Refuse(unlisted_provider(who, provider, evaluation));
        } else {
            "other subjects of that provider"
        };
        Requirement::Confine {
            key,
            values,
            given: None,
            exposes,
        }
    }
}

/// A session's ARN does not show its role's path, so the role is taken to have none.
fn role_of_session(name: &str) -> Option<String> {
    let arn = Arn::parse(name).filter(|arn| arn.service == "sts")?;
    let (role, _) = arn
        .resource
        .strip_prefix("assumed-role/")?
        .split_once('/')?;
    Some(format!(
        "arn:{}:iam::{}:role/{role}",
        arn.partition, arn.account
    ))
}

/// Finds a request from `who` that this Allow permits, no Deny that names `who` blocks, and
/// `reference` does not allow. `given` is what the principal itself implies about the request.
fn first_breach(
    who: &Principal,
    allow: &Statement,
    given: Option<Constraint>,
    policy: &Policy,
    reference: &Policy,
    evaluation: &Evaluation,
) -> Option<Breach> {
    let denies = policy.denies().filter(|deny| {
        evaluation.budget.spend(8 + deny.principals.len());
        deny.principals.iter().any(|denied| includes(denied, who))
    });
    let asked = [allow.without_principals().when(given)]
        .into_iter()
        .chain(denies.map(Statement::without_principals));
    let asked = Policy::new(asked.collect());
    let steps = |statement: &Statement| 40 * statement.constraints().count();
    evaluation
        .budget
        .spend(asked.statements.iter().map(steps).sum());
    Question::Within
        .breaches(&asked, reference, 1, &evaluation.budget)
        .pop()
}

fn filled(listed: &[Pattern], evaluation: &Evaluation) -> Vec<Pattern> {
    evaluation
        .budget
        .spend(listed.iter().map(|entry| entry.text.len()).sum());
    listed
        .iter()
        .flat_map(|entry| evaluation.template_values.patterns(entry))
        .collect()
}

fn is_clusters_issuer(who: &Principal, evaluation: &Evaluation) -> bool {
    let Some(issuer) = &evaluation.cluster.oidc_issuer else {
        return false;
    };
    let host = issuer
        .strip_prefix("https://")
        .unwrap_or(issuer)
        .trim_end_matches('/');
    who.provider() == Some(Provider::Oidc(host)) && who.name.starts_with("arn:")
}

/// A policy that allows assuming the role only under the condition, and every other action freely.
fn confined_to(condition: Constraint) -> Policy {
    let mut harmless = Constraint::actions(ASSUME);
    harmless.negated = true;
    Policy::new(vec![
        Statement::allow(Constraint::actions(["*"]), Constraint::resource("*")).when([condition]),
        Statement::allow(harmless, Constraint::resource("*")),
    ])
}

/// Whether a Deny's principal is certain to cover an Allow's.
fn includes(denied: &Principal, allowed: &Principal) -> bool {
    let is_identity = matches!(allowed.kind, PrincipalKind::Bare | PrincipalKind::Aws);
    (denied.is_anyone() && is_identity)
        || (denied.kind, &denied.name) == (allowed.kind, &allowed.name)
}

fn refusal(who: &Principal, problem: String) -> Finding {
    Finding::refusal(
        Rule::IamTrust,
        who.path.clone(),
        format!("{} {problem}", quoted(&who.name)),
    )
}

fn require_listed(
    who: &Principal,
    name: &str,
    listed: &[Pattern],
    field: &str,
    evaluation: &Evaluation,
) -> Requirement {
    if listed
        .iter()
        .any(|entry| entry.matches(name, &evaluation.budget))
    {
        return Requirement::Nothing;
    }
    let name = Pattern::plain(name, Form::Exact);
    let near = listed
        .iter()
        .filter(|entry| entry.glob.may_overlap(&name.glob, &evaluation.budget));
    if let Some(template) = near.flat_map(|entry| &entry.glob.variables).next() {
        return Requirement::Refuse(evaluation.unknown_template(
            who.path.clone(),
            &quoted(&who.name),
            &template.name,
        ));
    }
    let lists = match listed {
        [] => format!("it lists no {field}"),
        _ => format!(
            "its {field} are {}",
            quote_first_few(listed.iter().map(|entry| entry.text.as_str()))
        ),
    };
    let guardrail = &evaluation.guardrail;
    Requirement::Refuse(refusal(
        who,
        format!(
            "may assume the role, which {guardrail} does not allow; {lists}, so remove it or ask the platform team for an IamExemption"
        ),
    ))
}

fn unlisted_provider(who: &Principal, provider: Provider, evaluation: &Evaluation) -> Finding {
    let problem = format!(
        "is a provider that {} does not list in trust.federated",
        evaluation.guardrail
    );
    if let Provider::Saml(name) = provider {
        let entry = quoted(&format!("saml-provider/{name}"));
        return refusal(who, format!("{problem}, where it would be {entry}"));
    }
    if !who.name.starts_with("arn:") || evaluation.cluster.oidc_issuer.is_some() {
        return refusal(who, problem);
    }
    let unknown =
        "the cluster's own OIDC issuer is not known (AwsConfig's roles.oidcIssuer sets it)";
    Finding {
        rule: Rule::IamUnknownIdentity,
        ..refusal(who, format!("{problem}, and {unknown}"))
    }
}

/// One of this file's own templates, filled in. Were it malformed, it would match only itself.
fn own_pattern(text: &str, form: Form, evaluation: &Evaluation) -> Pattern {
    let pattern = Pattern::new(text, form, Dialect::TEMPLATES);
    evaluation
        .template_values
        .pattern(&pattern.unwrap_or_else(|_| Pattern::plain(text, Form::Exact)))
}
