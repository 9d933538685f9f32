//! Reads a request's body within limits of size and time.

use std::{sync::LazyLock, time::Duration};

use axum::body::Body;
use http_body_util::BodyExt;
use regex::bytes::Regex;
use tokio::sync::{Semaphore, SemaphorePermit};

pub const LARGEST: usize = 7 << 20;
/// Above every ordinary request, which therefore never queues.
const LARGE: usize = 128 << 10;
const DEADLINE: Duration = Duration::from_secs(10);

/// Parsed JSON is many times the size of its text, so few large bodies are held at once.
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);

pub struct Received {
    pub bytes: Vec<u8>,
    _room: Option<SemaphorePermit<'static>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the request is larger than Portreeve's limit of 7 MiB; make the object smaller")]
    TooLarge { uid: Option<String> },
    #[error("the request's body did not arrive within 10 s")]
    TooSlow,
    #[error("the request's body could not be read: {0}")]
    Broken(#[from] axum::Error),
}

pub async fn read(mut body: Body) -> Result<Received, Error> {
    let collect = async {
        let (mut bytes, mut room) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame?.into_data() else {
                continue;
            };
            if bytes.len() + data.len() > LARGEST {
                let uid = uid_of(&bytes);
                drop((bytes, room));
                // A client that is still sending would not see the answer.
                while body.frame().await.transpose()?.is_some() {}
                return Err(Error::TooLarge { uid });
            }
            if bytes.len() + data.len() > LARGE && room.is_none() {
                room = LARGE_BODIES.acquire().await.ok();
            }
            bytes.extend_from_slice(&data);
        }
        Ok(Received { bytes, _room: room })
    };
    tokio::time::timeout(DEADLINE, collect)
        .await
        .map_err(|_| Error::TooSlow)?
}

/// The `uid` of a review that cannot be parsed. The API server writes it first, and shows a
/// refusal to the user only if the answer repeats it.
pub fn uid_of(review: &[u8]) -> Option<String> {
    static UID: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r#"(?-u)"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]{1,128})""#));
    let uid = UID.as_ref().ok()?.captures(review)?.get(1)?;
    Some(String::from_utf8_lossy(uid.as_bytes()).into_owned())
}
