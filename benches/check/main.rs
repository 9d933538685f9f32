//! How the cost of `check` and `explain` grows where every object could bear on every other.
//!
//! ```text
//! cargo bench --bench check [-- WORD]     only the shapes with WORD in their name
//! cargo bench --bench check -- capped     only the large inputs, under a cap of 1 GiB
//! ```
//!
//! It needs GNU time.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

mod capped;
mod shapes;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::fs;

use serde_json::Value;

use self::{
    shapes::{SHAPES, Shape},
    support::{Scratch, portreeve, program},
};

const SIZE: usize = 1000;
const GROWTH: usize = 10;
const HIGHEST_RATIO: f64 = 15.0;
const ROUNDS: usize = 3;

fn main() {
    let word = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let chosen = SHAPES
        .iter()
        .filter(|shape| word.iter().all(|word| shape.name.contains(word)));
    println!(
        "{:<52} {SIZE:>9} {:>9} {:>6}",
        "CPU seconds, at",
        SIZE * GROWTH,
        "ratio"
    );
    let mut too_steep = Vec::new();
    for shape in chosen {
        // GNU time counts hundredths of a second, which is too coarse for one small run.
        let (small, large) = (
            cpu_seconds(shape, SIZE, GROWTH),
            cpu_seconds(shape, SIZE * GROWTH, 1),
        );
        let ratio = large / small;
        println!("{:<52} {small:>9.3} {large:>9.3} {ratio:>6.1}", shape.name);
        if ratio > HIGHEST_RATIO {
            too_steep.push(shape.name);
        }
    }
    if word.is_none_or(|word| word == "capped") {
        capped::run();
    }
    assert!(too_steep.is_empty(), "above {HIGHEST_RATIO}: {too_steep:?}");
}

/// The mean of `runs` runs, in the quickest round.
fn cpu_seconds(shape: &Shape, size: usize, runs: usize) -> f64 {
    let folder = Scratch::create();
    let mut objects = (shape.context)();
    objects.extend((0..size).flat_map(shape.objects));
    folder.write(
        "input.yaml",
        serde_saphyr::to_string_multiple(&objects).unwrap(),
    );
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();

    let script = format!(
        "for _ in $(seq {runs}); do \"$0\" {} input.yaml --format json --account 111122223333 \
         --oidc-issuer https://oidc.example.com/id/1 > output.json; [ $? -le 1 ] || exit; done",
        shape.command
    );
    let round = |_| {
        let mut time = program("time");
        time.args(["--format", "%U %S", "--output", "cost", "sh", "-c", &script]);
        time.arg(portreeve().get_program())
            .current_dir(folder.join("."));
        assert!(time.status().unwrap().success(), "{}", shape.name);
        read("cost")
            .split_whitespace()
            .map(|it| it.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let quickest = (0..ROUNDS).map(round).fold(f64::MAX, f64::min);

    let output: Value = serde_json::from_str(&read("output.json")).unwrap();
    assert_eq!(
        (shape.count)(&output),
        size,
        "{} did not give the expected result",
        shape.name
    );
    quickest / runs as f64
}
