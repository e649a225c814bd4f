//! The units of the tree that members are in. A tree may have a million more.

use std::collections::HashMap;

use crate::Spec;

#[derive(Debug, Clone)]
pub(crate) struct Unit {
    pub(crate) path: String,
    pub(crate) level: usize,
    parent: Option<usize>,
}

/// Parents come before their children.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(crate) spec: Spec,
    pub(crate) units: Vec<Unit>,
    by_path: HashMap<String, usize>,
}

impl Layout {
    pub(crate) const ROOT: usize = 0;

    pub(crate) fn new(spec: &Spec) -> Self {
        let mut layout = Self { spec: spec.clone(), units: Vec::new(), by_path: HashMap::new() };
        layout.find("");
        layout
    }

    pub(crate) fn find(&mut self, path: &str) -> Option<usize> {
        if let Some(unit) = self.by_path.get(path) {
            return Some(*unit);
        }
        let mut parent = None;
        for step in self.spec.descend(path).ok()? {
            parent = Some(*self.by_path.entry(step.path.clone()).or_insert_with(|| {
                self.units.push(Unit { path: step.path, level: step.level, parent });
                self.units.len() - 1
            }));
        }
        parent
    }

    /// A member whose unit has gone still counts against the root.
    pub(crate) fn find_or_root(&mut self, path: &str) -> usize {
        self.find(path).unwrap_or(Self::ROOT)
    }

    /// `unit`, then each unit above it.
    pub(crate) fn upward(&self, unit: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(unit), |unit| self.units[*unit].parent)
    }

    /// For each unit, the sum of the watts in it.
    pub(crate) fn sums_w(&self, parts: impl IntoIterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut sums_w = vec![0.0; self.units.len()];
        for (unit, watts) in parts {
            self.upward(unit).for_each(|above| sums_w[above] += watts);
        }
        sums_w
    }

    /// For each unit, what its limit leaves for members.
    pub(crate) fn rooms_w(&self) -> Vec<f64> {
        self.units.iter().map(|unit| self.spec.room_w(unit.level)).collect()
    }
}
