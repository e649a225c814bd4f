//! Works out what each member should have, and moves its grant as far that way as is safe.

use super::Sitter;
use crate::layout::Layout;
use crate::share::{Ask, Merit, fit, tiers};
use crate::{HAIR_W, Unseen};

/// A smaller move is not worth a write, nor unsettling a member's controller.
const LEAST_MOVE: f64 = 0.01;

/// What holds the pool lower than its spec, for now.
pub(super) struct Limits<'a> {
    pub(super) ceiling_w: Option<f64>,
    pub(super) unseen: &'a Unseen,
    /// What all raises above floors may add up to in this round.
    pub(super) rise_w: Option<f64>,
}

pub(super) fn settle(layout: &Layout, sitters: &mut [Sitter], limits: &Limits, revision: u64) {
    let rooms_w = rooms_w(layout, sitters, limits);
    let tiers = rank(sitters);
    let targets_w = targets_w(layout, sitters, tiers, rooms_w.clone(), limits.rise_w.is_none());
    lower(layout, sitters, &targets_w, &rooms_w);

    let held_w = layout.sums_w(sitters.iter().map(|it| (it.unit, it.seat.held_w)));
    let mut free_w: Vec<f64> = rooms_w.iter().zip(held_w).map(|(room, held)| room - held).collect();
    let reserves_w: Vec<f64> = sitters.iter().map(|it| it.seat.reserve_w).collect();
    raise(layout, sitters, &reserves_w, &mut free_w, revision);
    if let Some(rise_w) = limits.rise_w {
        free_w[Layout::ROOT] = free_w[Layout::ROOT].min(rise_w);
    }
    let worth_it = |(it, target_w): (&Sitter, f64)| {
        if target_w > (1.0 + LEAST_MOVE) * it.seat.grant_w { target_w } else { 0.0 }
    };
    let targets_w: Vec<f64> = sitters.iter().zip(targets_w).map(worth_it).collect();
    raise(layout, sitters, &targets_w, &mut free_w, revision);
}

/// What each unit has for members. Reserves are promised, so no passing limit goes under them.
fn rooms_w(layout: &Layout, sitters: &[Sitter], limits: &Limits) -> Vec<f64> {
    let spec = &layout.spec;
    let reserved_w = layout.sums_w(sitters.iter().map(|it| (it.unit, it.seat.reserve_w)));
    let rooms_w = layout.units.iter().zip(reserved_w).map(|(unit, reserved_w)| {
        let ceiling_w = limits.ceiling_w.filter(|_| unit.level == 0).unwrap_or(f64::INFINITY);
        let carried_w = spec.carried_w(unit.level).min(ceiling_w / spec.pue);
        let unseen_w = limits.unseen.watts(&unit.path).unwrap_or(0.0);
        let other_w = spec.levels[unit.level].other_w.max(unseen_w);
        (carried_w - other_w).max(reserved_w).min(spec.room_w(unit.level))
    });
    rooms_w.collect()
}

fn ask(member: usize, sitter: &Sitter, watts: f64) -> Ask {
    Ask { member, unit: sitter.unit, watts: watts.max(0.0), weight: sitter.seat.reserve_w.max(1.0) }
}

fn is_active(sitter: &Sitter) -> bool {
    sitter.seat.reserve_w > 0.0 && !sitter.seat.is_silent()
}

/// The active members, in the groups in which they are served.
fn rank(sitters: &mut [Sitter]) -> Vec<Vec<usize>> {
    let merit = |it: &Sitter| Merit {
        priority: it.entry.report.terms.priority,
        tokens_per_j: it.entry.report.needs.tokens_per_j,
    };
    let active = sitters.iter().enumerate().filter(|(_, it)| is_active(it));
    let tiers = tiers(active.map(|(at, it)| (merit(it), at)).collect());
    let mut served = None;
    for tier in &tiers {
        let priority = tier.first().map(|at| merit(&sitters[*at]).priority);
        tier.iter().for_each(|at| sitters[*at].seat.is_outranked = priority == served);
        served = priority;
    }
    tiers
}

