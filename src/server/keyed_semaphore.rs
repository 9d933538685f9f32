//! A semaphore that is shared fairly between keys, which here are namespaces.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard, Semaphore, SemaphorePermit};

/// Each key holds at most one permit, and only the first in its queue waits for one. So a key with
/// a thousand requests delays the others no more than a key with one.
pub struct KeyedSemaphore {
    queues: Mutex<HashMap<String, Arc<Queue<()>>>>,
    permits: Semaphore,
}

pub struct KeyedPermit<'a> {
    _permit: Option<SemaphorePermit<'a>>,
    _head_of_queue: OwnedMutexGuard<()>,
}

impl KeyedSemaphore {
    pub fn new(permits: usize) -> Self {
        Self {
            queues: Mutex::default(),
            permits: Semaphore::new(permits),
        }
    }

    pub async fn acquire(&self, key: &str) -> KeyedPermit<'_> {
        let head_of_queue = self.queue(key).lock_owned().await;
        KeyedPermit {
            // It fails only if the semaphore is closed, which it never is.
            _permit: self.permits.acquire().await.ok(),
            _head_of_queue: head_of_queue,
        }
    }

    fn queue(&self, key: &str) -> Arc<Queue<()>> {
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        queues.entry(key.to_owned()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_newcomer_waits_for_one_turn_of_a_busy_namespace() {
        let (semaphore, order) = (KeyedSemaphore::new(1), Mutex::new(Vec::new()));
        let request = async |key| {
            let _permit = semaphore.acquire(key).await;
            order.lock().push(key);
            tokio::task::yield_now().await;
        };
        futures::future::join_all(["busy", "busy", "busy", "quiet"].map(request)).await;
        assert_eq!(*order.lock(), ["busy", "quiet", "busy", "busy"]);
        drop(semaphore.acquire("last").await);
        assert_eq!(semaphore.queues.lock().len(), 1);
    }
}
