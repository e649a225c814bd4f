//! What the operator sets: the tree of limits, and how the pool is run.

use serde::{Deserialize, Serialize};
use thiserror::Error;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Parents come before their children, and the first is the root.
    pub levels: Vec<Level>,
    /// The root's limit is on facility power, which is this many times the IT power.
    pub pue: f64,
    /// The shortest window of any limit.
    pub window_s: f64,
    /// How long a grant lasts without being read again. It applies to members as they join.
    pub lease_s: f64,
    /// How fast the grants may rise, all together.
    pub ramp_w_per_s: Option<f64>,
    /// The least time between two members' rollout starts.
    pub stagger_s: f64,
}

/// A set of like units, such as the racks of each row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub name: String,
    pub parent: Option<usize>,
    /// Units in each unit of the parent.
    pub count: u32,
    /// The lowest limit of each unit.
    pub limit_w: Option<f64>,
    /// The constant load in each unit that belongs to no member, with that of the units inside it.
    pub other_w: f64,
}

#[derive(Debug, Clone, PartialEq, Error)]
pub enum SpecError {
    #[error("{0}")]
    Unsound(&'static str),
    #[error("the other load in each `{0}` leaves nothing under its limit")]
    NoRoom(String),
    #[error(
        "the pool's tree has no unit `{path}`; write one like `{example}`, or give none where the pool has no tree"
    )]
    NoSuchUnit { path: String, example: String },
    #[error("there are limits inside `{path}`, so name the member's own unit, like `{example}`")]
    NotInnermost { path: String, example: String },
}

/// One unit on the way down to another.
pub(crate) struct Step {
    pub(crate) level: usize,
    pub(crate) path: String,
}

impl Spec {
    /// Long enough to outlast an election in etcd.
    pub const LEASE_S: f64 = 6.0;
    pub const MOST_MEMBERS: usize = 2000;
    /// Watts are reused only once a member's window shows that it has let go of them, so a member
    /// holds a window no longer than this. That holds the longer ones too.
    const LONGEST_MEMBER_WINDOW_S: f64 = 10.0;

    /// One limit over all members.
    pub fn flat(limit_w: f64, window_s: f64) -> Self {
        let name = "pool".into();
        let root = Level { name, parent: None, count: 1, limit_w: Some(limit_w), other_w: 0.0 };
        let (pue, lease_s, ramp_w_per_s, stagger_s) = (1.0, Self::LEASE_S, None, 0.5);
        Self { levels: vec![root], pue, window_s, lease_s, ramp_w_per_s, stagger_s }
    }

    pub fn check(&self) -> Result<(), SpecError> {
        let require = |holds: bool, rule| holds.then_some(()).ok_or(SpecError::Unsound(rule));
        require(self.budget_w().is_finite(), "the pool needs a budget, such as --budget 40kW@10s")?;
        require((0.2..=86_400.0).contains(&self.window_s), "a window must be from 200ms to 24h")?;
        require((2.0..=600.0).contains(&self.lease_s), "--lease must be from 2s to 10min")?;
        require((0.0..=60.0).contains(&self.stagger_s), "--stagger must be at most 1min")?;
        require(self.ramp_w_per_s.is_none_or(|rate| rate > 0.0), "--ramp must be above zero")?;
        require((1.0..=10.0).contains(&self.pue), "pue must be from 1 to 10")?;
        for (index, level) in self.levels.iter().enumerate() {
            let is_in_order = level.parent.map_or(index == 0, |parent| parent < index);
            require(is_in_order && level.other_w >= 0.0, "the pool's tree is damaged")?;
            if self.room_w(index) <= 0.0 {
                return Err(SpecError::NoRoom(level.name.clone()));
            }
        }
        Ok(())
    }

    /// The root's limit.
    pub fn budget_w(&self) -> f64 {
        self.levels.first().and_then(|root| root.limit_w).unwrap_or(f64::INFINITY)
    }

    pub fn member_window_s(&self) -> f64 {
        self.window_s.min(Self::LONGEST_MEMBER_WINDOW_S)
    }

    /// What the root's limit is held against, when the members draw `members_w`.
    pub fn facility_w(&self, members_w: f64) -> f64 {
        self.pue * (members_w + self.levels.first().map_or(0.0, |root| root.other_w))
    }

    /// The full path of the unit that `path` names. The root's name may be left out.
    pub fn unit(&self, path: &str) -> Result<String, SpecError> {
        Ok(self.descend(path)?.pop().map(|step| step.path).unwrap_or_default())
    }

    /// As [`unit`](Self::unit), for a member, which must be under every limit that it draws through.
    pub fn place(&self, path: &str) -> Result<String, SpecError> {
        let Some(Step { level, path }) = self.descend(path)?.pop() else { return Ok(path.into()) };
        if self.children(level).any(|child| self.has_limits(child)) {
            return Err(SpecError::NotInnermost { example: self.example(level, &path), path });
        }
        Ok(path)
    }

    /// The IT power that a unit of `level` may carry.
    pub(crate) fn carried_w(&self, level: usize) -> f64 {
        let limit_w = self.levels[level].limit_w.unwrap_or(f64::INFINITY);
        if level == 0 { limit_w / self.pue } else { limit_w }
    }

    /// What that leaves for members.
    pub(crate) fn room_w(&self, level: usize) -> f64 {
        self.carried_w(level) - self.levels[level].other_w
    }

    /// The units from the root down to the one at `path`.
    pub(crate) fn descend(&self, path: &str) -> Result<Vec<Step>, SpecError> {
        let root = self.levels.first().ok_or(SpecError::Unsound("the pool's tree is empty"))?;
        let mut names = path.split('/').filter(|name| !name.is_empty()).peekable();
        names.next_if_eq(&root.name.as_str());
        let mut steps = vec![Step { level: 0, path: root.name.clone() }];
        for name in names {
            let above = &steps[steps.len() - 1];
            let mut children = self.children(above.level);
            let found = children.find_map(|level| Some((level, self.levels[level].number(name)?)));
            let Some((level, number)) = found else {
                let example = self.example(0, &root.name);
                return Err(SpecError::NoSuchUnit { path: path.into(), example });
            };
            let path = format!("{}/{}", above.path, self.levels[level].unit_name(number));
            steps.push(Step { level, path });
        }
        Ok(steps)
    }

    fn children(&self, level: usize) -> impl Iterator<Item = usize> {
        (level + 1..self.levels.len()).filter(move |at| self.levels[*at].parent == Some(level))
    }

    fn has_limits(&self, level: usize) -> bool {
        self.levels[level].limit_w.is_some() || self.children(level).any(|at| self.has_limits(at))
    }

    fn example(&self, level: usize, path: &str) -> String {
        match self.children(level).next() {
            Some(at) => self.example(at, &format!("{path}/{}", self.levels[at].unit_name(1))),
            None => path.to_owned(),
        }
    }
}

impl Level {
    /// Units are `rack-1`, `rack-2` and so on. A lone one needs no number.
    fn number(&self, name: &str) -> Option<u32> {
        match name.strip_prefix(&self.name)? {
            "" => Some(1).filter(|_| self.count == 1),
            rest => rest.strip_prefix('-')?.parse().ok().filter(|n| (1..=self.count).contains(n)),
        }
    }

    fn unit_name(&self, number: u32) -> String {
        format!("{}-{number}", self.name)
    }
}
