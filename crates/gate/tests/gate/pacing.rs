//! Pausing mock engines, beside users' requests and a trainer.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use tempfile::TempDir;
use wattgate_control::Allowance;
use wattgate_gate::{API_KEY_VARIABLE, Engine, Gate};
use wattgate_host::Journal;
use wattgate_live::{Pausable, PauseError};

use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wire::{Server, Wire, begin_post, get, post};
use crate::mock::{sleep_ms, wait_until};
use crate::{limit, start, wait_for_load};

struct Rig {
    engine: MockEngine,
    gate: Gate,
    pacer: Box<dyn Pausable>,
    _state: TempDir,
}

impl Rig {
    fn new(kind: Kind) -> Self {
        Self::with_key(kind, None)
    }

    fn with_key(kind: Kind, api_key: Option<&str>) -> Self {
        let (engine, state) = (MockEngine::start(kind), TempDir::new().unwrap());
        let gate = start(&engine.server.url(), |config| config.trainer_routes = true);
        let dialect = if kind == Kind::Sglang { Engine::Sglang } else { Engine::Vllm };
        let journal = Journal::unwatched(state.path()).unwrap();
        let pacer = gate.pace_engine(dialect, api_key, &journal).unwrap();
        Self { engine, gate, pacer, _state: state }
    }

    fn proven(kind: Kind) -> Self {
        let mut rig = Self::new(kind);
        assert!(rig.pacer.prove().unwrap() > 0.0);
        rig
    }

    fn generate(&self, tokens: u64) -> Wire {
        let client = begin_post(self.gate.address(), "/v1/completions", generation(tokens));
        wait_for_load(&self.gate, 1, 0);
        client
    }

    fn trainer(&self, target: &str) -> u16 {
        post(self.gate.address(), target, "{}").status()
    }

    fn refusal(&mut self) -> String {
        match self.pacer.prove() {
            Err(PauseError::Refused(why)) => why,
            other => panic!("not refused: {other:?}"),
        }
    }
}

const TRAINER_CALLS: [(Kind, &str, &str); 2] = [
    (Kind::Vllm, "/pause?by=trainer", "/resume?by=trainer"),
    (Kind::Sglang, "/pause_generation?by=trainer", "/continue_generation?by=trainer"),
];

#[test]
fn pauses_keep_a_users_request_whole() {
    for (kind, calls) in [
        (Kind::Vllm, ["/pause?mode=keep&clear_cache=false ", "/resume "]),
        (
            Kind::Sglang,
            [
                r#"/pause_generation {"mode":"in_place"}"#,
                r#"/continue_generation {"torch_empty_cache":false}"#,
            ],
        ),
    ] {
        let mut rig = Rig::proven(kind);
        let mut client = rig.generate(40);
        for _ in 0..10 {
            rig.pacer.pause().unwrap();
            assert!(rig.engine.state().is_paused);
            sleep_ms(5);
            rig.pacer.resume().unwrap();
            assert!(!rig.engine.state().is_paused);
            sleep_ms(5);
        }
        assert_eq!(whole_tokens(&client.message().unwrap()), Some(40));
        assert_eq!(rig.gate.workload().load().tokens, 40);
        let seen = rig.engine.server.seen();
        let last =
            seen[seen.len() - 2..].iter().map(|call| format!("{} {}", call.target(), call.text()));
        assert_eq!(Vec::from_iter(last), calls);
    }
}

#[test]
fn an_engine_that_aborts_is_refused_and_no_user_loses_a_request() {
    let mut rig = Rig::new(Kind::OldVllm);
    assert!(rig.pacer.pause().is_err());
    limit(&rig.gate, 8);
    let (address, is_over) = (rig.gate.address(), AtomicBool::new(false));
    let mut running = rig.generate(50);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                assert_eq!(whole_tokens(&post(address, "/v1/completions", generation(5))), Some(5));
            }
        });
        let refusal = rig.pacer.prove();
        is_over.store(true, SeqCst);
        assert!(matches!(refusal, Err(PauseError::Refused(why)) if why.contains("aborted")));
    });
    assert_eq!(whole_tokens(&running.message().unwrap()), Some(50));
    let state = rig.engine.state();
    assert!(!state.is_paused && state.aborted.len() == 1 && state.aborted[0] != "user");
}

