//! Reads the traces that a scenario replays.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use wattgate_logs::{Series, requests};
use wattgate_sim::Scenario;
use wattgate_sim::scenario::{Arrivals, Recorded};

/// A log is replayed in spans this long, and at most this many.
const SPAN_S: f64 = 0.1;
const MOST_SPANS: usize = 10_000_000;

/// Files are named relative to the scenario's own, at `path`.
pub fn load_files(mut scenario: Scenario, path: &Path) -> anyhow::Result<Scenario> {
    let folder = path.parent().unwrap_or(Path::new(""));
    match &mut scenario.traffic.arrivals {
        Arrivals::Trace { file, batch_file, requests, batch_requests, .. } => {
            *requests = read_requests(&folder.join(file))?;
            if let Some(file) = batch_file {
                *batch_requests = read_requests(&folder.join(file))?;
            }
        }
        Arrivals::PowerLog { file, spans, .. } => {
            *spans = read_power(&folder.join(file))?;
            let idle_w = scenario.gpu.idle_w * f64::from(scenario.gpu.count);
            let limit_w = scenario.gpu.limit_w * f64::from(scenario.gpu.count);
            let mean_w = spans.iter().map(|(_, total_w)| total_w).sum::<f64>() / spans.len() as f64;
            ensure!(
                (idle_w..=limit_w).contains(&mean_w),
                "the log's mean is {mean_w:.0} W, but these GPUs draw from {idle_w} W to {limit_w} W; set gpu.count, idle_w and limit_w to the logged machine's"
            );
        }
        _ => {}
    }
    Ok(scenario)
}

fn read_requests(path: &Path) -> anyhow::Result<Arc<[Recorded]>> {
    let recorded = |requests::Request { at_s, prompt_tokens, output_tokens }| Recorded {
        at_s,
        prompt_tokens,
        output_tokens,
    };
    Ok(requests::read(path)?.into_iter().map(recorded).collect())
}

/// The total of the log's devices. Times at which one of them has a gap are left out.
fn read_power(path: &Path) -> anyhow::Result<Arc<[(f64, f64)]>> {
    let trace = wattgate_logs::read(&[path], &Default::default(), &|_| {})?;
    let totals = trace.counted().map(|device| resample(&device.power)).reduce(|total, device| {
        total.into_iter().zip(device).map(|(total_w, device_w)| total_w + device_w).collect()
    });
    trace.check()?;
    let known = totals.into_iter().flatten().filter(|total_w| total_w.is_finite());
    let spans: Arc<[(f64, f64)]> = known.map(|total_w| (SPAN_S, total_w)).collect();
    ensure!(
        spans.len() > 10,
        "{} holds under a second in which every device has readings",
        path.display()
    );
    Ok(spans)
}

/// Power every [`SPAN_S`] from time zero; not a number before the first reading and in gaps.
fn resample(power: &Series) -> Vec<f64> {
    let longest_hole_s = 5.0 * power.median_interval_s().unwrap_or(0.0);
    let mut watts = Vec::new();
    for (from, to) in power.iter().zip(power.iter().skip(1)) {
        while watts.len() < MOST_SPANS && watts.len() as f64 * SPAN_S < to.t_s {
            let share = (watts.len() as f64 * SPAN_S - from.t_s) / (to.t_s - from.t_s);
            let is_known = share >= 0.0 && to.t_s - from.t_s <= longest_hole_s;
            watts.push(if is_known {
                from.value + share * (to.value - from.value)
            } else {
                f64::NAN
            });
        }
    }
    watts
}
