//! Watches ramps and oscillations as they stream, and answers in tiers.

mod command;
mod levers;
mod pool;
mod watch;

use anyhow::ensure;
use wattgate_control::policy::PolicySpec;
use wattgate_control::units::{parse_duration, parse_share};
use wattgate_firmware::Steering;
use wattgate_grid::{Backstop, Response, Rule, RuleSet, Tier};
use wattgate_live::Spec;

use self::command::Runner;
use self::levers::{Capper, damped_place};
use self::pool::PoolTotal;
use self::watch::Watch;
use crate::rules_arg;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Grid backstop (rules repeat, as for `wattgate grid check`)")]
pub struct BackstopArgs {
    /// Watch for these rules: a TOML file, or aeso, atc, caiso, ercot, ieso, lipa or southern
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',')]
    backstop: Vec<String>,
    /// Watch for a rise or fall of more than this, such as 10MW/min
    #[arg(long, value_name = "RATE", value_parser = Rule::ramps)]
    backstop_ramp: Vec<[Rule; 2]>,
    /// Watch for a swing of more than this, such as 10MW@5s
    #[arg(long, value_name = "POWER@WINDOW", value_parser = Rule::swing)]
    backstop_swing: Vec<Rule>,
    /// Watch for an oscillation of more than this, peak to peak, such as 0.1-4Hz:10MW
    #[arg(long, value_name = "LOW-HIGHHz:POWER", value_parser = Rule::band)]
    backstop_band: Vec<Rule>,
    /// Multiply the power by this before it meets the rules [default: 1]
    #[arg(long, value_name = "N", value_parser = rules_arg::parse_scale)]
    backstop_scale: Option<f64>,
    /// Watch the total of the --fleet pool, and answer for this member's share of it
    #[arg(long)]
    backstop_pool: bool,
    /// Skip the tier that damps by holding admissions back
    #[arg(long)]
    backstop_no_damp: bool,
    /// Allow the tier that lowers the GPUs' power caps; needs root or the helper
    #[arg(long)]
    backstop_cap: bool,
    /// The last tier: run this with sh when it is reached and when it is left; WATTGATE_BACKSTOP_* variables say why
    #[arg(long, value_name = "COMMAND")]
    backstop_command: Option<String>,
    /// How long a limit must stay passed before the next tier, at the least [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    backstop_escalate: Option<f64>,
    /// How long every rule must be under 80% of its limit before stepping down a tier [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    backstop_calm: Option<f64>,
    /// Never hold power under this share of its recent peak [default: 50%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    backstop_least: Option<f64>,
}

impl BackstopArgs {
    /// `steering` is what already holds the devices, if anything does. Keep the result until the
    /// session has stopped: dropping it then waits for any caps to be restored.
    pub fn attach(
        &self,
        spec: &mut Spec,
        steering: Option<&Steering>,
    ) -> anyhow::Result<Option<Steering>> {
        let rules = self.rules()?;
        if rules.rules().is_empty() {
            return Ok(None);
        }
        let is_off = spec.control.as_ref().is_some_and(|control| control.policy == PolicySpec::Off);
        let config = spec.control.as_ref().map(|control| control.controller.config());
        let can_damp = config.and_then(damped_place).is_some();
        let tiers = [
            (Tier::Damp, can_damp && !self.backstop_no_damp),
            (Tier::Cap, self.backstop_cap),
            (Tier::Command, self.backstop_command.is_some()),
        ];
        let tiers: Vec<Tier> = tiers
            .into_iter()
            .filter_map(|(tier, used)| (used && !is_off).then_some(tier))
            .collect();
        let usual = Response::default();
        let response = Response {
            tiers: tiers.clone(),
            escalate_s: self.backstop_escalate.unwrap_or(usual.escalate_s),
            calm_s: self.backstop_calm.unwrap_or(usual.calm_s),
            least_share: self.backstop_least.unwrap_or(usual.least_share),
        };
        let is_member = spec.control.as_ref().is_some_and(|control| control.granted.is_some());
        ensure!(is_member || !self.backstop_pool, "--backstop-pool needs a pool; add --fleet");
        let pool = self.backstop_pool.then(PoolTotal::default);
        let interval_s = if pool.is_some() { PoolTotal::EVERY_S } else { spec.manifest.interval_s };
        let backstop = Backstop::new(rules.rules(), interval_s, response);
        let scale = self.backstop_scale.unwrap_or(1.0);
        describe(spec, &rules, &tiers, scale);
        let runner = self.backstop_command.clone().map(Runner::start).transpose()?;
        let capper =
            tiers.contains(&Tier::Cap).then(|| Capper::start(spec, steering)).transpose()?;
        let held = capper.as_ref().map(|capper| capper.steering.clone());
        spec.companions.push(Box::new(Watch::new(backstop, pool, scale, tiers, capper, runner)));
        Ok(held)
    }

    pub fn rules(&self) -> anyhow::Result<RuleSet> {
        let mut rules = rules_arg::load(&self.backstop)?;
        self.backstop_ramp.iter().try_for_each(|both| rules.add(both))?;
        rules.add(&self.backstop_swing)?;
        rules.add(&self.backstop_band)?;
        if rules.rules().is_empty() {
            let timings = [self.backstop_escalate, self.backstop_calm];
            let numbers = [self.backstop_scale, self.backstop_least].into_iter().chain(timings);
            ensure!(
                numbers.flatten().count() == 0
                    && !(self.backstop_cap || self.backstop_no_damp || self.backstop_pool)
                    && self.backstop_command.is_none(),
                "the backstop has no rule to watch; add --backstop, --backstop-ramp, --backstop-swing or --backstop-band"
            );
        }
        Ok(rules)
    }
}

fn describe(spec: &mut Spec, rules: &RuleSet, tiers: &[Tier], scale: f64) {
    let texts: Vec<String> = rules.rules().iter().map(Rule::to_string).collect();
    let names: Vec<&str> = [Tier::Alert].iter().chain(tiers).map(|tier| tier.name()).collect();
    tracing::info!("backstop: {}; tiers: {}", texts.join(", "), names.join(", "));
    if let Some(caveat) = rules.caveat() {
        tracing::info!("{caveat}");
    }
    let settings = serde_json::json!({ "rules": texts, "tiers": names, "scale": scale });
    spec.manifest.set("backstop", settings);
}
