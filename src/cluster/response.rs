//! The answers to lists and watches, read an object at a time.

use std::{io, pin::Pin};

use futures::{AsyncBufRead, AsyncBufReadExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{
    Client,
    Error::{FromUtf8, ReadEvents, SerdeError},
    core::ApiResource,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{source::is_built_in, splitter::Splitter};
use crate::model::Raw;

const LARGE_OBJECT: usize = 256 << 10;

/// Limits how many large objects of built-in kinds are in memory at once. The leader reads about
/// twenty such kinds together, and an object's JSON can be six times its stored size. Custom
/// resources are not limited: neither is true of them, and admission waits for their caches.
static LARGE_BUILT_IN_OBJECTS: Semaphore = Semaphore::const_new(2);

type Request = hyper::Request<Vec<u8>>;

/// One page of a list.
pub struct Page(Body);

impl Page {
    pub async fn open(
        client: &Client,
        request: Request,
        resource: &ApiResource,
    ) -> kube::Result<Self> {
        let body = Body::open(client, request, resource, Splitter::for_list());
        Ok(Self(body.await?))
    }

    pub async fn next(&mut self) -> kube::Result<Option<Raw>> {
        let json = self.0.next().await?;
        json.map(|json| Raw::from_json(&json).map_err(SerdeError))
            .transpose()
    }

    /// Call this after `next` has returned `None`. It fails for a page that was cut short.
    pub fn metadata(&self) -> kube::Result<ListMeta> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        let envelope = serde_json::from_slice::<Envelope>(self.0.splitter.envelope());
        Ok(envelope.map_err(SerdeError)?.metadata)
    }
}

/// An open watch.
pub struct WatchStream(Body);

pub struct WatchEvent {
    pub change: Change,
    /// For a bookmark, the object has only a `resourceVersion`.
    pub object: Raw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Written,
    Deleted,
    Bookmark,
}

impl WatchStream {
    pub async fn open(
        client: &Client,
        request: Request,
        resource: &ApiResource,
    ) -> kube::Result<Self> {
        let body = Body::open(client, request, resource, Splitter::for_watch());
        Ok(Self(body.await?))
    }

    /// Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> kube::Result<Option<WatchEvent>> {
        let json = self.0.next().await?;
        json.map(|json| WatchEvent::read(&json)).transpose()
    }
}

impl WatchEvent {
    fn read(json: &str) -> kube::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            r#type: Type,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "UPPERCASE")]
        enum Type {
            Added,
            Modified,
            Deleted,
            Bookmark,
            Error,
        }
        let Envelope { r#type, object } = serde_json::from_str(json).map_err(SerdeError)?;
        let change = match r#type {
            Type::Added | Type::Modified => Change::Written,
            Type::Deleted => Change::Deleted,
            Type::Bookmark => Change::Bookmark,
            Type::Error => {
                let status = serde_json::from_str(object.get()).map_err(SerdeError)?;
                return Err(kube::Error::Api(status));
            }
        };
        let object = Raw::from_json(object.get()).map_err(SerdeError)?;
        Ok(Self { change, object })
    }
}

struct Body {
    bytes: Pin<Box<dyn AsyncBufRead + Send>>,
    splitter: Splitter,
    is_built_in: bool,
    /// Held from when an object proves large until the next is asked for.
    permit: Option<SemaphorePermit<'static>>,
    returned_large_object: bool,
}

impl Body {
    async fn open(
        client: &Client,
        request: Request,
        resource: &ApiResource,
        splitter: Splitter,
    ) -> kube::Result<Self> {
        Ok(Self {
            bytes: Box::pin(client.request_stream(request).await?),
            splitter,
            is_built_in: is_built_in(&resource.group),
            permit: None,
            returned_large_object: false,
        })
    }

    async fn next(&mut self) -> kube::Result<Option<String>> {
        if std::mem::take(&mut self.returned_large_object) {
            self.permit = None;
            // The caller has just spent a long time on a large object, so other tasks go first.
            tokio::task::yield_now().await;
        }
        loop {
            if self.is_built_in
                && self.permit.is_none()
                && self.splitter.buffered_bytes() > LARGE_OBJECT
            {
                // It fails only for a closed semaphore.
                self.permit = LARGE_BUILT_IN_OBJECTS.acquire().await.ok();
            }
            let piece = self.bytes.fill_buf().await.map_err(ReadEvents)?;
            if piece.is_empty() {
                return match self.splitter.buffered_bytes() {
                    0 => Ok(None),
                    _ => Err(ReadEvents(io::ErrorKind::UnexpectedEof.into())),
                };
            }
            let (used, object) = self.splitter.feed(piece);
            self.bytes.consume_unpin(used);
            if let Some(object) = object {
                self.returned_large_object = object.len() > LARGE_OBJECT;
                return String::from_utf8(object).map(Some).map_err(FromUtf8);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, TryStreamExt, channel::mpsc};

    use super::*;

    fn body(splitter: Splitter) -> (impl Fn(&str), Body) {
        let (sender, pieces) = mpsc::unbounded::<io::Result<Vec<u8>>>();
        let body = Body {
            bytes: Box::pin(pieces.into_async_read()),
            splitter,
            is_built_in: false,
            permit: None,
            returned_large_object: false,
        };
        let send = move |text: &str| sender.unbounded_send(Ok(text.into())).unwrap();
        (send, body)
    }

    #[tokio::test]
    async fn an_item_arrives_before_the_rest_of_its_page_and_a_short_page_is_an_error() {
        for (rest, is_whole) in [(r#"],"metadata":{"continue":"b"}}"#, true), ("", false)] {
            let (send, body) = body(Splitter::for_list());
            let mut page = Page(body);
            send(r#"{"items":[{"metadata":{"name":"a"}}"#);
            assert_eq!(page.next().await.unwrap().unwrap().key().name, "a");
            send(rest);
            drop(send);
            assert!(page.next().await.unwrap().is_none());
            let token = page.metadata().ok().and_then(|it| it.continue_);
            assert_eq!(token.as_deref(), is_whole.then_some("b"));
        }
    }

    #[tokio::test]
    async fn a_watch_survives_a_dropped_read_and_gives_its_errors() {
        let (send, body) = body(Splitter::for_watch());
        let mut events = WatchStream(body);
        send(r#"{"object":{"metadata":{"resourceVersion":"7"}},"#);
        assert!(events.next().now_or_never().is_none());
        send(r#""type":"BOOKMARK"} {"type":"ERROR","object":{"code":410}} {"type""#);
        drop(send);
        let WatchEvent { change, object } = events.next().await.unwrap().unwrap();
        assert_eq!(change, Change::Bookmark);
        assert_eq!(object.metadata.resource_version.unwrap(), "7");
        assert!(matches!(events.next().await, Err(kube::Error::Api(it)) if it.code == 410));
        assert!(matches!(events.next().await, Err(ReadEvents(_))));
    }
}
