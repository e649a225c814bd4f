//! Any bytes as a pilot's plan, profile, stored evidence, table of runs or job log. What is accepted
//! is then judged and shown.
#![no_main]

use wattgate_control::Provenance;
use wattgate_fuzz::{accepted, goes_on_to_use};
use wattgate_pilot::cap::{Evidence, JobLog, Profile, Rules, Run, judge, read_table};
use wattgate_pilot::operator::{History, Plan, Proposal, decide};

wattgate_fuzz::with_odd_values!();

fn show(evidence: Evidence) {
    if goes_on_to_use() {
        assert!(!judge(evidence, &Rules::default()).report().to_string().is_empty());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"{") {
        if let Some(profile) = accepted(Profile::read(bytes)) {
            profile.refusals(&profile.setup, profile.measured_at, false);
        } else if let Ok(evidence) = serde_json::from_slice(bytes) {
            show(evidence);
        } else {
            let mut log = JobLog::default();
            bytes.split(|byte| *byte == b'\n').for_each(|line| log.read_line(line));
            log.add_to(&mut Run::new(0, None, Provenance::Measured), Some(1.0));
        }
    } else if let Some(plan) = accepted(Plan::read(bytes)) {
        if !goes_on_to_use() {
            return;
        }
        assert!(!Proposal::new(plan.clone(), None, Vec::new()).report().to_string().is_empty());
        assert!(!decide(plan, History::default()).report().to_string().is_empty());
    } else if let Some(evidence) = accepted(read_table(bytes)) {
        show(evidence);
    }
});
