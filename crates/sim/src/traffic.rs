//! When requests arrive, and how long they are.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Gamma, StandardNormal};

use crate::Server;
use crate::scenario::{Arrivals, Lengths, Stretch, TrafficSpec};

/// Random arrivals beyond this many unanswered requests are lost, as at a full queue.
const MOST_UNANSWERED: u32 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

/// Lengths have a random stream of their own, so every policy meets the same requests in turn.
#[derive(Debug)]
pub struct Traffic {
    spec: TrafficSpec,
    lengths_rng: ChaCha8Rng,
    arrivals_rng: ChaCha8Rng,
    unanswered: u32,
    next_s: f64,
    wave_under_way: bool,
}

impl Traffic {
    pub fn new(spec: &TrafficSpec, seed: u64) -> Self {
        let stream = |stream| {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            rng.set_stream(stream);
            rng
        };
        // Load starts a moment after the gate, as it would in life.
        let next_s = 1.0;
        Self {
            spec: spec.clone(),
            lengths_rng: stream(1),
            arrivals_rng: stream(2),
            unanswered: 0,
            next_s,
            wave_under_way: false,
        }
    }

    pub fn answered(&mut self, requests: u32) {
        self.unanswered = self.unanswered.saturating_sub(requests);
    }

    /// The requests that are due by the server's clock. Between rollouts it starts the update.
    pub fn due(&mut self, server: &mut Server) -> Vec<Request> {
        let now_s = server.now_s();
        if Stretch::any_holds(&self.spec.quiet, now_s) {
            self.next_s = self.next_s.max(now_s);
            return Vec::new();
        }
        let count = self.count_due(now_s, server);
        self.unanswered += count;
        (0..count).filter_map(|_| self.draw_request(now_s)).collect()
    }

    fn count_due(&mut self, now_s: f64, server: &mut Server) -> u32 {
        if now_s < self.next_s {
            return 0;
        }
        match self.spec.arrivals {
            Arrivals::Clients { clients } => clients.saturating_sub(self.unanswered),
            Arrivals::Random { requests_per_s, burstiness } => {
                let variance = burstiness * burstiness;
                let Ok(gaps) = Gamma::new(1.0 / variance, variance / requests_per_s) else {
                    return 0;
                };
                let mut count = 0;
                while self.next_s <= now_s {
                    self.next_s += self.arrivals_rng.sample(gaps);
                    count += 1;
                }
                count.min(MOST_UNANSWERED.saturating_sub(self.unanswered))
            }
            Arrivals::Rollouts { .. } if self.unanswered > 0 || server.is_updating() => 0,
            Arrivals::Rollouts { requests, update_s, update_w } => {
                self.wave_under_way = !self.wave_under_way;
                match update_w {
                    _ if self.wave_under_way => return requests,
                    Some(update_w) => server.start_update(update_s, update_w),
                    None => self.next_s = now_s + update_s,
                }
                0
            }
        }
    }

    fn draw_request(&mut self, now_s: f64) -> Option<Request> {
        let mut into_round_s = now_s % self.spec.mixes.iter().map(|mix| mix.lasts_s).sum::<f64>();
        let current = self.spec.mixes.iter().find(|mix| {
            into_round_s -= mix.lasts_s;
            into_round_s < 0.0
        });
        let mix = current.or(self.spec.mixes.last())?;
        let mut draw = |lengths: Lengths| {
            let deviations: f64 = self.lengths_rng.sample(StandardNormal);
            ((lengths.median * (lengths.spread * deviations).exp()).round() as u32)
                .clamp(1, lengths.most)
        };
        Some(Request { prompt_tokens: draw(mix.prompt), output_tokens: draw(mix.output) })
    }
}
