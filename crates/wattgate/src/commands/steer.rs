//! `wattgate steer`: changes a run through its admin listener.

use std::fmt;
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};

use super::status;
use crate::admin_args::{Declined, RemoteArgs};
use crate::console;
use crate::output::Output;

const CHANGES: [&str; 5] = ["budget", "shadow", "enforce", "pin", "unpin"];

#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("action").args(CHANGES).arg("print_token").multiple(true).required(true),
    override_usage = "wattgate steer [OPTIONS] <--budget <BUDGET>|--shadow|--enforce|--pin|--unpin|--print-token>"
)]
pub struct Args {
    /// Replace a budget, such as 900W; without a window it keeps its own. Among several, it replaces the one with this scope and window
    #[arg(long, value_name = "[SCOPE:]POWER[@WINDOW]")]
    budget: Option<String>,
    /// Which budget to replace, counted from 0 as in `wattgate status`
    #[arg(long, value_name = "N", requires = "budget")]
    place: Option<usize>,
    /// Go on deciding and recording, but hold nothing back
    #[arg(long, conflicts_with = "enforce")]
    shadow: bool,
    /// Leave shadow mode, and hold work back to keep the budgets
    #[arg(long)]
    enforce: bool,
    /// Put the last setting that was proven safe in the policy's place
    #[arg(long, conflicts_with = "unpin")]
    pin: bool,
    /// Let the policy decide again
    #[arg(long)]
    unpin: bool,
    /// Who the record says made the change [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Change nothing, and print the run's admin token, for the dashboard
    #[arg(long, conflicts_with_all = CHANGES)]
    print_token: bool,
    #[command(flatten)]
    remote: RemoteArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let remote = args.remote.open()?;
    if args.print_token {
        let token = remote.token.as_ref().context(
            "no run of yours has left a token for that address; check --admin and WATTGATE_STATE_DIR. A run that was given a token leaves none",
        )?;
        args.output.print(&Token { token: token.reveal() })?;
        return Ok(ExitCode::SUCCESS);
    }
    let either = |on: bool, off: bool| (on || off).then_some(on);
    let wish = json!({
        "budget": args.budget,
        "place": args.place,
        "shadow": either(args.shadow, args.enforce),
        "pinned": either(args.pin, args.unpin),
        "by": format!("{} (command)", args.by.clone().unwrap_or_else(user_name)),
    });
    match remote.ask("/steer", Some(&wish))? {
        Ok(answer) => args.output.print(&Answer(answer)).map(|()| ExitCode::SUCCESS),
        Err(Declined(why)) => {
            console::fail(&why);
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Under sudo, the person and not the account.
fn user_name() -> String {
    let uid = nix::unistd::getuid();
    let account = || Some(nix::unistd::User::from_uid(uid).ok()??.name);
    std::env::var("SUDO_USER").ok().or_else(account).unwrap_or_else(|| format!("user {uid}"))
}

#[derive(Serialize)]
struct Token<'a> {
    token: &'a str,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.token)
    }
}

#[derive(Serialize)]
struct Answer(Value);

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.0["applied"] == true {
            "Done"
        } else {
            "Accepted, and waiting for the next tick"
        };
        let changes: Vec<String> = status::items(&self.0["changes"]).map(status::text).collect();
        write!(
            f,
            "{}",
            status::brief(&format!("{outcome}: {}.", changes.join(", ")), &self.0["status"])
        )
    }
}
