//! The pool as people see it.

use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::{Entry, HAIR_W, Seat, Unseen, View};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    /// Waits for others to free its floor.
    Joining,
    Refused,
    Active,
    /// Has not yet confirmed a lower grant.
    Draining,
    Silent,
}

impl MemberState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Refused => "refused",
            Self::Active => "active",
            Self::Draining => "draining",
            Self::Silent => "silent",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MemberLine {
    pub name: String,
    pub unit: String,
    pub state: MemberState,
    pub grant_w: f64,
    /// What counts against the limits: the grant, or more until a cut is confirmed.
    pub held_w: f64,
    pub floor_w: f64,
    pub reserve_w: f64,
    pub draw_w: Option<f64>,
    pub provenance: Option<String>,
    pub priority: i32,
    pub tokens_per_j: Option<f64>,
    pub refusal: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnitLine {
    pub path: String,
    /// What its limit leaves for members.
    pub budget_w: Option<f64>,
    pub granted_w: f64,
    pub held_w: f64,
    pub reserved_w: f64,
    /// Of the members that report one.
    pub draw_w: Option<f64>,
    /// What its own meter shows beyond that.
    pub unseen_w: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// Those with a member, each before the units inside it.
    pub units: Vec<UnitLine>,
    pub members: Vec<MemberLine>,
}

impl Overview {
    pub fn of(view: &View, unseen: &Unseen) -> Self {
        let members: Vec<MemberLine> = view.members.iter().map(MemberLine::of).collect();
        let mut layout = Layout::new(&view.spec);
        let places: Vec<usize> = members.iter().map(|it| layout.find_or_root(&it.unit)).collect();
        let sums = |part: fn(&MemberLine) -> f64| {
            layout.sums_w(places.iter().copied().zip(members.iter().map(part)))
        };
        let (granted_w, held_w) = (sums(|it| it.grant_w), sums(|it| it.held_w));
        let (reserved_w, draws_w) = (sums(|it| it.reserve_w), sums(|it| it.draw_w.unwrap_or(0.0)));
        let (readers, rooms_w) = (sums(|it| it.draw_w.is_some().into()), layout.rooms_w());
        let lines = layout.units.iter().enumerate().map(|(at, unit)| UnitLine {
            path: unit.path.clone(),
            budget_w: Some(rooms_w[at]).filter(|watts| watts.is_finite()),
            granted_w: granted_w[at],
            held_w: held_w[at],
            reserved_w: reserved_w[at],
            draw_w: (readers[at] > 0.0).then_some(draws_w[at]),
            unseen_w: unseen.watts(&unit.path),
        });
        let mut units: Vec<UnitLine> = lines.collect();
        // By length first, so that rack-2 comes before rack-10.
        let names = |path: &str| path.split('/').map(|it| (it.len(), it.to_owned())).collect();
        units.sort_by_cached_key::<Vec<_>, _>(|unit| names(&unit.path));
        Self { units, members }
    }

    /// The units whose members have more set aside than there is.
    pub fn overbooked(&self) -> impl Iterator<Item = &UnitLine> {
        self.units
            .iter()
            .filter(|it| it.budget_w.is_some_and(|most_w| it.reserved_w > most_w + HAIR_W))
    }
}

impl MemberLine {
    fn of(Entry { name, report, seat, .. }: &Entry) -> Self {
        let seat = seat.clone().unwrap_or_else(|| Seat::empty(&report.terms.unit));
        let state = match () {
            () if seat.is_silent() => MemberState::Silent,
            () if seat.reserve_w == 0.0 && seat.refusal.is_some() => MemberState::Refused,
            () if report.working_floor_w.is_none() && !seat.secures(&report.terms) => {
                MemberState::Joining
            }
            () if seat.held_w > seat.grant_w + HAIR_W => MemberState::Draining,
            () => MemberState::Active,
        };
        Self {
            name: name.clone(),
            state,
            grant_w: seat.grant_w,
            held_w: seat.held_w,
            floor_w: report.terms.floor_w,
            reserve_w: seat.reserve_w,
            draw_w: report.needs.draw_w.filter(|_| !seat.is_silent()),
            provenance: report.needs.provenance.clone(),
            priority: report.terms.priority,
            tokens_per_j: report.needs.tokens_per_j,
            unit: seat.unit,
            refusal: seat.refusal.map(|refusal| refusal.why),
        }
    }
}
