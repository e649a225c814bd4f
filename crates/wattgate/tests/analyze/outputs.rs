//! The files that `analyze` writes.

use std::fs;

use crate::{assert_near, assert_refused, folder_with_log, json};

#[test]
fn an_export_reads_back_as_the_same_trace() {
    let dir = folder_with_log();
    for file in ["tidy.csv", "tidy.parquet"] {
        json(dir.path(), &format!("analyze log.csv --export {file}"));
        let again = json(dir.path(), &format!("analyze {file}"));
        assert_near(&again["energy_j"], 7.2e7);
        assert_eq!(again["started_at"], "2023-06-13T00:30:00Z");
    }
}

#[test]
fn an_exported_name_cannot_run_as_a_formula() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("log.csv"), "time_s,device,power_w\n0,=A1,5\n1,=A1,5\n").unwrap();
    json(dir.path(), "analyze log.csv --export tidy.csv");
    let tidy = fs::read_to_string(dir.path().join("tidy.csv")).unwrap();
    assert_eq!(tidy, "time_s,device,power_w\n0,'=A1,5\n1,'=A1,5\n");
}

#[test]
fn an_input_is_never_overwritten() {
    let dir = folder_with_log();
    assert_refused(dir.path(), "analyze log.csv --export ./log.csv", "also an input");
    assert_refused(dir.path(), "analyze log.csv --html no/report.html", "folder does not exist");
    assert_near(&json(dir.path(), "analyze log.csv")["energy_j"], 7.2e7);
}
