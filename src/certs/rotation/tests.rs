//! The rotation against a simulated cluster, in which everyone learns of everything late.

use std::{collections::VecDeque, time::UNIX_EPOCH};

use k8s_openapi::ByteString;

use super::*;
use crate::certs::{material::unix_seconds, secret};

const TICK: Duration = Duration::from_secs(1);
/// In ticks, and less than the shortest settling time here.
const LAG: usize = 3;

#[derive(Clone)]
struct Served {
    leaf: Certificate,
    issuer: Certificate,
}

struct Simulation {
    config: RotationConfig,
    now: SystemTime,
    secret: secret::Data,
    bundles: Vec<Vec<Certificate>>,
    /// How many of the targets, from the first, can be written.
    writable: usize,
    /// The last few ticks' first bundle and served certificate: anyone may hold any of them.
    recent: VecDeque<(Vec<Certificate>, Served)>,
    steps: Vec<Step>,
}

impl Simulation {
    fn new() -> Self {
        let mut simulation = Self {
            config: RotationConfig {
                ca_lifetime: Duration::from_secs(120),
                cert_lifetime: Duration::from_secs(20),
                names: vec!["portreeve.system.svc".into(), "127.0.0.1".into()],
            },
            now: UNIX_EPOCH + Duration::from_secs(1_800_000_000),
            secret: secret::Data::new(),
            bundles: vec![Vec::new(); 2],
            writable: 2,
            recent: VecDeque::new(),
            steps: Vec::new(),
        };
        simulation.run(1);
        assert_eq!(std::mem::take(&mut simulation.steps), [Step::Begin]);
        simulation
    }

    fn state(&self) -> State {
        secret::read(&self.secret, &self.bundles.concat(), &self.config.names)
    }

    fn served(&self) -> Option<Certificate> {
        Some(self.recent.back()?.1.leaf.clone())
    }

    fn run(&mut self, ticks: usize) {
        let mut state = self.state();
        for _ in 0..ticks {
            self.now += TICK;
            loop {
                let serving_until = self.served().map(|leaf| leaf.expires);
                let observed = Observed {
                    bundles: self.bundles.clone(),
                    serving_until,
                };
                let step = state.due_step(&observed, &self.config, self.now);
                if let Some(step) = step {
                    state.apply(step, &self.config, self.now).unwrap();
                    self.steps.push(step);
                }
                self.bundles[..self.writable].fill(state.trusted.clone());
                if step.is_none() {
                    break;
                }
            }
            let stored = secret::write(&state);
            if stored != self.secret {
                self.secret = stored;
                state = self.state();
                assert!(
                    secret::write(&state) == self.secret,
                    "it must read back as written"
                );
            }
            self.serve(&state);
            self.assert_every_handshake_succeeds();
        }
    }

    fn serve(&mut self, state: &State) {
        let leaf = state.leaf.as_ref().map(|leaf| leaf.certificate.clone());
        let served = match leaf.filter(|leaf| self.served().as_ref() != Some(leaf)) {
            Some(leaf) => {
                let issuer = state.trusted.iter().find(|ca| leaf.is_signed_by(ca));
                Served {
                    issuer: issuer.unwrap().clone(),
                    leaf,
                }
            }
            None => self.recent.back().unwrap().1.clone(),
        };
        self.recent.push_back((self.bundles[0].clone(), served));
        if self.recent.len() > LAG {
            self.recent.pop_front();
        }
    }

    fn assert_every_handshake_succeeds(&self) {
        for (bundle, _) in &self.recent {
            for (_, Served { leaf, issuer }) in &self.recent {
                assert!(
                    leaf.expires.min(issuer.expires) > self.now,
                    "expired after {:?}",
                    self.steps
                );
                assert!(bundle.contains(issuer), "untrusted after {:?}", self.steps);
            }
        }
    }

    fn count(&self, step: Step) -> usize {
        self.steps.iter().filter(|taken| **taken == step).count()
    }
}

