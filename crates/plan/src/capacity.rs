//! From peaks to the number of GPUs that can be added.
//!
//! Added GPUs are taken to swing with those of the level's highest unit, so a peak grows in
//! proportion. Independent jobs would do better, which is left as a margin. Staggered jobs hide
//! each other's peaks only as a whole set, so GPUs short of another whole set count as aligned.
//!
//! Fewer jobs even each other out less, so a peak does not shrink in proportion. A GPU that must go
//! takes only its mean power off the peak, unless the aligned peak allows more to stay.

use std::collections::BTreeMap;

use wattgate_control::Budget;

use crate::Tree;
use crate::layout::Layout;

/// Units that hold the same, which need be worked out only once.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    level: usize,
    gpus: u64,
    /// Earlier shapes, each with how many of it are inside.
    inside: Vec<(usize, u32)>,
}

/// A number of GPUs, and the limit that allows no more. It is negative where some must go.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub gpus: f64,
    pub limiter: Option<(usize, Budget)>,
}

/// The GPU power of a level's highest unit over a window.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peak {
    pub whole_w: f64,
    /// No part of the unit's GPUs draws more than its share of this.
    pub aligned_w: f64,
    /// The least mean power of a GPU in any unit. `None` where the jobs are staggered.
    pub mean_each_w: Option<f64>,
}

impl Peak {
    pub fn proportional(watts: f64) -> Self {
        Self { whole_w: watts, aligned_w: watts, mean_each_w: None }
    }

    /// The GPUs that can join these `gpus`, each with `brought_w` of other load, while they may
    /// draw `line_w`. It is negative where some must go.
    fn room(self, gpus: f64, brought_w: f64, line_w: f64) -> f64 {
        let with_load_w = |watts: f64| (watts + brought_w * gpus).max(f64::EPSILON);
        let (set_w, aligned_w) =
            (with_load_w(self.whole_w), with_load_w(self.aligned_w.max(self.whole_w)));
        let more_sets = (line_w - self.whole_w) / set_w;
        let whole_sets = (more_sets + 1e-9).floor().max(-1.0);
        let in_sets = whole_sets + (more_sets - whole_sets) * set_w / aligned_w;
        let share = match self.mean_each_w {
            None => in_sets,
            Some(_) if whole_sets >= 0.0 => more_sets,
            Some(each_w) => in_sets.max(more_sets * set_w / with_load_w(each_w * gpus)),
        };
        share * gpus
    }
}

const UNLIMITED: Room = Room { gpus: f64::INFINITY, limiter: None };

impl Room {
    fn least(self, other: Self) -> Self {
        if other.gpus < self.gpus { other } else { self }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Fit {
    pub room: Room,
    /// Whether every unit is within its limits as it stands.
    pub holds: bool,
    /// What each level's own limits would allow, over all its units.
    pub levels: Vec<f64>,
}

pub(crate) struct Sizing<'a> {
    tree: &'a Tree,
    layout: &'a Layout,
    /// The last is the root.
    shapes: Vec<Shape>,
    /// How many units have each shape.
    counts: Vec<f64>,
    /// By level: the load that an added GPU brings, and how many GPUs come at a time.
    brought: Vec<(f64, f64)>,
    /// What a GPU is taken to draw in a level that holds none yet.
    nameplate_w: f64,
}

impl<'a> Sizing<'a> {
    pub fn new(tree: &'a Tree, layout: &'a Layout, nameplate_w: f64) -> Self {
        let (mut known, mut shapes, mut counts) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut inside: BTreeMap<usize, BTreeMap<usize, u32>> = BTreeMap::new();
        for (index, unit) in layout.units.iter().enumerate().rev() {
            let own = inside.remove(&index).unwrap_or_default().into_iter().collect();
            let shape = Shape { level: unit.level, gpus: unit.gpus, inside: own };
            let place = *known.entry(shape).or_insert_with_key(|shape| {
                shapes.push(shape.clone());
                counts.push(0.0);
                shapes.len() - 1
            });
            counts[place] += 1.0;
            if let Some(parent) = unit.parent {
                *inside.entry(parent).or_default().entry(place).or_default() += 1;
            }
        }
        let brought = |level: usize| {
            let machine = tree.machines(level).map(|(_, gpus)| gpus).max().unwrap_or(1);
            (tree.load_brought_w(level), f64::from(machine))
        };
        let brought = (0..tree.levels().len()).map(brought).collect();
        Self { tree, layout, shapes, counts, brought, nameplate_w }
    }

