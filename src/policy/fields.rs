//! Keeps the wildcards of an ARN's partition, service, region and account out of its name.
//!
//! To IAM, `arn:aws:*:*:*:shop/*` also matches `arn:aws:s3:::payroll/x:shop/y`. Nobody who writes
//! it in a guardrail means that, so what a guardrail grants is read field by field. A role's
//! pattern does reach IAM, so it is read that way only where no resource that can exist would
//! tell the two readings apart.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use super::{
    arn_pattern::ArnPattern,
    formats::{self, Format},
    pattern::{ACCOUNT_AND_REGION_KEYS, Form, Pattern},
    statement::{Constraint, Policy, Statement, Subject},
};
use crate::model::{Budget, arn::is_account_id};

/// The actions for which a caller may put any text, colons included, after the name of someone
/// else's resource: an object's key, a URL's path, a topic. Each has the service of its ARNs.
#[rustfmt::skip]
const FREE_TEXT: [(&str, &str); 8] = [
    ("s3", "s3:*Object* s3:*Multipart* s3:Replicate* s3:InitiateReplication s3:BypassGovernanceRetention"),
    ("s3-object-lambda", "s3-object-lambda:*"),
    ("s3-outposts", "s3-outposts:*"),
    ("execute-api", "execute-api:*"),
    ("es", "es:ESHttp* es:ESCrossCluster*"),
    ("iot", "iot:*Publish iot:Receive iot:Subscribe iot:*RetainedMessage"),
    ("mediastore", "mediastore:*Object mediastore:ListItems"),
    ("vpc-lattice", "vpc-lattice-svcs:*"),
];

static FREE_TEXT_ACTIONS: LazyLock<Vec<(&str, Constraint)>> = LazyLock::new(|| {
    let read = |(service, actions): (_, &str)| (service, Constraint::actions(actions.split(' ')));
    FREE_TEXT.map(read).into()
});

impl Policy {
    /// A role that allows the same requests on resources that can exist, and fewer on others.
    pub fn on_real_resources(&self) -> Cow<'_, Self> {
        let depends = |constraint: &Constraint| constraint.patterns().iter().any(depends_on_fields);
        if !self
            .statements
            .iter()
            .flat_map(|s| s.constraints())
            .any(depends)
        {
            return Cow::Borrowed(self);
        }
        let reread = |statement: &Statement| {
            statement.reread(|constraint, pattern| {
                if statement.grants_by(constraint) {
                    as_in_iam(statement, constraint, pattern)
                } else {
                    None
                }
            })
        };
        Cow::Owned(Self::new(self.statements.iter().map(reread).collect()))
    }

    /// The services that its resources name.
    fn resource_services(&self) -> BTreeSet<&'static str> {
        let resources = self.statements.iter().flat_map(|s| s.resource.patterns());
        let known = |resource| formats::for_service(ArnPattern::new(resource).service()).first();
        resources.filter_map(known).map(|f| f.service).collect()
    }
}

impl Statement {
    /// Whether a wider entry in this constraint makes the policy allow more, and not less.
    pub(super) fn grants_by(&self, constraint: &Constraint) -> bool {
        self.allows != constraint.negated
    }

    /// As a statement of a ceiling. What it grants is read narrowly, and what it denies as IAM
    /// would read it.
    pub(super) fn in_ceiling(&self, role: &Policy) -> Self {
        self.reread(|constraint, pattern| {
            if self.grants_by(constraint) {
                as_intended(pattern, |arn| granted_types(arn, role))
            } else {
                as_in_iam(self, constraint, pattern)
            }
        })
    }

    /// As a forbidden rule. A short ARN has no fields to go by, so it keeps IAM's wider reading.
    pub(super) fn in_forbidden_rule(&self, role: &Policy) -> Self {
        self.reread(|_, pattern| {
            let mut readings = as_intended(pattern, |arn| with_types(arn, role))?;
            readings.extend(pattern.is_short().then(|| pattern.clone()));
            Some(readings)
        })
    }

