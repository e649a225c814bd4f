//! `--config`, `config`, `completions` and `man`.

use std::fs;
use std::path::Path;

use crate::{assert_refused, folder_with_log, json, wattgate};

const GATE: &str = "[gate]\nupstream = 'http://127.0.0.1:8000'\nout = 'runs'\nbudget = '1kW'\n";

fn printed(dir: &Path, args: &str) -> String {
    let output = wattgate(dir, args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_file_says_what_flags_say_and_flags_override_it() {
    let folder = folder_with_log();
    let dir = folder.path();
    fs::create_dir(dir.join("etc")).unwrap();
    let keys = "paths = ['../log.csv']\nbudget = ['9kW@5min', '11kW@10min']\ntokens = 1_000";
    let text = format!("\u{feff}version = 1\n[analyze]\n{keys}\nfail_unless_held = true\n");
    fs::write(dir.join("etc/w.toml"), text.replace('\n', "\r\n")).unwrap();
    assert_eq!(wattgate(dir, "analyze --config etc/w.toml").status.code(), Some(1));

    let by_flags = json(dir, "analyze log.csv --budget 9kW@5min --budget 11kW@10min --tokens 1000");
    let by_file = json(dir, "--config etc/w.toml analyze --no-fail-unless-held");
    assert_eq!(
        [&by_file["budgets"], &by_file["tokens"]],
        [&by_flags["budgets"], &by_flags["tokens"]]
    );
    let mixed = json(dir, "analyze log.csv --config=etc/w.toml --budget 12kW@5min --tokens 7");
    assert_eq!((mixed["budgets"].as_array().unwrap().len(), &mixed["tokens"]), (1, &7.into()));
}

#[test]
fn the_check_finds_what_a_start_would_and_names_the_line() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    for (more, words) in [
        ("max-qeue = 5", "w.toml:5: unknown key `max-qeue` in [gate]; the nearest is `max-queue`"),
        ("[gaet]", "w.toml:5: unknown table `gaet` at the top; the nearest is `gate`"),
        ("[analyze]\npace = 'vllm'", "it belongs under [gate]"),
        ("[grid.check]\nscale = 'big'", "w.toml:6: `scale` is wrong"),
        ("ramp = 100", "w.toml:5: `ramp` is wrong"),
        ("shadow = 'yes'", "true or false"),
        ("seed = [1, 2]", "one value"),
        ("max_queue = 1\nmax-queue = 2", "set twice"),
        ("pace = vllm", "w.toml:5: this is not TOML"),
        ("shadow = true\nlearn = 'p'", "w.toml:6: `learn` is set here"),
        ("interval = '2s'", "shorter than two readings"),
        ("policy = 'ppo:none'", "w.toml:5: cannot read the file that `policy` names"),
        ("policy = 'ppo:w.toml'", "cannot use --policy"),
        ("admin = '0.0.0.0:8101'", "needs a token"),
        ("schedule = 'w.toml'", "[gate]: "),
        ("listen = 8000", "the gate's own address"),
        ("upstream-ca = 'w.toml'", "https://"),
        ("sensor = 'replay:none.csv'", "the file that `sensor` names"),
        ("backstop = 'none'", "neither a file"),
        ("[grid.check]\nrules = 'none.toml'", "w.toml:6: cannot read the file"),
        ("[run]\nbudget = '1kW'", "as a key under [run]"),
        ("[run]\ncommand = 'python job.py'", "a list of words"),
    ] {
        fs::write(dir.join("w.toml"), format!("{GATE}{more}\n")).unwrap();
        assert_refused(dir, "config check w.toml", words);
    }
    fs::write(
        dir.join("w.toml"),
        format!("{GATE}[run]\nbudget = '1kW'\nout = 'jobs'\n[steer]\nadmin = 9\n"),
    )
    .unwrap();
    assert_eq!(
        json(dir, "config check w.toml")["commands"],
        serde_json::json!(["gate", "run", "steer"])
    );
    assert_refused(dir, "config check w.toml -- gate --min-concurrency 0", "--min-concurrency");
    assert_eq!(fs::read_dir(dir).unwrap().count(), 1);
}

#[test]
fn an_error_never_repeats_a_password() {
    let folder = tempfile::tempdir().unwrap();
    for line in
        ["upstream = 'ftp://u:secret@h'", "upstream = 'http://u:secret@h", "upstrem = 'secret'"]
    {
        let text = format!("[gate]\nout = 'runs'\nbudget = '1kW'\n{line}\n");
        fs::write(folder.path().join("w.toml"), text).unwrap();
        let output = wattgate(folder.path(), "config check w.toml");
        assert_eq!(output.status.code(), Some(2));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
    }
}

#[test]
fn every_key_of_the_example_is_known() {
    let folder = tempfile::tempdir().unwrap();
    let example = printed(folder.path(), "config example");
    let uncommented = example.replace("\n# ", "\n");
    assert!(uncommented.contains("\n[fleet.plan]\n") && uncommented.contains("\nmax-queue = "));
    fs::write(folder.path().join("w.toml"), uncommented).unwrap();
    let output = wattgate(folder.path(), "config check w.toml");
    let log = String::from_utf8_lossy(&output.stderr);
    // Its values are only the names of what goes there.
    assert!(log.contains("`budget` is wrong") && !log.contains("unknown key"), "{log}");
}

#[test]
fn bash_completes_commands_and_flags() {
    let folder = tempfile::tempdir().unwrap();
    let script = printed(folder.path(), "completions bash");
    fs::write(folder.path().join("script"), script).unwrap();
    let ask = "source ./script; COMP_WORDS=(wattgate grid check --sw); COMP_CWORD=3
        _wattgate wattgate --sw check; echo ${COMPREPLY[@]}";
    let mut bash = std::process::Command::new("bash");
    let answer = bash.args(["-c", ask]).current_dir(&folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "--swing\n");
}

#[test]
fn each_command_has_a_manual_page_and_is_completed() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    printed(dir, "man --out man1");
    let page = |name| fs::read_to_string(dir.join("man1").join(name)).unwrap();
    assert_eq!(page("wattgate-grid-check.1"), printed(dir, "man grid check"));
    assert!(page("wattgate-gate.1").contains(r"wattgate gate [OPTIONS] \-\-upstream <URL>"));
    let (example, script) = (printed(dir, "config example"), printed(dir, "completions fish"));
    for table in example.lines().filter_map(|line| line.strip_prefix("# [")?.strip_suffix(']')) {
        let name = format!("wattgate-{}.1", table.replace('.', "-"));
        assert!(fs::read_to_string(dir.join("man1").join(name)).unwrap().contains("EXAMPLES"));
        assert!(
            script.contains(&format!("-a \"{}\"", table.rsplit('.').next().unwrap())),
            "{table}"
        );
    }
    assert!(page("wattgate.1").contains("EXIT STATUS"));
    assert_refused(dir, "man nothing", "not a command");
}

#[test]
fn a_job_that_is_a_named_scenario_is_not_sought_beside_the_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("etc")).unwrap();
    let keys = "job = ['chat-8b:2', 'training:3:2']\nto = '40s'\ndraws = 100\nno-control = true";
    fs::write(folder.path().join("etc/w.toml"), format!("[fleet.plan]\n{keys}\n")).unwrap();
    let jobs = &json(folder.path(), "fleet plan --config etc/w.toml")["jobs"];
    assert_eq!([&jobs[0]["name"], &jobs[1]["name"]], ["chat-8b", "training:3"]);
    assert_eq!(jobs[1]["copies"], 2);
}
