//! Any bytes as a fleet file. On a small tree, one short job is then planned.
#![no_main]

use wattgate_fuzz::{accepted, goes_on_to_use, text_of};
use wattgate_plan::{Job, PlanFile, Profile, Request, Settings, plan};

const MOST_PLANNED_UNITS: f64 = 200.0;

wattgate_fuzz::with_odd_values!();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(file) = text_of(bytes).and_then(|text| accepted(PlanFile::parse(&text))) else {
        return;
    };
    let units: f64 = file.tree.levels().iter().map(|level| f64::from(level.count)).product();
    assert!(units >= 1.0);
    let is_planned = goes_on_to_use() && units <= MOST_PLANNED_UNITS;
    let Some(entry) = file.jobs.first().filter(|_| is_planned) else { return };
    let power = Profile::even(10.0, (0..48).map(|step| if step % 2 == 0 { 600.0 } else { 200.0 }));
    let job = Job {
        copies: entry.copies.unwrap_or(1).min(4),
        scale: entry.scale.unwrap_or(1),
        level: entry.level.clone(),
        ..Job::new("job", power, 1, entry.nameplate_w.or(file.nameplate_w).unwrap_or(700.0))
    };
    let settings = Settings { draws: Some(5), step_s: Some(10.0), ..file.settings };
    let request =
        Request { tree: file.tree, settings, with_control: false, ..Request::new(vec![job]) };
    if let Some(plan) = accepted(plan(&request, &|_| {})) {
        assert!(!plan.finding.contains("NaN"));
    }
});
