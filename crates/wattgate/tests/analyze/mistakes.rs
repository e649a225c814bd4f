//! The same mistake gets the same answer from every command.

use crate::{folder_with_log, json, wattgate};

#[test]
fn bad_input_gives_status_2_one_shape_of_error_and_nothing_on_stdout() {
    let folder = folder_with_log();
    for (args, words) in [
        ("analyze none", "none: No such file"),
        ("analyze log.csv --config none", "none: No such file"),
        ("fit none --out s.toml", "none: No such file"),
        ("schedule .", "Is a directory"),
        ("simulate none", "there is no scenario `none`; give a TOML file"),
        ("simulate chat-8b --duration -5s", "`-5s` is not a duration"),
        ("analyze log.csv --budget -5W", "`-5W` is not a power"),
        ("simulate chat-8b --max-violations 1", "could mean 1% or 100%"),
        ("pilot judge none --max-slowdown 5", "needs its sign"),
        ("analyze log.csv --start 2023-06-13", "with its offset"),
        ("analyze log.csv --price 1e-2USD/kWh", "neither a file nor a rate"),
        ("analyze log.csv --price 2023_prices_eur_mwh.csv", "neither a file nor a rate"),
        ("analyze log.csv --html a.csv --export a.csv", "named for two outputs"),
        ("record --out o python job.py", "put `--` before the command"),
        ("demo --out log.csv", "log.csv is a file"),
        ("sweep chat-8b --out log.csv/under", "log.csv is a file"),
        ("grid check log.csv --html log.csv", "is also an input"),
    ] {
        let output = wattgate(folder.path(), &format!("{args} --json"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{args}: {message}");
        assert!(message.starts_with("error: ") && message.contains(words), "{args}: {message}");
    }
}

#[test]
fn a_warm_up_may_be_zero() {
    let result = json(folder_with_log().path(), "simulate chat-8b --duration 40s --warm-up 0s");
    assert_eq!(result["warm_up_s"], 0.0);
}
