//! The flags of the parts that can join the live loop.

pub mod backstop;
pub mod blocks;
pub mod caps;
pub mod demand;
pub mod fleet;
pub mod memory;
pub mod reload;
pub mod site;
