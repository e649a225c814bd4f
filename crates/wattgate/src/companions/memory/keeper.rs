//! Reads and writes the memory, asks the engine for its model, and logs, all away from the tick.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use wattgate_control::Memory;

use super::store::{Recalled, Store};

/// An engine that starts with the gate takes minutes to load.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub enum Order {
    Announce(Timestamp),
    Save(Memory),
    /// The engine may be gone by now, so it is not asked again.
    SaveLast(Memory),
}

pub struct Keeper {
    store: Store,
    ask_model: Box<dyn Fn() -> Result<String, String> + Send>,
    orders: Receiver<Order>,
    model: Option<String>,
    has_complained: bool,
}

impl Keeper {
    pub fn new(
        store: Store,
        ask_model: Box<dyn Fn() -> Result<String, String> + Send>,
        orders: Receiver<Order>,
    ) -> Self {
        Self { store, ask_model, orders, model: None, has_complained: false }
    }

    /// Returns when the loop has ended.
    pub fn serve(mut self, recalls: Option<Sender<Recalled>>) {
        let first = recalls.and_then(|recalls| self.recall(&recalls));
        let mut next = first.or_else(|| self.orders.recv().ok());
        while let Some(order) = next {
            self.obey(order);
            next = self.orders.recv().ok();
        }
    }

    /// Gives the order that ended the wait for the engine, if one did.
    fn recall(&mut self, recalls: &Sender<Recalled>) -> Option<Order> {
        let (learned_of, recalled) = self.store.load().unwrap_or_else(|error| {
            tracing::warn!("starting fresh: {error:#}");
            None
        })?;
        let model = loop {
            match (self.ask_model)() {
                Ok(model) => break model,
                Err(_) => match self.orders.recv_timeout(ASK_AGAIN_AFTER) {
                    Err(RecvTimeoutError::Timeout) => {}
                    other => return other.ok(),
                },
            }
        };
        if model == learned_of {
            let _ = recalls.send(recalled);
        } else {
            tracing::info!("starting fresh: what was learned is of another model");
        }
        self.model = Some(model);
        None
    }

    fn obey(&mut self, order: Order) {
        let saved = match order {
            Order::Announce(saved_at) => {
                return tracing::info!(
                    "resumed what was learned up to {saved_at:.0}; --memory fresh starts without it"
                );
            }
            Order::Save(memory) => (self.ask_model)()
                .map_err(|why| anyhow!("the engine does not name its model: {why}"))
                .and_then(|model| self.store.save(self.model.insert(model), memory)),
            Order::SaveLast(memory) => match &self.model {
                Some(model) => self.store.save(model, memory),
                None => return,
            },
        };
        let had_complained = std::mem::replace(&mut self.has_complained, saved.is_err());
        if let (Err(error), false) = (saved, had_complained) {
            tracing::warn!("what was learned is not being kept: {error:#}");
        }
    }
}