#[test]
fn a_ca_is_added_then_trusted_then_used_and_the_old_one_leaves_last() {
    let mut simulation = Simulation::new();
    simulation.run(300);
    simulation.steps.retain(|step| *step != Step::Renew);
    let one = [Step::Add, Step::Trust, Step::Switch, Step::Retire];
    assert_eq!(simulation.steps, one.repeat(4));
    assert_eq!(simulation.bundles[0].len(), 1);
}

#[test]
fn losing_any_part_of_the_secret_at_any_stage_breaks_no_handshake() {
    // Quiet, waiting for the new CA to settle, and waiting to retire the old one.
    for stage in [3, 64, 75] {
        for part in [
            "",
            "ca.crt",
            "ca.key",
            "next-ca.key",
            "tls.crt",
            "tls.key",
            "retire-old-cas-at",
        ] {
            let mut simulation = Simulation::new();
            simulation.run(stage);
            match part {
                "" => simulation.secret.clear(),
                _ => drop(
                    simulation
                        .secret
                        .insert(part.into(), ByteString(b"\xffjunk".into())),
                ),
            }
            simulation.run(30);
            let state = simulation.state();
            assert!(
                state.signer.is_some() && state.leaf.is_some(),
                "{part:?} at {stage}"
            );
        }
    }
}

#[test]
fn a_target_that_cannot_be_written_delays_the_rotation_until_the_ca_nearly_expires() {
    let mut simulation = Simulation::new();
    simulation.writable = 1;
    simulation.run(95);
    assert_eq!(
        (simulation.count(Step::Add), simulation.count(Step::Switch)),
        (1, 0)
    );
    simulation.run(25);
    assert_eq!(simulation.count(Step::Switch), 1);
}

#[test]
fn a_bundle_wiped_while_the_new_ca_settles_starts_the_wait_again() {
    let mut simulation = Simulation::new();
    simulation.run(68);
    simulation.bundles[1].clear();
    simulation.run(8);
    assert_eq!(
        (
            simulation.count(Step::Distrust),
            simulation.count(Step::Switch)
        ),
        (1, 0)
    );
    simulation.run(5);
    assert_eq!(simulation.count(Step::Switch), 1);
}

#[test]
fn a_machine_that_slept_past_every_expiry_begins_again() {
    let mut simulation = Simulation::new();
    simulation.now += Duration::from_secs(1000);
    simulation.recent.clear();
    simulation.run(1);
    assert_eq!(simulation.steps, [Step::Retire, Step::Begin]);
}

#[test]
fn other_names_or_a_shorter_lifetime_take_effect_at_once() {
    let mut simulation = Simulation::new();
    simulation.config.names.push("hook.example.com".into());
    simulation.run(1);
    assert!(
        simulation
            .served()
            .unwrap()
            .covers(&simulation.config.names)
    );
    simulation.config.ca_lifetime = Duration::from_secs(48);
    simulation.run(1);
    assert_eq!(simulation.steps, [Step::Renew, Step::Add, Step::Trust]);
}

#[test]
fn a_certificate_never_outlives_its_ca_and_is_not_renewed_in_vain() {
    let mut simulation = Simulation::new();
    simulation.config.cert_lifetime = Duration::from_secs(1000);
    simulation.run(50);
    assert_eq!(simulation.steps, [Step::Renew]);
    assert_eq!(
        simulation.served().unwrap().expires,
        simulation.bundles[0][0].expires
    );
}

#[test]
fn an_api_server_whose_clock_is_behind_accepts_new_certificates() {
    let simulation = Simulation::new();
    let behind = unix_seconds(simulation.now) as i64 - 600;
    for certificate in [&simulation.served().unwrap(), &simulation.bundles[0][0]] {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.pem().as_bytes()).unwrap();
        assert!(pem.parse_x509().unwrap().validity().not_before.timestamp() < behind);
    }
}
