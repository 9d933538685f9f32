//! The request as the cluster holds it, and what to do about it.
//!
//! A request that fails for five minutes marks the cluster Degraded. In Mint mode, every new
//! or changed request fails once the root key has been removed, and Portreeve is not allowed to
//! check for that key. So it rolls back a request that the operator fails to serve.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    aws::{openshift::non_empty, session::redact},
    model::{
        annotation,
        arn::{Arn, is_account_id},
        at, items_at, shortened, text_at,
    },
};

/// Holds the last spec that the operator served.
pub const SERVED_SPEC_ANNOTATION: &str = "portreeve.dev/served-spec";
/// How long a request may fail before it is rolled back.
pub const GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(2);
/// Waiting does not cure a missing root key. The operator tells it from other failures only in
/// the text of its message.
const NO_ROOT_KEY: &str = "unable to fetch root cloud cred secret";

const IGNORED: &str = "Ignored";
const FAILURES: [&str; 5] = [
    "InsufficientCloudCreds",
    "MissingTargetNamespace",
    "CredentialsProvisionFailure",
    "CredentialsDeprovisionFailure",
    IGNORED,
];

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRequest {
    pub uid: Option<String>,
    pub spec: Value,
    /// The operator is still removing its user and Secret.
    pub deleting: bool,
    pub failure: Option<String>,
    /// When the failure will have lasted too long.
    rollback_at: Option<Timestamp>,
    /// The spec in the annotation.
    last_served_spec: Option<Value>,
    is_served: bool,
    /// The operator has made nothing for it, so deleting it loses nothing.
    is_unused: bool,
}

#[derive(Debug, PartialEq)]
pub enum Action<'a> {
    Nothing,
    Write(&'a Value),
    /// Go back to this spec, and hold the wanted one back.
    Revert(&'a Value),
    /// Delete the request, and hold the wanted one back.
    Withdraw,
}

impl StoredRequest {
    pub fn read(object: &Value) -> Self {
        let failed = items_at(object, "status.conditions")
            .iter()
            .find(|condition| {
                text_at(condition, "status") == "True"
                    && FAILURES.contains(&text_at(condition, "type"))
            });
        let generation = at(object, "metadata.generation").as_i64();
        let synced_generation = at(object, "status.lastSyncGeneration")
            .as_i64()
            .filter(|generation| *generation > 0);
        let is_provisioned = at(object, "status.provisioned").as_bool() == Some(true);
        let has_user = !text_at(object, "status.providerStatus.user").is_empty();
        Self {
            uid: non_empty(text_at(object, "metadata.uid")),
            spec: at(object, "spec").clone(),
            deleting: !text_at(object, "metadata.deletionTimestamp").is_empty(),
            failure: failed.map(describe_failure),
            rollback_at: failed.and_then(rollback_at),
            last_served_spec: annotation(object, SERVED_SPEC_ANNOTATION)
                .and_then(|json| serde_json::from_str(json).ok()),
            is_served: is_provisioned && failed.is_none() && synced_generation == generation,
            is_unused: synced_generation.is_none() && !has_user,
        }
    }

    /// The account that it was written for, so that a restart while AWS is down rewrites nothing.
    pub fn account(&self) -> Option<&str> {
        let entry = items_at(&self.spec, "providerSpec.statementEntries").first()?;
        let resource = text_at(entry, "resource");
        Some(Arn::parse(resource)?.account).filter(|account| is_account_id(account))
    }

    /// Whether the spec has been served but not yet saved in the annotation, for a rollback.
    pub fn needs_annotation(&self) -> bool {
        self.is_served && self.last_served_spec.as_ref() != Some(&self.spec)
    }

    /// With no `rollback_not_before`, the request is never rolled back.
    pub fn next_action<'a>(
        &'a self,
        wanted: &'a Value,
        rollback_not_before: Option<Timestamp>,
        now: Timestamp,
    ) -> Action<'a> {
        if self.spec != *wanted {
            return Action::Write(wanted);
        }
        let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        if !is_due(self.rollback_at) || !is_due(rollback_not_before) {
            return Action::Nothing;
        }
        match &self.last_served_spec {
            Some(served) if served != wanted => Action::Revert(served),
            None if self.is_unused => Action::Withdraw,
            _ => Action::Nothing,
        }
    }
}

fn describe_failure(condition: &Value) -> String {
    let message = redact(text_at(condition, "message"));
    format!(
        "{}: {}",
        text_at(condition, "type"),
        shortened(&message, 400)
    )
}

fn rollback_at(condition: &Value) -> Option<Timestamp> {
    if text_at(condition, "type") == IGNORED {
        return None;
    }
    if text_at(condition, "message").contains(NO_ROOT_KEY) {
        return Some(Timestamp::MIN);
    }
    let since: Timestamp = text_at(condition, "lastTransitionTime").parse().ok()?;
    since.checked_add(GRACE_PERIOD).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SINCE: &str = "2030-01-01T00:00:00Z";

    fn failing(message: &str, last_served_spec: Option<&str>, mut status: Value) -> StoredRequest {
        status["conditions"] = json!([{
            "type": "CredentialsProvisionFailure", "status": "True",
            "message": message, "lastTransitionTime": SINCE,
        }]);
        let metadata =
            json!({"generation": 2, "annotations": {SERVED_SPEC_ANNOTATION: last_served_spec}});
        StoredRequest::read(&json!({"metadata": metadata, "spec": "new", "status": status}))
    }

    fn next_action(stored: &StoredRequest, minutes: i64) -> String {
        let now = SINCE.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes);
        format!("{:?}", stored.next_action(&json!("new"), Some(now), now))
    }

    #[test]
    fn a_request_that_was_never_served_goes_before_the_cluster_is_degraded() {
        let throttled = failing("throttled", None, json!({}));
        assert_eq!(
            [1, 2].map(|n| next_action(&throttled, n)),
            ["Nothing", "Withdraw"]
        );
        let rootless = failing(NO_ROOT_KEY, None, json!({"lastSyncGeneration": 0}));
        assert_eq!(next_action(&rootless, 0), "Withdraw");
        let (wanted, now) = (json!("new"), Timestamp::UNIX_EPOCH);
        assert_eq!(rootless.next_action(&wanted, None, now), Action::Nothing);
        assert_eq!(
            rootless.next_action(&wanted, Some(now + GRACE_PERIOD), now),
            Action::Nothing
        );
    }

    #[test]
    fn a_request_that_gave_credentials_is_never_deleted() {
        let served = json!({"lastSyncGeneration": 1});
        let changed = failing(NO_ROOT_KEY, Some(r#""old""#), served.clone());
        assert_eq!(next_action(&changed, 9), r#"Revert(String("old"))"#);
        for unchanged in [
            failing(NO_ROOT_KEY, Some(r#""new""#), served.clone()),
            failing(NO_ROOT_KEY, None, served),
            failing(NO_ROOT_KEY, None, json!({"providerStatus": {"user": "u"}})),
        ] {
            assert_eq!(next_action(&unchanged, 9), "Nothing");
            assert!(!unchanged.needs_annotation());
        }
    }
}
