//! Takes from a trust policy whom only an expired exemption admitted.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{PRINCIPAL_ARN, Requirement, TrustRules, lets_in};
use crate::{
    model::{Budget, FieldPath},
    policy::{
        Constraint, Kind, Pattern, Policy, Principal, PrincipalKind, Statement, condition_block,
    },
    role::{
        document,
        guardrail::{CutError, Evaluation},
    },
};

/// What becomes of one principal of one statement.
enum Fate {
    Stays,
    Goes,
    /// It stays under the conditions of this statement.
    Confined(Statement),
}

struct Revocation<'a> {
    /// The rules without the expired exemption, and with it.
    now: &'a TrustRules,
    before: TrustRules,
    expired: &'a TrustRules,
    policy: &'a Policy,
    evaluation: &'a Evaluation<'a>,
}

impl TrustRules {
    /// The policy's statements once `expired` admits nobody. Those that `is_judged` denies stay.
    pub fn revoke(
        &self,
        expired: &Self,
        trust: &Value,
        is_judged: impl Fn(&Value) -> bool,
        evaluation: &Evaluation,
    ) -> Result<Vec<Value>, CutError> {
        let policy = Policy::parse(trust, Kind::Trust, &FieldPath::default());
        let policy = policy.map_err(|_| CutError::Unreadable)?;
        let now = self.with_exemptions(evaluation);
        let mut before = Self::clone(&now);
        before.extend(expired);
        let revocation = Revocation {
            now: &now,
            before,
            expired,
            policy: &policy,
            evaluation,
        };
        let mut statements = Vec::new();
        for (written, statement) in document::statements(trust).iter().zip(&policy.statements) {
            if statement.allows && lets_in(statement, evaluation) && is_judged(written) {
                statements.extend(revocation.statements(written, statement)?);
            } else {
                statements.push(written.clone());
            }
        }
        if evaluation.budget.is_spent() {
            return Err(CutError::TooIntricate);
        }
        Ok(statements)
    }
}

impl Revocation<'_> {
    fn statements(&self, written: &Value, allow: &Statement) -> Result<Vec<Value>, CutError> {
        let (mut staying, mut confined) = (Vec::new(), Vec::new());
        for who in &allow.principals {
            match self.fate(who, allow)? {
                Fate::Stays => staying.push(who),
                Fate::Goes => {}
                Fate::Confined(narrower) => {
                    let mut fields = naming(written, &[who]);
                    let conditions = narrower.conditions.iter().map(AsRef::as_ref);
                    fields.insert("Condition".into(), condition_block(conditions));
                    confined.push(fields);
                }
            }
        }
        if staying.len() == allow.principals.len() {
            return Ok(vec![written.clone()]);
        }
        let rest = (!staying.is_empty()).then(|| naming(written, &staying));
        let mut statements: Vec<_> = rest.into_iter().chain(confined).collect();
        for fields in statements.iter_mut().skip(1) {
            fields.remove("Sid");
        }
        Ok(statements.into_iter().map(Value::from).collect())
    }

    fn fate(&self, who: &Principal, allow: &Statement) -> Result<Fate, CutError> {
        let passes = |rules: &TrustRules, allow: &Statement| {
            rules
                .judge_principal(who, allow, self.policy, self.evaluation)
                .is_none()
        };
        if passes(self.now, allow) {
            return Ok(Fate::Stays);
        }
        if !passes(&self.before, allow) {
            // A guardrail has been tightened as well, and what it no longer allows has to stay.
            let none = TrustRules::default().requirement(who, self.evaluation);
            let mut by_exemption = self.expired.requirement(who, self.evaluation);
            if let (Requirement::Confine { values, .. }, Requirement::Confine { values: own, .. }) =
                (&mut by_exemption, none)
            {
                values.retain(|value| !own.contains(value));
            }
            return match confined(allow, by_exemption) {
                (None, true) => Ok(Fate::Stays),
                _ => Err(CutError::TooIntricate),
            };
        }
        match confined(allow, self.now.requirement(who, self.evaluation)) {
            (None, true) => Ok(Fate::Goes),
            (Some(narrower), true) if passes(self.now, &narrower) => Ok(Fate::Confined(narrower)),
            _ => Err(CutError::TooIntricate),
        }
    }
}

/// The statement for those who meet the requirement, if any can, and whether that is exact.
fn confined(allow: &Statement, requirement: Requirement) -> (Option<Statement>, bool) {
    let Requirement::Confine {
        key, values, given, ..
    } = requirement
    else {
        return (None, true);
    };
    let mut limit = Constraint::condition(&key, values);
    limit.spelling.operator = if key == PRINCIPAL_ARN {
        "ArnLike"
    } else {
        "StringLike"
    }
    .into();
    let given = given.map(|given| Constraint::condition(&key, vec![given]));
    let (possible, is_exact) = allow
        .without_principals()
        .when(given)
        .with_condition(&limit);
    if limit.patterns().is_empty() || possible.is_none() {
        return (None, is_exact);
    }
    // A list of plain values only has to lose some.
    let (mut narrower, budget) = (allow.without_principals(), Budget::default());
    let is_plain_list = |it: &&mut Arc<Constraint>| {
        it.subject == limit.subject
            && !it.negated
            && !it.if_absent
            && it.patterns().iter().all(|value| value.glob.is_literal())
    };
    if let Some(list) = narrower.conditions.iter_mut().find(is_plain_list) {
        let is_allowed = |value: &&Pattern| limit.passes(&value.text, &budget);
        *list = list
            .with_patterns(list.patterns().iter().filter(is_allowed).cloned().collect())
            .into();
        return (Some(narrower), true);
    }
    narrower.with_condition(&limit)
}

/// The statement as it was written, with only these principals.
fn naming(written: &Value, principals: &[&Principal]) -> Map<String, Value> {
    let mut kinds = Map::new();
    for who in principals {
        let kind = match who.kind {
            PrincipalKind::Bare | PrincipalKind::Aws => "AWS",
            PrincipalKind::Federated => "Federated",
            PrincipalKind::Service => "Service",
        };
        if let Value::Array(names) = kinds.entry(kind).or_insert(Value::Array(Vec::new())) {
            names.push(who.name.clone().into());
        }
    }
    let mut fields = written.as_object().cloned().unwrap_or_default();
    fields.insert("Principal".into(), kinds.into());
    fields
}
