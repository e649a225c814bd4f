//! What every command's flags have in common. The keys of a configuration file depend on it too.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Arg, ArgAction, Command};

use super::{File, Line, definitions, keys, values};

/// Each flag and operand, with its command's name.
fn every_arg(root: &Command) -> Vec<(String, &Arg)> {
    let mut all = Vec::new();
    for (names, command) in keys::leaves(root) {
        all.extend(keys::settable(command).map(|arg| (names.join(" "), arg)));
    }
    assert!(all.len() > 300);
    all
}

fn help(arg: &Arg) -> String {
    arg.get_help().map(ToString::to_string).unwrap_or_default()
}

fn value_name(arg: &Arg) -> &str {
    let names = arg.get_value_names().filter(|_| arg.get_action().takes_values());
    names.and_then(<[_]>::first).map_or("", |name| name.as_str())
}

#[track_caller]
fn assert_none(breaks_rule: impl Fn(&str, &Arg) -> bool) {
    let root = definitions();
    let found = every_arg(&root).into_iter().filter(|(command, arg)| breaks_rule(command, arg));
    let found: Vec<_> = found.map(|(command, arg)| (command, keys::key_of(arg))).collect();
    assert!(found.is_empty(), "{found:?}");
}

/// The flags for which `kind` is the same and `of` is not.
fn differing<K: Ord>(kind: impl Fn(&Arg) -> K, of: impl Fn(&Arg) -> String) -> Vec<String> {
    let (root, mut seen) = (definitions(), BTreeMap::<_, BTreeSet<_>>::new());
    for (_, arg) in every_arg(&root).into_iter().filter(|(_, arg)| !arg.is_positional()) {
        seen.entry((keys::key_of(arg), kind(arg))).or_default().insert(of(arg));
    }
    seen.into_iter().filter(|(_, ways)| ways.len() > 1).map(|((key, _), _)| key).collect()
}

fn is_sentence(text: &str) -> bool {
    text.starts_with(char::is_uppercase) && !text.ends_with('.')
}

#[test]
fn every_command_and_flag_has_help_with_a_capital_and_no_full_stop() {
    for (names, command) in keys::leaves(&definitions()) {
        assert!(command.get_about().is_some_and(|it| is_sentence(&it.to_string())), "{names:?}");
    }
    assert_none(|_, arg| !is_sentence(&help(arg)));
}

#[test]
fn every_command_takes_json_and_lists_its_outputs_first() {
    for (names, command) in keys::leaves(&definitions()) {
        assert!(keys::find(command, "json").is_some(), "{names:?}");
    }
    assert_none(|_, arg| {
        matches!(arg.get_long(), Some("json" | "out" | "html")) && arg.get_help_heading().is_some()
    });
}

#[test]
fn a_value_name_says_what_the_flag_accepts() {
    assert_none(|_, arg| {
        let samples: &[&str] = match value_name(arg) {
            "DURATION" => &["2s", "1min", "1500ms"],
            "POWER" => &["500W", "1.2kW"],
            "SHARE" => &["50%", "0.5"],
            "SIZE" => &["64KiB", "2MB"],
            "RATE" => &["100W/s", "10MW/min"],
            "N" => &["2"],
            "AMOUNT" => &["15", "0.08"],
            "RATIO" => &["1.3"],
            "TIME" => &["2025-06-01T14:30Z"],
            _ => &[],
        };
        samples.iter().any(|sample| values::check(arg, &sample.into()).is_err())
    });
    // And the other way round: whatever takes only watts says so.
    assert_none(|_, arg| {
        let takes = |text: &str| values::check(arg, &text.into()).is_ok();
        let name = value_name(arg);
        !name.is_empty() && takes("500W") && !takes("?") && !name.contains("POWER")
    });
}

#[test]
fn a_flag_has_one_value_name_unless_commands_take_different_things() {
    let differ_by_design = [
        "budget",        // only some commands know scopes
        "from",          // a moment, an offset into a job, or an earlier record
        "out",           // a folder or a file
        "pace",          // a switch in the simulator
        "price",         // a series only where there are dates
        "prompt-tokens", // a list in a pilot
        "ramp",          // a pool's can be taken off
        "to",            // as `from`
        "tokens",        // one for each run that is compared
    ];
    assert_eq!(differing(|_| (), |arg| value_name(arg).to_owned()), differ_by_design);
}

