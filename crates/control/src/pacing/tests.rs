use super::*;

const PERIOD_S: f64 = 0.138;
const EPOCH_S: f64 = 1.8e9;
const STEP_S: f64 = 0.001;

/// The share of a minute spent running, and the number of pauses.
fn play(duty: f64, late_s: f64) -> (f64, usize) {
    let pauses = Member { period_s: 0.1, duty, late_s, ..Member::default() }.pauses(|_| 0.0);
    (running_share(&pauses), pauses.len())
}

#[derive(Clone, Copy, Default)]
struct Member {
    period_s: f64,
    duty: f64,
    seat: Option<Seat>,
    seed: u64,
    /// How late each wake-up comes, and how long a call to pause takes.
    late_s: f64,
    pause_takes_s: f64,
}

impl Member {
    /// When each pause of a minute begins and ends. A new order comes ten times a second.
    fn pauses(self, mut clock_error_s: impl FnMut(f64) -> f64) -> Vec<(f64, f64)> {
        let mut metronome = Metronome::new(self.period_s, self.seed);
        let (mut now_s, mut since_s, mut pauses) = (0.0, None, Vec::new());
        while now_s < 60.0 {
            metronome.interleave(self.seat, EPOCH_S + clock_error_s(now_s));
            let mut beat = metronome.beat(now_s, self.duty);
            if beat.paused && since_s.is_none() {
                now_s += self.pause_takes_s;
                (beat, since_s) = (metronome.took_effect(now_s), Some(now_s));
            }
            pauses.extend(since_s.take_if(|_| !beat.paused).map(|since_s| (since_s, now_s)));
            now_s = beat.until_s.min(now_s + 0.1) + self.late_s;
        }
        pauses
    }
}

fn seated(slot: u32, slots: u32, duty: f64) -> Member {
    let (seat, seed) = (Seat::new(slot, slots), slot.into());
    Member { period_s: PERIOD_S, duty, seat, seed, ..Member::default() }
}

fn running_share(pauses: &[(f64, f64)]) -> f64 {
    1.0 - pauses.iter().map(|(from_s, to_s)| to_s - from_s).sum::<f64>() / 60.0
}

/// The standard deviation of the number that are paused, once they have found their places.
fn ripple(members: impl Iterator<Item = Member>, clock_error_s: impl Fn(u64) -> f64) -> f64 {
    let mut paused = vec![0.0; (61.0 / STEP_S) as usize];
    for member in members {
        for (from_s, to_s) in member.pauses(|_| clock_error_s(member.seed)) {
            let steps = &mut paused[(from_s / STEP_S) as usize..(to_s / STEP_S) as usize];
            steps.iter_mut().for_each(|count| *count += 1.0);
        }
    }
    let paused = &paused[(10.0 / STEP_S) as usize..(59.0 / STEP_S) as usize];
    let mean = paused.iter().sum::<f64>() / paused.len() as f64;
    (paused.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / paused.len() as f64).sqrt()
}

/// The ripple with seats over that without.
fn ripple_left(slots: u32, member: impl Fn(u32) -> Member, error_s: impl Fn(u64) -> f64) -> f64 {
    let free = (0..slots).map(|slot| Member { seat: None, ..member(slot) });
    ripple((0..slots).map(&member), error_s) / ripple(free, |_| 0.0)
}

#[test]
fn keeps_the_duty_and_the_period() {
    for duty in [0.1, 0.4, 0.7, 0.95] {
        let (share, pauses) = play(duty, 0.0);
        assert!((share - duty).abs() < 0.002, "{duty}: {share}");
        assert!((570..630).contains(&pauses), "{duty}: {pauses}");
    }
    assert_eq!(play(1.0, 0.0), (1.0, 0));
}

#[test]
fn late_wake_ups_do_not_bend_the_duty() {
    assert!((play(0.8, 0.015).0 - 0.8).abs() < 0.005);
}

#[test]
fn a_slow_pause_lengthens_the_period_or_is_refused() {
    assert_eq!(period_for(5.0, 0.1), Ok(0.4));
    assert!(period_for(0.5, 0.1).is_err());
}

#[test]
fn slow_pauses_of_about_one_length_share_a_period_where_the_window_allows() {
    assert_eq!(shared_period_s(0.33, 5.0), shared_period_s(0.4, 5.0));
    assert_eq!([shared_period_s(PERIOD_S, 5.0), shared_period_s(0.4, 0.8)], [PERIOD_S, 0.4]);
}

