//! A call that failed, and the sentence that says what it costs.

use futures::{StreamExt, stream};

use super::Progress;
use crate::{
    aws::{iam::CallError, redact},
    model::shortened,
};

/// More would only be throttled.
const CALLS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Failure {
    /// The permission that the call needs.
    pub action: &'static str,
    cause: CallError,
}

/// For `map_err`.
pub fn failed<E: Into<CallError>>(action: &'static str) -> impl Fn(E) -> Failure {
    move |error| Failure {
        action,
        cause: error.into(),
    }
}

impl Failure {
    pub fn unreadable(action: &'static str, message: &str) -> Self {
        failed(action)(CallError::unreadable(message))
    }

    pub fn code(&self) -> &str {
        &self.cause.code
    }

    pub fn is_denied(&self) -> bool {
        self.cause.is_denied()
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.is_not_found()
    }

    /// `loss` says what is missing, and what that does to the answer.
    pub fn sentence(&self, loss: &str) -> String {
        let outcome = if self.is_denied() {
            "was denied".to_owned()
        } else {
            let cause = redact(&format!("{}: {}", self.code(), self.cause.message));
            format!("failed ({})", shortened(&cause, 300))
        };
        format!("{loss}; this needs {}, which {outcome}.", self.action)
    }
}

/// Fetches a few items at a time. Gives what came, and the first failure of each action. An item
/// that has been deleted since it was listed is no failure.
pub async fn fetch_each<I, T>(
    items: impl IntoIterator<Item = I>,
    fetch: impl AsyncFn(I) -> Result<T, Failure>,
    progress: Progress<'_>,
) -> (Vec<T>, Vec<Failure>) {
    let (mut fetched, mut failures) = (Vec::new(), Vec::<Failure>::new());
    let answers = stream::iter(items).map(|item| fetch(item));
    let mut answers = answers.buffered(CALLS_AT_ONCE);
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(item) => {
                progress(1);
                fetched.push(item);
            }
            Err(failure) if failure.is_not_found() => {}
            Err(failure) => {
                // A denial may be of one item. After anything else, each would use up its retries.
                let goes_on = failure.is_denied();
                if failures.iter().all(|it| it.action != failure.action) {
                    failures.push(failure);
                }
                if !goes_on {
                    break;
                }
            }
        }
    }
    (fetched, failures)
}
