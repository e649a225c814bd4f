//! `wattgate man`: manual pages, made from the same text as `--help`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Command;
use clap_mangen::Man;

use crate::{config, explain, output};

const SEE_ALSO: &str = ".SH \"SEE ALSO\"\n.BR wattgate (1)\n";
const ENVIRONMENT: &str = r#".SH ENVIRONMENT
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
        explain::make_out_folder(folder)?;
        let mut left = vec![&root];
        while let Some(command) = left.pop() {
            let (name, roff) = page(command)?;
            explain::save(&folder.join(name), &roff)?;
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
    man.render_title(&mut roff)?;
    man.render_name_section(&mut roff)?;
    // The generator's own synopsis lists every flag, and none with its value.
    let usage = command.clone().render_usage().to_string();
    roff.extend(verbatim("SYNOPSIS", usage.trim_start_matches("Usage:").trim_start()).bytes());
    man.render_description_section(&mut roff)?;
    man.render_options_section(&mut roff)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut roff)?;
    }
    // What follows the flags in `--help` opens with its heading.
    let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    if let Some((heading, text)) = after.split_once(":\n") {
        roff.extend(verbatim(&heading.to_uppercase(), text).bytes());
    }
    let is_first = command.get_name() == "wattgate";
    roff.extend(if is_first { ENVIRONMENT } else { SEE_ALSO }.bytes());
    Ok((man.get_filename(), roff))
}

/// A section whose lines stay as they are.
fn verbatim(heading: &str, text: &str) -> String {
    let escaped = text.replace('\\', r"\e").replace('-', r"\-");
    let lines = escaped.lines().map(|line| line.strip_prefix("  ").unwrap_or(line));
    let lines: String = lines.flat_map(|line| [r"\&", line, "\n"]).collect();
    format!(".SH \"{heading}\"\n.nf\n{lines}.fi\n")
}
