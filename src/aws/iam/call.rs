//! What every IAM call shares: the rate limit, retries, a count and a readable error.

use std::{sync::LazyLock, time::Duration};

use aws_sdk_iam::error::{ProvideErrorMetadata, SdkError};
use backon::{ExponentialBuilder, Retryable};
use futures::future::BoxFuture;
use prometheus_client::metrics::{counter::Counter, family::Family};

use super::Client;

type Labels = [(&'static str, &'static str); 2];

/// Calls made, by action and outcome. It outlives the clients, which change with the credentials.
pub static CALLS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);

const DENIED: &str = "AccessDenied";
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_jitter();

impl Client {
    pub(super) async fn call<'a, T>(
        &self,
        action: &'static str,
        send: impl Fn() -> BoxFuture<'a, Result<T, Fault>>,
    ) -> Result<T, Error> {
        let attempt = || async {
            self.limit.until_ready(self.priority.clone()).await;
            let result = send().await;
            let outcome = result.as_ref().map_or_else(Fault::outcome, |_| "ok");
            CALLS
                .get_or_create(&[("action", action), ("outcome", outcome)])
                .inc();
            result
        };
        let result = attempt.retry(RETRIES).when(Fault::is_brief).await;
        result.map_err(|fault| Error { action, fault })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("iam:{action} failed: {}: {}", .fault.code, .fault.message)]
pub struct Error {
    action: &'static str,
    fault: Fault,
}

impl Error {
    /// IAM's error code, such as `DeleteConflict`.
    pub fn code(&self) -> &str {
        &self.fault.code
    }

    /// Whether Portreeve's own policy, or one above it, does not allow the call.
    pub fn is_denied(&self) -> bool {
        self.code() == DENIED
    }

    pub(super) fn unreadable(action: &'static str, message: impl ToString) -> Self {
        Self {
            action,
            fault: Fault {
                code: "UnreadableAnswer".into(),
                message: message.to_string(),
            },
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    code: String,
    message: String,
}

impl Fault {
    fn outcome(&self) -> &'static str {
        match self.code.as_str() {
            "NoSuchEntity" => "not_found",
            "Throttling" | "ThrottlingException" => "throttled",
            DENIED => "denied",
            _ => "failed",
        }
    }

    /// Worth repeating at once. After a lost reply it is better to look at the role again.
    fn is_brief(&self) -> bool {
        self.outcome() == "throttled"
            || ["ServiceFailure", "ConcurrentModification"].contains(&self.code.as_str())
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for Fault {
    fn from(error: SdkError<E>) -> Self {
        let causes = || {
            let chain =
                std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
            chain
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(": ")
        };
        // The SDK's own text for an answer with no message holds a request ID, new at each retry.
        let message = match (error.message(), error.raw_response()) {
            (Some(message), _) => message.to_owned(),
            (None, Some(answer)) => {
                format!("an unreadable answer with the status {}", answer.status())
            }
            (None, None) => causes(),
        };
        let status = error.raw_response().map(|answer| answer.status().as_u16());
        let code = match (error.code(), status) {
            (Some(code), _) => code,
            (None, Some(403)) => DENIED,
            (None, _) => "NoAnswer",
        };
        Self {
            code: code.to_owned(),
            // Later lines of a signature error repeat the request, session token and all.
            message: message.lines().next().unwrap_or_default().to_owned(),
        }
    }
}
