//! What `/healthz` and `/readyz` report.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// The state of one part of the process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// Idle or degraded for this reason, but admission can answer.
    Waiting(String),
    /// Admission cannot answer yet, so the replica is not ready.
    NotReady(String),
}

type Probe = Box<dyn Fn() -> Readiness + Send>;

#[derive(Clone, Default)]
pub struct Health {
    probes: Arc<Mutex<BTreeMap<&'static str, Probe>>>,
    dead: Arc<Mutex<Vec<String>>>,
}

impl Health {
    /// Adds a line to `/readyz`, which asks `probe` each time.
    pub fn report(&self, part: &'static str, probe: impl Fn() -> Readiness + Send + 'static) {
        self.probes.lock().insert(part, Box::new(probe));
    }

    /// Runs a task that should never end. If it does, or panics, `/healthz` fails.
    pub fn spawn(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        let (name, dead, task) = (name.into(), self.dead.clone(), tokio::spawn(task));
        tokio::spawn(async move {
            let cause = match task.await {
                Err(error) if error.is_cancelled() => return,
                Err(error) => error.to_string(),
                Ok(()) => "it returned".to_owned(),
            };
            tracing::error!(task = name, cause, "a task has died");
            dead.lock().push(format!("{name} has died: {cause}"));
        });
    }

    /// Whether every task lives, and the text to show.
    pub fn liveness(&self) -> (bool, String) {
        let dead = self.dead.lock();
        if dead.is_empty() {
            (true, "ok\n".to_owned())
        } else {
            (false, dead.join("\n") + "\n")
        }
    }

    /// Whether admission can answer, and a line for each part.
    pub fn readiness(&self) -> (bool, String) {
        let (mut ready, mut lines) = (true, String::new());
        for (part, probe) in self.probes.lock().iter() {
            let state = match probe() {
                Readiness::Ready => "ready".to_owned(),
                Readiness::Waiting(why) => format!("waiting: {why}"),
                Readiness::NotReady(why) => {
                    ready = false;
                    format!("not ready: {why}")
                }
            };
            lines += &format!("{part}: {state}\n");
        }
        (ready, lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_feature_does_not_hold_up_readiness() {
        let health = Health::default();
        health.report("exceptions", || Readiness::Waiting("no CRDs".into()));
        assert_eq!(
            health.readiness(),
            (true, "exceptions: waiting: no CRDs\n".into())
        );
        health.report("certificates", || Readiness::NotReady("none yet".into()));
        assert!(!health.readiness().0);
    }

    #[tokio::test]
    async fn a_task_that_panics_fails_liveness() {
        let health = Health::default();
        health.spawn("worker", async { panic!("broken") });
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
        let (alive, text) = health.liveness();
        assert!(!alive && text.starts_with("worker has died"), "{text}");
    }
}
