//! The tables and keys that the commands and their flags make.

use clap::{Arg, ArgAction, ArgMatches, Command};

/// These take no settings.
const WITHOUT_TABLE: [&str; 4] = ["help", "config", "completions", "man"];

pub fn tables(command: &Command) -> impl Iterator<Item = &Command> {
    let has_table = |it: &&Command| !WITHOUT_TABLE.contains(&it.get_name());
    command.get_subcommands().filter(has_table)
}

/// Each command that can be run with settings, and the words that lead to it.
pub fn leaves(command: &Command) -> Vec<(Vec<String>, &Command)> {
    if !command.has_subcommands() {
        return vec![(Vec::new(), command)];
    }
    let mut found = Vec::new();
    for table in tables(command) {
        for (mut names, leaf) in leaves(table) {
            names.insert(0, table.get_name().to_owned());
            found.push((names, leaf));
        }
    }
    found
}

pub fn descend<'a>(root: &'a Command, names: &[String]) -> &'a Command {
    names.iter().fold(root, |outer, name| outer.find_subcommand(name).unwrap_or(outer))
}

pub fn innermost(matches: &ArgMatches) -> &ArgMatches {
    matches.subcommand().map_or(matches, |(_, inner)| innermost(inner))
}

pub fn settable(command: &Command) -> impl Iterator<Item = &Arg> {
    use ArgAction::{Append, Set, SetFalse, SetTrue};
    command.get_arguments().filter(|arg| {
        matches!(arg.get_action(), Set | Append | SetTrue | SetFalse) && arg.get_id() != "config"
    })
}

/// A flag's long name, or what an operand is called.
pub fn key_of(arg: &Arg) -> String {
    arg.get_long().unwrap_or(arg.get_id().as_str()).replace('_', "-")
}

/// Takes aliases too, and `_` for `-`.
pub fn find<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let key = key.replace('_', "-");
    let has_alias = |arg: &Arg| arg.get_all_aliases().unwrap_or_default().contains(&key.as_str());
    settable(command).find(|arg| key_of(arg) == key || has_alias(arg))
}

/// What to write in place of a key that `command` does not have.
pub fn advice(root: &Command, command: &Command, key: &str) -> String {
    let homes = leaves(root).into_iter().filter(|(_, leaf)| find(leaf, key).is_some());
    let homes: Vec<String> = homes.map(|(names, _)| format!("[{}]", names.join("."))).collect();
    if !homes.is_empty() {
        return format!("it belongs under {}", homes.join(", "));
    }
    let tables = tables(command).map(|table| table.get_name().to_owned());
    let typed = key.to_lowercase().replace('_', "-");
    let likeness = |known: &String| strsim::jaro_winkler(&typed, known);
    let nearest = (settable(command).map(key_of).chain(tables))
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let all = "`wattgate config example` lists them all";
    nearest.map_or(all.into(), |nearest| format!("the nearest is `{nearest}`, and {all}"))
}
