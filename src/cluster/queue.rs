//! The work queue behind every controller.
//!
//! kube's own controller wants whole objects in a store, keeps no backoff per object and serves
//! in arrival order, which lets one busy namespace starve the rest.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
    pin::pin,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use tokio::sync::watch;
use tokio_util::time::{DelayQueue, delay_queue};

use crate::model::Key;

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

/// How urgent work is. A smaller value runs sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone has made, edited or deleted the object, and waits for the result.
    Change,
    /// Something that the object depends on has changed, or its last run left work undone.
    FollowUp,
    /// Nothing is known to be wrong.
    Routine,
}

/// When to look again, if no trigger comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    Done,
    /// As routine work.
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

/// A change that has failed this often in a row no longer holds up other changes.
const RETRIES_AS_A_CHANGE: usize = 5;

/// Reconciles each trigger, `workers` at a time and never one twice at once. Repeated triggers
/// are folded. It never returns, and spawns nothing: dropping it stops all work.
pub async fn run_controller<W: Work, F: Future<Output = Requeue>>(
    triggers: impl Stream<Item = W>,
    workers: usize,
    mut reconcile: impl FnMut(W) -> F,
) {
    let triggers = triggers.map(|work| (work, Priority::Routine));
    run_controller_by_priority(triggers, workers, |work, _| reconcile(work)).await;
}

/// Like `run_controller`, but urgent work never waits for less urgent work. Only runs of the same
/// or a more urgent priority count against `workers`.
///
/// A run's priority rises if a more urgent trigger arrives for it, since that trigger has to wait
/// for the run to end.
pub async fn run_controller_by_priority<W: Work, F: Future<Output = Requeue>>(
    triggers: impl Stream<Item = (W, Priority)>,
    workers: usize,
    mut reconcile: impl FnMut(W, watch::Receiver<Priority>) -> F,
) {
    let mut triggers = pin!(triggers.ready_chunks(1024).fuse());
    let mut scheduler = Scheduler::default();
    let mut running = FuturesUnordered::new();
    let mut timers = DelayQueue::new();
    let mut timer_of: HashMap<W, delay_queue::Key> = HashMap::new();
    let mut backoffs: HashMap<W, (usize, ExponentialBackoff)> = HashMap::new();
    loop {
        while let Some((work, priority)) = scheduler.start(workers) {
            if let Some(timer) = timer_of.remove(&work) {
                timers.remove(&timer);
            }
            running.push(reconcile(work.clone(), priority).map(move |next| (work, next)));
        }
        tokio::select! {
            Some(batch) = triggers.next() => {
                for (work, priority) in batch {
                    scheduler.add(work, priority);
                }
            }
            Some(due) = timers.next() => {
                let (work, priority): (W, _) = due.into_inner();
                timer_of.remove(&work);
                scheduler.add(work, priority);
            }
            Some((work, next)) = running.next() => {
                let (backoff, priority) = (backoffs.remove(&work), scheduler.finish(&work));
                let timer = match next {
                    Requeue::Done => None,
                    Requeue::After(pause) => Some((pause.min(LONGEST_WAIT), Priority::Routine)),
                    Requeue::Retry => {
                        let (retries, mut delays) = backoff.unwrap_or_else(|| (0, BACKOFF.build()));
                        let pause = delays.next();
                        backoffs.insert(work.clone(), (retries + 1, delays));
                        pause.map(|pause| (pause, priority_of_retry(priority, retries)))
                    }
                };
                if let Some((pause, priority)) = timer {
                    timer_of.insert(work.clone(), timers.insert((work, priority), pause));
                }
                // Yields now and then, so that reconciles that never wait can still be stopped.
                tokio::task::coop::consume_budget().await;
            }
            else => std::future::pending().await,
        }
    }
}

fn priority_of_retry(failed: Priority, earlier_retries: usize) -> Priority {
    if earlier_retries < RETRIES_AS_A_CHANGE {
        failed
    } else {
        failed.max(Priority::FollowUp)
    }
}

/// Decides which work runs next: by priority, then by namespace in turn.
struct Scheduler<W> {
    /// Work whose priority has risen stays in its old queue too, and is skipped there.
    queues: BTreeMap<Priority, FairQueue<W>>,
    waiting: HashMap<W, Priority>,
    running: HashMap<W, watch::Sender<Priority>>,
}

impl<W: Work> Scheduler<W> {
    fn add(&mut self, work: W, priority: Priority) {
        if self.waiting.get(&work).is_some_and(|old| *old <= priority) {
            return;
        }
        self.waiting.insert(work.clone(), priority);
        match self.running.get(&work) {
            Some(run) => run.send_modify(|old| *old = priority.min(*old)),
            None => self.queues.entry(priority).or_default().push(work),
        }
    }

    fn start(&mut self, workers: usize) -> Option<(W, watch::Receiver<Priority>)> {
        for (&priority, queue) in &mut self.queues {
            let ahead = self
                .running
                .values()
                .filter(|run| *run.borrow() <= priority);
            if ahead.count() >= workers {
                return None;
            }
            while let Some(work) = queue.pop() {
                if self.waiting.get(&work) == Some(&priority) && !self.running.contains_key(&work) {
                    let (run, receiver) = watch::channel(priority);
                    self.waiting.remove(&work);
                    self.running.insert(work.clone(), run);
                    return Some((work, receiver));
                }
            }
        }
        None
    }

    /// Returns the priority that the run had at its end.
    fn finish(&mut self, work: &W) -> Priority {
        if let Some(&priority) = self.waiting.get(work) {
            self.queues.entry(priority).or_default().push(work.clone());
        }
        let run = self.running.remove(work);
        run.map_or(Priority::Routine, |run| *run.borrow())
    }
}

