//! The controller's interface. It holds nothing back until the guard is written.
use crate::policy::Policy;
use crate::*;
pub struct Controller {
    config: Config,
}
impl Controller {
    pub fn new(config: Config, _policy: Box<dyn Policy>) -> Result<Self, ConfigError> {
        config.check()?;
        Ok(Self { config })
    }
    pub fn config(&self) -> &Config {
        &self.config
    }
    pub fn step(&mut self, _now_s: f64, _input: &Input) -> Decision {
        Decision {
            command: Command::OPEN,
            allowance: Allowance::OPEN,
            duty: 1.0,
            reason: Reason::Policy,
            state: State::Starting,
            margin_w: 0.0,
        }
    }
    /// How each budget has fared, in the order given.
    pub fn standings(&self) -> Vec<Standing> {
        Vec::new()
    }
    /// Estimated tokens with pacing over tokens now, when admission alone is costing much.
    pub fn pacing_gain(&self) -> Option<f64> {
        None
    }
}
