//! The rate limit on IAM calls, at which urgent calls go first.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::watch;

use crate::cluster::Priority;

/// How many calls wait at each priority.
type Waiting = BTreeMap<Priority, usize>;

/// One allowance for all IAM calls, retries included. Clones share it.
#[derive(Clone, Debug)]
pub struct RateLimit {
    limiter: Arc<DefaultDirectRateLimiter>,
    waiting: watch::Sender<Waiting>,
}

impl RateLimit {
    pub fn per_second(calls: NonZeroU32) -> Self {
        Self {
            limiter: Arc::new(RateLimiter::direct(Quota::per_second(calls))),
            waiting: watch::Sender::default(),
        }
    }

    /// Waits for a share of the allowance that no more urgent call is waiting for.
    pub(super) async fn until_ready(&self, mut priority: watch::Receiver<Priority>) {
        let mut others = self.waiting.subscribe();
        loop {
            let own = *priority.borrow_and_update();
            let _counted = WaitingCall::new(&self.waiting, own);
            loop {
                let is_first = (others.borrow_and_update().range(..own)).all(|(_, n)| *n == 0);
                tokio::select! {
                    biased;
                    Ok(()) = priority.changed() => break,
                    Ok(()) = others.changed() => {}
                    () = self.limiter.until_ready(), if is_first => return,
                }
            }
        }
    }
}

/// Counts a waiting call until dropped, so that a cancelled one holds up no other.
struct WaitingCall<'a>(&'a watch::Sender<Waiting>, Priority);

impl<'a> WaitingCall<'a> {
    fn new(waiting: &'a watch::Sender<Waiting>, priority: Priority) -> Self {
        waiting.send_modify(|counts| *counts.entry(priority).or_default() += 1);
        Self(waiting, priority)
    }
}

impl Drop for WaitingCall<'_> {
    fn drop(&mut self) {
        self.0
            .send_modify(|counts| *counts.entry(self.1).or_insert(1) -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_call_gives_way_until_the_more_urgent_have_gone_or_it_is_as_urgent() {
        let limit = RateLimit::per_second(NonZeroU32::new(100).unwrap());
        let change = WaitingCall::new(&limit.waiting, Priority::Change);
        let (raise, raised) = watch::channel(Priority::Routine);
        let mut raised = limit.until_ready(raised).boxed();
        let mut routine = limit
            .until_ready(watch::channel(Priority::Routine).1)
            .boxed();
        assert_eq!((&mut raised).now_or_never(), None);
        raise.send_replace(Priority::Change);
        assert_eq!(raised.now_or_never(), Some(()));
        assert_eq!((&mut routine).now_or_never(), None);
        drop(change);
        assert_eq!(routine.now_or_never(), Some(()));
    }
}
