//! Parses the blocks of one file on several cores, and absorbs them in the file's order.

use std::num::NonZero;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::collect::Collector;
use crate::error::{Fault, Result};
use crate::formats::check_barren;
use crate::input::Blocks;
use crate::table::Extractor;

/// Beyond this, reading and absorbing, which take turns, are all that limits the speed.
const MOST_THREADS: usize = 4;

struct Supply<'a, 'b> {
    blocks: &'a mut Blocks<'b>,
    handed_out: usize,
    is_closed: bool,
    last_line: Vec<u8>,
}

struct Sink<'a> {
    collector: &'a mut Collector,
    absorbed: usize,
    barren_bytes: usize,
    fault: Option<Fault>,
}

/// Returns the last whole line.
pub fn read<'o>(
    blocks: &mut Blocks,
    collector: &mut Collector,
    new_extractor: impl Fn() -> Extractor<'o> + Sync,
    parse: impl Fn(&[u8], &mut Extractor) -> Result<()> + Sync,
) -> Result<Vec<u8>> {
    let supply =
        Mutex::new(Supply { blocks, handed_out: 0, is_closed: false, last_line: Vec::new() });
    let sink = Mutex::new(Sink { collector, absorbed: 0, barren_bytes: 0, fault: None });
    let turn = Condvar::new();
    // Returns false when nothing is left to do.
    let one_block = |block: &mut Vec<u8>, extractor: &mut Extractor| {
        let Some((number, filled)) = lock(&supply).next(block) else { return false };
        let _even_on_panic = PassTurn { sink: &sink, turn: &turn };
        let parsed = filled.and_then(|()| parse(block, extractor));
        let mut sink = turn
            .wait_while(lock(&sink), |sink| sink.absorbed < number)
            .unwrap_or_else(PoisonError::into_inner);
        if sink.fault.is_none() {
            sink.fault = parsed.and_then(|()| sink.absorb(extractor, block.len())).err();
        }
        sink.fault.is_none()
    };
    let work = |most_blocks: usize| {
        let (mut block, mut extractor) = (Vec::new(), new_extractor());
        (0..most_blocks).all(|_| one_block(&mut block, &mut extractor))
    };
    // A small file is not worth a thread.
    if work(2) {
        let threads =
            std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // Where no thread can be started, this one does all the work.
                std::thread::Builder::new().spawn_scoped(scope, || work(usize::MAX)).ok();
            }
            work(usize::MAX);
        });
    }
    let fault = lock(&sink).fault.take();
    fault.map_or_else(|| Ok(std::mem::take(&mut lock(&supply).last_line)), Err)
}

impl Supply<'_, '_> {
    fn next(&mut self, block: &mut Vec<u8>) -> Option<(usize, Result<()>)> {
        if self.is_closed {
            return None;
        }
        let filled = self.blocks.next(block);
        self.is_closed = !matches!(filled, Ok(true));
        match filled {
            Ok(false) => return None,
            Ok(true) => {
                let lines = &block[..block.len() - 1];
                lines[memchr::memrchr(b'\n', lines).map_or(0, |at| at + 1)..]
                    .clone_into(&mut self.last_line);
            }
            Err(_) => {}
        }
        self.handed_out += 1;
        Some((self.handed_out - 1, filled.map(drop)))
    }
}

impl Sink<'_> {
    fn absorb(&mut self, extractor: &mut Extractor, block_bytes: usize) -> Result<()> {
        self.barren_bytes =
            if extractor.batch.tally.rows == 0 { self.barren_bytes + block_bytes } else { 0 };
        check_barren(self.barren_bytes)?;
        self.collector.absorb(&mut extractor.batch)
    }
}

struct PassTurn<'a, 'b> {
    sink: &'a Mutex<Sink<'b>>,
    turn: &'a Condvar,
}

impl Drop for PassTurn<'_, '_> {
    fn drop(&mut self) {
        lock(self.sink).absorbed += 1;
        self.turn.notify_all();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
