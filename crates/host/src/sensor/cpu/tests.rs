use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::*;
use crate::wait;

const PATIENCE: Duration = Duration::from_secs(60);

/// At one watt a core, so that joules are core-seconds.
fn estimate(target: CpuTarget) -> Box<dyn Sensor> {
    open(target, 1.0).unwrap().sensors.remove(0)
}

fn busy_s(sensor: &mut Box<dyn Sensor>) -> f64 {
    sensor.read().unwrap().counter_j.unwrap()
}

struct Shell(Child);

impl Shell {
    fn start(script: &str, stdin: impl Into<Stdio>) -> Self {
        let spin = "spin() { i=0; while [ $i -lt $1 ]; do i=$((i+1)); done; };";
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{spin} {script}")]).stdin(stdin).stdout(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    fn tell(&mut self) {
        writeln!(self.0.stdin.as_mut().unwrap()).unwrap();
    }

    fn hear(&mut self) {
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    /// What the kernel has booked for it and the children that it has waited for.
    fn booked_s(&self) -> f64 {
        let pid = self.0.id().cast_signed();
        let reaped_s = clocks::ticks_to_s(Process::read(pid).unwrap().reaped_ticks);
        clocks::own_cpu_s(pid).unwrap() + reaped_s
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn children_that_come_and_go_are_counted_once() {
    let work = "( (spin 100000); spin 50000); for n in $(seq 60); do (spin 2000); done";
    let mut shell =
        Shell::start(&format!("spin 50000; echo; read go; {work}; echo; read end"), Stdio::piped());
    shell.hear();
    let mut sensor = estimate(CpuTarget::Process(shell.0.id()));
    let before_s = shell.booked_s();
    let mut counts_s = vec![busy_s(&mut sensor)];
    assert!(counts_s[0] < 0.005, "earlier time was counted: {counts_s:?}");
    shell.tell();
    std::thread::scope(|scope| {
        let working = scope.spawn(|| shell.hear());
        while !working.is_finished() {
            std::thread::sleep(Duration::from_millis(30));
            counts_s.push(busy_s(&mut sensor));
        }
    });
    std::thread::sleep(Duration::from_millis(100));
    let (counted_s, booked_s) = (busy_s(&mut sensor), shell.booked_s() - before_s);
    assert!(counts_s.is_sorted());
    assert!(booked_s > 0.1 && (counted_s - booked_s).abs() < 0.03, "{counted_s} of {booked_s}");
}

#[test]
fn an_idle_process_draws_nothing_and_a_dead_one_gives_no_reading() {
    let mut shell = Shell::start("echo; read end", Stdio::piped());
    shell.hear();
    let mut sensor = estimate(CpuTarget::Process(shell.0.id()));
    assert_eq!(sensor.device().provenance, Provenance::Estimated);
    std::thread::sleep(Duration::from_millis(50));
    let idle_s = busy_s(&mut sensor);
    assert!(idle_s < 0.002 && sensor.plausible_w().contains(&0.0));
    drop(shell);
    assert!(busy_s(&mut sensor) >= idle_s);
    assert!(sensor.read().unwrap_err().to_string().contains("has exited"));
}

#[test]
fn follows_the_server_on_a_port_through_a_restart() {
    let mut port = 0;
    let mut followed: Option<(Listener, Tree)> = None;
    for _ in 0..2 {
        // Another test's child may hold the old socket between its fork and its exec.
        let mut socket = None;
        wait::until(PATIENCE, || {
            socket = TcpListener::bind(("127.0.0.1", port)).ok();
            socket.is_some()
        });
        let socket = socket.unwrap();
        port = socket.local_addr().unwrap().port();
        let server = Shell::start("while :; do :; done", OwnedFd::from(socket));
        let (listener, tree) =
            followed.get_or_insert_with(|| (Listener::new(port), Tree::default()));
        let before_s = tree.busy_s();
        assert!(wait::until(PATIENCE, || {
            listener.follow(tree).is_ok() && tree.busy_s() > before_s + 0.05
        }));
        assert!(tree.busy_s() - before_s <= server.booked_s() + 0.05);
    }
}

#[test]
fn only_a_local_upstream_is_followed() {
    for host in ["localhost", "127.0.0.1", "127.8.0.1", "[::1]", "0.0.0.0"] {
        assert_eq!(CpuTarget::serving(host, 80), CpuTarget::Listener(80), "{host}");
    }
    for host in ["192.0.2.1", "gpu.example"] {
        assert_eq!(CpuTarget::serving(host, 80), CpuTarget::Machine, "{host}");
    }
}

#[test]
fn the_machine_counts_any_process() {
    let mut sensor = estimate(CpuTarget::Machine);
    let before_s = busy_s(&mut sensor);
    let _busy = Shell::start("while :; do :; done", Stdio::null());
    assert!(wait::until(PATIENCE, || busy_s(&mut sensor) > before_s + 0.05));
}
