use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::*;

fn call() -> ResumeCall {
    let url = "http://127.0.0.1:1/resume".to_owned();
    ResumeCall { url, headers: Vec::new(), body: String::new(), ca_file: None, restores: None }
}

/// Leaves a journal whose engine is paused by wattgate, and returns its path.
fn abandon(state: &Path) -> PathBuf {
    let journal = Journal::unwatched(state).unwrap();
    journal.add_engine(call()).unwrap().mark(Holder::Wattgate).unwrap();
    let path = journal.path();
    drop(journal);
    // Another test's child holds the lock between its fork and its exec.
    File::open(path.with_extension(MARKS)).unwrap().lock().unwrap();
    path
}

fn calls_made_by_repair(state: &Path, outcome: Result<(), String>) -> u32 {
    let calls = Cell::new(0);
    repair_abandoned(state, &|made| {
        assert_eq!(*made, call());
        calls.set(calls.get() + 1);
        outcome.clone()
    });
    calls.get()
}

fn edit(path: &Path, change: impl FnOnce(&mut serde_json::Value)) {
    let mut contents = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut contents);
    fs::write(path, contents.to_string()).unwrap();
}

#[test]
fn an_abandoned_pause_is_kept_until_it_has_been_undone() {
    let state = tempfile::tempdir().unwrap();
    let path = abandon(state.path());
    assert_eq!(calls_made_by_repair(state.path(), Err("no answer".into())), 1);
    File::open(path.with_extension(MARKS)).unwrap().lock().unwrap();
    assert_eq!(calls_made_by_repair(state.path(), Ok(())), 1);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 0);
}

#[test]
fn a_living_owner_keeps_its_pause() {
    let state = tempfile::tempdir().unwrap();
    let entry = Journal::unwatched(state.path()).unwrap().add_engine(call()).unwrap();
    entry.mark(Holder::Wattgate).unwrap();
    assert_eq!(calls_made_by_repair(state.path(), Ok(())), 0);
}

#[test]
fn a_trainers_pause_is_never_undone() {
    let state = tempfile::tempdir().unwrap();
    let path = abandon(state.path());
    let mark = Mark { holder: Holder::Trainer, serial: 9 };
    fs::write(path.with_extension(MARKS), mark.line()).unwrap();
    assert_eq!(calls_made_by_repair(state.path(), Ok(())), 0);
    assert!(!path.exists());
}

#[test]
fn journals_of_other_machines_and_newer_formats_are_left_alone() {
    let state = tempfile::tempdir().unwrap();
    let [elsewhere, newer, rebooted] = [(); 3].map(|()| abandon(state.path()));
    edit(&elsewhere, |journal| {
        journal["place"]["boot_id"] = "other".into();
        journal["place"]["host"] = "other".into();
    });
    edit(&newer, |journal| journal["version"] = 2.into());
    edit(&rebooted, |journal| journal["place"]["boot_id"] = "earlier".into());
    assert_eq!(calls_made_by_repair(state.path(), Ok(())), 0);
    assert_eq!([elsewhere, newer, rebooted].map(|path| path.exists()), [true, true, false]);
}

#[test]
fn a_damaged_journal_is_reported_and_kept_and_nothing_is_resumed_on_a_guess() {
    let damages: [fn(&Path); 5] = [
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, "[1]").unwrap(),
        |path| edit(path, |journal| journal["entries"][0]["url"] = 7.into()),
        |path| fs::write(path.with_extension(MARKS), [0; 32]).unwrap(),
        |path| fs::remove_file(path.with_extension(MARKS)).unwrap(),
    ];
    for damage in damages {
        let state = tempfile::tempdir().unwrap();
        let path = abandon(state.path());
        damage(&path);
        assert!(!repair_abandoned(state.path(), &|_| panic!("a call was made")));
        assert!(path.exists());
    }
}

#[test]
fn only_the_owner_can_read_a_journal() {
    let state = tempfile::tempdir().unwrap();
    let path = abandon(state.path());
    for path in [path.parent().unwrap(), &path, &path.with_extension(MARKS)] {
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn a_pause_that_cannot_be_written_down_is_refused() {
    let state = tempfile::tempdir().unwrap();
    let entry = Journal::unwatched(state.path()).unwrap().add_engine(call()).unwrap();
    state.close().unwrap();
    let error = entry.mark(Holder::Wattgate).unwrap_err().to_string();
    assert!(error.contains("WATTGATE_STATE_DIR"), "{error}");
}
