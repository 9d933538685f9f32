//! Reads a request's body within limits of size, memory and time.

use std::{sync::LazyLock, time::Duration};

use axum::{body::Body, http::StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use regex::bytes::Regex;

use super::keyed_semaphore::{KeyedPermit, KeyedSemaphore};

const LARGEST: usize = 7 << 20;
/// Every ordinary request is smaller than this, and so never waits for a permit.
const LARGE: usize = 128 << 10;
/// Leaves time to answer within the API server's 10 s.
const DEADLINE: Duration = Duration::from_secs(8);

/// Few large bodies are held at once. The rest wait unread.
static LARGE_BODIES: LazyLock<KeyedSemaphore> = LazyLock::new(|| KeyedSemaphore::new(4));

#[derive(Default)]
pub struct RequestBody {
    pub bytes: Vec<u8>,
    permit: Option<KeyedPermit<'static>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the request is larger than Portreeve's limit of 7 MiB; make the object smaller")]
    TooLarge,
    #[error(
        "the request did not arrive, or get its turn among other large ones, within 8 s; try again"
    )]
    TooSlow,
    #[error("the request's body could not be read: {0}")]
    Broken(#[from] axum::Error),
}

impl Error {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

/// Why a body was not read, with the review's `uid` if that much had arrived.
pub struct ReadFailure {
    pub error: Error,
    pub uid: Option<String>,
}

pub async fn read(mut body: Body) -> Result<RequestBody, ReadFailure> {
    let mut request = RequestBody::default();
    let result = tokio::time::timeout(DEADLINE, request.fill(&mut body)).await;
    let Err(error) = result.unwrap_or(Err(Error::TooSlow)) else {
        return Ok(request);
    };
    let uid = request.uid();
    drop(request);
    // A client that is still sending would not see the answer, so the rest is read and dropped.
    // A client that has already been too slow gets little time for that.
    let discard = async { while let Some(Ok(_)) = body.frame().await {} };
    let discard_for = if matches!(error, Error::TooSlow) {
        DEADLINE / 8
    } else {
        DEADLINE
    };
    tokio::time::timeout(discard_for, discard).await.ok();
    Err(ReadFailure { error, uid })
}

impl From<&[u8]> for RequestBody {
    fn from(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.to_vec(),
            permit: None,
        }
    }
}

impl RequestBody {
    async fn fill(&mut self, body: &mut Body) -> Result<(), Error> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame?.into_data() else {
                continue;
            };
            self.bytes.extend_from_slice(&data);
            if self.bytes.len() <= LARGE {
                continue;
            }
            if announced.max(self.bytes.len()) > LARGEST {
                return Err(Error::TooLarge);
            }
            if self.permit.is_none() {
                self.permit = Some(LARGE_BODIES.acquire(self.namespace()).await);
                self.bytes
                    .reserve_exact(announced.saturating_sub(self.bytes.len()));
            }
        }
        Ok(())
    }

    /// The `uid` of a review that may not parse. The API server writes it first, and shows a
    /// refusal to the user only if the answer repeats it.
    pub fn uid(&self) -> Option<String> {
        static UID: Pattern = LazyLock::new(|| {
            Regex::new(r#"(?-u)"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]{1,128})""#)
        });
        self.find(&UID).map(str::to_owned)
    }

    /// The namespace whose queue the request joins. The API server writes the review's namespace
    /// before the object, so a team cannot name another's.
    ///
    /// It is found by a pattern because it is needed before the request may be parsed. A large
    /// body has only partly arrived by then, and reading the rest first would lift the bound on
    /// memory. Parsing a whole one would take the time that the queue is there to share.
    pub fn namespace(&self) -> &str {
        static NAMESPACE: Pattern =
            LazyLock::new(|| Regex::new(r#"(?-u)"namespace"\s*:\s*"([a-z0-9-]{0,63})""#));
        self.find(&NAMESPACE).unwrap_or_default()
    }

    fn find(&self, pattern: &Pattern) -> Option<&str> {
        let start = self.bytes.get(..LARGE).unwrap_or(&self.bytes);
        let found = pattern.as_ref().ok()?.captures(start)?.get(1)?;
        str::from_utf8(found.as_bytes()).ok()
    }
}

type Pattern = LazyLock<Result<Regex, regex::Error>>;

#[cfg(test)]
mod tests {
    use super::*;

    async fn review_of(object: &str) -> Result<RequestBody, ReadFailure> {
        let request = r#""uid":"u-1","name":"x\",\"namespace\":\"other","namespace":"shop""#;
        read(format!(r#"{{"request":{{{request},"object":{object}}}}}"#).into()).await
    }

    #[tokio::test]
    async fn the_namespace_is_the_reviews_own() {
        let body = review_of(r#"{"namespace":"other"}"#).await.ok().unwrap();
        assert_eq!(
            (body.namespace(), body.uid().as_deref()),
            ("shop", Some("u-1"))
        );
    }

    #[tokio::test]
    async fn an_oversized_review_keeps_its_uid() {
        let failure = review_of(&"1".repeat(LARGEST)).await.err().unwrap();
        assert!(matches!(failure.error, Error::TooLarge));
        assert_eq!(failure.uid.as_deref(), Some("u-1"));
    }
}
