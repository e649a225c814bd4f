//! `wattgate config`: checks a configuration file, or starts one.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::{Arg, ArgAction};
use serde::Serialize;

use crate::config::{self, Configured, File, Purpose};
use crate::output::{self, Output};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Find what would stop a start with this file, without touching a device or a port
    #[command(after_help = "Examples:
  wattgate config check wattgate.toml
  wattgate config check wattgate.toml -- gate --out run")]
    Check(CheckArgs),
    /// Print every key with its help and its default, as comments
    #[command(after_help = "Examples:
  wattgate config example gate > wattgate.toml")]
    Example(ExampleArgs),
}

#[derive(Debug, clap::Args)]
struct CheckArgs {
    /// The file that --config would name
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The command and flags that it will be used with, such as `-- gate --out run` [default: each command that has a table]
    #[arg(last = true, value_name = "WORDS")]
    words: Vec<OsString>,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Args)]
struct ExampleArgs {
    /// Only this command's table, such as `gate` or `grid check` [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    match &args.command {
        Command::Check(args) => args.output.print(&check(args)?)?,
        Command::Example(args) => output::write(example(&args.names)?.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
struct Checked {
    file: String,
    commands: Vec<String>,
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, commands } = self;
        write!(
            f,
            "{file} is good for: {}. No device, server or port was tried.",
            commands.join(", ")
        )
    }
}

fn check(args: &CheckArgs) -> anyhow::Result<Checked> {
    let (file, shown) = (File::read(&args.file)?, args.file.display().to_string());
    let mut commands = Vec::new();
    if let Some(first) = args.words.first() {
        Configured::rehearse(&file, &args.words, Purpose::CheckLine)?.command.check()?;
        commands.push(first.to_string_lossy().into_owned());
        return Ok(Checked { file: shown, commands });
    }
    let mut problems = Vec::new();
    for (names, _) in config::leaves(&config::definitions()) {
        if file.has_table(&names) {
            let words: Vec<OsString> = names.iter().map(Into::into).collect();
            let table = || format!("{shown}: [{}]", names.join("."));
            let rehearse =
                |words: &[OsString]| Configured::rehearse(&file, words, Purpose::CheckTable);
            let checked = rehearse(&words)
                // What to steer belongs to one use, as an operand does.
                .or_else(|error| match names == ["steer"] {
                    true => rehearse(&["steer".into(), "--print-token".into()]).map_err(|_| error),
                    false => Err(error),
                })
                .and_then(|cli| cli.command.check().with_context(table));
            problems.extend(checked.err().map(|error| format!("{error:#}")));
            commands.push(names.join(" "));
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    ensure!(!commands.is_empty(), "{shown} sets nothing; begin a command's table, such as [gate]");
    Ok(Checked { file: shown, commands })
}

fn example(only: &[String]) -> anyhow::Result<String> {
    let root = config::definitions();
    let mut leaves = config::leaves(&root);
    leaves.retain(|(names, _)| names.starts_with(only));
    if leaves.is_empty() {
        bail!("`{}` is not a command with settings; see `wattgate --help`", only.join(" "));
    }
    let mut text = "version = 1\n".to_owned();
    text.extend(config::settable(&root).map(commented));
    // A table that is there must be whole, so of many none is begun.
    let mark = if leaves.len() > 1 { "# " } else { "" };
    for (names, command) in leaves {
        text += &format!("\n{mark}[{}]\n", names.join("."));
        text.extend(config::settable(command).filter(|arg| !arg.is_global_set()).map(commented));
    }
    Ok(text)
}

fn commented(arg: &Arg) -> String {
    let name = arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
    let default = arg.get_default_values().first().map(|text| text.to_string_lossy().into_owned());
    let quoted = toml::Value::from(default.or(name).unwrap_or_default());
    let value = match arg.get_action() {
        ArgAction::Set => quoted.to_string(),
        ArgAction::Append => format!("[{quoted}]"),
        _ => "false".to_owned(),
    };
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default().replace('\n', " ");
    let required = if arg.is_required_set() { " (required)" } else { "" };
    format!("\n## {help}{required}\n# {} = {value}\n", config::key_of(arg))
}
