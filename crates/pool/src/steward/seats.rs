//! What is held for whom: releases, admissions and pacing slots.

use super::Sitter;
use crate::layout::Layout;
use crate::{HAIR_W, Refusal, Spec};

/// The only two ways in which watts come free.
pub(super) fn release(Sitter { entry, seat, has_lapsed, .. }: &mut Sitter) {
    let report = &entry.report;
    if *has_lapsed {
        seat.held_w = seat.held_w.min(seat.reserve_w.max(report.terms.reserve_w()));
        seat.grant_w = seat.grant_w.min(seat.held_w);
    } else if report.raised_at == seat.raised_at {
        seat.held_w = seat.held_w.min(seat.grant_w.max(report.bound_w));
    }
}

/// Sets aside each reserve that fits under every limit, in order of arrival.
pub(super) fn admit(layout: &mut Layout, sitters: &mut [Sitter]) {
    let mut asking: Vec<usize> = Vec::new();
    for (index, Sitter { entry, seat, unit, .. }) in sitters.iter_mut().enumerate() {
        let terms = &entry.report.terms;
        if seat.reserve_w == 0.0 && seat.unit != terms.unit {
            (seat.unit, *unit) = (terms.unit.clone(), layout.find_or_root(&terms.unit));
        }
        // The store has lost its seat, or it was removed alive. It draws, so it counts, fit or not.
        if let Some(floor_w) = entry.report.working_floor_w.filter(|_| seat.reserve_w == 0.0) {
            seat.reserve_w = terms.unmanaged_w.map_or(floor_w, |watts| watts.max(floor_w));
            (seat.grant_w, seat.held_w) =
                (seat.reserve_w, seat.reserve_w.max(entry.report.bound_w));
        }
        if seat.unit == terms.unit && terms.reserve_w() <= seat.reserve_w {
            (seat.reserve_w, seat.refusal) = (terms.reserve_w(), None);
        } else if !seat.is_silent() {
            asking.push(index);
        }
    }
    if asking.is_empty() {
        return;
    }
    asking.sort_by_key(|at| (sitters[*at].seat.reserve_w == 0.0, sitters[*at].entry.reported_at));
    let mut seated = sitters.iter().filter(|it| it.seat.reserve_w > 0.0).count();
    let mut reserved_w = layout.sums_w(sitters.iter().map(|it| (it.unit, it.seat.reserve_w)));
    for index in asking {
        let sitter = &mut sitters[index];
        let instance = sitter.entry.report.instance;
        sitter.seat.refusal =
            refusal(layout, sitter, &reserved_w, seated).map(|why| Refusal { instance, why });
        if sitter.seat.refusal.is_none() {
            let asked_w = sitter.entry.report.terms.reserve_w();
            let more_w = asked_w - std::mem::replace(&mut sitter.seat.reserve_w, asked_w);
            layout.upward(sitter.unit).for_each(|unit| reserved_w[unit] += more_w);
            seated += usize::from(more_w == asked_w);
        }
    }
}

fn refusal(layout: &Layout, sitter: &Sitter, reserved_w: &[f64], seated: usize) -> Option<String> {
    let (seat, terms) = (&sitter.seat, &sitter.entry.report.terms);
    if seat.unit != terms.unit {
        let unit = &seat.unit;
        return Some(format!("its name still counts in `{unit}`; use `wattgate fleet remove`"));
    }
    if let Err(error) = layout.spec.place(&terms.unit) {
        return Some(error.to_string());
    }
    if seat.reserve_w == 0.0 && seated >= Spec::MOST_MEMBERS {
        return Some(format!("a pool holds at most {} members", Spec::MOST_MEMBERS));
    }
    let asked_w = terms.reserve_w();
    layout.upward(sitter.unit).find_map(|unit| {
        let (path, level) = (&layout.units[unit].path, layout.units[unit].level);
        let left_w = layout.spec.room_w(level) - (reserved_w[unit] - seat.reserve_w);
        let what = match terms.unmanaged_w {
            Some(_) => "unmanaged maximum",
            None if seat.reserve_w > 0.0 => "higher floor",
            None => "floor",
        };
        (asked_w > left_w + HAIR_W).then(|| {
            format!(
                "its {what} of {asked_w:.0} W does not fit: `{path}` has {:.0} W that no other member has reserved",
                left_w.max(0.0)
            )
        })
    })
}

/// Numbers the members that pace from zero, moving as few as it can. Gives how many there are.
pub(super) fn number_pacers(sitters: &mut [Sitter]) -> u32 {
    let paces = |it: &Sitter| it.entry.report.needs.is_pacing && !it.seat.is_silent();
    let mut is_free = vec![true; sitters.iter().filter(|it| paces(it)).count()];
    for sitter in sitters.iter_mut() {
        let slot = sitter.seat.slot.filter(|_| paces(sitter));
        sitter.seat.slot =
            slot.filter(|slot| is_free.get_mut(*slot as usize).is_some_and(std::mem::take));
    }
    let mut free = (0..).zip(&is_free).filter(|(_, is_free)| **is_free).map(|(slot, _)| slot);
    for sitter in sitters.iter_mut().filter(|it| paces(it) && it.seat.slot.is_none()) {
        sitter.seat.slot = free.next();
    }
    is_free.len() as u32
}
