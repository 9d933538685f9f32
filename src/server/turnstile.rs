//! Lets namespaces take turns at something scarce.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard, Semaphore, SemaphorePermit};

/// Only the first in each namespace's queue may wait for a place, so a namespace with a thousand
/// requests stands in the way of the others no more than a namespace with one.
pub struct Turnstile {
    queues: Mutex<HashMap<String, Arc<Queue<()>>>>,
    places: Semaphore,
}

pub struct Turn<'a> {
    _place: Option<SemaphorePermit<'a>>,
    _front: OwnedMutexGuard<()>,
}

impl Turnstile {
    pub fn new(places: usize) -> Self {
        Self {
            queues: Mutex::default(),
            places: Semaphore::new(places),
        }
    }

    pub async fn enter(&self, namespace: &str) -> Turn<'_> {
        let front = self.queue(namespace).lock_owned().await;
        Turn {
            // It fails only if the semaphore is closed, which it never is.
            _place: self.places.acquire().await.ok(),
            _front: front,
        }
    }

    fn queue(&self, namespace: &str) -> Arc<Queue<()>> {
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        queues.entry(namespace.to_owned()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_newcomer_waits_for_one_turn_of_a_busy_namespace() {
        let (turnstile, order) = (Turnstile::new(1), Mutex::new(Vec::new()));
        let pass = async |namespace| {
            let _turn = turnstile.enter(namespace).await;
            order.lock().push(namespace);
            tokio::task::yield_now().await;
        };
        futures::future::join_all(["busy", "busy", "busy", "quiet"].map(pass)).await;
        assert_eq!(*order.lock(), ["busy", "quiet", "busy", "busy"]);
        drop(turnstile.enter("last").await);
        assert_eq!(turnstile.queues.lock().len(), 1);
    }
}
