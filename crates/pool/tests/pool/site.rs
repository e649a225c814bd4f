//! 100,000 GPUs as a pool of pools: each hall's steward is a member of the site's pool.

use wattgate_pool::{Entry, Needs, Spec, Steward, Tenant, Terms, View};

use crate::calm::Calm;
use crate::racks;

const HALLS: usize = 25;
/// Of eight GPUs each, four to a rack.
const MACHINES_PER_HALL: usize = 500;
const FLOOR_W: f64 = 2000.0;
const BUSY_W: f64 = 5600.0;
const RACK_W: f64 = 21_000.0;
const HALL_W: f64 = 2.5e6;
const SITE_W: f64 = 48e6;
/// Members of a pool of this size report every two seconds, and a step stands for one report.
const REPORT_EVERY_S: f64 = 2.0;

struct Hall {
    pool: Calm,
    tenant: Tenant,
    is_cut_off: bool,
}

struct Site {
    halls: Vec<Hall>,
    view: View,
    steward: Steward,
}

fn held_w(pool: &Calm) -> f64 {
    pool.view.members.iter().filter_map(|entry| Some(entry.seat.as_ref()?.held_w)).sum()
}

impl Site {
    fn new() -> Self {
        let terms = Terms::new("pool", FLOOR_W * MACHINES_PER_HALL as f64, Spec::LEASE_S);
        let tenant = Tenant::new(1, terms);
        let hall = |_| {
            let pool = Calm::new(racks(HALL_W, MACHINES_PER_HALL as u32 / 4, RACK_W));
            Hall { pool, tenant: tenant.clone(), is_cut_off: false }
        };
        let entry = |hall: usize| {
            let report = tenant.report(Needs::default());
            Entry { name: hall.to_string(), report, reported_at: 0, seat: None }
        };
        let members = (0..HALLS).map(entry).collect();
        let view = View { revision: 0, spec: Spec::flat(SITE_W, 1.0), members };
        Self { halls: (0..HALLS).map(hall).collect(), view, steward: Steward::default() }
    }

    /// Gives what the machines may draw in all.
    fn step(&mut self) -> f64 {
        let mut now_s = 0.0;
        for (hall, entry) in self.halls.iter_mut().zip(&mut self.view.members) {
            // A hall confirms a cut by its own books, which its members' readings stand behind.
            hall.pool.ceiling_w = Some(hall.tenant.tick(hall.pool.now_s, Some(held_w(&hall.pool))));
            hall.pool.step();
            now_s = hall.pool.now_s;
            if !hall.is_cut_off {
                let wants_w =
                    hall.pool.view.members.iter().map(|it| it.report.needs.want_w.max(FLOOR_W));
                // Its members do not know that it is cut off, so its silence frees nothing.
                let (want_w, most_w, drain_s) = (wants_w.sum(), Some(HALL_W), f64::INFINITY);
                self.view.revision += 1;
                entry.report =
                    hall.tenant.report(Needs { want_w, most_w, drain_s, ..Needs::default() });
                entry.reported_at = self.view.revision;
                hall.tenant.hear(now_s, &entry.report.terms, entry.seat.as_ref());
            }
        }
        for change in self.steward.round(now_s, &self.view, None).changes {
            self.view.members[change.name.parse::<usize>().unwrap()].seat = Some(change.seat);
        }
        self.halls.iter().map(Hall::may_draw_w).sum()
    }

    fn set_busy(&mut self, is_busy: impl Fn(usize) -> bool) {
        for (index, hall) in self.halls.iter_mut().enumerate() {
            let demand_w = if is_busy(index) { BUSY_W } else { 0.0 };
            hall.pool.members.iter_mut().for_each(|member| member.demand_w = demand_w);
        }
    }

    fn draw_w(&self) -> f64 {
        self.halls.iter().map(|hall| hall.pool.draw_w()).sum()
    }
}

impl Hall {
    fn may_draw_w(&self) -> f64 {
        let rack_w = |rack: &[crate::calm::Member]| {
            rack.iter().map(|it| it.limit_w.max(it.draw_w)).sum::<f64>()
        };
        let racks_w: Vec<f64> = self.pool.members.chunks(4).map(rack_w).collect();
        let hall_w = racks_w.iter().sum();
        assert!(racks_w.iter().all(|watts| *watts <= RACK_W + 0.01) && hall_w <= HALL_W + 1.0);
        hall_w
    }
}

#[test]
fn a_hundred_thousand_gpus_keep_every_limit_and_meet_a_cut() {
    let mut site = Site::new();
    (0..4).for_each(|_| _ = site.step());
    for hall in &mut site.halls {
        for machine in 0..MACHINES_PER_HALL {
            let unit = format!("pool/rack-{}", machine / 4 + 1);
            hall.pool.join(Terms::new(&unit, FLOOR_W, Spec::LEASE_S), 0.0);
        }
    }
    let run =
        |site: &mut Site, steps| (0..steps).for_each(|_| assert!(site.step() <= SITE_W + 1.0));
    site.set_busy(|hall| hall < 15);
    run(&mut site, 20);
    let equal_share_w = SITE_W / HALLS as f64;
    assert!(site.halls[0].pool.draw_w() > 1.25 * equal_share_w, "busy halls use idle halls' watts");

    site.halls[0].is_cut_off = true;
    site.set_busy(|_| true);
    run(&mut site, 25);
    site.halls[0].is_cut_off = false;
    run(&mut site, 15);
    assert!(site.draw_w() > 0.97 * SITE_W, "{}", site.draw_w());

    site.view.spec = Spec::flat(0.75 * SITE_W, 1.0);
    let steps = (1..30).find(|_| site.step() <= 0.75 * SITE_W + 1.0).unwrap();
    println!("a 25% cut was met in {steps} reports, or {} s", f64::from(steps) * REPORT_EVERY_S);
    assert!(steps <= 8);
}
