//! `portreeve serve`.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use super::Exit;
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: server::Options,
    #[command(flatten)]
    log: LogOptions,
}

#[derive(clap::Args)]
pub struct LogOptions {
    /// How to write the log, which goes to standard error
    #[arg(long, env = "PORTREEVE_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// How much Portreeve logs: error, warn, info, debug or trace
    #[arg(long, env = "PORTREEVE_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    /// Libraries stay at `error` whatever the level: their other lines can hold keys and Secrets.
    /// kube's line for each failed request is left out, as its caller reports the error.
    pub fn start(&self) {
        let log = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(format!(
                "error,kube_client::client::builder=off,portreeve={}",
                self.log_level
            )))
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal());
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    args.log.start();
    server::serve(args.server)?;
    Ok(Exit::Clean)
}
