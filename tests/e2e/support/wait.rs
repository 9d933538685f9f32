//! Waiting for a state. No test passes or fails on speed, so the deadline is generous.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tokio::time::sleep;

pub const PATIENCE: Duration = Duration::from_secs(90);

/// Repeats `attempt` until it gives `Ok`. On a timeout, the last `Err` is shown.
pub async fn eventually<T, E: Debug, F: Future<Output = Result<T, E>>>(
    what: &str,
    mut attempt: impl FnMut() -> F,
) -> T {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) if started.elapsed() > PATIENCE => {
                panic!("waited {PATIENCE:?} for {what}; last saw {last:#?}")
            }
            Err(_) => sleep(pause(started)).await,
        }
    }
}

/// Repeats `read` until its value is `good`, and returns that value.
pub async fn until<T: Debug, F: Future<Output = T>>(
    what: &str,
    mut read: impl FnMut() -> F,
    good: impl Fn(&T) -> bool,
) -> T {
    let good = &good;
    eventually(what, || {
        let reading = read();
        async move {
            let value = reading.await;
            if good(&value) { Ok(value) } else { Err(value) }
        }
    })
    .await
}

/// Fails if `read` gives a value that is not `good` at any time during `period`.
pub async fn stays<T: Debug, F: Future<Output = T>>(
    what: &str,
    period: Duration,
    mut read: impl FnMut() -> F,
    good: impl Fn(&T) -> bool,
) {
    let started = Instant::now();
    loop {
        let last = started.elapsed() >= period;
        let value = read().await;
        assert!(good(&value), "expected {what}, but saw {value:#?}");
        if last {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

fn pause(started: Instant) -> Duration {
    (started.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(400))
}