#[test]
fn a_shared_flag_is_under_one_heading_and_goes_by_all_its_names() {
    let heading = |arg: &Arg| arg.get_help_heading().unwrap_or_default().to_owned();
    // A pilot keeps these beside its --upstream, which is not its usual work.
    assert_eq!(differing(help, heading), ["model", "prompts", "upstream-ca"]);
    for names in [["warm-up", "warmup"], ["max-tokens", "completion-tokens"]] {
        for (command_names, command) in keys::leaves(&definitions()) {
            let [one, other] = names.map(|name| keys::find(command, name).is_some());
            assert_eq!(one, other, "{command_names:?} {names:?}");
        }
    }
}

/// They come from the names of fields, so renaming a field would break users' files.
#[test]
fn operands_keep_their_keys() {
    let known = "command paths scenario scenarios file pool members inputs plan records";
    assert_none(|_, arg| {
        arg.is_positional() && !known.split(' ').any(|key| key == keys::key_of(arg))
    });
}

#[test]
fn a_number_is_never_negative_or_not_a_number() {
    assert_none(|_, arg| {
        let samples: &[&str] = match value_name(arg) {
            "AMOUNT" | "HOURS" | "RATIO" | "N" => &["-1", "nan", "inf"],
            "DURATION" => &["-1s", "5", "nans"],
            "POWER" => &["-1W", "5", "nanW"],
            "SHARE" => &["-1%", "1", "nan%"],
            _ => &[],
        };
        // A priority is only a rank.
        arg.get_long() != Some("fleet-priority")
            && samples.iter().any(|sample| values::check(arg, &sample.into()).is_ok())
    });
}

#[test]
fn a_flag_that_repeats_says_so() {
    assert_none(|_, arg| {
        let told = help(arg) + arg.get_help_heading().unwrap_or_default();
        let takes_list = arg.is_positional() || arg.get_value_delimiter().is_some();
        // Only for `pid:N`, as docs/replicas.md explains.
        let is_rare = arg.get_long() == Some("pace");
        matches!(arg.get_action(), ArgAction::Append)
            && !(takes_list || is_rare || told.contains("repeat"))
    });
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    let root = definitions();
    let mut left = vec![&root];
    while let Some(command) = left.pop() {
        left.extend(command.get_subcommands());
        let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> =
            after.lines().filter_map(|line| line.strip_prefix("  wattgate ")).collect();
        assert_eq!(examples.is_empty(), command.has_subcommands(), "{}", command.get_name());
        for example in examples {
            let words = example.split(' ').take_while(|word| ![">", "|"].contains(word));
            let parsed = root.clone().try_get_matches_from(["wattgate"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{example}: {parsed:?}");
        }
    }
}

#[test]
fn a_file_can_say_every_flag_and_operand_of_every_command() {
    let (root, folder) = (definitions(), tempfile::tempdir().unwrap());
    let path = folder.path().join("all.toml");
    for (names, command) in keys::leaves(&root) {
        let is_setting = |arg: &&Arg| !["help", "config"].contains(&arg.get_id().as_str());
        let args: Vec<&Arg> = command.get_arguments().filter(is_setting).collect();
        let mut text = format!("[{}]\n", names.join("."));
        for arg in &args {
            let key = keys::key_of(arg);
            text += &match arg.get_action() {
                ArgAction::Set => format!("{key} = '/{key}'\n"),
                ArgAction::Append => format!("{key} = ['/{key}']\n"),
                _ => format!("{key} = true\n"),
            };
        }
        std::fs::write(&path, text).unwrap();
        let words =
            ["wattgate", "--config=all.toml"].into_iter().chain(names.iter().map(|it| &**it));
        let line = Line::read(&words.map(Into::into).collect::<Vec<_>>()).unwrap();
        let said = line.with(command, &File::read(&path).unwrap().entries(&names), false);
        for arg in args {
            let key = keys::key_of(arg);
            let word = match (arg.is_positional(), arg.get_action().takes_values()) {
                (true, _) => format!("/{key}"),
                (false, true) => format!("--{key}=/{key}"),
                (false, false) => format!("--{key}"),
            };
            assert!(said.contains(&word.clone().into()), "{names:?} {word}");
        }
    }
}
