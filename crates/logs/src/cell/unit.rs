//! Units of power and energy.

use crate::PowerUnit;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Unit {
    pub name: &'static str,
    times: f64,
    /// Dividing by 1000 rounds correctly where multiplying by 0.001 does not.
    over: f64,
}

impl Unit {
    pub const WATTS: Self = Self::new("W", 1.0, 1.0);
    pub const MILLIWATTS: Self = Self::new("mW", 1.0, 1e3);
    pub const MICROWATTS: Self = Self::new("uW", 1.0, 1e6);
    pub const KILOWATTS: Self = Self::new("kW", 1e3, 1.0);
    pub const MEGAWATTS: Self = Self::new("MW", 1e6, 1.0);
    /// Corrects values that were converted as `MW` but meant `mW`.
    pub const MEGAWATT_AS_MILLIWATT: Self = Self::new("mW", 1.0, 1e9);
    pub const PERCENT: Self = Self::new("%", 1.0, 100.0);
    pub const MILLIJOULES: Self = Self::new("mJ", 1.0, 1e3);

    const fn new(name: &'static str, times: f64, over: f64) -> Self {
        Self { name, times, over }
    }

    /// In watts or joules.
    #[inline]
    pub fn convert(self, value: f64) -> f64 {
        if self.over == 1.0 { value * self.times } else { value / self.over }
    }

    pub fn of_power(word: &str) -> Option<Self> {
        if word == "MW" {
            return Some(Self::MEGAWATTS);
        }
        match word.to_lowercase().as_str() {
            "w" | "watt" | "watts" => Some(Self::WATTS),
            "mw" | "milliwatt" | "milliwatts" => Some(Self::MILLIWATTS),
            "uw" | "µw" | "μw" | "microwatt" | "microwatts" => Some(Self::MICROWATTS),
            "kw" | "kilowatt" | "kilowatts" => Some(Self::KILOWATTS),
            "megawatt" | "megawatts" => Some(Self::MEGAWATTS),
            _ => None,
        }
    }

    pub fn of_energy(word: &str) -> Option<Self> {
        if word == "MWh" {
            return Some(Self::new("MWh", 3.6e9, 1.0));
        }
        match word.to_lowercase().as_str() {
            "j" | "joule" | "joules" => Some(Self::new("J", 1.0, 1.0)),
            "mj" | "millijoules" => Some(Self::MILLIJOULES),
            "uj" | "µj" | "μj" | "microjoules" => Some(Self::new("uJ", 1.0, 1e6)),
            "kj" => Some(Self::new("kJ", 1e3, 1.0)),
            "mwh" => Some(Self::new("mWh", 3.6, 1.0)),
            "wh" => Some(Self::new("Wh", 3.6e3, 1.0)),
            "kwh" => Some(Self::new("kWh", 3.6e6, 1.0)),
            _ => None,
        }
    }
}

impl From<PowerUnit> for Unit {
    fn from(unit: PowerUnit) -> Self {
        match unit {
            PowerUnit::Microwatts => Self::MICROWATTS,
            PowerUnit::Milliwatts => Self::MILLIWATTS,
            PowerUnit::Watts => Self::WATTS,
            PowerUnit::Kilowatts => Self::KILOWATTS,
            PowerUnit::Megawatts => Self::MEGAWATTS,
        }
    }
}
