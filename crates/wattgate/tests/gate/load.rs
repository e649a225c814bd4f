//! Clients that keep a mock engine busy, and a fake GPU whose power follows its work.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::fake_nvml::FakeNvml;
use crate::mock::engine::{MockEngine, generation, whole_tokens};
use crate::mock::sleep_ms;
use crate::mock::wire::post;

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `test` while each of `threads` does `chore` again and again.
pub fn beside<T>(threads: usize, chore: impl Fn() + Sync, test: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    chore();
                }
            });
        }
        let _over = SetOnDrop(&is_over);
        test()
    })
}

/// Runs `test` while the fake GPU draws 400 W when the engine works, and else 100 W.
pub fn with_gpu(engine: &MockEngine, test: impl FnOnce(&FakeNvml)) {
    let gpu = FakeNvml::new("watts=100");
    let follow = || {
        let state = engine.state();
        let watts = if state.running > 0 && !state.is_paused { 400 } else { 100 };
        drop(state);
        gpu.set(&format!("watts={watts} refresh_ms=10"));
        sleep_ms(5);
    };
    beside(1, follow, || test(&gpu));
}

/// Runs `test` while four clients ask for `tokens` again and again, and get every one.
pub fn with_clients<T>(gate: SocketAddr, tokens: u64, test: impl FnOnce() -> T) -> T {
    let ask = || {
        let reply = post(gate, "/v1/completions", generation(tokens));
        assert_eq!(whole_tokens(&reply), Some(tokens as usize));
    };
    beside(4, ask, test)
}
