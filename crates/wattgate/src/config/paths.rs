//! Makes the paths in a file's values relative to that file. A flag's value name tells if it is one.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::{Arg, ValueHint};

/// Values of these names are paths, whatever type their flag parses them to.
const PATH_NAMES: [&str; 3] = ["FILE", "DIR", "PATH"];
/// What wattgate or the job writes, what a machine may lack, and `PATH:COPIES`.
const NOT_INPUTS: [&str; 9] = [
    "out",
    "html",
    "export",
    "spectrum",
    "learn",
    "phase-file",
    "cap-helper",
    "powercap-dir",
    "job",
];

pub fn resolve(arg: &Arg, text: &str, folder: &Path) -> OsString {
    let (mut resolved, mut done) = (OsString::new(), 0);
    for place in places(arg, text, folder) {
        resolved.push(&text[done..place.start]);
        done = place.end;
        resolved.push(beside(folder, &text[place]));
    }
    resolved.push(&text[done..]);
    resolved
}

/// The files that must be there before a start. Operands are left out: a job may yet make them.
pub fn inputs(arg: &Arg, text: &str, folder: &Path) -> Vec<PathBuf> {
    if arg.get_long().is_none_or(|long| NOT_INPUTS.contains(&long)) {
        return Vec::new();
    }
    places(arg, text, folder).into_iter().map(|place| beside(folder, &text[place])).collect()
}

fn beside(folder: &Path, path: &str) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(path),
    }
}

/// Where `text` holds paths.
fn places(arg: &Arg, text: &str, folder: &Path) -> Vec<Range<usize>> {
    let name = arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    let names_path = PATH_NAMES.iter().any(|path| name.contains(path));
    let is_typed = matches!(
        arg.get_value_hint(),
        ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath
    );
    let start = match name {
        "SENSOR" => return in_sensor(text),
        "POLICY" => text.starts_with("ppo:").then_some("ppo:".len()),
        _ if name.contains("COPIES") && is_named_job(text) => None,
        "SOCKET" if text == "none" => None,
        _ if text.is_empty() || text == "-" || text.contains("://") => None,
        _ if name.contains("=PATH") => Some(text.find('=').map_or(0, |equals| equals + 1)),
        // Such as RATE|FILE, or a scenario, which may be built in.
        _ if name.contains('|') && (names_path || is_typed) || name == "SCENARIO" && !is_typed => {
            looks_like_file(text, folder).then_some(0)
        }
        _ => (names_path || is_typed).then_some(0),
    };
    Vec::from_iter(start.map(|start| start..text.len()))
}

/// A scenario that needs no file, with or without its copies and GPUs.
fn is_named_job(text: &str) -> bool {
    let ends = text.match_indices(':').map(|(at, _)| at).chain([text.len()]);
    ends.map(|end| &text[..end]).any(crate::scenario_arg::is_named)
}

fn looks_like_file(text: &str, folder: &Path) -> bool {
    let extension = Path::new(text).extension().and_then(|extension| extension.to_str());
    extension.is_some_and(|extension| extension.starts_with(char::is_alphabetic))
        || ["./", "../", "~/"].iter().any(|start| text.starts_with(start))
        || folder.join(text).is_file()
}

/// The files that a `--sensor` reads: a log to replay, credentials and certificates.
pub fn in_sensor(text: &str) -> Vec<Range<usize>> {
    let after = |mark: &str| {
        let start = text.find(mark)? + mark.len();
        Some(start..text[start..].find(',').map_or(text.len(), |length| start + length))
    };
    let marks: &[&str] = match text.split(':').next() {
        Some("cmd") => &[],
        Some("replay") => &["replay:"],
        _ => &[",credentials=", ",ca="],
    };
    let mut places: Vec<_> = marks.iter().filter_map(|mark| after(mark)).collect();
    places.retain(|place| !place.is_empty());
    places.sort_by_key(|place| place.start);
    places
}

#[cfg(test)]
mod tests {
    use super::super::{definitions, keys};
    use super::*;

    #[test]
    fn only_the_paths_in_a_value_move_with_the_file() {
        let root = definitions();
        for (command, key, text, expected) in [
            ("gate", "out", "runs", "etc/runs"),
            ("gate", "out", "/var/runs", "/var/runs"),
            ("gate", "policy", "ppo:a.safetensors", "ppo:etc/a.safetensors"),
            ("gate", "policy", "static:4", "static:4"),
            ("gate", "sensor", "replay:log.csv,loop", "replay:etc/log.csv,loop"),
            ("gate", "sensor", "ipmi:bmc,credentials=c", "ipmi:bmc,credentials=etc/c"),
            ("gate", "sensor", "dcgm:h,ca=a,credentials=c", "dcgm:h,ca=etc/a,credentials=etc/c"),
            ("gate", "sensor", "cmd:read.sh a,ca=b", "cmd:read.sh a,ca=b"),
            ("gate", "cap-helper", "none", "none"),
            ("gate", "backstop", "ercot", "ercot"),
            ("gate", "backstop", "site.toml", "etc/site.toml"),
            ("analyze", "paths", "-", "-"),
            ("analyze", "paths", "http://127.0.0.1:9090", "http://127.0.0.1:9090"),
            ("analyze", "export", "tidy.csv", "etc/tidy.csv"),
            ("analyze", "price", "0.12/kWh", "0.12/kWh"),
            ("analyze", "price", "rates.csv", "etc/rates.csv"),
            ("simulate", "scenario", "chat-8b", "chat-8b"),
            ("simulate", "scenario", "mine.toml", "etc/mine.toml"),
            ("run", "command", "./job.sh", "./job.sh"),
            ("fleet plan", "job", "log.csv:16", "etc/log.csv:16"),
            ("pilot judge", "inputs", "560W=runs/a", "560W=etc/runs/a"),
        ] {
            let names: Vec<String> = command.split(' ').map(Into::into).collect();
            let arg = keys::find(keys::descend(&root, &names), key).unwrap();
            assert_eq!(resolve(arg, text, Path::new("etc")), expected, "{command} {key}");
        }
    }
}
