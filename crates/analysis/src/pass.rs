//! The one pass over total power that feeds everything else.

use std::sync::mpsc;

use crate::distribution::Distribution;
use crate::rolling::{Thinned, Watch};
use crate::segment::higher;
use crate::slots::{Slot, Slots};
use crate::total::Sum;
use crate::windows::BILLING_WINDOW_S;

/// Windows longer than the table's are taken over pieces this long, which bounds their memory.
const LONG_WINDOW_PIECE_S: f64 = 1.0;
const BATCH: usize = 2048;
const BATCHES_AHEAD: usize = 16;

pub(crate) struct Pass {
    pub overview: Slots,
    pub phases: Slots,
    pub prices: Slots,
    pub carbon: Slots,
    pub levels: Distribution,
    /// The highest sum seen while a device had no readings.
    pub partial_peak_w: f64,
    pub watches: Vec<Watch>,
    /// Segments are joined up to this length for the other windows.
    pub piece_s: f64,
}

impl Pass {
    /// Adding up the devices is half the work, so it has this thread to itself.
    pub fn run(&mut self, mut sums: impl Iterator<Item = Sum>, reached: &dyn Fn(f64)) {
        let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        std::thread::scope(|scope| {
            scope.spawn(|| self.take(batches));
            loop {
                let mut batch = Vec::with_capacity(BATCH);
                batch.extend(sums.by_ref().take(BATCH));
                let Some(last) = batch.last() else { break };
                reached(last.power.end_s);
                if sender.send(batch).is_err() {
                    break;
                }
            }
            drop(sender);
        });
    }

    fn take(&mut self, batches: mpsc::Receiver<Vec<Sum>>) {
        let is_long: Vec<_> = self.watches.iter().map(|w| w.window_s > BILLING_WINDOW_S).collect();
        let (long, short): (Vec<_>, Vec<_>) =
            self.watches.drain(..).partition(|watch| watch.window_s > BILLING_WINDOW_S);
        let mut long = (!long.is_empty()).then(|| Thinned::new(long, LONG_WINDOW_PIECE_S));
        let mut short = Thinned::new(short, self.piece_s);
        for batch in batches {
            let whole = || batch.iter().filter(|sum| sum.whole).map(|sum| sum.power);
            for partial in batch.iter().filter(|sum| !sum.whole) {
                self.partial_peak_w = higher(self.partial_peak_w, Slot::of(partial.power).max_w);
            }
            // What is known of a partial sum was drawn, and is billed.
            self.prices.extend(batch.iter().map(|sum| sum.power));
            self.carbon.extend(batch.iter().map(|sum| sum.power));
            self.overview.extend(whole());
            self.phases.extend(whole());
            for power in whole() {
                self.levels.add(power);
                short.push(power);
            }
            if let Some(long) = &mut long {
                whole().for_each(|power| long.push(power));
            }
        }
        let mut short = short.finish().into_iter();
        let mut long = long.map(Thinned::finish).unwrap_or_default().into_iter();
        let next = |is_long| if is_long { long.next() } else { short.next() };
        self.watches = is_long.into_iter().filter_map(next).collect();
    }
}
