//! The allocator: a pure planner that turns a snapshot of the cluster into writes, and the loop that makes them.
//!
//! Every write in a plan stands alone, and rests only on what the snapshot shows. A Pod therefore takes several
//! rounds to release, and any subset of a plan may be lost without harm.

pub mod cluster;
pub mod hooks;
pub mod model;
pub mod plan;
pub mod run;
