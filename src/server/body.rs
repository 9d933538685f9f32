//! Reads a request's body within limits of size, memory and time.

use std::{sync::LazyLock, time::Duration};

use axum::{body::Body, http::StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use regex::bytes::Regex;

use super::turnstile::{Turn, Turnstile};

const LARGEST: usize = 7 << 20;
/// Above every ordinary request, which therefore never queues.
const LARGE: usize = 128 << 10;
/// Leaves time to answer within the API server's 10 s.
const DEADLINE: Duration = Duration::from_secs(8);

/// Few large bodies are held at once. The rest wait unread.
static LARGE_BODIES: LazyLock<Turnstile> = LazyLock::new(|| Turnstile::new(4));

#[derive(Default)]
pub struct Received {
    pub bytes: Vec<u8>,
    turn: Option<Turn<'static>>,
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

/// A body that was not read, with as much of its start as may name the review.
pub struct Unread {
    pub error: Error,
    pub uid: Option<String>,
}

pub async fn read(mut body: Body) -> Result<Received, Unread> {
    let mut received = Received::default();
    let outcome = tokio::time::timeout(DEADLINE, received.fill(&mut body)).await;
    let Err(error) = outcome.unwrap_or(Err(Error::TooSlow)) else {
        return Ok(received);
    };
    let uid = received.uid();
    drop(received);
    // A client that is still sending would not see the answer. One that dawdles goes without.
    let discard = async { while let Some(Ok(_)) = body.frame().await {} };
    let patience = if matches!(error, Error::TooSlow) {
        DEADLINE / 8
    } else {
        DEADLINE
    };
    tokio::time::timeout(patience, discard).await.ok();
    Err(Unread { error, uid })
}

impl Received {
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
            if self.turn.is_none() {
                self.turn = Some(LARGE_BODIES.enter(self.namespace()).await);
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

    /// Whose turn this is, without parsing. The API server writes the review's namespace before
    /// the object, so a team cannot name another's.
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

    async fn review_of(object: &str) -> Result<Received, Unread> {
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
        let unread = review_of(&"1".repeat(LARGEST)).await.err().unwrap();
        assert!(matches!(unread.error, Error::TooLarge));
        assert_eq!(unread.uid.as_deref(), Some("u-1"));
    }
}
