//! Times the policy analysis: on files of pairs beside Z3, then on large and hostile policies.
//!
//! `cargo bench --bench policy -- [--z3 PYTHON] PAIRS.jsonl...`

mod stress;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use portreeve::unstable::policy::{Answer, Budget, FieldPath, Kind, Policy, Question};
use serde::Deserialize;
use serde_json::Value;

const RUNS: usize = 9;

#[derive(Parser)]
struct Args {
    /// A Python with z3-solver installed, to run the same pairs on
    #[arg(long)]
    z3: Option<PathBuf>,
    /// JSON lines, each with `mode`, `candidate`, `reference` and `holds`
    pairs: Vec<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Deserialize)]
struct Pair {
    mode: String,
    candidate: Value,
    reference: Value,
    holds: bool,
    #[serde(default)]
    needs_catalogue: bool,
}

/// One solver's answer for one pair, and the time that it took.
#[derive(Deserialize)]
struct Measurement {
    holds: Option<bool>,
    seconds: f64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    println!(
        "{:<52} {:>10} {:>10} {:>10}  answer",
        "", "time", "CPU", "peak RSS"
    );
    for (name, question, candidate, reference) in stress::cases() {
        let before = cpu_time();
        let (answer, time) = timed(question, &candidate, &reference)?;
        let cpu = cpu_time().saturating_sub(before).div_f64(RUNS as f64);
        let answer = match answer {
            Answer::Holds => "holds".to_owned(),
            Answer::Refuted(_) => "refuted".to_owned(),
            Answer::Undecided(reason) => format!("undecided ({reason:?})"),
        };
        println!(
            "{name:<52} {time:>10.2?} {cpu:>10.1?} {:>10}  {answer}",
            peak_memory()
        );
    }
    let mut pairs = Vec::new();
    for file in &args.pairs {
        let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
        for line in text.lines() {
            pairs.push(serde_json::from_str::<Pair>(line)?);
        }
    }
    pairs.retain(|pair| !pair.needs_catalogue);
    if pairs.is_empty() {
        return Ok(());
    }
    let ours: Vec<_> = pairs.iter().map(decide).collect::<Result<_>>()?;
    println!("\n{} pairs", pairs.len());
    let (median, total) = summarise("Portreeve", &pairs, &ours)?;
    if let Some(python) = args.z3 {
        let (z3_median, z3_total) = summarise("Z3", &pairs, &z3(python, &args.pairs)?)?;
        println!(
            "Z3 / Portreeve: median {:.0}, total {:.0}",
            z3_median / median,
            z3_total / total
        );
    }
    Ok(())
}

fn decide(pair: &Pair) -> Result<Measurement> {
    let question = if pair.mode == "within" {
        Question::Within
    } else {
        Question::Disjoint
    };
    let (answer, time) = timed(question, &pair.candidate, &pair.reference)?;
    Ok(Measurement {
        holds: (!matches!(answer, Answer::Undecided(_))).then_some(answer == Answer::Holds),
        seconds: time.as_secs_f64(),
    })
}

/// The median time of the decision with its example. Parsing is left out, as it is for Z3.
fn timed(question: Question, candidate: &Value, reference: &Value) -> Result<(Answer, Duration)> {
    let parse = |document| {
        let policy = Policy::parse(document, Kind::Identity, &FieldPath::default());
        policy.map_err(|problems| anyhow!("{problems:?}"))
    };
    let (candidate, reference) = (parse(candidate)?, parse(reference)?);
    let run = |_| {
        let started = Instant::now();
        (
            question.ask(&candidate, &reference, &Budget::default()),
            started.elapsed(),
        )
    };
    let mut runs: Vec<_> = (0..RUNS).map(run).collect();
    runs.sort_by_key(|(_, time)| *time);
    Ok(runs.swap_remove(RUNS / 2))
}

fn z3(python: PathBuf, files: &[PathBuf]) -> Result<Vec<Measurement>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/policy/z3_peer.py");
    let mut command = Command::new(python);
    let output = command
        .arg(script)
        .args(files)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the Z3 peer failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Prints one solver's row, and returns its median and total in seconds.
fn summarise(name: &str, pairs: &[Pair], measurements: &[Measurement]) -> Result<(f64, f64)> {
    ensure!(
        pairs.len() == measurements.len(),
        "{name} did not try every pair"
    );
    let is_wrong =
        |(pair, measurement): &(&Pair, &Measurement)| measurement.holds == Some(!pair.holds);
    let wrong = pairs.iter().zip(measurements).filter(is_wrong).count();
    let undecided = measurements
        .iter()
        .filter(|measurement| measurement.holds.is_none())
        .count();
    let mut times: Vec<_> = measurements
        .iter()
        .map(|measurement| measurement.seconds)
        .collect();
    times.sort_by(f64::total_cmp);
    let at = |percent: usize| {
        times
            .get((times.len() - 1) * percent / 100)
            .copied()
            .unwrap_or(0.0)
    };
    let total = times.iter().sum();
    let [median, high, most, all] = [at(50), at(95), at(100), total].map(Duration::from_secs_f64);
    println!(
        "{name:<10} median {median:>9.1?}  95th {high:>9.1?}  most {most:>9.1?}  total {all:>9.1?}  \
         wrong {wrong}  undecided {undecided}"
    );
    Ok((at(50), total))
}

/// What this thread has used so far, where Linux reports it. A busy machine barely changes it.
fn cpu_time() -> Duration {
    let counters = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = counters
        .split(' ')
        .next()
        .and_then(|first| first.parse().ok());
    Duration::from_nanos(nanoseconds.unwrap_or(0))
}

/// The most that this process has held so far, where Linux reports it.
fn peak_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = peak.and_then(|peak| peak.trim_end_matches("kB").trim().parse::<u64>().ok());
    kib.map_or("unknown".into(), |kib| {
        format!("{} MiB", kib.div_ceil(1024))
    })
}
