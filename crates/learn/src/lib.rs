//! Trains the PPO policy on simulated servers.
//!
//! ```
//! use wattgate_learn::{Lesson, train_policy};
//! use wattgate_sim::Scenario;
//!
//! let lesson = Lesson::new(Scenario::built_in("chat-8b").expect("it ships"))?;
//! let (network, progress) = train_policy(&[lesson], 2000, 1, |_| {}).expect("there is a lesson");
//! assert_eq!((network.layers.len(), progress.steps), (3, 2048));
//! # Ok::<(), wattgate_sim::SetupError>(())
//! ```

mod adam;
mod advantage;
mod mlp;
mod objective;
mod power_task;
mod trainer;

pub use power_task::Lesson;
use power_task::PowerTask;
pub use trainer::{Environment, Progress, train};
use wattgate_control::policy::Network;

/// Trains for at least `steps` decisions. `None` without a lesson.
pub fn train_policy(
    lessons: &[Lesson],
    steps: u64,
    seed: u64,
    report: impl FnMut(&Progress),
) -> Option<(Network, Progress)> {
    const ENVIRONMENTS: usize = 16;
    let seeds = (0..ENVIRONMENTS as u64)
        .map(|index| seed.wrapping_mul(ENVIRONMENTS as u64).wrapping_add(index));
    let tasks: Vec<PowerTask> =
        seeds.map(|seed| PowerTask::new(lessons, seed)).collect::<Option<_>>()?;
    let tasks: [PowerTask; ENVIRONMENTS] = tasks.try_into().ok()?;
    Some(train(tasks, steps, seed, report))
}