#[test]
fn a_proof_lets_go_of_the_queue_when_the_gate_goes_back_to_shadow() {
    let mut rig = Rig::new(Kind::Vllm);
    limit(&rig.gate, 8);
    let _endless = rig.generate(1_000_000);
    std::thread::scope(|scope| {
        let proof = scope.spawn(|| rig.pacer.prove());
        wait_until("the proof has begun", || rig.engine.server.targets().len() > 1);
        let mut held = begin_post(rig.gate.address(), "/v1/completions", generation(3));
        wait_for_load(&rig.gate, 1, 1);
        let began = Instant::now();
        rig.gate.workload().allow(Allowance::OPEN);
        assert_eq!(whole_tokens(&held.message().unwrap()), Some(3));
        assert!(began.elapsed().as_secs() < 10);
        assert!(matches!(proof.join().unwrap(), Err(PauseError::Unavailable(_))));
    });
    assert_eq!(rig.engine.state().pauses, 0);
}

#[test]
#[ignore = "waits 20 s for the engine to empty"]
fn an_engine_that_never_empties_is_tried_only_if_it_offers_to_keep_its_work() {
    let is_proven = |kind| {
        let mut rig = Rig::new(kind);
        limit(&rig.gate, 8);
        let _endless = rig.generate(1_000_000);
        let is_proven = rig.pacer.prove().is_ok();
        assert_eq!(rig.engine.state().aborted, [""; 0]);
        is_proven
    };
    std::thread::scope(|scope| {
        let proofs =
            [Kind::Vllm, Kind::Sglang, Kind::OldVllm].map(|it| scope.spawn(move || is_proven(it)));
        assert_eq!(proofs.map(|proof| proof.join().unwrap()), [true, true, false]);
    });
}

#[test]
fn each_engine_that_cannot_be_paced_is_told_its_fix() {
    assert!(Rig::new(Kind::DeafVllm).refusal().contains("did not stop"));
    assert!(Rig::new(Kind::VllmWithoutDevMode).refusal().contains("VLLM_SERVER_DEV_MODE=1"));
    let mut wrong = Rig::with_key(Kind::Sglang, Some("guess"));
    wrong.engine.state().api_key = Some("right");
    let refusal = wrong.refusal();
    assert!(refusal.contains(API_KEY_VARIABLE) && !refusal.contains("guess"));
}

#[test]
fn an_engine_is_proven_once_it_has_loaded() {
    let mut rig = Rig::with_key(Kind::Sglang, Some("right"));
    rig.engine.state().api_key = Some("right");
    rig.engine.state().is_loading = true;
    assert!(
        matches!(rig.pacer.prove(), Err(PauseError::Unavailable(why)) if why.contains("loading"))
    );
    rig.engine.state().is_loading = false;
    rig.pacer.prove().unwrap();

    // What comes back from a restart is not paused before a new proof.
    rig.engine.state().is_loading = true;
    assert!(matches!(rig.pacer.pause(), Err(PauseError::Unavailable(_))));
    rig.engine.state().is_loading = false;
    assert!(matches!(rig.pacer.pause(), Err(PauseError::Unavailable(_))));
    rig.pacer.prove().and_then(|_| rig.pacer.pause()).unwrap();
}

#[test]
fn a_trainers_pause_within_ours_is_left_alone_until_it_resumes() {
    for (kind, pause, resume) in TRAINER_CALLS {
        let mut rig = Rig::proven(kind);
        rig.pacer.pause().unwrap();
        assert_eq!(rig.trainer(pause), 200);
        rig.pacer.resume().unwrap();
        assert_eq!(rig.pacer.pause(), Err(PauseError::HeldByTrainer));
        assert!(rig.pacer.held_by_trainer() && rig.engine.state().is_paused);
        assert_eq!(rig.trainer(resume), 200);
        rig.pacer.pause().unwrap();
        assert_eq!(rig.engine.state().trespasses, [""; 0]);
    }
}

#[test]
fn our_resume_never_races_a_trainers_pause() {
    for (kind, pause, resume) in TRAINER_CALLS {
        let mut rig = Rig::proven(kind);
        rig.engine.state().resume_ms = 3;
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    assert!(matches!(rig.pacer.pause(), Ok(()) | Err(PauseError::HeldByTrainer)));
                    rig.pacer.resume().unwrap();
                }
            });
            for round in 0..40 {
                for target in [pause, resume] {
                    sleep_ms(round % 7);
                    post(rig.gate.address(), target, "{}");
                }
            }
            is_over.store(true, SeqCst);
        });
        let state = rig.engine.state();
        assert!(state.pauses > 10 && state.trespasses.is_empty(), "{state:?}");
    }
}

