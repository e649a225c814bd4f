//! Which replicas to use, for the most tokens from the watts that there are.
//!
//! A GPU's first sequence costs far more power than its hundredth. So under a tight budget a few
//! full replicas beside idle ones make more tokens than all of them with a little each.

use super::curve::Shape;
use super::speed::Speed;

/// Fewer replicas must promise this much more, since a forecast is rough and they answer slower.
const WORTH_NARROWING: f64 = 1.08;
/// After this much of each replica's time has been seen, they must still promise twice as much.
const EARLY_S: f64 = 2.0;
/// One replica takes another's place only if it makes this much more of a watt.
const WORTH_SWAPPING: f64 = 1.25;
/// More replicas are used if they promise nearly as much.
const NEARLY: f64 = 0.98;

/// What is known of one replica that could take requests.
#[derive(Debug)]
pub(super) struct Prospect {
    pub(super) place: usize,
    /// Above idle, while it is not paused.
    pub(super) extra_w: Shape,
    pub(super) speed: Speed,
    pub(super) in_flight: u32,
    pub(super) is_used: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Means {
    /// What the budget leaves once every replica is idle.
    pub(super) headroom_w: f64,
    /// Sequences running and waiting.
    pub(super) demand: f64,
    /// 1 without pacing.
    pub(super) least_duty: f64,
    /// Whether a budget has been holding work back.
    pub(super) binds: bool,
}

/// The places of the replicas to use from now on.
pub(super) fn choose(prospects: &[Prospect], means: Means) -> Vec<usize> {
    let all: Vec<&Prospect> = prospects.iter().collect();
    let used: Vec<&Prospect> = prospects.iter().filter(|it| it.is_used).collect();
    let places = |set: &[&Prospect]| set.iter().map(|it| it.place).collect();
    if used.is_empty() || means.extra_w(&all, means.share(all.len())) <= means.headroom_w {
        return places(&all);
    }
    let present = means.tokens_per_s(&used);
    let options = (1..=all.len()).map(|count| {
        let set = thriftiest(&all, count, means.share(count));
        (means.tokens_per_s(&set), set)
    });
    let options: Vec<_> = options.collect();
    let most = options.iter().map(|option| option.0).fold(0.0, f64::max);
    let Some((promised, mut best)) = options.into_iter().rfind(|it| it.0 >= NEARLY * most) else {
        return places(&used);
    };
    let seen_s = used.iter().map(|it| it.speed.seen_s).fold(f64::INFINITY, f64::min);
    let doubt = 2.0 * EARLY_S / (EARLY_S + seen_s);
    let is_better = match best.len() > used.len() {
        true => promised >= NEARLY * present,
        false => means.binds && promised > (WORTH_NARROWING + doubt) * present,
    };
    // Requests that are running cannot be moved, so a replica joins only once there is room for it.
    let busy = all.iter().filter(|it| it.in_flight > 0 || it.is_used);
    let mut drawn_w: f64 = busy.map(|it| it.extra_w.watts(it.in_flight.into())).sum();
    best.retain(|it| {
        let is_counted = it.is_used || it.in_flight > 0;
        drawn_w += if is_counted { 0.0 } else { it.extra_w.watts(1.0) };
        is_counted || drawn_w * means.least_duty <= means.headroom_w
    });
    places(if is_better && !best.is_empty() { &best } else { &used })
}

fn thriftiest<'a>(all: &[&'a Prospect], count: usize, each: f64) -> Vec<&'a Prospect> {
    let thrift = |it: &Prospect| {
        let favour = if it.is_used { WORTH_SWAPPING } else { 1.0 };
        favour * it.speed.tokens_per_s(each) / it.extra_w.watts(each)
    };
    let mut ranked: Vec<_> = all.iter().map(|it| (thrift(it), *it)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(count).map(|(_, it)| it).collect()
}

impl Means {
    fn share(self, replicas: usize) -> f64 {
        self.demand / replicas as f64
    }

    /// Below one sequence each, only that share of the replicas is busy.
    fn extra_w(self, set: &[&Prospect], each: f64) -> f64 {
        each.min(1.0) * set.iter().map(|it| it.extra_w.watts(each)).sum::<f64>()
    }

    /// As the controller would hold the budget: by pacing as far as it may, and then by admission.
    fn tokens_per_s(self, set: &[&Prospect]) -> f64 {
        let fits = |each| self.extra_w(set, each) * self.least_duty <= self.headroom_w;
        let mut each = self.share(set.len());
        while each > 1.0 && !fits(each) {
            each *= 0.95;
        }
        let duty = (self.headroom_w / self.extra_w(set, each)).min(1.0);
        duty * each.min(1.0) * set.iter().map(|it| it.speed.tokens_per_s(each)).sum::<f64>()
    }
}
