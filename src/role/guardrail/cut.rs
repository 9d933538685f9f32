//! Cuts a role's policies down: to what a guardrail allows, or by what an expired exemption
//! admitted.

use serde_json::Value;

use super::{Evaluation, Exemption, Guardrail, OpenPath, RoleContext, trust::TrustRules};
use crate::{
    model::{Budget, FieldPath},
    policy::{
        Bounds, Ceiling, EscalationActions, EscalationScope, Kind, Narrowed, NoValue, Place,
        Policy, Question, Statement,
    },
};

const PASS_ROLE: &str = "iam:PassRole";

/// Each message follows "because".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CutError {
    #[error("its policy cannot be read")]
    Unreadable,
    #[error("its policy is too intricate")]
    TooIntricate,
    #[error("guardrail {0:?} is invalid")]
    InvalidGuardrail(String),
    #[error("{0}")]
    NoValue(NoValue),
    #[error("the value of {0} is not known")]
    UnknownTemplate(String),
}

impl From<NoValue> for CutError {
    fn from(missing: NoValue) -> Self {
        Self::NoValue(missing)
    }
}

impl Guardrail {
    /// The widest policy that is within the document and keeps the ceiling and the forbidden rules.
    /// `attached` are the Denies that the role has beside it.
    pub fn narrow(
        &self,
        document: &Value,
        attached: &[Statement],
        context: RoleContext,
    ) -> Result<Narrowed, CutError> {
        let (evaluation, role) = (self.valid_evaluation(context)?, parse(document)?);
        let ceiling = self.rules.ceiling.as_ref();
        let ceiling = ceiling
            .map(|it| evaluation.ceiling(it, &role))
            .transpose()?;
        let forbidden = self.rules.forbidden.as_ref();
        let forbidden = forbidden.map(|it| {
            it.template
                .fill_forbidden(&evaluation.template_values, &role)
        });
        let forbidden = forbidden.transpose()?.unwrap_or(Policy::new(Vec::new()));
        let passes = |policy: &Policy, budget: &Budget| {
            let policy = with(policy, attached);
            ceiling
                .as_ref()
                .is_none_or(|it| it.breaches(&policy, 1, budget).is_empty())
                && (Question::Disjoint.breaches(&policy, &forbidden, 1, budget)).is_empty()
        };
        let everything = || vec![Policy::new(vec![Statement::allow_everything()])];
        let bounds = Bounds {
            allowed: ceiling.as_ref().map_or_else(everything, allowed_by),
            forbidden: forbidden.statements.clone(),
            attached,
            passes: &passes,
            place: evaluation.place(),
        };
        narrow(&bounds, document, &role)
    }

    /// The document without what only the expired exemption's grants admitted. What a tightened
    /// ceiling no longer allows stays.
    pub fn revoke_grants(
        &self,
        expired: &Exemption,
        document: &Value,
        attached: &[Statement],
        context: RoleContext,
    ) -> Result<Value, CutError> {
        let Some(grants) = &expired.grants else {
            return Ok(document.clone());
        };
        let (evaluation, role) = (self.valid_evaluation(context)?, parse(document)?);
        let grants = grants.fill_ceiling(&evaluation.template_values, &role)?;
        let Some(template) = self
            .rules
            .ceiling
            .as_ref()
            .filter(|_| grants.allows().next().is_some())
        else {
            return Ok(document.clone());
        };
        let mut ceiling = evaluation.ceiling(template, &role)?;
        let mut allowed = allowed_by(&ceiling);
        ceiling.grants.push(grants.clone());
        if !(ceiling.breaches(&with(&role, attached), 1, &evaluation.budget)).is_empty() {
            let denied = grants.allows().map(|it| it.with_effect(false));
            allowed.push(Policy::new(
                denied.chain([Statement::allow_everything()]).collect(),
            ));
            allowed.push(Policy::new(
                grants.denies().map(|it| it.with_effect(true)).collect(),
            ));
        }
        ceiling.only = ceiling.grants.pop();
        let passes = |policy: &Policy, budget: &Budget| {
            ceiling
                .breaches(&with(policy, attached), 1, budget)
                .is_empty()
        };
        let bounds = Bounds {
            allowed,
            forbidden: Vec::new(),
            attached,
            passes: &passes,
            place: evaluation.place(),
        };
        if let Some(template) = grants.statements.iter().find_map(Statement::unfilled) {
            return Err(CutError::UnknownTemplate(template.to_owned()));
        }
        let narrowed = narrow(&bounds, document, &role)?;
        narrowed
            .is_exact
            .then_some(narrowed.document)
            .ok_or(CutError::TooIntricate)
    }

