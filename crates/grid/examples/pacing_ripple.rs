//! The ripple that wattgate's own pacing adds to a 100 MW site, from the real metronome.
//!
//! It prints the table of `bench/all pacing-ripple`, in simulated megawatts peak to peak.

use std::error::Error;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use wattgate_control::pacing::{Metronome, Seat, period_for};
use wattgate_grid::{Profile, Readings, Rule, Sampling, SensorHints, judge};

const SITE_W: f64 = 100e6;
/// An assumption: a paused GPU falls at once from 700 W to 150 W.
const PAUSED_SHARE: f64 = 150.0 / 700.0;
const STEP_S: f64 = 0.002;
const DURATION_S: f64 = 120.0;
/// Left out, so that free-running replicas have drifted apart.
const WARM_UP_S: f64 = 120.0;
const DUTY: f64 = 0.75;
const EPOCH_S: f64 = 1.8e9;

/// How the replicas of a site pace.
#[derive(Clone, Copy, Default)]
struct Way {
    is_interleaved: bool,
    /// Each one's clock and duty are off by up to this much, either way.
    clock_error_s: f64,
    duty_spread: f64,
}

/// Adds one replica's running time to each step.
fn add_replica(running: &mut [f64], period_s: f64, way: Way, replica: u32, replicas: u32) {
    let mut rng = ChaCha8Rng::seed_from_u64(replica.into());
    let duty = DUTY + way.duty_spread * rng.random_range(-1.0..1.0);
    let seat = Seat::new(replica, replicas).filter(|_| way.is_interleaved);
    let (mut metronome, mut now_s) = (Metronome::new(period_s, rng.random()), rng.random::<f64>());
    metronome.interleave(seat, EPOCH_S + way.clock_error_s * rng.random_range(-1.0..1.0));
    while now_s < WARM_UP_S + DURATION_S {
        let beat = metronome.beat(now_s, duty);
        let [from, to] = [now_s, beat.until_s].map(|t_s| (t_s - WARM_UP_S) / STEP_S);
        let steps = running.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize);
        for (step, share) in steps.filter(|_| !beat.paused) {
            *share += to.min(step as f64 + 1.0) - from.max(step as f64);
        }
        now_s = beat.until_s;
    }
}

fn site(running: &[f64], replicas: u32) -> Option<Profile> {
    let watts =
        |share: f64| SITE_W * (PAUSED_SHARE + (1.0 - PAUSED_SHARE) * share / f64::from(replicas));
    let points =
        running.iter().enumerate().map(|(step, share)| (step as f64 * STEP_S, watts(*share)));
    let hints = SensorHints { span_means: true, refresh_s: Some(STEP_S), ..SensorHints::default() };
    let readings = [Readings::new(points.collect(), hints)?];
    let lines = readings[0].points().windows(2).map(|pair| [pair[0], pair[1]]);
    Profile::of_lines(lines, Sampling::of(&readings)?).ok()
}

fn main() -> Result<(), Box<dyn Error>> {
    let period_s = period_for(30.0, 0.01)?;
    let rules = [Rule::band("0.1-5Hz:10MW")?, Rule::band("5-55Hz:3.5MW")?, Rule::swing("10MW@5s")?];
    println!("| Pacing at a period of {period_s} s | 0.1 to 5 Hz | 5 to 55 Hz | Swing in 5 s |");
    println!("|---|---|---|---|\n| The examples' limits | 10 | 3.5 | 10 |");
    let (free, pooled) = (Way::default(), Way { is_interleaved: true, ..Way::default() });
    let uneven = Way { clock_error_s: 0.002, duty_spread: 0.1, ..pooled };
    for (name, way, replicas) in [
        ("Synchronised: one job, whose ranks pause together", free, 1),
        ("Free-running, 10 replicas", free, 10),
        ("Free-running, 100", free, 100),
        ("Free-running, 1,000", free, 1000),
        ("Free-running, 10,000", free, 10_000),
        ("Interleaved, 10", pooled, 10),
        ("Interleaved, 100: the ideal, in which the pauses fill the period exactly", pooled, 100),
        ("Interleaved, 100, with duties from 65% to 85% and clocks up to 2 ms off", uneven, 100),
        ("The same, 1,000", uneven, 1000),
    ] {
        let mut running = vec![0.0; (DURATION_S / STEP_S) as usize];
        (0..replicas).for_each(|at| add_replica(&mut running, period_s, way, at, replicas));
        let checks = judge(&site(&running, replicas).ok_or("no trace")?, &rules);
        let values =
            checks.iter().map(|check| format!(" {:.1} |", check.value.unwrap_or(f64::NAN) / 1e6));
        println!("| {name} |{}", values.collect::<String>());
    }
    Ok(())
}
