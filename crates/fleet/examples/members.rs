//! Runs many members in one process, for bench/pool_scale.py: `members URL/NAME COUNT`.
//!
//! Each is a real live loop with its own connection to etcd, around a load that is always hungry
//! and draws at once what its batch calls for. It ends with its standard input.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use wattgate_control::policy::{self, PolicySpec};
use wattgate_control::{
    Allowance, Budget, Config, Controller, Demand, Device, Load, Provenance, Scope,
};
use wattgate_fleet::{Access, Address, Application, Membership};
use wattgate_host::sensor::{Sample, Sensor, SensorError, SensorSet};
use wattgate_live::{Control, Granted, Session, Spec, Workload};

const FLOOR_W: f64 = 190.0;
const MOST_W: f64 = 700.0;
const TICK_S: f64 = 0.5;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone, Default)]
struct Batch(Arc<AtomicU32>);

impl Sensor for Batch {
    fn device(&self) -> Device {
        let (id, name, provenance) = ("batch".into(), "a mock".into(), Provenance::Simulated);
        Device { id, name, scope: Scope::Board, provenance, limit_w: Some(MOST_W) }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        let sequences = f64::from(self.0.load(Relaxed));
        let power_w = 150.0 + (MOST_W - 150.0) * sequences / (sequences + 24.0);
        Ok(Sample { power_w: Some(power_w), ..Sample::default() })
    }
}

impl Workload for Batch {
    fn load(&self) -> Load {
        let next = Some(Demand { sequences: 1, prompt_tokens: 1 });
        Load {
            in_flight: self.0.load(Relaxed),
            queued: 500,
            queued_requests: 500,
            next,
            ..Load::default()
        }
    }

    fn allow(&self, allowance: Allowance) {
        self.0.store(allowance.sequences, Relaxed);
    }
}

fn start(address: Address, number: usize) -> Result<(Session, Membership), Failure> {
    let application = Application {
        address,
        access: Access::default(),
        name: format!("member-{number}"),
        unit: String::new(),
        floor_w: Some(FLOOR_W),
        idle_w: None,
        most_w: Some(MOST_W),
        unmanaged_w: None,
        outlives: false,
        priority: 0,
        drain_s: None,
        metered_unit: None,
    };
    let membership = Membership::join(application, &mut || false)?;
    let budget = Budget { watts: 0.7 * MOST_W, ..membership.budget() };
    let controller =
        Controller::new(Config { tick_s: TICK_S, ..Config::new(vec![budget]) }, policy::auto())?;
    let batch = Batch::default();
    let mut spec =
        Spec::new("members", SensorSet::new("mock", vec![Box::new(batch.clone())]), TICK_S);
    spec.control = Some(Control {
        workload: Some(Arc::new(batch)),
        granted: Some(Granted { place: 0, floor_w: FLOOR_W, may_shadow: false }),
        ..Control::new(controller, PolicySpec::Auto)
    });
    (spec.quiet, spec.companions) = (true, vec![membership.companion(0)]);
    Ok((Session::start(spec)?, membership))
}

fn main() -> Result<(), Failure> {
    let [_, address, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: members URL/NAME COUNT".into());
    };
    let address: Address = address.parse()?;
    let join = |number| {
        // All at once would test how many connections etcd accepts in a moment.
        std::thread::sleep(std::time::Duration::from_millis(10));
        let address = address.clone();
        std::thread::spawn(move || start(address, number))
    };
    let joining: Vec<_> = (0..count.parse()?).map(join).collect();
    let members = joining.into_iter().map(|it| it.join().map_err(|_| "a member panicked")?);
    let members = members.collect::<Result<Vec<_>, Failure>>()?;
    println!("{} members have joined", members.len());
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    // Leaving one by one would take minutes, and the cluster is thrown away.
    std::process::exit(0)
}