    /// Replaces each entry that depends on its fields by its readings, if it is given any.
    fn reread(&self, readings: impl Fn(&Constraint, &Pattern) -> Option<Vec<Pattern>>) -> Self {
        let reread = |constraint: &Arc<Constraint>| {
            if !constraint.patterns().iter().any(depends_on_fields) {
                return constraint.clone();
            }
            let patterns = constraint.patterns().iter().flat_map(|pattern| {
                let readings = depends_on_fields(pattern).then(|| readings(constraint, pattern));
                readings.flatten().unwrap_or_else(|| vec![pattern.clone()])
            });
            constraint.with_patterns(patterns.collect()).into()
        };
        Self {
            resource: reread(&self.resource),
            conditions: self.conditions.iter().map(reread).collect(),
            ..self.clone()
        }
    }
}

/// Whether a wildcard can match past the end of its field, or a variable that holds no colon stands
/// in an early field.
fn depends_on_fields(pattern: &Pattern) -> bool {
    let mut keys = pattern.glob.variables.iter().map(|v| v.key.as_str());
    let has_early_variable = || {
        let arn = ArnPattern::new(pattern);
        arn.region().contains("${") || arn.account().contains("${")
    };
    pattern.can_run_on()
        || (pattern.form == Form::Resource
            && keys.any(|key| ACCOUNT_AND_REGION_KEYS.contains(&key))
            && has_early_variable())
}

/// The pattern field by field. A `*` may still stand for fields that were left out, and the
/// account's for a resource type such as `secret:`, but never for part of another name.
fn as_intended<'a>(
    pattern: &'a Pattern,
    typed: impl Fn(&ArnPattern<'a>) -> Vec<ArnPattern<'a>>,
) -> Option<Vec<Pattern>> {
    let written = ArnPattern::new(pattern);
    let realigned = written.realigned();
    let typed = typed(realigned.as_ref().unwrap_or(&written));
    let readings = realigned.iter().chain([&written]).chain(&typed);
    readings.map(|arn| arn.read_as(Form::Fields)).collect()
}

/// The typed readings of a grant. There are none unless IAM would match them too, or where the
/// name starts with another service's type: `arn:aws:*:*:*:key/*` grants no secret named `key/a`.
fn granted_types<'a>(arn: &ArnPattern<'a>, role: &Policy) -> Vec<ArnPattern<'a>> {
    let is_typed = |format: &Format| format.is_type_of(arn.name());
    let names_other_type =
        formats::for_service(arn.service()).is_empty() && formats::all().iter().any(is_typed);
    if names_other_type || !arn.account().ends_with('*') {
        return Vec::new();
    }
    with_types(arn, role)
}

/// For a name that lacks its resource type, the pattern with each type that ends in a colon. A
/// wildcard for the service would give hundreds, so only the role's services are tried for it.
fn with_types<'a>(arn: &ArnPattern<'a>, role: &Policy) -> Vec<ArnPattern<'a>> {
    if !arn.service().contains(['*', '?']) {
        return with_types_of(arn, formats::for_service(arn.service()));
    }
    let (pattern, budget) = (Pattern::plain(arn.service(), Form::Like), Budget::default());
    (role.resource_services().into_iter())
        .filter(|service| pattern.matches(service, &budget))
        .flat_map(|service| with_types_of(arn, formats::for_service(service)))
        .collect()
}

/// Like `with_types`, for the formats of one service.
fn with_types_of<'a>(arn: &ArnPattern<'a>, formats: &[Format]) -> Vec<ArnPattern<'a>> {
    let is_typed = formats.iter().any(|format| format.is_type_of(arn.name()));
    if is_typed || arn.is_short() || arn.name().starts_with('*') {
        return Vec::new();
    }
    let types: BTreeSet<_> = (formats.iter())
        .map(|format| (format.service, format.head()))
        .filter(|(_, head)| head.ends_with(':'))
        .collect();
    let typed = |(service, head)| arn.with_type(service, head);
    types.into_iter().map(typed).collect()
}

