//! When requests arrive, and how long they are.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Gamma, StandardNormal};

use wattgate_control::Sampling;

use crate::Server;
use crate::scenario::{Arrivals, Lengths, Recorded, Stretch, TrafficSpec};

/// Load starts a moment after the gate, as it would in life.
const START_S: f64 = 1.0;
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
    batch_rng: ChaCha8Rng,
    batch_unanswered: u32,
    /// How far a trace has been played, and how far its batch part.
    played: [usize; 2],
    /// Group size, temperature and top-k over the job's own: for the next wave, and for this one.
    next_ratios: [f64; 3],
    ratios: [f64; 3],
}

impl Traffic {
    pub fn new(spec: &TrafficSpec, seed: u64) -> Self {
        let stream = |stream| {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            rng.set_stream(stream);
            rng
        };
        Self {
            spec: spec.clone(),
            lengths_rng: stream(1),
            arrivals_rng: stream(2),
            unanswered: 0,
            next_s: START_S,
            wave_under_way: false,
            batch_rng: stream(3),
            batch_unanswered: 0,
            played: [0; 2],
            next_ratios: [1.0; 3],
            ratios: [1.0; 3],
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
        if let Arrivals::Trace { speed, requests, .. } = &self.spec.arrivals {
            return play(requests, &mut self.played[0], (now_s - START_S) * speed);
        }
        let count = self.count_due(now_s, server);
        self.unanswered += count;
        (0..count).filter_map(|_| self.draw_request(now_s)).collect()
    }

    pub fn batch_answered(&mut self) {
        self.batch_unanswered = self.batch_unanswered.saturating_sub(1);
    }

    /// The requests of batch priority that are due.
    pub fn batch_due(&mut self, now_s: f64) -> Vec<Request> {
        let mut due = match &self.spec.arrivals {
            Arrivals::Trace { speed, batch_requests, .. } => {
                play(batch_requests, &mut self.played[1], (now_s - START_S) * speed)
            }
            _ => Vec::new(),
        };
        if let Some(batch) = self.spec.batch.as_ref().filter(|_| now_s >= START_S) {
            let missing = batch.clients.saturating_sub(self.batch_unanswered);
            due.extend((0..missing).map(|_| Request {
                prompt_tokens: draw(batch.prompt, &mut self.batch_rng),
                output_tokens: draw(batch.output, &mut self.batch_rng),
            }));
        }
        self.batch_unanswered += due.len() as u32;
        due
    }

    /// Takes effect with the next wave.
    pub(crate) fn set_sampling(&mut self, sampling: Sampling) {
        let own = &self.spec.sampling;
        self.next_ratios = [
            sampling.group_size.map_or(1.0, |size| f64::from(size) / f64::from(own.group_size)),
            sampling.temperature.map_or(1.0, |temperature| temperature / own.temperature),
            sampling.top_k.map_or(1.0, |top_k| f64::from(top_k) / f64::from(own.top_k)),
        ];
    }

    /// Of the latest wave: 1 at the job's own settings.
    pub fn quality(&self) -> f64 {
        let losses = self.ratios.iter().zip(self.spec.sampling.quality_loss);
        (1.0 - losses.map(|(ratio, loss)| loss * ratio.ln().powi(2)).sum::<f64>()).max(0.0)
    }

    fn length_factor(&self) -> f64 {
        let [by_temperature, by_top_k] = self.spec.sampling.length_elasticity;
        self.ratios[1].powf(by_temperature) * self.ratios[2].powf(by_top_k)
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
                if self.wave_under_way {
                    self.ratios = self.next_ratios;
                    return (f64::from(requests) * self.ratios[0]).round().max(1.0) as u32;
                }
                let update_s = update_s * self.ratios[0] * self.length_factor();
                match update_w {
                    Some(update_w) => server.start_update(update_s, update_w),
                    None => self.next_s = now_s + update_s,
                }
                0
            }
            Arrivals::PowerLog { ref spans, tokens_per_s, .. } => {
                // Work is handed over a little ahead, so that the server never waits for it.
                while !spans.is_empty() && server.queued_work_s() < 0.5 {
                    let (work_s, total_w) = spans[self.played[0] % spans.len()];
                    server.queue_work(work_s.max(1e-3), total_w, tokens_per_s);
                    self.played[0] += 1;
                }
                0
            }
            Arrivals::Trace { .. } => 0,
        }
    }

    fn draw_request(&mut self, now_s: f64) -> Option<Request> {
        let mut into_round_s = now_s % self.spec.mixes.iter().map(|mix| mix.lasts_s).sum::<f64>();
        let current = self.spec.mixes.iter().find(|mix| {
            into_round_s -= mix.lasts_s;
            into_round_s < 0.0
        });
        let mix = current.or(self.spec.mixes.last())?;
        let output = Lengths { median: mix.output.median * self.length_factor(), ..mix.output };
        Some(Request {
            prompt_tokens: draw(mix.prompt, &mut self.lengths_rng),
            output_tokens: draw(output, &mut self.lengths_rng),
        })
    }
}

fn draw(lengths: Lengths, rng: &mut ChaCha8Rng) -> u32 {
    let deviations: f64 = rng.sample(StandardNormal);
    ((lengths.median * (lengths.spread * deviations).exp()).round() as u32).clamp(1, lengths.most)
}

fn play(trace: &[Recorded], played: &mut usize, until_s: f64) -> Vec<Request> {
    let due = trace[*played..].iter().take_while(|request| request.at_s <= until_s);
    let due: Vec<Request> = due
        .map(|&Recorded { prompt_tokens, output_tokens, .. }| Request {
            prompt_tokens,
            output_tokens,
        })
        .collect();
    *played += due.len();
    due
}
