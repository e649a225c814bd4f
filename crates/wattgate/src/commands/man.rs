//! `wattgate man`: manual pages, made from the same text as `--help`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Command;
use clap_mangen::Man;

use crate::{config, explain, output};

/// What the first page adds, in roff.
const SECTIONS: &str = r#".SH "EXIT STATUS"
.TP
0
Done.
.TP
1
The answer is no: a failed check, a refused cap, a drain that was cut short.
.TP
2
Bad usage or input.
.PP
A wrapped command's own status passes through.
.SH ENVIRONMENT
.TP
WATTGATE_STATE_DIR
Holds the journal, and what was learned.
The default is $XDG_STATE_HOME/wattgate, or else ~/.local/state/wattgate.
.TP
WATTGATE_ENGINE_API_KEY
The key for the gate's own calls to the engine.
"#;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  wattgate man gate | man -l -
  sudo wattgate man --out /usr/local/share/man/man1")]
pub struct Args {
    /// The command whose page to print, such as `gate` or `grid check` [default: wattgate's own]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Write every page into this folder instead
    #[arg(long, value_name = "DIR", conflicts_with = "names")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let root = config::definitions();
    if let Some(folder) = &args.out {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        let mut left = vec![&root];
        while let Some(command) = left.pop() {
            let (name, roff) = page(command)?;
            explain::replace(&folder.join(name), |file| Ok(file.write_all(&roff)?))?;
            left.extend(command.get_subcommands());
        }
    } else {
        let command = args.names.iter().try_fold(&root, |outer, name| outer.find_subcommand(name));
        let unknown =
            || format!("`{}` is not a command; see `wattgate --help`", args.names.join(" "));
        output::write(&page(command.with_context(unknown)?)?.1)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A page's file name and its text.
fn page(command: &Command) -> std::io::Result<(String, Vec<u8>)> {
    let source = concat!("wattgate ", env!("CARGO_PKG_VERSION"));
    let (man, mut roff) = (Man::new(command.clone()).source(source), Vec::new());
    man.render(&mut roff)?;
    if command.get_name() == "wattgate" {
        roff.extend(SECTIONS.as_bytes());
    }
    Ok((man.get_filename(), roff))
}
