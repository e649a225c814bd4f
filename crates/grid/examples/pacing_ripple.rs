//! The ripple that wattgate's own pacing adds to a 100 MW site, from the real metronome.
//!
//! `cargo run -p wattgate-grid --example pacing_ripple`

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
    println!("simulated: period {period_s} s, duty {DUTY}; MW peak to peak");
    println!("{:<30}{}", "", rules.map(|rule| format!("{:>20}", rule.to_string())).concat());
    let (free, pooled) = (Way::default(), Way { is_interleaved: true, ..Way::default() });
    let uneven = Way { clock_error_s: 0.002, duty_spread: 0.1, ..pooled };
    for (name, way, replicas) in [
        ("synchronised", free, 1),
        ("free-running", free, 10),
        ("free-running", free, 100),
        ("free-running", free, 1000),
        ("free-running", free, 10_000),
        ("interleaved", pooled, 10),
        ("interleaved", pooled, 100),
        ("interleaved", pooled, 1000),
        ("uneven pool", uneven, 100),
        ("uneven pool", uneven, 1000),
    ] {
        let mut running = vec![0.0; (DURATION_S / STEP_S) as usize];
        (0..replicas).for_each(|at| add_replica(&mut running, period_s, way, at, replicas));
        let checks = judge(&site(&running, replicas).ok_or("no trace")?, &rules);
        let values =
            checks.iter().map(|check| format!("{:>20.1}", check.value.unwrap_or(f64::NAN) / 1e6));
        println!("{name:<14}{replicas:>6} replicas {}", values.collect::<String>());
    }
    Ok(())
}
