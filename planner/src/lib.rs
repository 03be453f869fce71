//! The planner. It has no client, runtime or clock: a snapshot and a time go in, and writes come out.
//!
//! Start at [`plan`], which calls the stages. Each module imports only those that are listed before it.

pub mod model;
mod settings;

mod timers;
mod wait;

pub mod snapshot;

mod health;

mod gang;

mod capacity;

mod placement;

mod schedule;

pub mod writes;

mod commit;

mod maintain;

pub mod report;

#[cfg(test)]
mod fixtures;
mod memory;
mod plan;

pub use memory::Memory;
pub use plan::{Plan, forecast, plan};
pub use settings::Settings;
