//! Sends reviews straight to a server, over kept TLS connections, and checks every verdict.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::{Request, client::conn::http1::SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{objects, support::client_tls};

const CONNECTIONS: usize = 8;
const SLICE: Duration = Duration::from_secs(1);
/// The servers take turns, a slice each, so that a change in the machine's load meets them all.
const ROUNDS: usize = 7;

pub struct Subject {
    pub address: std::net::SocketAddr,
    pub path: &'static str,
    pub authority: String,
    pub pid: u32,
    /// Whether it refuses what should be refused.
    pub judges: bool,
}

#[derive(Default)]
pub struct Measured {
    latencies: Vec<Duration>,
    cpu_seconds: f64,
}

impl Measured {
    pub fn per_cpu_second(&self) -> f64 {
        self.latencies.len() as f64 / self.cpu_seconds
    }

    pub fn per_second(&self) -> f64 {
        self.latencies.len() as f64 / (SLICE.as_secs_f64() * ROUNDS as f64)
    }

    pub fn p99(&self) -> f64 {
        quantile_ms(&self.latencies, 0.99)
    }
}

pub fn quantile_ms(times: &[Duration], quantile: f64) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[(sorted.len() as f64 * quantile) as usize].as_secs_f64() * 1000.0
}

/// As fast as they answer, or at `rate` requests a second, spread over `teams` namespaces.
pub async fn compare<const N: usize>(
    subjects: [&Subject; N],
    teams: usize,
    rate: Option<f64>,
) -> [Measured; N] {
    let mut results = [(); N].map(|()| Measured::default());
    for round in 0..=ROUNDS {
        for (subject, measured) in subjects.iter().zip(&mut results) {
            let connections = join_all((0..CONNECTIONS).map(|_| subject.connect())).await;
            let before = subject.cpu_seconds();
            let drive = |connection| subject.drive(connection, teams, rate);
            let latencies = join_all(connections.into_iter().map(drive)).await;
            let is_warm_up = round == 0;
            if !is_warm_up {
                measured.cpu_seconds += subject.cpu_seconds() - before;
                measured.latencies.extend(latencies.concat());
            }
        }
    }
    results
}

type Connection = SendRequest<Full<Bytes>>;

impl Subject {
    async fn connect(&self) -> Connection {
        let tcp = TcpStream::connect(self.address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let connector = TlsConnector::from(std::sync::Arc::new(client_tls(&self.authority)));
        let tls = connector
            .connect(self.address.ip().into(), tcp)
            .await
            .unwrap();
        let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tls))
            .await
            .unwrap();
        tokio::spawn(connection);
        sender
    }

    async fn drive(
        &self,
        mut connection: Connection,
        teams: usize,
        rate: Option<f64>,
    ) -> Vec<Duration> {
        let (started, mut latencies) = (Instant::now(), Vec::new());
        while started.elapsed() < SLICE {
            if let Some(rate) = rate {
                let due = (latencies.len() * CONNECTIONS) as f64 / rate;
                tokio::time::sleep_until((started + Duration::from_secs_f64(due)).into()).await;
            }
            latencies.push(self.ask(&mut connection, teams).await);
        }
        latencies
    }

    /// Every request names another role and other resources, and one in ten must be refused.
    async fn ask(&self, connection: &mut Connection, teams: usize) -> Duration {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        static TEMPLATES: LazyLock<[String; 2]> =
            LazyLock::new(|| [false, true].map(objects::review_template));
        let n = SENT.fetch_add(1, Ordering::Relaxed);
        let greedy = n.is_multiple_of(10);
        let body = TEMPLATES[usize::from(greedy)]
            .replace("@TEAM@", &objects::team(rand::random_range(0..teams)))
            .replace("@NAME@", &format!("app-{n}"));
        let request = Request::post(self.path).header("host", "localhost");
        let request = request.header("content-type", "application/json");
        connection.ready().await.unwrap();

        let sent = Instant::now();
        let response = connection
            .send_request(request.body(body.into()).unwrap())
            .await;
        let answer = response.unwrap().collect().await.unwrap().to_bytes();
        let latency = sent.elapsed();

        let answer = str::from_utf8(&answer).unwrap();
        let expected = if greedy && self.judges {
            "acme-payroll"
        } else {
            r#""allowed":true"#
        };
        assert!(answer.contains(expected), "{answer}");
        latency
    }

    /// User and system time of the whole process, which Linux counts in hundredths.
    fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        let times = stat.split(' ').skip(13).take(2);
        times
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum()
    }
}