    /// `peak` gives that of a level over a window, if it can be known.
    pub fn fit(&self, all_feeds: bool, peak: impl Fn(usize, f64) -> Option<Peak>) -> Option<Fit> {
        let levels = 0..self.layout.levels.len();
        let own: Vec<_> =
            levels.map(|level| self.own_room(level, all_feeds, &peak)).collect::<Option<_>>()?;
        let mut fit = Fit { room: UNLIMITED, holds: true, levels: vec![0.0; own.len()] };
        let (mut rooms, mut overload): (Vec<Room>, _) = (Vec::new(), UNLIMITED);
        for (shape, count) in self.shapes.iter().zip(&self.counts) {
            let (occupied, empty) = own[shape.level];
            let mut room = if shape.gpus > 0 { occupied } else { empty };
            if room.gpus < 0.0 && shape.gpus > 0 {
                overload = overload.least(Room { gpus: room.gpus / shape.gpus as f64, ..room });
            }
            let machine = self.brought[shape.level].1;
            let whole =
                |gpus: f64| ((gpus / machine + 1e-6).floor() * machine).max(-(shape.gpus as f64));
            fit.levels[shape.level] += count * whole(room.gpus);
            if !shape.inside.is_empty() {
                let inside =
                    || shape.inside.iter().map(|(shape, count)| (rooms[*shape], f64::from(*count)));
                let tightest = inside().map(|(room, _)| room).fold(UNLIMITED, Room::least);
                let gpus = inside().map(|(room, count)| room.gpus * count).sum();
                room = room.least(Room { gpus, ..tightest });
            }
            rooms.push(Room { gpus: whole(room.gpus), ..room });
        }
        fit.room = *rooms.last()?;
        if overload.limiter.is_some() {
            (fit.holds, fit.room) = (false, Room { gpus: fit.room.gpus.min(0.0), ..overload });
        }
        Some(fit)
    }

    /// What a level's own limits leave in a unit that holds GPUs, and in an empty one. The first
    /// counts every such unit as being as full as the fullest.
    fn own_room(
        &self,
        index: usize,
        all_feeds: bool,
        peak: &impl Fn(usize, f64) -> Option<Peak>,
    ) -> Option<(Room, Room)> {
        let (level, held) = (&self.tree.levels()[index], &self.layout.levels[index]);
        let (gpus, (brought_w, _)) = (held.gpus as f64, self.brought[index]);
        let share = if all_feeds { 1.0 } else { level.usable_share };
        let (mut occupied, mut empty) = (UNLIMITED, UNLIMITED);
        for limit in &level.limits {
            let line_w = self.tree.it_power_w(index, *limit, share) - held.other_load_w;
            let more = 1e-9
                + if held.gpus > 0 {
                    peak(index, limit.window_s)?.room(gpus, brought_w, line_w)
                } else {
                    line_w / (self.nameplate_w + brought_w)
                };
            let room = |gpus| Room { gpus, limiter: Some((index, *limit)) };
            if !level.is_machine() {
                (occupied, empty) = (occupied.least(room(more)), empty.least(room(more + gpus)));
            } else if more < 0.0 {
                // A machine over its own limit is no use at all, here or anywhere else.
                (occupied, empty) = (room(-gpus), room(0.0));
            }
        }
        Some((occupied, empty))
    }
}
