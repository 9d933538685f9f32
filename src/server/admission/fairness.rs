//! Keeps one namespace's costly requests from holding up the others.
//!
//! An ordinary verdict takes less time than a hand-over to another thread, so it is made on the
//! thread that read the request. A namespace whose verdicts prove slow loses that right for a
//! while: its requests go one at a time to threads of their own, in turn with others like it.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use rustix::time::{ClockId, clock_gettime};
use tokio::{runtime::Handle, task::block_in_place, time::timeout};

use crate::{
    cluster::Cluster,
    server::{body::RequestBody, keyed_semaphore::KeyedSemaphore},
};

/// Parsed JSON can be a hundred times the size of its text.
const ALWAYS_QUEUED_ABOVE: usize = 32 << 10;
const SLOW: Duration = Duration::from_millis(2);
/// A namespace is throttled for this many times as long as a slow verdict took, so its slow
/// verdicts get at most a twentieth of one request thread's time.
const PENALTY_FACTOR: u32 = 20;
const LONGEST_PENALTY: Duration = Duration::from_secs(60);
/// Leaves time to answer within the API server's 10 s.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const QUEUED_AT_ONCE: usize = 2;

#[derive(Debug, thiserror::Error)]
#[error("too many requests that are costly to judge are waiting in this namespace; try again")]
pub struct Overloaded;

pub struct Fairness {
    throttled_until: RwLock<HashMap<String, Instant>>,
    semaphore: KeyedSemaphore,
    queued: Counter,
}

impl Fairness {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            throttled_until: RwLock::default(),
            semaphore: KeyedSemaphore::new(QUEUED_AT_ONCE),
            queued: cluster.metric(
                "portreeve_admission_queued_requests",
                "Admission requests that waited their turn, being large or from a namespace with slow verdicts",
                Counter::default(),
            ),
        }
    }

    /// Runs `work`, which parses and judges `body`.
    pub async fn run<T>(
        &self,
        body: &RequestBody,
        work: impl Future<Output = T>,
    ) -> Result<T, Overloaded> {
        let (output, cost) = if body.bytes.len() > ALWAYS_QUEUED_ABOVE || self.is_throttled(body) {
            self.queued.inc();
            let permit = timeout(LONGEST_WAIT, self.semaphore.acquire(body.namespace()));
            let _permit = permit.await.map_err(|_| Overloaded)?;
            // `spawn_blocking` would not remove the `block_on`: judging is async, as it may wait
            // for a cache or the API server. It would also let the work outlive a dropped request,
            // whose permits bound how many bodies are held and parsed at once.
            block_in_place(|| Handle::current().block_on(timed(work)))
        } else {
            timed(work).await
        };
        if cost > SLOW {
            self.throttle(body.namespace(), cost);
        }
        Ok(output)
    }

    fn is_throttled(&self, body: &RequestBody) -> bool {
        let (throttled, now) = (self.throttled_until.read(), Instant::now());
        // Usually nothing is throttled, which saves searching the body for its namespace.
        throttled.values().any(|until| *until > now)
            && throttled
                .get(body.namespace())
                .is_some_and(|until| *until > now)
    }

    fn throttle(&self, namespace: &str, cost: Duration) {
        let (mut throttled, now) = (self.throttled_until.write(), Instant::now());
        throttled.retain(|_, until| *until > now);
        let until = throttled.entry(namespace.to_owned()).or_insert(now);
        *until = (*until + cost * PENALTY_FACTOR).min(now + LONGEST_PENALTY);
    }
}

/// Also gives the CPU time that `work` took. On a busy node, time on the clock would make ordinary
/// verdicts look slow. Only this thread counts, so a judge must hand no work to another.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut cost) = (pin!(work), Duration::ZERO);
    let output = poll_fn(|context| {
        let started = cpu_time();
        let poll = work.as_mut().poll(context);
        cost += cpu_time().saturating_sub(started);
        poll
    })
    .await;
    (output, cost)
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[cfg(test)]
#[tokio::test]
async fn only_time_on_a_core_counts_as_cost() {
    let pause = Duration::from_millis(200);
    let ((), waiting) = timed(async { std::thread::sleep(pause) }).await;
    let spin = async {
        let until = cpu_time() + SLOW;
        while cpu_time() < until {}
    };
    let ((), working) = timed(spin).await;
    assert!(waiting < pause && working >= SLOW);
}
