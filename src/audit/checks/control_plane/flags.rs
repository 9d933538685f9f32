//! Reads a container's command line as Trivy does: by substring, and `command` separately
//! from `args`.

use serde_json::Value;

use crate::{
    audit::checks::{Pod, Violations},
    model::items_at,
};

/// The program that a container must start with for a check to apply.
#[derive(Clone, Copy)]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Etcd,
    Any,
}

/// When a command line fails.
pub enum Flags {
    Has(&'static str),
    /// Neither `command` nor `args` has all of these.
    Lacks(&'static [&'static str]),
    /// A value of the flag holds the entry.
    Lists(&'static str, &'static str),
    /// No value of the flag holds the entry.
    Omits(&'static str, &'static str),
    Custom(fn(&CommandLine) -> bool),
}

pub struct CommandLine<'a> {
    /// Without its folder.
    program: Option<&'a str>,
    pub command: Words<'a>,
    pub args: Words<'a>,
}

#[derive(Clone, Copy)]
pub struct Words<'a>(&'a [Value]);

impl Flags {
    pub(in crate::audit::checks) fn run<'a>(
        &self,
        component: Component,
        pod: &Pod<'a>,
        violations: &mut Violations<'a>,
    ) {
        for (container, line) in pod.containers.iter().zip(&pod.command_lines) {
            if line.runs(component) && self.fails(line) {
                let flags_in_args = line.command.0.len() <= 1 && !line.args.0.is_empty();
                violations.push(container.violation(if flags_in_args {
                    "args"
                } else {
                    "command"
                }));
            }
        }
    }

    fn fails(&self, line: &CommandLine) -> bool {
        let either =
            |predicate: &dyn Fn(Words) -> bool| predicate(line.command) || predicate(line.args);
        match *self {
            Self::Has(flag) => either(&|words| words.mentions(flag)),
            Self::Lacks(flags) => !either(&|words| words.mentions_all(flags)),
            Self::Lists(flag, entry) => either(&|words| words.lists(flag, entry)),
            Self::Omits(flag, entry) => !either(&|words| words.lists(flag, entry)),
            Self::Custom(fails) => fails(line),
        }
    }
}

impl<'a> CommandLine<'a> {
    pub fn from_container(container: &'a Value) -> Self {
        let [command, args] = ["command", "args"].map(|field| Words(items_at(container, field)));
        let path = command.0.first().and_then(Value::as_str);
        Self {
            program: path.and_then(|path| path.rsplit('/').next()),
            command,
            args,
        }
    }

    pub fn runs(&self, component: Component) -> bool {
        let program = match component {
            Component::ApiServer => "kube-apiserver",
            Component::ControllerManager => "kube-controller-manager",
            Component::Scheduler => "kube-scheduler",
            Component::Etcd => "etcd",
            Component::Any => return true,
        };
        self.program == Some(program)
    }
}

impl<'a> Words<'a> {
    pub fn mentions(self, text: &str) -> bool {
        self.iter().any(|word| word.contains(text))
    }

    pub fn mentions_all(self, texts: &[&str]) -> bool {
        texts.iter().all(|text| self.mentions(text))
    }

    pub fn lists(self, flag: &'static str, entry: &str) -> bool {
        self.values(flag).any(|value| value.contains(entry))
    }

    /// From each word, the first value that follows `flag`, which ends in `=`.
    pub fn values(self, flag: &'static str) -> impl Iterator<Item = &'a str> {
        self.iter().filter_map(move |word| {
            let rests = word.split(flag).skip(1);
            let mut values = rests.filter_map(|rest| rest.split(char::is_whitespace).next());
            values.find(|value| !value.is_empty())
        })
    }

    fn iter(self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(Value::as_str)
    }
}