/// Reserves, then wants in order of merit. What nobody wants is spread as room for a burst.
fn targets_w(
    layout: &Layout,
    sitters: &[Sitter],
    tiers: Vec<Vec<usize>>,
    mut left_w: Vec<f64>,
    spreads: bool,
) -> Vec<f64> {
    let least_w = |it: &Sitter| match it.seat.is_silent() {
        true => it.seat.held_w.max(it.seat.reserve_w),
        false => it.seat.reserve_w,
    };
    let mut targets_w: Vec<f64> = sitters.iter().map(least_w).collect();
    let taken_w = layout.sums_w(sitters.iter().map(|it| (it.unit, least_w(it))));
    left_w.iter_mut().zip(taken_w).for_each(|(left_w, taken_w)| *left_w -= taken_w);
    let active = || sitters.iter().enumerate().filter(|(_, it)| is_active(it));
    let most_w = |it: &Sitter| it.entry.report.needs.most_w.unwrap_or(layout.spec.budget_w());
    let mut serve = |targets_w: &mut [f64], mut asks: Vec<Ask>| {
        fit(layout, &mut left_w, &mut asks);
        asks.iter().for_each(|ask| targets_w[ask.member] += ask.watts);
    };

    // A member whose higher floor was refused draws it all the same.
    let short =
        |(at, it): (usize, &Sitter)| ask(at, it, it.entry.report.terms.floor_w - targets_w[at]);
    let asks = active().map(short).collect();
    serve(&mut targets_w, asks);

    for tier in tiers {
        let want_w = |it: &Sitter| it.entry.report.needs.want_w.min(most_w(it));
        let want = |at: usize| ask(at, &sitters[at], want_w(&sitters[at]) - targets_w[at]);
        let asks = tier.into_iter().map(want).collect();
        serve(&mut targets_w, asks);
    }
    if spreads {
        let asks = active().map(|(at, it)| ask(at, it, most_w(it) - targets_w[at])).collect();
        serve(&mut targets_w, asks);
    }
    targets_w
}

/// A lower grant frees nothing until the member has confirmed it.
fn lower(layout: &Layout, sitters: &mut [Sitter], targets_w: &[f64], rooms_w: &[f64]) {
    let promised = sitters.iter().map(|it| (it.unit, it.seat.grant_w.max(it.seat.reserve_w)));
    let promised_w = layout.sums_w(promised);
    for (sitter, &target_w) in sitters.iter_mut().zip(targets_w) {
        let is_over = layout.upward(sitter.unit).any(|at| promised_w[at] > rooms_w[at] + HAIR_W);
        let seat = &mut sitter.seat;
        if is_over || target_w < (1.0 - LEAST_MOVE) * seat.grant_w {
            seat.grant_w = seat.grant_w.min(target_w);
        }
    }
}

/// Spends only what is free under every limit, and what the member still holds itself.
fn raise(layout: &Layout, sitters: &mut [Sitter], to_w: &[f64], free_w: &mut [f64], revision: u64) {
    let rising =
        sitters.iter().enumerate().filter(|(at, it)| is_active(it) && to_w[*at] > it.seat.grant_w);
    let mut asks: Vec<Ask> =
        rising.map(|(at, it)| ask(at, it, to_w[at] - it.seat.held_w)).collect();
    fit(layout, free_w, &mut asks);
    for Ask { member, watts, .. } in asks {
        let (seat, to_w) = (&mut sitters[member].seat, to_w[member]);
        let reach_w = seat.held_w + watts;
        let grant_w = if reach_w + HAIR_W >= to_w { to_w } else { reach_w };
        if grant_w > seat.grant_w + HAIR_W || grant_w == to_w {
            (seat.grant_w, seat.held_w) = (grant_w, seat.held_w.max(grant_w));
            seat.raised_at = revision;
        }
    }
}
