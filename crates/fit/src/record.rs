//! Evidence from the decisions in run records.

use std::collections::VecDeque;

use wattgate_control::Provenance;
use wattgate_control::meter::Basis;
use wattgate_record::{EventKind, Record};
use wattgate_stats::{mean, quantile};

use crate::evidence::{Block, Evidence, FitError, Sensor, Stretch, length_s};
use crate::step::{EMPTY_S, Step, mean_w, span_s};
use crate::traffic::Traffic;

/// Long against a sensor's lag and the bunching of streamed tokens.
const BLOCK_S: f64 = 2.5;
const BLOCKS_A_STRETCH: usize = 12;
const MOST_ROWS: usize = 500_000;
const MOST_FITTED_S: f64 = 3000.0;
const LEAST_BUSY_S: f64 = 15.0;
const HELD_OUT_SHARE: f64 = 0.25;

struct Run {
    steps: Vec<Step>,
    sensor: Sensor,
    /// Of all the devices.
    paused_w: Option<f64>,
}

impl Run {
    fn read(record: &Record, warnings: &mut Vec<String>) -> Result<Self, FitError> {
        let (dir, manifest) = (record.dir().display(), record.manifest());
        let (mut rows, mut reader, mut is_cut) = (VecDeque::new(), record.decisions(), false);
        while let Some(row) = reader.next().transpose()? {
            is_cut |= rows.len() == MOST_ROWS && rows.pop_front().is_some();
            rows.push_back(row);
        }
        if !rows.iter().any(|row| row.in_flight.is_some()) {
            return Err(FitError::Nothing(format!(
                "{dir} is a record of `wattgate {}`, which saw power but no requests. Record the server through `wattgate gate` (--shadow holds nothing back), or run `wattgate sweep`",
                manifest.command
            )));
        }
        if is_cut {
            warnings.push(format!("Only the last {MOST_ROWS} decisions of {dir} were read."));
        }
        if let skipped @ 1.. = reader.torn_lines() + reader.damaged_lines() {
            warnings.push(format!("Torn or damaged lines of {dir} were skipped: {skipped}."));
        }
        let moves_firmware = |kind: &EventKind| matches!(kind, EventKind::Change { name, .. } if name.contains("cap") || name.contains("clock"));
        if record.events().flatten().any(|event| moves_firmware(&event.kind)) {
            warnings.push(format!(
                "Power caps or clocks changed during {dir}. The fit takes them as fixed, so prefer a run without them."
            ));
        }
        let rows = rows.make_contiguous();
        let mut steps: Vec<Step> = Vec::new();
        for step in rows.windows(2).filter_map(|two| Step::between(&two[0], &two[1])) {
            steps.extend(steps.last().is_none_or(|last| last.end_s < step.end_s).then_some(step));
        }
        let spans =
            || rows.iter().filter_map(|row| Some((row.start_s?, row.end_s?, row.power_w?, row)));
        for (start_s, end_s, total_w, row) in spans() {
            // A sensor's own average tells of the middle of the time that it covers.
            let late_s = 0.5 * row.averaged_over_s.unwrap_or(0.0);
            let watts = total_w / manifest.devices.len().max(1) as f64;
            share_out(&mut steps, start_s - late_s, end_s - late_s, watts);
        }
        let counted = spans().filter(|(.., row)| row.basis == Some(Basis::Counter)).count();
        let sensor = Sensor {
            refresh_s: quantile(spans().map(|(start_s, end_s, ..)| end_s - start_s), 0.5)
                .unwrap_or(0.1),
            averaged_over_s: quantile(rows.iter().filter_map(|row| row.averaged_over_s), 0.5)
                .unwrap_or(0.0),
            has_counter: 2 * counted > spans().count(),
        };
        Ok(Self { steps, sensor, paused_w: rows.iter().rev().find_map(|row| row.paused_w) })
    }

    /// The blocks in which there was load, each marked if it follows on from the one before.
    fn blocks(&self) -> Vec<(bool, &[Step])> {
        let block_s = BLOCK_S.max(3.0 * self.sensor.refresh_s.max(self.sensor.averaged_over_s));
        let mut is_loaded = Vec::new();
        for run in self.steps.chunk_by(|a, b| a.is_empty() == b.is_empty()) {
            let counts = !run[0].is_empty() || span_s(run) < EMPTY_S;
            is_loaded.extend(run.iter().map(|_| counts));
        }
        let (mut blocks, mut first, mut follows) = (Vec::new(), 0, false);
        for (index, step) in self.steps.iter().enumerate() {
            let touches = index > 0 && step.start_s() - self.steps[index - 1].end_s < 1e-6;
            if !touches || !is_loaded[index] {
                // The tail of a wave is brief, and the only sight of a small batch.
                let tail = &self.steps[first..index];
                blocks.extend((span_s(tail) >= EMPTY_S).then_some((follows, tail)));
                (first, follows) = (index + usize::from(!is_loaded[index]), false);
            }
            if is_loaded[index] && step.end_s - self.steps[first].start_s() >= block_s - 1e-3 {
                blocks.push((follows, &self.steps[first..=index]));
                (first, follows) = (index + 1, true);
            }
        }
        blocks
    }
}

