//! Any bytes as the journal of pauses with its marks, or as a device's page.
//!
//! Nothing that an input names is ever signalled, called or set.
#![no_main]

use std::fs::File;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use wattgate_firmware::{Options, Outcome};
use wattgate_fuzz::overwrite;
use wattgate_host::Place;

wattgate_fuzz::with_odd_values!();

static STATE: LazyLock<(tempfile::TempDir, PathBuf, Value)> = LazyLock::new(|| {
    let state = tempfile::tempdir().unwrap();
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var("WATTGATE_STATE_DIR", state.path()) };
    let folder = wattgate_host::private_folder(state.path()).unwrap();
    (state, folder, json!(Place::here()))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (state, folder, here) = &*STATE;
    let Some(end) = bytes.iter().position(|it| *it == b'\n') else {
        // A page from another boot is only read.
        overwrite(&folder.join("gpu@earlier.device"), bytes);
        let options = Options { helper: Some("none".into()), ..Options::default() };
        let restored = wattgate_firmware::restore_abandoned(&options).unwrap();
        return assert!(restored.iter().all(|it| it.outcome == Outcome::Failed));
    };

    // Undoing a pause of wattgate's own would wait for a quarter of a second.
    let marks = String::from_utf8_lossy(&bytes[end + 1..]).replace("wattgate", "trainer ");
    let (path, marks_path) = (folder.join("1.json"), folder.join("1.marks"));
    overwrite(&marks_path, marks.as_bytes());
    // Only a journal of engines alone is repaired. The lock makes any other look as if its owner lived.
    let is_of_engines = |journal: &Value| {
        journal["entries"].as_array().is_some_and(|all| all.iter().all(|it| it["kind"] == "engine"))
    };
    let repair = || wattgate_host::repair_abandoned(state.path(), &|_| panic!("not its pause"));
    match serde_json::from_slice(&bytes[..end]).ok().filter(is_of_engines) {
        Some(mut journal) => {
            journal["place"] = here.clone();
            overwrite(&path, journal.to_string().as_bytes());
            assert_eq!(repair(), !path.exists());
        }
        None => {
            let owner = File::open(&marks_path).unwrap();
            owner.lock().unwrap();
            overwrite(&path, &bytes[..end]);
            repair();
            assert!(path.exists());
        }
    }
});
