//! The flags that `check` and `smooth` share: the trace, its scale and the rules.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use wattgate_analysis::{Options, aligned_total, sensor_average_s};
use wattgate_control::units::{parse_delay, parse_duration, parse_power};
use wattgate_grid::{Basis, Profile, ProfileError, Readings, Rule, RuleSet, Sampling, SensorHints};
use wattgate_logs::{DeviceTrace, Trace};

use crate::explain::{self, TraceArgs};
use crate::output::Output;
use crate::rules_arg;

/// Of all devices together. Each is held in memory, in 16 bytes.
const MOST_READINGS: usize = 100_000_000;

#[derive(Debug, clap::Args)]
pub struct SiteArgs {
    /// Logs, folders of logs, `-` for stdin or runs' folders, which are added up; or a Prometheus server's URL
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Multiply the trace by this, as if that many copies ran in step
    #[arg(long, value_name = "N", default_value = "1", value_parser = rules_arg::parse_scale)]
    scale: f64,
    /// Scale the trace so that its peak is this, such as 100MW
    #[arg(long, value_name = "POWER", value_parser = parse_power, conflicts_with = "scale")]
    site: Option<f64>,
    #[command(flatten)]
    pub html: explain::HtmlArg,
    /// Exit with 1 on an unobservable verdict too
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    sensor: HintArgs,
    #[command(flatten)]
    trace: TraceArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Rules (each repeats, and all must hold; with none, every example)")]
struct RuleArgs {
    /// A TOML file, or an example: aeso, atc, caiso, ercot, ieso, lipa or southern
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',')]
    rules: Vec<String>,
    /// The most that power may rise or fall within that time, such as 10MW/min or 25MW/5s
    #[arg(long, value_name = "RATE", value_parser = Rule::ramps)]
    ramp: Vec<[Rule; 2]>,
    /// The same, for rises only
    #[arg(long, value_name = "RATE", value_parser = Rule::ramps)]
    ramp_up: Vec<[Rule; 2]>,
    /// The same, for falls only
    #[arg(long, value_name = "RATE", value_parser = Rule::ramps)]
    ramp_down: Vec<[Rule; 2]>,
    /// Peak to peak within any window, such as 10MW@5s
    #[arg(long, value_name = "POWER@WINDOW", value_parser = Rule::swing)]
    swing: Vec<Rule>,
    /// Peak to peak within a band of frequencies, such as 0.1-5Hz:10MW
    #[arg(long, value_name = "LOW-HIGHHz:POWER", value_parser = Rule::band)]
    band: Vec<Rule>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Sensor")]
struct HintArgs {
    /// Each reading is a mean over this long, such as 1s for power.draw on an H100, or 0s [default: by the log's column and GPU model]
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    sensor_average: Option<f64>,
    /// The sensor gives a new value this often [default: found from repeated values]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    sensor_refresh: Option<f64>,
}

/// A trace at the site's scale, and what it must meet.
pub struct Site {
    pub profile: Profile,
    pub rules: RuleSet,
    pub basis: Basis,
    pub nameplate_w: Option<f64>,
}

impl SiteArgs {
    /// `nameplate_w` is of each device. `also_writes` is checked like `--html`.
    pub fn load(
        &self,
        nameplate_w: Option<f64>,
        also_writes: Option<&Path>,
    ) -> anyhow::Result<Site> {
        let files = self.rules.rules.iter().map(PathBuf::from);
        let inputs: Vec<_> = self.paths.iter().cloned().chain(files).collect();
        self.html.check_beside(also_writes, &inputs)?;
        let (rules, mut warnings) = self.rules.load()?;
        let (trace, options) = self.trace.load(&self.paths)?;
        let options = Options { nameplate_w, run: options.run, ..Options::default() };
        let profile = self.sensor.profile(&trace)?;
        let analysis = explain::analyze(&trace, &options)?;
        warnings.extend(analysis.warnings);

        ensure!(self.site.is_none() || profile.peak_w() > 0.0, "the trace draws no power to scale");
        let scale = self.site.map_or(self.scale, |site_w| site_w / profile.peak_w());
        // As the readers name them, which leaves a URL's password out.
        let names: Vec<_> = trace.sources.iter().map(|source| source.path.as_str()).collect();
        let source = match (&analysis.run, &names[..]) {
            (Some(run), _) => run.dir.clone(),
            (None, []) => "run records".to_owned(),
            (None, [name]) => (*name).to_owned(),
            (None, [name, others @ ..]) => format!("{name} and {} more", others.len()),
        };
        Ok(Site {
            profile: profile.scaled(scale)?,
            rules,
            basis: Basis { source, scale, provenance: analysis.provenance, warnings },
            nameplate_w: analysis.headroom.map(|headroom| scale * headroom.nameplate_w),
        })
    }
}

impl RuleArgs {
    /// With any warning.
    fn load(&self) -> anyhow::Result<(RuleSet, Vec<String>)> {
        let mut rules = rules_arg::load(&self.rules)?;
        self.ramp.iter().try_for_each(|both| rules.add(both))?;
        self.ramp_up.iter().try_for_each(|[up, _]| rules.add(&[*up]))?;
        self.ramp_down.iter().try_for_each(|[_, down]| rules.add(&[*down]))?;
        rules.add(&self.swing)?;
        rules.add(&self.band)?;
        if !rules.rules().is_empty() {
            return Ok((rules, Vec::new()));
        }
        let warning = "No rule was given, so every built-in example applies; choose with --rules, --ramp, --swing or --band.";
        Ok((rules_arg::load(&RuleSet::example_names().map(String::from))?, vec![warning.into()]))
    }
}

impl HintArgs {
    fn profile(&self, trace: &Trace) -> anyhow::Result<Profile> {
        let count: usize = trace.counted().map(|device| device.power.len()).sum();
        ensure!(
            count <= MOST_READINGS,
            "the trace has more than {MOST_READINGS} readings, the most that `grid` takes; take a part with --from and --to"
        );
        let devices: Vec<Readings> = trace.counted().filter_map(|one| self.readings(one)).collect();
        trace.check()?;
        let sampling = Sampling::of(&devices).ok_or(ProfileError::Empty)?;
        let lanes = devices.iter().map(|one| (one.points().iter().copied(), one.interval_s()));
        Ok(Profile::of_lines(aligned_total(lanes), sampling)?)
    }

    /// A mean over a span stands at the span's middle.
    fn readings(&self, device: &DeviceTrace) -> Option<Readings> {
        let hints = SensorHints {
            averaged_over_s: self.sensor_average.unwrap_or_else(|| sensor_average_s(&device.info)),
            span_means: device.power.first()?.span_s > 0.0,
            refresh_s: self.sensor_refresh.or(device.info.refresh_s),
        };
        let points = device.power.iter().map(|at| (at.t_s - 0.5 * at.span_s, at.value));
        Readings::new(points.collect(), hints)
    }
}
