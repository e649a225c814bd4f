//! The invariant, over many histories, and that its check can fail.

use rayon::prelude::*;

use crate::storm::{Break, Tally, history};

const HISTORIES: u64 = 10_000;

#[test]
fn what_members_may_draw_never_passes_a_limit() {
    let tallies: Result<Vec<Tally>, String> =
        (0..HISTORIES).into_par_iter().map(|seed| history(seed, None)).collect();
    let tallies = tallies.unwrap();
    let sum = |part: fn(&Tally) -> u64| tallies.iter().map(part).sum::<u64>();
    let sums = [sum(|it| it.lapses), sum(|it| it.refusals), sum(|it| it.fenced), sum(|it| it.cuts)];
    let full = sum(|it| it.full);
    println!("lapses, refusals, fenced writes, cuts: {sums:?}; {full} ended at a limit");
    assert!(sums.iter().all(|count| *count > HISTORIES / 10) && full > HISTORIES / 2);
}

#[test]
fn the_check_catches_each_broken_allocator() {
    for broken in [
        Break::TrustsUnconfirmedCuts,
        Break::WaitsForNoDrain,
        Break::ForgetsTheSilent,
        Break::CountsUnmanagedAtTheFloor,
        Break::IgnoresRacks,
        Break::WritesUnfenced,
    ] {
        let caught = (0..HISTORIES).find_map(|seed| history(seed, Some(broken)).err());
        println!("{broken:?}: {caught:?}");
        assert!(caught.is_some(), "{broken:?}");
    }
}
