//! Pacing vLLM and SGLang through their pause routes, without ever undoing a trainer's pause.

mod engine;
mod pacer;
mod proof;
mod rescue;
mod turns;
mod verdict;

pub use engine::Engine;
pub(crate) use engine::EngineClient;
pub use pacer::engine_pauser;
pub(crate) use pacer::{EnginePacer, StandsBack};
pub(crate) use rescue::journal_call;
pub use rescue::{pause_engine, resume_engine};
pub(crate) use turns::Turns;
pub use verdict::API_KEY_VARIABLE;
