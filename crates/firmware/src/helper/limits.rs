//! The administrator's file: who may set what, on which devices.

use std::io::Read;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Group, Uid, User, geteuid};
use serde::{Deserialize, Deserializer};
use wattgate_control::units::parse_power;

use crate::error::{FirmwareError, Result};
use crate::wire::Lease;
use crate::{Board, Options, Setting, parse_clock};

const VERSION: u32 = 1;
const LARGEST_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    version: u32,
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    pub sysfs_dir: PathBuf,
    allow: Vec<Rule>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            version: VERSION,
            socket: Options::USUAL_HELPER.into(),
            state_dir: "/var/lib/wattgate".into(),
            sysfs_dir: wattgate_host::sensor::hwmon::sysfs_dir(),
            allow: Vec::new(),
        }
    }
}

/// What it does not name is not allowed.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rule {
    users: Vec<Name>,
    groups: Vec<Name>,
    /// `None` is all.
    devices: Option<Vec<String>>,
    #[serde(rename = "least_cap", deserialize_with = "power")]
    least_cap_w: Option<f64>,
    /// `None` is the cap that was there before.
    #[serde(rename = "most_cap", deserialize_with = "power")]
    most_cap_w: Option<f64>,
    #[serde(rename = "least_clock", deserialize_with = "clock")]
    least_clock_mhz: Option<u32>,
    #[serde(rename = "most_clock", deserialize_with = "clock")]
    most_clock_mhz: Option<u32>,
    smoothing: bool,
    mig: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a name or a number")]
enum Name {
    Number(u32),
    Text(String),
}

fn power<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Option<f64>, D::Error> {
    parse_power(&String::deserialize(from)?).map(Some).map_err(serde::de::Error::custom)
}

fn clock<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Option<u32>, D::Error> {
    parse_clock(&String::deserialize(from)?).map(Some).map_err(serde::de::Error::custom)
}

impl Limits {
    pub fn read(path: &Path) -> std::result::Result<Self, String> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| cause.to_string())?;
        check_trust(path)?;
        if bytes.len() as u64 > LARGEST_FILE_BYTES {
            return Err("it is over 1 MiB".into());
        }
        Self::decode(&bytes)
    }

    fn decode(bytes: &[u8]) -> std::result::Result<Self, String> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        Self::parse(text.ok_or("it is not UTF-8; save it so")?)
    }

    fn parse(text: &str) -> std::result::Result<Self, String> {
        let limits: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        if limits.version != VERSION {
            return Err(format!(
                "it has version {}, and this wattgate reads {VERSION}",
                limits.version
            ));
        }
        if limits.allow.is_empty() {
            return Err("it allows nothing; add an [[allow]] table".into());
        }
        for (number, rule) in (1..).zip(&limits.allow) {
            rule.check_sense().map_err(|why| format!("[[allow]] number {number} {why}"))?;
        }
        Ok(limits)
    }

    /// The rules for this user, in the file's order.
    pub fn rules_for(&self, uid: u32, gid: u32) -> Result<Vec<&Rule>> {
        let user = User::from_uid(Uid::from_raw(uid)).ok().flatten().map(|user| user.name);
        let is_user = |name: &Name| match name {
            Name::Number(number) => *number == uid,
            Name::Text(text) => Some(text) == user.as_ref(),
        };
        let is_member = |name: &Name| {
            let group = match name {
                Name::Number(number) if *number == gid => return true,
                Name::Number(number) => Group::from_gid((*number).into()),
                Name::Text(text) => Group::from_name(text),
            };
            group.ok().flatten().is_some_and(|group| {
                group.gid.as_raw() == gid || user.as_ref().is_some_and(|it| group.mem.contains(it))
            })
        };
        let applies =
            |rule: &&Rule| rule.users.iter().any(is_user) || rule.groups.iter().any(is_member);
        let rules: Vec<_> = self.allow.iter().filter(applies).collect();
        if rules.is_empty() {
            return Err(FirmwareError::NoPermission(format!(
                "no permission: the helper's limits do not name user {}; an administrator must add it to `users` or `groups` in an [[allow]] table",
                user.unwrap_or_else(|| uid.to_string())
            )));
        }
        Ok(rules)
    }
}

/// What each rule of a file of limits leaves of `board`.
pub fn rehearse_limits(bytes: &[u8], board: &Board) -> std::result::Result<Vec<Board>, String> {
    Ok(Limits::decode(bytes)?.allow.iter().map(|rule| rule.narrow(board)).collect())
}

/// Only we and root may be able to change `path`, or to put something else in its place.
pub(super) fn check_trust(path: &Path) -> std::result::Result<(), String> {
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let failed = |cause: std::io::Error| format!("{}: {cause}", path.display());
    let named = std::path::absolute(path).map_err(failed)?;
    let real = named.canonicalize().map_err(failed)?;
    for (depth, step) in real.ancestors().enumerate().chain(named.ancestors().enumerate()) {
        let found = step.symlink_metadata().map_err(failed)?;
        let is_guarded = found.is_symlink() || (depth > 0 && found.mode() & STICKY != 0);
        if ![0, geteuid().as_raw()].contains(&found.uid())
            || (found.mode() & OTHERS_WRITE != 0 && !is_guarded)
        {
            return Err(format!(
                "other users can change {}; give it to root, and `chmod go-w` it",
                step.display()
            ));
        }
    }
    Ok(())
}

