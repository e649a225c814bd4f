//! `wattgate completions`: a script that completes commands and flags in a shell.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  wattgate completions bash > ~/.local/share/bash-completion/completions/wattgate
  wattgate completions zsh > ~/.zfunc/_wattgate
  wattgate completions fish > ~/.config/fish/completions/wattgate.fish")]
pub struct Args {
    /// The shell that will read it
    #[arg(value_name = "SHELL")]
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "wattgate", &mut script);
    output::write(&script)?;
    Ok(ExitCode::SUCCESS)
}
