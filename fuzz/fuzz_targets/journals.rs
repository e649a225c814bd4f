//! Any bytes as the journal of pauses with its marks, and as a device's page.
//!
//! Nothing that an input names is ever signalled, called or set.
#![no_main]

use std::fs::{self, File};
use std::sync::LazyLock;

use serde_json::{Value, json};
use wattgate_firmware::{Options, Outcome};
use wattgate_host::Place;

wattgate_fuzz::with_odd_numbers!();

static STATE: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let state = tempfile::tempdir().unwrap();
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var("WATTGATE_STATE_DIR", state.path()) };
    state
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = wattgate_host::private_folder(STATE.path()).unwrap();
    let (text, marks) = bytes.split_at(bytes.iter().position(|it| *it == b'\n').unwrap_or(0));
    let parsed = serde_json::from_slice::<Value>(text).ok();

    // A page from another boot is only read.
    fs::write(folder.join("gpu@earlier.device"), text).unwrap();
    let options = Options { helper: Some("none".into()), ..Options::default() };
    let restored = wattgate_firmware::restore_abandoned(&options).unwrap();
    assert!(restored.iter().all(|it| it.outcome == Outcome::Failed));

    // Only a journal of engines alone is repaired, by a call that does nothing. The lock makes any
    // other look as if its owner lived.
    let (path, marks_path) = (folder.join("1.json"), folder.join("1.marks"));
    fs::write(&marks_path, marks.get(1..).unwrap_or_default()).unwrap();
    let is_of_engines = |journal: &Value| {
        journal["entries"].as_array().is_some_and(|all| all.iter().all(|it| it["kind"] == "engine"))
    };
    let owner = File::open(&marks_path).unwrap();
    match parsed.filter(is_of_engines) {
        Some(mut journal) => {
            journal["place"] = json!(Place::here());
            fs::write(&path, journal.to_string()).unwrap();
            let is_repaired = wattgate_host::repair_abandoned(STATE.path(), &|_| Ok(()));
            assert_eq!(is_repaired, !path.exists());
        }
        None => {
            owner.lock().unwrap();
            fs::write(&path, text).unwrap();
            wattgate_host::repair_abandoned(STATE.path(), &|_| panic!("its owner lives"));
            assert!(path.exists());
        }
    }
});
