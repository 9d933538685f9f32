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
use tokio::{runtime::Handle, task::block_in_place, time::timeout};

use crate::{
    cluster::Cluster,
    server::{body::Received, turnstile::Turnstile},
};

/// Parsed JSON can be a hundred times the size of its text.
const LARGE: usize = 32 << 10;
const SLOW: Duration = Duration::from_millis(2);
/// So a namespace's slow verdicts get at most a twentieth of one request thread's time.
const PENALTY: u32 = 20;
const LONGEST_PENALTY: Duration = Duration::from_secs(60);
/// Leaves time to answer within the API server's 10 s.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const COSTLY_AT_ONCE: usize = 2;

#[derive(Debug, thiserror::Error)]
#[error("too many requests that are costly to judge are waiting in this namespace; try again")]
pub struct Overloaded;

pub struct Fairness {
    costly_until: RwLock<HashMap<String, Instant>>,
    turnstile: Turnstile,
    queued: Counter,
}

impl Fairness {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            costly_until: RwLock::default(),
            turnstile: Turnstile::new(COSTLY_AT_ONCE),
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
        body: &Received,
        work: impl Future<Output = T>,
    ) -> Result<T, Overloaded> {
        let (outcome, cost) = if body.bytes.len() > LARGE || self.is_costly(body) {
            self.queued.inc();
            let turn = timeout(LONGEST_WAIT, self.turnstile.enter(body.namespace()));
            let _turn = turn.await.map_err(|_| Overloaded)?;
            block_in_place(|| Handle::current().block_on(timed(work)))
        } else {
            timed(work).await
        };
        if cost > SLOW {
            self.charge(body.namespace(), cost);
        }
        Ok(outcome)
    }

    fn is_costly(&self, body: &Received) -> bool {
        let (costly, now) = (self.costly_until.read(), Instant::now());
        costly.values().any(|until| *until > now)
            && costly
                .get(body.namespace())
                .is_some_and(|until| *until > now)
    }

    fn charge(&self, namespace: &str, cost: Duration) {
        let (mut costly, now) = (self.costly_until.write(), Instant::now());
        costly.retain(|_, until| *until > now);
        let until = costly.entry(namespace.to_owned()).or_insert(now);
        *until = (*until + cost * PENALTY).min(now + LONGEST_PENALTY);
    }
}

/// Also gives the time for which `work` held its thread.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut cost) = (pin!(work), Duration::ZERO);
    let outcome = poll_fn(|context| {
        let started = Instant::now();
        let poll = work.as_mut().poll(context);
        cost += started.elapsed();
        poll
    })
    .await;
    (outcome, cost)
}