#[test]
fn the_gate_stands_back_through_a_staged_wake_and_a_weight_update() {
    let mut rig = Rig::proven(Kind::Vllm);
    for target in ["/sleep?by=trainer", "/wake_up?tags=weights&by=trainer"] {
        rig.trainer(target);
    }
    let asked = |engine: &MockEngine| engine.server.targets().contains(&"/is_sleeping".into());
    wait_until("the engine is asked", || asked(&rig.engine));
    assert_eq!(rig.pacer.pause(), Err(PauseError::HeldByTrainer));
    rig.trainer("/wake_up?tags=kv_cache&by=trainer");
    wait_until("the hold ends", || !rig.pacer.held_by_trainer());

    rig.trainer("/start_weight_update");
    assert_eq!(rig.pacer.pause(), Err(PauseError::HeldByTrainer));
    rig.trainer("/finish_weight_update");
    assert_eq!(rig.trainer("/pause_generation"), 404);
    rig.pacer.pause().unwrap();
    assert_eq!(get(rig.gate.address(), "/is_paused").json()["is_paused"], false);
    assert_eq!(rig.engine.state().trespasses, [""; 0]);
}

#[test]
fn our_pause_ends_before_a_weight_update_is_sent() {
    let mut rig = Rig::proven(Kind::Sglang);
    rig.pacer.pause().unwrap();
    assert_eq!(rig.trainer("/update_weights_from_disk"), 200);
    assert_eq!(rig.engine.state().trespasses, [""; 0]);
}

#[test]
fn a_pause_made_around_the_gate_stops_the_pacing_and_is_not_undone() {
    for (kind, pause, resume) in TRAINER_CALLS {
        let mut rig = Rig::new(kind);
        let directly = rig.engine.server.address;
        post(directly, pause, "{}");
        assert!(
            matches!(rig.pacer.prove(), Err(PauseError::Unavailable(why)) if why.contains("someone else"))
        );
        post(directly, resume, "{}");
        rig.pacer.prove().unwrap();
        post(directly, pause, "{}");
        assert!(
            matches!(rig.pacer.pause(), Err(PauseError::Refused(why)) if why.contains("someone else"))
        );
        rig.pacer.resume().unwrap();
        let state = rig.engine.state();
        assert!(state.is_paused && state.trespasses.is_empty());
    }
}

#[test]
fn a_trainer_can_still_resume_during_a_drain() {
    let rig = Rig::new(Kind::Vllm);
    rig.trainer("/pause?mode=keep&by=trainer");
    let mut frozen = rig.generate(3);
    rig.gate.drain();
    wait_until("new requests are refused", || get(rig.gate.address(), "/health").status() == 503);
    assert_eq!(rig.trainer("/resume?by=trainer"), 200);
    assert_eq!(whole_tokens(&frozen.message().unwrap()), Some(3));
    wait_until("it is drained", || rig.gate.is_drained());
}

#[test]
fn the_server_info_that_pacing_opens_in_vllm_is_closed() {
    let (server, state) = (Server::echo(), TempDir::new().unwrap());
    let gate = start(&server.url(), |_| {});
    assert_eq!(get(gate.address(), "/server_info").status(), 200);
    gate.pace_engine(Engine::Vllm, None, &Journal::unwatched(state.path()).unwrap()).unwrap();
    assert_eq!(get(gate.address(), "/server_info").status(), 403);
}

/// Stands for a process tree.
struct AlwaysPauses;

impl Pausable for AlwaysPauses {
    fn prove(&mut self) -> Result<f64, PauseError> {
        Ok(0.0)
    }

    fn pause(&mut self) -> Result<(), PauseError> {
        Ok(())
    }

    fn resume(&mut self) -> Result<(), PauseError> {
        Ok(())
    }
}

#[test]
fn process_pacing_stands_back_for_a_trainer_too() {
    let engine = MockEngine::start(Kind::Vllm);
    let gate = start(&engine.server.url(), |config| config.trainer_routes = true);
    let mut pacer = gate.behind_trainer(vec![Box::new(AlwaysPauses)]).unwrap();
    post(gate.address(), "/pause", "");
    assert_eq!(pacer.pause(), Err(PauseError::HeldByTrainer));
    post(gate.address(), "/resume", "");
    assert_eq!(pacer.pause(), Ok(()));
}
