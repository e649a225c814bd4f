//! Each `--upstream`, with its process and its devices.

use anyhow::{Context, bail};
use serde_json::json;
use wattgate_control::{Device, Provenance, Scope};
use wattgate_gate::UpstreamUrl;
use wattgate_host::sensor::{
    Assignment, CpuTarget, Sample, Sensor, SensorError, SensorSet, server_on,
};
use wattgate_live::Spec;

use crate::sensor_args::SensorArgs;

#[derive(Debug, PartialEq)]
pub struct Upstream {
    pub url: UpstreamUrl,
    devices: Vec<String>,
    pub pid: Option<u32>,
}

impl Upstream {
    /// `URL[,devices=LIST][,pid=N]`. No error repeats the text, which may hold a password.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        const FORM: &str = "write --upstream like http://127.0.0.1:8000,devices=0,1,pid=4242";
        let after_password = text.rfind('@').unwrap_or(0);
        let comma = text[after_password..].find(',').map_or(text.len(), |at| after_password + at);
        let mut upstream = Self { url: text[..comma].parse()?, devices: Vec::new(), pid: None };
        let mut option = "";
        for item in text[comma..].split(',').skip(1).map(str::trim) {
            let value;
            (option, value) = item.split_once('=').unwrap_or((option, item));
            match option {
                "devices" if !value.is_empty() => upstream.devices.push(value.to_owned()),
                "pid" if upstream.pid.is_none() => {
                    let pid = value.parse().ok().filter(|pid| *pid > 0);
                    upstream.pid =
                        Some(pid.with_context(|| format!("pid= needs a number; {FORM}"))?);
                }
                _ => bail!("{FORM}, and repeat it for each replica"),
            }
        }
        Ok(upstream)
    }

    /// Its port, if it is on this machine.
    pub fn local_port(&self) -> Option<u16> {
        match CpuTarget::serving(self.url.host(), self.url.port()) {
            CpuTarget::Listener(port) => Some(port),
            _ => None,
        }
    }

    fn cpu_target(&self) -> CpuTarget {
        let by_port = || CpuTarget::serving(self.url.host(), self.url.port());
        self.pid.map_or_else(by_port, CpuTarget::Process)
    }

    /// The places among `total`'s devices of those that were named, or that its process was given.
    fn tie(&self, sensor: &SensorArgs, total: &SensorSet) -> anyhow::Result<Vec<usize>> {
        let url = &self.url;
        if !self.devices.is_empty() {
            let places = sensor.places(total, &self.devices);
            return places.with_context(|| format!("cannot tie {url} to its devices="));
        }
        let pid = self.pid.or_else(|| server_on(self.local_port()?));
        let found = pid.and_then(Assignment::of_process).context("its process does not tell");
        Ok(found.and_then(|it| sensor.places(total, &it.entries)).unwrap_or_else(|why| {
            tracing::warn!(
                "the devices of {url} are not known ({why:#}), so requests are spread without regard to power; name them with --upstream URL,devices=LIST"
            );
            Vec::new()
        }))
    }
}

/// Begins the loop's spec, and gives each replica's places among its devices.
pub fn open_sensors(
    sensor: &SensorArgs,
    upstreams: &[Upstream],
) -> anyhow::Result<(Spec, Vec<Vec<usize>>)> {
    // Only what the user has named may narrow the total: a wrong guess would leave power uncounted.
    let mut sensor = sensor.clone();
    if upstreams.iter().all(|upstream| !upstream.devices.is_empty()) {
        sensor.select(upstreams.iter().flat_map(|upstream| upstream.devices.clone()))?;
    }
    if let [only] = upstreams {
        let spec = sensor.open("gate", only.cpu_target())?;
        if !only.devices.is_empty() {
            only.tie(&sensor, &spec.sensors)?;
        }
        return Ok((spec, Vec::new()));
    }
    let mut totals = sensor.totals(CpuTarget::Machine)?;
    let ties = match estimate_each(&sensor, &totals[0], upstreams)? {
        Some(each) => {
            totals[0] = each;
            (0..upstreams.len()).map(|place| vec![place]).collect()
        }
        None => {
            let ties = upstreams.iter().map(|upstream| upstream.tie(&sensor, &totals[0]));
            ties.collect::<anyhow::Result<Vec<_>>>()?
        }
    };
    let mut spec = sensor.begin("gate", totals);
    describe(&mut spec, upstreams, &ties);
    Ok((spec, ties))
}

fn describe(spec: &mut Spec, upstreams: &[Upstream], ties: &[Vec<usize>]) {
    let mut described = Vec::new();
    for (place, (upstream, own)) in upstreams.iter().zip(ties).enumerate() {
        let ids: Vec<&str> = own.iter().map(|it| spec.manifest.devices[*it].id.as_str()).collect();
        let on = if ids.is_empty() { "unknown devices".into() } else { ids.join(", ") };
        tracing::info!("replica {place}: {} on {on}", upstream.url);
        if let Some(other) =
            ties[..place].iter().position(|it| it.iter().any(|it| own.contains(it)))
        {
            tracing::warn!(
                "replicas {other} and {place} share a device, so each shows its whole power, and requests are spread without regard to it"
            );
        }
        described.push(json!({"upstream": upstream.url.to_string(), "devices": ids}));
    }
    spec.manifest.set("replicas", described);
}

/// In place of an estimate for the whole machine, one for each replica, if all can be followed.
fn estimate_each(
    sensor: &SensorArgs,
    total: &SensorSet,
    upstreams: &[Upstream],
) -> anyhow::Result<Option<SensorSet>> {
    let is_for_machine =
        total.provenance() == Some(Provenance::Estimated) && total.scope() == Some(Scope::Package);
    if total.name != "cpu" || !is_for_machine {
        return Ok(None);
    }
    let mut each = SensorSet::new(&total.name, Vec::new());
    for (place, upstream) in upstreams.iter().enumerate() {
        // A port is followed across restarts, so a pid is only for a server that it does not lead to.
        let own_port = upstream.local_port().filter(|port| server_on(*port).is_some());
        let own = sensor.estimate(own_port.map_or(upstream.cpu_target(), CpuTarget::Listener))?;
        if own.scope() != Some(Scope::Process) {
            return Ok(None);
        }
        each.notes.extend(own.notes);
        each.sensors
            .extend(own.sensors.into_iter().map(|sensor| Box::new(Numbered(sensor, place)) as _));
    }
    Ok(Some(each))
}

/// One replica's estimate, under an id of its own.
struct Numbered(Box<dyn Sensor>, usize);

impl Sensor for Numbered {
    fn device(&self) -> Device {
        let device = self.0.device();
        Device { id: format!("{}:{}", device.id, self.1), ..device }
    }

    fn read(&mut self) -> Result<Sample, SensorError> {
        self.0.read()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_follow_the_url_and_a_password_may_hold_commas() {
        let upstream = Upstream::parse("http://me:a,b@host:1/v1, devices=0,GPU-a1, pid=7").unwrap();
        assert_eq!(upstream.url.to_string(), "http://host:1/v1");
        assert_eq!((upstream.devices, upstream.pid), (vec!["0".into(), "GPU-a1".into()], Some(7)));
        for rest in [",http://b:2", ",gpus=0", ",devices=", ",pid=x", ",pid=1,2", ","] {
            let error =
                Upstream::parse(&format!("http://me:hush@a:1{rest}")).unwrap_err().to_string();
            assert!(error.contains("devices=0,1") && !error.contains("hush"), "{error}");
        }
    }
}
