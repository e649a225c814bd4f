//! The budget holds, by the job's own CPU time.

use std::time::{Duration, Instant};

use crate::stage::{Stage, WATTGATE};

#[test]
fn a_spinning_command_is_held_to_its_budget() {
    const BUDGET_W: f64 = 2.5;
    const WATTS_PER_CORE: f64 = 10.0;
    let stage = Stage::new();
    let flags = format!("--budget {BUDGET_W}W@2s --sensor cpu --watts-per-core {WATTS_PER_CORE}W");
    let _wattgate = stage.start(stage.run(&flags, &["sh", "job.sh"]));
    let job = stage.job();
    std::thread::sleep(Duration::from_secs(3));
    let (started, first_s) = (Instant::now(), job.cpu_s());
    std::thread::sleep(Duration::from_secs(8));
    let mean_w = WATTS_PER_CORE * (job.cpu_s() - first_s) / started.elapsed().as_secs_f64();
    assert!(mean_w <= BUDGET_W, "{mean_w} W\n{}", stage.read("log"));
    assert_eq!(stage.finish_job(), "");
}

#[test]
fn a_watched_file_moves_the_budget_of_a_running_command() {
    let stage = Stage::new();
    let table =
        |budget| format!("[run]\nbudget = '{budget}'\nsensor = 'cpu'\nwatch-config = true\n");
    std::fs::write(stage.path("w.toml"), table("500W")).unwrap();
    let job = ["sh", "-c", "touch began; until test -e end; do sleep 0.05; done"];
    let mut wattgate = stage.start(stage.run("--config w.toml", &job));
    stage.wait_for("the job begins", || stage.path("began").exists());
    std::fs::write(stage.path("w.toml"), table("300W")).unwrap();
    stage.wait_for("the file is read", || stage.read("log").contains("budget is now 300W"));
    std::fs::write(stage.path("end"), "").unwrap();
    assert!(wattgate.status(&stage).success());
    assert!(stage.read("log").contains("budget 300W@1s"), "{}", stage.read("log"));
}

#[test]
fn a_command_is_steered_through_its_admin_listener_and_runs_even_without_one() {
    let stage = Stage::new();
    let flags = |address: &str| format!("--budget 500W --sensor cpu --admin {address}");
    let job = ["sh", "-c", "until test -e end; do sleep 0.05; done"];
    let mut wattgate = stage.start(stage.run(&flags("127.0.0.1:0"), &job));
    let address = || {
        let log = stage.read("log");
        Some(log.split_once("admin on http://")?.1.split_once('\n')?.0.to_owned())
    };
    stage.wait_for("the listener", || address().is_some());
    let address = address().unwrap();
    std::fs::write(stage.path("w.toml"), format!("[run]\nadmin = '{address}'\n")).unwrap();
    let steer = ["steer", "--config", "w.toml", "--budget", "300W"];
    let steered = stage.command(WATTGATE).args(steer).output().unwrap();
    assert!(steered.status.success(), "{steered:?}");

    let exit_code = |address: &str| {
        let second = stage.run(&flags(address), &["sh", "-c", "exit 7"]);
        stage.start(second).status(&stage).code()
    };
    assert_eq!(exit_code(&address), Some(7));
    assert!(stage.read("log").contains("runs without an admin listener"), "{}", stage.read("log"));
    assert_eq!(exit_code("0.0.0.0:0"), Some(2), "beyond loopback it needs a token");

    std::fs::write(stage.path("end"), "").unwrap();
    assert!(wattgate.status(&stage).success());
    assert!(stage.read("log").contains("budget 300W@1s"), "{}", stage.read("log"));
}
