//! The last setting that was seen to hold every budget.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Setting {
    pub sequences: f64,
    pub duty: f64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Proven {
    safe: Option<Setting>,
    trial_s: f64,
    sequence_seconds: f64,
    running_s: f64,
    restrained_s: f64,
}

impl Proven {
    /// Running blind, with nothing to correct it, a setting gets this much less than was proven.
    const CAUTION: f64 = 0.9;

    pub(super) fn setting(&self) -> Option<Setting> {
        self.safe.map(|safe| Setting {
            sequences: safe.sequences,
            duty: if safe.duty < 0.999 { Self::CAUTION * safe.duty } else { 1.0 },
        })
    }

    /// Starts the trial again, after a violation or a gap.
    pub(super) fn doubt(&mut self) {
        *self = Self { safe: self.safe, ..Self::default() };
    }

    /// Counts `elapsed_s` under every budget at `setting` toward a trial of `needed_s`.
    pub(super) fn credit(
        &mut self,
        setting: Setting,
        restrained: bool,
        elapsed_s: f64,
        needed_s: f64,
    ) {
        self.trial_s += elapsed_s;
        self.sequence_seconds += setting.sequences * elapsed_s;
        self.running_s += setting.duty * elapsed_s;
        self.restrained_s += if restrained { elapsed_s } else { 0.0 };
        if self.trial_s < needed_s {
            return;
        }
        let tried = Setting {
            sequences: self.sequence_seconds / self.trial_s,
            duty: self.running_s / self.trial_s,
        };
        // A quiet spell proves nothing about full load, so it replaces only a smaller proof.
        let at_the_edge = self.restrained_s > 0.5 * self.trial_s;
        if at_the_edge || self.safe.is_none_or(|safe| tried.sequences > safe.sequences) {
            self.safe = Some(tried);
        }
        self.doubt();
    }
}