impl<W> Default for Scheduler<W> {
    fn default() -> Self {
        Self {
            queues: BTreeMap::new(),
            waiting: HashMap::new(),
            running: HashMap::new(),
        }
    }
}

/// Serves one item from each namespace in turn.
struct FairQueue<W> {
    by_namespace: HashMap<String, VecDeque<W>>,
    order: VecDeque<String>,
}

impl<W: Work> FairQueue<W> {
    fn push(&mut self, work: W) {
        let namespace = work.namespace().to_owned();
        let queue = self.by_namespace.entry(namespace.clone()).or_default();
        if queue.is_empty() {
            self.order.push_back(namespace);
        }
        queue.push_back(work);
    }

    fn pop(&mut self) -> Option<W> {
        let namespace = self.order.pop_front()?;
        let queue = self.by_namespace.get_mut(&namespace)?;
        let work = queue.pop_front();
        if queue.is_empty() {
            self.by_namespace.remove(&namespace);
        } else {
            self.order.push_back(namespace);
        }
        work
    }
}

impl<W> Default for FairQueue<W> {
    fn default() -> Self {
        Self {
            by_namespace: HashMap::new(),
            order: VecDeque::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        Priority::{Change, FollowUp, Routine},
        *,
    };

    fn add(scheduler: &mut Scheduler<Key>, priority: Priority, names: &[&str]) {
        for name in names {
            scheduler.add(Key::new("shop", *name), priority);
        }
    }

    fn started(scheduler: &mut Scheduler<Key>, workers: usize) -> Vec<String> {
        let runs = std::iter::from_fn(|| scheduler.start(workers));
        runs.map(|(key, _)| key.name).collect()
    }

    #[test]
    fn a_busy_namespace_waits_its_turn() {
        let mut scheduler = Scheduler::default();
        for (namespace, name) in [("busy", "a"), ("busy", "b"), ("busy", "a"), ("quiet", "c")] {
            scheduler.add(Key::new(namespace, name), Routine);
        }
        assert_eq!(started(&mut scheduler, 9), ["a", "c", "b"]);
    }

    #[test]
    fn a_trigger_during_a_run_causes_one_more_run_after_it() {
        let mut scheduler = Scheduler::default();
        add(&mut scheduler, Routine, &["a"]);
        assert_eq!(started(&mut scheduler, 9), ["a"]);
        add(&mut scheduler, Routine, &["a", "a"]);
        assert_eq!(started(&mut scheduler, 9), [""; 0]);
        scheduler.finish(&Key::new("shop", "a"));
        assert_eq!(started(&mut scheduler, 9), ["a"]);
    }

    #[test]
    fn work_runs_once_at_the_most_urgent_of_its_triggers() {
        let mut scheduler = Scheduler::default();
        add(&mut scheduler, Routine, &["a", "b", "c"]);
        add(&mut scheduler, FollowUp, &["b", "c"]);
        add(&mut scheduler, Change, &["c"]);
        add(&mut scheduler, Routine, &["c"]);
        assert_eq!(started(&mut scheduler, 9), ["c", "b", "a"]);
    }

    #[test]
    fn a_change_does_not_wait_for_a_worker_that_routine_work_holds() {
        let mut scheduler = Scheduler::default();
        add(&mut scheduler, Routine, &["a", "b", "c"]);
        assert_eq!(started(&mut scheduler, 2), ["a", "b"]);
        add(&mut scheduler, Change, &["x", "y", "z"]);
        assert_eq!(started(&mut scheduler, 2), ["x", "y"]);
        scheduler.finish(&Key::new("shop", "a"));
        assert_eq!(started(&mut scheduler, 2), [""; 0]);
    }

    #[test]
    fn a_run_that_a_change_waits_for_becomes_as_urgent() {
        let mut scheduler = Scheduler::default();
        scheduler.add((), Routine);
        let ((), priority) = scheduler.start(1).unwrap();
        scheduler.add((), Change);
        assert_eq!(*priority.borrow(), Change);
    }

    #[test]
    fn a_change_that_keeps_failing_gives_way_to_other_changes_but_not_to_routine_work() {
        assert_eq!(priority_of_retry(Change, 0), Change);
        assert_eq!(priority_of_retry(Change, 50), FollowUp);
        assert_eq!(priority_of_retry(Routine, 0), Routine);
    }

    #[test]
    fn an_emptied_namespace_leaves_nothing_behind() {
        let mut queue = FairQueue::default();
        queue.push(Key::new("shop", "a"));
        assert_eq!(queue.pop(), Some(Key::new("shop", "a")));
        assert!(queue.by_namespace.is_empty() && queue.order.is_empty());
    }

    #[tokio::test]
    async fn a_retry_keeps_its_priority_and_a_timed_run_is_routine() {
        let mut results = [Requeue::Retry, Requeue::After(Duration::ZERO)].into_iter();
        let (sender, runs) = futures::channel::mpsc::unbounded();
        let triggers = futures::stream::iter([((), Change)]);
        let controller = run_controller_by_priority(triggers, 1, |(), priority| {
            sender.unbounded_send(*priority.borrow()).unwrap();
            std::future::ready(results.next().unwrap_or(Requeue::Done))
        });
        let runs = tokio::time::timeout(Duration::from_secs(30), runs.take(3).collect::<Vec<_>>());
        tokio::select! {
            () = controller => panic!("the controller returned"),
            runs = runs => assert_eq!(runs.unwrap(), [Change, Change, Routine]),
        }
    }
}