    pub fn is_within_ceiling(
        &self,
        document: &Value,
        attached: &[Statement],
        context: RoleContext,
    ) -> bool {
        let (evaluation, Ok(role)) = (self.evaluation(context), parse(document)) else {
            return false;
        };
        self.rules.ceiling.as_ref().is_none_or(|template| {
            (evaluation.ceiling(template, &role)).is_ok_and(|it| {
                it.breaches(&with(&role, attached), 1, &evaluation.budget)
                    .is_empty()
            })
        })
    }

    /// The trust policy's statements without whom only the expired exemptions admitted. They are
    /// taken together, as one statement may rest on several.
    pub fn revoke_trust(
        &self,
        expired: &[&Exemption],
        trust: &Value,
        is_judged: impl Fn(&Value) -> bool,
        context: RoleContext,
    ) -> Result<Option<Vec<Value>>, CutError> {
        let mut admitted = TrustRules::default();
        expired.iter().for_each(|it| admitted.extend(&it.trust));
        if admitted == TrustRules::default() {
            return Ok(None);
        }
        let evaluation = self.valid_evaluation(context)?;
        let rules = self.rules.trust.as_ref();
        rules
            .map(|it| it.revoke(&admitted, trust, is_judged, &evaluation))
            .transpose()
    }

    fn valid_evaluation<'a>(
        &'a self,
        context: RoleContext<'a>,
    ) -> Result<Evaluation<'a>, CutError> {
        if self.is_valid() {
            Ok(self.evaluation(context))
        } else {
            Err(CutError::InvalidGuardrail(self.name.clone()))
        }
    }
}

/// The document without one of its steps of the path. That is `iam:PassRole` on other than the own
/// roles, unless `spares_pass_role` and it has another.
pub fn close_path(
    document: &Value,
    open: &OpenPath,
    spares_pass_role: bool,
    scope: &EscalationScope,
) -> Result<Narrowed, CutError> {
    let path = open.path;
    let own = open
        .own
        .iter()
        .filter(|it| !(path.can_be_confined && it.confined));
    let chosen = own.max_by_key(|it| (it.name == PASS_ROLE) != spares_pass_role);
    let chosen = chosen.or(open.own.last()).ok_or(CutError::TooIntricate)?;
    let step = path.steps.iter().find(|step| step.contains(&chosen.name));
    let step = step.ok_or(CutError::TooIntricate)?;
    let passes = |policy: &Policy, _: &Budget| {
        let actions = EscalationActions::in_scope(policy, scope);
        !step.iter().any(|name| {
            if chosen.confined {
                actions.has(name)
            } else {
                actions.has_escalating(name, path)
            }
        })
    };
    let bounds = Bounds {
        allowed: scope.all_but(step),
        forbidden: Vec::new(),
        attached: &scope.attached_denies,
        passes: &passes,
        place: Place::default(),
    };
    bounds.narrow(document).ok_or(CutError::TooIntricate)
}

fn narrow(bounds: &Bounds, document: &Value, role: &Policy) -> Result<Narrowed, CutError> {
    let statements = bounds.allowed.iter().flat_map(|it| &it.statements);
    // Cutting down to a value that is not known would take away what may well be allowed.
    if let Some(template) = statements
        .chain(&bounds.forbidden)
        .find_map(Statement::unfilled)
        && !(bounds.passes)(role, &Budget::default())
    {
        return Err(CutError::UnknownTemplate(template.to_owned()));
    }
    bounds.narrow(document).ok_or(CutError::TooIntricate)
}

fn parse(document: &Value) -> Result<Policy, CutError> {
    Policy::parse(document, Kind::Identity, &FieldPath::default()).map_err(|_| CutError::Unreadable)
}

fn allowed_by(ceiling: &Ceiling) -> Vec<Policy> {
    [&ceiling.policy]
        .into_iter()
        .chain(&ceiling.grants)
        .cloned()
        .collect()
}

fn with(policy: &Policy, denies: &[Statement]) -> Policy {
    Policy::new([&policy.statements, denies].concat())
}