/// The pattern field by field, if IAM's reading of it matches no other resource that can exist.
fn as_in_iam(
    statement: &Statement,
    constraint: &Constraint,
    pattern: &Pattern,
) -> Option<Vec<Pattern>> {
    let written = ArnPattern::new(pattern);
    let realigned = written.realigned();
    let arn = realigned.as_ref().unwrap_or(&written);
    let actions = (constraint.subject == Subject::Resource).then_some(&*statement.action);
    if !pattern.text.starts_with("arn:")
        || (pattern.can_run_on() && reaches_free_text(arn, actions))
    {
        return None;
    }
    let typed = if !pattern.can_run_on() || is_anchored(arn) {
        Vec::new()
    } else if runs_on_only_over_a_type(arn) {
        with_types_of(arn, formats::for_service(arn.service()))
    } else {
        return None;
    };
    // A short pattern that had to be realigned has text where no ARN does.
    let as_written = (realigned.is_none() || !written.is_short()).then_some(&written);
    let readings = realigned.iter().chain(as_written).chain(&typed);
    readings.map(|arn| arn.read_as(Form::Fields)).collect()
}

/// Whether the rest of the pattern could turn up in text that a caller chooses. A wildcard in the
/// partition can run past the service, so then any of the actions may be the one that takes it.
fn reaches_free_text(arn: &ArnPattern, actions: Option<&Constraint>) -> bool {
    let any_service = arn.partition().contains(['*', '?']);
    FREE_TEXT_ACTIONS
        .iter()
        .any(|(service, free)| match actions {
            Some(actions) => (any_service || *service == arn.service()) && may_share(actions, free),
            None => *service == arn.service(),
        })
}

fn may_share(actions: &Constraint, listed: &Constraint) -> bool {
    let budget = Budget::unlimited();
    let meets = |ours: &Pattern, theirs: &Pattern| {
        if ours.glob.is_literal() {
            theirs.glob.covers(&ours.glob, &budget)
        } else {
            theirs.glob.may_overlap(&ours.glob, &budget)
        }
    };
    let is_listed = |ours| listed.patterns().iter().any(|theirs| meets(ours, theirs));
    actions.negated || actions.patterns().iter().any(is_listed)
}

/// Whether the pattern's name can only be matched from the start of a resource's name. It relies
/// on AWS's formats, and on nobody naming a resource after an account's ID or a resource type.
fn is_anchored(arn: &ArnPattern) -> bool {
    let formats = formats::for_service(arn.service());
    if formats.is_empty() || arn.misplaced().is_some() || !arn.is_whole_or_open() {
        return false;
    }
    let (account, name) = (arn.account(), arn.name());
    let names_account = is_account_id(account) || matches!(account, "" | "aws" | "{{account}}");
    let takes_any_name = takes_any_account(arn) && name.starts_with('*');
    names_account
        || takes_any_name
        || formats.iter().any(|format| format.is_type_of(name))
        || (!has_colons(formats) && is_no_version(name, formats))
}

/// Whether all that the account's `*` can take in is a resource type, such as `secret:`.
fn runs_on_only_over_a_type(arn: &ArnPattern) -> bool {
    let formats = formats::for_service(arn.service());
    let has_no_other_colon = |format: &Format| {
        let colons = format.name.matches(':').count();
        colons == usize::from(format.head().ends_with(':'))
    };
    !formats.is_empty()
        && !arn.is_short()
        && arn.misplaced().is_none()
        && takes_any_account(arn)
        && arn.name().starts_with(char::is_alphabetic)
        && formats.iter().all(has_no_other_colon)
}

/// Whether the account is a `*`, and no text follows a wildcard in the region.
fn takes_any_account(arn: &ArnPattern) -> bool {
    arn.account() == "*" && !arn.region().trim_end_matches('*').contains(['*', '?'])
}

/// A name may end in a version or a time that its format does not show.
fn is_no_version(name: &str, formats: &[Format]) -> bool {
    name.starts_with(char::is_alphabetic) || formats.iter().any(|format| format.head().is_empty())
}

/// Whether some of a service's names have parts with colons between.
pub(super) fn has_colons(formats: &[Format]) -> bool {
    formats.iter().any(|format| format.name.contains(':'))
}
