//! Tells a team when its role's boundary takes away what the role asks for.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{intent::Desired, sync::RoleSync};
use crate::{
    aws::{iam::Client, redact},
    model::{Budget, ConditionState, FieldPath},
    policy::{Ceiling, Kind, Place, Policy},
    role::{declared::iam_name, iamrole::resource::LIMITED_BY_BOUNDARY},
};

const LONGEST_KEPT: Duration = Duration::from_secs(300);
/// Some are undecided, or about an action that does not exist yet, and are not shown.
const MOST_BREACHES: usize = 8;
const MOST_SHOWN: usize = 3;

/// A policy, or why it was not read.
type Text = Result<Arc<Policy>, String>;

/// Managed policies that were read lately, by ARN, with when each is to be read again. Many roles
/// share one boundary.
#[derive(Default)]
pub struct PolicyTexts(Mutex<HashMap<String, (Instant, Text)>>);

impl PolicyTexts {
    async fn get(&self, iam: &Client, arn: &str, keep_for: Duration) -> Text {
        self.0
            .lock()
            .retain(|_, (until, _)| *until > Instant::now());
        if let Some((_, text)) = self.0.lock().get(arn) {
            return text.clone();
        }
        let text = match iam.managed_policy(arn).await {
            Ok(document) => Policy::parse(&document, Kind::Identity, &FieldPath::default())
                .map(Arc::new)
                .map_err(|_| format!("{arn} does not parse")),
            Err(error) if error.is_denied() => Err(redact(&error.to_string())),
            Err(error) => return Err(redact(&error.to_string())),
        };
        let entry = (Instant::now() + keep_for, text.clone());
        self.0.lock().insert(arn.to_owned(), entry);
        text
    }
}

impl RoleSync<'_> {
    /// Sets the condition. A boundary that may not be read holds nothing up.
    pub async fn note_boundary(&mut self, iam: &Client, desired: &Desired) {
        let Some(arn) = &desired.settings.boundary else {
            (self.live.status.conditions).retain(|it| it.type_ != LIMITED_BY_BOUNDARY);
            return;
        };
        let (holds, reason, message) = match self.denied_by(iam, arn).await {
            Ok(denied) if denied.is_empty() => (false, "NothingFound", String::new()),
            Ok(denied) => {
                let message = format!(
                    "the permissions boundary {arn} does not allow all that the role asks for, such \
                     as {}; do without that, or ask the platform team for another boundary",
                    denied.join("; ")
                );
                (true, LIMITED_BY_BOUNDARY, message)
            }
            Err(why) => (false, "NotRead", why),
        };
        let state = ConditionState {
            holds,
            reason,
            message: &message,
        };
        self.set_condition(LIMITED_BY_BOUNDARY, state);
    }

    /// A few requests that the role asks for and the boundary does not allow.
    async fn denied_by(&self, iam: &Client, boundary: &str) -> Result<Vec<String>, String> {
        let (role, texts) = (self.subject.role, &self.controller.policy_texts);
        let keep_for = self.controller.resync(self.settings).min(LONGEST_KEPT);
        let boundary = texts.get(iam, boundary, keep_for).await?;
        let mut asked = Vec::from_iter(role.policy().map(|it| (String::new(), Arc::new(it))));
        let mut unread = None;
        for arn in role.managed_policies() {
            match texts.get(iam, arn, keep_for).await {
                Ok(text) => asked.push((format!(" (in {})", iam_name(arn)), text)),
                Err(why) => unread = Some(why),
            }
        }
        let place = Place {
            account: self.settings.account(),
            region: self.settings.region(),
        };
        let (limit, budget) = (
            Ceiling::new(Policy::clone(&boundary), place),
            Budget::default(),
        );
        let denied = asked.iter().flat_map(|(source, policy)| {
            let breaches = limit.breaches(policy, MOST_BREACHES, &budget).into_iter();
            let certain = breaches.filter(|it| it.doubt.is_none() && !it.is_of_future_action());
            certain.filter_map(move |it| Some(format!("{}{source}", it.example.ok()?)))
        });
        let denied: Vec<_> = denied.take(MOST_SHOWN).collect();
        unread.filter(|_| denied.is_empty()).map_or(Ok(denied), Err)
    }
}
