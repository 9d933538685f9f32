//! Outside scanners, which run in Jobs.

mod conftest;
mod polaris;

use anyhow::bail;
use serde::de::DeserializeOwned;

use super::{failure::Failure, kinds::Kind};
use crate::model::shortened;

/// Where a scanner finds the object.
pub const OBJECT_PATH: &str = "/project/workload.yaml";

pub trait Plugin: Sync {
    fn name(&self) -> &'static str;
    fn vendor(&self) -> &'static str;
    fn image(&self) -> &str;
    fn supports(&self, kind: &Kind) -> bool;
    /// What to run on an object of this kind.
    fn invocation(&self, kind: &Kind) -> Invocation<'_>;
    /// The failures in a finished pod's log. A log that holds no result is an error.
    fn parse_log(&self, log: &str) -> anyhow::Result<Vec<Failure>>;
}

pub struct Invocation<'a> {
    /// The program, then its arguments.
    pub command: Vec<&'a str>,
    /// Each file's path and text, other than the object's.
    pub files: Vec<(String, &'a str)>,
}

impl Invocation<'_> {
    /// Annotations change often, so a change is worth a Job only if the policies mention them.
    pub fn may_read_annotations(&self) -> bool {
        self.files
            .iter()
            .any(|(_, text)| text.contains("annotations"))
    }
}

/// The JSON document in a log, which mixes it with whatever else the scanner printed.
fn find_json<T: DeserializeOwned>(log: &str, opening: char) -> anyhow::Result<T> {
    const MOST_ATTEMPTS: usize = 100;
    let line_starts = [0]
        .into_iter()
        .chain(log.match_indices('\n').map(|(at, _)| at + 1));
    let candidates = line_starts
        .filter_map(|at| log.get(at..))
        .filter(|it| it.starts_with(opening));
    let mut cause = "it holds no JSON".to_owned();
    for text in candidates.take(MOST_ATTEMPTS) {
        match T::deserialize(&mut serde_json::Deserializer::from_str(text)) {
            Ok(document) => return Ok(document),
            Err(error) => cause = shortened(&error.to_string(), 200).into_owned(),
        }
    }
    let log = log.trim();
    if log.is_empty() {
        bail!("the log is empty");
    }
    bail!(
        "the log cannot be read: {cause}; it starts {:?}",
        shortened(log, 200)
    )
}

#[cfg(test)]
mod tests;
