//! Reads a role from IAM, and no more of it than its tags allow.

use std::collections::BTreeSet;

use super::{
    intent::Desired,
    ownership::{Ownership, ownership},
    plan::{Observed, lacking_from},
};
use crate::{
    aws::iam::{Client, Error},
    iam::{document, judge::Case, settings::Settings},
};

pub enum Found {
    Nothing,
    Foreign(String),
    Own {
        observed: Box<Observed>,
        adopting: bool,
    },
}

pub async fn observe(
    iam: &Client,
    desired: &Desired,
    case: Case<'_>,
    settings: &Settings,
) -> Result<Found, Error> {
    let Some(role) = iam.role(&desired.name).await? else {
        return Ok(Found::Nothing);
    };
    let adopting = match ownership(&role, case, settings) {
        Ownership::Foreign(why) => return Ok(Found::Foreign(why)),
        verdict => verdict == Ownership::Adoptable,
    };
    let grants = iam.grants(&role.name).await?;
    let mut only_denying = BTreeSet::new();
    if desired.prune {
        // Detaching a quarantine policy would widen the role.
        for arn in lacking_from(&desired.managed_policies, &grants.attached) {
            if !document::grants(&iam.managed_policy(arn).await?) {
                only_denying.insert(arn.clone());
            }
        }
    }
    Ok(Found::Own {
        observed: Box::new(Observed {
            role,
            grants,
            only_denying,
        }),
        adopting,
    })
}
