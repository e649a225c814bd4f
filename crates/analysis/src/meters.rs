//! A trace may hold meters that overlap, such as a node's and those of its boards. Each is analysed
//! alone, and none is added to another.

use wattgate_control::Scope;
use wattgate_logs::{DeviceTrace, Trace};

use crate::analyze::analyze_total;
use crate::{Analysis, AnalysisError, Moves, Options, OtherMeter, advice, finding};

/// Reads each series a fixed number of times, in bounded memory. `progress` gets shares up to 1.
pub fn analyze(
    trace: &Trace,
    options: &Options,
    progress: &dyn Fn(f64),
) -> Result<Analysis, AnalysisError> {
    let with_budgets_on = |scope: Option<Scope>, mut onto: Options| {
        onto.budget_moves.resize(onto.budgets.len(), Moves::default());
        let scoped = options.scoped_budgets.iter().enumerate();
        for (place, (_, budget)) in scoped.filter(|(_, (on, _))| Some(*on) == scope) {
            onto.budgets.push(*budget);
            onto.budget_moves.push(options.scoped_moves.get(place).cloned().unwrap_or_default());
        }
        onto
    };
    let mut analysis =
        analyze_total(trace, &with_budgets_on(trace.scope(), options.clone()), progress)?;
    for (name, alone) in other_meters(trace) {
        let options = Options {
            max_violations: options.max_violations,
            tokens: options.tokens,
            ..Options::default()
        };
        let mut other = analyze_total(&alone, &with_budgets_on(alone.scope(), options), &|_| {})?;
        other.finding = finding::finding(&other);
        // What is said of single devices has been said with the total's.
        let is_new = |warning: &&String| !analysis.warnings.contains(warning);
        let warnings =
            other.warnings.iter().filter(is_new).map(|text| format!("{name} meter: {text}"));
        let warnings: Vec<String> = warnings.collect();
        analysis.warnings.extend(warnings);
        analysis.other_meters.push(OtherMeter { name, analysis: other });
    }
    for (scope, budget) in &options.scoped_budgets {
        if !trace.devices.iter().any(|device| device.info.scope == Some(*scope)) {
            let warning = format!("{scope}:{budget} cannot be checked: no {scope} gave readings.");
            analysis.warnings.insert(0, warning);
        }
    }
    (analysis.finding, analysis.advice) = (finding::finding(&analysis), advice::advice(&analysis));
    Ok(analysis)
}

/// Each with a trace whose total is that meter's.
fn other_meters(trace: &Trace) -> Vec<(String, Trace)> {
    let total_scope = trace.scope();
    let meter_of = |device: &DeviceTrace| {
        let info = Some(&device.info).filter(|info| !info.counts_toward_total)?;
        let scope = info.scope.filter(|scope| Some(*scope) != total_scope);
        info.meter.clone().or(scope.map(|scope| scope.name().to_owned()))
    };
    let mut names: Vec<String> = trace.devices.iter().filter_map(meter_of).collect();
    names.sort();
    names.dedup();
    let alone = |name: String| {
        let mut alone = trace.clone();
        alone.devices.retain(|device| meter_of(device).as_ref() == Some(&name));
        alone.devices.iter_mut().for_each(|device| device.info.counts_toward_total = true);
        (alone.sources, alone.warnings) = (Vec::new(), Vec::new());
        (name, alone)
    };
    names.into_iter().map(alone).collect()
}
