//! Every write that a plan can ask for. Those that change a decision carry the version that they rest on.

pub(crate) mod claims;
pub(crate) mod domains;
pub(crate) mod gangs;
pub(crate) mod ledgers;
pub(crate) mod moves;
pub(crate) mod nodes;
mod patches;
pub(crate) mod pods;
pub(crate) mod provisioning;
mod write;

pub(crate) use patches::{delete, drop_finalizer};
pub use write::{Action, Purpose, Urgency, Write};
