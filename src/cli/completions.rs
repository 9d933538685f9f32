//! `portreeve completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit, output};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "portreeve", &mut script);
    output::print_text(|out| out.write_all(&script))?;
    Ok(Exit::Clean)
}