impl Rule {
    fn check_sense(&self) -> std::result::Result<(), &'static str> {
        let caps = (self.least_cap_w, self.most_cap_w);
        match (caps, (self.least_clock_mhz, self.most_clock_mhz)) {
            _ if self.users.is_empty() && self.groups.is_empty() => Err("names no users or groups"),
            ((None, Some(_)), _) => Err("needs least_cap beside most_cap"),
            (_, (None, Some(_)) | (Some(_), None)) => Err("needs both least_clock and most_clock"),
            ((Some(least), Some(most)), _) if least > most => Err("has least_cap above most_cap"),
            (_, (least, most)) if least > most => Err("has least_clock above most_clock"),
            _ => Ok(()),
        }
    }

    /// The first of `rules` that covers the device.
    pub fn covering(rules: &[&Self], id: &str, lease: &Lease) -> Result<Self> {
        let covers =
            |rule: &&&Self| rule.devices.as_ref().is_none_or(|ids| ids.iter().any(|it| it == id));
        let forbidden =
            |what| FirmwareError::NoPermission(format!("the helper's limits do not allow {what}"));
        let rule = rules.iter().find(covers).ok_or_else(|| {
            forbidden(format!("you {id:?}; an administrator must add it to `devices`"))
        })?;
        if lease.replace_clock_lock {
            return Err(forbidden("--replace-clock-lock; that needs root".into()));
        }
        Ok((*rule).clone())
    }

    pub fn allows_shared(&self) -> bool {
        self.mig
    }

    /// The board with its ranges cut down to this rule.
    pub fn narrow(&self, board: &Board) -> Board {
        fn within<T: PartialOrd + Copy>(
            range: Option<&RangeInclusive<T>>,
            least: Option<T>,
            most: Option<T>,
        ) -> Option<RangeInclusive<T>> {
            let (range, least, most) = (range?, least?, most?);
            let least = if least > *range.start() { least } else { *range.start() };
            let most = if most < *range.end() { most } else { *range.end() };
            (least <= most).then_some(least..=most)
        }
        let (caps, clocks) = (board.cap_range_w.as_ref(), board.clock_range_mhz.as_ref());
        let most_w = self.most_cap_w.or(board.cap_w).or(caps.map(|range| *range.end()));
        Board {
            cap_range_w: within(caps, self.least_cap_w, most_w),
            clock_range_mhz: within(clocks, self.least_clock_mhz, self.most_clock_mhz),
            ..board.clone()
        }
    }

    pub fn check(&self, board: &Board, setting: &Setting) -> Result<()> {
        board.check(setting)?;
        let forbidden = |why: &str| format!("the administrator's limits do not allow it: {why}");
        if setting.smoothing.is_some() && !self.smoothing {
            return Err(FirmwareError::Refused(forbidden(
                "power smoothing needs `smoothing = true`",
            )));
        }
        self.narrow(board).check(setting).map_err(|error| {
            FirmwareError::Refused(forbidden(&match error {
                FirmwareError::Unsupported(_) => {
                    format!("they leave no such setting on {}", board.id)
                }
                _ => error.to_string(),
            }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Smoothing;

    fn rule(lines: &str) -> Rule {
        Limits::parse(&format!("[[allow]]\nusers = [4242]\n{lines}")).unwrap().allow.remove(0)
    }

    #[test]
    fn only_what_a_rule_names_is_allowed() {
        let board = Board {
            cap_w: Some(600.0),
            cap_range_w: Some(200.0..=700.0),
            clock_range_mhz: Some(345..=1980),
            ..Board::default()
        };
        let smoothing = Setting { smoothing: Some(Smoothing::default()), ..Setting::default() };
        let caps = [250.0, 300.0, 600.0, 650.0, 750.0].map(Setting::cap);
        let settings = [&caps[..], &[Setting::clock(800), Setting::clock(900), smoothing]].concat();
        for (lines, allowed) in [
            ("", "--------"),
            ("least_cap = '300W'", "-++-----"),
            ("least_cap = '100W'\nmost_cap = '1kW'", "++++----"),
            ("least_clock = '900MHz'\nmost_clock = '1.5GHz'", "------+-"),
            ("smoothing = true", "-------+"),
        ] {
            let mark = |setting| if rule(lines).check(&board, setting).is_ok() { '+' } else { '-' };
            assert_eq!(settings.iter().map(mark).collect::<String>(), allowed, "{lines}");
        }
    }

    #[test]
    fn a_rule_applies_to_its_users_and_groups_only() {
        let limits = Limits::parse("[[allow]]\nusers = [4242, 'root']\ngroups = [4343]").unwrap();
        let applies = |(uid, gid)| limits.rules_for(uid, gid).is_ok();
        assert_eq!(
            [(4242, 1), (0, 1), (4444, 4343), (4343, 4242)].map(applies),
            [true, true, true, false]
        );
    }

    #[test]
    fn a_slip_in_the_file_is_refused_by_name() {
        for (text, named) in [
            ("[[allow]]\nusers = [1]\nleast_capp = '300W'", "least_capp"),
            ("[[allow]]\nusers = [1]\nleast_cap = '300'", "unit"),
            ("[[allow]]\nleast_cap = '300W'", "no users"),
            ("[[allow]]\nusers = [1]\nleast_cap = '300W'\nmost_cap = '200W'", "above"),
            ("[[allow]]\nusers = [1]\nleast_clock = '900MHz'", "both"),
            ("version = 2", "version 2"),
            ("", "allows nothing"),
        ] {
            let error = Limits::parse(text).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
