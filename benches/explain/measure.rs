//! What one command costs, as GNU time sees it.

use std::{
    fs::{self, File},
    process::Command,
};

use crate::support::Scratch;

const RUNS: usize = 3;

#[derive(Clone, Copy)]
pub struct Cost {
    wall: f64,
    cpu: f64,
    mebibytes: f64,
    output_bytes: usize,
}

/// The median times, the highest peak of memory, and the last output.
pub fn measure(command: &Command) -> (Cost, String) {
    let folder = Scratch::create();
    let (output, figures) = (folder.join("output"), folder.join("figures"));
    let run = |_| {
        let mut timed = Command::new("time");
        timed.args(["--format", "%e %U %S %M", "--output"]);
        timed.arg(&figures).arg(command.get_program());
        timed.args(command.get_args()).env_clear();
        let variables = command.get_envs();
        timed.envs(variables.filter_map(|(name, value)| Some((name, value?))));
        timed.stdout(File::create(&output).unwrap());
        assert!(timed.status().unwrap().success());
        let figures = fs::read_to_string(&figures).unwrap();
        let figures = figures.split_whitespace().map(|it| it.parse().unwrap());
        figures.collect::<Vec<f64>>()
    };
    let runs: Vec<_> = (0..RUNS).map(run).collect();
    let sorted = |figure: fn(&Vec<f64>) -> f64| {
        let mut figures: Vec<_> = runs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let output = fs::read_to_string(&output).unwrap();
    let cost = Cost {
        wall: sorted(|it| it[0])[RUNS / 2],
        cpu: sorted(|it| it[1] + it[2])[RUNS / 2],
        mebibytes: sorted(|it| it[3] / 1024.0)[RUNS - 1],
        output_bytes: output.len(),
    };
    (cost, output)
}

impl Cost {
    /// As cells of a Markdown table.
    pub fn beside(self, baseline: Self) -> String {
        let output = match self.output_bytes {
            0 => String::new(),
            bytes => format!("{:.1} MB", bytes as f64 / 1e6),
        };
        let (wall, cpu, memory) = (self.wall, self.cpu, self.mebibytes);
        let ratio = cpu / baseline.cpu;
        format!("{wall:.2} s | {cpu:.2} s | {ratio:.1} | {memory:.0} MiB | {output}")
    }

    pub fn in_short(self) -> String {
        format!("{:.2} s, {:.0} MiB", self.cpu, self.mebibytes)
    }
}
