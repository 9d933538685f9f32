//! What the HTML page says of its input, so that it can offer a `who-can` that reads the same.

use clap::{Args, Command, CommandFactory, parser::ValueSource};
use jiff::Timestamp;
use kube::config::Kubeconfig;

use super::{Cli, who_can};
use crate::access::page::Source;

pub fn of_this_run(namespace: Option<&str>) -> Source {
    let matches = Cli::command().get_matches();
    let who_can = who_can::Args::augment_args(Command::new("who-can"));
    let mut flags = Vec::new();
    for flag in who_can.get_arguments() {
        let (id, Some(long), Some((_, given))) = (
            flag.get_id().as_str(),
            flag.get_long(),
            matches.subcommand(),
        ) else {
            continue;
        };
        let is_given = given.ids().any(|it| it == id)
            && given.value_source(id) != Some(ValueSource::DefaultValue);
        if !is_given || long == "format" {
            continue;
        }
        if flag.get_action().takes_values() {
            let values = given.get_raw(id).into_iter().flatten();
            flags.extend(values.map(|value| format!("--{long}={}", value.display())));
        } else {
            flags.push(format!("--{long}"));
        }
    }
    // A pod has no kubeconfig, and so no context to name.
    let is_live = !flags.iter().any(|it| it.starts_with("--file="));
    let kubeconfig = is_live.then(Kubeconfig::read).and_then(Result::ok);
    Source {
        time: Timestamp::now(),
        namespace: namespace.map(str::to_owned),
        context: kubeconfig.and_then(|it| it.current_context),
        flags,
    }
}
