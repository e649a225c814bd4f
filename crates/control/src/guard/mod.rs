//! The guard.
/// Knob settings that have passed the guard. Nothing else can make one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Command {
    limit: u32,
    duty: f64,
    allowance: crate::Allowance,
}
impl Command {
    pub(crate) const OPEN: Self =
        Self { limit: u32::MAX, duty: 1.0, allowance: crate::Allowance::OPEN };
    /// The concurrency limit, in sequences.
    pub fn limit(&self) -> u32 {
        self.limit
    }
    pub fn duty(&self) -> f64 {
        self.duty
    }
    pub fn allowance(&self) -> crate::Allowance {
        self.allowance
    }
}
