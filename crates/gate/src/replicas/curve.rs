//! How a replica's power grows with its load, as far as it has been seen.

/// Two for each doubling of the load, up to 32,768 sequences.
const BINS: usize = 31;
/// Traffic changes, so a load that has not been seen for this long is unknown again.
const FORGOTTEN_AFTER_S: f64 = 600.0;
const REMEMBERED_S: f64 = 20.0;
const LEAST_SEEN_S: f64 = 0.3;
/// Beyond what has been seen, watts are taken to follow this power of the load, or that of the
/// nearest loads. A GPU that decodes one sequence already draws most of what it does with hundreds.
const USUAL_GROWTH: f64 = 0.12;
const LEAST_GROWTH: f64 = 0.05;

#[derive(Debug, Clone, Copy, Default)]
struct Bin {
    seen_s: f64,
    sequence_s: f64,
    joules: f64,
    last_s: f64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Curve([Bin; BINS]);

impl Curve {
    /// `joules` were used in `seen_s` of running `sequences`.
    pub(super) fn add(&mut self, now_s: f64, sequences: f64, joules: f64, seen_s: f64) {
        let sequences = sequences.max(1.0);
        let bin = &mut self.0[((2.0 * sequences.log2()).round() as usize).min(BINS - 1)];
        let is_forgotten = now_s - bin.last_s > FORGOTTEN_AFTER_S;
        let kept = if is_forgotten { 0.0 } else { (REMEMBERED_S / bin.seen_s).min(1.0) };
        *bin = Bin {
            seen_s: kept * bin.seen_s + seen_s,
            sequence_s: kept * bin.sequence_s + sequences * seen_s,
            joules: kept * bin.joules + joules,
            last_s: now_s,
        };
    }

    /// `None` if nothing is known.
    pub(super) fn shape(&self, now_s: f64) -> Option<Shape> {
        let is_known = |bin: &&Bin| {
            bin.seen_s >= LEAST_SEEN_S
                && bin.joules > 0.0
                && now_s - bin.last_s <= FORGOTTEN_AFTER_S
        };
        let point =
            |bin: &Bin| ((bin.sequence_s / bin.seen_s).ln(), (bin.joules / bin.seen_s).ln());
        let points: Vec<_> = self.0.iter().filter(is_known).map(point).collect();
        (!points.is_empty()).then_some(Shape { points })
    }
}

/// Straight lines between points, on logarithmic scales.
#[derive(Debug, Clone)]
pub(super) struct Shape {
    points: Vec<(f64, f64)>,
}

impl Shape {
    pub(super) fn watts(&self, sequences: f64) -> f64 {
        let (load, points) = (sequences.max(1.0).ln(), &self.points);
        let slope = |a: (f64, f64), b: (f64, f64)| (b.1 - a.1) / (b.0 - a.0);
        let beyond = |end: (f64, f64)| {
            let distance = |point: &&(f64, f64)| (point.0 - end.0).abs();
            let far_enough = points.iter().filter(|point| distance(point) > 0.6);
            let other = far_enough.min_by(|a, b| distance(a).total_cmp(&distance(b)));
            (end, other.map_or(USUAL_GROWTH, |it| slope(end, *it).clamp(LEAST_GROWTH, 1.0)))
        };
        let (from, slope) = match points.partition_point(|point| point.0 < load) {
            0 => beyond(points[0]),
            next if next == points.len() => beyond(points[next - 1]),
            next => (points[next], slope(points[next - 1], points[next])),
        };
        (from.1 + slope * (load - from.0)).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_what_was_seen_and_forgets() {
        let mut curve = Curve::default();
        for (sequences, watts) in [(2.0, 20.0), (8.0, 80.0), (32.0, 160.0)] {
            curve.add(1.0, sequences, watts, 1.0);
        }
        let shape = curve.shape(2.0).unwrap();
        assert_eq!(
            [1.0, 4.0, 32.0, 128.0].map(|at| shape.watts(at).round()),
            [10.0, 40.0, 160.0, 320.0]
        );
        assert!(curve.shape(700.0).is_none());
    }
}
