//! The work queue behind every controller.
//!
//! kube's own controller wants whole objects in a store, keeps no backoff per object and serves
//! in arrival order, which lets one busy namespace starve the rest.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    hash::Hash,
    pin::pin,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use tokio_util::time::{DelayQueue, delay_queue};

use super::Key;

/// Something to reconcile. Namespaces take turns.
pub trait Work: Clone + Eq + Hash {
    fn namespace(&self) -> &str;
}

impl Work for Key {
    fn namespace(&self) -> &str {
        &self.namespace
    }
}

impl<Kind: Clone + Eq + Hash> Work for (Kind, Key) {
    fn namespace(&self) -> &str {
        &self.1.namespace
    }
}

/// For a controller with a single thing to keep right.
impl Work for () {
    fn namespace(&self) -> &str {
        ""
    }
}

/// When to look again, if no trigger comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration),
    /// After a jittered pause that doubles with each `Retry` in a row, from half a second to five
    /// minutes. The reconciler has reported the error.
    Retry,
}

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(150))
    .with_jitter()
    .without_max_times();
/// The timer wheel cannot hold far-off times, and looking early does no harm.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Reconciles each trigger, `workers` at a time and never one twice at once. Repeated triggers
/// are folded. It never returns, and spawns nothing: dropping it stops all work.
pub async fn control<W: Work, F: Future<Output = Next>>(
    triggers: impl Stream<Item = W>,
    workers: usize,
    mut reconcile: impl FnMut(W) -> F,
) {
    let mut triggers = pin!(triggers.ready_chunks(1024).fuse());
    let mut turns = Turns::default();
    let mut running = FuturesUnordered::new();
    let mut timers = DelayQueue::new();
    let mut timer_of: HashMap<W, delay_queue::Key> = HashMap::new();
    let mut backoffs: HashMap<W, ExponentialBackoff> = HashMap::new();
    loop {
        while running.len() < workers
            && let Some(work) = turns.start()
        {
            if let Some(timer) = timer_of.remove(&work) {
                timers.remove(&timer);
            }
            running.push(reconcile(work.clone()).map(move |next| (work, next)));
        }
        tokio::select! {
            Some(batch) = triggers.next() => batch.into_iter().for_each(|work| turns.add(work)),
            Some(due) = timers.next() => {
                let work: W = due.into_inner();
                timer_of.remove(&work);
                turns.add(work);
            }
            Some((work, next)) = running.next() => {
                let backoff = backoffs.remove(&work);
                let pause = match next {
                    Next::Done => None,
                    Next::After(pause) => Some(pause.min(LONGEST_WAIT)),
                    Next::Retry => {
                        let backoff = backoff.unwrap_or_else(|| BACKOFF.build());
                        backoffs.entry(work.clone()).or_insert(backoff).next()
                    }
                };
                if let Some(pause) = pause {
                    timer_of.insert(work.clone(), timers.insert(work.clone(), pause));
                }
                turns.finish(work);
                // Reconciles that never wait must not keep the Lease's deadline from being seen.
                tokio::task::coop::consume_budget().await;
            }
            else => std::future::pending().await,
        }
    }
}

/// Who goes next.
struct Turns<W> {
    lanes: HashMap<String, VecDeque<W>>,
    rota: VecDeque<String>,
    waiting: HashSet<W>,
    running: HashSet<W>,
}

impl<W: Work> Turns<W> {
    fn add(&mut self, work: W) {
        if self.waiting.insert(work.clone()) && !self.running.contains(&work) {
            self.line_up(work);
        }
    }

    fn start(&mut self) -> Option<W> {
        let namespace = self.rota.pop_front()?;
        let lane = self.lanes.get_mut(&namespace)?;
        let work = lane.pop_front()?;
        match lane.is_empty() {
            true => drop(self.lanes.remove(&namespace)),
            false => self.rota.push_back(namespace),
        }
        self.waiting.remove(&work);
        self.running.insert(work.clone());
        Some(work)
    }

    fn finish(&mut self, work: W) {
        self.running.remove(&work);
        if self.waiting.contains(&work) {
            self.line_up(work);
        }
    }

    fn line_up(&mut self, work: W) {
        let lane = self.lanes.entry(work.namespace().to_owned()).or_default();
        if lane.is_empty() {
            self.rota.push_back(work.namespace().to_owned());
        }
        lane.push_back(work);
    }
}

impl<W> Default for Turns<W> {
    fn default() -> Self {
        Self {
            lanes: HashMap::new(),
            rota: VecDeque::new(),
            waiting: HashSet::new(),
            running: HashSet::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_namespace_waits_its_turn() {
        let mut turns = Turns::default();
        for (namespace, name) in [("busy", "a"), ("busy", "b"), ("busy", "a"), ("quiet", "c")] {
            turns.add(Key::new(namespace, name));
        }
        let order: Vec<_> = std::iter::from_fn(|| turns.start())
            .map(|key| key.name)
            .collect();
        assert_eq!(order, ["a", "c", "b"]);
    }

    #[test]
    fn a_trigger_during_a_run_causes_one_more_run_after_it() {
        let mut turns = Turns::default();
        turns.add(());
        assert_eq!(turns.start(), Some(()));
        turns.add(());
        turns.add(());
        assert_eq!(turns.start(), None);
        turns.finish(());
        assert_eq!((turns.start(), turns.start()), (Some(()), None));
    }
}
