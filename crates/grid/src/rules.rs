//! A utility's limits, as users write them in flags and files.

use std::fmt;

use serde::Deserialize;
use thiserror::Error;
use wattgate_control::units::{
    format_duration, format_power, parse_duration, parse_per, parse_power,
};

const FORMAT: u32 = 1;
/// A cycle of more than a day is not an oscillation that a trace could show.
const LOWEST_HZ: f64 = 1e-5;

/// Second-hand and partly from drafts. Every report says that they need confirming.
const EXAMPLES: [(&str, &str); 7] = [
    ("aeso", "ramp = '10MW/min'"),
    ("atc", "ramp = '25MW/5s'"),
    ("caiso", "ramp = '20MW/min'"),
    ("ercot", "swing = '10MW@5s'\nband = '0.1-55Hz:10MW'"),
    ("ieso", "ramp = '20MW/min'"),
    ("lipa", "ramp = '20MW/min'\nband = ['0.1-5Hz:10MW', '5-55Hz:3.5MW']"),
    ("southern", "ramp = '20MW/min'"),
];

#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct RuleError(String);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// Power may rise by `watts` within any `span_s`.
    RampUp {
        watts: f64,
        span_s: f64,
    },
    RampDown {
        watts: f64,
        span_s: f64,
    },
    /// From the lowest to the highest power within any `span_s`.
    Swing {
        watts: f64,
        span_s: f64,
    },
    /// Peak to peak, of the part of the power between the two frequencies.
    Band {
        watts: f64,
        low_hz: f64,
        high_hz: f64,
    },
}

impl Rule {
    /// Both directions of a limit such as `10MW/min` or `25MW/5s`: up, then down.
    pub fn ramps(text: &str) -> Result<[Self; 2], RuleError> {
        let read = || {
            let (power, per) = text.split_once('/')?;
            parse_power(power)
                .ok()
                .zip(parse_per(per))
                .filter(|(watts, span_s)| (watts / span_s).is_finite())
        };
        let (watts, span_s) =
            read().ok_or_else(|| not(text, "a power per time, such as 10MW/min or 25MW/5s"))?;
        Ok([Self::RampUp { watts, span_s }, Self::RampDown { watts, span_s }])
    }

    /// Reads `POWER@WINDOW`.
    pub fn swing(text: &str) -> Result<Self, RuleError> {
        let read = || {
            let (power, window) = text.split_once('@')?;
            let span_s = parse_duration(window).ok()?;
            Some(Self::Swing { watts: parse_power(power).ok()?, span_s })
        };
        read().ok_or_else(|| not(text, "a power and its window, such as 10MW@5s"))
    }

    /// Reads `LOW-HIGHHz:POWER`.
    pub fn band(text: &str) -> Result<Self, RuleError> {
        let read = || {
            let (range, power) = text.split_once(':')?;
            let range = range.trim().to_lowercase().replace('–', "-");
            let range = range.strip_suffix("hz")?;
            let hertz = |text: &str| {
                let number = text.trim().trim_end_matches("hz").trim().parse::<f64>();
                number.ok().filter(|hz| hz.is_finite())
            };
            // A dash may also belong to an exponent.
            let ends = |(at, _)| hertz(&range[..at]).zip(hertz(&range[at + 1..]));
            range.match_indices('-').find_map(ends).zip(parse_power(power).ok())
        };
        match read() {
            None => Err(not(text, "a band and its limit, such as 0.1-5Hz:10MW")),
            Some(((low_hz, high_hz), _)) if low_hz >= high_hz => {
                Err(not(text, "a band from a lower frequency to a higher one"))
            }
            Some(((low_hz, _), _)) if low_hz < LOWEST_HZ => {
                Err(not(text, "a band that begins above 0 Hz; limit slow changes with a swing"))
            }
            Some(((low_hz, high_hz), watts)) => Ok(Self::Band { watts, low_hz, high_hz }),
        }
    }

