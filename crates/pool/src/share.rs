//! Divides what is left under every limit of the tree.

use crate::layout::Layout;

/// Members whose tokens per watt are within this share of the best are equals. Readings are noisy,
/// and like members must not take turns at starving each other.
const ALIKE: f64 = 0.7;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ask {
    /// The caller's own number for whoever asks.
    pub(crate) member: usize,
    pub(crate) unit: usize,
    pub(crate) watts: f64,
    /// Where not all can be met, equals get watts in proportion to this.
    pub(crate) weight: f64,
}

/// Cuts `asks` down until they fit `rooms_w`, and takes them out of it.
pub(crate) fn fit(layout: &Layout, rooms_w: &mut [f64], asks: &mut [Ask]) {
    let mut inside: Vec<(usize, usize)> = (asks.iter().enumerate())
        .filter(|(_, ask)| ask.watts > 0.0)
        .flat_map(|(index, ask)| layout.upward(ask.unit).map(move |unit| (unit, index)))
        .collect();
    // Inner units first, so that what a full rack cannot take is left for the other racks.
    inside.sort_unstable_by(|a, b| b.cmp(a));
    for group in inside.chunk_by_mut(|a, b| a.0 == b.0) {
        let mut left_w = rooms_w[group[0].0].max(0.0);
        if group.iter().map(|(_, at)| asks[*at].watts).sum::<f64>() <= left_w {
            continue;
        }
        let level = |at: usize| asks[at].watts / asks[at].weight;
        group.sort_unstable_by(|a, b| level(a.1).total_cmp(&level(b.1)));
        let mut weight: f64 = group.iter().map(|(_, at)| asks[*at].weight).sum();
        for &(_, at) in group.iter() {
            let ask = &mut asks[at];
            ask.watts = ask.watts.min(left_w * (ask.weight / weight).clamp(0.0, 1.0));
            (left_w, weight) = (left_w - ask.watts, weight - ask.weight);
        }
    }
    inside.iter().for_each(|&(unit, at)| rooms_w[unit] -= asks[at].watts);
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Merit {
    pub(crate) priority: i32,
    pub(crate) tokens_per_j: Option<f64>,
}

/// Groups members in the order in which they are served: by priority, then by tokens per watt. One
/// that has not been measured goes with the best, so that it comes to be.
pub(crate) fn tiers(mut members: Vec<(Merit, usize)>) -> Vec<Vec<usize>> {
    let worth = |merit: &Merit| merit.tokens_per_j.unwrap_or(f64::INFINITY);
    members
        .sort_by(|(a, _), (b, _)| b.priority.cmp(&a.priority).then(worth(b).total_cmp(&worth(a))));
    let mut tiers: Vec<Vec<usize>> = Vec::new();
    let mut best = Merit { priority: 0, tokens_per_j: None };
    for (merit, member) in members {
        let is_alike = merit.priority == best.priority
            && best.tokens_per_j.is_none_or(|most| worth(&merit) >= ALIKE * most);
        match tiers.last_mut().filter(|_| is_alike) {
            Some(tier) => {
                tier.push(member);
                best.tokens_per_j = best.tokens_per_j.or(merit.tokens_per_j);
            }
            None => {
                tiers.push(vec![member]);
                best = merit;
            }
        }
    }
    tiers
}