#[test]
fn every_slot_has_a_seat_of_its_own() {
    assert_eq!([Seat::new(0, 0), Seat::new(0, 1)], [None; 2]);
    for slots in 2..60 {
        let seats: Vec<Seat> = (0..slots).map(|slot| Seat::new(slot, slots).unwrap()).collect();
        assert!(seats.iter().enumerate().all(|(at, seat)| !seats[..at].contains(seat)), "{slots}");
    }
}

/// It prints the table of `bench/all interleaving`.
#[test]
fn interleaved_members_cancel_most_of_each_others_ripple() {
    let cases = [
        (
            "4 at 75%, whose pauses fill the period",
            0.1,
            ripple_left(4, |at| seated(at, 4, 0.75), |_| 0.0),
        ),
        ("6 at 60%, whose pauses overlap", 0.5, ripple_left(6, |at| seated(at, 6, 0.6), |_| 0.0)),
        ("40 at 71%", 0.2, ripple_left(40, |at| seated(at, 40, 0.71), |_| 0.0)),
        ("40, with clocks up to 5 ms off", 0.45, {
            ripple_left(40, |at| seated(at, 40, 0.71), |at| (at * 7 % 11) as f64 * 1e-3 - 5e-3)
        }),
        ("40, with late wake-ups and pauses that take 15 ms", 0.4, {
            let slow = |at| Member { late_s: 0.002, pause_takes_s: 0.015, ..seated(at, 40, 0.71) };
            ripple_left(40, slow, |_| 0.0)
        }),
        ("40, with duties from 50% to 90%", 0.4, {
            ripple_left(40, |at| seated(at, 40, 0.5 + 0.01 * f64::from(at)), |_| 0.0)
        }),
        ("40, half of them with another period", 0.45, {
            let period_s = |at| if at < 20 { PERIOD_S } else { 0.262 };
            ripple_left(40, |at| Member { period_s: period_s(at), ..seated(at, 40, 0.71) }, |_| 0.0)
        }),
    ];
    println!("| Members | Left |\n|---|---|");
    cases.iter().for_each(|(who, _, left)| println!("| {who} | {left:.2} |"));
    assert!(cases.iter().all(|(_, most, left)| left < most));
}

#[test]
fn no_wall_clock_can_bend_the_duty_or_lengthen_a_pause() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut wild = |_| rng.random_range(-1e4..1e4);
    let clocks: [&mut dyn FnMut(f64) -> f64; 7] = [
        &mut |_| 0.0,
        &mut |now_s| -3600.05 * (now_s / 7.0).floor(),
        &mut |now_s| -now_s,
        &mut |now_s| 0.4 * now_s,
        &mut |_| -2.0 * EPOCH_S,
        &mut |now_s| if now_s < 30.0 { f64::NAN } else { f64::INFINITY },
        &mut wild,
    ];
    for (clock, error_s) in clocks.into_iter().enumerate() {
        for duty in [0.1, 0.5, 0.9, 0.99] {
            let pauses = seated(1, 4, duty).pauses(&mut *error_s);
            let share = running_share(&pauses);
            assert!((share - duty).abs() < 0.003, "clock {clock}, duty {duty}: {share}");
            let longest_s = pauses.iter().map(|(from_s, to_s)| to_s - from_s).fold(0.0, f64::max);
            let usual_s = ((1.0 - duty) * PERIOD_S).max(0.004);
            // A run can end up to a millisecond late, which the next pause makes up for.
            let most_s = 1.15 * usual_s + 0.001 / duty;
            assert!(longest_s < most_s, "clock {clock}, duty {duty}: a pause of {longest_s} s");
        }
    }
}

#[test]
fn a_member_is_back_in_its_place_soon_after_its_clock_is_put_right() {
    let member = seated(1, 4, 0.75);
    let late = |pauses: Vec<(f64, f64)>| pauses.into_iter().filter(|(_, to_s)| *to_s > 32.0);
    let stepped = member.pauses(|now_s| if now_s < 30.0 { 12.345 } else { 0.0 });
    for (stepped, steady) in late(stepped).zip(late(member.pauses(|_| 0.0))) {
        assert!((stepped.1 - steady.1).abs() < 0.005, "{stepped:?} against {steady:?}");
    }
}

#[test]
fn a_sensor_that_looks_once_a_period_still_sees_the_duty() {
    let pauses = seated(0, 4, 0.6).pauses(|_| 0.0);
    for first_s in [0.0, 0.035, 0.07, 0.105] {
        let looks = (0..430).map(|look| first_s + PERIOD_S * f64::from(look));
        let is_paused = |at_s: &f64| pauses.iter().any(|(from, to)| (from..to).contains(&at_s));
        let seen = looks.filter(is_paused).count() as f64 / 430.0;
        assert!((0.2..0.6).contains(&seen), "{seen}");
    }
}