fn share_out(steps: &mut [Step], from_s: f64, to_s: f64, watts: f64) {
    let first = steps.partition_point(|step| step.end_s <= from_s);
    for step in steps[first..].iter_mut().take_while(|step| step.start_s() < to_s) {
        let overlap_s = (step.end_s.min(to_s) - step.start_s().max(from_s)).max(0.0);
        step.energy_j += watts * overlap_s;
        step.metered_s += overlap_s;
    }
}

fn stretches(blocks: &[(bool, &[Step])]) -> Vec<Stretch> {
    let block = |(_, steps): &(bool, &[Step])| Block {
        ticks: steps.iter().map(|step| step.tick).collect(),
        mean_w: mean_w(steps),
        tokens: steps.iter().map(|step| step.tokens).sum(),
    };
    let unbroken = blocks.chunk_by(|_, (follows, _)| *follows);
    let stretch = |part: &[(bool, &[Step])]| Stretch {
        in_flight: part[0].1[0].in_flight_before,
        blocks: part.iter().map(block).collect(),
    };
    unbroken.flat_map(|run| run.chunks(BLOCKS_A_STRETCH)).map(stretch).collect()
}

/// Stretches spread evenly over a long record.
fn thinned(stretches: Vec<Stretch>) -> Vec<Stretch> {
    let stride = (length_s(&stretches) / MOST_FITTED_S).ceil().max(1.0) as usize;
    stretches.into_iter().step_by(stride).collect()
}

/// Whether nearly all tokens show up in the few steps in which a reply ends.
fn tokens_come_late(steps: &[Step]) -> bool {
    let share = |of: fn(&Step) -> f64| {
        let ending = steps.iter().filter(|step| step.finished() > 0.0);
        ending.map(of).sum::<f64>() / steps.iter().map(of).sum::<f64>()
    };
    share(|step| step.tokens) > 0.97 && share(|step| f64::from(u8::from(!step.is_empty()))) < 0.7
}

impl Evidence {
    /// From runs of one server. The traffic is that of the run that was loaded for longest.
    pub fn of_records(records: &[Record]) -> Result<Self, FitError> {
        let nothing = |why: String| Err(FitError::Nothing(why));
        let Some(first) = records.first() else { return nothing("no run was given".into()) };
        let devices = &first.manifest().devices;
        if records.iter().any(|record| record.manifest().devices.len() != devices.len()) {
            return Err(FitError::DifferentServers);
        }
        let mut warnings = Vec::new();
        let runs = records.iter().map(|record| Run::read(record, &mut warnings));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        let (mut fitting, mut held_out) = (Vec::new(), Vec::new());
        for run in &runs {
            let blocks = run.blocks();
            let last = (HELD_OUT_SHARE * blocks.len() as f64).ceil() as usize;
            let (early, late) = blocks.split_at(blocks.len() - last);
            fitting.extend(stretches(early));
            held_out.extend(stretches(late));
        }
        let busy_s = length_s(&fitting) + length_s(&held_out);
        let loaded = |run: &&Run| run.steps.iter().filter(|step| !step.is_empty()).count();
        let Some(main) = runs.iter().max_by_key(loaded).filter(|_| busy_s >= LEAST_BUSY_S) else {
            return nothing(format!(
                "requests were in flight for {busy_s:.0} s, and a fit needs {LEAST_BUSY_S} s; a few minutes of varied load are better"
            ));
        };
        let busy_w =
            quantile(crate::evidence::blocks(&fitting).filter_map(|block| block.mean_w), 0.5);
        let at_rest = runs
            .iter()
            .flat_map(|run| &run.steps)
            .filter(|step| step.is_empty() && step.tick.paused_s == 0.0);
        // With nothing in flight the devices may also be training, so only the lowest readings count.
        let idle_w = quantile(at_rest.filter_map(|step| mean_w(&[*step])), 0.02)
            .filter(|idle_w| busy_w.is_some_and(|busy_w| *idle_w < 0.8 * busy_w));
        let tokens_come_late = runs.iter().any(|run| tokens_come_late(&run.steps));
        if tokens_come_late {
            warnings.push("Replies were not streamed, so tokens were counted only as each ended. Throughput is fitted and tested over whole stretches of up to half a minute.".into());
        }
        let limits_w: Option<Vec<f64>> = devices.iter().map(|device| device.limit_w).collect();
        let all_devices = records.iter().flat_map(|record| &record.manifest().devices);
        Ok(Self {
            source: match records {
                [only] => format!("the run {}", only.dir().display()),
                _ => format!("{} runs, such as {}", records.len(), first.dir().display()),
            },
            provenance: all_devices.map(|one| one.provenance).max().unwrap_or(Provenance::Measured),
            devices: devices.len().max(1) as u32,
            idle_w,
            paused_w: mean(runs.iter().filter_map(|run| run.paused_w))
                .map(|total_w| total_w / devices.len().max(1) as f64),
            limit_w: limits_w.and_then(mean),
            slots: None,
            sensor: Some(main.sensor),
            budgets: records
                .iter()
                .map(|record| record.manifest().budgets.clone())
                .find(|all| !all.is_empty())
                .unwrap_or_default(),
            traffic: Traffic::of_steps(&main.steps, idle_w.unwrap_or(0.0), busy_w.unwrap_or(0.0)),
            fitting: thinned(fitting),
            held_out: thinned(held_out),
            tokens_come_late,
            warnings,
        })
    }
}
