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
        send: impl Fn() -> BoxFuture<'a, Result<T, CallError>>,
    ) -> Result<T, Error> {
        let attempt = || async {
            self.limit.until_ready(self.priority.clone()).await;
            let result = send().await;
            let outcome = result.as_ref().map_or_else(CallError::outcome, |_| "ok");
            CALLS
                .get_or_create(&[("action", action), ("outcome", outcome)])
                .inc();
            result
        };
        let result = attempt.retry(RETRIES).when(CallError::is_transient).await;
        result.map_err(|cause| Error { action, cause })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}:{action} failed: {}: {}", service(.action), .cause.code, .cause.message)]
pub struct Error {
    action: &'static str,
    cause: CallError,
}

fn service(action: &str) -> &'static str {
    if action.contains("PodIdentity") {
        "eks"
    } else {
        "iam"
    }
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        self.cause.is_not_found()
    }

    /// IAM's error code, such as `DeleteConflict`.
    pub fn code(&self) -> &str {
        &self.cause.code
    }

    /// Whether Portreeve's own policy, or one above it, does not allow the call.
    pub fn is_denied(&self) -> bool {
        self.cause.is_denied()
    }

    pub(super) fn unreadable(action: &'static str, message: impl ToString) -> Self {
        Self {
            action,
            cause: CallError::unreadable(message),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub code: String,
    pub message: String,
}

impl CallError {
    pub fn unreadable(message: impl ToString) -> Self {
        Self {
            code: "UnreadableAnswer".into(),
            message: message.to_string(),
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.outcome() == "not_found"
    }

    pub fn is_denied(&self) -> bool {
        self.outcome() == "denied"
    }

    /// The `outcome` label of the metric.
    fn outcome(&self) -> &'static str {
        match self.code.as_str() {
            "NoSuchEntity" | "ResourceNotFoundException" => "not_found",
            "Throttling" | "ThrottlingException" | "TooManyRequestsException" => "throttled",
            DENIED | "AccessDeniedException" => "denied",
            _ => "failed",
        }
    }

    /// Whether to repeat the call. A call with no answer may have taken effect, so it is not
    /// repeated: the next reconcile reads the role again.
    fn is_transient(&self) -> bool {
        self.outcome() == "throttled"
            || matches!(
                self.code.as_str(),
                "ServiceFailure" | "ConcurrentModification"
            )
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for CallError {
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