    /// The name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::RampUp { .. } => "ramp_up",
            Self::RampDown { .. } => "ramp_down",
            Self::Swing { .. } => "swing",
            Self::Band { .. } => "band",
        }
    }

    pub(crate) fn watts(&self) -> f64 {
        let (Self::RampUp { watts, .. }
        | Self::RampDown { watts, .. }
        | Self::Swing { watts, .. }
        | Self::Band { watts, .. }) = self;
        *watts
    }

    /// About the steepest steady slope that the rule allows.
    pub(crate) fn slope_w_per_s(&self) -> f64 {
        match *self {
            Self::RampUp { watts, span_s }
            | Self::RampDown { watts, span_s }
            | Self::Swing { watts, span_s } => watts / span_s,
            // The corner where a slope begins has content in the band.
            Self::Band { watts, low_hz, .. } => 4.0 * watts * low_hz,
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, limit) = (self.name().replace('_', " "), format_power(self.watts()));
        match *self {
            Self::RampUp { span_s, .. } | Self::RampDown { span_s, .. } => {
                let span = format_duration(span_s);
                let unit =
                    span.strip_prefix('1').filter(|unit| unit.starts_with(char::is_alphabetic));
                write!(f, "{name} {limit}/{}", unit.unwrap_or(&span))
            }
            Self::Swing { span_s, .. } => write!(f, "{name} {limit}@{}", format_duration(span_s)),
            Self::Band { low_hz, high_hz, .. } => write!(f, "{name} {low_hz}-{high_hz}Hz:{limit}"),
        }
    }
}

fn not(text: &str, expected: &str) -> RuleError {
    RuleError(format!("`{text}` is not {expected}"))
}

/// Rules that must all hold.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RuleSet {
    rules: Vec<Rule>,
    /// The built-in examples among them.
    examples: Vec<&'static str>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: Option<u32>,
    #[serde(rename = "description")]
    _description: Option<String>,
    ramp: Option<Texts>,
    ramp_up: Option<Texts>,
    ramp_down: Option<Texts>,
    swing: Option<Texts>,
    band: Option<Texts>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a limit with its units in quotes, or a list of them")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl RuleSet {
    const MOST_RULES: usize = 64;

    pub fn example_names() -> [&'static str; 7] {
        EXAMPLES.map(|(name, _)| name)
    }

    pub fn example(name: &str) -> Option<Self> {
        let (name, text) = EXAMPLES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(Self { examples: vec![name], ..Self::from_toml(text).ok()? })
    }

    pub fn from_toml(text: &str) -> Result<Self, RuleError> {
        let file: File = toml::from_str(text).map_err(|error| RuleError(error.to_string()))?;
        if let Some(format) = file.format.filter(|format| *format > FORMAT) {
            return Err(RuleError(format!(
                "it is of format {format}, and this wattgate reads format {FORMAT}; upgrade wattgate"
            )));
        }
        let texts = |texts| match texts {
            None => Vec::new(),
            Some(Texts::One(text)) => vec![text],
            Some(Texts::Many(texts)) => texts,
        };
        let mut set = Self::default();
        for (limits, directions) in
            [(file.ramp, 0..2), (file.ramp_up, 0..1), (file.ramp_down, 1..2)]
        {
            for text in texts(limits) {
                set.add(&Rule::ramps(&text)?[directions.clone()])?;
            }
        }
        texts(file.swing).iter().try_for_each(|text| set.add(&[Rule::swing(text)?]))?;
        texts(file.band).iter().try_for_each(|text| set.add(&[Rule::band(text)?]))?;
        if set.rules.is_empty() {
            return Err(RuleError(
                "it holds no rule; add a line such as ramp = \"10MW/min\"".into(),
            ));
        }
        Ok(set)
    }

    /// A rule that is there already is not added again.
    pub fn add(&mut self, rules: &[Rule]) -> Result<(), RuleError> {
        for rule in rules {
            if self.rules.contains(rule) {
                continue;
            }
            if self.rules.len() == Self::MOST_RULES {
                return Err(RuleError(format!("at most {} rules can be given", Self::MOST_RULES)));
            }
            self.rules.push(*rule);
        }
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) -> Result<(), RuleError> {
        self.examples.extend(&other.examples);
        self.add(&other.rules)
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// What a user must be told when built-in rules are among these.
    pub fn caveat(&self) -> Option<String> {
        (!self.examples.is_empty()).then(|| {
            format!(
                "The built-in rules ({}) are second-hand examples, some from drafts. Confirm the limits, and how they are measured, with your utility.",
                self.examples.join(", ")
            )
        })
    }
}
