//! Turns decisions into writes, by the protocol that holds with two leaders.
//!
//! Each write rests only on what the snapshot shows, so a Pod takes several plans to release, and any subset of a
//! plan may be lost without harm.

mod barrier;
mod ledger_status;
mod membership;
mod outcome;
mod record;
mod release;
mod steps;

pub(crate) use ledger_status::ledger_status;
pub(crate) use outcome::Outcome;
pub(crate) use release::let_pass;
pub(crate) use steps::{Commit, commit};
