//! The request as the cluster holds it, and what to do about it.
//!
//! A request that fails for five minutes marks the cluster Degraded. That is the lot of every new
//! or changed one in Mint mode once the root key has been removed, and Portreeve may not look for
//! that key. So it takes back what the operator fails to serve.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    aws::{openshift::text, session::redact},
    model::{
        arn::{Arn, is_account_id},
        shortened,
    },
};

/// Holds the last spec that the operator served.
pub const SERVED_SPEC: &str = "portreeve.dev/served-spec";
/// How long a failure may take to pass.
pub const GRACE: SignedDuration = SignedDuration::from_mins(2);
/// The operator's words for a missing root key, which no wait cures.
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
pub struct Stored {
    pub uid: Option<String>,
    pub spec: Value,
    /// The operator is still removing its user and Secret.
    pub deleting: bool,
    pub failure: Option<String>,
    /// When the failure will have lasted too long.
    undo_at: Option<Timestamp>,
    /// The spec in the annotation.
    noted: Option<Value>,
    is_served: bool,
    /// The operator has made nothing for it, so deleting it loses nothing.
    is_unused: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Nothing,
    Write(&'a Value),
    /// Go back to this spec, and hold the wanted one back.
    Revert(&'a Value),
    /// Delete the request, and hold the wanted one back.
    Withdraw,
}

impl Stored {
    pub fn read(object: &Value) -> Self {
        let conditions = object.pointer("/status/conditions");
        let conditions = conditions.and_then(Value::as_array).into_iter().flatten();
        let failed = conditions
            .filter(|condition| text(condition, "/status").as_deref() == Some("True"))
            .filter_map(|condition| Some((text(condition, "/type")?, condition)))
            .find(|(kind, _)| FAILURES.contains(&kind.as_str()));
        let number = |pointer| object.pointer(pointer).and_then(Value::as_i64);
        let synced = number("/status/lastSyncGeneration").filter(|generation| *generation > 0);
        let is_provisioned = object.pointer("/status/provisioned") == Some(&Value::Bool(true));
        let noted = object
            .pointer("/metadata/annotations")
            .and_then(|all| serde_json::from_str(all.get(SERVED_SPEC)?.as_str()?).ok());
        Self {
            uid: text(object, "/metadata/uid"),
            spec: object.get("spec").cloned().unwrap_or_default(),
            deleting: text(object, "/metadata/deletionTimestamp").is_some(),
            undo_at: failed.as_ref().and_then(|(kind, it)| undo_at(kind, it)),
            is_served: is_provisioned
                && failed.is_none()
                && synced == number("/metadata/generation"),
            is_unused: synced.is_none() && text(object, "/status/providerStatus/user").is_none(),
            failure: failed.map(|(kind, condition)| {
                let message = redact(&text(condition, "/message").unwrap_or_default());
                format!("{kind}: {}", shortened(&message, 400))
            }),
            noted,
        }
    }

    /// The account that it was written for, so that a restart while AWS is down rewrites nothing.
    pub fn account(&self) -> Option<&str> {
        let resource = self
            .spec
            .pointer("/providerSpec/statementEntries/0/resource")?
            .as_str()?;
        Some(Arn::parse(resource)?.account).filter(|account| is_account_id(account))
    }

    /// Whether the annotation must be set to the spec, before that is changed.
    pub fn needs_note(&self) -> bool {
        self.is_served && self.noted.as_ref() != Some(&self.spec)
    }

    /// `undo_from` is the earliest that a write may be taken back, if one may.
    pub fn step<'a>(
        &'a self,
        wanted: &'a Value,
        undo_from: Option<Timestamp>,
        now: Timestamp,
    ) -> Step<'a> {
        if self.spec != *wanted {
            return Step::Write(wanted);
        }
        let is_due = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        if !is_due(self.undo_at) || !is_due(undo_from) {
            return Step::Nothing;
        }
        match &self.noted {
            Some(served) if served != wanted => Step::Revert(served),
            None if self.is_unused => Step::Withdraw,
            _ => Step::Nothing,
        }
    }
}

fn undo_at(kind: &str, condition: &Value) -> Option<Timestamp> {
    if kind == IGNORED {
        return None;
    }
    if text(condition, "/message").is_some_and(|message| message.contains(NO_ROOT_KEY)) {
        return Some(Timestamp::MIN);
    }
    let since: Timestamp = text(condition, "/lastTransitionTime")?.parse().ok()?;
    since.checked_add(GRACE).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SINCE: &str = "2030-01-01T00:00:00Z";

    fn failing(message: &str, noted: Option<&str>, mut status: Value) -> Stored {
        status["conditions"] = json!([{
            "type": "CredentialsProvisionFailure", "status": "True",
            "message": message, "lastTransitionTime": SINCE,
        }]);
        let metadata = json!({"generation": 2, "annotations": {SERVED_SPEC: noted}});
        Stored::read(&json!({"metadata": metadata, "spec": "new", "status": status}))
    }

    fn step(stored: &Stored, minutes: i64) -> String {
        let now = SINCE.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes);
        format!("{:?}", stored.step(&json!("new"), Some(now), now))
    }

    #[test]
    fn a_request_that_was_never_served_goes_before_the_cluster_is_degraded() {
        let throttled = failing("throttled", None, json!({}));
        assert_eq!([1, 2].map(|n| step(&throttled, n)), ["Nothing", "Withdraw"]);
        let rootless = failing(NO_ROOT_KEY, None, json!({"lastSyncGeneration": 0}));
        assert_eq!(step(&rootless, 0), "Withdraw");
        let (wanted, now) = (json!("new"), Timestamp::UNIX_EPOCH);
        assert_eq!(rootless.step(&wanted, None, now), Step::Nothing);
        assert_eq!(
            rootless.step(&wanted, Some(now + GRACE), now),
            Step::Nothing
        );
    }

    #[test]
    fn a_request_that_gave_credentials_is_never_deleted() {
        let served = json!({"lastSyncGeneration": 1});
        let changed = failing(NO_ROOT_KEY, Some(r#""old""#), served.clone());
        assert_eq!(step(&changed, 9), r#"Revert(String("old"))"#);
        for unchanged in [
            failing(NO_ROOT_KEY, Some(r#""new""#), served.clone()),
            failing(NO_ROOT_KEY, None, served),
            failing(NO_ROOT_KEY, None, json!({"providerStatus": {"user": "u"}})),
        ] {
            assert_eq!(step(&unchanged, 9), "Nothing");
            assert!(!unchanged.needs_note());
        }
    }
}
